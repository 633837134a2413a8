//! What the two OpenAI formats share.

use super::{Usage, read};
use crate::counting::{Choice, Definition, Tool};
use crate::error::Malformed;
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
        cache_write: read::first_of(
            input_details,
            &["cache_write_tokens", "cache_creation_tokens"],
        )
        .count(),
        output: output.count(),
        reasoning: output_details.get("reasoning_tokens").count(),
        // The Agents SDK adds up the usage of a run.
        summed: usage.get("requests").count() > Some(1),
        ..Usage::default()
    })
}

/// The tools under `key`, with the members of each namespace in its place.
pub fn tools<'a>(request: Json<'a>, key: &str) -> Result<Vec<Tool<'a>>, Malformed> {
    let listed = read::each(read::list_at(request, key)?, |raw| {
        let members = read::map(raw, "a tool")?.get("tools").items();
        Ok(std::iter::once(tool(raw)).chain(members.iter().copied().map(tool)))
    });
    Ok(listed.map_err(|e| e.in_key(key))?.into_iter().flatten().collect())
}

/// Chat nests a definition under its type; Responses does not.
fn body(raw: Json) -> Json {
    read::first_set([raw.get("function"), raw.get("custom"), raw])
}

fn tool(raw: Json) -> Tool {
    let body = body(raw);
    match raw.get("type").text() {
        _ if body.get("defer_loading").is_true() => Tool::Deferred,
        None | Some("function" | "namespace") => Tool::Function(Definition::of(
            body,
            read::first_of(body, &["parameters", "input_schema"]),
        )),
        Some("custom") => {
            let format = body.get("format");
            let grammar = read::first_set([format.get("grammar"), format]).get("definition");
            Tool::Function(Definition::of(body, grammar))
        }
        Some(kind) => Tool::BuiltIn(kind),
    }
}

pub fn choice(raw: Json) -> Choice {
    match (raw.text(), body(raw).get("name").text()) {
        (Some("required"), _) => Choice::Any,
        (Some("none"), _) => Choice::Barred,
        (_, Some(name)) => Choice::Named(name),
        _ => Choice::Free,
    }
}
