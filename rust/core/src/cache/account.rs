//! What was paid, against what the unmanaged requests would have cost.

use serde::{Deserialize, Serialize};

use super::gateway::{Discounts, Possible};

/// Nothing can be learnt without writing, so this many writes need no cover.
const FREE_WRITES: i64 = 3;
const WRITES_PER_RISK: f64 = 32.0;

/// Sums in uncached input tokens. One request's figures are an account too.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Account {
    pub paid: i64,
    pub unmanaged: i64,
    pub discounts: Discounts,
    /// What our markers would have cost without our edits.
    pub unedited: i64,
    pub writes: i64,
    /// The surcharge on those of the free writes that were ours.
    pub forgiven: i64,
}

impl Account {
    pub fn has_free_write(&self) -> bool {
        self.writes < FREE_WRITES
    }

    /// What may still be lost, if the bill may be `risk` above the unmanaged one behind any of
    /// the `gateways`.
    pub fn cover(&self, risk: f64, gateways: Possible) -> f64 {
        let unmanaged = self.unmanaged as f64 - self.discounts.largest(gateways) as f64;
        unmanaged * (1.0 + risk) + self.forgiven as f64 - self.paid as f64
    }

    /// What markers have saved is risked on an edit only by degrees, or a conversation that ends
    /// soon would lose it all. One that has run long is likely to go on.
    pub fn cover_for_edits(&self, risk: f64, gateways: Possible) -> f64 {
        let risked = risk * (1.0 + self.writes as f64 / WRITES_PER_RISK);
        self.cover(risk, gateways).min(self.unedited as f64 * (1.0 + risked) - self.paid as f64)
    }

    /// Puts `entry` in place of the one that `booked` holds.
    pub fn rebook(&mut self, booked: &mut Self, mut entry: Self) {
        self.add(*booked, -1);
        if !self.has_free_write() {
            entry.forgiven = 0;
        }
        self.add(entry, 1);
        *booked = entry;
    }

    /// For a model whose tokens cost `1 / factor` times as much.
    pub fn convert(&mut self, factor: f64) {
        for sum in self.costs() {
            *sum = (*sum as f64 * factor) as i64;
        }
    }

    fn add(&mut self, mut entry: Self, sign: i64) {
        add_each(self.costs(), entry.costs().map(|cost| *cost), sign);
        add_each([&mut self.writes], [entry.writes], sign);
    }

    fn costs(&mut self) -> impl Iterator<Item = &mut i64> {
        let own = [&mut self.paid, &mut self.unmanaged, &mut self.unedited, &mut self.forgiven];
        own.into_iter().chain(&mut self.discounts.0)
    }
}

pub(super) fn add_each<'a>(
    sums: impl IntoIterator<Item = &'a mut i64>,
    terms: impl IntoIterator<Item = i64>,
    sign: i64,
) {
    for (sum, term) in sums.into_iter().zip(terms) {
        *sum = sum.saturating_add(term.saturating_mul(sign));
    }
}
