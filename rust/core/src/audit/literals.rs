//! Literals: text that a model is unlikely to write unless it has it in view.
//!
//! These rules are deliberately not those of `salient`, by which stubs and digests choose what to
//! keep. A measure that shared them could not find fault with them.

use xxhash_rust::xxh3::xxh3_64;

use crate::identity::pair;
use crate::json::Json;
use crate::message::Content;
use crate::purpose::with_arguments;

/// As long as a short commit hash.
const SHORTEST_NAME: usize = 7;
const SHORTEST_LINE: usize = 30;
const FEWEST_WORDS: usize = 4;

/// Visits each piece of text in `content`. Of a call's arguments, only the values are text.
pub fn texts(content: &Content, visit: &mut dyn FnMut(&str)) {
    match content {
        Content::Call(call) => with_arguments(call, |arguments| strings(arguments, visit)),
        Content::Reasoning { text, .. } => visit(text),
        _ => visit(&content.readable()),
    }
}

pub fn strings(json: Json, visit: &mut dyn FnMut(&str)) {
    match json {
        Json::Text(text) => visit(text),
        Json::Int(number) => visit(itoa::Buffer::new().format(number)),
        Json::List(items) => items.iter().for_each(|&item| strings(item, visit)),
        Json::Map(entries) => entries.iter().for_each(|&(_, value)| strings(value, visit)),
        _ => {}
    }
}

/// Visits a hash of each name, and of the words of each long line.
///
/// Numbers, punctuation and indentation are no part of a line, so a numbered listing, a patch and
/// JSON text all give the lines of the file.
pub fn scan(text: &str, mut visit: impl FnMut(u64)) {
    let mut line = Line::default();
    let (mut start, mut is_escape) = (0, false);
    for (at, character) in text.char_indices().chain([(text.len(), '\n')]) {
        let is_escaped = std::mem::replace(&mut is_escape, character == '\\');
        let is_control = is_escaped && matches!(character, 'n' | 'r' | 't');
        if !is_control && (character.is_alphanumeric() || character == '_') {
            continue;
        }
        if start < at {
            let word = &text.as_bytes()[start..at];
            let hash = xxh3_64(word);
            if is_name(word) {
                visit(hash);
            }
            line.add(word, hash);
        }
        start = at + character.len_utf8();
        if character == '\n' || (is_control && character == 'n') {
            std::mem::take(&mut line).literal().map(&mut visit);
        }
    }
}

/// A long word of ASCII that no dictionary has: an identifier, an id or a long number.
fn is_name(word: &[u8]) -> bool {
    let is_odd = |pair: &[u8]| {
        !pair[1].is_ascii_alphabetic() || (pair[0].is_ascii_lowercase() && pair[1] < b'a')
    };
    // A round number or a rule of underscores is written from habit.
    let is_filler = || word[2..].iter().all(|byte| matches!(byte, b'0' | b'_'));
    word.len() >= SHORTEST_NAME && word.is_ascii() && word.windows(2).any(is_odd) && !is_filler()
}

#[derive(Default)]
struct Line {
    hash: u64,
    bytes: usize,
    words: usize,
}

impl Line {
    fn add(&mut self, word: &[u8], hash: u64) {
        if !word.iter().all(u8::is_ascii_digit) {
            self.hash = pair(self.hash, hash);
            self.bytes += word.len() + 1;
            // Some scripts put no space between words, which take about two characters there.
            self.words += if word.is_ascii() { 1 } else { 1 + word.len() / 12 };
        }
    }

    fn literal(self) -> Option<u64> {
        (self.words >= FEWEST_WORDS && self.bytes > SHORTEST_LINE).then_some(self.hash)
    }
}

#[cfg(test)]
mod tests {
    fn found(text: &str) -> Vec<u64> {
        let mut all = Vec::new();
        super::scan(text, |literal| all.push(literal));
        all
    }

    #[test]
    fn names_are_what_no_dictionary_has() {
        for name in ["parse_config", "readFile", "a056bc8", "#W2378156", "1656367028"] {
            assert_eq!(found(name).len(), 1, "{name}");
        }
        for word in ["Configuration", "WARNINGS", "x_1", "120000000", "________", "größer"] {
            assert!(found(word).is_empty(), "{word}");
        }
    }

    #[test]
    fn a_line_is_the_same_in_a_listing_a_patch_and_json() {
        let plain = found("\treturn total(items) + shipping(order, rates)");
        assert_eq!(plain.len(), 1);
        assert_eq!(found("   12→  return total(items) + shipping(order, rates)\n"), plain);
        assert_eq!(found(r#""@@\n-\treturn total(items) + shipping(order, rates)\r\n""#), plain);
        assert!(found("return total(items)").is_empty());
        assert_eq!(found("订单已经发货了请在三天之内确认收货").len(), 1);
    }
}
