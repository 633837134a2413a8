//! What the two OpenAI formats share.

use super::{Usage, read};
use crate::json::Json;
use crate::message::Role;

pub fn role(raw: Json) -> Option<Role> {
    match raw.get("role").text()? {
        "user" => Some(Role::User),
        "assistant" => Some(Role::Assistant),
        "system" | "developer" => Some(Role::System),
        _ => None,
    }
}

/// The cache lifetime that a request asks for.
pub fn cache_seconds(request: Json) -> Option<u32> {
    read::seconds(request.get("prompt_cache_options").get("ttl"))
}

/// Reads `usage` by a format's keys: input, its details, output, its details.
pub fn usage(usage: Json, keys: [&str; 4]) -> Option<Usage> {
    let [input, input_details, output, output_details] = keys.map(|key| usage.get(key));
    (input.count().is_some() || output.count().is_some()).then(|| Usage {
        prompt: input.count(),
        cache_read: input_details.get("cached_tokens").count(),
        cache_write: input_details.get("cache_write_tokens").count(),
        output: output.count(),
        reasoning: output_details.get("reasoning_tokens").count(),
        ..Usage::default()
    })
}
