//! What the request in hand will cost, given the state of the cache.

use super::{Cache, Change, EXPLICIT_LIFETIME, LONG_LIFETIME, Last, SHORT_LIFETIME};
use crate::session::Status;

/// Prices are multiples of plain input.
#[derive(Clone, Copy)]
pub struct Tariff {
    pub read: f64,
    pub write: f64,
    /// The price of a token that the last request had too, if the cache has not expired.
    pub resend: f64,
    pub lifetime: u32,
    /// Seconds since the cache was last used; `None` before the first request.
    pub idle: Option<f64>,
    /// All before an edit stays cached. Where writes carry no surcharge, all is written.
    pub keeps_any_prefix: bool,
    /// What an edit may lose, in uncached input tokens.
    pub budget: f64,
}

impl Tariff {
    pub(super) fn is_warm(self) -> bool {
        self.idle.is_some_and(|idle| idle <= self.lifetime.into())
    }
}

impl Last {
    pub(super) fn pause(&self, now_ms: i64) -> f64 {
        now_ms.saturating_sub(self.began_ms) as f64 / 1e3
    }

    /// The part of the pause that came after any refresh.
    pub(super) fn idle(&self, now_ms: i64) -> f64 {
        now_ms.saturating_sub(self.renewed_ms.unwrap_or(self.began_ms)) as f64 / 1e3
    }
}

impl Cache {
    /// `tokens` is the provider's count of the request.
    pub fn tariff(&self, status: &Status, tokens: f64, now_ms: i64) -> Tariff {
        let (prices, risk) = (&self.setting.prices, self.setting.risk);
        let (stated, is_automatic) = (self.stated_lifetime(status), self.is_automatic(status));
        let (read, write) = match stated {
            None if !is_automatic => (1.0, 1.0),
            _ => (prices.read, prices.write_for(stated.unwrap_or(0))),
        };
        let (lifetime, idle) = (self.lifetime(status), self.last.map(|last| last.idle(now_ms)));
        let resend = write - (write - read) * self.surviving_share();
        let keeps_any_prefix = is_automatic && prices.write <= 1.0;
        let tariff = Tariff { read, write, resend, lifetime, idle, keeps_any_prefix, budget: 0.0 };
        let price = if tariff.is_warm() { resend } else { write };
        // This request adds to the cover too: by its share of the risk, and by earlier edits.
        let removed = status.unedited_tokens.saturating_sub(status.tokens) as f64;
        let earned = price * (removed + (tokens + removed) * risk);
        let cover = self.least(|account| account.cover_for_edits(risk, self.gateways()));
        Tariff { budget: (cover / prices.multiple(tokens) + earned).max(0.0), ..tariff }
    }

    pub(super) fn is_automatic(&self, status: &Status) -> bool {
        self.setting.prices.is_automatic(status.caches_by_default)
    }

    /// For how long the last request's messages were asked or shown to be cached.
    pub(super) fn stated_lifetime(&self, status: &Status) -> Option<u32> {
        let shown = self.shown.seconds;
        if self.setting.takes_any_lifetime || self.setting.prices.longest == 0 {
            return status.cache_seconds.or(shown);
        }
        let ours = match self.last {
            Some(last) => last.marks.seconds.filter(|_| last.cached > 0),
            None => self.setting.places_markers.then_some(SHORT_LIFETIME),
        };
        // A marker on the system prompt explains usage, and caches no message.
        let upstream = shown.filter(|_| status.cache_seconds.is_none());
        status.callers_cache_seconds.map(|own| own.max(shown.unwrap_or(0))).or(ours).or(upstream)
    }

    pub(super) fn lifetime(&self, status: &Status) -> u32 {
        let is_refreshed = self.last.is_some_and(|last| last.refreshes > 0);
        let unstated = if is_refreshed { EXPLICIT_LIFETIME } else { LONG_LIFETIME };
        self.stated_lifetime(status).unwrap_or(unstated).max(self.shown.outlasted)
    }

    /// The share of the cache that outlives what the caller changed.
    pub(super) fn surviving_share(&self) -> f64 {
        let (shown, guess) = match self.arrival.change {
            Change::Nothing => return 1.0,
            Change::Preamble => (self.shown.past_preamble, 0.0),
            // To take it for lost on a guess is a bet, which usage will make needless.
            Change::SystemBlock => (self.shown.past_block, f64::from(self.shown.has_usage)),
            Change::History => (self.shown.past_history, 1.0),
        };
        shown.map_or(guess, |hundredths| f64::from(hundredths.min(100)) / 100.0)
    }
}
