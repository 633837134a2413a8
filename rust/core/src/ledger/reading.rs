//! Turns one message into the few numbers that the ledger keeps.

use std::sync::Arc;

use bitflags::bitflags;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Bulky, Ledger, ToolId, Tools};
use crate::counting::framing::Framing;
use crate::counting::vocabulary::{Tokenizer, with_meter};
use crate::counting::{self, Joints};
use crate::edits::notes::Notes;
use crate::edits::stub;
use crate::error::Result;
use crate::formats::{Format, Meter, Preamble, SETTING_KEYS, Style, is_citable};
use crate::identity::{self, Known};
use crate::json::Json;
use crate::marker::{self, MARKER_TOKENS, Mark, Original, Ref};
use crate::message::{Call, Content, Message, Role, Standing};
use crate::purpose::says_unchanged;
use crate::source::Request;

/// Content up to this size is never cleared: a marker could be as long.
const MARKER_SIZED_CHARS: u32 = 120;
const MARKER_SIZED_TOKENS: usize = 48;
/// A stub would save little of a smaller result, and only a smaller one can point to another.
pub const LARGE_TOKENS: u32 = 128;
/// Most messages have no more.
pub const FEW_PARTS: usize = 3;

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Holds: u16 {
        /// Content that the user sent.
        const REQUEST = 1;
        const RESULT = 1 << 1;
        const REASONING = 1 << 2;
        /// The provider's usage has counted the reasoning.
        const REPORTED_REASONING = 1 << 3;
        const STANDING = 1 << 4;
        const SUMMARY = 1 << 5;
        /// A summary that only the provider can read.
        const SEALED_SUMMARY = 1 << 6;
        const HIDES_EARLIER = 1 << 7;
        /// A part other than reasoning whose size is a guess.
        const GUESS = 1 << 8;
        /// Text, as opposed to only media or settings.
        const WORDS = 1 << 9;
        /// More than `FEW_PARTS`.
        const MANY_PARTS = 1 << 10;
        /// Something that a reply may cite by its position, and a reply that does.
        const SOURCE = 1 << 13;
        const CITATION = 1 << 14;
        const BULK = 1 << 15;
        /// Changes tools or options, so it must outlast a summary.
        const SETTING = 1 << 11;
        /// Only a turn of ours that keeps the roles alternating.
        const BRIDGE = 1 << 12;
    }

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Traits: u16 {
        const FIXED = 1;
        const RUNNING = 1 << 1;
        const CLEARED = 1 << 2;
        const SHORTENED = 1 << 3;
        const MEDIA = 1 << 4;
        /// A second result for a call that had its answer.
        const DUPLICATE = 1 << 5;
        /// Cleared because a later result took its place.
        const SUPERSEDED = 1 << 6;
        const SOURCE = 1 << 7;
        /// A call that a running program made, or its result. It has no tokens.
        const PROGRAM = 1 << 8;
        /// A short result which says that an earlier one still holds.
        const POINTS_BACK = 1 << 9;
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Row {
    #[serde(with = "postcard::fixint::le")]
    pub identity: u64,
    /// Without reasoning, which not every model keeps.
    pub tokens: u32,
    /// An estimate, and the provider's figure once `REPORTED_REASONING` is set.
    pub(super) estimated_reasoning: u32,
    pub(super) reported_reasoning: u32,
    pub bytes: u32,
    pub cache_seconds: u32,
    pub role: Role,
    pub holds: Holds,
}

impl Row {
    pub fn reasoning(&self) -> u32 {
        self.report().unwrap_or(self.estimated_reasoning)
    }

    /// The provider's figure for the reasoning.
    pub fn report(&self) -> Option<u32> {
        self.holds.contains(Holds::REPORTED_REASONING).then_some(self.reported_reasoning)
    }

    pub fn set_report(&mut self, tokens: Option<u32>) {
        let applies = tokens.is_some() && self.holds.contains(Holds::REASONING);
        self.holds.set(Holds::REPORTED_REASONING, applies);
        self.reported_reasoning = tokens.unwrap_or(0);
    }

    pub(super) fn is_unreported(&self) -> bool {
        self.holds & (Holds::REASONING | Holds::REPORTED_REASONING) == Holds::REASONING
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Result,
    Call,
    Media,
}

/// A part that can be edited and recalled.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Slot {
    pub reference: Ref,
    /// Set by the ledger, like `partner` and a result's `tool` and `request`.
    #[serde(skip)]
    pub message: u32,
    pub part: u32,
    /// Of the content alone.
    pub tokens: u32,
    /// What clearing would save; zero if it cannot be cleared.
    pub gain: u32,
    /// A hash of the call's id.
    #[serde(with = "postcard::fixint::le")]
    pub key: u32,
    /// A hash of the other id that a pin may name the call by; `key` again if it has none.
    #[serde(with = "postcard::fixint::le")]
    pub alias: u32,
    /// A hash of the call's tool and arguments.
    #[serde(with = "postcard::fixint::le")]
    pub request: u32,
    pub tool: ToolId,
    /// The message of a result's call, or of a call's final result.
    #[serde(skip)]
    pub partner: u32,
    /// The place of a result's call among the calls of `partner`.
    #[serde(skip)]
    pub call: u32,
    /// The size of a result's original.
    pub chars: u32,
    pub kind: Kind,
    pub traits: Traits,
}

impl Slot {
    pub fn original(&self) -> Original {
        Original { reference: self.reference, chars: self.chars }
    }

    pub fn keys(&self) -> [u32; 2] {
        [self.key, self.alias]
    }
}

pub const NO_PARTNER: u32 = u32::MAX;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub row: Row,
    /// In the order of their parts.
    pub slots: SmallVec<[Slot; 1]>,
    pub bulky: Vec<Bulky>,
    pub beta: Option<Box<str>>,
}

pub fn call_key(id: &str) -> u32 {
    identity::of_text(id) as u32
}

/// The same for two calls that ask the same.
pub fn request_of(call: &Call) -> u64 {
    identity::pair(identity::of_text(call.name), identity::of_json(call.arguments))
}

fn narrow(n: usize) -> u32 {
    n.try_into().unwrap_or(u32::MAX)
}

/// Counts for one format and model.
pub struct Reader {
    pub format: &'static dyn Format,
    pub framing: &'static Framing,
    pub tokenizer: Arc<dyn Tokenizer>,
    pub tools: Tools,
    pub notes: Notes,
}

impl Reader {
    pub fn new(
        format: &'static dyn Format,
        framing: &'static Framing,
        tokenizer: Arc<dyn Tokenizer>,
    ) -> Self {
        Self { format, framing, tokenizer, tools: Tools::default(), notes: Notes::default() }
    }

    pub fn ledger(&self) -> Ledger {
        Ledger::new(Joints::of(self.framing))
    }

    pub fn with_meter<T>(&self, work: impl FnOnce(Meter) -> T) -> Result<T> {
        with_meter(&*self.tokenizer, self.framing, work)
    }

    pub fn preamble(&self, request: &impl Request) -> Result<Preamble> {
        request.fields(self.format.facts().preamble_keys, |fields| {
            let counted = self.with_meter(|meter| self.format.preamble(fields, meter))??;
            let tools = self.format.facts().tool_paths.iter().map(|path| fields.under(path));
            let read = fields.entries().iter().filter(|entry| !SETTING_KEYS.contains(&entry.0));
            let breakpoints = self.format.breakpoints(Style::Usual);
            Ok(Preamble {
                prompt: identity::of_wording(Json::Map(&read.copied().collect::<Vec<_>>())),
                bytes: fields.wire_bytes() as u64,
                breakpoints: breakpoints.map(|b| b.outside(fields)).unwrap_or_default(),
                wording: identity::of_wording(fields),
                offers_recall: tools.clone().any(names_recall),
                tools: tools.map(identity::of_json).fold(0, identity::pair),
                ..counted
            })
        })
    }

    pub fn read(&mut self, raw: Json) -> Result<Reading> {
        let (format, tools, message) = (self.format, &mut self.tools, self.format.parse(raw)?);
        with_meter(&*self.tokenizer, self.framing, |meter| {
            Tally { format, meter, tools }.read(&message)
        })
    }
}

/// Whether the recall tool is among these definitions, in any format's nesting.
fn names_recall(tools: Json) -> bool {
    let nested = |&(key, value): &(&str, Json)| {
        (key.starts_with("function") || key.starts_with("tool")) && names_recall(value)
    };
    tools.get("name").text() == Some(marker::RECALL_TOOL)
        || tools.items().iter().copied().any(names_recall)
        || tools.entries().iter().any(nested)
}

struct Tally<'a> {
    format: &'static dyn Format,
    meter: Meter<'a>,
    tools: &'a mut Tools,
}

impl Tally<'_> {
    fn read(&mut self, message: &Message) -> Reading {
        let mut holds = match message.standing {
            Standing::No => Holds::empty(),
            Standing::Instruction => Holds::STANDING,
            Standing::Setting => Holds::STANDING | Holds::SETTING,
        };
        holds.set(Holds::MANY_PARTS, message.parts.len() > FEW_PARTS);
        holds.set(Holds::BRIDGE, message.is_bridge());
        let (mut tokens, mut reasoning, mut identity) = (0, 0, identity::of_role(message.role));
        let (mut slots, mut beta) = (SmallVec::new(), None);
        let (mut bulky, cites) = (Vec::new(), self.format.facts().cites_by_position);
        holds.set(Holds::CITATION, !self.format.without_citations(message).is_empty());
        for (ordinal, part) in message.parts.iter().enumerate() {
            let known = identity::know(&part.content);
            identity = identity.wrapping_add(identity::of_part(ordinal, known.hash));
            let size = counting::content(&part.content, self.meter);
            let found = holds_of(&part.content, message, ordinal);
            let guessed = size.estimated && found != Holds::REASONING;
            holds |= if guessed { found | Holds::GUESS } else { found };
            *(if found == Holds::REASONING { &mut reasoning } else { &mut tokens }) += size.tokens;
            if let Content::Compaction(block) = &part.content {
                beta = block.beta.map(Box::from);
            }
            if cites && is_citable(&part.content) {
                holds |= Holds::SOURCE;
            }
            bulky.extend(Bulky::of(ordinal, &part.content));
            slots.extend(self.slot(message, ordinal, known, size.tokens));
        }
        let frame = self.format.message_frame(message, self.meter);
        let row = Row {
            identity,
            tokens: narrow(tokens).saturating_add_signed(frame),
            estimated_reasoning: narrow(reasoning),
            reported_reasoning: 0,
            bytes: narrow(message.raw.wire_bytes()),
            cache_seconds: message.cache_seconds.unwrap_or(0),
            role: message.role,
            holds,
        };
        Reading { row, slots, bulky, beta }
    }

    fn slot(&mut self, message: &Message, at: usize, known: Known, size: usize) -> Option<Slot> {
        let part = &message.parts[at];
        let (mut traits, mut tokens, mut request) = (Traits::empty(), size, 0);
        let (kind, id, tool) = match &part.content {
            Content::Result(result) => {
                let is_media = |inner: &Content| matches!(inner, Content::Media(_));
                traits.set(Traits::MEDIA, result.content.iter().any(is_media));
                let is_cleared = known.mark == Some(Mark::Cleared);
                traits.set(Traits::SUPERSEDED, is_cleared && stub::is_superseded(&result.text()));
                traits.set(Traits::FIXED, result.fixed);
                traits.set(Traits::RUNNING, result.running);
                let frame = counting::result_frame(result, self.meter.framing);
                tokens = size.saturating_add_signed(-frame as isize);
                let is_short = tokens < LARGE_TOKENS as usize && !is_cleared;
                traits.set(Traits::POINTS_BACK, is_short && says_unchanged(&result.text()));
                (Kind::Result, result.id, 0)
            }
            Content::Call(call) => {
                traits.set(Traits::FIXED, call.fixed || call.by_program);
                traits.set(Traits::PROGRAM, call.by_program);
                request = request_of(call) as u32;
                (Kind::Call, call.id, self.tools.intern(call.name))
            }
            Content::Media(_) => {
                traits = Traits::MEDIA;
                (Kind::Media, "", 0)
            }
            _ => return None,
        };
        let Known { mark, original, .. } = known;
        traits.set(
            Traits::SOURCE,
            self.format.facts().cites_by_position && is_citable(&part.content),
        );
        traits.set(Traits::CLEARED, mark == Some(Mark::Cleared));
        traits.set(Traits::SHORTENED, matches!(mark, Some(Mark::Shortened(_))));
        let is_text = |inner: &Content| matches!(inner, Content::Text(_) | Content::Data(_));
        let is_short_text = original.chars <= MARKER_SIZED_CHARS
            && matches!(&part.content, Content::Result(result) if result.content.iter().all(is_text));
        let clearable = tokens > MARKER_SIZED_TOKENS
            && !is_short_text
            && !traits.intersects(Traits::FIXED | Traits::CLEARED | Traits::SOURCE);
        let key = call_key(id);
        Some(Slot {
            reference: original.reference,
            chars: original.chars,
            message: 0,
            part: at as u32,
            tokens: narrow(tokens),
            gain: if clearable { narrow(tokens - MARKER_TOKENS) } else { 0 },
            key,
            alias: self.format.alias(message, part).map_or(key, call_key),
            request,
            tool,
            partner: NO_PARTNER,
            call: 0,
            kind,
            traits,
        })
    }
}

fn holds_of(content: &Content, message: &Message, ordinal: usize) -> Holds {
    let role = message.role;
    match content {
        _ if message.is_bridge() => Holds::empty(),
        Content::Result(_) if role != Role::Assistant => Holds::RESULT,
        Content::Reasoning { .. } | Content::Signature(_) => Holds::REASONING,
        Content::Compaction(block) => {
            let mut holds = Holds::SUMMARY;
            holds.set(Holds::HIDES_EARLIER, block.hides_earlier);
            holds.set(Holds::SEALED_SUMMARY, block.text.is_none() && !block.opaque.is_null());
            holds
        }
        Content::Text(_) if ordinal == 0 && message.summary().is_some() => Holds::SUMMARY,
        Content::Text(_) if role == Role::User => Holds::REQUEST | Holds::WORDS,
        Content::Text(_) => Holds::WORDS,
        _ if role == Role::User => Holds::REQUEST,
        _ => Holds::empty(),
    }
}
