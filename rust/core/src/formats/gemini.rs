//! Gemini: the REST body and the SDK's `{model, contents, config}`, in either key spelling.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::read::{self, WHOLE};
use super::{Facts, Format, Meter, Preamble, Rewrite, Sign, Usage};
use crate::counting::{Definition, Setup, Tool};
use crate::error::Result;
use crate::json::{Json, Patch, Step};
use crate::marker;
use crate::message::{Call, Content, Media, MediaKind, Message, Part, Role, ToolResult};
use crate::source::read_json;

const NAME: &str = "gemini";

/// A key in both of its spellings.
type Key = [&'static str; 2];
const CALL: Key = ["functionCall", "function_call"];
const RESPONSE: Key = ["functionResponse", "function_response"];
const SIGNATURE: Key = ["thoughtSignature", "thought_signature"];

const ACKNOWLEDGEMENT: &str = "safety_acknowledgement";
/// The response to a computer action is refused without these.
const COMPUTER_KEYS: [&str; 3] = ["url", "current_url", ACKNOWLEDGEMENT];

pub struct Gemini;

impl Format for Gemini {
    fn facts(&self) -> &'static Facts {
        &Facts {
            name: NAME,
            history_key: "contents",
            takes_single_message: true,
            preamble_keys: &[
                "config",
                "systemInstruction",
                "system_instruction",
                "tools",
                "generationConfig",
                "generation_config",
                "cachedContent",
                "cached_content",
            ],
            system_paths: &[
                &["systemInstruction"],
                &["system_instruction"],
                &["config", "systemInstruction"],
                &["config", "system_instruction"],
            ],
            tool_paths: &[&["tools"], &["config", "tools"]],
            ..Facts::USUAL
        }
    }

    fn claims(&self, sign: Sign) -> bool {
        matches!(sign, Sign::MessageKey("parts") | Sign::Role("model"))
    }

    fn parse<'a>(&self, raw: Json<'a>) -> Result<Message<'a>> {
        if !raw.get("content").is_null() && raw.get("parts").is_null() {
            let meant = "openai-chat\" or \"anthropic";
            return Err(read::foreign("this key", meant).in_key("content"));
        }
        read::refuse_foreign_keys(raw, NAME)?;
        let parts = parts(raw)?;
        let calls = || parts.iter().any(|part| matches!(part.content, Content::Call(_)));
        let role = match raw.get("role") {
            Json::Text("model" | "MODEL" | "assistant") => Role::Assistant,
            Json::Null | Json::Text("") if calls() => Role::Assistant,
            Json::Null | Json::Text("" | "user" | "USER" | "function" | "tool") => Role::User,
            _ => return Err(read::unknown_role(raw, "user or model")),
        };
        Ok(read::message(raw, role, parts))
    }

    fn preamble(&self, request: Json, meter: Meter) -> Result<Preamble> {
        let generation = read::first_of(request, &["generationConfig", "generation_config"]);
        let places = [request, request.get("config"), generation];
        let setting = |key: Key| read::first_set(places.map(|place| read::first_of(place, &key)));
        let system = match setting(["systemInstruction", "system_instruction"]) {
            Json::Null => Vec::new(),
            system => parts(system).map_err(|e| e.in_key("system_instruction"))?,
        };
        let schema = setting(["responseSchema", "response_schema"]);
        let setup = Setup {
            system: system.into_iter().map(|part| part.content).collect(),
            tools: one_or_many(&setting(["tools"; 2]))
                .iter()
                .flat_map(|&tool| tools(tool))
                .collect(),
            output: (!schema.is_null()).then(|| Definition::of(Json::Null, schema)),
            ..Setup::default()
        };
        let counted = setup.count(meter);
        Ok(Preamble {
            estimated: counted.estimated || !setting(["cachedContent", "cached_content"]).is_null(),
            max_output: setting(["maxOutputTokens", "max_output_tokens"]).count(),
            caches_by_default: true,
            ..counted
        })
    }

    fn usage(&self, reply: Json) -> Option<Usage> {
        let usage =
            read::first_set([reply.get("usageMetadata"), reply.get("usage_metadata"), reply]);
        let figure = |key: Key| read::first_of(usage, &key).count();
        let reasoning = figure(["thoughtsTokenCount", "thoughts_token_count"]);
        let answer = figure(["candidatesTokenCount", "candidates_token_count"]);
        let usage = Usage {
            prompt: figure(["promptTokenCount", "prompt_token_count"]),
            cache_read: figure(["cachedContentTokenCount", "cached_content_token_count"]),
            output: read::sum([answer, reasoning]),
            reasoning,
            ..Usage::default()
        };
        (usage != Usage::default()).then_some(usage)
    }

    fn reply_model<'a>(&self, reply: Json<'a>) -> Option<&'a str> {
        read::first_of(reply, &["modelVersion", "model_version"]).text()
    }

    fn payload(&self, message: &Message, part: &Part) -> Vec<Step> {
        let mut path = Vec::with_capacity(4);
        if !message.raw.get("parts").is_null() {
            path.push(Step::Key("parts"));
        }
        if part.index != WHOLE {
            path.push(Step::Index(part.index));
        }
        let (key, inner) = match part.content {
            Content::Call(_) => (CALL, "args"),
            Content::Result(_) => (RESPONSE, "response"),
            _ => return path,
        };
        let spelled = key[usize::from(message.raw.at(&path).get(key[0]).is_null())];
        path.extend([Step::Key(spelled), Step::Key(inner)]);
        path
    }

    fn rewrite(&self, message: &Message, part: &Part, rewrite: Rewrite) -> Vec<Patch> {
        let path = self.payload(message, part);
        match rewrite {
            Rewrite::Result(text) => {
                let holder = &path[..path.len().saturating_sub(1)];
                let attachments = (!message.raw.at(holder).get("parts").is_null())
                    .then(|| Patch { path: [holder, &[Step::Key("parts")]].concat(), value: None });
                let is_error = matches!(&part.content, Content::Result(result) if result.is_error);
                let (old, mut new) = (message.raw.at(&path), response(text, is_error));
                let is_from_computer = attachments.is_some()
                    || !old.get(ACKNOWLEDGEMENT).is_null()
                    || our_marker(old).is_some();
                for key in COMPUTER_KEYS {
                    if is_from_computer && !old.get(key).is_null() {
                        new[key] = old.get(key).to_value();
                    }
                }
                let mut patches = read::set(path, new);
                patches.extend(attachments);
                patches
            }
            Rewrite::Arguments(arguments) => read::set(path, arguments),
            Rewrite::Media(text) => {
                let mut stand_in = json!({"text": text});
                let old = message.raw.at(&path);
                for key in SIGNATURE {
                    match old.get(key) {
                        Json::Text(signature) => stand_in[key] = signature.into(),
                        Json::Bytes(signature) => stand_in[key] = STANDARD.encode(signature).into(),
                        _ => {}
                    }
                }
                read::set(path, stand_in)
            }
            Rewrite::Remove => read::remove(message, part, path),
        }
    }

    fn alias<'a>(&self, message: &Message<'a>, part: &Part) -> Option<&'a str> {
        message.raw.at(self.payload(message, part).split_last()?.1).get("id").text()
    }

    fn user_message(&self, text: &str) -> Value {
        json!({"role": "user", "parts": [{"text": text}]})
    }

    fn assistant_message(&self, text: &str) -> Value {
        json!({"role": "model", "parts": [{"text": text}]})
    }

    fn tool_definition(&self, name: &str, description: &str, schema: Value) -> Value {
        json!({"functionDeclarations": [
            {"name": name, "description": description, "parametersJsonSchema": schema},
        ]})
    }

    fn tool_call<'a>(&self, raw: Json<'a>) -> Option<Call<'a>> {
        call(call_body(raw)).ok()
    }

    fn tool_result(&self, raw: Json, text: &str, is_error: bool) -> Value {
        let call = call_body(raw);
        let mut body = json!({"name": call.get("name"), "response": response(text, is_error)});
        if let Some(id) = call.get("id").text() {
            body["id"] = id.into();
        }
        json!({"functionResponse": body})
    }
}

fn response(text: &str, is_error: bool) -> Value {
    json!({if is_error { "error" } else { "output" }: text})
}

impl ToolResult<'_> {
    /// `text` in place of this result, for a host that may parse it into a response for Gemini.
    /// If the result is a computer action's JSON, its `COMPUTER_KEYS` stay beside the text.
    pub fn with_computer_keys(&self, text: &str) -> String {
        let has_screenshot = self.content.iter().any(Content::is_attachment);
        let keep = |old: Json| {
            let entry = |key| old.entries().iter().find(|entry| entry.0 == key);
            let mut new = response(text, false);
            for (key, value) in COMPUTER_KEYS.into_iter().filter_map(entry) {
                new[key] = value.to_value();
            }
            let has = |key| entry(key).is_some();
            let is_from_computer =
                has(ACKNOWLEDGEMENT) || (has_screenshot && COMPUTER_KEYS.into_iter().any(has));
            Ok(is_from_computer.then(|| new.to_string()))
        };
        let kept = self.content.iter().find_map(|inner| match inner {
            Content::Text(old)
                if old.starts_with('{') && (has_screenshot || old.contains(ACKNOWLEDGEMENT)) =>
            {
                read_json(old.as_bytes(), keep).ok()?
            }
            _ => None,
        });
        kept.unwrap_or_else(|| text.to_owned())
    }
}

/// The one entry that we wrote, in a response that has kept its `COMPUTER_KEYS` beside it.
fn our_marker(response: Json) -> Option<Json> {
    let entries = response.entries();
    let mut others = entries.iter().filter(|(key, _)| !COMPUTER_KEYS.contains(key));
    let entry = others.next().filter(|_| entries.len() > 1 && others.next().is_none())?;
    let text = entry.1.text()?;
    let is_ours = text.starts_with(marker::CLEARED) || marker::recognise(text).is_some();
    is_ours.then(|| Json::Map(std::slice::from_ref(entry)))
}

/// The call in a part, or `raw` itself, as the SDK's `function_calls` gives it.
fn call_body(raw: Json) -> Json {
    read::first_set([read::first_of(raw, &CALL), raw])
}

/// The parts of a `Content`, of a list of parts, or of one bare part.
fn parts(raw: Json) -> Result<Vec<Part>> {
    let is_content = !read::first_of(raw, &["parts", "role"]).is_null();
    let holder = if is_content { raw.get("parts") } else { raw };
    let mut parts = Vec::with_capacity(holder.items().len().max(1));
    let mut add = |index, raw| {
        let content = part(raw)?;
        let signature = signature(raw)?;
        if !signature.is_null() && !matches!(content, Content::Reasoning { .. }) {
            parts.push(Part { index, content: Content::Signature(signature) });
        }
        parts.push(Part { index, content });
        Result::Ok(())
    };
    match holder {
        Json::Null if is_content => Ok(()),
        Json::List(items) => (items.iter().enumerate())
            .try_for_each(|(index, &item)| add(index, item).map_err(|e| e.in_item(index))),
        single => add(WHOLE, single),
    }
    .map_err(|e| if is_content { e.in_key("parts") } else { e })?;
    Ok(parts)
}

fn signature(part: Json) -> Result<Json> {
    let valid = |key: &&str| matches!(part.get(key), Json::Null | Json::Text(_) | Json::Bytes(_));
    match SIGNATURE.into_iter().find(|key| !valid(key)) {
        Some(key) => Err(read::expected("a string or bytes", part.get(key)).in_key(key)),
        None => Ok(read::first_of(part, &SIGNATURE)),
    }
}

fn part(raw: Json) -> Result<Content> {
    match raw {
        Json::Text(text) => return Ok(Content::Text(text)),
        Json::Opaque => return Ok(Content::Other(raw)),
        _ => read::map(raw, "a part or a string")?,
    };
    for &(key, body) in raw.entries().iter().filter(|(_, body)| !body.is_null()) {
        return match key {
            "text" if raw.get("thought").is_true() => Ok(Content::Reasoning {
                text: read::text_at(raw, key)?.into(),
                opaque: read::first_of(raw, &SIGNATURE),
            }),
            "text" => read::text_at(raw, key).map(Content::Text),
            "functionCall" | "function_call" => {
                call(body).map(Content::Call).map_err(|e| e.in_key(key))
            }
            "functionResponse" | "function_response" => result(body).map_err(|e| e.in_key(key)),
            "inlineData" | "inline_data" | "fileData" | "file_data" => Ok(attachment(body, raw)),
            // The SDK takes an uploaded `File` as a part.
            "uri" => Ok(attachment(raw, raw)),
            _ => continue,
        };
    }
    // The SDK takes a PIL image as a part. `info` is the public attribute that each one has.
    let is_image = matches!(raw.get("info"), Json::Map(_)) && raw.get("type").is_null();
    let image = || Content::Media(Media::new(MediaKind::Image, Json::Opaque, raw));
    Ok(if is_image { image() } else { Content::Other(raw) })
}

/// Calls pair with responses by name and order, since either side may lack the id.
fn call(body: Json) -> Result<Call> {
    let name = read::text_at(body, "name")?;
    Ok(Call::new(name, name, body.get("args")))
}

fn result(body: Json) -> Result<Content> {
    let response = body.get("response");
    let mut content = vec![Content::Data(our_marker(response).unwrap_or(response))];
    content.extend(read::contents_at(body, "parts", part)?);
    Ok(Content::Result(ToolResult {
        is_error: !response.get("error").is_null(),
        running: read::first_of(body, &["willContinue", "will_continue"]).is_true(),
        ..ToolResult::new(read::text_at(body, "name")?, content)
    }))
}

fn attachment<'a>(body: Json<'a>, part: Json<'a>) -> Content<'a> {
    let mime = read::first_of(body, &["mimeType", "mime_type"]).text();
    let kind = match mime.and_then(|mime| mime.split('/').next()) {
        Some("image") => MediaKind::Image,
        Some("audio") => MediaKind::Audio,
        Some("video") => MediaKind::Video,
        _ => MediaKind::Document,
    };
    let source = read::first_of(body, &["data", "fileUri", "file_uri", "uri"]);
    Content::Media(Media { mime, ..Media::new(kind, source, part) })
}

/// The REST API takes one value in place of a list of them.
fn one_or_many<'a, 'b>(value: &'b Json<'a>) -> &'b [Json<'a>] {
    match value {
        Json::Null => &[],
        Json::List(items) => items,
        one => std::slice::from_ref(one),
    }
}

fn tools(raw: Json) -> Vec<Tool> {
    const SCHEMA: [&str; 3] = ["parameters", "parametersJsonSchema", "parameters_json_schema"];
    let function = |&raw| Tool::Function(Definition::of(raw, read::first_of(raw, &SCHEMA)));
    match read::first_of(raw, &["functionDeclarations", "function_declarations"]) {
        // The SDK takes a Python function, and derives a declaration that we cannot see.
        Json::Null if raw.entries().is_empty() => vec![Tool::BuiltIn("callable")],
        Json::Null => vec![Tool::BuiltIn("server")],
        declarations => one_or_many(&declarations).iter().map(function).collect(),
    }
}
