//! Character classes, as tiktoken's regex engine sees them.

use crate::layout::CLASS_PAGE;
use crate::tables::table;

/// One of the bits in `layout::class`.
#[inline(always)]
pub fn class_of(character: char) -> u8 {
    class_of_point(character as usize)
}

#[inline(always)]
pub fn class_of_point(point: usize) -> u8 {
    static INDEX: &[u8; 0x11_0000 / CLASS_PAGE] = table!("class_index");
    static PAGES: &[u8] = table!("class_pages");
    PAGES[usize::from(INDEX[point / CLASS_PAGE]) * CLASS_PAGE + point % CLASS_PAGE]
}
