//! Counts text by chunks from the caches, and works out the chunks that are new.

use crate::batch::{BATCH, Batch};
use crate::cache::Caches;
use crate::key::Key;
use crate::layout::Encoding;
use crate::long_piece::{self, WINDOW};
use crate::merge::Merger;
use crate::pieces::after_piece;
use crate::simd::{Simd, prefetch};
use crate::tables::Vocabulary;

/// The caches and scratch space for one encoding, used by one thread at a time.
pub struct Counter {
    vocabulary: &'static Vocabulary,
    caches: Caches,
    batch: Batch,
    /// The batch's chunks that were not in their home slots.
    misses: [u16; BATCH + 64],
    narrow: Box<Merger<16>>,
    wide: Box<Merger<WINDOW>>,
    /// Tokens of the current text, without those of the pieces that wait in a merger.
    total: usize,
}

impl Counter {
    pub fn new(encoding: Encoding) -> Box<Self> {
        let vocabulary = Vocabulary::of(encoding);
        Box::new(Self {
            vocabulary,
            caches: Caches::new(),
            batch: Batch::new(),
            misses: [0; _],
            narrow: Merger::new(vocabulary),
            wide: Merger::new(vocabulary),
            total: 0,
        })
    }

    pub fn count(&mut self, simd: impl Simd, text: &str) -> usize {
        let mut done = 0;
        while done < text.len() {
            let chunks = simd.run(
                #[inline(always)]
                || self.batch.cut(simd, self.vocabulary, &text[done..]),
            );
            let misses = simd.run(
                #[inline(always)]
                || self.probe(simd, chunks),
            );
            if misses > 0 {
                simd.run(
                    #[inline(always)]
                    || self.resolve(simd, text, done, misses),
                );
            }
            done = match chunks {
                0 => self.add_uncut(simd, text, done),
                _ => done + self.batch.start(chunks),
            };
        }
        if !(self.narrow.is_empty() && self.wide.is_empty()) {
            self.merge_queued(simd, text.as_bytes());
        }
        std::mem::take(&mut self.total)
    }

    /// Goes piece by piece through a batch that has no cut, and returns where it stopped.
    #[cold]
    fn add_uncut(&mut self, simd: impl Simd, text: &str, mut start: usize) -> usize {
        let limit = text.len().min(start + BATCH);
        while start < limit {
            let end = text.len() - after_piece(self.vocabulary.encoding, &text[start..]).len();
            self.add_piece(simd, text.as_bytes(), start, end - start);
            start = end;
        }
        start
    }

    /// Adds the chunks that are in their home slots, lists the others and returns their number.
    #[inline(always)]
    fn probe(&mut self, simd: impl Simd, chunks: usize) -> usize {
        let mut misses = 0;
        for first in (0..chunks).step_by(64) {
            let len = (chunks - first).min(64);
            let (tokens, absent) = simd.probe(&self.caches.short, self.batch.chunks(first, len));
            let absent = absent & u64::MAX >> (64 - len);
            self.total += tokens;
            let out = self.misses[misses..].first_chunk_mut().expect("padded");
            simd.positions(absent, first as u16, out);
            misses += absent.count_ones() as usize;
        }
        misses
    }

    #[inline(always)]
    fn resolve(&mut self, simd: impl Simd, text: &str, offset: usize, misses: usize) {
        // One pass for each of the word table's two dependent reads.
        for &chunk in &self.misses[..misses] {
            prefetch(self.vocabulary.word_bucket(self.batch.key(chunk.into())));
        }
        for &chunk in &self.misses[..misses] {
            prefetch(self.vocabulary.word_slot(self.batch.key(chunk.into())));
        }
        for miss in 0..misses {
            let chunk = usize::from(self.misses[miss]);
            let (start, end) =
                (offset + self.batch.start(chunk), offset + self.batch.start(chunk + 1));
            if let Some(count) = self.known(self.batch.key(chunk), &text.as_bytes()[start..end]) {
                self.total += count;
            } else if self.batch.is_plain_word(simd, chunk) {
                self.add_new_piece(simd, text.as_bytes(), start, end - start);
            } else {
                self.add_new_chunk(simd, text, start, end);
            }
        }
    }

    /// The count of a chunk or a piece, if it needs no merging. A piece alone is still one piece,
    /// so the two share the caches.
    #[inline(always)]
    fn known(&mut self, key: Key, bytes: &[u8]) -> Option<usize> {
        if bytes.len() > Key::MAX_LEN {
            return self.caches.long.get(bytes);
        }
        if let Some(count) = self.caches.short.get(key) {
            return Some(count);
        }
        (*self.vocabulary.word_slot(key) == key.to_bytes()).then(|| {
            self.caches.short.insert(key, 1);
            1
        })
    }

    fn add_new_chunk(&mut self, simd: impl Simd, text: &str, start: usize, end: usize) {
        let (mut at, mut count) = (start, Some(0));
        while at < end {
            let len = end - at - after_piece(self.vocabulary.encoding, &text[at..end]).len();
            if len == end - start {
                return self.add_new_piece(simd, text.as_bytes(), start, len);
            }
            let piece = self.add_piece(simd, text.as_bytes(), at, len);
            count = count.zip(piece).map(|(count, piece)| count + piece);
            at += len;
        }
        // If a piece had to be queued, the chunk is remembered the next time.
        if let Some(count) = count {
            self.caches.insert(&text.as_bytes()[start..], end - start, count);
        }
    }

    /// Returns the piece's count if that was known.
    fn add_piece(
        &mut self,
        simd: impl Simd,
        text: &[u8],
        start: usize,
        len: usize,
    ) -> Option<usize> {
        let known = self.known(Key::of(&text[start..], len), &text[start..][..len]);
        match known {
            Some(count) => self.total += count,
            None => self.add_new_piece(simd, text, start, len),
        }
        known
    }

    #[inline(always)]
    fn add_new_piece(&mut self, simd: impl Simd, text: &[u8], start: usize, len: usize) {
        match len {
            ..=16 => self.narrow.push(text, start, len),
            17..=WINDOW => self.wide.push(text, start, len),
            _ => self.add_long_piece(simd, text, start, len),
        }
        if self.narrow.is_full() || self.wide.is_full() {
            self.merge_queued(simd, text);
        }
    }

    #[cold]
    fn add_long_piece(&mut self, simd: impl Simd, text: &[u8], start: usize, len: usize) {
        self.merge_queued(simd, text);
        let count = long_piece::count(simd, &mut self.wide, &text[start..][..len]);
        self.caches.insert(&text[start..], len, count);
        self.total += count;
    }

    fn merge_queued(&mut self, simd: impl Simd, text: &[u8]) {
        simd.run(
            #[inline(always)]
            || {
                for (start, len, count) in self.narrow.drain(simd).chain(self.wide.drain(simd)) {
                    self.caches.insert(&text[start..], len, count);
                    self.total += count;
                }
            },
        );
    }
}
