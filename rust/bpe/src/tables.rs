//! Read-only tables from the build script. They are used in place, so there is nothing to load.

use std::hint::select_unpredictable;

use crate::key::Key;
use crate::layout::{
    BUCKETS, Encoding, Hash, ID_BITS, JOIN_BITS, NO_TOKEN, pair, partial_join_bit, whole_join_bit,
};

#[repr(align(64))]
pub struct CacheAligned<T>(pub T);

macro_rules! table {
    ($($name:literal),+) => {
        const {
            &$crate::tables::CacheAligned(*include_bytes!(concat!(env!("OUT_DIR"), "/", $($name),+))).0
        }
    };
}
pub(crate) use table;

#[derive(Clone, Copy)]
struct PerfectHash<const SIZE: usize> {
    buckets: &'static [u8; 4 * BUCKETS],
    slots: &'static [[u8; SIZE]],
}

impl<const SIZE: usize> PerfectHash<SIZE> {
    const fn new(buckets: &'static [u8; 4 * BUCKETS], slots: &'static [u8]) -> Self {
        Self { buckets, slots: slots.as_chunks().0 }
    }

    #[inline(always)]
    fn bucket(self, hash: Hash) -> &'static [u8; 4] {
        &self.buckets.as_chunks().0[hash.bucket()]
    }

    /// The only slot that can hold this hash's entry.
    #[inline(always)]
    fn slot(self, hash: Hash) -> &'static [u8; SIZE] {
        let bucket = u32::from_le_bytes(*self.bucket(hash));
        // What the filter rules out goes to slot 0, which costs neither a branch nor a cache miss.
        let possible = hash.filter_bits() & !bucket == 0;
        &self.slots[select_unpredictable(possible, hash.slot(bucket >> 16, self.slots.len()), 0)]
    }
}

pub struct Vocabulary {
    pub encoding: Encoding,
    byte_pairs: &'static [u8; 4 << 16],
    pairs: PerfectHash<8>,
    /// The keys of the tokens that are one piece when they stand alone.
    words: PerfectHash<16>,
    joins: &'static [u8; JOIN_BITS / 8],
}

macro_rules! vocabulary {
    ($name:literal, $encoding:expr) => {
        Vocabulary {
            encoding: $encoding,
            byte_pairs: table!($name, "_byte_pairs"),
            pairs: PerfectHash::new(table!($name, "_pairs_buckets"), table!($name, "_pairs_slots")),
            words: PerfectHash::new(table!($name, "_words_buckets"), table!($name, "_words_slots")),
            joins: table!($name, "_joins"),
        }
    };
}

impl Vocabulary {
    pub fn of(encoding: Encoding) -> &'static Self {
        static O200K: Vocabulary = vocabulary!("o200k", Encoding::O200k);
        static CL100K: Vocabulary = vocabulary!("cl100k", Encoding::Cl100k);
        match encoding {
            Encoding::O200k => &O200K,
            Encoding::Cl100k => &CL100K,
        }
    }

    /// The token that two bytes form, or `NO_TOKEN`.
    #[inline(always)]
    pub fn merge_bytes(&self, first: u8, second: u8) -> u32 {
        let index = usize::from(u16::from_le_bytes([first, second]));
        u32::from_le_bytes(self.byte_pairs.as_chunks().0[index])
    }

    /// The token that two tokens form, or `NO_TOKEN`. One of them is longer than a byte.
    #[inline(always)]
    pub fn merge_tokens(&self, left: u32, right: u32) -> u32 {
        let pair = pair(left, right);
        Self::merged(pair, *self.pair_slot(pair))
    }

    /// The first half of `merge_tokens`, for callers that prefetch.
    #[inline(always)]
    pub fn pair_slot(&self, pair: u64) -> &'static [u8; 8] {
        self.pairs.slot(Hash::of_pair(pair))
    }

    /// The second half of `merge_tokens`.
    #[inline(always)]
    pub fn merged(pair: u64, slot: [u8; 8]) -> u32 {
        let entry = u64::from_le_bytes(slot);
        select_unpredictable(entry >> ID_BITS == pair, entry as u32 & NO_TOKEN, NO_TOKEN)
    }

    /// What `word_slot` reads, for callers that prefetch.
    #[inline(always)]
    pub fn word_bucket(&self, key: Key) -> &'static [u8; 4] {
        self.words.bucket(Hash::of_key(key))
    }

    /// Holds the key's bytes if its text counts as one token.
    #[inline(always)]
    pub fn word_slot(&self, key: Key) -> &'static [u8; 16] {
        self.words.slot(Hash::of_key(key))
    }

    /// False only if no token joins the two three-byte characters at the front of `bytes`.
    #[inline(always)]
    pub fn may_join(&self, bytes: [u8; 8]) -> bool {
        let flag = |bit: usize| self.joins[bit / 8] >> (bit % 8);
        (flag(whole_join_bit(u64::from_le_bytes(bytes)))
            | flag(partial_join_bit(bytes[2], bytes[3])))
            & 1
            != 0
    }
}
