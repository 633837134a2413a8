//! Turns a message's edits into patches in its format.

use serde_json::Value;

use super::{Edit, Op};
use crate::formats::{Format, Rewrite};
use crate::identity;
use crate::json::{Json, Patch};
use crate::ledger::{Slot, Tools};
use crate::marker::{self, Original};
use crate::message::{Content, Message};

/// Argument values up to this many bytes stay: they say what the call was about.
const LONGEST_KEPT_ARGUMENT: usize = 200;

/// `slots` are the message's own, in order. An edit that does not suit its part is passed over.
pub fn patches(
    format: &dyn Format,
    message: &Message,
    edits: &[Edit],
    slots: &[Slot],
    tools: &Tools,
) -> Vec<Patch> {
    let strips = edits.iter().any(|edit| edit.op == Op::StripReasoning);
    let is_reasoning = |content: &Content| matches!(content, Content::Reasoning { .. });
    if strips && message.parts.iter().all(|part| is_reasoning(&part.content)) {
        // Providers refuse an empty message.
        return vec![Patch { path: Vec::new(), value: None }];
    }
    let mut patches = Vec::new();
    for (at, part) in message.parts.iter().enumerate().rev() {
        let mut rewrite = |rewrite: Rewrite| patches.extend(format.rewrite(message, part, rewrite));
        if strips && is_reasoning(&part.content) {
            rewrite(Rewrite::Remove);
        }
        let own = edits[edits.partition_point(|edit| (edit.part as usize) < at)..].iter();
        let own = own.take_while(|edit| edit.part as usize == at && edit.op != Op::StripReasoning);
        let slot = slots.binary_search_by_key(&at, |slot| slot.part as usize).map(|n| slots[n]);
        let (Some(edit), Ok(slot)) = (own.last(), slot) else { continue };
        let original = identity::know(&part.content).original;
        let sized = |chars: usize| Original { chars: chars as u32, ..original };
        let tool = tools.name(slot.tool);
        match (&part.content, edit.op) {
            (Content::Result(result), Op::Shorten(keep)) if !result.fixed => {
                rewrite(Rewrite::Result(&marker::shortened(
                    &result.readable(),
                    keep as usize,
                    original,
                )));
            }
            (Content::Result(result), Op::Clear) if !result.fixed => {
                rewrite(Rewrite::Result(&marker::cleared(tool, "result", original)));
            }
            (Content::Call(call), Op::Clear) if !call.fixed => {
                let marker =
                    marker::cleared(tool, "arguments", sized(call.readable().chars().count()));
                rewrite(Rewrite::Arguments(shrunk(call.arguments, &marker)));
            }
            (Content::Media(media), Op::Clear) => {
                let original = sized(media.source.wire_bytes());
                rewrite(Rewrite::Media(&marker::cleared(media.kind.name(), "data", original)));
            }
            _ => {}
        }
    }
    patches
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
    match serde_json::from_str(text) {
        Ok(parsed @ Value::Object(_)) => {
            shrunk(Json::from_value(&parsed, &bumpalo::Bump::new()), marker).to_string().into()
        }
        // Valid for a free-form tool too, and still JSON if the text was some other JSON.
        _ => serde_json::json!({ "arguments": marker }).to_string().into(),
    }
}
