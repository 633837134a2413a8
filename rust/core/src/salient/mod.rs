//! What is worth keeping of a tool's output: how it ended, what stands out, and what it leads to.

mod leads;
mod names;
mod odd_lines;
mod scanning;

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
pub use leads::{hit_files, identifiers, ids, links, outline};
pub use names::names;
use odd_lines::odd_lines;
pub use scanning::Phrases;

const ERROR_LINES: usize = 2;
/// In output that did not fail, only a line that starts like an error is one; the rest is source.
const ERROR_COLUMN: usize = 32;
/// A status stands within this many bytes of either end; further in, it is being quoted.
const STATUS_BYTES: usize = 400;
/// A host's header, such as the time that a command took, has at most this many lines.
const HEADER_LINES: usize = 8;

static EXIT_CODE: LazyLock<Phrases> = LazyLock::new(|| {
    let signs =
        ["exit code", "exit_code", "exitcode", "exit status", "exited with code", "returncode"];
    Phrases::new(&signs)
});
static RUNNING: LazyLock<Phrases> =
    LazyLock::new(|| Phrases::new(&["running with ", "running in background", "\"session_id\":"]));
static ERROR: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let signs =
        ["rror:", "error[", "ERROR", "FAIL", "fatal:", "panic:", "panicked at", "Exception:"];
    // Only this kind of match is searched with vector instructions.
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(signs).ok()
});

/// At most the first `bytes` of `text`.
pub fn head(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

/// How a call ended.
#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    pub exit_code: Option<i32>,
    /// The result is flagged as an error, has an exit code other than zero, or opens as a failure.
    /// `false` does not prove success.
    pub failed: bool,
    opens_badly: bool,
}

impl Outcome {
    pub fn of(text: &str, is_error: bool) -> Self {
        let exit_code = exit_code(text);
        let opens_badly = exit_code.is_none() && opens_as_failure(text);
        let failed = is_error || opens_badly || exit_code.is_some_and(|code| code != 0);
        Self { exit_code, failed, opens_badly }
    }

    /// The first few in `text`, trimmed but not clipped. A failure that printed anything has one.
    fn errors<'a>(&self, text: &'a str) -> Vec<&'a str> {
        let mut errors = error_lines(text, self.failed);
        if self.failed && errors.is_empty() {
            let mut lines = text.lines().map(str::trim).filter(|line| line.len() > 1);
            errors.extend(if self.opens_badly { lines.next() } else { lines.next_back() });
        }
        errors
    }
}

/// The lines that tell how a command went, each once.
#[derive(Debug, Default)]
pub struct Telling<'a> {
    pub last: Option<&'a str>,
    /// What names a process that is still running.
    pub handle: Option<&'a str>,
    pub errors: Vec<&'a str>,
    /// Error lines, and then those that are unlike the rest.
    pub others: Vec<&'a str>,
}

impl<'a> Telling<'a> {
    pub fn of(text: &'a str, outcome: &Outcome, most: usize) -> Self {
        let (lines, errors) = (lines_of(text), outcome.errors(text));
        let says_something = |line: &&str| line.chars().any(char::is_alphanumeric);
        let last = lines.iter().copied().rfind(says_something);
        let handle = handle(text).filter(|_| outcome.exit_code.is_none());
        // In JSON text one line holds everything.
        let short = errors.iter().filter(|line| line.len() < text.len() / 2);
        let mut others = Vec::new();
        for line in short.copied().chain(odd_lines(&lines, most)) {
            if others.len() < most
                && ![last, handle].contains(&Some(line))
                && !others.contains(&line)
            {
                others.push(line);
            }
        }
        Self { last: last.filter(|_| last != handle), handle, errors, others }
    }
}

/// The trimmed lines behind a host's header. JSON on one line is split into its records, and at
/// the line breaks in its texts.
fn lines_of(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> =
        scanning::lines(text).map(str::trim).filter(|line| !line.is_empty()).collect();
    let header = lines.iter().take(HEADER_LINES).rposition(|line| *line == "Output:");
    lines.drain(..header.map_or(0, |at| at + 1));
    match lines[..] {
        [json] if json.starts_with(['{', '[']) => {
            json.split("\\n").flat_map(|piece| piece.split_inclusive("},")).map(str::trim).collect()
        }
        _ => lines,
    }
}

/// A command's output without the host's header.
pub fn behind_header(text: &str) -> &str {
    let (mut end, mut start) = (0, 0);
    for line in head(text, STATUS_BYTES).split_inclusive('\n').take(HEADER_LINES) {
        end += line.len();
        start = if line.trim() == "Output:" { end } else { start };
    }
    &text[start..]
}

/// The line that gives an exit code other than zero, or names a process that is still running.
pub fn status_line(text: &str) -> Option<&str> {
    let Some(code) = exit_code(text) else { return handle(text) };
    let mut ends = text.lines().take(HEADER_LINES).chain(text.lines().rev().take(HEADER_LINES));
    ends.find(|line| code != 0 && exit_code(line) == Some(code)).map(str::trim)
}

fn handle(text: &str) -> Option<&str> {
    let found = RUNNING.first_in(head(text, STATUS_BYTES).as_bytes())?;
    let start = text[..found.start].rfind(['\n', ',', '{']).map_or(0, |at| at + 1);
    text[start..].split(['\n', ',']).next()
}

fn exit_code(text: &str) -> Option<i32> {
    let bytes = text.as_bytes();
    let ends =
        [0..bytes.len().min(STATUS_BYTES), bytes.len().saturating_sub(STATUS_BYTES)..bytes.len()];
    for end in ends {
        let (lower, mut at) = (bytes[end.clone()].to_ascii_lowercase(), 0);
        while let Some(found) = EXIT_CODE.first_in(&lower[at..]) {
            at += found.end;
            let rest = text[end.start + at..].trim_start_matches([' ', ':', '=', '"', '>']);
            let digits = rest.bytes().take_while(|b| b.is_ascii_digit() || *b == b'-').count();
            if let Ok(code) = rest[..digits].parse() {
                return Some(code);
            }
        }
    }
    None
}

fn opens_as_failure(text: &str) -> bool {
    const OPENINGS: [&str; 8] =
        ["error", "failed", "failure", "fatal", "traceback", "cannot", "couldnot", "unableto"];
    static PHRASES: LazyLock<Phrases> = LazyLock::new(|| {
        let words = ["permissiondenied", "nosuchfile", "commandnotfound", "timedout"];
        let data =
            [r#""success":false"#, r#""ok":false"#, r#""status":"error"#, r#""status":"fail"#];
        Phrases::new(&[words, data].concat())
    });
    let opening = text.trim_start();
    let is_data = opening.starts_with('{');
    let mut squeezed = String::with_capacity(100);
    squeezed.extend(
        (opening.chars().take(100))
            .take_while(|&c| is_data || c != '\n')
            .filter(|c| !c.is_whitespace())
            .map(|c| c.to_ascii_lowercase()),
    );
    let has_error =
        |(_, rest): (_, &str)| rest.starts_with(['"', '{']) && !rest.starts_with("\"\"");
    OPENINGS.iter().any(|sign| squeezed.starts_with(sign))
        || PHRASES.first_in(squeezed.as_bytes()).is_some()
        || (is_data && squeezed.split_once("\"error\":").is_some_and(has_error))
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
            && !lines.contains(&line.trim())
        {
            lines.push(line.trim());
        }
        rest = &rest[end..];
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_are_known_without_a_flag() {
        for text in [
            r#"{"error": "card declined"}"#,
            r#"{"success": false, "message": "mailbox full"}"#,
            "Error viewing chart.png",
            "Permission denied",
            "<returncode>1</returncode>\nno such table",
        ] {
            let outcome = Outcome::of(text, false);
            assert!(outcome.failed && !outcome.errors(text).is_empty(), "{text}");
        }
        for text in [r#"{"error": null}"#, "Exit code: 0\nfine", "  1 raise KeyError: x", ""] {
            let outcome = Outcome::of(text, false);
            assert!(!outcome.failed && outcome.errors(text).is_empty(), "{text}");
        }
    }
}
