//! The core of tokenweir: no Python, no I/O, no clock.

pub mod vocabulary;
