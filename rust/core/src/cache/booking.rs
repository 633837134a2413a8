//! Books each request twice: as it is planned, and in place of that by its usage.

use std::sync::Arc;

use super::account::Account;
use super::gateway::Discounts;
use super::marking::Occasion;
use super::ticket::Ticket;
use super::{Billed, Cache, Last, MOST_BREAKPOINTS, Place, Prices, Prompt, Tariff};

/// Usage is awaited for this many requests of one conversation at a time.
const MOST_TICKETS: usize = 16;

/// A request that is about to go out. Sizes are in the provider's tokens.
#[derive(Clone, Copy)]
pub struct Sending {
    pub now_ms: i64,
    pub tokens: u32,
    /// Its size without our edits, and the most that the model takes.
    pub unedited: u32,
    pub limit: f64,
    /// The host can mark only the end of the history.
    pub only_end: bool,
    /// The share of the bill that a shadow policy would have saved.
    pub shadow_saving: f64,
}

/// What usage says of a prompt. `None` is a figure that was not reported.
#[derive(Clone, Copy)]
pub struct Reported {
    pub prompt: f64,
    pub read: Option<f64>,
    pub written: Option<f64>,
    pub written_long: Option<f64>,
    /// The lifetime of the last entry that was written.
    pub seconds: Option<u32>,
    /// It adds up several passes.
    pub is_summed: bool,
    pub other_passes: Billed,
}

impl Reported {
    pub(super) fn has_figures(self) -> bool {
        self.read.or(self.written).is_some()
    }
}

impl Cache {
    /// Chooses the request's markers, and books it. Returns its ticket's number.
    pub fn open(&mut self, prompt: &impl Prompt, sending: Sending) -> u32 {
        let Sending { now_ms, only_end, .. } = sending;
        let (status, tokens) = (&prompt.status(), f64::from(sending.tokens));
        let tariff = self.tariff(status, tokens, now_ms);
        let scale = tokens / status.tokens.max(1) as f64;
        let kept = prompt.kept_through_edits(tariff.keeps_any_prefix);
        let (is_edited, kept) = (kept.is_some(), kept.map_or(tokens, |kept| kept as f64 * scale));
        let now = Occasion { prompt, status, now_ms, scale, kept, only_end };

        let first_try = self.void_if_retried();
        let is_same = !is_edited && self.may_mark(status, now_ms) == self.marks().is_allowed;
        let last = self.last.unwrap_or_default();
        // A first try may never have reached the cache, so its ticket still says what is there.
        let is_retry = first_try.is_some();
        let mut ticket = first_try.unwrap_or_else(|| self.new_ticket(&now, tariff));
        let (marks, due) = if is_retry && is_same {
            (self.marks(), ticket.due.into())
        } else {
            self.choose_marks(&now, ticket.unedited_read.into())
        };
        let marked = marks.places().next().map_or(last.marked, |place| now.tokens_to(place) as u32);
        self.note_aid(&mut ticket, &now, marks, due);
        let lifetimes = [marks.seconds, status.callers_cache_seconds, status.cache_seconds];
        ticket.seconds = lifetimes.into_iter().flatten().next().unwrap_or(0);
        ticket.tokens = sending.tokens;
        ticket.removed = sending.unedited.saturating_sub(sending.tokens);
        ticket.edited_end = now.tokens_to(prompt.edited_end()) as u32;
        ticket.is_too_long = f64::from(sending.unedited) > sending.limit;
        ticket.shadow_saving = (sending.shadow_saving * 1e3) as i32;
        (ticket.is_marked, ticket.due) = (marks.seconds.is_some(), due as u32);
        ticket.is_edited |= is_edited;

        let (cached, read) = if ticket.is_marked {
            (now.tokens_to(marks.furthest), due)
        } else {
            let is_whole = ticket.is_automatic || self.is_marked_upstream();
            let cached = if is_whole { tokens } else { ticket.callers_hold(0) };
            let surviving = f64::from(last.cached) * self.surviving_share();
            (cached, if tariff.is_warm() { surviving.min(kept).min(cached) } else { 0.0 })
        };
        let predicted = ticket.by_lifetimes(tokens, read, cached - read);
        let follows = self.last.is_some() && !self.arrival.is_unrelated;
        self.last = Some(Last {
            began_ms: now_ms,
            goes_on: follows && (last.goes_on || !self.arrival.is_repeat),
            marks,
            marked,
            tokens: sending.tokens,
            ..Last::default()
        });
        self.may_refresh = false;
        self.note_cached(&ticket, predicted);
        self.issue(ticket, predicted, prompt.hash_to(Place::TOOLS))
    }

    /// With what the request finds, which a retry does not change.
    fn new_ticket<P: Prompt>(&mut self, now: &Occasion<P>, tariff: Tariff) -> Ticket {
        let last = self.last.unwrap_or_default();
        let pause = self.last.map(|last| last.pause(now.now_ms));
        let has_expired = pause.is_none_or(|pause| pause > tariff.lifetime.into());
        let is_cached = |&(place, _): &_| self.is_cached_at(now, place);
        let marks = || now.prompt.callers_marks().take(MOST_BREAKPOINTS).filter(is_cached);
        let callers = marks().map(|(place, seconds)| (now.tokens_to(place) as u32, seconds));
        let outside = marks().find(|&(place, _)| place <= Place::SYSTEM);
        let is_automatic = self.is_automatic(now.status);
        Ticket {
            preamble: now.tokens_to(now.prompt.preamble_end()) as u32,
            callers: callers.collect(),
            callers_outside: outside.map_or(0, |(place, _)| now.tokens_to(place) as u32),
            is_automatic,
            leaves_history: !is_automatic && now.status.callers_cache_seconds.is_none(),
            longest: self.longest(now.status),
            is_refreshed: has_expired && tariff.is_warm(),
            cached_before: last.cached,
            unedited_before: last.unedited_cached,
            has_expired,
            unedited_read: self.unmanaged_read(now, tariff, has_expired) as u32,
            change: self.arrival.change,
            repeated: self.repeated(now) as u32,
            idle_seconds: pause.unwrap_or(0.0).ceil() as u32,
            ..Ticket::default()
        }
    }

    /// The share of the unmanaged cost that the last request was booked to save.
    pub fn booked_saving(&self) -> f64 {
        let last = self.tickets.last().filter(|ticket| !ticket.is_too_long);
        let Account { paid, unmanaged, .. } = last.map(|ticket| ticket.booked).unwrap_or_default();
        (unmanaged - paid) as f64 / unmanaged.max(1) as f64
    }

    fn issue(&mut self, mut ticket: Ticket, predicted: Billed, kind: u64) -> u32 {
        let (prices, route) = (&self.setting.prices, &self.setting.route);
        let mut entry = ticket.entry(predicted, prices);
        if self.has_usage() {
            // Until its usage comes, a request's gain covers no other bet.
            let stake = (entry.paid - entry.unmanaged).max(entry.forgiven);
            entry = Account { paid: stake, unmanaged: 0, unedited: 0, ..entry };
        }
        self.serial = self.serial.wrapping_add(1);
        ticket.serial = self.serial;
        ticket.prices = Some(prices.clone()).filter(|prices| prices.input.is_some());
        ticket.route = route.clone().map(|route| (route, Account::default(), kind));
        ticket.book(entry, &mut self.account);
        // A stream may report again after the next request has begun.
        let recent = self.serial.wrapping_sub(1);
        self.tickets.retain(|old| !old.is_recorded() || old.serial == recent);
        self.tickets.drain(..self.tickets.len().saturating_sub(MOST_TICKETS - 1));
        self.tickets.reserve_exact(1);
        self.tickets.push(ticket);
        self.serial
    }

    /// A request that comes again without usage was most likely never billed.
    fn void_if_retried(&mut self) -> Option<Ticket> {
        let is_open = |ticket: &&mut Ticket| !ticket.is_recorded();
        let first = self.tickets.last_mut().filter(is_open).filter(|_| self.arrival.is_repeat)?;
        first.book(Account::default(), &mut self.account);
        Some(first.clone())
    }

    /// Books the usage of a ticket, or of the last one. A later report replaces an earlier one.
    /// `prices` are for a ticket whose model had none.
    pub fn settle(&mut self, serial: Option<u32>, usage: Reported, prices: Arc<Prices>) {
        // A request whose ticket has lapsed is still paid for, and claims no saving.
        let mut lapsed = serial.map(|serial| Ticket { serial, ..Ticket::default() });
        let serial = serial.unwrap_or(self.serial);
        let found = self.tickets.iter_mut().rfind(|ticket| ticket.serial == serial);
        let is_known = found.is_some();
        let Some(ticket) = found.or(lapsed.as_mut()) else { return };
        let prices = ticket.prices.clone().unwrap_or(prices);
        // A stream's last report leaves out how the writes divide.
        ticket.written_long = usage.written_long.or(ticket.written_long);
        if !usage.is_summed {
            ticket.resize(usage.prompt);
        }
        let billed = ticket.billed(Reported { written_long: ticket.written_long, ..usage });
        let (mut entry, discounts) =
            (ticket.entry(billed, &prices), ticket.discounts(billed, &prices));
        entry.discounts = Discounts(discounts.map(|tokens| tokens.round() as i64));
        ticket.book(entry, &mut self.account);
        let dollars = ticket.in_dollars(billed, usage.other_passes, discounts, &prices);
        let earlier = ticket.dollars.replace(dollars);
        if prices.input.is_some() {
            let sums = self.dollars.get_or_insert_default();
            sums.add(earlier.unwrap_or_default(), -1);
            sums.add(dollars, 1);
        }
        self.shown.has_usage = true;
        if let Some((route, ..)) = &ticket.route {
            route.lock().has_usage = true;
        }
        if is_known && !ticket.showed_cache {
            // A stream may give the cache's figures only at its end.
            ticket.showed_cache = billed.cached() > 0.0;
            let ticket = ticket.clone();
            if !ticket.is_marked {
                self.learn_lifetime(&ticket, billed, usage.seconds);
                self.learn_gateway(&ticket, billed, usage);
            }
            if usage.has_figures() && !usage.is_summed {
                self.learn(&ticket, billed);
            }
        }
    }
}
