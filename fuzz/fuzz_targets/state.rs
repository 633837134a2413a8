//! Any saved state is refused, or gives decisions that can be applied to a history and saved again.
#![no_main]

use std::sync::Arc;

use bumpalo::Bump;
use serde_json::{Value, json};
use tokenweir_core::counting::framing::Framing;
use tokenweir_core::counting::vocabulary::Vocabulary;
use tokenweir_core::edits::{Basis, Decisions, Edit, Hash, Op, Saved, Summary};
use tokenweir_core::formats::{self, Carrier};
use tokenweir_core::json::Json;
use tokenweir_core::ledger::{Ledger, Reader};
use tokenweir_core::session::{Intake, Session};
use tokenweir_core::source::{Bodies, BodyReader};

fn history() -> Vec<Value> {
    let step = |n: usize| {
        let thinking = json!({"type": "thinking", "thinking": "Hm.", "signature": "s"});
        let call =
            json!({"type": "tool_use", "id": "a", "name": "t", "input": {"x": "y ".repeat(200)}});
        let result =
            json!({"type": "tool_result", "tool_use_id": "a", "content": "é😀".repeat(n * 40)});
        [
            json!({"role": "user", "content": "Go."}),
            json!({"role": "assistant", "content": [thinking, call]}),
            json!({"role": "user", "content": [result]}),
            json!({"role": "assistant", "content": [thinking]}),
        ]
    };
    (0..4).flat_map(step).collect()
}

/// State as we write it, for any edits and summary at all, with `damage` written over it.
fn written(numbers: &[u8], damage: &[u8], history: &Ledger) -> Vec<u8> {
    let place = |byte: u8| usize::from(byte) % history.len();
    let edit = |&[message, part, op]: &[u8; 3]| Edit {
        message: place(message) as u32,
        part: u32::from(part % 4),
        op: [
            Op::Clear,
            Op::Stub { is_superseded: part & 4 != 0 },
            Op::StripReasoning,
            Op::Shorten { chars: u32::from(op).pow(4), attachments: part.into() },
        ][usize::from(op % 4)],
        names_recall: part & 8 != 0,
    };
    let (edits, rest) = numbers.as_chunks();
    let mut decisions = Decisions::default();
    decisions.add(&edits.iter().map(edit).collect::<Vec<_>>(), history);
    if let &[end, kept] = rest {
        let (range, kept) = (0..place(end), vec![place(kept)]);
        let (identity, basis) = (Hash(history.identity(range.clone())), Basis::Nothing);
        let messages = vec![json!({"role": "user", "content": "So far."})];
        let summary = Summary { range, identity, kept, messages, basis, bridged: end % 2 == 0 };
        decisions.summarise(summary, history);
    }
    let mut text =
        serde_json::to_vec(&Saved { decisions, sent: None, reasoning: Vec::new() }).unwrap();
    for &[at, byte] in damage.as_chunks().0 {
        let at = usize::from(at) * text.len() / 256;
        text[at] = byte;
    }
    text
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&split, input)) = input.split_first() else { return };
    let (format, mut messages) = (formats::named("anthropic").unwrap(), history());
    let tokenizer = Arc::new(Vocabulary::NAMED[0].1);
    let mut reader = Reader::new(format, Framing::of("anthropic", ""), tokenizer.clone());
    let mut ledger = reader.ledger();
    for message in &messages {
        ledger.push(&reader.read(Json::from_value(message, &Bump::new())).unwrap());
    }
    messages.truncate(messages.len() - usize::from(split / 16));
    let request = json!({"messages": messages}).to_string();
    let body = BodyReader::default().read(format, Box::new(request)).unwrap();

    let (numbers, damage) = input.split_at(input.len().saturating_sub(usize::from(split % 8)));
    for text in [input, &written(numbers, damage, &ledger)] {
        let sent_after = |saved: &str| {
            let mut session = Session::<Bodies>::new(format, tokenizer.clone());
            session.load(saved).ok()?;
            session.take_in(&&body, Intake::default()).unwrap();
            let sent = session.send(&&body, Carrier::Wire, None, |bodies, outgoing| {
                Ok(bodies.write(format, outgoing)?.concat())
            });
            Some((sent.unwrap(), session.save().to_string()))
        };
        if let Some((sent, saved)) = sent_after(&String::from_utf8_lossy(text)) {
            assert_eq!(sent_after(&saved).unwrap().0, sent);
        }
    }
});
