//! A framework's own messages, kept in step with the wire messages that stand for them.
//!
//! A host message has any number of wire messages. `M` is a handle on a message of either kind.

use std::ops::Range;

use foldhash::HashMap;

use crate::error::{Error, Result};
use crate::source::{Difference, Differences};

pub trait Handle {
    /// The same for all handles on one message, and for no other that is alive.
    fn address(&self) -> usize;

    #[must_use]
    fn share(&self) -> Self;
}

/// Makes the messages that a host sends in place of its own.
pub trait Builder<M> {
    /// The message at this position in the plan.
    fn planned(&self, at: usize) -> Result<M>;

    /// A copy of a host message whose `wire` messages were edited, or left out where `planned` has
    /// `None`. It is `None` if nothing is left.
    fn revise(&self, host: usize, wire: &[M], planned: &[Option<M>]) -> Result<Option<M>>;

    /// The host's message for one that belongs to a summary.
    fn introduce(&self, planned: &M) -> Result<Option<M>>;
}

/// A host message's wire messages, and whether it also holds something that outlasts a summary.
pub type Converted<M> = (Vec<M>, bool);

/// One message of a plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Planned {
    /// Its position in the plan.
    pub at: usize,
    pub address: usize,
    /// The position of the wire message that it stands for. A summary's has none.
    pub origin: Option<usize>,
}

/// A message for the host to send.
pub enum Restored<M> {
    /// Its own, by position, since it may have rebuilt the object.
    Own(usize),
    Built(M),
}

struct Built<M> {
    /// Holding these keeps their addresses from being used again.
    from: Vec<Option<M>>,
    message: Option<M>,
}

/// How far a plan was restored when a host message's turn came.
#[derive(Clone, Copy, Default)]
struct Progress {
    planned: usize,
    restored: usize,
    hosts: usize,
}

pub struct Mirror<M> {
    wire: Vec<M>,
    /// Where each host message's wire messages end, and whether it outlasts a summary.
    spans: Vec<(usize, bool)>,
    /// By host position and first wire message, since a summary can split a host message.
    revised: HashMap<(usize, usize), Built<M>>,
    /// By position in the plan.
    introduced: HashMap<usize, Built<M>>,
    unsent: Range<usize>,
    /// The last plan, the progress before each of its messages, and what was made of it. The next
    /// plan begins alike.
    plan: Vec<Planned>,
    progress: Vec<Progress>,
    restored: Vec<Restored<M>>,
}

impl<M> Default for Mirror<M> {
    fn default() -> Self {
        let (wire, spans, revised, introduced, plan, progress, restored) = Default::default();
        Self { wire, spans, revised, introduced, unsent: 0..0, plan, progress, restored }
    }
}

impl<M: Handle> Mirror<M> {
    pub fn wire(&self) -> &[M] {
        &self.wire
    }

    /// The longest run of host messages that the last plan left out.
    pub fn unsent(&self) -> Range<usize> {
        self.unsent.clone()
    }

    /// Every message that it keeps alive.
    pub fn held(&self) -> impl Iterator<Item = &M> {
        let built = self.revised.values().chain(self.introduced.values());
        let built = built.flat_map(|built| built.from.iter().chain([&built.message]).flatten());
        let restored = self.restored.iter().filter_map(|restored| match restored {
            Restored::Own(_) => None,
            Restored::Built(message) => Some(message),
        });
        built.chain(restored).chain(&self.wire)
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
        if first < self.spans.len() {
            self.revised.retain(|&(host, _), _| host < first);
        }
        if first < self.unsent.end {
            self.unsent = 0..0;
        }
        self.plan.truncate(self.progress.partition_point(|progress| progress.hosts <= first));
        self.progress.truncate(self.plan.len());
        self.wire.truncate(self.start(first));
        self.spans.truncate(first);
        for (wire, lasts) in rest {
            let lasts = lasts || wire.is_empty();
            self.wire.extend(wire);
            self.spans.push((self.wire.len(), lasts));
        }
    }

    /// The host's messages for a plan. The first `kept` wire messages were not planned, and stay.
    pub fn restore(
        &mut self,
        kept: usize,
        plan: impl Iterator<Item = Planned>,
        builder: &impl Builder<M>,
    ) -> Result<&[Restored<M>]> {
        let as_it_is =
            |(at, wire): (usize, &M)| Planned { at, address: wire.address(), origin: Some(at) };
        let kept: Vec<_> = self.wire.iter().take(kept).enumerate().map(as_it_is).collect();
        let mut plan = kept.into_iter().chain(plan).peekable();
        let same = self.plan.iter().take_while(|known| plan.next_if_eq(known).is_some()).count();
        // The last host message in common may have more or other wire messages now.
        let from = same.checked_sub(1).map(|last| self.progress[last]).unwrap_or_default();
        let again: Vec<_> = self.plan.drain(from.planned..).take(same - from.planned).collect();
        self.progress.truncate(from.planned);
        self.restored.truncate(from.restored);
        if from.hosts < self.unsent.end {
            self.unsent = 0..0;
        }

        let (mut plan, mut own) = (again.into_iter().chain(plan).peekable(), Vec::new());
        let mut hosts = from.hosts;
        while let Some(&planned) = plan.peek() {
            let before =
                Progress { planned: self.plan.len(), restored: self.restored.len(), hosts };
            own.clear();
            if let Some(origin) = planned.origin {
                let host = self.host_of(origin, hosts)?;
                self.pass_over(hosts..host, builder)?;
                own.extend(self.span(host).map(|at| plan.next_if(|each| each.origin == Some(at))));
                let restored = self.revise(host, &own, builder)?;
                self.restored.extend(restored);
                hosts = host + 1;
            } else {
                own.push(plan.next());
                let introduced = self.introduce(planned, builder)?;
                self.restored.extend(introduced.map(Restored::Built));
            }
            self.plan.extend(own.iter().flatten());
            self.progress.resize(self.plan.len(), before);
        }
        self.pass_over(hosts..self.spans.len(), builder)?;
        Ok(&self.restored)
    }

    /// It is `next` or a later one, unless a summary splits the one before.
    fn host_of(&self, wire: usize, next: usize) -> Result<usize> {
        let from = next - usize::from(wire < self.start(next));
        let host = (from..self.spans.len()).find(|&host| wire < self.spans[host].0);
        host.filter(|&host| self.start(host) <= wire)
            .ok_or_else(|| Error::malformed("is not the one that was planned"))
    }

    fn start(&self, host: usize) -> usize {
        host.checked_sub(1).map_or(0, |before| self.spans[before].0)
    }

    fn span(&self, host: usize) -> Range<usize> {
        self.start(host)..self.spans[host].0
    }

    fn converted(&self, host: usize) -> Converted<M> {
        (self.wire[self.span(host)].iter().map(M::share).collect(), self.spans[host].1)
    }

    /// Of host messages that are not in the plan, keeps what outlasts a summary.
    fn pass_over(&mut self, hosts: Range<usize>, builder: &impl Builder<M>) -> Result<()> {
        let mut start = hosts.start;
        for host in hosts {
            if self.spans[host].1 {
                let lasting = self.revise(host, &vec![None; self.span(host).len()], builder)?;
                self.restored.extend(lasting);
                start = host + 1;
            } else if host + 1 - start > self.unsent.len() {
                self.unsent = start..host + 1;
            }
        }
        Ok(())
    }

    /// `own` has an item for each of the host message's wire messages.
    fn revise(
        &mut self,
        host: usize,
        own: &[Option<Planned>],
        builder: &impl Builder<M>,
    ) -> Result<Option<Restored<M>>> {
        let wire = &self.wire[self.span(host)];
        let addresses = || own.iter().map(|each| each.map(|planned| planned.address));
        if addresses().eq(wire.iter().map(|message| Some(message.address()))) {
            return Ok(Some(Restored::Own(host)));
        }
        let key = (host, own.iter().position(Option::is_some).unwrap_or(own.len()));
        if let Some(built) = self.revised.get(&key).filter(|built| built.is_from(addresses())) {
            return Ok(built.share().map(Restored::Built));
        }
        let fetch = |(planned, wire): (&Option<Planned>, &M)| match planned {
            Some(planned) if planned.address == wire.address() => Ok(Some(wire.share())),
            Some(planned) => builder.planned(planned.at).map(Some),
            None => Ok(None),
        };
        let from = own.iter().zip(wire).map(fetch).collect::<Result<Vec<_>>>()?;
        let built = Built { message: builder.revise(host, wire, &from)?, from };
        Ok(self.revised.entry(key).insert_entry(built).get().share().map(Restored::Built))
    }

    fn introduce(&mut self, planned: Planned, builder: &impl Builder<M>) -> Result<Option<M>> {
        let is_current = |built: &&Built<M>| built.is_from([Some(planned.address)].into_iter());
        if let Some(built) = self.introduced.get(&planned.at).filter(is_current) {
            return Ok(built.share());
        }
        let from = builder.planned(planned.at)?;
        let built = Built { message: builder.introduce(&from)?, from: vec![Some(from)] };
        Ok(self.introduced.entry(planned.at).insert_entry(built).get().share())
    }
}

impl<M: Handle> Built<M> {
    fn is_from(&self, addresses: impl Iterator<Item = Option<usize>>) -> bool {
        addresses.eq(self.from.iter().map(|from| from.as_ref().map(M::address)))
    }

    fn share(&self) -> Option<M> {
        self.message.as_ref().map(M::share)
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    type Text = Rc<str>;

    impl Handle for Text {
        fn address(&self) -> usize {
            self.as_ptr() as usize
        }

        fn share(&self) -> Self {
            self.clone()
        }
    }

    struct Plan(Vec<(Option<usize>, Text)>);

    impl Builder<Text> for Plan {
        fn planned(&self, at: usize) -> Result<Text> {
            Ok(self.0[at].1.clone())
        }

        fn revise(
            &self,
            host: usize,
            _: &[Text],
            planned: &[Option<Text>],
        ) -> Result<Option<Text>> {
            let parts: Vec<_> = planned.iter().map(|each| each.as_deref().unwrap_or("-")).collect();
            Ok(Some(format!("{host}:{}", parts.concat()).into()))
        }

        fn introduce(&self, planned: &Text) -> Result<Option<Text>> {
            Ok(Some(format!("<{planned}>").into()))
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
    fn plan(mirror: &Mirror<Text>, letters: &str) -> Plan {
        let entry = |letter: char| {
            let origin = mirror.wire.iter().position(|w| w.contains(letter.to_ascii_lowercase()));
            let own = origin.filter(|_| letter.is_lowercase()).map(|at| mirror.wire[at].clone());
            (origin, own.unwrap_or_else(|| letter.to_string().into()))
        };
        Plan(letters.chars().map(entry).collect())
    }

    fn restore(mirror: &mut Mirror<Text>, kept: usize, plan: &Plan) -> Result<Vec<Text>> {
        let planned = plan.0.iter().enumerate();
        let planned =
            planned.map(|(at, (origin, m))| Planned { at, address: m.address(), origin: *origin });
        let shown = |restored: &Restored<Text>| match restored {
            Restored::Own(host) => host.to_string().into(),
            Restored::Built(message) => message.clone(),
        };
        Ok(mirror.restore(kept, planned, plan)?.iter().map(shown).collect())
    }

    fn restored(mirror: &mut Mirror<Text>, kept: usize, letters: &str) -> Option<String> {
        let plan = plan(mirror, letters);
        restore(mirror, kept, &plan).ok().map(|messages| messages.join(" "))
    }

    #[test]
    fn only_edited_messages_are_built() {
        let mut mirror = mirror(&["a", "bc", "", "d"]);
        assert_eq!(restored(&mut mirror, 0, "abcd").unwrap(), "0 1 2 3");
        assert_eq!(restored(&mut mirror, 0, "abCd").unwrap(), "0 1:bC 2 3");
    }

    #[test]
    fn a_summary_splits_a_message_and_spares_what_lasts() {
        let mut mirror = mirror(&["ab", "c", "d!", "e", "f", "gh"]);
        assert_eq!(restored(&mut mirror, 1, "*h").unwrap(), "0:a- <*> 2:- 5:-h");
        assert_eq!(mirror.unsent(), 3..5);
        assert_eq!(restored(&mut mirror, 1, "*bh").unwrap(), "0:a- <*> 0:-b 2:- 5:-h");
    }

    #[test]
    fn a_copy_is_used_again_until_its_message_changes() {
        let mut mirror = mirror(&["a", "b", "c"]);
        let plan = plan(&mirror, "*BC");
        let first = restore(&mut mirror, 0, &plan).unwrap();
        mirror.update(Differences { len: 3, found: vec![(2, read("c"))] });
        let second = restore(&mut mirror, 0, &plan).unwrap();
        let is_same: Vec<_> = first.iter().zip(&second).map(|(a, b)| Rc::ptr_eq(a, b)).collect();
        assert_eq!(is_same, [true, true, false]);
    }

    #[test]
    fn what_was_restored_before_changes_no_answer() {
        let hosts = ["ab", "c", "d!", "ef", "g"];
        let plans = ["abcdefg", "abcde", "abcdeFg", "a*efg", "a*fg", "a*bfg", "a*", "ab", "aBc"];
        for (first, second) in plans.iter().flat_map(|first| plans.map(|second| (first, second))) {
            let mut used = mirror(&hosts);
            restored(&mut used, 0, first);
            assert_eq!(restored(&mut used, 0, second), restored(&mut mirror(&hosts), 0, second));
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
        assert_eq!(restored(&mut mirror, 0, "ca"), None);
        assert!(restore(&mut mirror, 0, &Plan(vec![(Some(3), "d".into())])).is_err());
    }
}
