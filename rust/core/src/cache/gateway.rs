//! What a gateway marks by itself. Our markers hide that from usage, and many gateways stand down
//! for them. So sums are kept for all that one may do, until a request without ours rules it out.

use serde::{Deserialize, Serialize};

use super::marking::Occasion;
use super::ticket::Ticket;
use super::unmanaged::SIZE_MARGIN;
use super::{Billed, Cache, Change, LONG_LIFETIME, Prompt, Reported, SHORT_LIFETIME};
use crate::session::Status;

/// A provider leaves up to this many tokens uncached behind a marker at the end.
const TRAILING_TOKENS: f64 = 16.0;
/// A probe that settles nothing is not tried again for this long.
const PROBE_REST_MS: i64 = 3_600_000;

/// What is marked on the way to the provider.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Gateway {
    Nothing,
    Preamble,
    History,
    HistoryForAnHour,
}

impl Gateway {
    const ALL: [Self; 4] = [Self::Nothing, Self::Preamble, Self::History, Self::HistoryForAnHour];
    pub const THAT_MARK: [Self; 3] = [Self::Preamble, Self::History, Self::HistoryForAnHour];

    pub fn marks_history(self) -> bool {
        matches!(self, Self::History | Self::HistoryForAnHour)
    }

    pub fn seconds(self) -> u32 {
        if self == Self::HistoryForAnHour { LONG_LIFETIME } else { SHORT_LIFETIME }
    }
}

/// The gateways that usage has not ruled out. A bit is set for each that it has.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Possible(u8);

impl Possible {
    pub fn only(gateways: &[Gateway]) -> Self {
        Self(gateways.iter().fold(0b1111, |bits, &gateway| bits & !(1 << gateway as u8)))
    }

    pub fn iter(self) -> impl Iterator<Item = Gateway> {
        Gateway::ALL.into_iter().filter(move |&gateway| self.0 & (1 << gateway as u8) == 0)
    }

    /// The one that marks least.
    pub fn assumed(self) -> Gateway {
        self.iter().next().unwrap_or(Gateway::Nothing)
    }

    /// Where the two disagree the gateway has changed, and the newer holds.
    fn narrow(&mut self, newer: Self) {
        let both = Self(self.0 | newer.0);
        *self = if both.iter().next().is_some() { both } else { newer };
    }
}

/// What each gateway that marks would have taken off the unmanaged bill.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Discounts(pub [i64; 3]);

impl Discounts {
    pub fn behind(self, gateway: Gateway) -> i64 {
        (gateway as usize).checked_sub(1).map_or(0, |at| self.0[at])
    }

    pub fn largest(self, possible: Possible) -> i64 {
        possible.iter().map(|gateway| self.behind(gateway)).max().unwrap_or(0)
    }
}

/// What a conversation or a route knows of its gateway.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Upstream {
    possible: Possible,
    no_probe_until_ms: i64,
}

impl Cache {
    pub(super) fn gateways(&self) -> Possible {
        self.shown.upstream.possible
    }

    pub(super) fn is_marked_upstream(&self) -> bool {
        self.gateways().assumed().marks_history()
    }

    /// The route has the later word, since it hears from every conversation.
    pub(super) fn recall_gateway(&mut self, status: &Status) {
        if let Some(route) = &self.setting.route {
            let routes = route.lock().upstream(status.cache_seconds.is_some()).possible;
            self.shown.upstream.possible.narrow(routes);
        }
    }

    /// What the request would read of the last one, had a gateway marked its preamble and its end.
    pub(super) fn repeated<P: Prompt>(&self, now: &Occasion<P>) -> f64 {
        let (Some(last), preamble) = (self.last, now.prompt.preamble_end()) else { return 0.0 };
        match self.arrival.change {
            Change::History if now.status.preamble_changed || !self.is_cached_at(now, preamble) => {
                0.0
            }
            Change::History => now.tokens_to(preamble),
            _ => f64::from(last.unedited) * self.surviving_share(),
        }
    }

    /// Whether the request goes without our markers, to show the gateway. Where there is
    /// none, that forgoes one read of it. So it waits until it is needed, or hardly counts.
    pub(super) fn probes<P: Prompt>(&mut self, now: &Occasion<P>, is_needed: bool) -> bool {
        let (now_ms, has_markers) = (now.now_ms, now.status.cache_seconds.is_some());
        let (possible, has_usage) = (self.gateways(), self.has_usage());
        let mut traffic = self.setting.route.as_ref().map(|route| route.lock());
        let (account, upstream) = match traffic.as_deref_mut() {
            Some(traffic) => (traffic.account, traffic.upstream(has_markers)),
            None => (self.account, &mut self.shown.upstream),
        };
        let discounts = account.discounts;
        let is_in_doubt = discounts.largest(possible) > discounts.behind(possible.assumed());
        let is_cheap = now.tokens_to(now.prompt.end()) <= account.paid as f64 * self.setting.risk;
        let is_due = is_in_doubt && (is_needed || is_cheap) && has_usage;
        let probes = is_due && now_ms >= upstream.no_probe_until_ms;
        if probes {
            upstream.no_probe_until_ms = now_ms.saturating_add(PROBE_REST_MS);
        }
        probes
    }

    /// From a request without markers of ours.
    pub(super) fn learn_gateway(&mut self, ticket: &Ticket, billed: Billed, usage: Reported) {
        let is_large = |tokens: f64| tokens >= self.setting.prices.smallest as f64 * SIZE_MARGIN;
        let (preamble, has_markers) = (f64::from(ticket.preamble), ticket.seconds > 0);
        // A marker near the end, or one that several passes read, looks like one on the history.
        let is_telling = billed.prompt - ticket.callers_hold(0) > 4.0 * TRAILING_TOKENS
            && !(usage.is_summed && billed.cached() > 0.0);
        let may_overrule = usage.has_figures() || self.gateways().assumed() == Gateway::Nothing;
        if !(ticket.leaves_history && is_telling && may_overrule && is_large(billed.prompt)) {
            return;
        }
        let uncached = billed.prompt - billed.cached();
        let holds_history = uncached < TRAILING_TOKENS.max((billed.prompt - preamble) / 2.0);
        let shown = Possible::only(match self.shown.seconds {
            Some(LONG_LIFETIME..) if holds_history => &[Gateway::HistoryForAnHour],
            _ if holds_history => &[Gateway::History],
            _ if has_markers => &[Gateway::Nothing],
            _ if billed.cached() > 0.0 => &[Gateway::Preamble],
            _ if is_large(preamble) => &[Gateway::Nothing],
            _ => &[Gateway::Nothing, Gateway::Preamble],
        });
        self.shown.upstream.possible.narrow(shown);
        if let Some((route, ..)) = &ticket.route {
            route.lock().upstream(has_markers).possible.narrow(shown);
        }
    }
}
