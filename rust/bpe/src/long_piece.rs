//! Byte-pair merging of a piece of any length, a window at a time.
//!
//! A row of tokens is the encoding of its text exactly when each two neighbours, encoded alone,
//! stay as they are. So the encoding of a prefix can be extended: encode again from one of its last
//! tokens on, and if that token comes out first, every pair of neighbours is still sound. If not,
//! go further back. How far new text can reach back depends on the vocabulary, not on the piece's
//! length, so the time is linear.

use foldhash::HashMap;

use crate::layout::{ID_BITS, NO_TOKEN};
use crate::merge::Merger;
use crate::simd::Simd;
use crate::tables::Vocabulary;

pub const WINDOW: usize = 64;

/// Windows to remember. A run of one pattern repeats a few of them.
const REMEMBERED: usize = 256;

pub fn count(simd: impl Simd, merger: &mut Merger<WINDOW>, piece: &[u8]) -> usize {
    if piece.len() <= 2 * WINDOW {
        return merge_wide(simd, merger.vocabulary, piece).len();
    }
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
                merge_wide(simd, merger.vocabulary, window)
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
fn merge_wide(simd: impl Simd, vocabulary: &Vocabulary, bytes: &[u8]) -> Vec<u8> {
    // Both are indexed by the byte at which a token starts. An absorbed token has length zero.
    let mut tokens: Vec<u32> = bytes.iter().map(|&byte| byte.into()).collect();
    let mut lengths = vec![1_u8; bytes.len()];
    let merged = bytes.windows(2).map(|two| vocabulary.merge_bytes(two[0], two[1]));
    let mut candidates = Candidates::new(merged.chain([NO_TOKEN]));

    simd.run(
        #[inline(always)]
        || {
            while let Some((token, at)) = candidates.best() {
                let absorbed = at + usize::from(lengths[at]);
                lengths[at] += std::mem::take(&mut lengths[absorbed]);
                tokens[at] = token;
                candidates.set(absorbed, NO_TOKEN);
                let next = tokens.get(at + usize::from(lengths[at]));
                candidates
                    .set(at, next.map_or(NO_TOKEN, |&next| vocabulary.merge_tokens(token, next)));
                if let Some(before) = lengths[..at].iter().rposition(|&length| length != 0) {
                    candidates.set(before, vocabulary.merge_tokens(tokens[before], token));
                }
            }
        },
    );
    lengths.retain(|&length| length != 0);
    lengths
}

/// For each position, the token that would form there, above the position within its block.
struct Candidates(Vec<u32>);

impl Candidates {
    const BLOCK: usize = 1 << (32 - ID_BITS);

    fn new(tokens: impl Iterator<Item = u32>) -> Self {
        let mut candidates = Self(tokens.collect());
        // Whole vectors are quicker to search.
        candidates.0.resize(candidates.0.len().next_multiple_of(64), NO_TOKEN);
        for at in 0..candidates.0.len() {
            candidates.set(at, candidates.0[at]);
        }
        candidates
    }

    #[inline(always)]
    fn set(&mut self, at: usize, token: u32) {
        self.0[at] = (token as usize * Self::BLOCK + at % Self::BLOCK) as u32;
    }

    /// The lowest rank, leftmost first, and its position.
    #[inline(always)]
    fn best(&self) -> Option<(u32, usize)> {
        let mut best = (NO_TOKEN, 0);
        for (index, block) in self.0.chunks(Self::BLOCK).enumerate() {
            let least = block.iter().fold(u32::MAX, |least, &other| least.min(other)) as usize;
            best =
                best.min(((least / Self::BLOCK) as u32, index * Self::BLOCK + least % Self::BLOCK));
        }
        (best.0 != NO_TOKEN).then_some(best)
    }
}
