//! The messages as they are sent: the history with the decisions applied.
//!
//! The policy looks only at this, so a caller who adopts it as the history gets the same answers.

use std::sync::OnceLock;

use bumpalo::Bump;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::rewritten::{Rewriter, Rewritten};
use crate::edits::{Edit, Summary};
use crate::error::Result;
use crate::json::Json;
use crate::ledger::{Ledger, Reader};
use crate::marker;
use crate::message::Role;
use crate::resting::Resting;
use crate::source::{Differences, SentMessage, Source};

/// About what a small edit takes, with a source's copy of its message.
const EDIT_BYTES: usize = 1800;

#[derive(Default)]
struct Messages {
    sent: Vec<SentMessage>,
    /// By position in the history. They outlast a rewind, so that each is worked out once.
    rewrites: Vec<Option<Box<Rewritten>>>,
    /// The messages that are not from the history, in order.
    #[expect(clippy::vec_box, reason = "they are made like the rewrites")]
    own: Vec<Box<Rewritten>>,
}

impl Messages {
    /// Each origin, with the message that we made for it, if we did.
    fn made(
        &self,
        origins: impl Iterator<Item = Option<u32>>,
    ) -> impl Iterator<Item = (Option<u32>, Option<&Rewritten>)> {
        let mut own = self.own.iter();
        origins.map(move |origin| {
            let made =
                origin.map_or_else(|| own.next(), |at| self.rewrites.get(at as usize)?.as_ref());
            (origin, made.map(Box::as_ref))
        })
    }

    fn ledger(&self, history: &Ledger) -> Ledger {
        let mut ledger = history.empty_like(self.sent.len());
        for (origin, made) in self.made(self.sent.iter().map(|sent| sent.origin)) {
            match made.and_then(|made| made.reading.as_ref()) {
                Some(reading) => ledger.push(reading),
                None => ledger.push(&history.reading(origin.unwrap_or(0) as usize)),
            }
        }
        ledger
    }
}

/// `sent` shares its changes with the rest, so only its origins are packed.
impl Serialize for Messages {
    fn serialize<S: Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
        let origins: Vec<_> = self.sent.iter().map(|sent| sent.origin).collect();
        (origins, &self.rewrites, &self.own).serialize(out)
    }
}

impl<'de> Deserialize<'de> for Messages {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        let (origins, rewrites, own) = <(Vec<Option<u32>>, _, _)>::deserialize(from)?;
        let all = Self { sent: Vec::new(), rewrites, own };
        let sent = all.made(origins.into_iter()).map(|(origin, made)| SentMessage {
            origin,
            change: made.and_then(|made| made.change.clone()),
        });
        Ok(Self { sent: sent.collect(), ..all })
    }
}

#[derive(Default)]
pub struct View {
    /// Until there are decisions, the history is the view.
    is_edited: bool,
    messages: Resting<Messages>,
    /// An idle view drops it, since it follows from `messages` and the history's ledger.
    ledger: OnceLock<Ledger>,
    /// The positions of the large changed messages, each with the bytes of all up to it.
    large: Vec<(usize, usize)>,
    /// The view covers the history before this position.
    covered: usize,
    /// The end of the summary's range, once the summary is in the view.
    summarised: usize,
}

impl View {
    pub fn ledger<'a>(&'a self, history: &'a Ledger) -> &'a Ledger {
        if self.is_edited {
            self.ledger.get_or_init(|| self.messages.ledger(history))
        } else {
            history
        }
    }

    pub fn entries(&self) -> Option<&[SentMessage]> {
        self.is_edited.then(|| &self.messages.sent[..])
    }

    /// A message's position in the history. A summary's has none.
    pub fn origin(&self, at: usize) -> Option<usize> {
        self.entries().map_or(Some(at), |entries| entries[at].origin.map(|at| at as usize))
    }

    /// Where the messages from history position `start` on begin in the view.
    pub fn find(&self, start: usize) -> usize {
        let is_earlier = |entry: &SentMessage| entry.origin.is_none_or(|at| (at as usize) < start);
        match self.entries() {
            None => start,
            Some(entries) if start < self.summarised => {
                entries.iter().take_while(|entry| is_earlier(entry)).count()
            }
            Some(entries) => entries.partition_point(is_earlier),
        }
    }

    pub fn read<T>(
        &self,
        source: &impl Source,
        at: usize,
        visit: impl FnOnce(Json) -> Result<T>,
    ) -> Result<T> {
        let change = self.entries().and_then(|entries| entries[at].change.as_ref());
        let changed = |raw: Json| match change {
            Some(change) => visit(change.applied(raw, &Bump::new()).unwrap_or(Json::Null)),
            None => visit(raw),
        };
        match self.origin(at) {
            Some(origin) => source.read(origin, changed),
            None => changed(Json::Null),
        }
    }

    /// Forgets the view from history position `start` on.
    pub fn rewind(&mut self, start: usize) {
        // The tail's first message decides whether a bridge comes before it.
        let start = if start <= self.summarised { 0 } else { start };
        if start >= self.covered && start > 0 {
            return;
        }
        if start == 0 {
            (self.is_edited, self.ledger, self.summarised) = (false, OnceLock::new(), 0);
            self.messages.own.clear();
        }
        let len = self.find(start);
        self.messages.sent.truncate(len);
        self.large.truncate(self.large.partition_point(|&(at, _)| at < len));
        if let Some(ledger) = self.ledger.get_mut() {
            ledger.truncate(len);
        }
        self.covered = start;
    }

    /// The history positions from `start` on that are sent changed, with their identities as sent.
    pub fn rewritten_from(&self, start: usize) -> Vec<(usize, u64)> {
        let rewrites = &self.messages.rewrites;
        let sent = |at: usize| Some((at, rewrites[at].as_ref()?.reading.as_ref()?.row.identity));
        (start..rewrites.len()).filter_map(sent).collect()
    }

    /// About what the view takes while awake, with a source's copies of the changed messages.
    pub fn heap_bytes(&self, edits: usize) -> usize {
        let Messages { sent, rewrites, .. } = &*self.messages;
        // A large message is held as its change, as a copy, and if it is a summary as a decision.
        let large = 3 * self.large.last().map_or(0, |&(_, bytes)| bytes);
        let arenas = size_of_val(&sent[..]) + size_of_val(&rewrites[..]);
        self.ledger.get().map_or(0, Ledger::heap_bytes) + arenas + large + edits * EDIT_BYTES
    }

    /// Forgets all that was made from the messages that differ.
    pub fn forget<T>(&mut self, differences: &Differences<T>) {
        self.rewind(differences.first());
        self.messages.rewrites.truncate(differences.len);
        for (at, _) in &differences.found {
            self.messages.rewrites.get_mut(*at).map(Option::take);
        }
    }

    pub fn shrink_to_fit(&mut self) {
        self.ledger.take();
        self.messages.shrink_to_fit();
    }

    /// Brings the view up to the end of the history. After an error, a second call resumes.
    pub fn extend<S: Source>(&mut self, rewriter: &mut Rewriter<S>) -> Result<()> {
        let (history, decisions) = (&*rewriter.history.ledger, rewriter.decisions);
        if decisions.is_empty() {
            *self = Self::default();
            return Ok(());
        }
        if !std::mem::replace(&mut self.is_edited, true) {
            let hidden = decisions.summary.as_ref().map_or(0, |summary| summary.range.len());
            self.ledger = history.empty_like(history.len().saturating_sub(hidden)).into();
        }
        // From here on the ledger is awake, and grows with the messages.
        self.ledger(history);
        if let Some(summary) = decisions.summary.as_ref().filter(|_| self.summarised == 0) {
            self.open_with(summary, rewriter).inspect_err(|_| self.rewind(0))?;
        }
        let mut later = decisions.edits_from(self.covered);
        for at in self.covered..history.len() {
            let own = later.iter().take_while(|edit| edit.message as usize == at).count();
            self.push(at, &later[..own], rewriter)?;
            (self.covered, later) = (at + 1, &later[own..]);
        }
        Ok(())
    }

    /// Pushes all that comes before the summary's tail.
    fn open_with<S: Source>(
        &mut self,
        summary: &Summary,
        rewriter: &mut Rewriter<S>,
    ) -> Result<()> {
        let (history, decisions) = (&*rewriter.history.ledger, rewriter.decisions);
        (self.summarised, self.covered) = (summary.range.end, summary.range.end);
        for (at, rewrite) in self.messages.rewrites.iter_mut().enumerate().take(summary.range.end) {
            rewrite.take_if(|_| summary.hides(at));
        }
        for at in 0..summary.range.start {
            self.push(at, decisions.edits_of(at), rewriter)?;
        }
        let said = summary.messages.iter().map(|own| self.push_own(own.clone(), rewriter.reader));
        let said = said.collect::<Result<Vec<u64>>>()?;
        // A provider's summary may repeat the user's messages itself.
        let is_unsaid = |at: &usize| !said.contains(&history.rows()[*at].identity);
        for at in summary.kept.iter().copied().filter(is_unsaid).chain([summary.range.end]) {
            let bridged = self.ledger.get().filter(|_| summary.bridged);
            if let Some(role) = bridged.and_then(|sent| sent.missing_turn(history, at)) {
                let bridge = match role {
                    Role::User => rewriter.reader.format.user_message(marker::USER_BRIDGE),
                    _ => rewriter.reader.format.assistant_message(marker::ASSISTANT_BRIDGE),
                };
                self.push_own(bridge, rewriter.reader)?;
            }
            if at < summary.range.end {
                self.push(at, decisions.edits_of(at), rewriter)?;
            }
        }
        Ok(())
    }

    /// Pushes a message that is not from the history, and returns its identity.
    fn push_own(&mut self, message: Value, reader: &mut Reader) -> Result<u64> {
        let own = Rewritten::own(message, reader)?;
        let Some(reading) = &own.reading else { return Ok(0) };
        let identity = reading.row.identity;
        self.ledger.get_mut().into_iter().for_each(|ledger| ledger.push(reading));
        self.send(SentMessage { origin: None, change: own.change.clone() });
        self.messages.own.push(own.into());
        Ok(identity)
    }

    /// Adds the message whose row the ledger has just been given.
    fn send(&mut self, message: SentMessage) {
        let row = self.ledger.get().and_then(|ledger| ledger.rows().last());
        let bytes = row.map_or(0, |row| row.bytes as usize);
        if message.change.is_some() && bytes > EDIT_BYTES / 2 {
            let before = self.large.last().map_or(0, |&(_, bytes)| bytes);
            self.large.push((self.messages.sent.len(), before + bytes));
        }
        self.messages.sent.push(message);
    }

    fn push<S: Source>(
        &mut self,
        at: usize,
        edits: &[Edit],
        rewriter: &mut Rewriter<S>,
    ) -> Result<()> {
        let Some(ledger) = self.ledger.get_mut() else { return Ok(()) };
        let Messages { sent, rewrites, .. } = &mut *self.messages;
        let (history, origin) = (&*rewriter.history.ledger, Some(at as u32));
        if edits.is_empty() {
            rewrites.get_mut(at).map(Option::take);
            ledger.push(&history.reading(at));
            sent.push(SentMessage { origin, change: None });
            return Ok(());
        }
        if rewrites.len() <= at {
            rewrites.resize_with(at + 1, || None);
        }
        let rewritten = match &mut rewrites[at] {
            Some(known) if known.recipe == rewriter.recipe(at, edits) => known,
            stale => stale.insert(rewriter.rewrite(at, edits)?.into()),
        };
        if let Some(reading) = &mut rewritten.reading {
            reading.row.set_report(history.rows()[at].report());
            ledger.push(reading);
            let change = rewritten.change.clone();
            self.send(SentMessage { origin, change });
        }
        Ok(())
    }
}
