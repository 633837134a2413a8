//! The layout of the tables, shared by the build script that writes them and the code that reads.

use crate::key::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    O200k,
    Cl100k,
}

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

/// Two adjacent tokens as one number. The pair table holds it above the id of the merged token.
#[inline(always)]
pub fn pair(left: u32, right: u32) -> u64 {
    u64::from(left) << ID_BITS | u64::from(right)
}

pub const BUCKETS: usize = 1 << 16;

/// A member's place in a perfect hash table.
///
/// Its bucket holds a 16-bit filter of the bucket's members and, above that, a pilot: a number that
/// the build script chose so that every member gets a slot of its own.
#[derive(Clone, Copy)]
pub struct Hash(u64);

impl Hash {
    #[inline(always)]
    pub fn of_pair(pair: u64) -> Self {
        Self(pair.wrapping_mul(0xD6E8_FEB8_6659_FD93))
    }

    #[inline(always)]
    pub fn of_key(key: Key) -> Self {
        Self::of_pair(key.low.wrapping_mul(GOLDEN_RATIO).rotate_left(32) ^ key.high)
    }

    #[inline(always)]
    pub fn bucket(self) -> usize {
        (self.0 >> 48) as usize
    }

    #[inline(always)]
    pub fn filter_bits(self) -> u32 {
        1 << (self.0 >> 44 & 15) | 1 << (self.0 >> 40 & 15)
    }

    #[inline(always)]
    pub fn slot(self, pilot: u32, slots: usize) -> usize {
        let mixed = (self.0 ^ u64::from(pilot)).wrapping_mul(GOLDEN_RATIO);
        (((mixed >> 32) * slots as u64) >> 32) as usize
    }
}

const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;

/// Bits in the filter of the pairs of three-byte characters that some token joins.
pub const JOIN_BITS: usize = 1 << 19;

/// The filter's bit for a token that holds both characters whole. They are the low six bytes.
#[inline(always)]
pub fn whole_join_bit(characters: u64) -> usize {
    ((characters << 16).wrapping_mul(GOLDEN_RATIO) >> (64 - JOIN_BITS.ilog2())) as usize
}

/// The filter's bit for a token that holds only a part of either character.
#[inline(always)]
pub fn partial_join_bit(last_byte: u8, first_byte: u8) -> usize {
    usize::from(last_byte & 0x3F) << 4 | usize::from(first_byte & 0x0F)
}
