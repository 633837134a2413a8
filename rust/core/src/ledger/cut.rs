//! Where a summary can end, and what must stay although it lies before that.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use super::{Holds, Kind, Ledger, NO_PARTNER, Pins};
use crate::formats::Preamble;
use crate::message::Role;

/// Which reasoning stays when the cut falls inside the current turn, for providers that want
/// the turn to begin with some.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    NotNeeded,
    First,
    /// The last before the cut, because bound thinking must form an unbroken run.
    Nearest,
}

pub struct CutRules<'a> {
    /// The recent tail may take this many tokens, or one unit if that is more.
    pub tail_tokens: u64,
    pub opening: Opening,
    pub pins: &'a Pins,
    pub preamble: &'a Preamble,
}

/// The messages in `range`, less `kept`, give way to a summary.
#[derive(Clone, Debug)]
pub struct Cut {
    pub range: Range<usize>,
    pub kept: Vec<usize>,
    pub removed_tokens: u64,
}

impl Cut {
    pub fn removed(&self) -> impl Iterator<Item = usize> {
        self.range.clone().filter(|at| self.kept.binary_search(at).is_err())
    }
}

impl Ledger {
    /// Whether the message at `at` can stand first after a summary, going by its neighbour.
    /// One reply may be several messages or items, and they stay together.
    pub fn begins_unit(&self, at: usize) -> bool {
        let row = &self.rows[at];
        match row.role {
            Role::User => !row.holds.contains(Holds::RESULT),
            Role::Assistant => at == 0 || self.rows[at - 1].role != Role::Assistant,
            Role::System | Role::Tool => false,
        }
    }

    /// The starts of all units from `start` on: no call before one has a result after it.
    fn unit_starts(&self, start: usize) -> Vec<usize> {
        let mut earliest_call = NO_PARTNER;
        let mut starts = Vec::new();
        for at in (start..self.len()).rev() {
            let results = self.slots_in(Kind::Result, at..at + 1);
            earliest_call = results.iter().map(|slot| slot.partner).fold(earliest_call, u32::min);
            if at == start || (earliest_call as usize >= at && self.begins_unit(at)) {
                starts.push(at);
            }
        }
        starts.reverse();
        starts
    }

    /// The latest place for a cut: pending calls and unseen results stay in the tail.
    fn latest_cut(&self) -> usize {
        let reply = self.last_reply();
        let began = self.rows[..reply].iter().rposition(|row| row.role != Role::Assistant);
        let calls = self.slots_in(Kind::Call, began.map_or(0, |at| at + 1)..self.len());
        let pending = calls.iter().any(|call| call.partner == NO_PARTNER);
        let unseen = self.rows[reply..].iter().any(|row| row.holds.contains(Holds::RESULT));
        if pending || unseen { reply } else { self.len() }
    }

    /// The earliest cut whose tail is within budget and that removes something. O(n).
    pub fn plan_cut(&self, rules: &CutRules) -> Option<Cut> {
        let head = self.head();
        let starts = self.unit_starts(head);
        let latest = self.latest_cut();
        let places = &starts[..starts.partition_point(|&at| at <= latest)];
        let places = &places[places.partition_point(|&at| at <= head.max(self.first_read()))..];
        let last = *places.last()?;
        let fits =
            |&at: &usize| self.tokens_in(at..self.len(), rules.preamble) <= rules.tail_tokens;
        let first = places.iter().copied().find(fits).unwrap_or(last);
        [first, last].into_iter().find_map(|end| {
            let mut cut = Cut {
                range: head..end,
                kept: self.kept(head..end, &starts, rules),
                removed_tokens: 0,
            };
            cut.removed_tokens =
                cut.removed().map(|at| self.tokens_in(at..at + 1, rules.preamble)).sum();
            let is_new = |at: usize| !self.rows[at].holds.contains(Holds::SUMMARY);
            let worthwhile = cut.removed().any(is_new);
            worthwhile.then_some(cut)
        })
    }

    fn kept(&self, range: Range<usize>, starts: &[usize], rules: &CutRules) -> Vec<usize> {
        let range = range.start.max(self.first_read())..range.end;
        let live = self.live_requests();
        let pinned_results =
            self.slots(Kind::Result).iter().filter(|s| self.is_pinned(s, rules.pins));
        let whole = range.clone().filter(|&at| {
            let row = &self.rows[at];
            row.holds.contains(Holds::SEALED_SUMMARY)
                || rules.pins.messages.iter().any(|pin| pin.0 == row.identity)
        });
        let anchors = whole
            .chain(pinned_results.chain(self.running_calls()).map(|slot| slot.message as usize))
            .chain(live.iter().copied())
            .chain(self.opening(range.end, rules.opening))
            .filter(|at| range.contains(at));

        let mut kept = BTreeSet::new();
        for anchor in anchors {
            if kept.contains(&anchor) {
                continue;
            }
            let unit = starts.partition_point(|&start| start <= anchor);
            // A system message may be valid only among the neighbours that it had.
            let members = starts[unit - 1]..starts.get(unit).map_or(range.end, |&end| end);
            kept.extend(members.filter(|&at| at == anchor || self.rows[at].role != Role::System));
        }

        // As far as room allows: the rest of a request sent in several messages, then instructions.
        let first_live = live.last().map_or(0, |&at| at);
        let same_request = (range.start..first_live).rev().take_while(|&at| {
            self.rows[at].holds & (Holds::REQUEST | Holds::RESULT | Holds::SUMMARY)
                == Holds::REQUEST
        });
        let standing =
            range.clone().rev().filter(|&at| self.rows[at].holds.contains(Holds::STANDING));
        let (mut room, mut said) = (rules.tail_tokens / 2, HashSet::new());
        for at in same_request.chain(standing).filter(|at| range.contains(at)) {
            let row = &self.rows[at];
            if u64::from(row.tokens) <= room && said.insert(row.identity) {
                room -= u64::from(row.tokens);
                kept.insert(at);
            }
        }
        kept.into_iter().collect()
    }

    fn opening(&self, cut: usize, opening: Opening) -> Option<usize> {
        let reasons = |&at: &usize| self.rows[at].holds.contains(Holds::REASONING);
        let mut turn = self.turn_start()..cut;
        match opening {
            Opening::First => turn.find(reasons),
            Opening::Nearest if !reasons(&cut) => turn.rfind(reasons),
            _ => None,
        }
    }
}
