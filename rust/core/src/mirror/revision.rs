//! A `Change` in terms that no format owns, for an adapter to make in its host's message.

use bumpalo::Bump;
use serde_json::Value;

use crate::change::Change;
use crate::error::Result;
use crate::formats::Format;
use crate::json::{Json, Step};
use crate::message::{Content, Part, Role, ToolResult};
use crate::source::read_json;

/// What a window changed in one message.
#[derive(Debug, Default, PartialEq)]
pub struct Revision {
    /// New content and arguments, by call id.
    pub results: Vec<(String, Vec<Piece>)>,
    pub arguments: Vec<(String, Value)>,
    /// The text that replaces an attachment, by its position among the message's blocks.
    pub media: Vec<(usize, String)>,
    pub without_reasoning: bool,
    pub without_citations: bool,
    /// The whole of a reply that held only reasoning, and that must not be left out.
    pub stand_in: Option<String>,
}

/// A piece of a result's new content.
#[derive(Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// The attachment at this position in the old content stays.
    Kept(usize),
}

/// A summary, or a bridge beside it.
pub struct SummaryMessage<'a> {
    pub role: Role,
    /// `None` unless the message is bare text.
    pub text: Option<&'a str>,
}

impl Revision {
    /// What `change` does to the message `raw`.
    pub fn of(format: &dyn Format, raw: Json, change: &Change) -> Result<Self> {
        let (arena, mut revision) = (Bump::new(), Self::default());
        let old = format.parse(raw)?;
        let new = format.parse(change.applied(raw, &arena).unwrap_or(Json::Null))?;
        if old.parts.iter().all(|part| matches!(part.content, Content::Reasoning { .. }))
            && let [Part { content: Content::Text(text), .. }] = new.parts[..]
        {
            return Ok(Self { without_reasoning: true, stand_in: Some(text.into()), ..revision });
        }
        let mut new_parts = new.parts.iter().map(|part| &part.content);
        for part in &old.parts {
            let path = format.payload(&old, part);
            let part_change = change.at(&path);
            if part_change == Some(&Change::Remove) {
                // Reasoning outside the blocks is only counted: the host decides what goes back.
                revision.without_reasoning |= matches!(path.last(), Some(Step::Index(_)));
                continue;
            }
            let (Some(content), Some(part_change)) = (new_parts.next(), part_change) else {
                continue;
            };
            match (&part.content, content) {
                (Content::Result(before), Content::Result(after)) => {
                    let content = match (old.role, &after.content[..]) {
                        (Role::Tool, [Content::Text(text)]) => {
                            vec![Piece::Text(before.with_computer_keys(text))]
                        }
                        _ => pieces(before, after, part_change),
                    };
                    revision.results.push((after.id.to_owned(), content));
                }
                (_, Content::Call(call)) => {
                    let arguments = match call.arguments {
                        Json::Text(text) => read_json(text.as_bytes(), |it| Ok(it.to_value()))?,
                        arguments => arguments.to_value(),
                    };
                    revision.arguments.push((call.id.to_owned(), arguments));
                }
                (Content::Text(_), _) => revision.without_citations = true,
                (_, Content::Text(text)) => revision.media.push((part.index, (*text).to_owned())),
                _ => {}
            }
        }
        Ok(revision)
    }
}

/// `change` turned the content of `before` into that of `after`.
fn pieces(before: &ToolResult, after: &ToolResult, change: &Change) -> Vec<Piece> {
    let stays = |at: &usize| change.at(&[Step::Index(*at)]) != Some(&Change::Remove);
    let mut places = (0..before.content.len()).filter(stays);
    let piece = |content: &Content| match (places.next(), content) {
        (Some(place), Content::Media(_)) => Piece::Kept(place),
        _ => Piece::Text(content.readable().into_owned()),
    };
    after.content.iter().map(piece).collect()
}

impl<'a> SummaryMessage<'a> {
    /// The message that `change` puts in.
    pub fn of(format: &dyn Format, change: &'a Change, arena: &'a Bump) -> Result<Self> {
        let message = format.parse(change.applied(Json::Null, arena).unwrap_or(Json::Null))?;
        let text = match &message.parts[..] {
            [part] if matches!(part.content, Content::Text(_)) => {
                message.raw.at(&format.payload(&message, part)).text()
            }
            _ => None,
        };
        Ok(Self { role: message.role, text })
    }
}
