//! Cache breakpoints, for providers that cache only when asked.

use serde_json::{Value, json};

use super::read::{self, BREAKPOINT, CACHE_CONTROL};
use crate::cache::{MOST_BREAKPOINTS, SHORT_LIFETIME};
use crate::identity;
use crate::json::{Json, Patch, Step};

/// The breakpoints that a request has outside its messages, as lifetimes in seconds.
#[derive(Clone, Debug, Default)]
pub struct Outside {
    /// On the system prompt and the tools.
    pub leading: Vec<u32>,
    pub is_system_marked: bool,
    pub system_blocks: usize,
    /// The hash of the preamble's wording before a breakpoint made a block of its system prompt.
    pub unmarked_wording: Option<u64>,
    /// On the request itself, which puts it at the end of the history.
    pub trailing: Option<u32>,
}

/// Which of a format's breakpoints a model takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Usual,
    /// The model caches unasked, and keeps a shorter prefix only at a breakpoint.
    Explicit,
    /// It refuses one behind a tool, a call or a result.
    AfterText,
}

/// How a format writes breakpoints.
pub trait Breakpoints: Sync {
    /// How many a request may have.
    fn slots(&self) -> usize {
        MOST_BREAKPOINTS
    }

    fn outside(&self, request: Json) -> Outside;

    /// The request's keys for the system prompt and for the tools, if they take one.
    fn outside_keys(&self) -> &'static [&'static str];

    /// Puts one at the end of the one such field that `request` has. `None` takes it away.
    fn place_outside(&self, request: Json, seconds: Option<u32>) -> Vec<Patch>;

    fn count(&self, message: Json) -> usize;

    /// Puts one at the end of `message`. No patches if it cannot take one.
    fn place(&self, message: Json, seconds: u32) -> Vec<Patch>;

    /// Undoes `place`.
    fn remove(&self, message: Json) -> Vec<Patch>;
}

/// A breakpoint of the type `kind`. Older routes refuse a `ttl`, so the default one is left out.
pub fn breakpoint(kind: &str, seconds: u32) -> Value {
    if seconds > SHORT_LIFETIME {
        json!({"type": kind, "ttl": "1h"})
    } else {
        json!({"type": kind})
    }
}

/// Claude's key. Some routes refuse it on the request itself.
pub struct CacheControl {
    /// The types of block that take it.
    pub blocks: &'static [&'static str],
    pub outside_keys: &'static [&'static str],
}

fn on_block(key: &'static str, at: usize, value: Option<Value>) -> Patch {
    Patch { path: vec![Step::Key(key), Step::Index(at), Step::Key(CACHE_CONTROL)], value }
}

fn unmarked_wording(request: Json) -> Option<u64> {
    let &[block] = request.get("system").items() else { return None };
    read::marker_seconds(block)?;
    let unmarked = |&(key, value)| (key, if key == "system" { block.get("text") } else { value });
    Some(identity::of_wording(Json::Map(
        &request.entries().iter().map(unmarked).collect::<Vec<_>>(),
    )))
}

fn remove_in(holder: Json, key: &'static str) -> Vec<Patch> {
    let blocks = holder.get(key).items().iter().enumerate();
    let marked = blocks.filter(|(_, block)| read::marker_seconds(**block).is_some());
    marked.map(|(at, _)| on_block(key, at, None)).collect()
}

impl CacheControl {
    fn place_in(&self, holder: Json, key: &'static str, seconds: u32) -> Vec<Patch> {
        let (content, marker) = (holder.get(key), breakpoint("ephemeral", seconds));
        let is_blank = |text: Json| text.text().is_some_and(|text| text.trim().is_empty());
        if let Some(text) = content.text().filter(|_| !is_blank(content)) {
            let block = json!({"type": "text", "text": text, CACHE_CONTROL: marker});
            return read::set(vec![Step::Key(key)], Value::Array(vec![block]));
        }
        let takes_one = |block: &Json| {
            block.get("type").text().is_some_and(|kind| self.blocks.contains(&kind))
                && !is_blank(block.get("text"))
        };
        let last = content.items().iter().rposition(takes_one);
        last.map(|at| on_block(key, at, Some(marker))).into_iter().collect()
    }
}

impl Breakpoints for CacheControl {
    fn outside(&self, request: Json) -> Outside {
        let holders = ["tools", "system"].into_iter().flat_map(|key| request.get(key).items());
        Outside {
            leading: holders.filter_map(|&holder| read::marker_seconds(holder)).collect(),
            system_blocks: request.get("system").items().len(),
            unmarked_wording: unmarked_wording(request),
            is_system_marked: (request.get("system").items().iter())
                .any(|&block| read::marker_seconds(block).is_some()),
            trailing: read::marker_seconds(request.get("extra_body"))
                .or(read::marker_seconds(request)),
        }
    }

    fn count(&self, message: Json) -> usize {
        let inner = message.get("content").items().iter().map(|&block| self.count(block));
        inner.sum::<usize>() + usize::from(read::marker_seconds(message).is_some())
    }

    fn outside_keys(&self) -> &'static [&'static str] {
        self.outside_keys
    }

    fn place_outside(&self, request: Json, seconds: Option<u32>) -> Vec<Patch> {
        let Some(seconds) = seconds else {
            return self.outside_keys.iter().flat_map(|key| remove_in(request, key)).collect();
        };
        let mut tools = request.get("tools").items().iter();
        match tools.rposition(|tool| !tool.get("defer_loading").is_true()) {
            Some(at) => vec![on_block("tools", at, Some(breakpoint("ephemeral", seconds)))],
            None => self.place_in(request, "system", seconds),
        }
    }

    fn place(&self, message: Json, seconds: u32) -> Vec<Patch> {
        self.place_in(message, "content", seconds)
    }

    fn remove(&self, message: Json) -> Vec<Patch> {
        remove_in(message, "content")
    }
}

/// OpenAI's key, on a part of this type. The provider puts a fourth at the end itself.
pub struct Explicit(pub &'static str);

impl Explicit {
    /// A Responses result has its content under `output`.
    fn key(message: Json) -> &'static str {
        if message.get("output").is_null() { "content" } else { "output" }
    }

    fn marked(message: Json<'_>) -> impl Iterator<Item = usize> {
        let parts = message.get(Self::key(message)).items().iter().enumerate();
        parts.filter(|(_, part)| !part.get(BREAKPOINT).is_null()).map(|(at, _)| at)
    }

    fn on_part(message: Json, at: usize, value: Option<Value>) -> Patch {
        let path = vec![Step::Key(Self::key(message)), Step::Index(at), Step::Key(BREAKPOINT)];
        Patch { path, value }
    }
}

impl Breakpoints for Explicit {
    fn slots(&self) -> usize {
        MOST_BREAKPOINTS - 1
    }

    fn outside(&self, _: Json) -> Outside {
        Outside::default()
    }

    fn outside_keys(&self) -> &'static [&'static str] {
        &[]
    }

    fn place_outside(&self, _: Json, _: Option<u32>) -> Vec<Patch> {
        Vec::new()
    }

    fn count(&self, message: Json) -> usize {
        Self::marked(message).count()
    }

    fn place(&self, message: Json, _: u32) -> Vec<Patch> {
        let (key, marker) = (Self::key(message), json!({"mode": "explicit"}));
        let takes_parts = match message.get("role").text() {
            Some(role) => role != "assistant" || self.0 == "text",
            None => matches!(
                message.get("type").text(),
                Some("function_call_output" | "custom_tool_call_output")
            ),
        };
        match message.get(key) {
            Json::Text(text) if takes_parts && !text.is_empty() => {
                let part = json!({"type": self.0, "text": text, BREAKPOINT: marker});
                read::set(vec![Step::Key(key)], Value::Array(vec![part]))
            }
            parts => {
                let last = parts.items().iter().rposition(|p| p.get("type").text() == Some(self.0));
                last.map(|at| Self::on_part(message, at, Some(marker))).into_iter().collect()
            }
        }
    }

    fn remove(&self, message: Json) -> Vec<Patch> {
        Self::marked(message).map(|at| Self::on_part(message, at, None)).collect()
    }
}
