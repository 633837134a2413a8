//! What a call's arguments are, told from their keys. Key order does not matter.

use std::borrow::Cow;

use bumpalo::Bump;
use smallvec::SmallVec;

use super::words::{Name, Sense, words};
use super::{files, sql};
use crate::json::Json;
use crate::message::Call;
use crate::source::read_json_in;

/// Calls `read` with the arguments as data, also where the format sends them as JSON text.
pub fn with_arguments<T>(call: &Call, read: impl FnOnce(Json) -> T) -> T {
    let arena = Bump::new();
    let text = call.arguments.text().filter(|text| text.trim_start().starts_with('{'));
    read(text.and_then(|text| read_json_in(text.as_bytes(), &arena).ok()).unwrap_or(call.arguments))
}

/// The free text or the code that a tool is to run.
pub fn code(arguments: Json<'_>) -> Option<&str> {
    let keyed = ["code", "input", "script"].into_iter().find_map(|key| arguments.get(key).text());
    arguments.text().or(keyed)
}

pub struct Arguments<'a> {
    all: Json<'a>,
    keys: Keys<'a>,
    /// Text, a list of words, or a list of commands. Free text counts as one.
    pub command: Json<'a>,
    pub path: Cow<'a, str>,
    pub url: Cow<'a, str>,
    /// A pattern or a query.
    pub sought: Cow<'a, str>,
}

impl<'a> Arguments<'a> {
    pub fn of(all: Json<'a>) -> Self {
        let keys = Keys::of(all);
        let command = match all.get("commands") {
            // OpenAI's shell tool takes whole commands, where a list under `command` is their words.
            Json::List(_) => all,
            _ if all.text().is_some() => all,
            _ => keys.under(&["command", "cmd", "commands"]),
        };
        let path = flat(keys.under(&["path", "file", "filepath", "filename", "paths", "files"]));
        let url = flat(keys.under(&["url", "uri"]));
        let sought = flat(keys.under(&["sql", "statement", "pattern", "regex", "query"]));
        Self { all, keys, command, path, url, sought }
    }

    pub fn command_text(&self) -> Cow<'a, str> {
        flat(if self.command.entries().is_empty() {
            self.command
        } else {
            self.all.get("commands")
        })
    }

    pub fn values(&self) -> Cow<'a, str> {
        flat(self.all)
    }

    pub fn subject(&self) -> String {
        let command = self.command_text();
        if !self.path.is_empty() && !command.contains(' ') {
            return format!("{} {}", self.sought, self.path).trim_start().to_owned();
        }
        let named = [&command, &self.url, &self.sought, &self.brief()];
        let first = named.into_iter().find(|text| !text.is_empty()).cloned();
        first.unwrap_or_else(|| self.values()).into_owned()
    }

    /// Words that are addressed to someone who reads them.
    fn brief(&self) -> Cow<'a, str> {
        let keys = ["question", "questions", "prompt", "task", "instructions", "goal", "brief"];
        flat(self.keys.under(&keys))
    }

    pub fn has_brief(&self) -> bool {
        !self.brief().is_empty()
    }

    pub fn has_method(&self) -> bool {
        !self.keys.under(&["method", "verb"]).is_null()
    }

    /// The files in a patch, or the one whose new text is given.
    pub fn edited_files(&self, tool_edits: bool) -> Vec<String> {
        let values = self.all.entries().iter().map(|entry| entry.1).chain([self.all]);
        let texts = values.chain(self.command.items().iter().copied()).filter_map(Json::text);
        let mut edited: Vec<String> = texts.flat_map(files::patched).map(Into::into).collect();
        let has_text = || !self.keys.under(&["content", "new", "diff", "edits"]).is_null();
        let is_edit = || (tool_edits && self.command.text() != Some("view")) || has_text();
        if edited.is_empty() && !self.path.is_empty() && is_edit() {
            edited.push(self.path.to_string());
        }
        edited
    }

    /// Whether another argument may make a command or a check do more than it shows.
    pub fn adds_to_command(&self) -> bool {
        let command = self.command_text();
        self.all.entries().iter().any(|&(key, value)| {
            let key = Name::of(key);
            let is_more = key.ends(Sense::EXTRA | Sense::OPERATION | Sense::PAYLOAD)
                && matches!(value, Json::Text(_) | Json::List(_))
                && ![&*command, ""].contains(&&*flat(value));
            is_more || is_changing_switch(&key, value)
        })
    }

    /// Whether none of them, at any depth, asks for more than a read.
    pub fn only_read(&self) -> bool {
        let is_method = |&(_, value): &(&str, Json)| {
            matches!(value.text(), Some("POST" | "PUT" | "PATCH" | "DELETE"))
        };
        self.all.text().is_none_or(|text| !sql::is_change(text))
            && (self.url.is_empty() || !self.all.entries().iter().any(is_method))
            && only_read(self.all)
    }
}

/// As `fix: true` and `mode: "delete"` are.
fn is_changing_switch(key: &Name, value: Json) -> bool {
    let text = value.text().unwrap_or_default();
    let is_on = value.is_true()
        || matches!(value, Json::Int(1))
        || ["true", "yes"].iter().any(|on| text.eq_ignore_ascii_case(on));
    let is_choice = key.ends(Sense::MODE) && !text.contains(['/', '.']);
    (is_on && key.says_change()) || (is_choice && Name::of(text).says_change())
}

fn only_read(value: Json) -> bool {
    let agrees = |&(key, value): &(&str, Json)| {
        let (key, text) = (Name::of(key), value.text().unwrap_or_default());
        let is_set =
            !matches!(value, Json::Null | Json::Bool(false) | Json::Text("") | Json::Map([]));
        let names_read = || text.eq_ignore_ascii_case("head") || Name::of(text).reads();
        let is_destination = key.0.len() > 1 && key.starts(Sense::ONCE) && key.ends(Sense::FILE);
        let disagrees = (key.ends(Sense::OPERATION) && !names_read())
            || key.has(Sense::PAYLOAD)
            || is_destination
            || (key.ends(Sense::EXTRA) && flat(value).starts_with('-'))
            || is_changing_switch(&key, value)
            || (key.has(Sense::SQL) && sql::is_change(text));
        !(is_set && disagrees) && only_read(value)
    };
    value.entries().iter().all(agrees) && value.items().iter().all(|&item| only_read(item))
}

/// Each word in the key of an argument that has a value, with that argument.
struct Keys<'a>(SmallVec<[(&'a str, &'a (&'a str, Json<'a>)); 8]>);

impl<'a> Keys<'a> {
    fn of(arguments: Json<'a>) -> Self {
        let all = arguments.entries().iter();
        let set = all.filter(|(_, value)| !matches!(value, Json::Null | Json::Bool(_)));
        Self(set.flat_map(|entry| words(entry.0).map(move |word| (word, entry))).collect())
    }

    /// The value under the shortest key that has the earliest of `wanted` as a word.
    fn under(&self, wanted: &[&str]) -> Json<'a> {
        let with = |wanted: &&str| {
            let matching = self.0.iter().filter(|(word, _)| word.eq_ignore_ascii_case(wanted));
            matching.map(|(_, entry)| entry).min_by_key(|(key, _)| (key.len(), *key))
        };
        wanted.iter().find_map(with).map_or(Json::Null, |entry| entry.1)
    }
}

fn flat(value: Json<'_>) -> Cow<'_, str> {
    fn joined<'a>(values: impl Iterator<Item = Json<'a>>) -> Cow<'a, str> {
        values.map(flat).filter(|text| !text.is_empty()).collect::<Vec<_>>().join(" ").into()
    }
    match value {
        Json::Text(text) => text.into(),
        Json::List(items) => joined(items.iter().copied()),
        Json::Map(entries) => {
            let mut entries = entries.to_vec();
            entries.sort_by_key(|&(key, _)| key);
            joined(entries.into_iter().map(|entry| entry.1))
        }
        // Some hosts send every number as a float.
        Json::Float(number) => number.to_string().into(),
        Json::Int(number) => number.to_string().into(),
        _ => "".into(),
    }
}
