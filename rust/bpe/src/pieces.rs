//! tiktoken's splitting patterns, matched a character at a time. No token crosses a piece's end.

use crate::layout::Encoding;
use crate::layout::class::{BLANK, CASELESS, LOWER, MARK, NEWLINE, NUMBER, SYMBOL, UPPER};
use crate::unicode::class_of;

const LETTER: u8 = UPPER | LOWER | CASELESS;
/// `[^\s\p{L}\p{N}]`.
const PUNCTUATION: u8 = SYMBOL | MARK;
/// The class of the end of the text.
const END: u8 = 0;

/// What is left of the text after its first piece.
pub fn after_piece(encoding: Encoding, text: &str) -> &str {
    let (first, tail) = next(text);
    let (second, _) = next(tail);
    match encoding {
        Encoding::O200k if first & (LETTER | MARK) != 0 => after_cased_word(text),
        Encoding::O200k if first & (SYMBOL | BLANK) != 0 && second & (LETTER | MARK) != 0 => {
            after_cased_word(tail)
        }
        Encoding::Cl100k if first & LETTER != 0 => skip(tail, LETTER),
        Encoding::Cl100k if first & (PUNCTUATION | BLANK) != 0 && second & LETTER != 0 => {
            after_contraction(text).unwrap_or_else(|| skip(tail, LETTER))
        }
        _ if first == NUMBER => skip_one(skip_one(tail, NUMBER), NUMBER),
        _ if first & PUNCTUATION != 0 || (text.starts_with(' ') && second & PUNCTUATION != 0) => {
            let trails = |c| matches!((c, encoding), ('\r' | '\n', _) | ('/', Encoding::O200k));
            skip(tail, PUNCTUATION).trim_start_matches(trails)
        }
        _ => after_whitespace(text),
    }
}

/// The class of the first character, and the text after it.
#[inline]
fn next(text: &str) -> (u8, &str) {
    let mut characters = text.chars();
    (characters.next().map_or(END, class_of), characters.as_str())
}

#[inline]
fn skip_one(text: &str, classes: u8) -> &str {
    let (class, tail) = next(text);
    if class & classes == 0 { text } else { tail }
}

#[inline]
fn skip(text: &str, classes: u8) -> &str {
    text.trim_start_matches(|character| class_of(character) & classes != 0)
}

/// Capitals, then small letters, then a contraction. Caseless letters and marks pass for either.
fn after_cased_word(text: &str) -> &str {
    let mut rest = skip(text, UPPER | CASELESS | MARK);
    if next(rest).0 == LOWER {
        rest = skip(rest, LOWER | CASELESS | MARK);
    } else {
        // The pattern prefers a word that ends in a small letter, so it gives capitals back.
        let word = text[..text.len() - rest.len()].trim_end_matches(|c| class_of(c) == UPPER);
        if !word.is_empty() {
            rest = &text[word.len()..];
        }
    }
    after_contraction(rest).unwrap_or(rest)
}

/// `(?i:'s|'t|'re|'ve|'m|'ll|'d)`, where the long s folds to `s`.
fn after_contraction(text: &str) -> Option<&str> {
    let mut characters = text.strip_prefix('\'')?.chars();
    let mut letter = || characters.next().map(|letter| letter.to_ascii_lowercase());
    let matches = match letter()? {
        's' | 'ſ' | 't' | 'm' | 'd' => true,
        'r' | 'v' => letter()? == 'e',
        'l' => letter()? == 'l',
        _ => false,
    };
    matches.then_some(characters.as_str())
}

/// Up to the last newline, or else all but the blank that goes with what follows.
///
/// `cl100k_base` keeps whitespace at the end of the text in one piece. Splitting it changes no
/// count, because no token has blanks after its last newline.
fn after_whitespace(text: &str) -> &str {
    let rest = skip(text, BLANK | NEWLINE);
    let run = &text[..text.len() - rest.len()];
    if let Some(newline) = run.bytes().rposition(|byte| matches!(byte, b'\r' | b'\n')) {
        return &text[newline + 1..];
    }
    match run.char_indices().next_back() {
        Some((last, _)) if last > 0 && !rest.is_empty() => &text[last..],
        _ => rest,
    }
}
