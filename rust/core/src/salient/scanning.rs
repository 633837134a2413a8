//! Goes through a long text with vector instructions, which `str`'s own methods do not use.

use std::ops::Range;

use memchr::memmem::Finder;

/// A few phrases. Each takes a pass of its own, which for so few is faster than an automaton.
pub struct Phrases(Vec<Finder<'static>>);

impl Phrases {
    pub fn new(phrases: &[&'static str]) -> Self {
        Self(phrases.iter().map(|&phrase| Finder::new(phrase)).collect())
    }

    pub fn first_in(&self, text: &[u8]) -> Option<Range<usize>> {
        let find = |phrase: &Finder| phrase.find(text).map(|at| at..at + phrase.needle().len());
        self.0.iter().filter_map(find).min_by_key(|found| found.start)
    }
}

/// As `str::lines`.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    let (mut breaks, mut start) = (memchr::memchr_iter(b'\n', text.as_bytes()), 0);
    std::iter::from_fn(move || {
        let Some(end) = breaks.next() else {
            let last = &text[std::mem::replace(&mut start, text.len())..];
            return Some(last).filter(|last| !last.is_empty());
        };
        let line = &text[std::mem::replace(&mut start, end + 1)..end];
        Some(line.strip_suffix('\r').unwrap_or(line))
    })
}
