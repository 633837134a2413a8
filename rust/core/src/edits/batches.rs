//! Numbers each batch of edits, so that the policy can say later when and why it made one.

use serde::{Deserialize, Serialize};

use super::{Edit, Op, Packed};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "SavedBatches", try_from = "SavedBatches")]
pub struct Batches {
    /// The latest number.
    pub count: u32,
    pub of_summary: Option<u32>,
    /// A message and a part, and the batch that last edited the parts from there on; sorted.
    runs: Vec<[u32; 3]>,
}

impl Batches {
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

#[derive(Serialize, Deserialize)]
struct SavedBatches(u32, Option<u32>, Packed);

impl From<Batches> for SavedBatches {
    fn from(batches: Batches) -> Self {
        Self(batches.count, batches.of_summary, Packed::from_records(batches.runs.into_iter()))
    }
}

impl TryFrom<SavedBatches> for Batches {
    type Error = &'static str;

    fn try_from(SavedBatches(count, of_summary, parts): SavedBatches) -> Result<Self, Self::Error> {
        Ok(Self { count, of_summary, runs: parts.records().ok_or("cannot be unpacked")? })
    }
}
