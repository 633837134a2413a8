//! Chooses what to clear: reads each result once, and then ranks them without their text.

use foldhash::HashMap;

use super::Session;
use crate::edits::batch::{Aim, Batch};
use crate::edits::notes::{Asked, Note, Notes};
use crate::edits::working_set::{self, Candidate, Hold};
use crate::error::Result;
use crate::ledger::{Kind, Rules, Slot, ToolFilter};
use crate::message::ToolResult;
use crate::purpose::{Declaration, Declarations};
use crate::source::Source;

/// At either end of `thrift`, a result stays in use this many times longer, or shorter.
const IN_USE_RANGE: f32 = 6.0;

/// The policy's fields that decide what may be cleared.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Clearable {
    pub working_set: bool,
    pub thrift: f32,
    pub keep_recent: usize,
    /// `tools`, `exempt_tools` and `only_tools`.
    pub declarations: Declarations,
    /// For a provider that clears: it takes a list of exempt tools, and none of allowed ones.
    pub exempt_tools: Vec<String>,
    pub has_only_tools: bool,
    pub shrink_arguments: bool,
    pub clear_on_server: bool,
}

/// Whether the caller's predicate keeps a result, by its ref.
pub type Verdicts = HashMap<u64, bool>;
/// A result's ref; then its tool, call id, subject, text and tokens.
pub type Question = (u64, (String, String, String, String, u32));

/// The batch that the policy asks for.
#[derive(Clone, Copy, Debug)]
pub struct Goal {
    /// Scales the ages at which results are ripe.
    pub age_scale: f32,
    pub aim: Aim,
}

/// What `clear` would do now.
pub struct Survey {
    pub results: usize,
    pub gain: u64,
    pub tools: Vec<String>,
    pub carry_cost: f64,
    pub edit_cost: f64,
    /// The edit would come before reasoning; and before that of the tool loop that is running.
    pub costs_reasoning: bool,
    pub costs_open_reasoning: bool,
}

impl<S: Source> Session<S> {
    pub fn set_clearable(&mut self, clearable: Clearable) {
        if clearable.declarations != self.clearable.declarations {
            self.reader.notes = Notes::default();
        }
        self.clearable = clearable;
    }

    pub fn survey(&mut self, goal: Goal) -> Result<Survey> {
        self.take_notes()?;
        let (batch, by_server) = self.batch(goal);
        let Batch { chosen, carry_cost, edit_cost } = &batch;
        let first = chosen.first().map_or(usize::MAX, |first| first.slot.message as usize);
        Ok(Survey {
            results: chosen.len(),
            gain: batch.gain(),
            tools: self.reader.tools.names_of(chosen.iter().map(|each| each.slot)),
            carry_cost: *carry_cost,
            edit_cost: *edit_cost,
            costs_reasoning: self.ledger().reasons_from(first) && !by_server,
            costs_open_reasoning: self.loop_reasons_from(first) && !by_server,
        })
    }

    /// Records the predicate's answers, and returns the results that it has yet to be asked about.
    pub fn judge(&mut self, verdicts: Vec<(u64, bool)>) -> Result<Vec<Question>> {
        self.verdicts.extend(verdicts);
        let is_open =
            |slot: &&Slot| slot.gain > 0 && !self.verdicts.contains_key(&slot.reference.into());
        let open: Vec<Slot> =
            self.ledger().slots(Kind::Result).iter().filter(is_open).copied().collect();
        let mut questions = Vec::new();
        self.read_results(&open, |slot, result, asked| {
            let texts = [asked.tool.as_str(), result.id, &asked.intent.subject, &result.readable()];
            let [tool, id, subject, text] = texts.map(str::to_owned);
            questions.push((slot.reference.into(), (tool, id, subject, text, slot.tokens)));
        })?;
        Ok(questions)
    }

    /// Gives every result in the view its note, if the policy has a use for notes.
    pub(super) fn take_notes(&mut self) -> Result<()> {
        self.take_notes_on(|_| true)
    }

    /// Takes notes on so many of the results that lack one, so that a later survey need not.
    pub fn read_ahead(&mut self, results: usize) -> Result<()> {
        self.take_some_notes(results, |_| true)
    }

    pub(super) fn take_notes_on(&mut self, is_wanted: impl Fn(&Slot) -> bool) -> Result<()> {
        self.take_some_notes(usize::MAX, is_wanted)
    }

    fn take_some_notes(&mut self, most: usize, is_wanted: impl Fn(&Slot) -> bool) -> Result<()> {
        if !self.clearable.working_set && self.clearable.declarations.is_empty() {
            return Ok(());
        }
        let ledger = self.view.ledger(&self.history.ledger);
        let new = self.reader.notes.lacking(ledger, is_wanted, most);
        let mut notes = Vec::with_capacity(new.len());
        let declarations = std::mem::take(&mut self.clearable.declarations);
        let read = self.read_results(&new, |slot, result, asked| {
            notes.push((*slot, Note::new(asked, result, slot, &declarations)));
        });
        self.clearable.declarations = declarations;
        read?;
        let ledger = self.view.ledger(&self.history.ledger);
        for (slot, note) in notes {
            self.reader.notes.insert(ledger, &slot, note);
        }
        Ok(())
    }

    /// Visits results of the view with their calls, reading each message once.
    pub(super) fn read_results(
        &mut self,
        slots: &[Slot],
        mut visit: impl FnMut(&Slot, &ToolResult, &Asked),
    ) -> Result<()> {
        let (view, history, format) = (&self.view, &self.history, self.reader.format);
        let ledger = view.ledger(&history.ledger);
        for slots in slots.chunk_by(|a, b| a.message == b.message) {
            view.read(&history.source, slots[0].message as usize, |raw| {
                let message = format.parse(raw)?;
                for slot in slots {
                    let asked = self.reader.notes.asked(ledger, slot, |at| {
                        view.read(&history.source, at, |raw| Ok(Asked::all(&format.parse(raw)?)))
                    })?;
                    message.result(slot.part).inspect(|result| visit(slot, result, asked));
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    pub(super) fn rules(&self) -> Rules<'_> {
        let Clearable { keep_recent, exempt_tools, .. } = &self.clearable;
        let tools = ToolFilter::new(&self.reader.tools, exempt_tools, None);
        Rules { keep_recent: *keep_recent, tools, pins: &self.decisions.pins }
    }

    /// The note on a result, or on a call's result.
    fn note(&self, slot: &Slot) -> Option<&Note> {
        let ledger = self.ledger();
        let result = match slot.kind {
            Kind::Call => ledger.result_of(slot)?,
            _ => slot,
        };
        self.reader.notes.get(ledger, result)
    }

    /// Whether the caller wants a result kept, by its predicate or by a pattern.
    pub(super) fn is_exempt(&self, slot: &Slot) -> bool {
        self.verdicts.get(&slot.reference.into()) == Some(&true)
            || (!self.clearable.declarations.is_empty()
                && self.note(slot).is_some_and(|note| note.declared == Some(Declaration::Keep)))
    }

    pub(super) fn is_spared(&self, slot: &Slot) -> bool {
        self.is_exempt(slot)
            || (self.clearable.has_only_tools
                && self.note(slot).is_none_or(|note| note.is_excluded))
    }

    /// All that may be cleared at some time, given the notes that have been taken.
    pub(super) fn candidates(&self, age_scale: f32) -> Vec<Candidate<'_>> {
        let (ledger, rules) = (self.ledger(), self.rules());
        let (shrinks, offers_recall) =
            (self.clearable.shrink_arguments, self.preamble.offers_recall);
        let mut all = if self.clearable.working_set {
            let is_open = ledger.clearable(&rules);
            let is_open = |slot: &Slot| is_open(slot) && (shrinks || slot.kind == Kind::Result);
            let in_use_scale = IN_USE_RANGE.powf(1.0 - 2.0 * self.clearable.thrift);
            working_set::candidates(
                ledger,
                &self.reader.notes,
                (age_scale, in_use_scale),
                offers_recall,
                is_open,
            )
        } else {
            let calls = shrinks.then(|| ledger.shrinkable_calls(&rules)).into_iter().flatten();
            let seen = ledger.seen_end() as u32;
            let plain = |slot| {
                let is_action = !self.clearable.declarations.is_empty()
                    && self
                        .note(slot)
                        .is_some_and(|note| note.declared == Some(Declaration::Action));
                let hold = if is_action && !offers_recall { Hold::OnlyCopy } else { Hold::None };
                Candidate { hold, ..Candidate::plain(slot, seen) }
            };
            ledger.clearable_results(&rules).chain(calls).map(plain).collect()
        };
        all.retain(|each| !self.is_spared(each.slot));
        all
    }

    /// The batch, and whether the provider is to carry it out.
    pub(super) fn batch(&self, goal: Goal) -> (Batch<'_>, bool) {
        let (all, aim) = (self.candidates(goal.age_scale), goal.aim);
        if let Some(batch) = self.server_batch(&all, aim) {
            return (batch, true);
        }
        let keeps_any_prefix = matches!(aim, Aim::Paying(terms) if terms.keeps_any_prefix);
        (Batch::choose(all, aim, |at| self.rewritten_by(at, keeps_any_prefix)), false)
    }

    /// The tokens that leave the cache by an edit to the message at `at`.
    pub(super) fn rewritten_by(&self, at: usize, keeps_any_prefix: bool) -> u64 {
        let ledger = self.ledger();
        let cached = match keeps_any_prefix {
            // The edit strips earlier reasoning too.
            _ if self.binds_reasoning && ledger.reasons_from(at) => 0,
            true => at,
            false => self.cached_before(at),
        };
        if cached == 0 && !keeps_any_prefix {
            // The system prompt and tools may have no breakpoint of their own.
            return ledger.tokens(&self.preamble);
        }
        ledger.tokens_in(cached..ledger.len(), &self.preamble)
    }

    /// Whether the working set would keep a result from being cleared for money, for good.
    pub(super) fn is_only_copy(&self, result: &Slot) -> bool {
        let is_lost = |note: &Note| !note.can_be_fetched_again(self.preamble.offers_recall);
        self.clearable.working_set && self.note(result).is_some_and(is_lost)
    }

    /// Whether the working set holds a result to be beyond fetching again.
    pub(super) fn is_irreplaceable(&self, result: &Slot) -> bool {
        self.clearable.working_set && self.note(result).is_some_and(Note::is_irreplaceable)
    }
}
