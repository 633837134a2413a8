//! Every splitter against tiktoken.
#![no_main]

#[path = "../../rust/bpe/tests/support/mod.rs"]
mod support;

use support::{ATOMS, assert_exact};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&mode, data)) = data.split_first() else { return };
    // Raw bytes seldom spell the rare classes, so most inputs pick from a list that has them all.
    let atom = |byte: u8| ATOMS[usize::from(byte) % ATOMS.len()];
    let text: String = match mode % 4 {
        0 => String::from_utf8_lossy(data).into(),
        1 => data.chunks_exact(2).take(12).map(|run| atom(run[0]).repeat(run[1].into())).collect(),
        _ => data.iter().copied().map(atom).collect(),
    };
    assert_exact(&text);
});
