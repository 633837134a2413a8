//! The fewest pieces of a vocabulary that spell a marked run.

use crate::Family;
use crate::format::node::{BASE_SHIFT, ENDS_PIECE, LONGEST_PIECE};

static V3: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/v3"));
static V47: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/v4_7"));

/// Only the positions that one piece can reach are live, so their costs fit in a ring.
const RING: usize = 2 * LONGEST_PIECE;

pub struct Tiler {
    trie: Trie,
    costs: [usize; RING],
}

impl Tiler {
    pub fn new(family: Family) -> Self {
        let nodes = if family == Family::V3 { V3 } else { V47 };
        Self { trie: Trie(nodes.as_chunks().0), costs: [0; RING] }
    }

    /// Any single byte counts as a piece. Takes linear time.
    pub fn fewest(&mut self, run: &[u8]) -> usize {
        if run.len() <= 4 * LONGEST_PIECE {
            return self.search(run);
        }
        let (shorter, removed) = self.shorten_repeats(run);
        self.search(&shorter) + removed
    }

    fn search(&mut self, run: &[u8]) -> usize {
        let costs = &mut self.costs;
        costs[..RING.min(run.len() + 1)].fill(usize::MAX);
        let (mut fewest, mut cost) = (run.len(), 0);
        for start in 0..run.len() {
            cost = cost.min(std::mem::replace(&mut costs[start % RING], usize::MAX)) + 1;
            if cost >= fewest {
                continue;
            }
            let mut node = self.trie.root();
            let mut end = start;
            while let Some(child) = run.get(end).and_then(|&byte| self.trie.child(node, byte)) {
                (node, end) = (child, end + 1);
                let offer = if node & ENDS_PIECE == 0 { usize::MAX } else { cost };
                costs[end % RING] = costs[end % RING].min(offer);
            }
            if end == run.len() && node & ENDS_PIECE != 0 {
                fewest = cost;
            }
        }
        fewest.min(cost)
    }

    /// Cuts the middle out of long repeats of one character, and returns what it would cost.
    ///
    /// Let the longest piece of that character alone hold `n` copies. Among any `n` pieces, some
    /// add up to a multiple of `n` and can give way to longest ones. So past `n²` copies, and what
    /// the pieces at the ends cover, every `n` more cost the same.
    fn shorten_repeats(&mut self, run: &[u8]) -> (Vec<u8>, usize) {
        let (mut shorter, mut removed) = (Vec::with_capacity(run.len()), 0);
        let (mut copied, mut at) = (0, 0);
        while let Some(&byte) = run.get(at) {
            let width = match byte.leading_ones() as usize {
                0 => 1,
                width @ 2..=4 => width,
                // A continuation byte or a marker.
                _ => {
                    at += 1;
                    continue;
                }
            };
            let rest = &run[at..];
            let length =
                width + rest.iter().zip(&rest[width..]).take_while(|(a, b)| a == b).count();
            let period = (self.trie.longest_piece(&rest[..length]) / width).max(1) * width;
            let periods =
                length.saturating_sub(period * period / width + 2 * LONGEST_PIECE) / period;
            if periods > 0 {
                removed += periods * self.search(&rest[..period]);
                shorter.extend_from_slice(&run[copied..at + LONGEST_PIECE]);
                copied = at + LONGEST_PIECE + periods * period;
            }
            // Any repeat worth cutting is longer than this step.
            at += length.max(LONGEST_PIECE);
        }
        shorter.extend_from_slice(&run[copied..]);
        (shorter, removed)
    }
}

#[derive(Clone, Copy)]
struct Trie(&'static [[u8; 4]]);

impl Trie {
    fn root(self) -> u32 {
        u32::from_le_bytes(self.0[0])
    }

    fn child(self, node: u32, byte: u8) -> Option<u32> {
        let child = u32::from_le_bytes(self.0[(node >> BASE_SHIFT) as usize + usize::from(byte)]);
        (child as u8 == byte).then_some(child)
    }

    /// The length of the longest piece that `text` starts with, or 0.
    fn longest_piece(self, text: &[u8]) -> usize {
        let path = text.iter().scan(self.root(), |node, &byte| {
            *node = self.child(*node, byte)?;
            Some(*node)
        });
        path.zip(1..).filter(|(node, _)| node & ENDS_PIECE != 0).last().map_or(0, |(_, n)| n)
    }
}
