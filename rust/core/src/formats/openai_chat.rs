//! OpenAI Chat Completions.

use serde_json::{Value, json};

use super::breakpoints::{Breakpoints, CacheControl, Explicit, Style};
use super::read::{self, WHOLE};
use super::{Facts, Format, Meter, Preamble, Rewrite, Sign, Usage, openai};
use crate::counting::{self, Definition, Setup};
use crate::error::Result;
use crate::json::{Json, Patch, Step};
use crate::message::{Call, Content, Media, MediaKind, Message, Part, Role, ToolResult};

const NAME: &str = "openai-chat";

/// Where compatible servers and gateways put reasoning. The part for key `n` has index `WHOLE - 1 - n`.
const REASONING_KEYS: [&str; 4] =
    ["thinking_blocks", "reasoning_details", "reasoning_content", "reasoning"];

/// Gateways pass them on to Claude. They differ on one among the tools.
const MARKERS: CacheControl = CacheControl { blocks: &["text"], outside_keys: &[] };

pub struct OpenAiChat;

impl Format for OpenAiChat {
    fn facts(&self) -> &'static Facts {
        &Facts {
            name: NAME,
            preamble_keys: &[
                "tools",
                "functions",
                "tool_choice",
                "function_call",
                "response_format",
                "max_tokens",
                "max_completion_tokens",
                "prompt_cache_options",
                openai::RETENTION,
                "extra_body",
                "cache_control",
                "system",
            ],
            tool_paths: &[&["tools"], &["functions"]],
            ..Facts::USUAL
        }
    }

    fn claims(&self, sign: Sign) -> bool {
        match sign {
            Sign::RequestKey(key) => matches!(key, "max_completion_tokens" | "response_format"),
            Sign::MessageKey(key) => matches!(key, "tool_calls" | "tool_call_id"),
            Sign::Role(role) => matches!(role, "tool" | "function" | "developer"),
            Sign::Block(block) => block.get("type").text() == Some("image_url"),
            Sign::ItemType(_) => false,
        }
    }

    fn parse<'a>(&self, raw: Json<'a>) -> Result<Message<'a>> {
        read::refuse_foreign_keys(read::map(raw, "a message")?, NAME)?;
        let (role, parts) = match (openai::role(raw), raw.get("role").text()) {
            (Some(Role::Assistant), _) => (Role::Assistant, assistant_parts(raw)?),
            (Some(role), _) => (role, read::content(raw, block)?),
            (_, Some("tool")) => (Role::Tool, result(raw, "tool_call_id")?),
            (_, Some("function")) => (Role::Tool, result(raw, "name")?),
            _ => return Err(read::unknown_role(raw, "system, developer, user, assistant or tool")),
        };
        Ok(Message { cache_seconds: read::longest_marker(raw), ..read::message(raw, role, parts) })
    }

    fn message_frame(&self, message: &Message, meter: Meter) -> i32 {
        let name = message.name().filter(|_| message.role != Role::Tool);
        let named = name.map_or(0, |name| (meter.count)(name) as i32);
        counting::message_frame(message, meter.framing).saturating_add(named)
    }

    fn preamble(&self, request: Json, meter: Meter) -> Result<Preamble> {
        if !request.get("system").is_null() {
            return Err(read::foreign("this key", "anthropic").in_key("system"));
        }
        let mut tools = openai::tools(request, "tools")?;
        tools.extend(openai::tools(request, "functions")?);
        let format = request.get("response_format");
        let setup = Setup {
            tools,
            choice: openai::choice(read::first_of(request, &["tool_choice", "function_call"])),
            output: Definition::of_output(read::first_set([format.get("json_schema"), format])),
            ..Setup::default()
        };
        Ok(Preamble {
            max_output: read::first_of(request, &["max_completion_tokens", "max_tokens"]).count(),
            caches_by_default: openai::caches_by_default(request),
            cache_seconds: openai::cache_seconds(request).or(MARKERS.outside(request).trailing),
            ..setup.count(meter)
        })
    }

    fn usage(&self, reply: Json) -> Option<Usage> {
        let keys = [
            "prompt_tokens",
            "prompt_tokens_details",
            "completion_tokens",
            "completion_tokens_details",
        ];
        // In a stream, Groq reports under a key of its own, and Moonshot in the choice.
        let choice = reply.at(&[Step::Key("choices"), Step::Index(0)]);
        let usage = [reply, reply.get("chunk"), reply.get("x_groq"), choice]
            .into_iter()
            .map(|holder| holder.get("usage"))
            .chain([reply])
            .find_map(|usage| openai::usage(usage, keys))?;
        // The output of several choices is added up, and only one of them joins the history.
        let several = reply.get("choices").items().len() > 1;
        Some(if several { Usage { output: None, reasoning: None, ..usage } } else { usage })
    }

    fn payload(&self, message: &Message, part: &Part) -> Vec<Step> {
        use Step::{Index, Key};
        match part.content {
            Content::Call(_) if part.index == WHOLE => vec![Key("function_call"), Key("arguments")],
            Content::Call(_) => {
                let mut path = vec![Key("tool_calls"), Index(part.index)];
                let (body, arguments) = call_keys(message.raw.at(&path));
                path.extend([Key(body), Key(arguments)]);
                path
            }
            _ if part.index == WHOLE => vec![Key("content")],
            _ => match REASONING_KEYS.get(WHOLE - 1 - part.index) {
                Some(key) => vec![Key(key)],
                None => vec![Key("content"), Index(part.index)],
            },
        }
    }

    fn rewrite(&self, message: &Message, part: &Part, rewrite: Rewrite) -> Vec<Patch> {
        let path = self.payload(message, part);
        let old = message.raw.at(&path);
        match rewrite {
            Rewrite::Result(text) => read::set(path, read::text_content("text", text, old)),
            Rewrite::Arguments(arguments) => read::set(path, arguments),
            // Reasoning under a key of its own is no block that a text could replace.
            Rewrite::Media(text)
                if path.len() == 1 && matches!(part.content, Content::Reasoning { .. }) =>
            {
                let content = Patch { path: vec![Step::Key("content")], value: Some(text.into()) };
                vec![Patch { path, value: None }, content]
            }
            Rewrite::Media(text) => read::set(path, read::text_block("text", text, &[old])),
            Rewrite::Remove => read::remove(message, part, path),
        }
    }

    fn breakpoints(&self, style: Style) -> Option<&'static dyn Breakpoints> {
        Some(if style == Style::Explicit { &Explicit("text") } else { &MARKERS })
    }

    fn tool_definition(&self, name: &str, description: &str, schema: Value) -> Value {
        json!({
            "type": "function",
            "function": {"name": name, "description": description, "parameters": schema},
        })
    }

    fn tool_call<'a>(&self, raw: Json<'a>) -> Option<Call<'a>> {
        call(raw).ok()
    }

    fn tool_result(&self, raw: Json, text: &str, _: bool) -> Value {
        json!({"role": "tool", "tool_call_id": raw.get("id"), "content": text})
    }
}

fn assistant_parts(raw: Json) -> Result<Vec<Part>> {
    let mut parts = read::parts_at(raw, "content", block)?;
    // Gateways repeat the same reasoning under several keys, so only one of them shows its text.
    let mut shown = read::first_of(raw, &["reasoning_content", "reasoning"]).text();
    for (n, key) in REASONING_KEYS.iter().enumerate() {
        let opaque = match raw.get(key) {
            Json::Null | Json::List([]) | Json::Text("") => continue,
            Json::Text(_) => Json::List(&[]),
            blocks => blocks,
        };
        let content = Content::Reasoning { text: shown.take().unwrap_or_default().into(), opaque };
        parts.insert(0, Part { index: WHOLE - 1 - n, content });
    }
    parts.extend(raw.get("refusal").text().map(|text| read::whole(Content::Text(text))));
    for (index, &entry) in read::list_at(raw, "tool_calls")?.iter().enumerate() {
        let call = call(entry).map_err(|e| e.in_item(index).in_key("tool_calls"))?;
        parts.push(Part { index, content: Content::Call(call) });
    }
    let legacy = raw.get("function_call");
    if !legacy.is_null() {
        let name = read::text_at(legacy, "name").map_err(|e| e.in_key("function_call"))?;
        let call = Call::new(name, name, legacy.get("arguments"));
        parts.push(read::whole(Content::Call(call)));
    }
    Ok(parts)
}

/// The keys of a call's body and of the arguments inside it.
fn call_keys(entry: Json) -> (&'static str, &'static str) {
    if entry.get("custom").is_null() { ("function", "arguments") } else { ("custom", "input") }
}

fn call(entry: Json) -> Result<Call> {
    let (body, arguments) = call_keys(read::map(entry, "a tool call")?);
    Ok(Call {
        id: read::text_at(entry, "id")?,
        name: read::text_at(entry.get(body), "name").map_err(|e| e.in_key(body))?,
        arguments: entry.get(body).get(arguments),
        fixed: false,
        by_program: read::is_by_program(entry),
    })
}

fn result<'a>(raw: Json<'a>, id_key: &str) -> Result<Vec<Part<'a>>> {
    let (id, content) = (read::text_at(raw, id_key)?, read::contents_at(raw, "content", block)?);
    Ok(vec![read::whole(Content::Result(ToolResult::new(id, content)))])
}

fn block(raw: Json) -> Result<Content> {
    let kind = read::text_at(read::map(raw, "a content part")?, "type")?;
    let attachment = |media, keys| {
        let body = raw.get(kind);
        let source = if body.text().is_some() { body } else { read::first_of(body, keys) };
        Content::Media(Media {
            detail: body.get("detail").text(),
            ..Media::new(media, source, raw)
        })
    };
    Ok(match kind {
        "text" | "refusal" => Content::Text(read::text_at(raw, kind)?),
        // Gateways pass Claude's thinking through. Mistral's is a list of blocks.
        "thinking" | "redacted_thinking" => Content::Reasoning {
            text: raw.get("thinking").text().unwrap_or_default().into(),
            opaque: read::first_of(raw, &["signature", "data", "thinking"]),
        },
        "image_url" => attachment(MediaKind::Image, &["url"]),
        "input_audio" => attachment(MediaKind::Audio, &["data"]),
        "file" => attachment(MediaKind::Document, &["file_data", "file_id"]),
        _ => return read::unknown_block(raw, kind, NAME),
    })
}
