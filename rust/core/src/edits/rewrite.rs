//! Turns a message's edits into patches in its format.

use bumpalo::Bump;
use serde_json::Value;

use super::stub::Stub;
use super::{Edit, Op};
use crate::counting;
use crate::formats::{Format, Meter, Rewrite};
use crate::json::{Json, Patch, Step};
use crate::ledger::{Slot, longest_text};
use crate::marker::{self, Original};
use crate::message::{Content, Message, Part, ToolResult};
use crate::purpose::Intent;
use crate::source::read_json_in;

/// Argument values up to this many bytes stay: they say what the call was about.
const LONGEST_KEPT_ARGUMENT: usize = 200;
/// Room in a field for the marker between the two ends of a shortened text.
pub const MARKER_CHARS: u32 = 100;

/// Providers refuse an empty message, so one that held only reasoning is left with a marker, or
/// is removed if it `may_go`.
pub fn without_reasoning(format: &dyn Format, message: &Message, may_go: bool) -> Vec<Patch> {
    let is_reasoning = |part: &Part| matches!(part.content, Content::Reasoning { .. });
    let is_emptied = message.parts.iter().all(is_reasoning);
    if is_emptied && may_go {
        return vec![Patch { path: Vec::new(), value: None }];
    }
    let remove = |(at, part)| match at {
        0 if is_emptied => format.rewrite(message, part, Rewrite::Media(marker::NO_REASONING)),
        _ => format.rewrite(message, part, Rewrite::Remove),
    };
    let reasoning = message.parts.iter().enumerate().rev().filter(|(_, part)| is_reasoning(part));
    reasoning.flat_map(remove).collect()
}

/// The part that `slot` stands for.
pub struct Target<'a> {
    pub format: &'a dyn Format,
    pub message: &'a Message<'a>,
    pub slot: &'a Slot,
    pub tool: &'a str,
}

impl Target<'_> {
    /// Carries out the last of the part's `edits`, unless it does not suit the part. A stub needs
    /// the `intent` of its call.
    pub fn patches(&self, edits: &[Edit], intent: Option<&Intent>) -> Option<Vec<Patch>> {
        let Self { format, message, slot, tool } = *self;
        let (part, original) = (message.parts.get(slot.part as usize)?, slot.original());
        let Edit { op, names_recall, .. } = *edits.last()?;
        let rewrite = |rewrite: Rewrite| format.rewrite(message, part, rewrite);
        let sized = |chars: usize| Original { chars: chars as u32, ..original };
        let cleared = |name, what, original| marker::cleared(name, what, original, names_recall);
        // A caller who adopted the request has only what shortening left, so a stub starts from that.
        let text_of = |result: &ToolResult<'_>| match edits[0] {
            Edit { op: Op::Shorten { chars, .. }, names_recall, .. } => {
                Some(marker::shortened(&result.text(), chars as usize, original, names_recall))
            }
            _ => None,
        };
        Some(match (&part.content, op) {
            (Content::Result(ToolResult { fixed: true, .. }), _) => return None,
            (Content::Call(call), _) if call.fixed => return None,
            (Content::Result(result), Op::Shorten { attachments, .. }) => {
                shortened(format, (message, part, result), &text_of(result)?, attachments as usize)
            }
            (Content::Result(_), Op::Clear) => {
                rewrite(Rewrite::Result(&cleared(tool, "result", original)))
            }
            (Content::Result(result), Op::Stub { is_superseded }) => {
                let text = text_of(result).map_or_else(|| result.text(), Into::into);
                let stub = Stub { tool, intent: intent?, original, is_superseded, names_recall };
                rewrite(Rewrite::Result(&stub.write(result, &text)))
            }
            (Content::Call(call), Op::Clear) => {
                let marker = cleared(tool, "arguments", sized(call.readable().chars().count()));
                rewrite(Rewrite::Arguments(shrunk(call.arguments, &marker)))
            }
            (Content::Call(call), Op::Shorten { chars, .. }) => {
                let original = sized(call.readable().chars().count());
                let cut = |text: &str, keep| marker::shortened(text, keep, original, names_recall);
                let arguments = shortened_arguments(call.arguments, chars as usize, &cut);
                rewrite(Rewrite::Arguments(arguments))
            }
            (Content::Media(media), Op::Clear) => {
                let original = sized(part.content.encoded_size());
                rewrite(Rewrite::Media(&cleared(media.kind.name(), "data", original)))
            }
            _ => return None,
        })
    }
}

impl Op {
    /// The shortening that leaves `result` at most `tokens`. Attachments may take half, or what the
    /// text does not need.
    pub fn shorten(result: &ToolResult, tokens: usize, meter: Meter) -> Self {
        let text = result.text();
        let counts = result.content.iter().filter(|inner| inner.is_attachment());
        let counts = counts.map(|attachment| counting::content(attachment, meter).tokens);
        let (mut room, mut attachments) = (tokens, 0);
        // A token takes a byte or more, so this is at least what the text needs.
        let reserved = text.len().min(tokens / 2);
        for size in counts {
            let Some(rest) = room.checked_sub(size).filter(|&rest| rest >= reserved) else {
                break;
            };
            (room, attachments) = (rest, attachments + 1);
        }
        Self::Shorten { chars: marker::ends_within(&text, room, meter.count) as u32, attachments }
    }
}

/// Makes `text` the result's only text, beside its first `attachments`.
fn shortened(
    format: &dyn Format,
    (message, part, result): (&Message, &Part, &ToolResult),
    text: &str,
    attachments: usize,
) -> Vec<Patch> {
    let path = format.payload(message, part);
    let blocks = message.raw.at(&path).items();
    let is_attachment = |&at: &usize| result.content[at].is_attachment();
    let first_lost =
        (0..result.content.len()).filter(is_attachment).nth(attachments).unwrap_or(usize::MAX);
    let lost: Vec<usize> =
        (0..result.content.len()).filter(|at| *at >= first_lost || !is_attachment(at)).collect();
    let replaced: Vec<Json> = lost.iter().filter_map(|&at| blocks.get(at).copied()).collect();
    let keeps_some =
        blocks.len() == result.content.len() && (1..blocks.len()).contains(&lost.len());
    let Some(block) = format.result_block(text, &replaced).filter(|_| keeps_some) else {
        return format.rewrite(message, part, Rewrite::Result(text));
    };
    let put = |at: usize, value| Patch { path: [&path[..], &[Step::Index(at)]].concat(), value };
    lost[1..].iter().rev().map(|&at| put(at, None)).chain([put(lost[0], Some(block))]).collect()
}

/// A text with only so many characters at each end, and a marker between them.
type Cut<'a> = &'a dyn Fn(&str, usize) -> String;

/// Arguments with no text longer than two ends of `keep` characters and a marker. JSON text is
/// one such text itself. It stays valid, with the same keys if they fit.
fn shortened_arguments(arguments: Json, keep: usize, cut: Cut) -> Value {
    let Json::Text(text) = arguments else { return with_short_texts(arguments, keep, cut) };
    let (arena, most) = (Bump::new(), 2 * keep + MARKER_CHARS as usize);
    let parsed = read_json_in(text.as_bytes(), &arena).ok();
    let wrapped = [("arguments", arguments)];
    let shapes =
        parsed.filter(|json| matches!(json, Json::Map(_))).into_iter().chain([Json::Map(&wrapped)]);
    // Escapes, keys and other texts take room too.
    let keeps = std::iter::successors(Some(keep), |&keep| (keep > 0).then_some(keep / 2));
    let tries = shapes.flat_map(|json| keeps.clone().map(move |keep| (json, keep)));
    let mut written = tries.map(|(json, keep)| with_short_texts(json, keep, cut).to_string());
    written
        .find(|text| longest_text(Json::Text(text)) <= most)
        .unwrap_or_else(|| "{}".into())
        .into()
}

fn with_short_texts(json: Json, keep: usize, cut: Cut) -> Value {
    let inner = |json| with_short_texts(json, keep, cut);
    match json {
        Json::Text(text) if longest_text(json) > 2 * keep + MARKER_CHARS as usize => {
            cut(text, keep).into()
        }
        Json::List(items) => items.iter().copied().map(inner).collect(),
        Json::Map(entries) => entries.iter().map(|&(key, value)| (key, inner(value))).collect(),
        _ => json.to_value(),
    }
}

/// The arguments with each large value replaced. JSON text stays valid JSON with the same keys.
fn shrunk(arguments: Json, marker: &str) -> Value {
    let Json::Text(text) = arguments else {
        let shrink = |&(key, value): &(&str, Json)| {
            let large = value.wire_bytes() > LONGEST_KEPT_ARGUMENT;
            (key.to_owned(), if large { marker.into() } else { value.to_value() })
        };
        return Value::Object(arguments.entries().iter().map(shrink).collect());
    };
    match read_json_in(text.as_bytes(), &Bump::new()) {
        Ok(parsed @ Json::Map(_)) => shrunk(parsed, marker).to_string().into(),
        // Valid for a free-form tool too, and still JSON if the text was some other JSON.
        _ => serde_json::json!({ "arguments": marker }).to_string().into(),
    }
}
