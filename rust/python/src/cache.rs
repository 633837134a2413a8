//! The core's `Cache` for Python. Its methods are documented there.

use std::sync::Arc;

use pyo3::prelude::*;
use tokenweir_core::cache::{self, Billed, Reported, Sending, Setting};
use tokenweir_core::error::Error;
use tokenweir_core::formats::Style;

use crate::errors::guarded;
use crate::figures::Status;
use crate::objects::to_python;
use crate::policy::marker_style;
use crate::session::Session;

#[pyclass(frozen, module = "tokenweir._core")]
pub struct Prices(Arc<cache::Prices>);

#[pymethods]
impl Prices {
    #[new]
    fn new(model: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Arc::new(cache::Prices {
            input: model.getattr("input_price")?.extract()?,
            read: model.getattr("cache_read")?.extract()?,
            write: model.getattr("cache_write")?.extract()?,
            write_long: model.getattr("cache_write_long")?.extract()?,
            tiers: model.getattr("price_tiers")?.extract()?,
            longest: model.getattr("longest_cache")?.extract()?,
            smallest: model.getattr("smallest_cached")?.extract()?,
            needs_markers: model.getattr("needs_markers")?.extract()?,
            takes_breakpoints: marker_style(model)? == Style::Explicit,
        })))
    }

    fn cost(&self, prompt: f64, read: f64, written: f64, written_long: f64) -> f64 {
        self.0.cost(Billed::new(prompt, read, written, written_long))
    }

    fn write_for(&self, seconds: Option<u32>) -> f64 {
        self.0.write_for(seconds.unwrap_or(0))
    }

    fn multiple(&self, tokens: f64) -> f64 {
        self.0.multiple(tokens)
    }

    fn is_automatic(&self, by_default: bool) -> bool {
        self.0.is_automatic(by_default)
    }
}

#[pyclass(frozen, module = "tokenweir._core")]
pub struct Route(cache::Route);

#[pymethods]
impl Route {
    #[new]
    fn new() -> Self {
        Self(cache::Route::default())
    }
}

#[pyclass(frozen, get_all, module = "tokenweir._core")]
pub struct Tariff {
    read: f64,
    write: f64,
    resend: f64,
    lifetime: u32,
    idle: Option<f64>,
    keeps_any_prefix: bool,
    budget: f64,
}

/// The figures of `tokenweir.Usage` that bear on the bill.
#[derive(FromPyObject)]
struct Usage {
    prompt: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    cache_write_long: Option<f64>,
    cache_seconds: Option<f64>,
    summed: bool,
    other_passes: [f64; 4],
}

impl From<Usage> for Reported {
    fn from(usage: Usage) -> Self {
        let [prompt, read, written, long] = usage.other_passes;
        Self {
            other_passes: Billed::new(prompt, read, written, long),
            prompt: usage.prompt,
            read: usage.cache_read,
            written: usage.cache_write,
            written_long: usage.cache_write_long,
            seconds: usage.cache_seconds.map(|seconds| seconds as u32),
            is_summed: usage.summed,
        }
    }
}

#[pyclass(module = "tokenweir._core")]
pub struct Cache(pub cache::Cache);

#[pymethods]
impl Cache {
    #[new]
    fn new() -> Self {
        Self(cache::Cache::default())
    }

    #[staticmethod]
    fn parse(saved: &str) -> PyResult<Self> {
        guarded(|| serde_json::from_str(saved).map(Self).map_err(|_| Error::Damaged("its account")))
    }

    fn load(&mut self, saved: &Self, as_branch: bool) {
        self.0.load(saved.0.clone(), as_branch);
    }

    fn save<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        guarded(|| Ok(to_python(py, &self.0.save()?)?))
    }

    fn set_up(
        &mut self,
        prices: &Prices,
        route: Option<&Route>,
        risk: f64,
        places_markers: bool,
        takes_any_lifetime: bool,
    ) {
        let (prices, route) = (prices.0.clone(), route.map(|route| route.0.clone()));
        self.0.set_up(Setting { prices, route, risk, places_markers, takes_any_lifetime });
    }

    fn look(&mut self, status: &Status) {
        self.0.look(&status.0);
    }

    fn tariff(&self, status: &Status, tokens: f64, now_ms: i64) -> Tariff {
        let cache::Tariff { read, write, resend, lifetime, idle, keeps_any_prefix, budget } =
            self.0.tariff(&status.0, tokens, now_ms);
        Tariff { read, write, resend, lifetime, idle, keeps_any_prefix, budget }
    }

    fn open(
        &mut self,
        session: &Session,
        now_ms: i64,
        sizes: (f64, f64, f64),
        only_end: bool,
        shadow: Option<&Self>,
    ) -> PyResult<u32> {
        let (tokens, unedited, limit) = (sizes.0 as u32, sizes.1 as u32, sizes.2);
        let shadow_saving = shadow.map_or(0.0, |shadow| shadow.0.booked_saving());
        let sending = Sending { now_ms, tokens, unedited, limit, only_end, shadow_saving };
        guarded(|| Ok(self.0.open(&session.core, sending)))
    }

    fn settle(&mut self, ticket: Option<u32>, usage: Usage, prices: &Prices) -> PyResult<()> {
        guarded(|| {
            self.0.settle(ticket, usage.into(), prices.0.clone());
            Ok(())
        })
    }

    fn next_refresh(&self, status: &Status, now_ms: i64) -> Option<(i64, u8)> {
        self.0.next_refresh(&status.0, now_ms)
    }

    fn book_refresh(&mut self, follows: (u32, u8), usage: Usage, now_ms: i64) -> bool {
        self.0.book_refresh(follows, usage.into(), now_ms)
    }

    fn stop_refreshing(&mut self, ticket: u32, until_ms: i64) {
        self.0.stop_refreshing(ticket, until_ms);
    }

    fn learn_from(&mut self, real: &Self) {
        self.0.learn_from(&real.0);
    }

    fn bar_markers(&mut self, until_ms: i64) {
        self.0.bar_markers(until_ms);
    }

    /// The lifetime of our markers on the last request.
    #[getter]
    fn marked_seconds(&self) -> Option<u32> {
        self.0.marks().seconds
    }

    /// What was paid, and saved.
    #[getter]
    fn dollars(&self) -> (Option<f64>, Option<f64>) {
        self.0.dollars().unzip()
    }
}
