//! One request, from its plan to its usage: what it cost, and what it would have cost unmanaged.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::account::Account;
use super::gateway::{Discounts, Gateway};
use super::prices::{Billed, Prices};
use super::route::Route;
use super::unmanaged::SIZE_MARGIN;
use super::{Change, Dollars, LONG_LIFETIME, Reported};

/// Sizes are in the provider's tokens, as predicted.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(super) struct Ticket {
    pub serial: u32,
    pub tokens: u32,
    /// What our edits left out, somewhere between the end of the preamble and `edited_end`.
    pub removed: u32,
    pub preamble: u32,
    pub edited_end: u32,
    /// The history is cached only by our markers.
    pub is_marked: bool,
    /// What each of the caller's own markers holds, furthest first, and for how many seconds.
    pub callers: Vec<(u32, u32)>,
    /// What those on the tools or the system field hold. They may stand anywhere in it.
    pub callers_outside: u32,
    /// A read of up to this size may be owed to a marker of ours.
    pub aided: u32,
    /// The lifetime of the last entry that it writes.
    pub seconds: u32,
    pub is_automatic: bool,
    /// Neither the caller nor the provider has the history cached.
    pub leaves_history: bool,
    pub longest: u32,
    /// The unmanaged request would not have fitted.
    pub is_too_long: bool,
    /// An edit has just broken our prefix.
    pub is_edited: bool,
    /// Only a refresh left anything to read.
    pub is_refreshed: bool,
    /// What ours and the unedited history had in the cache, and whether the clock says that the
    /// latter expired.
    pub cached_before: u32,
    pub unedited_before: u32,
    pub has_expired: bool,
    /// What the unedited history was expected to read.
    pub unedited_read: u32,
    /// What our markers were expected to read.
    pub due: u32,
    pub change: Change,
    /// What it would read of the last request, had that been cached whole and unedited.
    pub repeated: u32,
    pub idle_seconds: u32,
    /// Thousandths of the bill that a shadow policy would have saved.
    pub shadow_saving: i32,
    pub booked: Account,
    /// Its usage has had a read or a write.
    #[serde(skip)]
    pub showed_cache: bool,
    #[serde(skip)]
    pub written_long: Option<f64>,
    #[serde(skip)]
    pub dollars: Option<Dollars>,
    #[serde(skip)]
    pub prices: Option<Arc<Prices>>,
    /// The route, this request's entry in its account, and its kind.
    #[serde(skip)]
    pub route: Option<(Route, Account, u64)>,
}

impl Ticket {
    pub fn is_recorded(&self) -> bool {
        self.dollars.is_some()
    }

    /// Corrects the predicted places by the true size of the prompt.
    pub fn resize(&mut self, prompt: f64) {
        let scale = prompt / f64::from(self.tokens.max(1));
        let places = [&mut self.tokens, &mut self.preamble, &mut self.edited_end, &mut self.aided];
        let callers =
            self.callers.iter_mut().map(|own| &mut own.0).chain([&mut self.callers_outside]);
        for size in places.into_iter().chain(callers) {
            *size = (f64::from(*size) * scale).round() as u32;
        }
    }

    /// What the caller's furthest marker holds, of those that last `seconds`.
    pub fn callers_hold(&self, seconds: u32) -> f64 {
        self.callers.iter().find(|own| own.1 >= seconds).map_or(0.0, |own| own.0.into())
    }

    /// What a read of `tokens` would have been with the caller's markers alone.
    fn callers_read(&self, tokens: f64) -> f64 {
        let mut own = self.callers.iter().map(|own| f64::from(own.0));
        let whole = own.find(|&own| own <= tokens).unwrap_or(0.0);
        whole.max(tokens.min(self.callers_outside.into()))
    }

    /// Divides the writes as the markers asked.
    pub fn by_lifetimes(&self, prompt: f64, read: f64, written: f64) -> Billed {
        let is_long = self.seconds >= LONG_LIFETIME;
        let long_end = if is_long { prompt } else { self.callers_hold(LONG_LIFETIME) };
        Billed::new(prompt, read, written, long_end - read)
    }

    pub fn billed(&self, usage: Reported) -> Billed {
        let [read, written] = [usage.read, usage.written].map(Option::unwrap_or_default);
        match usage.written_long {
            Some(long) => Billed::new(usage.prompt, read, written, long),
            None => self.by_lifetimes(usage.prompt, read, written),
        }
    }

    /// Whether more was read than other conversations can have left in the cache.
    pub fn read_history(&self, billed: Billed) -> bool {
        billed.read > f64::from(self.preamble) * 1.2 + 256.0
    }

    fn removed(&self) -> f64 {
        if self.is_too_long { 0.0 } else { self.removed.into() }
    }

    /// The unedited tokens up to the place where ours are `tokens`.
    fn unedited_to(&self, tokens: f64) -> f64 {
        let (start, end) = (f64::from(self.preamble), f64::from(self.edited_end));
        tokens + self.removed() * ((tokens - start) / (end - start).max(1.0)).clamp(0.0, 1.0)
    }

    /// The bill of the request with neither our edits nor our markers.
    fn unmanaged(&self, billed: Billed) -> Billed {
        if !self.is_marked {
            return self.unedited(billed);
        }
        let held = self.callers_hold(0).min(billed.cached());
        let found = self.callers_read(billed.read * SIZE_MARGIN).min(billed.read);
        let read = if self.is_refreshed { 0.0 } else { found };
        let long = self.callers_hold(LONG_LIFETIME) - read;
        Billed::new(billed.prompt + self.removed(), read, held - read, long)
    }

    /// What each gateway that marks would have taken off the unmanaged cost.
    pub fn discounts(&self, billed: Billed, prices: &Prices) -> [f64; 3] {
        let is_hidden = self.leaves_history && (self.is_marked || self.aided > 0);
        if !is_hidden {
            return [0.0; 3];
        }
        let bare = self.unmanaged(billed);
        let behind = Gateway::THAT_MARK.map(|each| self.behind(each, billed, bare, prices));
        behind.map(|marked| prices.cost(bare) - prices.cost(marked))
    }

    /// The `bare` bill behind a gateway that marks. It finds what our markers do, while they last.
    fn behind(&self, gateway: Gateway, billed: Billed, bare: Billed, prices: &Prices) -> Billed {
        let seconds = gateway.seconds().min(self.longest);
        let end = if gateway.marks_history() { bare.prompt } else { self.preamble.into() };
        if end < prices.smallest as f64 {
            return bare;
        }
        let found = self.unedited_to(billed.read).max(self.repeated.into()).min(end);
        let read = if self.idle_seconds <= seconds { found.max(bare.read) } else { bare.read };
        let long = if seconds >= LONG_LIFETIME { end } else { bare.written_long };
        Billed::new(bare.prompt, read, end.max(bare.cached()) - read, long)
    }

    /// The bill without our edits, had the request kept the markers that cache its history.
    pub fn unedited(&self, billed: Billed) -> Billed {
        let (whole, unedited) = (billed.prompt + self.removed(), |at| self.unedited_to(at));
        let (found, expected) = (unedited(billed.read), f64::from(self.unedited_read));
        let aided = f64::from(self.aided);
        let is_aided = !self.is_marked && billed.read <= aided * SIZE_MARGIN;
        // A marker of the caller's before ours, or on what was read of the preamble, is alive too.
        let alive = aided.max((billed.read * SIZE_MARGIN).min(self.preamble.into()));
        let unaided =
            if is_aided { found.min(expected.max(self.callers_read(alive))) } else { found };
        let read = if self.is_refreshed {
            0.0
        } else if !self.is_edited || self.is_too_long {
            unaided
        } else if self.has_expired && self.read_history(billed) {
            found.max(self.unedited_before.into())
        } else {
            unaided.max(expected)
        };
        if billed.written == 0.0 && read >= found {
            return Billed::new(whole, read, 0.0, 0.0);
        }
        let written = unedited(billed.cached()) - read;
        if billed.written == 0.0 {
            return self.by_lifetimes(whole, read, written);
        }
        let long = unedited(billed.read + billed.written_long) - read;
        Billed::new(whole, read, written, if billed.written_long > 0.0 { long } else { 0.0 })
    }

    pub fn entry(&self, billed: Billed, prices: &Prices) -> Account {
        let surcharge = if self.is_marked { prices.surcharge(billed) } else { 0.0 };
        let cost = |billed| prices.cost(billed).round() as i64;
        Account {
            paid: cost(billed),
            unmanaged: cost(self.unmanaged(billed)),
            discounts: Discounts::default(),
            unedited: cost(self.unedited(billed)),
            writes: (billed.written > 0.0).into(),
            forgiven: surcharge as i64,
        }
    }

    pub fn book(&mut self, entry: Account, own: &mut Account) {
        own.rebook(&mut self.booked, entry);
        if let Some((route, booked, _)) = &mut self.route {
            route.lock().account.rebook(booked, entry);
        }
    }

    /// What was paid, and what is claimed as saved.
    pub fn in_dollars(
        &self,
        billed: Billed,
        others: Billed,
        discounts: [f64; 3],
        prices: &Prices,
    ) -> Dollars {
        let (dollars, cost) = (|cost| prices.nanodollars(cost).unwrap_or(0), prices.cost(billed));
        let paid = dollars(cost + prices.cost(others));
        // An agent that cannot send its history compacts it, so there is nothing to compare with.
        if self.is_too_long {
            return Dollars { paid, ..Dollars::default() };
        }
        let unmanaged = prices.cost(self.unmanaged(billed));
        let saved = dollars(unmanaged - cost + cost * f64::from(self.shadow_saving) / 1e3);
        Dollars { paid, saved, discounts: Discounts(discounts.map(dollars)) }
    }
}
