//! Reasoning: its size, which only usage tells, and its validity after an edit.

use super::Session;
use crate::edits::{Edit, Op};
use crate::error::Result;
use crate::ledger::Holds;
use crate::message::Role;
use crate::source::Source;

impl<S: Source> Session<S> {
    /// Whether an edit to the message at `at` would cost the current tool loop its reasoning.
    pub(super) fn loop_reasons_from(&self, at: usize) -> bool {
        self.ledger().reasons_from(at.max(self.ledger().turn_start()))
    }

    /// Keeps a request valid where an edit invalidates the reasoning after it. Finished turns lose
    /// theirs. An open loop keeps its own if the provider can drop what is stale.
    /// Returns how many messages lost reasoning, or `None` if none was at risk.
    pub(super) fn settle_reasoning(&mut self) -> Result<Option<usize>> {
        let was_dropping = self.decisions.drops_stale_thinking;
        let is_bound = self.binds_reasoning || was_dropping;
        if self.preamble.history_on_server {
            return Ok(None);
        } else if !is_bound {
            if self.edited_from.is_some() && !self.decisions.has_stale_thinking {
                self.decide().has_stale_thinking = true;
            }
            return Ok(None);
        } else if self.decisions.has_stale_thinking {
            self.decide().has_stale_thinking = false;
            self.note_edit(0);
        }

        let (ledger, can_drop) =
            (self.ledger(), self.binds_reasoning && self.preamble.can_drop_reasoning);
        let edited = self.edited_from.map(|at| self.view.find(at));
        if (can_drop || !was_dropping) && !edited.is_some_and(|at| ledger.reasons_from(at)) {
            return Ok(None);
        }
        let keeps_loop = can_drop && self.loop_reasons_from(0);
        let end = if keeps_loop { ledger.turn_start() } else { ledger.len() };
        let reasoning = (0..end).filter(|&at| ledger.rows()[at].holds.contains(Holds::REASONING));
        let strip = |at| Edit::of_message(at, Op::StripReasoning);
        let edits: Vec<Edit> = reasoning.filter_map(|at| self.view.origin(at)).map(strip).collect();
        self.count_as_dropped(edited.map_or(ledger.len(), |at| at.max(end)))?;
        // Once stale reasoning has been sent with the setting, it must be there while that is.
        self.decide().drops_stale_thinking = keeps_loop || (can_drop && was_dropping);
        self.add_edits(&edits)?;
        self.edited_from = None;
        Ok(Some(edits.len()))
    }

    /// The provider does not count the reasoning that it drops, from `start` in the view on.
    /// Returns how many messages lose theirs.
    pub(super) fn count_as_dropped(&mut self, start: usize) -> Result<usize> {
        let rows = self.history.ledger.rows();
        let reasons =
            |&at: &usize| rows[at].holds.contains(Holds::REASONING) && rows[at].report() != Some(0);
        let origins = (start..self.ledger().len()).filter_map(|at| self.view.origin(at));
        let stale: Vec<_> = origins.filter(reasons).collect();
        self.set_reported(stale.iter().map(|&at| (at, Some(0))))?;
        Ok(stale.len())
    }

    /// `sizes` are by position in the history.
    pub(super) fn set_reported(
        &mut self,
        sizes: impl Iterator<Item = (usize, Option<u32>)>,
    ) -> Result<()> {
        let rows = self.history.ledger.rows();
        let is_news = |&(at, tokens): &(usize, _)| {
            rows.get(at)
                .is_some_and(|row| row.holds.contains(Holds::REASONING) && row.report() != tokens)
        };
        let mut sizes: Vec<_> = sizes.filter(is_news).collect();
        sizes.sort_unstable();
        if let Some(&(first, _)) = sizes.first() {
            self.history.ledger.report_reasoning(&sizes);
            self.view.rewind(first);
            self.refresh()?;
        }
        Ok(())
    }

    /// Sizes the reasoning of the reply to the last request from that reply's usage.
    pub(super) fn count_reply(&mut self, output: u64, reasoning: Option<u64>) -> Result<()> {
        let Some(sent) = self.sent else { return Ok(()) };
        let later = self.ledger().rows().iter().enumerate().skip(sent.messages);
        let reply = later.take_while(|(_, row)| row.role == Role::Assistant);
        let visible: u64 = reply.clone().map(|(_, row)| u64::from(row.tokens)).sum();
        // An output figure below the visible text is one from the start of a stream.
        let Some(hidden) = reasoning.or(output.checked_sub(visible)) else { return Ok(()) };
        let mut hidden = u32::try_from(hidden).unwrap_or(u32::MAX);
        let thinking = reply.filter(|(_, row)| row.holds.contains(Holds::REASONING));
        let positions: Vec<_> = thinking.filter_map(|(at, _)| self.view.origin(at)).collect();
        self.set_reported(positions.into_iter().map(|at| (at, Some(std::mem::take(&mut hidden)))))
    }

    /// In the form that `Saved::reasoning` describes.
    pub(super) fn reported(&self) -> Vec<[u32; 3]> {
        let reported = |sent_at: usize| {
            let at = self.view.origin(sent_at)?;
            let earlier = (at as u32).wrapping_sub(sent_at as u32);
            Some([at as u32, earlier, self.history.ledger.rows()[at].report()?])
        };
        (0..self.ledger().len()).filter_map(reported).collect()
    }

    pub(super) fn apply_reported(&mut self, sizes: Vec<[u32; 3]>, is_adopted: bool) -> Result<()> {
        let place = |[at, earlier, tokens]: [u32; 3]| {
            (at.wrapping_sub(if is_adopted { earlier } else { 0 }) as usize, Some(tokens))
        };
        self.set_reported(sizes.into_iter().map(place))
    }
}
