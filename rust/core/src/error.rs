//! What is wrong with a request, and where.

use std::fmt::Display;

#[derive(Debug, PartialEq, Eq)]
pub struct Malformed {
    /// Such as `.content[2].text`; callers prepend their own steps.
    pub path: String,
    pub problem: String,
}

impl Malformed {
    /// `problem` never quotes conversation text, since errors reach logs.
    pub fn new(problem: impl Into<String>) -> Self {
        Self { path: String::new(), problem: problem.into() }
    }

    #[must_use]
    pub fn in_key(mut self, key: impl Display) -> Self {
        self.path = format!(".{key}{}", self.path);
        self
    }

    #[must_use]
    pub fn in_item(mut self, index: usize) -> Self {
        self.path = format!("[{index}]{}", self.path);
        self
    }
}
