//! A summary that needs no model. It quotes the conversation, and states only what that shows.

mod budget;
mod entry;
mod notices;
mod order;
mod output;
mod speaker;
mod step;
#[cfg(test)]
mod tests;
mod todo;

use std::collections::VecDeque;

use foldhash::HashMap;

use self::entry::{Entry, FACTS, Kind};
use self::order::Rank;
use self::speaker::Said;
pub use self::speaker::Speakers;
use self::step::Step;
use crate::identity::{self, Known};
use crate::json::Json;
use crate::marker::Ref;
use crate::message::{Call, Content, Message, Role, ToolResult};
use crate::purpose::Declarations;

/// Gives the text behind a marker in the result with this id.
pub type Recall<'a> = &'a mut dyn FnMut(Ref, &str) -> Option<String>;

/// A shorter message, such as "yes", means something new each time.
const SHORTEST_REPEAT: usize = 200;

pub struct Digest<'t> {
    tools: &'t Declarations,
    entries: Vec<Entry>,
    speakers: Speakers,
    /// The calls that await a result, and their entries, by id.
    open: HashMap<u64, VecDeque<(Step, usize)>>,
    /// Where an earlier summary says that the user messages behind it came, and the place in use.
    places: VecDeque<usize>,
    place: Option<usize>,
}

impl<'t> Digest<'t> {
    pub fn new(tools: &'t Declarations) -> Self {
        let (entries, speakers, open, places) = Default::default();
        Self { tools, entries, speakers, open, places, place: None }
    }

    /// Takes a message that the digest replaces. Its `exempt` results are quoted whole if they fit.
    pub fn add(&mut self, message: &Message, exempt: &[Ref], recall: Recall) {
        self.read(message, false, exempt, recall);
    }

    /// Takes one among those that is still sent. It shows what need not be said, and what is out of date.
    pub fn add_staying(&mut self, message: &Message) {
        self.read(message, true, &[], &mut |_, _| None);
    }

    /// The digest in at most `budget` tokens. Entries that mention `focus` are the last to go.
    pub fn write(self, budget: usize, focus: &str, count: &dyn Fn(&str) -> usize) -> String {
        let entries = self.into_entries();
        budget::write(&entries, &order::claims(&entries, budget, focus), budget, count)
    }

    /// A model's `summary`, and behind it the facts that fit `budget`.
    pub fn append_to(
        mut self,
        summary: &str,
        budget: usize,
        focus: &str,
        count: &dyn Fn(&str) -> usize,
    ) -> String {
        // The model has read the earlier summary's prose, and its own stands for that.
        self.entries.retain(|entry| entry.kind != Kind::Earlier);
        let (entries, budget) = (self.into_entries(), budget.saturating_sub(count(FACTS)));
        let mut claims = order::claims(&entries, budget, focus);
        claims.retain(|claim| claim.rank <= Rank::Action);
        let facts = budget::write(&entries, &claims, budget, count);
        let summary = summary.replace(FACTS.trim(), "");
        match entry::parse(&facts).1[..] {
            [] => summary,
            _ if summary.is_empty() => facts,
            _ => summary + FACTS + &facts,
        }
    }

    fn read(&mut self, message: &Message, stays: bool, exempt: &[Ref], recall: Recall) {
        let first = self.entries.len();
        if message.role == Role::Assistant {
            self.place = None;
        }
        for (content, said) in self.speakers.read(message) {
            match said {
                Said::Summary(summary) => self.add_summary(summary),
                Said::Compaction(text) => self.push_text(Kind::Earlier, text),
                Said::System(text) => self.push_text(Kind::System, &text),
                Said::User(text) => self.add_request(text, message),
                Said::Assistant(text) => self.add_remark(text, message, first),
                Said::Data(text) => self.push_text(Kind::Data, &text),
                Said::Call(call) => self.add_call(call),
                Said::Result(result) => self.add_result(content, result, exempt, recall),
            }
        }
        for entry in &mut self.entries[first..] {
            entry.stays = stays && entry.kind != Kind::Edited;
        }
    }

    fn push(&mut self, entry: Entry) -> &mut Entry {
        let order = self.entries.len();
        self.entries.push(Entry { order, ..entry });
        &mut self.entries[order]
    }

    fn push_text(&mut self, kind: Kind, text: &str) {
        if !text.trim().is_empty() {
            self.push(Entry::of(kind, text.trim()));
        }
    }

    fn add_request(&mut self, text: &str, message: &Message) {
        self.place = self.place.or_else(|| self.places.pop_front());
        let (order, name) = (self.place.unwrap_or(self.entries.len()), speaker::name_of(message));
        self.push(Entry { name, ..Entry::of(Kind::User, text.trim()) }).order = order;
    }

    /// Citations split one reply into many parts. `first` is the message's first entry.
    fn add_remark(&mut self, text: &str, message: &Message, first: usize) {
        if let Some(Entry { kind: Kind::Assistant, text: said, .. }) =
            self.entries[first..].last_mut()
        {
            return said.push_str(text);
        }
        let name = speaker::name_of(message);
        self.push(Entry { name, ..Entry::of(Kind::Assistant, text.trim_start()) });
    }

    fn add_call(&mut self, call: &Call) {
        let (step, entry) = Step::new(call, self.tools);
        let at = self.push(entry).order;
        self.open.entry(identity::of_text(call.id)).or_default().push_back((step, at));
    }

    fn add_result(
        &mut self,
        content: &Content,
        result: &ToolResult,
        exempt: &[Ref],
        recall: Recall,
    ) {
        let id = identity::of_text(result.id);
        if !self.open.contains_key(&id) {
            self.add_call(&Call::new(result.id, "an_earlier_call", Json::Null));
        }
        let Some(mut waiting) = self.open.remove(&id) else { return };
        let Some((step, at)) = waiting.front() else { return };
        let Known { mark, original, .. } = identity::know(content);
        let recalled = mark.and_then(|_| recall(original.reference, result.id));
        let is_exempt = exempt.contains(&original.reference);
        // A marker that leads to nothing is only text.
        let original = (mark.is_none() || recalled.is_some()).then_some(original);
        let text = recalled.map_or_else(|| result.readable(), Into::into);
        for file in step.finish(&mut self.entries[*at], result, (&text, original), is_exempt) {
            self.push(Entry::of(Kind::Edited, file));
        }
        waiting.drain(..usize::from(!result.running));
        self.open.extend((!waiting.is_empty()).then_some((id, waiting)));
    }

    fn add_summary(&mut self, summary: &str) {
        // A provider's summary before ours repeats the user's messages, which ours has already.
        for echo in self.entries.iter_mut().filter(|entry| entry.kind == Kind::User) {
            echo.kind = Kind::Unsaid;
        }
        let (prose, entries) = entry::parse(summary);
        self.push_text(Kind::Earlier, prose);
        for entry in entries {
            if entry.kind == Kind::Place {
                self.places.push_back(self.entries.len());
            }
            self.push(entry);
        }
    }

    fn into_entries(self) -> Vec<Entry> {
        let mut entries = self.entries;
        entries.retain(|entry| entry.kind != Kind::Place);
        entries.sort_by_key(|entry| entry.order);
        order::drop_narration(&mut entries);
        let places = places(&entries);
        notices::mark(&mut entries);
        todo::reduce(&mut entries);
        drop_repeats(&mut entries);
        for at in places {
            (entries[at].kind, entries[at].stays) = (Kind::Place, false);
        }
        entries.retain(|entry| entry.kind != Kind::Unsaid || entry.stays);
        entries
    }
}

/// A request that stays is sent behind the digest, where it would seem to come after all of it.
fn places(entries: &[Entry]) -> Vec<usize> {
    let end = entries.iter().rposition(|entry| !entry.stays).unwrap_or(0);
    let mut is_placed = false;
    let begins_request = |&at: &usize| {
        let Entry { kind, stays, .. } = entries[at];
        let (is_request, was_placed) = (kind == Kind::User && stays, is_placed);
        is_placed = is_request || (is_placed && kind == Kind::Data);
        is_request && !was_placed
    };
    (0..end).filter(begins_request).collect()
}

fn drop_repeats(entries: &mut [Entry]) {
    let mut latest = HashMap::default();
    for at in (0..entries.len()).rev() {
        let Entry { kind, name, call, text, topic, stays, .. } = &entries[at];
        let words = || identity::pair(identity::of_text(name), identity::of_text(text));
        let topic = match kind {
            Kind::Action if *stays => None,
            _ if topic.is_some() => *topic,
            Kind::Check | Kind::Result if !call.is_empty() => Some(identity::of_text(call)),
            Kind::User | Kind::Assistant if text.len() < SHORTEST_REPEAT => None,
            kind if kind.is_call() || *kind == Kind::Unsaid => None,
            _ => Some(identity::pair(*kind as u64, words())),
        };
        let last = topic.map_or(at, |topic| *latest.entry(topic).or_insert(at));
        if last != at {
            entries[at].kind = Kind::Unsaid;
            entries[last].repeats += 1;
        }
    }
}
