//! What a Python object is, as request data.

use foldhash::HashSet;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple,
    PyType,
};
use smallvec::SmallVec;
use tokenweir_core::error::{Error, Result};
use tokenweir_core::json::{MAX_DEPTH, MAX_VALUES};

use super::raw;
use crate::text;

/// In one message. Shared references can make a small object unfold to any size.
const MAX_TEXT: usize = 1 << 30;
/// About what any value takes besides its text, and what a container takes on top.
pub const VALUE_BYTES: usize = 32;
pub const CONTAINER_BYTES: usize = 160;
const READ_ONCE: &str = "is an iterator, which can be read only once; pass a list";

pub enum Node<'a, 'py> {
    Text(&'a Bound<'py, PyString>),
    Dict(&'a Bound<'py, PyDict>),
    List(&'a Bound<'py, PyList>),
    Tuple(&'a Bound<'py, PyTuple>),
    /// `None`, or an SDK's sentinel for an argument that was not given.
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Bytes(&'a [u8]),
    /// An SDK object or any other with attributes; pydantic keeps unknown fields in `extra`.
    Object {
        fields: Bound<'py, PyDict>,
        extra: Option<Bound<'py, PyDict>>,
    },
    /// A copy of a mapping that is no dict.
    Mapping(Bound<'py, PyDict>),
    /// A class, such as a pydantic model given as an output format.
    Class,
    Opaque,
}

#[derive(Clone, Copy)]
enum Shape {
    Model,
    Attributes,
    Mapping,
    NotGiven,
    Iterator,
}

/// Classifies the values of one message after another, within the limits.
#[derive(Default)]
pub struct Classifier<'py> {
    shapes: Vec<(Bound<'py, PyType>, Shape)>,
    pub values: usize,
    pub text: usize,
}

impl<'py> Classifier<'py> {
    #[expect(clippy::inline_always, reason = "each walk calls it for every value")]
    #[inline(always)]
    pub fn node<'a>(
        &mut self,
        object: &'a Bound<'py, PyAny>,
        depth: usize,
    ) -> Result<Node<'a, 'py>> {
        if depth == 0 {
            (self.values, self.text) = (0, 0);
        }
        self.values += 1;
        if depth > MAX_DEPTH || self.values > MAX_VALUES || self.text > MAX_TEXT {
            return Err(too_big(depth));
        }
        Ok(if let Ok(string) = object.cast::<PyString>() {
            self.text += text::storage(string)?.as_bytes().len();
            Node::Text(string)
        } else if let Ok(dict) = object.cast::<PyDict>() {
            Node::Dict(dict)
        } else if let Ok(list) = object.cast::<PyList>() {
            Node::List(list)
        } else if object.is_none() {
            Node::Null
        } else {
            return self.rare(object);
        })
    }

    fn rare<'a>(&mut self, object: &'a Bound<'py, PyAny>) -> Result<Node<'a, 'py>> {
        Ok(if let Ok(flag) = object.cast::<PyBool>() {
            Node::Bool(flag.is_true())
        } else if object.is_instance_of::<PyInt>() {
            let float = |_| Node::Float(object.extract().unwrap_or(f64::MAX));
            object.extract().map_or_else(float, Node::Int)
        } else if let Ok(tuple) = object.cast::<PyTuple>() {
            Node::Tuple(tuple)
        } else if let Ok(bytes) = object.cast::<PyBytes>() {
            self.text += bytes.as_bytes().len();
            Node::Bytes(bytes.as_bytes())
        } else if object.is_instance_of::<PyType>() {
            Node::Class
        } else if let Ok(number) = object.cast::<PyFloat>() {
            Node::Float(number.value())
        } else {
            return self.by_shape(object);
        })
    }

    fn by_shape<'a>(&mut self, object: &Bound<'py, PyAny>) -> Result<Node<'a, 'py>> {
        let py = object.py();
        let extra = match self.shape(object)? {
            Shape::NotGiven => return Ok(Node::Null),
            Shape::Iterator => return Err(Error::malformed(READ_ONCE)),
            Shape::Mapping => {
                let copy = py.get_type::<PyDict>().call1((object,))?;
                return Ok(Node::Mapping(copy.cast_into().map_err(PyErr::from)?));
            }
            Shape::Model => object.getattr(intern!(py, "__pydantic_extra__")).ok(),
            Shape::Attributes => None,
        };
        let extra = extra.and_then(|extra| extra.cast_into().ok());
        Ok(raw::attributes(object).map_or(Node::Opaque, |fields| Node::Object { fields, extra }))
    }

    fn shape(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Shape> {
        const REMEMBERED: usize = 32;
        let known =
            self.shapes.iter().find(|(class, _)| class.as_type_ptr() == object.get_type_ptr());
        if let Some(&(_, shape)) = known {
            return Ok(shape);
        }
        let (py, class) = (object.py(), object.get_type());
        let shape = if class.hasattr(intern!(py, "__pydantic_extra__"))? {
            Shape::Model
        } else if ["NotGiven", "Omit"].contains(&class.name()?.to_str()?) {
            Shape::NotGiven
        } else if object.cast::<PyMapping>().is_ok() {
            Shape::Mapping
        } else if class.hasattr(intern!(py, "__next__"))? && !class.hasattr(intern!(py, "read"))? {
            Shape::Iterator
        } else {
            Shape::Attributes
        };
        self.shapes.truncate(REMEMBERED);
        self.shapes.push((class, shape));
        Ok(shape)
    }
}

#[cold]
fn too_big(depth: usize) -> Error {
    Error::malformed(if depth > MAX_DEPTH {
        format!("contains a cycle, or is nested more than {MAX_DEPTH} levels deep")
    } else {
        format!("is part of a message with more than {MAX_VALUES} values or 1 GiB of text")
    })
}

/// An object's attributes, less the private ones, which may lead anywhere.
pub fn public_entries<'a, 'py>(
    fields: &'a Bound<'py, PyDict>,
) -> impl Iterator<Item = (Bound<'py, PyAny>, Bound<'py, PyAny>)> + 'a {
    raw::entries(fields).filter(|(key, _)| {
        let name = key.cast::<PyString>().ok().and_then(|key| text::storage(key).ok());
        name.is_some_and(|name| name.as_bytes().first() != Some(&b'_'))
    })
}

/// About what `roots` keep alive. They may hold anything, so nothing in them is an error.
pub fn bytes_under<'py>(roots: impl Iterator<Item = Bound<'py, PyAny>>) -> usize {
    let (mut classifier, mut seen, mut bytes) = (Classifier::default(), HashSet::default(), 0);
    let mut open: SmallVec<[_; 8]> = roots.collect();
    for _ in 0..MAX_VALUES {
        let Some(object) = open.pop() else { break };
        bytes += VALUE_BYTES;
        let Ok(node) = classifier.node(&object, 0) else { continue };
        bytes += classifier.text;
        match node {
            Node::Text(_) | Node::Null | Node::Bool(_) | Node::Int(_) | Node::Float(_) => continue,
            _ if !seen.insert(object.as_ptr()) => continue,
            Node::Dict(dict) => open.extend(raw::entries(dict).flat_map(<[_; 2]>::from)),
            Node::Mapping(copy) => open.push(copy.into_any()),
            Node::List(list) => open.extend(items(list)),
            Node::Tuple(tuple) => open.extend(tuple.iter()),
            Node::Object { fields, extra } => {
                open.extend(public_entries(&fields).map(|(_, value)| value));
                open.extend(extra.map(Bound::into_any));
            }
            Node::Opaque => {
                bytes += object.cast::<PyByteArray>().map_or(0, PyByteArrayMethods::len);
            }
            Node::Bytes(_) | Node::Class => {}
        }
        bytes += CONTAINER_BYTES;
    }
    bytes
}

/// The items of a list as it changes: no panic and no stale length.
pub fn items<'a, 'py>(
    list: &'a Bound<'py, PyList>,
) -> impl Iterator<Item = Bound<'py, PyAny>> + 'a {
    (0..list.len()).map_while(|at| list.get_item(at).ok())
}

/// A history as a list. `None` if it is a single value, such as a bare string.
pub fn as_list<'py>(history: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyList>>> {
    if let Ok(list) = history.cast::<PyList>() {
        return Ok(Some(list.clone()));
    }
    let is_text = history.is_instance_of::<PyString>() || history.is_instance_of::<PyBytes>();
    match history.cast::<pyo3::types::PySequence>() {
        Ok(sequence) if !is_text => sequence.to_list().map(Some),
        _ => Ok(None),
    }
}
