//! The marker that the default policy leaves for a result: the call, and how it ended.
//!
//! State holds only that a result was cleared, so these bytes must follow from the call and the
//! result alone.

use std::fmt::Write;

use foldhash::HashSet;
use serde_json::Value;

use crate::identity;
use crate::marker::{self, Original, Ref};
use crate::message::ToolResult;
use crate::purpose::{Intent, Purpose};
use crate::salient::{self, Outcome, Telling};

/// Raise it when a stub's bytes change, here, in `purpose` or in `salient`. A stored conversation
/// then takes the new wording as an edit.
pub const WORDING: u32 = 1;

const LONGEST_SUBJECT: usize = 80;
const LONGEST_LINE: usize = 160;
const ODD_LINES: usize = 4;
/// Leads take at most this share of the result's bytes, within these bounds.
const LEADS_PERCENT: usize = 12;
const SHORTEST_LEADS: usize = 160;
const LONGEST_LEADS: usize = 4000;
/// Above all that the parts can come to in any wording, escapes included.
const LONGEST_STUB: usize = 12_000;
const SEAL_DIGITS: usize = 6;
const SUPERSEDED: &str = "; see the later result";

/// About what a stub takes, for a result of this many tokens.
pub fn tokens(result: u32, is_superseded: bool) -> u32 {
    const FIRST_LINE: u32 = 50;
    FIRST_LINE + if is_superseded { 0 } else { 20 + (result / 25).min(300) }
}

pub struct Stub<'a> {
    pub tool: &'a str,
    pub intent: &'a Intent,
    pub original: Original,
    /// A later result holds the same, or a newer version.
    pub is_superseded: bool,
    pub names_recall: bool,
}

impl Stub<'_> {
    /// `text` is the result's, or what shortening left of it.
    pub fn write(&self, result: &ToolResult, text: &str) -> String {
        let (intent, outcome) = (self.intent, Outcome::of(text, result.is_error));
        // A file's or a page's words about errors are not how the reading ended.
        let is_content = intent.purposes.is_safe()
            && !intent.purposes.has(Purpose::Check)
            && (intent.purposes.leading() >= Purpose::Diff || intent.finds)
            && !outcome.failed;
        let telling =
            if is_content { Telling::default() } else { Telling::of(text, &outcome, ODD_LINES) };

        let mut stub = marker::opening(self.tool, "result", self.original, self.names_recall);
        if !intent.subject.is_empty() {
            let _ = write!(stub, "; {}", Value::from(short(&intent.subject)));
        }
        let _ = match outcome.exit_code {
            Some(code) if code != 0 || !outcome.failed => write!(stub, "; exit code {code}"),
            _ if outcome.failed => write!(stub, "; failed"),
            _ if result.running || telling.handle.is_some() => write!(stub, "; still running"),
            _ => write!(stub, "; returned"),
        };
        if self.is_superseded {
            stub.push_str(SUPERSEDED);
        } else {
            let printed =
                telling.handle.into_iter().chain(telling.others).map(|line| ("printed", line));
            for (label, line) in
                telling.last.map(|line| ("last line", line)).into_iter().chain(printed)
            {
                let _ = write!(stub, "\n{label} {}", Value::from(clipped(line, LONGEST_LINE, 0)));
            }
            self.add_leads(&mut stub, text, is_content);
        }
        stub.push_str("\n#");
        let seal = seal(result.id, &stub);
        let _ = write!(stub, "{seal:0SEAL_DIGITS$}]");
        stub
    }

    fn add_leads<'t>(&self, stub: &mut String, text: &'t str, is_content: bool) {
        let Intent { purposes, shows_files, finds, .. } = *self.intent;
        let mut room = (text.len() * LEADS_PERCENT / 100).clamp(SHORTEST_LEADS, LONGEST_LEADS);
        let mut seen = HashSet::default();
        let mut add = |label: &str, separator: &str, leads: &mut dyn Iterator<Item = &'t str>| {
            let mut listed = String::new();
            for lead in leads.filter(|lead| !lead.contains(char::is_control) && seen.insert(*lead))
            {
                let Some(rest) = room.checked_sub(lead.len() + 1) else {
                    listed.push_str(" …");
                    break;
                };
                room = rest;
                listed.extend([separator, lead]);
            }
            if listed.len() > " …".len() {
                stub.extend(["\n", label, ":", listed.trim_start_matches(',')]);
            }
        };
        let is_source = shows_files || (is_content && !finds && !self.intent.files.is_empty());
        if is_source || purposes.leading() == Purpose::Diff {
            add("defines", ", ", &mut salient::outline(text));
            add("uses", " ", &mut salient::identifiers(text));
        } else if purposes.leading() == Purpose::Lookup {
            add("paths", "\n", &mut salient::hit_files(text));
            add("defines", ", ", &mut salient::outline(if finds { text } else { "" }));
        } else if purposes.leading() >= Purpose::Document {
            if finds || !is_content {
                add("links", "\n", &mut salient::links(text));
            }
            add("ids", ", ", &mut salient::ids(text));
        }
    }
}

/// A command starts with its program, and as a rule ends, like a path, with a file's name.
fn short(subject: &str) -> String {
    let command = subject.strip_prefix("cd ").and_then(|rest| rest.split_once("&& "));
    let subject = command.map_or(subject, |(_, command)| command);
    let head = if subject.contains(' ') { LONGEST_SUBJECT * 2 / 3 } else { LONGEST_SUBJECT / 4 };
    clipped(subject, head, LONGEST_SUBJECT - head)
}

/// The first `head` and the last `tail` characters, with a sign where any are left out.
fn clipped(text: &str, head: usize, tail: usize) -> String {
    let mut starts = text.char_indices().map(|(at, _)| at);
    let end = starts.nth(head);
    let resumes = if tail == 0 { Some(text.len()) } else { starts.nth_back(tail - 1) };
    end.zip(resumes)
        .map_or_else(|| text.to_owned(), |(end, at)| [&text[..end], "…", &text[at..]].concat())
}

/// Ties a stub to its call, so that output which quotes or imitates one is ordinary text.
fn seal(call_id: &str, stub: &str) -> u64 {
    identity::pair(identity::of_text(call_id), identity::of_text(stub))
        % 10u64.pow(SEAL_DIGITS as u32)
}

/// What `text` stands for, if it is our stub for this call.
pub fn recognise(call_id: &str, text: &str) -> Option<Original> {
    let inside = text.strip_prefix(marker::CLEARED).filter(|_| text.len() <= LONGEST_STUB)?;
    let (sealed, digits) =
        text.strip_suffix(']')?.split_at_checked(text.len() - 1 - SEAL_DIGITS)?;
    if digits.parse() != Ok(seal(call_id, sealed)) {
        return None;
    }
    let (chars, rest) = inside.split_once(", ")?.1.split_once(" chars, ")?;
    let reference = Ref::parse(rest.split_once("ref ")?.1.split_once(';')?.0)?;
    Some(Original { reference, chars: chars.parse().ok()? })
}

/// Whether a marker of ours points to a later result.
pub fn is_superseded(marker: &str) -> bool {
    let unsealed = marker.trim_end_matches(|c: char| c.is_ascii_digit() || c == ']');
    unsealed.strip_suffix("\n#").is_some_and(|words| words.ends_with(SUPERSEDED))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::Json;
    use crate::message::Call;

    fn original() -> Original {
        Original { reference: Ref::of(42), chars: 900 }
    }

    fn stub(tool: &str, arguments: &str, text: &str, is_superseded: bool) -> String {
        let arguments = Json::Text(arguments);
        let intent =
            Intent::of(&Call { id: "c1", name: tool, arguments, fixed: false, by_program: false });
        let result =
            ToolResult { id: "c1", content: vec![], is_error: false, running: false, fixed: false };
        Stub { tool, intent: &intent, original: original(), is_superseded, names_recall: false }
            .write(&result, text)
    }

    /// Restored state writes its stubs anew, so other bytes need another `WORDING`.
    #[test]
    fn the_wording_is_that_of_its_number() {
        let rows: String =
            (0..40).flat_map(|n| ["row ", if n == 9 { "lost" } else { "ok" }, "\n"]).collect();
        let log = format!(
            "Process running with session ID 7\nOutput:\n{rows}error: \"no\" rule\n2 failed\n"
        );
        let stubs = [
            stub("sh]", r#"{"cmd": "make\ntest"}"#, &log, false),
            stub(
                "read",
                r#"{"path": "a.py"}"#,
                &"def first(): pass\nclass Second: pass\n".repeat(9),
                false,
            ),
            stub(
                "exec",
                "tools.web_search({q: 'tide'})",
                &r#"{"id": 1234, "url": "https://a.example/?b"},"#.repeat(9),
                false,
            ),
            stub("grep", r#"{"pattern": "x"}"#, &"src/a.py:1: x\n".repeat(9), false),
        ];
        let gists =
            stubs.each_ref().map(|stub| &stub[stub.find("; ").unwrap() + 2..stub.len() - 9]);
        let expected = [
            "\"make\\ntest\"; still running\nlast line \"2 failed\"\n\
             printed \"Process running with session ID 7\"\nprinted \"error: \\\"no\\\" rule\"\nprinted \"row lost\"",
            "\"a.py\"; returned\ndefines: first, Second",
            "\"web_search tide\"; returned\nlinks:\nhttps://a.example/?b\nids: 1234",
            "\"x\"; returned\npaths:\nsrc/a.py",
        ];
        assert!(stubs[0].starts_with("[cleared: sh_ result, 900 chars, ref r000000000000042; "));
        assert_eq!((WORDING, gists), (1, expected));
    }

    #[test]
    fn only_its_own_call_knows_a_stub() {
        let line = |n| format!("error: {n}{}\n", "\u{1}".repeat(500));
        let worst: String =
            (0..9).map(line).chain((0..9000).map(|n| format!("\"id\": {n}\n"))).collect();
        for superseded in [false, true] {
            let stub = stub("a, b", &"\u{1}".repeat(500), &worst, superseded);
            assert_eq!(recognise("c1", &stub), Some(original()));
            assert_eq!(is_superseded(&stub), superseded);
            assert_eq!(recognise("c2", &stub), None);
            assert_eq!(recognise("c1", &stub.replace("900", "901")), None);
        }
        assert_eq!(recognise("c1", "[cleared: é]"), None);
    }
}
