//! A `tokenizer=` argument as the core's `Tokenizer`.

use std::sync::Arc;

use pyo3::PyVisit;
use pyo3::prelude::*;
use tokenweir_core::counting::vocabulary::{Tokenizer, Vocabulary};
use tokenweir_core::error::Result;

use crate::Traversed;
use crate::count::DETACH_BYTES;
use crate::errors::raise::InvalidOption;

pub enum Counter {
    Vocabulary(Vocabulary),
    Callable(Py<PyAny>),
}

impl Counter {
    pub fn new(tokenizer: &Bound<'_, PyAny>) -> PyResult<Arc<Self>> {
        if tokenizer.is_callable() {
            return Ok(Self::Callable(tokenizer.clone().unbind()).into());
        }
        let named = tokenizer.extract().ok().and_then(Vocabulary::named);
        named.map(|vocabulary| Self::Vocabulary(vocabulary).into()).ok_or_else(|| {
            let known = Vocabulary::NAMED.map(|(name, _)| name);
            InvalidOption::new_err(format!("tokenizer must be a callable or one of {known:?}"))
        })
    }

    pub fn traverse(&self, visit: PyVisit<'_>) -> Traversed {
        if let Self::Callable(callable) = self { visit.call(callable) } else { Ok(()) }
    }
}

impl Tokenizer for Counter {
    fn tokens(&self, text: &str) -> Result<usize> {
        match self {
            Self::Vocabulary(vocabulary) if text.len() < DETACH_BYTES => Ok(vocabulary.count(text)),
            Self::Vocabulary(vocabulary) => {
                Ok(Python::attach(|py| py.detach(|| vocabulary.count(text))))
            }
            Self::Callable(callable) => Python::attach(|py| {
                let tokens = callable.bind(py).call1((text,))?.extract::<u32>();
                let problem = "tokenizer must return a whole number of tokens";
                Ok(tokens.map_err(|_| InvalidOption::new_err(problem))? as usize)
            }),
        }
    }
}
