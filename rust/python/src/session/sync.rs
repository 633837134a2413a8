//! Takes in a request, and reports on what would be sent.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use tokenweir_core::edits::{Hash, Sent};
use tokenweir_core::ledger::{Ledger, Reading};

use super::Session;
use crate::errors::{Fallible, raise};
use crate::objects::is_sealed;
use crate::objects::{Changes, Source};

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
        let must_continue = std::mem::take(&mut self.expects_continuation);
        self.preamble.sync(request, &mut self.pricing)?;
        let (messages, is_list) = self.pricing.history(request, &self.preamble.priced)?;
        let key = self.pricing.format.history_key();
        let changes = self
            .history
            .compare(&messages, &mut self.pricing, &self.decisions)
            .map_err(|f| f.in_key(key))?;
        let is_append = changes.first() == self.history.ledger.len();
        if must_continue && !is_append && !self.is_continued_by(&changes) {
            return Err(
                raise::Diverged::new_err("the request belongs to another conversation").into()
            );
        }
        let is_loaded = self.loaded.is_some();
        let may_be_adopted = !is_append && !self.decisions.is_empty();
        let reports = if is_loaded || may_be_adopted { self.reports() } else { Vec::new() };
        self.view.rewind(changes.first());
        if !is_sealed(&messages) {
            self.view.check(py);
        }
        self.history.commit(py, changes, &self.pricing, &self.decisions);
        self.history_is_list = is_list;
        let earlier = self.decisions.clone();
        let fitting = (!is_append || is_loaded).then(|| earlier.reconcile(&self.history.ledger));
        let lost = fitting.flatten().map(|fitting| self.decisions.replace(fitting));
        if let Some(lost) = lost {
            self.view.rewind(lost);
            self.note_edit(lost);
        }
        self.refresh(py)?;
        if lost.is_some() && self.decisions.cleared_by_server {
            self.resume_server_clearing(py)?;
        }
        let is_adopted = lost.is_some() && self.extends_sent();
        if is_adopted {
            // The history has our edits in it, so losing the decisions changed nothing.
            self.edited_from = None;
        } else if let (Some(summary), None) = (&earlier.summary, &self.decisions.summary) {
            self.forget_hidden_reasoning(py, summary)?;
        }
        self.loaded = None;
        if is_loaded || is_adopted { self.apply_reports(py, reports, is_adopted) } else { Ok(()) }
    }

    /// Whether the new history keeps the old one, or the view of it, up to the last reply and
    /// through every decision. Leading system messages may differ.
    fn is_continued_by(&self, changes: &Changes<Reading>) -> bool {
        let (history, decisions) = (&self.history.ledger, &self.decisions);
        let identity =
            |at: usize| match changes.sources.binary_search_by_key(&at, |source| source.0) {
                Err(_) => (at < changes.len).then(|| history.rows()[at].identity),
                Ok(found) => Some(match &changes.sources[found].1 {
                    Source::Moved(from) => history.rows()[*from].identity,
                    Source::Read(reading) => reading.row.identity,
                }),
            };
        let keeps = |old: &Ledger, start: usize, end: usize| {
            (start.max(old.head())..end.min(old.len()))
                .all(|at| identity(at) == Some(old.rows()[at].identity))
        };
        let edited = decisions.edits().last().map_or(0, |edit| edit.message as usize);
        let hidden = decisions.summary.as_ref().map_or(0, |summary| summary.range.end);
        let view = self.sent_ledger();
        keeps(history, changes.first(), history.last_reply().max(edited).max(hidden) + 1)
            || (!decisions.is_empty()
                && keeps(view, 0, view.last_reply().max(self.view.find(edited)) + 1))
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

    pub(super) fn tip(&self) -> Sent {
        let ledger = self.sent_ledger();
        Sent {
            messages: ledger.len(),
            identity: Hash(ledger.identity(0..ledger.len())),
            root: Hash(ledger.rows().get(ledger.head()).map_or(0, |row| row.identity)),
            preamble: Hash(self.preamble.identity),
            last_cleared: self
                .last_cleared_by_server(ledger.len())
                .map(|(_, slot)| Hash(slot.reference.into())),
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
            guesses: ledger.guesses(),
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
            betas: ledger.betas(),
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
