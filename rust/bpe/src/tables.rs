//! Read-only tables from the build script. They are used in place, so there is nothing to load.

use std::hint::select_unpredictable;

use crate::Encoding;
use crate::layout::{
    CLASS_PAGE, ID_BITS, JOIN_BITS, NO_TOKEN, PAIR_BUCKETS, Pair, leads_three_bytes,
    partial_join_bit, whole_join_bit,
};

#[repr(align(64))]
struct CacheAligned<T>(T);

macro_rules! table {
    ($($name:literal),+) => {
        &CacheAligned(*include_bytes!(concat!(env!("OUT_DIR"), "/", $($name),+))).0
    };
}

/// One of the bits in `layout::class`.
#[inline]
pub fn class_of(character: char) -> u8 {
    static INDEX: &[u8; 0x11_0000 / CLASS_PAGE] = table!("class_index");
    static PAGES: &[u8] = table!("class_pages");
    let point = character as usize;
    PAGES[usize::from(INDEX[point / CLASS_PAGE]) * CLASS_PAGE + point % CLASS_PAGE]
}

/// Which tokens merge, and into what.
pub struct Merges {
    byte_pairs: &'static [u8; 4 << 16],
    buckets: &'static [u8; 4 * PAIR_BUCKETS],
    slots: &'static [u8],
    joins: &'static [u8; JOIN_BITS / 8],
}

macro_rules! merges {
    ($name:literal) => {
        Merges {
            byte_pairs: table!($name, "_byte_pairs"),
            buckets: table!($name, "_buckets"),
            slots: table!($name, "_slots"),
            joins: table!($name, "_joins"),
        }
    };
}

impl Merges {
    pub fn of(encoding: Encoding) -> &'static Self {
        static O200K: Merges = merges!("o200k");
        static CL100K: Merges = merges!("cl100k");
        match encoding {
            Encoding::O200k => &O200K,
            Encoding::Cl100k => &CL100K,
        }
    }

    /// The token that two bytes form, or `NO_TOKEN`.
    #[inline]
    pub fn of_bytes(&self, first: u8, second: u8) -> u32 {
        let index = usize::from(u16::from_le_bytes([first, second]));
        u32::from_le_bytes(self.byte_pairs.as_chunks().0[index])
    }

    /// The token that two tokens form, or `NO_TOKEN`. One of them is longer than a byte.
    #[inline]
    pub fn of_tokens(&self, left: u32, right: u32) -> u32 {
        let pair = Pair::new(left, right);
        let bucket = u32::from_le_bytes(self.buckets.as_chunks().0[pair.bucket()]);
        let slots = self.slots.as_chunks().0;
        // A pair that the filter rules out reads slot 0, which costs neither a branch nor a miss.
        let possible = pair.filter_bits() & !bucket == 0;
        let slot = select_unpredictable(possible, pair.slot(bucket >> 16, slots.len()), 0);
        let entry = u64::from_le_bytes(slots[slot]);
        select_unpredictable(entry >> ID_BITS == pair.key, entry as u32 & NO_TOKEN, NO_TOKEN)
    }

    /// Whether these are two three-byte characters that no token joins.
    #[inline]
    pub fn never_join(&self, bytes: &[u8; 6]) -> bool {
        let joined = |bit: usize| self.joins[bit / 8] >> (bit % 8) & 1 != 0;
        leads_three_bytes(bytes[0])
            & leads_three_bytes(bytes[3])
            & !joined(whole_join_bit(bytes))
            & !joined(partial_join_bit(bytes[2], bytes[3]))
    }
}
