//! Direct reads of dicts and lists, for the loops that run over a whole history.
#![allow(unsafe_code)]

use std::hash::BuildHasher;
use std::ptr::null_mut;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::critical_section::{with_critical_section, with_critical_section2};
use pyo3::types::{PyDict, PyList};

/// A dict's entries. Unlike `PyO3`'s iterator, this does not panic if the dict changes meanwhile.
pub fn entries<'a, 'py>(
    dict: &'a Bound<'py, PyDict>,
) -> impl Iterator<Item = (Bound<'py, PyAny>, Bound<'py, PyAny>)> + 'a {
    let mut position = 0;
    std::iter::from_fn(move || {
        with_critical_section(dict, || {
            let (mut key, mut value) = (null_mut(), null_mut());
            // SAFETY: `PyDict_Next` checks `position` against the dict as it is now. The borrowed
            // pointers become owned before any Python code can run or the section ends.
            unsafe {
                (ffi::PyDict_Next(dict.as_ptr(), &raw mut position, &raw mut key, &raw mut value)
                    != 0)
                    .then(|| {
                        (
                            Bound::from_borrowed_ptr(dict.py(), key),
                            Bound::from_borrowed_ptr(dict.py(), value),
                        )
                    })
            }
        })
    })
}

/// Whether two dicts hold the very same keys and values, in the same order.
pub fn same_entries(first: &Bound<'_, PyDict>, second: &Bound<'_, PyDict>) -> bool {
    let next = |dict: &Bound<'_, PyDict>, position: &mut isize| {
        let (mut key, mut value) = (null_mut(), null_mut());
        // SAFETY: `PyDict_Next` checks `position` against the dict as it is now, and the borrowed
        // pointers are only compared.
        unsafe { ffi::PyDict_Next(dict.as_ptr(), position, &raw mut key, &raw mut value) };
        (key, value)
    };
    with_critical_section2(first, second, || {
        let (mut here, mut there) = (0, 0);
        first.len() == second.len()
            && (0..first.len()).all(|_| next(first, &mut here) == next(second, &mut there))
    })
}

/// `look` must not run Python code, so this stays private.
fn with_addresses<R>(list: &Bound<'_, PyList>, look: impl FnOnce(&[usize]) -> R) -> R {
    with_critical_section(list, || match list.len() {
        0 => look(&[]),
        // SAFETY: a list holds `len` pointers at `ob_item`. Nothing can resize it, since we hold
        // the interpreter lock or the list's own, and `look` runs no Python code.
        len => look(unsafe {
            let items = (*list.as_ptr().cast::<ffi::PyListObject>()).ob_item;
            std::slice::from_raw_parts(items.cast::<usize>(), len)
        }),
    })
}

/// A hash of which objects a list holds.
pub fn address_hash(list: &Bound<'_, PyList>, hasher: &foldhash::fast::RandomState) -> u64 {
    with_addresses(list, |items| items.iter().fold(1, |hash, item| hasher.hash_one((hash, item))))
}

/// The first position from `from` on at which `list` and `known` do not hold the very same object.
pub fn first_difference(list: &Bound<'_, PyList>, known: &[Py<PyAny>], from: usize) -> usize {
    /// Whole blocks compare without a branch for each item.
    const BLOCK: usize = 64;
    with_addresses(list, |items| {
        let (items, known) = (items.get(from..).unwrap_or(&[]), known.get(from..).unwrap_or(&[]));
        let difference = |(item, object): (&usize, &Py<PyAny>)| item ^ object.as_ptr() as usize;
        let blocks = items.chunks_exact(BLOCK).zip(known.chunks_exact(BLOCK));
        let same = |(a, b): &(&[usize], &[Py<PyAny>])| {
            a.iter().zip(*b).map(difference).fold(0, |x, y| x | y) == 0
        };
        let start = BLOCK * blocks.take_while(same).count();
        let rest = items[start..].iter().zip(&known[start..]);
        from + start + rest.take_while(|&pair| difference(pair) == 0).count()
    })
}

/// An object's `__dict__`, without the cost of an attribute look-up.
pub fn attributes<'py>(object: &Bound<'py, PyAny>) -> Option<Bound<'py, PyDict>> {
    // SAFETY: the function accepts any object, and returns a new reference or sets an error.
    let found = unsafe {
        Bound::from_owned_ptr_or_err(
            object.py(),
            ffi::PyObject_GenericGetDict(object.as_ptr(), null_mut()),
        )
    };
    found.ok()?.cast_into().ok()
}

/// Starts loading the memory at `address`.
#[inline]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, and faults at no address. Every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}
