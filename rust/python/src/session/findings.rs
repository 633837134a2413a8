//! Things in the view that events and errors point at.

use tokenweir_core::ledger::{Kind, Traits};

use super::Session;

impl Session {
    pub(super) fn largest_message(&self) -> Option<(Option<usize>, u32, u32)> {
        let ledger = self.sent_ledger();
        let (at, row) = ledger
            .rows()
            .iter()
            .enumerate()
            .skip(ledger.first_read())
            .max_by_key(|(_, row)| row.tokens)?;
        let calls = ledger
            .slots_in(Kind::Call, at..at + 1)
            .iter()
            .fold(0u32, |sum, call| sum.saturating_add(call.tokens));
        Some((self.view.origin(at).position(), row.tokens, calls))
    }

    pub(super) fn duplicates_since_sent(&self) -> Vec<usize> {
        let ledger = self.sent_ledger();
        let start = self.sent.map_or(0, |sent| sent.messages).min(ledger.len());
        let results = ledger.slots_in(Kind::Result, start..ledger.len()).iter();
        let duplicates = results.filter(|slot| slot.traits.contains(Traits::DUPLICATE));
        duplicates.filter_map(|slot| self.view.origin(slot.message as usize).position()).collect()
    }
}
