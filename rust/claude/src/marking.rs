//! Spells a chunk as the vocabulary does, with markers for its edges and its case.

use crate::Family;
use crate::characters::is;
use crate::format::marker::{CAPS, CLOSE, OPEN, SHIFT};
use crate::format::traits::{NEUTRAL, TITLE, UPPER, WORD};

/// Shorter words of capitals stay as they are.
const FEWEST_CAPITALS: usize = 4;

/// A chunk is a word, a contraction, or a run of symbols with a space on each side that takes a marker.
pub fn mark(family: Family, chunk: &str, out: &mut Vec<u8>) {
    out.clear();
    if !chunk.starts_with(|c| is(c, WORD)) {
        out.extend_from_slice(chunk.as_bytes());
        if let [first @ b' ', ..] = &mut out[..] {
            *first = OPEN;
        }
        match &mut out[..] {
            [.., last @ b' '] => *last = CLOSE,
            [b'\'', b'a'..=b'z', ..] => out.push(CLOSE),
            _ => {}
        }
        return;
    }
    if let Some(case) = case_marker(family, chunk) {
        out.extend([case, OPEN]);
        push_lowercase(chunk, out);
    } else {
        out.push(OPEN);
        out.extend_from_slice(chunk.as_bytes());
    }
    out.push(CLOSE);
}

/// A marker stands for the case of a whole word; any other mix of cases stays as it is.
fn case_marker(family: Family, word: &str) -> Option<u8> {
    let capital = |c| is(c, UPPER);
    let marker = if family == Family::V3
        && word.chars().all(|c| is(c, UPPER | NEUTRAL))
        && word.contains(capital)
        && word.chars().nth(FEWEST_CAPITALS - 1).is_some()
    {
        CAPS
    } else if word.strip_prefix(capital)?.contains(capital) {
        return None;
    } else {
        SHIFT
    };
    (!word.contains('ẞ')).then_some(marker)
}

fn push_lowercase(word: &str, out: &mut Vec<u8>) {
    if word.is_ascii() {
        return out.extend(word.bytes().map(|byte| byte.to_ascii_lowercase()));
    }
    for c in word.chars() {
        let small = if is(c, UPPER | TITLE) { c.to_lowercase().next().unwrap_or(c) } else { c };
        out.extend_from_slice(small.encode_utf8(&mut [0; 4]).as_bytes());
    }
}
