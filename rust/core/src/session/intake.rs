//! Takes in a request: counts what is new, and keeps the decisions that still fit.

use std::sync::Arc;

use super::{Outcome, Ownership, Session, Touched};
use crate::edits::stub::WORDING;
use crate::edits::{Decisions, Op};
use crate::error::{Error, Result};
use crate::formats::Preamble;
use crate::ledger::Reading;
use crate::source::{Differences, Request, Search, Source};

/// What the policy knows that the request does not show.
#[derive(Clone, Copy, Default)]
pub struct Intake {
    /// The output and reasoning tokens that usage reported for the last request.
    pub reply: Option<(u64, Option<u64>)>,
    pub ownership: Ownership,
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
        let summary = summary.filter(|_| self.is_history_counted);
        let hidden = summary.map_or(0..0, |summary| summary.range.clone());
        let search = Search {
            afresh: !self.is_history_counted,
            hidden: hidden.clone(),
            kept: summary.map_or(&[], |summary| &summary.kept),
        };
        let (differences, update) = self.history.compare(request, &search, &mut self.reader)?;
        let is_append = differences.first() == self.history.ledger.len();
        let ownership = intake.ownership;
        if ownership.must_continue && !is_append && !self.is_continued_by(&differences, ownership) {
            return Err(Error::Diverged);
        }

        if let Some(preamble) = preamble {
            self.preamble = preamble;
        }
        (self.is_preamble_counted, self.is_history_counted) = (true, true);
        self.summary_source_missing = false;
        self.follow(differences, update, ownership)?;
        if !hidden.is_empty() && self.decisions.summary.is_none() {
            // What the summary hid is sent again, and edits in place there may have been missed.
            let (differences, update) =
                self.history.compare(request, &Search::default(), &mut self.reader)?;
            self.follow(differences, update, ownership)?;
        }
        self.note_new_wording();
        if self.decisions.cleared_by_server && !self.clearable.clear_on_server {
            self.stop_server_clearing()?;
        }
        if let Some((output, reasoning)) = intake.reply {
            self.count_reply(output, reasoning)?;
        }
        if intake.distrusts_reasoning {
            self.decide().has_stale_thinking = true;
        }
        self.conclude(Touched::default())
    }

    /// Stubs that were stored in another wording are sent in today's, which is an edit.
    fn note_new_wording(&mut self) {
        self.is_reworded = false;
        if self.decisions.wording == WORDING {
            return;
        }
        self.decide().wording = WORDING;
        let mut edits = self.decisions.edits().iter();
        if let Some(first) = edits.find(|edit| matches!(edit.op, Op::Stub { .. })) {
            self.note_edit(first.message as usize);
            self.is_reworded = true;
        }
    }

    /// `None` if it is as before.
    fn new_preamble(&mut self, request: &S::Request<'_>) -> Result<Option<Preamble>> {
        let keys = self.format().facts().preamble_keys;
        self.is_preamble_counted &= self.history.source.has_same_fields(request, keys);
        (!self.is_preamble_counted).then(|| self.reader.preamble(request)).transpose()
    }

    fn follow(
        &mut self,
        differences: Differences<Reading>,
        update: S::Update,
        ownership: Ownership,
    ) -> Result<()> {
        let is_append = differences.first() == self.history.ledger.len();
        let is_loaded = self.loaded.is_some();
        let reported = match self.loaded.take() {
            Some(loaded) => {
                self.replace_decisions(loaded.decisions);
                (self.sent, self.edited_from) = (loaded.sent, None);
                loaded.reasoning
            }
            None if !is_append && !self.decisions.is_empty() => self.reported(),
            None => Vec::new(),
        };
        let first = differences.first();
        let stand_ins = self.view.rewritten_from(first);
        self.view.forget(&differences);
        self.history.commit((differences, update), &self.reader, &self.decisions, &stand_ins);

        let earlier = self.decisions.clone();
        let fitting = (!is_append || is_loaded).then(|| earlier.reconcile(&self.history.ledger));
        let mut lost = fitting.flatten().map(|fitting| self.replace_decisions(fitting));
        if self.has_foreign_summary(ownership) {
            let mut rest = Decisions::clone(&self.decisions);
            rest.summary = None;
            (lost, self.summary_source_missing) = (Some(self.replace_decisions(rest)), true);
        }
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
            // State has no sizes for what a summary hid, and a live window must count as a restored one.
            let hidden = summary.range.start..summary.range.end.min(self.history.ledger.len());
            self.set_reported(hidden.filter(|&at| summary.hides(at)).map(|at| (at, None)))?;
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
}
