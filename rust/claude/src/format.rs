//! The layout of the tables, shared by the build script that writes them.

/// Markers, as bytes that UTF-8 never uses.
pub mod marker {
    /// Begins a word, or symbols that follow a space.
    pub const OPEN: u8 = 0xF8;
    /// Ends a word, or symbols that come before a single space.
    pub const CLOSE: u8 = 0xF9;
    /// The next word was capitalised.
    pub const SHIFT: u8 = 0xFA;
    /// The next word was all capitals.
    pub const CAPS: u8 = 0xFB;
}

/// Bits of the byte that describes a character.
pub mod traits {
    /// Part of a word: a letter other than an ideograph, or an alphabetic mark.
    pub const WORD: u8 = 1;
    /// Like punctuation: takes a marker beside a space, and no contraction after it.
    pub const MARKED: u8 = 1 << 1;
    /// A capital that has a small form.
    pub const UPPER: u8 = 1 << 2;
    /// A title-case digraph, which has a small form but is no capital.
    pub const TITLE: u8 = 1 << 3;
    /// Has no case, yet may stand in a word of all capitals.
    pub const NEUTRAL: u8 = 1 << 4;
    /// A decimal digit, other than ASCII and Arabic ones.
    pub const DECIMAL: u8 = 1 << 5;
    /// A fraction, superscript or other numeral.
    pub const NUMERAL: u8 = 1 << 6;
    /// NFC may replace it, move it or join it to what comes before.
    pub const UNSTABLE: u8 = 1 << 7;
}

/// A trie is a double array of little-endian `u32` nodes, with the root first. A node's low byte
/// is the label that leads to it, and its child for `byte` is at `(node >> BASE_SHIFT) + byte`.
/// No two parents share a base, so a matching label proves the edge.
pub mod node {
    pub const ENDS_PIECE: u32 = 1 << 8;
    pub const BASE_SHIFT: u32 = 9;
    /// In bytes.
    pub const LONGEST_PIECE: usize = 128;
}
