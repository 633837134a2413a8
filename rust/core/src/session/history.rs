//! The caller's messages and their ledger, kept in step with the caller's requests.

use super::recall::Archive;
use crate::edits::Decisions;
use crate::ledger::{Ledger, Reader, Reading};
use crate::source::{Difference, Differences, Source};

pub struct History<S: Source> {
    pub source: S,
    pub ledger: Ledger,
    pub archive: Archive<S>,
}

impl<S: Source> History<S> {
    pub fn new(reader: &Reader) -> Self {
        Self { source: S::default(), ledger: reader.ledger(), archive: Archive::default() }
    }

    pub fn commit(
        &mut self,
        (differences, update): (Differences<Reading>, S::Update),
        reader: &Reader,
        decisions: &Decisions,
    ) {
        let first = differences.first();
        let old: Vec<Reading> =
            (first..self.ledger.len()).map(|at| self.ledger.reading(at)).collect();
        if first == 0 {
            self.ledger = reader.ledger();
        }
        self.ledger.truncate(first);

        let mut found = differences.found.into_iter().peekable();
        for at in first..differences.len {
            match found.next_if(|found| found.0 == at) {
                None => self.ledger.push(&old[at - first]),
                Some((_, Difference::Moved(from))) => self.ledger.push(&old[from - first]),
                Some((_, Difference::Read(mut reading))) => {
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
                self.archive.keep(self.source.hold(at), reading, decisions.edits_of(at));
            }
        }
        self.source.commit(update);
    }
}
