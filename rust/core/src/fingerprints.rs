//! Hashes by which a pool tells conversations apart. Nothing here counts tokens.
//!
//! Stores hold them in their keys, so they must stay as they are.

use crate::error::Result;
use crate::formats::Format;
use crate::identity::{of_message, of_wording, pair};
use crate::ledger::Ledger;
use crate::message::Role;
use crate::source::Request;

/// How far from the end `recent_hashes` looks for replies.
const NEAR_END: usize = 256;

/// A message's role, and its term in `Ledger::identity`.
fn read(format: &dyn Format, request: &impl Request, at: usize) -> Result<(Role, u64)> {
    let read = request.message(at, |raw| {
        let message = format.parse(raw)?;
        Ok((message.role, pair(of_message(&message), at as u64)))
    });
    read.map_err(|error| error.in_item(at).in_key(format.history_key()))
}

/// A hash for each message after the leading system ones, equal to `Ledger::identity` up to it,
/// and the indices at which the first and the last reply begin.
pub type Prefixes = (Vec<u64>, Option<usize>, Option<usize>);

pub fn prefix_hashes(format: &dyn Format, request: &impl Request) -> Result<Prefixes> {
    request.check_history(format, true)?;
    let (mut hashes, mut first_reply, mut last_reply) = (Vec::<u64>::new(), None, None);
    let mut before = Role::System;
    for at in 0..request.message_count() {
        match read(format, request, at)? {
            (Role::System, _) if hashes.is_empty() => {}
            (role, term) => {
                if std::mem::replace(&mut before, role) != role && role == Role::Assistant {
                    last_reply = Some(hashes.len());
                    first_reply = first_reply.or(last_reply);
                }
                hashes.push(term.wrapping_add(hashes.last().copied().unwrap_or(0)));
            }
        }
    }
    Ok((hashes, first_reply, last_reply))
}

/// The prefix hash of a whole history, each with that of a part which the next request is likely to
/// keep: up to the last reply, for the caller's history and for what is sent, which the caller may
/// adopt; and the caller's without its last message, which may be a note.
pub type EndHashes = [(u64, Option<u64>); 3];

pub fn end_hashes(history: &Ledger, sent: &Ledger) -> EndHashes {
    let ends = |ledger: &Ledger, at_least: usize| {
        let (head, reply) = (ledger.head(), ledger.last_reply());
        let has_reply = ledger.rows().get(reply).is_some_and(|row| row.role == Role::Assistant);
        let part = has_reply.then(|| ledger.identity(head..at_least.max(reply + 1)));
        (ledger.identity(head..ledger.len()), part)
    };
    [ends(history, 0), ends(sent, 0), ends(history, history.len().saturating_sub(1))]
}

/// A hash of the system prompt, and two for each of the last two replies, newest first: of its
/// last message, and of that with what follows it up to the next reply.
pub fn recent_hashes(
    format: &dyn Format,
    request: &impl Request,
) -> Result<(u64, Vec<(u64, u64)>)> {
    request.check_history(format, true)?;
    let len = request.message_count();
    let (mut turns, mut following) = (Vec::new(), None::<u64>);
    for at in (len.saturating_sub(NEAR_END)..len).rev() {
        let (role, term) = read(format, request, at)?;
        if role != Role::Assistant {
            following = Some(pair(following.unwrap_or(0), term));
        } else if following.is_some() || turns.is_empty() {
            turns.push((term, pair(following.take().unwrap_or(0), term)));
            if turns.len() == 2 {
                break;
            }
        }
    }
    Ok((system_prompt(format, request)?, turns))
}

fn system_prompt(format: &dyn Format, request: &impl Request) -> Result<u64> {
    let mut hash = 0;
    for path in format.facts().system_paths {
        hash ^= request.fields(&path[..1], |fields| Ok(of_wording(fields.under(path))))?;
    }
    for at in 0..request.message_count() {
        let (Role::System, term) = read(format, request, at)? else { break };
        hash = pair(hash, term);
    }
    Ok(hash)
}
