//! Builds Python objects, and edited copies of the caller's.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use serde_json::Value;
use tokenweir_core::json::Step;

use super::node::{self, Classifier, Node};
use super::raw;
use crate::errors::{Failure, Fallible};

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
pub fn changed<Cause>(_: Cause) -> Failure {
    Failure::new("changed while it was being read")
}

/// A new dict or list with the same children. An SDK object becomes a dict of the fields that are
/// set, which every SDK accepts in its place.
fn shallow_copy<'py>(object: &Bound<'py, PyAny>) -> Fallible<Bound<'py, PyAny>> {
    Ok(match Classifier::default().node(object, 0)? {
        Node::Dict(dict) => dict.copy()?.into_any(),
        Node::Mapping(dict) => dict.into_any(),
        Node::List(list) => list.get_slice(0, list.len()).into_any(),
        Node::Tuple(tuple) => tuple.to_list().into_any(),
        Node::Object { fields, extra, .. } => {
            let dict = PyDict::new(object.py());
            let entries = node::public_entries(&fields).chain(extra.iter().flat_map(raw::entries));
            for (key, value) in entries.filter(|(_, value)| !value.is_none()) {
                dict.set_item(key, value)?;
            }
            dict.into_any()
        }
        _ => return Err(changed(())),
    })
}

/// The few keys that a format has, as Python strings that are made and hashed once.
#[derive(Default)]
pub struct Keys(Vec<(Box<str>, Py<PyString>)>);

impl Keys {
    pub fn text<'py>(&mut self, py: Python<'py>, key: &str) -> Bound<'py, PyAny> {
        let at = self.0.iter().position(|(known, _)| **known == *key).unwrap_or_else(|| {
            self.0.push((key.into(), PyString::intern(py, key).unbind()));
            self.0.len() - 1
        });
        self.0[at].1.bind(py).clone().into_any()
    }

    fn step<'py>(&mut self, py: Python<'py>, step: Step) -> PyResult<Bound<'py, PyAny>> {
        match step {
            Step::Key(key) => Ok(self.text(py, key)),
            Step::Index(at) => at.into_bound_py_any(py),
        }
    }
}

fn is_plain(object: &Bound<'_, PyAny>) -> bool {
    object.is_exact_instance_of::<PyDict>() || object.is_exact_instance_of::<PyList>()
}

/// The caller's own object at `path`.
pub fn follow<'py>(
    root: &Bound<'py, PyAny>,
    path: &[Step],
    keys: &mut Keys,
) -> Fallible<Bound<'py, PyAny>> {
    path.iter().try_fold(root.clone(), |object, &step| {
        let container = if is_plain(&object) { object } else { shallow_copy(&object)? };
        container.get_item(keys.step(root.py(), step)?).map_err(changed)
    })
}

/// A copy of `message` with `patches` applied, sharing all that they leave alone.
/// `None` if they remove the message.
pub fn patched<'a, 'py>(
    message: &Bound<'py, PyAny>,
    patches: impl IntoIterator<Item = (&'a [Step], Option<&'a Value>)>,
    keys: &mut Keys,
) -> Fallible<Option<Bound<'py, PyAny>>> {
    let py = message.py();
    let mut root = message.clone();
    // The copies along the last patch's path. Neighbouring patches share most of it.
    let mut copies = smallvec::SmallVec::<[Bound<'py, PyAny>; 4]>::new();
    let mut last_path: &[Step] = &[];
    for (path, value) in patches {
        let value = value.map(|value| to_python(py, value)).transpose()?;
        let Some((&last, parents)) = path.split_last() else { return Ok(value) };
        if copies.is_empty() {
            root = shallow_copy(&root)?;
            copies.push(root.clone());
        }
        let shared = last_path.iter().zip(parents).take_while(|(a, b)| a == b).count();
        copies.truncate(shared + 1);
        for (depth, &step) in parents.iter().enumerate().skip(shared) {
            let key = keys.step(py, step)?;
            let child = shallow_copy(&copies[depth].get_item(&key).map_err(changed)?)?;
            copies[depth].set_item(key, &child)?;
            copies.push(child);
        }
        last_path = parents;
        let (container, key) = (&copies[parents.len()], keys.step(py, last)?);
        match value {
            Some(value) => container.set_item(key, value).map_err(changed)?,
            None => container.del_item(key).map_err(changed)?,
        }
    }
    Ok(Some(root))
}
