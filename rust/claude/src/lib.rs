//! Token counts for Claude's vocabularies, scaled from `o200k_base`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Claude 3 to 4.6.
    V3,
    /// Claude 4.7 and later.
    V47,
}

/// Tokens of bare text, without a message frame.
pub fn count(family: Family, text: &str) -> usize {
    let percent = if family == Family::V3 { 120 } else { 150 };
    (tokenweir_bpe::count(tokenweir_bpe::Encoding::O200k, text) * percent).div_ceil(100)
}
