//! A framework's own message objects, kept in step with the wire messages that stand for them.

use std::ops::Range;

use foldhash::HashMap;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::errors::{Failure, Fallible, guarded};
use crate::objects::{Source, Watched};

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
    /// The longest run of host messages that the last request left out.
    unsent: Range<usize>,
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
            unsent: 0..0,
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
            self.take_in(messages, convert).map_err(|failure| failure.in_key("messages"))?;
            Ok(PyList::new(messages.py(), &self.wire)?)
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
            let kept = self.wire.iter().take(head.max(0).unsigned_abs()).enumerate();
            let kept = kept.map(|(at, message)| (Some(at), message.bind(py).clone()));
            let origins = origins.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes));
            let origins =
                origins.map(|at| (at != SUMMARY).then(|| (at as usize).wrapping_add_signed(head)));
            let own = origins.zip(sent.iter()).skip(head.min(0).unsigned_abs());
            let sent: Vec<_> = kept.chain(own).collect();
            Ok(PyList::new(py, self.hosts_for(&sent, revise, introduce)?)?)
        })
    }

    #[allow(clippy::needless_pass_by_value)]
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        for built in self.revised.values().chain(&self.summary) {
            visit.call(&built.message)?;
            built.from.iter().try_for_each(|message| visit.call(message))?;
        }
        self.wire.iter().try_for_each(|message| visit.call(message))?;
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

    fn take_in(
        &mut self,
        messages: &Bound<'_, PyList>,
        convert: &Bound<'_, PyAny>,
    ) -> Fallible<()> {
        let py = messages.py();
        let changes = self.hosts.compare(messages, (&self.unsent, &[]), |message| {
            let (wire, lasting): (Vec<_>, bool) = convert.call1((message,))?.extract()?;
            Ok(Converted { lasting: lasting || wire.is_empty(), wire })
        })?;
        let first = changes.first();
        let mut sources = changes.sources.into_iter().peekable();
        let rest: Vec<_> = (first..changes.len)
            .map(|host| match sources.next_if(|source| source.0 == host) {
                None => self.converted(py, host),
                Some((_, Source::Moved(from))) => self.converted(py, from),
                Some((_, Source::Read(converted))) => converted,
            })
            .collect();
        if first < self.spans.len() {
            self.revised.retain(|&(host, _), _| host < first);
            self.unsent = 0..0;
        }
        self.wire.truncate(self.start(first));
        self.spans.truncate(first);
        for Converted { wire, lasting } in rest {
            self.wire.extend(wire);
            self.spans.push((self.wire.len() as u32, lasting));
        }
        self.hosts.commit(changes.update);
        Ok(())
    }

    fn hosts_for<'py>(
        &mut self,
        mut sent: &[Sent<'py>],
        revise: &Bound<'py, PyAny>,
        introduce: &Bound<'py, PyAny>,
    ) -> Fallible<Vec<Bound<'py, PyAny>>> {
        let mut hosts = Vec::with_capacity(sent.len());
        let (mut next, mut summaries) = (0, 0);
        self.unsent = 0..0;
        while let Some((origin, message)) = sent.first() {
            let Some(at) = *origin else {
                hosts.push(self.introduced(summaries, message, introduce)?);
                (sent, summaries) = (&sent[1..], summaries + 1);
                continue;
            };
            // The host message that a summary split comes up twice.
            let from = next - usize::from(at < self.start(next));
            let host = (from..self.spans.len()).find(|&host| at < self.spans[host].0 as usize);
            let host = host.ok_or_else(|| Failure::new("is not the one that was planned"))?;
            self.pass_over(next..host, revise, &mut hosts)?;
            let span = self.span(host);
            let is_own = |(at, _): &&Sent| at.is_some_and(|at| span.contains(&at));
            let own;
            (own, sent) = sent.split_at(sent.iter().take_while(is_own).count().max(1));
            self.restore_one(host, own, revise, &mut hosts)?;
            next = host + 1;
        }
        self.pass_over(next..self.spans.len(), revise, &mut hosts)?;
        Ok(hosts)
    }

    /// Of host messages that are not sent, keeps what is lasting.
    #[inline]
    fn pass_over<'py>(
        &mut self,
        range: Range<usize>,
        revise: &Bound<'py, PyAny>,
        hosts: &mut Vec<Bound<'py, PyAny>>,
    ) -> Fallible<()> {
        if range.len() > self.unsent.len() {
            self.unsent = range.clone();
        }
        for host in range {
            if self.spans[host].1 {
                self.restore_one(host, &[], revise, hosts)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn restore_one<'py>(
        &mut self,
        host: usize,
        sent: &[Sent<'py>],
        revise: &Bound<'py, PyAny>,
        hosts: &mut Vec<Bound<'py, PyAny>>,
    ) -> Fallible<()> {
        let (py, span) = (revise.py(), self.span(host));
        let (message, wire) = (self.hosts.objects()[host].bind(py), &self.wire[span.clone()]);
        if sent.len() == wire.len() && sent.iter().zip(wire).all(|(sent, own)| sent.1.is(own)) {
            hosts.push(message.clone());
            return Ok(());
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
        hosts.extend((!built.is_none()).then_some(built));
        Ok(())
    }

    fn introduced<'py>(
        &mut self,
        index: usize,
        sent: &Bound<'py, PyAny>,
        introduce: &Bound<'py, PyAny>,
    ) -> Fallible<Bound<'py, PyAny>> {
        let from = || std::iter::once(Some(sent));
        if !self.summary.get(index).is_some_and(|built| built.is_from(from())) {
            let built = Built::new(from(), &introduce.call1((sent,))?);
            self.summary.truncate(index);
            self.summary.push(built);
        }
        Ok(self.summary[index].message.bind(sent.py()).clone())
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
