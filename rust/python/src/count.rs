//! `tokenweir.count`.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use tokenweir_core::vocabulary::Vocabulary;

use crate::text::utf8;

/// Below this many bytes, handing the interpreter over costs more than the count.
pub const DETACH_BYTES: usize = 64 * 1024;

/// Tokens of bare text. `model` is a model name or a vocabulary name such as `"o200k_base"`.
#[pyfunction]
pub fn count(text: &Bound<'_, PyString>, model: &str) -> PyResult<usize> {
    let vocabulary = Vocabulary::named(model).ok_or_else(|| PyValueError::new_err("unknown"))?;
    let py = text.py();
    let text = utf8(text)?;
    Ok(if text.len() < DETACH_BYTES {
        vocabulary.count(&text)
    } else {
        py.detach(|| vocabulary.count(&text))
    })
}
