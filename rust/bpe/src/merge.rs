//! Byte-pair merging of a short piece.

use crate::layout::NO_TOKEN;
use crate::tables::Merges;

pub const MAX_LEN: usize = 64;

/// Where the tokens of 1 to `MAX_LEN` bytes start, one bit a byte.
#[inline(always)]
pub fn token_starts(merges: &Merges, bytes: &[u8]) -> u64 {
    if bytes.len() <= 16 { merge::<16>(merges, bytes) } else { merge::<MAX_LEN>(merges, bytes) }
}

/// Merges the lowest-ranked pair, leftmost first, until none is left.
#[inline(always)]
fn merge<const N: usize>(merges: &Merges, bytes: &[u8]) -> u64 {
    // A candidate is a merged token above its position, so the least one is the next merge.
    let candidate = |token: u32, at: usize| token << 6 | at as u32;
    let none = candidate(NO_TOKEN, 0);
    let mut candidates = [none; N];
    let mut tokens = [0; N];
    let len = bytes.len().min(N);
    for at in 0..len {
        tokens[at] = u32::from(bytes[at]);
        if at + 1 < len {
            candidates[at] = candidate(merges.of_bytes(bytes[at], bytes[at + 1]), at);
        }
    }

    let mut starts = u64::MAX >> (64 - len);
    loop {
        let best = candidates.iter().fold(none, |best, &other| best.min(other));
        if best == none {
            return starts;
        }
        let (token, at) = (best >> 6, best as usize % N);
        let mut later = starts & u64::MAX << 1 << at;
        let absorbed = later.trailing_zeros() as usize % N;
        later &= later - 1;
        let earlier = starts & !(u64::MAX << at);
        starts &= !(1 << absorbed);
        tokens[at] = token;
        candidates[absorbed] = none;
        candidates[at] = none;
        if later != 0 {
            let next = tokens[later.trailing_zeros() as usize % N];
            candidates[at] = candidate(merges.of_tokens(token, next), at);
        }
        if earlier != 0 {
            let before = earlier.ilog2() as usize % N;
            candidates[before] = candidate(merges.of_tokens(tokens[before], token), before);
        }
    }
}
