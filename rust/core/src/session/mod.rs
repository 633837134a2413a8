//! One conversation. The policy decides; this counts, and carries the decisions out.
//!
//! History plus decisions gives the view, which is what is sent. Every public method leaves the
//! three in step and bound reasoning valid, so they can be called in any order.

mod archive;
mod caching;
mod caps;
mod choosing;
mod citations;
mod clearing;
mod explaining;
mod findings;
mod fitting;
mod history;
mod intake;
mod keeping;
mod originals;
mod outdated;
mod prompt;
mod reasoning;
mod recall;
mod rewritten;
mod saving;
mod sending;
mod separation;
mod server_clearing;
mod summary;
#[cfg(test)]
mod tests;
mod undoing;
mod view;

use std::sync::Arc;

pub use self::caps::Cap;
pub use self::choosing::{Clearable, Goal, Question, Survey, Verdicts};
pub use self::findings::Status;
pub use self::fitting::{Room, Space};
use self::history::History;
pub use self::intake::Intake;
pub use self::recall::Recalled;
use self::rewritten::{CallId, Rewriter};
pub use self::saving::Checkpoint;
pub use self::separation::{Ownership, Shown};
pub use self::summary::PlannedCut;
use self::view::View;
use crate::counting::framing::Framing;
use crate::counting::vocabulary::Tokenizer;
use crate::edits::{Decisions, Hash, LastRequest, Saved};
use crate::error::Result;
use crate::formats::{Format, Preamble, Style};
use crate::json::Json;
use crate::ledger::{Kind, Ledger, Reader, call_key};
use crate::marker::Ref;
use crate::message::Message;
use crate::source::Source;

#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Session<S: Source> {
    pub clearable: Clearable,
    pub verdicts: Verdicts,
    /// The model refuses reasoning that follows an edit.
    pub binds_reasoning: bool,
    /// It accepts such reasoning, and silently drops it.
    pub loses_reasoning: bool,
    pub marker_style: Style,
    reader: Reader,
    preamble: Preamble,
    history: History<S>,
    /// Shared with checkpoints.
    decisions: Arc<Decisions>,
    view: View,
    sent: Option<LastRequest>,
    /// The first history position that our decisions changed since `sent`.
    edited_from: Option<usize>,
    /// Saved state, until there is a request to check it against.
    loaded: Option<Saved>,
    /// The counts of the preamble, and of the history, are for the reader and the source as they are.
    is_preamble_counted: bool,
    is_history_counted: bool,
    /// The last request lost the summary only because it was made from more than that holds.
    summary_source_missing: bool,
    /// The last request gave stored stubs a new wording.
    is_reworded: bool,
}

/// What a call did.
pub struct Outcome {
    pub touched: Touched,
    /// After the edit itself.
    pub status: Status,
    /// Set if reasoning that is tied to the prefix was at risk.
    pub unbound: Option<Unbound>,
}

pub struct Unbound {
    /// How many messages lost their reasoning.
    pub messages: usize,
    pub status: Status,
}

/// The parts that an edit touched, the ids of their calls, and their tools.
#[derive(Default)]
pub struct Touched {
    pub refs: Vec<Ref>,
    pub call_ids: Vec<String>,
    pub tools: Vec<String>,
}

/// What is to be kept word for word.
pub enum Pin<'a> {
    /// Every call and result with this id.
    Call(&'a str),
    Message(Json<'a>),
}

impl<S: Source> Session<S> {
    pub fn new(format: &'static dyn Format, tokenizer: Arc<dyn Tokenizer>) -> Self {
        let reader = Reader::new(format, Framing::of(format.name(), ""), tokenizer);
        Self {
            clearable: Clearable::default(),
            verdicts: Verdicts::default(),
            binds_reasoning: false,
            loses_reasoning: false,
            marker_style: Style::Usual,
            history: History::new(&reader),
            reader,
            preamble: Preamble::default(),
            decisions: Arc::default(),
            view: View::default(),
            sent: None,
            edited_from: None,
            loaded: None,
            is_preamble_counted: false,
            is_history_counted: false,
            summary_source_missing: false,
            is_reworded: false,
        }
    }

    pub fn format(&self) -> &'static dyn Format {
        self.reader.format
    }

    pub fn source(&self) -> &S {
        &self.history.source
    }

    /// Frees spare room, and returns the source so that it can free its own.
    pub fn rest(&mut self) -> &mut S {
        self.history.ledger.shrink_to_fit();
        self.view.shrink_to_fit();
        &mut self.history.source
    }

    /// The next request is counted afresh, for a model of `family`. Decisions stay.
    pub fn count_with(&mut self, family: &str, tokenizer: Arc<dyn Tokenizer>) {
        self.reader.framing = Framing::of(self.format().name(), family);
        self.reader.tokenizer = tokenizer;
        (self.is_preamble_counted, self.is_history_counted) = (false, false);
    }

    /// Returns whether the history holds the call or message.
    pub fn set_pinned(&mut self, pin: Pin, pinned: bool) -> Result<bool> {
        fn set<T: Ord>(pins: &mut Vec<T>, pin: T, pinned: bool) {
            match (pins.binary_search(&pin), pinned) {
                (Err(at), true) => pins.insert(at, pin),
                (Ok(at), false) => drop(pins.remove(at)),
                _ => {}
            }
        }
        let loaded = self.loaded.as_mut().map(|loaded| &mut loaded.decisions);
        let pins = &mut loaded.unwrap_or_else(|| Arc::make_mut(&mut self.decisions)).pins;
        let history = &self.history.ledger;
        Ok(match pin {
            Pin::Call(id) => {
                let key = call_key(id);
                set(&mut pins.calls, key, pinned);
                history.slots(Kind::Call).iter().rev().any(|call| call.keys().contains(&key))
            }
            Pin::Message(message) => {
                let identity = self.reader.read(message)?.row.identity;
                set(&mut pins.messages, Hash(identity), pinned);
                history.rows().iter().rev().any(|row| row.identity == identity)
            }
        })
    }

    /// Records when and why the batches since the last such call were made.
    pub fn note_occasion(&mut self, at_ms: i64, reason: &str) {
        if self.decisions.batches.lacks_occasion() {
            self.decide().batches.note_occasion(at_ms, reason);
        }
    }

    fn decide(&mut self) -> &mut Decisions {
        Arc::make_mut(&mut self.decisions)
    }

    /// The ledger of what is sent.
    fn ledger(&self) -> &Ledger {
        self.view.ledger(&self.history.ledger)
    }

    /// Visits the message at `at` in the view.
    fn read_sent<T>(&self, at: usize, visit: impl FnOnce(Json) -> Result<T>) -> Result<T> {
        self.view.read(&self.history.source, at, visit)
    }

    fn parse_sent<T>(&self, at: usize, visit: impl FnOnce(&Message) -> T) -> Result<T> {
        self.read_sent(at, |raw| Ok(visit(&self.format().parse(raw)?)))
    }

    /// Brings the view up to date. Returns the ids in the parts that it rewrote.
    fn refresh(&mut self) -> Result<Vec<CallId>> {
        let Self { history, decisions, reader, .. } = self;
        let mut rewriter = Rewriter { history, decisions, reader, call_ids: Vec::new() };
        self.view.extend(&mut rewriter)?;
        Ok(rewriter.call_ids)
    }

    fn note_edit(&mut self, position: usize) {
        self.edited_from = Some(self.edited_from.map_or(position, |earlier| earlier.min(position)));
    }

    /// Ends every call that may have edited the view.
    fn conclude(&mut self, touched: Touched) -> Result<Outcome> {
        self.settle_citations()?;
        let status = self.status();
        let dropped = match self.edited_from.filter(|_| self.loses_reasoning) {
            Some(edited) => self.count_as_dropped(self.view.find(edited))?,
            None => 0,
        };
        let unbound = self.settle_reasoning()?.or((dropped > 0).then_some(dropped));
        let unbound = unbound.map(|messages| Unbound { messages, status: self.status() });
        Ok(Outcome { touched, status, unbound })
    }
}
