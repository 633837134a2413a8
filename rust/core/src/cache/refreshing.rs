//! When a request that only renews the cache is worth its price.

use super::account::Account;
use super::ticket::Ticket;
use super::{Billed, Cache, Dollars, EXPLICIT_LIFETIME, Reported};
use crate::session::Status;

/// A pause gets one refresh for each time that a lost cache costs this many reads.
const READS_PER_REFRESH: f64 = 9.0;
const MOST_REFRESHES: f64 = 2.0;
/// A refresh is due this long before the cache expires, and is too late this long before.
const LEAD_MS: i64 = 30_000;
const LATE_MS: i64 = 5_000;

impl Cache {
    /// When the last request's next refresh is due, and how many it has had.
    pub fn next_refresh(&self, status: &Status, now_ms: i64) -> Option<(i64, u8)> {
        let (prices, risk) = (&self.setting.prices, self.setting.risk);
        let route = self.setting.route.as_ref();
        let is_barred = route.is_some_and(|route| now_ms < route.lock().no_refresh_until_ms);
        let last = self.last.filter(|last| last.goes_on && self.may_refresh && !is_barred)?;
        let implicit = self.is_automatic(status).then_some(EXPLICIT_LIFETIME);
        let lifetime = self.stated_lifetime(status).or(implicit)?;

        let (tokens, cached) = (f64::from(last.tokens), f64::from(last.cached));
        let cost = prices.cost(Billed::new(tokens.max(cached), cached, 0.0, 0.0));
        let loss = cached * (prices.write_for(lifetime) - prices.read) * prices.multiple(tokens);
        // A host that changes its prompt each time would not read what is kept.
        let worth = loss * self.surviving_share() / cost / READS_PER_REFRESH;
        let pays = f64::from(last.refreshes) + 1.0 <= worth.min(MOST_REFRESHES);
        let is_covered = cost <= self.least(|account| account.cover(risk, self.gateways()));
        let renewed_ms = last.renewed_ms.unwrap_or(last.began_ms);
        let expires_ms = renewed_ms.saturating_add(i64::from(lifetime) * 1000);
        let is_due = pays && is_covered && cached >= prices.smallest as f64;
        (is_due && now_ms < expires_ms - LATE_MS).then_some((expires_ms - LEAD_MS, last.refreshes))
    }

    /// Books a refresh, which the unmanaged host would not have sent. It follows so many others of
    /// the request with this ticket. Returns whether it found the cache.
    pub fn book_refresh(&mut self, follows: (u32, u8), usage: Reported, now_ms: i64) -> bool {
        let prices = &self.setting.prices;
        let seconds = self.marks().seconds.unwrap_or(0);
        let billed = Ticket { seconds, ..Ticket::default() }.billed(usage);
        let (cost, is_hit) = (prices.cost(billed), billed.read > 20.0 * billed.written);
        let entry = Account { paid: cost.round() as i64, ..Account::default() };
        self.account.rebook(&mut Account::default(), entry);
        if let Some(route) = &self.setting.route {
            route.lock().account.rebook(&mut Account::default(), entry);
        }
        if let (Some(sums), Some(paid)) = (&mut self.dollars, prices.nanodollars(cost)) {
            sums.add(Dollars { paid, saved: -paid, ..Dollars::default() }, 1);
        }
        if let Some(last) =
            self.last.as_mut().filter(|last| follows == (self.serial, last.refreshes))
        {
            self.may_refresh = is_hit;
            if billed.cached() > 0.0 {
                (last.renewed_ms, last.refreshes) =
                    (Some(now_ms), last.refreshes.saturating_add(1));
            }
        }
        is_hit
    }

    /// A refresh of the request with this ticket failed. The route gets none until then.
    pub fn stop_refreshing(&mut self, ticket: u32, until_ms: i64) {
        self.may_refresh &= ticket != self.serial;
        if let Some(route) = &self.setting.route {
            route.lock().no_refresh_until_ms = until_ms;
        }
    }
}
