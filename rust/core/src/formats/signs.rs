//! Tells formats apart, by what each claims as its own.

use super::{FORMATS, Format};
use crate::json::Json;

/// Something in a request that may give its format away.
#[derive(Clone, Copy)]
pub enum Sign<'a> {
    RequestKey(&'a str),
    MessageKey(&'a str),
    Role(&'a str),
    /// The `type` of an item of the history.
    ItemType(&'a str),
    Block(Json<'a>),
}

/// The name of the format that has `sign`, if the format `own` has not.
pub fn foreign_owner(sign: Sign, own: &str) -> Option<&'static str> {
    let mut owners = FORMATS.iter().filter(|format| format.claims(sign)).map(|f| f.name());
    let first = owners.next()?;
    (first != own && owners.all(|name| name != own)).then_some(first)
}

/// The format of `request`. `None` if it has no history, or would suit several.
pub fn sniff(request: Json) -> Option<&'static dyn Format> {
    let mut possible: Vec<_> =
        FORMATS.iter().copied().filter(|f| !request.get(f.history_key()).is_null()).collect();
    let history = request.get(possible.first()?.history_key());
    let in_messages = history.items().iter().flat_map(|&message| {
        let role = message.get("role").text().map(Sign::Role);
        let blocks = message.get("content").items().iter().map(|&block| Sign::Block(block));
        set_keys(message).map(Sign::MessageKey).chain(role).chain(blocks)
    });
    for sign in in_messages.chain(set_keys(request).map(Sign::RequestKey)) {
        if possible.len() == 1 {
            break;
        } else if possible.iter().any(|format| format.claims(sign)) {
            possible.retain(|format| format.claims(sign));
        }
    }
    if let ([_, _, ..], Some(&first)) = (&possible[..], history.items().first()) {
        possible.retain(|format| format.parse(first).is_ok());
    }
    (possible.len() == 1).then(|| possible[0])
}

pub fn set_keys(map: Json<'_>) -> impl Iterator<Item = &str> {
    let is_set = |entry: &&(_, Json)| !matches!(entry.1, Json::Null | Json::List([]));
    map.entries().iter().filter(is_set).map(|entry| entry.0)
}
