//! The layout of the tables, shared by the build script that writes them and the code that reads.

/// What the splitting patterns can tell apart, one bit each so that a set of classes is a mask.
pub mod class {
    /// `\p{Lu}` and `\p{Lt}`.
    pub const UPPER: u8 = 1 << 0;
    /// `\p{Ll}`.
    pub const LOWER: u8 = 1 << 1;
    /// `\p{Lm}` and `\p{Lo}`.
    pub const CASELESS: u8 = 1 << 2;
    /// `\p{M}`.
    pub const MARK: u8 = 1 << 3;
    /// `\p{N}`.
    pub const NUMBER: u8 = 1 << 4;
    /// `[\r\n]`.
    pub const NEWLINE: u8 = 1 << 5;
    /// The rest of `\s`.
    pub const BLANK: u8 = 1 << 6;
    /// Everything else.
    pub const SYMBOL: u8 = 1 << 7;
}

/// Code points in one page of the class table. Equal pages are stored once.
pub const CLASS_PAGE: usize = 256;

/// Bits of a token id. A single byte's id is its value, and any other token's id is its rank.
pub const ID_BITS: u32 = 18;
/// Stands for "these two tokens do not merge", and ranks after every token.
pub const NO_TOKEN: u32 = (1 << ID_BITS) - 1;

pub const PAIR_BUCKETS: usize = 1 << 16;

/// Two adjacent tokens, as the key of a perfect hash table.
///
/// A pair's bucket holds a 16-bit filter of its members and, above it, a pilot: a number that the
/// build script chose so that every member gets a slot of its own. A slot holds the key and, below
/// it, the id of the merged token.
#[derive(Clone, Copy)]
pub struct Pair {
    pub key: u64,
    hash: u64,
}

impl Pair {
    #[inline]
    pub fn new(left: u32, right: u32) -> Self {
        let key = u64::from(left) << ID_BITS | u64::from(right);
        Self { key, hash: key.wrapping_mul(0xD6E8_FEB8_6659_FD93) }
    }

    #[inline]
    pub fn bucket(self) -> usize {
        (self.hash >> 48) as usize
    }

    #[inline]
    pub fn filter_bits(self) -> u32 {
        1 << (self.hash >> 44 & 15) | 1 << (self.hash >> 40 & 15)
    }

    #[inline]
    pub fn slot(self, pilot: u32, slots: usize) -> usize {
        let mixed = (self.hash ^ u64::from(pilot)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (((mixed >> 32) * slots as u64) >> 32) as usize
    }
}

/// Bits in the filter of the pairs of three-byte characters that some token joins.
pub const JOIN_BITS: usize = 1 << 19;

/// The filter's bit for a token that holds both characters whole.
#[inline]
pub fn whole_join_bit(&[a, b, c, d, e, f]: &[u8; 6]) -> usize {
    let hash = u64::from_le_bytes([a, b, c, d, e, f, 0, 0]).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (hash >> (64 - JOIN_BITS.ilog2())) as usize
}

/// The filter's bit for a token that holds only a part of either character.
#[inline]
pub fn partial_join_bit(last_byte: u8, first_byte: u8) -> usize {
    usize::from(last_byte & 0x3F) << 4 | usize::from(first_byte & 0x0F)
}

#[inline]
pub fn leads_three_bytes(byte: u8) -> bool {
    byte & 0xF0 == 0xE0
}
