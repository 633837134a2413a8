//! Requests as raw bytes. A message is known again by its bytes, and is sent as those bytes.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bumpalo::Bump;
use foldhash::HashMap;
use self_cell::self_cell;

use super::outline::{Bytes, Fresh, Guides, Outline};
use super::parse::{Parser, read_json};
use super::splice::{add_member, splice};
use super::{Copies, Difference, Differences, Outgoing, Request, Search, Shape, Source};
use crate::change::Change;
use crate::error::Result;
use crate::formats::Format;
use crate::json::Json;

self_cell!(
    struct Parsed {
        owner: Bump,
        #[covariant]
        dependent: Fresh,
    }
);

/// Reads the bodies of one window or of a whole pool.
#[derive(Default)]
pub struct BodyReader(Guides);

impl BodyReader {
    pub fn read(&self, format: &dyn Format, bytes: Bytes) -> Result<Body> {
        self.read_within(format, bytes, usize::MAX)
    }

    /// Refuses a body of more than `most_values`.
    pub fn read_within(
        &self,
        format: &dyn Format,
        bytes: Bytes,
        most_values: usize,
    ) -> Result<Body> {
        let mut outline = None;
        let parsed = Parsed::try_new(Bump::new(), |arena| {
            let (found, fresh) = self.0.scan(bytes, format.history_key(), most_values, arena)?;
            outline = Some(found);
            Result::Ok(fresh)
        })?;
        let outline = outline.unwrap_or_else(|| unreachable!("the scan succeeded"));
        Ok(Body { outline, parsed: Mutex::new(Some(parsed)) })
    }
}

/// A request body that is known to be valid JSON.
pub struct Body {
    outline: Arc<Outline>,
    /// What checking it had to parse, until a session has counted that.
    parsed: Mutex<Option<Parsed>>,
}

impl Body {
    fn values<T>(
        &self,
        spans: &[Range<usize>],
        visit: impl FnOnce(&[Json]) -> Result<T>,
    ) -> Result<T> {
        let (held, arena) = (self.parsed.try_lock(), Bump::new());
        let fresh = held.as_deref().ok().and_then(Option::as_ref);
        let fresh = fresh.map_or(&[][..], |parsed| parsed.borrow_dependent());
        let value = |span: &Range<usize>| match fresh.binary_search_by_key(&span.start, |v| v.0) {
            Ok(found) => Ok(fresh[found].1),
            Err(_) => Ok(Parser::new(&arena).value_at(self.outline.bytes(), span.start)?.0),
        };
        visit(&spans.iter().map(value).collect::<Result<smallvec::SmallVec<[_; 4]>>>()?)
    }
}

impl Request for &Body {
    fn shape(&self) -> Shape {
        self.outline.shape
    }

    fn message_count(&self) -> usize {
        self.outline.messages.len()
    }

    fn fields<T>(&self, keys: &[&'static str], visit: impl FnOnce(Json) -> Result<T>) -> Result<T> {
        let (keys, spans): (Vec<&str>, Vec<_>) =
            keys.iter().filter_map(|&key| Some((key, self.outline.span(key)?))).unzip();
        self.values(&spans, |values| {
            visit(Json::Map(&keys.into_iter().zip(values.iter().copied()).collect::<Vec<_>>()))
        })
    }

    fn message<T>(&self, at: usize, visit: impl FnOnce(Json) -> Result<T>) -> Result<T> {
        self.values(&self.outline.messages[at..=at], |values| visit(values[0]))
    }
}

/// The last body of one conversation.
#[derive(Default)]
pub struct Bodies {
    last: Option<Arc<Outline>>,
    copies: Copies<Vec<u8>>,
}

impl Source for Bodies {
    type Request<'r> = &'r Body;
    type Update = BodyUpdate;
    type Held = Box<[u8]>;

    fn has_same_fields(&mut self, body: &&Body, keys: &[&'static str]) -> bool {
        let is_same = |last: &Outline, key| last.field(key) == body.outline.field(key);
        self.last.as_ref().is_some_and(|last| keys.iter().all(|key| is_same(last, key)))
    }

    fn compare<T>(
        &mut self,
        body: &&Body,
        search: &Search,
        mut read: impl FnMut(Json) -> Result<T>,
    ) -> Result<(Differences<T>, BodyUpdate)> {
        let (last, len) = (self.last.as_ref().filter(|_| !search.afresh), body.message_count());
        let old = |at| last.and_then(|last| last.message(at));
        let new = |at| body.outline.message(at);
        let old_len = last.map_or(0, |last| last.messages.len());
        let (mut found, mut by_content) = (Vec::new(), None::<HashMap<_, _>>);
        for at in body.outline.may_differ(last).into_iter().filter(|&at| old(at) != new(at)) {
            // A lone change, such as a new system message, is not worth an index of the rest.
            if at < old_len && (len < old_len || found.len() > MOST_MARKERS) {
                by_content.get_or_insert_with(|| (at..old_len).map(|at| (old(at), at)).collect());
            }
            let difference = match by_content.as_ref().and_then(|index| index.get(&new(at))) {
                Some(&from) => Difference::Moved(from),
                None => Difference::Read(body.message(at, &mut read).map_err(|e| e.in_item(at))?),
            };
            found.push((at, difference));
        }
        if let Ok(mut parsed) = body.parsed.try_lock() {
            *parsed = None;
        }
        Ok((Differences { len, found }, BodyUpdate(body.outline.clone())))
    }

    fn commit(&mut self, update: BodyUpdate) {
        self.last = Some(update.0);
    }

    fn hold(&self, at: usize) -> Box<[u8]> {
        self.message(Some(at)).into()
    }

    fn bytes_of(&self, at: usize) -> usize {
        self.message(Some(at)).len()
    }

    fn kept_bytes(&self) -> usize {
        self.last.as_ref().map_or(0, |last| last.heap_bytes())
    }

    fn read_held<T>(held: &Box<[u8]>, visit: impl FnOnce(Json) -> Result<T>) -> Result<T> {
        read_json(held, visit)
    }
}

/// Moving these from message to message changes that many messages, and moves none.
const MOST_MARKERS: usize = 4;

pub struct BodyUpdate(Arc<Outline>);

impl Bodies {
    fn message(&self, at: Option<usize>) -> &[u8] {
        self.last.as_ref().zip(at).and_then(|(last, at)| last.message(at)).unwrap_or_default()
    }

    /// Frees what can be made again.
    pub fn rest(&mut self) {
        self.copies = Copies::default();
    }

    /// The body to send, in pieces. A single piece is the last body itself.
    pub fn write(
        &mut self,
        format: &dyn Format,
        outgoing: &Outgoing,
    ) -> Result<Vec<Cow<'_, [u8]>>> {
        let mut copies = std::mem::take(&mut self.copies);
        let make = |origin, change: &Change| spliced(self.message(origin), change);
        copies.refresh(outgoing.entries.unwrap_or_default(), |_| true, make)?;
        self.copies = copies;
        let Some(last) = self.last.as_deref() else { return Ok(Vec::new()) };
        let bytes = last.bytes();

        let mut replaced = Vec::new();
        if outgoing.entries.is_some()
            || outgoing.len < last.messages.len()
            || !outgoing.breakpoints.is_empty()
        {
            replaced
                .extend(last.span(format.history_key()).zip(Some(self.history(last, outgoing)?)));
        }
        let end = last.fields.last().map_or(0, |field| field.value.end);
        for (step, change) in outgoing.fields.iter().flat_map(Change::members) {
            replaced.push(if let Some(span) = step.key().and_then(|key| last.span(key)) {
                (span.clone(), vec![spliced(&bytes[span], change)?.into()])
            } else {
                let mut member = vec![b','];
                add_member(*step, change, &mut member)?;
                (end..end, vec![member.into()])
            });
        }
        replaced.sort_by_key(|(span, _)| span.start);
        let (mut pieces, mut done) = (Vec::new(), 0);
        for (span, new) in replaced {
            pieces.push(bytes[done..span.start].into());
            pieces.extend(new);
            done = span.end;
        }
        pieces.push(bytes[done..].into());
        Ok(pieces)
    }

    /// Messages that were neighbours keep what stood between them.
    fn history<'a>(&'a self, last: &'a Outline, outgoing: &Outgoing) -> Result<Vec<Cow<'a, [u8]>>> {
        let (bytes, spans) = (last.bytes(), &last.messages);
        let (mut pieces, mut copies) = (vec![Cow::from(b"[")], self.copies.iter());
        let (mut previous, mut breakpoints) =
            (None::<usize>, outgoing.breakpoints.iter().peekable());
        for at in 0..outgoing.len {
            let (origin, is_changed) = outgoing.entry(at);
            pieces.extend(match (previous, origin) {
                _ if at == 0 => None,
                (Some(previous), Some(origin)) if previous + 1 == origin => {
                    Some(bytes[spans[previous].end..spans[origin].start].into())
                }
                _ => Some(b",".into()),
            });
            let copy = if is_changed { copies.next() } else { None };
            let message = copy.map_or_else(|| self.message(origin), Vec::as_slice);
            pieces.push(match breakpoints.next_if(|breakpoint| breakpoint.0 == at) {
                Some((_, change)) => spliced(message, change)?.into(),
                None => message.into(),
            });
            previous = origin;
        }
        pieces.push(b"]".into());
        Ok(pieces)
    }
}

fn spliced(old: &[u8], change: &Change) -> Result<Vec<u8>> {
    let mut new = Vec::new();
    splice(old, change, &mut new)?;
    Ok(new)
}
