//! Replay's audit, over lists of messages that nobody edits in place.

use pyo3::prelude::*;
use pyo3::types::PyList;
use tokenweir_core::audit::{self, List, Spot};

use crate::errors::guarded;
use crate::formats::format_named;
use crate::objects::{Arena, first_difference, read, to_python};

type Object<'py> = Bound<'py, PyAny>;

#[pyclass(module = "tokenweir._core")]
pub struct Audit(audit::Audit, [Vec<Py<PyAny>>; 2]);

#[pymethods]
impl Audit {
    #[new]
    fn new(format: &str) -> PyResult<Self> {
        Ok(Self(audit::Audit::new(format_named(format)?), <_>::default()))
    }

    fn follow(&mut self, new: &Bound<'_, PyList>, len: usize, is_sent: bool) -> PyResult<usize> {
        let list = if is_sent { List::Prompt } else { List::History };
        let held = &mut self.1[list as usize];
        held.truncate(len);
        self.0.truncate(list, len);
        let (mut shared, mut at) = (held.len(), first_difference(new, held, 0));
        while at < len.min(new.len()) {
            let message = new.get_item(at)?;
            let is_new = guarded(|| read(&message, |raw| self.0.put(list, at, raw)))?;
            shared = if is_new { shared.min(at) } else { shared };
            held.splice(at..held.len().min(at + 1), [message.unbind()]);
            at = first_difference(new, held, at + 1);
        }
        Ok(shared)
    }

    fn set_preamble(&mut self, request: &Object) -> PyResult<(bool, Option<u32>, Option<u32>)> {
        guarded(|| read(request, |request| self.0.set_preamble(request)))
    }

    fn breakpoints(&self) -> Vec<(usize, u32)> {
        self.0.breakpoints()
    }

    fn reach(&self, length: usize, blocks: usize) -> usize {
        self.0.reach(length, blocks)
    }

    fn fetch_missed<'py>(&self, reply: &Object<'py>, id: &str) -> PyResult<Object<'py>> {
        let (py, arena) = (reply.py(), Arena::new());
        let history = |at: Spot| arena.read(self.1[List::History as usize][at.message].bind(py));
        to_python(py, &guarded(|| self.0.fetch_missed(arena.read(reply)?, history, id))?)
    }
}
