//! Token counts for `o200k_base` and `cl100k_base`.
//!
//! `counter` has a `batch` of text divided by `cuts`, and looks the chunks up in `cache`. A new
//! chunk is split by `pieces`, and each new piece is merged by `merge` or `long_piece` from `tables`.
#![allow(clippy::inline_always, reason = "see `Simd::run`")]

mod batch;
mod cache;
mod counter;
mod cuts;
mod key;
mod layout;
mod long_piece;
mod merge;
mod pieces;
mod pool;
mod simd;
mod tables;
mod unicode;

pub use layout::Encoding;

/// The length of tiktoken's `encode_ordinary(text)`, in time linear in the text.
pub fn count(encoding: Encoding, text: &str) -> usize {
    pool::with_counter(encoding, |counter| {
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = simd::Avx512::detect() {
            return counter.count(simd, text);
        } else if let Some(simd) = simd::Avx2::detect() {
            return counter.count(simd, text);
        }
        counter.count(simd::Portable, text)
    })
}

/// `count` by every splitter that this processor can run, for tests to compare.
pub fn count_with_each_splitter(encoding: Encoding, text: &str) -> Vec<usize> {
    pool::with_counter(encoding, |counter| {
        [
            Some(counter.count(simd::Portable, text)),
            #[cfg(target_arch = "x86_64")]
            simd::Avx2::detect().map(|simd| counter.count(simd, text)),
            #[cfg(target_arch = "x86_64")]
            simd::Avx512::detect().map(|simd| counter.count(simd, text)),
        ]
        .into_iter()
        .flatten()
        .collect()
    })
}
