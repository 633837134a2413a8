//! What a tool call is. Clearing and the digest both ask here.
//!
//! A call is safe to repeat only if its name and all its arguments agree on that. Whatever is not
//! recognised is an action, so a gap in a table costs a saving and never content.

mod arguments;
mod commands;
mod declared;
mod files;
mod reach;
mod results;
mod script;
mod shell;
mod sql;
mod syntax;
#[cfg(test)]
mod tests;
mod words;

use std::ops::{BitOr, BitOrAssign};

pub use arguments::with_arguments;
pub use declared::{Declaration, Declarations, Ruling};
pub use files::file_name;
pub use reach::reach;
pub use results::{Signs, says_unchanged};

use self::arguments::Arguments;
use self::words::{Name, Sense};
use crate::json::Json;
use crate::message::Call;

/// Of the purposes of one call, the last in this order leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// A listing, hits in files, or a state that soon passes.
    Lookup,
    /// A build, a test or a lint.
    Check,
    Diff,
    /// Shows a file, a page or a record.
    Document,
    /// Rules, a skill or memories, also when they are read from a file.
    Instructions,
    Todo,
    Plan,
    /// What another agent found or did.
    Report,
    /// Asks a person.
    Answer,
    /// Writes to a file.
    Edit,
    /// Anything else.
    Action,
}

/// One call may do several things, as a command with several stages does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Purposes(u16);

impl Purposes {
    const ALL: [Purpose; 11] = {
        use Purpose::{
            Action, Answer, Check, Diff, Document, Edit, Instructions, Lookup, Plan, Report, Todo,
        };
        [Lookup, Check, Diff, Document, Instructions, Todo, Plan, Report, Answer, Edit, Action]
    };

    pub fn has(self, purpose: Purpose) -> bool {
        self.0 & Self::from(purpose).0 != 0
    }

    /// Beside other output, a person's answer cannot be told apart, so the whole is none.
    pub fn leading(self) -> Purpose {
        match self.0.checked_ilog2().map(|bit| Self::ALL[bit as usize]) {
            Some(Purpose::Answer) if self.0.count_ones() > 1 => Purpose::Action,
            leading => leading.unwrap_or(Purpose::Action),
        }
    }

    /// Whether making the call again changes nothing, and shows the same or a newer state.
    pub fn is_safe(self) -> bool {
        self.leading() <= Purpose::Document
    }

    /// Whether no call can bring the content back, or the model would not know to ask for it.
    pub fn is_irreplaceable(self) -> bool {
        use Purpose::{Answer, Instructions, Plan, Report, Todo};
        [Instructions, Todo, Plan, Report, Answer].into_iter().any(|purpose| self.has(purpose))
    }
}

impl From<Purpose> for Purposes {
    fn from(purpose: Purpose) -> Self {
        Self(1 << purpose as u16)
    }
}

impl<Other: Into<Self>> BitOr<Other> for Purposes {
    type Output = Self;

    fn bitor(self, other: Other) -> Self {
        Self(self.0 | other.into().0)
    }
}

impl<Other: Into<Self>> BitOrAssign<Other> for Purposes {
    fn bitor_assign(&mut self, other: Other) {
        *self = *self | other;
    }
}

/// What a call is for and what it is about, from the call alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Intent {
    pub purposes: Purposes,
    /// The command, path, address or query, whole and unescaped. It may be empty.
    pub subject: String,
    /// The files that it names and those that it edits, as written, each once.
    pub files: Vec<String>,
    pub edited: Vec<String>,
    /// It holds a command or code to run.
    pub is_command: bool,
    /// It prints files, so the same call in the same folder gives their newer version.
    pub shows_files: bool,
    /// It gives hits, which have links, ids or paths.
    pub finds: bool,
    /// It may leave later calls in another folder.
    pub may_move: bool,
    /// The tools that it runs, and what each is for.
    pub nested: Vec<(String, Purposes)>,
}

impl Intent {
    pub fn of(call: &Call) -> Self {
        with_arguments(call, |arguments| {
            let name = Name::of_tool(call.name);
            let runs = Sense::RUNS | Sense::SHELL | Sense::PAYLOAD;
            let code = arguments::code(arguments).filter(|_| name.has(runs));
            let Some(mut intent) = code.and_then(script::read) else {
                return Self::of_plain(&name, arguments);
            };
            // `schedule_script` does more than run its script.
            if !name.is_only(runs) || name.has(Sense::CHANGES) {
                intent.purposes |= Purpose::Action;
            }
            intent
        })
    }

    fn of_plain(name: &Name, arguments: Json) -> Self {
        let arguments = Arguments::of(arguments);
        let mut intent = Self { subject: arguments.subject(), ..Self::default() };
        let edited = arguments.edited_files(name.has(Sense::EDITS));
        let is_shell = name.has(Sense::SHELL) || name.is_only(Sense::RUNS);
        if let Some(purpose) = irreplaceable(name, &arguments) {
            intent.purposes = purpose.into();
        } else if !edited.is_empty() {
            (intent.purposes, intent.subject) = (Purpose::Edit.into(), edited.join(" "));
            (intent.files, intent.edited) = (edited.clone(), edited);
        } else if is_shell || is_check(name) {
            intent.is_command = true;
            intent.add_files(&arguments.command_text());
            shell::read(arguments.command, &mut intent);
            if intent.purposes == Purposes::default() && is_check(name) {
                intent.purposes = Purpose::Check.into();
            }
            if name.has(Sense::CHANGES) || arguments.adds_to_command() {
                intent.purposes |= Purpose::Action;
            }
        } else if is_read(name, &arguments) {
            intent.add_files(&arguments.values());
            intent.finds = name.has(Sense::FINDS);
            let is_of_files = !arguments.path.is_empty() || name.has(Sense::FILE);
            intent.purposes = Purposes::from(match () {
                () if name.has(Sense::DIFF) => Purpose::Diff,
                () if name.has(Sense::PASSING) || (intent.finds && is_of_files) => Purpose::Lookup,
                () => Purpose::Document,
            });
            let plain = Sense::GETS | Sense::LOOKS | Sense::OPENS | Sense::FILE;
            intent.shows_files = intent.purposes.has(Purpose::Document)
                && name.is_only(plain)
                && !intent.files.is_empty();
        } else {
            intent.is_command = !arguments.command.is_null();
            intent.add_files(&arguments.path);
        }
        if intent.purposes == Purposes::default() {
            intent.purposes = Purpose::Action.into();
        }
        intent.may_move |= intent.purposes.has(Purpose::Action);
        for file in intent.files.iter().filter(|_| intent.edited.is_empty()) {
            intent.purposes |= files::guidance_in(file).map_or_else(Purposes::default, Into::into);
        }
        intent
    }

    fn add_files(&mut self, text: &str) {
        self.files.extend(files::named_in(text).map(str::to_owned));
        self.files.sort_unstable();
        self.files.dedup();
    }
}

/// As in `run_unit_tests` or `lint`, and not in `test_webhook` or `trigger_build`.
fn is_check(name: &Name) -> bool {
    let is_bare_check = name.0.len() == 1 && name.starts(Sense::CHECK);
    is_bare_check || (name.is_only(Sense::RUNS | Sense::CHECK) && name.ends(Sense::CHECK))
}

fn is_read(name: &Name, arguments: &Arguments) -> bool {
    let has_place = !(arguments.path.is_empty() && arguments.url.is_empty());
    let is_plain = !name.has(Sense::CHANGES | Sense::ONCE);
    let says_read = if name.has(Sense::SQL) {
        is_plain && !name.has(Sense::EDITS) && sql::is_query(&arguments.sought)
    } else if name.has(Sense::EDITS) {
        // One tool may both show and change files.
        has_place && name.is_only(Sense::FILE) && arguments.command.text() == Some("view")
    } else {
        name.reads()
            || (has_place && name.starts(Sense::OPENS) && name.is_only(Sense::OPENS | Sense::FILE))
            || (is_plain && !arguments.url.is_empty() && is_http(name, arguments))
    };
    says_read && arguments.only_read()
}

/// Without a method, only a name such as `curl` shows that the request is a GET. With one, the
/// name must still agree: `register_webhook` only stores its method.
fn is_http(name: &Name, arguments: &Arguments) -> bool {
    name.is_only(Sense::HTTP)
        || (arguments.has_method() && name.is_only(Sense::HTTP | Sense::REQUESTS))
}

/// In a read, only the last word says what is got: `get_worker_logs` gets logs.
fn irreplaceable(name: &Name, arguments: &Arguments) -> Option<Purpose> {
    let is_read = name.starts(Sense::GETS | Sense::LOOKS);
    let is_about = |sense| if is_read { name.ends(sense) } else { name.has(sense) };
    let is_only_about = |sense| is_about(sense) && (!is_read || name.0.len() <= 2);
    let has_brief = !is_read && arguments.command.is_null() && arguments.has_brief();
    Some(match () {
        () if is_about(Sense::ASKS) || (name.has(Sense::PERSON) && is_about(Sense::TALKS)) => {
            Purpose::Answer
        }
        () if name.is_only(Sense::TALKS) && name.0.len() == 1 && has_brief => Purpose::Answer,
        () if name.has(Sense::TODO) => Purpose::Todo,
        // A task is an item of a list, or another agent's work.
        () if is_only_about(Sense::TASK)
            && name.has(Sense::GETS | Sense::LOOKS | Sense::CHANGES) =>
        {
            Purpose::Todo
        }
        () if is_only_about(Sense::PLAN) => Purpose::Plan,
        () if is_about(Sense::GUIDANCE) || is_only_about(Sense::RULES) => Purpose::Instructions,
        () if is_only_about(Sense::AGENT | Sense::TASK) => Purpose::Report,
        () if has_brief && !name.reads() => Purpose::Report,
        () => return None,
    })
}
