//! Token counts for Claude's vocabularies.
//!
//! Anthropic publishes no tokenizer. This is an unofficial reconstruction, by the method and with
//! the vocabularies of Sander Land's `ctok`. Text is normalised, its words are given markers for
//! their edges and case, and the count is the fewest pieces that spell the result.
//!
//! # The edges of the text
//!
//! Whitespace is never trimmed. The text is taken to be a whole message, whose frame touches it at
//! both ends.
//!
//! - **Start.** The frame ends in a marker that stands for a space. So one leading space is free,
//!   while two or more are counted in full. A word or punctuation takes the marker as it would
//!   after a space. Before a digit, ideograph, emoji, tab, line feed or opening apostrophe it is one
//!   more token. Text that is not empty but normalises to nothing costs that one token.
//! - **End.** The frame goes on with two line feeds, whose token also takes in the text's last
//!   ones: up to 28 are free for [`Family::V3`], and 14 for [`Family::V47`]. Trailing spaces and
//!   tabs are counted.
//!
//! Time and memory are linear in the text. Each thread keeps a cache of 1.25 MB for each family
//! that it counts.

mod bitmap;
mod cache;
mod characters;
mod format;
mod marking;
mod normalize;
mod pieces;
mod scan;
mod tiling;

use std::cell::Cell;

use normalize::normalize;
use pieces::PieceCounter;
use scan::{AFTER_WORD, PADDING, Scanner};

/// The most that a working buffer holds on to between calls.
const KEPT_BYTES: usize = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Claude 3 to 4.6.
    V3,
    /// Claude 4.7 and later.
    V47,
}

/// Tokens of bare text as a whole message, without those of the frame. The empty string has none.
pub fn count(family: Family, text: &str) -> usize {
    thread_local! {
        static COUNTERS: [Cell<Option<Box<Counter>>>; 2] = const { [Cell::new(None), Cell::new(None)] };
    }
    if text.is_empty() {
        return 0;
    }
    let cached = COUNTERS.try_with(|counters| {
        let slot = &counters[family as usize];
        let mut counter = slot.take().unwrap_or_else(|| Counter::new(family));
        let tokens = counter.count(text);
        slot.set(Some(counter));
        tokens
    });
    // A thread that is shutting down has no cache any more.
    cached.unwrap_or_else(|_| Counter::new(family).count(text))
}

struct Counter {
    family: Family,
    scanner: Scanner,
    buffer: String,
}

impl Counter {
    #[cold]
    fn new(family: Family) -> Box<Self> {
        Box::new(Self {
            family,
            scanner: Scanner::new(PieceCounter::new(family)),
            buffer: String::new(),
        })
    }

    /// Writes the edges out as text, so that the scanner needs no rules for them.
    fn count(&mut self, text: &str) -> usize {
        let buffer = &mut self.buffer;
        buffer.reserve(text.len() + 2 * PADDING.len());
        buffer.push_str(AFTER_WORD);
        let absorbed = text.strip_prefix(' ');
        normalize(self.family, absorbed.unwrap_or(text), buffer);
        if buffer[AFTER_WORD.len()..].starts_with(' ') {
            let neutral = if absorbed.is_some() { "\0 " } else { "\0\0" };
            buffer.replace_range(..AFTER_WORD.len(), neutral);
        }
        let shares_frame_token = buffer.ends_with('\n');
        if shares_frame_token {
            buffer.push_str("\n\n");
        }
        buffer.push_str(PADDING);
        let tokens = self.scanner.count(buffer) - usize::from(shares_frame_token);
        buffer.clear();
        buffer.shrink_to(KEPT_BYTES);
        tokens
    }
}

#[cfg(test)]
mod tests {
    use super::{Family, count};

    #[test]
    fn the_frame_touches_both_edges() {
        for (text, tokens) in [("the", 1), (" the", 1), ("123", 2), ("the\n", 1)] {
            assert_eq!(count(Family::V47, text), tokens, "{text:?}");
        }
    }
}
