//! Finds the edits that no longer hold. Behind a summary they would read as the latest state.

use foldhash::{HashMap, HashSet};

use super::Session;
use crate::edits::notes::{Note, file_key};
use crate::error::Result;
use crate::json::Json;
use crate::ledger::Slot;
use crate::message::{Call, Message};
use crate::purpose::{self, Intent, Purpose, with_arguments};
use crate::salient::Outcome;
use crate::source::Source;

/// The lines that edits take out of a file, and those that they put in.
#[derive(Default)]
struct Lines {
    removed: HashSet<String>,
    added: HashSet<String>,
    /// Replaced texts that may be only a part of a line.
    fragments: Vec<String>,
    /// Whether the call says what it replaces. If not, that may be anything.
    is_local: bool,
}

impl Lines {
    fn of(arguments: Json) -> Self {
        let mut lines = Self::default();
        lines.read("", arguments);
        let context: Vec<String> = lines.removed.intersection(&lines.added).cloned().collect();
        for line in &context {
            lines.removed.remove(line);
            lines.added.remove(line);
        }
        lines
    }

    fn read(&mut self, key: &str, value: Json) {
        let Some(text) = value.text() else {
            value.items().iter().for_each(|&item| self.read(key, item));
            return value.entries().iter().for_each(|&(key, inner)| self.read(key, inner));
        };
        let is_patch = text.contains("\n@@") || text.contains("\n*** Update File: ");
        let is_old = key.starts_with("old") || key == "search";
        self.is_local |= is_patch || is_old;
        self.fragments.extend((is_old && !text.contains('\n')).then(|| text.trim().to_owned()));
        for line in text.lines().filter(|line| line.contains(char::is_alphanumeric)) {
            let (is_removed, line) = match line.split_at_checked(1) {
                _ if !is_patch => (is_old, line),
                Some((sign @ ("-" | "+"), rest)) => (sign == "-", rest),
                _ => continue,
            };
            if is_removed { &mut self.removed } else { &mut self.added }.insert(line.trim().into());
        }
    }

    /// Whether these later edits take out what `earlier` put in, or put back what it took out.
    fn changes(&self, earlier: &Self) -> bool {
        let holds = |lines: &HashSet<String>, part: &str| lines.iter().any(|l| l.contains(part));
        let wrote_fragment = !earlier.fragments.is_empty() && earlier.added.len() <= 2;
        !self.is_local
            || !self.removed.is_disjoint(&earlier.added)
            || !self.added.is_disjoint(&earlier.removed)
            || self.fragments.iter().any(|part| holds(&earlier.added, part))
            || (wrote_fragment && earlier.added.iter().any(|part| holds(&self.removed, part)))
    }
}

impl<S: Source> Session<S> {
    /// The edits that were refused, or that a later call changed or may have undone.
    /// `results` are newest first, and few.
    pub(super) fn outdated_edits<'a>(
        &self,
        results: &[(&'a Slot, &Note)],
    ) -> Result<Vec<&'a Slot>> {
        let (mut outdated, mut edits) = (Vec::new(), Vec::<Lines>::new());
        let (mut by_file, mut may_be_all) = (HashMap::<u32, Vec<usize>>::default(), false);
        let oldest = results.iter().rposition(|(_, note)| note.purposes.has(Purpose::Edit));
        for &(slot, note) in &results[..oldest.map_or(0, |at| at + 1)] {
            let (is_edit, is_action) =
                (note.purposes.has(Purpose::Edit), note.purposes.has(Purpose::Action));
            if is_edit && (note.is_irreplaceable() || self.has_failed(slot)?) {
                outdated.push(slot);
            } else if is_edit {
                let own = self.read_call(slot, |call| with_arguments(call, Lines::of))?;
                let mut later = note.files.iter().filter_map(|file| by_file.get(file)).flatten();
                if may_be_all || later.any(|&at| edits[at].changes(&own)) {
                    outdated.push(slot);
                }
                note.files.iter().for_each(|&f| by_file.entry(f).or_default().push(edits.len()));
                edits.push(own);
            }
            if is_action && !may_be_all {
                let reached = self.read_call(slot, |call| {
                    let intent = Intent::of(call);
                    let files = purpose::reach(call.name, &intent.subject)?;
                    Some(files.into_iter().map(file_key).collect::<Vec<_>>())
                })?;
                may_be_all = reached.is_none();
                for file in reached.into_iter().flatten() {
                    by_file.entry(file).or_default().push(edits.len());
                }
                edits.push(Lines::default());
            }
        }
        Ok(outdated)
    }

    fn read_call<T: Default>(&self, result: &Slot, read: impl FnOnce(&Call) -> T) -> Result<T> {
        let Some(call) = self.ledger().call_of(result) else { return Ok(T::default()) };
        let read = |message: &Message| message.call(call.part).map(read).unwrap_or_default();
        self.parse_sent(call.message as usize, read)
    }

    fn has_failed(&self, slot: &Slot) -> Result<bool> {
        self.parse_sent(slot.message as usize, |message| {
            let result = message.result(slot.part);
            result.is_some_and(|result| Outcome::of(&result.text(), result.is_error).failed)
        })
    }
}
