//! What is worth keeping of a tool's output: how it ended, its error lines, its ids and names.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};

const ERROR_LINES: usize = 2;
/// In output that did not fail, only a line that starts like an error is one; the rest is source.
const ERROR_COLUMN: usize = 32;
/// A status stands within this many bytes of either end; further in, it is being quoted.
const STATUS_BYTES: usize = 400;
const SHORTEST_NAME: usize = 6;
/// Anything longer is encoded data.
const LONGEST_NAME: usize = 160;

static EXIT_CODE: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let signs =
        ["exit code", "exit_code", "exitcode", "exit status", "exited with code", "returncode"];
    AhoCorasick::builder().ascii_case_insensitive(true).build(signs).ok()
});
static ERROR: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let signs =
        ["rror:", "error[", "ERROR", "FAIL", "fatal:", "panic:", "panicked at", "Exception:"];
    fast_search(&signs)
});

/// Only this kind of match is searched with vector instructions.
pub fn fast_search(signs: &[&str]) -> Option<AhoCorasick> {
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(signs).ok()
}

/// How a call ended.
#[derive(Debug, PartialEq, Eq)]
pub struct Outcome<'a> {
    pub exit_code: Option<i32>,
    /// The result is flagged as an error, has an exit code other than zero, or opens as a failure.
    /// `false` does not prove success.
    pub failed: bool,
    /// The first few, trimmed but not clipped. A failure that printed anything has at least one.
    pub errors: Vec<&'a str>,
}

impl<'a> Outcome<'a> {
    pub fn of(text: &'a str, is_error: bool) -> Self {
        let exit_code = exit_code(text);
        let opens_badly = exit_code.is_none() && opens_as_failure(text);
        let failed = is_error || opens_badly || exit_code.is_some_and(|code| code != 0);
        let mut errors = error_lines(text, failed);
        if failed && errors.is_empty() {
            let mut lines = text.lines().map(str::trim).filter(|line| line.len() > 1);
            errors.extend(if opens_badly { lines.next() } else { lines.next_back() });
        }
        Self { exit_code, failed, errors }
    }
}

fn exit_code(text: &str) -> Option<i32> {
    let bytes = text.as_bytes();
    let ends =
        [0..bytes.len().min(STATUS_BYTES), bytes.len().saturating_sub(STATUS_BYTES)..bytes.len()];
    ends.into_iter().find_map(|end| {
        EXIT_CODE.as_ref()?.find_iter(&bytes[end.clone()]).find_map(|found| {
            let rest =
                text[end.start + found.end()..].trim_start_matches([' ', ':', '=', '"', '>']);
            let digits = rest.bytes().take_while(|b| b.is_ascii_digit() || *b == b'-').count();
            rest[..digits].parse().ok()
        })
    })
}

fn opens_as_failure(text: &str) -> bool {
    const OPENINGS: [&str; 8] =
        ["error", "failed", "failure", "fatal", "traceback", "cannot", "couldnot", "unableto"];
    const PHRASES: [&str; 8] = [
        "permissiondenied",
        "nosuchfile",
        "commandnotfound",
        "timedout",
        "\"success\":false",
        "\"ok\":false",
        "\"status\":\"error",
        "\"status\":\"fail",
    ];
    let opening = text.trim_start();
    let is_data = opening.starts_with('{');
    let squeezed: String = (opening.chars().take(100))
        .take_while(|&c| is_data || c != '\n')
        .filter(|c| !c.is_whitespace())
        .map(|c| c.to_ascii_lowercase())
        .collect();
    let has_error =
        |(_, rest): (_, &str)| rest.starts_with(['"', '{']) && !rest.starts_with("\"\"");
    OPENINGS.iter().any(|sign| squeezed.starts_with(sign))
        || PHRASES.iter().any(|sign| squeezed.contains(sign))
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

const LOWER: u8 = 1;
const UPPER: u8 = 1 << 1;
const DIGIT: u8 = 1 << 2;
const UNDERSCORE: u8 = 1 << 3;
/// Joins the words of an id, a path or an address.
const JOINT: u8 = 1 << 4;
const SLASH_OR_AT: u8 = 1 << 5;
/// A capital after a small letter. No single byte has this class.
const HUMP: u8 = 1 << 6;
const LETTER: u8 = LOWER | UPPER;

static CLASSES: [u8; 256] = {
    let (mut classes, mut byte) = ([0; 256], 0);
    while byte < classes.len() {
        classes[byte] = match byte as u8 {
            b'a'..=b'z' => LOWER,
            b'A'..=b'Z' => UPPER,
            b'0'..=b'9' => DIGIT,
            b'_' => UNDERSCORE,
            b'-' | b'.' => JOINT,
            b'/' | b'@' => JOINT | SLASH_OR_AT,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

fn class(byte: u8) -> u8 {
    CLASSES[usize::from(byte)]
}

/// All the classes in `word`.
fn classes(word: &str) -> u8 {
    let add = |(all, last): (u8, u8), next| {
        (all | next | (u8::from(last == LOWER && next == UPPER) * HUMP), next)
    };
    word.bytes().map(class).fold((0, 0), add).0
}

/// Visits, in order and with repeats, what a model cannot write unless it has seen it: identifiers,
/// ids, hashes, long numbers, paths and addresses. They hold only ASCII letters, digits and `_-./@`.
pub fn names<'a>(text: &'a str, mut visit: impl FnMut(&'a str)) {
    let bytes = text.as_bytes();
    let mut at = 0;
    // Most words are all small letters, and no name is.
    let is_sign = |&byte: &u8| class(byte) & (UPPER | DIGIT | UNDERSCORE | SLASH_OR_AT) != 0;
    while let Some(sign) = bytes[at..].iter().position(is_sign).map(|found| at + found) {
        let in_word = |byte: &&u8| class(**byte) != 0;
        let before = bytes[at..sign].iter().rev().take_while(in_word).count();
        let length = before + bytes[sign..].iter().take_while(in_word).count();
        at = sign - before;
        if length >= SHORTEST_NAME {
            // In JSON text, the letter of an escape is no part of the word after it.
            let is_escape = at > 0 && bytes[at - 1] == b'\\' && b"nrt".contains(&bytes[at]);
            names_in_run(&text[at + usize::from(is_escape)..at + length], &mut visit);
        }
        at += length;
    }
}

fn names_in_run<'a>(run: &'a str, visit: &mut impl FnMut(&'a str)) {
    let run = run.trim_end_matches(['-', '.', '/', '@']).trim_start_matches(['-', '@']);
    let run = run.strip_prefix("//").unwrap_or(run);
    let fits = |name: &str| (SHORTEST_NAME..=LONGEST_NAME).contains(&name.len());
    let is_name = |found: u8| {
        found & (LETTER | DIGIT | JOINT) == DIGIT
            || (found & LETTER != 0 && found & (DIGIT | UNDERSCORE | HUMP) != 0)
    };
    let found = classes(run);
    if found & SLASH_OR_AT != 0 {
        if fits(run) && (is_name(found) || (found & LETTER != 0 && run.contains('.'))) {
            visit(run);
        }
    } else if is_name(found) {
        let is_ending = |ending: &str| ending.len() <= 4 && classes(ending) == LOWER;
        if run.rsplit_once('.').is_none_or(|(_, ending)| is_ending(ending)) {
            Some(run).filter(|run| fits(run)).map(visit);
        } else {
            run.split('.').filter(|word| fits(word) && is_name(classes(word))).for_each(visit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_what_cannot_be_guessed() {
        let text = r#"Order #W2378156 for ana@example.com: item 1008292230, ticket ENT-163.
            strategy.NewSession(ctx) and/or something ordinary; 3.14159 at 2026-01-02
            src/lib/main.rs:12: "x\nmax_tokens" é_é setup_test.py"#;
        let mut found = Vec::new();
        names(text, |name| found.push(name));
        assert_eq!(
            found.join(" "),
            "W2378156 ana@example.com 1008292230 ENT-163 NewSession src/lib/main.rs max_tokens \
             setup_test.py"
        );
    }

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
            assert!(outcome.failed && !outcome.errors.is_empty(), "{text}");
        }
        for text in [r#"{"error": null}"#, "Exit code: 0\nfine", "  1 raise KeyError: x", ""] {
            let outcome = Outcome::of(text, false);
            assert!(!outcome.failed && outcome.errors.is_empty(), "{text}");
        }
    }
}
