//! Which parts can give way, each choice in one pass over an arena.

use serde::{Deserialize, Serialize};

use super::{Holds, Kind, Ledger, NO_PARTNER, Slot, ToolId, Tools, Traits};
use crate::edits::Hash;
use crate::message::Role;

/// Shortening leaves a result at least this many tokens.
const SHORTEST_RESULT: u64 = 48;
/// Smaller arguments are mostly paths and commands, which the model needs to follow its own work.
const SMALLEST_ARGUMENTS: u32 = 150;

/// What the caller wants kept word for word. Both lists are sorted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pins {
    pub calls: Vec<u32>,
    pub messages: Vec<Hash>,
}

#[derive(Default)]
pub struct ToolFilter {
    exempt: Vec<ToolId>,
    only: Option<Vec<ToolId>>,
}

impl ToolFilter {
    pub fn new(tools: &Tools, exempt: &[String], only: Option<&[String]>) -> Self {
        Self { exempt: tools.matching(exempt), only: only.map(|only| tools.matching(only)) }
    }

    pub fn exempts(&self, tool: ToolId) -> bool {
        self.exempt.contains(&tool)
    }

    pub fn allows(&self, tool: ToolId) -> bool {
        !self.exempts(tool) && self.only.as_ref().is_none_or(|only| only.contains(&tool))
    }
}

pub struct Rules<'a> {
    pub keep_recent: usize,
    pub tools: ToolFilter,
    pub pins: &'a Pins,
}

impl Ledger {
    pub fn is_pinned(&self, slot: &Slot, pins: &Pins) -> bool {
        (slot.kind != Kind::Media
            && slot.keys().iter().any(|key| pins.calls.binary_search(key).is_ok()))
            || self.is_message_pinned(slot.message as usize, pins)
    }

    pub(super) fn is_message_pinned(&self, at: usize, pins: &Pins) -> bool {
        !pins.messages.is_empty()
            && pins.messages.binary_search(&Hash(self.rows[at].identity)).is_ok()
    }

    /// The slots that the provider reads and the model has seen.
    fn seen(&self, kind: Kind) -> &[Slot] {
        let start = self.first_read();
        self.slots_in(kind, start..self.seen_end().max(start))
    }

    /// The seen results, less the `keep_recent` latest of all.
    fn old_results(&self, keep_recent: usize) -> &[Slot] {
        let editable = self.slots(Kind::Result).iter().rev();
        let editable = editable.filter(|slot| !slot.traits.contains(Traits::FIXED));
        let seen = self.seen(Kind::Result);
        let Some(first_kept) = editable.take(keep_recent).last() else { return seen };
        let place = |slot: &Slot| (slot.message, slot.part);
        &seen[..seen.partition_point(|slot| place(slot) < place(first_kept))]
    }

    fn may_clear(&self, slot: &Slot, rules: &Rules) -> bool {
        slot.gain > 0 && rules.tools.allows(slot.tool) && !self.is_pinned(slot, rules.pins)
    }

    /// A test of whether a result or a call is among those that the next two methods give.
    pub fn clearable(&self, rules: &Rules) -> impl Fn(&Slot) -> bool {
        let last_old = self.old_results(rules.keep_recent).last().map(|s| (s.message, s.part));
        move |slot| {
            let is_old = match slot.kind {
                Kind::Call => {
                    slot.tokens >= SMALLEST_ARGUMENTS && Some((slot.partner, 0)) <= last_old
                }
                _ => Some((slot.message, slot.part)) <= last_old,
            };
            is_old && self.may_clear(slot, rules)
        }
    }

    /// Results that can be cleared, oldest first.
    pub fn clearable_results<'a>(&'a self, rules: &Rules) -> impl Iterator<Item = &'a Slot> {
        self.old_results(rules.keep_recent).iter().filter(|slot| self.may_clear(slot, rules))
    }

    /// Calls with large arguments whose results are old.
    pub fn shrinkable_calls<'a>(&'a self, rules: &Rules) -> impl Iterator<Item = &'a Slot> {
        let is_open = self.clearable(rules);
        self.seen(Kind::Call).iter().filter(move |call| is_open(call))
    }

    /// Media outside the live request that the model has seen, oldest first.
    pub fn droppable_media(&self, pins: &Pins) -> Vec<Slot> {
        let live = self.live_requests();
        let mut found: Vec<Slot> = (self.seen(Kind::Result).iter())
            .chain(
                self.seen(Kind::Media)
                    .iter()
                    .filter(|slot| !live.contains(&(slot.message as usize))),
            )
            .filter(|slot| slot.traits & (Traits::MEDIA | Traits::FIXED) == Traits::MEDIA)
            .filter(|slot| !self.is_pinned(slot, pins))
            .copied()
            .collect();
        found.sort_unstable_by_key(|slot| (slot.message, slot.part));
        found
    }

    /// What the user is waiting on, latest first. Hosts put reminders and screenshots in user
    /// messages inside a tool loop, so besides the very latest these are the latest that has no
    /// result beside it, and the latest words that do not follow one.
    pub fn live_requests(&self) -> Vec<usize> {
        let holds = |at: usize| self.rows[at].holds;
        let is_pure = |&at: &usize| holds(at) & (Holds::REQUEST | Holds::RESULT) == Holds::REQUEST;
        let mut task = None;
        for at in (0..self.len()).rev() {
            if holds(at).contains(Holds::RESULT) {
                task = None;
            } else if holds(at).contains(Holds::REQUEST | Holds::WORDS) {
                task = task.or(Some(at));
            } else if task.is_some() && self.rows[at].role == Role::Assistant {
                break;
            }
        }
        [self.last_holding(Holds::REQUEST), (0..self.len()).rfind(is_pure), task]
            .into_iter()
            .flatten()
            .collect()
    }

    /// The results from message `start` on to shorten so as to shed `excess` tokens, and the size
    /// that each may keep. The largest give way first, and all end at the same size.
    pub fn oversized_results(
        &self,
        start: usize,
        excess: u64,
        pins: &Pins,
        may_give: impl Fn(&Slot) -> bool,
    ) -> (Vec<Slot>, u64) {
        let mut results: Vec<Slot> = self
            .slots_in(Kind::Result, start.max(self.first_read()).min(self.len())..self.len())
            .iter()
            .filter(|slot| {
                slot.gain > 0 || slot.traits & (Traits::SOURCE | Traits::FIXED) == Traits::SOURCE
            })
            .filter(|slot| !self.is_pinned(slot, pins) && may_give(slot))
            .copied()
            .collect();
        results.sort_by_key(|slot| std::cmp::Reverse(slot.tokens));
        let (mut sum, mut size) = (0, SHORTEST_RESULT);
        for (taken, slot) in results.iter().enumerate() {
            sum += u64::from(slot.tokens);
            size = (sum.saturating_sub(excess) / (taken as u64 + 1)).max(SHORTEST_RESULT);
            if results.get(taken + 1).is_none_or(|next| u64::from(next.tokens) <= size) {
                break;
            }
        }
        results.retain(|slot| u64::from(slot.tokens) > size);
        (results, size)
    }

    /// Calls that a result has marked as still running.
    pub(super) fn running_calls(&self) -> impl Iterator<Item = &Slot> {
        let running = self.slots(Kind::Result).iter();
        let running =
            running.filter(|r| r.traits.contains(Traits::RUNNING) && r.partner != NO_PARTNER);
        running.flat_map(|result| {
            let at = result.partner as usize;
            let calls = self.slots_in(Kind::Call, at..at + 1).iter();
            calls.filter(|call| call.key == result.key && call.partner == NO_PARTNER)
        })
    }
}
