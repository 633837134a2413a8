//! Computes the tables that `src/tables.rs` embeds.
#![allow(clippy::inline_always, reason = "in the modules shared with the crate")]

#[path = "../src/key.rs"]
mod key;
#[path = "../src/layout.rs"]
mod layout;
mod perfect_hash;
#[path = "../src/pieces.rs"]
mod pieces;
mod unicode;
mod vocabulary;

use std::path::Path;
use std::{env, fs};

use layout::Encoding;

fn write(name: &str, bytes: impl IntoIterator<Item = u8>) {
    let folder = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&folder).join(name), Vec::from_iter(bytes)).expect("OUT_DIR is writable");
}

fn main() {
    // Cargo also runs the script again whenever one of its source files changes.
    println!("cargo::rerun-if-changed=build");
    unicode::write_tables();
    for (name, encoding, ranks) in [
        ("o200k", Encoding::O200k, tiktoken_rs::o200k_base()),
        ("cl100k", Encoding::Cl100k, tiktoken_rs::cl100k_base()),
    ] {
        vocabulary::write_tables(name, encoding, &ranks.expect("the bundled ranks load"));
    }
}
