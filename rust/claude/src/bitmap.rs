//! Byte classes as bitmaps, by the 16-byte vectors that every 64-bit processor has.

use wide::i8x16;

pub const WINDOW: usize = 64;

/// Bit `i` of each field describes byte `i` of a window of normalised text.
pub struct Classes {
    pub letter: u64,
    pub digit: u64,
    pub space: u64,
    pub tab: u64,
    pub newline: u64,
    pub apostrophe: u64,
    /// ASCII other than whitespace and padding.
    pub graphic: u64,
    pub non_ascii: u64,
    /// The bytes of a character after its first.
    pub continuation: u64,
}

impl Classes {
    #[inline]
    pub fn of(window: &[u8; WINDOW]) -> Self {
        let lanes = window.as_chunks().0;
        let lanes = [0, 1, 2, 3].map(|i| load(&lanes[i]));
        Self {
            letter: bitmap(lanes, |v| within(v | splat(0x20), b'a', b'z')),
            digit: bitmap(lanes, |v| within(v, b'0', b'9')),
            space: bitmap(lanes, |v| v.simd_eq(splat(b' '))),
            tab: bitmap(lanes, |v| v.simd_eq(splat(b'\t'))),
            newline: bitmap(lanes, |v| v.simd_eq(splat(b'\n'))),
            apostrophe: bitmap(lanes, |v| v.simd_eq(splat(b'\''))),
            graphic: bitmap(lanes, |v| v.simd_gt(splat(b' '))),
            non_ascii: bitmap(lanes, |v| v),
            continuation: bitmap(lanes, |v| splat(0xC0).simd_gt(v)),
        }
    }
}

/// The number of leading bytes that are printable ASCII, tabs or line feeds.
#[inline]
pub fn plain_prefix(bytes: &[u8]) -> usize {
    let (lanes, tail) = bytes.as_chunks();
    for (index, lane) in lanes.iter().enumerate() {
        let v = load(lane);
        let plain = (within(v, b' ', b'~') | within(v, b'\t', b'\n')).to_bitmask();
        if plain != 0xFFFF {
            return index * 16 + plain.trailing_ones() as usize;
        }
    }
    let plain = tail.iter().take_while(|byte| matches!(byte, b' '..=b'~' | b'\t' | b'\n'));
    lanes.len() * 16 + plain.count()
}

/// The positions of the set bits, lowest first.
#[inline]
pub fn positions(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

#[inline]
fn bitmap(lanes: [i8x16; 4], test: impl Fn(i8x16) -> i8x16) -> u64 {
    lanes.into_iter().rev().fold(0, |bits, lane| bits << 16 | u64::from(test(lane).to_bitmask()))
}

/// Moves `low` to the smallest signed value, so that one comparison checks both ends.
#[inline]
fn within(v: i8x16, low: u8, high: u8) -> i8x16 {
    splat(0x81 + (high - low)).simd_gt(v + splat(0x80 - low))
}

#[inline]
fn load(bytes: &[u8; 16]) -> i8x16 {
    bytes.map(u8::cast_signed).into()
}

#[inline]
fn splat(byte: u8) -> i8x16 {
    i8x16::splat(byte.cast_signed())
}
