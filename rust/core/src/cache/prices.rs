//! What caching costs on one model. Costs are in uncached input tokens.

pub const SHORT_LIFETIME: u32 = 300;
/// The least for which a model that takes explicit breakpoints keeps an entry.
pub const EXPLICIT_LIFETIME: u32 = 1800;
pub const LONG_LIFETIME: u32 = 3600;

#[derive(Clone, Debug, Default)]
pub struct Prices {
    /// Dollars a million uncached input tokens, if known.
    pub input: Option<f64>,
    /// Multiples of that: a read, a write, and a write for an hour or more.
    pub read: f64,
    pub write: f64,
    pub write_long: f64,
    /// Pairs of tokens and a multiple, rising. All of a longer prompt costs that much more.
    pub tiers: Vec<(u64, f64)>,
    /// The most seconds that a marker may ask for; 0 if the model takes or needs none.
    pub longest: u32,
    /// The fewest tokens that the provider caches.
    pub smallest: u64,
    /// It caches nothing unasked, whichever format a gateway takes its requests in.
    pub needs_markers: bool,
    /// It caches unasked, and keeps a shorter prefix only at an explicit breakpoint.
    pub takes_breakpoints: bool,
}

/// A prompt's tokens, by how they were billed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Billed {
    pub prompt: f64,
    pub read: f64,
    pub written: f64,
    /// The part of `written` that lasts an hour or more.
    pub written_long: f64,
}

impl Billed {
    /// Each part is cut to what the ones before it leave.
    pub fn new(prompt: f64, read: f64, written: f64, written_long: f64) -> Self {
        let read = read.min(prompt).max(0.0);
        let written = written.min(prompt - read).max(0.0);
        Self { prompt, read, written, written_long: written_long.min(written).max(0.0) }
    }

    pub fn cached(&self) -> f64 {
        self.read + self.written
    }
}

impl Prices {
    pub fn write_for(&self, seconds: u32) -> f64 {
        if seconds >= LONG_LIFETIME { self.write_long } else { self.write }
    }

    /// What each price is multiplied by, in a prompt of this size.
    pub fn multiple(&self, tokens: f64) -> f64 {
        self.tiers.iter().rfind(|tier| tokens > tier.0 as f64).map_or(1.0, |tier| tier.1)
    }

    pub fn cost(&self, billed: Billed) -> f64 {
        let plain = billed.prompt - billed.read * (1.0 - self.read);
        plain * self.multiple(billed.prompt) + self.surcharge(billed)
    }

    /// What the writes cost above plain input.
    pub fn surcharge(&self, Billed { prompt, written, written_long, .. }: Billed) -> f64 {
        let extra = written * (self.write - 1.0) + written_long * (self.write_long - self.write);
        extra * self.multiple(prompt)
    }

    pub fn nanodollars(&self, cost: f64) -> Option<i64> {
        Some((cost * self.input? * 1000.0).round() as i64)
    }

    /// Whether the provider caches unasked, given what the format's own provider does.
    pub fn is_automatic(&self, by_default: bool) -> bool {
        by_default && !self.needs_markers
    }
}
