//! Shares a budget among the entries: facts first, then detail, and narration last.

use std::cell::OnceCell;

use aho_corasick::AhoCorasick;

use super::entry::{self, CARRIED_NOTE, Detail, Entry, Kind, OMITTED_NOTE, clip};
use super::names::{self, Name};
use super::needs::{Need, needs};
use super::step::Step;
use crate::marker;

/// A text is dropped rather than clipped below this many tokens.
const SHORTEST_CLIP: usize = 48;
/// The same for a result, behind a call that is shown whole up to this many bytes.
const SHORTEST_RESULT: usize = 160;
/// A report cut any shorter keeps only its greeting and its footer.
const SHORTEST_REPORT: usize = 500;
const LONGEST_HEAD: usize = 400;
/// Names take at most this share of the budget.
const NAMES_SHARE: f64 = 0.4;
const NAMES_WEIGHT: usize = 8;
const ONE_CALL: usize = 80;
/// No real vocabulary averages more characters a token.
const CHARS_PER_TOKEN: usize = 8;

/// The facts, with their claims on a budget that is too small for all.
const FACTS: [(Need, usize); 14] = [
    (Need::OpenError, 4),
    (Need::Change, 10),
    (Need::Task, 32),
    (Need::Said, 24),
    (Need::Earlier, 16),
    (Need::Focus, 12),
    (Need::Question, 8),
    (Need::Guidance, 6),
    (Need::Report, 6),
    (Need::Path, 12),
    (Need::Command, 14),
    (Need::Step, 3),
    (Need::Reply, 3),
    (Need::Data, 2),
];

/// Whether a model has written the story, so that only facts are wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Everything,
    Facts,
}

struct Line<'a> {
    entry: &'a Entry,
    need: Need,
    in_focus: bool,
    /// For each `Detail`, made when first asked for: the line and its tokens.
    forms: [OnceCell<(String, usize)>; 3],
}

pub struct Budget<'a> {
    lines: Vec<Line<'a>>,
    names: Vec<Name<'a>>,
    scope: Scope,
    tokens: usize,
    count: &'a dyn Fn(&str) -> usize,
}

/// A line as it will be written, or an empty one, and its tokens.
type Chosen = Vec<(String, usize)>;

impl<'a> Budget<'a> {
    pub fn new(
        entries: &'a [Entry],
        (tokens, scope): (usize, Scope),
        focus: &str,
        count: &'a dyn Fn(&str) -> usize,
    ) -> Self {
        let words = focus.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 3);
        let words = AhoCorasick::builder().ascii_case_insensitive(true).build(words).ok();
        let words = words.filter(|words| words.patterns_len() > 0);
        let line = |(entry, need): (&'a Entry, Need)| {
            let in_focus = words.as_ref().is_some_and(|w| w.is_match(&entry.text(Detail::Brief)));
            let is_minor = matches!(need, Need::Step | Need::Data | Need::Reply | Need::Narration);
            let need = if in_focus && is_minor { Need::Focus } else { need };
            Line { entry, need, in_focus, forms: Default::default() }
        };
        let lines = entries.iter().zip(needs(entries)).map(line).collect();
        Self { lines, names: names::ranked(entries, tokens / 2), scope, tokens, count }
    }

    pub fn write(&self) -> String {
        let mut room = self.tokens.saturating_sub((self.count)(OMITTED_NOTE));
        // Lines are counted one by one, which is close to the size of the whole but not equal.
        loop {
            let text = self.fill(room);
            match (self.count)(&text) {
                used if used <= self.tokens => return text,
                _ if room == 0 => return String::new(),
                used => room = room.saturating_sub((used - self.tokens).max(room / 50)),
            }
        }
    }

    fn fill(&self, room: usize) -> String {
        let mut chosen: Chosen = vec![Default::default(); self.lines.len()];
        let left = |chosen: &Chosen| room.saturating_sub(chosen.iter().map(|line| line.1).sum());
        let is_wanted =
            |need| self.scope == Scope::Everything || !matches!(need, Need::Reply | Need::Step);
        let facts: Vec<_> = FACTS.into_iter().filter(|&(need, _)| is_wanted(need)).collect();

        let demand = |need| {
            let sizes = self.wanted(need).into_iter().map(|at| self.form(at, self.least(at)).1);
            sum_up_to(sizes, room)
        };
        let most_for_names = (room as f64 * NAMES_SHARE) as usize;
        let for_names = sum_up_to(self.names.iter().map(|name| self.cost(name)), most_for_names);
        let claims = facts.iter().map(|&(need, weight)| (demand(need), weight));
        let claims: Vec<_> = claims.chain([(for_names, NAMES_WEIGHT)]).collect();
        let mut rest = room;
        for (at, &(need, _)) in facts.iter().enumerate() {
            // A call cannot be clipped, so a share that is too small for one would be lost.
            let is_call = matches!(need, Need::OpenError | Need::Change);
            let least = if is_call { ONE_CALL.min(room / 3) } else { 0 };
            let share = share(&claims[at..], rest)[0].max(least);
            rest -= share - self.choose(need, share, &mut chosen);
        }

        let shown = names::in_texts(chosen.iter().map(|line| &line.0));
        let most_for_names = left(&chosen).min(most_for_names);
        let (mut names, mut for_names, mut listed) = (Vec::new(), 0, vec![0; chosen.len()]);
        for name in self.names.iter().filter(|name| !shown.contains(name.text)) {
            let cost = self.cost(name);
            if for_names + cost > most_for_names {
                break;
            }
            for_names += cost;
            listed[name.entry] += cost;
            names.push(name);
        }

        if self.scope == Scope::Everything {
            let mut left = left(&chosen).saturating_sub(for_names);
            left = self.add_detail(Detail::Fair, |_| Some(0), left, &mut chosen);
            // A whole record needs no list of its names.
            let is_record =
                |at: usize| self.lines[at].entry.step().is_some_and(Step::returned_record);
            left = self.add_detail(
                Detail::Full,
                |at| is_record(at).then(|| listed[at]),
                left,
                &mut chosen,
            );
            left = self.choose(Need::Narration, left, &mut chosen);
            self.add_detail(Detail::Full, |_| Some(0), left, &mut chosen);
        }
        self.join(&chosen, names)
    }

    fn cost(&self, name: &Name) -> usize {
        (self.count)(&[" ", name.text].concat())
    }

    /// Calls come in forms, and are never clipped. Any other line is whole or clipped.
    fn least(&self, at: usize) -> Detail {
        let is_step = matches!(self.lines[at].entry.kind, Kind::Step | Kind::Change);
        if is_step { Detail::Brief } else { Detail::Full }
    }

    fn form(&self, at: usize, detail: Detail) -> &(String, usize) {
        let Line { entry, forms, .. } = &self.lines[at];
        forms[detail as usize].get_or_init(|| {
            let line = entry.line(&clip(&entry.text(detail), self.tokens * CHARS_PER_TOKEN));
            let tokens = (self.count)(&line) + 1;
            (line, tokens)
        })
    }

    /// The lines with this need, best first: those in focus, and then the newest.
    fn wanted(&self, need: Need) -> Vec<usize> {
        let is_wanted = |&at: &usize| self.lines[at].need == need && self.lines[at].is_written();
        let mut wanted: Vec<usize> = (0..self.lines.len()).rev().filter(is_wanted).collect();
        let is_main = |entry: &Entry| matches!(entry.kind, Kind::User | Kind::Place);
        wanted.sort_by_key(|&at| (!is_main(self.lines[at].entry), !self.lines[at].in_focus));
        wanted
    }

    /// Chooses lines with this need for `room` tokens, and returns what is left of them.
    fn choose(&self, need: Need, room: usize, chosen: &mut Chosen) -> usize {
        let (mut left, mut taken) = (room, Vec::new());
        for at in self.wanted(need) {
            let whole = self.form(at, self.least(at)).1;
            let least = match self.lines[at].entry.kind {
                Kind::Step | Kind::Change => whole,
                kind if kind.is_list() => whole,
                Kind::Report => whole.min(SHORTEST_REPORT).min(room.max(SHORTEST_CLIP)),
                kind if kind.is_call() => whole.min(SHORTEST_RESULT).min(room.max(SHORTEST_CLIP)),
                _ => whole.min(SHORTEST_CLIP),
            };
            match left.checked_sub(least) {
                Some(rest) => left = rest,
                None if left < SHORTEST_CLIP => break,
                None => continue,
            }
            taken.push((at, least, whole));
        }
        let claims: Vec<_> = taken.iter().map(|&(_, least, whole)| (whole - least, 1)).collect();
        let mut used = 0;
        for ((at, least, whole), more) in taken.into_iter().zip(share(&claims, left)) {
            chosen[at] = if least + more == whole {
                self.form(at, self.least(at)).clone()
            } else {
                self.clipped(self.lines[at].entry, least + more)
            };
            used += chosen[at].1;
        }
        room.saturating_sub(used)
    }

    fn clipped(&self, entry: &Entry, tokens: usize) -> (String, usize) {
        let text = clip(&entry.text(Detail::Full), 2 * tokens * CHARS_PER_TOKEN);
        let lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty());
        let text = lines.collect::<Vec<_>>().join("\n");
        let is_head = |&end: &usize| entry.kind.is_call() && end < LONGEST_HEAD.min(2 * tokens);
        let (head, text) = text.split_at(text.find('\n').filter(is_head).map_or(0, |end| end + 1));
        let line = |text: &str| entry.line(&[head, text].concat());
        let frame = (self.count)(&line(""));
        let count = |end: &str| (self.count)(&line(end)).saturating_sub(frame);
        let keep = marker::ends_within(text, tokens.saturating_sub(frame + 5), &count);
        let line = line(&clip(text, 2 * keep));
        let tokens = (self.count)(&line) + 1;
        (line, tokens)
    }

    /// Shows more of the chosen calls, newest first, and returns the room that is left. `frees`
    /// gives the tokens that this saves elsewhere, or `None` to pass a call over.
    fn add_detail(
        &self,
        detail: Detail,
        frees: impl Fn(usize) -> Option<usize>,
        mut room: usize,
        chosen: &mut Chosen,
    ) -> usize {
        for (at, line) in chosen.iter_mut().enumerate().rev() {
            if line.1 > 0
                && self.least(at) == Detail::Brief
                && let Some(freed) = frees(at)
            {
                let form = self.form(at, detail);
                if let Some(rest) = (room + freed + line.1).checked_sub(form.1) {
                    (room, *line) = (rest, form.clone());
                }
            }
        }
        room
    }

    /// A name stands under the call that printed it, if that is shown.
    fn join(&self, chosen: &Chosen, mut names: Vec<&Name>) -> String {
        let shown = names::in_texts(chosen.iter().map(|line| &line.0));
        names.retain(|name| !shown.contains(name.text));
        let is_placed = |at: usize| chosen[at].1 > 0 && self.lines[at].entry.step().is_some();
        let place = |name: &Name| if is_placed(name.entry) { name.entry } else { chosen.len() };
        names.sort_by_key(|name| (place(name), name.found));
        let mut groups = names.chunk_by(|a, b| place(a) == place(b)).peekable();

        let written = || self.lines.iter().zip(chosen).filter(|(line, _)| line.is_written());
        let omits = written().any(|(line, text)| {
            text.1 == 0 && !matches!(line.need, Need::Narration | Need::Path | Need::Command)
        });
        let carries = written().any(|(line, text)| text.1 > 0 && line.entry.carried);
        let notes = [(omits, OMITTED_NOTE), (carries, CARRIED_NOTE)];
        let mut lines: Vec<String> = notes.iter().filter(|n| n.0).map(|n| n.1.into()).collect();
        let mut lists = Vec::new();
        for (at, (line, (text, _))) in self.lines.iter().zip(chosen).enumerate() {
            let Entry { kind, carried, .. } = *line.entry;
            if kind.is_list() {
                lists.extend((!text.is_empty()).then_some((
                    (kind as usize, !carried),
                    line.entry,
                    text,
                )));
            } else if !text.is_empty() {
                let own = groups.next_if(|group| place(group[0]) == at);
                lines.push(own.map_or(text.clone(), |own| {
                    [text, entry::NAMES_IN_STEP, &spaced(own)].concat()
                }));
            }
        }
        lists.sort_by_key(|item| item.0);
        for list in lists.chunk_by(|a, b| a.0 == b.0) {
            lines.push(entry::line(list[0].1.kind, list[0].1.carried, ""));
            lines.extend(list.iter().map(|item| item.2.clone()));
        }
        lines.extend(groups.map(|rest| entry::line(Kind::Names, false, &spaced(rest))));
        lines.join("\n")
    }
}

impl Line<'_> {
    /// The names of an earlier digest are ranked anew.
    fn is_written(&self) -> bool {
        !self.entry.stays && self.entry.kind != Kind::Names
    }
}

fn spaced(names: &[&Name]) -> String {
    names.iter().map(|name| name.text).collect::<Vec<_>>().join(" ")
}

fn sum_up_to(mut sizes: impl Iterator<Item = usize>, most: usize) -> usize {
    sizes.try_fold(0, |sum, size| Some(sum + size).filter(|&sum| sum < most)).unwrap_or(most)
}

/// Shares `room` among `(demand, weight)` claims. What a small claim leaves goes to the others.
fn share(claims: &[(usize, usize)], mut room: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..claims.len()).collect();
    order.sort_by(|&a, &b| (claims[a].0 * claims[b].1).cmp(&(claims[b].0 * claims[a].1)));
    let mut weight: usize = claims.iter().map(|claim| claim.1).sum();
    let mut shares = vec![0; claims.len()];
    for at in order {
        shares[at] = claims[at].0.min(room * claims[at].1 / weight);
        room -= shares[at];
        weight -= claims[at].1;
    }
    shares
}
