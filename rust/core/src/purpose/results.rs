//! What a result's own text shows. It can earn the result keeping, and never says who wrote it.

use std::sync::LazyLock;

use super::words::{Sense, sense};
use crate::salient::{Phrases, head};

/// A host reports a person's decision within this many bytes of a result's start.
const OPENING: usize = 160;
/// People type less than this into a prompt for approval.
const LONGEST_TYPED: usize = 2000;

/// How hosts pass on, inside any result, what the user typed while the tool ran.
static INTERJECTION: LazyLock<Phrases> = LazyLock::new(|| {
    Phrases::new(&["he user sent ", "he user said", "<user_message>", "<feedback>"])
});

/// Any call may be refused, and the refusal then stands in place of its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signs {
    None,
    /// Sentences, too many to have been typed in place of a read's output.
    LongProse,
    ShortProse,
    /// It says that it holds a person's decision, or it opens as a skill does.
    Guidance,
}

impl Signs {
    pub fn is_guidance(text: &str) -> bool {
        let opening = head(text, OPENING);
        opening.starts_with("---\nname:")
            || opening.starts_with("<skill")
            || reports_decision(opening.trim_start().lines().next().unwrap_or_default())
            || INTERJECTION.first_in(text.as_bytes()).is_some()
    }

    pub fn of(text: &str) -> Self {
        if Self::is_guidance(text) {
            Self::Guidance
        } else if !is_prose(head(text, LONGEST_TYPED)) {
            Self::None
        } else if text.len() > LONGEST_TYPED {
            Self::LongProse
        } else {
            Self::ShortProse
        }
    }
}

fn reports_decision(line: &str) -> bool {
    // Source code and search hits name users too, but after a line number or inside a path.
    let is_listing = line.starts_with(|c: char| c.is_ascii_digit() || c == '/');
    let mut near = [Sense::empty(); 4];
    let ends_decision = |(at, word): (usize, &str)| {
        near[at % near.len()] = sense(word);
        near.into_iter().collect::<Sense>().contains(Sense::PERSON | Sense::DECIDED)
    };
    !is_listing && line.split(|c: char| !c.is_alphanumeric()).enumerate().any(ends_decision)
}

/// Whether a text reads as sentences, in any script, and not as code, a table or a log.
fn is_prose(text: &str) -> bool {
    // With no branch and a narrow sum, this compiles to vector instructions.
    let is_wordy = |byte: u8| {
        let is_sign = matches!(byte, b' ' | b',' | b'.' | b'\'');
        is_sign | ((byte | 0x20).wrapping_sub(b'a') < 26) | !byte.is_ascii()
    };
    let wordy = text.bytes().fold(0u16, |sum, byte| sum.wrapping_add(is_wordy(byte).into()));
    let has_sentences = || text.contains([',', '.', '!', '?']) || !text.is_ascii();
    usize::from(wordy) * 100 >= text.len() * 90 && has_sentences()
}

/// Whether a short answer to a read only points to an earlier one.
pub fn says_unchanged(text: &str) -> bool {
    const SIGNS: [&str; 5] =
        ["unchanged", "not changed", "not modified", "already read", "already been read"];
    const LONGEST: usize = 600;
    let lower = if text.len() <= LONGEST { text.to_ascii_lowercase() } else { String::new() };
    SIGNS.iter().any(|sign| lower.contains(sign))
}
