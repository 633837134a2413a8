//! Finds the original behind a ref.

use foldhash::HashMap;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use tokenweir_core::decisions::Edit;
use tokenweir_core::formats::Format;
use tokenweir_core::identity::{self, Known};
use tokenweir_core::ledger::{Kind, Reading, Slot, Traits};
use tokenweir_core::marker::{Mark, Ref};

use super::history::History;
use crate::errors::Fallible;
use crate::objects::{Arena, Keys, follow};

/// Originals that have left the caller's history: a message and a part of it.
#[derive(Default)]
pub struct Archive(HashMap<Ref, (Py<PyAny>, u32)>);

impl Archive {
    pub fn keep(&mut self, message: &Bound<'_, PyAny>, reading: &Reading, edits: &[Edit]) {
        let has_ref = |slot: &&Slot| {
            slot.kind == Kind::Result || edits.iter().any(|edit| edit.part == slot.part)
        };
        for slot in reading.slots.iter().filter(has_ref) {
            let place = (message.clone().unbind(), slot.part);
            if !is_derived(slot) {
                self.0.insert(slot.reference, place);
            } else if slot.traits.contains(Traits::SHORTENED) {
                self.0.entry(slot.reference).or_insert(place);
            }
        }
    }

    pub fn traverse(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.values().try_for_each(|(message, _)| visit.call(message))
    }
}

fn is_derived(slot: &Slot) -> bool {
    slot.traits.intersects(Traits::CLEARED | Traits::SHORTENED)
}

/// The caller's own object, and its text.
pub struct Recalled<'py> {
    pub object: Bound<'py, PyAny>,
    pub text: String,
}

impl History {
    pub fn all_slots(&self) -> impl Iterator<Item = &Slot> {
        [Kind::Result, Kind::Call, Kind::Media].into_iter().flat_map(|kind| self.ledger.slots(kind))
    }

    /// `slots` are those of the history that carry `reference`.
    pub fn recall<'a, 'py>(
        &self,
        py: Python<'py>,
        format: &dyn Format,
        reference: Ref,
        slots: impl Iterator<Item = &'a Slot>,
    ) -> Fallible<Option<Recalled<'py>>> {
        let (derived, whole): (Vec<&Slot>, _) = slots.partition(|slot| is_derived(slot));
        let place = |slot: &Slot| (self.object(py, slot.message as usize), slot.part);
        let archived =
            self.archive.0.get(&reference).map(|(message, part)| (message.bind(py), *part));
        // A shortened copy is better than nothing, when another process holds the original.
        for (message, part) in
            whole.into_iter().map(place).chain(archived).chain(derived.into_iter().map(place))
        {
            let arena = Arena::new();
            let parsed = format.parse(arena.read(message)?)?;
            let Some(part) = parsed.parts.get(part as usize) else { continue };
            // The caller may have edited the message in place since we read it.
            let Known { mark, original, .. } = identity::know(&part.content);
            if original.reference == reference && mark != Some(Mark::Cleared) {
                let object = follow(message, &format.payload(&parsed, part), &mut Keys::default())?;
                return Ok(Some(Recalled { object, text: part.content.readable().into_owned() }));
            }
        }
        Ok(None)
    }
}
