//! Carries out edits to single parts: clearing and shortening.

use std::sync::Arc;

use super::rewritten::CallId;
use super::{Goal, Outcome, Session, Touched};
use crate::edits::working_set::Candidate;
use crate::edits::{Edit, Op};
use crate::error::Result;
use crate::ledger::{Kind, LARGE_TOKENS, Slot};
use crate::marker::MARKER_TOKENS;
use crate::source::Source;

impl<S: Source> Session<S> {
    pub fn clear(&mut self, goal: Goal) -> Result<Outcome> {
        self.take_notes()?;
        let (batch, by_server) = self.batch(goal);
        let has_stubs = self.clearable.working_set && !by_server;
        let edit = |&Candidate { slot, superseded, .. }: &Candidate| {
            let is_stub = has_stubs && slot.kind == Kind::Result;
            (*slot, if is_stub { Op::Stub { is_superseded: superseded } } else { Op::Clear })
        };
        let slots: Vec<_> = match batch.chosen.last() {
            Some(last) if by_server => self.cleared_up_to(last.slot),
            _ => batch.chosen.iter().map(edit).collect(),
        };
        self.set_cleared_by_server(by_server);
        self.refresh()?;
        self.carry_out(&slots)
    }

    /// Shortens the largest results, or only those that the model has not seen. Those that
    /// cannot be fetched again wait until no other has more to give.
    pub fn shorten(&mut self, excess: u64, unseen_only: bool) -> Result<Outcome> {
        self.take_notes()?;
        let (ledger, pins) = (self.ledger(), &self.decisions.pins);
        let start = if unseen_only { ledger.seen_end() } else { 0 };
        let can_give = |slot: &Slot| slot.tokens >= LARGE_TOKENS && !self.is_irreplaceable(slot);
        let (mut slots, size) = Some(ledger.oversized_results(start, excess, pins, can_give))
            .filter(|(slots, _)| self.clearable.working_set && !unseen_only && !slots.is_empty())
            .unwrap_or_else(|| ledger.oversized_results(start, excess, pins, |_| true));
        slots.sort_unstable_by_key(|slot| slot.message);
        let room = (size as usize).saturating_sub(MARKER_TOKENS);
        let mut chosen = Vec::new();
        for slots in slots.chunk_by(|a, b| a.message == b.message) {
            self.parse_sent(slots[0].message as usize, |message| {
                self.reader.with_meter(|meter| {
                    let op =
                        |slot: &Slot| Some(Op::shorten(message.result(slot.part)?, room, meter));
                    chosen.extend(slots.iter().filter_map(|slot| Some((*slot, op(slot)?))));
                })
            })??;
        }
        self.carry_out(&chosen)
    }

    pub(super) fn carry_out(&mut self, chosen: &[(Slot, Op)]) -> Result<Outcome> {
        let touched = self.apply(chosen)?;
        self.conclude(touched)
    }

    /// `chosen` are slots of the view.
    pub(super) fn apply(&mut self, chosen: &[(Slot, Op)]) -> Result<Touched> {
        // The bare markers of the classic policy have one wording.
        let names_recall = self.preamble.offers_recall || !self.clearable.working_set;
        let edit = |&(slot, op): &(Slot, Op)| {
            let message = self.view.origin(slot.message as usize)? as u32;
            Some((Edit { message, part: slot.part, op, names_recall }, slot))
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
        let tools = self.reader.tools.names_of(chosen.iter().map(|(_, slot)| slot));
        Ok(Touched { refs, call_ids: ids.into_iter().map(|(.., id)| id).collect(), tools })
    }

    pub(super) fn add_edits(&mut self, edits: &[Edit]) -> Result<Vec<CallId>> {
        if let Some(first) = edits.first() {
            Arc::make_mut(&mut self.decisions).add(edits, &self.history.ledger);
            self.view.rewind(first.message as usize);
        }
        self.refresh()
    }
}
