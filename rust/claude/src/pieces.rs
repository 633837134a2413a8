//! The tokens of single runs, cached where that pays.

use std::ops::Range;

use crate::Family;
use crate::cache::Cache;
use crate::marking::mark;
use crate::tiling::Tiler;

/// 1 MB for words and punctuation, and 256 KB for identifiers and rules.
type ShortCache = Cache<1, { 1 << 16 }>;
type LongCache = Cache<4, { 1 << 12 }>;

pub struct PieceCounter {
    short: ShortCache,
    long: LongCache,
    exact: Exact,
}

impl PieceCounter {
    pub fn new(family: Family) -> Self {
        let exact = Exact { family, tiler: Tiler::new(family), marked: Vec::new() };
        Self { short: Cache::new(), long: Cache::new(), exact }
    }

    /// The tokens of the chunk at `span`. At least 64 bytes of `text` follow it.
    #[inline]
    pub fn chunk(&mut self, text: &str, span: Range<usize>) -> usize {
        let length = span.end - span.start;
        if length > ShortCache::LONGEST {
            return self.long_chunk(text, span);
        }
        self.short.get_or(&text.as_bytes()[span.start..], length, || self.exact.chunk(text, span))
    }

    #[inline(never)]
    fn long_chunk(&mut self, text: &str, span: Range<usize>) -> usize {
        if span.len() > LongCache::LONGEST {
            let tokens = self.exact.chunk(text, span);
            self.exact.marked.clear();
            self.exact.marked.shrink_to(crate::KEPT_BYTES);
            return tokens;
        }
        let padded = &text.as_bytes()[span.start..];
        self.long.get_or(padded, span.len(), || self.exact.chunk(text, span))
    }

    /// The tokens of text that takes no markers.
    pub fn unmarked(&mut self, run: &[u8]) -> usize {
        self.exact.tiler.fewest(run)
    }
}

struct Exact {
    family: Family,
    tiler: Tiler,
    marked: Vec<u8>,
}

impl Exact {
    #[cold]
    #[inline(never)]
    fn chunk(&mut self, text: &str, span: Range<usize>) -> usize {
        mark(self.family, &text[span], &mut self.marked);
        self.tiler.fewest(&self.marked)
    }
}
