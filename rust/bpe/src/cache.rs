//! Counts of text seen before. Both caches have a fixed size and forget on a collision, so hostile
//! text can cause misses but no searching.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::FixedState;

/// Up to 15 bytes of UTF-8, inverted and padded with zeros. UTF-8 has no 0xFF, so the padding also
/// gives the length. Longer text gets the zero key, which is never found.
#[derive(Clone, Copy)]
pub struct Key([u64; 2]);

impl Key {
    pub const MAX_LEN: usize = 15;

    /// The key of the first `len` bytes.
    #[inline(always)]
    pub fn new(bytes: &[u8; 16], len: usize) -> Self {
        const MASKS: [u128; 17] = {
            let mut masks = [0; 17];
            let mut len = 0;
            while len <= Key::MAX_LEN {
                masks[len] = (1 << (8 * len)) - 1;
                len += 1;
            }
            masks
        };
        let key = !u128::from_le_bytes(*bytes) & MASKS[len.min(16)];
        Self([key as u64, (key >> 64) as u64])
    }

    /// The key of `text[range]`, if that is short enough.
    #[inline(always)]
    pub fn of(text: &str, range: Range<usize>) -> Option<Self> {
        let rest = &text.as_bytes()[range.start..];
        (range.len() <= Self::MAX_LEN).then(|| {
            let bytes = rest.first_chunk().copied().unwrap_or_else(|| {
                let mut padded = [0; 16];
                padded[..rest.len()].copy_from_slice(rest);
                padded
            });
            Self::new(&bytes, range.len())
        })
    }

    /// A key for the same bytes that no text has, if the last byte is free for a tag.
    #[inline(always)]
    pub fn tagged(self) -> Option<Self> {
        // Inverted, the tag is 0xFE, which UTF-8 lacks too.
        let Self([low, high]) = self;
        (high >> 48 == 0).then_some(Self([low, high | 1 << 48]))
    }

    #[inline(always)]
    fn slot(self) -> usize {
        let Self([low, high]) = self;
        let hash = (low ^ high.rotate_left(29)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (hash >> (64 - SHORT_SLOTS.ilog2())) as usize
    }

    /// Whether `entry` is this key's, and the count in its last byte.
    #[inline(always)]
    fn read(self, entry: [u64; 2]) -> (bool, usize) {
        let Self([low, high]) = self;
        ((entry[0] ^ low) | (entry[1] ^ high) << 8 == 0, (entry[1] >> 56) as usize)
    }
}

const SHORT_SLOTS: usize = 1 << 16;

/// Counts by `Key`. A key has a home slot, and a spare one next to it for when it is pushed out.
pub struct ShortCache(Box<[[u64; 2]; SHORT_SLOTS]>);

impl ShortCache {
    pub fn new() -> Self {
        let mut slots = vec![[0; 2]; SHORT_SLOTS];
        // An empty slot would match the zero key.
        slots[0] = [0, 1];
        Self(slots.try_into().expect("the length is right"))
    }

    /// Looks in the home slot only, without a branch. The count means nothing on a miss.
    #[inline(always)]
    pub fn probe(&self, key: Key) -> (bool, usize) {
        key.read(self.0[key.slot()])
    }

    #[inline(always)]
    pub fn get(&mut self, key: Key) -> Option<usize> {
        let home = key.slot();
        if let (true, count) = key.read(self.0[home]) {
            return Some(count);
        }
        let (found, count) = key.read(self.0[home ^ 1]);
        found.then(|| {
            self.0.swap(home, home ^ 1);
            count
        })
    }

    #[inline(always)]
    pub fn insert(&mut self, key: Key, count: usize) {
        let home = key.slot();
        let entry = [key.0[0], key.0[1] | (count as u64) << 56];
        let evicted = std::mem::replace(&mut self.0[home], entry);
        if evicted != [0; 2] {
            self.0[home ^ 1] = evicted;
        }
    }
}

const LONG_SLOTS: usize = 1 << 13;
const LONG_BYTES: usize = 1 << 18;
const LONGEST: usize = 1024;

#[derive(Clone, Copy, Default)]
struct LongEntry {
    start: u32,
    len: u16,
    count: u16,
}

/// Counts of text that is too long for a `Key`. It starts afresh when its store of text is full.
pub struct LongCache {
    slots: Vec<LongEntry>,
    texts: Vec<u8>,
}

impl LongCache {
    pub fn new() -> Self {
        Self {
            slots: vec![LongEntry::default(); LONG_SLOTS],
            texts: Vec::with_capacity(LONG_BYTES),
        }
    }

    fn slot(text: &[u8]) -> Option<usize> {
        (text.len() <= LONGEST).then(|| FixedState::default().hash_one(text) as usize % LONG_SLOTS)
    }

    pub fn get(&self, text: &[u8]) -> Option<usize> {
        let entry = self.slots[Self::slot(text)?];
        let known = &self.texts[entry.start as usize..][..usize::from(entry.len)];
        (known == text).then_some(usize::from(entry.count))
    }

    pub fn insert(&mut self, text: &[u8], count: usize) {
        let Some(slot) = Self::slot(text) else { return };
        if self.texts.len() + text.len() > LONG_BYTES {
            self.slots.fill(LongEntry::default());
            self.texts.clear();
        }
        let (start, len) = (self.texts.len() as u32, text.len() as u16);
        self.slots[slot] = LongEntry { start, len, count: count as u16 };
        self.texts.extend_from_slice(text);
    }
}
