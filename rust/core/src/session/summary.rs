//! Plans a compaction, and commits a summary if the plan still holds.

use std::sync::Arc;

use bumpalo::Bump;
use serde_json::Value;

use super::{Outcome, Session, Shown, Touched};
use crate::digest::Digest;
use crate::edits::{Hash, Summary};
use crate::error::{Error, Result};
use crate::json::Json;
use crate::ledger::{Cut, CutRules, Holds, Kind, Opening};
use crate::marker::{self, Ref};
use crate::message::Role;
use crate::source::Source;

/// Which messages of the view a summary is to replace.
pub struct PlannedCut {
    pub(super) cut: Cut,
    /// Of the messages in the cut's range; with the positions, it names this piece of work.
    pub identity: u64,
    /// What a summary with no text would save.
    pub gain: i64,
    pub tail_tokens: u64,
    /// Where the range begins: after the leading system messages.
    pub start: usize,
    /// A hash of the system prompt and tools.
    pub prompt: u64,
    /// Where the request before this one ended, which the provider has cached, or else the cut.
    pub(super) cached_end: usize,
    /// The part of the tail that lies before there.
    pub cached_tail_tokens: u64,
}

/// Who made a summary's messages.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Writer {
    Window,
    Provider { has_facts: bool },
}

impl<S: Source> Session<S> {
    /// `most_tokens` bounds what is kept word for word. `spare_tokens` is the room for exempt
    /// results, and the part of it that the working set may fill up.
    pub(super) fn plan_cut(
        &mut self,
        tail_tokens: u64,
        most_tokens: u64,
        spare_tokens: (u64, u64),
    ) -> Result<Option<PlannedCut>> {
        let wanted = self.worth_keeping(spare_tokens)?;
        let mut frame = 0;
        for own in
            [self.summary_message(""), self.format().assistant_message(marker::ASSISTANT_BRIDGE)]
        {
            frame += self.reader.read(Json::from_value(&own, &Bump::new()))?.row.tokens;
        }
        let opening = match (self.format().facts().turn_opens_with_reasoning, self.binds_reasoning)
        {
            (false, _) => Opening::NotNeeded,
            (true, false) => Opening::First,
            (true, true) => Opening::Nearest,
        };
        let ledger = self.ledger();
        let rules = CutRules {
            tail_tokens,
            most_tokens,
            opening,
            opens_with_request: self.opens_with_request(),
            wanted: &wanted,
            pins: &self.decisions.pins,
            preamble: &self.preamble,
        };
        let Some(cut) = ledger.plan_cut(&rules) else { return Ok(None) };
        let cached_end = (cut.range.end..=ledger.seen_end())
            .rfind(|&at| ledger.begins_unit(at))
            .unwrap_or(cut.range.end);
        Ok(Some(PlannedCut {
            identity: ledger.identity(cut.range.clone()),
            gain: cut.removed_tokens as i64 - i64::from(frame),
            tail_tokens: ledger.tokens_in(cut.range.end..ledger.len(), rules.preamble),
            start: cut.range.start,
            prompt: self.prompt().0,
            cached_end,
            cached_tail_tokens: ledger.tokens_in(cut.range.end..cached_end, rules.preamble),
            cut,
        }))
    }

    /// Our own summary has a request behind it. With none, the user wrote what looks like one.
    fn opens_with_request(&self) -> bool {
        let rows = self.ledger().rows();
        let first = rows.iter().position(|row| row.role == Role::User);
        self.ledger().last_holding(Holds::REQUEST).is_none()
            && first.is_some_and(|at| {
                rows[at].holds.contains(Holds::SUMMARY) && self.view.origin(at).is_some()
            })
    }

    /// Messages may have arrived since the plan; any other change makes it stale.
    fn still_holds(&self, PlannedCut { cut, identity, .. }: &PlannedCut) -> bool {
        let ledger = self.ledger();
        cut.range.end < ledger.len()
            && ledger.identity(cut.range.clone()) == *identity
            && ledger.begins_unit(cut.range.end)
            && ledger
                .last_holding(Holds::REQUEST)
                .is_none_or(|at| at >= cut.range.end || cut.kept.contains(&at))
    }

    /// A digest of what `planned` removes, or without it of the whole conversation.
    /// Given the `story` that a model wrote, it is that and then only the facts.
    pub fn digest(
        &self,
        planned: Option<&PlannedCut>,
        budget: usize,
        focus: &str,
        story: Option<&str>,
    ) -> Result<String> {
        let digest = self.read_for_digest(planned.map(|planned| &planned.cut))?;
        self.reader.with_meter(|meter| match story {
            Some(story) => digest.append_to(story, budget, focus, meter.count),
            None => digest.write(budget, focus, meter.count),
        })
    }

    /// It reads nothing outside the cut, because the summary outlives any change there.
    fn read_for_digest(&self, cut: Option<&Cut>) -> Result<Digest<'_>> {
        let (format, ledger) = (self.format(), self.ledger());
        let (mut digest, mut recall) =
            (Digest::new(&self.clearable.declarations), self.history.recaller(format));
        let range = cut.map_or(ledger.head()..ledger.len(), |cut| cut.range.clone());
        let is_exempt = self.exemption();
        for at in range.start.max(ledger.first_read())..range.end.min(ledger.len()) {
            self.parse_sent(at, |message| {
                if cut.is_some_and(|cut| cut.kept.binary_search(&at).is_ok()) {
                    digest.add_staying(message);
                } else {
                    let exempt =
                        ledger.slots_in(Kind::Result, at..at + 1).iter().filter(|s| is_exempt(s));
                    let exempt: Vec<Ref> = exempt.map(|slot| slot.reference).collect();
                    digest.add(message, &exempt, &mut recall);
                }
            })?;
        }
        Ok(digest)
    }

    /// Puts `text` in place of what `planned` removes. `None` if the plan is stale.
    pub fn summarise(
        &mut self,
        planned: &PlannedCut,
        text: &str,
        shown: Shown,
    ) -> Result<Option<Outcome>> {
        let message = self.summary_message(text);
        self.still_holds(planned)
            .then(|| self.commit(&planned.cut, vec![message], Writer::Window, shown))
            .transpose()
    }

    /// The same for the messages that a provider wrote from everything before the cut. A last item
    /// that is text is our facts, to be sent behind them.
    pub fn adopt_summary(
        &mut self,
        planned: &PlannedCut,
        given: Json,
        shown: Shown,
    ) -> Result<Option<Outcome>> {
        if !self.still_holds(planned) {
            return Ok(None);
        }
        let (given, facts) = match given.items() {
            [given @ .., Json::Text(facts)] => (given, *facts),
            given => (given, ""),
        };
        let (mut messages, mut is_signed, mut last) = (Vec::new(), true, None);
        let mut echoed = None;
        for (at, &message) in given.iter().enumerate() {
            let row = self.reader.read(message).map_err(|e| e.in_item(at).in_key("summary"))?.row;
            is_signed &= !row.holds.contains(Holds::HIDES_EARLIER);
            // It may repeat the leading system messages, which are sent anyway, and our last facts.
            let ledger = &self.history.ledger;
            let is_ours = row.role == Role::User && row.holds.contains(Holds::SUMMARY);
            let is_repeat =
                ledger.rows()[..ledger.head()].iter().any(|own| own.identity == row.identity);
            let is_needless = is_repeat || row.holds.contains(Holds::BRIDGE) || is_ours;
            echoed = echoed.or(is_ours.then_some(message));
            // The live request is both echoed and kept, so each round would add a copy of it.
            if !is_needless
                && (last.replace(row.identity) != Some(row.identity) || row.role != Role::User)
            {
                messages.push(message.to_value());
            }
        }
        if messages.is_empty() && echoed.is_none() {
            return Err(Error::malformed("is empty").in_key("summary"));
        }
        // A signed block vouches for the reasoning in the tail, unless something comes between.
        let (cut, ledger) = (&planned.cut, self.ledger());
        let is_replaced = |&at: &usize| ledger.rows()[at].holds.contains(Holds::SUMMARY);
        let vouches = is_signed
            && self.binds_reasoning
            && cut.kept.iter().all(is_replaced)
            && ledger.reasons_from(cut.range.end);
        // With no room for new facts the last ones stay, in the place where they are read as ours.
        let facts = (!facts.is_empty()).then(|| self.summary_message(facts));
        let facts = facts.filter(|_| !vouches).or_else(|| echoed.map(Json::to_value));
        let has_facts = facts.is_some();
        messages.extend(facts);
        self.commit(cut, messages, Writer::Provider { has_facts }, shown).map(Some)
    }

    fn summary_message(&self, text: &str) -> Value {
        self.format().user_message(&marker::summary(text))
    }

    fn commit(
        &mut self,
        cut: &Cut,
        mut messages: Vec<Value>,
        writer: Writer,
        shown: Shown,
    ) -> Result<Outcome> {
        let (by_provider, is_alone) =
            (writer != Writer::Window, writer == Writer::Provider { has_facts: false });
        let (ledger, history) = (self.ledger(), &self.history.ledger);
        let earlier = self.decisions.summary.as_ref();
        let tail = (cut.range.end..ledger.len()).find_map(|at| self.view.origin(at));
        let range = history.head()
            ..tail.unwrap_or(history.len()).max(earlier.map_or(0, |summary| summary.range.end));

        let is_replaced =
            |at: &usize| by_provider && ledger.rows()[*at].holds.contains(Holds::SUMMARY);
        let (leading, others): (Vec<usize>, _) =
            cut.kept.iter().partition(|at| cut.leading.contains(at));
        let copy = |at| self.read_sent(at, |raw| Ok(raw.to_value()));
        if !by_provider {
            messages.splice(0..0, leading.iter().map(|&at| copy(at)).collect::<Result<Vec<_>>>()?);
        }
        let mut kept: Vec<usize> = history.last_holding(Holds::REQUEST).into_iter().collect();
        for at in (0..cut.range.start)
            .chain(others.into_iter().filter(|at| !is_replaced(at)))
            .chain(cut.range.end..ledger.len())
        {
            match self.view.origin(at) {
                Some(origin) => kept.push(origin),
                // The view makes its bridges anew.
                None if ledger.rows()[at].holds.contains(Holds::BRIDGE) => {}
                None => messages.push(copy(at)?),
            }
        }
        kept.retain(|at| range.contains(at));
        kept.sort_unstable();
        kept.dedup();

        let follows_directly = is_alone
            && kept.is_empty()
            && ledger.rows()[cut.range.end - 1].role != ledger.rows()[cut.range.end].role;
        let start = range.start;
        // A provider needs no alternation around its own summary, only its system messages in place.
        let bridged = !is_alone || kept.iter().any(|&at| history.rows()[at].role == Role::System);
        let identity = Hash(history.identity(range.clone()));
        let summary =
            Summary { range, identity, kept, messages, basis: self.basis(shown), bridged };
        Arc::make_mut(&mut self.decisions).summarise(summary, &self.history.ledger);
        self.view.rewind(0);
        self.refresh()?;
        // A block that the provider signed vouches for the thinking in a tail right behind it.
        let is_signed = by_provider
            && !self.ledger().rows().iter().any(|row| row.holds.contains(Holds::HIDES_EARLIER));
        if !(is_signed && follows_directly) {
            self.note_edit(start);
        }
        self.conclude(Touched::default())
    }
}
