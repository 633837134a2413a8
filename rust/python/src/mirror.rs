//! The core's `Mirror`, over a framework's message objects.

use pyo3::PyVisit;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use tokenweir_core::error::Result;
use tokenweir_core::mirror::{self, Builder, Handle, Planned, Restored};
use tokenweir_core::source::Search;

use crate::Traversed;
use crate::errors::guarded;
use crate::objects::{Watched, addresses, trusted};

#[derive(FromPyObject, IntoPyObjectRef)]
struct Message(Py<PyAny>);

impl Handle for Message {
    fn address(&self) -> usize {
        self.0.as_ptr() as usize
    }

    fn share(&self) -> Self {
        Python::attach(|py| Self(self.0.clone_ref(py)))
    }
}

/// Not for concurrent use: each request holds a mirror of its own.
#[pyclass(module = "tokenweir._core")]
pub struct Mirror {
    hosts: Watched,
    core: mirror::Mirror<Message>,
}

#[pymethods]
impl Mirror {
    /// `ignored` names the attributes of a message, or of its parts, that no model sees.
    #[new]
    fn new(ignored: Vec<String>) -> Self {
        Self { hosts: Watched::ignoring(ignored), core: mirror::Mirror::default() }
    }

    /// A hash of a host message's content, in this process.
    fn fingerprint(&self, message: &Bound<'_, PyAny>) -> PyResult<u64> {
        guarded(|| self.hosts.fingerprint(message))
    }

    fn last_fingerprints(&self, count: usize) -> Vec<Option<u64>> {
        let len = self.hosts.objects().len();
        (len.saturating_sub(count)..len).map(|at| self.hosts.hash(at)).collect()
    }

    /// A new list of the wire messages. `convert` is called on what is new or changed.
    fn sync<'py>(
        &mut self,
        messages: &Bound<'py, PyList>,
        convert: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyList>> {
        guarded(|| {
            let search = Search { hidden: self.core.unsent(), ..Search::default() };
            let read = |message: &Bound<'py, PyAny>| Ok(convert.call1((message,))?.extract()?);
            let compared = self.hosts.compare(messages, &search, read);
            let (differences, update) = compared.map_err(|error| error.in_key("messages"))?;
            self.core.update(differences);
            self.hosts.commit(update);
            Ok(trusted(messages.py(), self.core.wire().iter().map(|message| &message.0))?)
        })
    }

    /// The host's messages for a plan. The window's history began at the wire message `head`; below
    /// zero, with messages that are not the host's. `adapter` has `revise` and `introduce`.
    fn restore<'py>(
        &mut self,
        planned: &Bound<'py, PyList>,
        origins: &[u8],
        head: isize,
        adapter: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyList>> {
        guarded(|| {
            let (py, hosts) = (planned.py(), self.hosts.objects());
            let plan = addresses(planned).into_iter().zip(origins.as_chunks().0).enumerate();
            let plan = plan.skip(head.min(0).unsigned_abs()).map(|(at, (address, &origin))| {
                let origin = Some(u32::from_le_bytes(origin)).filter(|&at| at != u32::MAX);
                let origin = origin.map(|at| (at as usize).wrapping_add_signed(head));
                Planned { at, address, origin }
            });
            let builder = Callbacks { planned, hosts, adapter };
            let restored = self.core.restore(head.max(0).unsigned_abs(), plan, &builder)?;
            let messages = restored.iter().map(|restored| match restored {
                Restored::Own(host) => &hosts[*host],
                Restored::Built(message) => &message.0,
            });
            Ok(PyList::new(py, messages)?)
        })
    }

    #[allow(clippy::needless_pass_by_value)]
    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversed {
        self.core.held().try_for_each(|message| visit.call(&message.0))?;
        self.hosts.traverse(visit)
    }

    fn __clear__(&mut self) {
        *self = Self::new(Vec::new());
    }
}

struct Callbacks<'a, 'py> {
    planned: &'a Bound<'py, PyList>,
    hosts: &'a [Py<PyAny>],
    adapter: &'a Bound<'py, PyAny>,
}

impl Builder<Message> for Callbacks<'_, '_> {
    fn planned(&self, at: usize) -> Result<Message> {
        Ok(Message(self.planned.get_item(at)?.unbind()))
    }

    fn revise(
        &self,
        host: usize,
        wire: &[Message],
        planned: &[Option<Message>],
    ) -> Result<Option<Message>> {
        let py = self.adapter.py();
        let arguments = (&self.hosts[host], PyTuple::new(py, wire)?, PyTuple::new(py, planned)?);
        Ok(self.adapter.call_method1(pyo3::intern!(py, "revise"), arguments)?.extract()?)
    }

    fn introduce(&self, planned: &Message) -> Result<Option<Message>> {
        Ok(self.adapter.call_method1("introduce", (planned,))?.extract()?)
    }
}
