//! A digest's entries as text, and back. The next digest has nothing but this text to go by.

use super::step::Step;

/// Starts each entry that was taken over from an earlier summary. Anyone can write such a summary,
/// so what it says is passed on as a quotation and never in the digest's own voice.
const CARRIED: &str = "> ";
/// Further lines are indented, so no text can pose as an entry of its own.
const INDENT: &str = "\n  ";
const DATA_INDENT: &str = "\n  |";
const LINE_BREAKS: [char; 10] =
    ['\n', '\r', '\x0b', '\x0c', '\x1c', '\x1d', '\x1e', '\u{85}', '\u{2028}', '\u{2029}'];

/// Starts the names from a result that is not quoted whole.
pub const NAMES_IN_STEP: &str = "\n  It named: ";
/// Parts a model's summary from the entries that we add to it.
pub const FACTS: &str = "\n\n(Recorded by machine:)\n";
pub const CARRIED_NOTE: &str = "(Entries marked > are quoted from an earlier summary.)";
pub const OMITTED_NOTE: &str = "(Older entries left out for space.)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Earlier,
    System,
    User,
    /// Where the user said something that is still sent word for word.
    Place,
    Assistant,
    Data,
    Answer,
    Instructions,
    Plan,
    Todo,
    Report,
    /// The result of a tool that the caller exempts from clearing.
    Exempt,
    /// A call that may have changed or sent something.
    Change,
    /// Any other call.
    Step,
    /// Of these three, each entry is one line of a list.
    Edited,
    Paths,
    Commands,
    Names,
}

const LABELS: [(Kind, &str); 18] = [
    (Kind::Earlier, "Earlier summary: "),
    (Kind::System, "System said: "),
    (Kind::User, "User asked earlier: "),
    (Kind::Place, "(Here came a user message that follows this record.)"),
    (Kind::Assistant, "Assistant said: "),
    (Kind::Data, "Attached data: "),
    (Kind::Answer, "Tool call (answer): "),
    (Kind::Instructions, "Tool call (guidance): "),
    (Kind::Plan, "Tool call (plan): "),
    (Kind::Todo, "Tool call (to-do): "),
    (Kind::Report, "Tool call (report): "),
    (Kind::Exempt, "Tool call (kept): "),
    (Kind::Change, "Tool call (action): "),
    (Kind::Step, "Tool call: "),
    (Kind::Edited, "Files edited:"),
    (Kind::Paths, "Other paths used:"),
    (Kind::Commands, "Commands used:"),
    (Kind::Names, "Names and ids seen: "),
];

impl Kind {
    pub fn is_call(self) -> bool {
        LABELS[self as usize].1.starts_with("Tool call")
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::Edited | Self::Paths | Self::Commands)
    }

    fn indent(self) -> &'static str {
        match self {
            Self::Earlier | Self::System | Self::User | Self::Assistant => INDENT,
            _ => DATA_INDENT,
        }
    }
}

/// How much of a call and its result is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    Brief,
    Fair,
    Full,
}

pub enum Body {
    Text(String),
    Step(Box<Step>),
}

pub struct Entry {
    pub kind: Kind,
    pub body: Body,
    pub carried: bool,
    /// Its message is still sent, so the digest does not repeat it.
    pub stays: bool,
    /// Its place in the conversation.
    pub order: usize,
}

impl Entry {
    pub fn step(&self) -> Option<&Step> {
        if let Body::Step(step) = &self.body { Some(step) } else { None }
    }

    pub fn text(&self, detail: Detail) -> String {
        const BRIEF_CHARS: usize = 480;
        let is_step = matches!(self.kind, Kind::Step | Kind::Change);
        match &self.body {
            Body::Step(step) => step.text(self.kind, detail),
            Body::Text(text) if is_step && detail == Detail::Brief => clip(text, BRIEF_CHARS),
            Body::Text(text) => text.clone(),
        }
    }

    pub fn line(&self, text: &str) -> String {
        if self.kind.is_list() {
            return DATA_INDENT[1..].to_owned() + &text.replace(LINE_BREAKS, " ");
        }
        line(self.kind, self.carried, text)
    }
}

pub fn line(kind: Kind, carried: bool, text: &str) -> String {
    let label = LABELS[kind as usize].1;
    let text = text.replace("\r\n", "\n").replace(LINE_BREAKS, kind.indent());
    [if carried { CARRIED } else { "" }, label, &text].concat()
}

/// A summary's prose, and its entries. A digest has no prose, and a model's summary may have no entries.
pub fn parse(summary: &str) -> (&str, Vec<(Kind, String)>) {
    let (prose, rest) = summary.rsplit_once(FACTS).unwrap_or(("", summary));
    let mut entries: Vec<(Kind, String)> = Vec::new();
    let mut names = String::new();
    for line in rest.split('\n').filter(|line| !["", CARRIED_NOTE, OMITTED_NOTE].contains(line)) {
        let own = line.strip_prefix(CARRIED).unwrap_or(line);
        let labelled = |(kind, label)| Some((kind, own.strip_prefix(label)?.to_owned()));
        let is_in_step = entries.last().is_some_and(|(kind, _)| kind.is_call());
        if let Some(entry) = LABELS.into_iter().find_map(labelled) {
            entries.push(entry);
        } else if let Some(more) = line.strip_prefix(&NAMES_IN_STEP[1..]).filter(|_| is_in_step) {
            names.extend([more, " "]);
        } else if let Some((kind, text)) = entries.last_mut()
            && let Some(more) = line.strip_prefix(&kind.indent()[1..])
        {
            text.extend(["\n", more]);
        } else {
            return (summary, Vec::new());
        }
    }
    let items = |(kind, text): (Kind, String)| {
        if kind.is_list() {
            text.lines().skip(1).map(|line| (kind, line.to_owned())).collect()
        } else {
            vec![(kind, text)]
        }
    };
    let mut entries: Vec<_> = entries.into_iter().flat_map(items).collect();
    entries.extend((!names.is_empty()).then_some((Kind::Names, names)));
    (prose, entries)
}

/// At most about `chars` characters of `text`, from both ends.
pub fn clip(text: &str, chars: usize) -> String {
    const GAP: &str = " […] ";
    if text.len() <= chars {
        return text.to_owned();
    }
    let head = text.char_indices().nth(chars / 2).map_or(text.len(), |(at, _)| at);
    let tail = text.char_indices().rev().take(chars / 2).last().map_or(text.len(), |(at, _)| at);
    if tail <= head + GAP.len() {
        return text.to_owned();
    }
    // Half an id or a number would pass for a whole one.
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (start, end) = (&text[..head], &text[tail..]);
    let shorter = |whole: &'_ str, trimmed: usize| whole.len() - trimmed <= 40 && trimmed > 0;
    let start = Some(start.trim_end_matches(is_word))
        .filter(|rest| text[head..].starts_with(is_word) && shorter(start, rest.len()))
        .unwrap_or(start);
    let end = Some(end.trim_start_matches(is_word))
        .filter(|rest| text[..tail].ends_with(is_word) && shorter(end, rest.len()))
        .unwrap_or(end);
    [start.trim_end(), GAP, end.trim_start()].concat()
}
