//! Judges a policy from outside, for replay: it sees only the history and what was sent for it.
//!
//! A reply *misses* when it uses a literal that the history holds and the prompt does not.

mod literals;
mod refetch;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use serde_json::{Value, json};
use smallvec::SmallVec;

use crate::counting::framing::Framing;
use crate::error::{Error, Result};
use crate::formats::{Format, Meter, is_cache_marker};
use crate::identity;
use crate::json::Json;
use crate::message::{Content, Message};

/// An agent that misses something makes at most this many calls to get it back.
const MOST_SOURCES: usize = 3;

#[derive(Clone, Copy)]
pub enum List {
    History,
    Prompt,
}

/// A part of a message of the history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Spot {
    pub message: usize,
    pub part: usize,
}

#[derive(Clone, Copy, Debug)]
struct Exchange {
    call: Spot,
    result: Spot,
}

/// Where something that was missed is to be had.
#[derive(Debug)]
struct Source {
    text: Spot,
    /// The tool whose result it is.
    tool: Option<String>,
    /// The call that gave it, or else the latest call.
    exchange: Option<Exchange>,
}

/// A message, whatever its place. Its number is its index in `Audit::distinct`.
#[derive(Default)]
struct Distinct {
    /// How often each list holds it.
    copies: [u32; 2],
    /// The part, the hash of the id and the tool of each call.
    calls: Vec<(usize, u64, String)>,
    /// The part and the hash of the id of each result.
    results: Vec<(usize, u64)>,
}

#[derive(Clone, Copy)]
struct Row {
    number: usize,
    blocks: usize,
    cache_seconds: Option<u32>,
}

pub struct Audit {
    format: &'static dyn Format,
    lists: [Vec<Row>; 2],
    distinct: Vec<Distinct>,
    numbers: HashMap<u64, usize>,
    /// The number and the part of each message that holds a literal, oldest first.
    holders: HashMap<u64, SmallVec<[(u32, u32); 2]>>,
    /// The literals of the system prompt and tools.
    preamble: HashSet<u64>,
    has_calls: bool,
}

impl Audit {
    pub fn new(format: &'static dyn Format) -> Self {
        let (lists, distinct, numbers, holders, preamble) = Default::default();
        Self { format, lists, distinct, numbers, holders, preamble, has_calls: false }
    }

    /// Puts a message at the end of a list, or in place of another. Returns whether that is new.
    pub fn put(&mut self, list: List, at: usize, raw: Json) -> Result<bool> {
        let placed = |error: Error| error.in_item(at).in_key(self.format.history_key());
        let message = self.format.parse(raw).map_err(placed)?;
        let number = self.number_of(&message);
        let row = Row { number, blocks: message.parts.len(), cache_seconds: message.cache_seconds };
        self.distinct[number].copies[list as usize] += 1;
        let Some(place) = self.lists[list as usize].get_mut(at) else {
            self.lists[list as usize].push(row);
            return Ok(true);
        };
        let old = std::mem::replace(place, row).number;
        self.distinct[old].copies[list as usize] -= 1;
        Ok(old != number)
    }

    pub fn truncate(&mut self, list: List, len: usize) {
        let rows = &mut self.lists[list as usize];
        for row in rows.drain(len.min(rows.len())..) {
            self.distinct[row.number].copies[list as usize] -= 1;
        }
    }

    /// Takes the request without its history. Returns whether the provider caches unasked, and the
    /// cache lifetimes that the request names for its system prompt and tools, and for all of it.
    pub fn set_preamble(&mut self, request: Json) -> Result<(bool, Option<u32>, Option<u32>)> {
        self.preamble.clear();
        literals::scan(&request.render(), |literal| _ = self.preamble.insert(literal));
        let meter = Meter { count: &|_| 0, framing: Framing::of(self.format.name(), "") };
        let (marker, rest): (Vec<_>, Vec<_>) =
            request.entries().iter().partition(|(key, _)| is_cache_marker(key));
        let preamble = self.format.preamble(Json::Map(&rest), meter)?;
        let whole = self.format.preamble(Json::Map(&marker), meter)?;
        Ok((preamble.caches_by_default, preamble.cache_seconds, whole.cache_seconds))
    }

    /// For each cache marker in the prompt: the messages up to it, and its lifetime in seconds.
    pub fn breakpoints(&self) -> Vec<(usize, u32)> {
        let rows = self.lists[List::Prompt as usize].iter().zip(1..);
        rows.filter_map(|(row, length)| Some((length, row.cache_seconds?))).collect()
    }

    /// The shortest start of the prompt that ends within `blocks` blocks of its first `length`.
    pub fn reach(&self, length: usize, blocks: usize) -> usize {
        let mut passed = 0;
        let mut rows = self.lists[List::Prompt as usize].iter().take(length);
        let beyond = rows.rposition(|row| {
            passed += row.blocks;
            passed > blocks
        });
        beyond.map_or(0, |at| at + 1)
    }

    /// A pair for each source of what the list `reply` misses: its tool, and the messages that
    /// fetch it again. `history` gives the message at a spot, and calls get ids made from `id`.
    pub fn fetch_missed<'a>(
        &self,
        reply: Json,
        history: impl Fn(Spot) -> Result<Json<'a>>,
        id: &str,
    ) -> Result<Value> {
        let parse = |raw| self.format.parse(raw).map_err(|error| error.in_key("reply"));
        let reply = reply.items().iter().copied().map(parse).collect::<Result<Vec<_>>>()?;
        let read = |spot| self.format.parse(history(spot)?);
        let fetch = |(number, source): (usize, Source)| {
            let turn = refetch::messages(self.format, &source, read, &format!("{id}_{number}"))?;
            Ok(json!([source.tool.unwrap_or_default(), turn]))
        };
        self.missed(&reply).into_iter().enumerate().map(fetch).collect()
    }

    /// The fewest parts of the history that hold what `reply` uses and the prompt lacks.
    fn missed(&self, reply: &[Message]) -> Vec<Source> {
        let mut missing = self.missing(reply);
        if missing.is_empty() {
            return Vec::new();
        }
        let mut places = vec![None; self.distinct.len()];
        for (at, row) in self.lists[List::History as usize].iter().enumerate() {
            places[row.number] = Some(at);
        }
        let spots = |literal: &u64| {
            let holders = self.holders[literal].iter();
            holders.filter_map(|&(number, part)| {
                Some(Spot { message: places[number as usize]?, part: part as usize })
            })
        };
        let mut sources = Vec::new();
        while sources.len() < MOST_SOURCES {
            let mut held = HashMap::<Spot, usize>::new();
            missing.iter().flat_map(spots).for_each(|spot| *held.entry(spot).or_default() += 1);
            let Some((best, _)) = held.into_iter().max_by_key(|&(spot, count)| (count, spot))
            else {
                break;
            };
            missing.retain(|literal| spots(literal).all(|spot| spot != best));
            sources.push(self.source(best));
        }
        sources
    }

    fn missing(&self, reply: &[Message]) -> HashSet<u64> {
        let is_in = |list: List, literal| {
            let mut holders = self.holders.get(&literal).into_iter().flatten().rev();
            holders.any(|&(number, _)| self.distinct[number as usize].copies[list as usize] > 0)
        };
        let mut missing = HashSet::new();
        let mut check = |literal| {
            let is_shown = is_in(List::Prompt, literal) || self.preamble.contains(&literal);
            if !is_shown && is_in(List::History, literal) {
                missing.insert(literal);
            }
        };
        for part in reply.iter().flat_map(|message| &message.parts) {
            // An agent with no tools acts through its text.
            let acts = match part.content {
                Content::Call(_) => true,
                Content::Text(_) => !self.has_calls,
                _ => false,
            };
            if acts {
                literals::texts(&part.content, &mut |text| literals::scan(text, &mut check));
            }
        }
        missing
    }

    fn source(&self, text: Spot) -> Source {
        let own = self.exchange(text);
        let tool = own.map(|(_, tool)| tool.to_owned());
        let latest = || {
            let history = self.lists[List::History as usize].iter().enumerate();
            history.rev().find_map(|(message, row)| {
                let &(part, _) = self.distinct[row.number].results.last()?;
                self.exchange(Spot { message, part })
            })
        };
        Source { text, tool, exchange: own.or_else(latest).map(|(exchange, _)| exchange) }
    }

    /// The call that the part at `result` answers, and its tool.
    fn exchange(&self, result: Spot) -> Option<(Exchange, &str)> {
        let history = &self.lists[List::History as usize][..=result.message];
        let results = &self.distinct[history[result.message].number].results;
        let &(_, id) = results.iter().find(|&&(part, _)| part == result.part)?;
        history.iter().enumerate().rev().find_map(|(message, row)| {
            let (part, _, tool) =
                self.distinct[row.number].calls.iter().find(|call| call.1 == id)?;
            Some((Exchange { call: Spot { message, part: *part }, result }, tool.as_str()))
        })
    }

    /// Reads the message's literals, the first time that it is seen.
    fn number_of(&mut self, message: &Message) -> usize {
        let next = self.distinct.len();
        let number = *self.numbers.entry(identity::of_message(message)).or_insert(next);
        if number < next {
            return number;
        }
        let mut distinct = Distinct::default();
        for (at, part) in message.parts.iter().enumerate() {
            let holder = (number as u32, at as u32);
            let mut add = |literal| {
                let holders = self.holders.entry(literal).or_default();
                if holders.last() != Some(&holder) {
                    holders.push(holder);
                }
            };
            literals::texts(&part.content, &mut |text| literals::scan(text, &mut add));
            match &part.content {
                Content::Call(call) if !call.fixed => {
                    distinct.calls.push((at, identity::of_text(call.id), call.name.to_owned()));
                }
                Content::Result(result) if !result.fixed => {
                    distinct.results.push((at, identity::of_text(result.id)));
                }
                _ => {}
            }
        }
        self.has_calls |= !distinct.calls.is_empty();
        self.distinct.push(distinct);
        number
    }
}
