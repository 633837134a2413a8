//! Python objects in and out.

mod node;
mod raw;
mod read;
mod stamp;
mod watch;
mod watched;
mod write;

pub use node::as_list;
pub use read::Arena;
pub use watch::Watch;
pub use watched::{Changes, Source, Watched};
pub use write::{Keys, changed, follow, patched, to_python};
