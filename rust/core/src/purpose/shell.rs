//! Splits a command into its stages. It is safe only if each of them is.

use std::borrow::Cow;

use smallvec::SmallVec;
use tree_sitter::Node;

use super::commands::{Stage, is_device, judge};
use super::syntax::{self, Grammar};
use super::words::Name;
use super::{Intent, Purpose};
use crate::json::Json;

/// A longer command is a script.
const LONGEST: usize = 4096;
/// How often `bash -c` may stand inside itself.
const MOST_SHELLS: usize = 3;

/// Adds the command's stages to `intent`. `command` is as in `Arguments`.
pub fn read(command: Json, intent: &mut Intent) {
    let read = match command {
        Json::Null => Some(()),
        Json::Text(text) => read_text(text, intent, MOST_SHELLS),
        Json::List(words) => (words.iter().map(|word| word.text().map(Cow::from)))
            .collect::<Option<Vec<_>>>()
            .and_then(|words| read_stage(&words, false, intent, MOST_SHELLS)),
        _ => (command.get("commands").items().iter())
            .try_for_each(|each| read_text(each.text()?, intent, MOST_SHELLS)),
    };
    if read.is_none() {
        intent.purposes |= Purpose::Action;
    }
}

/// `None` at the first thing that is not known to be safe.
fn read_text(source: &str, intent: &mut Intent, shells: usize) -> Option<()> {
    // What follows `<<` is a script or a file's new text.
    if source.len() > LONGEST || source.contains("<<") {
        return None;
    }
    let tree = syntax::parse(Grammar::Shell, source)?;
    syntax::walk(&tree, |node, place| match node.kind() {
        "command" => {
            let words = words_of(node, source)?;
            // Outside a loop's head, `read` waits for what someone types.
            if words.first()? == "read" && place.parent?.kind() == "while_statement" {
                return Some(());
            }
            read_stage(&words, matches!(place.previous, "|" | "|&"), intent, shells)
        }
        // As in `UPDATE_SNAPSHOTS=1 pytest`.
        "variable_assignment" => {
            let name = syntax::text(node.child_by_field_name("name")?, source);
            (place.parent?.kind() != "command" || !Name::of(name).says_change()).then_some(())
        }
        "variable_name" if syntax::text(node, source).ends_with("RANDOM") => None,
        "file_redirect" => is_harmless_redirect(node, source).then_some(()),
        // The grammar overlooks some commands inside `${…}`.
        "expansion" => (!syntax::text(node, source).contains(['`', '('])).then_some(()),
        // It also takes the redirection in `[ a > b ]` for a comparison.
        ">" | ">>" if place.parent?.kind() != "file_redirect" => None,
        "function_definition" | "&" => None,
        _ => Some(()),
    })
}

fn words_of<'a>(command: Node, source: &'a str) -> Option<Vec<Cow<'a, str>>> {
    let mut cursor = command.walk();
    let arguments = command.children_by_field_name("argument", &mut cursor);
    let mut end = command.start_byte();
    let words = [command.child_by_field_name("name")?].into_iter().chain(arguments).map(|word| {
        let gap = source.get(std::mem::replace(&mut end, word.end_byte())..word.start_byte())?;
        let text = syntax::text(word, source);
        // The grammar can take the next line for more arguments.
        let breaks_line =
            gap.split("\\\n").any(|part| part.contains('\n')) || text.starts_with('\n');
        unquoted(text).filter(|_| !breaks_line)
    });
    words.collect()
}

/// The word as its program gets it.
fn unquoted(word: &str) -> Option<Cow<'_, str>> {
    let is_bare = |text: &str| memchr::memchr3(b'\'', b'"', b'\\', text.as_bytes()).is_none();
    let within = |quote| word.strip_prefix(quote)?.strip_suffix(quote);
    let inner = within('\'').or_else(|| within('"'));
    match inner.or(Some(word).filter(|word| !word.contains([' ', '\t', '\n', '#']))) {
        Some(inner) if is_bare(inner) => Some(inner.into()),
        _ => Some(shlex::split(word)?.join(" ").into()),
    }
}

/// The grammar takes the words behind a redirection for more of its targets, so there may be one.
fn is_harmless_redirect(redirect: Node, source: &str) -> bool {
    let mut cursor = redirect.walk();
    let targets: Vec<Node> = redirect.children_by_field_name("destination", &mut cursor).collect();
    let [target] = targets[..] else { return false };
    let operator = source.get(redirect.start_byte()..target.start_byte()).unwrap_or_default();
    let target = syntax::text(target, source);
    match operator.trim().trim_start_matches(|c: char| c.is_ascii_digit()) {
        _ if target == "/dev/null" => true,
        ">&" => matches!(target, "1" | "2"),
        operator => operator == "<" && !is_device(target),
    }
}

fn read_stage(
    words: &[Cow<str>],
    is_piped: bool,
    intent: &mut Intent,
    shells: usize,
) -> Option<()> {
    let words: SmallVec<[&str; 8]> = words.iter().map(AsRef::as_ref).collect();
    match judge(&words, is_piped)? {
        Stage::Shell(inner) => return read_text(inner, intent, shells.checked_sub(1)?),
        Stage::Moves => intent.may_move = true,
        Stage::Finds => intent.finds = true,
        Stage::Does(purpose) => intent.purposes |= purpose,
        Stage::ShowsFiles => {
            intent.purposes |= Purpose::Document;
            intent.shows_files |= !intent.files.is_empty();
        }
    }
    intent.purposes |= Purpose::Lookup;
    Some(())
}
