//! The caller's messages and their ledger, kept in step with the caller's list.

use pyo3::prelude::*;
use tokenweir_core::error::Result;
use pyo3::types::PyList;
use tokenweir_core::edits::Decisions;
use tokenweir_core::ledger::{Ledger, Reading};

use super::recall::Archive;
use crate::objects::{Changes, Source, Watched};
use crate::pricing::Pricing;

pub struct History {
    pub watched: Watched,
    pub ledger: Ledger,
    pub archive: Archive,
}

impl History {
    pub fn new(pricing: &Pricing) -> Self {
        Self { watched: Watched::default(), ledger: pricing.ledger(), archive: Archive::default() }
    }

    pub fn object<'py>(&self, py: Python<'py>, at: usize) -> &Bound<'py, PyAny> {
        self.watched.latest(at).bind(py)
    }

    /// Counts what is new or changed.
    pub fn compare(
        &mut self,
        list: &Bound<'_, PyList>,
        pricing: &mut Pricing,
        decisions: &Decisions,
    ) -> Result<Changes<Reading>> {
        let unsent =
            decisions.summary.as_ref().map_or((&(0..0), &[][..]), |s| (&s.range, &s.kept[..]));
        self.watched.compare(list, unsent, |message| pricing.read(message))
    }

    pub fn commit(
        &mut self,
        py: Python<'_>,
        changes: Changes<Reading>,
        pricing: &Pricing,
        decisions: &Decisions,
    ) {
        let first = changes.first();
        let old: Vec<Reading> =
            (first..self.ledger.len()).map(|at| self.ledger.reading(at)).collect();
        if first == 0 {
            self.ledger = pricing.ledger();
        }
        self.ledger.truncate(first);

        let mut sources = changes.sources.into_iter().peekable();
        for at in first..changes.len {
            match sources.next_if(|source| source.0 == at) {
                None => self.ledger.push(&old[at - first]),
                Some((_, Source::Moved(from))) => self.ledger.push(&old[from - first]),
                Some((_, Source::Read(mut reading))) => {
                    if let Some(before) =
                        old.get(at - first).filter(|old| old.row.identity == reading.row.identity)
                    {
                        reading.row.set_report(before.row.report());
                    }
                    self.ledger.push(&reading);
                }
            }
        }

        // A caller who adopts our request no longer holds the originals of what we took out.
        for (at, reading) in (first..).zip(&old) {
            let gone =
                self.ledger.rows().get(at).is_none_or(|row| row.identity != reading.row.identity);
            if gone && (decisions.hides(at) || !decisions.edits_of(at).is_empty()) {
                let message = self.watched.objects()[at].bind(py);
                self.archive.keep(message, reading, decisions.edits_of(at));
            }
        }
        self.watched.commit(changes.update);
    }
}
