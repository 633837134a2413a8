//! Carries out edits to single parts: clearing, shortening and dropping media.

use std::sync::Arc;

use crate::edits::{Edit, Hash, Op};
use crate::ledger::{Kind, Rules, Slot, ToolFilter, Traits};
use crate::marker::MARKER_TOKENS;
use crate::message::{Content, Part, Role};

use super::rewritten::CallId;
use super::{Outcome, Session, Touched};
use crate::error::Result;
use crate::source::Source;

/// The policy's fields that decide what may be cleared.
#[derive(Default)]
pub struct Clearable {
    pub keep_recent: usize,
    pub exempt_tools: Vec<String>,
    pub only_tools: Option<Vec<String>>,
    pub shrink_arguments: bool,
    pub clear_on_server: bool,
}

/// What `clear` would do now.
pub struct Survey {
    pub results: usize,
    pub gain: u64,
    /// The edit would come before reasoning of the tool loop that is running.
    pub costs_reasoning: bool,
}

impl<S: Source> Session<S> {
    fn for_each_clearable(&self, mut visit: impl FnMut(&Slot)) {
        let Clearable { keep_recent, exempt_tools, only_tools, shrink_arguments, .. } =
            &self.clearable;
        let tools = ToolFilter::new(&self.reader.tools, exempt_tools, only_tools.as_deref());
        let rules = Rules { keep_recent: *keep_recent, tools, pins: &self.decisions.pins };
        self.ledger().clearable_results(&rules).for_each(&mut visit);
        if *shrink_arguments {
            self.ledger().shrinkable_calls(&rules).for_each(&mut visit);
        }
    }

    pub fn survey(&self) -> Survey {
        let (mut results, mut gain, mut first) = (0, 0, u32::MAX);
        self.for_each_clearable(|slot| {
            (results, gain) = (results + 1, gain + u64::from(slot.gain));
            first = first.min(slot.message);
        });
        let costs_reasoning = self.loop_reasons_from(first as usize) && !self.clears_by_server();
        Survey { results, gain, costs_reasoning }
    }

    pub fn clear(&mut self) -> Result<Outcome> {
        let mut slots = Vec::new();
        self.for_each_clearable(|slot| slots.push((*slot, Op::Clear)));
        self.set_cleared_by_server(self.clears_by_server());
        let touched = self.apply(&slots)?;
        self.conclude(touched)
    }

    /// Finds again what the server clears, after the caller's history has moved under the edits.
    pub(super) fn resume_server_clearing(&mut self) -> Result<()> {
        let is_last = |slot: &&Slot| {
            self.sent.and_then(|sent| sent.last_cleared) == Some(Hash(slot.reference.into()))
        };
        let Some(last) = self.ledger().slots(Kind::Result).iter().find(is_last) else {
            return Ok(());
        };
        let mut slots = Vec::new();
        self.for_each_clearable(|slot| slots.push((*slot, Op::Clear)));
        slots.retain(|(slot, _)| (slot.message, slot.part) <= (last.message, last.part));
        self.apply(&slots).map(drop)
    }

    /// The server's edit can name neither a pinned result nor a list of allowed tools.
    fn clears_by_server(&self) -> bool {
        let pins = &self.decisions.pins;
        self.clearable.clear_on_server
            && self.format().clears_on_server()
            && pins.calls.is_empty()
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
            self.decide().cleared_by_server = by_server;
            if let Some(first) = self.first_cleared() {
                self.view.rewind(first);
                self.note_edit(first);
            }
        }
    }

    /// What is over a cap must not travel at all.
    pub(super) fn stop_server_clearing(&mut self) -> Result<()> {
        self.set_cleared_by_server(false);
        self.refresh().map(drop)
    }

    /// Of the results in the first `messages`: how many follow the last that the server is to
    /// clear, and that one.
    pub(super) fn last_cleared_by_server(&self, messages: usize) -> Option<(usize, &Slot)> {
        let ledger = self.decisions.cleared_by_server.then(|| self.ledger())?;
        let results = ledger.slots_in(Kind::Result, 0..messages.min(ledger.len())).iter().rev();
        let results =
            results.filter(|slot| ledger.rows()[slot.message as usize].role != Role::Assistant);
        results.enumerate().find(|(_, slot)| slot.traits.contains(Traits::CLEARED))
    }

    /// Shortens the largest results, or only those that the model has not seen.
    pub fn shorten(&mut self, excess: u64, unseen_only: bool) -> Result<Outcome> {
        let ledger = self.ledger();
        let start = if unseen_only { ledger.seen_end() } else { 0 };
        let (mut slots, size) = ledger.oversized_results(start, excess, &self.decisions.pins);
        slots.sort_unstable_by_key(|slot| slot.message);
        let room = (size as usize).saturating_sub(MARKER_TOKENS);
        let mut chosen = Vec::new();
        for slots in slots.chunk_by(|a, b| a.message == b.message) {
            self.read_sent(slots[0].message as usize, |raw| {
                let message = self.format().parse(raw)?;
                for slot in slots {
                    if let Some(Part { content: Content::Result(result), .. }) =
                        message.parts.get(slot.part as usize)
                    {
                        let op =
                            self.reader.with_meter(|meter| Op::shorten(result, room, meter))?;
                        chosen.push((*slot, op));
                    }
                }
                Ok(())
            })?;
        }
        let touched = self.apply(&chosen)?;
        self.conclude(touched)
    }

    /// Drops the oldest media, until about `excess` bytes are gone.
    pub fn drop_media(&mut self, mut excess: u64) -> Result<Outcome> {
        let before = self.ledger().bytes();
        self.stop_server_clearing()?;
        let ledger = self.ledger();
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
        let touched = self.apply(&chosen)?;
        self.conclude(touched)
    }

    /// `chosen` are slots of the view.
    pub(super) fn apply(&mut self, chosen: &[(Slot, Op)]) -> Result<Touched> {
        let edit = |&(slot, op): &(Slot, Op)| {
            let message = self.view.origin(slot.message as usize)? as u32;
            Some((Edit { message, part: slot.part, op }, slot))
        };
        let mut chosen: Vec<_> = chosen.iter().filter_map(edit).collect();
        chosen.sort_by_key(|(edit, _)| *edit);
        let edits: Vec<Edit> = chosen.iter().map(|(edit, _)| *edit).collect();
        let by_server = self.decisions.cleared_by_server;
        if let Some(first) = edits.iter().find(|edit| !by_server || edit.op != Op::Clear) {
            self.note_edit(first.message as usize);
        }
        let mut ids = self.add_edits(&edits)?;
        ids.retain(|&(message, part, _)| {
            edits.binary_search_by_key(&(message, part), |e| (e.message, e.part)).is_ok()
        });
        ids.dedup_by_key(|&mut (message, part, _)| (message, part));
        let refs = chosen.iter().map(|(_, slot)| slot.reference).collect();
        Ok(Touched { refs, call_ids: ids.into_iter().map(|(.., id)| id).collect() })
    }

    pub(super) fn add_edits(&mut self, edits: &[Edit]) -> Result<Vec<CallId>> {
        if let Some(first) = edits.first() {
            Arc::make_mut(&mut self.decisions).add(edits, &self.history.ledger);
            self.view.rewind(first.message as usize);
        }
        self.refresh()
    }
}
