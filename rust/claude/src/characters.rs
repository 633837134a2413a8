//! What each character is, and which ones take a marker beside a space.

use crate::format::traits::{DECIMAL, MARKED, NUMERAL, UNSTABLE};

static BASIC_PLANE: &[u8; 0x1_0000] = include_bytes!(concat!(env!("OUT_DIR"), "/characters"));

const NUMBER: u8 = DECIMAL | NUMERAL;

/// Those of the traits in `wanted` that `c` has. Past the basic plane nothing is a letter or takes
/// a marker, and NFC is always consulted.
#[inline]
pub fn traits(c: char, wanted: u8) -> u8 {
    BASIC_PLANE.get(c as usize).unwrap_or(&UNSTABLE) & wanted
}

#[inline]
pub fn is(c: char, any_of: u8) -> bool {
    traits(c, any_of) != 0
}

/// Whether the first character of `text` takes a marker after a space. A number does only if it is
/// all of one kind, with no variation selector.
pub fn opens(text: &str) -> bool {
    takes_marker(text.chars(), |mut rest| {
        rest.next().is_some_and(|c| is(c, NUMBER) || is_selector(c))
    })
}

/// Whether the last character of `text` takes a marker before a space.
pub fn closes(text: &str) -> bool {
    takes_marker(text.chars().rev(), |mut rest| {
        rest.find(|&c| !is_selector(c)).is_some_and(|c| is(c, NUMBER))
    })
}

/// `inward` starts at the edge. `number_goes_on` sees what lies past the digits of the edge's kind.
fn takes_marker<I: Iterator<Item = char>>(
    mut inward: I,
    number_goes_on: impl FnOnce(std::iter::Peekable<I>) -> bool,
) -> bool {
    let Some(edge) = inward.next() else { return false };
    let kind = traits(edge, NUMBER);
    if kind == 0 {
        return is(edge, MARKED);
    }
    let mut rest = inward.peekable();
    while rest.next_if(|&c| is(c, kind)).is_some() {}
    !number_goes_on(rest)
}

fn is_selector(c: char) -> bool {
    matches!(c, '\u{FE00}'..='\u{FE0F}')
}
