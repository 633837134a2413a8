//! The vectorised splitter: finds where text divides into chunks that can be counted on their own.
//!
//! A cut is made only where a few bytes of context prove that no token crosses it, and that each
//! side splits alone as it does in place. Most chunks are one piece. Where the proof would need more
//! (contractions, marks, indentation, rare digits and spaces) the chunk holds several, and `pieces`
//! splits it the first time that it is seen.

use crate::layout::Encoding;
use crate::layout::class::{CASELESS, LOWER, MARK, NUMBER, SYMBOL, UPPER};
use crate::simd::{ByteClasses, Simd};
use crate::tables::Vocabulary;
use crate::unicode::class_of_point;

/// A 64-byte window decides on `STRIDE` positions, after `BEHIND` bytes and before one byte.
pub const STRIDE: usize = 59;
pub const BEHIND: usize = 4;
const DECIDED: u64 = ((1 << STRIDE) - 1) << BEHIND;

/// A window, and room to read two characters from its last byte.
type Window = [u8; 64 + 8];

#[inline(always)]
fn after(mask: u64) -> u64 {
    mask << 1
}

/// Walks over windows that are `STRIDE` bytes apart. Every mask has one bit a byte of the window.
pub struct Cutter<'a> {
    vocabulary: &'a Vocabulary,
    /// All ones for the rules that only `o200k_base` has, or else zero.
    o200k: u64,
    /// Cuts that are settled already.
    known: u64,
    /// Caseless letters and marks that continue a word's small letters.
    after_lower: u64,
}

impl<'a> Cutter<'a> {
    pub fn new(vocabulary: &'a Vocabulary) -> Self {
        let o200k = if vocabulary.encoding == Encoding::O200k { u64::MAX } else { 0 };
        Self { vocabulary, o200k, known: 1 << BEHIND, after_lower: 0 }
    }

    /// The cuts among the `STRIDE` bytes from `window[BEHIND]` on.
    #[inline(always)]
    pub fn next(&mut self, simd: impl Simd, window: &Window) -> u64 {
        let ascii = simd.classify(window.first_chunk().expect("a window has 64 bytes"));
        let cuts = if ascii.non_ascii == 0 {
            self.after_lower = 0;
            self.between_pieces(&ascii, &NonAscii::default())
        } else {
            let other = NonAscii::classify(simd, self.vocabulary, window, ascii.non_ascii);
            self.between_pieces(&ascii, &other) | self.inside_words(&ascii, &other)
        };
        let cuts = with_digit_groups(cuts & DECIDED | self.known, ascii.digit) & DECIDED;
        self.known = cuts >> STRIDE;
        cuts >> BEHIND
    }

    /// Every rule asks for classes to be present, so a character in none only prevents cuts.
    #[inline(always)]
    fn between_pieces(&self, ascii: &ByteClasses, other: &NonAscii) -> u64 {
        let &ByteClasses { newline, space, .. } = ascii;
        let (upper, lower) = (ascii.upper | other.upper, ascii.lower | other.lower);
        let letter = upper | lower | other.caseless;
        let number = ascii.digit | other.number;
        let blank = ascii.whitespace & !newline;
        let ascii_symbol = !(ascii.whitespace | ascii.non_ascii | letter | number);
        // In o200k_base a mark is a letter or a symbol, depending on text far before it.
        let symbol = ascii_symbol | other.symbol | other.mark & !self.o200k;
        let solid = letter | number | symbol | other.mark;
        // In o200k_base, contractions stay with their word and slashes trail symbols' newlines.
        let (apostrophe, slash) = (ascii.apostrophe & self.o200k, ascii.slash & self.o200k);

        // A run of blanks starts a piece, and so does its last blank if something follows.
        let mut cuts = blank & (after(solid) | solid >> 1);
        cuts |= after(blank & !space) & symbol;
        cuts |= after(newline) & solid & !slash;
        cuts |= after(letter) & (newline | symbol & !apostrophe);
        cuts |= after(lower & !after(apostrophe)) & upper & self.o200k;
        cuts |= after(number) & (newline | solid & !number);
        cuts |= after(blank | solid & !number) & number;

        // A lone symbol goes with the word after it, unless a symbol or a space took it already.
        let may_trail = slash & (after(newline | slash) | 1);
        let mut taken = symbol & !other.inner & after(symbol & !may_trail | space);
        for _ in 0..3 {
            taken |= after(taken) & other.inner;
        }
        cuts | after(taken) & letter
    }

    /// Scripts without spaces have long words that seldom recur. Their parts between characters
    /// that no token joins are short, and do recur.
    #[inline(always)]
    fn inside_words(&mut self, ascii: &ByteClasses, other: &NonAscii) -> u64 {
        // Once a word has a small letter, a capital ends it. A part alone would not know that.
        let run = other.caseless | other.mark | self.after_lower;
        let seeds = after(ascii.lower | other.lower) & run | self.after_lower;
        let after_lower = (run.wrapping_add(seeds) ^ run | seeds) & run & self.o200k;
        self.after_lower = after_lower >> STRIDE;
        other.unjoined & after(other.caseless | other.symbol) & other.caseless & !after_lower
    }
}

/// Digits go in threes, counted from a cut.
#[inline(always)]
fn with_digit_groups(mut cuts: u64, digit: u64) -> u64 {
    let fourth_digit = digit & digit << 1 & digit << 2 & digit << 3;
    let mut groups = cuts << 3 & fourth_digit;
    while groups != 0 {
        cuts |= groups;
        groups = groups << 3 & fourth_digit;
    }
    cuts
}

/// Every byte of each character beyond ASCII that starts in the window.
#[derive(Default)]
struct NonAscii {
    upper: u64,
    lower: u64,
    caseless: u64,
    mark: u64,
    number: u64,
    symbol: u64,
    /// Bytes after the first of a character.
    inner: u64,
    /// First bytes of the characters that no token joins to the one before.
    unjoined: u64,
}

impl NonAscii {
    #[inline(always)]
    fn classify(simd: impl Simd, vocabulary: &Vocabulary, window: &Window, non_ascii: u64) -> Self {
        let bytes = window.first_chunk().expect("a window has 64 bytes");
        let leads = simd.within(bytes, 0xC0, 0xFF);
        let three_bytes = simd.within(bytes, 0xE0, 0xEF);

        let mut masks = [0; 8];
        for at in set_bits(leads) {
            let (point, len) = decode(window[at..].first_chunk().expect("padded"));
            masks[class_of_point(point).trailing_zeros() as usize % 8] |= ((1 << len) - 1) << at;
        }
        let mut unjoined = 0;
        for at in set_bits(three_bytes & three_bytes >> 3) {
            let pair = window[at..].first_chunk().expect("padded");
            unjoined |= u64::from(!vocabulary.may_join(*pair)) << 3 << at;
        }

        let mask = |class: u8| masks[class.trailing_zeros() as usize];
        Self {
            upper: mask(UPPER),
            lower: mask(LOWER),
            caseless: mask(CASELESS),
            mark: mask(MARK),
            number: mask(NUMBER),
            symbol: mask(SYMBOL),
            inner: non_ascii & !leads,
            unjoined,
        }
    }
}

#[inline(always)]
fn set_bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let at = (mask != 0).then_some(mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        at
    })
}

/// The code point and the length of the character beyond ASCII at the front of `bytes`.
#[inline(always)]
fn decode(bytes: &[u8; 4]) -> (usize, u32) {
    let bits = |index: usize| usize::from(bytes[index] & 0x3F);
    match bytes[0] {
        ..0xE0 => ((bits(0) & 0x1F) << 6 | bits(1), 2),
        0xE0..0xF0 => ((bits(0) & 0x0F) << 12 | bits(1) << 6 | bits(2), 3),
        0xF0.. => ((bits(0) & 0x07) << 18 | bits(1) << 12 | bits(2) << 6 | bits(3), 4),
    }
}
