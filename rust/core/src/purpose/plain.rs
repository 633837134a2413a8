//! Splits the usual command, which is only words and pipes, far faster than the grammar does.

use std::borrow::Cow;

use smallvec::SmallVec;

const OPERATORS: [&str; 4] = ["&&", "||", "|", ";"];
/// They write to no file.
const REDIRECTIONS: [&str; 3] = ["2>&1", "2>/dev/null", ">/dev/null"];
/// At the start of a stage, the grammar reads these as no program's name.
const KEYWORDS: [&str; 21] = [
    "if", "then", "elif", "else", "fi", "for", "select", "in", "while", "until", "do", "done",
    "case", "esac", "function", "export", "declare", "local", "readonly", "typeset", "unset",
];

#[derive(Default)]
pub struct PlainStage<'a> {
    pub words: SmallVec<[Cow<'a, str>; 8]>,
    pub is_piped: bool,
    is_redirected: bool,
}

/// `None` if `source` has anything that takes the grammar to read, such as a variable or a loop.
pub fn stages(source: &str) -> Option<Vec<PlainStage<'_>>> {
    let (mut stages, mut rest) = (vec![PlainStage::default()], source.trim_matches([' ', '\n']));
    while let Some(stage) = stages.last_mut().filter(|_| !rest.is_empty()) {
        let opening = |among: &[&str]| among.iter().find_map(|sign| rest.strip_prefix(sign));
        if let Some(after) = opening(&OPERATORS).or_else(|| rest.strip_prefix('\n')) {
            let is_piped = rest.len() - after.len() == 1 && rest.starts_with('|');
            stages.push(PlainStage { is_piped, ..PlainStage::default() });
            rest = after;
        } else if let Some(after) =
            opening(&REDIRECTIONS).filter(|after| ends_word(after.as_bytes()))
        {
            (stage.is_redirected, rest) = (true, after);
        } else {
            let (word, after) = rest.split_at(word_length(rest).filter(|_| !stage.is_redirected)?);
            let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte);
            if stage.words.is_empty() && (!word.bytes().all(is_name) || KEYWORDS.contains(&word)) {
                return None;
            }
            stage.words.push(unquoted(word)?);
            rest = after;
        }
        rest = rest.trim_start_matches(' ');
    }
    stages.iter().all(|stage| !stage.words.is_empty()).then_some(stages)
}

fn ends_word(rest: &[u8]) -> bool {
    matches!(rest, [] | [b' ' | b'\n' | b'|' | b'&' | b';', ..])
}

/// `None` unless `text` opens with a word in which the shell replaces nothing but wildcards.
fn word_length(text: &str) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    while !ends_word(&bytes[at..]) {
        match bytes[at] {
            b'\'' => at += 1 + memchr::memchr(b'\'', &bytes[at + 1..])?,
            b'"' => loop {
                at += 1;
                match bytes.get(at)? {
                    b'"' => break,
                    b'\\' => at += 1,
                    b'$' | b'`' => return None,
                    _ => {}
                }
            },
            b'=' if at > 0 => {}
            b'_' | b'-' | b'.' | b'/' | b',' | b':' | b'@' | b'%' | b'+' | b'*' | b'?' | b'~' => {}
            byte if byte.is_ascii_alphanumeric() || !byte.is_ascii() => {}
            _ => return None,
        }
        at += 1;
    }
    (at > 0).then_some(at)
}

/// The word as its program gets it.
pub fn unquoted(word: &str) -> Option<Cow<'_, str>> {
    let is_bare = |text: &str| memchr::memchr3(b'\'', b'"', b'\\', text.as_bytes()).is_none();
    let within = |quote| word.strip_prefix(quote)?.strip_suffix(quote);
    let inner = within('\'').or_else(|| within('"'));
    match inner.or(Some(word).filter(|word| !word.contains([' ', '\t', '\n', '#']))) {
        Some(inner) if is_bare(inner) => Some(inner.into()),
        _ => Some(shlex::split(word)?.join(" ").into()),
    }
}
