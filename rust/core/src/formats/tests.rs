use bumpalo::Bump;
use serde_json::{Value, json};

use super::{FORMATS, Rewrite, Usage, named};
use crate::change::Change;
use crate::json::Json;
use crate::message::{Content, Role};

fn rewritten(format: &str, message: &Value, at: usize, rewrite: Rewrite) -> Value {
    let (format, arena) = (named(format).unwrap(), Bump::new());
    let parsed = format.parse(Json::from_value(message, &arena)).unwrap();
    let change = Change::of(format.rewrite(&parsed, &parsed.parts[at], rewrite)).unwrap();
    change.applied(parsed.raw, &arena).map_or(Value::Null, Json::to_value)
}

fn usage(format: &str, reply: &Value) -> Option<Usage> {
    named(format).unwrap().usage(Json::from_value(reply, &Bump::new()))
}

#[test]
fn a_cleared_result_keeps_its_error_flag_and_cache_marker() {
    let marker = json!({"type": "ephemeral", "ttl": "1h"});
    let result = |text| {
        let content = json!([{"type": "text", "text": text, "cache_control": marker}]);
        json!({"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": "a", "is_error": true, "content": content},
        ]})
    };
    assert_eq!(rewritten("anthropic", &result("old"), 0, Rewrite::Result("new")), result("new"));
}

#[test]
fn a_cleared_shell_output_keeps_its_shape_and_outcome() {
    let output = |stdout, stderr| {
        let run = json!({"stdout": stdout, "stderr": stderr, "outcome": {"type": "timeout"}});
        json!({"type": "shell_call_output", "call_id": "a", "output": [run]})
    };
    let cleared = rewritten("openai-responses", &output("a", "b"), 0, Rewrite::Result("new"));
    assert_eq!(cleared, output("new", ""));
}

#[test]
fn a_cleared_gemini_response_keeps_its_spelling_and_loses_its_attachments() {
    for key in ["functionResponse", "function_response"] {
        let image = json!({"inlineData": {"mimeType": "image/png", "data": "AAAA"}});
        let old = json!({key: {"name": "f", "response": {"error": "x"}, "parts": [image]}});
        let new = json!({key: {"name": "f", "response": {"error": "new"}}});
        let shapes: [fn(&Value) -> Value; 3] =
            [Value::clone, |part| json!([part]), |part| json!({"role": "user", "parts": [part]})];
        for shape in shapes {
            assert_eq!(rewritten("gemini", &shape(&old), 0, Rewrite::Result("new")), shape(&new));
        }
    }
}

#[test]
fn a_replaced_gemini_image_keeps_its_signature() {
    let image = json!({"inlineData": {"mimeType": "image/png"}, "thoughtSignature": "c2ln"});
    let replaced = rewritten("gemini", &image, 1, Rewrite::Media("new"));
    assert_eq!(replaced, json!({"text": "new", "thoughtSignature": "c2ln"}));
}

#[test]
fn arguments_are_replaced_in_every_kind_of_call() {
    type Build = fn(&str) -> Value;
    let calls: [(&str, Build); 4] = [
        (
            "openai-chat",
            |a| json!({"role": "assistant", "tool_calls": [{"id": "a", "custom": {"name": "f", "input": a}}]}),
        ),
        (
            "openai-chat",
            |a| json!({"role": "assistant", "function_call": {"name": "f", "arguments": a}}),
        ),
        (
            "openai-responses",
            |a| json!({"type": "custom_tool_call", "call_id": "a", "name": "f", "input": a}),
        ),
        (
            "openai-responses",
            |a| json!({"type": "function_call", "call_id": "a", "name": "f", "arguments": a}),
        ),
    ];
    for (format, call) in calls {
        assert_eq!(rewritten(format, &call("old"), 0, Rewrite::Arguments("{}".into())), call("{}"));
    }
}

#[test]
fn removing_reasoning_leaves_no_empty_message() {
    let thinking = json!({"type": "thinking", "thinking": "", "signature": "s"});
    let text = json!({"type": "text", "text": "hi"});
    let reply = |content| json!({"role": "assistant", "content": content});
    let remove = |format, message| rewritten(format, &message, 0, Rewrite::Remove);
    assert_eq!(remove("anthropic", reply(json!([thinking, text]))), reply(json!([text])));
    assert_eq!(remove("anthropic", reply(json!([thinking]))), Value::Null);
    assert_eq!(remove("openai-responses", json!({"type": "reasoning", "id": "r"})), Value::Null);
    let gateway = json!({"role": "assistant", "content": "hi", "thinking_blocks": [thinking]});
    assert_eq!(remove("openai-chat", gateway), reply(json!("hi")));
}

#[test]
fn a_hosted_call_is_fixed_and_answers_itself() {
    let (item, arena) = (json!({"type": "web_search_call", "id": "ws"}), Bump::new());
    let message =
        named("openai-responses").unwrap().parse(Json::from_value(&item, &arena)).unwrap();
    let [call, result] = &message.parts[..] else { panic!("{message:?}") };
    assert!(matches!(&call.content, Content::Call(call) if call.fixed && call.id == "ws"));
    assert!(
        matches!(&result.content, Content::Result(result) if result.fixed && result.id == "ws")
    );
}

#[test]
fn every_format_reads_the_messages_that_it_writes() {
    let arena = Bump::new();
    let calls = [
        json!({"type": "tool_use", "id": "a", "name": "f", "input": {}}),
        json!({"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}),
        json!({"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}),
        json!({"functionCall": {"name": "f", "args": {}}}),
        json!({"toolUse": {"toolUseId": "a", "name": "f", "input": {}}}),
    ];
    for (format, raw) in FORMATS.iter().zip(&calls) {
        let user = format.user_message("hi");
        let user = format.parse(Json::from_value(&user, &arena)).unwrap();
        assert_eq!((user.role, &*user.parts[0].content.readable()), (Role::User, "hi"));

        let raw = Json::from_value(raw, &arena);
        let mut answer = format.tool_result(raw, "out", false);
        if matches!(format.name(), "anthropic" | "bedrock-converse") {
            answer = json!({"role": "user", "content": [answer]});
        }
        let answer = format.parse(Json::from_value(&answer, &arena)).unwrap();
        let Content::Result(result) = &answer.parts[0].content else { panic!("{answer:?}") };
        assert_eq!((result.id, &*result.readable()), (format.tool_call(raw).unwrap().id, "out"));
    }
}

#[test]
fn cached_tokens_are_counted_once() {
    let replies = [
        json!({"input_tokens": 5, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 95}),
        json!({"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 900}}),
        json!({"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 900}}),
        json!({"promptTokenCount": 1000, "cachedContentTokenCount": 900}),
        json!({"inputTokens": 5, "cacheReadInputTokens": 900, "cacheWriteInputTokens": 95}),
    ];
    for (format, bare) in FORMATS.iter().zip(replies) {
        let key = if format.name() == "gemini" { "usage_metadata" } else { "usage" };
        for reply in [json!({key: bare}), bare] {
            let usage = usage(format.name(), &reply).unwrap();
            assert_eq!((usage.prompt, usage.cache_read), (Some(1000), Some(900)));
        }
        assert_eq!(usage(format.name(), &json!({key: null, "type": "ping"})), None);
    }
}

#[test]
fn stream_events_give_the_figures_that_they_have() {
    let start = json!({"type": "message_start", "message": {"usage": {"input_tokens": 7}}});
    assert_eq!(usage("anthropic", &start).unwrap().prompt, Some(7));
    let delta =
        json!({"type": "message_delta", "usage": {"input_tokens": null, "output_tokens": 3}});
    assert_eq!(usage("anthropic", &delta), Some(Usage { output: Some(3), ..Usage::default() }));
    let done = json!({"type": "response.completed", "response": {"usage": {"input_tokens": 7}}});
    assert_eq!(usage("openai-responses", &done).unwrap().prompt, Some(7));
}

#[test]
fn usage_over_several_passes_is_not_a_prompt_size() {
    let searched = json!({"input_tokens": 9, "server_tool_use": {"web_search_requests": 1}});
    assert!(usage("anthropic", &searched).unwrap().summed);
    let hosted = json!({"usage": {"input_tokens": 9}, "output": [{"type": "web_search_call"}]});
    assert!(usage("openai-responses", &hosted).unwrap().summed);

    let pass = |input| json!({"type": "message", "input_tokens": input, "output_tokens": 10});
    let listed = json!({"input_tokens": 250, "iterations": [pass(100), pass(150)]});
    let usage = usage("anthropic", &listed).unwrap();
    assert_eq!((usage.prompt, usage.summed), (Some(100), false));
}
