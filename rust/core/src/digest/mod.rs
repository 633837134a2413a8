//! A summary that needs no model: one entry for each request, remark and tool call.

mod budget;
mod tool_line;

use std::collections::{HashMap, VecDeque};

use crate::identity::{self, Known};
use crate::marker::{self, Ref};
use crate::message::{Content, Message, Role};

const LONGEST_REQUEST: usize = 40_000;
const LONGEST_REMARK: usize = 600;
/// Continuation lines are indented, so no text can pose as an entry of its own.
const INDENT: &str = "\n  ";
const OMITTED: &str = "(Older entries left out for space.)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Voice {
    Earlier,
    System,
    User,
    Assistant,
    Tool,
}

impl Voice {
    const ALL: [Self; 5] = [Self::Earlier, Self::System, Self::User, Self::Assistant, Self::Tool];

    fn label(self) -> &'static str {
        match self {
            Self::Earlier => "Earlier summary: ",
            Self::System => "System said: ",
            Self::User => "User asked earlier: ",
            Self::Assistant => "Assistant said: ",
            Self::Tool => "Tool call: ",
        }
    }
}

#[derive(Debug)]
struct Entry {
    voice: Voice,
    text: String,
}

impl Entry {
    /// What makes two entries repeats of each other: all but the size and ref of a tool's output.
    fn gist(&self) -> (Voice, &str) {
        let gist = self.text.rsplit_once(tool_line::OUTPUT).filter(|_| self.voice == Voice::Tool);
        (self.voice, gist.map_or(&self.text, |(gist, _)| gist))
    }
}

#[derive(Default)]
pub struct Digest {
    entries: Vec<Entry>,
    /// The entries of calls that await a result, by id.
    open: HashMap<u64, VecDeque<usize>>,
}

impl Digest {
    /// `recall` gives the text behind a marker, so that a cleared result still shows its errors.
    pub fn add(&mut self, message: &Message, recall: &mut dyn FnMut(Ref) -> Option<String>) {
        for part in &message.parts {
            match &part.content {
                Content::Call(call) => {
                    let waiting = self.open.entry(identity::of_text(call.id)).or_default();
                    waiting.push_back(self.entries.len());
                    self.entries.push(Entry { voice: Voice::Tool, text: tool_line::call(call) });
                }
                Content::Result(result) => {
                    let Known { mark, original, .. } = identity::know(&part.content);
                    let text = mark.and_then(|_| recall(original.reference));
                    let text = text.map_or_else(|| result.readable(), Into::into);
                    let outcome = tool_line::outcome(&text, result.is_error, original);
                    match self
                        .open
                        .get_mut(&identity::of_text(result.id))
                        .and_then(VecDeque::pop_front)
                    {
                        Some(at) => self.entries[at].text.push_str(&outcome),
                        None => self.entries.push(Entry {
                            voice: Voice::Tool,
                            text: format!("(earlier){outcome}"),
                        }),
                    }
                }
                Content::Compaction(block) => self.add_summary(block.text.unwrap_or_default()),
                content => {
                    let text = content.readable();
                    match (marker::summary_inside(&text), message.role) {
                        (Some(summary), _) => self.add_summary(summary),
                        (_, Role::Assistant) => self.add_remark(&text),
                        (_, Role::System) => self.push(Voice::System, &text),
                        _ => self.push(Voice::User, &text),
                    }
                }
            }
        }
    }

    fn push(&mut self, voice: Voice, text: &str) {
        if !text.trim().is_empty() {
            self.entries.push(Entry { voice, text: clip(text.trim(), LONGEST_REQUEST) });
        }
    }

    fn add_remark(&mut self, text: &str) {
        let mut remark = match self.entries.pop_if(|last| last.voice == Voice::Assistant) {
            Some(last) => last.text,
            None => String::new(),
        };
        for word in clip(text, 2 * LONGEST_REMARK).split_whitespace() {
            remark.push(' ');
            remark.push_str(word);
        }
        self.push(Voice::Assistant, &clip(&remark, LONGEST_REMARK));
    }

    /// An earlier digest comes apart into its entries; any other summary is one entry.
    fn add_summary(&mut self, summary: &str) {
        let mut entries: Vec<Entry> = Vec::new();
        for line in summary.split('\n').filter(|line| *line != OMITTED) {
            let labelled = |voice: Voice| Some((voice, line.strip_prefix(voice.label())?));
            if let Some((voice, text)) = Voice::ALL.into_iter().find_map(labelled) {
                entries.push(Entry { voice, text: text.to_owned() });
            } else if let (Some(last), Some(more)) =
                (entries.last_mut(), line.strip_prefix(&INDENT[1..]))
            {
                last.text.push('\n');
                last.text.push_str(more);
            } else {
                return self.push(Voice::Earlier, summary);
            }
        }
        self.entries.append(&mut entries);
    }

    /// The digest in at most `budget` tokens. Entries that mention `focus` are the last to go.
    pub fn write(&self, budget: usize, focus: &str, count: &dyn Fn(&str) -> usize) -> String {
        let latest: HashMap<_, _> =
            self.entries.iter().enumerate().map(|(at, e)| (e.gist(), at)).collect();
        let distinct =
            self.entries.iter().enumerate().filter(|(at, entry)| latest[&entry.gist()] == *at);
        let lines = budget::lines(distinct.map(|(_, entry)| entry), focus, count);
        // Lines are counted one by one, which is close to the size of the whole but not equal.
        let mut room = budget.saturating_sub(count(OMITTED));
        loop {
            let chosen = budget::choose(&lines, room, count);
            let omitted = (chosen.len() < lines.len()).then(|| OMITTED.to_owned());
            let text = omitted.into_iter().chain(chosen).collect::<Vec<_>>().join("\n");
            match count(&text) {
                used if used <= budget => return text,
                _ if room == 0 => return String::new(),
                used => room = room.saturating_sub((used - budget).max(room / 20)),
            }
        }
    }
}

/// At most about `chars` characters of `text`, from both ends.
fn clip(text: &str, chars: usize) -> String {
    let (head, tail) = marker::ends(text, chars / 2);
    // An odd length leaves one character between the halves.
    if head.len() + tail.len() + 4 >= text.len() {
        text.to_owned()
    } else {
        format!("{head} […] {tail}")
    }
}
