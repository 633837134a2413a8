//! A few kilobytes of text, cut into chunks.

use crate::cuts::{BEHIND, Cutter, STRIDE};
use crate::key::Key;
use crate::simd::Simd;
use crate::tables::Vocabulary;

/// Bytes of text that are cut at a time.
pub const BATCH: usize = 64 * STRIDE;

/// Room for a window at any `u16` offset, so reads need no bounds check. Most is never touched.
type Padded = [u8; BEHIND + (1 << 16) + 128];

/// A padded copy of some text, and where its chunks start.
pub struct Batch {
    bytes: Box<Padded>,
    bounds: [u16; BATCH + 128],
}

impl Batch {
    pub fn new() -> Self {
        let mut bytes = vec![0; size_of::<Padded>()];
        // After newlines a piece starts as it does after nothing.
        bytes[..BEHIND].fill(b'\n');
        Self { bytes: bytes.try_into().expect("the length is right"), bounds: [0; _] }
    }

    /// Cuts the front of `text`, which starts where a chunk does. Returns the number of chunks,
    /// which is zero if the first `BATCH` bytes have no cut.
    #[inline(always)]
    pub fn cut(&mut self, simd: impl Simd, vocabulary: &Vocabulary, text: &str) -> usize {
        let size = (0..=text.len().min(BATCH)).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
        self.bytes[BEHIND..][..size].copy_from_slice(&text.as_bytes()[..size]);
        // Blanks behind the text suggest no cut inside it.
        self.bytes[BEHIND + size..][..64].fill(b' ');

        let mut cutter = Cutter::new(vocabulary);
        let mut found = 0;
        for base in (0..size as u16).step_by(STRIDE) {
            let cuts = cutter.next(simd, self.bytes[base.into()..].first_chunk().expect("padded"));
            let cuts = cuts & ((1 << (size - usize::from(base)).min(STRIDE)) - 1);
            simd.positions(cuts, base, self.bounds[found..].first_chunk_mut().expect("padded"));
            found += cuts.count_ones() as usize;
        }
        // What follows the last cut is a chunk only if the text ends with it.
        let (chunks, end) = if size < text.len() {
            (found - 1, self.bounds[found - 1])
        } else {
            (found, size as u16)
        };
        self.bounds[chunks..][..4].fill(end);
        chunks
    }

    /// Where a chunk starts, which is where the one before it ends.
    #[inline(always)]
    pub fn start(&self, chunk: usize) -> usize {
        self.bounds[chunk].into()
    }

    #[inline(always)]
    pub fn key(&self, chunk: usize) -> Key {
        self.chunks(chunk, 1).key(0)
    }

    #[inline(always)]
    pub fn chunks(&self, first: usize, len: usize) -> Chunks<'_> {
        Chunks {
            bytes: &self.bytes,
            bounds: self.bounds[first..].first_chunk().expect("padded"),
            len,
        }
    }

    /// Whether the chunk is ASCII capitals and then small letters, perhaps after one space or sign.
    /// That is one piece in both patterns, and what most new chunks are.
    #[inline(always)]
    pub fn is_plain_word(&self, simd: impl Simd, chunk: usize) -> bool {
        let (start, end) = (self.start(chunk), self.start(chunk + 1));
        let bytes = simd.classify(self.bytes[BEHIND + start..].first_chunk().expect("padded"));
        let prefix = !(bytes.digit | bytes.newline | bytes.apostrophe | bytes.non_ascii) & 1;
        let capitals = bytes.upper & !(bytes.lower << 1);
        (prefix | capitals | bytes.lower).trailing_ones() as usize >= end - start
    }
}

/// Up to 64 chunks in a row. A batch's last chunk is followed by three empty ones.
#[derive(Clone, Copy)]
pub struct Chunks<'a> {
    bytes: &'a Padded,
    pub bounds: &'a [u16; 65],
    pub len: usize,
}

impl Chunks<'_> {
    #[inline(always)]
    pub fn bytes_at(&self, start: u16) -> &[u8; 16] {
        self.bytes[BEHIND + usize::from(start)..].first_chunk().expect("padded")
    }

    #[inline(always)]
    pub fn key(&self, chunk: usize) -> Key {
        let (start, end) = (self.bounds[chunk], self.bounds[chunk + 1]);
        Key::new(self.bytes_at(start), (end - start).into())
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::Encoding;
    use crate::cache::ShortCache;
    use crate::simd::{Avx2, Avx512, Portable};

    /// The bounds of the chunks, and what a probe finds when every other chunk is in the cache.
    fn cut_and_probe(simd: impl Simd, text: &str) -> (Vec<u16>, usize, u64) {
        let (mut batch, mut cache) = (Batch::new(), ShortCache::new());
        let chunks = batch.cut(simd, Vocabulary::of(Encoding::O200k), text);
        for chunk in (0..chunks).step_by(2) {
            if batch.start(chunk + 1) - batch.start(chunk) <= Key::MAX_LEN {
                cache.insert(batch.key(chunk), 1 + chunk % 15);
            }
        }
        let probed = chunks.min(64);
        let (total, misses) = simd.probe(&cache, batch.chunks(0, probed));
        (batch.bounds[..=chunks].to_vec(), total, misses << (64 - probed))
    }

    /// A lost cut or a lost hit changes no count, only the speed.
    #[test]
    fn vector_code_cuts_and_probes_as_its_portable_twin_does() {
        let mut rng = fastrand::Rng::with_seed(0);
        for len in 1..300 {
            let character = |_| match rng.u8(..8) {
                0 => rng.char(..'\u{5000}'),
                1 | 2 => rng.char(..'\u{80}'),
                _ => rng.lowercase(),
            };
            let text: String = (0..len).map(character).collect();
            let expected = cut_and_probe(Portable, &text);
            if let Some(simd) = Avx2::detect() {
                assert_eq!(cut_and_probe(simd, &text), expected, "{text:?}");
            }
            if let Some(simd) = Avx512::detect() {
                assert_eq!(cut_and_probe(simd, &text), expected, "{text:?}");
            }
        }
    }
}
