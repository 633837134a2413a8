//! A request is a dict or raw bytes, and one session takes either.

use std::io::Write;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use tokenweir_core::error::Result;
use tokenweir_core::formats::{Carrier, Format};
use tokenweir_core::json::{Json, Step};
use tokenweir_core::source::{self, Bodies, Differences, Outgoing, Request, Search, Shape, Source};

use crate::errors::guarded;
use crate::formats::format_named;
use crate::objects::{self, DictRequest, Handle, Objects, follow, to_python};

/// Counting less takes under a millisecond.
const LARGE_BODY_BYTES: usize = 64 << 10;

/// It recognises what the bodies that are still in use have in common with a new one.
#[pyclass(frozen, module = "tokenweir._core")]
pub struct BodyReader {
    reader: source::BodyReader,
    /// One user must not take the others' memory or time. So a dense body is refused, and work on
    /// a large one frees the GIL, though getting that back can take longer than the work.
    for_server: bool,
}

#[pymethods]
impl BodyReader {
    #[new]
    #[pyo3(signature = (*, for_server=false))]
    fn new(for_server: bool) -> Self {
        Self { reader: source::BodyReader::default(), for_server }
    }

    fn read(
        &self,
        format: &str,
        data: Bound<'_, PyBytes>,
        model: Option<String>,
    ) -> PyResult<Body> {
        let bytes = Box::new(PyBackedBytes::from(data.clone()));
        let (format, len) = (format_named(format)?, bytes.len());
        let most = if self.for_server { source::most_values(len) } else { usize::MAX };
        let frees_gil = self.for_server && len >= LARGE_BODY_BYTES;
        let read = || guarded(|| self.reader.read_within(format, bytes, most));
        let read = if frees_gil { data.py().detach(read) } else { read() }?;
        Ok(Body { read, data: data.unbind(), model, frees_gil })
    }
}

#[pyclass(frozen, module = "tokenweir._core")]
pub struct Body {
    read: source::Body,
    #[pyo3(get)]
    data: Py<PyBytes>,
    /// In place of the body's own, as when the URL names it.
    model: Option<String>,
    frees_gil: bool,
}

impl Body {
    /// `request`, if it is a body whose work is to be done without the GIL.
    pub fn freeing_gil<'a>(request: &'a Bound<'_, PyAny>) -> Option<&'a Self> {
        request.cast::<Self>().ok().map(Bound::get).filter(|body| body.frees_gil)
    }
}

pub enum Either<'r> {
    Dict(DictRequest<'r>),
    Body(&'r Body),
}

/// Does `work` on a request, without the GIL if that asks for it.
pub fn on_request<T: Send>(
    format: &'static dyn Format,
    request: &Bound<'_, PyAny>,
    work: impl FnOnce(&Either) -> Result<T> + Send,
) -> Result<T> {
    match Body::freeing_gil(request) {
        Some(body) => request.py().detach(|| work(&Either::Body(body))),
        None => work(&Either::new(format, request)?),
    }
}

macro_rules! on_either {
    ($either:expr, $request:ident => $call:expr) => {
        match $either {
            Either::Dict($request) => $call,
            Either::Body(body) => {
                let $request = &body.read;
                $call
            }
        }
    };
}

impl<'r> Either<'r> {
    pub fn new(format: &dyn Format, request: &'r Bound<'r, PyAny>) -> PyResult<Self> {
        match request.cast::<Body>() {
            Ok(body) => Ok(Self::Body(body.get())),
            Err(_) => DictRequest::new(format, request.clone().cast_into()?).map(Self::Dict),
        }
    }

    pub fn carrier(&self) -> Carrier {
        if matches!(self, Self::Dict(_)) { Carrier::Sdk } else { Carrier::Wire }
    }

    pub fn model(&self, format: &dyn Format) -> Result<String> {
        let given = if let Self::Body(body) = self { body.model.clone() } else { None };
        given.map_or_else(|| self.model_name(format), Ok)
    }
}

impl Request for Either<'_> {
    fn shape(&self) -> Shape {
        on_either!(self, request => request.shape())
    }

    fn message_count(&self) -> usize {
        on_either!(self, request => request.message_count())
    }

    fn fields<T>(&self, keys: &[&'static str], visit: impl FnOnce(Json) -> Result<T>) -> Result<T> {
        on_either!(self, request => request.fields(keys, visit))
    }

    fn message<T>(&self, at: usize, visit: impl FnOnce(Json) -> Result<T>) -> Result<T> {
        on_either!(self, request => request.message(at, visit))
    }
}

/// Only the source of the last request holds anything.
#[derive(Default)]
pub struct Sources {
    pub objects: Objects,
    pub bodies: Bodies,
}

pub enum Update {
    Objects(objects::Update),
    Body(source::BodyUpdate),
}

#[derive(Clone)]
pub enum Held {
    Object(Handle),
    Bytes(Box<[u8]>),
}

impl Held {
    /// The caller's own object at `path`; from bytes, a new one.
    pub fn follow<'py>(&self, py: Python<'py>, path: &[Step]) -> Result<Bound<'py, PyAny>> {
        match self {
            Self::Object(message) => follow(message.0.bind(py), path),
            Self::Bytes(_) => {
                Sources::read_held(self, |m| Ok(to_python(py, &m.at(path).to_value())?))
            }
        }
    }
}

impl Source for Sources {
    type Request<'r> = Either<'r>;
    type Update = Update;
    type Held = Held;

    fn has_same_fields(&mut self, request: &Either, keys: &[&'static str]) -> bool {
        match request {
            // Counting the fields meets the same fault, and names its key.
            Either::Dict(dict) => self.objects.has_same_fields(dict, keys).unwrap_or(false),
            Either::Body(body) => self.bodies.has_same_fields(&&body.read, keys),
        }
    }

    fn compare<T>(
        &mut self,
        request: &Either,
        search: &Search,
        read: impl FnMut(Json) -> Result<T>,
    ) -> Result<(Differences<T>, Update)> {
        match request {
            Either::Dict(dict) => (self.objects.compare(dict, search, read))
                .map(|(found, update)| (found, Update::Objects(update))),
            Either::Body(body) => (self.bodies.compare(&&body.read, search, read))
                .map(|(found, update)| (found, Update::Body(update))),
        }
    }

    fn commit(&mut self, update: Update) {
        match update {
            Update::Objects(update) => {
                self.bodies = Bodies::default();
                self.objects.messages.commit(update);
            }
            Update::Body(update) => {
                self.objects = Objects::default();
                self.bodies.commit(update);
            }
        }
    }

    fn hold(&self, at: usize) -> Held {
        match self.objects.messages.objects().get(at) {
            Some(message) => Held::Object(Handle::to(message)),
            None => Held::Bytes(self.bodies.hold(at)),
        }
    }

    fn is_unchanged(&self, at: usize) -> bool {
        self.objects.messages.watch(at).is_none_or(|watch| Python::attach(|py| watch.holds(py)))
    }

    fn bytes_of(&self, at: usize) -> usize {
        self.objects.messages.watch(at).map_or(self.bodies.bytes_of(at), |watch| watch.bytes)
    }

    fn kept_bytes(&self) -> usize {
        self.objects.kept_bytes() + self.bodies.kept_bytes()
    }

    fn read_held<T>(held: &Held, visit: impl FnOnce(Json) -> Result<T>) -> Result<T> {
        match held {
            Held::Object(message) => Python::attach(|py| objects::read(message.0.bind(py), visit)),
            Held::Bytes(bytes) => source::read_json(bytes, visit),
        }
    }
}

impl Sources {
    /// The request to send, as a dict or as bytes.
    pub fn write(
        &mut self,
        format: &dyn Format,
        request: &Either,
        outgoing: &Outgoing,
    ) -> Result<Py<PyAny>> {
        let body = match request {
            Either::Dict(dict) => return Ok(self.objects.write(format, dict, outgoing)?.unbind()),
            Either::Body(body) => body,
        };
        let pieces = self.bodies.write(format, outgoing)?;
        Python::attach(|py| {
            if pieces.len() == 1 {
                return Ok(body.data.clone_ref(py).into_any());
            }
            let len = pieces.iter().map(|piece| piece.len()).sum();
            let written = PyBytes::new_with_writer(py, len, |out| {
                Ok(pieces.iter().try_for_each(|piece| out.write_all(piece))?)
            });
            Ok(written?.into_any().unbind())
        })
    }
}
