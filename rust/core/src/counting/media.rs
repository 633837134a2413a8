//! Attachments. Only an inline image or text has an exact size; the rest are cautious guesses.

use super::attachment::Attachment;
use super::{image, pdf, unknown, when};
use crate::formats::{Count, Meter};
use crate::message::{Media, MediaKind};

/// What a file that is not in the request is taken to hold.
const REMOTE_PAGES: usize = 5;
const REMOTE_SECONDS: usize = 60;
/// Low rates, so that a file's length is not underestimated.
const BYTES_PER_PAGE: usize = 30_000;
const AUDIO_BYTES_PER_SECOND: usize = 4000;
const VIDEO_BYTES_PER_SECOND: usize = 60_000;
/// A frame a second, with its sound.
const VIDEO_TOKENS_PER_SECOND: usize = 300;
/// Even a tiny clip lasts a while.
const SHORTEST_VIDEO_SECONDS: usize = 5;

pub fn count(media: &Media, meter: Meter) -> Count {
    let framing = meter.framing;
    let inline = if media.plain { None } else { Attachment::inline(media.source) };
    let data = inline.map(|(data, _)| data);
    match media.kind {
        MediaKind::Image => {
            let size = data.and_then(image::size);
            let tokens = image::tokens(size.unwrap_or(image::ASSUMED_SIZE), media.detail, framing);
            Count { tokens, estimated: size.is_none() }.framed(framing.image)
        }
        MediaKind::Document => {
            let mime = inline.and_then(|(_, mime)| mime).or(media.mime).unwrap_or_default();
            let tokens = match data {
                _ if media.plain => unknown(media.source, meter),
                Some(data) => document_tokens(&data.whole(), mime, meter),
                None => REMOTE_PAGES * framing.pdf_page as usize,
            };
            Count::guess(tokens).framed(framing.document + when(media.cited, framing.citations))
        }
        MediaKind::Audio => {
            let seconds =
                data.map_or(REMOTE_SECONDS, |data| data.size().div_ceil(audio_rate(data)));
            Count::guess(seconds.max(1) * framing.audio_second as usize)
        }
        MediaKind::Video => {
            let seconds = data.map_or(REMOTE_SECONDS, |data| data.size() / VIDEO_BYTES_PER_SECOND);
            Count::guess(seconds.max(SHORTEST_VIDEO_SECONDS) * VIDEO_TOKENS_PER_SECOND)
        }
    }
}

/// In pixels; zero if the image is not in the request.
pub fn longest_side(image: &Media) -> u32 {
    let size = Attachment::inline(image.source).and_then(|(data, _)| image::size(data));
    size.map_or(0, |(width, height)| width.max(height) as u32)
}

/// Zero unless the document is a PDF that is in the request and tells its length.
pub fn known_pages(document: &Media) -> u32 {
    let inline = Attachment::inline(document.source).filter(|_| !document.plain);
    let file = inline.filter(|(data, _)| data.head(4).starts_with(b"%PDF"));
    file.and_then(|(data, _)| pdf::pages(&data.whole())).unwrap_or(0) as u32
}

fn document_tokens(file: &[u8], mime: &str, meter: Meter) -> usize {
    let is_pdf = mime == "application/pdf" || file.starts_with(b"%PDF");
    if !is_pdf
        && !file.is_empty()
        && let Ok(text) = str::from_utf8(file)
    {
        return (meter.count)(text);
    }
    pdf::pages(file).unwrap_or(1 + file.len() / BYTES_PER_PAGE) * meter.framing.pdf_page as usize
}

/// Bytes a second: a WAV header states it.
fn audio_rate(audio: Attachment) -> usize {
    let head = audio.head(32);
    let stated = head.get(28..32).filter(|_| head.get(8..16) == Some(b"WAVEfmt "));
    let rate = stated.and_then(|bytes| bytes.try_into().ok()).map_or(0, u32::from_le_bytes);
    (rate as usize).max(AUDIO_BYTES_PER_SECOND)
}
