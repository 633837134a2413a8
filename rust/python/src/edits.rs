//! What an adapter is given in place of an edited request.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList};
use tokenweir_core::change::Change;
use tokenweir_core::formats::Format;
use tokenweir_core::mirror::{self, Piece};
use tokenweir_core::source::{Outgoing, SentMessage};

use crate::errors::guarded;
use crate::objects::{applied, to_python};

/// How one request differs from what was given. It stays true when the session moves on.
#[pyclass(frozen, module = "tokenweir._core")]
pub struct Edits {
    pub format: &'static dyn Format,
    entries: Option<Vec<SentMessage>>,
    fields: Option<Change>,
    headers: Vec<(&'static str, String)>,
}

impl Edits {
    pub fn new(format: &'static dyn Format, outgoing: &Outgoing) -> Self {
        let (fields, headers) = (outgoing.fields.clone(), outgoing.headers.clone());
        Self { format, entries: outgoing.entries.map(<[SentMessage]>::to_vec), fields, headers }
    }

    pub fn entries(&self) -> &[SentMessage] {
        self.entries.as_deref().unwrap_or_default()
    }
}

#[pymethods]
impl Edits {
    #[getter]
    fn changes_history(&self) -> bool {
        self.entries.is_some()
    }

    /// Values to add to the comma-separated headers of these names.
    #[getter]
    fn headers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        (&self.headers).into_py_dict(py)
    }

    /// `request` with the fields that the provider needs to accept the edits.
    fn with_fields<'py>(&self, request: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let Some(change) = &self.fields else { return Ok(request) };
        guarded(|| applied(request.py(), Some(&request), change))
    }

    /// A copy of `request` with its history edited.
    fn with_messages<'py>(&self, request: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyDict>> {
        guarded(|| {
            let (py, key, copy) = (request.py(), self.format.history_key(), request.copy()?);
            let given: Vec<Bound<PyAny>> = request.as_any().get_item(key)?.extract()?;
            let sent = PyList::new(py, if self.entries.is_none() { &given[..] } else { &[] })?;
            for SentMessage { origin, change } in self.entries() {
                let own = origin.map(|at| &given[at as usize]);
                match change {
                    Some(change) => sent.append(applied(py, own, change)?)?,
                    None => sent.append(own)?,
                }
            }
            copy.set_item(key, sent)?;
            Ok(copy)
        })
    }
}

/// An attachment that stays in a result.
#[pyclass(frozen, get_all, module = "tokenweir._core")]
pub struct KeptAttachment {
    /// Its position in the old content.
    block: usize,
}

/// What a window changed in one message.
#[pyclass(frozen, get_all, module = "tokenweir._core")]
pub struct Revision {
    /// By call id: text, or a list of text and the attachments that stay.
    results: Py<PyDict>,
    /// By call id.
    arguments: Py<PyDict>,
    /// The text that replaces an attachment, by its position among the message's blocks.
    media: Py<PyDict>,
    without_thinking: bool,
    without_citations: bool,
    /// The whole text of a reply that held only thinking.
    stand_in: Option<String>,
}

impl Revision {
    pub fn new(py: Python<'_>, revision: mirror::Revision) -> PyResult<Self> {
        let (results, arguments) = (PyDict::new(py), PyDict::new(py));
        for (call_id, content) in revision.results {
            results.set_item(call_id, new_content(py, &content)?)?;
        }
        for (call_id, new) in revision.arguments {
            arguments.set_item(call_id, to_python(py, &new)?)?;
        }
        Ok(Self {
            results: results.unbind(),
            arguments: arguments.unbind(),
            media: revision.media.into_py_dict(py)?.unbind(),
            without_thinking: revision.without_reasoning,
            without_citations: revision.without_citations,
            stand_in: revision.stand_in,
        })
    }
}

fn new_content<'py>(py: Python<'py>, content: &[Piece]) -> PyResult<Bound<'py, PyAny>> {
    let bind = |piece: &Piece| match piece {
        Piece::Text(text) => text.into_bound_py_any(py),
        Piece::Kept(block) => KeptAttachment { block: *block }.into_bound_py_any(py),
    };
    match content {
        [text @ Piece::Text(_)] => bind(text),
        _ => content.iter().map(bind).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py),
    }
}
