//! A tool call and its outcome on one line. Whatever a tool or the model wrote is quoted.

use std::fmt::Write;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use serde_json::Value;

use super::clip;
use crate::json::Json;
use crate::marker::{self, Original};
use crate::message::Call;

pub(super) const OUTPUT: &str = "; output of ";
const KEY_ARGUMENTS: usize = 3;
const LONGEST_ARGUMENT: usize = 120;
const ERROR_LINES: usize = 2;
const LONGEST_ERROR: usize = 160;
/// In output that did not fail, only a line that starts like an error is one; the rest is source.
const ERROR_COLUMN: usize = 32;

static EXIT_CODE: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    AhoCorasick::new([
        "xit code",
        "xit Code",
        "xit_code",
        "xitCode",
        "xit status",
        "xited with code",
    ])
    .ok()
});
static ERROR: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let signs =
        ["rror:", "error[", "ERROR", "FAIL", "fatal:", "panic:", "panicked at", "Exception:"];
    AhoCorasick::new(signs).ok()
});

fn quoted(text: &str, chars: usize) -> String {
    Value::from(clip(text, chars)).to_string()
}

pub(super) fn call(call: &Call) -> String {
    let parsed = call.arguments.text().and_then(|text| serde_json::from_str::<Value>(text).ok());
    let arena = bumpalo::Bump::new();
    let arguments = parsed.as_ref().map_or(call.arguments, |value| Json::from_value(value, &arena));
    let show = |value: Json| match value {
        Json::Text(text) => quoted(text, LONGEST_ARGUMENT),
        Json::List(_) | Json::Map(_) => quoted(&value.render(), LONGEST_ARGUMENT),
        _ => value.render(),
    };
    let mut entries: Vec<_> =
        arguments.entries().iter().filter(|entry| !entry.1.is_null()).collect();
    // Short text (a path, a command, a pattern) says the most. Key order must not matter.
    entries.sort_by_key(|(key, v)| (v.text().is_none(), v.wire_bytes() > LONGEST_ARGUMENT, *key));
    let named = |(key, value): &&(&str, Json)| {
        format!("{}={}", marker::plain_name(key).collect::<String>(), show(*value))
    };
    let shown = match arguments {
        Json::Map(_) | Json::Null => {
            entries.iter().take(KEY_ARGUMENTS).map(named).collect::<Vec<_>>().join(", ")
        }
        other => show(other),
    };
    format!("{}({shown})", marker::plain_name(call.name).collect::<String>())
}

fn exit_code(text: &str) -> Option<i32> {
    EXIT_CODE.as_ref()?.find_iter(text).find_map(|found| {
        let rest = text[found.end()..].trim_start_matches([' ', ':', '=', '"']);
        let digits = rest.bytes().take_while(|b| b.is_ascii_digit() || *b == b'-').count();
        rest[..digits].parse().ok()
    })
}

fn error_lines(text: &str, failed: bool) -> Vec<&str> {
    let mut lines = Vec::new();
    let mut rest = text;
    while lines.len() < ERROR_LINES
        && let Some(found) = ERROR.as_ref().and_then(|signs| signs.find(rest))
    {
        let start = rest[..found.start()].rfind('\n').map_or(0, |at| at + 1);
        let end = rest[found.end()..].find('\n').map_or(rest.len(), |at| found.end() + at);
        let line = &rest[start..end];
        let is_source = line.starts_with(|c: char| c.is_whitespace() || c.is_ascii_digit());
        if (failed || (!is_source && found.start() - start < ERROR_COLUMN))
            && !lines.contains(&line)
        {
            lines.push(line);
        }
        rest = &rest[end..];
    }
    if failed && lines.is_empty() {
        lines.extend(text.lines().rfind(|line| !line.trim().is_empty()));
    }
    lines
}

pub(super) fn outcome(text: &str, is_error: bool, original: Original) -> String {
    let code = exit_code(text);
    let mut line = match code {
        Some(code) => format!(" -> exit code {code}"),
        None if is_error => " -> failed".to_owned(),
        None => " -> done".to_owned(),
    };
    for error in error_lines(text, is_error || code.is_some_and(|code| code != 0)) {
        let _ = write!(line, "; printed {}", quoted(error.trim(), LONGEST_ERROR));
    }
    let _ = write!(line, "{OUTPUT}{} chars, recall ref {}", original.chars, original.reference);
    line
}
