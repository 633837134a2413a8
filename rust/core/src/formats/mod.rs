//! Wire formats. Only a format's own file knows its keys.

mod anthropic;
mod bedrock_converse;
mod breakpoints;
mod gemini;
mod openai;
mod openai_chat;
mod openai_responses;
mod read;
mod signs;

pub use anthropic::is_citable;
pub use breakpoints::{Breakpoints, Outside, Style};
use serde_json::{Value, json};
pub use signs::{Sign, sniff};

use crate::counting;
use crate::counting::framing::Framing;
use crate::error::Result;
use crate::json::{Json, Patch, Step};
use crate::message::{Call, Message, Part};

pub const FORMATS: &[&dyn Format] = &[
    &anthropic::Anthropic,
    &openai_chat::OpenAiChat,
    &openai_responses::OpenAiResponses,
    &gemini::Gemini,
    &bedrock_converse::BedrockConverse,
];

pub fn named(name: &str) -> Option<&'static dyn Format> {
    FORMATS.iter().copied().find(|format| format.name() == name)
}

/// Whether `key`, on a block, only asks for caching and is no part of what the block says.
pub fn is_cache_marker(key: &str) -> bool {
    key == read::CACHE_CONTROL
}

/// Whether `block` is nothing but a request for caching.
pub fn is_cache_block(block: Json) -> bool {
    matches!(block.entries(), [(bedrock_converse::CACHE_POINT, _)])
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
    /// The provider can be asked to drop reasoning that an edit has invalidated.
    pub can_drop_reasoning: bool,
    /// The reader fills in the rest: the size on the wire, and hashes of the words and the tools.
    pub bytes: u64,
    pub wording: u64,
    pub tools: u64,
    pub breakpoints: Outside,
    /// A hash of all that the model reads, which leaves out the settings.
    pub prompt: u64,
    pub offers_recall: bool,
}

/// Of the formats' `preamble_keys`, those that only choose among options.
pub const SETTING_KEYS: &[&str] = &[
    "tool_choice",
    "function_call",
    "thinking",
    "reasoning",
    "prompt_cache_options",
    openai::RETENTION,
    "context_management",
];

/// What takes a request to the provider.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carrier {
    /// An SDK, as keyword arguments.
    Sdk,
    /// The request is the HTTP body.
    Wire,
}

/// What the provider must be told, beside the messages, to accept an edited request.
pub struct Needs<'a> {
    pub drops_stale_reasoning: bool,
    pub server_clearing: Option<ServerClearing<'a>>,
    /// Those that the history's own blocks need.
    pub betas: Vec<String>,
}

pub struct ServerClearing<'a> {
    /// How many of the latest results stay.
    pub keep: usize,
    pub exempt_tools: Vec<&'a str>,
}

impl Needs<'_> {
    pub fn is_empty(&self) -> bool {
        !self.drops_stale_reasoning && self.server_clearing.is_none() && self.betas.is_empty()
    }
}

/// Patches to a request, and values to add to its comma-separated headers.
pub type Amendments = (Vec<Patch>, Vec<(&'static str, String)>);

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
    /// The part of `cache_write` that lasts an hour or more, if the provider tells them apart.
    pub cache_write_long: Option<u64>,
    /// `prompt` adds up several passes, so it is a bill and not a context size.
    pub summed: bool,
    /// What the call's other passes were billed for: prompt, reads, writes and long writes.
    pub other_passes: [u64; 4],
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

/// What turns a request into one that only renews its cache, or why the provider takes none.
pub type Refresh = std::result::Result<Vec<Patch>, &'static str>;

type Keys = &'static [&'static str];

/// Where a format keeps things, and the rules of its provider.
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Facts {
    pub name: &'static str,
    pub model_key: &'static str,
    pub history_key: &'static str,
    /// The history may be one message, or bare text, in place of a list.
    pub takes_single_message: bool,
    /// The request keys that `preamble`, `refresh` and `amend` read.
    pub preamble_keys: Keys,
    pub refresh_keys: Keys,
    pub amended_keys: Keys,
    /// Where a system prompt may be, outside the history.
    pub system_paths: &'static [Keys],
    /// Where tools may be defined.
    pub tool_paths: &'static [Keys],
    /// A reply may cite a source by its position in the request.
    pub cites_by_position: bool,
    /// The provider wants a turn that reasoned to keep its opening reasoning.
    pub turn_opens_with_reasoning: bool,
    /// The provider may refuse two messages in a row with the same role.
    pub roles_alternate: bool,
    /// The provider can be asked to clear old results itself.
    pub clears_on_server: bool,
}

impl Facts {
    const USUAL: Self = Self {
        name: "",
        model_key: "model",
        history_key: "messages",
        takes_single_message: false,
        preamble_keys: &[],
        refresh_keys: &[],
        amended_keys: &[],
        system_paths: &[],
        tool_paths: &[&["tools"]],
        cites_by_position: false,
        turn_opens_with_reasoning: false,
        roles_alternate: false,
        clears_on_server: false,
    };
}

pub trait Format: Sync {
    fn facts(&self) -> &'static Facts;

    fn name(&self) -> &'static str {
        self.facts().name
    }

    fn history_key(&self) -> &'static str {
        self.facts().history_key
    }

    /// Whether this format has `sign`, and most others do not.
    fn claims(&self, sign: Sign) -> bool;

    /// Reads one item of the history. Text stands for a history given as a bare string.
    fn parse<'a>(&self, raw: Json<'a>) -> Result<Message<'a>>;

    /// What the message costs beyond its parts.
    fn message_frame(&self, message: &Message, meter: Meter) -> i32 {
        counting::message_frame(message, meter.framing)
    }

    /// `request` is a map of the `preamble_keys` that are present.
    fn preamble(&self, request: Json, meter: Meter) -> Result<Preamble>;

    /// Reads a reply, a stream event or a bare usage object. `None` if it holds no usage.
    fn usage(&self, reply: Json) -> Option<Usage>;

    /// The model that a reply or a stream event names.
    fn reply_model<'a>(&self, reply: Json<'a>) -> Option<&'a str> {
        let holders = [reply, reply.get("message"), reply.get("response"), reply.get("chunk")];
        holders.into_iter().find_map(|holder| holder.get("model").text())
    }

    /// The path to what `rewrite` replaces: a result's content, a call's arguments, a media block.
    fn payload(&self, message: &Message, part: &Part) -> Vec<Step>;

    /// Paths are into the message as it was read.
    fn rewrite(&self, message: &Message, part: &Part, rewrite: Rewrite) -> Vec<Patch>;

    /// A block of text for a result whose content is a list, with the cache marker of `replaced`.
    fn result_block(&self, _text: &str, _replaced: &[Json]) -> Option<Value> {
        None
    }

    /// The id of a call or result, in a format that pairs them by something else.
    fn alias<'a>(&self, _message: &Message<'a>, _part: &Part) -> Option<&'a str> {
        None
    }

    /// Removes the citations that name a source by its position.
    fn without_citations(&self, _message: &Message) -> Vec<Patch> {
        Vec::new()
    }

    /// `None` if the provider has no use for them.
    fn breakpoints(&self, _style: Style) -> Option<&'static dyn Breakpoints> {
        None
    }

    /// `request` is a map of the `refresh_keys` that are present.
    fn refresh(&self, _request: Json) -> Refresh {
        Err("format")
    }

    /// `request` is a map of the `amended_keys` that are present.
    fn amend(&self, _request: Json, _needs: &Needs, _carrier: Carrier) -> Amendments {
        Amendments::default()
    }

    fn user_message(&self, text: &str) -> Value {
        json!({"role": "user", "content": text})
    }

    fn assistant_message(&self, text: &str) -> Value {
        let mut message = self.user_message(text);
        message["role"] = "assistant".into();
        message
    }

    /// An entry for the request's list of tools.
    fn tool_definition(&self, name: &str, description: &str, schema: Value) -> Value;

    /// Reads one call as a reply gives it: a block, a `tool_calls` entry, an item or a part.
    fn tool_call<'a>(&self, raw: Json<'a>) -> Option<Call<'a>>;

    /// What answers the call `raw`: a block, a message, an item or a part.
    fn tool_result(&self, raw: Json, text: &str, is_error: bool) -> Value;
}

#[cfg(test)]
mod tests;
