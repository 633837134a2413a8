//! Counts text by chunks from the caches, and works out the chunks that are new.

use std::hint::select_unpredictable;
use std::ops::Range;

use crate::cache::{Key, LongCache, ShortCache};
use crate::cuts::{BATCH, Batch};
use crate::pieces::after_piece;
use crate::simd::Simd;
use crate::tables::Merges;
use crate::{Encoding, long_piece, merge};

/// The caches and scratch space for one encoding, used by one thread at a time.
pub struct Counter {
    encoding: Encoding,
    merges: &'static Merges,
    short: ShortCache,
    long: LongCache,
    batch: Batch,
    misses: [u16; BATCH.next_power_of_two()],
}

impl Counter {
    pub fn new(encoding: Encoding) -> Box<Self> {
        Box::new(Self {
            encoding,
            merges: Merges::of(encoding),
            short: ShortCache::new(),
            long: LongCache::new(),
            batch: Batch::new(),
            misses: [0; _],
        })
    }

    pub fn count(&mut self, simd: impl Simd, mut text: &str) -> usize {
        let mut total = 0;
        while !text.is_empty() {
            let chunks = simd.run(
                #[inline(always)]
                || self.batch.cut(simd, self.encoding, text),
            );
            let mut done = self.batch.start(chunks);
            let (known, misses) = simd.run(
                #[inline(always)]
                || self.probe(chunks),
            );
            total += known;
            for miss in 0..misses {
                let chunk = usize::from(self.misses[miss]);
                let range = self.batch.start(chunk)..self.batch.start(chunk + 1);
                total += self.chunk(simd, text, range);
            }
            // A batch with no cut goes piece by piece.
            while chunks == 0 && done < BATCH.min(text.len()) {
                let end = text.len() - after_piece(self.encoding, &text[done..]).len();
                total += self.piece(simd, text, done..end);
                done = end;
            }
            text = &text[done..];
        }
        total
    }

    /// Sums the batch's known chunks and lists the others. Returns the sum and the list's length.
    /// With no branch in the loop, many cache reads are in flight at once.
    #[inline(always)]
    fn probe(&mut self, chunks: usize) -> (usize, usize) {
        let (mut total, mut misses) = (0, 0);
        for (chunk, bounds) in self.batch.bounds(chunks).windows(2).enumerate() {
            let (start, end) = (usize::from(bounds[0]), usize::from(bounds[1]));
            let (found, count) =
                self.short.probe(Key::new(self.batch.bytes_at(start), end - start));
            total += select_unpredictable(found, count, 0);
            self.misses[misses % self.misses.len()] = chunk as u16;
            misses += usize::from(!found);
        }
        (total, misses)
    }

    fn chunk(&mut self, simd: impl Simd, text: &str, chunk: Range<usize>) -> usize {
        self.cached(text, chunk.clone(), |this| {
            let (mut start, mut total) = (chunk.start, 0);
            while start < chunk.end {
                let end = chunk.end - after_piece(this.encoding, &text[start..chunk.end]).len();
                if (start..end) == chunk {
                    return this.new_piece(simd, text, chunk);
                }
                total += this.piece(simd, text, start..end);
                start = end;
            }
            total
        })
    }

    /// A piece alone is still one piece, so it shares the caches with chunks.
    fn piece(&mut self, simd: impl Simd, text: &str, piece: Range<usize>) -> usize {
        self.cached(text, piece.clone(), |this| this.new_piece(simd, text, piece))
    }

    #[inline(always)]
    fn cached(
        &mut self,
        text: &str,
        range: Range<usize>,
        compute: impl FnOnce(&mut Self) -> usize,
    ) -> usize {
        let bytes = &text.as_bytes()[range.clone()];
        let key = Key::of(text, range);
        let known = match key {
            Some(key) => self.short.get(key),
            None => self.long.get(bytes),
        };
        known.unwrap_or_else(|| {
            let count = compute(self);
            match key {
                Some(key) => self.short.insert(key, count),
                None => self.long.insert(bytes, count),
            }
            count
        })
    }

    /// Scripts without spaces have long pieces that seldom recur. Their fragments, between
    /// characters that no token joins, are short and do recur.
    fn new_piece(&mut self, simd: impl Simd, text: &str, piece: Range<usize>) -> usize {
        let bytes = &text.as_bytes()[piece.clone()];
        if bytes.is_ascii() {
            return self.merge(simd, bytes);
        }
        let (mut start, mut total) = (piece.start, 0);
        let mut at = 0;
        while let Some(pair) = bytes[at..].first_chunk() {
            at += if crate::layout::leads_three_bytes(pair[0]) { 3 } else { 1 };
            if self.merges.never_join(pair) {
                total += self.fragment(simd, text, start..piece.start + at);
                start = piece.start + at;
            }
        }
        if start == piece.start {
            return self.merge(simd, bytes);
        }
        total + self.fragment(simd, text, start..piece.end)
    }

    /// As a chunk the same bytes might split into pieces, so a fragment's key is tagged.
    #[inline(always)]
    fn fragment(&mut self, simd: impl Simd, text: &str, fragment: Range<usize>) -> usize {
        let bytes = &text.as_bytes()[fragment.clone()];
        let Some(key) = Key::of(text, fragment).and_then(Key::tagged) else {
            return self.merge(simd, bytes);
        };
        self.short.get(key).unwrap_or_else(|| {
            let count = self.merge(simd, bytes);
            self.short.insert(key, count);
            count
        })
    }

    #[inline(always)]
    fn merge(&self, simd: impl Simd, bytes: &[u8]) -> usize {
        if bytes.len() <= merge::MAX_LEN {
            simd.run(
                #[inline(always)]
                || merge::token_starts(self.merges, bytes).count_ones() as usize,
            )
        } else {
            simd.run(
                #[inline(always)]
                || long_piece::count(self.merges, bytes),
            )
        }
    }
}
