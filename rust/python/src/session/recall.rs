//! Finds the original behind a ref.

use foldhash::HashMap;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use tokenweir_core::edits::Edit;
use tokenweir_core::formats::Format;
use tokenweir_core::identity::{self, Known};
use tokenweir_core::ledger::{Kind, Reading, Slot, Traits};
use tokenweir_core::marker::{Mark, Ref};

use tokenweir_core::message::Part;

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

impl History {
    fn all_slots(&self) -> impl Iterator<Item = &Slot> {
        [Kind::Result, Kind::Call, Kind::Media].into_iter().flat_map(|kind| self.ledger.slots(kind))
    }

    /// Where the original may be, best first. `slots` are the history's that carry `reference`.
    fn places<'a, 'py>(
        &self,
        py: Python<'py>,
        reference: Ref,
        slots: impl Iterator<Item = &'a Slot>,
    ) -> Vec<(&Bound<'py, PyAny>, usize)> {
        let (derived, whole): (Vec<&Slot>, _) = slots.partition(|slot| is_derived(slot));
        let place = |slot: &Slot| (self.object(py, slot.message as usize), slot.part as usize);
        let archived = self
            .archive
            .0
            .get(&reference)
            .map(|(message, part)| (message.bind(py), *part as usize));
        // A shortened copy is better than nothing, when another process holds the original.
        whole.into_iter().map(place).chain(archived).chain(derived.into_iter().map(place)).collect()
    }

    /// The caller's own object, and its text.
    pub fn recall<'py>(
        &self,
        py: Python<'py>,
        format: &dyn Format,
        reference: Ref,
    ) -> Fallible<Option<(Bound<'py, PyAny>, String)>> {
        let slots = self.all_slots().filter(|slot| slot.reference == reference);
        for (message, at) in self.places(py, reference, slots) {
            let arena = Arena::new();
            let parsed = format.parse(arena.read(message)?)?;
            if let Some(part) =
                parsed.parts.get(at).filter(|part| original_in(part) == Some(reference))
            {
                let object = follow(message, &format.payload(&parsed, part), &mut Keys::default())?;
                return Ok(Some((object, part.content.readable().into_owned())));
            }
        }
        Ok(None)
    }

    /// Gives the text behind one ref after another, reading each message once for all its results.
    pub fn recaller<'a>(
        &'a self,
        py: Python<'a>,
        format: &'a dyn Format,
    ) -> impl FnMut(Ref) -> Option<String> + 'a {
        let mut index: Option<HashMap<Ref, &Slot>> = None;
        let mut texts = HashMap::<Ref, String>::default();
        move |reference| {
            if !texts.contains_key(&reference) {
                let index = index.get_or_insert_with(|| {
                    let results = self.ledger.slots(Kind::Result).iter();
                    let held = results.filter(|slot| !slot.traits.contains(Traits::CLEARED));
                    held.map(|slot| (slot.reference, slot)).collect()
                });
                let slot = index.get(&reference).copied();
                let (message, _) = *self.places(py, reference, slot.into_iter()).first()?;
                let arena = Arena::new();
                let parsed = format.parse(arena.read(message).ok()?).ok()?;
                let text =
                    |part: &Part| Some((original_in(part)?, part.content.readable().into_owned()));
                texts = parsed.parts.iter().filter_map(text).collect();
            }
            texts.get(&reference).cloned()
        }
    }
}

/// The ref of what `part` holds now: the caller may have edited it in place since we read it.
fn original_in(part: &Part) -> Option<Ref> {
    let Known { mark, original, .. } = identity::know(&part.content);
    (mark != Some(Mark::Cleared)).then_some(original.reference)
}
