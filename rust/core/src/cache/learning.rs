//! What usage teaches about the provider's cache. It beats any prediction.

use super::ticket::Ticket;
use super::{Billed, Cache, Change, SHORT_LIFETIME};

impl Cache {
    /// From a request without markers of ours.
    pub(super) fn learn_lifetime(
        &mut self,
        ticket: &Ticket,
        billed: Billed,
        written_for: Option<u32>,
    ) {
        let shown = &mut self.shown;
        let is_marked = !ticket.is_automatic && billed.cached() > 0.0;
        shown.seconds = written_for.or(shown.seconds).or(is_marked.then_some(SHORT_LIFETIME));
    }

    pub(super) fn learn(&mut self, ticket: &Ticket, billed: Billed) {
        let shown = &mut self.shown;
        // What an edit leaves of the cache is only a guess, so a miss then says nothing of the route.
        if ticket.due > 0 && billed.cached() > 0.0 && !ticket.is_edited {
            let was_read = billed.read > f64::from(ticket.due) / 2.0;
            shown.doubt.note(was_read);
            if let Some((route, _, kind)) = &ticket.route {
                route.lock().kinds.entry(*kind).doubt.note(was_read);
            }
        }
        let before = f64::from(ticket.cached_before).min(billed.prompt);
        if before > 0.0 && !ticket.is_edited && !ticket.has_expired {
            let share = Some((billed.read / before * 100.0).min(100.0) as u8);
            match ticket.change {
                Change::Preamble => shown.past_preamble = share,
                Change::SystemBlock => shown.past_block = share,
                Change::History => shown.past_history = share,
                Change::Nothing
                    if !ticket.read_history(billed) && ticket.idle_seconds <= shown.outlasted =>
                {
                    shown.outlasted = 0;
                }
                Change::Nothing => {}
            }
        }
        // A marker's lifetime is firm, and a late read there is another request's doing.
        let is_late = ticket.has_expired && !ticket.is_refreshed;
        if is_late && ticket.is_automatic && ticket.read_history(billed) {
            shown.outlasted = shown.outlasted.max(ticket.idle_seconds);
        }
        if ticket.serial == self.serial {
            self.note_cached(ticket, billed);
            self.entries.note_read(ticket.unedited(billed).read);
            self.may_refresh = billed.cached() > 0.0 || ticket.is_automatic;
        }
    }

    pub(super) fn note_cached(&mut self, ticket: &Ticket, billed: Billed) {
        let cached =
            |billed: Billed| if ticket.is_automatic { billed.prompt } else { billed.cached() };
        if let Some(last) = &mut self.last {
            last.cached = cached(billed) as u32;
            last.unedited = ticket.tokens.saturating_add(ticket.removed);
            if ticket.is_marked {
                last.marked = last.cached;
            }
            last.unedited_cached = cached(ticket.unedited(billed)) as u32;
            self.entries.size_last(last.unedited_cached);
        }
    }
}
