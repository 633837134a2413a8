//! The messages as they are sent: the history with the decisions applied.
//!
//! The policy looks only at this, so a caller who adopts it as the history gets the same answers.

use std::collections::VecDeque;

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use tokenweir_core::edits::{Decisions, Edit, Summary};
use tokenweir_core::ledger::Ledger;

use super::edited::{Made, Touched};
use super::history::History;
use crate::errors::Fallible;
use crate::objects::to_python;
use crate::pricing::Pricing;

/// How many edited messages ahead of the check memory is asked for.
const AHEAD: usize = 8;

#[derive(Clone, Copy)]
pub enum Origin {
    /// A position in the history.
    Untouched(u32),
    /// A position in the history, and one in `View::edited`.
    Edited(u32, u32),
    /// One of the summary's messages.
    Summary(u32),
}

impl Origin {
    pub fn position(self) -> Option<usize> {
        match self {
            Self::Untouched(at) | Self::Edited(at, _) => Some(at as usize),
            Self::Summary(_) => None,
        }
    }
}

struct Edited {
    at: usize,
    recipe: u64,
    made: Made,
}

#[derive(Default)]
pub struct View {
    /// `None` while there are no decisions, and the history is the view.
    ledger: Option<Ledger>,
    origins: Vec<Origin>,
    edited: Vec<Edited>,
    /// Edited messages from beyond a rewind of the view, in order, for reuse.
    spare: VecDeque<Edited>,
    summary: Vec<Made>,
    /// The view covers the history before this position.
    covered: usize,
    /// The end of the summary's range, once the summary is in the view.
    summarised: usize,
}

impl View {
    pub fn ledger<'a>(&'a self, history: &'a History) -> &'a Ledger {
        self.ledger.as_ref().unwrap_or(&history.ledger)
    }

    pub fn origin(&self, at: usize) -> Origin {
        if self.ledger.is_some() { self.origins[at] } else { Origin::Untouched(at as u32) }
    }

    /// Where the messages from history position `start` on begin in the view.
    pub fn find(&self, start: usize) -> usize {
        match self.ledger {
            None => start,
            _ if start < self.summarised => {
                self.origins.iter().take_while(|o| o.position().is_none_or(|at| at < start)).count()
            }
            _ => {
                self.origins.partition_point(|origin| origin.position().is_none_or(|at| at < start))
            }
        }
    }

    pub fn object<'a, 'py>(
        &'a self,
        py: Python<'py>,
        history: &'a History,
        at: usize,
    ) -> &'a Bound<'py, PyAny> {
        let (made, position) = match self.origin(at) {
            Origin::Untouched(at) => (None, at),
            Origin::Edited(at, index) => (self.edited[index as usize].made.object.as_ref(), at),
            Origin::Summary(index) => (self.summary[index as usize].object.as_ref(), 0),
        };
        made.map_or_else(|| history.object(py, position as usize), |object| object.bind(py))
    }

    /// Forgets the view from history position `start` on.
    pub fn rewind(&mut self, start: usize) {
        let start = if start < self.summarised { 0 } else { start };
        if start >= self.covered && start > 0 {
            return;
        }
        if start == 0 {
            self.summary.clear();
            (self.ledger, self.summarised) = (None, 0);
        }
        let len = self.find(start);
        self.origins.truncate(len);
        self.ledger.iter_mut().for_each(|ledger| ledger.truncate(len));
        while let Some(edited) = self.edited.pop_if(|edited| edited.at >= start) {
            self.spare.push_front(edited);
        }
        self.covered = start;
    }

    /// Makes sure that no message of ours is reused with its old count.
    pub fn forget_counts(&mut self) {
        self.edited.iter_mut().chain(&mut self.spare).for_each(|edited| edited.recipe = 0);
    }

    /// Forgets the messages of ours that the caller has changed.
    pub fn check(&mut self, py: Python<'_>) {
        let has_changed = |&(index, edited): &(usize, &Edited)| {
            self.edited.get(index + AHEAD).inspect(|ahead| ahead.made.prefetch());
            !edited.made.holds(py)
        };
        let changed = self.edited.iter().enumerate().find(has_changed).map(|(_, edited)| edited.at);
        if !self.summary.iter().all(|made| made.holds(py)) {
            self.rewind(0);
        } else if let Some(at) = changed {
            self.rewind(at);
        }
    }

    /// Brings the view up to the end of the history. After an error, a second call resumes.
    pub fn extend(
        &mut self,
        py: Python<'_>,
        history: &History,
        decisions: &Decisions,
        pricing: &mut Pricing,
    ) -> Fallible<Vec<Touched>> {
        let mut touched = Vec::new();
        if decisions.is_empty() {
            *self = Self::default();
            return Ok(touched);
        }
        let by_server = decisions.cleared_by_server;
        let unsent = decisions.summary.as_ref().map_or(0, |summary| summary.range.len());
        self.ledger.get_or_insert_with(|| {
            pricing.ledger().with_capacity(history.ledger.len().saturating_sub(unsent))
        });
        if let Some(summary) = decisions.summary.as_ref().filter(|_| self.summarised == 0) {
            self.summarised = summary.range.end;
            self.covered = summary.range.end;
            let mut start = || {
                for at in 0..summary.range.start {
                    self.push(
                        py,
                        (history, at),
                        (decisions.edits_of(at), by_server),
                        pricing,
                        &mut touched,
                    )?;
                }
                self.push_summary(py, summary, pricing)?;
                for &at in &summary.kept {
                    // A provider's summary may repeat the user's messages itself.
                    let identity = history.ledger.rows()[at].identity;
                    if self.summary.iter().all(|made| made.reading.row.identity != identity) {
                        self.push(
                            py,
                            (history, at),
                            (decisions.edits_of(at), by_server),
                            pricing,
                            &mut touched,
                        )?;
                    }
                }
                Fallible::Ok(())
            };
            start().inspect_err(|_| self.rewind(0))?;
        }
        let mut later = decisions.edits_from(self.covered);
        self.edited.reserve(later.len());
        while self.covered < history.ledger.len() {
            let edits;
            if !later.is_empty() {
                history.watched.prefetch_after(py, self.covered);
            }
            (edits, later) = later.split_at(
                later.iter().take_while(|edit| edit.message as usize == self.covered).count(),
            );
            self.push(py, (history, self.covered), (edits, by_server), pricing, &mut touched)?;
            self.covered += 1;
        }
        self.spare = VecDeque::new();
        Ok(touched)
    }

    fn push_summary(
        &mut self,
        py: Python<'_>,
        summary: &Summary,
        pricing: &mut Pricing,
    ) -> Fallible<()> {
        for (index, message) in summary.messages.iter().enumerate() {
            let made = Made::new(&to_python(py, message)?, pricing)?;
            self.ledger.iter_mut().for_each(|ledger| ledger.push(&made.reading));
            self.origins.push(Origin::Summary(index as u32));
            self.summary.push(made);
        }
        Ok(())
    }

    fn push(
        &mut self,
        py: Python<'_>,
        (history, at): (&History, usize),
        (edits, by_server): (&[Edit], bool),
        pricing: &mut Pricing,
        touched: &mut Vec<Touched>,
    ) -> Fallible<()> {
        let Some(ledger) = &mut self.ledger else { return Ok(()) };
        if edits.is_empty() {
            ledger.push(&history.ledger.reading(at));
            self.origins.push(Origin::Untouched(at as u32));
            return Ok(());
        }
        let recipe = Made::recipe(history, at, edits, by_server);
        self.spare.drain(..self.spare.iter().take_while(|spare| spare.at < at).count());
        let reusable =
            |spare: &Edited| spare.at == at && spare.recipe == recipe && spare.made.holds(py);
        let made = match self.spare.front() {
            Some(spare) if reusable(spare) => self.spare.pop_front().map(|spare| spare.made),
            _ => Made::edited(py, (history, at), (edits, by_server), pricing, touched)?,
        };
        if let Some(mut made) = made {
            made.reading.row.set_report(history.ledger.rows()[at].report());
            ledger.push(&made.reading);
            self.origins.push(Origin::Edited(at as u32, self.edited.len() as u32));
            self.edited.push(Edited { at, recipe, made });
        }
        Ok(())
    }

    pub fn traverse(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let edited = self.edited.iter().chain(&self.spare).map(|edited| &edited.made);
        edited.chain(&self.summary).try_for_each(|made| made.traverse(visit))
    }
}
