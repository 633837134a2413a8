//! Counts of text seen before. Both caches have a fixed size and forget on a collision, so hostile
//! text can cause misses but no searching.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use crate::key::Key;

pub struct Caches {
    pub short: ShortCache,
    pub long: LongCache,
}

impl Caches {
    pub fn new() -> Self {
        Self { short: ShortCache::new(), long: LongCache::new() }
    }

    /// Remembers the count of `text[..len]`.
    #[inline(always)]
    pub fn insert(&mut self, text: &[u8], len: usize, count: usize) {
        if len <= Key::MAX_LEN {
            self.short.insert(Key::of(text, len), count);
        } else {
            self.long.insert(&text[..len], count);
        }
    }
}

/// A key's two halves, with the count in the top byte of the second.
pub type Entry = [u64; 2];

/// Counts by `Key`. A key has a home slot, and a spare one next to it for when it is pushed out.
pub struct ShortCache(Box<[Entry; 1 << 16]>);

impl ShortCache {
    /// One for each 32 bits of a key. The hash is one that vector instructions can compute.
    pub const MULTIPLIERS: [u32; 4] = [0x9E37_79B1, 0x85EB_CA77, 0xC2B2_AE3D, 0x27D4_EB2F];

    pub fn new() -> Self {
        let mut slots = vec![[0; 2]; 1 << 16];
        // A page that is read before it is written takes two faults.
        for page in std::hint::black_box(&mut slots).chunks_mut(256) {
            page[0] = [0; 2];
        }
        // An empty slot would match the zero key.
        slots[0] = [0, 1];
        Self(slots.try_into().expect("the length is right"))
    }

    #[inline(always)]
    pub fn home(key: Key) -> u16 {
        let words = [key.low, key.low >> 32, key.high, key.high >> 32];
        let terms = words.into_iter().zip(Self::MULTIPLIERS);
        let hash =
            terms.fold(0_u32, |sum, (word, by)| sum.wrapping_add(by.wrapping_mul(word as u32)));
        (hash >> 16) as u16
    }

    #[inline(always)]
    pub fn entry(&self, slot: u16) -> &Entry {
        &self.0[usize::from(slot)]
    }

    /// Whether the slot is this key's, and the count that it holds either way.
    #[inline(always)]
    pub fn read(&self, slot: u16, key: Key) -> (bool, usize) {
        let &[low, high] = self.entry(slot);
        ((low ^ key.low) | (high ^ key.high) << 8 == 0, (high >> 56) as usize)
    }

    #[inline(always)]
    pub fn get(&mut self, key: Key) -> Option<usize> {
        let home = Self::home(key);
        if let (true, count) = self.read(home, key) {
            return Some(count);
        }
        let (found, count) = self.read(home ^ 1, key);
        found.then(|| {
            self.0.swap(home.into(), (home ^ 1).into());
            count
        })
    }

    #[inline(always)]
    pub fn insert(&mut self, key: Key, count: usize) {
        let home = usize::from(Self::home(key));
        let entry = [key.low, key.high | (count as u64) << 56];
        let evicted = std::mem::replace(&mut self.0[home], entry);
        if evicted != [0; 2] && evicted != entry {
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
