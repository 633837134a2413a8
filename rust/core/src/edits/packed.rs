//! Many records of small numbers as one text: varints, deflated and in base64.
//!
//! A record's first number is a position, which is written as a step from the last one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use miniz_oxide::{deflate, inflate};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

use crate::ledger::MAX_MESSAGES;

/// Far above what the edits of a full window unpack to.
const MAX_UNPACKED_BYTES: usize = 64 << 20;

pub fn serialize<const N: usize, S: Serializer>(
    records: &[[u32; N]],
    out: S,
) -> Result<S::Ok, S::Error> {
    if records.is_empty() {
        return out.serialize_str("");
    }
    let mut last = 0;
    let relative = |&(mut record): &[u32; N]| {
        record[0] -= std::mem::replace(&mut last, record[0]);
        record
    };
    let numbers: Vec<u32> = records.iter().flat_map(relative).collect();
    let bytes = postcard::to_stdvec(&numbers).unwrap_or_default();
    out.serialize_str(&STANDARD.encode(deflate::compress_to_vec(&bytes, 4)))
}

pub fn deserialize<'de, const N: usize, D: Deserializer<'de>>(
    from: D,
) -> Result<Vec<[u32; N]>, D::Error> {
    records(&String::deserialize(from)?).ok_or_else(|| Error::custom("cannot be unpacked"))
}

fn records<const N: usize>(text: &str) -> Option<Vec<[u32; N]>> {
    if text.is_empty() {
        return Some(Vec::new());
    }
    let deflated = STANDARD.decode(text).ok()?;
    let bytes = inflate::decompress_to_vec_with_limit(&deflated, MAX_UNPACKED_BYTES).ok()?;
    let numbers: Vec<u32> = postcard::from_bytes(&bytes).ok()?;
    let (records, []) = numbers.as_chunks::<N>() else { return None };
    let mut position = 0u32;
    let absolute = |&(mut record): &[u32; N]| {
        position = position.checked_add(record[0]).filter(|&at| (at as usize) < MAX_MESSAGES)?;
        record[0] = position;
        Some(record)
    };
    records.iter().map(absolute).collect()
}
