//! Shows a summariser what no call could fetch again, where the model was left with a marker.

use std::ops::Range;
use std::sync::Arc;

use super::Session;
use crate::change::Change;
use crate::edits::rewrite::without_reasoning;
use crate::error::Result;
use crate::formats::Rewrite;
use crate::json::Patch;
use crate::ledger::{Holds, Kind, Slot, Traits};
use crate::message::Message;
use crate::purpose::{Intent, Signs};
use crate::source::{SentMessage, Source};

/// The view with some results put back.
pub struct Restored {
    pub entries: Vec<SentMessage>,
    pub added_tokens: u64,
    /// The provider must be asked to drop the reasoning that follows them.
    pub drops_reasoning: bool,
}

impl<S: Source> Session<S> {
    /// `None` if no result in `range` needs it.
    pub(super) fn with_originals(&self, range: Range<usize>) -> Result<Option<Restored>> {
        let (format, ledger) = (self.format(), self.ledger());
        let plain = |at| SentMessage { origin: Some(at as u32), change: None };
        let plain = || (0..ledger.len()).map(plain).collect();
        let mut entries = self.view.entries().map_or_else(plain, <[SentMessage]>::to_vec);
        let mut recall = self.history.recaller(format);
        let (mut first, mut added_tokens) = (None, 0);
        let is_cleared = |slot: &&Slot| slot.traits.contains(Traits::CLEARED);
        for slot in ledger.slots_in(Kind::Result, range).iter().filter(is_cleared) {
            let Some(call) = ledger.call_of(slot) else { continue };
            let purposes = self.read_own(call.message as usize, |message| {
                Some(Intent::of(message.call(call.part)?).purposes)
            })?;
            let at = slot.message as usize;
            let found = self.read_own(at, |message| {
                let (part, result) =
                    (message.parts.get(slot.part as usize)?, message.result(slot.part)?);
                let text = recall(slot.reference, result.id)?;
                let is_needed = purposes?.is_irreplaceable() || Signs::of(&text) == Signs::Guidance;
                is_needed.then(|| (format.rewrite(message, part, Rewrite::Result(&text)), text))
            })?;
            if let Some((patches, text)) = found {
                added_tokens += self.reader.with_meter(|meter| (meter.count)(&text))? as u64;
                patch(&mut entries[at], patches);
                first = first.or(Some(at));
            }
        }
        let Some(first) = first else { return Ok(None) };

        let is_stale = self.binds_reasoning && ledger.reasons_from(first);
        let drops_reasoning = is_stale && self.preamble.can_drop_reasoning;
        for (at, entry) in entries.iter_mut().enumerate().filter(|_| is_stale && !drops_reasoning) {
            if ledger.rows()[at].holds.contains(Holds::REASONING) {
                let patches =
                    self.read_own(at, |own| Some(without_reasoning(format, own, false)))?;
                patch(entry, patches.unwrap_or_default());
            }
        }
        Ok(Some(Restored { entries, added_tokens, drops_reasoning }))
    }

    /// Visits the caller's own message behind the one at `at` in the view, if there is one.
    fn read_own<T>(
        &self,
        at: usize,
        visit: impl FnOnce(&Message) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(origin) = self.view.origin(at) else { return Ok(None) };
        self.history.parse(origin, self.format(), visit)
    }
}

fn patch(entry: &mut SentMessage, patches: Vec<Patch>) {
    entry.change = Change::amended(entry.change.as_deref().cloned(), patches).map(Arc::new);
}
