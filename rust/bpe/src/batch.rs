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
        let (chunks, end) =
            if size < text.len() { (found - 1, self.bounds[found - 1]) } else { (found, size as u16) };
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
        Chunks { bytes: &self.bytes, bounds: self.bounds[first..].first_chunk().expect("padded"), len }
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
