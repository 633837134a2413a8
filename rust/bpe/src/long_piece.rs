//! Byte-pair merging of a piece of any length, a window at a time.
//!
//! A row of tokens is the encoding of its text exactly when each two neighbours, encoded alone,
//! stay as they are. So the encoding of a prefix can be extended: encode again from one of its last
//! tokens on, and if that token comes out first, every pair of neighbours is still sound. If not,
//! go further back. How far new text can reach back depends on the vocabulary, not on the piece's
//! length, so the time is linear.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use crate::layout::NO_TOKEN;
use crate::merge::Merger;
use crate::simd::Simd;
use crate::tables::Vocabulary;

pub const WINDOW: usize = 64;

/// Windows to remember. A run of one pattern repeats a few of them.
const REMEMBERED: usize = 256;

pub fn count(simd: impl Simd, merger: &mut Merger<WINDOW>, piece: &[u8]) -> usize {
    // The length of each token of `piece[..done]`. No token is longer than 128 bytes.
    let mut lengths: Vec<u8> = Vec::new();
    let mut done = 0;
    let mut redo = 2;
    let mut windows: HashMap<&[u8], Vec<u8>> = HashMap::default();
    while done < piece.len() {
        let kept = lengths.len().saturating_sub(redo);
        let overlap: usize = lengths[kept..].iter().map(|&length| usize::from(length)).sum();
        let start = done - overlap;
        let size = if overlap < WINDOW * 3 / 4 { WINDOW } else { 2 * overlap };
        let window = &piece[start..piece.len().min(start + size)];

        if windows.len() == REMEMBERED {
            windows.clear();
        }
        let encoded = windows.entry(window).or_default();
        if encoded.is_empty() {
            *encoded = if window.len() <= WINDOW {
                lengths_between(merger.merge_alone(simd, window), window.len())
            } else {
                merge_with_heap(merger.vocabulary, window)
            };
        }
        if kept == 0 || encoded[0] == lengths[kept] {
            lengths.truncate(kept);
            lengths.extend_from_slice(encoded);
            done = start + window.len();
            redo = 2;
        } else {
            redo *= 2;
        }
    }
    lengths.len()
}

fn lengths_between(mut starts: u64, len: usize) -> Vec<u8> {
    let lengths = (0..starts.count_ones()).map(|_| {
        let start = starts.trailing_zeros();
        starts &= starts - 1;
        (starts.trailing_zeros().min(len as u32) - start) as u8
    });
    lengths.collect()
}

/// The tokens' lengths, for the wide windows that long tokens need.
fn merge_with_heap(vocabulary: &Vocabulary, bytes: &[u8]) -> Vec<u8> {
    #[derive(Clone, Copy)]
    struct Part {
        token: u32,
        /// What it forms with the next part.
        merged: u32,
        /// Zero once it is absorbed.
        length: u8,
        length_before: u8,
    }
    let part = |(at, &byte): (usize, &u8)| Part {
        token: byte.into(),
        merged: bytes.get(at + 1).map_or(NO_TOKEN, |&next| vocabulary.merge_bytes(byte, next)),
        length: 1,
        length_before: 1,
    };
    let mut parts: Vec<_> = bytes.iter().enumerate().map(part).collect();
    let mut heap: BinaryHeap<_> =
        parts.iter().enumerate().map(|(at, part)| Reverse((part.merged, at))).collect();

    while let Some(Reverse((token, at))) = heap.pop().filter(|best| best.0.0 != NO_TOKEN) {
        let Part { merged, length, length_before, .. } = parts[at];
        if length == 0 || merged != token {
            continue;
        }
        let length = length + std::mem::take(&mut parts[at + usize::from(length)].length);
        let merged = parts.get_mut(at + usize::from(length)).map_or(NO_TOKEN, |next| {
            next.length_before = length;
            vocabulary.merge_tokens(token, next.token)
        });
        parts[at] = Part { token, merged, length, length_before };
        heap.push(Reverse((merged, at)));
        if let Some(before) = at.checked_sub(length_before.into()) {
            parts[before].merged = vocabulary.merge_tokens(parts[before].token, token);
            heap.push(Reverse((parts[before].merged, before)));
        }
    }
    parts.iter().map(|part| part.length).filter(|&length| length != 0).collect()
}
