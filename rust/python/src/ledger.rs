//! The ledger on its own. It keeps no Python object but a tokenizer.

use std::sync::Arc;

use pyo3::PyVisit;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use tokenweir_core::counting::framing::Framing;
use tokenweir_core::error::{Error, Result};
use tokenweir_core::formats::Preamble;
use tokenweir_core::json::Json;
use tokenweir_core::ledger::{self, Kind, MAX_MESSAGES, Pins, Reader, Rules, Slot, ToolFilter};
use tokenweir_core::source::Request;

use crate::Traversed;
use crate::errors::guarded;
use crate::formats::format_named;
use crate::objects::{DictRequest, read};
use crate::tokenizer::Counter;

#[pyclass(module = "tokenweir._core")]
pub struct Ledger {
    reader: Reader,
    counter: Arc<Counter>,
    arenas: ledger::Ledger,
    preamble: Preamble,
}

impl Ledger {
    fn push(&mut self, message: Json) -> Result<u64> {
        if self.arenas.len() >= MAX_MESSAGES {
            return Err(Error::malformed(format!("is past the limit of {MAX_MESSAGES} items")));
        }
        let reading = self.reader.read(message)?;
        self.arenas.push(&reading);
        Ok(u64::from(reading.row.tokens) + u64::from(reading.row.reasoning()))
    }

    fn at_next(&self, error: Error) -> Error {
        error.in_item(self.arenas.len()).in_key(self.reader.format.history_key())
    }
}

#[pymethods]
impl Ledger {
    /// With a `request`, it starts with that one's system prompt, tools and messages.
    #[new]
    fn new(
        format: &str,
        family: &str,
        tokenizer: &Bound<'_, PyAny>,
        request: Option<Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let (framing, counter) = (Framing::of(format, family), Counter::new(tokenizer)?);
        let reader = Reader::new(format_named(format)?, framing, counter.clone());
        guarded(|| {
            let (format, is_given) = (reader.format, request.is_some());
            let request = request.unwrap_or_else(|| PyDict::new(tokenizer.py()));
            let request = DictRequest::new(format, request)?;
            let preamble = reader.preamble(&request)?;
            request.check_history(format, !is_given || preamble.history_on_server)?;
            let mut ledger = Self { arenas: reader.ledger(), reader, counter, preamble };
            for at in 0..request.message_count() {
                request.message(at, |raw| ledger.push(raw)).map_err(|e| ledger.at_next(e))?;
            }
            Ok(ledger)
        })
    }

    fn append(&mut self, message: &Bound<'_, PyAny>) -> PyResult<u64> {
        guarded(|| read(message, |raw| self.push(raw)).map_err(|error| self.at_next(error)))
    }

    fn truncate(&mut self, len: usize) {
        self.arenas.truncate(len);
    }

    fn __len__(&self) -> usize {
        self.arenas.len()
    }

    #[getter]
    fn tokens(&self) -> u64 {
        self.arenas.tokens(&self.preamble)
    }

    #[getter]
    fn system_tokens(&self) -> usize {
        self.preamble.system_tokens
    }

    #[getter]
    fn tool_tokens(&self) -> usize {
        self.preamble.tool_tokens
    }

    #[getter]
    fn max_output(&self) -> Option<u64> {
        self.preamble.max_output
    }

    #[getter]
    fn estimated(&self) -> bool {
        self.preamble.estimated || self.arenas.is_estimate()
    }

    #[getter]
    fn heap_bytes(&self) -> usize {
        self.arenas.heap_bytes()
    }

    /// Native-endian `u32`s, which Python views without a copy.
    fn counts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        PyBytes::new_with(py, self.arenas.len() * size_of::<u32>(), |bytes| {
            for (at, cell) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
                *cell = (self.arenas.tokens_in(at..at + 1, &self.preamble) as u32).to_ne_bytes();
            }
            Ok(())
        })
    }

    /// Each result's message, part, tool and tokens.
    fn results(&self) -> Vec<(u32, u32, &str, u32)> {
        let describe =
            |slot: &Slot| (slot.message, slot.part, self.reader.tools.name(slot.tool), slot.tokens);
        self.arenas.slots(Kind::Result).iter().map(describe).collect()
    }

    /// Rows of message, part and tokens saved; how many are in use; and the sum of the savings.
    fn candidates<'py>(
        &self,
        py: Python<'py>,
        keep_recent: usize,
        exempt_tools: Vec<String>,
        only_tools: Option<Vec<String>>,
    ) -> PyResult<(Bound<'py, PyBytes>, usize, u64)> {
        let tools = ToolFilter::new(&self.reader.tools, &exempt_tools, only_tools.as_deref());
        let rules = Rules { keep_recent, tools, pins: &Pins::default() };
        let (mut count, mut saving) = (0, 0);
        let most = self.arenas.slots(Kind::Result).len();
        let rows = PyBytes::new_with(py, most * size_of::<[u32; 3]>(), |bytes| {
            let rows = bytes.as_chunks_mut::<4>().0.as_chunks_mut::<3>().0;
            self.arenas.clearable_results(&rules).for_each(|slot| {
                rows[count] = [slot.message, slot.part, slot.gain].map(u32::to_ne_bytes);
                (count, saving) = (count + 1, saving + u64::from(slot.gain));
            });
            Ok(())
        })?;
        Ok((rows, count, saving))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversed {
        self.counter.traverse(visit)
    }
}
