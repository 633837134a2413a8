//! Python strings as UTF-8.
#![allow(unsafe_code)]

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::types::string::PyStringData;

/// The string's own storage: one, two or four bytes a code point.
pub fn storage<'a>(text: &'a Bound<'_, PyString>) -> PyResult<PyStringData<'a>> {
    // SAFETY: `data` relies on the C bitfield layout, which PyO3 tests on the targets we build for.
    unsafe { text.data() }
}

/// Borrows ASCII and transcodes the rest, so `CPython` never keeps a UTF-8 copy.
/// As in tiktoken, a surrogate pair joins and a lone surrogate becomes U+FFFD.
pub fn utf8<'a>(text: &'a Bound<'_, PyString>) -> PyResult<Cow<'a, str>> {
    storage(text).map(decode)
}

/// The part of `utf8` that needs no interpreter.
pub fn decode(storage: PyStringData<'_>) -> Cow<'_, str> {
    match storage {
        PyStringData::Ucs1(bytes) if bytes.is_ascii() => {
            // SAFETY: ASCII is UTF-8.
            Cow::Borrowed(unsafe { str::from_utf8_unchecked(bytes) })
        }
        PyStringData::Ucs1(points) => transcode(points).into(),
        PyStringData::Ucs2(points) => transcode(points).into(),
        PyStringData::Ucs4(points) => transcode(points).into(),
    }
}

/// Most wide strings are nearly all ASCII, so runs of it are narrowed a block at a time.
fn transcode<Point: Copy + Into<u32>>(mut points: &[Point]) -> String {
    const BLOCK: usize = 16;
    let mut bytes = Vec::with_capacity(points.len() + points.len() / 4 + BLOCK);
    while !points.is_empty() {
        while let Some(block) = points.first_chunk::<BLOCK>() {
            let narrow = block.map(|point| point.into().min(0xFF) as u8);
            bytes.extend_from_slice(&narrow);
            if block.iter().fold(0, |all, &point| all | point.into()) >= 0x80 {
                // Read from memory, or the compiler takes the vectors apart for every block.
                let narrow = u128::from_le_bytes(*std::hint::black_box(&narrow));
                let ascii =
                    (narrow & u128::from_le_bytes([0x80; BLOCK])).trailing_zeros() as usize / 8;
                bytes.truncate(bytes.len() - BLOCK + ascii);
                points = &points[ascii..];
                break;
            }
            points = &points[BLOCK..];
        }
        while let Some((character, rest)) = next_character(points) {
            let mut encoded = [0; 4];
            let end = bytes.len() + character.encode_utf8(&mut encoded).len();
            // A copy of fixed size is one store.
            bytes.extend_from_slice(&encoded);
            bytes.truncate(end);
            points = rest;
            if points.len() >= BLOCK && points[0].into() | points[1].into() < 0x80 {
                break;
            }
        }
    }
    // SAFETY: all that is kept is ASCII bytes and whole encoded characters.
    unsafe { String::from_utf8_unchecked(bytes) }
}

#[inline]
fn next_character<Point: Copy + Into<u32>>(points: &[Point]) -> Option<(char, &[Point])> {
    let (&first, rest) = points.split_first()?;
    if let Some(character) = char::from_u32(first.into()) {
        return Some((character, rest));
    }
    let second = rest.first().and_then(|&second| u16::try_from(second.into()).ok());
    Some(match char::decode_utf16([first.into() as u16, second.unwrap_or(0)]).next() {
        Some(Ok(joined)) => (joined, &rest[1..]),
        _ => (char::REPLACEMENT_CHARACTER, rest),
    })
}
