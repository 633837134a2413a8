//! `clear_on_server`: the provider clears every result up to some point, and we send them whole.

use super::Session;
use crate::edits::batch::{Aim, Batch};
use crate::edits::working_set::{Candidate, Hold};
use crate::edits::{Edit, Hash, Op};
use crate::error::Result;
use crate::formats::ServerClearing;
use crate::ledger::{Kind, Slot, Traits};
use crate::message::Role;
use crate::source::Source;

impl<S: Source> Session<S> {
    /// The batch of `all` that the server would clear. `None` if it cannot.
    pub(super) fn server_batch<'a>(&'a self, all: &[Candidate<'a>], aim: Aim) -> Option<Batch<'a>> {
        let choose = || Batch::choose(all.to_vec(), aim, |_| self.rewritten_by(0, false));
        self.as_prefix(self.server_may_clear().then(choose)?, all)
    }

    /// The server's edit can name neither a pinned result nor a list of allowed tools.
    fn server_may_clear(&self) -> bool {
        let (pins, results) = (&self.decisions.pins, self.ledger().slots(Kind::Result));
        let is_cleared = |slot: &Slot| slot.traits.contains(Traits::CLEARED);
        self.clearable.clear_on_server
            && self.format().facts().clears_on_server
            && pins.calls.is_empty()
            && pins.messages.is_empty()
            && !self.clearable.has_only_tools
            && !self.clearable.shrink_arguments
            && (self.decisions.cleared_by_server || !results.iter().any(is_cleared))
    }

    /// The server clears every result up to some point, so its batch ends at the first that must
    /// wait. `None` if one that must stay for good is in the way.
    fn as_prefix<'a>(&'a self, mut batch: Batch<'a>, all: &[Candidate]) -> Option<Batch<'a>> {
        let (ledger, rules) = (self.ledger(), self.rules());
        let place = |slot: &Slot| (slot.message, slot.part);
        let find = |among: &[Candidate], slot: &Slot| {
            among.binary_search_by_key(&place(slot), |each| place(each.slot)).ok()
        };
        let end = batch.chosen.last().map_or(0, |last| last.slot.message as usize + 1);
        let is_in_way = |slot: &&Slot| {
            !slot.traits.intersects(Traits::CLEARED | Traits::FIXED)
                && slot.gain > 0
                && rules.tools.allows(slot.tool)
                && find(&batch.chosen, slot).is_none()
                && (find(all, slot).is_some()
                    || self.is_spared(slot)
                    || self.is_irreplaceable(slot)
                    || self.is_only_copy(slot))
        };
        if let Some(first) = ledger.slots_in(Kind::Result, 0..end).iter().find(is_in_way) {
            find(all, first).filter(|&at| all[at].hold != Hold::OnlyCopy)?;
            batch.chosen.retain(|each| place(each.slot) < place(first));
        }
        Some(batch)
    }

    /// Finds again what the server clears, after the caller's history has moved under the edits.
    pub(super) fn resume_server_clearing(&mut self) -> Result<()> {
        let is_last = |slot: &&Slot| {
            self.sent.and_then(|sent| sent.last_cleared) == Some(Hash(slot.reference.into()))
        };
        let Some(last) = self.ledger().slots(Kind::Result).iter().find(is_last) else {
            return Ok(());
        };
        self.apply(&self.cleared_up_to(last)).map(drop)
    }

    /// The server clears every result up to the last, even those too small to be worth a batch.
    pub(super) fn cleared_up_to(&self, last: &Slot) -> Vec<(Slot, Op)> {
        let (ledger, rules) = (self.ledger(), self.rules());
        let results = ledger.slots_in(Kind::Result, ledger.first_read()..ledger.len()).iter();
        let earlier = results.filter(|slot| (slot.message, slot.part) <= (last.message, last.part));
        let is_clearable = ledger.clearable(&rules);
        earlier.filter(|slot| is_clearable(slot)).map(|slot| (*slot, Op::Clear)).collect()
    }

    /// What a request of the first `messages` asks the server to clear.
    pub(super) fn server_clearing(&self, messages: usize) -> Option<ServerClearing<'_>> {
        let (keep, _) = self.last_cleared_by_server(messages)?;
        Some(ServerClearing { keep, exempt_tools: self.exempt_names() })
    }

    /// The exempt tools as the server needs them: the names given, and those that fit a pattern.
    fn exempt_names(&self) -> Vec<&str> {
        let (given, tools) = (&self.clearable.exempt_tools, &self.reader.tools);
        let mut names: Vec<&str> = tools.matching(given).iter().map(|&id| tools.name(id)).collect();
        names.extend(given.iter().map(String::as_str).filter(|name| !name.contains(['*', '?'])));
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The history position of the first cleared result that is sent. Who clears makes no
    /// difference to dropped media, nor behind the summary.
    fn first_cleared(&self) -> Option<usize> {
        let is_sent_result = |edit: &&Edit| {
            let slot = self.history.slot(edit.message as usize, edit.part);
            edit.op.clears()
                && !self.decisions.hides(edit.message as usize)
                && slot.is_some_and(|slot| slot.kind == Kind::Result)
        };
        self.decisions.edits().iter().find(is_sent_result).map(|edit| edit.message as usize)
    }

    pub(super) fn set_cleared_by_server(&mut self, by_server: bool) {
        if self.decisions.cleared_by_server != by_server {
            self.decide().cleared_by_server = by_server;
            if let Some(first) = self.first_cleared() {
                self.view.rewind(first);
                self.note_edit(first);
            }
        }
    }

    /// Our own markers take over: what is over a cap must not travel at all.
    pub(super) fn stop_server_clearing(&mut self) -> Result<()> {
        self.set_cleared_by_server(false);
        self.refresh().map(drop)
    }

    /// Of the results in the first `messages`: how many follow the last that the server is to
    /// clear, and that result.
    pub(super) fn last_cleared_by_server(&self, messages: usize) -> Option<(usize, &Slot)> {
        let ledger = self.decisions.cleared_by_server.then(|| self.ledger())?;
        let results = ledger.slots_in(Kind::Result, 0..messages.min(ledger.len())).iter().rev();
        let results =
            results.filter(|slot| ledger.rows()[slot.message as usize].role != Role::Assistant);
        results.enumerate().find(|(_, slot)| slot.traits.contains(Traits::CLEARED))
    }
}
