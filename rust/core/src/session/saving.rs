//! Decisions put aside and taken up again: as state, and as checkpoints.

use std::sync::Arc;

use bumpalo::Bump;
use serde_json::Value;

use super::{Session, Status};
use crate::edits::{Decisions, Saved};
use crate::error::{Error, Result};
use crate::json::Json;
use crate::ledger::Holds;
use crate::source::Source;

pub struct Checkpoint {
    decisions: Arc<Decisions>,
    edited_from: Option<usize>,
    history: u64,
    /// The sizes of reasoning, which counts for nothing once the provider drops it.
    reported: Vec<(usize, Option<u32>)>,
}

impl<S: Source> Session<S> {
    pub fn save(&self) -> Value {
        let saved = match &self.loaded {
            Some(loaded) => serde_json::to_value(loaded),
            None => serde_json::to_value(self.saved(self.reported())),
        };
        saved.unwrap_or_default()
    }

    fn saved(&self, reasoning: Vec<[u32; 3]>) -> Saved {
        Saved { decisions: Decisions::clone(&self.decisions), sent: self.sent, reasoning }
    }

    /// `saved` is JSON text. It takes effect with the next request, and counts are kept.
    pub fn load(&mut self, saved: &str) -> Result<()> {
        let saved: Saved = serde_json::from_str(saved)
            .map_err(|_| Error::Damaged("a field is missing or has the wrong type"))?;
        if let Some(damage) = saved.decisions.damage() {
            return Err(Error::Damaged(damage));
        }
        for message in saved.decisions.summary.iter().flat_map(|summary| &summary.messages) {
            if self.format().parse(Json::from_value(message, &Bump::new())).is_err() {
                return Err(Error::Damaged("its summary is no message"));
            }
        }
        self.loaded = Some(saved);
        Ok(())
    }

    /// Forgets all but the decisions, as a new process would. It mends a session after a panic.
    pub fn start_over(&mut self) {
        let fresh = Self::new(self.format(), self.reader.tokenizer.clone());
        let loaded = self.loaded.take().or_else(|| Some(self.saved(Vec::new())));
        let Self { clearable, binds_reasoning, loses_reasoning, marker_style, reader, .. } =
            std::mem::replace(self, fresh);
        (self.clearable, self.binds_reasoning) = (clearable, binds_reasoning);
        (self.loses_reasoning, self.marker_style) = (loses_reasoning, marker_style);
        (self.reader.framing, self.loaded) = (reader.framing, loaded);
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
