//! Cuts the markers that are wished for to those whose writes the accounts can cover.

use super::gateway::{Gateway, Possible};
use super::marking::{Occasion, Wish};
use super::{Cache, LONG_LIFETIME, Place, Prompt, SHORT_LIFETIME};

/// Places with their lifetimes, furthest first.
type Granted = [Option<(Place, u32)>; 2];

impl Cache {
    /// `cached` tokens need no write. A probe of the gateway is granted nothing.
    pub(super) fn grant<P: Prompt>(
        &mut self,
        now: &Occasion<P>,
        wishes: [Option<Wish>; 2],
        cached: f64,
    ) -> Granted {
        let ideal = self.covered(now, wishes, |_| f64::INFINITY);
        let safe = self.covered(now, wishes, |seconds| cached + self.most_written(now, seconds));
        // To mark less than a gateway would is no safer than to mark more.
        let is_needed = safe[0] != ideal[0]
            || self.gateways().iter().any(|gateway| self.cover_for_writes(now, gateway) < 0.0);
        if ideal[0].is_some() && self.probes(now, is_needed) { Granted::default() } else { safe }
    }

    /// `most` gives the tokens that a marker may hold for a lifetime.
    fn covered<P: Prompt>(
        &self,
        now: &Occasion<P>,
        wishes: [Option<Wish>; 2],
        most: impl Fn(u32) -> f64,
    ) -> Granted {
        let mut longest = self.longest(now.status);
        if self.gateways().assumed() == Gateway::Preamble {
            // The provider refuses a longer lifetime behind a shorter one.
            longest = longest.min(self.shown.seconds.unwrap_or(SHORT_LIFETIME));
        }
        let can_mark = |&(place, _): &(Place, u32)| {
            self.is_cached_at(now, place) && (!now.only_end || place == now.prompt.end())
        };
        let mut granted = wishes.into_iter().flatten().filter_map(|wish| {
            let long = (wish.long && longest >= LONG_LIFETIME).then_some(LONG_LIFETIME);
            let lifetimes = [long, wish.short.then_some(SHORT_LIFETIME)].into_iter().flatten();
            let covered = lifetimes.filter_map(|seconds| {
                Some((now.furthest_within(wish.place, most(seconds))?, seconds))
            });
            covered.max().filter(can_mark)
        });
        [granted.next(), granted.next()]
    }

    pub(super) fn is_cached_at<P: Prompt>(&self, now: &Occasion<P>, place: Place) -> bool {
        now.tokens_to(place) >= self.setting.prices.smallest as f64
    }

    fn most_written<P: Prompt>(&self, now: &Occasion<P>, seconds: u32) -> f64 {
        let prices = &self.setting.prices;
        let each = self.gateways().iter().map(|gateway| {
            let anyway =
                if gateway.marks_history() { prices.write_for(gateway.seconds()) } else { 1.0 };
            let stake = prices.write_for(seconds) - anyway;
            if stake > 0.0 {
                self.cover_for_writes(now, gateway).max(0.0) / stake
            } else {
                f64::INFINITY
            }
        });
        each.fold(f64::INFINITY, f64::min)
    }

    fn cover_for_writes<P: Prompt>(&self, now: &Occasion<P>, gateway: Gateway) -> f64 {
        let (prices, risk) = (&self.setting.prices, self.setting.risk);
        let tokens = now.tokens_to(now.prompt.end());
        self.least(|account| {
            let own = account.cover(risk, Possible::only(&[gateway])) / prices.multiple(tokens);
            if account.has_free_write() { f64::INFINITY } else { own + risk * tokens * prices.read }
        })
    }
}
