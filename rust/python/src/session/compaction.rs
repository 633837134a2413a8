//! Plans a compaction, and commits a summary if the plan still holds.

use pyo3::prelude::*;
use serde_json::Value;
use tokenweir_core::digest::Digest;
use tokenweir_core::ledger::{Cut, CutRules, Holds, Opening};
use tokenweir_core::marker;

use super::Session;
use super::view::Origin;
use crate::errors::Fallible;
use crate::objects::Arena;

/// Which messages of the view a summary is to replace.
#[pyclass(frozen, module = "tokenweir._core")]
pub struct PlannedCut {
    pub(super) cut: Cut,
    /// Of the messages in the cut's range; with the positions, it names this piece of work.
    #[pyo3(get)]
    identity: u64,
    #[pyo3(get)]
    removed_tokens: u64,
    #[pyo3(get)]
    tail_tokens: u64,
}

impl Session {
    pub(super) fn plan(
        &self,
        (tail_tokens, most_tokens): (u64, u64),
        binds_thinking: bool,
    ) -> Option<PlannedCut> {
        let opening = match (self.pricing.format.turn_opens_with_reasoning(), binds_thinking) {
            (false, _) => Opening::NotNeeded,
            (true, false) => Opening::First,
            (true, true) => Opening::Nearest,
        };
        let ledger = self.sent_ledger();
        let rules = CutRules {
            tail_tokens,
            most_tokens,
            opening,
            pins: &self.decisions.pins,
            preamble: &self.preamble.priced,
        };
        let cut = ledger.plan_cut(&rules)?;
        Some(PlannedCut {
            identity: ledger.identity(cut.range.clone()),
            removed_tokens: cut.removed_tokens,
            tail_tokens: ledger.tokens_in(cut.range.end..ledger.len(), rules.preamble),
            cut,
        })
    }

    /// Messages may have arrived since the plan; any other change makes it stale.
    pub(super) fn still_holds(&self, PlannedCut { cut, identity, .. }: &PlannedCut) -> bool {
        let ledger = self.sent_ledger();
        cut.range.end < ledger.len()
            && ledger.identity(cut.range.clone()) == *identity
            && ledger.begins_unit(cut.range.end)
            && ledger
                .last_holding(Holds::REQUEST)
                .is_none_or(|at| at >= cut.range.end || cut.kept.contains(&at))
    }

    /// `positions` are in the view.
    pub(super) fn write_digest(
        &self,
        py: Python<'_>,
        positions: impl Iterator<Item = usize>,
        budget: usize,
        focus: &str,
    ) -> Fallible<String> {
        let mut recall = self.history.recaller(py, self.pricing.format);
        let mut digest = Digest::default();
        let first_read = self.sent_ledger().first_read();
        for at in positions.filter(|&at| at >= first_read) {
            let arena = Arena::new();
            let message = self.pricing.format.parse(arena.read(self.view.object(
                py,
                &self.history,
                at,
            ))?)?;
            digest.add(&message, &mut recall);
        }
        Ok(self.pricing.counter.with(py, |count| digest.write(budget, focus, count))?)
    }

    pub(super) fn summary_message(&self, text: &str) -> Value {
        self.pricing.format.user_message(&marker::summary(text))
    }

    /// A provider's summary messages as data, less any that repeat the leading system messages.
    pub(super) fn provider_messages(
        &mut self,
        messages: &[Bound<'_, PyAny>],
    ) -> Fallible<Vec<Value>> {
        let mut values = Vec::new();
        for (at, message) in messages.iter().enumerate() {
            let identity = self
                .pricing
                .read(message)
                .map_err(|f| f.in_item(at).in_key("summary"))?
                .row
                .identity;
            let ledger = &self.history.ledger;
            if ledger.rows()[..ledger.head()].iter().all(|row| row.identity != identity) {
                values.push(Arena::new().read(message)?.to_value());
            }
        }
        Ok(values)
    }

    /// `by_provider` says that the provider wrote `messages` from everything before the cut.
    pub(super) fn commit(
        &mut self,
        py: Python<'_>,
        cut: &Cut,
        mut messages: Vec<Value>,
        by_provider: bool,
    ) -> Fallible<()> {
        let (ledger, history) = (self.sent_ledger(), &self.history.ledger);
        let earlier = self.decisions.summary.as_ref();
        let tail = (cut.range.end..ledger.len()).find_map(|at| self.view.origin(at).position());
        let range = history.head()
            ..tail.unwrap_or(history.len()).max(earlier.map_or(0, |summary| summary.range.end));

        let is_replaced =
            |at: &usize| by_provider && ledger.rows()[*at].holds.contains(Holds::SUMMARY);
        let (leading, others): (Vec<usize>, _) =
            cut.kept.iter().partition(|at| cut.leading.contains(at));
        if !by_provider {
            let copy = |&at| {
                Fallible::Ok(Arena::new().read(self.view.object(py, &self.history, at))?.to_value())
            };
            messages.splice(0..0, leading.iter().map(copy).collect::<Fallible<Vec<_>>>()?);
        }
        let mut kept: Vec<usize> = history.last_holding(Holds::REQUEST).into_iter().collect();
        for at in (0..cut.range.start)
            .chain(others.into_iter().filter(|at| !is_replaced(at)))
            .chain(cut.range.end..ledger.len())
        {
            match self.view.origin(at) {
                Origin::Summary(index) => {
                    messages
                        .extend(earlier.map(|summary| summary.messages[index as usize].clone()));
                }
                origin => kept.extend(origin.position()),
            }
        }
        kept.retain(|at| range.contains(at));
        kept.sort_unstable();
        kept.dedup();

        let follows_directly = kept.is_empty()
            && ledger.rows()[cut.range.end - 1].role != ledger.rows()[cut.range.end].role;
        let start = range.start;
        self.decisions.change().summarise(range, kept, messages, &self.history.ledger);
        self.view.rewind(0);
        self.refresh(py)?;
        // A block that the provider signed vouches for the thinking in a tail right behind it.
        let is_signed = by_provider
            && !self
                .sent_ledger()
                .rows()
                .iter()
                .any(|row| row.holds.contains(Holds::HIDES_EARLIER));
        if !(is_signed && follows_directly) {
            self.note_edit(start);
        }
        Ok(())
    }
}
