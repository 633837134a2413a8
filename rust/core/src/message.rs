//! A message as every format reads it. Everything outside `formats` works on this.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::json::Json;
use crate::marker;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// System and developer messages, and items that configure the conversation.
    System,
    User,
    /// Everything that the model wrote: text, reasoning and calls.
    Assistant,
    /// A message or item that is only a result, in formats with such a role.
    Tool,
}

/// Whether a message holds for the rest of the conversation, and so must outlast a summary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    No,
    /// Words, which a summary can quote if there is no room for them.
    Instruction,
    /// A change to the tools or an option, which no text can stand for.
    Setting,
}

#[derive(Debug)]
pub struct Message<'a> {
    pub raw: Json<'a>,
    pub role: Role,
    /// A plain string is one text part, so moving a cache marker changes no part.
    pub parts: Vec<Part<'a>>,
    pub standing: Standing,
    /// The lifetime in seconds of the longest cache marker in the message.
    pub cache_seconds: Option<u32>,
}

impl<'a> Message<'a> {
    /// The part at this place among `parts`, if it is a result.
    pub fn result(&self, part: u32) -> Option<&ToolResult<'a>> {
        match &self.parts.get(part as usize)?.content {
            Content::Result(result) => Some(result),
            _ => None,
        }
    }

    /// The same for a call.
    pub fn call(&self, part: u32) -> Option<&Call<'a>> {
        match &self.parts.get(part as usize)?.content {
            Content::Call(call) => Some(call),
            _ => None,
        }
    }

    /// The text inside, if the message opens as our summaries do. Anyone can write that.
    pub fn summary(&self) -> Option<&'a str> {
        match (self.role, &self.parts.first()?.content) {
            (Role::User, Content::Text(text)) => marker::summary_inside(text),
            _ => None,
        }
    }

    /// The speaker's name, in a chat of several. On a call or a result it would be the tool's.
    pub fn name(&self) -> Option<&'a str> {
        self.raw.get("name").text()
    }

    pub fn is_bridge(&self) -> bool {
        let own =
            if self.role == Role::User { marker::USER_BRIDGE } else { marker::ASSISTANT_BRIDGE };
        matches!(self.parts[..], [Part { content: Content::Text(text), .. }] if text == own)
    }
}

#[derive(Debug)]
pub struct Part<'a> {
    /// Where the part stands in the message; only its format interprets this.
    pub index: usize,
    pub content: Content<'a>,
}

#[derive(Debug)]
pub enum Content<'a> {
    Text(&'a str),
    /// Structured data that the model reads as JSON.
    Data(Json<'a>),
    Media(Media<'a>),
    /// Reasoning that is a part of its own and can be removed; `opaque` is its signature.
    Reasoning {
        text: Cow<'a, str>,
        opaque: Json<'a>,
    },
    /// A signature that rides on a neighbouring part: hidden reasoning that cannot be removed.
    Signature(Json<'a>),
    Call(Call<'a>),
    Result(ToolResult<'a>),
    Compaction(Compaction<'a>),
    /// A block that we do not know: it passes through, and its size is an estimate.
    Other(Json<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MediaKind {
    Image,
    Document,
    Audio,
    Video,
}

#[derive(Debug)]
pub struct Media<'a> {
    pub kind: MediaKind,
    /// Base64, a data URL, raw bytes, a URL or a file id.
    pub source: Json<'a>,
    pub block: Json<'a>,
    pub mime: Option<&'a str>,
    /// The resolution that was asked for, such as `low`.
    pub detail: Option<&'a str>,
    /// `source` is the document's own text or blocks.
    pub plain: bool,
    /// The model is asked to cite this document.
    pub cited: bool,
}

impl<'a> Media<'a> {
    pub fn new(kind: MediaKind, source: Json<'a>, block: Json<'a>) -> Self {
        Self { kind, source, block, mime: None, detail: None, plain: false, cited: false }
    }
}

#[derive(Debug)]
pub struct Call<'a> {
    /// What pairs a result with this call: its id, or its name where there are no ids.
    pub id: &'a str,
    pub name: &'a str,
    /// A map, or text: JSON or free-form.
    pub arguments: Json<'a>,
    /// Must go back as it came, as a server-side tool's call must.
    pub fixed: bool,
    /// A running program made it and gets its result, so the model sees neither.
    pub by_program: bool,
}

#[derive(Debug)]
pub struct ToolResult<'a> {
    pub id: &'a str,
    pub content: Vec<Content<'a>>,
    pub is_error: bool,
    /// The call stays open, and a later result will carry the same id.
    pub running: bool,
    /// Text cannot replace it: a server-side result, a tool reference, a required screenshot.
    pub fixed: bool,
}

#[derive(Debug)]
pub struct Compaction<'a> {
    pub text: Option<&'a str>,
    pub opaque: Json<'a>,
    /// The provider ignores everything before this message.
    pub hides_earlier: bool,
    /// The beta that every request holding this block must name.
    pub beta: Option<&'static str>,
}

impl MediaKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::Document => "document",
            Self::Audio => "audio",
            Self::Video => "video",
        }
    }
}

/// The prose in a document or in a block that we do not know, without ids or encoded data.
fn wording(json: Json) -> String {
    const PROSE: [&str; 7] = ["title", "source", "url", "text", "content", "stdout", "stderr"];
    let parts: Vec<String> = match json {
        Json::Text(text) if !text.starts_with("data:") => return text.to_owned(),
        Json::List(items) => items.iter().map(|&item| wording(item)).collect(),
        Json::Map(_) => PROSE.iter().map(|key| wording(json.get(key))).collect(),
        _ => Vec::new(),
    };
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

impl<'a> Content<'a> {
    /// Media that cannot be shortened as text.
    pub fn is_attachment(&self) -> bool {
        matches!(self, Self::Media(Media { plain: false, .. }))
    }

    /// The characters of a media part's source.
    pub fn encoded_size(&self) -> usize {
        if let Self::Media(media) = self { media.source.wire_bytes() } else { 0 }
    }

    /// What a reader would see, with a label in place of media.
    pub fn readable(&self) -> Cow<'a, str> {
        match self {
            Self::Text(text) | Self::Data(Json::Map([(_, Json::Text(text))])) => (*text).into(),
            Self::Data(data) => data.render().into(),
            Self::Media(Media { plain: true, source, .. }) => wording(*source).into(),
            Self::Media(media) => format!("[{}]", media.kind.name()).into(),
            Self::Result(result) => result.readable(),
            Self::Call(call) => call.readable(),
            Self::Compaction(compaction) => compaction.text.unwrap_or_default().into(),
            Self::Other(block) => {
                let kind = block.get("type").text().unwrap_or("block");
                format!("[{kind}] {}", wording(*block)).trim_end().to_owned().into()
            }
            Self::Reasoning { .. } | Self::Signature(_) => "".into(),
        }
    }
}

impl<'a> Call<'a> {
    pub fn new(id: &'a str, name: &'a str, arguments: Json<'a>) -> Self {
        Self { id, name, arguments, fixed: false, by_program: false }
    }

    pub fn readable(&self) -> Cow<'a, str> {
        self.arguments.text().map_or_else(|| self.arguments.render().into(), Cow::from)
    }
}

impl<'a> ToolResult<'a> {
    /// It is fixed if it holds a block that we do not know, and so cannot safely replace.
    pub fn new(id: &'a str, content: Vec<Content<'a>>) -> Self {
        let fixed = content.iter().any(|inner| matches!(inner, Content::Other(_)));
        Self { id, content, is_error: false, running: false, fixed }
    }

    pub fn readable(&self) -> Cow<'a, str> {
        joined(self.content.iter())
    }

    /// What shortening cuts: all but the attachments.
    pub fn text(&self) -> Cow<'a, str> {
        joined(self.content.iter().filter(|inner| !inner.is_attachment()))
    }
}

fn joined<'a, 'b>(contents: impl Iterator<Item = &'b Content<'a>>) -> Cow<'a, str>
where
    'a: 'b,
{
    let join = |all: Cow<'a, str>, next: Cow<'a, str>| (all.into_owned() + "\n" + &next).into();
    contents.map(Content::readable).reduce(join).unwrap_or_default()
}
