//! The core's figures and choices, as Python objects.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tokenweir_core::edits::batch::{Aim, Terms};
use tokenweir_core::session;

macro_rules! figures {
    ($($name:ident { $($field:ident $(. $inner:ident)?: $kind:ty),* $(,)? })*) => {$(
        #[pyclass(frozen, module = "tokenweir._core")]
        pub struct $name(pub session::$name);

        #[pymethods]
        impl $name {
            $(#[getter] fn $field(&self) -> $kind { self.0 $(. $inner)? .$field.to_owned() })*
        }
    )*};
}

figures! {
    Status {
        tokens: u64, message_tokens: u64, unedited_tokens: u64, bytes: u64, results: usize,
        has_bulk: bool, begins_turn: bool, estimated: bool, guesses: u32, max_output: Option<u64>,
        cache_seconds: Option<u32>, history_on_server: bool,
        is_repeat: bool, history_changed: bool, preamble_changed: bool, root_changed: bool,
        has_edits: bool, edited: bool, drops_stale_thinking: bool,
        is_summarised: bool, summary_source_missing: bool, is_reworded: bool, kept_bytes: usize,
        duplicates: Vec<usize>, end_hashes: [(u64, Option<u64>); 3],
    }
    Survey {
        results: usize, gain: u64, tools: Vec<String>, carry_cost: f64, edit_cost: f64,
        costs_reasoning: bool, costs_open_reasoning: bool,
    }
    Room {
        floor: i64, wanted: i64, free: i64, is_enough: bool, budget: i64, last_budget: i64,
        identity.cut: u64, prompt.cut: u64, start.cut: usize, gain.cut: i64, tail_tokens.cut: u64,
        cached_tail_tokens.cut: u64,
    }
    Checkpoint {}
}

#[pyclass(frozen, get_all, module = "tokenweir._core")]
pub struct Outcome {
    refs: Py<PyTuple>,
    call_ids: Py<PyTuple>,
    tools: Py<PyTuple>,
    status: Py<Status>,
    /// Set if reasoning that is tied to the prefix was at risk: the status once that is settled.
    unbound_status: Option<Py<Status>>,
    unbound_messages: usize,
}

impl Outcome {
    pub fn new(py: Python<'_>, outcome: session::Outcome) -> PyResult<Self> {
        let session::Outcome { touched, status, unbound } = outcome;
        Ok(Self {
            refs: PyTuple::new(py, touched.refs.iter().map(ToString::to_string))?.unbind(),
            call_ids: PyTuple::new(py, touched.call_ids)?.unbind(),
            tools: PyTuple::new(py, touched.tools)?.unbind(),
            status: Py::new(py, Status(status))?,
            unbound_messages: unbound.as_ref().map_or(0, |unbound| unbound.messages),
            unbound_status: unbound
                .map(|unbound| Py::new(py, Status(unbound.status)))
                .transpose()?,
        })
    }
}

#[pyclass(frozen, module = "tokenweir._core")]
pub struct Goal(pub session::Goal);

#[pymethods]
impl Goal {
    #[staticmethod]
    fn ripe(age_scale: f32) -> Self {
        Self(session::Goal { age_scale, aim: Aim::Ripe })
    }

    #[staticmethod]
    fn spare(age_scale: f32) -> Self {
        Self(session::Goal { age_scale, aim: Aim::Spare })
    }

    #[staticmethod]
    fn room(age_scale: f32, needed: u64, wanted: u64) -> Self {
        Self(session::Goal { age_scale, aim: Aim::Room { needed, wanted } })
    }

    #[staticmethod]
    fn paying(
        age_scale: f32,
        cost_per_request: f64,
        rewrite: f64,
        fresh: u64,
        keeps_any_prefix: bool,
        least: u64,
        budget: f64,
    ) -> Self {
        let terms = Terms { cost_per_request, rewrite, fresh, keeps_any_prefix, least, budget };
        Self(session::Goal { age_scale, aim: Aim::Paying(terms) })
    }
}

#[pyclass(frozen, from_py_object, module = "tokenweir._core", rename_all = "UPPERCASE")]
#[derive(Clone, Copy)]
pub enum Shown {
    Nothing,
    Focus,
    Request,
}

impl From<Shown> for session::Shown {
    fn from(shown: Shown) -> Self {
        match shown {
            Shown::Nothing => Self::Nothing,
            Shown::Focus => Self::Focus,
            Shown::Request => Self::Request,
        }
    }
}
