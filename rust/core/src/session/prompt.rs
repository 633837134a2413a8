//! The view as the provider's cache sees it.

use super::{Session, Status};
use crate::cache::{LOOK_BACK, Place, Prefix, Prompt};
use crate::identity::pair;
use crate::ledger::{FEW_PARTS, Holds};
use crate::message::Role;
use crate::source::Source;

impl<S: Source> Prompt for Session<S> {
    fn status(&self) -> Status {
        self.status()
    }

    fn end(&self) -> Place {
        Place::after(self.ledger().len())
    }

    fn preamble_end(&self) -> Place {
        Place::after(self.ledger().head())
    }

    fn last_reply(&self) -> Option<Place> {
        let (ledger, at) = (self.ledger(), self.ledger().last_reply());
        (ledger.rows().get(at)?.role == Role::Assistant).then(|| Place::after(at + 1))
    }

    fn tokens_to(&self, place: Place) -> u64 {
        let (ledger, preamble) = (self.ledger(), &self.preamble);
        if place == Place::TOOLS {
            return preamble.tool_tokens as u64;
        }
        let rest = place.messages().min(ledger.len())..ledger.len();
        ledger.tokens(preamble).saturating_sub(ledger.tokens_in(rest, preamble))
    }

    fn hash_to(&self, place: Place) -> u64 {
        let (ledger, preamble) = (self.ledger(), &self.preamble);
        if place == Place::TOOLS {
            return preamble.tools;
        }
        let messages = ledger.identity(0..place.messages().min(ledger.len()));
        pair(pair(preamble.tools, preamble.prompt), messages)
    }

    fn looks_back_to(&self, earlier: Place, place: Place) -> bool {
        let mut blocks = 0;
        (earlier.messages()..place.messages()).all(|at| {
            let count = || self.read_sent(at, |raw| Ok(self.format().parse(raw)?.parts.len()));
            let has_many = self.ledger().rows()[at].holds.contains(Holds::MANY_PARTS);
            blocks += if has_many { count().unwrap_or(LOOK_BACK) } else { FEW_PARTS };
            blocks < LOOK_BACK
        })
    }

    fn unedited_prefix(&self, place: Place) -> Prefix {
        let last = place.messages().checked_sub(1).and_then(|at| self.view.origin(at));
        let messages = last.map_or(0, |at| at + 1);
        Prefix(messages as u32, self.history.ledger.identity(0..messages) as u32)
    }

    fn begins_with(&self, Prefix(messages, hash): Prefix) -> bool {
        let (ledger, messages) = (&self.history.ledger, messages as usize);
        messages <= ledger.len() && ledger.identity(0..messages) as u32 == hash
    }

    fn callers_marks(&self) -> impl Iterator<Item = (Place, u32)> {
        let (outside, rows) = (&self.preamble.breakpoints, self.ledger().rows());
        let leading = if outside.is_system_marked { Place::SYSTEM } else { Place::TOOLS };
        (outside.trailing.map(|seconds| (self.end(), seconds)).into_iter())
            .chain(
                self.marked(false).rev().map(|at| (Place::after(at + 1), rows[at].cache_seconds)),
            )
            .chain(self.callers_leading().last().map(|&seconds| (leading, seconds)))
    }

    fn standing_mark(&self) -> Option<Place> {
        self.standing().last().map(|at| Place::after(at + 1))
    }

    fn edited_end(&self) -> Place {
        let edited = self.decisions.edits().last().map(|edit| edit.message as usize + 1);
        let summarised = self.decisions.summary.as_ref().map(|summary| summary.range.end);
        Place::after(self.view.find(edited.max(summarised).unwrap_or(0)))
    }

    fn kept_through_edits(&self, keeps_any_prefix: bool) -> Option<u64> {
        let first = self.view.find(self.edited_from?).min(self.ledger().len());
        let rewritten = self.rewritten_by(first, keeps_any_prefix);
        Some(self.ledger().tokens(&self.preamble).saturating_sub(rewritten))
    }
}
