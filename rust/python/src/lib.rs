//! The `tokenweir._core` extension: Python objects and bytes as the core's sources, and errors.

mod audit;
mod cache;
mod count;
mod edits;
mod errors;
mod figures;
mod formats;
mod gauge;
mod ledger;
mod mirror;
mod objects;
mod policy;
mod session;
mod sources;
mod text;
mod tokenizer;

type Traversed = Result<(), pyo3::PyTraverseError>;

#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::{
        audit::Audit,
        cache::{Cache, Prices, Route, Tariff},
        count::count,
        edits::{Edits, KeptAttachment, Revision},
        figures::{Checkpoint, Goal, Outcome, Room, Shown, Status, Survey},
        formats::{
            caps, families, format_names, history_key, model_key, model_name, prefix_hashes,
            read_call, read_usage, recent_hashes, refresh_of, sniff, tool_definition, tool_result,
            transcript, user_message,
        },
        gauge::Gauge,
        ledger::Ledger,
        mirror::Mirror,
        objects::trusted_list,
        session::{Session, Space},
        sources::{Body, BodyReader},
    };

    #[pymodule_export]
    const SHORT_LIFETIME: u32 = tokenweir_core::cache::SHORT_LIFETIME;
    #[pymodule_export]
    const LONG_LIFETIME: u32 = tokenweir_core::cache::LONG_LIFETIME;
}
