//! Turns the compressed data into tables that need no work at start-up.

use std::io::{self, Read};
use std::path::PathBuf;
use std::{env, fs};

use flate2::read::GzDecoder;

#[allow(dead_code, reason = "the markers are already in the data")]
#[path = "src/format.rs"]
mod format;

use format::{node, traits};

/// Occurs in no piece and no text, so it separates pieces and labels empty slots.
const NO_BYTE: u8 = 0xFF;

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=data");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for family in ["v3", "v4_7"] {
        let mut data = Vec::new();
        open(family)?.read_to_end(&mut data)?;
        let pieces: Vec<_> = data.split(|&byte| byte == NO_BYTE).collect();
        fs::write(out.join(family), trie(&pieces))?;
    }
    fs::write(out.join("characters"), characters(&io::read_to_string(open("characters")?)?))
}

fn open(name: &str) -> io::Result<impl Read> {
    fs::File::open(format!("data/{name}.gz")).map(GzDecoder::new)
}

fn characters(ranges: &str) -> Vec<u8> {
    let bit = |name| match name {
        "word" => traits::WORD,
        "marked" => traits::MARKED,
        "upper" => traits::UPPER,
        "title" => traits::TITLE,
        "neutral" => traits::NEUTRAL,
        "decimal" => traits::DECIMAL,
        "numeral" => traits::NUMERAL,
        "unstable" => traits::UNSTABLE,
        _ => panic!("unknown trait {name}"),
    };
    let mut table = Vec::new();
    for line in ranges.lines() {
        let mut fields = line.split(' ');
        let length: usize = fields.next().and_then(|n| n.parse().ok()).expect("a length");
        table.resize(table.len() + length, fields.map(bit).sum());
    }
    table
}

fn trie(pieces: &[&[u8]]) -> Vec<u8> {
    assert!(pieces.is_sorted() && pieces.iter().all(|piece| piece.len() <= node::LONGEST_PIECE));
    let capacity = pieces.iter().map(|piece| piece.len()).sum::<usize>() + 1024;
    let mut array = DoubleArray {
        nodes: vec![NO_BYTE.into(); capacity],
        base_taken: vec![false; capacity],
        highest_base: 0,
    };
    array.place(0, pieces, 0);
    array.nodes[..array.highest_base + 256].iter().flat_map(|node| node.to_le_bytes()).collect()
}

struct DoubleArray {
    nodes: Vec<u32>,
    base_taken: Vec<bool>,
    highest_base: usize,
}

impl DoubleArray {
    /// Lays out the subtree of `pieces`, which share `depth` bytes. Going depth first keeps the
    /// nodes of one word close together.
    fn place(&mut self, slot: usize, mut pieces: &[&[u8]], depth: usize) {
        if pieces[0].len() == depth {
            self.nodes[slot] |= node::ENDS_PIECE;
            pieces = &pieces[1..];
        }
        if pieces.is_empty() {
            return;
        }
        let children: Vec<_> = pieces.chunk_by(|a, b| a[depth] == b[depth]).collect();
        let labels: Vec<_> = children.iter().map(|child| child[0][depth]).collect();
        let base = self.claim_base(&labels);
        self.nodes[slot] |= (base as u32) << node::BASE_SHIFT;
        for (child, label) in children.into_iter().zip(labels) {
            self.place(base + usize::from(label), child, depth + 1);
        }
    }

    /// Base 0 is never given out: it is the base of every leaf.
    fn claim_base(&mut self, labels: &[u8]) -> usize {
        let mut base = self.highest_base.saturating_sub(256).max(1);
        while self.base_taken[base]
            || labels.iter().any(|&label| self.nodes[base + usize::from(label)] != NO_BYTE.into())
        {
            base += 1;
        }
        self.base_taken[base] = true;
        self.highest_base = self.highest_base.max(base);
        for &label in labels {
            self.nodes[base + usize::from(label)] = label.into();
        }
        base
    }
}
