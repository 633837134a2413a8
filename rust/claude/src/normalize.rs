//! The rewriting that comes before counting: NFC, dropped controls, plain spaces and quotes.

use unicode_normalization::char::canonical_combining_class;
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use crate::Family;
use crate::bitmap::plain_prefix;
use crate::characters::is;
use crate::format::traits::UNSTABLE;

/// Thai SARA AM is also typed as these two, which NFC leaves apart and Claude joins.
const NIKHAHIT: char = '\u{E4D}';
const SARA_AA: char = '\u{E32}';
const SARA_AM: char = '\u{E33}';

/// Appends the normal form of `text` to `out`. It holds no control but tab and line feed.
pub fn normalize(family: Family, text: &str, out: &mut String) {
    let mut writer = Writer { out, family, private_use_at: None };
    // `text[copied..at]` needs no change so far, and is copied in one go.
    let (mut copied, mut at) = (0, 0);
    loop {
        at += plain_prefix(&text.as_bytes()[at..]);
        let mut rest = text[at..].chars();
        let changing = loop {
            match rest.next() {
                None => return writer.out.push_str(&text[copied..]),
                Some(' '..='~' | '\t' | '\n') => break None,
                Some(c) if is(c, UNSTABLE) || edit(family, c).is_some() => break Some(c),
                Some(c) => at += c.len_utf8(),
            }
        };
        let Some(c) = changing else { continue };
        if is(c, UNSTABLE) {
            // A mark that is newer than our table is not a base, and must stay where it is.
            let before = text[copied..at].chars().next_back();
            let base =
                before.filter(|&c| canonical_combining_class(c) == 0).map_or(0, char::len_utf8);
            let end = text[at..].find(|c| !is(c, UNSTABLE)).map_or(text.len(), |n| at + n);
            let cluster = &text[at - base..end];
            if is_nfc_quick(cluster.chars()) != IsNormalized::Yes {
                writer.out.push_str(&text[copied..at - base]);
                writer.push_composed(cluster);
                copied = end;
            }
            at = end;
        } else {
            writer.out.push_str(&text[copied..at]);
            writer.push(c);
            at += c.len_utf8();
            copied = at;
        }
    }
}

/// The NFC of `cluster` as a head, a unit and how often that follows, if it has such a form.
fn settled_repeat(cluster: &str) -> Option<(String, String, usize)> {
    /// More copies of a mark than any base can absorb.
    const SETTLED: usize = 8;
    let last = cluster.chars().next_back()?;
    // A few characters compose with themselves, so copies are taken in pairs.
    let pair = 2 * last.len_utf8();
    let pairs = (cluster.len() - cluster.trim_end_matches(last).len()) / pair;
    let times = pairs.checked_sub(SETTLED).filter(|&times| times > SETTLED)?;
    let cut = cluster.len() - times * pair;
    let head: String = cluster[..cut].nfc().collect();
    let unit = cluster[..cut + pair].nfc().collect::<String>().strip_prefix(&head)?.to_owned();
    Some((head, unit, times))
}

enum Edit {
    Replace(char),
    DropControl,
    DropPrivateUse,
    JoinSaraAm,
}

#[inline]
fn edit(family: Family, c: char) -> Option<Edit> {
    Some(match c {
        '\u{1}'..='\u{8}' | '\u{B}'..='\u{1F}' | '\u{7F}'..='\u{9F}' => Edit::DropControl,
        '\u{E000}'..='\u{F8FF}' => Edit::DropPrivateUse,
        '\0'
        | '\u{A0}'
        | '\u{1680}'
        | '\u{2000}'..='\u{200A}'
        | '\u{2028}'
        | '\u{2029}'
        | '\u{202F}'
        | '\u{205F}' => Edit::Replace(' '),
        '‘' | '’' if family == Family::V3 => Edit::Replace('\''),
        '“' | '”' if family == Family::V3 => Edit::Replace('"'),
        SARA_AA => Edit::JoinSaraAm,
        _ => return None,
    })
}

struct Writer<'a> {
    out: &'a mut String,
    family: Family,
    /// Where in `out` a private-use character was dropped: SARA AM does not join across one.
    private_use_at: Option<usize>,
}

impl Writer<'_> {
    /// NFC is slow, so a long repeat at the end is composed only until its output settles.
    fn push_composed(&mut self, cluster: &str) {
        if let Some((head, unit, times)) = settled_repeat(cluster) {
            head.chars().for_each(|c| self.push(c));
            (0..times).for_each(|_| unit.chars().for_each(|c| self.push(c)));
        } else {
            cluster.nfc().for_each(|c| self.push(c));
        }
    }

    #[inline]
    fn push(&mut self, c: char) {
        match edit(self.family, c) {
            Some(Edit::Replace(plain)) => self.out.push(plain),
            Some(Edit::DropControl) => {}
            Some(Edit::DropPrivateUse) => self.private_use_at = Some(self.out.len()),
            Some(Edit::JoinSaraAm)
                if self.out.ends_with(NIKHAHIT) && self.private_use_at != Some(self.out.len()) =>
            {
                self.out.pop();
                self.out.push(SARA_AM);
            }
            _ => self.out.push(c),
        }
    }
}
