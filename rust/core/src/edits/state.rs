//! Decisions as small JSON. It comes from outside, so reading checks everything.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Decisions, Edit, Op, Summary, packed};

/// Added to the code of an edit whose bare marker does not name the recall tool.
const SILENT: u32 = 8;

/// Written as hex, because many JSON readers round integers above 2^53.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Hash(pub u64);

impl From<Hash> for String {
    fn from(hash: Hash) -> Self {
        format!("{:x}", hash.0)
    }
}

impl TryFrom<String> for Hash {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}

/// Identifies the request that was sent last.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LastRequest {
    pub messages: usize,
    pub identity: Hash,
    /// The first message after the leading system ones.
    pub root: Hash,
    pub preamble: Hash,
    /// Version 1 has none.
    pub tools: Option<Hash>,
    /// The ref of the last result that the server cleared. An adopted history has no marker there.
    pub last_cleared: Option<Hash>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Saved {
    #[serde(flatten)]
    pub decisions: Decisions,
    pub sent: Option<LastRequest>,
    /// For each reply with reported reasoning: its position in the history, how much earlier it
    /// stands in the request that was sent (which the caller may adopt), and the tokens.
    #[serde(with = "packed")]
    pub reasoning: Vec<[u32; 3]>,
}

pub fn write_edits<S: Serializer>(edits: &[Edit], out: S) -> Result<S::Ok, S::Error> {
    let record = |&Edit { message, part, op, names_recall }: &Edit| {
        let code = op.code() + if names_recall { 0 } else { SILENT };
        match op {
            Op::Shorten { chars, attachments } => [message, part, code, chars, attachments],
            Op::Stub { is_superseded } => {
                [message, part, op.code(), 1 + u32::from(names_recall), is_superseded.into()]
            }
            Op::Clear => [message, part, code, 0, 0],
            Op::StripReasoning | Op::StripCitations => [message, part, op.code(), 0, 0],
        }
    };
    packed::serialize(&edits.iter().map(record).collect::<Vec<_>>(), out)
}

pub fn read_edits<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Edit>, D::Error> {
    let edit = |[message, part, code, chars, attachments]: [u32; 5]| {
        let (op, names_recall) = match code & !SILENT {
            0 => (Op::Shorten { chars, attachments }, code < SILENT),
            1 if chars == 0 => (Op::Clear, code < SILENT),
            1 if chars <= 2 => (Op::Stub { is_superseded: attachments > 0 }, chars == 2),
            2 => (Op::StripReasoning, false),
            3 => (Op::StripCitations, false),
            _ => return Err(Error::custom("an edit is of an unknown kind")),
        };
        Ok(Edit { message, part, op, names_recall })
    };
    packed::deserialize(from)?.into_iter().map(edit).collect()
}

impl Decisions {
    /// What is wrong with decisions that were read.
    pub fn damage(&self) -> Option<&'static str> {
        let is_impossible = |Summary { range, kept, messages, .. }: &Summary| {
            range.is_empty()
                || messages.is_empty()
                || !kept.is_sorted_by(|a, b| a < b)
                || !kept.iter().all(|at| range.contains(at))
        };
        if !self.edits.is_sorted() || self.spans().count() != self.guards.len() {
            Some("edits do not match their guards")
        } else if !self.pins.calls.is_sorted() || !self.pins.messages.is_sorted() {
            Some("the pins are out of order")
        } else {
            let summary = self.summary.as_ref();
            summary.is_some_and(is_impossible).then_some("the summary's positions are impossible")
        }
    }
}
