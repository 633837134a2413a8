//! What is learned by reading a result and its call. It is learned once, so choosing reads no text.

use std::sync::LazyLock;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::stub::Gist;
use super::working_set::SMALLEST_TOKENS;
use crate::error::Result;
use crate::identity;
use crate::ledger::{Ledger, Slot, Traits};
use crate::message::{Call, Content, Message, ToolResult};
use crate::purpose::{self, Intent, Purpose};

/// A call that names more files than this is about none of them.
const MOST_FILES: usize = 16;

/// How long a result tends to stay of use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    /// A log, a listing or search hits: acted on at once.
    Output,
    Diff,
    /// A file, page or record, which is quoted long after it was read.
    Document,
    /// Data from a tool that we cannot place.
    Unplaced,
    /// It may be a person's words, or the only trace of a change.
    Doubtful,
    Irreplaceable,
}

/// A call, as the note on its result needs it.
#[derive(Default)]
pub struct Asked {
    pub tool: String,
    pub intent: Intent,
    request: u64,
    recalls: bool,
}

impl Asked {
    /// The message's calls, in order.
    pub fn all(message: &Message) -> Vec<Self> {
        let of = |call: &Call| Self {
            tool: call.name.to_owned(),
            intent: Intent::of(call),
            request: identity::pair(
                identity::of_text(call.name),
                identity::of_json(call.arguments),
            ),
            recalls: call.name == crate::marker::RECALL_TOOL,
        };
        let calls = message.parts.iter().filter_map(|part| match &part.content {
            Content::Call(call) => Some(of(call)),
            _ => None,
        });
        calls.collect()
    }

    fn nature(&self, purpose: Purpose, text: &str) -> Nature {
        let Intent { is_document, is_command, .. } = self.intent;
        match purpose {
            _ if purpose.is_irreplaceable() => Nature::Irreplaceable,
            Purpose::Change => Nature::Doubtful,
            Purpose::Unknown | Purpose::Run if !is_command && purpose::is_prose(text) => {
                Nature::Doubtful
            }
            Purpose::Unknown => Nature::Unplaced,
            _ if is_document => Nature::Document,
            _ if memchr::memmem::find(text.as_bytes(), b"\n@@ ").is_some() => Nature::Diff,
            _ => Nature::Output,
        }
    }
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Note {
    /// Hashes of the call: of its tool and arguments, of its id, and of its files' names.
    pub request: u64,
    pub call_id: u64,
    pub files: SmallVec<[u32; 4]>,
    pub edits: bool,
    pub reads_file: bool,
    pub recalls: bool,
    /// The rest is of the result, and means nothing once that is cleared.
    pub purpose: Purpose,
    pub nature: Nature,
    pub content: u64,
    /// It only says that what an earlier call returned still holds.
    pub points_back: bool,
    /// What its stub takes, as a rule and when it is superseded.
    pub stub_tokens: [u32; 2],
    /// Written ahead, so that a batch costs no pass over its text.
    gist: Option<Gist>,
    /// The size at which the result was read, which tells a shortened one from the whole.
    tokens: u32,
}

impl Note {
    pub fn new(asked: &Asked, result: &ToolResult, slot: &Slot) -> Self {
        let Asked { intent, request, recalls, .. } = asked;
        let text = if slot.traits.contains(Traits::CLEARED) { "".into() } else { result.text() };
        let purpose = intent.purpose.given(&text);
        let nature = asked.nature(purpose, &text);
        let gist =
            (slot.gain > 0 && slot.tokens >= SMALLEST_TOKENS && nature != Nature::Irreplaceable)
                .then(|| Gist::of(intent, &text, result.is_error));
        let files = if intent.files.len() <= MOST_FILES { &intent.files[..] } else { &[] };
        Self {
            request: *request,
            call_id: identity::of_text(result.id),
            files: files.iter().map(|f| identity::of_text(purpose::file_name(f)) as u32).collect(),
            edits: intent.purpose == Purpose::Edit,
            reads_file: intent.is_document && !files.is_empty(),
            recalls: *recalls,
            purpose,
            nature,
            points_back: intent.is_document
                && slot.tokens < SMALLEST_TOKENS
                && purpose::says_unchanged(&text),
            content: identity::of_output(result),
            stub_tokens: [false, true]
                .map(|superseded| gist.as_ref().map_or(0, |gist| gist.tokens(superseded) as u32)),
            gist,
            tokens: slot.tokens,
        }
    }
}

/// Notes go by content, so they hold wherever a result moves.
#[derive(Default)]
pub struct Notes {
    by_key: HashMap<u64, Note>,
    /// The calls of the message that was read last, which parallel results share, and its identity.
    calls: Vec<Asked>,
    calls_of: Option<u64>,
}

fn key(ledger: &Ledger, result: &Slot) -> u64 {
    let call = ledger.call_of(result).map_or(0, |call| call.reference.into());
    u64::from(result.reference) ^ call.rotate_left(32)
}

impl Notes {
    /// The call that `result` answers. `read` gives the calls of the message at a position.
    pub fn asked(
        &mut self,
        ledger: &Ledger,
        result: &Slot,
        read: impl FnOnce(usize) -> Result<Vec<Asked>>,
    ) -> Result<&Asked> {
        static NO_CALL: LazyLock<Asked> = LazyLock::new(Asked::default);
        let Some(row) = ledger.rows().get(result.partner as usize) else { return Ok(&NO_CALL) };
        if self.calls_of != Some(row.identity) {
            (self.calls, self.calls_of) = (read(result.partner as usize)?, Some(row.identity));
        }
        Ok(self.calls.get(result.call as usize).unwrap_or(&NO_CALL))
    }

    pub fn get(&self, ledger: &Ledger, result: &Slot) -> Option<&Note> {
        let holds =
            |note: &&Note| note.tokens == result.tokens || result.traits.contains(Traits::CLEARED);
        self.by_key.get(&key(ledger, result)).filter(holds)
    }

    pub fn insert(&mut self, ledger: &Ledger, result: &Slot, note: Note) {
        self.by_key.insert(key(ledger, result), note);
    }

    pub fn take_gist(&mut self, ledger: &Ledger, result: &Slot) -> Option<Gist> {
        self.by_key.get_mut(&key(ledger, result)).filter(|n| n.tokens == result.tokens)?.gist.take()
    }

    /// Drops the notes on what has left `results`, once those are the greater part.
    pub fn prune(&mut self, ledger: &Ledger, results: &[Slot]) {
        if self.by_key.len() > 2 * results.len() {
            let keys = results.iter().map(|result| key(ledger, result));
            self.by_key = keys.filter_map(|key| self.by_key.remove_entry(&key)).collect();
        }
    }

    /// Frees what can be written again.
    pub fn drop_gists(&mut self) {
        self.by_key.values_mut().for_each(|note| note.gist = None);
    }
}
