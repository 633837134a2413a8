//! The merge tables of one vocabulary.

use std::cmp::Reverse;
use std::collections::HashMap;

use tiktoken_rs::CoreBPE;

use crate::layout::{
    ID_BITS, JOIN_BITS, NO_TOKEN, PAIR_BUCKETS, Pair, leads_three_bytes, partial_join_bit,
    whole_join_bit,
};

pub fn write_tables(name: &str, ranks: &CoreBPE) {
    // The special tokens come after a gap in the ranks.
    let mut tokens: Vec<_> = (0..).map_while(|rank| ranks.decode_bytes(&[rank]).ok()).collect();
    tokens[..256].sort();
    assert!(tokens.len() < NO_TOKEN as usize);
    assert!((0..=255).all(|byte| tokens[usize::from(byte)] == [byte]));
    let ids: HashMap<_, _> = tokens.iter().map(Vec::as_slice).zip(0..).collect();

    let mut byte_pairs = vec![NO_TOKEN; 1 << 16];
    let mut pairs = Vec::new();
    let mut joins = vec![0; JOIN_BITS / 8];
    for (token, id) in tokens.iter().zip(0..).skip(256) {
        if let &[first, second] = token.as_slice() {
            byte_pairs[usize::from(u16::from_le_bytes([first, second]))] = id;
            continue;
        }
        let (left, right) = token.split_at(last_merge(token, &ids));
        pairs.push((Pair::new(ids[left], ids[right]), id));
    }
    for token in &tokens {
        for bit in (1..token.len()).filter_map(|at| join_bit(token, at)) {
            joins[bit / 8] |= 1 << (bit % 8);
        }
    }

    let (buckets, slots) = perfect_hash(&pairs);
    crate::write(&format!("{name}_byte_pairs"), byte_pairs.into_iter().flat_map(u32::to_le_bytes));
    crate::write(&format!("{name}_buckets"), buckets.into_iter().flat_map(u32::to_le_bytes));
    crate::write(&format!("{name}_slots"), slots.into_iter().flat_map(u64::to_le_bytes));
    crate::write(&format!("{name}_joins"), joins);
}

/// Where the two halves meet when the token is merged from its bytes. Text around a token cannot
/// reorder the merges inside it, so these halves are the only pair that ever forms it.
fn last_merge(token: &[u8], ids: &HashMap<&[u8], u32>) -> usize {
    let mut bounds: Vec<_> = (0..=token.len()).collect();
    while bounds.len() > 3 {
        let merges = (1..bounds.len() - 1)
            .filter_map(|at| Some((ids.get(&token[bounds[at - 1]..bounds[at + 1]])?, at)));
        bounds.remove(merges.min().expect("merging reaches every token").1);
    }
    bounds[1]
}

/// The filter bit to set if two three-byte characters can meet at `at`.
fn join_bit(token: &[u8], at: usize) -> Option<usize> {
    let (before, after) = token.split_at(at);
    if !leads_three_bytes(after[0]) || before[at - 1].is_ascii() {
        return None;
    }
    match before.iter().rposition(|&byte| byte >= 0xC0) {
        Some(lead) if !leads_three_bytes(before[lead]) => None,
        Some(lead) if after.len() >= 3 => token[lead..].first_chunk().map(whole_join_bit),
        _ => Some(partial_join_bit(before[at - 1], after[0])),
    }
}

/// Places the fullest buckets first, trying pilots until all of a bucket's pairs find free slots.
fn perfect_hash(pairs: &[(Pair, u32)]) -> (Vec<u32>, Vec<u64>) {
    const FREE: u64 = u64::MAX;
    let mut members = vec![Vec::new(); PAIR_BUCKETS];
    for &(pair, id) in pairs {
        members[pair.bucket()].push((pair, id));
    }
    members.retain(|bucket| !bucket.is_empty());
    members.sort_by_key(|bucket| Reverse(bucket.len()));

    let mut buckets = vec![0; PAIR_BUCKETS];
    let mut slots = vec![FREE; pairs.len() + pairs.len() / 32];
    let size = slots.len();
    for bucket in members {
        let fits = |&pilot: &u32| {
            bucket.iter().enumerate().all(|(index, (pair, _))| {
                let slot = pair.slot(pilot, size);
                slots[slot] == FREE
                    && bucket[..index].iter().all(|(other, _)| other.slot(pilot, size) != slot)
            })
        };
        let pilot = (0..1 << 16).find(fits).expect("some pilot fits");
        for &(pair, id) in &bucket {
            buckets[pair.bucket()] |= pilot << 16 | pair.filter_bits();
            slots[pair.slot(pilot, size)] = pair.key << ID_BITS | u64::from(id);
        }
    }
    (buckets, slots)
}
