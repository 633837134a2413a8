//! The turn in which an agent fetches again what it missed.

use bumpalo::Bump;
use serde_json::Value;

use super::{Exchange, Source, Spot, literals};
use crate::error::Result;
use crate::formats::Format;
use crate::json::{Json, Step};
use crate::message::{Content, Message};

/// The tool that stands for however an agent gets back what no tool gave it.
const LOOK_UP: &str = "look_up";

/// The messages that bring the text of `source` back. `read` gives a message of the history.
///
/// An earlier call and its result are the pattern for a new one under `id`, so that no format
/// needs a writer of calls. With no earlier call, the user brings the text.
pub fn messages<'a>(
    format: &dyn Format,
    source: &Source,
    read: impl Fn(Spot) -> Result<Message<'a>>,
    id: &str,
) -> Result<Vec<Value>> {
    let mut lines = Vec::new();
    if let Some(part) = read(source.text)?.parts.get(source.text.part) {
        literals::texts(&part.content, &mut |text| lines.push(text.to_owned()));
    }
    let (text, mut turn) = (lines.join("\n"), None);
    if let Some(exchange) = source.exchange {
        let pattern = (&read(exchange.call)?, &read(exchange.result)?);
        turn = repeated(format, exchange, pattern, source.tool.is_some(), id, &text);
    }
    Ok(turn.unwrap_or_else(|| vec![format.user_message(&text)]))
}

fn repeated(
    format: &dyn Format,
    exchange: Exchange,
    (asking, answering): (&Message, &Message),
    is_same_tool: bool,
    id: &str,
    text: &str,
) -> Option<Vec<Value>> {
    let part = asking.parts.get(exchange.call.part)?;
    let Content::Call(call) = &part.content else { return None };
    let call_path = format.payload(asking, part);
    let result_path = format.payload(answering, answering.parts.get(exchange.result.part)?);

    let mut item = asking.raw.at(to_item(&call_path)).to_value();
    if call.id != call.name {
        replace(&mut item, call.id, id);
    }
    if !is_same_tool {
        replace(&mut item, call.name, LOOK_UP);
    }
    let result = format.tool_result(Json::from_value(&item, &Bump::new()), text, false);
    Some(vec![alone(asking.raw, &call_path, item)?, alone(answering.raw, &result_path, result)?])
}

/// The start of `path` that leads to a block; empty where the message is the block.
fn to_item(path: &[Step]) -> &[Step] {
    let index = path.iter().position(|step| matches!(step, Step::Index(_)));
    &path[..index.map_or(0, |at| at + 1)]
}

/// `message` with `item` as the only block of the list that `path` passes through.
fn alone(message: Json, path: &[Step], item: Value) -> Option<Value> {
    let Some((_, keys)) = to_item(path).split_last() else { return Some(item) };
    let mut message = message.to_value();
    let list = keys.iter().try_fold(&mut message, |value, step| match step {
        Step::Key(key) => value.get_mut(key),
        Step::Index(_) => None,
    })?;
    *list = Value::Array(vec![item]);
    Some(message)
}

fn replace(value: &mut Value, old: &str, new: &str) {
    match value {
        Value::String(text) if text == old => new.clone_into(text),
        Value::Object(map) => map.values_mut().for_each(|inner| replace(inner, old, new)),
        _ => {}
    }
}
