//! Anthropic Messages.

use serde_json::{Value, json};

use super::breakpoints::{Breakpoints, CacheControl, Style};
use super::read::{self, WHOLE};
use super::{
    Amendments, Carrier, Facts, Format, Meter, Needs, Preamble, Refresh, Rewrite, ServerClearing,
    Sign, Usage,
};
use crate::counting::{Choice, Definition, Setup, Tool};
use crate::error::Result;
use crate::json::{Json, Patch, Step};
use crate::message::{
    Call, Compaction, Content, Media, MediaKind, Message, Part, Role, Standing, ToolResult,
};

const NAME: &str = "anthropic";
/// The SDK's `create` and `beta.create` both lay this over the body.
const EXTRA: &str = "extra_body";
pub const BINDING_BETA: &str = "thinking-binding-controls-2026-08-01";

/// In usage: fresh tokens, reads, writes and long writes.
const INPUT_FIGURES: [&[&str]; 4] = [
    &["input_tokens"],
    &["cache_read_input_tokens"],
    &["cache_creation_input_tokens"],
    &["cache_creation", "ephemeral_1h_input_tokens"],
];

pub struct Anthropic;

impl Format for Anthropic {
    fn facts(&self) -> &'static Facts {
        &Facts {
            name: NAME,
            preamble_keys: &[
                "system",
                "tools",
                "tool_choice",
                "thinking",
                "output_config",
                "output_format",
                "max_tokens",
                "cache_control",
                "context_management",
                "mcp_servers",
                "thread",
                EXTRA,
            ],
            system_paths: &[&["system"]],
            refresh_keys: &[
                "thinking",
                "output_config",
                "output_format",
                "tool_choice",
                "compaction",
                EXTRA,
            ],
            amended_keys: &["thinking", "context_management", EXTRA],
            turn_opens_with_reasoning: true,
            clears_on_server: true,
            cites_by_position: true,
            ..Facts::USUAL
        }
    }

    fn claims(&self, sign: Sign) -> bool {
        match sign {
            Sign::RequestKey(key) => {
                matches!(key, "system" | "stop_sequences" | "anthropic_version")
            }
            Sign::Block(block) => match block.get("type").text() {
                Some("tool_use" | "tool_result") => true,
                Some("image") => !block.get("source").is_null(),
                _ => false,
            },
            _ => false,
        }
    }

    fn parse<'a>(&self, raw: Json<'a>) -> Result<Message<'a>> {
        let role = role(raw, NAME)?;
        let parts = match role {
            Role::System => read::parts_at(raw, "content", block)?,
            _ => read::content(raw, block)?,
        };
        let message = read::message(raw, role, parts);
        let standing = match message.standing {
            Standing::Instruction if !raw.get("output_config").is_null() => Standing::Setting,
            Standing::Instruction if raw.get("clear_at").text() == Some("next_user_message") => {
                Standing::No
            }
            standing => standing,
        };
        Ok(Message { standing, cache_seconds: read::longest_marker(raw), ..message })
    }

    fn preamble(&self, request: Json, meter: Meter) -> Result<Preamble> {
        let (tools, choice) = (read::list_at(request, "tools")?, request.get("tool_choice"));
        let output = request.get("output_config");
        let format = read::first_set([output.get("format"), request.get("output_format")]);
        let setup = Setup {
            system: read::contents_at(request, "system", block)?,
            tools: read::each(tools, tool).map_err(|e| e.in_key("tools"))?,
            choice: match choice.get("type").text() {
                Some("any") => Choice::Any,
                Some("tool") => Choice::Named(choice.get("name").text().unwrap_or_default()),
                _ => Choice::Free,
            },
            output: Definition::of_output(format),
            thinking: request.get("thinking").get("type").text() == Some("enabled"),
            task_budget: !output.get("task_budget").is_null(),
        };
        let counted = setup.count(meter);
        let marked = tools.iter().chain(request.get("system").items()).chain([&request]);
        Ok(Preamble {
            estimated: counted.estimated || !request.get("mcp_servers").items().is_empty(),
            max_output: request.get("max_tokens").count(),
            cache_seconds: marked.filter_map(|&holder| read::marker_seconds(holder)).max(),
            history_on_server: !request.get("thread").is_null(),
            keeps_old_reasoning: keeps_thinking(request).unwrap_or(counted.keeps_old_reasoning),
            can_drop_reasoning: !matches!(
                setting(request, "thinking").get("type").text(),
                Some("disabled" | "between_tools")
            ),
            ..counted
        })
    }

    fn usage(&self, reply: Json) -> Option<Usage> {
        let total = [reply.get("usage"), reply.get("message").get("usage"), reply]
            .into_iter()
            .find(|&usage| !read::first_of(usage, &["input_tokens", "output_tokens"]).is_null())?;
        let passes = total.get("iterations").items();
        let of_type =
            |kind| passes.iter().filter(move |pass| pass.get("type").text() == Some(kind));
        let mut samplings = of_type("message");
        // Only the first pass saw the prompt as it was sent.
        let first = samplings.next().copied();
        let usage = first.filter(|_| passes.len() > 1).unwrap_or(total);
        // An advisor's passes are on another model's bill.
        let others = samplings.chain(of_type("compaction").filter(|_| first.is_some()));
        let sum = |path| read::sum(others.clone().map(|pass| pass.under(path).count()));
        let [fresh, read, written, long] = INPUT_FIGURES.map(sum);
        let other_passes = [read::sum([fresh, read, written]), read, written, long];
        let [fresh, cache_read, cache_write, cache_write_long] =
            INPUT_FIGURES.map(|path| usage.under(path).count());
        let used_server_tools =
            total.get("server_tool_use").entries().iter().any(|(_, n)| n.count() > Some(0))
                || reply.get("content").items().iter().any(|&b| call(b).is_some_and(|c| c.fixed));
        let compacted =
            passes.first().is_some_and(|pass| pass.get("type").text() == Some("compaction"));
        Some(Usage {
            prompt: fresh.and(read::sum([fresh, cache_read, cache_write])),
            cache_read,
            cache_write,
            output: total.get("output_tokens").count(),
            reasoning: total.get("output_tokens_details").get("thinking_tokens").count(),
            cache_write_long,
            other_passes: other_passes.map(Option::unwrap_or_default),
            summed: compacted || (first.is_none() && used_server_tools),
        })
    }

    fn payload(&self, _: &Message, part: &Part) -> Vec<Step> {
        let (content, index) = (Step::Key("content"), Step::Index(part.index));
        match part.content {
            _ if part.index == WHOLE => vec![content],
            Content::Result(_) => vec![content, index, content],
            Content::Call(_) => vec![content, index, Step::Key("input")],
            _ => vec![content, index],
        }
    }

    fn rewrite(&self, message: &Message, part: &Part, rewrite: Rewrite) -> Vec<Patch> {
        let path = self.payload(message, part);
        let old = message.raw.at(&path);
        match rewrite {
            Rewrite::Result(text) => read::set(path, read::text_content("text", text, old)),
            Rewrite::Arguments(arguments) => read::set(path, arguments),
            Rewrite::Media(text) => read::set(path, read::text_block("text", text, &[old])),
            Rewrite::Remove => read::remove(message, part, path),
        }
    }

    fn without_citations(&self, message: &Message) -> Vec<Patch> {
        let is_positional = |&citation: &Json| {
            !read::first_of(citation, &["search_result_index", "document_index"]).is_null()
        };
        let blocks = message.raw.get("content").items().iter().enumerate();
        let citing = blocks.filter(|(_, b)| b.get("citations").items().iter().any(is_positional));
        let path = |at| vec![Step::Key("content"), Step::Index(at), Step::Key("citations")];
        citing.map(|(at, _)| Patch { path: path(at), value: None }).collect()
    }

    fn amend(&self, request: Json, needs: &Needs, carrier: Carrier) -> Amendments {
        let (mut patches, mut betas) = (Vec::new(), Vec::new());
        if needs.drops_stale_reasoning {
            let in_extra = !request.get(EXTRA).get("thinking").is_null();
            let place: &[_] = if in_extra { &[EXTRA, "thinking"] } else { &["thinking"] };
            patches.extend(drop_stale_thinking(request, place));
            betas.push(BINDING_BETA);
        }
        if let Some(clearing) = &needs.server_clearing {
            patches.extend(clear_on_server(request, clearing, carrier));
            betas.push("context-management-2025-06-27");
        }
        betas.extend(needs.betas.iter().map(String::as_str));
        (patches, vec![("anthropic-beta", betas.join(","))])
    }

    fn result_block(&self, text: &str, replaced: &[Json]) -> Option<Value> {
        Some(read::text_block("text", text, replaced))
    }

    fn refresh(&self, request: Json) -> Refresh {
        let kind = |key| setting(request, key).get("type").text();
        let format =
            [setting(request, "output_config").get("format"), setting(request, "output_format")];
        let obstacles = [
            ("thinking_budget", kind("thinking") == Some("enabled")),
            ("forced_tool", matches!(kind("tool_choice"), Some("any" | "tool"))),
            ("output_format", !read::first_set(format).is_null()),
            ("compaction", !setting(request, "compaction").is_null()),
            // It would be laid over ours, and the model would answer in full.
            (
                "extra_body",
                !read::first_of(request.get(EXTRA), &["max_tokens", "stream"]).is_null(),
            ),
        ];
        if let Some((obstacle, _)) = obstacles.into_iter().find(|each| each.1) {
            return Err(obstacle);
        }
        let mut patches = read::set(vec![Step::Key("max_tokens")], 0.into());
        patches.push(read::unset("stream"));
        Ok(patches)
    }

    fn breakpoints(&self, _: Style) -> Option<&'static dyn Breakpoints> {
        Some(&CacheControl {
            blocks: &["text", "image", "document", "search_result", "tool_use", "tool_result"],
            outside_keys: &["system", "tools"],
        })
    }

    fn tool_definition(&self, name: &str, description: &str, schema: Value) -> Value {
        json!({"name": name, "description": description, "input_schema": schema})
    }

    fn tool_call<'a>(&self, raw: Json<'a>) -> Option<Call<'a>> {
        call(raw)
    }

    fn tool_result(&self, raw: Json, text: &str, is_error: bool) -> Value {
        let mut result =
            json!({"type": "tool_result", "tool_use_id": raw.get("id"), "content": text});
        if is_error {
            result["is_error"] = true.into();
        }
        result
    }
}

/// The role of a message in the format `own`, which has Anthropic's.
pub fn role(raw: Json, own: &str) -> Result<Role> {
    read::refuse_foreign_keys(read::map(raw, "a message")?, own)?;
    match raw.get("role").text() {
        Some("user") => Ok(Role::User),
        Some("assistant") => Ok(Role::Assistant),
        Some("system") => Ok(Role::System),
        _ => Err(read::unknown_role(raw, "user, assistant or system")),
    }
}

/// Whether a reply may cite `content`, or something in it, where a format `cites_by_position`.
pub fn is_citable(content: &Content) -> bool {
    let is_enabled = |block: Json| block.get("citations").get("enabled").is_true();
    match content {
        Content::Media(document) => document.cited,
        // A search result, or a page that the server fetched.
        Content::Other(block) => is_enabled(*block) || is_enabled(block.get("content")),
        Content::Result(result) => result.content.iter().any(is_citable),
        _ => false,
    }
}

fn call(raw: Json) -> Option<Call> {
    let Ok(Content::Call(call)) = block(raw) else { return None };
    Some(call)
}

fn block(raw: Json) -> Result<Content> {
    let kind = read::text_at(read::map(raw, "a content block")?, "type")?;
    Ok(match kind {
        "text" => Content::Text(read::text_at(raw, "text")?),
        "tool_use" | "server_tool_use" | "mcp_tool_use" => Content::Call(Call {
            id: read::text_at(raw, "id")?,
            name: read::text_at(raw, "name")?,
            arguments: raw.get("input"),
            fixed: kind != "tool_use",
            by_program: kind == "tool_use" && read::is_by_program(raw),
        }),
        "tool_result" => {
            let content = read::contents_at(raw, "content", block)?;
            let is_fixed = |inner: &Content| match inner {
                Content::Other(block) => match block.get("type").text() {
                    Some("search_result") => false,
                    // A tab tool's result must be exactly this block.
                    Some("browser_state") => content.len() == 1,
                    _ => true,
                },
                _ => false,
            };
            let fixed = content.iter().any(is_fixed);
            result(raw, content, fixed)?
        }
        "thinking" => Content::Reasoning {
            text: read::text_at(raw, "thinking")?.into(),
            opaque: raw.get("signature"),
        },
        "redacted_thinking" => Content::Reasoning { text: "".into(), opaque: raw.get("data") },
        "image" => attachment(MediaKind::Image, raw)?,
        "document" => attachment(MediaKind::Document, raw)?,
        "compaction" => compaction(raw),
        _ if kind.ends_with("_tool_result") && raw.get("tool_use_id").text().is_some() => {
            result(raw, vec![Content::Other(raw.get("content"))], true)?
        }
        _ => return read::unknown_block(raw, kind, NAME),
    })
}

fn result<'a>(raw: Json<'a>, content: Vec<Content<'a>>, fixed: bool) -> Result<Content<'a>> {
    Ok(Content::Result(ToolResult {
        id: read::text_at(raw, "tool_use_id")?,
        content,
        is_error: raw.get("is_error").is_true(),
        running: raw.get("status").text() == Some("running"),
        fixed,
    }))
}

fn attachment(kind: MediaKind, raw: Json) -> Result<Content> {
    let source = read::map(raw.get("source"), "a mapping").map_err(|e| e.in_key("source"))?;
    let data = read::first_of(source, &["data", "url", "file_id", "content"]);
    let plain = matches!(source.get("type").text(), Some("text" | "content"));
    let cited = raw.get("citations").get("enabled").is_true();
    let mime = source.get("media_type").text();
    Ok(Content::Media(Media { mime, plain, cited, ..Media::new(kind, data, raw) }))
}

/// A signed block comes from compaction on demand, an unsigned one from a threshold.
fn compaction(raw: Json) -> Content {
    let text = raw.get("content").text();
    let signed = !raw.get("signature").is_null();
    Content::Compaction(Compaction {
        text,
        opaque: read::first_of(raw, &["encrypted_content", "signature"]),
        hides_earlier: !signed && text.is_some(),
        beta: Some(if signed { "compact-2026-09-04" } else { "compact-2026-01-12" }),
    })
}

fn tool(raw: Json) -> Result<Tool> {
    if !read::map(raw, "a tool")?.get("function").is_null() {
        return Err(read::foreign("this key", "openai-chat").in_key("function"));
    }
    Ok(match raw.get("type").text() {
        _ if raw.get("defer_loading").is_true() => Tool::Deferred,
        None | Some("custom") => Tool::Function(Definition::of(raw, raw.get("input_schema"))),
        Some(kind) => Tool::BuiltIn(kind),
    })
}

/// Whether the request's own context editing keeps earlier turns' thinking, if it says.
fn keeps_thinking(request: Json) -> Option<bool> {
    let clears = |edit: &&Json| {
        edit.get("type").text().is_some_and(|kind| kind.starts_with("clear_thinking"))
    };
    let keep =
        request.get("context_management").get("edits").items().iter().find(clears)?.get("keep");
    (!keep.is_null()).then(|| keep.get("value").count() != Some(1))
}

fn setting<'a>(request: Json<'a>, key: &str) -> Json<'a> {
    read::first_set([request.get(EXTRA).get(key), request.get(key)])
}

/// `place` is the path to the request's `thinking`.
pub fn drop_stale_thinking(request: Json, place: &[&'static str]) -> Vec<Patch> {
    let path = |keys: &[_]| place.iter().chain(keys).copied().map(Step::Key).collect();
    let behavior = path(&["block_binding", "prefix_mismatch_behavior"]);
    let mut patches = read::set(behavior, "drop_block".into());
    // Thinking in the history with no `thinking` parameter means a model that thinks by default.
    if request.under(place).get("type").is_null() {
        patches.extend(read::set(path(&["type"]), "adaptive".into()));
    }
    patches
}

/// `keep` grows with each new result, so the cleared part, and the cache, stay as they are.
fn clear_on_server(request: Json, clearing: &ServerClearing, carrier: Carrier) -> Vec<Patch> {
    const KEY: &str = "context_management";
    const KIND: &str = "clear_tool_uses_20250919";
    let mut edit = json!({
        "type": KIND,
        "trigger": {"type": "input_tokens", "value": 1},
        "keep": {"type": "tool_uses", "value": clearing.keep},
    });
    if !clearing.exempt_tools.is_empty() {
        edit["exclude_tools"] = clearing.exempt_tools.clone().into();
    }
    let given = setting(request, KEY);
    let others = given.get("edits").items().iter().filter(|e| e.get("type").text() != Some(KIND));
    let mut management = read::without_nulls(given);
    management["edits"] = others.map(|other| other.to_value()).chain([edit]).collect();
    let extra = (carrier == Carrier::Sdk).then_some(EXTRA);
    read::set(extra.into_iter().chain([KEY]).map(Step::Key).collect(), management)
}
