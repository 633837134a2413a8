//! Carries out edits to single parts: clearing, shortening and dropping media.

use pyo3::prelude::*;
use tokenweir_core::edits::{Edit, Hash, Op};
use tokenweir_core::formats::Meter;
use tokenweir_core::ledger::{Kind, Rules, Slot, ToolFilter, Traits};
use tokenweir_core::marker::MARKER_TOKENS;
use tokenweir_core::message::Content;

use super::Session;
use crate::errors::Fallible;
use crate::objects::Arena;

/// The policy's fields that decide what may be cleared.
#[derive(Default, FromPyObject)]
pub struct Clearable {
    keep_recent: usize,
    exempt_tools: Vec<String>,
    only_tools: Option<Vec<String>>,
    shrink_arguments: bool,
}

/// The refs and call ids of what an edit touched.
pub type Touched = (Vec<String>, Vec<Py<PyAny>>);

impl Session {
    fn for_each_clearable(&self, mut visit: impl FnMut(&Slot)) {
        let Clearable { keep_recent, exempt_tools, only_tools, shrink_arguments } = &self.clearable;
        let tools =
            ToolFilter::new(&self.pricing.catalogue.tools, exempt_tools, only_tools.as_deref());
        let rules = Rules { keep_recent: *keep_recent, tools, pins: &self.decisions.pins };
        self.sent_ledger().clearable_results(&rules).for_each(&mut visit);
        if *shrink_arguments {
            self.sent_ledger().shrinkable_calls(&rules).for_each(&mut visit);
        }
    }

    /// How many parts could be cleared, the tokens saved, and the first message touched.
    pub(super) fn clearable_totals(&self) -> (usize, u64, usize) {
        let (mut count, mut gain, mut first) = (0, 0, u32::MAX);
        self.for_each_clearable(|slot| {
            (count, gain, first) =
                (count + 1, gain + u64::from(slot.gain), first.min(slot.message));
        });
        (count, gain, first as usize)
    }

    pub(super) fn clear_old(&mut self, py: Python<'_>, by_server: bool) -> Fallible<Touched> {
        let mut slots = Vec::new();
        self.for_each_clearable(|slot| slots.push((*slot, Op::Clear)));
        self.set_cleared_by_server(by_server && self.server_could_clear());
        self.apply(py, &slots)
    }

    /// Finds again what the server clears, after the caller's history has moved under the edits.
    pub(super) fn resume_server_clearing(&mut self, py: Python<'_>) -> Fallible<()> {
        let is_last = |slot: &&Slot| {
            self.sent.and_then(|sent| sent.last_cleared) == Some(Hash(slot.reference.into()))
        };
        let Some(last) = self.sent_ledger().slots(Kind::Result).iter().find(is_last) else {
            return Ok(());
        };
        let mut slots = Vec::new();
        self.for_each_clearable(|slot| slots.push((*slot, Op::Clear)));
        slots.retain(|(slot, _)| (slot.message, slot.part) <= (last.message, last.part));
        self.apply(py, &slots).map(drop)
    }

    /// The server's edit can name neither a pinned result nor a list of allowed tools.
    pub(super) fn server_could_clear(&self) -> bool {
        let pins = &self.decisions.pins;
        pins.calls.is_empty()
            && pins.messages.is_empty()
            && self.clearable.only_tools.is_none()
            && !self.clearable.shrink_arguments
            && (self.decisions.cleared_by_server || self.first_cleared().is_none())
    }

    fn first_cleared(&self) -> Option<usize> {
        self.decisions
            .edits()
            .iter()
            .find(|edit| edit.op == Op::Clear)
            .map(|edit| edit.message as usize)
    }

    fn set_cleared_by_server(&mut self, by_server: bool) {
        if self.decisions.cleared_by_server != by_server {
            self.decisions.change().cleared_by_server = by_server;
            if let Some(first) = self.first_cleared() {
                self.view.rewind(first);
                self.note_edit(first);
            }
        }
    }

    /// Of the results in the first `messages`: how many follow the last that the server is to
    /// clear, and that one.
    pub(super) fn last_cleared_by_server(&self, messages: usize) -> Option<(usize, &Slot)> {
        let ledger = self.decisions.cleared_by_server.then(|| self.sent_ledger())?;
        let results = ledger.slots_in(Kind::Result, 0..messages.min(ledger.len())).iter().rev();
        let results = results.filter(|slot| !slot.traits.contains(Traits::FIXED));
        results.enumerate().find(|(_, slot)| slot.traits.contains(Traits::CLEARED))
    }

    /// Shortens the largest results, or only those that the model has not seen.
    pub(super) fn shorten_results(
        &mut self,
        py: Python<'_>,
        excess: u64,
        unseen_only: bool,
    ) -> Fallible<Touched> {
        let ledger = self.sent_ledger();
        let start = if unseen_only { ledger.seen_end() } else { 0 };
        let (mut slots, size) = ledger.oversized_results(start, excess, &self.decisions.pins);
        slots.sort_unstable_by_key(|slot| slot.message);
        let room = (size as usize).saturating_sub(MARKER_TOKENS);
        let mut chosen = Vec::new();
        for slots in slots.chunk_by(|a, b| a.message == b.message) {
            let arena = Arena::new();
            let object = self.view.object(py, &self.history, slots[0].message as usize);
            let message = self.pricing.format.parse(arena.read(object)?)?;
            for (slot, part) in
                slots.iter().filter_map(|slot| Some((slot, message.parts.get(slot.part as usize)?)))
            {
                if let Content::Result(result) = &part.content {
                    let framing = self.pricing.framing;
                    let op = self
                        .pricing
                        .counter
                        .with(py, |count| Op::shorten(result, room, Meter { count, framing }))?;
                    chosen.push((*slot, op));
                }
            }
        }
        self.apply(py, &chosen)
    }

    /// Drops the oldest media, until about `excess` bytes are gone.
    pub(super) fn drop_old_media(&mut self, py: Python<'_>, mut excess: u64) -> Fallible<Touched> {
        // The bytes must not travel at all.
        self.set_cleared_by_server(false);
        let before = self.sent_ledger().bytes();
        self.refresh(py)?;
        let ledger = self.sent_ledger();
        excess = excess.saturating_sub(before.saturating_sub(ledger.bytes()));
        let mut chosen = Vec::new();
        for slots in
            ledger.droppable_media(&self.decisions.pins).chunk_by(|a, b| a.message == b.message)
        {
            let each = u64::from(ledger.rows()[slots[0].message as usize].bytes)
                .div_ceil(slots.len() as u64);
            for slot in slots.iter().take(excess.div_ceil(each) as usize) {
                excess = excess.saturating_sub(each);
                chosen.push((*slot, Op::Clear));
            }
        }
        self.apply(py, &chosen)
    }

    /// `chosen` are slots of the view.
    fn apply(&mut self, py: Python<'_>, chosen: &[(Slot, Op)]) -> Fallible<Touched> {
        let edit = |&(slot, op): &(Slot, Op)| {
            let message = self.view.origin(slot.message as usize).position()? as u32;
            Some((Edit { message, part: slot.part, op }, slot))
        };
        let mut chosen: Vec<_> = chosen.iter().filter_map(edit).collect();
        chosen.sort_by_key(|(edit, _)| *edit);
        let edits: Vec<Edit> = chosen.iter().map(|(edit, _)| *edit).collect();
        let by_server = self.decisions.cleared_by_server;
        if let Some(first) = edits.iter().find(|edit| !by_server || edit.op != Op::Clear) {
            self.note_edit(first.message as usize);
        }
        let mut touched = self.add_edits(py, &edits)?;
        touched.retain(|&(message, part, _)| {
            edits.binary_search_by_key(&(message, part), |e| (e.message, e.part)).is_ok()
        });
        touched.dedup_by_key(|&mut (message, part, _)| (message, part));
        let refs = chosen.iter().map(|(_, slot)| slot.reference.to_string()).collect();
        Ok((refs, touched.into_iter().map(|(.., id)| id).collect()))
    }

    pub(super) fn add_edits(
        &mut self,
        py: Python<'_>,
        edits: &[Edit],
    ) -> Fallible<Vec<super::edited::Touched>> {
        if let Some(first) = edits.first() {
            self.decisions.change().add(edits, &self.history.ledger);
            self.view.rewind(first.message as usize);
        }
        self.refresh(py)
    }
}
