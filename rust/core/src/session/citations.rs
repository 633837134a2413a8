//! A citation names its source by position in the request, so the loss of one source misleads
//! every citation after it. Clearing spares sources, but a summary or a limit cannot.

use super::Session;
use crate::edits::{Edit, Op};
use crate::error::Result;
use crate::ledger::{Holds, Slot, Traits};
use crate::source::Source;

impl<S: Source> Session<S> {
    /// Takes the citations off the replies behind a lost source. Their text stays.
    pub(super) fn settle_citations(&mut self) -> Result<()> {
        let Some(start) = self.edited_from else { return Ok(()) };
        let rows = self.history.ledger.rows();
        let is_lost = |&at: &usize| rows[at].holds.contains(Holds::SOURCE) && self.lost_source(at);
        let Some(lost) = (start..rows.len()).find(is_lost) else { return Ok(()) };
        let cites =
            |&at: &usize| rows[at].holds.contains(Holds::CITATION) && !self.decisions.hides(at);
        let strip = |at| Edit::of_message(at, Op::StripCitations);
        let edits: Vec<Edit> = (lost..rows.len()).filter(cites).map(strip).collect();
        self.add_edits(&edits).map(drop)
    }

    fn lost_source(&self, at: usize) -> bool {
        let mut edits = self.decisions.edits_of(at).iter().filter(|e| e.op < Op::StripReasoning);
        let is_source = |slot: &Slot| slot.traits.contains(Traits::SOURCE);
        self.decisions.hides(at)
            || edits.any(|edit| self.history.slot(at, edit.part).is_some_and(is_source))
    }
}
