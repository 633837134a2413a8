//! Amazon Bedrock's Converse: the arguments of boto3's `converse`, or the HTTP body.

use bumpalo::Bump;
use serde_json::{Value, json};

use super::breakpoints::{Breakpoints, Outside, Style, breakpoint};
use super::{
    Amendments, Carrier, Facts, Format, Meter, Needs, Preamble, Rewrite, Sign, Usage, anthropic,
    read,
};
use crate::cache::LONG_LIFETIME;
use crate::counting::{Choice, Definition, Setup, Tool};
use crate::error::Result;
use crate::json::{Json, Patch, Step};
use crate::message::{Call, Content, Media, MediaKind, Message, Part, ToolResult};

const NAME: &str = "bedrock-converse";
/// Holds the model's own parameters, such as Claude's `thinking`.
const MODEL_FIELDS: &str = "additionalModelRequestFields";
/// Claude's `thinking` goes by either name.
const THINKING: [&str; 2] = ["thinking", "reasoning_config"];
/// A block of its own, which marks the one before it.
pub const CACHE_POINT: &str = "cachePoint";

pub struct BedrockConverse;

impl Format for BedrockConverse {
    fn facts(&self) -> &'static Facts {
        &Facts {
            name: NAME,
            model_key: "modelId",
            preamble_keys: &[
                "system",
                "toolConfig",
                "inferenceConfig",
                "outputConfig",
                MODEL_FIELDS,
            ],
            system_paths: &[&["system"]],
            tool_paths: &[&["toolConfig", "tools"]],
            amended_keys: &[MODEL_FIELDS],
            turn_opens_with_reasoning: true,
            roles_alternate: true,
            cites_by_position: true,
            ..Facts::USUAL
        }
    }

    fn claims(&self, sign: Sign) -> bool {
        match sign {
            Sign::RequestKey(key) => {
                matches!(key, "modelId" | "toolConfig" | "inferenceConfig")
            }
            Sign::Block(block) => !block.entries().is_empty() && block.get("type").is_null(),
            _ => false,
        }
    }

    fn parse<'a>(&self, raw: Json<'a>) -> Result<Message<'a>> {
        let role = anthropic::role(raw, NAME)?;
        let content = raw.get("content");
        if !matches!(content, Json::List(_)) {
            return Err(read::expected("a list", content).in_key("content"));
        }
        let cache_seconds = cache_points(content.items()).max();
        Ok(Message { cache_seconds, ..read::message(raw, role, parts_at(raw, "content")?) })
    }

    fn preamble(&self, request: Json, meter: Meter) -> Result<Preamble> {
        let config = request.get("toolConfig");
        let listed = read::list_at(config, "tools").map_err(|e| e.in_key("toolConfig"))?;
        let tools = read::each(listed, tool).map_err(|e| e.in_key("tools").in_key("toolConfig"))?;
        let choice = config.get("toolChoice");
        // The output schema comes as JSON text.
        let output = request.under(&["outputConfig", "textFormat", "structure", "jsonSchema"]);
        let schema = output.get("schema").text().and_then(|text| serde_json::from_str(text).ok());
        let arena = Bump::new();
        let thinking = read::first_of(request.get(MODEL_FIELDS), &THINKING).get("type").text();
        let setup = Setup {
            system: parts_at(request, "system")?.into_iter().map(|part| part.content).collect(),
            tools: tools.into_iter().flatten().collect(),
            choice: match choice.get("tool").get("name").text() {
                Some(name) => Choice::Named(name),
                None if choice.get("any").is_null() => Choice::Free,
                None => Choice::Any,
            },
            output: schema.as_ref().map(|it| Definition::of(output, Json::from_value(it, &arena))),
            thinking: thinking == Some("enabled"),
            task_budget: !request.under(&[MODEL_FIELDS, "output_config", "task_budget"]).is_null(),
        };
        let system = request.get("system").items();
        Ok(Preamble {
            max_output: request.get("inferenceConfig").get("maxTokens").count(),
            cache_seconds: cache_points(system).chain(cache_points(listed)).max(),
            can_drop_reasoning: matches!(thinking, None | Some("adaptive")),
            ..setup.count(meter)
        })
    }

    fn usage(&self, reply: Json) -> Option<Usage> {
        let usage =
            read::first_set([reply.get("usage"), reply.get("metadata").get("usage"), reply]);
        let [fresh, cache_read, cache_write, output] =
            ["inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "outputTokens"]
                .map(|key| usage.get(key).count());
        let written = usage.get("cacheDetails").items();
        let long =
            written.iter().filter(|each| read::seconds(each.get("ttl")) >= Some(LONG_LIFETIME));
        let long = read::sum(long.map(|each| each.get("inputTokens").count())).unwrap_or(0);
        let blocks = reply.under(&["output", "message", "content"]).items();
        fresh.or(output).map(|_| Usage {
            prompt: fresh.and(read::sum([fresh, cache_read, cache_write])),
            cache_read,
            cache_write,
            output,
            cache_write_long: (!written.is_empty()).then_some(long),
            summed: blocks.iter().any(|&block| self.tool_call(block).is_some_and(|c| c.fixed)),
            ..Usage::default()
        })
    }

    /// Only a prompt router's replies name one.
    fn reply_model<'a>(&self, reply: Json<'a>) -> Option<&'a str> {
        let trace = read::first_set([reply.get("trace"), reply.get("metadata").get("trace")]);
        trace.under(&["promptRouter", "invokedModelId"]).text()
    }

    fn payload(&self, _: &Message, part: &Part) -> Vec<Step> {
        let inner: &[_] = match part.content {
            Content::Result(_) => &["toolResult", "content"],
            Content::Call(_) => &["toolUse", "input"],
            _ => &[],
        };
        let block = [Step::Key("content"), Step::Index(part.index)];
        block.into_iter().chain(inner.iter().copied().map(Step::Key)).collect()
    }

    fn rewrite(&self, message: &Message, part: &Part, rewrite: Rewrite) -> Vec<Patch> {
        let path = self.payload(message, part);
        match rewrite {
            Rewrite::Result(text) => read::set(path, json!([{"text": text}])),
            Rewrite::Arguments(arguments) => read::set(path, arguments),
            Rewrite::Media(text) => read::set(path, json!({"text": text})),
            Rewrite::Remove => read::remove(message, part, path),
        }
    }

    fn result_block(&self, text: &str, _: &[Json]) -> Option<Value> {
        Some(json!({"text": text}))
    }

    fn without_citations(&self, message: &Message) -> Vec<Patch> {
        let blocks = message.raw.get("content").items().iter().enumerate();
        let plain = |(at, block): (usize, &Json)| {
            let cited = block.get("citationsContent");
            let mut citations = cited.get("citations").items().iter();
            citations.find(|citation| citation.under(&["location", "web"]).is_null())?;
            let pieces = cited.get("content").items().iter();
            let text: String = pieces.filter_map(|piece| piece.get("text").text()).collect();
            let path = vec![Step::Key("content"), Step::Index(at)];
            Some(Patch { path, value: Some(json!({"text": text})) })
        };
        blocks.filter_map(plain).collect()
    }

    /// Converse takes Claude's settings, and its betas, among the model's own fields.
    fn amend(&self, request: Json, needs: &Needs, _: Carrier) -> Amendments {
        if !needs.drops_stale_reasoning {
            return Amendments::default();
        }
        let fields = request.get(MODEL_FIELDS);
        let key = THINKING.into_iter().find(|key| !fields.get(key).is_null());
        let mut patches =
            anthropic::drop_stale_thinking(request, &[MODEL_FIELDS, key.unwrap_or(THINKING[0])]);
        let betas = fields.get("anthropic_beta").items().iter().filter_map(|beta| beta.text());
        let beta = anthropic::BINDING_BETA;
        let betas: Value = betas.filter(|&other| other != beta).chain([beta]).collect();
        patches.extend(read::set([MODEL_FIELDS, "anthropic_beta"].map(Step::Key).into(), betas));
        (patches, Vec::new())
    }

    fn breakpoints(&self, style: Style) -> Option<&'static dyn Breakpoints> {
        Some(match style {
            Style::AfterText => &CachePoints(&["text"]),
            _ => &CachePoints(&["text", "image", "toolUse", "toolResult"]),
        })
    }

    fn user_message(&self, text: &str) -> Value {
        json!({"role": "user", "content": [{"text": text}]})
    }

    fn tool_definition(&self, name: &str, description: &str, schema: Value) -> Value {
        json!({"toolSpec": {
            "name": name, "description": description, "inputSchema": {"json": schema},
        }})
    }

    fn tool_call<'a>(&self, raw: Json<'a>) -> Option<Call<'a>> {
        call(call_body(raw)).ok()
    }

    fn tool_result(&self, raw: Json, text: &str, is_error: bool) -> Value {
        let id = call_body(raw).get("toolUseId");
        let mut result = json!({"toolUseId": id, "content": [{"text": text}]});
        if is_error {
            result["status"] = "error".into();
        }
        json!({"toolResult": result})
    }
}

/// With the blocks that one may follow.
struct CachePoints(&'static [&'static str]);

impl Breakpoints for CachePoints {
    fn outside(&self, request: Json) -> Outside {
        let lists = [request.under(&["toolConfig", "tools"]), request.get("system")];
        let leading = lists.into_iter().flat_map(|list| cache_points(list.items())).collect();
        let is_system_marked = cache_points(lists[1].items()).next().is_some();
        Outside {
            leading,
            is_system_marked,
            system_blocks: lists[1].items().len(),
            ..Outside::default()
        }
    }

    fn outside_keys(&self) -> &'static [&'static str] {
        &["system", "toolConfig"]
    }

    fn place_outside(&self, request: Json, seconds: Option<u32>) -> Vec<Patch> {
        let has_system = !request.get("system").items().is_empty();
        let keys: &[&str] = if has_system { &["system"] } else { &["toolConfig", "tools"] };
        let blocks = request.under(keys).items();
        let end = blocks.iter().take_while(|block| block.get(CACHE_POINT).is_null()).count();
        let path = keys.iter().map(|key| Step::Key(key)).chain([Step::Index(end)]).collect();
        let value = seconds.map(|seconds| json!({CACHE_POINT: breakpoint("default", seconds)}));
        let is_taken = end > 0 && (has_system || self.0.contains(&"toolUse"));
        let changes = if value.is_some() { is_taken } else { end < blocks.len() };
        changes.then_some(Patch { path, value }).into_iter().collect()
    }

    fn count(&self, message: Json) -> usize {
        cache_points(message.get("content").items()).count()
    }

    fn place(&self, message: Json, seconds: u32) -> Vec<Patch> {
        let blocks = message.get("content").items();
        let Some(last) = blocks.iter().rposition(|block| block.get(CACHE_POINT).is_null()) else {
            return Vec::new();
        };
        // One that follows reasoning, a document or a video is refused.
        if read::first_of(blocks[last], self.0).is_null() {
            return Vec::new();
        }
        let path = vec![Step::Key("content"), Step::Index(last + 1)];
        read::set(path, json!({CACHE_POINT: breakpoint("default", seconds)}))
    }

    fn remove(&self, message: Json) -> Vec<Patch> {
        let blocks = message.get("content").items().iter().enumerate();
        let points = blocks.filter(|(_, block)| !block.get(CACHE_POINT).is_null());
        let path = |at| vec![Step::Key("content"), Step::Index(at)];
        points.map(|(at, _)| Patch { path: path(at), value: None }).collect()
    }
}

fn cache_points(blocks: &[Json]) -> impl Iterator<Item = u32> {
    blocks.iter().filter_map(|block| read::lifetime(block.get(CACHE_POINT)))
}

/// A cache point is no part, so moving one changes no message.
fn parts_at<'a>(holder: Json<'a>, key: &str) -> Result<Vec<Part<'a>>> {
    let blocks = read::list_at(holder, key)?;
    let mut parts = read::parts_at(holder, key, block)?;
    parts.retain(|part| blocks[part.index].get(CACHE_POINT).is_null());
    Ok(parts)
}

/// A block has one key, which names its kind.
fn block(raw: Json) -> Result<Content> {
    if let Some(kind) = read::map(raw, "a content block")?.get("type").text() {
        read::unknown_block(raw, kind, NAME)?;
        return Err(read::foreign("this key", "anthropic").in_key("type"));
    }
    let Some(&(kind, body)) = raw.entries().iter().find(|(_, body)| !body.is_null()) else {
        return Ok(Content::Other(raw));
    };
    let guarded = body.get("text").get("text");
    Ok(match kind {
        "text" => Content::Text(read::text_at(raw, kind)?),
        "guardContent" => match guarded.text() {
            Some(text) => Content::Text(text),
            None => attachment(MediaKind::Image, body.get("image"), raw),
        },
        "json" => Content::Data(body),
        "toolUse" => Content::Call(call(body).map_err(|e| e.in_key(kind))?),
        "toolResult" => result(body).map_err(|e| e.in_key(kind))?,
        "reasoningContent" => {
            let readable = body.get("reasoningText");
            Content::Reasoning {
                text: readable.get("text").text().unwrap_or_default().into(),
                opaque: read::first_set([readable.get("signature"), body.get("redactedContent")]),
            }
        }
        "image" => attachment(MediaKind::Image, body, raw),
        "document" => attachment(MediaKind::Document, body, raw),
        "audio" => attachment(MediaKind::Audio, body, raw),
        "video" => attachment(MediaKind::Video, body, raw),
        "searchResult" | "citationsContent" => Content::Other(body),
        _ => Content::Other(raw),
    })
}

/// The call in a block, or `raw` itself.
fn call_body(raw: Json) -> Json {
    read::first_set([raw.get("toolUse"), raw])
}

fn call(body: Json) -> Result<Call> {
    let (id, name) = (read::text_at(body, "toolUseId")?, read::text_at(body, "name")?);
    let fixed = body.get("type").text() == Some("server_tool_use");
    Ok(Call { fixed, ..Call::new(id, name, body.get("input")) })
}

fn result(body: Json) -> Result<Content> {
    let content = read::contents_at(body, "content", block)?;
    let mut blocks = content.iter().zip(body.get("content").items());
    let holds_unknown = blocks.any(|(inner, raw)| {
        matches!(inner, Content::Other(_)) && raw.get("searchResult").is_null()
    });
    Ok(Content::Result(ToolResult {
        id: read::text_at(body, "toolUseId")?,
        content,
        is_error: body.get("status").text() == Some("error"),
        running: false,
        // Only the results of the server's own tools have a type.
        fixed: holds_unknown || !body.get("type").is_null(),
    }))
}

fn attachment<'a>(kind: MediaKind, body: Json<'a>, block: Json<'a>) -> Content<'a> {
    let source = body.get("source");
    let words = read::first_of(source, &["text", "content"]);
    let data = read::first_set([words, source.get("bytes"), source.under(&["s3Location", "uri"])]);
    Content::Media(Media {
        plain: !words.is_null(),
        cited: body.get("citations").get("enabled").is_true(),
        ..Media::new(kind, data, block)
    })
}

/// `None` for a cache point.
fn tool(raw: Json) -> Result<Option<Tool>> {
    let spec = read::map(raw, "a tool")?.get("toolSpec");
    Ok(match raw.get("systemTool").get("name").text() {
        Some(name) => Some(Tool::BuiltIn(name)),
        None if spec.is_null() => None,
        None => Some(Tool::Function(Definition::of(spec, spec.under(&["inputSchema", "json"])))),
    })
}
