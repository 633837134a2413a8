//! The class of every code point, from the Unicode data of tiktoken's own regex engine.

use std::sync::LazyLock;

use regex_syntax::hir::{Class, HirKind};

use crate::layout::{CLASS_PAGE, class};

static CLASSES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut classes = vec![class::SYMBOL; char::MAX as usize + 1];
    for (pattern, class) in [
        (r"[\p{Lu}\p{Lt}]", class::UPPER),
        (r"\p{Ll}", class::LOWER),
        (r"[\p{Lm}\p{Lo}]", class::CASELESS),
        (r"\p{M}", class::MARK),
        (r"\p{N}", class::NUMBER),
        (r"[\r\n]", class::NEWLINE),
        (r"[\s--\r\n]", class::BLANK),
    ] {
        let parsed = regex_syntax::parse(pattern).expect("the pattern is valid");
        let HirKind::Class(Class::Unicode(members)) = parsed.kind() else {
            panic!("{pattern} is not a class");
        };
        for range in members.ranges() {
            classes[range.start() as usize..=range.end() as usize].fill(class);
        }
    }
    classes
});

pub fn class_of(character: char) -> u8 {
    CLASSES[character as usize]
}

pub fn write_tables() {
    let mut pages = Vec::new();
    let index = CLASSES.chunks(CLASS_PAGE).map(|page| {
        let number = pages.iter().position(|&known| known == page).unwrap_or_else(|| {
            pages.push(page);
            pages.len() - 1
        });
        u8::try_from(number).expect("at most 256 distinct pages")
    });
    crate::write("class_index", index);
    crate::write("class_pages", pages.concat());
}
