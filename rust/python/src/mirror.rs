//! The core's `Mirror`, over a framework's message objects.

use pyo3::PyVisit;
use pyo3::prelude::*;
use pyo3::types::PyList;
use tokenweir_core::error::Result;
use tokenweir_core::json::Json;
use tokenweir_core::message::Role;
use tokenweir_core::mirror::{self, Head, Host, SummaryMessage};
use tokenweir_core::source::Search;

use crate::Traversed;
use crate::edits::{Edits, Revision};
use crate::errors::guarded;
use crate::objects::{Handle, Watched, read, trusted_list};

/// Not for concurrent use: each request holds a mirror of its own.
#[pyclass(module = "tokenweir._core")]
pub struct Mirror {
    hosts: Watched,
    core: mirror::Mirror<Handle>,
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
            let wire = trusted_list(messages.py())?;
            self.core.wire().iter().try_for_each(|message| wire.append(&message.0))?;
            Ok(wire)
        })
    }

    /// The host's messages with `edits` made. `adapter` has `revise` and `introduce`.
    #[pyo3(signature = (edits, adapter, *, withheld, added))]
    fn translate<'py>(
        &mut self,
        edits: &Edits,
        adapter: &Bound<'py, PyAny>,
        withheld: usize,
        added: usize,
    ) -> PyResult<Bound<'py, PyList>> {
        guarded(|| {
            let (hosts, entries) = (self.hosts.objects(), edits.entries());
            let mut out = Outgoing { hosts, adapter, sent: Vec::with_capacity(entries.len()) };
            self.core.translate(edits.format, entries, Head { withheld, added }, &mut out)?;
            Ok(PyList::new(adapter.py(), out.sent)?)
        })
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversed {
        self.core.held().try_for_each(|message| visit.call(&message.0))?;
        self.hosts.traverse(visit)
    }

    fn __clear__(&mut self) {
        *self = Self::new(Vec::new());
    }
}

struct Outgoing<'a, 'py> {
    hosts: &'a [Py<PyAny>],
    adapter: &'a Bound<'py, PyAny>,
    sent: Vec<Bound<'py, PyAny>>,
}

impl Host<Handle> for Outgoing<'_, '_> {
    fn read<T>(wire: &Handle, visit: impl FnOnce(Json) -> Result<T>) -> Result<T> {
        Python::attach(|py| read(wire.0.bind(py), visit))
    }

    fn revise(
        &self,
        host: usize,
        revisions: Vec<Option<mirror::Revision>>,
    ) -> Result<Option<Handle>> {
        let py = self.adapter.py();
        let bind = |revision: Option<_>| revision.map(|it| Revision::new(py, it)).transpose();
        let revisions = revisions.into_iter().map(bind).collect::<PyResult<Vec<_>>>()?;
        let arguments = (&self.hosts[host], revisions);
        Ok(self.adapter.call_method1(pyo3::intern!(py, "revise"), arguments)?.extract()?)
    }

    fn introduce(&self, message: SummaryMessage) -> Result<Handle> {
        let role = match message.role {
            Role::System => "system",
            Role::User | Role::Tool => "user",
            Role::Assistant => "assistant",
        };
        Ok(Handle(self.adapter.call_method1("introduce", (role, message.text))?.unbind()))
    }

    fn send_own(&mut self, host: usize) {
        self.sent.push(self.hosts[host].bind(self.adapter.py()).clone());
    }

    fn send_built(&mut self, message: &Handle) {
        self.sent.push(message.0.bind(self.adapter.py()).clone());
    }
}
