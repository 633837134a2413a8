//! Turns failures into `tokenweir`'s exceptions, once, at the edge.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::prelude::*;
use tokenweir_core::error::Malformed;

pub mod raise {
    pyo3::import_exception!(tokenweir._errors, Diverged);
    pyo3::import_exception!(tokenweir._errors, InvalidOption);
    pyo3::import_exception!(tokenweir._errors, InvalidRequest);
    pyo3::import_exception!(tokenweir._errors, InvalidState);
    pyo3::import_exception!(tokenweir._errors, TokenweirError);
}

/// A cycle's path would otherwise run to the nesting limit.
const LONGEST_PATH: usize = 120;

pub enum Failure {
    Malformed(Box<Malformed>),
    Python(Box<PyErr>),
}

pub type Fallible<T> = Result<T, Failure>;

impl Failure {
    pub fn new(problem: impl Into<String>) -> Self {
        Malformed::new(problem).into()
    }

    fn within(self, step: impl FnOnce(Malformed) -> Malformed) -> Self {
        if let Self::Malformed(inner) = self { step(*inner).into() } else { self }
    }

    #[cold]
    pub fn in_key(self, key: impl std::fmt::Display) -> Self {
        self.within(|inner| inner.in_key(key))
    }

    #[cold]
    pub fn in_item(self, index: usize) -> Self {
        self.within(|inner| inner.in_item(index))
    }
}

impl From<Malformed> for Failure {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed.into())
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error.into())
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Python(error) => *error,
            Failure::Malformed(malformed) => {
                let full = malformed.path.trim_start_matches('.');
                let mut path: String = full.escape_debug().take(LONGEST_PATH).collect();
                if full.is_empty() {
                    path.push_str("request");
                } else if full.len() > path.len() {
                    path.push_str("...");
                }
                raise::InvalidRequest::new_err((path, malformed.problem))
            }
        }
    }
}

/// Runs an entry point. `PyO3` would raise a panic as a `BaseException`, which handlers miss.
pub fn guarded<T>(work: impl FnOnce() -> Fallible<T>) -> PyResult<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(outcome) => Ok(outcome?),
        Err(_) => {
            Err(raise::TokenweirError::new_err("internal error in tokenweir; please report it"))
        }
    }
}
