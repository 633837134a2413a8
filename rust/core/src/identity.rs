//! Hashes of what a message says, the same in every process.
//!
//! Saved state holds them, so changing one needs a new state version.
//! Key order, null fields, cache markers and the choice of dict or SDK object make no difference.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use xxhash_rust::xxh3::xxh3_64;

use crate::edits::stub;
use crate::formats::{is_cache_block, is_cache_marker};
use crate::json::Json;
use crate::marker::{self, Mark, Original, Ref};
use crate::message::{Content, Message, Role, ToolResult};

pub fn of_text(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

pub fn pair(first: u64, second: u64) -> u64 {
    xxh3_64(&(u128::from(first) << 64 | u128::from(second)).to_le_bytes())
}

fn said<'a>(items: &[Json<'a>]) -> impl Iterator<Item = Json<'a>> {
    items.iter().copied().filter(|&item| !is_cache_block(item))
}

pub fn of_json(json: Json) -> u64 {
    of_entries(json, |key, value| !value.is_null() && !is_cache_marker(key))
}

/// Of a map's entries, only those that `matter` count, and in no order.
fn of_entries(json: Json, matter: fn(&str, Json) -> bool) -> u64 {
    match json {
        Json::Null | Json::Opaque => 0,
        Json::Bool(flag) => 1 + u64::from(flag),
        Json::Int(n) => (n as f64).to_bits() ^ 3,
        Json::Float(n) => n.to_bits() ^ 3,
        Json::Text(text) => of_text(text),
        Json::Bytes(bytes) => of_text(&STANDARD.encode(bytes)),
        Json::List(items) => said(items).fold(4, |hash, item| pair(hash, of_entries(item, matter))),
        Json::Map(entries) => entries
            .iter()
            .filter(|&&(key, value)| matter(key, value))
            .fold(5, |hash, &(key, value)| {
                hash.wrapping_add(pair(of_text(key), of_entries(value, matter)))
            }),
    }
}

const RESULT: u64 = 6;

fn of_pieces(result: &ToolResult) -> impl Iterator<Item = u64> {
    result.content.iter().map(|inner| match inner {
        // This is a tool's own output, and its ref must tell it from any other.
        Content::Data(data) if !result.fixed => of_entries(*data, |_, _| true),
        _ => of_content(inner),
    })
}

/// What a result says, whichever call it answers.
pub fn of_output(result: &ToolResult) -> u64 {
    of_pieces(result).reduce(pair).unwrap_or_default()
}

/// The ref that an `output` of one piece would have, as the answer to the call with this id's hash.
pub fn ref_of_output(call_id: u64, output: u64) -> Ref {
    Ref::of(pair(RESULT, pair(pair(call_id, 0), output)))
}

fn of_content(content: &Content) -> u64 {
    let (kind, hash) = match content {
        Content::Text(text) => (0, of_text(text)),
        Content::Data(json) => (1, of_json(*json)),
        Content::Media(media) => (2, of_json(media.source)),
        Content::Reasoning { text, .. } => (3, of_text(text)),
        Content::Signature(_) => (4, 0),
        Content::Call(call) => {
            (5, pair(pair(of_text(call.id), of_text(call.name)), of_json(call.arguments)))
        }
        Content::Result(result) => {
            let start = pair(of_text(result.id), result.is_error.into());
            (RESULT, of_pieces(result).fold(start, pair))
        }
        Content::Compaction(block) => {
            (7, pair(of_text(block.text.unwrap_or_default()), of_json(block.opaque)))
        }
        Content::Other(json) => (8, of_json(*json)),
    };
    pair(kind, hash)
}

/// A part's identity, and what a marker in its place would stand for.
#[derive(Clone, Copy)]
pub struct Known {
    pub hash: u64,
    /// The mark that a result bears already.
    pub mark: Option<Mark>,
    /// Only a result's has a size: no other part needs one on every reading.
    pub original: Original,
}

pub fn know(content: &Content) -> Known {
    let hash = of_content(content);
    let own = Original { reference: Ref::of(hash), chars: 0 };
    let Content::Result(result) = content else { return Known { hash, mark: None, original: own } };
    let text = result.text();
    let sized = || {
        let attachments = result.content.iter().filter(|inner| inner.is_attachment());
        let chars = text.chars().count() + attachments.map(Content::encoded_size).sum::<usize>();
        Original { chars: chars.try_into().unwrap_or(u32::MAX), ..own }
    };
    let stub = stub::recognise(result.id, &text).map(|original| (Mark::Cleared, original));
    let (mark, original) = stub.or_else(|| marker::recognise(&text)).unzip();
    let original = original.unwrap_or_else(sized);
    let hash = match mark {
        Some(Mark::Shortened(_)) => hash,
        _ => of_result(original.reference, mark.is_some()),
    };
    Known { hash, mark, original }
}

fn of_result(reference: Ref, cleared: bool) -> u64 {
    pair(reference.into(), cleared.into())
}

/// The ref of output that bears another result's ref in a marker. `call` is its call's key.
pub fn ref_of_imitation(claimed: Ref, call: u32) -> Ref {
    Ref::of(pair(claimed.into(), call.into()))
}

/// A message's identity is its role's plus these.
pub fn of_part(ordinal: usize, hash: u64) -> u64 {
    pair(ordinal as u64, hash)
}

pub fn of_role(role: Role) -> u64 {
    role as u64
}

pub fn of_message(message: &Message) -> u64 {
    let parts =
        message.parts.iter().enumerate().map(|(at, part)| of_part(at, know(&part.content).hash));
    parts.fold(of_role(message.role), u64::wrapping_add)
}

/// The words alone, without keys or numbers: a `max_tokens` is not part of a prefix.
pub fn of_wording(json: Json) -> u64 {
    match json {
        Json::Text(text) => of_text(text),
        Json::List(items) => said(items).fold(0, |hash, item| pair(hash, of_wording(item))),
        Json::Map(entries) => entries
            .iter()
            // Our own additions go in `extra_body`, and callers may adopt them.
            .filter(|(key, _)| !is_cache_marker(key) && *key != "extra_body")
            .fold(0, |hash, &(_, value)| hash.wrapping_add(of_wording(value))),
        _ => 0,
    }
}
