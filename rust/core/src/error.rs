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
#[derive(Debug)]
pub struct Malformed {
    /// Such as `.content[2].text`; callers prepend their own steps.
    pub path: String,
    pub problem: String,
}

impl Error {
    /// `problem` never quotes conversation text, since errors reach logs.
    pub fn malformed(problem: impl Into<String>) -> Self {
        Self::Malformed(Box::new(Malformed { path: String::new(), problem: problem.into() }))
    }

    #[must_use]
    pub fn in_key(self, key: impl Display) -> Self {
        self.within(format_args!(".{key}"))
    }

    #[must_use]
    pub fn in_item(self, index: usize) -> Self {
        self.within(format_args!("[{index}]"))
    }

    #[cold]
    fn within(mut self, step: impl Display) -> Self {
        if let Self::Malformed(fault) = &mut self {
            fault.path = format!("{step}{}", fault.path);
        }
        self
    }
}

impl<E: std::error::Error + Send + Sync + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        Self::Host(error.into())
    }
}
