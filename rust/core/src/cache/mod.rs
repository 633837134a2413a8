//! One conversation's prompt cache and its bill. Times come from the caller.
//!
//! A marker, the hour's lifetime, an edit of a warm cache and a refresh are each a bet, made only
//! while the account covers its loss. A request goes through `look`, `tariff`, `open` and `settle`.

mod account;
mod booking;
mod covering;
mod gateway;
mod learning;
mod marking;
mod prices;
mod refreshing;
mod route;
mod tariff;
mod ticket;
mod unmanaged;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::account::{Account, add_each};
pub use self::booking::{Reported, Sending};
use self::gateway::{Discounts, Upstream};
use self::marking::Habits;
pub use self::marking::{Caching, Marks, Place};
pub use self::prices::{Billed, EXPLICIT_LIFETIME, LONG_LIFETIME, Prices, SHORT_LIFETIME};
use self::route::Doubt;
pub use self::route::Route;
pub use self::tariff::Tariff;
use self::ticket::Ticket;
use self::unmanaged::Entries;
pub use self::unmanaged::Prefix;
use crate::session::Status;

pub const MOST_BREAKPOINTS: usize = 4;
/// A breakpoint finds an earlier entry only within this many blocks.
pub const LOOK_BACK: usize = 20;

/// The request as it would be sent now. Counts are local.
pub trait Prompt {
    fn status(&self) -> Status;
    fn end(&self) -> Place;
    /// The end of the system prompt, be that a field or leading messages.
    fn preamble_end(&self) -> Place;
    fn last_reply(&self) -> Option<Place>;
    /// Whether a marker at `place` finds the entry that ends at `earlier`.
    fn looks_back_to(&self, earlier: Place, place: Place) -> bool;
    fn tokens_to(&self, place: Place) -> u64;
    fn hash_to(&self, place: Place) -> u64;
    /// What the caller's own history has up to `place`, and whether it begins with `prefix`.
    fn unedited_prefix(&self, place: Place) -> Prefix;
    fn begins_with(&self, prefix: Prefix) -> bool;
    /// The caller's markers with their lifetimes, furthest first.
    fn callers_marks(&self) -> impl Iterator<Item = (Place, u32)>;
    fn callers_mark(&self) -> Option<Place> {
        self.callers_marks().next().map(|(place, _)| place)
    }
    /// Where the furthest marker is that we have left standing for the next edit.
    fn standing_mark(&self) -> Option<Place>;
    /// Where our last edit ends.
    fn edited_end(&self) -> Place;
    /// What stays cached through the edits since the last request; `None` without any.
    fn kept_through_edits(&self, keeps_any_prefix: bool) -> Option<u64>;
}

/// What the policy and the model settle.
#[derive(Clone, Default)]
pub struct Setting {
    pub prices: Arc<Prices>,
    pub route: Option<Route>,
    /// The share by which the bill may exceed the unmanaged one.
    pub risk: f64,
    pub places_markers: bool,
    /// A marker on the system prompt is taken to say how long the history is cached.
    pub takes_any_lifetime: bool,
}

/// What the caller changed since its last request, beyond adding to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Change {
    #[default]
    Nothing,
    Preamble,
    /// Only the system prompt, which has several blocks.
    SystemBlock,
    History,
}

/// The request in hand, as the caller gave it.
#[derive(Clone, Copy, Default)]
struct Arrival {
    change: Change,
    is_repeat: bool,
    /// It does not even begin as the last request did.
    is_unrelated: bool,
}

/// The request that was sent last. Sizes are in the provider's tokens.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
struct Last {
    began_ms: i64,
    /// When a refresh last renewed it, and how many did.
    renewed_ms: Option<i64>,
    refreshes: u8,
    /// It followed another request of its conversation.
    goes_on: bool,
    marks: Marks,
    /// What the furthest of our latest `marks` holds, be they an earlier request's.
    marked: u32,
    tokens: u32,
    unedited: u32,
    /// What it left in the cache, and what it would have without our edits.
    cached: u32,
    unedited_cached: u32,
}

/// What usage has shown of the provider.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
struct Shown {
    has_usage: bool,
    /// The lifetime of what was written without our markers, and the longest pause it outlasted.
    seconds: Option<u32>,
    outlasted: u32,
    upstream: Upstream,
    /// The hundredths of the cache that were read after each kind of `Change`.
    past_preamble: Option<u8>,
    past_block: Option<u8>,
    past_history: Option<u8>,
    doubt: Doubt,
    barred_until_ms: i64,
}

/// In billionths of a dollar.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
struct Dollars {
    paid: i64,
    saved: i64,
    discounts: Discounts,
}

impl Dollars {
    fn add(&mut self, more: Self, sign: i64) {
        let sums = [&mut self.paid, &mut self.saved].into_iter().chain(&mut self.discounts.0);
        add_each(sums, [more.paid, more.saved].into_iter().chain(more.discounts.0), sign);
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cache {
    account: Account,
    /// The price of the account's tokens, in billionths of a dollar.
    unit: Option<i64>,
    dollars: Option<Dollars>,
    last: Option<Last>,
    shown: Shown,
    habits: Habits,
    entries: Entries,
    serial: u32,
    /// The latest requests, oldest first.
    #[serde(skip_serializing)]
    tickets: Vec<Ticket>,
    #[serde(skip)]
    setting: Setting,
    #[serde(skip)]
    arrival: Arrival,
    /// Usage has shown the last request to be cached, and no refresh has failed since.
    #[serde(skip)]
    may_refresh: bool,
}

fn without_defaults<T: Default + Serialize>(section: &T) -> serde_json::Result<Value> {
    fn prune(value: &mut Value, default: &Value) {
        if let Value::Object(fields) = value {
            fields.retain(|name, field| {
                let differs = default.get(name) != Some(field);
                prune(field, &default[name]);
                differs
            });
        }
    }
    let mut saved = serde_json::to_value(section)?;
    prune(&mut saved, &serde_json::to_value(T::default())?);
    Ok(saved)
}

impl Cache {
    pub fn set_up(&mut self, setting: Setting) {
        if let Some(unit) = setting.prices.nanodollars(1.0).filter(|&unit| unit > 0) {
            self.account.convert(self.unit.unwrap_or(unit) as f64 / unit as f64);
            self.unit = Some(unit);
            self.dollars.get_or_insert_default();
        }
        self.setting = setting;
    }

    /// Takes on a saved cache. A branch keeps its own sums, and awaits none of its parent's usage.
    pub fn load(&mut self, mut saved: Self, as_branch: bool) {
        if as_branch {
            (saved.dollars, saved.tickets) = (self.dollars, Vec::new());
        }
        // A live ticket knows its entry in the route's account.
        let is_awaited = |serial| saved.tickets.iter().any(|ticket| ticket.serial == serial);
        if self.tickets.last().is_some_and(|live| is_awaited(live.serial) && !live.is_recorded()) {
            saved.tickets = std::mem::take(&mut self.tickets);
        }
        *self = saved;
    }

    /// Notes what the caller changed. It comes before any edit of ours.
    pub fn look(&mut self, status: &Status) {
        let change = match (status.history_changed && !status.edited, status.preamble_changed) {
            (true, _) => Change::History,
            (_, true) if status.may_skip_change => Change::SystemBlock,
            (_, true) => Change::Preamble,
            _ => Change::Nothing,
        };
        self.arrival = Arrival {
            change,
            is_repeat: status.is_repeat,
            is_unrelated: status.root_changed && !status.edited,
        };
        self.recall_gateway(status);
    }

    /// What was paid, and what was saved. `None` until a request has had a price.
    pub fn dollars(&self) -> Option<(f64, f64)> {
        let sums = self.dollars?;
        let discount = sums.discounts.behind(self.gateways().assumed());
        Some((sums.paid as f64 / 1e9, sums.saved.saturating_sub(discount) as f64 / 1e9))
    }

    /// For the request that was opened last, if markers are ours to place.
    pub fn caching(&self, follows_edit: bool) -> Option<Caching> {
        let is_warm =
            self.tickets.last().is_some_and(|last| !last.has_expired || last.is_refreshed);
        self.setting.places_markers.then(|| Caching { marks: self.marks(), follows_edit, is_warm })
    }

    /// The markers of the request that was sent last.
    pub fn marks(&self) -> Marks {
        self.last.map(|last| last.marks).unwrap_or_default()
    }

    /// For a shadow, whose own requests get no usage.
    pub fn learn_from(&mut self, real: &Self) {
        self.shown = Shown { has_usage: false, ..real.shown };
    }

    /// Without the fields that have their defaults, since state should be small.
    pub fn save(&self) -> serde_json::Result<Value> {
        let mut saved = without_defaults(self)?;
        if let Some(last) = &self.last {
            saved["last"] = without_defaults(last)?;
        }
        // Only the last request's usage can come to a restored window.
        if let Some(ticket) = self.tickets.last().filter(|ticket| !ticket.is_recorded()) {
            saved["tickets"] = vec![without_defaults(ticket)?].into();
        }
        Ok(saved)
    }

    /// The route refuses our markers until then.
    pub fn bar_markers(&mut self, until_ms: i64) {
        self.shown.barred_until_ms = until_ms;
        if let Some(route) = &self.setting.route {
            route.lock().barred_until_ms = until_ms;
        }
    }

    fn has_usage(&self) -> bool {
        let routes = || self.setting.route.as_ref().is_some_and(|route| route.lock().has_usage);
        self.shown.has_usage || routes()
    }

    /// The least that `measure` gives for the conversation's account and for its route's.
    fn least(&self, measure: impl Fn(&Account) -> f64) -> f64 {
        let routes = self.setting.route.as_ref().map(|route| measure(&route.lock().account));
        measure(&self.account).min(routes.unwrap_or(f64::INFINITY))
    }
}
