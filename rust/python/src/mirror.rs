//! A framework's own message objects, kept in step with the wire messages that stand for them.

use std::ops::Range;

use foldhash::HashMap;
use pyo3::PyVisit;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use tokenweir_core::error::{Error, Result};
use tokenweir_core::source::{Difference, Search};

use crate::Traversed;
use crate::errors::guarded;
use crate::objects::{Watched, shared_prefix, trusted};

/// The origin of a message that belongs to a summary.
const SUMMARY: u32 = u32::MAX;

/// What the converter made of one host message.
struct Converted {
    wire: Vec<Py<PyAny>>,
    /// It holds something that no summary replaces.
    lasting: bool,
}

/// A host message that a callback built, and the sent messages that it was built from.
struct Built {
    from: Vec<Option<Py<PyAny>>>,
    /// `None` if nothing was left.
    message: Py<PyAny>,
}

/// A message for the host to send.
enum Outgoing {
    /// Its own, by position, since it may have rebuilt the object.
    Own(usize),
    Built(Py<PyAny>),
}

/// How far the last plan was restored. The next one usually only adds to it.
#[derive(Default)]
struct Progress {
    head: isize,
    sent: Vec<Py<PyAny>>,
    origins: Vec<u8>,
    outgoing: Vec<Outgoing>,
    /// The first host message that it has not reached, and how many summary messages it has met.
    next: usize,
    summaries: usize,
    /// The longest run of host messages that it left out.
    unsent: Range<usize>,
}

/// Not for concurrent use: each request holds a mirror of its own.
#[pyclass(module = "tokenweir._core")]
pub struct Mirror {
    hosts: Watched,
    wire: Vec<Py<PyAny>>,
    /// Where each host message's wire messages end, and whether it is lasting.
    spans: Vec<(u32, bool)>,
    /// By host position and first wire message, since a summary can split a host message.
    revised: HashMap<(usize, usize), Built>,
    summary: Vec<Built>,
    progress: Progress,
}

#[pymethods]
impl Mirror {
    /// `ignored` names the attributes of a message, or of its parts, that no model sees.
    #[new]
    fn new(ignored: Vec<String>) -> Self {
        Self {
            hosts: Watched::ignoring(ignored),
            wire: Vec::new(),
            spans: Vec::new(),
            revised: HashMap::default(),
            summary: Vec::new(),
            progress: Progress::default(),
        }
    }

    /// A hash of a host message's content, in this process.
    fn fingerprint(&self, message: &Bound<'_, PyAny>) -> PyResult<u64> {
        guarded(|| self.hosts.fingerprint(message))
    }

    /// The fingerprints of the last `count` host messages.
    fn last_fingerprints(&self, count: usize) -> Vec<Option<u64>> {
        let len = self.spans.len();
        (len.saturating_sub(count)..len).map(|at| self.hosts.hash(at)).collect()
    }

    /// A new list of the wire messages for `messages`. `convert` is called on those that are new
    /// or changed, and returns their wire messages and whether they are lasting.
    fn sync<'py>(
        &mut self,
        messages: &Bound<'py, PyList>,
        convert: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyList>> {
        guarded(|| {
            self.take_in(messages, convert).map_err(|error| error.in_key("messages"))?;
            Ok(trusted(messages.py(), &self.wire)?)
        })
    }

    /// The host messages for a plan's `sent` and `origins`. Its history began at the wire message
    /// `head`: those before it stay, and below zero it began with messages that are not ours.
    ///
    /// `revise(message, wire, sent)` builds the copy of a host message whose wire messages were
    /// edited, or left out where `sent` has `None`; `introduce(sent)` builds a summary's message.
    fn restore<'py>(
        &mut self,
        sent: &Bound<'py, PyList>,
        origins: &[u8],
        head: isize,
        revise: &Bound<'py, PyAny>,
        introduce: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyList>> {
        guarded(|| {
            let py = sent.py();
            // Taken, so that an error leaves none.
            let mut progress = std::mem::take(&mut self.progress);
            let rest = self.resume(&mut progress, sent, origins, head);
            self.advance(&mut progress, &rest, revise, introduce)?;
            let settled = progress.outgoing.len();
            self.pass_over(self.spans.len(), &mut progress, revise)?;
            let hosts = progress.outgoing.iter().map(|outgoing| match outgoing {
                Outgoing::Own(host) => &self.hosts.objects()[*host],
                Outgoing::Built(message) => message,
            });
            let hosts = PyList::new(py, hosts)?;
            progress.outgoing.truncate(settled);
            self.progress = progress;
            Ok(hosts)
        })
    }

    #[allow(clippy::needless_pass_by_value)]
    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversed {
        for built in self.revised.values().chain(&self.summary) {
            visit.call(&built.message)?;
            built.from.iter().try_for_each(|message| visit.call(message))?;
        }
        for outgoing in &self.progress.outgoing {
            if let Outgoing::Built(message) = outgoing {
                visit.call(message)?;
            }
        }
        self.wire.iter().chain(&self.progress.sent).try_for_each(|message| visit.call(message))?;
        self.hosts.traverse(visit)
    }

    fn __clear__(&mut self) {
        *self = Self::new(Vec::new());
    }
}

/// A sent message and its position among the wire messages; a summary's has none.
type Sent<'py> = (Option<usize>, Bound<'py, PyAny>);

impl Mirror {
    fn start(&self, host: usize) -> usize {
        host.checked_sub(1).map_or(0, |before| self.spans[before].0 as usize)
    }

    fn span(&self, host: usize) -> Range<usize> {
        self.start(host)..self.spans[host].0 as usize
    }

    fn converted(&self, py: Python<'_>, host: usize) -> Converted {
        let wire = self.wire[self.span(host)].iter().map(|message| message.clone_ref(py));
        Converted { wire: wire.collect(), lasting: self.spans[host].1 }
    }

    fn take_in(&mut self, messages: &Bound<'_, PyList>, convert: &Bound<'_, PyAny>) -> Result<()> {
        let py = messages.py();
        let search = Search { hidden: self.progress.unsent.clone(), ..Search::default() };
        let (changes, update) = self.hosts.compare(messages, &search, |message| {
            let (wire, lasting): (Vec<_>, bool) = convert.call1((message,))?.extract()?;
            Ok(Converted { lasting: lasting || wire.is_empty(), wire })
        })?;
        let first = changes.first();
        let mut sources = changes.found.into_iter().peekable();
        let rest: Vec<_> = (first..changes.len)
            .map(|host| match sources.next_if(|source| source.0 == host) {
                None => self.converted(py, host),
                Some((_, Difference::Moved(from))) => self.converted(py, from),
                Some((_, Difference::Read(converted))) => converted,
            })
            .collect();
        if first < self.spans.len() {
            self.revised.retain(|&(host, _), _| host < first);
        }
        if first < self.progress.next.max(self.progress.unsent.end) {
            self.progress = Progress::default();
        }
        self.wire.truncate(self.start(first));
        self.spans.truncate(first);
        for Converted { wire, lasting } in rest {
            self.wire.extend(wire);
            self.spans.push((self.wire.len() as u32, lasting));
        }
        self.hosts.commit(update);
        Ok(())
    }

    /// The messages that `progress` has yet to go through. It starts again if the plan does not
    /// extend the last one.
    fn resume<'py>(
        &self,
        progress: &mut Progress,
        sent: &Bound<'py, PyList>,
        origins: &[u8],
        head: isize,
    ) -> Vec<Sent<'py>> {
        let (py, foreign) = (sent.py(), head.min(0).unsigned_abs());
        let origin = |at: usize| {
            let origin = u32::from_le_bytes(*origins.as_chunks().0.get(at)?);
            (origin != SUMMARY).then(|| (origin as usize).wrapping_add_signed(head))
        };
        for (known, message) in progress.sent.iter_mut().zip(sent.iter()).take(foreign) {
            *known = message.unbind();
        }
        let known = progress.sent.len();
        let extends = known > 0
            && head == progress.head
            && origins.starts_with(&progress.origins)
            && shared_prefix(sent, &progress.sent) == known
            && origin(known).is_none_or(|at| at >= self.start(progress.next));
        let mut rest = Vec::new();
        if !extends {
            *progress = Progress { head, ..Progress::default() };
            let kept = self.wire.iter().take(head.max(0).unsigned_abs()).enumerate();
            rest.extend(kept.map(|(at, message)| (Some(at), message.bind(py).clone())));
        }
        let known = progress.sent.len();
        for (at, message) in (known..).zip(sent.get_slice(known, sent.len())) {
            progress.sent.push(message.clone().unbind());
            rest.extend((at >= foreign).then(|| (origin(at), message)));
        }
        progress.origins.extend(&origins[progress.origins.len()..]);
        rest
    }

    fn advance<'py>(
        &mut self,
        progress: &mut Progress,
        mut sent: &[Sent<'py>],
        revise: &Bound<'py, PyAny>,
        introduce: &Bound<'py, PyAny>,
    ) -> Result<()> {
        while let Some((origin, message)) = sent.first() {
            let Some(at) = *origin else {
                progress.outgoing.push(self.introduced(progress.summaries, message, introduce)?);
                progress.summaries += 1;
                sent = &sent[1..];
                continue;
            };
            // The host message that a summary split comes up twice.
            let from = progress.next - usize::from(at < self.start(progress.next));
            let host = (from..self.spans.len()).find(|&host| at < self.spans[host].0 as usize);
            let host = host.ok_or_else(|| Error::malformed("is not the one that was planned"))?;
            self.pass_over(host, progress, revise)?;
            let span = self.span(host);
            let is_own = |(at, _): &&Sent| at.is_some_and(|at| span.contains(&at));
            let own;
            (own, sent) = sent.split_at(sent.iter().take_while(is_own).count().max(1));
            progress.outgoing.extend(self.outgoing(host, own, revise)?);
            progress.next = host + 1;
        }
        Ok(())
    }

    /// Of the host messages before `end` that are not sent, keeps what is lasting.
    fn pass_over(
        &mut self,
        end: usize,
        progress: &mut Progress,
        revise: &Bound<'_, PyAny>,
    ) -> Result<()> {
        let mut run = progress.next..progress.next;
        for host in progress.next..end {
            if self.spans[host].1 {
                progress.outgoing.extend(self.outgoing(host, &[], revise)?);
                run.start = host + 1;
            }
            run.end = host + 1;
            if run.len() > progress.unsent.len() {
                progress.unsent = run.clone();
            }
        }
        Ok(())
    }

    fn outgoing<'py>(
        &mut self,
        host: usize,
        sent: &[Sent<'py>],
        revise: &Bound<'py, PyAny>,
    ) -> Result<Option<Outgoing>> {
        let (py, span) = (revise.py(), self.span(host));
        let (message, wire) = (self.hosts.objects()[host].bind(py), &self.wire[span.clone()]);
        if sent.len() == wire.len() && sent.iter().zip(wire).all(|(sent, own)| sent.1.is(own)) {
            return Ok(Some(Outgoing::Own(host)));
        }
        let key = (host, sent.first().and_then(|first| first.0).unwrap_or(span.end));
        let mut unplaced = sent.iter().peekable();
        let placed = span.map(move |at| unplaced.next_if(|sent| sent.0 == Some(at)).map(|s| &s.1));
        let built = match self.revised.get(&key) {
            Some(built) if built.is_from(placed.clone()) => built.message.bind(py).clone(),
            _ => {
                let sent = PyTuple::new(py, placed.clone())?;
                let built = revise.call1((message, PyTuple::new(py, wire)?, sent))?;
                self.revised.insert(key, Built::new(placed, &built));
                built
            }
        };
        Ok((!built.is_none()).then(|| Outgoing::Built(built.unbind())))
    }

    fn introduced<'py>(
        &mut self,
        index: usize,
        sent: &Bound<'py, PyAny>,
        introduce: &Bound<'py, PyAny>,
    ) -> Result<Outgoing> {
        let from = || std::iter::once(Some(sent));
        if !self.summary.get(index).is_some_and(|built| built.is_from(from())) {
            let built = Built::new(from(), &introduce.call1((sent,))?);
            self.summary.truncate(index);
            self.summary.push(built);
        }
        Ok(Outgoing::Built(self.summary[index].message.clone_ref(sent.py())))
    }
}

impl Built {
    fn new<'a, 'py: 'a>(
        from: impl Iterator<Item = Option<&'a Bound<'py, PyAny>>>,
        message: &Bound<'py, PyAny>,
    ) -> Self {
        let from = from.map(|sent| sent.map(|sent| sent.clone().unbind())).collect();
        Self { from, message: message.clone().unbind() }
    }

    fn is_from<'a, 'py: 'a>(
        &self,
        sent: impl Iterator<Item = Option<&'a Bound<'py, PyAny>>>,
    ) -> bool {
        let from = self.from.iter().map(|from| from.as_ref().map(Py::as_ptr));
        from.eq(sent.map(|sent| sent.map(Bound::as_ptr)))
    }
}
