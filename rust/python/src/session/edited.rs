//! A message of our own making: an edited copy of the caller's, or a summary.

use std::hash::BuildHasher;

use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;
use tokenweir_core::edits::{Edit, Op, patches};
use tokenweir_core::ledger::{Kind, Reading};
use tokenweir_core::message::{Content, Role};

use super::history::History;
use crate::errors::Fallible;
use crate::objects::{Arena, Watch, changed, follow, patched};
use crate::pricing::Pricing;

pub struct Made {
    /// What is sent. `None` if the caller's own message is, and the provider clears it.
    pub object: Option<Py<PyAny>>,
    /// What the model reads.
    pub reading: Reading,
    /// The caller may change what we hand out, and then we make it again.
    watch: Option<Watch>,
}

/// A part that an edit touched, with the id of its call.
pub type Touched = (u32, u32, Py<PyAny>);

fn follows_system(history: &History, at: usize) -> bool {
    at > 0 && history.ledger.rows()[at - 1].role == Role::System
}

impl Made {
    pub fn new(object: &Bound<'_, PyAny>, pricing: &mut Pricing) -> Fallible<Self> {
        let watch = Some(Watch::new(object)?);
        Ok(Self { object: Some(object.clone().unbind()), reading: pricing.read(object)?, watch })
    }

    /// Identifies everything that `edited` depends on.
    pub fn recipe(history: &History, at: usize, edits: &[Edit], by_server: bool) -> u64 {
        let tools =
            history.ledger.slots_of(at).fold(0u32, |all, slot| all.rotate_left(7) ^ slot.tool);
        foldhash::quality::FixedState::default().hash_one((
            history.watched.hash(at),
            tools,
            follows_system(history, at),
            edits,
            by_server,
        ))
    }

    /// `None` if nothing is left of the message.
    pub fn edited(
        py: Python<'_>,
        (history, at): (&History, usize),
        (edits, by_server): (&[Edit], bool),
        pricing: &mut Pricing,
        touched: &mut Vec<Touched>,
    ) -> Fallible<Option<Self>> {
        let source = history.object(py, at);
        let reading = history.ledger.reading(at);
        // Edits are sorted and distinct, so these are to different parts.
        if edits.iter().all(|edit| edit.op == Op::Clear && reading.has_template(edit.part)) {
            return Self::by_template(source, reading, (edits, by_server), pricing, touched)
                .map(Some);
        }
        let arena = Arena::new();
        let message = pricing.format.parse(arena.read(source)?)?;
        let content = |edit: &Edit| message.parts.get(edit.part as usize).map(|part| &part.content);
        touched.extend(edits.iter().filter_map(|edit| {
            let id = match content(edit)? {
                Content::Result(result) => result.id,
                Content::Call(call) => call.id,
                _ => return None,
            };
            Some((edit.message, edit.part, PyString::new(py, id).into_any().unbind()))
        }));
        let apply = |edits: &[Edit], pricing: &mut Pricing| {
            let patches = patches(
                pricing.format,
                (&message, follows_system(history, at)),
                edits,
                &reading.slots,
                &pricing.catalogue.tools,
            );
            patched(
                source,
                patches.iter().map(|patch| (&patch.path[..], patch.value.as_ref())),
                &mut pricing.keys,
            )
        };
        let Some(object) = apply(edits, pricing)? else { return Ok(None) };
        let mut made = Self::new(&object, pricing)?;

        // Removing reasoning moves the calls, and later edits address the caller's parts.
        let calls = made.reading.slots.iter_mut().filter(|slot| slot.kind == Kind::Call);
        for (call, own) in calls.zip(history.ledger.slots_in(Kind::Call, at..at + 1)) {
            call.part = own.part;
        }
        for slot in &mut made.reading.slots {
            if edits
                .binary_search(&Edit { message: at as u32, part: slot.part, op: Op::Clear })
                .is_ok()
            {
                slot.gain = 0;
            }
        }

        let is_ours = |edit: &&Edit| {
            edit.op != Op::Clear || !matches!(content(edit), Some(Content::Result(_)))
        };
        if by_server && edits.iter().filter(is_ours).count() < edits.len() {
            let ours: Vec<Edit> = edits.iter().filter(is_ours).copied().collect();
            let sent = apply(&ours, pricing)?.filter(|sent| !sent.is(source));
            made.watch = sent.as_ref().map(Watch::new).transpose()?;
            made.object = sent.map(Bound::unbind);
            made.reading.row.bytes = history.ledger.rows()[at].bytes;
        }
        Ok(Some(made))
    }

    fn by_template(
        source: &Bound<'_, PyAny>,
        mut reading: Reading,
        (edits, by_server): (&[Edit], bool),
        pricing: &mut Pricing,
        touched: &mut Vec<Touched>,
    ) -> Fallible<Self> {
        let (py, bytes) = (source.py(), reading.row.bytes);
        let markers: SmallVec<[_; 2]> = pricing.with_reader(py, |reader| {
            edits.iter().filter_map(|edit| reader.clear(&mut reading, edit.part)).collect()
        })?;
        let Pricing { catalogue, keys, .. } = pricing;
        let writes =
            markers.iter().filter_map(|(id, marker)| Some((catalogue.templates.get(*id)?, marker)));
        let patches = writes.clone().map(|(template, marker)| (&template.path[..], Some(marker)));
        let object = patched(source, patches, keys)?.unwrap_or_else(|| source.clone());
        for (edit, (template, _)) in edits.iter().zip(writes) {
            let holder = follow(&object, &template.path[..template.path.len() - 1], keys)?;
            touched.push((
                edit.message,
                edit.part,
                holder.get_item(keys.text(py, &template.id_key)).map_err(changed)?.unbind(),
            ));
        }
        if by_server {
            reading.row.bytes = bytes;
            return Ok(Self { object: None, reading, watch: None });
        }
        Ok(Self { watch: Some(Watch::new(&object)?), object: Some(object.unbind()), reading })
    }

    #[inline]
    pub fn prefetch(&self) {
        self.watch.iter().for_each(Watch::prefetch_objects);
    }

    #[inline]
    pub fn holds(&self, py: Python<'_>) -> bool {
        self.watch.as_ref().is_none_or(|watch| watch.holds(py))
    }

    pub fn traverse(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.object)?;
        self.watch.as_ref().map_or(Ok(()), |watch| watch.traverse(visit))
    }
}
