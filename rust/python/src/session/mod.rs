//! One conversation's core. Python decides; this counts, and carries the decisions out.

mod clearing;
mod compaction;
mod edited;
mod findings;
mod history;
mod preamble;
mod reasoning;
mod recall;
mod saving;
mod standing;
mod sync;
mod thinking;
mod view;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use pyo3::{PyTraverseError, PyVisit};
use tokenweir_core::counting::framing::Framing;
use tokenweir_core::edits::{Hash, Sent};
use tokenweir_core::ledger::call_key;
use tokenweir_core::marker::Ref;

use self::clearing::{Clearable, Touched};
pub use self::compaction::PlannedCut;
use self::history::History;
use self::preamble::WatchedPreamble;
use self::standing::Standing;
pub use self::sync::Status;
use self::view::View;
use crate::errors::{Failure, guarded};
use crate::objects::to_python;
use crate::pricing::{Counter, Pricing};
use crate::text::utf8;

/// Not for concurrent use: `ContextWindow` holds a lock around it.
#[pyclass(module = "tokenweir._core")]
pub struct Session {
    pricing: Pricing,
    preamble: WatchedPreamble,
    history: History,
    history_is_list: bool,
    decisions: Standing,
    view: View,
    clearable: Clearable,
    sent: Option<Sent>,
    /// The first history position that our decisions changed since `sent`.
    edited_from: Option<usize>,
    /// The reported reasoning in loaded state, until that is checked against a history.
    loaded: Option<Vec<[u32; 3]>>,
    expects_continuation: bool,
    /// For a simulation that needs only the figures: `send` builds no list.
    #[pyo3(set)]
    dry_run: bool,
}

/// The decisions at one moment. It holds until the next `sync`.
#[pyclass(frozen, module = "tokenweir._core")]
pub struct Checkpoint(Standing, Option<usize>);

#[pymethods]
impl Session {
    #[new]
    fn new(format: &str, tokenizer: &Bound<'_, PyAny>) -> PyResult<Self> {
        let pricing = Pricing::new(format, "", tokenizer)?;
        Ok(Self {
            history: History::new(&pricing),
            pricing,
            preamble: WatchedPreamble::default(),
            history_is_list: true,
            decisions: Standing::default(),
            view: View::default(),
            clearable: Clearable::default(),
            sent: None,
            edited_from: None,
            loaded: None,
            expects_continuation: false,
            dry_run: false,
        })
    }

    #[getter]
    fn history_key(&self) -> &'static str {
        self.pricing.format.history_key()
    }

    /// The next `sync` counts everything again. Decisions stay.
    fn set_model(&mut self, family: &str, tokenizer: &Bound<'_, PyAny>) -> PyResult<()> {
        self.pricing.counter = Counter::new(tokenizer)?;
        self.pricing.framing = Framing::of(self.pricing.format.name(), family);
        self.history.watched.spoil();
        self.preamble.watched.spoil();
        self.view.forget_counts();
        Ok(())
    }

    fn set_policy(&mut self, policy: Clearable) {
        self.clearable = policy;
    }

    /// `reply` is the output and reasoning tokens reported for the last request.
    fn sync(
        &mut self,
        request: &Bound<'_, PyDict>,
        reply: Option<(u64, Option<u64>)>,
    ) -> PyResult<Status> {
        guarded(|| {
            self.take_in(request)?;
            if let Some((output, reasoning)) = reply {
                self.price_reply(request.py(), output, reasoning)?;
            }
            Ok(self.report())
        })
    }

    /// Makes the next `sync` raise `Diverged`, and change nothing, if it is given another conversation.
    fn expect_continuation(&mut self) {
        self.expects_continuation = true;
    }

    /// See `trail::ends`: for the caller's history, and for what is sent.
    fn marks(&self) -> PyResult<[(u64, Option<u64>); 2]> {
        guarded(|| Ok([&self.history.ledger, self.sent_ledger()].map(crate::trail::ends)))
    }

    /// Frees what can be made again. Call `wake` before anything else.
    fn rest(&mut self) {
        self.view = View::default();
        self.history.ledger.shrink_to_fit();
        self.history.watched.shrink_to_fit();
    }

    fn wake(&mut self, py: Python<'_>) {
        // It fails only if the caller has changed a message since; the next `sync` deals with that.
        let _ = guarded(|| self.refresh(py));
    }

    fn status(&self) -> PyResult<Status> {
        guarded(|| Ok(self.report()))
    }

    /// Marks the view as sent, and returns it. `None` if the history was no list and is unchanged.
    fn send<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyList>>> {
        guarded(|| {
            (self.sent, self.edited_from) = (Some(self.tip()), None);
            let is_list = !self.dry_run && (self.history_is_list || !self.decisions.is_empty());
            Ok(is_list.then(|| self.list(py, 0..self.sent_ledger().len())).transpose()?)
        })
    }

    /// Each sent message's place in the history, as little-endian `u32`s; the largest for a
    /// summary's. `None` while the history is sent as it is.
    fn origins<'py>(&self, py: Python<'py>) -> Option<Bound<'py, pyo3::types::PyBytes>> {
        let place = |at| self.view.origin(at).position().map_or(u32::MAX, |at| at as u32);
        (!self.decisions.is_empty()).then(|| {
            let places = (0..self.sent_ledger().len()).map(|at| place(at).to_le_bytes());
            pyo3::types::PyBytes::new(py, places.collect::<Vec<_>>().as_flattened())
        })
    }

    /// Call after `send`. True if the caller's messages were copies that are not kept.
    fn release(&mut self) -> bool {
        self.history.watched.release()
    }

    /// Messages equal to the caller's last. `None` if the caller has edited the kept ones since.
    fn kept_history<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyList>>> {
        let watched = &self.history.watched;
        watched.is_unchanged(py).then(|| PyList::new(py, watched.objects())).transpose()
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.decisions.clone(), self.edited_from)
    }

    fn roll_back(&mut self, py: Python<'_>, checkpoint: &Checkpoint) -> PyResult<()> {
        (self.decisions, self.edited_from) = (checkpoint.0.clone(), checkpoint.1);
        self.view.rewind(0);
        guarded(|| self.refresh(py).map(drop))
    }

    /// How many parts could be cleared now, and the tokens that would save.
    fn survey(&self) -> PyResult<(usize, u64)> {
        guarded(|| {
            let (count, gain, _) = self.clearable_totals();
            Ok((count, gain))
        })
    }

    fn clearing_costs_reasoning(&self) -> PyResult<bool> {
        guarded(|| Ok(self.loop_reasons_from(self.clearable_totals().2)))
    }

    fn clear(&mut self, py: Python<'_>, by_server: bool) -> PyResult<Touched> {
        guarded(|| self.clear_old(py, by_server))
    }

    fn server_can_clear(&self) -> bool {
        self.server_could_clear()
    }

    fn results_kept(&self, messages: usize) -> Option<usize> {
        self.last_cleared_by_server(messages).map(|(kept, _)| kept)
    }

    fn shorten(&mut self, py: Python<'_>, excess: u64, unseen_only: bool) -> PyResult<Touched> {
        guarded(|| self.shorten_results(py, excess, unseen_only))
    }

    fn drop_media(&mut self, py: Python<'_>, excess_bytes: u64) -> PyResult<Touched> {
        guarded(|| self.drop_old_media(py, excess_bytes))
    }

    /// With `distrust`, all thinking counts as stale.
    fn protect_thinking(
        &mut self,
        py: Python<'_>,
        can_drop: bool,
        distrust: bool,
    ) -> PyResult<Option<usize>> {
        if distrust {
            self.note_edit(0);
        }
        guarded(|| self.settle_thinking(py, can_drop))
    }

    fn plan_cut(
        &self,
        tail_tokens: u64,
        most_tokens: u64,
        binds_thinking: bool,
    ) -> PyResult<Option<PlannedCut>> {
        guarded(|| Ok(self.plan((tail_tokens, most_tokens), binds_thinking)))
    }

    fn is_current(&self, planned: &PlannedCut) -> PyResult<bool> {
        guarded(|| Ok(self.still_holds(planned)))
    }

    /// Everything before the cut, and those of these messages that the summary replaces.
    fn before_cut<'py>(
        &self,
        py: Python<'py>,
        planned: &PlannedCut,
    ) -> PyResult<(Bound<'py, PyList>, Bound<'py, PyList>)> {
        guarded(|| {
            let first_read = self.sent_ledger().first_read();
            let removed: Vec<_> = planned.cut.removed().filter(|&at| at >= first_read).collect();
            Ok((self.list(py, 0..planned.cut.range.end)?, self.list(py, removed.into_iter())?))
        })
    }

    /// Of what `planned` removes, or without it of the whole conversation.
    fn digest(
        &self,
        planned: Option<&PlannedCut>,
        budget: usize,
        focus: &Bound<'_, PyString>,
    ) -> PyResult<String> {
        guarded(|| {
            let (py, focus, ledger) = (focus.py(), utf8(focus)?, self.sent_ledger());
            match planned {
                Some(planned) => self.write_digest(py, planned.cut.removed(), budget, &focus),
                None => self.write_digest(py, ledger.head()..ledger.len(), budget, &focus),
            }
        })
    }

    fn commit_text(&mut self, planned: &PlannedCut, text: &Bound<'_, PyString>) -> PyResult<()> {
        guarded(|| {
            self.commit(text.py(), &planned.cut, vec![self.summary_message(&utf8(text)?)], false)
        })
    }

    fn commit_messages(
        &mut self,
        py: Python<'_>,
        planned: &PlannedCut,
        messages: Vec<Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        guarded(|| match self.provider_messages(&messages)? {
            messages if messages.is_empty() => Err(Failure::new("is empty").in_key("summary")),
            messages => self.commit(py, &planned.cut, messages, true),
        })
    }

    /// What a summary's message costs beyond its text.
    fn summary_frame(&mut self, py: Python<'_>) -> PyResult<u32> {
        guarded(|| Ok(self.pricing.read(&to_python(py, &self.summary_message(""))?)?.row.tokens))
    }

    /// The tokens of the latest reply and of all after it, which no summary can replace.
    fn newest_tokens(&self) -> u64 {
        let ledger = self.sent_ledger();
        ledger.tokens_in(ledger.seen_end()..ledger.len(), &self.preamble.priced)
    }

    /// The largest message: its position in the history, its tokens, and those of its calls.
    fn largest(&self) -> PyResult<Option<(Option<usize>, u32, u32)>> {
        guarded(|| Ok(self.largest_message()))
    }

    /// The history positions of new results that answer a call a second time.
    fn new_duplicates(&self) -> PyResult<Vec<usize>> {
        guarded(|| Ok(self.duplicates_since_sent()))
    }

    /// The original object and its text.
    fn recall<'py>(
        &self,
        reference: &Bound<'py, PyString>,
    ) -> PyResult<Option<(Bound<'py, PyAny>, String)>> {
        guarded(|| {
            let Some(wanted) = Ref::parse(utf8(reference)?.trim()) else { return Ok(None) };
            self.history.recall(reference.py(), self.pricing.format, wanted)
        })
    }

    /// `target` is a call's id or a message.
    fn set_pinned(&mut self, target: &Bound<'_, PyAny>, pinned: bool) -> PyResult<()> {
        fn set<T: Ord>(pins: &mut Vec<T>, pin: T, pinned: bool) {
            match (pins.binary_search(&pin), pinned) {
                (Err(at), true) => pins.insert(at, pin),
                (Ok(at), false) => drop(pins.remove(at)),
                _ => {}
            }
        }
        guarded(|| {
            if let Ok(id) = target.cast::<PyString>() {
                set(&mut self.decisions.change().pins.calls, call_key(&utf8(id)?), pinned);
            } else {
                let identity =
                    self.pricing.read(target).map_err(|f| f.in_key("message"))?.row.identity;
                set(&mut self.decisions.change().pins.messages, Hash(identity), pinned);
            }
            Ok(())
        })
    }

    fn save<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        guarded(|| Ok(to_python(py, &self.saved())?))
    }

    /// `saved` is JSON text. Counts are kept, and after an error everything is.
    fn load(&mut self, py: Python<'_>, saved: &str) -> PyResult<()> {
        guarded(|| self.take_saved(py, saved))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.pricing.traverse(visit)?;
        self.preamble.watched.traverse(visit)?;
        self.history.watched.traverse(visit)?;
        self.history.archive.traverse(visit)?;
        self.view.traverse(visit)
    }

    fn __clear__(&mut self) {
        self.preamble = WatchedPreamble::default();
        self.history = History::new(&self.pricing);
        self.view = View::default();
    }
}
