//! Wire formats. Only a format's own file knows its keys.

mod anthropic;
mod gemini;
mod openai;
mod openai_chat;
mod openai_responses;
mod read;

use serde_json::Value;

use crate::counting;
use crate::counting::framing::Framing;
use crate::error::Malformed;
use crate::json::{Json, Patch, Step};
use crate::message::{Call, Message, Part, Role};

pub const FORMATS: &[&dyn Format] = &[
    &anthropic::Anthropic,
    &openai_chat::OpenAiChat,
    &openai_responses::OpenAiResponses,
    &gemini::Gemini,
];

pub fn named(name: &str) -> Option<&'static dyn Format> {
    FORMATS.iter().copied().find(|format| format.name() == name)
}

/// Counts content for one model.
#[derive(Clone, Copy)]
pub struct Meter<'a> {
    /// Tokens of bare text.
    pub count: &'a dyn Fn(&str) -> usize,
    pub framing: &'static Framing,
}

/// The size of one part, its own framing included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub tokens: usize,
    /// A guess, as for an unknown block, a remote file or hidden reasoning.
    pub estimated: bool,
}

/// What a request holds besides its messages.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Preamble {
    pub system_tokens: usize,
    /// Definitions, and the provider's own prompt about them.
    pub tool_tokens: usize,
    /// The request's frame, output schemas and the like.
    pub other_tokens: usize,
    /// Added when the first message has the system role, which some providers merge with tools.
    pub leading_system_tokens: i32,
    pub estimated: bool,
    pub max_output: Option<u64>,
    /// The provider caches without being asked.
    pub caches_by_default: bool,
    /// The cache lifetime that the request shows outside its messages.
    pub cache_seconds: Option<u32>,
    /// Earlier turns live on the server, so the messages are only the new ones.
    pub history_on_server: bool,
    /// Reasoning from before the latest user turn still counts as input.
    pub keeps_old_reasoning: bool,
}

/// A provider's figures for one call. Stream events give only some of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The size of the prompt that was sent, cached tokens included.
    pub prompt: Option<u64>,
    pub cache_read: Option<u64>,
    pub cache_write: Option<u64>,
    /// Everything generated, reasoning included.
    pub output: Option<u64>,
    pub reasoning: Option<u64>,
    /// The lifetime of the cache entries that this call wrote.
    pub cache_seconds: Option<u32>,
    /// `prompt` adds up several passes, so it is a bill and not a context size.
    pub summed: bool,
}

pub enum Rewrite<'a> {
    /// Make this text the whole of a result, keeping its error flag and cache markers.
    Result(&'a str),
    /// Replace a call's arguments with this value, of the type that `Call::arguments` has.
    Arguments(Value),
    /// Put this text in place of a media or reasoning part, keeping its cache marker.
    Media(&'a str),
    /// Remove a reasoning part.
    Remove,
}

pub trait Format: Sync {
    fn name(&self) -> &'static str;

    /// The request key that holds the history.
    fn history_key(&self) -> &'static str;

    /// Every other request key that `preamble` reads.
    fn preamble_keys(&self) -> &'static [&'static str];

    /// Where a system prompt may be, outside the history.
    fn system_paths(&self) -> &'static [&'static [&'static str]] {
        &[]
    }

    /// Reads one item of the history. Text stands for a history given as a bare string.
    fn parse<'a>(&self, raw: Json<'a>) -> Result<Message<'a>, Malformed>;

    fn part_count(&self, _message: &Message, part: &Part, meter: Meter) -> Count {
        counting::content(&part.content, meter)
    }

    /// What the message costs beyond its parts.
    fn message_frame(&self, message: &Message, meter: Meter) -> i32 {
        counting::message_frame(message, meter.framing)
    }

    /// A correction between neighbours, as when two user messages merge. `None` is either end.
    fn joint(&self, before: Option<Role>, after: Option<Role>, framing: &Framing) -> i32 {
        counting::joint(before, after, framing)
    }

    /// `request` is a map of the `preamble_keys` that are present.
    fn preamble(&self, request: Json, meter: Meter) -> Result<Preamble, Malformed>;

    /// Reads a reply, a stream event or a bare usage object. `None` if it holds no usage.
    fn usage(&self, reply: Json) -> Option<Usage>;

    /// The path to what `rewrite` replaces: a result's content, a call's arguments, a media block.
    fn payload(&self, message: &Message, part: &Part) -> Vec<Step>;

    /// Parts are rewritten from last to first, so a removal moves no later path.
    fn rewrite(&self, message: &Message, part: &Part, rewrite: Rewrite) -> Vec<Patch>;

    /// A block of text for a result whose content is a list, with the cache marker of `replaced`.
    fn result_block(&self, _text: &str, _replaced: &[Json]) -> Option<Value> {
        None
    }

    /// Whether the provider wants a turn that reasoned to keep its opening reasoning.
    fn turn_opens_with_reasoning(&self) -> bool {
        false
    }

    fn user_message(&self, text: &str) -> Value;

    /// An entry for the request's list of tools.
    fn tool_definition(&self, name: &str, description: &str, schema: Value) -> Value;

    /// Reads one call as a reply gives it: a block, a `tool_calls` entry, an item or a part.
    fn tool_call<'a>(&self, raw: Json<'a>) -> Option<Call<'a>>;

    /// What answers the call `raw`: a block, a message, an item or a part.
    fn tool_result(&self, raw: Json, text: &str, is_error: bool) -> Value;
}

#[cfg(test)]
mod tests;
