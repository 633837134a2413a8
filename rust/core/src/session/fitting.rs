//! Works out how much must go for a request to fit, and sheds that in as few passes as it takes.

use super::{Outcome, PlannedCut, Session};
use crate::error::Result;
use crate::gauge::{Gauge, Measured};
use crate::ledger::Kind;
use crate::source::Source;

/// A summary is asked to take at most this share of the limit, and of what it replaces.
const SHARE_OF_LIMIT: f64 = 1.0 / 8.0;
const SHARE_OF_REMOVED: f64 = 3.0 / 4.0;
/// The tail takes at most this share of the messages, so a compaction at low fill has work to do.
const SHARE_OF_MESSAGES: f64 = 1.0 / 3.0;
/// Of the space for messages, what is kept word for word must leave the summary some.
const SHARE_FOR_KEEPING: f64 = 0.95;
/// Of the spare room, for exempt results and for the working set. The conversation grows into the
/// rest. The working set gets less at a low fill, where a summary is asked for to be rid of things.
const SHARE_FOR_EXEMPT: f64 = 0.85;
const SHARE_FOR_WORK: f64 = 0.55;
/// Nothing useful can be said in fewer tokens.
const SMALLEST_SUMMARY: i64 = 24;
/// A last-resort digest gets at least this share of the limit, even at a result's expense.
const DIGEST_SHARE: f64 = 0.04;
/// A new result that cannot fit keeps at least this share, if a summary can make the room.
const NEWEST_SHARE: f64 = 0.5;
/// Where shortening aims when the compaction target is out of its reach.
const BARELY_FITS: f64 = 0.98;
/// Sizes after an edit are estimates, so one pass may fall short.
const PASSES: usize = 4;

/// The input limit, and the policy's fields that share it out.
pub struct Space {
    pub gauge: Gauge,
    pub limit: f64,
    pub keep_tail: f64,
    pub summary_tokens: f64,
    pub advise_at: f64,
}

/// A cut, and the space for its summary.
pub struct Room {
    pub cut: PlannedCut,
    /// The size of the request with an empty summary.
    pub floor: i64,
    /// The summary's size if space were no object, and the space under the ceiling; local tokens.
    pub wanted: i64,
    pub free: i64,
    /// Whether a summary can say anything in that.
    pub is_enough: bool,
    /// What a digest takes: as a rule, and where nothing else can make the request fit.
    pub budget: i64,
    pub last_budget: i64,
}

impl<S: Source> Session<S> {
    /// The provider's count of the view, less `shed` local tokens.
    pub(super) fn gauged(&self, gauge: &Gauge, shed: i64) -> i64 {
        let (ledger, preamble) = (self.ledger(), &self.preamble);
        gauge.tokens(Measured {
            local: ledger.tokens(preamble) as i64 - shed,
            guesses: ledger.guesses().into(),
        })
    }

    /// A cut with the usual tail, or with the shortest if the summary needs the space.
    pub fn find_room(&mut self, space: &Space, ceiling: i64) -> Result<Option<Room>> {
        let to_local = |tokens: f64| space.gauge.to_local(tokens) as f64;
        let (tokens, limit) = (self.gauged(&space.gauge, 0) as f64, to_local(space.limit));
        let messages = self.ledger().tokens_in(0..self.ledger().len(), &self.preamble) as f64;
        let tail = (limit * space.keep_tail).min(messages * SHARE_OF_MESSAGES);
        let most = (messages + to_local(space.limit - tokens)) * SHARE_FOR_KEEPING;
        let asked = space.summary_tokens.min(limit * SHARE_OF_LIMIT);
        // What is left under the ceiling with only the usual tail and a summary.
        let left = messages + to_local(ceiling as f64 - tokens) - tail - asked;
        let exempt = (left * SHARE_FOR_EXEMPT) as u64;
        let work = (left * SHARE_FOR_WORK).min(messages * (tokens / space.limit) / 2.0) as u64;
        let mut room = None;
        for (tail, more) in
            [(tail, (exempt, work)), (tail, (exempt, 0)), (tail, (0, 0)), (0.0, (0, 0))]
        {
            let Some(cut) = self.plan_cut(tail as u64, most as u64, more)? else { continue };
            let wanted = asked.min(cut.gain as f64 * SHARE_OF_REMOVED) as i64;
            if wanted < SMALLEST_SUMMARY {
                continue;
            }
            let floor = self.gauged(&space.gauge, cut.gain);
            // The margin covers framing that changes with the new neighbours.
            let free = (to_local((ceiling - floor) as f64) * 0.95) as i64 - 8;
            let (budget, is_enough) =
                (wanted.min(free).max(SMALLEST_SUMMARY), free >= SMALLEST_SUMMARY);
            let least = wanted.min(to_local(space.limit * DIGEST_SHARE) as i64);
            let half = to_local(space.limit - floor as f64) as i64 / 2;
            let last_budget = budget.max(if half > 0 { least.min(half) } else { least });
            room = Some(Room { cut, floor, wanted, free, is_enough, budget, last_budget });
            if free >= wanted {
                break;
            }
        }
        Ok(room)
    }

    /// Shortens unseen results that no summary of the rest could make room for.
    pub fn shorten_newest(&mut self, space: &Space) -> Result<Option<Outcome>> {
        let Space { ref gauge, limit, advise_at, .. } = *space;
        let leaves_room = |room: Room| room.floor as f64 + limit * DIGEST_SHARE <= limit;
        if self.find_room(space, 0)?.is_some_and(leaves_room) {
            return Ok(None);
        }
        let ledger = self.ledger();
        let newest = ledger.tokens_in(ledger.seen_end()..ledger.len(), &self.preamble) as i64;
        let over_advice = gauge.to_local(self.gauged(gauge, 0) as f64 - limit * advise_at);
        let excess = over_advice.min(newest - gauge.to_local(limit * NEWEST_SHARE));
        (excess > 0).then(|| self.shorten(excess as u64, true)).transpose()
    }

    /// Shortens results until the request is at `target`, or else just under the limit.
    pub fn shorten_to_fit(&mut self, space: &Space, target: i64) -> Result<Vec<Outcome>> {
        let (checkpoint, mut passes) = (self.checkpoint(), Vec::new());
        for size in [target, (space.limit * BARELY_FITS) as i64] {
            if !std::mem::take(&mut passes).is_empty() {
                self.roll_back(&checkpoint)?;
            }
            passes = self.shed_in_passes(|session| {
                let excess = session.gauged(&space.gauge, 0) - size;
                let local = space.gauge.to_local(excess as f64) + 16;
                (excess > 0).then(|| session.shorten(local as u64, false))
            })?;
            if self.gauged(&space.gauge, 0) <= size {
                break;
            }
        }
        Ok(passes)
    }

    /// Repeats `pass` until it has no more to do, or touches nothing.
    pub(super) fn shed_in_passes(
        &mut self,
        mut pass: impl FnMut(&mut Self) -> Option<Result<Outcome>>,
    ) -> Result<Vec<Outcome>> {
        let mut passes = Vec::<Outcome>::new();
        while passes.len() < PASSES
            && passes.last().is_none_or(|last| !last.touched.refs.is_empty())
            && let Some(outcome) = pass(self)
        {
            passes.push(outcome?);
        }
        Ok(passes)
    }

    /// What stands in the way of a request that does not fit: words with `{}` for a size, and that.
    pub fn largest(&self, gauge: &Gauge) -> (String, u64) {
        let ledger = self.ledger();
        let local = ledger.tokens(&self.preamble);
        let fixed = local.saturating_sub(ledger.tokens_in(0..ledger.len(), &self.preamble));
        let unseen = (self.gauged(gauge, 0) as u64).saturating_sub(local);
        let rows = ledger.rows().iter().enumerate().skip(ledger.first_read());
        let (at, tokens) = rows
            .max_by_key(|(_, row)| row.tokens)
            .map_or((0, 0), |(at, row)| (at, row.tokens.into()));
        if unseen > fixed.max(tokens) {
            ("the provider counts {} tokens more than the request shows".to_owned(), unseen)
        } else if fixed >= tokens {
            ("the system prompt and tools take {}".to_owned(), fixed)
        } else {
            let key = self.format().history_key();
            let place =
                self.view.origin(at).map_or("the summary".into(), |at| format!("{key}[{at}]"));
            let calls = ledger.slots_in(Kind::Call, at..at + 1).iter();
            let in_calls: u64 = calls.map(|call| u64::from(call.tokens)).sum();
            let detail = if 2 * in_calls > tokens { ", most in call arguments" } else { "" };
            (format!("{place} takes {{}}{detail}"), tokens)
        }
    }
}
