//! OpenAI Responses.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::breakpoints::{Breakpoints, Explicit, Style};
use super::read::{self, WHOLE};
use super::{Facts, Format, Meter, Preamble, Refresh, Rewrite, Sign, Usage, openai};
use crate::counting::{self, Definition, Setup};
use crate::error::Result;
use crate::json::{Json, Patch, Step};
use crate::message::{
    Call, Compaction, Content, Media, MediaKind, Message, Part, Role, Standing, ToolResult,
};

const NAME: &str = "openai-responses";

pub struct OpenAiResponses;

impl Format for OpenAiResponses {
    fn facts(&self) -> &'static Facts {
        &Facts {
            name: NAME,
            history_key: "input",
            takes_single_message: true,
            preamble_keys: &[
                "instructions",
                "tools",
                "tool_choice",
                "text",
                "text_format",
                "reasoning",
                "max_output_tokens",
                "prompt_cache_options",
                openai::RETENTION,
                "previous_response_id",
                "conversation",
                "prompt",
            ],
            system_paths: &[&["instructions"]],
            refresh_keys: &["prompt_cache_options", "extra_body"],
            ..Facts::USUAL
        }
    }

    fn claims(&self, sign: Sign) -> bool {
        match sign {
            Sign::MessageKey("call_id") | Sign::ItemType("reasoning") => true,
            Sign::Block(block) => matches!(
                block.get("type").text(),
                Some("input_text" | "output_text" | "input_image" | "input_file")
            ),
            _ => false,
        }
    }

    fn parse<'a>(&self, raw: Json<'a>) -> Result<Message<'a>> {
        if let Json::Text(text) = raw {
            return Ok(read::message(raw, Role::User, vec![read::whole(Content::Text(text))]));
        }
        read::refuse_foreign_keys(read::map(raw, "an input item")?, NAME)?;
        let kind = match raw.get("type") {
            Json::Null if raw.get("role").is_null() && !raw.get("id").is_null() => "item_reference",
            Json::Null => "message",
            _ => read::text_at(raw, "type")?,
        };
        let (role, parts) = if kind == "message" { message(raw)? } else { item(raw, kind)? };
        let message = read::message(raw, role, parts);
        let standing = match kind {
            "configuration_update" => Standing::Setting,
            "compaction_trigger" => Standing::No,
            _ => message.standing,
        };
        Ok(Message { standing, cache_seconds: read::longest_marker(raw), ..message })
    }

    fn message_frame(&self, message: &Message, meter: Meter) -> i32 {
        // The frames of calls, outputs and reasoning are in the counts of their parts.
        let is_message = message.raw.text().is_some() || !message.raw.get("role").is_null();
        if is_message { counting::message_frame(message, meter.framing) } else { 0 }
    }

    fn preamble(&self, request: Json, meter: Meter) -> Result<Preamble> {
        let format =
            read::first_set([request.get("text").get("format"), request.get("text_format")]);
        let setup = Setup {
            system: read::contents_at(request, "instructions", block)?,
            tools: openai::tools(request, "tools")?,
            choice: openai::choice(request.get("tool_choice")),
            output: Definition::of_output(format),
            ..Setup::default()
        };
        let counted = setup.count(meter);
        Ok(Preamble {
            estimated: counted.estimated || !request.get("prompt").is_null(),
            max_output: request.get("max_output_tokens").count(),
            caches_by_default: openai::caches_by_default(request),
            cache_seconds: openai::cache_seconds(request),
            history_on_server: !read::first_of(request, &["previous_response_id", "conversation"])
                .is_null(),
            keeps_old_reasoning: match request.get("reasoning").get("context").text() {
                Some("all_turns") => true,
                Some("current_turn") => false,
                _ => counted.keeps_old_reasoning,
            },
            ..counted
        })
    }

    fn usage(&self, reply: Json) -> Option<Usage> {
        let keys =
            ["input_tokens", "input_tokens_details", "output_tokens", "output_tokens_details"];
        let response = read::first_set([reply.get("response"), reply]);
        let usage = openai::usage(response.get("usage"), keys).or(openai::usage(reply, keys))?;
        let summed = response.get("output").items().iter().any(|&item| {
            item.get("type").text().is_some_and(|kind| kind == "compaction" || hosted(item, kind))
        });
        Some(Usage { summed: summed || usage.summed, ..usage })
    }

    fn payload(&self, message: &Message, part: &Part) -> Vec<Step> {
        match part.content {
            Content::Result(_) => vec![Step::Key("output")],
            Content::Call(_) => vec![Step::Key(arguments_key(message.raw))],
            _ if part.index == WHOLE => Vec::new(),
            _ => vec![Step::Key("content"), Step::Index(part.index)],
        }
    }

    fn rewrite(&self, message: &Message, part: &Part, rewrite: Rewrite) -> Vec<Patch> {
        let path = self.payload(message, part);
        let old = message.raw.at(&path);
        match rewrite {
            Rewrite::Result(text)
                if message.raw.get("type").text() == Some("shell_call_output") =>
            {
                let outcome = old.items().last().map(|run| read::without_nulls(run.get("outcome")));
                read::set(path, shell_output(text, outcome))
            }
            Rewrite::Result(text) => read::set(path, read::text_content("input_text", text, old)),
            Rewrite::Arguments(arguments) => read::set(path, arguments),
            Rewrite::Media(text) if matches!(part.content, Content::Reasoning { .. }) => {
                read::set(Vec::new(), self.assistant_message(text))
            }
            Rewrite::Media(text) => read::set(path, read::text_block("input_text", text, &[old])),
            Rewrite::Remove => read::remove(message, part, path),
        }
    }

    fn result_block(&self, text: &str, replaced: &[Json]) -> Option<Value> {
        Some(read::text_block("input_text", text, replaced))
    }

    fn breakpoints(&self, style: Style) -> Option<&'static dyn Breakpoints> {
        (style == Style::Explicit).then_some(&Explicit("input_text"))
    }

    fn refresh(&self, request: Json) -> Refresh {
        // An SDK lays `extra_body` over the other arguments.
        let keys = ["extra_body", "prompt_cache_options"];
        let keys = &keys[usize::from(request.under(&keys).is_null())..];
        let mut options =
            Some(request.under(keys).to_value()).filter(Value::is_object).unwrap_or_default();
        options["prewarm"] = true.into();
        let mut patches = read::set(keys.iter().copied().map(Step::Key).collect(), options);
        patches.extend(["stream", "stream_options", "background"].map(read::unset));
        Ok(patches)
    }

    fn tool_definition(&self, name: &str, description: &str, schema: Value) -> Value {
        json!({
            "type": "function",
            "name": name,
            "description": description,
            "parameters": schema,
            "strict": false,
        })
    }

    fn tool_call<'a>(&self, raw: Json<'a>) -> Option<Call<'a>> {
        let kind = raw.get("type").text().filter(|kind| writable_call(kind))?;
        call(raw, kind).ok()
    }

    fn tool_result(&self, raw: Json, text: &str, _: bool) -> Value {
        let kind = raw.get("type").text().unwrap_or("function_call");
        json!({"type": format!("{kind}_output"), "call_id": raw.get("call_id"), "output": text})
    }
}

fn message(raw: Json) -> Result<(Role, Vec<Part>)> {
    let role = openai::role(raw)
        .ok_or_else(|| read::unknown_role(raw, "system, developer, user or assistant"))?;
    Ok((role, read::content(raw, block)?))
}

fn item<'a>(raw: Json<'a>, kind: &'a str) -> Result<(Role, Vec<Part<'a>>)> {
    let (role, content) = match kind {
        "reasoning" => (Role::Assistant, reasoning(raw)),
        "compaction" => {
            let opaque = raw.get("encrypted_content");
            let compaction = Compaction { text: None, opaque, hides_earlier: false, beta: None };
            (Role::Assistant, Content::Compaction(compaction))
        }
        _ if kind.ends_with("_output") || kind == "mcp_approval_response" => {
            (Role::Tool, result(raw, kind)?)
        }
        // One item holds both the call and its outcome.
        _ if hosted(raw, kind) => {
            let call = call(raw, kind)?;
            let outcome = read::first_of(raw, &["output", "outputs", "results"]);
            let outcome = outcome.text().map_or(Content::Other(outcome), Content::Text);
            let result = ToolResult { fixed: true, ..ToolResult::new(call.id, vec![outcome]) };
            let parts = [Content::Call(call), Content::Result(result)];
            return Ok((Role::Assistant, parts.map(read::whole).into()));
        }
        _ if kind.ends_with("_call") || matches!(kind, "program" | "mcp_approval_request") => {
            (Role::Assistant, Content::Call(call(raw, kind)?))
        }
        "additional_tools" | "compaction_trigger" => (Role::System, Content::Other(raw)),
        _ => (Role::Assistant, Content::Other(raw)),
    };
    Ok((role, vec![read::whole(content)]))
}

/// Whether this is a call that the server ran and that no output item answers.
fn hosted(raw: Json, kind: &str) -> bool {
    kind.ends_with("_call")
        && !writable_call(kind)
        && kind != "tool_search_call"
        && raw.get("call_id").is_null()
}

/// Whether a call's arguments are text of the caller's own design.
fn writable_call(kind: &str) -> bool {
    matches!(kind, "function_call" | "custom_tool_call")
}

fn arguments_key(raw: Json) -> &'static str {
    ["arguments", "input", "action", "actions", "operation", "code", "queries"]
        .into_iter()
        .find(|key| !raw.get(key).is_null())
        .unwrap_or("arguments")
}

fn call<'a>(raw: Json<'a>, kind: &'a str) -> Result<Call<'a>> {
    let (arguments, by_program) = (raw.get(arguments_key(raw)), read::is_by_program(raw));
    if writable_call(kind) {
        let (id, name) = (read::text_at(raw, "call_id")?, read::text_at(raw, "name")?);
        return Ok(Call { id, name, arguments, fixed: false, by_program });
    }
    // The server's own tool searches have no call id, and their item ids do not pair.
    let keys: &[&str] = if kind == "tool_search_call" { &["call_id"] } else { &["call_id", "id"] };
    let id = read::first_of(raw, keys).text().unwrap_or_default();
    let name = raw.get("name").text().unwrap_or(kind.trim_end_matches("_call"));
    Ok(Call { id, name, arguments, fixed: true, by_program })
}

fn result<'a>(raw: Json<'a>, kind: &str) -> Result<Content<'a>> {
    let output = raw.get("output");
    let (content, fixed) = match kind {
        "function_call_output"
        | "custom_tool_call_output"
        | "local_shell_call_output"
        | "apply_patch_call_output" => (read::contents_at(raw, "output", block)?, false),
        "shell_call_output" => {
            let runs = read::list_at(raw, "output")?.iter();
            let streams = runs.flat_map(|run| [run.get("stdout"), run.get("stderr")]);
            let texts = streams.filter_map(Json::text).filter(|text| !text.is_empty());
            (texts.map(Content::Text).collect(), false)
        }
        "computer_call_output" => (vec![image(output)], true),
        _ => (vec![Content::Other(raw)], true),
    };
    let keys: &[&str] = match kind {
        "local_shell_call_output" => &["call_id", "id"],
        _ => &["call_id", "approval_request_id"],
    };
    let result = ToolResult::new(read::first_of(raw, keys).text().unwrap_or_default(), content);
    let is_error = raw.get("status").text() == Some("failed");
    Ok(Content::Result(ToolResult { is_error, fixed: fixed || result.fixed, ..result }))
}

fn shell_output(text: &str, outcome: Option<Value>) -> Value {
    let outcome = outcome.unwrap_or_else(|| json!({"type": "exit", "exit_code": 0}));
    json!([{"stdout": text, "stderr": "", "outcome": outcome}])
}

fn reasoning(raw: Json) -> Content {
    let pieces = raw.get("summary").items().iter().chain(raw.get("content").items());
    let mut texts = pieces.filter_map(|piece| piece.get("text").text());
    let mut text = Cow::from(texts.next().unwrap_or_default());
    for more in texts {
        text.to_mut().extend(["\n\n", more]);
    }
    Content::Reasoning { text, opaque: read::first_of(raw, &["encrypted_content", "id"]) }
}

fn image(raw: Json) -> Content {
    let image = Media::new(MediaKind::Image, read::first_of(raw, &["image_url", "file_id"]), raw);
    Content::Media(Media { detail: raw.get("detail").text(), ..image })
}

fn block(raw: Json) -> Result<Content> {
    let kind = read::text_at(read::map(raw, "a content part")?, "type")?;
    Ok(match kind {
        "input_text" | "output_text" | "text" => Content::Text(read::text_at(raw, "text")?),
        "refusal" => Content::Text(read::text_at(raw, "refusal")?),
        "input_image" => image(raw),
        "input_file" => {
            let source = read::first_of(raw, &["file_data", "file_url", "file_id"]);
            Content::Media(Media::new(MediaKind::Document, source, raw))
        }
        "input_audio" => {
            Content::Media(Media::new(MediaKind::Audio, raw.get(kind).get("data"), raw))
        }
        _ => return read::unknown_block(raw, kind, NAME),
    })
}
