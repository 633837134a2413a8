//! What a tool call is for, told from its own words, so that no tool needs to be known by name.

use std::borrow::Cow;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use bumpalo::Bump;
use serde_json::Value;

use crate::json::Json;
use crate::message::Call;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// What a person answered, approved or refused.
    Answer,
    /// Rules, a skill or memories, also when they are read from a file.
    Instructions,
    Plan,
    Todo,
    /// What another agent found or did.
    Report,
    /// Looks something up: a file, a search, a page, a record.
    Read,
    /// Runs a command or code, or drives a screen.
    Run,
    /// Writes to a file.
    Edit,
    /// Changes something else, such as a booking. It must not be repeated.
    Change,
    #[default]
    Unknown,
}

/// The words of tool names. The first row that holds one of a name's words decides.
const NAMED: [(Purpose, &str); 6] = [
    (
        Purpose::Answer,
        "ask human hitl clarify clarification approval confirm confirmation consent permission \
         elicit elicitation followup escalate interrupt operator question answer feedback decision \
         signoff approve supervisor",
    ),
    (Purpose::Todo, "todo todowrite todoread checklist"),
    (Purpose::Plan, "plan planner planning"),
    (
        Purpose::Instructions,
        "skill instruction guideline guidance playbook runbook rule policy policie memory memorie \
         convention microagent steering onboarding sop requirement brief objective spec note scratchpad",
    ),
    (
        Purpose::Report,
        "agent subagent subtask delegate delegation handoff coworker teammate worker consult \
         research researcher advisor oracle expert specialist assistant reviewer think",
    ),
    (Purpose::Run, SHELLS),
];
/// Of these, the first word in the name decides: `get_update` reads, and `update_list` does not.
const VERBS: [(Purpose, &str); 4] = [
    (
        Purpose::Read,
        "read cat view open get list ls dir glob grep rg find search fetch query select lookup \
         look show describe inspect browse scrape crawl retrieve recall download diff log snapshot \
         screenshot tree head tail sql http webfetch websearch retriever",
    ),
    (
        Purpose::Run,
        "run execute eval test build compile lint check browser computer navigate click scroll",
    ),
    (Purpose::Edit, "edit editor write patch replace insert append"),
    (
        Purpose::Change,
        "create add update modify set put post send delete remove cancel book pay charge refund \
         exchange return transfer submit publish deploy merge commit push move rename upload save",
    ),
];
/// Reads that show where things are, or a state that soon passes. So does any search of files.
const SURVEYING: &str = "ls dir directory glob grep rg tree log logs snapshot screenshot";
const SHELLS: &str =
    "bash shell sh zsh powershell terminal exec cmd command stdin repl python interpreter";
const VIEWERS: &str = "cat sed nl head tail bat less curl wget";
const COMMAND_KEYS: &str = "command cmd commands script code";
const PATH_KEYS: &str = "path file filepath filename paths files";
const SOUGHT_KEYS: &str = "url uri pattern regex query sql";
/// Arguments that are addressed to someone who reads them.
const BRIEF_KEYS: &str = "prompt task instructions goal objective brief";
const INSTRUCTION_FILES: &str = "skill agents agent claude gemini qwen conventions contributing \
    instructions rules guidelines memory cursorrules clinerules windsurfrules skills steering";

/// A person speaks within this many bytes of a result's start.
const OPENING: usize = 160;
const PEOPLE: &str = "user human operator reviewer approver customer owner person";
const DECIDING: &str = "said says answered answer answers replied reply responded response chose \
    selected approved rejected denied declined refused cancelled canceled aborted interrupted \
    skipped doesn wants feedback provided";

/// How hosts pass on, inside any result, what the user typed while the tool ran.
static INTERJECTION: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    crate::salient::fast_search(&["he user sent ", "he user said", "<user_message>", "<feedback>"])
});

impl Purpose {
    /// Whether no call can bring the content back, or the model would not know to ask for it.
    pub fn is_irreplaceable(self) -> bool {
        matches!(self, Self::Answer | Self::Instructions | Self::Plan | Self::Todo | Self::Report)
    }

    /// The purpose of a call, in the light of its result: any tool may return a person's refusal.
    #[must_use]
    pub fn given(self, result: &str) -> Self {
        Self::of_result(result).filter(|_| !self.is_irreplaceable()).unwrap_or(self)
    }

    /// What a result shows itself to be, whatever the call.
    pub fn of_result(text: &str) -> Option<Self> {
        let opening = (0..=OPENING).rev().find_map(|end| text.get(..end)).unwrap_or_default();
        let first_line = opening.trim_start().lines().next().unwrap_or_default();
        // Source code and search hits name users too, but after a line number or inside a name.
        let is_listing = first_line.starts_with(|c: char| c.is_ascii_digit() || c == '/');
        let said: Vec<&str> = first_line.split(|c: char| !c.is_alphanumeric()).collect();
        let is_decision = |near: &[&str]| {
            near.iter().any(|word| has(PEOPLE, word)) && near.iter().any(|word| has(DECIDING, word))
        };
        if (!is_listing && said.windows(said.len().clamp(1, 4)).any(is_decision))
            || INTERJECTION.as_ref().is_some_and(|signs| signs.is_match(text))
        {
            Some(Self::Answer)
        } else {
            (opening.starts_with("---\nname:") || opening.starts_with("<skill"))
                .then_some(Self::Instructions)
        }
    }
}

/// What a call is for, and what it is about.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Intent {
    pub purpose: Purpose,
    /// The command, path, address or query, whole and unescaped. It may be empty.
    pub subject: String,
    /// The files that the call names, as written, each once.
    pub files: Vec<String>,
    /// It shows a file, page or record, as opposed to search hits, a listing or a program's output.
    pub is_document: bool,
    /// It holds a command or code to run.
    pub is_command: bool,
}

impl Intent {
    pub fn of(call: &Call) -> Self {
        with_arguments(call, |arguments| Self::read(call.name, arguments))
    }

    fn read(name: &str, arguments: Json) -> Self {
        let free_text = arguments.text().unwrap_or_default();
        let [command, path, sought, brief] =
            [COMMAND_KEYS, PATH_KEYS, SOUGHT_KEYS, BRIEF_KEYS].map(|keys| value(arguments, keys));
        let texts = arguments.entries().iter().filter_map(|(_, value)| value.text());
        let patched: Vec<&str> = texts.chain([free_text]).flat_map(patched_files).collect();
        // One tool may both show and change files; the text that it is given tells which.
        let writes =
            !path.is_empty() && !value(arguments, "content text new diff edits").is_empty();
        let purpose = match by_name(name) {
            Some(purpose) if purpose.is_irreplaceable() => purpose,
            _ if writes || !patched.is_empty() => Purpose::Edit,
            Some(Purpose::Edit) if command == "view" => Purpose::Read,
            Some(Purpose::Edit) if path.is_empty() => Purpose::Change,
            Some(Purpose::Run) | None if !value(arguments, "question questions").is_empty() => {
                Purpose::Answer
            }
            Some(Purpose::Run) | None if !brief.is_empty() && command.is_empty() => Purpose::Report,
            Some(purpose) => purpose,
            None if !command.is_empty() => Purpose::Run,
            None if !path.is_empty() => Purpose::Read,
            None if words(name).any(|word| has("task", word)) => Purpose::Report,
            None => Purpose::Unknown,
        };

        let mut files: Vec<&str> = patched;
        if files.is_empty() {
            files.extend([&path, &command, free_text].into_iter().flat_map(files_in));
        }
        files.sort_unstable();
        files.dedup();
        let subject = match purpose {
            Purpose::Edit if path.is_empty() => files.join(" "),
            Purpose::Edit | Purpose::Read if !path.is_empty() => {
                format!("{sought} {path}").trim_start().to_owned()
            }
            _ => [&command, &sought, &path, &brief, free_text]
                .into_iter()
                .find(|text| !text.is_empty())
                .map_or_else(|| plain_values(arguments), str::to_owned),
        };
        let is_looking = matches!(purpose, Purpose::Read | Purpose::Run | Purpose::Unknown);
        let of_file = files.iter().find_map(|file| of_file(file)).filter(|_| is_looking);
        let is_command = !(command.is_empty() && free_text.is_empty())
            || words(name).any(|word| has(SHELLS, word));
        let is_document = match purpose {
            Purpose::Read => {
                let holds = |list| words(name).any(|word| has(list, word));
                let is_of_files = !path.is_empty() || holds("file files code codebase");
                !(holds(SURVEYING) || (holds("search find list") && is_of_files))
            }
            Purpose::Run => !files.is_empty() && shows_file(&subject),
            _ => false,
        };
        let files = files.into_iter().map(str::to_owned).collect();
        Self { purpose: of_file.unwrap_or(purpose), subject, files, is_document, is_command }
    }
}

/// Calls `read` with the arguments as data, also where the format sends them as JSON text.
pub fn with_arguments<T>(call: &Call, read: impl FnOnce(Json) -> T) -> T {
    match call.arguments.text().and_then(|text| serde_json::from_str::<Value>(text).ok()) {
        Some(parsed) => read(Json::from_value(&parsed, &Bump::new())),
        None => read(call.arguments),
    }
}

fn has(list: &str, word: &str) -> bool {
    // Every call is tested against every list, and most words differ in their first letter.
    let (list, word) = (list.as_bytes(), word.as_bytes());
    let is_edge = |at: usize| list.get(at).is_none_or(|&byte| byte == b' ');
    let starts = |first: &u8| memchr::memchr_iter(first.to_ascii_lowercase(), list);
    word.first().into_iter().flat_map(starts).any(|at| {
        is_edge(at.wrapping_sub(1))
            && is_edge(at + word.len())
            && list.get(at..at + word.len()).is_some_and(|listed| listed.eq_ignore_ascii_case(word))
    })
}

/// The words of `snake_case`, `kebab-case` or `camelCase`.
fn words(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    let joined = |a: &u8, b: &u8| {
        a.is_ascii_alphabetic()
            && b.is_ascii_alphabetic()
            && (a.is_ascii_uppercase() || b.is_ascii_lowercase())
    };
    name.as_bytes().chunk_by(joined).filter_map(|word| str::from_utf8(word).ok())
}

fn by_name(name: &str) -> Option<Purpose> {
    // What precedes the last `__` names an MCP server.
    let own = name.rsplit("__").next().unwrap_or(name);
    let is_in = |list, word: &str| has(list, word) || has(list, word.trim_end_matches('s'));
    let holds = |list| words(own).any(|word| is_in(list, word));
    if holds(PEOPLE) && holds("with input prompt query wait await choice reply response") {
        return Some(Purpose::Answer);
    }
    let named = NAMED.iter().find(|(_, list)| holds(list));
    let verb = || words(own).find_map(|word| VERBS.iter().find(|(_, list)| is_in(list, word)));
    let purpose = named.or_else(verb).map(|&(purpose, _)| purpose);
    // A task is an item of a list, or another agent's work.
    match purpose {
        Some(Purpose::Read | Purpose::Change) if holds("task") => Some(Purpose::Todo),
        _ => purpose,
    }
}

/// The text under the key that has the earliest of `keys` as a word. Key order does not matter.
fn value<'a>(arguments: Json<'a>, keys: &str) -> Cow<'a, str> {
    let under = |wanted: &str| {
        let entries = arguments.entries().iter().filter(|(_, value)| !value.is_null());
        let matching = entries.filter(|(key, _)| words(key).any(|word| has(wanted, word)));
        matching.min_by_key(|(key, _)| (key.len(), *key))
    };
    keys.split(' ').find_map(under).map_or("".into(), |&(_, value)| flat(value))
}

fn flat(value: Json<'_>) -> Cow<'_, str> {
    match value {
        Json::Text(text) => text.into(),
        Json::List(items) => {
            items.iter().map(|&item| flat(item)).collect::<Vec<_>>().join(" ").into()
        }
        Json::Map(_) => plain_values(value).into(),
        // Some hosts send every number as a float.
        Json::Float(number) => number.to_string().into(),
        Json::Int(number) => number.to_string().into(),
        _ => "".into(),
    }
}

fn plain_values(map: Json) -> String {
    let mut entries = map.entries().to_vec();
    entries.sort_by_key(|&(key, _)| key);
    let values = entries.iter().map(|&(_, value)| flat(value)).filter(|text| !text.is_empty());
    values.collect::<Vec<_>>().join(" ")
}

/// The files in the headers of a patch, in the unified form or OpenAI's.
fn patched_files(text: &str) -> impl Iterator<Item = &str> {
    const HEADERS: [&str; 4] = ["*** Update File: ", "*** Add File: ", "*** Delete File: ", "+++ "];
    let is_patch = text.starts_with("--- ")
        || text.starts_with("diff --git")
        || text.contains("*** Begin Patch");
    let lines = if is_patch { text } else { "" }.lines();
    lines.filter_map(|line| HEADERS.iter().find_map(|header| line.strip_prefix(header)))
}

/// Words that end as a file's name does.
fn files_in(text: &str) -> impl Iterator<Item = &str> {
    let is_part = |c: char| c.is_alphanumeric() || "_-./\\@~+(".contains(c);
    text.split(move |c| !is_part(c)).filter(|word| {
        file_name(word).rsplit_once('.').is_some_and(|(stem, ending)| {
            (ending.len() <= 5 || stem.is_empty())
                && ending.starts_with(|c: char| c.is_ascii_lowercase())
                && ending.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
        })
    })
}

/// Whether a command prints a file. Behind a pipe, a viewer only trims other output.
fn shows_file(command: &str) -> bool {
    let stages = command.split_inclusive(['|', ';', '&', '\n', '"', '\'', '`']);
    let mut is_piped = false;
    stages.into_iter().any(|stage| {
        let mut words = stage
            .split_whitespace()
            .skip_while(|word| word.starts_with('-') || has("bash sh zsh", word));
        let is_first = !std::mem::replace(&mut is_piped, stage.ends_with('|'));
        is_first && words.next().is_some_and(|program| has(VIEWERS, program))
    })
}

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// Documents that direct the agent, by their name or their folder's.
fn of_file(path: &str) -> Option<Purpose> {
    let (stem, ending) = path.rsplit_once('.')?;
    if !has("md mdc mdx txt rst", ending) {
        return has(INSTRUCTION_FILES, ending).then_some(Purpose::Instructions);
    }
    let name = file_name(stem);
    let folders = stem[..stem.len() - name.len()].rsplit(['/', '\\']).take(4);
    let folders = folders.filter(|folder| has("skills rules steering plans memory", folder));
    words(name).chain(folders).find_map(|word| {
        [
            (Purpose::Instructions, INSTRUCTION_FILES),
            (Purpose::Plan, "plan plans spec"),
            (Purpose::Todo, "todo todos tasks"),
        ]
        .into_iter()
        .find_map(|(purpose, list)| has(list, word).then_some(purpose))
    })
}

/// Whether a short answer to a read only points to an earlier one.
pub fn says_unchanged(text: &str) -> bool {
    const SIGNS: [&str; 5] =
        ["unchanged", "not changed", "not modified", "already read", "already been read"];
    const LONGEST: usize = 600;
    let lower = if text.len() <= LONGEST { text.to_ascii_lowercase() } else { String::new() };
    SIGNS.iter().any(|sign| lower.contains(sign))
}

/// Whether a text reads as sentences, in any script, and not as code, a table or a log.
pub fn is_prose(text: &str) -> bool {
    const SAMPLE: usize = 2000;
    let (mut all, mut wordy) = (0, 0);
    for c in text.chars().take(SAMPLE) {
        all += 1;
        wordy += usize::from(c.is_alphabetic() || !c.is_ascii() || " ,.'".contains(c));
    }
    wordy * 100 >= all * 90
}

#[cfg(test)]
mod tests {
    use super::Purpose::*;
    use super::*;

    fn intent(name: &str, arguments: &str) -> Intent {
        Intent::of(&Call { id: "", name, arguments: Json::Text(arguments), fixed: false })
    }

    #[test]
    fn a_name_tells_the_purpose() {
        for (purpose, names) in [
            (
                Answer,
                "AskUserQuestion request_user_input ask_followup_question getApproval check_with_owner",
            ),
            (Instructions, "Skill activate_skill fetch_rules mcp__docs__get_guidelines"),
            (Plan, "ExitPlanMode update_plan"),
            (Todo, "TodoWrite write_todos TaskList"),
            (Report, "Task wait_agent delegate_work_to_coworker deep_research"),
            (Read, "Read get_user_details mcp__agent-hub__list_issues WebFetch"),
            (Run, "Bash exec_command write_stdin browser_click run_tests"),
            (Change, "cancel_pending_order update_list"),
            (Unknown, "frobnicate"),
        ] {
            for name in names.split(' ') {
                assert_eq!(intent(name, "{}").purpose, purpose, "{name}");
            }
        }
    }

    #[test]
    fn arguments_tell_what_a_name_does_not() {
        for (name, arguments, purpose, subject) in [
            ("zork", r#"{"question": "Which?"}"#, Answer, "Which?"),
            ("zork", r#"{"prompt": "Find the leak"}"#, Report, "Find the leak"),
            ("zork", r#"{"cmd": ["cat", "a/AGENTS.md"]}"#, Instructions, "cat a/AGENTS.md"),
            ("read", r#"{"path": ".x/plans/rose.md"}"#, Plan, ".x/plans/rose.md"),
            ("read", r#"{"path": "src/agents.py"}"#, Read, "src/agents.py"),
            ("str_replace_editor", r#"{"command": "view", "path": "a.py"}"#, Read, "a.py"),
            ("zork", r#"{"filePath": "a.py", "newString": "x"}"#, Edit, "a.py"),
            ("apply_patch", "*** Begin Patch\n*** Update File: a.go\n+b.c", Edit, "a.go"),
        ] {
            let found = intent(name, arguments);
            assert_eq!((found.purpose, found.subject.as_str()), (purpose, subject));
        }
        assert_eq!(intent("sh", r#"{"cmd": "sed -n '1,9p' a/b.go; x.y(1)"}"#).files, ["a/b.go"]);
    }

    #[test]
    fn a_document_is_told_from_other_output() {
        for (name, arguments, is_document) in [
            ("sh", r#"{"cmd": "cd x && sed -n '1,9p' a.go"}"#, true),
            ("sh", r#"{"cmd": ["bash", "-lc", "cat a.go"]}"#, true),
            ("sh", r#"{"cmd": "go test a_test.go | tail -5"}"#, false),
            ("get_order", "{}", true),
            ("search_files", r#"{"path": "a.go"}"#, false),
        ] {
            assert_eq!(intent(name, arguments).is_document, is_document, "{arguments}");
        }
    }

    #[test]
    fn any_tool_may_return_what_a_person_said() {
        for text in
            ["The user doesn't want to proceed", "Denied by the operator: no", "x\n<feedback>"]
        {
            assert_eq!(Run.given(text), Answer, "{text}");
        }
        for text in ["12: user.answer()", r#"{"user_id": 7, "name": "Ana"}"#, ""] {
            assert_eq!(Run.given(text), Run, "{text}");
        }
    }
}
