//! Notices which items of a list changed since the last look.

use foldhash::HashMap;
use pyo3::PyVisit;
use pyo3::prelude::*;
use pyo3::types::PyList;
use tokenweir_core::error::{Error, Result};
use tokenweir_core::source::{Difference, Differences, Search};

use super::raw;
use super::trusted::is_trusted;
use super::watch::{Ignored, Walker, Watch};
use crate::Traversed;

/// Items that are not sent are searched for edits in place only this many at a time, in turn.
const PATROL: usize = 2048;
/// How many items ahead of the search memory is asked for.
const AHEAD: usize = 6;

#[derive(Default)]
pub struct Watched {
    objects: Vec<Py<PyAny>>,
    watches: Vec<Watch>,
    patrolled: usize,
    /// Some items have yet to be read again for a search `afresh`.
    spoiled: bool,
    ignored: Ignored,
    /// The sum over the watches.
    pub bytes: usize,
}

/// A comparison's findings. Nothing depends on them until `commit`, so an error loses nothing.
pub struct Update {
    len: usize,
    items: Vec<(usize, Py<PyAny>, Watch)>,
}

impl Watched {
    /// For items with attributes that are never sent, and that may hold anything.
    pub fn ignoring(names: Vec<String>) -> Self {
        Self { ignored: Some(names.into()), ..Self::default() }
    }

    /// The hash that `object` would have as an item.
    pub fn fingerprint(&self, object: &Bound<'_, PyAny>) -> Result<u64> {
        Ok(Walker::ignoring(self.ignored.clone()).watch(object, None)?.hash().unwrap_or_default())
    }

    pub fn objects(&self) -> &[Py<PyAny>] {
        &self.objects
    }

    pub fn watch(&self, at: usize) -> Option<&Watch> {
        self.watches.get(at)
    }

    pub fn hash(&self, at: usize) -> Option<u64> {
        self.watches[at].hash()
    }

    /// The positions below `shared` that were edited in place.
    fn edited(&mut self, py: Python<'_>, shared: usize, search: &Search) -> Vec<usize> {
        let (start, end) = (search.hidden.start.min(shared), search.hidden.end.min(shared));
        self.patrolled =
            if start + self.patrolled + PATROL < end { self.patrolled + PATROL } else { 0 };
        let patrol = start + self.patrolled..end.min(start + self.patrolled + PATROL);
        let mut edited: Vec<usize> = search
            .kept
            .iter()
            .copied()
            .filter(|&at| at < shared && !self.watches[at].holds(py))
            .collect();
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

    /// Calls `read` on each item with new content.
    pub fn compare<'py, T>(
        &mut self,
        list: &Bound<'py, PyList>,
        search: &Search,
        mut read: impl FnMut(&Bound<'py, PyAny>) -> Result<T>,
    ) -> Result<(Differences<T>, Update)> {
        let py = list.py();
        if search.afresh {
            self.spoiled = true;
            self.watches.iter_mut().for_each(Watch::spoil);
        }
        let shared = raw::first_difference(list, &self.objects, 0);
        // A private copy, since `read` may let another thread change the list.
        let rest = list.get_slice(shared, list.len());
        let trusted = is_trusted(list) && !self.spoiled;
        let edited = if trusted { Vec::new() } else { self.edited(py, shared, search) };
        let edited: Vec<_> =
            edited.into_iter().map(|at| (at, self.objects[at].bind(py).clone())).collect();

        let len = shared + rest.len();
        let (mut found, mut items) = (Vec::new(), Vec::new());
        let mut walker = Walker::ignoring(self.ignored.clone());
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
            let within = |error: Error| error.in_item(at);
            let mut watch = walker.watch(&object, earlier).map_err(within)?;
            if earlier.is_some_and(|earlier| earlier.hash() == watch.hash()) {
                watch.bytes = self.watches[at].bytes;
                (self.objects[at], self.watches[at]) = (object.unbind(), watch);
                continue;
            }
            // A lone change, such as a new system message, is not worth an index of the rest.
            if earlier.is_some() && (len < self.objects.len() || !found.is_empty()) {
                by_content.get_or_insert_with(|| {
                    (at..self.watches.len())
                        .filter_map(|old| Some((self.hash(old)?, old)))
                        .collect()
                });
            }
            let moved = by_content.as_ref().and_then(|index| index.get(&watch.hash()?));
            let difference = match moved {
                Some(&old) => Difference::Moved(old),
                None => Difference::Read(read(&object).map_err(within)?),
            };
            found.push((at, difference));
            watch.confirm(py);
            items.push((at, object.unbind(), watch));
        }
        Ok((Differences { len, found }, Update { len, items }))
    }

    pub fn commit(&mut self, Update { len, items }: Update) {
        self.objects.truncate(len);
        self.bytes -= self.watches.iter().skip(len).map(|watch| watch.bytes).sum::<usize>();
        self.watches.truncate(len);
        for (at, object, watch) in items {
            self.bytes = self.bytes + watch.bytes - self.watch(at).map_or(0, |old| old.bytes);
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

    pub fn traverse(&self, visit: PyVisit<'_>) -> Traversed {
        self.objects.iter().try_for_each(|object| visit.call(object))?;
        self.watches.iter().try_for_each(|watch| watch.traverse(visit))
    }
}
