//! Images, counted from their size in pixels.

use super::attachment::Attachment;
use crate::counting::framing::{Framing, ImageRule};

/// What an image of unknown size is taken to be: a large photograph.
pub const ASSUMED_SIZE: Size = (2048.0, 1536.0);

/// Width and height, each at least one pixel.
pub type Size = (f64, f64);

/// Reads the header. A JPEG's size can lie behind long metadata, so the look widens.
pub fn size(image: Attachment) -> Option<Size> {
    let mut look = 96;
    loop {
        match imagesize::blob_size(&image.head(look)) {
            Ok(size) => return Some((size.width.max(1) as f64, size.height.max(1) as f64)),
            Err(imagesize::ImageError::NotSupported) => return None,
            Err(_) if look > image.size() => return None,
            Err(_) => look *= 8,
        }
    }
}

pub fn tokens(size: Size, detail: Option<&str>, framing: &Framing) -> usize {
    let rule = match detail {
        Some("high") => framing.image_high,
        Some("original") => framing.image_original,
        _ => None,
    };
    let tokens = match rule.unwrap_or(framing.image_rule) {
        ImageRule::Tiles { base, .. } if detail == Some("low") => base.into(),
        ImageRule::Tiles { base, tile } => {
            let size = shrink(size, 2048.0 / long(size));
            f64::from(base) + f64::from(tile) * squares(shrink(size, 768.0 / short(size)), 512.0)
        }
        ImageRule::Patches { side: step, edge, most, factor } => {
            patches(shrink(size, f64::from(edge) / long(size)), step.into(), most.into()) * factor
        }
        ImageRule::Crops(each) if long(size) <= 384.0 => each.into(),
        ImageRule::Crops(each) => {
            let size = shrink(size, 3072.0 / long(size));
            let step = (short(size) / 1.5).floor().clamp(256.0, 768.0);
            f64::from(each) * (1.0 + squares(size, step))
        }
        ImageRule::Grid(most) => {
            let cells =
                |ratio: f64| (f64::from(most) * ratio).sqrt().floor().clamp(1.0, most.into());
            cells(size.0 / size.1) * cells(size.1 / size.0)
        }
        ImageRule::Flat(tokens) => tokens.into(),
    };
    tokens.round() as usize
}

fn long(size: Size) -> f64 {
    size.0.max(size.1)
}

fn short(size: Size) -> f64 {
    size.0.min(size.1)
}

/// Scales down, never up.
fn shrink(size: Size, scale: f64) -> Size {
    let step = |pixels: f64| (pixels * scale.min(1.0)).round().max(1.0);
    (step(size.0), step(size.1))
}

fn squares(size: Size, step: f64) -> f64 {
    (size.0 / step).ceil() * (size.1 / step).ceil()
}

/// The patches of the largest version of the image that needs at most `most`.
fn patches(size: Size, step: f64, most: f64) -> f64 {
    let at = |edge: f64| squares(shrink(size, edge / long(size)), step);
    let (mut fits, mut too_long) = (1.0, long(size) + 1.0);
    while too_long - fits > 1.0 {
        let edge = f64::midpoint(fits, too_long).floor();
        *(if at(edge) <= most { &mut fits } else { &mut too_long }) = edge;
    }
    at(fits)
}
