//! The bytes of an attachment, decoded only as far as they are needed.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use crate::json::Json;

/// A data URL's header is short, and so is the part of a URL that tells it from base64.
const HEADER_CHARS: usize = 256;

#[derive(Clone, Copy)]
pub enum Attachment<'a> {
    Raw(&'a [u8]),
    Base64(&'a [u8]),
}

impl<'a> Attachment<'a> {
    /// The data in `source` and the type that a data URL names. `None` for a URL or a file id.
    pub fn inline(source: Json<'a>) -> Option<(Self, Option<&'a str>)> {
        let text = match source {
            Json::Bytes(bytes) => return Some((Self::Raw(bytes), None)),
            other => other.text()?,
        };
        if let Some(url) = text.strip_prefix("data:") {
            let (header, data) = url.split_once(',')?;
            let wrap = if header.ends_with(";base64") { Self::Base64 } else { Self::Raw };
            return Some((wrap(data.as_bytes()), header.split(';').next()));
        }
        let is_id = ["file-", "file_", "files/"].iter().any(|start| text.starts_with(start));
        (!is_id && starts_as_base64(text)).then_some((Self::Base64(text.as_bytes()), None))
    }

    pub fn size(self) -> usize {
        match self {
            Self::Raw(bytes) => bytes.len(),
            Self::Base64(text) => text.len() / 4 * 3,
        }
    }

    /// The first `most` bytes or so; none if they are not valid base64.
    pub fn head(self, most: usize) -> Cow<'a, [u8]> {
        let text = match self {
            Self::Raw(bytes) => return bytes[..most.min(bytes.len())].into(),
            Self::Base64(text) => text,
        };
        // SDKs send both alphabets, and some tools wrap lines.
        let standard = |&byte| match byte {
            b'-' => Some(b'+'),
            b'_' => Some(b'/'),
            b'=' | b'\r' | b'\n' | b' ' => None,
            other => Some(other),
        };
        let symbols = text.iter().filter_map(standard).take(most.div_ceil(3).saturating_mul(4));
        STANDARD_NO_PAD.decode(symbols.collect::<Vec<_>>()).unwrap_or_default().into()
    }

    pub fn whole(self) -> Cow<'a, [u8]> {
        self.head(usize::MAX)
    }
}

fn starts_as_base64(text: &str) -> bool {
    text.bytes().take(HEADER_CHARS).all(|b| b.is_ascii_alphanumeric() || b"+/-_=\r\n".contains(&b))
}

/// Whether `text`, under `key` in a block that we do not know, is an encoded file.
pub fn is_encoded(key: &str, text: &str) -> bool {
    let holds_data = key.ends_with("data") || key == "bytes";
    text.len() > HEADER_CHARS
        && ((holds_data && starts_as_base64(text))
            || (key != "text" && text.starts_with("data:") && !text.starts_with("data: ")))
}
