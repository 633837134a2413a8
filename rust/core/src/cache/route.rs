//! What a pool knows of all its traffic to one model with one credential. It holds only hashes.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::account::Account;
use super::gateway::Upstream;

/// A table forgets what it was not asked for while this many other keys came.
const GENERATION: usize = 4096;

#[derive(Clone, Default)]
pub struct Route(Arc<Mutex<Traffic>>);

impl Route {
    pub(super) fn lock(&self) -> MutexGuard<'_, Traffic> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(super) struct Traffic {
    pub account: Account,
    pub has_usage: bool,
    /// The route refused our markers, and gets none before this time.
    pub barred_until_ms: i64,
    /// The same for refreshes.
    pub no_refresh_until_ms: i64,
    pub prefixes: Recent<Sighting>,
    /// By the hash of the tools, and by that of the tools with the system prompt.
    pub kinds: Recent<Kind>,
    upstream: [Upstream; 2],
}

impl Traffic {
    /// A gateway may treat requests differently that have markers of the caller's.
    pub fn upstream(&mut self, has_markers: bool) -> &mut Upstream {
        &mut self.upstream[usize::from(has_markers)]
    }
}

/// A prefix of requests that continued no other.
#[derive(Clone, Copy, Default)]
pub(super) struct Sighting {
    pub at_ms: Option<i64>,
    /// The seconds between the latest sightings, newest first.
    pub waits: [Option<u16>; 3],
    /// Until when a marker of ours keeps it cached, and until when the provider does unasked.
    pub cached_until_ms: i64,
    pub unasked_until_ms: i64,
}

impl Sighting {
    pub fn see(&mut self, now_ms: i64) {
        if let Some(before) = self.at_ms.replace(now_ms) {
            let seconds = now_ms.saturating_sub(before).max(0) / 1000;
            self.waits =
                [Some(seconds.try_into().unwrap_or(u16::MAX)), self.waits[0], self.waits[1]];
        }
    }
}

/// Requests that are set up alike.
#[derive(Clone, Copy, Default)]
pub(super) struct Kind {
    /// Of the latest requests that continued no other: how many there were, and how many were
    /// themselves continued.
    openings: u8,
    continued: u8,
    pub doubt: Doubt,
}

impl Kind {
    pub fn open(&mut self) {
        if self.openings >= 64 {
            (self.openings, self.continued) = (self.openings / 2, self.continued / 2);
        }
        self.openings += 1;
    }

    pub fn go_on(&mut self) {
        self.continued = (self.continued + 1).min(self.openings);
    }

    /// Whether a write at the end of an opening pays, as it does if one in four is read.
    pub fn tends_to_go_on(self) -> Option<bool> {
        (self.openings >= 2).then_some(self.continued >= self.openings.div_ceil(4))
    }
}

/// Stops writes that the provider does not read back, and tries again ever more rarely.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Doubt {
    /// Reads in a row that were due and did not come.
    misses: u8,
    /// The requests still to go unmarked.
    rest: u16,
}

impl Doubt {
    pub fn note(&mut self, was_read: bool) {
        self.misses = if was_read { 0 } else { self.misses.min(4) + 1 };
        self.rest = if self.misses < 2 { 0 } else { 4_u16.pow(self.misses.into()) };
    }

    pub fn trusts_reads(self) -> bool {
        self.misses == 0
    }

    /// Counts one request.
    pub fn rests(&mut self) -> bool {
        let rests = self.rest > 0;
        self.rest -= u16::from(rests);
        rests
    }
}

/// A table of bounded size.
#[derive(Default)]
pub(super) struct Recent<T> {
    new: HashMap<u64, T>,
    old: HashMap<u64, T>,
}

impl<T: Default> Recent<T> {
    pub fn entry(&mut self, key: u64) -> &mut T {
        if self.new.len() >= GENERATION && !self.new.contains_key(&key) {
            self.old = std::mem::take(&mut self.new);
        }
        self.new.entry(key).or_insert_with(|| self.old.remove(&key).unwrap_or_default())
    }
}
