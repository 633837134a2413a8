//! A list of messages that only an adapter or a replay holds. Nobody edits them, or our copies of
//! them, in place, so they need no search for such edits.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyType};

/// Subclasses of `list`, so that each is a history like any other to everything else.
static ADAPTED: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
static REPLAYED: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

fn empty<'py>(py: Python<'py>, class: &PyOnceLock<Py<PyAny>>) -> PyResult<Bound<'py, PyList>> {
    let class = class.get_or_try_init(py, || {
        let definition = ("Trusted", (py.get_type::<PyList>(),), PyDict::new(py));
        py.get_type::<PyType>().call1(definition).map(Bound::unbind)
    })?;
    Ok(class.bind(py).call0()?.cast_into::<PyList>()?)
}

fn is_of(list: &Bound<'_, PyList>, class: &PyOnceLock<Py<PyAny>>) -> bool {
    class.get(list.py()).is_some_and(|class| list.get_type_ptr().cast() == class.as_ptr())
}

/// An adapter's.
pub fn trusted<'a>(
    py: Python<'_>,
    mut messages: impl Iterator<Item = &'a Py<PyAny>>,
) -> PyResult<Bound<'_, PyList>> {
    let list = empty(py, &ADAPTED)?;
    messages.try_for_each(|message| list.append(message))?;
    Ok(list)
}

/// An empty one for a replay, whose requests are planned like any caller's.
#[pyfunction]
pub fn trusted_list(py: Python<'_>) -> PyResult<Bound<'_, PyList>> {
    empty(py, &REPLAYED)
}

pub fn is_adapted(list: &Bound<'_, PyList>) -> bool {
    is_of(list, &ADAPTED)
}

pub fn is_trusted(list: &Bound<'_, PyList>) -> bool {
    is_adapted(list) || is_of(list, &REPLAYED)
}
