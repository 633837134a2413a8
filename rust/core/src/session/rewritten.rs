//! What one message's edits come to: a change for the source to make, and the count after it.

use std::hash::BuildHasher;
use std::sync::Arc;

use bumpalo::Bump;
use serde_json::Value;
use smallvec::SmallVec;

use super::history::History;
use crate::change::Change;
use crate::edits::notes::Asked;
use crate::edits::rewrite::{Target, without_reasoning};
use crate::edits::{Decisions, Edit, Op};
use crate::error::Result;
use crate::json::Json;
use crate::ledger::{Kind, Reader, Reading};
use crate::message::{Message, Role};
use crate::source::Source;

/// Room for the outline of a usual message.
const ARENA_BYTES: usize = 900;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Rewritten {
    /// A hash of all that it depends on but the message itself.
    pub recipe: u64,
    /// `None` if the caller's own message is sent, and the provider clears it.
    pub change: Option<Arc<Change>>,
    /// What the model reads. `None` if nothing is left of the message.
    pub reading: Option<Reading>,
}

/// The message and part that an edit touched, and the id of its call.
pub type CallId = (u32, u32, String);

impl Rewritten {
    /// A message that is not from the history.
    pub fn own(message: Value, reader: &mut Reader) -> Result<Self> {
        let reading = Some(reader.read(Json::from_value(&message, &Bump::new()))?);
        Ok(Self { recipe: 0, change: Some(Change::Put(message).into()), reading })
    }
}

/// Carries out the edits to one message after another.
pub struct Rewriter<'a, S: Source> {
    pub history: &'a History<S>,
    pub decisions: &'a Decisions,
    pub reader: &'a mut Reader,
    pub call_ids: Vec<CallId>,
}

impl<S: Source> Rewriter<'_, S> {
    /// For `edits` to the message at `at`.
    pub fn recipe(&self, at: usize, edits: &[Edit]) -> u64 {
        let ledger = &*self.history.ledger;
        let calls = ledger.slots_in(Kind::Result, at..at + 1).iter();
        let calls = calls.filter_map(|slot| ledger.call_of(slot));
        let calls = calls.fold(0u64, |all, call| all.rotate_left(7) ^ u64::from(call.reference));
        let recipe = (edits, calls, self.follows_system(at), self.decisions.cleared_by_server);
        foldhash::quality::FixedState::default().hash_one(recipe)
    }

    fn follows_system(&self, at: usize) -> bool {
        at > 0 && self.history.ledger.rows()[at - 1].role == Role::System
    }

    pub fn rewrite(&mut self, at: usize, edits: &[Edit]) -> Result<Rewritten> {
        let history = self.history;
        history.parse(at, self.reader.format, |message| {
            self.call_ids.extend(edits.iter().filter_map(|&Edit { message: at, part, .. }| {
                let id = message.result(part).map(|result| result.id);
                Some((at, part, id.or_else(|| Some(message.call(part)?.id))?.to_owned()))
            }));
            let mut change = self.change(at, message, edits)?;
            let mut reading = self.reading(at, message.raw, change.as_ref(), edits)?;
            let is_servers =
                |edit: &Edit| edit.op == Op::Clear && message.result(edit.part).is_some();
            if let Some(reading) = &mut reading
                && self.decisions.cleared_by_server
                && edits.iter().any(is_servers)
            {
                let ours: Vec<Edit> = edits.iter().copied().filter(|e| !is_servers(e)).collect();
                change = self.change(at, message, &ours)?;
                reading.row.bytes = history.ledger.rows()[at].bytes;
                reading.bulky = history.ledger.bulky_parts(at).to_vec();
            }
            Ok(Rewritten { recipe: self.recipe(at, edits), change: change.map(Arc::new), reading })
        })?
    }

    fn change(&mut self, at: usize, message: &Message, edits: &[Edit]) -> Result<Option<Change>> {
        let (history, format, mut patches) = (self.history, self.reader.format, Vec::new());
        let has = |op| edits.iter().any(|edit| edit.op == op);
        if has(Op::StripCitations) {
            patches.extend(format.without_citations(message));
        }
        if has(Op::StripReasoning) {
            // Providers refuse a system message with no reply after it.
            let may_go = !self.follows_system(at) && !format.facts().roles_alternate;
            patches.extend(without_reasoning(format, message, may_go));
        }
        let mut change = Change::of(patches);
        let of_parts: SmallVec<[Edit; 2]> =
            edits.iter().copied().filter(|edit| edit.op < Op::StripReasoning).collect();
        for edits in of_parts.chunk_by(|a, b| a.part == b.part).rev() {
            let Some(slot) = history.slot(at, edits[0].part) else { continue };
            let read = |at| history.parse(at, format, Asked::all);
            let is_stub = edits.iter().any(|edit| matches!(edit.op, Op::Stub { .. }));
            let asked = is_stub.then(|| self.reader.notes.asked(&history.ledger, slot, read));
            let intent = asked.transpose()?.map(|asked| &asked.intent);
            let target = Target { format, message, slot, tool: self.reader.tools.name(slot.tool) };
            change = Change::amended(change, target.patches(edits, intent).unwrap_or_default());
        }
        Ok(change)
    }

    /// The count after `change`; `None` if that removes the message.
    fn reading(
        &mut self,
        at: usize,
        raw: Json,
        change: Option<&Change>,
        edits: &[Edit],
    ) -> Result<Option<Reading>> {
        let arena = Bump::with_capacity(ARENA_BYTES);
        let edited = change.map_or(Some(raw), |change| change.applied(raw, &arena));
        let Some(mut reading) = edited.map(|edited| self.reader.read(edited)).transpose()? else {
            return Ok(None);
        };
        // Removing reasoning moves the calls, and later edits address the caller's parts.
        let calls = reading.slots.iter_mut().filter(|slot| slot.kind == Kind::Call);
        let mut bulky = reading.bulky.iter_mut().peekable();
        for (call, own) in calls.zip(self.history.ledger.slots_in(Kind::Call, at..at + 1)) {
            while let Some(bulky) = bulky.next_if(|bulky| bulky.part <= call.part) {
                bulky.part = if bulky.part == call.part { own.part } else { bulky.part };
            }
            call.part = own.part;
        }
        for slot in &mut reading.slots {
            let found = edits.binary_search_by_key(&(slot.part, Op::Clear), |e| (e.part, e.op));
            slot.gain *= u32::from(found.is_err());
        }
        Ok(Some(reading))
    }
}
