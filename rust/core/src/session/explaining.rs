//! What the model can no longer see.

use serde::Serialize;

use super::Session;
use crate::edits::Op;
use crate::edits::notes::Asked;
use crate::error::Result;
use crate::ledger::{Kind, Slot, Traits};
use crate::source::Source;

#[derive(Default, Serialize)]
pub struct Hidden {
    /// `result`, `arguments` or `media`; or `messages` for all else behind a summary.
    pub what: &'static str,
    /// `cleared`, `shortened` or `summarised`.
    pub how: &'static str,
    pub message: usize,
    pub tool: Option<String>,
    pub subject: Option<String>,
    /// Of the original. An adopted history no longer has it.
    pub tokens: Option<u64>,
    pub r#ref: Option<String>,
    /// Unix seconds, and the reason that the policy gave.
    pub when: Option<f64>,
    pub why: Option<String>,
}

impl<S: Source> Session<S> {
    /// In the order of the history.
    pub fn explain(&self) -> Result<Vec<Hidden>> {
        let (history, decisions) = (&self.history.ledger, &self.decisions);
        let (mut found, mut calls) = (Vec::new(), (None, Vec::new()));
        let occasion = |batch: Option<u32>| {
            let found = batch.and_then(|batch| decisions.batches.occasion(batch));
            found.map(|(at_ms, reason)| (at_ms as f64 / 1000.0, reason.to_owned())).unzip()
        };
        for slot in (0..history.len()).flat_map(|at| history.slots_of(at)) {
            let Some((how, batch)) = self.how_hidden(slot) else { continue };
            let call = if slot.kind == Kind::Call { Some(slot) } else { history.call_of(slot) };
            let subject = call.map(|call| self.subject(call, &mut calls)).transpose()?;
            let (when, why) = occasion(batch);
            let is_original = !slot.traits.intersects(Traits::CLEARED | Traits::SHORTENED);
            found.push(Hidden {
                what: ["result", "arguments", "media"][slot.kind as usize],
                how,
                message: slot.message as usize,
                tool: call.map(|call| self.reader.tools.name(call.tool).into()),
                subject: subject.filter(|subject| !subject.is_empty()),
                tokens: is_original.then_some(slot.tokens.into()),
                r#ref: Some(slot.reference.to_string()),
                when,
                why,
            });
        }
        if let Some(summary) = &decisions.summary {
            let hidden = summary.range.clone().filter(|&at| decisions.hides(at));
            let all: u64 = hidden.map(|at| history.tokens_in(at..at + 1, &self.preamble)).sum();
            let listed = found.iter().filter(|each| each.how == "summarised");
            let tokens = Some(all.saturating_sub(listed.filter_map(|each| each.tokens).sum()));
            let (when, why) = occasion(decisions.batches.of_summary);
            let (what, how, message) = ("messages", "summarised", summary.range.start);
            let rest = Hidden { what, how, message, tokens, when, why, ..Hidden::default() };
            found.insert(found.partition_point(|each| each.message < message), rest);
        }
        Ok(found)
    }

    fn how_hidden(&self, slot: &Slot) -> Option<(&'static str, Option<u32>)> {
        let (at, decisions) = (slot.message as usize, &self.decisions);
        if decisions.hides(at) {
            return (slot.kind == Kind::Result)
                .then_some(("summarised", decisions.batches.of_summary));
        }
        let mut own = decisions.edits_of(at).iter().rev().filter(|edit| edit.part == slot.part);
        let edited = own.find_map(|edit| match edit.op {
            Op::Shorten { .. } => Some("shortened"),
            op => op.clears().then_some("cleared"),
        });
        match edited {
            Some(how) => Some((how, decisions.batches.of(slot.message, slot.part))),
            None if slot.traits.contains(Traits::CLEARED) => Some(("cleared", None)),
            None => slot.traits.contains(Traits::SHORTENED).then_some(("shortened", None)),
        }
    }

    /// What `call` is about. `last` holds the calls of the message that was read last.
    fn subject(&self, call: &Slot, last: &mut (Option<usize>, Vec<Asked>)) -> Result<String> {
        let at = call.message as usize;
        if last.0 != Some(at) {
            *last = (Some(at), self.history.parse(at, self.format(), Asked::all)?);
        }
        let calls = self.history.ledger.slots_in(Kind::Call, at..at + 1);
        let asked = last.1.get(calls.partition_point(|other| other.part < call.part));
        Ok(asked.map(|asked| asked.intent.subject.clone()).unwrap_or_default())
    }
}
