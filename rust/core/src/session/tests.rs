//! Whole conversations, run on bytes with no host.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::{Value, json};

use super::{Intake, Outcome, Ownership, Pin, Session, Shown};
use crate::counting::vocabulary::Tokenizer;
use crate::error::{Error, Result};
use crate::formats::{self, Carrier};
use crate::source::{Bodies, BodyReader, read_json};

const ALL: super::Goal = super::Goal { age_scale: 1.0, aim: crate::edits::batch::Aim::Ripe };

/// Four bytes a token. It keeps a sum of all that it was shown.
#[derive(Default)]
struct Quarters(AtomicUsize);

impl Tokenizer for Quarters {
    fn tokens(&self, text: &str) -> Result<usize> {
        assert!(text != "panic", "as asked");
        self.0.fetch_add(text.len(), Relaxed);
        Ok(text.len().div_ceil(4))
    }
}

struct Host {
    session: Session<Bodies>,
    reader: BodyReader,
    tokenizer: Arc<Quarters>,
    body: Vec<u8>,
}

impl Host {
    fn new() -> Self {
        let tokenizer = Arc::new(Quarters::default());
        let mut session = Session::new(formats::named("anthropic").unwrap(), tokenizer.clone());
        session.clearable.keep_recent = 1;
        Self { session, reader: BodyReader::default(), tokenizer, body: Vec::new() }
    }

    fn take_in(&mut self, body: &[u8], intake: Intake) -> Result<Outcome> {
        let read = self.reader.read(self.session.format(), Box::new(body.to_vec()))?;
        self.session.take_in(&&read, intake).inspect(|_| self.body = body.to_vec())
    }

    fn give(&mut self, messages: &[Value]) -> Outcome {
        let body = json!({"model": "m", "messages": messages}).to_string();
        self.take_in(body.as_bytes(), Intake::default()).unwrap()
    }

    fn send_text(&mut self) -> String {
        let format = self.session.format();
        let body = self.reader.read(format, Box::new(self.body.clone())).unwrap();
        let sent = self.session.send(&&body, Carrier::Wire, None, |bodies, outgoing| {
            Ok(bodies.write(format, outgoing)?.concat())
        });
        String::from_utf8(sent.unwrap()).unwrap()
    }

    fn send(&mut self) -> Value {
        serde_json::from_str(&self.send_text()).unwrap()
    }
}

fn output(step: usize) -> String {
    format!("line {step}\n").repeat(200)
}

fn history(steps: usize) -> Vec<Value> {
    let step = |n: usize| {
        let thinking = json!({"type": "thinking", "thinking": "Hm.", "signature": "s"});
        let call = json!({"type": "tool_use", "id": format!("c{n}"), "name": "t", "input": {}});
        let result =
            json!({"type": "tool_result", "tool_use_id": format!("c{n}"), "content": output(n)});
        [
            json!({"role": "assistant", "content": [thinking, call]}),
            json!({"role": "user", "content": [result]}),
        ]
    };
    [json!({"role": "user", "content": "Go."})]
        .into_iter()
        .chain((0..steps).flat_map(step))
        .collect()
}

fn cleared(steps: usize) -> (Host, Outcome) {
    let mut host = Host::new();
    host.give(&history(steps));
    let outcome = host.session.clear(ALL).unwrap();
    (host, outcome)
}

#[test]
fn only_new_messages_are_counted() {
    let mut host = Host::new();
    host.give(&history(20));
    let before = host.tokenizer.0.load(Relaxed);
    let status = host.give(&history(21)).status;
    assert!(host.tokenizer.0.load(Relaxed) - before < 2 * output(20).len());
    assert_eq!(status.tokens, Host::new().give(&history(21)).status.tokens);
}

#[test]
fn what_is_cleared_is_counted_as_sent_and_can_be_recalled() {
    let (mut host, outcome) = cleared(4);
    assert_eq!(outcome.touched.call_ids, ["c0", "c1", "c2"]);
    let sent = host.send();
    let sent = sent["messages"].as_array().unwrap();
    assert_eq!(Host::new().give(sent).status.tokens, outcome.status.tokens);
    for adopts in [false, true] {
        let recalled = host.session.recall(outcome.touched.refs[1], |_, _| Ok(())).unwrap();
        assert_eq!(recalled.unwrap().text, output(1), "adopts: {adopts}");
        assert!(!host.give(sent).status.history_changed);
    }
}

#[test]
fn saved_decisions_send_the_same_request() {
    let (mut host, _) = cleared(4);
    let (sent, mut other) = (host.send_text(), Host::new());
    other.session.load(&host.session.save().to_string()).unwrap();
    assert_eq!(other.session.save(), host.session.save());
    assert!(other.give(&history(4)).status.is_repeat);
    assert_eq!(other.send_text(), sent);
}

#[test]
fn an_edit_keeps_bound_reasoning_valid_in_the_same_call() {
    let mut host = Host::new();
    host.session.binds_reasoning = true;
    host.give(&history(4));
    assert!(host.session.clear(ALL).unwrap().unbound.unwrap().status.drops_stale_thinking);
    assert_eq!(host.send()["thinking"]["block_binding"]["prefix_mismatch_behavior"], "drop_block");
}

#[test]
fn a_pin_holds_and_a_checkpoint_can_be_used_after_a_rewind() {
    let mut host = Host::new();
    host.session.set_pinned(Pin::Call("c1"), true).unwrap();
    host.give(&history(6));
    assert!(!host.session.clear(ALL).unwrap().touched.call_ids.contains(&"c1".into()));
    let planned = host.session.plan_cut(0, 9999, (0, 0)).unwrap().unwrap();
    host.session.summarise(&planned, "So far.", Shown::Nothing).unwrap().unwrap();
    let checkpoint = host.session.checkpoint();
    host.give(&history(1));
    host.session.roll_back(&checkpoint).unwrap();
    assert!(host.session.summarise(&planned, "Stale.", Shown::Nothing).unwrap().is_none());
    assert_eq!(host.send()["messages"], json!(history(1)));
}

#[test]
fn a_refused_request_changes_nothing() {
    let (mut host, _) = cleared(4);
    let sent = host.send_text();
    let other = br#"{"system": "x", "messages": [{"role": "user", "content": "Other."}]}"#;
    let ownership = Ownership { must_continue: true, ..Ownership::default() };
    let intake = Intake { ownership, ..Intake::default() };
    assert!(matches!(host.take_in(other, intake), Err(Error::Diverged)));
    assert!(matches!(host.take_in(br#"{"messages": [7]}"#, intake), Err(Error::Malformed(_))));
    assert!(host.session.status().is_repeat);
    assert_eq!(host.send_text(), sent);
}

#[test]
fn a_session_that_starts_over_after_a_panic_keeps_its_decisions() {
    let (mut host, _) = cleared(4);
    let sent = host.send_text();
    let give = || host.give(&[json!({"role": "user", "content": "panic"})]);
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(give)).is_err());
    host.session.start_over();
    assert!(host.give(&history(4)).status.is_repeat);
    assert_eq!(host.send_text(), sent);
}

#[test]
fn an_edit_of_an_unknown_kind_is_damage() {
    let (mut host, _) = cleared(2);
    let mut saved = host.session.save();
    saved["edits"] =
        crate::edits::packed::serialize(&[[2, 0, 99, 0, 0]], serde_json::value::Serializer)
            .unwrap();
    assert!(matches!(host.session.load(&saved.to_string()), Err(Error::Damaged(_))));
}

#[test]
fn text_reads_as_python_reads_it() {
    let text = br#"{"a": 1, "b": ["\ud83d", "\\ud83d", "\ud83d\ude00", -0, 1e2], "a": 2}"#;
    let value = read_json(text, |json| Ok(json.to_value())).unwrap();
    assert_eq!(value, json!({"a": 2, "b": ["\u{fffd}", "\\ud83d", "😀", 0, 100.0]}));
}
