//! Shared by the tests and the fuzz target.

use tiktoken_rs::{cl100k_base_singleton, o200k_base_singleton};
use tokenweir_bpe::{Encoding, count_with_each_splitter};

/// Something of every class that the patterns tell apart, in each width of UTF-8, and parts of
/// tokens that cross from one class to another.
#[rustfmt::skip]
pub const ATOMS: &[&str] = &[
    "a", "e", "l", "r", "s", "t", "v", "A", "E", "L", "R", "S", "V", "the", "The", "APP",
    "0", "1", "9", "²", "٣", "３", "𝟘",
    " ", "    ", "\t", "\n", "\r", "\r\n", "\x0b", "\u{85}", "\u{a0}", "\u{2028}", "\u{3000}",
    "'", "'s", "'ll", "'RE", "/", "//", ".", ";", "{", "-", "=", "_", "\0", "\x1c",
    "é", "É", "ſ", "ǅ", "ʰ", "ế", "Ａ", "𐐀", "𐐨", "𠀀",
    "中", "国", "的", "龘", "亚洲", "AV", "天天中彩票", "の", "ー", "한", "ก", "क",
    "\u{301}", "\u{e31}", "\u{93e}", "\u{fe0f}", "\u{e0100}",
    "·", "→", "─", "。", "，", "’", "😀", "\u{fffd}", "<|endoftext|>",
];

pub fn assert_exact(text: &str) {
    for (encoding, tiktoken) in
        [(Encoding::O200k, o200k_base_singleton()), (Encoding::Cl100k, cl100k_base_singleton())]
    {
        let expected = tiktoken.encode_ordinary(text).len();
        let counts = count_with_each_splitter(encoding, text);
        assert!(
            counts.iter().all(|&count| count == expected),
            "{encoding:?} counts {text:?} as {counts:?}, not {expected}"
        );
    }
}
