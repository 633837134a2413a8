//! What one message's edits come to: a change for the source to make, and the count after it.

use std::hash::BuildHasher;
use std::sync::Arc;

use bumpalo::Bump;
use serde_json::Value;

use super::history::History;
use crate::change::Change;
use crate::edits::notes::Asked;
use crate::edits::stub::Stub;
use crate::edits::{Edit, Op, patches};
use crate::error::Result;
use crate::json::Json;
use crate::ledger::{Kind, Ledger, Reader, Reading};
use crate::marker;
use crate::message::{Content, Message, Role};
use crate::source::Source;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Rewritten {
    recipe: u64,
    /// `None` if the caller's own message is sent, and the provider clears it.
    pub change: Option<Arc<Change>>,
    /// What the model reads. `None` if nothing is left of the message.
    pub reading: Option<Reading>,
}

/// The message and part that an edit touched, and the id of its call.
pub type CallId = (u32, u32, String);

/// The edits to one message.
#[derive(Clone, Copy, Hash)]
pub struct Recipe<'a> {
    pub at: usize,
    pub edits: &'a [Edit],
    pub by_server: bool,
}

impl Recipe<'_> {
    fn follows_system(&self, history: &Ledger) -> bool {
        self.at > 0 && history.rows()[self.at - 1].role == Role::System
    }

    /// Covers all that a rewrite depends on but the message itself.
    fn hash(&self, history: &Ledger) -> u64 {
        let calls = history.slots_of(self.at).filter_map(|slot| history.call_of(slot));
        let calls = calls.fold(0u64, |all, call| all.rotate_left(7) ^ u64::from(call.reference));
        foldhash::quality::FixedState::default().hash_one((
            self,
            calls,
            self.follows_system(history),
        ))
    }

    /// The message's stubs, by part.
    fn stubs<S: Source>(
        &self,
        message: &Message,
        history: &History<S>,
        reader: &mut Reader,
    ) -> Result<Vec<(u32, String)>> {
        let (ledger, format) = (&history.ledger, reader.format);
        let results = ledger.slots_in(Kind::Result, self.at..self.at + 1);
        let mut stubs = Vec::new();
        for edits in self.edits.chunk_by(|a, b| a.part == b.part) {
            let part = edits[0].part;
            let (
                Some(&Edit { op: Op::Stub { is_superseded }, names_recall, .. }),
                Ok(slot),
                Some(result),
            ) = (
                edits.iter().rfind(|edit| edit.op.clears()),
                results.binary_search_by_key(&part, |slot| slot.part).map(|at| &results[at]),
                message.result(part),
            )
            else {
                continue;
            };
            let asked = reader.notes.asked(ledger, slot, |at| {
                history.source.read(at, |raw| Ok(Asked::all(&format.parse(raw)?)))
            })?;
            let (mut text, original) = (result.text(), slot.original());
            // A caller who adopted the request has only what shortening left.
            if let Edit { op: Op::Shorten { chars, .. }, names_recall, .. } = edits[0] {
                text = marker::shortened(&text, chars as usize, original, names_recall).into();
            }
            let (tool, intent) = (reader.tools.name(slot.tool), &asked.intent);
            let stub = Stub { tool, intent, original, is_superseded, names_recall };
            stubs.push((part, stub.write(result, &text)));
        }
        Ok(stubs)
    }
}

impl Rewritten {
    /// A message that is not from the history.
    pub fn own(message: Value, reader: &mut Reader) -> Result<Self> {
        let reading = Some(reader.read(Json::from_value(&message, &Bump::new()))?);
        Ok(Self { recipe: 0, change: Some(Change::Put(message).into()), reading })
    }

    pub fn follows(&self, recipe: Recipe, history: &Ledger) -> bool {
        self.recipe == recipe.hash(history)
    }

    pub fn new<S: Source>(
        recipe: Recipe,
        history: &History<S>,
        reader: &mut Reader,
        call_ids: &mut Vec<CallId>,
    ) -> Result<Self> {
        let rewrite = |raw: Json| Self::of(raw, recipe, history, reader, call_ids);
        history.source.read(recipe.at, rewrite)
    }

    fn of<S: Source>(
        raw: Json,
        recipe: Recipe,
        history: &History<S>,
        reader: &mut Reader,
        call_ids: &mut Vec<CallId>,
    ) -> Result<Self> {
        let Recipe { at, edits, by_server } = recipe;
        let message = reader.format.parse(raw)?;
        let (stubs, history) = (recipe.stubs(&message, history, reader)?, &history.ledger);
        let original = history.reading(at);
        let content = |edit: &Edit| message.parts.get(edit.part as usize).map(|part| &part.content);
        call_ids.extend(edits.iter().filter_map(|edit| match content(edit)? {
            Content::Result(result) => Some((edit.message, edit.part, result.id.to_owned())),
            Content::Call(call) => Some((edit.message, edit.part, call.id.to_owned())),
            _ => None,
        }));
        let change_for = |edits: &[Edit], reader: &Reader| {
            let message = (&message, recipe.follows_system(history));
            Change::of(patches(
                reader.format,
                message,
                edits,
                (&original.slots, &stubs),
                &reader.tools,
            ))
        };
        let (mut change, arena) = (change_for(edits, reader), Bump::new());
        let edited = change.as_ref().map_or(Some(raw), |change| change.applied(raw, &arena));
        let mut reading = edited.map(|edited| reader.read(edited)).transpose()?;

        if let Some(reading) = &mut reading {
            // Removing reasoning moves the calls, and later edits address the caller's parts.
            let calls = reading.slots.iter_mut().filter(|slot| slot.kind == Kind::Call);
            let mut bulky = reading.bulky.iter_mut().peekable();
            for (call, own) in calls.zip(history.slots_in(Kind::Call, at..at + 1)) {
                while let Some(bulky) = bulky.next_if(|bulky| bulky.part <= call.part) {
                    bulky.part = if bulky.part == call.part { own.part } else { bulky.part };
                }
                call.part = own.part;
            }
            for slot in &mut reading.slots {
                let found = edits.binary_search_by_key(&(slot.part, Op::Clear), |e| (e.part, e.op));
                slot.gain *= u32::from(found.is_err());
            }
            let is_ours = |edit: &&Edit| {
                edit.op != Op::Clear || !matches!(content(edit), Some(Content::Result(_)))
            };
            if by_server && !edits.iter().all(|edit| is_ours(&edit)) {
                let ours: Vec<Edit> = edits.iter().filter(is_ours).copied().collect();
                (change, reading.row.bytes) = (change_for(&ours, reader), original.row.bytes);
                reading.bulky.clone_from(&original.bulky);
            }
        }
        Ok(Self { recipe: recipe.hash(history), change: change.map(Arc::new), reading })
    }
}
