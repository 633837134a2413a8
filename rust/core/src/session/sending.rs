//! Describes the request to send. The source writes it.

use super::{Caching, PlannedCut, Session};
use crate::change::Change;
use crate::error::Result;
use crate::formats::{Carrier, Needs, ServerClearing};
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
        let placed = caching.map(|caching| self.place_breakpoints(caching)).transpose()?;
        let messages = (self.ledger().len(), placed.unwrap_or_default());
        let written = self.write(request, carrier, messages, write)?;
        (self.sent, self.edited_from) = (Some(self.last_request()), None);
        Ok(written)
    }

    /// Gives `write` the request up to the cut, for a summariser. Also returns the positions in it
    /// of the messages that the summary replaces. With `as_cached`, it goes on to the last reply.
    pub fn before_cut<T>(
        &mut self,
        request: &S::Request<'_>,
        carrier: Carrier,
        PlannedCut { cut, cached_end, .. }: &PlannedCut,
        as_cached: bool,
        write: impl FnOnce(&mut S, &Outgoing) -> Result<T>,
    ) -> Result<(T, Vec<usize>)> {
        let end = if as_cached { *cached_end } else { cut.range.end };
        let read = self.ledger().first_read()..self.ledger().len().min(end);
        let removed = cut.removed().filter(|at| read.contains(at)).collect();
        Ok((self.write(request, carrier, (read.end, Vec::new()), write)?, removed))
    }

    fn write<T>(
        &mut self,
        request: &S::Request<'_>,
        carrier: Carrier,
        (len, breakpoints): (usize, Vec<(usize, Change)>),
        write: impl FnOnce(&mut S, &Outgoing) -> Result<T>,
    ) -> Result<T> {
        let needs = Needs {
            drops_stale_reasoning: self.decisions.drops_stale_thinking,
            server_clearing: (self.last_cleared_by_server(len))
                .map(|(keep, _)| ServerClearing { keep, exempt_tools: self.exempt_names() }),
            betas: self.ledger().betas(),
        };
        let format = self.format();
        let (patches, headers) = if needs.is_empty() {
            Default::default()
        } else {
            request
                .fields(format.amended_keys(), |given| Ok(format.amend(given, &needs, carrier)))?
        };
        let outgoing = Outgoing {
            entries: self.view.entries(),
            len,
            breakpoints,
            fields: Change::of(patches),
            headers,
        };
        write(&mut self.history.source, &outgoing)
    }
}
