//! Copies of known messages that are used for one request and not kept.
//!
//! A gateway parses every request anew. If we kept each copy in place of the last, we would also
//! be the ones to free the last, long after it left the cache, and that takes longer than
//! comparing does. So a copy is kept only when it comes a second time.

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

#[derive(Default)]
pub struct Passing {
    /// Where each position's last copy was. Another object there only costs keeping it.
    addresses: Vec<usize>,
    /// The caller's items from position `start` on, until they are sent.
    items: Vec<Py<PyAny>>,
    start: usize,
}

impl Passing {
    pub fn is_first_sight(&mut self, at: usize, copy: &Bound<'_, PyAny>) -> bool {
        if self.addresses.len() <= at {
            self.addresses.resize(at + 1, 0);
        }
        let address = copy.as_ptr() as usize;
        std::mem::replace(&mut self.addresses[at], address) != address
    }

    pub fn hold(&mut self, start: usize, items: Vec<Py<PyAny>>) {
        (self.start, self.items) = (start, items);
    }

    pub fn get(&self, at: usize) -> Option<&Py<PyAny>> {
        self.items.get(at.checked_sub(self.start)?)
    }

    /// Returns whether there was anything to let go of.
    pub fn release(&mut self) -> bool {
        !std::mem::take(&mut self.items).is_empty()
    }

    pub fn traverse(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.items.iter().try_for_each(|item| visit.call(item))
    }
}
