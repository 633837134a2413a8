//! Describes the request to send. The source writes it.

use super::originals::Restored;
use super::{PlannedCut, Session};
use crate::cache::Caching;
use crate::change::Change;
use crate::error::Result;
use crate::formats::{Carrier, Needs};
use crate::json::Patch;
use crate::source::{Outgoing, Request, Source};

impl<S: Source> Session<S> {
    /// Gives `write` the request to send, and notes it as sent.
    pub fn send<T>(
        &mut self,
        request: &S::Request<'_>,
        carrier: Carrier,
        caching: Option<Caching>,
        write: impl FnOnce(&mut S, &Outgoing) -> Result<T>,
    ) -> Result<T> {
        let placed = caching.map(|caching| self.place_breakpoints(request, caching)).transpose()?;
        let (placed, outside) = placed.unwrap_or_default();
        let messages = (self.ledger().len(), placed, outside);
        let written = self.write(request, carrier, messages, None, write)?;
        (self.sent, self.edited_from) = (Some(self.last_request()), None);
        Ok(written)
    }

    /// Gives `write` the request up to the cut, for a summariser. Also returns the positions in it
    /// of the messages that the summary replaces, and the tokens of originals that were put back.
    /// With `as_cached`, it goes on to the last reply.
    pub fn before_cut<T>(
        &mut self,
        request: &S::Request<'_>,
        carrier: Carrier,
        PlannedCut { cut, cached_end, .. }: &PlannedCut,
        as_cached: bool,
        write: impl FnOnce(&mut S, &Outgoing) -> Result<T>,
    ) -> Result<(T, Vec<usize>, u64)> {
        let end = if as_cached { *cached_end } else { cut.range.end };
        let read = self.ledger().first_read()..self.ledger().len().min(end);
        let removed = cut.removed().filter(|at| read.contains(at)).collect();
        let restored = self.with_originals(read.start..read.end.min(cut.range.end))?;
        let messages = (read.end, Vec::new(), Vec::new());
        let written = self.write(request, carrier, messages, restored.as_ref(), write)?;
        Ok((written, removed, restored.map_or(0, |restored| restored.added_tokens)))
    }

    fn write<T>(
        &mut self,
        request: &S::Request<'_>,
        carrier: Carrier,
        (len, breakpoints, outside): (usize, Vec<(usize, Change)>, Vec<Patch>),
        restored: Option<&Restored>,
        write: impl FnOnce(&mut S, &Outgoing) -> Result<T>,
    ) -> Result<T> {
        let needs = Needs {
            drops_stale_reasoning: self.decisions.drops_stale_thinking
                || restored.is_some_and(|restored| restored.drops_reasoning),
            server_clearing: self.server_clearing(len).filter(|_| restored.is_none()),
            betas: self.ledger().betas(),
        };
        let format = self.format();
        let (patches, headers) = if needs.is_empty() {
            Default::default()
        } else {
            request.fields(format.facts().amended_keys, |given| {
                Ok(format.amend(given, &needs, carrier))
            })?
        };
        let outgoing = Outgoing {
            entries: restored.map(|restored| &restored.entries[..]).or(self.view.entries()),
            len,
            breakpoints,
            fields: Change::of(outside.into_iter().chain(patches)),
            headers,
        };
        write(&mut self.history.source, &outgoing)
    }
}
