//! Per-message counts and the positions of calls, results and media. It holds no text.

mod bridge;
mod bulk;
mod cut;
mod eviction;
mod reading;
mod tools;

use std::ops::Range;

pub use bulk::{Bulk, Bulky, Unit, longest_text};
pub use cut::{Cut, CutRules, Opening};
pub use eviction::{Pins, Rules, ToolFilter};
pub use reading::{
    FEW_PARTS, Holds, Kind, LARGE_TOKENS, NO_PARTNER, Reader, Reading, Row, Slot, Traits, call_key,
    request_of,
};
pub use tools::{ToolId, Tools};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use crate::counting::Joints;
use crate::formats::Preamble;
use crate::identity;
use crate::message::Role;

/// Providers take at most 100,000 messages; the rest of a longer history is behind a summary.
pub const MAX_MESSAGES: usize = 10_000_000;
/// A result looks this many calls back for its own, which keeps pairing linear.
const PAIRING_REACH: usize = 2048;
/// Room for the next turn, so that it does not double the arenas.
const SPARE_ROWS: usize = 16;

/// Sums over all earlier rows, which make any range's total and any truncation cheap.
#[derive(Clone, Copy, Default)]
struct Sums {
    tokens: i64,
    reasoning: u64,
    unreported: u32,
    reasoning_rows: u32,
    bytes: u64,
    identity: u64,
    slots: [u32; 3],
    guesses: u32,
}

pub struct Ledger {
    joints: Joints,
    rows: Vec<Row>,
    /// One longer than `rows`.
    sums: Vec<Sums>,
    /// Indexed by `Kind`, each in message order.
    slots: [Vec<Slot>; 3],
    /// Positions of the rare rows that are asked for on every request.
    turns: Vec<u32>,
    cached: Vec<u32>,
    resets: Vec<u32>,
    /// Compaction blocks that need a beta. Such a block must lead the request.
    compactions: Vec<(u32, Box<str>)>,
    bulky: Vec<Bulky>,
    /// Results mostly come in the order of their calls, so pairing tries this call first.
    next_call: usize,
}

/// A resting ledger is its readings. What `push` works out is left out.
impl Serialize for Ledger {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let readings: Vec<_> = (0..self.len()).map(|at| self.reading(at)).collect();
        (self.joints, readings).serialize(out)
    }
}

impl<'de> Deserialize<'de> for Ledger {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (joints, readings) = <(Joints, Vec<Reading>)>::deserialize(from)?;
        let mut ledger = Self::new(joints).empty_like(readings.len());
        for reading in &readings {
            ledger.push(reading);
        }
        Ok(ledger)
    }
}

impl Ledger {
    pub fn new(joints: Joints) -> Self {
        let (rows, slots, turns, cached, resets, compactions, bulky) = Default::default();
        let sums = vec![Sums::default()];
        Self { joints, rows, sums, slots, turns, cached, resets, compactions, bulky, next_call: 0 }
    }

    /// An empty ledger for the same model, with room for `messages` and a turn more. In the usual
    /// agent history, half of them are calls and half results.
    #[must_use]
    pub fn empty_like(&self, messages: usize) -> Self {
        let (mut ledger, rows) = (Self::new(self.joints), messages + SPARE_ROWS);
        ledger.rows.reserve(rows);
        ledger.sums.reserve(rows);
        ledger.slots[Kind::Call as usize].reserve(rows / 2);
        ledger.slots[Kind::Result as usize].reserve(rows / 2);
        ledger
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    pub fn slots(&self, kind: Kind) -> &[Slot] {
        &self.slots[kind as usize]
    }

    pub fn slots_in(&self, kind: Kind, messages: Range<usize>) -> &[Slot] {
        let bound = |at: usize| self.sums[at].slots[kind as usize] as usize;
        &self.slots(kind)[bound(messages.start)..bound(messages.end)]
    }

    pub fn slots_of(&self, message: usize) -> impl Iterator<Item = &Slot> {
        [Kind::Result, Kind::Call, Kind::Media]
            .into_iter()
            .flat_map(move |kind| self.slots_in(kind, message..message + 1))
    }

    /// Whether the message holds a call that a running program made, or the result of one.
    pub fn serves_program(&self, message: usize) -> bool {
        self.slots_of(message).any(|slot| slot.traits.contains(Traits::PROGRAM))
    }

    /// Amortised O(1) a slot.
    pub fn push(&mut self, reading: &Reading) {
        let (mut row, at) = (reading.row, self.len() as u32);
        row.holds.set(Holds::BULK, !reading.bulky.is_empty());
        if row.role == Role::User && row.holds.contains(Holds::SUMMARY) && !self.awaits_summary() {
            row.holds = (row.holds - Holds::SUMMARY) | Holds::REQUEST | Holds::WORDS;
        }
        let before = self.rows.last().map(|last| last.role);
        // Adjacent user messages merge, so text after results is still inside the tool loop.
        let follows_results =
            before == Some(Role::User) && self.turns.last().map(|turn| turn + 1) != Some(at);
        if row.role == Role::User && !row.holds.contains(Holds::RESULT) && !follows_results {
            self.turns.push(at);
        }
        if row.cache_seconds > 0 {
            self.cached.push(at);
        }
        if row.holds.contains(Holds::HIDES_EARLIER) {
            self.resets.push(at);
        }
        self.compactions.extend(reading.beta.clone().map(|beta| (at, beta)));
        for part in &reading.bulky {
            self.bulky.push(Bulky { message: at, so_far: self.bulk().with(part.own), ..*part });
        }
        for mut slot in reading.slots.iter().copied() {
            (slot.message, slot.partner) = (at, NO_PARTNER);
            if slot.kind == Kind::Result {
                self.pair(&mut slot);
            }
            // Only its call tells that a result goes to a program.
            if slot.traits.contains(Traits::PROGRAM) {
                row.tokens = row.tokens.saturating_sub(std::mem::take(&mut slot.tokens));
                (slot.gain, slot.traits) = (0, slot.traits | Traits::FIXED);
            }
            self.slots[slot.kind as usize].push(slot);
        }
        let sums = self.sums[self.len()];
        let joint = self.joints.between(before, Some(row.role));
        self.sums.push(Sums {
            tokens: sums.tokens + i64::from(row.tokens) + i64::from(joint),
            reasoning: sums.reasoning + u64::from(row.reasoning()),
            bytes: sums.bytes + u64::from(row.bytes) + 1,
            identity: sums.identity.wrapping_add(identity::pair(row.identity, at.into())),
            slots: self.slots.each_ref().map(|arena| arena.len() as u32),
            guesses: sums.guesses + u32::from(row.holds.contains(Holds::GUESS)),
            reasoning_rows: sums.reasoning_rows + u32::from(row.holds.contains(Holds::REASONING)),
            unreported: sums.unreported + u32::from(row.is_unreported()),
        });
        self.rows.push(row);
    }

    /// Our summary comes first, or right behind a provider's. Elsewhere it is only a user's text.
    fn awaits_summary(&self) -> bool {
        let is_providers = |row: &Row| row.role != Role::User && row.holds.contains(Holds::SUMMARY);
        self.turns.is_empty() || self.rows.last().is_some_and(is_providers)
    }

    /// Ids repeat, so a result belongs to the nearest call with its id that is still open.
    fn pair(&mut self, result: &mut Slot) {
        let calls = &mut self.slots[Kind::Call as usize];
        let is_open = |call: &Slot| call.key == result.key && call.partner == NO_PARTNER;
        let latest = calls.last().map(|call| call.message);
        let expected = calls.get(self.next_call).filter(|call| Some(call.message) == latest);
        let reach = calls.len().saturating_sub(PAIRING_REACH)..calls.len();
        let found = if expected.is_some_and(is_open) {
            Some(self.next_call)
        } else {
            let open = reach.clone().rfind(|&at| is_open(&calls[at]));
            open.or_else(|| reach.clone().rfind(|&at| calls[at].key == result.key))
        };
        result.traits.remove(Traits::DUPLICATE);
        (result.tool, result.request) = (0, 0);
        let Some(at) = found else { return };
        let call = &mut calls[at];
        (result.partner, result.tool, result.request) = (call.message, call.tool, call.request);
        result.traits |= call.traits & Traits::PROGRAM;
        if result.alias == result.key {
            result.alias = call.alias;
        }
        result.call = at as u32 - self.sums[call.message as usize].slots[Kind::Call as usize];
        self.next_call = at + 1;
        if call.partner != NO_PARTNER {
            result.traits |= Traits::DUPLICATE;
        } else if !result.traits.contains(Traits::RUNNING) {
            call.partner = result.message;
        }
    }

    /// The call that `result` answers.
    pub fn call_of(&self, result: &Slot) -> Option<&Slot> {
        let sums =
            self.sums.get(result.partner as usize).filter(|_| result.kind == Kind::Result)?;
        self.slots(Kind::Call).get((sums.slots[Kind::Call as usize] + result.call) as usize)
    }

    /// The final result of `call`.
    pub fn result_of(&self, call: &Slot) -> Option<&Slot> {
        let at = Some(call.partner as usize).filter(|&at| at < self.len())?;
        self.slots_in(Kind::Result, at..at + 1).iter().find(|result| result.key == call.key)
    }

    /// The result that an answer such as "unchanged" points to: the last before the message at
    /// `at` that gave the same call a full answer.
    pub fn pointed_to(&self, at: usize, answer: &Slot) -> Option<&Slot> {
        let is_full =
            |slot: &Slot| slot.tokens >= LARGE_TOKENS || slot.traits.contains(Traits::CLEARED);
        let earlier = self.slots_in(Kind::Result, self.first_read().min(at)..at).iter();
        earlier
            .filter(|slot| slot.partner != NO_PARTNER)
            .rfind(|slot| slot.request == answer.request && is_full(slot))
    }

    /// A row and its slots, to be pushed elsewhere without counting again.
    pub fn reading(&self, at: usize) -> Reading {
        let compaction = self.compactions.binary_search_by_key(&(at as u32), |entry| entry.0);
        let mut slots = SmallVec::new();
        for kind in [Kind::Result, Kind::Call, Kind::Media] {
            slots.extend_from_slice(self.slots_in(kind, at..at + 1));
        }
        slots.sort_unstable_by_key(|slot: &Slot| slot.part);
        Reading {
            row: self.rows[at],
            slots,
            bulky: self.bulky_parts(at).to_vec(),
            beta: compaction.ok().map(|found| self.compactions[found].1.clone()),
        }
    }

    pub fn truncate(&mut self, len: usize) {
        if len >= self.len() {
            return;
        }
        let end = len as u32;
        let removed = self.slots_in(Kind::Result, len..self.len());
        let reopened = removed.iter().map(|result| result.partner).fold(end, u32::min);
        let first_call = self.sums[reopened as usize].slots[Kind::Call as usize] as usize;
        for (arena, kept) in self.slots.iter_mut().zip(self.sums[len].slots) {
            arena.truncate(kept as usize);
        }
        for call in &mut self.slots[Kind::Call as usize][first_call..] {
            if call.partner >= end {
                call.partner = NO_PARTNER;
            }
        }
        self.next_call = first_call;
        self.rows.truncate(len);
        self.sums.truncate(len + 1);
        self.turns.truncate(self.turns.partition_point(|&at| at < end));
        self.cached.truncate(self.cached.partition_point(|&at| at < end));
        self.resets.truncate(self.resets.partition_point(|&at| at < end));
        self.bulky.truncate(self.bulky.partition_point(|part| part.message < end));
        self.compactions.truncate(self.compactions.partition_point(|&(at, _)| at < end));
    }

    /// Sets or withdraws what the provider reported for reasoning. Positions ascend.
    pub fn report_reasoning(&mut self, reports: &[(usize, Option<u32>)]) {
        for &(at, tokens) in reports {
            self.rows[at].set_report(tokens);
        }
        for at in reports.first().map_or(self.len(), |report| report.0)..self.len() {
            self.sums[at + 1].reasoning =
                self.sums[at].reasoning + u64::from(self.rows[at].reasoning());
            self.sums[at + 1].unreported =
                self.sums[at].unreported + u32::from(self.rows[at].is_unreported());
        }
    }

    /// How many system messages lead the history.
    pub fn head(&self) -> usize {
        self.rows.iter().take_while(|row| row.role == Role::System).count()
    }

    /// The first message that the provider reads.
    pub fn first_read(&self) -> usize {
        self.resets.last().map_or(0, |&at| at as usize)
    }

    /// The user message that began the current turn.
    pub fn turn_start(&self) -> usize {
        self.turns.last().map_or(0, |&at| at as usize)
    }

    pub fn last_reply(&self) -> usize {
        self.rows.iter().rposition(|row| row.role == Role::Assistant).unwrap_or(0)
    }

    /// The model has seen everything before this message. Plain text at the very end may be a
    /// prefill, and proves nothing.
    pub fn seen_end(&self) -> usize {
        let is_reply = |&at: &usize| {
            let row = &self.rows[at];
            let may_be_prefill = at + 1 == self.len()
                && !row.holds.contains(Holds::REASONING)
                && self.slots_in(Kind::Call, at..at + 1).is_empty();
            row.role == Role::Assistant && !may_be_prefill
        };
        (0..self.len()).rfind(is_reply).unwrap_or(0)
    }

    pub fn last_holding(&self, holds: Holds) -> Option<usize> {
        self.rows.iter().rposition(|row| row.holds.intersects(holds))
    }

    /// Whether any message from `start` on holds reasoning.
    pub fn reasons_from(&self, start: usize) -> bool {
        self.sums[self.len()].reasoning_rows > self.sums[start.min(self.len())].reasoning_rows
    }

    /// The positions of the messages that have a cache marker.
    pub fn cached(&self) -> &[u32] {
        &self.cached
    }

    pub fn betas(&self) -> Vec<String> {
        let mut betas: Vec<_> = self.compactions.iter().map(|entry| entry.1.to_string()).collect();
        betas.dedup();
        betas
    }

    /// Identifies the messages in `range` together with their positions.
    pub fn identity(&self, range: Range<usize>) -> u64 {
        self.sums[range.end].identity.wrapping_sub(self.sums[range.start].identity)
    }

    /// How many messages hold something of unknown size, such as a remote file.
    pub fn guesses(&self) -> u32 {
        self.sums[self.len()].guesses
    }

    /// Whether any size is a guess, that of hidden reasoning included.
    pub fn is_estimate(&self) -> bool {
        self.guesses() + self.sums[self.len()].unreported > 0
    }

    pub fn bulk(&self) -> Bulk {
        self.bulky.last().map_or_else(Bulk::default, |part| part.so_far)
    }

    pub fn bulky_parts(&self, message: usize) -> &[Bulky] {
        if !self.rows[message].holds.contains(Holds::BULK) {
            return &[];
        }
        let bound = |at: usize| self.bulky.partition_point(|part| (part.message as usize) < at);
        &self.bulky[bound(message)..bound(message + 1)]
    }

    pub fn bytes(&self) -> u64 {
        self.sums[self.len()].bytes
    }

    /// What the messages in `range` add to the prompt.
    pub fn tokens_in(&self, range: Range<usize>, preamble: &Preamble) -> u64 {
        let start = range.start.max(self.first_read()).min(range.end);
        let reasoning_start = if preamble.keeps_old_reasoning {
            start
        } else {
            self.turn_start().clamp(start, range.end)
        };
        let end = &self.sums[range.end];
        (end.tokens - self.sums[start].tokens).max(0) as u64
            + (end.reasoning - self.sums[reasoning_start].reasoning)
    }

    /// The size of the whole prompt.
    pub fn tokens(&self, preamble: &Preamble) -> u64 {
        let mut edges = self.joints.between(self.rows.last().map(|row| row.role), None);
        if self.rows.first().is_some_and(|row| row.role == Role::System) {
            edges += preamble.leading_system_tokens;
        }
        let fixed = preamble.system_tokens + preamble.tool_tokens + preamble.other_tokens;
        (fixed as u64 + self.tokens_in(0..self.len(), preamble)).saturating_add_signed(edges.into())
    }

    /// Memory held by the arenas.
    pub fn heap_bytes(&self) -> usize {
        fn held<T>(arena: &Vec<T>) -> usize {
            arena.capacity() * size_of::<T>()
        }
        let positions = held(&self.turns) + held(&self.cached) + held(&self.bulky);
        held(&self.rows) + held(&self.sums) + self.slots.iter().map(held).sum::<usize>() + positions
    }
}
