//! Python objects in and out.

mod node;
mod passing;
mod raw;
mod read;
mod sealed;
mod stamp;
mod watch;
mod watched;
mod write;

pub use node::as_list;
pub use raw::shared_prefix;
pub use read::Arena;
pub use sealed::{is_sealed, sealed, sealed_list};
pub use watch::Watch;
pub use watched::{Changes, Source, Watched};
pub use write::{Keys, changed, follow, patched, to_python};
