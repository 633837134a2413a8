//! What a call returned. It is quoted, and nothing is said of it that it does not show.

use std::fmt::Write;

use foldhash::HashSet;

use super::entry::{Kind, clip};
use crate::marker::{Original, Ref};
use crate::salient::{self, Outcome, Telling};

const QUOTED_LINE_BYTES: usize = 140;
/// An error is quoted whole up to this size, and a smaller result is not worth its ref.
const SHORT_BYTES: usize = 600;
/// How many ids are given of what an action returned, and of a record that was looked up.
const IDS_OF_ACTION: usize = 4;
const IDS_OF_RECORD: usize = 64;
/// A command that prints more than this gives a log, and not a receipt.
const RECEIPT_BYTES: usize = 2000;

pub struct Output {
    pub text: String,
    pub original: Option<Original>,
    /// Says what the format's flags do.
    pub verb: &'static str,
    pub failed: bool,
    pub is_printed: bool,
}

impl Output {
    /// Whole if it has at most `bytes`, and else what matters most for a call of this kind.
    pub fn quoted(&self, kind: Kind, bytes: usize) -> String {
        let (text, mut line) = (self.text.as_str(), format!(" -> {}", self.verb));
        let body = salient::behind_header(text).trim_end().trim_start_matches('\n');
        let is_whole = body.len() <= bytes.max(if self.failed { SHORT_BYTES / 2 } else { 0 });
        if let Some(Original { reference, chars }) = self.original.filter(|_| !is_whole) {
            let _ = write!(line, " {chars} chars");
            if text.len() > SHORT_BYTES {
                let _ = write!(line, ", ref {reference}");
            }
        }
        let is_brief = !is_whole && matches!(kind, Kind::Action | Kind::Check | Kind::Result);
        let mut shown = if is_brief { self.telling(kind, body) } else { clip(body, bytes) };
        // The status and the handle of a process may stand in what was left out.
        let is_missing = |status: &&str| !shown.contains(salient::head(status, 60));
        if let Some(status) = salient::status_line(text).filter(is_missing) {
            shown = [&clip(status, QUOTED_LINE_BYTES), "\n", &shown].concat().trim_end().into();
        }
        line + &match shown {
            _ if body.is_empty() && shown.is_empty() => " nothing".into(),
            _ if shown.is_empty() => shown,
            _ if is_brief => format!(", among them:\n{shown}"),
            _ if shown.contains('\n') => format!(":\n{shown}"),
            _ => format!(": {shown}"),
        }
    }

    /// The lines that show how a long output ended, and the links and ids that it gave.
    fn telling(&self, kind: Kind, body: &str) -> String {
        let mut lines = Vec::new();
        if kind != Kind::Result || self.failed {
            // An action's one failed row may be in any language.
            let odd_lines = if kind == Kind::Check { 3 } else { usize::from(kind == Kind::Action) };
            let telling = Telling::of(body, &Outcome::of(body, self.failed), odd_lines);
            if kind == Kind::Action && telling.errors.is_empty() {
                lines.extend(body.lines().find(|line| line.contains(char::is_alphanumeric)));
            }
            lines.extend(telling.errors.into_iter().chain(telling.others).chain(telling.last));
        }
        let mut seen = HashSet::default();
        lines.retain(|line| seen.insert(line.trim()));
        let mut shown: Vec<_> = lines.iter().map(|l| clip(l.trim(), QUOTED_LINE_BYTES)).collect();
        let (most_ids, most_links) = match kind {
            Kind::Result => (IDS_OF_RECORD, 0),
            Kind::Action if self.is_receipt() && !self.failed => (IDS_OF_ACTION, 2),
            Kind::Action => (0, 1),
            _ => (0, 0),
        };
        let mut leads: Vec<_> = salient::links(body).filter(|l| l.len() < SHORT_BYTES).collect();
        leads.drain(..leads.len().saturating_sub(most_links));
        leads.extend(ids(body, most_ids));
        leads.retain(|lead| seen.insert(lead) && !shown.iter().any(|line| line.contains(lead)));
        shown.extend((!leads.is_empty()).then(|| leads.join(" ")));
        shown.join("\n")
    }

    pub fn is_receipt(&self) -> bool {
        !self.is_printed || self.text.len() <= RECEIPT_BYTES
    }
}

/// The first values under keys such as `id`, and then the words that hold a number or an address.
pub fn ids(text: &str, most: usize) -> Vec<&str> {
    const FEWEST_DIGITS: usize = 3;
    const LONGEST: usize = 160;
    let mut seen = HashSet::default();
    let keyed = salient::ids(text).filter(|id| id.len() <= LONGEST && seen.insert(*id));
    let mut found: Vec<&str> = keyed.take(most).collect();
    salient::names(if found.len() < most { text } else { "" }, |name| {
        let has_number = name.bytes().filter(u8::is_ascii_digit).count() >= FEWEST_DIGITS;
        let is_id = name.contains('@') || (has_number && !name.contains(['/', '.']));
        let is_date =
            name.split('-').take(2).map(str::len).eq([4, 2]) && name.starts_with(['1', '2']);
        // A tool may refuse an order number that lacks its `#`.
        let at = name.as_ptr().addr() - text.as_ptr().addr();
        let id = &text[at - usize::from(text[..at].ends_with('#'))..at + name.len()];
        if found.len() < most
            && is_id
            && !is_date
            && !text[..at].ends_with('\\')
            && Ref::parse(name).is_none()
            && seen.insert(id)
        {
            found.push(id);
        }
    });
    found
}
