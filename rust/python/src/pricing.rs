//! Counts Python objects for one format and model.

use std::cell::RefCell;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use pyo3::{PyTraverseError, PyVisit};
use tokenweir_core::counting::framing::Framing;
use tokenweir_core::counting::vocabulary::Vocabulary;
use tokenweir_core::formats::{self, FORMATS, Format, Meter, Preamble};
use tokenweir_core::identity;
use tokenweir_core::json::Json;
use tokenweir_core::ledger::{Catalogue, Ledger, MAX_MESSAGES, Reader, Reading};

use crate::count::DETACH_BYTES;
use crate::errors::{Failure, Fallible, raise};
use crate::objects::{Arena, Keys, as_list};

pub fn format_named(name: &str) -> PyResult<&'static dyn Format> {
    formats::named(name).ok_or_else(|| {
        let known: Vec<_> = FORMATS.iter().map(|format| format.name()).collect();
        raise::InvalidOption::new_err(format!("format must be one of {known:?}, not {name:?}"))
    })
}

pub enum Counter {
    Vocabulary(Vocabulary),
    Callable(Py<PyAny>),
}

impl Counter {
    pub fn new(tokenizer: &Bound<'_, PyAny>) -> PyResult<Self> {
        if tokenizer.is_callable() {
            return Ok(Self::Callable(tokenizer.clone().unbind()));
        }
        let name = tokenizer.cast::<PyString>().ok().and_then(|name| name.to_str().ok());
        name.and_then(Vocabulary::named).map(Self::Vocabulary).ok_or_else(|| {
            let known = Vocabulary::NAMED.map(|(name, _)| name);
            raise::InvalidOption::new_err(format!(
                "tokenizer must be a callable or one of {known:?}"
            ))
        })
    }

    /// Runs `work` with a plain counting function. The first error of a callable wins afterwards.
    pub fn with<R>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&dyn Fn(&str) -> usize) -> R,
    ) -> PyResult<R> {
        let callable = match self {
            &Self::Vocabulary(vocabulary) => {
                return Ok(work(&|text| match text.len() {
                    ..DETACH_BYTES => vocabulary.count(text),
                    _ => py.detach(|| vocabulary.count(text)),
                }));
            }
            Self::Callable(callable) => callable.bind(py),
        };
        let call = |text: &str| {
            let tokens = callable.call1((text,))?.extract::<u32>();
            tokens.map_err(|_| {
                raise::InvalidOption::new_err("tokenizer must return a whole number of tokens")
            })
        };
        let error = RefCell::new(None);
        let outcome = work(&|text| {
            if text.is_empty() || error.borrow().is_some() {
                return 0;
            }
            call(text).map_err(|raised| error.replace(Some(raised))).unwrap_or(0) as usize
        });
        error.into_inner().map_or(Ok(outcome), Err)
    }
}

pub struct Pricing {
    pub format: &'static dyn Format,
    pub framing: &'static Framing,
    pub counter: Counter,
    pub catalogue: Catalogue,
    pub keys: Keys,
}

impl Pricing {
    pub fn new(format: &str, family: &str, tokenizer: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self {
            format: format_named(format)?,
            framing: Framing::of(format, family),
            counter: Counter::new(tokenizer)?,
            catalogue: Catalogue::default(),
            keys: Keys::default(),
        })
    }

    pub fn ledger(&self) -> Ledger {
        Ledger::new(self.format, self.framing)
    }

    pub fn read(&mut self, message: &Bound<'_, PyAny>) -> Fallible<Reading> {
        let arena = Arena::new();
        let parsed = self.format.parse(arena.read(message)?)?;
        Ok(self.with_reader(message.py(), |reader| reader.read(&parsed))?)
    }

    pub fn with_reader<R>(
        &mut self,
        py: Python<'_>,
        work: impl FnOnce(&mut Reader) -> R,
    ) -> PyResult<R> {
        self.counter.with(py, |count| {
            let meter = Meter { count, framing: self.framing };
            work(&mut Reader { format: self.format, meter, catalogue: &mut self.catalogue })
        })
    }

    /// The values of the format's preamble keys, in their order.
    pub fn preamble_values<'py>(
        &mut self,
        request: &Bound<'py, PyDict>,
    ) -> PyResult<Vec<Option<Bound<'py, PyAny>>>> {
        self.format
            .preamble_keys()
            .iter()
            .map(|key| request.get_item(self.keys.text(request.py(), key)))
            .collect()
    }

    /// The preamble's price, the identity of its wording, and its bytes.
    pub fn preamble(
        &self,
        py: Python<'_>,
        values: &[Option<Bound<'_, PyAny>>],
    ) -> Fallible<(Preamble, u64, u64)> {
        let arena = Arena::new();
        let mut entries = Vec::new();
        for (key, value) in self.format.preamble_keys().iter().zip(values) {
            if let Some(value) = value {
                entries.push((*key, arena.read(value).map_err(|failure| failure.in_key(key))?));
            }
        }
        let request = Json::Map(&entries);
        let price = |count: &dyn Fn(&str) -> usize| {
            self.format.preamble(request, Meter { count, framing: self.framing })
        };
        Ok((
            self.counter.with(py, price)??,
            identity::of_wording(request),
            request.wire_bytes() as u64,
        ))
    }

    /// The request's history as a list, and whether it was given as one.
    pub fn history<'py>(
        &self,
        request: &Bound<'py, PyDict>,
        preamble: &Preamble,
    ) -> Fallible<(Bound<'py, PyList>, bool)> {
        let (py, key) = (request.py(), self.format.history_key());
        let Some(history) = request.get_item(key)?.filter(|history| !history.is_none()) else {
            if preamble.history_on_server {
                return Ok((PyList::empty(py), false));
            }
            let other = FORMATS.iter().find(|f| {
                f.history_key() != key && request.contains(f.history_key()).unwrap_or(false)
            });
            let hint = other.map_or_else(String::new, |other| {
                format!("; was the format {:?} meant?", other.name())
            });
            return Err(Failure::new(format!("is missing{hint}")).in_key(key));
        };
        match as_list(&history)? {
            Some(list) if list.len() > MAX_MESSAGES => {
                Err(Failure::new(format!("has more than {MAX_MESSAGES} items")).in_key(key))
            }
            Some(list) => Ok((list, true)),
            None if key == "messages" => Err(Failure::new("must be a list").in_key(key)),
            None => Ok((PyList::new(py, [history])?, false)),
        }
    }

    pub fn traverse(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        match &self.counter {
            Counter::Callable(callable) => visit.call(callable),
            Counter::Vocabulary(_) => Ok(()),
        }
    }
}
