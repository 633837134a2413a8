//! The ledger on its own. It keeps no Python object but a tokenizer.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use pyo3::{PyTraverseError, PyVisit};
use tokenweir_core::formats::Preamble;
use tokenweir_core::ledger::{self, Kind, MAX_MESSAGES, Pins, Rules, Slot, ToolFilter};

use crate::errors::{Failure, Fallible, guarded};
use crate::pricing::Pricing;

#[pyclass(module = "tokenweir._core")]
pub struct Ledger {
    pricing: Pricing,
    arenas: ledger::Ledger,
    preamble: Preamble,
}

/// Native-endian `u32`s, which Python views without a copy.
fn column(
    py: Python<'_>,
    values: impl ExactSizeIterator<Item = u32>,
) -> PyResult<Bound<'_, PyBytes>> {
    PyBytes::new_with(py, values.len() * size_of::<u32>(), |bytes| {
        bytes
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(values)
            .for_each(|(cell, value)| *cell = value.to_ne_bytes());
        Ok(())
    })
}

impl Ledger {
    fn push(&mut self, message: &Bound<'_, PyAny>) -> Fallible<u64> {
        let (at, key) = (self.arenas.len(), self.pricing.format.history_key());
        if at >= MAX_MESSAGES {
            return Err(Failure::new(format!("has more than {MAX_MESSAGES} items")).in_key(key));
        }
        let reading =
            self.pricing.read(message).map_err(|failure| failure.in_item(at).in_key(key))?;
        self.arenas.push(&reading);
        Ok(u64::from(reading.row.tokens) + u64::from(reading.row.reasoning()))
    }
}

#[pymethods]
impl Ledger {
    #[new]
    fn new(format: &str, family: &str, tokenizer: &Bound<'_, PyAny>) -> PyResult<Self> {
        let pricing = Pricing::new(format, family, tokenizer)?;
        let py = tokenizer.py();
        let preamble = guarded(|| pricing.preamble(py, &[]))?.0;
        Ok(Self { arenas: pricing.ledger(), pricing, preamble })
    }

    /// Prices the request's system prompt and tools, and appends its messages.
    fn load(&mut self, request: &Bound<'_, PyDict>) -> PyResult<()> {
        guarded(|| {
            let values = self.pricing.preamble_values(request)?;
            self.preamble = self.pricing.preamble(request.py(), &values)?.0;
            let (list, _) = self.pricing.history(request, &self.preamble)?;
            list.get_slice(0, list.len())
                .iter()
                .try_for_each(|message| self.push(&message).map(drop))
        })
    }

    fn append(&mut self, message: &Bound<'_, PyAny>) -> PyResult<u64> {
        guarded(|| self.push(message))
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

    fn counts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let tokens = |at| self.arenas.tokens_in(at..at + 1, &self.preamble) as u32;
        column(py, (0..self.arenas.len()).map(tokens))
    }

    /// Each result's message, part, tool and tokens.
    fn results(&self) -> Vec<(u32, u32, &str, u32)> {
        let describe = |slot: &Slot| {
            (slot.message, slot.part, self.pricing.catalogue.tools.name(slot.tool), slot.tokens)
        };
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
        let tools =
            ToolFilter::new(&self.pricing.catalogue.tools, &exempt_tools, only_tools.as_deref());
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

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.pricing.traverse(visit)
    }
}
