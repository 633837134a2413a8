//! The core's `Session` for Python. Its methods are documented there.

use std::sync::Arc;

use pyo3::PyVisit;
use pyo3::prelude::*;
use pyo3::types::PyString;
use tokenweir_core::error::Result;
use tokenweir_core::ledger::Unit;
use tokenweir_core::marker::Ref;
use tokenweir_core::session::{self, Cap, Intake, Ownership, Pin};

use crate::Traversed;
use crate::cache::Cache;
use crate::edits::Edits;
use crate::errors::{guarded, guarded_on, raise};
use crate::figures::{Checkpoint, Goal, Outcome, Room, Shown, Status, Survey};
use crate::formats::format_named;
use crate::gauge::Gauge;
use crate::objects::{read, to_python};
use crate::policy::{clearable, marker_style};
use crate::sources::{Body, Either, Held, Sources, on_request};
use crate::text::utf8;
use crate::tokenizer::Counter;

type Core = session::Session<Sources>;
type Object<'py> = Bound<'py, PyAny>;
/// The request to send, and the values to add to its headers.
type Written = (Py<PyAny>, Vec<(&'static str, String)>);

/// The engine's `Claim`.
#[derive(FromPyObject)]
struct Claim {
    is_vouched_for: bool,
    must_continue: bool,
    host_rewrites: bool,
}

impl From<Claim> for Ownership {
    fn from(Claim { is_vouched_for, must_continue, host_rewrites }: Claim) -> Self {
        Self { is_guessed: true, is_vouched_for, must_continue, host_rewrites }
    }
}

/// Not for concurrent use: `Engine` has a lock for it.
#[pyclass(module = "tokenweir._core")]
pub struct Session {
    pub core: Core,
    counter: Arc<Counter>,
    /// As the last request asked.
    frees_gil: bool,
}

/// The gauge, the input limit and the policy that shares it out.
#[pyclass(frozen, module = "tokenweir._core")]
pub struct Space(session::Space);

#[pymethods]
impl Space {
    #[new]
    fn new(gauge: &Gauge, limit: f64, keep_tail: f64, summary_tokens: f64, advise_at: f64) -> Self {
        Self(session::Space { gauge: gauge.0.clone(), limit, keep_tail, summary_tokens, advise_at })
    }
}

impl Session {
    fn run<T>(&mut self, work: impl FnOnce(&mut Core) -> Result<T>) -> PyResult<T> {
        guarded_on(&mut self.core, work, Core::start_over)
    }

    /// Runs work that may go through the whole history.
    fn run_long<T: Send>(
        &mut self,
        py: Python<'_>,
        work: impl FnOnce(&mut Core) -> Result<T> + Send,
    ) -> PyResult<T> {
        if self.frees_gil { self.run(|core| py.detach(|| work(core))) } else { self.run(work) }
    }

    /// Runs work that may edit the view any number of times.
    fn edit<Made: IntoIterator<Item = session::Outcome> + Send>(
        &mut self,
        py: Python<'_>,
        work: impl FnOnce(&mut Core) -> Result<Made> + Send,
    ) -> PyResult<Vec<Outcome>> {
        self.run_long(py, work)?.into_iter().map(|outcome| Outcome::new(py, outcome)).collect()
    }
}

fn cap_named(name: &str) -> PyResult<Cap> {
    Cap::named(name).ok_or_else(|| raise::InvalidOption::new_err(format!("no cap is on {name:?}")))
}

fn unit_named(name: &str) -> PyResult<Unit> {
    Ok(if let Cap::On(unit) = cap_named(name)? { unit } else { Unit::ImageSide })
}

#[pymethods]
impl Session {
    #[new]
    fn new(format: &str, tokenizer: &Object) -> PyResult<Self> {
        let (format, counter) = (format_named(format)?, Counter::new(tokenizer)?);
        Ok(Self { core: Core::new(format, counter.clone()), counter, frees_gil: false })
    }

    fn count_with(&mut self, family: &str, tokenizer: &Object) -> PyResult<()> {
        self.counter = Counter::new(tokenizer)?;
        self.core.count_with(family, self.counter.clone());
        Ok(())
    }

    fn configure(
        &mut self,
        policy: &Object,
        model: &Object,
        has_new_predicate: bool,
    ) -> PyResult<()> {
        if has_new_predicate {
            self.core.verdicts.clear();
        }
        self.core.set_clearable(clearable(policy, model)?);
        self.core.binds_reasoning = model.getattr("binds_thinking")?.extract()?;
        self.core.loses_reasoning = model.getattr("drops_reasoning")?.extract()?;
        self.core.marker_style = marker_style(model)?;
        Ok(())
    }

    #[pyo3(signature = (request, output=None, reasoning=None, ownership=None, distrusts_reasoning=false))]
    fn take_in(
        &mut self,
        request: &Object,
        output: Option<u64>,
        reasoning: Option<u64>,
        ownership: Option<Claim>,
        distrusts_reasoning: bool,
    ) -> PyResult<Outcome> {
        let reply = output.map(|output| (output, reasoning));
        let ownership = ownership.map_or_else(Ownership::default, Into::into);
        let intake = Intake { reply, ownership, distrusts_reasoning };
        self.frees_gil = Body::freeing_gil(request).is_some();
        let outcome = self.run(|core| {
            on_request(core.format(), request, |request| core.take_in(request, intake))
        })?;
        Outcome::new(request.py(), outcome)
    }

    fn read_ahead(&mut self, py: Python<'_>, results: usize) -> PyResult<()> {
        self.run_long(py, |core| core.read_ahead(results))
    }

    fn survey(&mut self, py: Python<'_>, goal: &Goal) -> PyResult<Survey> {
        self.run_long(py, |core| core.survey(goal.0).map(Survey))
    }

    fn judge(
        &mut self,
        py: Python<'_>,
        verdicts: Vec<(u64, bool)>,
    ) -> PyResult<Vec<session::Question>> {
        self.run_long(py, |core| core.judge(verdicts))
    }

    fn clear(&mut self, py: Python<'_>, goal: &Goal) -> PyResult<Vec<Outcome>> {
        self.edit(py, |core| core.clear(goal.0).map(Some))
    }

    fn unclear(&mut self, py: Python<'_>) -> PyResult<Vec<Outcome>> {
        self.edit(py, Core::unclear)
    }

    fn note_occasion(&mut self, at_ms: i64, reason: &str) {
        self.core.note_occasion(at_ms, reason);
    }

    fn shorten_newest(&mut self, py: Python<'_>, space: &Space) -> PyResult<Vec<Outcome>> {
        self.edit(py, |core| core.shorten_newest(&space.0))
    }

    fn shorten_to_fit(
        &mut self,
        py: Python<'_>,
        space: &Space,
        target: i64,
    ) -> PyResult<Vec<Outcome>> {
        self.edit(py, |core| core.shorten_to_fit(&space.0, target))
    }

    fn drop_media_under(&mut self, py: Python<'_>, cap: u64) -> PyResult<Vec<Outcome>> {
        self.edit(py, |core| core.drop_media_under(cap))
    }

    fn amount(&self, unit: &str) -> PyResult<u32> {
        Ok(self.core.amount(cap_named(unit)?))
    }

    fn blamed(&self, unit: &str, stated: u64) -> PyResult<(&'static str, u32)> {
        let (cap, most) =
            self.core.blamed(unit_named(unit)?, stated.try_into().unwrap_or(u32::MAX));
        Ok((cap.name(), most))
    }

    fn drop_for(
        &mut self,
        py: Python<'_>,
        unit: &str,
        most: u32,
    ) -> PyResult<(&'static str, u32, Vec<Outcome>)> {
        let cap = cap_named(unit)?;
        let (cap, most, outcome) = self.run(|core| core.drop_for(cap, most))?;
        Ok((cap.name(), most, self.edit(py, |_| Ok(outcome))?))
    }

    fn shorten_for(&mut self, py: Python<'_>, unit: &str, most: u32) -> PyResult<Vec<Outcome>> {
        let unit = unit_named(unit)?;
        self.edit(py, |core| core.shorten_over(unit, most).map(Some))
    }

    fn room_under(&mut self, space: &Space, unit: &str, most: u32) -> PyResult<Option<Room>> {
        let unit = unit_named(unit)?;
        self.run(|core| Ok(core.room_under(&space.0, unit, most)?.map(Room)))
    }

    fn largest(&mut self, gauge: &Gauge) -> PyResult<(String, u64)> {
        self.run(|core| Ok(core.largest(&gauge.0)))
    }

    fn checkpoint(&mut self) -> PyResult<Checkpoint> {
        self.run(|core| Ok(Checkpoint(core.checkpoint())))
    }

    fn roll_back(&mut self, py: Python<'_>, checkpoint: &Checkpoint) -> PyResult<Status> {
        self.run_long(py, |core| core.roll_back(&checkpoint.0).map(Status))
    }

    fn find_room(&mut self, py: Python<'_>, space: &Space, ceiling: i64) -> PyResult<Option<Room>> {
        self.run_long(py, |core| Ok(core.find_room(&space.0, ceiling)?.map(Room)))
    }

    fn before_cut(
        &mut self,
        request: &Object,
        room: &Room,
        as_cached: bool,
    ) -> PyResult<(Written, Vec<usize>, u64)> {
        self.run(|core| {
            let (format, request) = (core.format(), Either::new(core.format(), request)?);
            core.before_cut(
                &request,
                request.carrier(),
                &room.0.cut,
                as_cached,
                |sources, outgoing| {
                    Ok((sources.write(format, &request, outgoing)?, outgoing.headers.clone()))
                },
            )
        })
    }

    fn digest(
        &mut self,
        room: Option<&Room>,
        budget: usize,
        focus: &Bound<'_, PyString>,
        story: Option<&Bound<'_, PyString>>,
    ) -> PyResult<String> {
        let (py, story) = (focus.py(), guarded(|| Ok(story.map(utf8).transpose()?))?);
        let focus = guarded(|| Ok(utf8(focus)?))?;
        self.run_long(py, |core| {
            core.digest(room.map(|room| &room.0.cut), budget, &focus, story.as_deref())
        })
    }

    /// `summary` is text, or a provider's own messages.
    fn summarise(&mut self, room: &Room, summary: &Object, shown: Shown) -> PyResult<Vec<Outcome>> {
        let (cut, shown) = (&room.0.cut, shown.into());
        if let Ok(text) = summary.cast::<PyString>() {
            let text = guarded(|| Ok(utf8(text)?))?;
            return self.edit(summary.py(), |core| core.summarise(cut, &text, shown));
        }
        let made = self.run(|core| read(summary, |all| core.adopt_summary(cut, all, shown)))?;
        self.edit(summary.py(), |_| Ok(made))
    }

    fn send(&mut self, request: &Object, cache: &Cache, follows_edit: bool) -> PyResult<Written> {
        self.run(|core| {
            let format = core.format();
            let caching = cache.0.caching(follows_edit);
            on_request(format, request, |request| {
                core.send(request, request.carrier(), caching, |sources, outgoing| {
                    Ok((sources.write(format, request, outgoing)?, outgoing.headers.clone()))
                })
            })
        })
    }

    #[getter]
    fn has_breakpoints(&self) -> bool {
        self.core.has_breakpoints()
    }

    /// As `send`, for an adapter. It writes no message, and the host places the breakpoints.
    fn send_edits(&mut self, request: &Object) -> PyResult<Edits> {
        self.run(|core| {
            let (format, request) = (core.format(), Either::new(core.format(), request)?);
            core.send(&request, request.carrier(), None, |sources, outgoing| {
                // Only a summariser's job has had a use for them.
                sources.objects.drop_copies();
                Ok(Edits::new(format, outgoing))
            })
        })
    }

    /// The original object and its text.
    fn recall<'py>(
        &mut self,
        name: &Bound<'py, PyString>,
    ) -> PyResult<Option<(Object<'py>, String)>> {
        self.run(|core| {
            let Some(reference) = Ref::parse(utf8(name)?.trim()) else { return Ok(None) };
            let found = core.recall(reference, |held, path| held.follow(name.py(), path))?;
            Ok(found.map(|found| (found.original, found.text)))
        })
    }

    fn still_recalls(&mut self, name: &str) -> PyResult<bool> {
        self.run(|core| Ok(Ref::parse(name.trim()).is_some_and(|it| core.still_recalls(it))))
    }

    fn branch_off(&mut self, common: usize, parent: Option<&Self>) -> PyResult<()> {
        self.run(|core| core.branch_off(common, parent.map(|parent| &parent.core)))
    }

    /// `target` is a call's id or a message.
    fn set_pinned(&mut self, target: &Object, pinned: bool) -> PyResult<bool> {
        self.run(|core| match target.cast::<PyString>() {
            Ok(id) => core.set_pinned(Pin::Call(&utf8(id)?), pinned),
            Err(_) => read(target, |message| core.set_pinned(Pin::Message(message), pinned))
                .map_err(|error| error.in_key("message")),
        })
    }

    fn explain<'py>(&mut self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.run(|core| Ok(to_python(py, &serde_json::to_value(core.explain()?)?)?))
    }

    fn save<'py>(&mut self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.run(|core| Ok(to_python(py, &core.save())?))
    }

    fn load(&mut self, saved: &str) -> PyResult<()> {
        self.run(|core| core.load(saved))
    }

    /// Frees the edited copies of messages, which the next `send` makes again.
    fn rest(&mut self) {
        let sources = self.core.rest();
        sources.objects.rest();
        sources.bodies.rest();
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversed {
        for held in self.core.archived() {
            if let Held::Object(message) = held {
                visit.call(&message.0)?;
            }
        }
        self.counter.traverse(visit)?;
        self.core.source().objects.traverse(visit)
    }

    fn __clear__(&mut self) {
        self.core.start_over();
    }
}
