//! What is learned by reading a result and its call. It is learned once, so choosing reads no text.

use std::sync::LazyLock;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::error::Result;
use crate::formats::Preamble;
use crate::identity;
use crate::ledger::{Kind, Ledger, Slot, Traits, request_of};
use crate::message::{Call, Content, Message, ToolResult};
use crate::purpose::{self, Declaration, Declarations, Intent, Purpose, Purposes, Ruling, Signs};

/// A call that names more files than this is about none of them.
const MOST_FILES: usize = 16;

/// Files are told apart by their names alone, since calls write their folders in many ways.
pub fn file_key(path: &str) -> u32 {
    identity::of_text(purpose::file_name(path)) as u32
}

/// A call, as the note on its result needs it.
#[derive(Default)]
pub struct Asked {
    pub tool: String,
    pub intent: Intent,
    request: u64,
}

impl Asked {
    /// The message's calls, in order.
    pub fn all(message: &Message) -> Vec<Self> {
        let of = |call: &Call| Self {
            tool: call.name.to_owned(),
            intent: Intent::of(call),
            request: request_of(call),
        };
        let calls = message.parts.iter().filter_map(|part| match &part.content {
            Content::Call(call) => Some(of(call)),
            _ => None,
        });
        calls.collect()
    }
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Note {
    /// Hashes of the call: of its tool and arguments, of its id, and of its files' names. Of an
    /// edit, those are the edited files.
    pub request: u64,
    pub call_id: u64,
    pub files: SmallVec<[u32; 4]>,
    pub purposes: Purposes,
    pub declared: Option<Declaration>,
    /// `only_tools` leaves the tool out.
    pub is_excluded: bool,
    pub is_command: bool,
    pub shows_files: bool,
    /// The folder that the call was made in decides which files it shows.
    pub is_relative: bool,
    pub may_move: bool,
    pub recalls: bool,
    /// The fields from here on describe the result, and mean nothing once it is cleared.
    signs: Signs,
    pub content: u64,
    /// The result only says that what an earlier call returned still holds.
    pub points_back: bool,
    /// The size at which the result was read, which tells a shortened one from the whole.
    tokens: u32,
}

impl Note {
    pub fn new(asked: &Asked, result: &ToolResult, slot: &Slot, tools: &Declarations) -> Self {
        let Asked { tool, intent, request } = asked;
        let Ruling { purposes, declared, is_excluded } = tools.rule(tool, intent);
        let text = if slot.traits.contains(Traits::CLEARED) { "".into() } else { result.text() };
        let files = if intent.edited.is_empty() { &intent.files } else { &intent.edited };
        let files = if files.len() <= MOST_FILES { &files[..] } else { &[] };
        Self {
            request: *request,
            call_id: identity::of_text(result.id),
            files: files.iter().map(|file| file_key(file)).collect(),
            purposes,
            declared,
            is_excluded,
            is_command: intent.is_command,
            shows_files: intent.shows_files && purposes.is_safe() && !files.is_empty(),
            is_relative: files.iter().any(|file| !file.starts_with(['/', '~', '\\'])),
            may_move: intent.may_move,
            recalls: tool == crate::marker::RECALL_TOOL,
            signs: Signs::of(&text),
            points_back: slot.traits.contains(Traits::POINTS_BACK)
                && purposes.leading() < Purpose::Edit,
            content: identity::of_output(result),
            tokens: slot.tokens,
        }
    }

    pub fn is_irreplaceable(&self) -> bool {
        self.purposes.is_irreplaceable() || self.signs == Signs::Guidance
    }

    /// Whether the model can get the result back, and it shows no sign of being a person's words.
    pub fn can_be_fetched_again(&self, offers_recall: bool) -> bool {
        match self.signs {
            _ if self.declared == Some(Declaration::Read) && self.purposes.is_safe() => true,
            Signs::None => offers_recall || self.purposes.is_safe(),
            Signs::LongProse => self.purposes.is_safe(),
            Signs::ShortProse | Signs::Guidance => false,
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
    /// So many first messages have all their notes, while `mark` gives this for them.
    complete: (usize, Mark),
}

/// What the notes on the first `messages` depend on.
type Mark = (u64, u64, usize);

fn mark(ledger: &Ledger, messages: usize) -> Mark {
    let tokens = ledger.tokens_in(0..messages, &Preamble::default());
    (ledger.identity(0..messages), tokens, ledger.first_read())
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

    /// The first results that are wanted and have no note. Only those since the last call are
    /// looked at, unless the messages before them have changed.
    pub fn lacking(
        &mut self,
        ledger: &Ledger,
        is_wanted: impl Fn(&Slot) -> bool,
        most: usize,
    ) -> Vec<Slot> {
        let from = |start: usize| {
            ledger.slots_in(Kind::Result, start.max(ledger.first_read())..ledger.len())
        };
        // Notes on what has left the view go once they are the greater part.
        if self.by_key.len() > 2 * from(0).len() {
            let keys = from(0).iter().map(|result| key(ledger, result));
            self.by_key = keys.filter_map(|key| self.by_key.remove_entry(&key)).collect();
        }
        let (known, old) = self.complete;
        let start = if known <= ledger.len() && mark(ledger, known) == old { known } else { 0 };
        let mut lacking =
            from(start).iter().filter(|slot| self.get(ledger, slot).is_none()).peekable();
        let end = lacking.peek().map_or(ledger.len(), |first| first.message as usize);
        let lacking = lacking.filter(|slot| is_wanted(slot)).take(most).copied().collect();
        self.complete = (end, mark(ledger, end));
        lacking
    }
}
