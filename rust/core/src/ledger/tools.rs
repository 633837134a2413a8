//! The names of a conversation's tools.

use foldhash::HashMap;

pub type ToolId = u32;

/// Tool names, each stored once. Id zero is for results whose call is missing.
#[derive(Default)]
pub struct Tools {
    ids: HashMap<Box<str>, ToolId>,
    names: Vec<Box<str>>,
}

impl Tools {
    pub(super) fn intern(&mut self, name: &str) -> ToolId {
        self.id(name).unwrap_or_else(|| {
            self.names.push(name.into());
            self.ids.insert(name.into(), self.names.len() as ToolId);
            self.names.len() as ToolId
        })
    }

    pub fn id(&self, name: &str) -> Option<ToolId> {
        self.ids.get(name).copied()
    }

    pub fn name(&self, id: ToolId) -> &str {
        id.checked_sub(1).and_then(|at| self.names.get(at as usize)).map_or("tool", |name| name)
    }
}
