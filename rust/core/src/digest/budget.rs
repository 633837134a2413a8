//! Chooses the entries that fit a digest's budget.

use super::{Entry, INDENT, Voice, clip};
use crate::marker;

/// A request is dropped rather than clipped below this many tokens.
const SHORTEST_CLIP: usize = 48;

pub(super) struct Line<'a> {
    entry: &'a Entry,
    tokens: usize,
    in_focus: bool,
}

impl Voice {
    /// The voice's claim on a budget that is too small for all.
    fn weight(self) -> usize {
        match self {
            Self::User | Self::Earlier => 6,
            Self::Tool => 4,
            Self::Assistant => 3,
            Self::System => 1,
        }
    }

    /// Whether all of its entries matter enough to be clipped, where others are dropped.
    fn clips(self) -> bool {
        matches!(self, Self::User | Self::Earlier | Self::System)
    }

    fn render(self, text: &str) -> String {
        format!("{}{}", self.label(), text.replace('\n', INDENT))
    }
}

pub(super) fn lines<'a>(
    entries: impl Iterator<Item = &'a Entry>,
    focus: &str,
    count: &dyn Fn(&str) -> usize,
) -> Vec<Line<'a>> {
    let words = focus.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 3);
    let words = aho_corasick::AhoCorasick::builder().ascii_case_insensitive(true).build(words).ok();
    let line = |entry: &'a Entry| Line {
        entry,
        tokens: count(&entry.voice.render(&entry.text)) + 1,
        in_focus: words.as_ref().is_some_and(|words| words.is_match(&entry.text)),
    };
    entries.map(line).collect()
}

/// Shares `room` among `(demand, weight)` claims. What a small claim leaves goes to the others.
fn share(claims: &[(usize, usize)], mut room: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..claims.len()).collect();
    order.sort_by_key(|&at| claims[at].0 / claims[at].1);
    let mut weight: usize = claims.iter().map(|claim| claim.1).sum();
    let mut shares = vec![0; claims.len()];
    for at in order {
        shares[at] = claims[at].0.min(room * claims[at].1 / weight);
        room -= shares[at];
        weight -= claims[at].1;
    }
    shares
}

/// The rendered lines that fit `room`, in their first order.
pub(super) fn choose(lines: &[Line], room: usize, count: &dyn Fn(&str) -> usize) -> Vec<String> {
    let spoken = |voice| (0..lines.len()).filter(move |&at| lines[at].entry.voice == voice);
    let claims =
        Voice::ALL.map(|voice| (spoken(voice).map(|at| lines[at].tokens).sum(), voice.weight()));
    let mut allowed = vec![0; lines.len()];
    for (voice, room) in Voice::ALL.into_iter().zip(share(&claims, room)) {
        // The first request usually states the task; after it, the newest entries matter most.
        let first = spoken(voice).next().filter(|_| voice == Voice::User);
        let mut wanted: Vec<usize> = spoken(voice).rev().collect();
        wanted.sort_by_key(|&at| (Some(at) != first, !lines[at].in_focus));
        let mut left = room;
        wanted.retain(|&at| {
            let least =
                if voice.clips() { lines[at].tokens.min(SHORTEST_CLIP) } else { lines[at].tokens };
            left.checked_sub(least).inspect(|&rest| left = rest).is_some()
        });
        let claims: Vec<_> = wanted.iter().map(|&at| (lines[at].tokens, 1)).collect();
        for (at, tokens) in wanted.into_iter().zip(share(&claims, room)) {
            allowed[at] = tokens;
        }
    }
    let render = |(line, tokens): (&Line, usize)| {
        let Entry { voice, text } = line.entry;
        if tokens >= line.tokens {
            return voice.render(text);
        }
        let room = tokens.saturating_sub(count(&voice.render(" […] ")) + 1);
        let keep = marker::ends_within(text, room, &|end| count(&end.replace('\n', INDENT)));
        voice.render(&clip(text, 2 * keep))
    };
    lines.iter().zip(allowed).filter(|&(_, tokens)| tokens > 0).map(render).collect()
}
