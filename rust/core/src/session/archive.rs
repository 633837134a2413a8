//! Originals that left the caller's history when it adopted a request of ours.
//!
//! One can be recalled only while the history holds what took its place: its marker, or a summary
//! that leads back to it. So a redaction ends that, and a rewind does not.

use foldhash::{HashMap, HashSet};

use crate::ledger::{Kind, Ledger, Slot, Traits};
use crate::marker::Ref;
use crate::source::Source;

/// About what the entries in the maps take for one message.
const ENTRY_BYTES: usize = 200;

pub struct Archive<S: Source> {
    /// Each with its size.
    pub messages: Vec<(S::Held, usize)>,
    /// A position in `messages`, and a part.
    pub places: HashMap<Ref, (usize, u32)>,
    /// By the identity of an adopted message.
    replaced: HashMap<u64, Replaced>,
    pub bytes: usize,
}

/// What a message of ours stands for.
#[derive(Clone, Default)]
struct Replaced {
    refs: Vec<Ref>,
    /// Those among the replaced messages that were ours too.
    earlier: Vec<u64>,
}

impl<S: Source> Default for Archive<S> {
    fn default() -> Self {
        let (places, replaced) = Default::default();
        Self { messages: Vec::new(), places, replaced, bytes: 0 }
    }
}

pub fn is_derived(slot: &Slot) -> bool {
    slot.traits.intersects(Traits::CLEARED | Traits::SHORTENED)
}

impl<S: Source> Archive<S> {
    /// Keeps the originals among `slots`, which are of one message.
    pub fn keep(&mut self, slots: &[&Slot], message: impl FnOnce() -> (S::Held, usize)) {
        let (at, known) = (self.messages.len(), self.places.len());
        for slot in slots.iter().filter(|slot| !slot.traits.contains(Traits::CLEARED)) {
            self.places.entry(slot.reference).or_insert((at, slot.part));
        }
        if self.places.len() > known {
            self.push(message());
        }
    }

    fn push(&mut self, message: (S::Held, usize)) {
        self.bytes += message.1 + ENTRY_BYTES;
        self.messages.push(message);
    }

    /// Notes that the message `by` stands for the message `gone`, which had `slots`.
    pub fn note_replaced(&mut self, gone: u64, slots: &[&Slot], by: u64) {
        let was_ours = self.replaced.contains_key(&gone);
        let replaced = self.replaced.entry(by).or_default();
        replaced.refs.extend(slots.iter().map(|slot| slot.reference));
        replaced.earlier.extend(was_ours.then_some(gone));
        self.bytes += size_of::<Ref>() * (slots.len() + 1);
    }

    /// Every message of ours that `history` holds or stands for.
    fn adopted(&self, history: &Ledger) -> HashMap<u64, &Replaced> {
        let mut open: Vec<u64> = history.rows().iter().map(|row| row.identity).collect();
        let mut found = HashMap::default();
        while let Some(identity) = open.pop() {
            if let Some(replaced) = self.replaced.get(&identity)
                && found.insert(identity, replaced).is_none()
            {
                open.extend(&replaced.earlier);
            }
        }
        found
    }

    pub fn is_reached(&self, reference: Ref, history: &Ledger) -> bool {
        self.places.contains_key(&reference)
            && (history.slots(Kind::Result).iter().any(|slot| slot.reference == reference)
                || self.adopted(history).values().any(|each| each.refs.contains(&reference)))
    }

    /// A copy of the part that `history` leads to.
    pub fn reached_from(&self, history: &Ledger) -> Self {
        let mut copy = Self::default();
        if self.messages.is_empty() {
            return copy;
        }
        copy.replaced = self.adopted(history).into_iter().map(|(k, v)| (k, v.clone())).collect();
        let marked = history.slots(Kind::Result).iter().map(|slot| slot.reference);
        let refs: HashSet<Ref> =
            copy.replaced.values().flat_map(|each| &each.refs).copied().chain(marked).collect();
        let mut moved = HashMap::default();
        for (&reference, &(at, part)) in self.places.iter().filter(|(r, _)| refs.contains(r)) {
            let at = *moved.entry(at).or_insert_with(|| {
                let (message, size) = &self.messages[at];
                copy.push((message.clone(), *size));
                copy.messages.len() - 1
            });
            copy.places.insert(reference, (at, part));
        }
        copy
    }
}
