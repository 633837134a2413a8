//! The core of tokenweir: no Python, no I/O, no clock.

pub mod decisions;
pub mod digest;
pub mod error;
pub mod formats;
pub mod framing;
pub mod identity;
pub mod json;
pub mod ledger;
pub mod marker;
pub mod message;
mod pricing;
pub mod vocabulary;
