//! Python objects as the core's request and source.

use pyo3::PyVisit;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use tokenweir_core::change::Change;
use tokenweir_core::error::Result;
use tokenweir_core::formats::Format;
use tokenweir_core::json::Json;
use tokenweir_core::source::{Copies, Differences, Outgoing, Request, Search, Shape};

use super::node::{as_list, bytes_under};
use super::raw;
use super::read::{Arena, read};
use super::trusted::is_trusted;
use super::watch::Watch;
use super::watched::{Update, Watched};
use super::write::{applied, typed_like};
use crate::Traversed;

pub struct DictRequest<'py> {
    dict: Bound<'py, PyDict>,
    history_key: &'static str,
    history: Bound<'py, PyList>,
    shape: Shape,
}

impl<'py> DictRequest<'py> {
    pub fn new(format: &dyn Format, dict: Bound<'py, PyDict>) -> PyResult<Self> {
        let given = dict.get_item(format.history_key())?.filter(|history| !history.is_none());
        let (history, shape) = match given.as_ref().map(as_list).transpose()? {
            Some(Some(list)) => (list, Shape::List),
            Some(None) => (PyList::new(dict.py(), given)?, Shape::Single),
            None => (PyList::empty(dict.py()), Shape::Absent),
        };
        Ok(Self { dict, history_key: format.history_key(), history, shape })
    }
}

impl Request for DictRequest<'_> {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn message_count(&self) -> usize {
        self.history.len()
    }

    fn fields<T>(&self, keys: &[&'static str], visit: impl FnOnce(Json) -> Result<T>) -> Result<T> {
        let (arena, mut entries) = (Arena::new(), Vec::new());
        for &key in keys {
            if let Some(value) = self.dict.get_item(key)? {
                entries.push((key, arena.read(&value).map_err(|error| error.in_key(key))?));
            }
        }
        visit(Json::Map(&entries))
    }

    fn message<T>(&self, at: usize, visit: impl FnOnce(Json) -> Result<T>) -> Result<T> {
        read(&self.history.get_item(at)?, visit)
    }
}

#[derive(Default)]
pub struct Objects {
    pub messages: Watched,
    fields: Watched,
    /// What the rest of the last request takes. It is never read, but a window holds it too.
    unread_bytes: usize,
    /// The caller may change what we hand out, and then we make it again.
    copies: Copies<(Py<PyAny>, Watch)>,
}

impl Objects {
    pub fn has_same_fields(&mut self, request: &DictRequest, keys: &[&str]) -> Result<bool> {
        let is_read = |key: &str| key == request.history_key || keys.contains(&key);
        let unread =
            raw::entries(&request.dict).filter(|(key, _)| !key.extract().is_ok_and(is_read));
        self.unread_bytes = bytes_under(unread.map(|(_, value)| value));
        let values = keys.iter().map(|key| request.dict.get_item(key));
        let values = PyList::new(request.dict.py(), values.collect::<PyResult<Vec<_>>>()?)?;
        let (differences, update) = self.fields.compare(&values, &Search::default(), |_| Ok(()))?;
        self.fields.commit(update);
        Ok(differences.found.is_empty())
    }

    pub fn compare<T>(
        &mut self,
        request: &DictRequest,
        search: &Search,
        mut visit: impl FnMut(Json) -> Result<T>,
    ) -> Result<(Differences<T>, Update)> {
        self.messages.compare(&request.history, search, |message| read(message, &mut visit))
    }

    pub fn kept_bytes(&self) -> usize {
        self.messages.bytes + self.fields.bytes + self.unread_bytes
    }

    pub fn drop_copies(&mut self) {
        self.copies = Copies::default();
    }

    pub fn rest(&mut self) {
        self.drop_copies();
        self.messages.shrink_to_fit();
    }

    /// A new dict, which shares all that `outgoing` leaves alone.
    pub fn write<'py>(
        &mut self,
        format: &dyn Format,
        request: &DictRequest<'py>,
        outgoing: &Outgoing,
    ) -> Result<Bound<'py, PyAny>> {
        let (py, own, is_trusted) =
            (request.dict.py(), self.messages.objects(), is_trusted(&request.history));
        let is_intact = |(_, watch): &(_, Watch)| is_trusted || watch.holds(py);
        let make = |origin: Option<usize>, change: &Change| {
            let copy = applied(py, origin.map(|at| own[at].bind(py)), change)?;
            let copy = typed_like(own.get(origin.unwrap_or(0)).map(|o| o.bind(py)), copy);
            Ok((copy.clone().unbind(), Watch::new(&copy)?))
        };
        self.copies.refresh(outgoing.entries.unwrap_or_default(), is_intact, make)?;
        let dict = request.dict.copy()?;
        if request.shape == Shape::List || outgoing.entries.is_some() {
            let mut copies = self.copies.iter();
            let messages = (0..outgoing.len).map(|at| match outgoing.entry(at) {
                (Some(origin), false) => Some(&own[origin]),
                _ => copies.next().map(|(copy, _)| copy),
            });
            let list = PyList::new(py, messages)?;
            for (at, change) in &outgoing.breakpoints {
                list.set_item(*at, applied(py, Some(&list.get_item(*at)?), change)?)?;
            }
            dict.set_item(format.history_key(), list)?;
        }
        match &outgoing.fields {
            Some(change) => applied(py, Some(&dict), change),
            None => Ok(dict.into_any()),
        }
    }

    pub fn traverse(&self, visit: PyVisit<'_>) -> Traversed {
        for (copy, watch) in self.copies.iter() {
            visit.call(copy)?;
            watch.traverse(visit)?;
        }
        self.fields.traverse(visit)?;
        self.messages.traverse(visit)
    }
}
