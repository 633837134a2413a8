//! What can go wrong, and where.

use std::fmt::Display;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    Malformed(Box<Malformed>),
    /// Saved state cannot be used, for this cause.
    Damaged(&'static str),
    /// A request had to continue the session's conversation, and belongs to another.
    Diverged,
    /// The host's own, from its objects or its tokenizer.
    Host(Box<dyn std::error::Error + Send + Sync>),
}

/// A fault in a request.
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

impl Error {
    pub fn malformed(problem: impl Into<String>) -> Self {
        Malformed::new(problem).into()
    }

    fn within(self, step: impl FnOnce(Malformed) -> Malformed) -> Self {
        if let Self::Malformed(inner) = self { step(*inner).into() } else { self }
    }

    #[cold]
    #[must_use]
    pub fn in_key(self, key: impl Display) -> Self {
        self.within(|inner| inner.in_key(key))
    }

    #[cold]
    #[must_use]
    pub fn in_item(self, index: usize) -> Self {
        self.within(|inner| inner.in_item(index))
    }
}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed.into())
    }
}

impl<E: std::error::Error + Send + Sync + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        Self::Host(error.into())
    }
}
