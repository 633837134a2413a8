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

/// Changes to lay over the view's messages, by position.
type OnMessages = Vec<(usize, Change)>;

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

    /// Whether the breakpoint on the system prompt or tools came back in an adopted request.
    pub(super) fn is_ours_outside(&self) -> bool {
        self.decisions.breakpoints.outside
            && self.preamble.breakpoints.leading.len() == 1
            && (!self.has_breakpoints() || self.marked(true).next().is_some())
    }

    /// The lifetimes of the caller's breakpoints on the system prompt and tools.
    pub(super) fn callers_leading(&self) -> &[u32] {
        if self.is_ours_outside() { &[] } else { &self.preamble.breakpoints.leading }
    }

    /// The lifetime for which the caller has the history cached. A system prompt's says nothing.
    pub(super) fn callers_cache_seconds(&self) -> Option<u32> {
        let last = self.marked(false).next_back().filter(|&at| at >= self.ledger().head());
        self.preamble.breakpoints.trailing.or(last.map(|at| self.ledger().rows()[at].cache_seconds))
    }

    pub(super) fn longest_breakpoint(&self) -> u32 {
        let is_free = self.callers_leading().len() < MOST_BREAKPOINTS;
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

    /// The changes to the messages, and those to the system prompt or tools.
    pub(super) fn place_breakpoints(
        &mut self,
        request: &impl Request,
        caching: Caching,
    ) -> Result<(OnMessages, Vec<Patch>)> {
        let Some(style) = self.style() else { return Ok(Default::default()) };
        let is_returned = self.is_ours_outside();
        let is_free = is_returned || self.preamble.cache_seconds.is_none();
        let place = caching.marks.places().find(|place| is_free && place.messages() == 0);
        let slots = place.map_or(Ok(0), |_| self.free_slots(style))?;
        let (placed, taken) = self.place_on_messages(style, caching)?;

        let seconds = caching.marks.seconds.filter(|_| taken < slots);
        let mut outside = Vec::new();
        // One field at a time, since the tools take long to read.
        for &key in style.outside_keys() {
            let is_for_tools = place == Some(Place::TOOLS) && key == style.outside_keys()[0];
            let seconds = seconds.filter(|_| outside.is_empty() && !is_for_tools);
            if seconds.is_some() || is_returned {
                let patches =
                    request.fields(&[key], |own| Ok(style.place_outside(own, seconds)))?;
                outside.extend(patches);
            }
        }
        if self.decisions.breakpoints.outside == outside.is_empty() {
            self.decide().breakpoints.outside = !outside.is_empty();
        }
        Ok((placed, outside))
    }

    /// Also gives the slots that they take.
    fn place_on_messages(
        &mut self,
        style: &dyn Breakpoints,
        caching: Caching,
    ) -> Result<(OnMessages, usize)> {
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
        let trailing = self.preamble.breakpoints.trailing;
        let mut used = self.callers_leading().len() + usize::from(trailing.is_some());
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
        earlier.chain(self.callers_leading().iter().copied()).fold(later, u32::min)
    }
}
