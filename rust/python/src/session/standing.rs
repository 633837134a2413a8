//! The decisions in force, with cheap checkpoints.

use std::ops::Deref;
use std::sync::Arc;

use tokenweir_core::edits::Decisions;

#[derive(Clone, Default)]
pub struct Standing {
    decisions: Arc<Decisions>,
}

impl Standing {
    pub fn change(&mut self) -> &mut Decisions {
        Arc::make_mut(&mut self.decisions)
    }

    /// Returns the first history position that this affects.
    pub fn replace(&mut self, decisions: Decisions) -> usize {
        let first = self.first_difference(&decisions);
        self.decisions = Arc::new(decisions);
        first
    }
}

impl Deref for Standing {
    type Target = Decisions;

    fn deref(&self) -> &Decisions {
        &self.decisions
    }
}
