//! Decisions put aside and taken up again: as state, and as checkpoints.

use std::sync::Arc;

use bumpalo::Bump;
use serde_json::Value;

use super::{Session, Status};
use crate::edits::{Decisions, LastRequest, Packed, Saved};
use crate::error::{Error, Result};
use crate::json::Json;
use crate::ledger::Holds;
use crate::source::Source;

pub(super) struct Loaded {
    pub decisions: Decisions,
    pub sent: Option<LastRequest>,
    /// In the form that `Saved::reasoning` describes.
    pub reported: Vec<[u32; 3]>,
}

pub struct Checkpoint {
    decisions: Arc<Decisions>,
    edited_from: Option<usize>,
    history: u64,
    /// The sizes of reasoning, which counts for nothing once the provider drops it.
    reported: Vec<(usize, Option<u32>)>,
}

impl<S: Source> Session<S> {
    pub fn save(&self) -> Value {
        let (decisions, sent, reported) = match &self.loaded {
            Some(loaded) => (&loaded.decisions, loaded.sent, loaded.reported.clone()),
            None => (&*self.decisions, self.sent, self.reported()),
        };
        let saved = Saved::new(decisions, sent, Packed::from_records(reported.into_iter()));
        serde_json::to_value(saved).unwrap_or_default()
    }

    /// `saved` is JSON text. It takes effect with the next request, and counts are kept.
    pub fn load(&mut self, saved: &str) -> Result<()> {
        let saved: Saved = serde_json::from_str(saved)
            .map_err(|_| Error::Damaged("a field is missing or has the wrong type"))?;
        let (sent, reported) = (saved.sent, saved.reported_reasoning().map_err(Error::Damaged)?);
        let decisions = saved.decisions().map_err(Error::Damaged)?;
        for message in decisions.summary.iter().flat_map(|summary| &summary.messages) {
            if self.format().parse(Json::from_value(message, &Bump::new())).is_err() {
                return Err(Error::Damaged("its summary is no message"));
            }
        }
        self.loaded = Some(Loaded { decisions, sent, reported });
        Ok(())
    }

    /// Forgets all but the decisions, as a new process would. It mends a session after a panic.
    pub fn start_over(&mut self) {
        let fresh = Self::new(self.format(), self.reader.tokenizer.clone());
        let old = std::mem::replace(self, fresh);
        self.reader.framing = old.reader.framing;
        self.loses_reasoning = old.loses_reasoning;
        (self.clearable, self.binds_reasoning) = (old.clearable, old.binds_reasoning);
        let decisions = Arc::unwrap_or_clone(old.decisions);
        self.loaded = old.loaded.or(Some(Loaded { decisions, sent: old.sent, reported: vec![] }));
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let history = &self.history.ledger;
        let rows = history
            .rows()
            .iter()
            .enumerate()
            .filter(|(_, row)| row.holds.contains(Holds::REASONING));
        Checkpoint {
            decisions: self.decisions.clone(),
            edited_from: self.edited_from,
            history: history.identity(0..history.len()),
            reported: rows.map(|(at, row)| (at, row.report())).collect(),
        }
    }

    /// If the history has changed since `checkpoint`, only the decisions that fit it come back.
    pub fn roll_back(&mut self, checkpoint: &Checkpoint) -> Result<Status> {
        let history = &self.history.ledger;
        let is_same = history.identity(0..history.len()) == checkpoint.history;
        let fitting = if is_same { None } else { checkpoint.decisions.reconcile(history) };
        self.decisions = fitting.map_or_else(|| checkpoint.decisions.clone(), Arc::new);
        self.edited_from = checkpoint.edited_from;
        self.view.rewind(0);
        self.set_reported(checkpoint.reported.iter().copied().filter(|_| is_same))?;
        self.refresh()?;
        Ok(self.status())
    }
}
