//! Numbers each batch of edits, and remembers when and why the latest were made.

use serde::{Deserialize, Serialize};

use super::{Edit, Op, packed};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "SavedBatches", from = "SavedBatches")]
pub struct Batches {
    /// The latest number.
    pub count: u32,
    pub of_summary: Option<u32>,
    /// A message and a part, and the batch that last edited the parts from there on; sorted.
    runs: Vec<[u32; 3]>,
    /// The newest comes first.
    occasions: Vec<Occasion>,
}

const MOST_OCCASIONS: usize = 32;

/// The batches after the first number and up to the second: their time in ms, and their reason.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Occasion(u32, u32, i64, String);

impl Batches {
    fn explained(&self) -> u32 {
        self.occasions.first().map_or(0, |newest| newest.1)
    }

    pub fn lacks_occasion(&self) -> bool {
        self.explained() != self.count
    }

    pub fn note_occasion(&mut self, at_ms: i64, reason: &str) {
        self.occasions.insert(0, Occasion(self.explained(), self.count, at_ms, reason.into()));
        self.occasions.truncate(MOST_OCCASIONS);
    }

    /// The time and the reason of a batch.
    pub fn occasion(&self, batch: u32) -> Option<(i64, &str)> {
        let found = self.occasions.iter().find(|each| each.0 < batch && batch <= each.1)?;
        Some((found.2, &found.3))
    }

    pub fn of(&self, message: u32, part: u32) -> Option<u32> {
        let started = self.runs.partition_point(|run| [run[0], run[1]] <= [message, part]);
        self.runs[..started].last().map(|run| run[2])
    }

    /// `all` are the edits that stand, sorted, with `new` among them.
    pub(super) fn add(&mut self, new: &[Edit], all: &[Edit]) {
        self.count = self.count.wrapping_add(1);
        let place =
            |edit: &Edit| (edit.op < Op::StripReasoning).then_some((edit.message, edit.part));
        let mut new: Vec<_> = new.iter().filter_map(place).collect();
        new.sort_unstable();
        let run = |(message, part)| {
            let is_new = new.binary_search(&(message, part)).is_ok();
            [message, part, if is_new { self.count } else { self.of(message, part).unwrap_or(0) }]
        };
        let mut runs: Vec<_> = all.iter().filter_map(place).map(run).collect();
        runs.dedup_by_key(|run| run[2]);
        runs.shrink_to_fit();
        self.runs = runs;
    }
}

/// A list is smaller than a map.
#[derive(Serialize, Deserialize)]
struct SavedBatches(u32, Option<u32>, #[serde(with = "packed")] Vec<[u32; 3]>, Vec<Occasion>);

impl From<Batches> for SavedBatches {
    fn from(Batches { count, of_summary, runs, occasions }: Batches) -> Self {
        Self(count, of_summary, runs, occasions)
    }
}

impl From<SavedBatches> for Batches {
    fn from(SavedBatches(count, of_summary, runs, occasions): SavedBatches) -> Self {
        Self { count, of_summary, runs, occasions }
    }
}
