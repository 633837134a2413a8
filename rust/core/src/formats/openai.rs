//! What the two OpenAI formats share.

use super::{Usage, read};
use crate::counting::{Choice, Definition, Tool};
use crate::error::Result;
use crate::json::Json;
use crate::message::Role;

pub const RETENTION: &str = "prompt_cache_retention";
/// Where other hosts report cache reads, beside the totals.
const CACHE_READS: [&str; 4] =
    ["prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens"];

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
    let lifetimes = [request.under(&["prompt_cache_options", "ttl"]), request.get(RETENTION)];
    lifetimes.into_iter().find_map(read::seconds)
}

pub fn caches_by_default(request: Json) -> bool {
    request.under(&["prompt_cache_options", "mode"]).text() != Some("explicit")
}

/// Reads `usage` by a format's keys: input, its details, output, its details.
pub fn usage(usage: Json, keys: [&str; 4]) -> Option<Usage> {
    let [input, input_details, output, output_details] = keys.map(|key| usage.get(key));
    let (mut prompt, mut output) = (input.count(), output.count());
    prompt.or(output)?;
    let figure =
        |detail: Json, keys: &[&str]| detail.count().or(read::first_of(usage, keys).count());
    let reasoning = figure(output_details.get("reasoning_tokens"), &["reasoning_tokens"]);
    // xAI leaves reasoning out of the output, and Mistral audio out of the prompt. The total tells.
    let total = usage.get("total_tokens").count();
    let unlisted = total.zip(read::sum([prompt, output])).and_then(|(all, n)| all.checked_sub(n));
    if unlisted == reasoning {
        output = output.and(read::sum([output, unlisted]));
    } else if unlisted == input_details.get("audio_tokens").count() {
        prompt = prompt.and(read::sum([prompt, unlisted]));
    }
    let cache_read = figure(input_details.get("cached_tokens"), &CACHE_READS);
    let written = read::first_of(input_details, &["cache_write_tokens", "cache_creation_tokens"]);
    let long = input_details.under(&["cache_write_tokens_details", "ttl_12h_tokens"]);
    let claudes_long =
        input_details.under(&["cache_creation_token_details", "ephemeral_1h_input_tokens"]);
    Some(Usage {
        prompt,
        // Some hosts count a hidden prompt as cached, but not as input.
        cache_read: cache_read.map(|cached| cached.min(prompt.unwrap_or(cached))),
        cache_write: figure(written, &["cache_creation_input_tokens"]),
        cache_write_long: (long.count().filter(|&tokens| tokens > 0)).or(claudes_long.count()),
        output,
        reasoning,
        // The Agents SDK adds up the usage of a run.
        summed: usage.get("requests").count() > Some(1),
        ..Usage::default()
    })
}

/// The tools under `key`, with the members of each namespace in its place.
pub fn tools<'a>(request: Json<'a>, key: &str) -> Result<Vec<Tool<'a>>> {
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
