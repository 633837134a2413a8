//! Byte-pair merging of short pieces, many in lock step.
//!
//! Each merge waits for a table read that the one before it chose. Advancing a queue of pieces by
//! one merge a round, with no branch on the data, overlaps those waits.

use crate::layout::{NO_TOKEN, pair};
use crate::simd::{Simd, prefetch};
use crate::tables::Vocabulary;

const QUEUE: usize = 64;

/// A merged token above its position, so the least candidate is the lowest rank, leftmost first.
#[inline(always)]
const fn candidate(token: u32, at: usize) -> u32 {
    token << 6 | at as u32
}

const NONE: u32 = candidate(NO_TOKEN, 0);

/// Both arrays are indexed by the byte at which a token starts.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Piece<const N: usize> {
    candidates: [u32; N],
    tokens: [u32; N],
}

/// A pair of tokens whose candidate is out of date.
#[derive(Clone, Copy)]
struct Lookup {
    pair: u64,
    slot: &'static [u8; 8],
    piece: u8,
    at: u8,
}

/// A queue of pieces of 1 to `N` bytes, where `N` is at most 64.
pub struct Merger<const N: usize> {
    pub vocabulary: &'static Vocabulary,
    len: usize,
    pieces: Box<[Piece<N>; QUEUE]>,
    /// Where each piece's tokens start, one bit a byte.
    starts: [u64; QUEUE],
    /// Where each piece is in the caller's text, and its length.
    places: [(usize, usize); QUEUE],
    lookups: [Lookup; 2 * QUEUE],
}

impl<const N: usize> Merger<N> {
    pub fn new(vocabulary: &'static Vocabulary) -> Box<Self> {
        // Built on the heap, since the calling thread may have a small stack.
        let pieces = vec![Piece { candidates: [NONE; N], tokens: [0; N] }; QUEUE];
        Box::new(Self {
            vocabulary,
            len: 0,
            pieces: pieces.try_into().ok().expect("the length is right"),
            starts: [0; QUEUE],
            places: [(0, 0); QUEUE],
            lookups: [Lookup { pair: 0, slot: &[0; 8], piece: 0, at: 0 }; 2 * QUEUE],
        })
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn is_full(&self) -> bool {
        self.len == QUEUE
    }

    #[inline(always)]
    pub fn push(&mut self, text: &[u8], start: usize, len: usize) {
        let bytes = &text[start..][..len];
        let piece = &mut self.pieces[self.len];
        piece.candidates = [NONE; N];
        let mut before = bytes[0];
        piece.tokens[0] = before.into();
        for (at, &byte) in bytes[1..].iter().enumerate() {
            piece.candidates[at % N] = candidate(self.vocabulary.merge_bytes(before, byte), at);
            piece.tokens[(at + 1) % N] = byte.into();
            before = byte;
        }
        self.starts[self.len] = u64::MAX >> (64 - len);
        self.places[self.len] = (start, len);
        self.len += 1;
    }

    /// Empties the queue. Yields each piece's start, length and number of tokens.
    #[inline(always)]
    pub fn drain(&mut self, simd: impl Simd) -> impl Iterator<Item = (usize, usize, usize)> {
        let len = self.merge_all(simd);
        let merged = self.places[..len].iter().zip(&self.starts);
        merged.map(|(&(start, len), starts)| (start, len, starts.count_ones() as usize))
    }

    /// Where the tokens of `bytes` start, one bit a byte. The queue must be empty.
    pub fn merge_alone(&mut self, simd: impl Simd, bytes: &[u8]) -> u64 {
        self.push(bytes, 0, bytes.len());
        self.merge_all(simd);
        self.starts[0]
    }

    #[inline(always)]
    fn merge_all(&mut self, simd: impl Simd) -> usize {
        simd.run(
            #[inline(always)]
            || {
                let mut active: [u8; QUEUE] = std::array::from_fn(|piece| piece as u8);
                let mut remaining = self.len;
                while remaining > 0 {
                    remaining = self.round(&mut active, remaining);
                }
            },
        );
        std::mem::take(&mut self.len)
    }

    /// Makes one merge in each of the `len` active pieces. Those that have none drop out.
    #[inline(always)]
    fn round(&mut self, active: &mut [u8; QUEUE], len: usize) -> usize {
        let mut chosen = [0; QUEUE];
        let mut remaining = 0;
        for index in 0..len {
            let piece = active[index % QUEUE];
            let candidates = &self.pieces[usize::from(piece) % QUEUE].candidates;
            let best = candidates.iter().fold(NONE, |best, &other| best.min(other));
            (active[remaining % QUEUE], chosen[remaining % QUEUE]) = (piece, best);
            remaining += usize::from(best != NONE);
        }

        let mut stale = 0;
        for (&piece, &best) in active.iter().zip(&chosen).take(remaining) {
            let Piece { candidates, tokens } = &mut self.pieces[usize::from(piece) % QUEUE];
            let starts = &mut self.starts[usize::from(piece) % QUEUE];
            let (token, at) = (best >> 6, best as usize % N);
            let earlier = *starts & !(u64::MAX << at);
            let later = *starts & u64::MAX << 1 << at;
            let absorbed = later.trailing_zeros() as usize % N;
            let later = later & later.wrapping_sub(1);
            *starts &= !(1 << absorbed);
            tokens[at] = token;
            (candidates[at], candidates[absorbed]) = (NONE, NONE);

            let (before, next) =
                ((earlier | 1).ilog2() as usize % N, later.trailing_zeros() as usize % N);
            for (pair, at, exists) in [
                (pair(tokens[before], token), before, earlier != 0),
                (pair(token, tokens[next]), at, later != 0),
            ] {
                let lookup = &mut self.lookups[stale % (2 * QUEUE)];
                (lookup.pair, lookup.piece, lookup.at) = (pair, piece, at as u8);
                stale += usize::from(exists);
            }
        }

        let lookups = &mut self.lookups[..stale];
        for lookup in &mut *lookups {
            lookup.slot = self.vocabulary.pair_slot(lookup.pair);
            prefetch(lookup.slot);
        }
        for &Lookup { pair, slot, piece, at } in &*lookups {
            self.pieces[usize::from(piece) % QUEUE].candidates[usize::from(at) % N] =
                candidate(Vocabulary::merged(pair, *slot), at.into());
        }
        remaining
    }
}
