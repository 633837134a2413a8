//! What the request would have found in the cache without us. Usage cannot tell that where a marker
//! or an edit of ours decided the read, so this follows where the caller's own requests ended.

use serde::{Deserialize, Serialize};

use super::marking::{Occasion, near_ends};
use super::ticket::Ticket;
use super::{Cache, Change, EXPLICIT_LIFETIME, LOOK_BACK, Marks, Prompt, Tariff};

/// A host goes back to its first request or to one of its latest, so only so many are followed.
const MOST_ENTRIES: usize = 5;
/// The first messages of the caller's history: how many, and their hash.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prefix(pub u32, pub u32);

/// What the unmanaged requests would have cached, with the provider's tokens, shortest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Entries(Vec<(Prefix, u32)>);

impl Entries {
    fn add(&mut self, end: Prefix) {
        self.0.retain(|&(prefix, _)| prefix != end);
        if self.0.len() >= MOST_ENTRIES {
            self.0.remove(1);
        }
        self.0.push((end, 0));
    }

    pub fn size_last(&mut self, cached: u32) {
        if let Some((_, tokens)) = self.0.last_mut() {
            *tokens = cached;
        }
    }

    /// An earlier entry that is longer than what the last request read has expired.
    pub fn note_read(&mut self, read: f64) {
        let last = self.0.pop();
        self.0.retain(|&(_, tokens)| f64::from(tokens) <= read * SIZE_MARGIN);
        self.0.extend(last);
    }
}

/// Two sizes of one prefix may differ by this factor, since one of them is predicted.
pub(super) const SIZE_MARGIN: f64 = 1.05;

impl Cache {
    /// The tokens that the unmanaged request is expected to read. Notes what it would write.
    pub(super) fn unmanaged_read<P: Prompt>(
        &mut self,
        now: &Occasion<P>,
        tariff: Tariff,
        has_expired: bool,
    ) -> f64 {
        let (prompt, is_explicit) = (now.prompt, self.setting.prices.takes_breakpoints);
        let warm = self.last.filter(|_| !has_expired);
        let mut read =
            warm.map_or(0.0, |last| last.unedited_cached.into()) * self.surviving_share();
        let end = if self.is_automatic(now.status) || self.is_marked_upstream() {
            Some(prompt.end()).filter(|_| !tariff.keeps_any_prefix)
        } else {
            now.status.callers_cache_seconds.and_then(|_| prompt.callers_mark())
        };
        self.entries.0.retain(|_| warm.is_some() && end.is_some());
        let Some(end) = end.map(|end| prompt.unedited_prefix(end)) else { return read };
        if self.arrival.change == Change::History {
            // OpenAI counts only the user's side of a turn. Claude counts blocks, about one a message.
            let look_back = LOOK_BACK as u32 * if is_explicit { 2 } else { 1 };
            self.entries.0.retain(|&(prefix, _)| {
                prompt.begins_with(prefix) && end.0.saturating_sub(prefix.0) <= look_back
            });
            read = self.entries.0.last().map_or(0.0, |&(_, tokens)| tokens.into());
        }
        self.entries.add(end);
        let is_opening = self.last.is_none() || self.arrival.change != Change::Nothing;
        if is_explicit && is_opening { read.max(self.left_by_others(now)) } else { read }
    }

    /// Notes how much of the read may be owed to us. Our `marks` are `due` to read so much.
    pub(super) fn note_aid<P: Prompt>(
        &self,
        ticket: &mut Ticket,
        now: &Occasion<P>,
        marks: Marks,
        due: f64,
    ) {
        if ticket.leaves_history && self.is_marked_upstream() {
            return;
        }
        let last = self.last.unwrap_or_default();
        let standing = now.prompt.standing_mark().map_or(0.0, |place| now.tokens_to(place));
        ticket.aided = standing.max(last.marked.into()).max(due) as u32;
        if last.marks.seconds.is_some() && marks.seconds.is_none() {
            // Only our marker cached the last request's history.
            ticket.unedited_read = 0;
        }
    }

    /// The tokens that other conversations on the route have left cached unasked.
    fn left_by_others<P: Prompt>(&self, now: &Occasion<P>) -> f64 {
        let Some(route) = &self.setting.route else { return 0.0 };
        let (prompt, prefixes) = (now.prompt, &mut route.lock().prefixes);
        let is_live = |&at: &_| now.now_ms < prefixes.entry(prompt.hash_to(at)).unasked_until_ms;
        let found = near_ends(prompt.end()).filter(is_live).last();
        let until_ms = now.now_ms.saturating_add(i64::from(EXPLICIT_LIFETIME) * 1000);
        for place in found.into_iter().chain([prompt.end()]) {
            prefixes.entry(prompt.hash_to(place)).unasked_until_ms = until_ms;
        }
        found.map_or(0.0, |place| now.tokens_to(place))
    }
}
