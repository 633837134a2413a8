//! Any data is read or refused by every format, and stays readable after every edit.
#![no_main]

use std::slice::Iter;

use bumpalo::Bump;
use serde_json::{Value, json};
use tokenweir_core::change::Change;
use tokenweir_core::counting;
use tokenweir_core::counting::framing::Framing;
use tokenweir_core::formats::{FORMATS, Format, Meter, Rewrite};
use tokenweir_core::json::Json;
use tokenweir_core::message::{Content, Media, MediaKind};

/// Raw bytes seldom spell a message, so inputs pick their keys and strings from this list.
const WORDS: &str = "role type content text parts user assistant system tool function model id name \
    input output arguments call_id tool_use tool_result tool_use_id tool_calls tool_call_id custom \
    function_call function_call_output custom_tool_call shell_call_output web_search_call stdout \
    outcome reasoning reasoning_content thinking thinking_blocks summary signature thought refusal \
    thoughtSignature functionCall functionResponse function_response response args error inlineData \
    mimeType image/png image document image_url input_image file source data url compaction \
    cache_control ttl 1h tools parameters input_schema functionDeclarations properties items anyOf \
    object array enum $ref $defs #/$defs/text schema format config systemInstruction usage \
    input_tokens output_tokens cache_read_input_tokens iterations message promptTokenCount \
    toolUse toolResult toolUseId json cachePoint reasoningContent reasoningText toolConfig toolSpec";
const FAMILIES: [&str; 7] = ["claude-4.7", "gpt-4o", "gpt-5.5", "gemini-2", "gemini-3", "qwen", ""];
const MARKER: &str = "[cleared]";

fn value(bytes: &mut Iter<u8>, words: &[&str], depth: usize) -> Value {
    let next = |bytes: &mut Iter<u8>| usize::from(bytes.next().copied().unwrap_or(0));
    let choice = if depth > 12 { 0 } else { next(bytes) };
    match choice % 8 {
        0 => [json!(null), json!(true), json!(i64::MAX), json!(-1), json!("")][choice % 5].clone(),
        1..4 => words[next(bytes) % words.len()].into(),
        4 => (0..choice / 8 % 4).map(|_| value(bytes, words, depth + 1)).collect(),
        _ => (0..choice / 8 % 6)
            .map(|_| (words[next(bytes) % words.len()], value(bytes, words, depth + 1)))
            .collect(),
    }
}

fn check(format: &dyn Format, data: &Value, file: &[u8], meter: Meter) {
    let arena = Bump::new();
    let raw = Json::from_value(data, &arena);
    let _ = (format.preamble(raw, meter), format.usage(raw), format.tool_call(raw));
    let Ok(message) = format.parse(raw) else { return };
    format.message_frame(&message, meter);
    for kind in [MediaKind::Image, MediaKind::Document, MediaKind::Audio] {
        let content = Content::Media(Media::new(kind, Json::Bytes(file), raw));
        counting::content(&content, meter);
    }
    for (at, part) in message.parts.iter().enumerate() {
        counting::content(&part.content, meter);
        let rewrite = match &part.content {
            Content::Result(result) if !result.fixed => Rewrite::Result(MARKER),
            Content::Call(call) if !call.fixed => Rewrite::Arguments(MARKER.into()),
            Content::Media(_) => Rewrite::Media(MARKER),
            Content::Reasoning { .. } => Rewrite::Remove,
            _ => continue,
        };
        let change = Change::of(format.rewrite(&message, part, rewrite)).unwrap();
        if let Some(edited) = change.applied(raw, &arena) {
            let again = format.parse(edited);
            let again = again.unwrap_or_else(|e| panic!("{}: {data} {e:?}", format.name()));
            if !matches!(part.content, Content::Reasoning { .. }) {
                let read = again.parts.get(at).map(|part| part.content.readable());
                assert_eq!(read.as_deref(), Some(MARKER), "{}: {data}", format.name());
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&family, input)) = input.split_first() else { return };
    let words: Vec<_> = WORDS.split_whitespace().collect();
    let data =
        serde_json::from_slice(input).unwrap_or_else(|_| value(&mut input.iter(), &words, 0));
    for &format in FORMATS {
        let framing = Framing::of(format.name(), FAMILIES[usize::from(family) % FAMILIES.len()]);
        let meter = Meter { count: &str::len, framing };
        check(format, &data, input, meter);
        check(format, &json!({"role": "user", "content": [data]}), input, meter);
        check(format, &json!({"tools": [{"parameters": data}]}), input, meter);
    }
});
