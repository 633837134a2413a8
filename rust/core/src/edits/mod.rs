//! What has been decided about a history, and whether it still applies.
//!
//! A live window and one restored from state go through the same `reconcile`, so they agree.

mod basis;
pub mod batch;
mod batches;
pub mod notes;
pub mod packed;
pub mod rewrite;
mod state;
pub mod stub;
pub mod working_set;

use std::ops::Range;

pub use basis::Basis;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use state::{Hash, LastRequest, Saved};

use crate::identity;
use crate::ledger::{Holds, Ledger, Pins};

/// How many spans of each size guard the edits; sizes double towards the start.
const SPANS_PER_SIZE: usize = 4;

/// Of two edits to one part, the later in this order prevails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Op {
    /// Keep this many characters at each end of a result's text, and its first attachments. Of a
    /// call, keep what fits in as much room.
    Shorten { chars: u32, attachments: u32 },
    /// Put a marker in place of a result, large arguments or media.
    Clear,
    /// Put a stub in place of a result.
    Stub { is_superseded: bool },
    /// Remove all of the message's reasoning.
    StripReasoning,
    /// Remove the citations that name a source by its position.
    StripCitations,
}

impl Op {
    pub fn clears(self) -> bool {
        matches!(self, Self::Clear | Self::Stub { .. })
    }

    /// The kind's number in saved state. It follows the order above.
    fn code(self) -> u32 {
        match self {
            Self::Shorten { .. } => 0,
            Self::Clear | Self::Stub { .. } => 1,
            Self::StripReasoning => 2,
            Self::StripCitations => 3,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Edit {
    /// A position in the caller's history.
    pub message: u32,
    pub part: u32,
    pub op: Op,
    /// Its marker points to the recall tool.
    pub names_recall: bool,
}

impl Edit {
    /// An edit that concerns the whole message, and leaves no marker.
    pub fn of_message(message: usize, op: Op) -> Self {
        Self { message: message as u32, part: 0, op, names_recall: false }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Summary {
    /// The positions in the caller's history that the summary stands for.
    pub range: Range<usize>,
    pub identity: Hash,
    /// Positions inside `range` that are still sent.
    pub kept: Vec<usize>,
    pub messages: Vec<Value>,
    #[serde(default)]
    pub basis: Basis,
    /// Turns are added where the roles would not alternate. Version 1 added none.
    #[serde(default)]
    pub bridged: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Decisions {
    /// Sorted.
    #[serde(serialize_with = "state::write_edits", deserialize_with = "state::read_edits")]
    edits: Vec<Edit>,
    /// The `stub::WORDING` in which the stubs were sent. Version 2 has none.
    #[serde(default)]
    pub wording: u32,
    /// One hash a span of edited messages, newest first. A hash for each would not be small state.
    guards: Vec<Hash>,
    pub summary: Option<Summary>,
    pub pins: Pins,
    /// Every request asks the provider to drop thinking that an edit invalidated.
    pub drops_stale_thinking: bool,
    /// An edit was made for a model that does not bind thinking, so it is stale for one that does.
    pub has_stale_thinking: bool,
    /// The provider carries out the clearing of results.
    pub cleared_by_server: bool,
    #[serde(default)]
    pub breakpoints: Placed,
    #[serde(default)]
    pub batches: batches::Batches,
}

/// The cache breakpoints that are ours.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Placed {
    /// The identities of their messages, by which we know them in an adopted request.
    pub marked: Vec<Hash>,
    /// The position in the view of the one that stays from batch to batch.
    pub after_stubs: Option<usize>,
    /// The one before that, which the last batch left cached.
    pub after_earlier_stubs: Option<usize>,
    /// The last request had no breakpoint of the caller's on its history.
    pub ends_history: bool,
    /// It had one of ours on its system prompt or tools, as given or as sent.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub outside: bool,
}

impl Placed {
    /// The positions of those that stay, in order.
    pub fn standing(&self) -> impl Iterator<Item = usize> + use<> {
        self.after_earlier_stubs.into_iter().chain(self.after_stubs)
    }
}

impl Decisions {
    pub fn is_empty(&self) -> bool {
        self.edits.is_empty() && self.summary.is_none()
    }

    pub fn edits(&self) -> &[Edit] {
        &self.edits
    }

    /// The edits to the messages from `start` on.
    pub fn edits_from(&self, start: usize) -> &[Edit] {
        &self.edits[self.edits.partition_point(|edit| (edit.message as usize) < start)..]
    }

    pub fn edits_of(&self, message: usize) -> &[Edit] {
        let later = self.edits_from(message);
        &later[..later.iter().take_while(|edit| edit.message as usize == message).count()]
    }

    pub fn hides(&self, message: usize) -> bool {
        self.summary.as_ref().is_some_and(|summary| summary.hides(message))
    }

    /// The first history position at which `other` gives another request.
    pub fn first_difference(&self, other: &Self) -> usize {
        if self.summary != other.summary || self.cleared_by_server != other.cleared_by_server {
            return 0;
        }
        let same = self.edits.iter().zip(&other.edits).take_while(|(a, b)| a == b).count();
        let first =
            |edits: &[Edit]| edits.get(same).map_or(usize::MAX, |edit| edit.message as usize);
        first(&self.edits).min(first(&other.edits))
    }

    pub fn add(&mut self, edits: &[Edit], history: &Ledger) {
        let place = |edit: &Edit| (edit.message, edit.part, edit.op.code());
        // Of two shortenings of one part, the new one stays.
        self.edits.splice(0..0, edits.iter().copied());
        self.edits.sort_by_key(place);
        self.edits.dedup_by_key(|edit| place(edit));
        self.batches.add(edits, &self.edits);
        self.renew_guards(history);
    }

    /// Makes every marker silent about the recall tool.
    pub fn unname_recall(&mut self) {
        self.edits.iter_mut().for_each(|edit| edit.names_recall = false);
    }

    /// Takes back `edits`, which are sorted.
    pub fn remove(&mut self, edits: &[Edit], history: &Ledger) {
        self.edits.retain(|edit| edits.binary_search(edit).is_err());
        self.renew_guards(history);
    }

    pub fn summarise(&mut self, summary: Summary, history: &Ledger) {
        self.edits.retain(|edit| !summary.hides(edit.message as usize));
        self.summary = Some(summary);
        self.batches.add(&[], &self.edits);
        self.batches.of_summary = Some(self.batches.count);
        self.renew_guards(history);
    }

    /// Sends `messages` again from behind the summary.
    pub fn keep_behind_summary(&mut self, messages: &[usize]) {
        if let Some(Summary { kept, .. }) = &mut self.summary {
            kept.extend(messages);
            kept.sort_unstable();
            kept.dedup();
        }
    }

    /// Runs of edits, newest first, in sizes 1, 1, 1, 1, 2, 2, 2, 2, 4 and so on.
    fn spans(&self) -> impl Iterator<Item = &[Edit]> {
        let mut rest = self.edits.as_slice();
        (0..).map_while(move |n: usize| {
            let span;
            (rest, span) = rest.split_at(rest.len().saturating_sub(1 << (n / SPANS_PER_SIZE)));
            (!span.is_empty()).then_some(span)
        })
    }

    fn guard(span: &[Edit], history: &Ledger) -> Option<Hash> {
        let rows = history.rows();
        let add = |hash, edit: &Edit| {
            Some(identity::pair(hash, rows.get(edit.message as usize)?.identity))
        };
        span.iter().try_fold(0, add).map(Hash)
    }

    fn renew_guards(&mut self, history: &Ledger) {
        self.guards = self.spans().filter_map(|span| Self::guard(span, history)).collect();
    }

    /// The decisions that fit `history`; `None` if all do.
    pub fn reconcile(&self, history: &Ledger) -> Option<Self> {
        let (seen, turn) = (history.seen_end() as u32, history.turn_start() as u32);
        // A rewind can make a cleared result unseen again, or reopen a loop that needs its thinking.
        let applies = |edit: &&Edit| match edit.op {
            Op::Clear | Op::Stub { .. } => edit.message < seen,
            Op::StripReasoning => edit.message < turn,
            Op::Shorten { .. } | Op::StripCitations => true,
        };
        let intact = self.spans().zip(&self.guards);
        let intact = intact.filter(|&(span, guard)| Self::guard(span, history) == Some(*guard));
        let mut edits: Vec<Edit> =
            intact.flat_map(|(span, _)| span).filter(applies).copied().collect();
        let stale = self.summary.as_ref().filter(|summary| !summary.fits(history));
        if stale.is_none() && edits.len() == self.edits.len() {
            return None;
        }
        edits.sort_unstable();
        let mut fitting = Self { edits, ..self.clone() };
        fitting.summary.take_if(|_| stale.is_some());
        fitting.renew_guards(history);
        Some(fitting)
    }
}

impl Summary {
    pub fn hides(&self, message: usize) -> bool {
        self.range.contains(&message) && self.kept.binary_search(&message).is_err()
    }

    /// Leading system messages are outside `range`, so they may change on every request.
    fn fits(&self, history: &Ledger) -> bool {
        let is_sent = |at: usize| at >= self.range.end || self.kept.binary_search(&at).is_ok();
        self.range.end < history.len()
            && history.identity(self.range.clone()) == self.identity.0
            && history.begins_unit(self.range.end)
            && history.last_holding(Holds::REQUEST).is_none_or(is_sent)
    }
}
