//! The system prompt, tools and settings, priced again only when they change.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use tokenweir_core::formats::Preamble;

use crate::errors::Fallible;
use crate::objects::Watched;
use crate::pricing::Pricing;

#[derive(Default)]
pub struct WatchedPreamble {
    pub watched: Watched,
    pub priced: Preamble,
    pub identity: u64,
    pub bytes: u64,
}

impl WatchedPreamble {
    pub fn sync(&mut self, request: &Bound<'_, PyDict>, pricing: &mut Pricing) -> Fallible<()> {
        let values = pricing.preamble_values(request)?;
        let changes =
            self.watched.compare(&PyList::new(request.py(), &values)?, (&(0..0), &[]), |_| Ok(()));
        // Pricing meets the same fault as a failed comparison, and names its key.
        if changes.as_ref().map_or(true, |changes| !changes.sources.is_empty()) {
            (self.priced, self.identity, self.bytes) = pricing.preamble(request.py(), &values)?;
        }
        self.watched.commit(changes?.update);
        Ok(())
    }
}
