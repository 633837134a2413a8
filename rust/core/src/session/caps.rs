//! Brings a request under a cap on bytes, images, documents, pages or the length of a text.

use super::{Outcome, Room, Session, Space};
use crate::edits::Op;
use crate::edits::rewrite::MARKER_CHARS;
use crate::error::Result;
use crate::ledger::{Bulk, Bulky, Kind, NO_PARTNER, Slot, Traits, Unit};
use crate::source::Source;

/// Each drop of media breaks the cache, so it goes down to this share of the cap.
const SHARE_AFTER_DROP: f64 = 0.7;
/// With more images than this, a smaller cap on their size may hold.
const MANY_IMAGES: u32 = 20;

/// A cap on a request's bulk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cap {
    On(Unit),
    /// On the side of an image, in a request with many.
    SideOfMany,
}

impl Cap {
    pub const NAMES: [(&str, Self); 7] = [
        ("media", Self::On(Unit::Media)),
        ("images", Self::On(Unit::Images)),
        ("documents", Self::On(Unit::Documents)),
        ("pages", Self::On(Unit::Pages)),
        ("image_side", Self::On(Unit::ImageSide)),
        ("characters", Self::On(Unit::Characters)),
        ("side_of_many", Self::SideOfMany),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|entry| entry.0 == name).map(|entry| entry.1)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|entry| entry.1 == self).map_or("", |entry| entry.0)
    }
}

impl<S: Source> Session<S> {
    /// Drops the oldest media until the request is well under `cap` bytes.
    pub fn drop_media_under(&mut self, cap: u64) -> Result<Vec<Outcome>> {
        self.shed_in_passes(|session| {
            let bytes = session.ledger().bytes() + session.preamble.bytes;
            let excess = (bytes as f64 - cap as f64 * SHARE_AFTER_DROP) as u64;
            (excess > 0).then(|| session.drop_media(excess))
        })
    }

    /// Drops the oldest media, until about `excess` bytes are gone.
    fn drop_media(&mut self, mut excess: u64) -> Result<Outcome> {
        let before = self.ledger().bytes();
        self.stop_server_clearing()?;
        let ledger = self.ledger();
        excess = excess.saturating_sub(before.saturating_sub(ledger.bytes()));
        let mut chosen = Vec::new();
        for slots in
            ledger.droppable_media(&self.decisions.pins).chunk_by(|a, b| a.message == b.message)
        {
            let each = u64::from(ledger.rows()[slots[0].message as usize].bytes)
                .div_ceil(slots.len() as u64);
            for slot in slots.iter().take(excess.div_ceil(each) as usize) {
                excess = excess.saturating_sub(each);
                chosen.push((*slot, Op::Clear));
            }
        }
        self.carry_out(&chosen)
    }

    pub fn amount(&self, cap: Cap) -> u32 {
        let bulk = self.ledger().bulk();
        match cap {
            Cap::On(unit) => bulk[unit],
            Cap::SideOfMany if bulk[Unit::Images] > MANY_IMAGES => bulk[Unit::ImageSide],
            Cap::SideOfMany => 0,
        }
    }

    /// The cap that a refusal points to. It names `unit`, and perhaps a figure.
    pub fn blamed(&self, unit: Unit, stated: u32) -> (Cap, u32) {
        let bulk = self.ledger().bulk();
        match unit {
            // We cannot see the size of an image behind a link.
            Unit::ImageSide if bulk[Unit::Images] > MANY_IMAGES => {
                let is_size = (1..bulk[unit]).contains(&stated);
                if is_size {
                    (Cap::SideOfMany, stated)
                } else {
                    (Cap::On(Unit::Images), MANY_IMAGES)
                }
            }
            Unit::Images if (bulk[unit]..bulk[Unit::Media]).contains(&stated) => {
                (Cap::On(Unit::Media), stated)
            }
            _ if unit.is_size() || (1..bulk[unit]).contains(&stated) => (Cap::On(unit), stated),
            _ => (Cap::On(unit), (f64::from(bulk[unit]) * SHARE_AFTER_DROP) as u32),
        }
    }

    /// Drops the media that the model has seen and that are over a cap. Of many images either the
    /// large ones go, or all but a few: whichever keeps more. Returns the cap that it went by.
    pub fn drop_for(&mut self, cap: Cap, most: u32) -> Result<(Cap, u32, Option<Outcome>)> {
        let lowered = |most: u32| f64::from(most) * SHARE_AFTER_DROP;
        let outcome = match cap {
            Cap::On(Unit::Characters) => None,
            Cap::On(unit) if unit.is_size() => Some(self.drop_over(unit, most)?),
            Cap::On(unit) => Some(self.drop_over(unit, lowered(most) as u32)?),
            Cap::SideOfMany => {
                let (checkpoint, outcome) =
                    (self.checkpoint(), self.drop_over(Unit::ImageSide, most)?);
                let bulk = self.ledger().bulk();
                if bulk[Unit::ImageSide] <= most
                    && f64::from(bulk[Unit::Images]) >= lowered(MANY_IMAGES)
                {
                    return Ok((Cap::On(Unit::ImageSide), most, Some(outcome)));
                }
                self.roll_back(&checkpoint)?;
                return self.drop_for(Cap::On(Unit::Images), MANY_IMAGES);
            }
        };
        Ok((cap, most, outcome))
    }

    /// A result that must be a screenshot can only go with its call. This is the cut that takes
    /// enough calls for a cap on a sum.
    pub fn room_under(&mut self, space: &Space, unit: Unit, most: u32) -> Result<Option<Room>> {
        let share = SHARE_AFTER_DROP * f64::from(most) / f64::from(self.amount(Cap::On(unit)));
        let ceiling = (self.gauged(&space.gauge, 0) as f64 * share) as i64;
        if unit.is_size() { Ok(None) } else { self.find_room(space, ceiling) }
    }

    /// Clears the oldest media that the model has seen, until `most` of `unit` are left.
    fn drop_over(&mut self, unit: Unit, most: u32) -> Result<Outcome> {
        self.stop_server_clearing()?;
        let ledger = self.ledger();
        let slots = ledger.droppable_media(&self.decisions.pins);
        let chosen = self.choose(slots.iter(), unit, most, |_, _, _| Op::Clear);
        self.carry_out(&chosen)
    }

    /// Shortens results instead, the latest first, and the arguments of calls that have been
    /// answered. This is the way for texts, and for media that the model has yet to see.
    pub fn shorten_over(&mut self, unit: Unit, most: u32) -> Result<Outcome> {
        self.stop_server_clearing()?;
        let (ledger, pins) = (self.ledger(), &self.decisions.pins);
        let calls = ledger.slots(Kind::Call).iter().filter(|call| call.partner != NO_PARTNER);
        let slots = ledger.slots(Kind::Result).iter().rev().chain(calls);
        let slots =
            slots.filter(|s| !s.traits.contains(Traits::FIXED) && !ledger.is_pinned(s, pins));
        let chosen = self.choose(slots, unit, most, |slot, own, excess| {
            let (chars, attachments) = match unit {
                Unit::Characters => (most.saturating_sub(MARKER_CHARS) / 2, u32::MAX),
                _ if unit.is_size() || own[Unit::Documents] > 0 => (u32::MAX, 0),
                _ => (u32::MAX, own[unit].saturating_sub(excess)),
            };
            let (had_chars, had_attachments) = self.shortening_of(slot);
            Op::Shorten {
                chars: chars.min(had_chars),
                attachments: attachments.min(had_attachments),
            }
        });
        self.carry_out(&chosen)
    }

    /// The first of `slots` that must give way. `op` gets each one's bulk and what is still over.
    fn choose<'a>(
        &self,
        slots: impl Iterator<Item = &'a Slot>,
        unit: Unit,
        most: u32,
        op: impl Fn(&Slot, Bulk, u32) -> Op,
    ) -> Vec<(Slot, Op)> {
        let ledger = self.ledger();
        let (mut excess, mut chosen) = (ledger.bulk()[unit].saturating_sub(most), Vec::new());
        for slot in slots {
            let parts = ledger.bulky_parts(slot.message as usize);
            let Ok(at) = parts.binary_search_by_key(&slot.part, |bulky| bulky.part) else {
                continue;
            };
            let Bulky { own, .. } = parts[at];
            if excess > 0 && own[unit] > if unit.is_size() { most } else { 0 } {
                chosen.push((*slot, op(slot, own, excess)));
                excess = excess.saturating_sub(if unit.is_size() { 0 } else { own[unit] });
            }
        }
        chosen
    }

    /// A new shortening starts from the original, so it must not keep more than the last.
    fn shortening_of(&self, slot: &Slot) -> (u32, u32) {
        let origin = self.view.origin(slot.message as usize);
        let mut edits = origin.into_iter().flat_map(|at| self.decisions.edits_of(at));
        let found = edits.find_map(|edit| match edit.op {
            Op::Shorten { chars, attachments } if edit.part == slot.part => {
                Some((chars, attachments))
            }
            _ => None,
        });
        found.unwrap_or((u32::MAX, u32::MAX))
    }
}
