//! Python objects in and out.

mod node;
mod raw;
mod read;
mod source;
mod stamp;
mod trusted;
mod watch;
mod watched;
mod write;

use pyo3::prelude::*;
pub use raw::first_difference;
pub use read::{Arena, read};
pub use source::{DictRequest, Objects};
pub use trusted::trusted_list;
pub use watched::{Update, Watched};
pub use write::{applied, follow, to_python};

/// A message that the core holds. Cloning it attaches to the interpreter.
#[derive(FromPyObject)]
pub struct Handle(pub Py<PyAny>);

impl Handle {
    pub fn to(object: &Py<PyAny>) -> Self {
        Python::attach(|py| Self(object.clone_ref(py)))
    }
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        Self::to(&self.0)
    }
}
