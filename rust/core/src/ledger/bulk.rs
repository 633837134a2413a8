//! What providers cap besides tokens and bytes.

use std::ops::Index;

use serde::{Deserialize, Serialize};

use crate::counting::media;
use crate::json::Json;
use crate::message::{Content, MediaKind};

/// A shorter text is not measured, so no cap below this can be kept.
const SHORTEST_MEASURED: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Images and pages together.
    Media,
    Images,
    Documents,
    Pages,
    /// The longest side of any image, in pixels.
    ImageSide,
    /// The longest text in any result, or in the arguments of any call.
    Characters,
}

impl Unit {
    pub const ALL: [Self; 6] = [
        Self::Media,
        Self::Images,
        Self::Documents,
        Self::Pages,
        Self::ImageSide,
        Self::Characters,
    ];

    /// The cap is on each thing, not on the sum.
    pub fn is_size(self) -> bool {
        matches!(self, Self::ImageSide | Self::Characters)
    }
}

/// A figure for each `Unit`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bulk(pub [u32; 6]);

impl Index<Unit> for Bulk {
    type Output = u32;

    fn index(&self, unit: Unit) -> &u32 {
        &self.0[unit as usize]
    }
}

impl Bulk {
    pub fn of(content: &Content) -> Self {
        let of_inner = |inner: &Content| match inner {
            Content::Text(text) if text.len() >= SHORTEST_MEASURED => {
                Self([0, 0, 0, 0, 0, text.chars().count() as u32])
            }
            _ => Self::of(inner),
        };
        match content {
            Content::Result(result) => {
                result.content.iter().map(of_inner).fold(Self::default(), Self::with)
            }
            Content::Call(call)
                if !call.fixed && call.arguments.wire_bytes() >= SHORTEST_MEASURED =>
            {
                Self([0, 0, 0, 0, 0, longest_text(call.arguments) as u32])
            }
            Content::Media(image) if image.kind == MediaKind::Image => {
                Self([1, 1, 0, 0, media::longest_side(image), 0])
            }
            Content::Media(document) if document.kind == MediaKind::Document => {
                let pages = media::known_pages(document);
                Self([pages, 0, 1, pages, 0, 0])
            }
            _ => Self::default(),
        }
    }

    #[must_use]
    pub fn with(self, other: Self) -> Self {
        Self(Unit::ALL.map(|unit| {
            let (a, b) = (self[unit], other[unit]);
            if unit.is_size() { a.max(b) } else { a.saturating_add(b) }
        }))
    }
}

/// In characters.
pub fn longest_text(json: Json) -> usize {
    let inner = json.items().iter().chain(json.entries().iter().map(|(_, value)| value));
    let own = json.text().map_or(0, |text| text.chars().count());
    inner.copied().map(longest_text).fold(own, usize::max)
}

/// A part that has some bulk.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bulky {
    pub part: u32,
    pub own: Bulk,
    /// Set by the ledger, like `so_far`, which includes all earlier parts.
    #[serde(skip)]
    pub message: u32,
    #[serde(skip)]
    pub so_far: Bulk,
}

impl Bulky {
    pub fn of(part: usize, content: &Content) -> Option<Self> {
        let own = Bulk::of(content);
        (own != Bulk::default()).then_some(Self { part: part as u32, own, message: 0, so_far: own })
    }
}
