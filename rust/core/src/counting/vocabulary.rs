//! What counts bare text: the vocabularies that ship in the wheel, or a host's own tokenizer.

use std::cell::OnceCell;

use tokenweir_bpe::Encoding;
use tokenweir_claude::Family;

use super::framing::Framing;
use crate::error::Result;
use crate::formats::Meter;

pub trait Tokenizer: Send + Sync {
    fn tokens(&self, text: &str) -> Result<usize>;
}

impl Tokenizer for Vocabulary {
    fn tokens(&self, text: &str) -> Result<usize> {
        Ok(self.count(text))
    }
}

/// Runs `work` with a meter that cannot fail. The tokenizer's first error wins afterwards.
pub fn with_meter<T>(
    tokenizer: &dyn Tokenizer,
    framing: &'static Framing,
    work: impl FnOnce(Meter) -> T,
) -> Result<T> {
    let failure = OnceCell::new();
    let count = |text: &str| match failure.get() {
        None if !text.is_empty() => tokenizer.tokens(text).map_err(|e| failure.set(e)).unwrap_or(0),
        _ => 0,
    };
    let done = work(Meter { count: &count, framing });
    failure.into_inner().map_or(Ok(done), Err)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vocabulary {
    OpenAi(Encoding),
    Claude(Family),
    /// An estimate: Gemini's own vocabulary does not ship.
    Gemini,
}

impl Vocabulary {
    pub const NAMED: [(&'static str, Self); 5] = [
        ("o200k_base", Self::OpenAi(Encoding::O200k)),
        ("cl100k_base", Self::OpenAi(Encoding::Cl100k)),
        ("claude-v3", Self::Claude(Family::V3)),
        ("claude-v4.7", Self::Claude(Family::V47)),
        ("gemini-estimate", Self::Gemini),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMED.iter().find(|(known, _)| *known == name).map(|&(_, vocabulary)| vocabulary)
    }

    pub fn count(self, text: &str) -> usize {
        match self {
            Self::OpenAi(encoding) => tokenweir_bpe::count(encoding, text),
            Self::Claude(family) => tokenweir_claude::count(family, text),
            Self::Gemini => tokenweir_bpe::count(Encoding::O200k, text) + gemini_splits(text),
        }
    }
}

/// The tokens that Gemini spends beyond `o200k_base`, because it keeps apart what that joins:
/// digits, a mark and the line end after it, and most of the time a mark and the word after it.
fn gemini_splits(text: &str) -> usize {
    let (mut splits, mut joined_words, mut digits) = (0, 0, 0);
    let [mut earlier, mut last] = [b' '; 2];
    for byte in text.bytes() {
        digits = if byte.is_ascii_digit() { digits % 3 + 1 } else { 0 };
        let after_mark = last.is_ascii_punctuation();
        splits += usize::from(digits > 1 || (byte == b'\n' && (after_mark || last == b' ')));
        joined_words += usize::from(
            after_mark && byte.is_ascii_alphabetic() && earlier.is_ascii_alphanumeric(),
        );
        [earlier, last] = [last, byte];
    }
    splits + joined_words * 3 / 4
}
