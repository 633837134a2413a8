//! The tables of one vocabulary.

use std::collections::HashMap;

use tiktoken_rs::CoreBPE;

use crate::key::Key;
use crate::layout::{
    Encoding, Hash, ID_BITS, JOIN_BITS, NO_TOKEN, pair, partial_join_bit, whole_join_bit,
};
use crate::perfect_hash;
use crate::pieces::after_piece;

pub fn write_tables(name: &str, encoding: Encoding, ranks: &CoreBPE) {
    // The special tokens come after a gap in the ranks.
    let mut tokens: Vec<_> = (0..).map_while(|rank| ranks.decode_bytes(&[rank]).ok()).collect();
    tokens[..256].sort();
    assert!(tokens.len() < NO_TOKEN as usize);
    assert!((0..=255).all(|byte| tokens[usize::from(byte)] == [byte]));
    write_merges(name, &tokens);
    write_words(name, encoding, &tokens);
    write_joins(name, &tokens);
}

fn write_merges(name: &str, tokens: &[Vec<u8>]) {
    let ids: HashMap<_, _> = tokens.iter().map(Vec::as_slice).zip(0..).collect();
    let mut byte_pairs = vec![NO_TOKEN; 1 << 16];
    let mut pairs = Vec::new();
    for (token, id) in tokens.iter().zip(0..).skip(256) {
        if let &[first, second] = token.as_slice() {
            byte_pairs[usize::from(u16::from_le_bytes([first, second]))] = id;
        } else {
            let (left, right) = token.split_at(last_merge(token, &ids));
            let pair = pair(ids[left], ids[right]);
            pairs.push((Hash::of_pair(pair), (pair << ID_BITS | u64::from(id)).to_le_bytes()));
        }
    }
    crate::write(&format!("{name}_byte_pairs"), byte_pairs.into_iter().flat_map(u32::to_le_bytes));
    perfect_hash::write(&format!("{name}_pairs"), &pairs);
}

fn write_words(name: &str, encoding: Encoding, tokens: &[Vec<u8>]) {
    let words: Vec<_> = tokens
        .iter()
        .filter_map(|token| str::from_utf8(token).ok())
        .filter(|token| token.len() <= Key::MAX_LEN && after_piece(encoding, token).is_empty())
        .map(|token| Key::of(token.as_bytes(), token.len()))
        .map(|key| (Hash::of_key(key), key.to_bytes()))
        .collect();
    perfect_hash::write(&format!("{name}_words"), &words);
}

fn write_joins(name: &str, tokens: &[Vec<u8>]) {
    let mut joins = vec![0; JOIN_BITS / 8];
    for token in tokens {
        for bit in (1..token.len()).filter_map(|at| join_bit(token, at)) {
            joins[bit / 8] |= 1 << (bit % 8);
        }
    }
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
    let leads_three_bytes = |byte: u8| byte & 0xF0 == 0xE0;
    let (before, after) = token.split_at(at);
    if !leads_three_bytes(after[0]) || before[at - 1].is_ascii() {
        return None;
    }
    match before.iter().rposition(|&byte| byte >= 0xC0) {
        Some(lead) if !leads_three_bytes(before[lead]) => None,
        Some(lead) if after.len() >= 3 => {
            let characters =
                token[lead..at + 3].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
            Some(whole_join_bit(characters))
        }
        _ => Some(partial_join_bit(before[at - 1], after[0])),
    }
}
