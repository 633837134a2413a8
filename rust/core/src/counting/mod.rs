//! What content costs in a prompt. The model decides that, whichever format carries the request.

mod attachment;
mod fields;
pub mod framing;
mod image;
pub mod media;
mod pdf;
mod reasoning;
mod render;
mod schema;
mod setup;
mod typescript;
pub mod vocabulary;

use std::iter::Sum;

use serde::{Deserialize, Serialize};
pub use setup::{Choice, Definition, Setup, Tool};

use crate::counting::framing::{Dialect, Framing};
use crate::formats::{Count, Meter, is_cache_marker};
use crate::json::Json;
use crate::message::{Call, Content, Message, Role, ToolResult};

/// The guess for a summary that only the provider can read.
const SEALED_SUMMARY: usize = 2000;
/// The guess for an attachment inside a block that we do not know.
const UNKNOWN_ATTACHMENT: usize = 1600;
/// Encrypted search results hold about a token for this many characters.
const SEALED_CHARS_PER_TOKEN: usize = 6;

impl Count {
    fn exact(tokens: usize) -> Self {
        Self { tokens, estimated: false }
    }

    fn guess(tokens: usize) -> Self {
        Self { tokens, estimated: true }
    }

    fn framed(self, frame: i32) -> Self {
        Self { tokens: self.tokens.saturating_add_signed(frame as isize), ..self }
    }
}

impl Sum for Count {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |sum, size| Self {
            tokens: sum.tokens + size.tokens,
            estimated: sum.estimated || size.estimated,
        })
    }
}

/// `constant` if `applies`, else nothing.
fn when(applies: bool, constant: i32) -> i32 {
    if applies { constant } else { 0 }
}

pub fn content(content: &Content, meter: Meter) -> Count {
    let Meter { count, framing } = meter;
    match content {
        Content::Text(text) => Count::exact(count(text)),
        Content::Data(data) => Count::exact(structured(*data, meter)),
        Content::Media(attachment) => media::count(attachment, meter),
        Content::Reasoning { text, opaque } => reasoning::count(text, *opaque, meter),
        Content::Signature(seal) => reasoning::count("", *seal, meter),
        Content::Call(call) if call.by_program => Count::default(),
        Content::Call(call) => Count::exact(call_tokens(call, meter)).framed(framing.call),
        Content::Result(result) => {
            contents(&result.content, meter).framed(result_frame(result, framing))
        }
        Content::Compaction(summary) => match summary.text {
            Some(text) => Count::guess(count(text)),
            None if summary.opaque.is_null() => Count::default(),
            None => Count::guess(SEALED_SUMMARY),
        },
        Content::Other(block) => {
            let expansion = block.get("type").text().and_then(|kind| framing.expanded.get(kind));
            Count::guess(unknown(*block, meter)).framed(expansion.copied().unwrap_or_default())
        }
    }
}

pub fn result_frame(result: &ToolResult, framing: &Framing) -> i32 {
    framing.result + when(result.is_error, framing.error)
}

fn contents(contents: &[Content], meter: Meter) -> Count {
    contents.iter().map(|item| content(item, meter)).sum()
}

pub fn message_frame(message: &Message, framing: &Framing) -> i32 {
    let (mut calls, mut results) = (0, 0_i32);
    for part in &message.parts {
        calls += i32::from(matches!(part.content, Content::Call(_)));
        results += i32::from(matches!(part.content, Content::Result(_)));
    }
    let by_role = match message.role {
        Role::Assistant => {
            framing.assistant + when(calls > 0, framing.calls) + when(calls > 1, framing.call_batch)
        }
        Role::System => framing.system_message,
        Role::User | Role::Tool if results > 1 => {
            (results - 1).saturating_mul(framing.parallel).saturating_add(framing.result_batch)
        }
        Role::User | Role::Tool => 0,
    };
    framing.message.saturating_add(by_role)
}

/// What a message costs because of its neighbour.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Joints {
    merge: i32,
    parallel: i32,
    prefill: i32,
}

impl Joints {
    pub fn of(&Framing { merge, parallel, prefill, .. }: &Framing) -> Self {
        Self { merge, parallel, prefill }
    }

    pub fn between(self, before: Option<Role>, after: Option<Role>) -> i32 {
        match (before, after) {
            (Some(Role::Assistant), None) => self.prefill,
            (Some(Role::Tool), Some(Role::Tool)) => self.merge + self.parallel,
            (Some(before), Some(after)) if before == after => self.merge,
            _ => 0,
        }
    }
}

fn call_tokens(call: &Call, meter: Meter) -> usize {
    let Meter { count, framing } = meter;
    // The other dialects name the tool again above its result.
    let is_named_once = matches!(framing.dialect, Dialect::Tags | Dialect::Json);
    let names = count(call.name) * if is_named_once { 1 } else { 2 };
    let arguments = match (framing.dialect, call.arguments) {
        (Dialect::Tags, Json::Map(arguments)) => {
            let tagged = |&(key, value)| {
                Count::exact(count(key) + structured(value, meter)).framed(framing.key).tokens
            };
            arguments.iter().map(tagged).sum()
        }
        (_, Json::Null) => 0,
        (_, arguments) => structured(arguments, meter),
    };
    names + arguments
}

/// Data as the model's dialect writes it.
fn structured(data: Json, meter: Meter) -> usize {
    match (meter.framing.dialect, data) {
        (Dialect::Fields | Dialect::Words, _) => fields::data(data, meter),
        (_, Json::Text(text)) => (meter.count)(text),
        (Dialect::Tags | Dialect::Json, _) => (meter.count)(&render::spaced(&data)),
        (Dialect::Typescript, _) => (meter.count)(&data.render()),
    }
}

/// The keys and values of a block that we do not know. Ciphertext and attachments are not text.
fn unknown(data: Json, meter: Meter) -> usize {
    let entry = |&(key, value): &(&str, Json)| match value {
        Json::Null => 0,
        _ if key.to_ascii_lowercase().ends_with("signature") || is_cache_marker(key) => 0,
        Json::Text(text) if key.starts_with("encrypted") => text.len() / SEALED_CHARS_PER_TOKEN,
        Json::Text(text) if attachment::is_encoded(key, text) => UNKNOWN_ATTACHMENT,
        _ => (meter.count)(key) + 1 + unknown(value, meter),
    };
    match data {
        Json::Null => 0,
        Json::Text(text) => (meter.count)(text),
        Json::Bytes(_) | Json::Opaque => UNKNOWN_ATTACHMENT,
        Json::List(items) => items.iter().map(|&item| unknown(item, meter)).sum(),
        Json::Map(entries) => entries.iter().map(entry).sum::<usize>().max(1),
        Json::Bool(_) | Json::Int(_) | Json::Float(_) => 2,
    }
}
