//! Notices which items of a list changed since the last look.

use std::ops::Range;

use foldhash::HashMap;
use pyo3::prelude::*;
use pyo3::types::PyList;
use pyo3::{PyTraverseError, PyVisit};

use super::passing::Passing;
use super::raw;
use super::sealed::is_sealed;
use super::watch::{Ignored, Walker, Watch};
use crate::errors::{Failure, Fallible};

/// Items that are not sent are searched for edits in place only this many at a time, in turn.
const PATROL: usize = 2048;
/// How many items ahead of the search memory is asked for.
const AHEAD: usize = 6;
/// A history this short is still in the cache when it is freed.
const LONGEST_KEPT_COPY: usize = 512;
const STAGE: usize = 2;

#[derive(Default)]
pub struct Watched {
    objects: Vec<Py<PyAny>>,
    watches: Vec<Watch>,
    patrolled: usize,
    /// Some items have yet to be read again after `spoil`.
    spoiled: bool,
    ignored: Ignored,
    /// `None` if `objects` must always be the caller's latest.
    passing: Option<Passing>,
}

pub enum Source<T> {
    /// The content that stood at this position before.
    Moved(usize),
    Read(T),
}

/// A comparison's findings. Nothing depends on them until `commit`, so an error loses nothing.
pub struct Changes<T> {
    pub len: usize,
    /// Ascending. Positions that are not listed kept their content.
    pub sources: Vec<(usize, Source<T>)>,
    pub update: Update,
}

pub struct Update {
    len: usize,
    items: Vec<(usize, Py<PyAny>, Watch)>,
    /// The end of the list, if some of it is only passing.
    passing: Vec<Py<PyAny>>,
}

impl Watched {
    /// For items with attributes that are never sent, and that may hold anything.
    pub fn ignoring(names: Vec<String>) -> Self {
        Self { ignored: Some(names.into()), ..Self::default() }
    }

    /// For a list whose items are wanted only until `release`. Then `objects` may be equal copies.
    pub fn letting_copies_pass() -> Self {
        Self { passing: Some(Passing::default()), ..Self::default() }
    }

    /// The caller's own item; after `release`, perhaps an earlier copy of it.
    pub fn latest(&self, at: usize) -> &Py<PyAny> {
        self.passing.as_ref().and_then(|passing| passing.get(at)).unwrap_or(&self.objects[at])
    }

    pub fn release(&mut self) -> bool {
        self.passing.as_mut().is_some_and(Passing::release)
    }

    pub fn is_unchanged(&self, py: Python<'_>) -> bool {
        self.watches.iter().all(|watch| watch.holds(py))
    }

    /// The hash that `object` would have as an item.
    pub fn fingerprint(&self, object: &Bound<'_, PyAny>) -> Fallible<u64> {
        Ok(Walker::ignoring(self.ignored.clone()).watch(object, None)?.hash().unwrap_or_default())
    }

    pub fn objects(&self) -> &[Py<PyAny>] {
        &self.objects
    }

    pub fn hash(&self, at: usize) -> Option<u64> {
        self.watches[at].hash()
    }

    /// Makes the next comparison read every item again.
    pub fn spoil(&mut self) {
        self.spoiled = true;
        self.watches.iter_mut().for_each(Watch::spoil);
    }

    /// The positions below `shared` that were edited in place.
    fn edited(
        &mut self,
        py: Python<'_>,
        shared: usize,
        unsent: &Range<usize>,
        sent: &[usize],
    ) -> Vec<usize> {
        let (start, end) = (unsent.start.min(shared), unsent.end.min(shared));
        self.patrolled =
            if start + self.patrolled + PATROL < end { self.patrolled + PATROL } else { 0 };
        let patrol = start + self.patrolled..end.min(start + self.patrolled + PATROL);
        let mut edited: Vec<usize> =
            sent.iter().copied().filter(|&at| at < shared && !self.watches[at].holds(py)).collect();
        for range in [0..start, patrol, end..shared] {
            // A long history outgrows the cache.
            let is_scattered = range.len() > PATROL;
            for (watch, at) in self.watches[range.clone()].iter().zip(range) {
                if is_scattered && let Some(ahead) = self.watches.get(at + 2 * AHEAD) {
                    ahead.prefetch_probes();
                    self.watches[at + AHEAD].prefetch_objects();
                }
                if !watch.holds(py) {
                    edited.push(at);
                }
            }
        }
        edited.sort_unstable();
        edited.dedup();
        edited
    }

    /// For a loop that is at `at` and is to copy the items after it. A long history has
    /// left the cache, and each level of an item can be asked for only once the one above is there.
    pub fn prefetch_after(&self, py: Python<'_>, at: usize) {
        if at + 3 * STAGE < self.watches.len() && self.watches.len() > PATROL {
            self.watches[at + 3 * STAGE]
                .objects(py)
                .for_each(|object| raw::prefetch(object.as_ptr()));
            self.watches[at + 2 * STAGE].objects(py).for_each(raw::prefetch_storage);
            self.watches[at + STAGE].objects(py).for_each(raw::prefetch_values);
        }
    }

    /// Calls `read` on each item with new content. Of the items in `unsent`, only those in `sent`
    /// are sure to be searched for edits in place.
    pub fn compare<'py, T>(
        &mut self,
        list: &Bound<'py, PyList>,
        (unsent, sent): (&Range<usize>, &[usize]),
        mut read: impl FnMut(&Bound<'py, PyAny>) -> Fallible<T>,
    ) -> Fallible<Changes<T>> {
        let py = list.py();
        let shared = raw::shared_prefix(list, &self.objects);
        // A private copy, since `read` may let another thread change the list.
        let rest = list.get_slice(shared, list.len());
        let trusted = is_sealed(list) && !self.spoiled;
        let edited = if trusted { Vec::new() } else { self.edited(py, shared, unsent, sent) };
        let edited: Vec<_> =
            edited.into_iter().map(|at| (at, self.objects[at].bind(py).clone())).collect();

        let len = shared + rest.len();
        let (mut sources, mut items) = (Vec::new(), Vec::new());
        let mut walker = Walker::ignoring(self.ignored.clone());
        let (may_pass, mut any_passed) = (rest.len() > LONGEST_KEPT_COPY, false);
        let mut by_content: Option<HashMap<u64, usize>> = None;
        for (at, object) in edited.into_iter().chain((shared..).zip(rest.iter())) {
            if let (Some(watch), Some(known)) = (self.watches.get_mut(at), self.objects.get_mut(at))
                && !known.is(&object)
                && watch.pass_to(known.bind(py), &object)
            {
                std::mem::replace(known, object.unbind()).drop_ref(py);
                continue;
            }
            let earlier = self.watches.get(at);
            if earlier
                .is_some_and(|watch| self.objects[at].is(&object) && (trusted || watch.holds(py)))
            {
                continue;
            }
            let within = |failure: Failure| failure.in_item(at);
            let mut watch = walker.watch(&object, earlier).map_err(within)?;
            if earlier.is_some_and(|earlier| earlier.hash() == watch.hash()) {
                let passing = self.passing.as_mut().filter(|_| may_pass && at >= shared);
                if !self.objects[at].is(&object)
                    && passing.is_some_and(|passing| passing.is_first_sight(at, &object))
                {
                    any_passed = true;
                } else {
                    (self.objects[at], self.watches[at]) = (object.unbind(), watch);
                }
                continue;
            }
            // A lone change, such as a new system message, is not worth an index of the rest.
            if earlier.is_some() && (len < self.objects.len() || !sources.is_empty()) {
                by_content.get_or_insert_with(|| {
                    (at..self.watches.len())
                        .filter_map(|old| Some((self.hash(old)?, old)))
                        .collect()
                });
            }
            let moved = by_content.as_ref().and_then(|index| index.get(&watch.hash()?));
            sources.push((
                at,
                match moved {
                    Some(&old) => Source::Moved(old),
                    None => Source::Read(read(&object).map_err(within)?),
                },
            ));
            watch.confirm(py);
            items.push((at, object.unbind(), watch));
        }
        let passing =
            if any_passed { rest.iter().map(Bound::unbind).collect() } else { Vec::new() };
        Ok(Changes { len, sources, update: Update { len, items, passing } })
    }

    pub fn commit(&mut self, Update { len, items, passing }: Update) {
        if let Some(own) = &mut self.passing {
            own.hold(len - passing.len(), passing);
        }
        self.objects.truncate(len);
        self.watches.truncate(len);
        for (at, object, watch) in items {
            if at < self.objects.len() {
                (self.objects[at], self.watches[at]) = (object, watch);
            } else {
                self.objects.push(object);
                self.watches.push(watch);
            }
        }
        self.spoiled = self.spoiled && self.watches.iter().any(|watch| watch.hash().is_none());
    }

    pub fn shrink_to_fit(&mut self) {
        self.objects.shrink_to_fit();
        self.watches.shrink_to_fit();
    }

    pub fn traverse(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.passing.iter().try_for_each(|passing| passing.traverse(visit))?;
        self.objects.iter().try_for_each(|object| visit.call(object))?;
        self.watches.iter().try_for_each(|watch| watch.traverse(visit))
    }
}

impl<T> Changes<T> {
    /// The first position whose content is new or gone.
    pub fn first(&self) -> usize {
        self.sources.first().map_or(self.len, |source| source.0)
    }
}
