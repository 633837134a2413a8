//! Splits normalised text into runs, a window at a time, and adds up their tokens.
//!
//! No piece spans two runs, so each is priced alone. There are four kinds:
//!
//! - ASCII digits, at three to a token;
//! - repeats of a space, tab or line feed, of which up to 16 are one token. A single space between
//!   two markers is free;
//! - words, which always have a marker on each side;
//! - symbols, meaning all the rest. They take a marker only beside a space.
//!
//! Most digits, whitespace and lone symbols are counted straight from the bitmaps. The other runs
//! are the chunks, which are looked up.

use crate::bitmap::{Classes, WINDOW, positions};
use crate::characters::{closes, is, opens};
use crate::format::traits::WORD;
use crate::pieces::PieceCounter;

/// The rules look one byte back and two ahead, so windows overlap by three.
const STRIDE: usize = WINDOW - 3;
const OWNED: u64 = ((1 << STRIDE) - 1) << 1;

/// Zeros after the text, so that a window or a cache key can be read at any position.
pub const PADDING: &str = match str::from_utf8(&[0; WINDOW]) {
    Ok(zeros) => zeros,
    Err(_) => unreachable!(),
};

/// Put before a message, whose frame ends like a word and a space.
pub const AFTER_WORD: &str = "a ";

const DIGITS_PER_TOKEN: usize = 3;
const BLANKS_PER_TOKEN: usize = 16;

/// Chunks are looked up in batches, so that their memory reads overlap.
const BATCH: usize = 256;

pub struct Scanner {
    pieces: PieceCounter,
    firsts: Positions,
    lasts: Positions,
}

impl Scanner {
    pub fn new(pieces: PieceCounter) -> Self {
        Self { pieces, firsts: Positions::new(), lasts: Positions::new() }
    }

    /// `text` is one ASCII byte of context, which is not counted, the content, and `PADDING`.
    pub fn count(&mut self, text: &str) -> usize {
        let mut tokens = 0;
        for at in (0..text.len() - PADDING.len() - 1).step_by(STRIDE) {
            tokens += self.window(text, at);
            if self.lasts.len >= BATCH {
                tokens += self.price_chunks(text);
            }
        }
        tokens + self.price_chunks(text)
    }

    /// Queues the window's chunks, and returns the tokens of everything else in it.
    #[inline]
    fn window(&mut self, text: &str, at: usize) -> usize {
        let bytes = text.as_bytes()[at..].first_chunk().expect("the text is padded");
        let classes = Classes::of(bytes);
        let Classes { digit, space, tab, newline, apostrophe, graphic, non_ascii, .. } = classes;
        let Roles { word, mut opening, closing } = Roles::of(&classes, text, at);
        let mut symbol = (graphic | non_ascii) & !word & !digit;
        let mut word_first = first_of(word);

        // An apostrophe that leads into a word leaves the space before it alone.
        let quote = apostrophe & word >> 1;
        opening &= !quote;
        // In a contraction it joins the word's chunk.
        for bit in positions(quote & !((symbol & !non_ascii) << 1)) {
            if is_contraction(text, at + bit) {
                word_first ^= 0b11 << bit;
                symbol ^= 1 << bit;
            }
        }
        let free_space = space & closing << 1 & opening >> 1;
        // A chunk of symbols takes in the spaces that stand for its markers.
        let open_space = space & (opening & symbol) >> 1;
        let close_space = space & (closing & symbol) << 1 & !(space >> 1);
        let symbol_first = first_of(symbol) & !(open_space << 1);
        let symbol_last = last_of(symbol) & !(close_space >> 1);
        let lone = symbol_first & symbol_last;
        self.firsts.push(at, (word_first | symbol_first & !lone | open_space) & OWNED);
        self.lasts.push(at, (last_of(word) | symbol_last & !lone | close_space) & OWNED);

        let blank_first = first_of(space) | first_of(tab) | first_of(newline);
        let single = (lone | first_of(digit) | blank_first & !free_space) & OWNED;
        let mut tokens = single.count_ones() as usize;

        let blank_repeat = (space | tab | newline) & !blank_first;
        let lengthy = first_of(digit) & followed_by::<DIGITS_PER_TOKEN>(digit)
            | blank_first & followed_by::<BLANKS_PER_TOKEN>(blank_repeat);
        for bit in positions(lengthy & OWNED) {
            tokens += self.long_run(&text.as_bytes()[at + bit..]) - 1;
        }
        tokens
    }

    /// The tokens of the digits or whitespace that `rest` starts with.
    fn long_run(&mut self, rest: &[u8]) -> usize {
        let first = rest[0];
        if first.is_ascii_digit() {
            let digits = rest.iter().take_while(|byte| byte.is_ascii_digit());
            return digits.count().div_ceil(DIGITS_PER_TOKEN);
        }
        let length = rest.iter().take_while(|&&byte| byte == first).count();
        if first == b'\n' {
            self.pieces.unmarked(&rest[..length])
        } else {
            length.div_ceil(BLANKS_PER_TOKEN)
        }
    }

    fn price_chunks(&mut self, text: &str) -> usize {
        let Self { pieces, firsts, lasts } = self;
        let spans = firsts.items.iter().zip(&lasts.items[..lasts.len]);
        let tokens = spans.map(|(&first, &last)| pieces.chunk(text, first..last + 1)).sum();
        // Chunks whose end is not yet in sight stay queued.
        firsts.items.copy_within(lasts.len..firsts.len, 0);
        firsts.len -= lasts.len;
        lasts.len = 0;
        tokens
    }
}

/// Whether the apostrophe at `at` opens the word after it in place of a marker.
fn is_contraction(text: &str, at: usize) -> bool {
    let suffix = match text.as_bytes()[at + 1..] {
        [b's' | b't' | b'd' | b'm', ..] => 1,
        [b'l', b'l', ..] | [b'r' | b'v', b'e', ..] => 2,
        _ => return false,
    };
    !text[at + 1 + suffix..].starts_with(|c| is(c, WORD)) && !closes(&text[..at])
}

/// The bytes of words, and those at which a run would take a marker from a space beside it.
struct Roles {
    word: u64,
    opening: u64,
    closing: u64,
}

impl Roles {
    #[inline]
    fn of(classes: &Classes, text: &str, at: usize) -> Self {
        let marked = classes.graphic & !classes.digit;
        let mut roles = Self { word: classes.letter, opening: marked, closing: marked };
        if classes.non_ascii != 0 {
            roles.add_non_ascii(classes, text, at);
        }
        roles
    }

    fn add_non_ascii(&mut self, classes: &Classes, text: &str, at: usize) {
        let continuation = classes.continuation;
        let is_letter = |start: usize| u64::from(text[start..].starts_with(|c| is(c, WORD)));
        if continuation & 1 != 0 {
            self.word |= (0..at).rfind(|&start| text.is_char_boundary(start)).map_or(0, is_letter);
        }
        for bit in positions(classes.non_ascii & !continuation) {
            self.word |= is_letter(at + bit) << bit;
        }
        // A letter has up to three bytes.
        self.word |= self.word << 1 & continuation;
        self.word |= self.word << 1 & continuation;
        self.opening |= self.word;
        self.closing |= self.word;
        let symbol = classes.non_ascii & !self.word;
        for bit in positions(symbol & classes.space << 1) {
            // The frame's marker is there whatever follows it.
            let framed = &text[..at + bit] == AFTER_WORD;
            self.opening |= u64::from(framed || opens(&text[at + bit..])) << bit;
        }
        for bit in positions(symbol & classes.space >> 1) {
            self.closing |= u64::from(closes(&text[..=at + bit])) << bit;
        }
    }
}

#[inline]
fn first_of(run: u64) -> u64 {
    run & !(run << 1)
}

#[inline]
fn last_of(run: u64) -> u64 {
    run & !(run >> 1)
}

/// The positions that `N` set bits follow, taking those past the window to be set.
#[inline]
fn followed_by<const N: usize>(bits: u64) -> u64 {
    let (mut gaps, mut reach) = (!bits >> 1, 1);
    while reach < N {
        let step = reach.min(N - reach);
        gaps |= gaps >> step;
        reach += step;
    }
    !gaps
}

/// A queue of byte offsets, with room for a batch and one more window.
struct Positions {
    items: [usize; BATCH + 2 * WINDOW],
    len: usize,
}

impl Positions {
    fn new() -> Self {
        Self { items: [0; BATCH + 2 * WINDOW], len: 0 }
    }

    /// Writes whole groups, past the last bit if need be: a branch per bit would be mispredicted.
    #[inline]
    fn push(&mut self, at: usize, mut bits: u64) {
        let groups = self.items[self.len..][..WINDOW].as_chunks_mut::<16>().0;
        self.len += bits.count_ones() as usize;
        for group in groups {
            for item in group {
                *item = at + bits.trailing_zeros() as usize;
                bits &= bits.wrapping_sub(1);
            }
            if bits == 0 {
                break;
            }
        }
    }
}
