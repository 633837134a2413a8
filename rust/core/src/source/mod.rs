//! Where messages live. The engine keeps only numbers, and asks a source for the rest.

mod body;
mod copies;
mod outline;
mod parse;
mod splice;

use std::ops::Range;
use std::sync::Arc;

pub use body::{Bodies, Body, BodyReader, BodyUpdate};
pub use copies::Copies;
pub use parse::{most_values, read_json, read_json_in, read_reply};

use crate::change::Change;
use crate::error::{Error, Result};
use crate::formats::{FORMATS, Format};
use crate::json::Json;
use crate::ledger::MAX_MESSAGES;

/// How a request gives its history.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Absent,
    /// One message, or bare text, in place of a list.
    Single,
    List,
}

/// One incoming request, in a known format.
pub trait Request {
    fn shape(&self) -> Shape;

    fn message_count(&self) -> usize;

    /// Visits a map of those of `keys` that are present.
    fn fields<T>(&self, keys: &[&'static str], visit: impl FnOnce(Json) -> Result<T>) -> Result<T>;

    fn message<T>(&self, at: usize, visit: impl FnOnce(Json) -> Result<T>) -> Result<T>;

    fn model_name(&self, format: &dyn Format) -> Result<String> {
        let key = format.facts().model_key;
        self.fields(&[key], |request| match request.get(key) {
            Json::Null => Ok(String::new()),
            Json::Text(name) => Ok(name.to_owned()),
            _ => Err(Error::malformed("must be text").in_key(key)),
        })
    }

    /// Refuses a history that `format` cannot take.
    fn check_history(&self, format: &dyn Format, may_be_absent: bool) -> Result<()> {
        let key = format.history_key();
        let is_meant = |other: &&dyn Format| {
            let key = other.history_key();
            self.fields(&[key], |given| Ok(!given.get(key).is_null())).unwrap_or(true)
        };
        let problem = match self.shape() {
            Shape::Absent if !may_be_absent => match FORMATS.iter().copied().find(is_meant) {
                Some(other) => format!("is missing; was the format {:?} meant?", other.name()),
                None => "is missing".to_owned(),
            },
            Shape::Single if !format.facts().takes_single_message => "must be a list".to_owned(),
            _ if self.message_count() > MAX_MESSAGES => {
                format!("has more than {MAX_MESSAGES} items")
            }
            _ => return Ok(()),
        };
        Err(Error::malformed(problem).in_key(key))
    }
}

/// The messages of the last request that was taken in.
pub trait Source: Default {
    type Request<'r>: Request;
    /// What `commit` needs.
    type Update;
    /// One message, which can outlive its place in the history.
    type Held: Clone;

    /// Whether the fields under `keys` are as they were when this was last asked.
    fn has_same_fields(&mut self, request: &Self::Request<'_>, keys: &[&'static str]) -> bool;

    /// Calls `read` on each message with new content. Nothing changes until `commit`, so an
    /// error loses nothing.
    fn compare<T>(
        &mut self,
        request: &Self::Request<'_>,
        search: &Search,
        read: impl FnMut(Json) -> Result<T>,
    ) -> Result<(Differences<T>, Self::Update)>;

    fn commit(&mut self, update: Self::Update);

    fn hold(&self, at: usize) -> Self::Held;

    /// Whether a message is sure to be as it was when it was counted.
    fn is_unchanged(&self, _at: usize) -> bool {
        true
    }

    /// About how much memory one message takes, and all that the source keeps alive.
    fn bytes_of(&self, at: usize) -> usize;
    fn kept_bytes(&self) -> usize;

    fn read_held<T>(held: &Self::Held, visit: impl FnOnce(Json) -> Result<T>) -> Result<T>;

    fn read<T>(&self, at: usize, visit: impl FnOnce(Json) -> Result<T>) -> Result<T> {
        Self::read_held(&self.hold(at), visit)
    }
}

/// How closely `Source::compare` must look.
#[derive(Default)]
pub struct Search<'a> {
    /// Every message is to be read again, as for another tokenizer.
    pub afresh: bool,
    /// Messages behind a summary, less `kept`. Finding edits in place there may take some requests.
    pub hidden: Range<usize>,
    pub kept: &'a [usize],
}

pub enum Difference<T> {
    /// The content that stood at this position before.
    Moved(usize),
    Read(T),
}

pub struct Differences<T> {
    pub len: usize,
    /// Ascending. Positions that are not listed kept their content.
    pub found: Vec<(usize, Difference<T>)>,
}

impl<T> Differences<T> {
    /// The first position whose content is new or gone.
    pub fn first(&self) -> usize {
        self.found.first().map_or(self.len, |found| found.0)
    }
}

/// One message to send.
#[derive(Clone)]
pub struct SentMessage {
    /// Its position in the history. A summary's message has none.
    pub origin: Option<u32>,
    /// It is the same `Arc` for as long as the changed message stays the same.
    pub change: Option<Arc<Change>>,
}

/// A request to send, as what differs from the caller's.
pub struct Outgoing<'a> {
    /// Of these, the first `len` are sent. `None` stands for the history as it is.
    pub entries: Option<&'a [SentMessage]>,
    pub len: usize,
    /// Further changes to a few of them, by ascending position. They are made for each request.
    pub breakpoints: Vec<(usize, Change)>,
    pub fields: Option<Change>,
    /// Values to add to the comma-separated headers of these names.
    pub headers: Vec<(&'static str, String)>,
}

impl Outgoing<'_> {
    /// A message's position in the history, and whether a copy is sent in its place.
    pub fn entry(&self, at: usize) -> (Option<usize>, bool) {
        self.entries.map_or((Some(at), false), |entries| {
            (entries[at].origin.map(|at| at as usize), entries[at].change.is_some())
        })
    }
}
