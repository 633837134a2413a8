//! Takes in a request: counts what is new, and keeps the decisions that still fit.

use std::sync::Arc;

use super::{Outcome, Session, Touched};
use crate::edits::Decisions;
use crate::error::{Error, Result};
use crate::formats::Preamble;
use crate::ledger::{Ledger, Reading};
use crate::source::{Difference, Differences, Request, Search, Source};

/// What the policy knows that the request does not show.
#[derive(Clone, Copy, Default)]
pub struct Intake {
    /// The output and reasoning tokens that usage reported for the last request.
    pub reply: Option<(u64, Option<u64>)>,
    /// Another conversation's request is to give `Error::Diverged`, and change nothing.
    pub must_continue: bool,
    /// The provider has refused the history's reasoning.
    pub distrusts_reasoning: bool,
}

impl<S: Source> Session<S> {
    /// After an error in the request, the session is as it was.
    pub fn take_in(&mut self, request: &S::Request<'_>, intake: Intake) -> Result<Outcome> {
        let format = self.format();
        let preamble = self.new_preamble(request)?;
        let on_server = preamble.as_ref().unwrap_or(&self.preamble).history_on_server;
        request.check_history(format, on_server)?;

        let summary =
            self.loaded.as_ref().map_or(&*self.decisions, |l| &l.decisions).summary.as_ref();
        let search = Search {
            afresh: !self.is_history_counted,
            hidden: summary.map_or(0..0, |summary| summary.range.clone()),
            kept: summary.map_or(&[], |summary| &summary.kept),
        };
        let compared = self.history.source.compare(request, &search, |raw| self.reader.read(raw));
        let (differences, update) = compared.map_err(|error| error.in_key(format.history_key()))?;
        let is_append = differences.first() == self.history.ledger.len();
        if intake.must_continue && !is_append && !self.is_continued_by(&differences) {
            return Err(Error::Diverged);
        }

        if let Some(preamble) = preamble {
            self.preamble = preamble;
        }
        (self.is_preamble_counted, self.is_history_counted) = (true, true);
        self.follow(differences, update)?;
        if let Some((output, reasoning)) = intake.reply {
            self.count_reply(output, reasoning)?;
        }
        if intake.distrusts_reasoning {
            self.decide().has_stale_thinking = true;
        }
        self.conclude(Touched::default())
    }

    /// `None` if it is as before.
    fn new_preamble(&mut self, request: &S::Request<'_>) -> Result<Option<Preamble>> {
        let keys = self.format().preamble_keys();
        self.is_preamble_counted &= self.history.source.has_same_fields(request, keys);
        (!self.is_preamble_counted).then(|| self.reader.preamble(request)).transpose()
    }

    fn follow(&mut self, differences: Differences<Reading>, update: S::Update) -> Result<()> {
        let is_append = differences.first() == self.history.ledger.len();
        let is_loaded = self.loaded.is_some();
        let reported = match self.loaded.take() {
            Some(loaded) => {
                self.replace_decisions(loaded.decisions);
                (self.sent, self.edited_from) = (loaded.sent, None);
                loaded.reported
            }
            None if !is_append && !self.decisions.is_empty() => self.reported(),
            None => Vec::new(),
        };
        self.view.forget(&differences);
        self.history.commit((differences, update), &self.reader, &self.decisions);

        let earlier = self.decisions.clone();
        let fitting = (!is_append || is_loaded).then(|| earlier.reconcile(&self.history.ledger));
        let lost = fitting.flatten().map(|fitting| self.replace_decisions(fitting));
        lost.inspect(|&lost| self.note_edit(lost));
        self.refresh()?;
        if lost.is_some() && self.decisions.cleared_by_server {
            self.resume_server_clearing()?;
        }
        let is_adopted = lost.is_some() && self.extends_sent();
        if is_adopted {
            // The history has our edits in it, so losing the decisions changed nothing.
            self.edited_from = None;
        } else if let (Some(summary), None) = (&earlier.summary, &self.decisions.summary) {
            self.forget_hidden_reasoning(summary)?;
        }
        if is_loaded || is_adopted { self.apply_reported(reported, is_adopted) } else { Ok(()) }
    }

    /// Returns the first history position that this affects.
    fn replace_decisions(&mut self, decisions: Decisions) -> usize {
        let first = self.decisions.first_difference(&decisions);
        self.decisions = Arc::new(decisions);
        self.view.rewind(first);
        first
    }

    /// Whether the new history keeps the old one, or the view of it, up to the last reply and
    /// through every decision. Leading system messages may differ.
    fn is_continued_by(&self, differences: &Differences<Reading>) -> bool {
        let (history, decisions) = (&self.history.ledger, &self.decisions);
        let identity = |at: usize| match differences.found.binary_search_by_key(&at, |d| d.0) {
            Err(_) => (at < differences.len).then(|| history.rows()[at].identity),
            Ok(found) => Some(match &differences.found[found].1 {
                Difference::Moved(from) => history.rows()[*from].identity,
                Difference::Read(reading) => reading.row.identity,
            }),
        };
        let keeps = |old: &Ledger, start: usize, end: usize| {
            (start.max(old.head())..end.min(old.len()))
                .all(|at| identity(at) == Some(old.rows()[at].identity))
        };
        let edited = decisions.edits().last().map_or(0, |edit| edit.message as usize);
        let hidden = decisions.summary.as_ref().map_or(0, |summary| summary.range.end);
        let view = self.ledger();
        keeps(history, differences.first(), history.last_reply().max(edited).max(hidden) + 1)
            || (!decisions.is_empty()
                && keeps(view, 0, view.last_reply().max(self.view.find(edited)) + 1))
    }
}
