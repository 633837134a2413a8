//! The vocabularies that ship in the wheel.

use tokenweir_bpe::Encoding;
use tokenweir_claude::Family;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vocabulary {
    OpenAi(Encoding),
    Claude(Family),
}

impl Vocabulary {
    pub const NAMED: [(&'static str, Self); 4] = [
        ("o200k_base", Self::OpenAi(Encoding::O200k)),
        ("cl100k_base", Self::OpenAi(Encoding::Cl100k)),
        ("claude-v3", Self::Claude(Family::V3)),
        ("claude-v4.7", Self::Claude(Family::V47)),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMED.iter().find(|(known, _)| *known == name).map(|&(_, vocabulary)| vocabulary)
    }

    pub fn count(self, text: &str) -> usize {
        match self {
            Self::OpenAi(encoding) => tokenweir_bpe::count(encoding, text),
            Self::Claude(family) => tokenweir_claude::count(family, text),
        }
    }
}
