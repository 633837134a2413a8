//! The messages as they are sent: the history with the decisions applied.
//!
//! The policy looks only at this, so a caller who adopts it as the history gets the same answers.

use std::sync::Arc;

use bumpalo::Bump;
use serde_json::Value;

use super::history::History;
use super::rewritten::{CallId, Recipe, Rewritten};
use crate::change::Change;
use crate::edits::{Decisions, Summary};
use crate::error::Result;
use crate::json::Json;
use crate::ledger::{Ledger, Reader};
use crate::marker;
use crate::message::Role;
use crate::source::{Differences, Entry, Source};

#[derive(Default)]
pub struct View {
    /// `None` while there are no decisions, and the history is the view.
    ledger: Option<Ledger>,
    entries: Vec<Entry>,
    /// By position in the history. They outlast a rewind, so that each is worked out once.
    rewrites: Vec<Option<Box<Rewritten>>>,
    /// The view covers the history before this position.
    covered: usize,
    /// The end of the summary's range, once the summary is in the view.
    summarised: usize,
}

impl View {
    pub fn ledger<'a>(&'a self, history: &'a Ledger) -> &'a Ledger {
        self.ledger.as_ref().unwrap_or(history)
    }

    pub fn entries(&self) -> Option<&[Entry]> {
        self.ledger.as_ref().map(|_| &self.entries[..])
    }

    /// A message's position in the history. A summary's has none.
    pub fn origin(&self, at: usize) -> Option<usize> {
        self.entries().map_or(Some(at), |entries| entries[at].origin.map(|at| at as usize))
    }

    /// Where the messages from history position `start` on begin in the view.
    pub fn find(&self, start: usize) -> usize {
        let is_earlier = |entry: &Entry| entry.origin.is_none_or(|at| (at as usize) < start);
        match self.entries() {
            None => start,
            Some(entries) if start < self.summarised => {
                entries.iter().take_while(|entry| is_earlier(entry)).count()
            }
            Some(entries) => entries.partition_point(is_earlier),
        }
    }

    pub fn read<T>(
        &self,
        source: &impl Source,
        at: usize,
        visit: impl FnOnce(Json) -> Result<T>,
    ) -> Result<T> {
        let change = self.entries().and_then(|entries| entries[at].change.as_ref());
        let changed = |raw: Json| match change {
            Some(change) => visit(change.applied(raw, &Bump::new()).unwrap_or(Json::Null)),
            None => visit(raw),
        };
        match self.origin(at) {
            Some(origin) => source.read(origin, changed),
            None => changed(Json::Null),
        }
    }

    /// Forgets the view from history position `start` on.
    pub fn rewind(&mut self, start: usize) {
        // The tail's first message decides whether a bridge comes before it.
        let start = if start <= self.summarised { 0 } else { start };
        if start >= self.covered && start > 0 {
            return;
        }
        if start == 0 {
            (self.ledger, self.summarised) = (None, 0);
        }
        let len = self.find(start);
        self.entries.truncate(len);
        self.ledger.iter_mut().for_each(|ledger| ledger.truncate(len));
        self.covered = start;
    }

    /// The history positions from `start` on that are sent changed, with their identities as sent.
    pub fn rewritten_from(&self, start: usize) -> Vec<(usize, u64)> {
        let sent =
            |at: usize| Some((at, self.rewrites[at].as_ref()?.reading.as_ref()?.row.identity));
        (start..self.rewrites.len()).filter_map(sent).collect()
    }

    /// About what it takes, with a source's copies of the changed messages.
    pub fn heap_bytes(&self, edits: usize) -> usize {
        const EDIT_BYTES: usize = 1500;
        let entries = self.entries.capacity() * size_of::<Entry>();
        self.ledger.as_ref().map_or(0, Ledger::heap_bytes) + entries + edits * EDIT_BYTES
    }

    /// Forgets all that was made from the messages that differ.
    pub fn forget<T>(&mut self, differences: &Differences<T>) {
        self.rewind(differences.first());
        self.rewrites.truncate(differences.len);
        for (at, _) in &differences.found {
            self.rewrites.get_mut(*at).map(Option::take);
        }
    }

    pub fn shrink_to_fit(&mut self) {
        self.ledger.iter_mut().for_each(Ledger::shrink_to_fit);
        self.entries.shrink_to_fit();
        self.rewrites.shrink_to_fit();
    }

    /// Brings the view up to the end of the history. After an error, a second call resumes.
    pub fn extend<S: Source>(
        &mut self,
        history: &History<S>,
        decisions: &Decisions,
        reader: &mut Reader,
    ) -> Result<Vec<CallId>> {
        let mut call_ids = Vec::new();
        if decisions.is_empty() {
            *self = Self::default();
            return Ok(call_ids);
        }
        let (len, by_server) = (history.ledger.len(), decisions.cleared_by_server);
        let hidden = decisions.summary.as_ref().map_or(0, |summary| summary.range.len());
        self.ledger
            .get_or_insert_with(|| reader.ledger().with_capacity(len.saturating_sub(hidden)));
        if let Some(summary) = decisions.summary.as_ref().filter(|_| self.summarised == 0) {
            self.open_with(summary, history, decisions, reader, &mut call_ids)
                .inspect_err(|_| self.rewind(0))?;
        }
        let mut later = decisions.edits_from(self.covered);
        while self.covered < len {
            let (at, edits);
            at = self.covered;
            (edits, later) =
                later.split_at(later.iter().take_while(|e| e.message as usize == at).count());
            self.push(Recipe { at, edits, by_server }, history, reader, &mut call_ids)?;
            self.covered += 1;
        }
        Ok(call_ids)
    }

    /// Pushes all that comes before the summary's tail.
    fn open_with<S: Source>(
        &mut self,
        summary: &Summary,
        history: &History<S>,
        decisions: &Decisions,
        reader: &mut Reader,
        call_ids: &mut Vec<CallId>,
    ) -> Result<()> {
        (self.summarised, self.covered) = (summary.range.end, summary.range.end);
        let by_server = decisions.cleared_by_server;
        let recipe = |at| Recipe { at, edits: decisions.edits_of(at), by_server };
        for (at, rewrite) in self.rewrites.iter_mut().enumerate().take(summary.range.end) {
            rewrite.take_if(|_| decisions.hides(at));
        }
        for at in 0..summary.range.start {
            self.push(recipe(at), history, reader, call_ids)?;
        }
        let said = summary.messages.iter().map(|message| self.push_own(message.clone(), reader));
        let said = said.collect::<Result<Vec<u64>>>()?;
        // A provider's summary may repeat the user's messages itself.
        let is_unsaid = |at: &usize| !said.contains(&history.ledger.rows()[*at].identity);
        for at in summary.kept.iter().copied().filter(is_unsaid).chain([summary.range.end]) {
            let bridged = self.ledger.as_ref().filter(|_| summary.bridged);
            if let Some(role) = bridged.and_then(|sent| sent.missing_turn(&history.ledger, at)) {
                let bridge = match role {
                    Role::User => reader.format.user_message(marker::USER_BRIDGE),
                    _ => reader.format.assistant_message(marker::ASSISTANT_BRIDGE),
                };
                self.push_own(bridge, reader)?;
            }
            if at < summary.range.end {
                self.push(recipe(at), history, reader, call_ids)?;
            }
        }
        Ok(())
    }

    /// Pushes a message that is not from the history, and returns its identity.
    fn push_own(&mut self, message: Value, reader: &mut Reader) -> Result<u64> {
        let reading = reader.read(Json::from_value(&message, &Bump::new()))?;
        self.ledger.iter_mut().for_each(|ledger| ledger.push(&reading));
        self.entries.push(Entry { origin: None, change: Some(Arc::new(Change::Put(message))) });
        Ok(reading.row.identity)
    }

    fn push<S: Source>(
        &mut self,
        recipe: Recipe,
        history: &History<S>,
        reader: &mut Reader,
        call_ids: &mut Vec<CallId>,
    ) -> Result<()> {
        let Some(ledger) = &mut self.ledger else { return Ok(()) };
        let (at, origin) = (recipe.at, Some(recipe.at as u32));
        if recipe.edits.is_empty() {
            self.rewrites.get_mut(at).map(Option::take);
            ledger.push(&history.ledger.reading(at));
            self.entries.push(Entry { origin, change: None });
            return Ok(());
        }
        if self.rewrites.len() <= at {
            self.rewrites.resize_with(at + 1, || None);
        }
        let rewritten = match &mut self.rewrites[at] {
            Some(known) if known.follows(recipe, &history.ledger) => known,
            stale => stale.insert(Rewritten::new(recipe, history, reader, call_ids)?.into()),
        };
        if let Some(reading) = &mut rewritten.reading {
            reading.row.set_report(history.ledger.rows()[at].report());
            ledger.push(reading);
            self.entries.push(Entry { origin, change: rewritten.change.clone() });
        }
        Ok(())
    }
}
