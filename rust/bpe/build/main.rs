//! Computes the tables that `src/tables.rs` embeds.

#[path = "../src/layout.rs"]
mod layout;
mod unicode;
mod vocabulary;

use std::path::Path;
use std::{env, fs};

fn write(name: &str, bytes: impl IntoIterator<Item = u8>) {
    let folder = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&folder).join(name), Vec::from_iter(bytes)).expect("OUT_DIR is writable");
}

fn main() {
    println!("cargo::rerun-if-changed=build");
    println!("cargo::rerun-if-changed=src/layout.rs");
    unicode::write_tables();
    vocabulary::write_tables("o200k", &tiktoken_rs::o200k_base().expect("bundled ranks load"));
    vocabulary::write_tables("cl100k", &tiktoken_rs::cl100k_base().expect("bundled ranks load"));
}
