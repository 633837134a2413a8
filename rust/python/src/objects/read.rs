//! Python objects as the core's `Json`, borrowing their text.

use std::borrow::Cow;
use std::cell::RefCell;

use bumpalo::Bump;
use bumpalo::collections::Vec as BumpVec;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;
use tokenweir_core::error::Result;
use tokenweir_core::json::Json;

use super::node::{self, Classifier, Node};
use super::raw;
use crate::text;

pub fn read<T>(object: &Bound<'_, PyAny>, visit: impl FnOnce(Json) -> Result<T>) -> Result<T> {
    visit(Arena::new().read(object)?)
}

/// Keeps alive what a `Json` borrows, even if another thread changes the containers.
pub struct Arena<'py> {
    bump: Bump,
    held: typed_arena::Arena<Bound<'py, PyAny>>,
    classifier: RefCell<Classifier<'py>>,
}

impl<'py> Arena<'py> {
    pub fn new() -> Self {
        Self {
            bump: Bump::with_capacity(900),
            held: typed_arena::Arena::with_capacity(64),
            classifier: RefCell::default(),
        }
    }

    pub fn read(&self, object: &Bound<'py, PyAny>) -> Result<Json<'_>> {
        self.value(object.clone(), 0)
    }

    fn text<'a>(&'a self, string: &'a Bound<'py, PyString>) -> PyResult<&'a str> {
        Ok(match text::utf8(string)? {
            Cow::Borrowed(text) => text,
            Cow::Owned(text) => self.bump.alloc_str(&text),
        })
    }

    fn value(&self, object: Bound<'py, PyAny>, depth: usize) -> Result<Json<'_>> {
        let object = &*self.held.alloc(object);
        let node = self.classifier.borrow_mut().node(object, depth)?;
        Ok(match node {
            Node::Text(string) => Json::Text(self.text(string)?),
            Node::Dict(dict) => self.map(raw::entries(dict), dict.len(), depth)?,
            Node::Mapping(dict) => self.map(raw::entries(&dict), dict.len(), depth)?,
            Node::Object { fields, extra } => {
                let entries =
                    node::public_entries(&fields).chain(extra.iter().flat_map(raw::entries));
                self.map(entries.filter(|(_, value)| !value.is_none()), fields.len(), depth)?
            }
            Node::List(list) => self.list(node::items(list), list.len(), depth)?,
            Node::Tuple(tuple) => self.list(tuple.iter(), tuple.len(), depth)?,
            Node::Class => match object.call_method0(intern!(object.py(), "model_json_schema")) {
                Ok(schema) => self.value(schema, depth + 1)?,
                Err(_) => Json::Opaque,
            },
            Node::Null => Json::Null,
            Node::Bool(flag) => Json::Bool(flag),
            Node::Int(n) => Json::Int(n),
            Node::Float(n) => Json::Float(n),
            Node::Bytes(bytes) => Json::Bytes(bytes),
            Node::Opaque => Json::Opaque,
        })
    }

    fn list(
        &self,
        items: impl Iterator<Item = Bound<'py, PyAny>>,
        len: usize,
        depth: usize,
    ) -> Result<Json<'_>> {
        let mut list = BumpVec::with_capacity_in(len, &self.bump);
        for (at, item) in items.enumerate() {
            list.push(self.value(item, depth + 1).map_err(|error| error.in_item(at))?);
        }
        Ok(Json::List(list.into_bump_slice()))
    }

    fn map(
        &self,
        entries: impl Iterator<Item = (Bound<'py, PyAny>, Bound<'py, PyAny>)>,
        len: usize,
        depth: usize,
    ) -> Result<Json<'_>> {
        let mut map = BumpVec::with_capacity_in(len, &self.bump);
        for (key, value) in entries {
            // JSON writes a number that is a key as text.
            let key = match self.value(key, depth + 1)? {
                Json::Text(key) => key,
                other => self.bump.alloc_str(&other.render()),
            };
            map.push((key, self.value(value, depth + 1).map_err(|error| error.in_key(key))?));
        }
        Ok(Json::Map(map.into_bump_slice()))
    }
}
