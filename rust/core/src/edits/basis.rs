//! What a summary was made from, besides the messages that it replaces.

use serde::{Deserialize, Serialize};

use super::Hash;
use crate::ledger::Ledger;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// Version 1 did not record it.
    #[default]
    Unknown,
    Nothing,
    /// The history before `end`, and perhaps the system prompt and tools.
    Request {
        end: usize,
        identity: Hash,
        prompt: Option<Hash>,
    },
}

impl Basis {
    pub fn of(history: &Ledger, end: usize, prompt: Option<Hash>) -> Self {
        let identity = Hash(history.identity(history.head().min(end)..end));
        Self::Request { end, identity, prompt }
    }

    /// Whether a request with this history and prompt holds all of it.
    pub fn is_in(self, history: &Ledger, now: Hash) -> bool {
        match self {
            Self::Unknown => false,
            Self::Nothing => true,
            Self::Request { end, prompt, .. } => {
                end <= history.len() && self == Self::of(history, end, prompt.and(Some(now)))
            }
        }
    }
}
