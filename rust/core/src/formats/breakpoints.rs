//! Cache breakpoints, for providers that cache only when asked.

use serde_json::{Value, json};

use super::read::{self, CACHE_CONTROL};
use crate::json::{Json, Patch, Step};

/// A breakpoint that names no lifetime lasts this many seconds.
pub const SHORT_LIFETIME: u32 = 300;

/// The breakpoints that a request has outside its messages, as lifetimes in seconds.
#[derive(Clone, Debug, Default)]
pub struct Outside {
    /// On the system prompt and the tools.
    pub leading: Vec<u32>,
    /// On the request itself, which puts it at the end of the history.
    pub trailing: Option<u32>,
}

/// How a format writes breakpoints.
pub trait Breakpoints: Sync {
    fn outside(&self, request: Json) -> Outside;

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

/// Claude's key, on a block of one of these types. Bedrock and Vertex refuse it on the request.
pub struct CacheControl(pub &'static [&'static str]);

fn on_block(at: usize, value: Option<Value>) -> Patch {
    Patch { path: vec![Step::Key("content"), Step::Index(at), Step::Key(CACHE_CONTROL)], value }
}

impl Breakpoints for CacheControl {
    fn outside(&self, request: Json) -> Outside {
        let holders = ["tools", "system"].into_iter().flat_map(|key| request.get(key).items());
        Outside {
            leading: holders.filter_map(|&holder| read::marker_seconds(holder)).collect(),
            trailing: read::marker_seconds(request.get("extra_body"))
                .or(read::marker_seconds(request)),
        }
    }

    fn count(&self, message: Json) -> usize {
        let inner = message.get("content").items().iter().map(|&block| self.count(block));
        inner.sum::<usize>() + usize::from(read::marker_seconds(message).is_some())
    }

    fn place(&self, message: Json, seconds: u32) -> Vec<Patch> {
        let (content, marker) = (message.get("content"), breakpoint("ephemeral", seconds));
        let is_blank = |text: Json| text.text().is_some_and(|text| text.trim().is_empty());
        if let Some(text) = content.text().filter(|_| !is_blank(content)) {
            let block = json!({"type": "text", "text": text, CACHE_CONTROL: marker});
            return read::set(vec![Step::Key("content")], Value::Array(vec![block]));
        }
        let takes_one = |block: &Json| {
            block.get("type").text().is_some_and(|kind| self.0.contains(&kind))
                && !is_blank(block.get("text"))
        };
        let last = content.items().iter().rposition(takes_one);
        last.map(|at| on_block(at, Some(marker))).into_iter().collect()
    }

    fn remove(&self, message: Json) -> Vec<Patch> {
        let blocks = message.get("content").items().iter().enumerate();
        let marked = blocks.filter(|(_, block)| read::marker_seconds(**block).is_some());
        marked.map(|(at, _)| on_block(at, None)).collect()
    }
}
