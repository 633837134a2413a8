//! `tokenweir.count`.

use std::cell::RefCell;
use std::collections::VecDeque;

use pyo3::prelude::*;
use pyo3::types::PyString;
use tokenweir_core::counting::vocabulary::Vocabulary;

use crate::errors::raise::InvalidOption;
use crate::text::{decode, storage, utf8};

/// Below this many bytes, handing the interpreter over costs more than the count.
pub const DETACH_BYTES: usize = 64 * 1024;

const REMEMBERED_MODELS: usize = 32;

thread_local! {
    /// Model names that this thread resolved, newest first.
    static MODELS: RefCell<VecDeque<(Box<str>, Vocabulary)>> =
        const { RefCell::new(VecDeque::new()) };
}

/// Tokens of bare text. `model` is a model name or a vocabulary name such as `"o200k_base"`.
#[pyfunction]
pub fn count(text: &Bound<'_, PyAny>, model: &Bound<'_, PyAny>) -> PyResult<usize> {
    let stored = storage(string_argument("text", text)?)?;
    let vocabulary = vocabulary_of(string_argument("model", model)?)?;
    let count = || vocabulary.count(&decode(stored));
    Ok(if stored.as_bytes().len() < DETACH_BYTES { count() } else { text.py().detach(count) })
}

fn string_argument<'a, 'py>(
    name: &str,
    value: &'a Bound<'py, PyAny>,
) -> PyResult<&'a Bound<'py, PyString>> {
    value.cast().or_else(|_| {
        let found = value.get_type().name()?;
        Err(InvalidOption::new_err(format!("{name} must be a str, not {found}")))
    })
}

fn vocabulary_of(model: &Bound<'_, PyString>) -> PyResult<Vocabulary> {
    let name = utf8(model)?;
    let remembered = || {
        MODELS.with_borrow(|models| {
            models.iter().find(|(known, _)| **known == *name).map(|&(_, vocabulary)| vocabulary)
        })
    };
    if let Some(vocabulary) = Vocabulary::named(&name).or_else(remembered) {
        return Ok(vocabulary);
    }

    let answer = model.py().import("tokenweir._models")?.call_method1("vocabulary_of", (model,))?;
    let vocabulary = Vocabulary::named(answer.extract()?)
        .ok_or_else(|| InvalidOption::new_err(format!("no vocabulary is named {answer}")))?;
    MODELS.with_borrow_mut(|models| {
        models.truncate(REMEMBERED_MODELS - 1);
        models.push_front((name.into(), vocabulary));
    });
    Ok(vocabulary)
}
