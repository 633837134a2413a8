//! The core of tokenweir: no Python, no I/O, no clock.

pub mod error;
pub mod formats;
pub mod framing;
pub mod json;
pub mod message;
mod pricing;
pub mod vocabulary;
