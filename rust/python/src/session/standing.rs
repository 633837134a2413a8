//! The decisions in force, with cheap checkpoints and a count of changes.

use std::ops::Deref;
use std::sync::Arc;

use tokenweir_core::decisions::Decisions;

#[derive(Clone, Default)]
pub struct Standing {
    decisions: Arc<Decisions>,
    pub revision: u64,
}

impl Standing {
    pub fn change(&mut self) -> &mut Decisions {
        self.revision += 1;
        Arc::make_mut(&mut self.decisions)
    }

    /// Returns the first history position that this affects.
    pub fn replace(&mut self, decisions: Decisions) -> usize {
        let first = self.first_difference(&decisions);
        *self = Self { decisions: Arc::new(decisions), revision: self.revision + 1 };
        first
    }
}

impl Deref for Standing {
    type Target = Decisions;

    fn deref(&self) -> &Decisions {
        &self.decisions
    }
}
