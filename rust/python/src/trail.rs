//! Hashes by which a pool tells conversations apart. Nothing here counts tokens.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use tokenweir_core::formats::Format;
use tokenweir_core::identity::{of_message, of_wording, pair};
use tokenweir_core::ledger::{Ledger, MAX_MESSAGES};
use tokenweir_core::message::Role;

use crate::errors::{Failure, Fallible, guarded};
use crate::objects::{Arena, as_list};
use crate::pricing::format_named;

/// How far from the end `bearings` looks for replies.
const NEAR_END: usize = 256;

struct History<'py> {
    format: &'static dyn Format,
    list: Bound<'py, PyList>,
}

impl<'py> History<'py> {
    /// A missing or misshapen history is left for the window to report.
    fn of(format: &str, request: &Bound<'py, PyDict>) -> Fallible<Self> {
        let (py, format) = (request.py(), format_named(format)?);
        let key = format.history_key();
        let list = match request.get_item(key)?.filter(|history| !history.is_none()) {
            None => PyList::empty(py),
            Some(history) => match as_list(&history)? {
                Some(list) => list,
                None if key == "messages" => PyList::empty(py),
                None => PyList::new(py, [history])?,
            },
        };
        if list.len() > MAX_MESSAGES {
            return Err(Failure::new(format!("has more than {MAX_MESSAGES} items")).in_key(key));
        }
        Ok(Self { format, list })
    }

    /// A message's role, and its term in `Ledger::identity`.
    fn read(&self, at: usize) -> Fallible<(Role, u64)> {
        let read = || -> Fallible<_> {
            let (object, arena) = (self.list.get_item(at)?, Arena::new());
            let message = self.format.parse(arena.read(&object)?)?;
            Ok((message.role, pair(of_message(&message), at as u64)))
        };
        read().map_err(|failure| failure.in_item(at).in_key(self.format.history_key()))
    }
}

/// A mark for each message after the leading system ones, equal to `Ledger::identity` up to it,
/// and the indices of the first and the last that are replies.
#[pyfunction]
pub fn trail(
    format: &str,
    request: &Bound<'_, PyDict>,
) -> PyResult<(Vec<u64>, Option<usize>, Option<usize>)> {
    guarded(|| {
        let history = History::of(format, request)?;
        let (mut marks, mut first_reply, mut last_reply) = (Vec::<u64>::new(), None, None);
        for at in 0..history.list.len() {
            match history.read(at)? {
                (Role::System, _) if marks.is_empty() => {}
                (role, term) => {
                    if role == Role::Assistant {
                        last_reply = Some(marks.len());
                        first_reply = first_reply.or(last_reply);
                    }
                    marks.push(term.wrapping_add(marks.last().copied().unwrap_or(0)));
                }
            }
        }
        Ok((marks, first_reply, last_reply))
    })
}

/// The marks of the whole of `ledger`, and of its part up to the end of the last reply.
pub fn ends(ledger: &Ledger) -> (u64, Option<u64>) {
    let (head, reply) = (ledger.head(), ledger.last_reply());
    let has_reply = ledger.rows().get(reply).is_some_and(|row| row.role == Role::Assistant);
    (ledger.identity(head..ledger.len()), has_reply.then(|| ledger.identity(head..reply + 1)))
}

/// A hash of the system prompt, and two for each of the last two replies, newest first: of its
/// last message, and of that with what follows it up to the next reply.
#[pyfunction]
pub fn bearings(format: &str, request: &Bound<'_, PyDict>) -> PyResult<(u64, Vec<(u64, u64)>)> {
    guarded(|| {
        let history = History::of(format, request)?;
        let len = history.list.len();
        let (mut turns, mut following) = (Vec::new(), None::<u64>);
        for at in (len.saturating_sub(NEAR_END)..len).rev() {
            let (role, term) = history.read(at)?;
            if role != Role::Assistant {
                following = Some(pair(following.unwrap_or(0), term));
            } else if following.is_some() || turns.is_empty() {
                turns.push((term, pair(following.take().unwrap_or(0), term)));
                if turns.len() == 2 {
                    break;
                }
            }
        }
        Ok((system_prompt(&history, request)?, turns))
    })
}

fn system_prompt(history: &History, request: &Bound<'_, PyDict>) -> Fallible<u64> {
    let mut hash = 0;
    for (key, inner) in history.format.system_paths().iter().filter_map(|path| path.split_first()) {
        if let Some(value) = request.get_item(key)? {
            let arena = Arena::new();
            let value = arena.read(&value).map_err(|failure| failure.in_key(key))?;
            hash ^= of_wording(inner.iter().fold(value, |value, key| value.get(key)));
        }
    }
    for at in 0..history.list.len() {
        let (Role::System, term) = history.read(at)? else { break };
        hash = pair(hash, term);
    }
    Ok(hash)
}
