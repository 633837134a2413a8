//! The files that a text names.

use super::Purpose;
use super::words::{Name, Sense, sense};

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// Words that end as a file's name does.
pub fn named_in(text: &str) -> impl Iterator<Item = &str> {
    let is_part = |c: char| {
        matches!(c, '_' | '-' | '.' | '/' | '\\' | '@' | '~' | '+' | '(') || c.is_alphanumeric()
    };
    text.split(move |c| !is_part(c)).filter(|word| word.as_bytes().contains(&b'.')).filter(|word| {
        file_name(word).rsplit_once('.').is_some_and(|(stem, ending)| {
            let is_in_one_case = |is_letter: fn(&u8) -> bool| {
                ending.bytes().next().is_some_and(|first| is_letter(&first))
                    && ending.bytes().all(|byte| is_letter(&byte) || byte.is_ascii_digit())
            };
            (ending.len() <= 5 || stem.is_empty())
                && (is_in_one_case(u8::is_ascii_lowercase)
                    || is_in_one_case(u8::is_ascii_uppercase))
        })
    })
}

/// The files in the headers of a patch, in the unified form or OpenAI's.
pub fn patched(text: &str) -> impl Iterator<Item = &str> {
    const HEADERS: [&str; 4] = ["*** Update File: ", "*** Add File: ", "*** Delete File: ", "+++ "];
    let opening = text.trim_start();
    let is_patch = ["--- ", "diff --git", "*** Begin Patch", "apply_patch"]
        .iter()
        .any(|sign| opening.starts_with(sign));
    let lines = if is_patch { text } else { "" }.lines();
    lines.filter_map(|line| HEADERS.iter().find_map(|header| line.strip_prefix(header)))
}

/// A document that directs the agent, by its name or its folder's.
pub fn guidance_in(path: &str) -> Option<Purpose> {
    let (stem, ending) = path.rsplit_once('.')?;
    if !["md", "mdc", "mdx", "txt", "rst"].iter().any(|prose| prose.eq_ignore_ascii_case(ending)) {
        return sense(ending).contains(Sense::GUIDING_FILE).then_some(Purpose::Instructions);
    }
    let is_guiding =
        |folder: &&str| ["skills", "rules", "steering", "plans", "memory"].contains(folder);
    let mut parts = stem.rsplit(['/', '\\']);
    parts.next().into_iter().chain(parts.take(4).filter(is_guiding)).find_map(|part| {
        let name = Name::of(part);
        [
            (Purpose::Instructions, Sense::GUIDING_FILE | Sense::RULES),
            (Purpose::Plan, Sense::PLAN),
            (Purpose::Todo, Sense::TODO | Sense::TASK),
        ]
        .into_iter()
        .find_map(|(purpose, sense)| name.has(sense).then_some(purpose))
    })
}
