//! What a result leads to: the definitions in a file, and the links, ids and files of hits.
//!
//! Each is given whole, in the order of the text, with repeats.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::scanning::lines;

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn first_name(text: &str) -> &str {
    &text[..text.find(|c| !is_in_name(c)).unwrap_or(text.len())]
}

/// What stands before the line's first colon or blank, and the rest.
fn first_field(line: &str) -> (&str, &str) {
    let end = line.bytes().position(|byte| matches!(byte, b':' | b' ' | b'\t'));
    line.split_at(end.unwrap_or(line.len()))
}

/// What a file defines, and its headings.
pub fn outline(text: &str) -> impl Iterator<Item = &str> {
    lines(text).filter_map(|line| {
        // Hosts put a number and a tab or an arrow before each line, and a search the path too.
        let (path, hit) = first_field(line);
        let numbered = hit.strip_prefix(':').filter(|_| path.contains('.')).unwrap_or(line);
        let numbered = numbered.trim_start().trim_start_matches(|c: char| c.is_ascii_digit());
        let line = numbered.strip_prefix(['\t', '→', ':']).unwrap_or(line);
        let line = line.strip_prefix(['+', '-']).unwrap_or(line);
        let heading = line.strip_prefix("## ").map(str::trim);
        heading.or_else(|| defined_by(line).filter(|name| name.len() > 2))
    })
}

fn defined_by(line: &str) -> Option<&str> {
    let (mut rest, is_outermost) = (line.trim_start(), !line.starts_with([' ', '\t']));
    loop {
        match first_name(rest) {
            "pub" | "export" | "default" | "async" | "public" | "private" | "protected"
            | "abstract" | "final" => rest = rest.split_once(' ')?.1,
            "const" | "static" if !is_outermost => return None,
            word @ ("def" | "defp" | "defmodule" | "class" | "fn" | "func" | "function"
            | "type" | "struct" | "enum" | "trait" | "interface" | "module" | "const"
            | "static") => {
                let named = rest[word.len()..].strip_prefix(' ')?;
                // Go puts a method's receiver first.
                let named = if named.starts_with('(') { named.split_once(") ")?.1 } else { named };
                return Some(first_name(named));
            }
            _ if is_outermost && line.ends_with(") {") => {
                return rest.split_once('(')?.0.rsplit(|c| !is_in_name(c)).next();
            }
            _ => return None,
        }
    }
}

pub fn links(text: &str) -> impl Iterator<Item = &str> {
    memchr::memmem::find_iter(text.as_bytes(), b"://").filter_map(|at| {
        let start = ["https", "http"].iter().find_map(|own| text[..at].strip_suffix(own))?.len();
        let ends = |&(at, c): &(usize, char)| {
            // JSON may write a letter as `\u00fc`.
            let is_break = c == '\\' && !text[start + at..].starts_with("\\u");
            c.is_whitespace() || is_break || "\"<>`".contains(c)
        };
        let length =
            text[start..].char_indices().find(ends).map_or(text.len() - start, |end| end.0);
        let mut link = &text[start..start + length];
        // A bracket that the link did not open belongs to the text around it.
        let mut depth = 0;
        let closes = |c: char| {
            depth += i32::from("([".contains(c)) - i32::from(")]".contains(c));
            depth < 0
        };
        link = &link[..link.find(closes).unwrap_or(link.len())];
        Some(link.trim_end_matches(['.', ',', ';', ':', '!', '?', '\'']))
    })
}

/// The values under keys such as `id` and `order_id`, in JSON text.
pub fn ids(text: &str) -> impl Iterator<Item = &str> {
    memchr::memmem::find_iter(text.as_bytes(), b"\":").filter_map(|at| {
        let key = text[..at].rsplit(|c| !is_in_name(c)).next()?;
        let is_id = matches!(key, "id" | "identifier" | "number" | "key")
            || key.ends_with("_id")
            || key.ends_with("Id");
        let value = text[at + 2..].trim_start();
        let id = match value.strip_prefix('"').filter(|_| is_id) {
            Some(quoted) => quoted.split_once('"')?.0,
            None => Some(first_name(value)).filter(|id| is_id && id.parse::<u64>().is_ok())?,
        };
        (!id.is_empty() && !id.ends_with('\\')).then_some(id)
    })
}

/// The paths that stand alone on a line, or before a hit as in `src/a.py:12:`.
pub fn hit_files(text: &str) -> impl Iterator<Item = &str> {
    lines(text).filter_map(|line| {
        let (path, rest) = first_field(line);
        let is_path = match rest.as_bytes() {
            [] => path.contains('/') && !path.ends_with('-'),
            [b':', b'0'..=b'9', ..] => path.contains(['.', '/']),
            _ => false,
        };
        (is_path && !path.contains('"')).then_some(path)
    })
}

/// The compound names in source code, each once, the most frequent first.
pub fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    let mut found = HashMap::<&str, (Reverse<usize>, usize)>::default();
    super::names(text, |name| {
        if name.starts_with(char::is_alphabetic) && name.chars().all(is_in_name) {
            let order = found.len();
            found.entry(name).or_insert((Reverse(0), order)).0.0 += 1;
        }
    });
    let mut found: Vec<_> = found.into_iter().collect();
    found.sort_unstable_by_key(|&(_, rank)| rank);
    found.into_iter().map(|(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_whole() {
        let text = r#"{"url": "https://a.example/Tide_(1950)?q=%E6"} see [it](http://b.example/küste). x://y"#;
        let found: Vec<_> = links(text).collect();
        assert_eq!(found, ["https://a.example/Tide_(1950)?q=%E6", "http://b.example/küste"]);
    }

    #[test]
    fn an_outline_has_only_definitions() {
        let text = "  1\tfunc (s *Store) Load(x int) {\n  2\t\tconst inner = 1\n  3→pub async fn save() {\n\
            int main(void) {\n    def method(self):\n## Set-up\nif (ready) {\ntypeOf(x)";
        assert_eq!(outline(text).collect::<Vec<_>>(), ["Load", "save", "main", "method", "Set-up"]);
    }

    #[test]
    fn ids_come_from_their_keys() {
        let text = r##"{"order_id": "#W23 7", "paid": "yes", "id":41, "userId": null}"##;
        assert_eq!(ids(text).collect::<Vec<_>>(), ["#W23 7", "41"]);
    }
}
