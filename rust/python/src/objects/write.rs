//! Builds Python objects, and edited copies of the caller's.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use serde_json::Value;
use tokenweir_core::change::Change;
use tokenweir_core::error::{Error, Result};
use tokenweir_core::json::Step;

use super::node::{self, Classifier, Node};
use super::raw;

pub fn to_python<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Null => Ok(py.None().into_bound(py)),
        Value::Bool(flag) => flag.into_bound_py_any(py),
        Value::Number(n) => {
            n.as_i64().map_or_else(|| n.as_f64().into_bound_py_any(py), |n| n.into_bound_py_any(py))
        }
        Value::String(text) => text.into_bound_py_any(py),
        Value::Array(items) => {
            let items = items.iter().map(|item| to_python(py, item));
            items.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Value::Object(map) => {
            let dict = PyDict::new(py);
            for (key, item) in map {
                dict.set_item(key, to_python(py, item)?)?;
            }
            Ok(dict.into_any())
        }
    }
}

/// A path that we read earlier leads nowhere now: another thread has edited the message.
fn changed<Cause>(_: Cause) -> Error {
    Error::malformed("changed while it was being read")
}

/// A new dict or list with the same children. An SDK object becomes a dict of the fields that are
/// set, which every SDK accepts in its place.
fn shallow_copy<'py>(object: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
    Ok(match Classifier::default().node(object, 0)? {
        Node::Dict(dict) => dict.copy()?.into_any(),
        Node::Mapping(dict) => dict.into_any(),
        Node::List(list) => list.get_slice(0, list.len()).into_any(),
        Node::Tuple(tuple) => tuple.to_list().into_any(),
        Node::Object { fields, extra } => {
            let dict = PyDict::new(object.py());
            let entries = node::public_entries(&fields).chain(extra.iter().flat_map(raw::entries));
            for (key, value) in entries.filter(|(_, value)| !value.is_none()) {
                dict.set_item(key, value)?;
            }
            dict.into_any()
        }
        Node::Null => PyDict::new(object.py()).into_any(),
        _ => return Err(changed(())),
    })
}

fn key(py: Python<'_>, step: Step) -> PyResult<Bound<'_, PyAny>> {
    match step {
        Step::Key(key) => key.into_bound_py_any(py),
        Step::Index(at) => at.into_bound_py_any(py),
    }
}

/// The caller's own object at `path`.
pub fn follow<'py>(root: &Bound<'py, PyAny>, path: &[Step]) -> Result<Bound<'py, PyAny>> {
    path.iter().try_fold(root.clone(), |object, &step| {
        shallow_copy(&object)?.get_item(key(root.py(), step)?).map_err(changed)
    })
}

/// A copy of `old` with `change` made, sharing all that it leaves alone.
pub fn applied<'py>(
    py: Python<'py>,
    old: Option<&Bound<'py, PyAny>>,
    change: &Change,
) -> Result<Bound<'py, PyAny>> {
    let copy = match (change, old) {
        (Change::Put(value), _) => return Ok(to_python(py, value)?),
        (_, Some(old)) => shallow_copy(old)?,
        (_, None) => PyDict::new(py).into_any(),
    };
    for (step, change) in change.members() {
        let key = key(py, *step)?;
        let old = copy.get_item(&key).ok();
        match (change, copy.cast::<PyList>()) {
            (Change::Remove, _) => copy.del_item(key),
            (_, Ok(list)) if old.is_none() => list.append(applied(py, None, change)?),
            _ => copy.set_item(key, applied(py, old.as_ref(), change)?),
        }
        .map_err(changed)?;
    }
    Ok(copy)
}

/// Hosts of google-genai read a message's attributes, so a copy of its `Content` is one too.
pub fn typed_like<'py>(
    like: Option<&Bound<'py, PyAny>>,
    copy: Bound<'py, PyAny>,
) -> Bound<'py, PyAny> {
    let classes = like.filter(|like| !like.is_instance_of::<PyDict>()).map(|l| l.get_type().mro());
    let mut classes = classes.into_iter().flatten();
    let class = classes.find(|c| c.to_string() == "<class 'google.genai.types.Content'>");
    class.and_then(|class| class.call_method1("model_validate", (&copy,)).ok()).unwrap_or(copy)
}
