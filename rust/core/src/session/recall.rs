//! Finds the original behind a ref.

use foldhash::HashMap;

use super::Session;
use super::archive::is_derived;
use super::history::History;
use crate::error::Result;
use crate::formats::Format;
use crate::identity::{self, Known};
use crate::json::Step;
use crate::ledger::{Kind, Slot, Traits, call_key};
use crate::marker::{Mark, Ref};
use crate::message::{Content, Message, Part};
use crate::source::Source;

/// Where a message is.
#[derive(Clone, Copy)]
enum Place {
    History(usize),
    Archive(usize),
}

pub struct Recalled<T> {
    /// What was made of the message that holds the original, and of the path to it.
    pub original: T,
    pub text: String,
}

impl<S: Source> Session<S> {
    pub fn archived(&self) -> impl Iterator<Item = &S::Held> {
        self.history.archive.messages.iter().map(|(message, _)| message)
    }

    fn places_of(&self, reference: Ref) -> Vec<(Place, usize)> {
        let history = &self.history;
        let slots = [Kind::Result, Kind::Call, Kind::Media].map(|kind| history.ledger.slots(kind));
        let slots = slots.into_iter().flatten().filter(|slot| slot.reference == reference);
        let mut places = history.places(reference, slots);
        places.retain(|(place, _)| {
            matches!(place, Place::History(_))
                || history.archive.is_reached(reference, &history.ledger)
        });
        places
    }

    /// Whether `recall` would give what it gave before. It reads no text, and may say no in doubt.
    pub fn still_recalls(&self, reference: Ref) -> bool {
        let history = &self.history;
        self.places_of(reference).first().is_some_and(|&(place, part)| match place {
            Place::History(at) => {
                let is_whole = |slot: &Slot| slot.part as usize == part && !is_derived(slot);
                history.ledger.slots_of(at).any(is_whole) && history.source.is_unchanged(at)
            }
            Place::Archive(_) => true,
        })
    }

    pub fn recall<T>(
        &self,
        reference: Ref,
        follow: impl FnOnce(&S::Held, &[Step]) -> Result<T>,
    ) -> Result<Option<Recalled<T>>> {
        let (history, format) = (&self.history, self.format());
        for (place, at) in self.places_of(reference) {
            let found = history.visit(format, place, |message| {
                let part =
                    message.parts.get(at).filter(|p| refs_of(p).any(|own| own == reference))?;
                Some((format.payload(message, part), part.content.readable().into_owned()))
            })?;
            if let Some((path, text)) = found {
                let original = match place {
                    Place::History(at) => follow(&history.source.hold(at), &path),
                    Place::Archive(at) => follow(&history.archive.messages[at].0, &path),
                };
                return Ok(Some(Recalled { original: original?, text }));
            }
        }
        Ok(None)
    }
}

impl<S: Source> History<S> {
    /// Where the original may be, best first. `slots` are the history's that carry `reference`.
    fn places<'a>(
        &self,
        reference: Ref,
        slots: impl Iterator<Item = &'a Slot>,
    ) -> Vec<(Place, usize)> {
        let (derived, whole): (Vec<&Slot>, _) = slots.partition(|slot| is_derived(slot));
        let place = |slot: &Slot| (Place::History(slot.message as usize), slot.part as usize);
        let archived = self.archive.places.get(&reference);
        let archived = archived.map(|&(at, part)| (Place::Archive(at), part as usize));
        // A shortened copy is better than nothing, when another process holds the original.
        whole.into_iter().map(place).chain(archived).chain(derived.into_iter().map(place)).collect()
    }

    fn visit<T>(
        &self,
        format: &dyn Format,
        place: Place,
        visit: impl FnOnce(&Message) -> T,
    ) -> Result<T> {
        match place {
            Place::History(at) => self.parse(at, format, visit),
            Place::Archive(at) => {
                S::read_held(&self.archive.messages[at].0, |raw| Ok(visit(&format.parse(raw)?)))
            }
        }
    }

    /// Gives the text behind one marker after another, reading each message once for all its
    /// results. A marker counts only in the result for the call, given by its id, that it is about.
    pub fn recaller<'a>(
        &'a self,
        format: &'a dyn Format,
    ) -> impl FnMut(Ref, &str) -> Option<String> + 'a {
        let mut index: Option<HashMap<Ref, &Slot>> = None;
        let mut texts = HashMap::<(Ref, u32), String>::default();
        move |reference, id| {
            let key = (reference, call_key(id));
            if !texts.contains_key(&key) {
                let index = index.get_or_insert_with(|| {
                    let results = self.ledger.slots(Kind::Result).iter();
                    let held = results.filter(|slot| !slot.traits.contains(Traits::CLEARED));
                    held.map(|slot| (slot.reference, slot)).collect()
                });
                let slot = index.get(&reference).copied();
                let (place, _) = *self.places(reference, slot.into_iter()).first()?;
                texts.clear();
                let read = |message: &Message| {
                    for part in &message.parts {
                        let Content::Result(result) = &part.content else { continue };
                        let mut refs: Vec<Ref> = refs_of(part).collect();
                        // The whole of a shortened neighbour may be elsewhere.
                        if refs.len() > 1 {
                            refs.retain(|&own| own == reference);
                        }
                        let text = |own| ((own, call_key(result.id)), result.readable().into());
                        texts.extend(refs.into_iter().map(text));
                    }
                };
                self.visit(format, place, read).ok()?;
            }
            texts.get(&key).cloned()
        }
    }
}

/// The refs that may name what `part` holds now: the caller may have edited it in place.
fn refs_of(part: &Part) -> impl Iterator<Item = Ref> + use<> {
    let Known { mark, original, .. } = identity::know(&part.content);
    let as_imitation = match (&part.content, mark) {
        (Content::Result(result), Some(Mark::Shortened(_))) => {
            Some(identity::ref_of_imitation(original.reference, call_key(result.id)))
        }
        _ => None,
    };
    (mark != Some(Mark::Cleared)).then_some(original.reference).into_iter().chain(as_imitation)
}
