//! Token counts for OpenAI's vocabularies.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    O200k,
    Cl100k,
}

/// The length of tiktoken's `encode_ordinary(text)`.
pub fn count(encoding: Encoding, text: &str) -> usize {
    match encoding {
        Encoding::O200k => bpe_openai::o200k_base().count(text),
        Encoding::Cl100k => bpe_openai::cl100k_base().count(text),
    }
}
