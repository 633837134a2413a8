//! Chooses where markers go, and for how long: on what is likely to come again.

use serde::{Deserialize, Serialize};

use super::route::Traffic;
use super::unmanaged::SIZE_MARGIN;
use super::{Cache, Change, EXPLICIT_LIFETIME, LONG_LIFETIME, Prompt, SHORT_LIFETIME};
use crate::session::Status;

/// Prefixes are compared within this many places of either end of a request.
const NEAR: usize = 16;
/// The latest requests that are judged by. A short write pays if one in about four is read.
const JUDGED: usize = 4;
/// A shorter pause is the agent at work.
const WORKING_SECONDS: f64 = 60.0;

/// The end of a prefix: of the tools, of the system prompt, or of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place(u32);

impl Place {
    pub const TOOLS: Self = Self(0);
    pub const SYSTEM: Self = Self(1);

    pub fn after(messages: usize) -> Self {
        Self(messages as u32 + 1)
    }

    pub fn messages(self) -> usize {
        self.0.saturating_sub(1) as usize
    }
}

/// The markers that are ours to place, where the caller has none on the history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Marks {
    /// Markers may be placed at all, if only behind the stubs.
    pub is_allowed: bool,
    /// `None` if none is worth its price.
    pub seconds: Option<u32>,
    pub furthest: Place,
    /// Shorter prefixes that are cached already, or likelier to come again.
    pub earlier: [Option<Place>; 2],
}

impl Marks {
    /// Best first.
    pub fn places(self) -> impl Iterator<Item = Place> {
        self.seconds.map(|_| self.furthest).into_iter().chain(self.earlier.into_iter().flatten())
    }
}

/// What the policy wants of one request's breakpoints.
#[derive(Clone, Copy)]
pub struct Caching {
    pub marks: Marks,
    /// Results were cleared or summarised for this request.
    pub follows_edit: bool,
    /// What the last request cached has not expired.
    pub is_warm: bool,
}

/// How this conversation's requests have followed each other.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Habits {
    /// The seconds before each of the latest, and whether it extended the one before; newest first.
    pauses: Vec<(u32, bool)>,
    /// How much less the hour's lifetime would have cost than five minutes', in tokens.
    hour_advantage: i64,
    /// If the last request extended no other: short hashes of its prefixes, its end, and how far it
    /// was like the one before.
    opening: Option<(Vec<u32>, Place, Option<Place>)>,
}

/// A prefix that is worth caching.
#[derive(Clone, Copy)]
pub(super) struct Wish {
    pub place: Place,
    /// Whether five minutes would pay, and whether an hour would pay better.
    pub short: bool,
    pub long: bool,
}

impl Wish {
    /// `waits` are the seconds after which it came again, or `None` where it did not.
    fn judged(place: Place, waits: impl Iterator<Item = Option<u32>> + Clone) -> Self {
        let within = |most| waits.clone().flatten().filter(|&wait| wait <= most).count();
        let (short, long) = (within(SHORT_LIFETIME), within(LONG_LIFETIME));
        Self { place, short: short > 0, long: 2 * long > waits.count() }
    }

    /// For a prefix that came again each time. One long wait may be chance.
    fn of_shared(place: Place, waits: impl Iterator<Item = u32> + Clone) -> Self {
        let wish = Self::judged(place, waits.clone().map(Some));
        let needs_hour = |wait: &u32| (SHORT_LIFETIME + 1..=LONG_LIFETIME).contains(wait);
        Self { long: wish.long && waits.filter(needs_hour).count() > 1, ..wish }
    }
}

/// What the choice of markers has to go by.
pub(super) struct Occasion<'a, P> {
    pub prompt: &'a P,
    pub status: &'a Status,
    pub now_ms: i64,
    /// The provider's tokens for each local one.
    pub scale: f64,
    /// What edits have left of the cache, in the provider's tokens.
    pub kept: f64,
    /// The host can mark only the end of the history.
    pub only_end: bool,
}

impl<P: Prompt> Occasion<'_, P> {
    pub fn tokens_to(&self, place: Place) -> f64 {
        self.prompt.tokens_to(place) as f64 * self.scale
    }

    /// The furthest place up to `wanted` that holds at most so many tokens.
    pub fn furthest_within(&self, wanted: Place, tokens: f64) -> Option<Place> {
        let is_within = |place| self.tokens_to(Place(place)) <= tokens;
        let (mut low, mut high) = (if is_within(wanted.0) { wanted.0 } else { 0 }, wanted.0);
        while low < high {
            let middle = (low + high).div_ceil(2);
            (low, high) = if is_within(middle) { (middle, high) } else { (low, middle - 1) };
        }
        is_within(low).then_some(Place(low))
    }

    fn kinds(&self) -> [u64; 2] {
        [self.prompt.preamble_end(), Place::TOOLS].map(|place| self.prompt.hash_to(place))
    }
}

impl Cache {
    pub(super) fn may_mark(&self, status: &Status, now_ms: i64) -> bool {
        let routes = self.setting.route.as_ref().map_or(0, |route| route.lock().barred_until_ms);
        let barred_until_ms = routes.max(self.shown.barred_until_ms);
        let is_barred = barred_until_ms != 0 && now_ms < barred_until_ms;
        self.setting.places_markers && !status.history_on_server && !is_barred
    }

    /// The longest lifetime that a marker on the history may ask for.
    pub(super) fn longest(&self, status: &Status) -> u32 {
        self.setting.prices.longest.min(status.longest_breakpoint)
    }

    /// The markers, and the tokens that they are due to read. `unaided` are read without any.
    pub(super) fn choose_marks<P: Prompt>(
        &mut self,
        now: &Occasion<P>,
        unaided: f64,
    ) -> (Marks, f64) {
        let (status, prices) = (now.status, self.setting.prices.clone());
        let none = Marks { is_allowed: self.may_mark(status, now.now_ms), ..Marks::default() };
        let is_cached = status.callers_cache_seconds.is_some() || self.is_marked_upstream();
        let is_free = prices.takes_breakpoints && status.caches_by_default && !now.only_end;
        if !none.is_allowed || is_cached || !(self.longest(status) > 0 || is_free) {
            return (none, 0.0);
        }
        let route = self.setting.route.clone();
        let mut traffic = route.as_ref().map(|route| route.lock());
        let (wishes, due) = self.wishes(now, traffic.as_deref_mut());
        if is_free {
            // The provider writes the whole prompt anyway, so a breakpoint inside it is no bet.
            let is_worth = |&place: &Place| {
                Some(place) > now.prompt.callers_mark().max(Some(Place::SYSTEM))
                    && place < now.prompt.end()
                    && now.tokens_to(place) >= (prices.smallest as f64).max(unaided * SIZE_MARGIN)
            };
            drop(traffic);
            let marks = Marks {
                earlier: [wishes[1].map(|wish| wish.place).filter(is_worth), None],
                ..none
            };
            self.tell_route(now, marks, EXPLICIT_LIFETIME);
            return (marks, due);
        }
        let mut doubts = [Some(&mut self.shown.doubt), None];
        doubts[1] = traffic.as_mut().map(|traffic| &mut traffic.kinds.entry(now.kinds()[1]).doubt);
        let (mut rests, mut trusted) = (false, due);
        for doubt in doubts.into_iter().flatten() {
            rests |= doubt.rests();
            trusted *= f64::from(doubt.trusts_reads());
        }
        drop(traffic);

        let granted = if rests { [None; 2] } else { self.grant(now, wishes, trusted) };
        let [Some((furthest, seconds)), shared] = granted else { return (none, 0.0) };
        // Inside what is cached anyway a marker is free, and a preamble outlasts most histories.
        let preamble = Some(now.prompt.preamble_end())
            .filter(|&at| status.cache_seconds.is_none() && self.is_cached_at(now, at));
        let shared = shared.map(|(place, _)| place).max(preamble);
        let last = self.last.map(|last| last.marks).filter(|marks| marks.seconds.is_some());
        let fallback = match self.habits.opening {
            // A host that ends each request with a note drops it from the next.
            Some(_) if self.last.is_some() && furthest == now.prompt.end() => {
                now.prompt.last_reply()
            }
            _ => last
                .map(|marks| marks.furthest)
                .filter(|&at| due > 0.0 && !now.prompt.looks_back_to(at, furthest)),
        };
        let earlier =
            [fallback, shared].map(|place| place.filter(|&at| at < furthest && !now.only_end));
        let marks = Marks { seconds: Some(seconds), furthest, earlier, ..none };
        self.tell_route(now, marks, seconds);
        (marks, due.min(now.tokens_to(furthest)))
    }

    /// Other conversations may read what an opening caches.
    fn tell_route<P: Prompt>(&self, now: &Occasion<P>, marks: Marks, seconds: u32) {
        if let (Some(route), Some(_)) = (&self.setting.route, &self.habits.opening) {
            let until_ms = now.now_ms.saturating_add(i64::from(seconds) * 1000);
            for place in marks.places() {
                route.lock().prefixes.entry(now.prompt.hash_to(place)).cached_until_ms = until_ms;
            }
        }
    }

    /// What to cache, furthest first, and the tokens that earlier markers of ours hold.
    fn wishes<P: Prompt>(
        &mut self,
        now: &Occasion<P>,
        mut traffic: Option<&mut Traffic>,
    ) -> ([Option<Wish>; 2], f64) {
        let extends = self.last.is_some()
            && match self.arrival.change {
                Change::Nothing => true,
                Change::Preamble => self.shown.past_preamble.is_some_and(|share| share > 50),
                Change::SystemBlock => self.shown.past_block.is_some_and(|share| share > 50),
                Change::History => false,
            };
        self.note_pause(now, extends);
        let (habits, end) = (&self.habits, now.prompt.end());
        let waits = habits.pauses.iter().map(|&(seconds, extended)| extended.then_some(seconds));
        let judged = Wish::judged(end, waits);
        // A change tells more of the next request than a long pause does.
        let tries = if habits.pauses.iter().all(|pause| pause.1) { JUDGED - 1 } else { JUDGED - 2 };
        let short = judged.short || habits.pauses.len() < tries;
        let whole = Wish { short, long: judged.long && habits.hour_advantage > 0, ..judged };
        let is_warm = |last: &super::Last| {
            last.marks.seconds.is_some_and(|seconds| last.idle(now.now_ms) <= seconds.into())
        };
        let last = self.last.filter(is_warm);
        let held = last.map_or(0.0, |last| now.kept.min(last.cached.into()));
        if extends {
            if let (Some(_), Some(traffic)) = (self.habits.opening.take(), traffic) {
                now.kinds().into_iter().for_each(|kind| traffic.kinds.entry(kind).go_on());
            }
            return ([Some(whole), None], held);
        }

        // A lone question is rarely sent again.
        let mut may_go_on = now.status.has_tools || now.status.has_reply;
        if let Some(traffic) = traffic.as_deref_mut() {
            let tendencies = now.kinds().map(|kind| {
                let kind = traffic.kinds.entry(kind);
                let tendency = kind.tends_to_go_on();
                kind.open();
                tendency
            });
            may_go_on &= tendencies[0].or(tendencies[1]).unwrap_or(true);
        }
        let (own, same_to) = self.shared_with_last(now);
        let held =
            if last.is_some_and(|last| Some(last.marks.furthest) <= same_to) { held } else { 0.0 };
        let (others, others_hold) = traffic.map_or((None, 0.0), |all| shared_on_route(now, all));
        let shared = others.into_iter().chain(own).max_by_key(|wish| wish.place);
        ([may_go_on.then_some(whole), shared], held.max(others_hold))
    }

    fn note_pause<P: Prompt>(&mut self, now: &Occasion<P>, extends: bool) {
        let (Some(last), prices, habits) = (self.last, &self.setting.prices, &mut self.habits)
        else {
            return;
        };
        let (pause, tokens) = (last.idle(now.now_ms), now.tokens_to(now.prompt.end()));
        habits.pauses.truncate(JUDGED - 1);
        habits.pauses.insert(0, (pause.ceil() as u32, extends));
        let is_served = extends && pause <= prices.longest.into();
        let old = if is_served { tokens.min(last.tokens.into()) } else { 0.0 };
        let mut gain = (tokens - old) * (prices.write - prices.write_long);
        if pause > WORKING_SECONDS {
            // A wait that the short cache only just outlasted is a sign of longer ones to come.
            let chance = (pause / f64::from(SHORT_LIFETIME)).min(1.0).powi(2);
            gain += old * (prices.write - prices.read) * chance;
        }
        // The bounds let one pause turn a long busy spell around, and a busy spell many pauses.
        let advantage = (habits.hour_advantage as f64 + gain).max(-old / 4.0).min(3.0 * tokens);
        habits.hour_advantage = advantage.round() as i64;
    }

    /// What the next request is likely to keep, if the last one extended no other either; and how
    /// far this one is like the last.
    fn shared_with_last<P: Prompt>(&mut self, now: &Occasion<P>) -> (Option<Wish>, Option<Place>) {
        let (prompt, end) = (now.prompt, now.prompt.end());
        let hashes: Vec<u32> = near_ends(end).map(|place| prompt.hash_to(place) as u32).collect();
        let (known, last_end, last_same_to) = self.habits.opening.take().unwrap_or_default();
        let places = near_ends(end).zip(&hashes).filter(|(_, hash)| known.contains(hash));
        let same_to = places.last().map(|(place, _)| place);
        self.habits.opening = Some((hashes, end, same_to));
        let wish = same_to.map(|same| {
            // A host that rewrites its last few messages keeps all before them next time too.
            let moves_on = last_same_to.is_some_and(|before| before < same) && end > last_end;
            let place = if moves_on { Place(same.0 + (end.0 - last_end.0)).min(end) } else { same };
            Wish::of_shared(place, self.habits.pauses.iter().map(|pause| pause.0))
        });
        (wish, same_to)
    }
}

pub(super) fn near_ends(Place(end): Place) -> impl Iterator<Item = Place> {
    let first = 0..=end.min(NEAR as u32);
    let last = end.saturating_sub(NEAR as u32).max(NEAR as u32) + 1..=end;
    first.chain(last).map(Place)
}

/// The longest prefix that the route has had lately, and the tokens that our markers hold of it.
fn shared_on_route<P: Prompt>(now: &Occasion<P>, traffic: &mut Traffic) -> (Option<Wish>, f64) {
    let (mut best, mut held) = (None, 0.0);
    for place in near_ends(now.prompt.end()) {
        let sighting = traffic.prefixes.entry(now.prompt.hash_to(place));
        if sighting.at_ms.is_some() && now.now_ms <= sighting.cached_until_ms {
            held = now.tokens_to(place);
        }
        sighting.see(now.now_ms);
        let wish = Wish::of_shared(place, sighting.waits.into_iter().flatten().map(u32::from));
        best = sighting.waits[0]
            .is_some_and(|wait| u32::from(wait) <= LONG_LIFETIME)
            .then_some(wish)
            .or(best);
    }
    (best, held)
}
