//! The one table of words, and names read by it.

use std::sync::LazyLock;

use bitflags::bitflags;
use foldhash::HashMap;
use smallvec::SmallVec;

bitflags! {
    /// What a word says in the name of a tool, an argument, an option or a file.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Sense: u32 {
        /// A verb that only looks.
        const GETS = 1;
        /// One that is a noun too, as in `delete_list`. It counts first, or behind a `SOURCE`.
        const LOOKS = 1 << 1;
        const SOURCE = 1 << 2;
        const FILE = 1 << 3;
        /// It gives hits.
        const FINDS = 1 << 4;
        /// It shows where things are, or a state that soon passes.
        const PASSING = 1 << 5;
        const DIFF = 1 << 6;
        const CHECK = 1 << 7;
        const RUNS = 1 << 8;
        const SHELL = 1 << 9;
        const HTTP = 1 << 10;
        const SQL = 1 << 11;
        const EDITS = 1 << 12;
        /// It vetoes a read. A word that is missing here makes nothing safe.
        const CHANGES = 1 << 13;
        /// It joins a second verb to the first, or names what is given out only once.
        const ONCE = 1 << 14;
        const PERSON = 1 << 15;
        const TALKS = 1 << 16;
        /// It asks a person, with no need to name one.
        const ASKS = 1 << 17;
        const DECIDED = 1 << 18;
        const TODO = 1 << 19;
        const PLAN = 1 << 20;
        const GUIDANCE = 1 << 21;
        /// Guidance only where it is all that the tool gets: not in `list_firewall_rules`.
        const RULES = 1 << 22;
        const GUIDING_FILE = 1 << 23;
        const AGENT = 1 << 24;
        const TASK = 1 << 25;
        const OPENS = 1 << 26;
        /// Of an argument: it is sent somewhere, or it says what the tool is to do.
        const PAYLOAD = 1 << 27;
        const OPERATION = 1 << 28;
        /// It sends a request, whose method tells the rest.
        const REQUESTS = 1 << 29;
        /// Of an argument: more words for a program, or its input.
        const EXTRA = 1 << 30;
        /// Of an argument: its value chooses among the things that a tool can do.
        const MODE = 1 << 31;
    }
}

const WORDS: [(Sense, &str); 32] = [
    (Sense::GETS, "get describe retrieve lookup grep rg glob ls webfetch websearch"),
    (
        Sense::LOOKS,
        "read view show list search find fetch query inspect browse scrape crawl recall diff \
         screenshot tree cat lookup grep glob",
    ),
    (
        Sense::SOURCE,
        "web internet google file code codebase doc knowledge kb semantic vector git directory \
         issue browser take",
    ),
    (Sense::FILE, "file text content editor str replace based edit tool"),
    (Sense::FINDS, "search websearch find list query grep rg glob"),
    (Sense::PASSING, "ls dir directory glob grep rg tree log screenshot"),
    (Sense::DIFF, "diff"),
    (Sense::CHECK, "test pytest build compile lint typecheck vet check coverage"),
    (Sense::RUNS, "run execute exec eval repl unit integration all"),
    (Sense::SHELL, "bash shell sh zsh powershell terminal exec cmd command"),
    (Sense::HTTP, "http https curl"),
    (Sense::SQL, "sql query statement"),
    (Sense::EDITS, "edit editor write patch replace insert append"),
    (
        Sense::CHANGES,
        "create add update modify set put post send delete remove drop purge clear reset cancel \
         book pay charge refund transfer submit publish deploy release migrate seed commit push \
         move rename upload save install apply fix force mark ack consume rotate generate \
         mutation archive start stop restart kill unset out in",
    ),
    (
        Sense::ONCE,
        "and or then next chunk pop queue inbox mailbox unread output input new random lock once \
         one otp token secret password credential key nonce",
    ),
    (Sense::PERSON, "user human operator reviewer approver supervisor customer owner person"),
    (
        Sense::TALKS,
        "ask with input prompt wait await choice reply response message question answer feedback \
         escalate confirm",
    ),
    (Sense::ASKS, "human hitl clarify clarification approval elicit elicitation followup"),
    (
        Sense::DECIDED,
        "said says answered replied responded chose selected approved rejected denied declined \
         refused cancelled canceled aborted interrupted skipped doesn wants feedback provided",
    ),
    (Sense::TODO, "todo todowrite todoread checklist"),
    (Sense::PLAN, "plan planner planning"),
    (
        Sense::GUIDANCE,
        "skill instruction guideline guidance playbook runbook policy policies memory memories \
         convention microagent steering onboarding sop requirement",
    ),
    (Sense::RULES, "rule brief objective spec note scratchpad"),
    (
        Sense::GUIDING_FILE,
        "skill agent claude gemini qwen convention contributing instruction rule guideline memory \
         cursorrule clinerule windsurfrule steering",
    ),
    (
        Sense::AGENT,
        "agent subagent subtask delegate delegation handoff coworker teammate worker consult ask \
         research researcher advisor oracle expert specialist assistant reviewer think",
    ),
    (Sense::TASK, "task"),
    (Sense::OPENS, "open"),
    (
        Sense::PAYLOAD,
        "body data payload form json script code javascript js message dest destination save",
    ),
    (Sense::OPERATION, "method verb action operation op command cmd subcommand override"),
    (Sense::REQUESTS, "request api rest call make web url"),
    (Sense::EXTRA, "arg argv argument flag option stdin"),
    (Sense::MODE, "mode target"),
];

static SENSES: LazyLock<HashMap<u128, Sense>> = LazyLock::new(|| {
    let mut senses = HashMap::<_, Sense>::default();
    for (sense, words) in WORDS {
        words.split(' ').for_each(|word| *senses.entry(packed(word)).or_default() |= sense);
    }
    senses
});

/// The last 16 bytes in lower case, as one number. Every listed word is shorter.
fn packed(word: &str) -> u128 {
    word.bytes().fold(0, |all, byte| all << 8 | u128::from(byte.to_ascii_lowercase()))
}

/// A plural is no verb: `list_commits` commits nothing.
pub fn sense(word: &str) -> Sense {
    const VERBS: Sense = Sense::GETS.union(Sense::LOOKS).union(Sense::EDITS).union(Sense::CHANGES);
    let (word, listed) = (packed(word), |word| SENSES.get(&word).copied().unwrap_or_default());
    listed(word) | if word as u8 == b's' { listed(word >> 8) - VERBS } else { Sense::empty() }
}

/// The words of `snake_case`, `kebab-case` or `camelCase`.
pub fn words(name: &str) -> impl Iterator<Item = &str> {
    let is_letter = |byte: &u8| byte.is_ascii_alphabetic() || !byte.is_ascii();
    let joined = move |a: &u8, b: &u8| {
        is_letter(a) && is_letter(b) && !(a.is_ascii_lowercase() && b.is_ascii_uppercase())
    };
    let runs = name.as_bytes().chunk_by(joined).filter(move |run| is_letter(&run[0]));
    runs.filter_map(|word| str::from_utf8(word).ok())
}

/// The sense of each word in a name.
pub struct Name(pub SmallVec<[Sense; 8]>);

impl Name {
    pub fn of(name: &str) -> Self {
        Self(words(name).map(sense).collect())
    }

    /// What precedes the last `__` names an MCP server, whose name its tools often repeat.
    pub fn of_tool(name: &str) -> Self {
        let (server, own) = name.rsplit_once("__").unwrap_or(("", name));
        let is_server = |word: &&str| {
            sense(word).is_empty() && words(server).any(|each| each.eq_ignore_ascii_case(word))
        };
        Self(words(own).skip_while(is_server).map(sense).collect())
    }

    pub fn has(&self, sense: Sense) -> bool {
        self.0.iter().any(|word| word.intersects(sense))
    }

    pub fn is_only(&self, sense: Sense) -> bool {
        !self.0.is_empty() && self.0.iter().all(|word| word.intersects(sense))
    }

    pub fn starts(&self, sense: Sense) -> bool {
        self.0.first().is_some_and(|word| word.intersects(sense))
    }

    pub fn ends(&self, sense: Sense) -> bool {
        self.0.last().is_some_and(|word| word.intersects(sense))
    }

    pub fn says_change(&self) -> bool {
        self.has(Sense::CHANGES | Sense::EDITS)
    }

    /// Whether it says that it only looks. After a leading `get`, `refund` is what is got.
    pub fn reads(&self) -> bool {
        let mut behind_sources = self.0.iter().skip_while(|word| word.contains(Sense::SOURCE));
        let is_verb = |word: &Sense| word.contains(Sense::GETS) && !word.contains(Sense::LOOKS);
        let looks = self.0.iter().any(is_verb)
            || behind_sources.next().is_some_and(|word| word.contains(Sense::LOOKS));
        let changes = self.has(Sense::CHANGES) && !self.starts(Sense::GETS);
        looks && !changes && !self.has(Sense::ONCE | Sense::EDITS)
    }
}
