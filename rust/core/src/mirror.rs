//! A framework's own messages, kept in step with the wire messages that stand for them.
//!
//! A host message has any number of wire messages. `M` is a handle on a message of either kind.

mod revision;

use std::ops::Range;
use std::sync::Arc;

use bumpalo::Bump;
use smallvec::SmallVec;

pub use self::revision::{Piece, Revision, SummaryMessage};
use crate::change::Change;
use crate::error::{Error, Result};
use crate::formats::Format;
use crate::json::Json;
use crate::source::{Difference, Differences, SentMessage};

/// Collects the messages that a host sends, and makes those that are not its own.
pub trait Host<M> {
    fn read<T>(wire: &M, visit: impl FnOnce(Json) -> Result<T>) -> Result<T>;

    /// A copy of a host message, given a revision for each of its wire messages or `None` for one
    /// that is left out. It is `None` if nothing is left.
    fn revise(&self, host: usize, revisions: Vec<Option<Revision>>) -> Result<Option<M>>;

    fn introduce(&self, message: SummaryMessage) -> Result<M>;

    /// Its own goes by position, since it may have rebuilt the object.
    fn send_own(&mut self, host: usize);

    fn send_built(&mut self, message: &M);
}

/// A host message's wire messages, and whether it also holds something that outlasts a summary.
pub type Converted<M> = (Vec<M>, bool);

/// How the start of a window's history differs from the wire messages.
#[derive(Clone, Copy, Default)]
pub struct Head {
    /// Wire messages that the window was not given. They stay as they are.
    pub withheld: usize,
    /// Messages before them that are not the host's.
    pub added: usize,
}

/// The position of a wire message that is sent, and any change to it.
type Sent<'a> = (usize, Option<&'a Arc<Change>>);

/// A copy of a host message, which serves for as long as its wire messages are sent like this.
struct Revised<M> {
    sent: SmallVec<[(usize, Option<Arc<Change>>); 1]>,
    message: Option<M>,
}

pub struct Mirror<M> {
    wire: Vec<M>,
    /// Where each host message's wire messages end, and whether it outlasts a summary.
    spans: Vec<(usize, bool)>,
    /// By the first wire message that a copy sends, since a summary can split a host message.
    revised: Vec<Option<Revised<M>>>,
    /// The summary's messages, in order.
    introduced: Vec<(Arc<Change>, M)>,
    unsent: Range<usize>,
}

impl<M> Default for Mirror<M> {
    fn default() -> Self {
        let (wire, spans, revised, introduced, unsent) = Default::default();
        Self { wire, spans, revised, introduced, unsent }
    }
}

impl<M: Clone> Mirror<M> {
    pub fn wire(&self) -> &[M] {
        &self.wire
    }

    /// The longest run of host messages that the last plan left out.
    pub fn unsent(&self) -> Range<usize> {
        self.unsent.clone()
    }

    /// Every message that it keeps alive.
    pub fn held(&self) -> impl Iterator<Item = &M> {
        let revised = self.revised.iter().flatten().flat_map(|revised| &revised.message);
        revised.chain(self.introduced.iter().map(|(_, message)| message)).chain(&self.wire)
    }

    /// Follows the host's history.
    pub fn update(&mut self, differences: Differences<Converted<M>>) {
        let first = differences.first();
        let mut found = differences.found.into_iter().peekable();
        let rest: Vec<_> = (first..differences.len)
            .map(|host| match found.next_if(|found| found.0 == host) {
                None => self.converted(host),
                Some((_, Difference::Moved(from))) => self.converted(from),
                Some((_, Difference::Read(converted))) => converted,
            })
            .collect();
        if first < self.unsent.end {
            self.unsent = 0..0;
        }
        self.revised.truncate(self.start(first));
        self.wire.truncate(self.start(first));
        self.spans.truncate(first);
        for (wire, lasts) in rest {
            let lasts = lasts || wire.is_empty();
            self.wire.extend(wire);
            self.spans.push((self.wire.len(), lasts));
        }
    }

    /// Sends `out` the host's messages for a window's `entries`.
    pub fn translate(
        &mut self,
        format: &dyn Format,
        entries: &[SentMessage],
        head: Head,
        out: &mut impl Host<M>,
    ) -> Result<()> {
        let position = |origin: u32| (origin as usize + head.withheld).wrapping_sub(head.added);
        let (mut host, mut next_host, mut introduced) = (0, 0, 0);
        // What is sent of `host`, so far.
        let mut sent: Vec<Sent> = Vec::new();
        self.unsent = 0..0;
        let withheld = (0..head.withheld).map(|wire| (Some(wire), None));
        let planned = entries.iter().skip(head.added);
        let planned = planned.map(|entry| (entry.origin.map(position), entry.change.as_ref()));
        for (wire, change) in withheld.chain(planned) {
            if let Some(&(last, _)) = sent.last()
                && !wire.is_some_and(|wire| last < wire && wire < self.spans[host].0)
            {
                self.send(host, &sent, format, out)?;
                sent.clear();
            }
            let Some(wire) = wire else {
                self.introduce(introduced, change.ok_or_else(not_planned)?, format, out)?;
                introduced += 1;
                continue;
            };
            if sent.is_empty() {
                host = self.host_of(wire, next_host)?;
                if next_host < host {
                    self.pass_over(next_host..host, format, out)?;
                }
                next_host = host + 1;
            }
            sent.push((wire, change));
        }
        if !sent.is_empty() {
            self.send(host, &sent, format, out)?;
        }
        self.pass_over(next_host..self.spans.len(), format, out)
    }

    /// It is `next` or a later one, unless a summary splits the one before.
    fn host_of(&self, wire: usize, next: usize) -> Result<usize> {
        let from = next - usize::from(wire < self.start(next));
        let host = (from..self.spans.len()).find(|&host| wire < self.spans[host].0);
        host.filter(|&host| self.start(host) <= wire).ok_or_else(not_planned)
    }

    fn start(&self, host: usize) -> usize {
        host.checked_sub(1).map_or(0, |before| self.spans[before].0)
    }

    fn span(&self, host: usize) -> Range<usize> {
        self.start(host)..self.spans[host].0
    }

    fn converted(&self, host: usize) -> Converted<M> {
        (self.wire[self.span(host)].to_vec(), self.spans[host].1)
    }

    /// Of host messages that are not in the plan, keeps what outlasts a summary.
    fn pass_over(
        &mut self,
        hosts: Range<usize>,
        format: &dyn Format,
        out: &mut impl Host<M>,
    ) -> Result<()> {
        let mut start = hosts.start;
        for host in hosts {
            if self.spans[host].1 {
                self.send(host, &[], format, out)?;
                start = host + 1;
            } else if host + 1 - start > self.unsent.len() {
                self.unsent = start..host + 1;
            }
        }
        Ok(())
    }

    /// Sends a host message, less its wire messages that are not in `sent`.
    fn send<H: Host<M>>(
        &mut self,
        host: usize,
        sent: &[Sent],
        format: &dyn Format,
        out: &mut H,
    ) -> Result<()> {
        let span = self.span(host);
        if sent.len() == span.len() && sent.iter().all(|(_, change)| change.is_none()) {
            out.send_own(host);
            return Ok(());
        }
        let place = sent.first().map_or(span.start, |first| first.0);
        if self.revised.len() <= place {
            self.revised.resize_with(place + 1, || None);
        }
        self.revised[place].take_if(|known| !known.serves(sent));
        let revised = match &mut self.revised[place] {
            Some(known) => known,
            stale => {
                let mut revisions: Vec<_> = span.clone().map(|_| None).collect();
                for &(at, change) in sent {
                    let read = |it| H::read(&self.wire[at], |raw| Revision::of(format, raw, it));
                    let revision = change.map(Arc::as_ref).map(read).transpose()?;
                    revisions[at - span.start] = Some(revision.unwrap_or_default());
                }
                let sent = sent.iter().map(|&(at, change)| (at, change.cloned())).collect();
                stale.insert(Revised { sent, message: out.revise(host, revisions)? })
            }
        };
        revised.message.iter().for_each(|message| out.send_built(message));
        Ok(())
    }

    /// Sends the summary's message number `at`.
    fn introduce(
        &mut self,
        at: usize,
        change: &Arc<Change>,
        format: &dyn Format,
        out: &mut impl Host<M>,
    ) -> Result<()> {
        if !self.introduced.get_mut(at).is_some_and(|(known, _)| is_same(known, change)) {
            let message = out.introduce(SummaryMessage::of(format, change, &Bump::new())?)?;
            self.introduced.truncate(at);
            self.introduced.push((change.clone(), message));
        }
        out.send_built(&self.introduced[at].1);
        Ok(())
    }
}

fn not_planned() -> Error {
    Error::malformed("is not the one that was planned")
}

/// A window that has rested gives the same change at a new address, which `known` then takes.
fn is_same(known: &mut Arc<Change>, change: &Arc<Change>) -> bool {
    let has_moved = !Arc::ptr_eq(known, change) && known == change;
    if has_moved {
        *known = change.clone();
    }
    Arc::ptr_eq(known, change)
}

impl<M> Revised<M> {
    fn serves(&mut self, sent: &[Sent]) -> bool {
        self.sent.len() == sent.len()
            && self.sent.iter_mut().zip(sent).all(|((own, known), &(at, change))| {
                *own == at
                    && known.is_some() == change.is_some()
                    && known.as_mut().zip(change).is_none_or(|(known, new)| is_same(known, new))
            })
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use serde_json::json;

    use super::*;
    use crate::formats;
    use crate::json::Step;

    type Text = Rc<str>;

    impl Host<Text> for Vec<Text> {
        fn read<T>(_: &Text, visit: impl FnOnce(Json) -> Result<T>) -> Result<T> {
            visit(Json::Map(&[("role", Json::Text("user")), ("content", Json::Text(""))]))
        }

        /// Shows a wire message as `=` if it is unchanged, `~` if changed and `-` if left out.
        fn revise(&self, host: usize, revisions: Vec<Option<Revision>>) -> Result<Option<Text>> {
            let sign = |each: Revision| if each == Revision::default() { '=' } else { '~' };
            let signs: String = revisions.into_iter().map(|each| each.map_or('-', sign)).collect();
            Ok(Some(format!("{host}:{signs}").into()))
        }

        fn introduce(&self, message: SummaryMessage) -> Result<Text> {
            Ok(format!("<{}>", message.text.unwrap()).into())
        }

        fn send_own(&mut self, host: usize) {
            self.push(host.to_string().into());
        }

        fn send_built(&mut self, message: &Text) {
            self.push(message.clone());
        }
    }

    /// Each letter is a wire message, and a `!` makes its host message outlast a summary.
    fn read(host: &str) -> Difference<Converted<Text>> {
        let letters = host.trim_end_matches('!').chars().map(|each| each.to_string().into());
        Difference::Read((letters.collect(), host.ends_with('!')))
    }

    fn mirror(hosts: &[&str]) -> Mirror<Text> {
        let (mut mirror, found) = (Mirror::default(), hosts.iter().copied().map(read).enumerate());
        mirror.update(Differences { len: hosts.len(), found: found.collect() });
        mirror
    }

    /// A capital is an edited copy of its letter, and `*` is a summary.
    fn plan(letters: &str) -> Vec<SentMessage> {
        let put = |text: char| Change::Put(json!({"role": "user", "content": text}));
        let edit = || Change::Within(vec![(Step::Key("content"), Change::Put("new".into()))]);
        let entry = |letter: char| {
            let origin = letter.to_digit(36).map(|digit| digit - 10);
            let change = if origin.is_some() { edit() } else { put(letter) };
            SentMessage { origin, change: (!letter.is_lowercase()).then(|| change.into()) }
        };
        letters.chars().map(entry).collect()
    }

    fn send(mirror: &mut Mirror<Text>, head: Head, plan: &[SentMessage]) -> Option<Vec<Text>> {
        let mut sent = Vec::new();
        mirror.translate(formats::named("anthropic")?, plan, head, &mut sent).ok()?;
        Some(sent)
    }

    fn sent(mirror: &mut Mirror<Text>, letters: &str) -> Option<String> {
        Some(send(mirror, Head::default(), &plan(letters))?.join(" "))
    }

    #[test]
    fn only_edited_messages_are_built() {
        let mut mirror = mirror(&["a", "bc", "", "d"]);
        assert_eq!(sent(&mut mirror, "abcd").unwrap(), "0 1 2 3");
        assert_eq!(sent(&mut mirror, "abCd").unwrap(), "0 1:=~ 2 3");
    }

    #[test]
    fn a_summary_splits_a_message_and_spares_what_lasts() {
        let mut mirror = mirror(&["ab", "c", "d!", "e", "f", "gh"]);
        assert_eq!(sent(&mut mirror, "a*h").unwrap(), "0:=- <*> 2:- 5:-=");
        assert_eq!(mirror.unsent(), 3..5);
        assert_eq!(sent(&mut mirror, "a*bh").unwrap(), "0:=- <*> 0:-= 2:- 5:-=");
    }

    #[test]
    fn the_windows_history_may_begin_earlier_or_later() {
        let mut mirror = mirror(&["a", "b", "c"]);
        let mut sent = |head, letters| send(&mut mirror, head, &plan(letters)).unwrap().join(" ");
        assert_eq!(sent(Head { withheld: 1, added: 0 }, "aB"), "0 1 2:~");
        assert_eq!(sent(Head { withheld: 0, added: 1 }, "aBcd"), "0:~ 1 2");
    }

    #[test]
    fn a_copy_is_used_again_until_its_message_changes() {
        let mut mirror = mirror(&["a", "b", "c"]);
        let plan = plan("*BC");
        let first = send(&mut mirror, Head::default(), &plan).unwrap();
        mirror.update(Differences { len: 3, found: vec![(2, read("c"))] });
        let second = send(&mut mirror, Head::default(), &plan).unwrap();
        let is_same: Vec<_> = first.iter().zip(&second).map(|(a, b)| Rc::ptr_eq(a, b)).collect();
        assert_eq!(is_same, [true, true, false]);
    }

    #[test]
    fn what_was_sent_before_changes_no_answer() {
        let hosts = ["ab", "c", "d!", "ef", "g"];
        let plans = ["abcdefg", "abcde", "abcdeFg", "a*efg", "a*fg", "a*bfg", "a*", "ab", "aBc"];
        for (first, second) in plans.iter().flat_map(|first| plans.map(|second| (first, second))) {
            let mut used = mirror(&hosts);
            sent(&mut used, first);
            assert_eq!(sent(&mut used, second), sent(&mut mirror(&hosts), second));
        }
    }

    #[test]
    fn moved_messages_keep_their_wire_messages() {
        let mut mirror = mirror(&["a", "bc", "d"]);
        let moved = mirror.wire[1].clone();
        mirror
            .update(Differences { len: 2, found: vec![(0, Difference::Moved(1)), (1, read("e"))] });
        assert_eq!(mirror.wire().concat(), "bce");
        assert!(Rc::ptr_eq(&mirror.wire[0], &moved));
    }

    #[test]
    fn a_plan_for_another_history_is_refused() {
        let mut mirror = mirror(&["a", "b", "c"]);
        assert_eq!(sent(&mut mirror, "ca"), None);
        assert_eq!(sent(&mut mirror, "d"), None);
    }
}
