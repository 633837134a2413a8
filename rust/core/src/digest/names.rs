//! The ids and names that the work is most likely to use again.

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use serde_json::Value;

use super::entry::{Body, Entry, Kind};
use crate::marker::Ref;
use crate::salient;

/// A mention counts half when it is this many entries old.
const HALF_LIFE: f32 = 30.0;
/// A name that a speaker wrote is in use; one that a tool printed only may be.
const WRITTEN: f32 = 4.0;
const PRINTED: f32 = 1.0;
/// The search goes back no further once it has met this many, which no budget could hold.
const MOST_NAMES: usize = 10_000;

pub struct Name<'a> {
    pub text: &'a str,
    /// The latest entry that holds it.
    pub entry: usize,
    /// Orders the names of one entry as it has them.
    pub found: usize,
    score: f32,
    counted_in: usize,
    is_sent: bool,
}

/// Best first, and without those in the messages that stay.
pub fn ranked<'a>(entries: &'a [Entry], most: usize) -> Vec<Name<'a>> {
    let mut places: HashMap<&str, usize> = HashMap::new();
    let mut names: Vec<Name> = Vec::new();
    for (age, (at, entry)) in entries.iter().enumerate().rev().enumerate() {
        if names.len() > MOST_NAMES && !entry.stays && !entry.carried {
            continue;
        }
        let recency = HALF_LIFE / (HALF_LIFE + age as f32);
        let mut read = |text: &'a str, weight: f32| {
            each_name(text, |text| {
                let found = *places.entry(text).or_insert(names.len());
                if found == names.len() {
                    let counted_in = usize::MAX;
                    names.push(Name {
                        text,
                        entry: at,
                        found,
                        score: 0.0,
                        counted_in,
                        is_sent: false,
                    });
                }
                let name = &mut names[found];
                name.is_sent |= entry.stays;
                if std::mem::replace(&mut name.counted_in, at) != at {
                    name.score += weight * recency;
                }
            });
        };
        match &entry.body {
            Body::Text(_) if entry.kind.is_list() && !entry.carried => {}
            Body::Text(text) => {
                read(text, if entry.kind == Kind::Data { PRINTED } else { WRITTEN });
            }
            Body::Step(step) => {
                each_text(&step.arguments, &mut |text| read(text, WRITTEN));
                step.output.iter().for_each(|output| read(&output.text, PRINTED));
            }
        }
    }
    names.retain(|name| !name.is_sent && !is_noise(name.text));
    names.sort_by(|a, b| b.score.total_cmp(&a.score));
    names.truncate(most);
    names
}

/// A `#` before an id is part of it: a tool may refuse an order number that lacks it.
fn each_name<'a>(text: &'a str, mut visit: impl FnMut(&'a str)) {
    salient::names(text, |name| {
        let at = name.as_ptr().addr() - text.as_ptr().addr();
        visit(&text[at - usize::from(text[..at].ends_with('#'))..at + name.len()]);
    });
}

/// Our own refs, memory addresses, and the hex tags that hosts put on each output.
fn is_noise(name: &str) -> bool {
    let is_tag = name.len() == 6
        && name.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
        && name.parse::<u32>().is_err();
    is_tag || (name.starts_with("0x") && name.len() <= 18) || Ref::parse(name).is_some()
}

fn each_text<'a>(value: &'a Value, visit: &mut dyn FnMut(&'a str)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter().for_each(|item| each_text(item, visit)),
        Value::Object(map) => map.values().for_each(|item| each_text(item, visit)),
        _ => {}
    }
}

pub fn in_texts<'a>(texts: impl Iterator<Item = &'a String>) -> HashSet<&'a str> {
    let mut names = HashSet::new();
    texts.for_each(|text| each_name(text, |name| _ = names.insert(name)));
    names
}
