//! A message as every format reads it. Everything outside `formats` works on this.

use std::borrow::Cow;

use crate::json::Json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// System and developer messages, and items that configure the conversation.
    System,
    User,
    /// Everything that the model wrote: text, reasoning and calls.
    Assistant,
    /// A message or item that is only a result, in formats with such a role.
    Tool,
}

#[derive(Debug)]
pub struct Message<'a> {
    pub raw: Json<'a>,
    pub role: Role,
    /// A plain string is one text part, so moving a cache marker changes no part.
    pub parts: Vec<Part<'a>>,
    /// Worth keeping word for word behind a summary, and valid there: a developer message, say.
    pub standing: bool,
    /// The lifetime in seconds of the longest cache marker in the message.
    pub cache_seconds: Option<u32>,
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
    /// A block that we do not know: it passes through, and its price is an estimate.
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

impl<'a> Content<'a> {
    /// What a reader would see, with a label in place of media.
    pub fn readable(&self) -> Cow<'a, str> {
        match self {
            Self::Text(text) | Self::Data(Json::Map([(_, Json::Text(text))])) => (*text).into(),
            Self::Data(data) => data.render().into(),
            Self::Media(media) => format!("[{}]", media.kind.name()).into(),
            Self::Result(result) => result.readable(),
            Self::Call(call) => call.readable(),
            Self::Compaction(compaction) => compaction.text.unwrap_or_default().into(),
            Self::Other(block) => {
                format!("[{}]", block.get("type").text().unwrap_or("block")).into()
            }
            Self::Reasoning { .. } | Self::Signature(_) => "".into(),
        }
    }
}

impl<'a> Call<'a> {
    pub fn readable(&self) -> Cow<'a, str> {
        self.arguments.text().map_or_else(|| self.arguments.render().into(), Cow::from)
    }
}

impl<'a> ToolResult<'a> {
    pub fn readable(&self) -> Cow<'a, str> {
        match self.content.as_slice() {
            [only] => only.readable(),
            all => all.iter().map(Content::readable).collect::<Vec<_>>().join("\n").into(),
        }
    }
}
