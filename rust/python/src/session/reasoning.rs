//! Prices hidden reasoning from usage, and carries those prices through saved state.

use pyo3::prelude::*;
use tokenweir_core::edits::Summary;
use tokenweir_core::ledger::Holds;
use tokenweir_core::message::Role;

use super::Session;
use crate::errors::Fallible;

impl Session {
    /// `reports` are by position in the history, ascending.
    pub(super) fn set_reports(
        &mut self,
        py: Python<'_>,
        reports: impl Iterator<Item = (usize, Option<u32>)>,
    ) -> Fallible<()> {
        let rows = self.history.ledger.rows();
        let is_news = |&(at, tokens): &(usize, _)| {
            rows.get(at)
                .is_some_and(|row| row.holds.contains(Holds::REASONING) && row.report() != tokens)
        };
        let mut reports: Vec<_> = reports.filter(is_news).collect();
        reports.sort_unstable();
        if let Some(&(first, _)) = reports.first() {
            self.history.ledger.report_reasoning(&reports);
            self.view.rewind(first);
            self.refresh(py)?;
        }
        Ok(())
    }

    /// Prices the reasoning of the reply to the last request from that reply's usage.
    pub(super) fn price_reply(
        &mut self,
        py: Python<'_>,
        output: u64,
        reasoning: Option<u64>,
    ) -> Fallible<()> {
        let Some(sent) = self.sent else { return Ok(()) };
        let later = self.sent_ledger().rows().iter().enumerate().skip(sent.messages);
        let reply = later.take_while(|(_, row)| row.role == Role::Assistant);
        let visible: u64 = reply.clone().map(|(_, row)| u64::from(row.tokens)).sum();
        // An output figure below the visible text is one from the start of a stream.
        let Some(hidden) = reasoning.or(output.checked_sub(visible)) else { return Ok(()) };
        let mut hidden = u32::try_from(hidden).unwrap_or(u32::MAX);
        let thinking = reply.filter(|(_, row)| row.holds.contains(Holds::REASONING));
        let positions: Vec<_> =
            thinking.filter_map(|(at, _)| self.view.origin(at).position()).collect();
        self.set_reports(
            py,
            positions.into_iter().map(|at| (at, Some(std::mem::take(&mut hidden)))),
        )
    }

    /// State has no prices for what a summary hid, and a live window must count as a restored one.
    pub(super) fn forget_hidden_reasoning(
        &mut self,
        py: Python<'_>,
        lost: &Summary,
    ) -> Fallible<()> {
        let hidden = lost.range.start..lost.range.end.min(self.history.ledger.len());
        let hidden = hidden.filter(|at| lost.kept.binary_search(at).is_err());
        self.set_reports(py, hidden.map(|at| (at, None)))
    }

    /// In the form that `Saved::reasoning` describes.
    pub(super) fn reports(&self) -> Vec<[u32; 3]> {
        let report = |sent_at: usize| {
            let at = self.view.origin(sent_at).position()?;
            let earlier = (at as u32).wrapping_sub(sent_at as u32);
            Some([at as u32, earlier, self.history.ledger.rows()[at].report()?])
        };
        self.loaded
            .clone()
            .unwrap_or_else(|| (0..self.sent_ledger().len()).filter_map(report).collect())
    }

    pub(super) fn apply_reports(
        &mut self,
        py: Python<'_>,
        reports: Vec<[u32; 3]>,
        is_adopted: bool,
    ) -> Fallible<()> {
        let place = |[at, earlier, tokens]: [u32; 3]| {
            (at.wrapping_sub(if is_adopted { earlier } else { 0 }) as usize, Some(tokens))
        };
        self.set_reports(py, reports.into_iter().map(place))
    }
}
