//! Python strings as UTF-8.
#![allow(unsafe_code)]

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::{PyString, PyStringData};

/// The string's own storage: one, two or four bytes a code point.
pub fn storage<'a>(text: &'a Bound<'_, PyString>) -> PyResult<PyStringData<'a>> {
    // SAFETY: `data` relies on the C bitfield layout, which PyO3 tests on the targets we build for.
    unsafe { text.data() }
}

/// Borrows ASCII and transcodes the rest, so `CPython` never keeps a UTF-8 copy.
/// As in tiktoken, a surrogate pair joins and a lone surrogate becomes U+FFFD.
pub fn utf8<'a>(text: &'a Bound<'_, PyString>) -> PyResult<Cow<'a, str>> {
    Ok(match storage(text)? {
        PyStringData::Ucs1(bytes) if bytes.is_ascii() => text.to_str()?.into(),
        PyStringData::Ucs1(bytes) => {
            bytes.iter().map(|&b| char::from(b)).collect::<String>().into()
        }
        PyStringData::Ucs2(units) => String::from_utf16_lossy(units).into(),
        PyStringData::Ucs4(points) => {
            let mut units = Vec::with_capacity(points.len());
            for &point in points {
                match char::from_u32(point) {
                    Some(c) => units.extend_from_slice(c.encode_utf16(&mut [0; 2])),
                    None => units.push(point as u16),
                }
            }
            String::from_utf16_lossy(&units).into()
        }
    })
}
