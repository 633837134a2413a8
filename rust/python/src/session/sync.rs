//! Takes in a request, and reports on what would be sent.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use tokenweir_core::decisions::{Hash, Sent};
use tokenweir_core::ledger::{Holds, Ledger};
use tokenweir_core::message::Role;

use super::Session;
use crate::errors::Fallible;

/// The request as it would be sent now. Counts are local: no usage has corrected them.
#[pyclass(frozen, get_all, module = "tokenweir._core")]
#[allow(clippy::struct_excessive_bools)]
pub struct Status {
    tokens: u64,
    /// The part of `tokens` that is messages.
    message_tokens: u64,
    /// What `tokens` would be without our decisions.
    unedited_tokens: u64,
    bytes: u64,
    estimated: bool,
    guesses: u32,
    max_output: Option<u64>,
    cache_seconds: Option<u32>,
    caches_by_default: bool,
    history_on_server: bool,
    /// Against the request sent last: it is the same; it lost or changed messages; its system
    /// prompt or tools changed; it begins with another message.
    is_repeat: bool,
    history_changed: bool,
    preamble_changed: bool,
    root_changed: bool,
    /// Our edits changed the history since then, or were undone.
    edited: bool,
    drops_stale_thinking: bool,
    cleared_by_server: bool,
    betas: Vec<&'static str>,
}

impl Session {
    pub(super) fn sent_ledger(&self) -> &Ledger {
        self.view.ledger(&self.history)
    }

    pub(super) fn take_in(&mut self, request: &Bound<'_, PyDict>) -> Fallible<()> {
        let py = request.py();
        self.preamble.sync(request, &self.pricing)?;
        let (list, is_list) = self.pricing.history(request, &self.preamble.priced)?;
        let key = self.pricing.format.history_key();
        let known = self.history.ledger.len();
        let first = self
            .history
            .sync(&list, &mut self.pricing, &self.decisions)
            .map_err(|f| f.in_key(key))?;
        self.history_is_list = is_list;
        self.view.rewind(first);
        self.view.check(py);
        if (first < known || known == 0)
            && let Some((fitting, lost)) = self.decisions.reconcile(&self.history.ledger)
        {
            self.decisions = Arc::new(fitting);
            self.view.rewind(lost);
            self.note_edit(lost);
        }
        self.refresh(py)?;
        if self.extends_sent() {
            // The caller adopted our request, so losing the decisions changed nothing.
            self.edited_from = None;
        }
        let restored = std::mem::take(&mut self.restored_reasoning);
        self.report_reasoning(py, restored.into_iter().map(|[at, tokens]| (at as usize, tokens)))
    }

    pub(super) fn refresh(&mut self, py: Python<'_>) -> Fallible<Vec<super::edited::Touched>> {
        self.view.extend(py, &self.history, &self.decisions, &mut self.pricing)
    }

    pub(super) fn note_edit(&mut self, position: usize) {
        self.edited_from = Some(self.edited_from.map_or(position, |earlier| earlier.min(position)));
    }

    fn extends_sent(&self) -> bool {
        let ledger = self.sent_ledger();
        self.sent.is_some_and(|sent| {
            sent.messages <= ledger.len() && ledger.identity(0..sent.messages) == sent.identity.0
        })
    }

    /// `reports` are by position in the view.
    fn report_reasoning(
        &mut self,
        py: Python<'_>,
        reports: impl Iterator<Item = (usize, u32)>,
    ) -> Fallible<()> {
        let len = self.sent_ledger().len();
        let reports = reports.filter(|report| report.0 < len);
        let reports: Vec<_> = reports
            .filter_map(|(at, tokens)| Some((self.view.origin(at).position()?, tokens)))
            .collect();
        if let Some(&(first, _)) = reports.first() {
            self.history.ledger.report_reasoning(&reports);
            self.view.rewind(first);
            self.refresh(py)?;
        }
        Ok(())
    }

    /// Prices the hidden reasoning of the reply to the last request from that reply's usage.
    pub(super) fn price_reply(
        &mut self,
        py: Python<'_>,
        output: u64,
        reasoning: Option<u64>,
    ) -> Fallible<()> {
        let Some(sent) = self.sent else { return Ok(()) };
        // Not `extends_sent`: hosts that rewrite an earlier message still append the reply here.
        let later = self.sent_ledger().rows().iter().enumerate().skip(sent.messages);
        let reply = later.take_while(|(_, row)| row.role == Role::Assistant);
        let visible: u64 = reply.clone().map(|(_, row)| u64::from(row.tokens)).sum();
        // An output figure below the visible text is one from the start of a stream.
        let Some(mut hidden) = reasoning.or(output.checked_sub(visible)) else { return Ok(()) };
        let thinking = reply.filter(|(_, row)| row.holds.contains(Holds::REASONING));
        let reports: Vec<_> = thinking
            .map(|(at, _)| (at, std::mem::take(&mut hidden).min(u32::MAX.into()) as u32))
            .collect();
        self.report_reasoning(py, reports.into_iter())
    }

    pub(super) fn tip(&self) -> Sent {
        let ledger = self.sent_ledger();
        Sent {
            messages: ledger.len(),
            identity: Hash(ledger.identity(0..ledger.len())),
            root: Hash(ledger.rows().get(ledger.head()).map_or(0, |row| row.identity)),
            preamble: Hash(self.preamble.identity),
        }
    }

    pub(super) fn report(&self) -> Status {
        let (ledger, preamble, tip) = (self.sent_ledger(), &self.preamble.priced, self.tip());
        let differs =
            |field: fn(&Sent) -> Hash| self.sent.is_some_and(|sent| field(&sent) != field(&tip));
        Status {
            tokens: ledger.tokens(preamble),
            message_tokens: ledger.tokens_in(0..ledger.len(), preamble),
            unedited_tokens: self.history.ledger.tokens(preamble),
            bytes: ledger.bytes() + self.preamble.bytes,
            estimated: preamble.estimated || ledger.is_estimate(),
            guesses: ledger.guesses() + u32::from(preamble.estimated),
            max_output: preamble.max_output,
            cache_seconds: ledger.cache_seconds().or(preamble.cache_seconds),
            caches_by_default: preamble.caches_by_default,
            history_on_server: preamble.history_on_server,
            is_repeat: self.sent.is_some()
                && !differs(|sent| sent.identity)
                && !differs(|sent| sent.preamble),
            history_changed: self.sent.is_some() && !self.extends_sent(),
            preamble_changed: differs(|sent| sent.preamble),
            root_changed: differs(|sent| sent.root),
            edited: self.edited_from.is_some(),
            drops_stale_thinking: self.decisions.drops_stale_thinking,
            cleared_by_server: self.decisions.cleared_by_server,
            betas: ledger.betas().collect(),
        }
    }

    pub(super) fn list<'py>(
        &self,
        py: Python<'py>,
        positions: impl ExactSizeIterator<Item = usize>,
    ) -> PyResult<Bound<'py, PyList>> {
        PyList::new(py, positions.map(|at| self.view.object(py, &self.history, at)))
    }
}
