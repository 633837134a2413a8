//! Builds the tables that `layout::Hash` describes.

use std::cmp::Reverse;

use crate::layout::{BUCKETS, Hash};

/// Places the fullest buckets first, trying pilots until all of a bucket's members find free slots.
pub fn write<const SIZE: usize>(name: &str, entries: &[(Hash, [u8; SIZE])]) {
    let mut members = vec![Vec::new(); BUCKETS];
    for &(hash, entry) in entries {
        members[hash.bucket()].push((hash, entry));
    }
    members.sort_by_key(|bucket| Reverse(bucket.len()));

    let mut buckets = vec![0; BUCKETS];
    let size = entries.len() + entries.len() / 32;
    let mut slots = vec![None; size];
    for bucket in members {
        let fits = |&pilot: &u32| {
            bucket.iter().enumerate().all(|(index, (hash, _))| {
                let slot = hash.slot(pilot, size);
                slots[slot].is_none()
                    && bucket[..index].iter().all(|(other, _)| other.slot(pilot, size) != slot)
            })
        };
        let pilot = (0..1 << 16).find(fits).expect("some pilot fits");
        for (hash, entry) in bucket {
            buckets[hash.bucket()] |= pilot << 16 | hash.filter_bits();
            slots[hash.slot(pilot, size)] = Some(entry);
        }
    }
    crate::write(&format!("{name}_buckets"), buckets.into_iter().flat_map(u32::to_le_bytes));
    let unmatchable = [0xFF; SIZE];
    crate::write(
        &format!("{name}_slots"),
        slots.iter().flat_map(|slot| slot.unwrap_or(unmatchable)),
    );
}
