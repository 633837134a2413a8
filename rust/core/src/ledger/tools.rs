//! The names of a conversation's tools.

use foldhash::{HashMap, HashSet};
use wildmatch::WildMatch;

use super::Slot;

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

    /// The tools whose names fit a pattern, in which `*` and `?` are wild and case is ignored.
    pub fn matching(&self, patterns: &[String]) -> Vec<ToolId> {
        let patterns: Vec<_> =
            patterns.iter().map(|p| WildMatch::new_case_insensitive(p)).collect();
        let fits = |&id: &ToolId| patterns.iter().any(|pattern| pattern.matches(self.name(id)));
        (1..=self.names.len() as ToolId).filter(fits).collect()
    }

    /// The tools of these calls and results, sorted, each once.
    pub fn names_of<'a>(&self, slots: impl Iterator<Item = &'a Slot>) -> Vec<String> {
        let ids: HashSet<ToolId> = slots.map(|slot| slot.tool).filter(|&id| id != 0).collect();
        let mut names: Vec<String> = ids.iter().map(|&id| self.name(id).to_owned()).collect();
        names.sort_unstable();
        names
    }

    pub fn name(&self, id: ToolId) -> &str {
        id.checked_sub(1).and_then(|at| self.names.get(at as usize)).map_or("tool", |name| name)
    }
}
