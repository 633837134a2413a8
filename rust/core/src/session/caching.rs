//! Places cache breakpoints. They are laid over the view as it is sent, and are no edits.

use super::Session;
use crate::cache::{
    Caching, EXPLICIT_LIFETIME, MOST_BREAKPOINTS, Marks, Place, Prompt, SHORT_LIFETIME,
};
use crate::change::Change;
use crate::edits::Hash;
use crate::edits::working_set::Hold;
use crate::error::Result;
use crate::formats::{Breakpoints, Style};
use crate::json::Patch;
use crate::ledger::{Holds, Kind, Traits};
use crate::message::Role;
use crate::source::{Request, Source};

/// Where a message cannot take a breakpoint, one of this many before it may.
const REACH: usize = 3;
const FEW_TOKENS: u32 = 500;

impl<S: Source> Session<S> {
    fn style(&self) -> Option<&'static dyn Breakpoints> {
        self.format().breakpoints(self.marker_style)
    }

    /// Whether the provider puts a breakpoint at the end itself.
    fn has_implicit_end(&self) -> bool {
        self.marker_style == Style::Explicit && self.preamble.caches_by_default
    }

    /// Whether the breakpoint on the view's message at `at` came back in an adopted request.
    fn is_our_breakpoint(&self, at: usize) -> bool {
        self.view.origin(at).is_some_and(|origin| {
            let identity = Hash(self.history.ledger.rows()[origin].identity);
            self.decisions.breakpoints.marked.contains(&identity)
        })
    }

    /// The positions in the view that have a breakpoint of the caller's, or else of ours.
    pub(super) fn marked(&self, ours: bool) -> impl DoubleEndedIterator<Item = usize> {
        let all = self.ledger().cached().iter().map(|&at| at as usize);
        all.filter(move |&at| self.is_our_breakpoint(at) == ours)
    }

    /// Whether the last request had breakpoints of ours on its messages.
    pub fn has_breakpoints(&self) -> bool {
        !self.decisions.breakpoints.marked.is_empty()
    }

    /// The lifetime for which the caller has the history cached. A system prompt's says nothing.
    pub(super) fn callers_cache_seconds(&self) -> Option<u32> {
        let last = self.marked(false).next_back().filter(|&at| at >= self.ledger().head());
        self.preamble.breakpoints.trailing.or(last.map(|at| self.ledger().rows()[at].cache_seconds))
    }

    pub(super) fn longest_breakpoint(&self) -> u32 {
        let is_free = self.preamble.breakpoints.leading.len() < MOST_BREAKPOINTS;
        self.lifetime_at(self.ledger().head(), if is_free { u32::MAX } else { 0 })
    }

    /// The breakpoints that we leave standing, in order, if the last request had room for them.
    pub(super) fn standing(&self) -> impl Iterator<Item = usize> {
        let placed = &self.decisions.breakpoints;
        let is_marked = |at: usize| {
            self.ledger()
                .rows()
                .get(at)
                .is_some_and(|row| placed.marked.contains(&Hash(row.identity)))
        };
        placed.standing().filter(move |at| (at.saturating_sub(REACH + 1)..=*at).any(is_marked))
    }

    /// How many messages a standing breakpoint keeps cached through an edit to the one at `at`.
    pub(super) fn cached_before(&self, at: usize) -> usize {
        let standing = self.marked(false).chain(self.standing());
        standing.filter(|&marked| marked < at).max().map_or(0, |marked| marked + 1)
    }

    /// After an edit: keeps the standing breakpoint that is still cached, and adds one where the next
    /// batch will begin, so that all before it can stay cached.
    fn stand_behind_stubs(&mut self, is_warm: bool) -> Result<()> {
        let first_edited = self.edited_from.map_or(0, |at| self.view.find(at));
        let kept = self.standing().filter(|&at| is_warm && at < first_edited).last();
        let mut results = self.ledger().slots(Kind::Result).iter();
        let last_stub = results.rfind(|slot| slot.traits.contains(Traits::CLEARED)).copied();
        let mut new = None;
        if let Some(stub) = last_stub.filter(|_| !self.decisions.cleared_by_server) {
            self.take_notes()?;
            let open = self.candidates(1.0).into_iter().filter(|each| each.hold != Hold::OnlyCopy);
            let next = open.map(|each| each.slot.message as usize).filter(|&at| Some(at) > kept);
            new = next.min().map_or(Some(stub.message as usize), |at| at.checked_sub(1));
        }
        let placed = &mut self.decide().breakpoints;
        (placed.after_earlier_stubs, placed.after_stubs) = (kept, new.filter(|_| new > kept));
        Ok(())
    }

    /// The positions at which a breakpoint would pay, best first. The preamble saves least.
    fn wanted(&self, marks: Marks) -> Vec<usize> {
        let len = self.ledger().len();
        // One past the last would write what nobody has chosen to.
        let end = marks
            .seconds
            .map(|_| marks.furthest)
            .or(self.callers_mark())
            .map_or(0, Place::messages);
        let end = if self.has_implicit_end() { len } else { end };
        let behind_stubs = self.decisions.breakpoints.standing().filter(|&at| at < end);
        let chosen = marks.places().filter_map(|place| place.messages().checked_sub(1));
        // A tool loop may have no text to put one behind, but for the words that began it.
        let needs_text = self.marker_style == Style::AfterText;
        let turn = Some(self.ledger().turn_start()).filter(|&at| needs_text && at < end);
        let mut wanted: Vec<usize> = chosen.chain(behind_stubs).chain(turn).collect();
        wanted.sort_by_key(|&at| at < self.ledger().head());
        wanted
    }

    /// Changes to the request's tools or system prompt. `taken` slots are ours already.
    pub(super) fn place_outside(
        &self,
        request: &impl Request,
        marks: Marks,
        taken: usize,
    ) -> Result<Vec<Patch>> {
        let place = marks.places().find(|place| place.messages() == 0);
        let style = self.style().filter(|_| self.preamble.cache_seconds.is_none());
        let (Some(place), Some(style), Some(seconds)) = (place, style, marks.seconds) else {
            return Ok(Vec::new());
        };
        if taken >= self.free_slots(style)? {
            return Ok(Vec::new());
        }
        // One field at a time, since the tools take long to read.
        for &key in style.outside_keys().iter().skip((place == Place::TOOLS).into()) {
            let patches =
                request.fields(&[key], |given| Ok(style.place_outside(given, seconds)))?;
            if !patches.is_empty() {
                return Ok(patches);
            }
        }
        Ok(Vec::new())
    }

    /// Changes to lay over the view's messages, by position, and the slots that they take.
    pub(super) fn place_breakpoints(
        &mut self,
        caching: Caching,
    ) -> Result<(Vec<(usize, Change)>, usize)> {
        let Some(style) = self.style() else { return Ok(Default::default()) };
        let callers = self.callers_cache_seconds();
        let (ends_history, len) = (callers.is_none(), self.ledger().len());
        if self.decisions.breakpoints.ends_history != ends_history {
            let placed = &mut self.decide().breakpoints;
            placed.ends_history = ends_history;
            // A caller who begins to place its own may put it where ours was.
            placed.marked.retain(|_| ends_history);
        }
        if caching.follows_edit {
            self.stand_behind_stubs(caching.is_warm)?;
        }
        let mut wanted = self.wanted(caching.marks);
        let implicit = self.has_implicit_end().then_some(EXPLICIT_LIFETIME);
        let seconds =
            callers.or(caching.marks.seconds).or(implicit).filter(|_| caching.marks.is_allowed);
        wanted.retain(|_| seconds.is_some());
        let seconds = seconds.unwrap_or(SHORT_LIFETIME);
        wanted.retain(|&at| at < len);
        let returned: Vec<usize> = self.marked(true).collect();
        if wanted.is_empty() && !self.has_breakpoints() {
            return Ok(Default::default());
        }

        let (rows, free) = (self.ledger().rows(), self.free_slots(style)?);
        let (mut placed, mut unmoved) = (Vec::<(usize, Change)>::new(), Vec::new());
        for end in wanted {
            let end = end - usize::from(self.is_better_left(end, style)?);
            for at in (end.saturating_sub(REACH)..=end).rev() {
                let is_callers = rows[at].cache_seconds > 0 && !returned.contains(&at);
                if placed.len() >= free || is_callers || placed.iter().any(|own| own.0 == at) {
                    break;
                } else if (rows[at].role == Role::System && at >= self.ledger().head())
                    || self.ledger().serves_program(at)
                {
                    continue;
                }
                let seconds = self.lifetime_at(at, seconds);
                let patches = self.read_sent(at, |raw| Ok(style.place(raw, seconds)))?;
                if let Some(change) = Change::of(patches) {
                    placed.push((at, change));
                    unmoved.extend((rows[at].cache_seconds == seconds).then_some(at));
                    break;
                }
            }
        }

        let taken = placed.len();
        // A caller who adopted once and then appends goes on sending those that we remove.
        let own = |&at: &usize| Some(self.history.ledger.rows()[self.view.origin(at)?].identity);
        let marked = placed.iter().map(|(at, _)| rows[*at].identity);
        let mut marked: Vec<Hash> =
            marked.chain(returned.iter().filter_map(own)).map(Hash).collect();
        marked.sort_unstable();
        marked.dedup();
        for at in returned {
            if placed.iter().all(|own| own.0 != at) {
                let patches = self.read_sent(at, |raw| Ok(style.remove(raw)))?;
                placed.extend(Change::of(patches).map(|change| (at, change)));
            }
        }
        self.decide().breakpoints.marked = marked;
        placed.retain(|own| !unmoved.contains(&own.0));
        placed.sort_unstable_by_key(|own| own.0);
        Ok((placed, taken))
    }

    /// Whether the message at `at` is a few words that a breakpoint would turn into blocks, while
    /// the one before it takes one as it is. The user's own message is worth that little.
    fn is_better_left(&self, at: usize, style: &dyn Breakpoints) -> Result<bool> {
        let row = &self.ledger().rows()[at];
        let reshapes = |at| {
            self.read_sent(at, |raw| {
                let patches = style.place(raw, SHORT_LIFETIME);
                Ok(patches.first().map(|patch| raw.at(&patch.path).text().is_some()))
            })
        };
        Ok(at > 0
            && row.role == Role::User
            && row.tokens < FEW_TOKENS
            && !row.holds.contains(Holds::RESULT)
            && reshapes(at)? == Some(true)
            && reshapes(at - 1)? == Some(false))
    }

    fn free_slots(&self, style: &dyn Breakpoints) -> Result<usize> {
        let outside = &self.preamble.breakpoints;
        let mut used = outside.leading.len() + usize::from(outside.trailing.is_some());
        for at in self.marked(false).take(MOST_BREAKPOINTS) {
            used += self.read_sent(at, |raw| Ok(style.count(raw)))?;
        }
        Ok(style.slots().saturating_sub(used))
    }

    /// A longer lifetime must not follow a shorter one.
    fn lifetime_at(&self, at: usize, wanted: u32) -> u32 {
        let lifetime = |at: usize| self.ledger().rows()[at].cache_seconds;
        let earlier = self.marked(false).take_while(|&own| own < at).map(lifetime);
        let later = self.marked(false).find(|&own| own > at).map_or(wanted, lifetime);
        earlier.chain(self.preamble.breakpoints.leading.iter().copied()).fold(later, u32::min)
    }
}
