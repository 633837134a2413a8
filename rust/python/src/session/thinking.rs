//! Keeps a request valid where thinking is bound to the history before it.

use pyo3::prelude::*;
use tokenweir_core::edits::{Edit, Op};
use tokenweir_core::ledger::Holds;

use super::Session;
use crate::errors::Fallible;

impl Session {
    /// Whether an edit to the message at `at` would cost the current tool loop its reasoning.
    pub(super) fn loop_reasons_from(&self, at: usize) -> bool {
        self.sent_ledger().reasons_from(at.max(self.sent_ledger().turn_start()))
    }

    /// Keeps a request valid where an edit invalidates the thinking after it. Finished turns lose
    /// their thinking. An open loop keeps its own, and the provider drops what is stale, if it
    /// `can_drop`. Returns how many messages lost thinking, or `None` if none was at risk.
    pub(super) fn settle_thinking(
        &mut self,
        py: Python<'_>,
        can_drop: bool,
    ) -> Fallible<Option<usize>> {
        let ledger = self.sent_ledger();
        let edited = self.edited_from.map(|at| self.view.find(at));
        let must_stop_dropping = self.decisions.drops_stale_thinking && !can_drop;
        if !must_stop_dropping && !edited.is_some_and(|at| ledger.reasons_from(at)) {
            return Ok(None);
        }
        let keeps_loop = can_drop && self.loop_reasons_from(0);
        let end = if keeps_loop { ledger.turn_start() } else { ledger.len() };
        let thinking = (0..end).filter(|&at| ledger.rows()[at].holds.contains(Holds::REASONING));
        let strip = |at| {
            Some(Edit {
                message: self.view.origin(at).position()? as u32,
                part: 0,
                op: Op::StripReasoning,
            })
        };
        let edits: Vec<Edit> = thinking.filter_map(strip).collect();
        // What the provider drops, it does not count.
        let stale = edited.map_or(ledger.len(), |at| at.max(end))..ledger.len();
        let stale: Vec<usize> = stale.filter_map(|at| self.view.origin(at).position()).collect();
        self.set_reports(py, stale.into_iter().map(|at| (at, Some(0))))?;
        // Once stale thinking has been sent with the setting, it must be there while that is.
        self.decisions.change().drops_stale_thinking =
            keeps_loop || (can_drop && self.decisions.drops_stale_thinking);
        self.add_edits(py, &edits)?;
        self.edited_from = None;
        Ok(Some(edits.len()))
    }
}
