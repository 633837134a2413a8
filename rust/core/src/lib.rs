//! The core of tokenweir: no Python, no I/O, no clock.

pub mod counting;
pub mod digest;
pub mod edits;
pub mod error;
pub mod formats;
pub mod identity;
pub mod json;
pub mod ledger;
pub mod marker;
pub mod message;
pub mod purpose;
pub mod salient;
