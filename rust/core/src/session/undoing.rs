//! Brings back results that the model turns out to have no other way to.

use std::sync::Arc;

use super::{Outcome, Session, Touched};
use crate::edits::{Edit, Hash, Op};
use crate::error::Result;
use crate::ledger::{Kind, Slot, Traits};
use crate::source::Source;

impl<S: Source> Session<S> {
    /// Brings back each result that a new one only points to, as a host does that answers a second
    /// read with "unchanged". It may be cleared, or behind the summary. `None` if there is none.
    pub fn unclear(&mut self) -> Result<Option<Outcome>> {
        if !self.clearable.working_set || self.decisions.is_empty() {
            return Ok(None);
        } else if self.has_lost_recall() {
            return self.withdraw_recall();
        }
        let ledger = self.ledger();
        let new = ledger.slots_in(Kind::Result, ledger.seen_end()..ledger.len()).iter();
        let answers: Vec<Slot> =
            new.filter(|slot| slot.traits.contains(Traits::POINTS_BACK)).copied().collect();
        if answers.is_empty() {
            return Ok(None);
        }
        self.take_notes()?;
        let (ledger, history) = (self.ledger(), &self.history.ledger);
        let original = |answer: &Slot| {
            self.reader.notes.get(ledger, answer).filter(|note| note.points_back)?;
            let answer = self.in_history(answer)?;
            history.pointed_to(answer.message as usize, answer)
        };
        // If the last summary had no room for a result, a retry must not pay for another.
        let is_retry = self.sent.is_some_and(|sent| sent.identity == self.last_request().identity);
        let can_return = |slot: &&Slot| {
            if !self.decisions.hides(slot.message as usize) {
                return self.clearing_of(slot).is_some_and(|edit| {
                    // Bare markers also stand for media that is over a cap.
                    edit.op != Op::Clear || !slot.traits.contains(Traits::MEDIA)
                });
            }
            let is_copy = |sent: &Slot| {
                sent.reference == slot.reference
                    && self.view.origin(sent.message as usize).is_none()
            };
            !is_retry
                && !slot.traits.contains(Traits::CLEARED)
                && !ledger.slots(Kind::Result).iter().any(is_copy)
        };
        self.bring_back(answers.iter().filter_map(original).filter(can_return).copied().collect())
    }

    fn has_lost_recall(&self) -> bool {
        self.sent.and_then(|sent| sent.tools).is_some_and(|sent| sent != Hash(self.preamble.tools))
            && !self.preamble.offers_recall
            && self.decisions.edits().iter().any(|edit| edit.names_recall && edit.op != Op::Clear)
    }

    /// The new tools have broken the prefix already, so this costs nothing.
    fn withdraw_recall(&mut self) -> Result<Option<Outcome>> {
        self.take_notes()?;
        let lost = self.ledger().slots(Kind::Result).iter().filter(|slot| self.is_only_copy(slot));
        let is_stub =
            |slot: &&Slot| self.clearing_of(slot).is_some_and(|edit| edit.op != Op::Clear);
        let lost = lost.filter_map(|slot| self.in_history(slot)).filter(is_stub).copied().collect();
        self.decide().unname_recall();
        self.note_edit(0);
        self.view.rewind(0);
        self.refresh()?;
        self.bring_back(lost)?.map_or_else(|| self.conclude(Touched::default()), Ok).map(Some)
    }

    /// The history's slot for a result in the view.
    fn in_history(&self, result: &Slot) -> Option<&Slot> {
        self.history.slot(self.view.origin(result.message as usize)?, result.part)
    }

    /// The edit that cleared a result of the history.
    fn clearing_of(&self, result: &Slot) -> Option<Edit> {
        let edits = self.decisions.edits_of(result.message as usize);
        edits.iter().find(|edit| edit.part == result.part && edit.op.clears()).copied()
    }

    /// Sends these results of the history whole again.
    fn bring_back(&mut self, mut results: Vec<Slot>) -> Result<Option<Outcome>> {
        results.sort_by_key(|slot| (slot.message, slot.part));
        results.dedup_by_key(|slot| (slot.message, slot.part));
        let Some(mut first) = results.first().map(|slot| slot.message as usize) else {
            return Ok(None);
        };
        let (history, format, mut call_ids) = (&self.history, self.format(), Vec::new());
        for slots in results.chunk_by(|a, b| a.message == b.message) {
            history.parse(slots[0].message as usize, format, |message| {
                let found = slots.iter().filter_map(|slot| message.result(slot.part));
                call_ids.extend(found.map(|result| result.id.to_owned()));
            })?;
        }
        let edits: Vec<Edit> = results.iter().filter_map(|slot| self.clearing_of(slot)).collect();
        let is_hidden = |at: &usize| self.decisions.hides(*at);
        let mut hidden: Vec<_> =
            results.iter().map(|slot| slot.message as usize).filter(is_hidden).collect();
        if let Some(summary) = self.decisions.summary.as_ref().filter(|_| !hidden.is_empty()) {
            hidden = history.ledger.units_of(&hidden, format.facts().turn_opens_with_reasoning);
            hidden.retain(is_hidden);
            // What comes back may cite a source that stays hidden.
            first = first.min(summary.range.start);
        }

        // The server cannot spare one result among those that it clears.
        self.set_cleared_by_server(false);
        let decisions = Arc::make_mut(&mut self.decisions);
        decisions.remove(&edits, &self.history.ledger);
        decisions.keep_behind_summary(&hidden);
        self.note_edit(first);
        self.view.rewind(first);
        // State has no sizes for hidden reasoning, and a live window must count as a restored one.
        self.set_reported(hidden.into_iter().map(|at| (at, None)))?;
        self.refresh()?;
        let refs = results.iter().map(|slot| slot.reference).collect();
        let tools = self.reader.tools.names_of(results.iter());
        self.conclude(Touched { refs, call_ids, tools }).map(Some)
    }
}
