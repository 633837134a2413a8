//! The number of pages in a PDF, without parsing it.

use memchr::memmem;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;

/// Object streams may inflate to this many times the file's size in all.
const MOST_GROWTH: usize = 16;

/// Counts page objects, those in compressed object streams too. `None` if it finds none.
pub fn pages(file: &[u8]) -> Option<usize> {
    let (mut pages, mut room, mut rest) = (page_objects(file), file.len() * MOST_GROWTH, file);
    while let Some((_, object)) = split(rest, b"/ObjStm")
        && let Some((_, data)) = split(object, b"stream")
        && let Some((stream, after)) = split(data, b"endstream")
    {
        // An encrypted or oversized stream ends the search.
        let Ok(objects) = decompress_to_vec_zlib_with_limit(stream.trim_ascii_start(), room) else {
            break;
        };
        pages += page_objects(&objects);
        room -= objects.len();
        rest = after;
    }
    (pages > 0).then_some(pages)
}

fn split<'a>(bytes: &'a [u8], word: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    memmem::find(bytes, word).map(|at| (&bytes[..at], &bytes[at + word.len()..]))
}

fn page_objects(bytes: &[u8]) -> usize {
    let is_page = |&at: &usize| {
        let name = bytes[at + b"/Type".len()..].trim_ascii_start().strip_prefix(b"/Page");
        name.is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_alphanumeric))
    };
    memmem::find_iter(bytes, b"/Type").filter(is_page).count()
}

#[cfg(test)]
mod tests {
    use super::pages;

    const TREE: &[u8] = b"<</Type /Pages /Count 2>> <</Type /Page>> <</Type/Page/Parent 1 0 R>>";

    fn packed(objects: &[u8]) -> Vec<u8> {
        let stream = miniz_oxide::deflate::compress_to_vec_zlib(objects, 6);
        [b"<</Type /ObjStm>>\nstream\r\n", &stream[..], b"\nendstream\n"].concat()
    }

    #[test]
    fn pages_are_found_in_the_open_and_in_object_streams() {
        assert_eq!(pages(TREE), Some(2));
        assert_eq!(pages(&[packed(TREE), packed(TREE)].concat()), Some(4));
        assert_eq!(pages(b"%PDF /Type"), None);
    }

    #[test]
    fn a_stream_that_inflates_without_measure_is_left_alone() {
        assert_eq!(pages(&packed(&TREE.repeat(10_000))), None);
    }
}
