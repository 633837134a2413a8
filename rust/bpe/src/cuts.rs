//! The vectorised splitter: cuts text into chunks that can be counted on their own.
//!
//! A cut is made only where a few bytes of context prove that a piece ends. Most chunks are one
//! piece. Where the proof would need more (contractions, marks, indentation, rare digits and
//! spaces) the chunk holds several, and `pieces` splits it the first time that it is seen.

use crate::Encoding;
use crate::layout::class::{CASELESS, LOWER, MARK, NUMBER, SYMBOL, UPPER};
use crate::simd::Simd;
use crate::tables::class_of;

/// Bytes of text that are cut at a time.
pub const BATCH: usize = 64 * STRIDE;
/// A 64-byte window decides on `STRIDE` positions, after `BEHIND` bytes and before one byte.
const STRIDE: usize = 59;
const BEHIND: usize = 4;
/// Every offset into a batch is below this power of two, so masking it replaces a bounds check.
const SPAN: usize = 4096;

/// A padded copy of some text, and where to cut it.
pub struct Batch {
    bytes: [u8; SPAN + 64],
    cuts: [u16; SPAN + 64],
}

impl Batch {
    pub fn new() -> Self {
        // The padding in front is newlines, after which a piece starts as it does after nothing.
        Self { bytes: [b'\n'; SPAN + 64], cuts: [0; SPAN + 64] }
    }

    /// Cuts the front of `text`, which starts where a piece does. Returns the number of chunks,
    /// which is zero if the first `BATCH` bytes have no cut.
    #[inline(always)]
    pub fn cut(&mut self, simd: impl Simd, encoding: Encoding, text: &str) -> usize {
        let size = (0..=text.len().min(BATCH)).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
        self.bytes[BEHIND..][..size].copy_from_slice(&text.as_bytes()[..size]);
        // Blanks behind the text suggest no cut inside it.
        self.bytes[BEHIND + size..][..64].fill(b' ');

        let mut found = 0;
        let mut known = 1 << BEHIND;
        for base in (0..size).step_by(STRIDE) {
            let window = Window::new(simd, encoding, &self.bytes[base % SPAN..], text, base);
            let cuts = window.cuts(encoding, known);
            known = (cuts & DECIDED) >> STRIDE;
            let cuts = cuts >> BEHIND & ((1 << (size - base).min(STRIDE)) - 1);
            let out = self.cuts[found % SPAN..].first_chunk_mut().expect("padded");
            simd.positions(cuts, base as u16, out);
            found += cuts.count_ones() as usize;
        }
        if size < text.len() {
            return found - 1;
        }
        self.cuts[found] = size as u16;
        found
    }

    /// Where a chunk starts, which is where the one before it ends.
    #[inline(always)]
    pub fn start(&self, chunk: usize) -> usize {
        usize::from(self.cuts[chunk])
    }

    /// The starts of `chunks` chunks, and the end of the last.
    #[inline(always)]
    pub fn bounds(&self, chunks: usize) -> &[u16] {
        &self.cuts[..=chunks]
    }

    #[inline(always)]
    pub fn bytes_at(&self, start: usize) -> &[u8; 16] {
        self.bytes[BEHIND + start % SPAN..].first_chunk().expect("padded")
    }
}

const DECIDED: u64 = ((1 << STRIDE) - 1) << BEHIND;

/// Classes as bit masks, with every byte of a character marked. A character that is in none of
/// them, being rare or partly outside the window, only ever prevents cuts.
struct Window {
    upper: u64,
    lower: u64,
    letter: u64,
    digit: u64,
    number: u64,
    symbol: u64,
    newline: u64,
    /// ASCII whitespace other than newlines.
    blank: u64,
    /// Anything but whitespace.
    solid: u64,
    space: u64,
    apostrophe: u64,
    slash: u64,
    /// Bytes after the first of a character.
    inner: u64,
}

impl Window {
    /// `bytes` starts `BEHIND` bytes before `text[base]`.
    #[inline(always)]
    fn new(simd: impl Simd, encoding: Encoding, bytes: &[u8], text: &str, base: usize) -> Self {
        let ascii = simd.classify(bytes.first_chunk().expect("padded"));
        let solid = !(ascii.whitespace | ascii.non_ascii);
        let letter = ascii.upper | ascii.lower;
        let mut window = Self {
            upper: ascii.upper,
            lower: ascii.lower,
            letter,
            digit: ascii.digit,
            number: ascii.digit,
            symbol: solid & !(letter | ascii.digit),
            newline: ascii.newline,
            blank: ascii.whitespace & !ascii.newline,
            solid,
            space: ascii.space,
            apostrophe: ascii.apostrophe,
            slash: ascii.slash,
            inner: 0,
        };
        if ascii.non_ascii != 0 {
            window.add_non_ascii(encoding, ascii.non_ascii, text, base);
        }
        window
    }

    #[inline(always)]
    fn add_non_ascii(&mut self, encoding: Encoding, mut left: u64, text: &str, base: usize) {
        let mut masks = [0; 8];
        while left != 0 {
            let at = left.trailing_zeros();
            let rest = text.get(base + at as usize - BEHIND..);
            let Some(character) = rest.and_then(|rest| rest.chars().next()) else {
                left &= left - 1;
                continue;
            };
            let bits = ((1 << character.len_utf8()) - 1) << at;
            masks[class_of(character).trailing_zeros() as usize % 8] |= bits;
            self.inner |= bits & (bits - 1);
            left &= !bits;
        }
        let mask = |class: u8| masks[class.trailing_zeros() as usize];
        self.upper |= mask(UPPER);
        self.lower |= mask(LOWER);
        self.letter |= mask(UPPER) | mask(LOWER) | mask(CASELESS);
        self.number |= mask(NUMBER);
        self.symbol |= mask(SYMBOL);
        // In o200k_base a mark is a letter or a symbol, depending on text far before it.
        if encoding == Encoding::Cl100k {
            self.symbol |= mask(MARK);
        }
        self.solid |= self.letter | self.number | self.symbol | mask(MARK);
    }

    /// The bytes that surely start a piece. `known` has those that are settled already.
    #[inline(always)]
    fn cuts(&self, encoding: Encoding, known: u64) -> u64 {
        let Self { upper, lower, letter, digit, number, symbol, newline, blank, solid, .. } = *self;
        let after = |mask: u64| mask << 1;
        let o200k = if encoding == Encoding::O200k { u64::MAX } else { 0 };
        // In o200k_base, contractions stay with their word and slashes trail symbols' newlines.
        let (apostrophe, slash) = (self.apostrophe & o200k, self.slash & o200k);

        // A run of blanks starts a piece, and so does its last blank if something follows.
        let mut cuts = blank & (after(solid) | solid >> 1);
        cuts |= after(newline) & solid & !slash;
        cuts |= after(letter) & (newline | symbol & !apostrophe);
        cuts |= after(lower & !after(apostrophe)) & upper & o200k;
        cuts |= after(blank & !self.space) & symbol;
        cuts |= after(number) & (newline | solid & !number);
        cuts |= number & after(blank | solid & !number);

        // A lone symbol goes with the word after it, unless a symbol or a space took it already.
        let surely_inside_run = symbol & !(slash & (after(newline | slash) | 1));
        let mut taken = symbol & !self.inner & after(surely_inside_run | self.space);
        if self.inner != 0 {
            for _ in 0..3 {
                taken |= after(taken) & self.inner;
            }
        }
        cuts |= after(taken) & letter;
        cuts = cuts & DECIDED | known;

        // Digits go in threes.
        let fourth_digit = digit & digit << 1 & digit << 2 & digit << 3;
        let mut groups = cuts << 3 & fourth_digit;
        while groups != 0 {
            cuts |= groups;
            groups = groups << 3 & fourth_digit;
        }
        cuts
    }
}
