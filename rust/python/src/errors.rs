//! Turns the core's errors into `tokenweir`'s exceptions, once, at the edge.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::prelude::*;
use tokenweir_core::error::{Error, Result};

pub mod raise {
    pyo3::import_exception!(tokenweir._errors, Diverged);
    pyo3::import_exception!(tokenweir._errors, InvalidOption);
    pyo3::import_exception!(tokenweir._errors, InvalidRequest);
    pyo3::import_exception!(tokenweir._errors, InvalidState);
    pyo3::import_exception!(tokenweir._errors, TokenweirError);
}

/// A cycle's path would otherwise run to the nesting limit.
const LONGEST_PATH: usize = 120;
/// The deepest nesting needs less. A thread that has less left borrows a larger stack.
const STACK_BYTES: usize = 384 << 10;

fn exception(error: Error) -> PyErr {
    match error {
        Error::Host(error) => error.downcast().map_or_else(|_| internal(), |raised| *raised),
        Error::Diverged => raise::Diverged::new_err("the request belongs to another conversation"),
        Error::Damaged(cause) => {
            raise::InvalidState::new_err(format!("the state is damaged: {cause}"))
        }
        Error::Malformed(malformed) => {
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

fn internal() -> PyErr {
    raise::TokenweirError::new_err("internal error in tokenweir; please report it")
}

/// Runs an entry point. `PyO3` would raise a panic as a `BaseException`, which handlers miss.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> PyResult<T> {
    guarded_on(&mut (), |()| work(), |()| {})
}

/// After a panic, `mend` puts right what `work` may have left half done.
pub fn guarded_on<S, T>(
    state: &mut S,
    work: impl FnOnce(&mut S) -> Result<T>,
    mend: impl FnOnce(&mut S),
) -> PyResult<T> {
    let work = || stacker::maybe_grow(STACK_BYTES, 4 * STACK_BYTES, || work(state));
    let outcome = catch_unwind(AssertUnwindSafe(work)).map_err(|_| {
        mend(state);
        internal()
    });
    outcome?.map_err(exception)
}
