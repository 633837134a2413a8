//! What the format readers share.

use serde_json::Value;

use super::signs::{Sign, foreign_owner, set_keys};
use crate::cache::{EXPLICIT_LIFETIME, SHORT_LIFETIME};
use crate::error::{Error, Result};
use crate::json::{Json, Patch, Step};
use crate::message::{Content, Message, Part, Role, Standing};

/// The index of a part that is not an item of a list: a plain string, or the message itself.
pub const WHOLE: usize = usize::MAX;

pub fn message<'a>(raw: Json<'a>, role: Role, parts: Vec<Part<'a>>) -> Message<'a> {
    let is_setting = |part: &Part| matches!(part.content, Content::Other(_));
    let standing = match role {
        Role::System if parts.iter().any(is_setting) => Standing::Setting,
        Role::System => Standing::Instruction,
        _ => Standing::No,
    };
    Message { raw, role, parts, standing, cache_seconds: None }
}

pub fn whole(content: Content) -> Part {
    Part { index: WHOLE, content }
}

pub fn expected(what: &str, found: Json) -> Error {
    let found = match found {
        Json::Null => "nothing",
        Json::Bool(_) => "a boolean",
        Json::Int(_) | Json::Float(_) => "a number",
        Json::Text(_) => "a string",
        Json::Bytes(_) => "bytes",
        Json::List(_) => "a list",
        Json::Map(_) => "a mapping",
        Json::Opaque => "an object that cannot be read",
    };
    Error::malformed(format!("expected {what}, found {found}"))
}

/// `what` belongs to the format `meant`.
pub fn foreign(what: &str, meant: &str) -> Error {
    Error::malformed(format!("{what} belongs to another format; did you mean \"{meant}\"?"))
}

/// Refuses a message that has a key which only a format other than `own` uses.
pub fn refuse_foreign_keys(raw: Json, own: &str) -> Result<()> {
    for key in set_keys(raw).filter(|key| !matches!(*key, "role" | "content")) {
        if let Some(meant) = foreign_owner(Sign::MessageKey(key), own) {
            return Err(foreign("this key", meant).in_key(key));
        }
    }
    Ok(())
}

/// A block of a type that the format `own` does not know: another format's, or a new one.
pub fn unknown_block<'a>(block: Json<'a>, kind: &str, own: &str) -> Result<Content<'a>> {
    match foreign_owner(Sign::Block(block), own) {
        Some(meant) => Err(foreign(&format!("a block of type \"{kind}\""), meant).in_key("type")),
        None => Ok(Content::Other(block)),
    }
}

/// Whether a call says that code, and not the model itself, made it.
pub fn is_by_program(call: Json) -> bool {
    call.get("caller").get("type").text().is_some_and(|kind| kind != "direct")
}

/// The error for a message whose role the format lacks. `roles` lists those that it has.
pub fn unknown_role(raw: Json, roles: &str) -> Error {
    let kind = raw.get("type").text().unwrap_or_default();
    match (raw.get("role"), foreign_owner(Sign::ItemType(kind), "")) {
        (Json::Text(role), _) => match foreign_owner(Sign::Role(role), "") {
            Some(meant) => foreign("this role", meant),
            None => Error::malformed(format!("expected {roles}")),
        },
        (Json::Null, Some(meant)) => return foreign(&format!("a {kind} item"), meant),
        (other, _) => expected(roles, other),
    }
    .in_key("role")
}

pub fn map<'a>(value: Json<'a>, what: &str) -> Result<Json<'a>> {
    if matches!(value, Json::Map(_)) { Ok(value) } else { Err(expected(what, value)) }
}

pub fn text_at<'a>(map: Json<'a>, key: &str) -> Result<&'a str> {
    let value = map.get(key);
    value.text().ok_or_else(|| expected("a string", value).in_key(key))
}

/// The list under `key`, which may be absent.
pub fn list_at<'a>(map: Json<'a>, key: &str) -> Result<&'a [Json<'a>]> {
    match map.get(key) {
        Json::List(items) => Ok(items),
        Json::Null => Ok(&[]),
        other => Err(expected("a list", other).in_key(key)),
    }
}

/// The first of `keys` that has a value.
pub fn first_of<'a>(map: Json<'a>, keys: &[&str]) -> Json<'a> {
    first_set(keys.iter().map(|key| map.get(key)))
}

pub fn first_set<'a>(values: impl IntoIterator<Item = Json<'a>>) -> Json<'a> {
    values.into_iter().find(|value| !value.is_null()).unwrap_or(Json::Null)
}

/// Reads every item, and names the one that fails.
pub fn each<'a, T>(items: &[Json<'a>], read: impl Fn(Json<'a>) -> Result<T>) -> Result<Vec<T>> {
    items.iter().enumerate().map(|(at, &item)| read(item).map_err(|e| e.in_item(at))).collect()
}

/// Reads what is under `key`, a string or a list of blocks, and hands each piece to `keep`.
fn blocks_at<'a, T>(
    map: Json<'a>,
    key: &str,
    read: impl Fn(Json<'a>) -> Result<Content<'a>>,
    keep: impl Fn(usize, Content<'a>) -> T,
) -> Result<Vec<T>> {
    match map.get(key) {
        Json::Null => Ok(Vec::new()),
        Json::Text(text) => Ok(vec![keep(WHOLE, Content::Text(text))]),
        Json::List(blocks) => {
            let mut kept = Vec::with_capacity(blocks.len());
            for (index, &block) in blocks.iter().enumerate() {
                kept.push(keep(index, read(block).map_err(|e| e.in_item(index).in_key(key))?));
            }
            Ok(kept)
        }
        other => Err(expected("a string or a list", other).in_key(key)),
    }
}

pub fn parts_at<'a>(
    map: Json<'a>,
    key: &str,
    read: impl Fn(Json<'a>) -> Result<Content<'a>>,
) -> Result<Vec<Part<'a>>> {
    blocks_at(map, key, read, |index, content| Part { index, content })
}

/// The parts of a message that must have `content`.
pub fn content<'a>(
    message: Json<'a>,
    read: impl Fn(Json<'a>) -> Result<Content<'a>>,
) -> Result<Vec<Part<'a>>> {
    if message.get("content").is_null() {
        return Err(expected("a string or a list", Json::Null).in_key("content"));
    }
    parts_at(message, "content", read)
}

pub fn contents_at<'a>(
    map: Json<'a>,
    key: &str,
    read: impl Fn(Json<'a>) -> Result<Content<'a>>,
) -> Result<Vec<Content<'a>>> {
    blocks_at(map, key, read, |_, content| content)
}

/// Seconds in a lifetime such as `5m` or `1h`.
pub fn seconds(lifetime: Json) -> Option<u32> {
    let text = lifetime.text()?;
    [('s', 1), ('m', 60), ('h', 3600)]
        .into_iter()
        .find_map(|(unit, scale)| text.strip_suffix(unit)?.parse::<u32>().ok()?.checked_mul(scale))
}

/// The lifetime of the `cache_control` marker on `holder`.
pub fn marker_seconds(holder: Json) -> Option<u32> {
    lifetime(holder.get(CACHE_CONTROL))
}

/// The lifetime of a cache marker, if there is one.
pub fn lifetime(marker: Json) -> Option<u32> {
    (!marker.is_null()).then(|| seconds(marker.get("ttl")).unwrap_or(SHORT_LIFETIME))
}

/// The longest marker on `holder`, on its content blocks, or on theirs.
pub fn longest_marker(holder: Json) -> Option<u32> {
    let blocks = first_of(holder, &["content", "output"]).items();
    let inner = blocks.iter().filter_map(|&block| longest_marker(block)).max();
    let explicit = Some(holder.get(BREAKPOINT)).filter(|marker| !marker.is_null());
    let explicit = explicit.map(|marker| seconds(marker.get("ttl")).unwrap_or(EXPLICIT_LIFETIME));
    inner.max(marker_seconds(holder)).max(explicit)
}

pub const CACHE_CONTROL: &str = "cache_control";
pub const BREAKPOINT: &str = "prompt_cache_breakpoint";
const MARKERS: [&str; 2] = [CACHE_CONTROL, BREAKPOINT];

/// A text block of type `kind` that takes over the last cache marker among `replaced`.
pub fn text_block(kind: &str, text: &str, replaced: &[Json]) -> Value {
    let mut block = serde_json::json!({"type": kind, "text": text});
    for key in MARKERS {
        if let Some(marker) = replaced.iter().map(|old| old.get(key)).rfind(|m| !m.is_null()) {
            block[key] = without_nulls(marker);
        }
    }
    block
}

/// `text` in place of `content`: a plain string, unless a cache marker needs a block to sit on.
pub fn text_content(kind: &str, text: &str, content: Json) -> Value {
    let blocks = content.items();
    if blocks.iter().all(|&block| first_of(block, &MARKERS).is_null()) {
        text.into()
    } else {
        Value::Array(vec![text_block(kind, text, blocks)])
    }
}

/// A flat map without the unset fields that an SDK object has.
pub fn without_nulls(map: Json) -> Value {
    let set = map.entries().iter().filter(|(_, value)| !value.is_null());
    Value::Object(set.map(|&(key, value)| (key.to_owned(), value.to_value())).collect())
}

pub fn set(path: Vec<Step>, value: Value) -> Vec<Patch> {
    vec![Patch { path, value: Some(value) }]
}

/// Removes a reasoning part. Providers refuse an empty message, so it goes with its last part.
pub fn remove(message: &Message, part: &Part, mut path: Vec<Step>) -> Vec<Patch> {
    let only_reasoning =
        message.parts.iter().all(|part| matches!(part.content, Content::Reasoning { .. }));
    if only_reasoning && message.parts.first().is_some_and(|first| first.index == part.index) {
        path.clear();
    }
    vec![Patch { path, value: None }]
}

/// The sum of the figures that are present.
pub fn sum(figures: impl IntoIterator<Item = Option<u64>>) -> Option<u64> {
    figures.into_iter().flatten().reduce(u64::saturating_add)
}

/// Removes one of a request's own keys.
pub fn unset(key: &'static str) -> Patch {
    Patch { path: vec![Step::Key(key)], value: None }
}
