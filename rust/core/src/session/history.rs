//! The caller's messages and their ledger, kept in step with the caller's requests.

use bumpalo::Bump;
use foldhash::{HashMap, HashSet};

use super::archive::{Archive, is_derived};
use crate::edits::Decisions;
use crate::error::Result;
use crate::formats::Format;
use crate::identity;
use crate::json::Json;
use crate::ledger::{Kind, Ledger, Reader, Reading, Slot, Traits};
use crate::marker::Ref;
use crate::message::Message;
use crate::resting::Resting;
use crate::source::{Difference, Differences, Search, Source};

pub struct History<S: Source> {
    pub source: S,
    pub ledger: Resting<Ledger>,
    pub archive: Archive<S>,
}

/// The first result under each ref. It is filled only when a shortened result arrives.
#[derive(Default)]
struct Owners {
    by_ref: HashMap<Ref, Slot>,
    known: usize,
}

impl Owners {
    /// A result that we shortened and the caller adopted has its ref to itself. Output that names
    /// an earlier result's ref only imitates the marker, and gets a ref of its own.
    fn expose_imitations(&mut self, reading: &mut Reading, earlier: &Ledger) {
        for slot in reading.slots.iter_mut().filter(|s| s.traits.contains(Traits::SHORTENED)) {
            let results = earlier.slots(Kind::Result);
            for result in &results[std::mem::replace(&mut self.known, results.len())..] {
                self.by_ref.entry(result.reference).or_insert(*result);
            }
            let owner = self.by_ref.get(&slot.reference);
            if owner.is_some_and(|owner| owner.key != slot.key || !is_derived(owner)) {
                slot.reference = identity::ref_of_imitation(slot.reference, slot.key);
                slot.traits.remove(Traits::SHORTENED);
            }
        }
    }
}

impl<S: Source> History<S> {
    pub fn new(reader: &Reader) -> Self {
        Self {
            source: S::default(),
            ledger: Resting::new(reader.ledger()),
            archive: Archive::default(),
        }
    }

    pub fn parse<T>(
        &self,
        at: usize,
        format: &dyn Format,
        visit: impl FnOnce(&Message) -> T,
    ) -> Result<T> {
        self.source.read(at, |raw| Ok(visit(&format.parse(raw)?)))
    }

    /// The slot for a part of the message at `at`.
    pub fn slot(&self, at: usize, part: u32) -> Option<&Slot> {
        [Kind::Result, Kind::Call, Kind::Media].into_iter().find_map(|kind| {
            let slots = self.ledger.slots_in(kind, at..at + 1);
            slots.binary_search_by_key(&part, |slot| slot.part).ok().map(|found| &slots[found])
        })
    }

    pub fn compare(
        &mut self,
        request: &S::Request<'_>,
        search: &Search,
        reader: &mut Reader,
    ) -> Result<(Differences<Reading>, S::Update)> {
        let compared = self.source.compare(request, search, |raw| reader.read(raw));
        compared.map_err(|error| error.in_key(reader.format.history_key()))
    }

    /// `rewritten` is what `View::rewritten_from` gave.
    pub fn commit(
        &mut self,
        (differences, update): (Differences<Reading>, S::Update),
        reader: &Reader,
        decisions: &Decisions,
        rewritten: &[(usize, u64)],
    ) {
        let first = differences.first();
        let old: Vec<Reading> =
            (first..self.ledger.len()).map(|at| self.ledger.reading(at)).collect();
        if first == 0 {
            self.ledger = Resting::new(reader.ledger());
        }
        self.ledger.truncate(first);

        let mut found = differences.found.into_iter().peekable();
        let mut owners = Owners::default();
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
                    owners.expose_imitations(&mut reading, &self.ledger);
                    self.ledger.push(&reading);
                }
            }
        }

        self.archive_replaced((first, &old), reader, decisions, rewritten);
        self.source.commit(update);
    }

    /// A caller who adopts our request no longer holds the originals of what we took out. `old`
    /// stood from `first` on, and the source still has it.
    fn archive_replaced(
        &mut self,
        (first, old): (usize, &[Reading]),
        reader: &Reader,
        decisions: &Decisions,
        rewritten: &[(usize, u64)],
    ) {
        let (ledger, rows) = (&self.ledger, self.ledger.rows());
        let is_gone = |(at, reading): &(usize, &Reading)| {
            rows.get(*at).is_none_or(|row| row.identity != reading.row.identity)
        };
        let mut gone = (first..).zip(old).filter(is_gone).peekable();
        let Some(&(start, _)) = gone.peek() else { return };
        let later = start.min(rows.len())..rows.len();
        let present: HashSet<u64> = rows[later.clone()].iter().map(|row| row.identity).collect();
        let markers = ledger.slots_in(Kind::Result, later).iter().filter(|slot| is_derived(slot));
        let marked: HashSet<_> = markers.map(|slot| slot.reference).collect();
        // Its longest message stands for a summary: another may be a fixed text.
        let summary = decisions.summary.iter().flat_map(|summary| &summary.messages);
        let summary = summary.filter_map(|message| {
            let arena = Bump::new();
            let parsed = reader.format.parse(Json::from_value(message, &arena)).ok()?;
            Some((parsed.raw.wire_bytes(), identity::of_message(&parsed)))
        });
        let summary = summary.max().map(|longest| longest.1);

        for (at, reading) in gone {
            let edited = rewritten.binary_search_by_key(&at, |each| each.0).map(|n| rewritten[n].1);
            let by = if decisions.hides(at) { summary } else { edited.ok() };
            let by = by.filter(|identity| present.contains(identity));
            let has_ref = |slot: &&Slot| match slot.kind {
                Kind::Result if by.is_none() => marked.contains(&slot.reference),
                Kind::Result => decisions.hides(at) || marked.contains(&slot.reference),
                _ => by.is_some() && decisions.edits_of(at).iter().any(|e| e.part == slot.part),
            };
            let slots: Vec<&Slot> = reading.slots.iter().filter(has_ref).collect();
            self.archive.keep(&slots, || (self.source.hold(at), self.source.bytes_of(at)));
            if let Some(by) = by {
                self.archive.note_replaced(reading.row.identity, &slots, by);
            }
        }
    }
}
