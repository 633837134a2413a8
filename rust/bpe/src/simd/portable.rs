//! Table lookups in place of vector instructions, for any processor.

use std::hint::select_unpredictable;

use super::{ByteClasses, Simd};
use crate::batch::Chunks;
use crate::cache::ShortCache;
use crate::key::Key;

#[derive(Clone, Copy)]
pub struct Portable;

/// For each byte value, a flag in each of eight bytes. Both letter flags together mean non-ASCII.
static FLAGS: [u64; 256] = {
    let mut table = [0; 256];
    let mut index = 0;
    while index < 256 {
        let byte = index as u8;
        table[index] = u64::from_le_bytes([
            (byte.is_ascii_uppercase() || !byte.is_ascii()) as u8,
            (byte.is_ascii_lowercase() || !byte.is_ascii()) as u8,
            byte.is_ascii_digit() as u8,
            matches!(byte, b'\t'..=b'\r' | b' ') as u8,
            matches!(byte, b'\n' | b'\r') as u8,
            (byte == b' ') as u8,
            (byte == b'\'') as u8,
            (byte == b'/') as u8,
        ]);
        index += 1;
    }
    table
};

/// For each byte value, the positions of its set bits.
static SET_BITS: [[u16; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut index = 0;
    while index < 256 {
        let (mut bits, mut found) = (index, 0);
        while bits != 0 {
            table[index][found] = bits.trailing_zeros() as u16;
            bits &= bits - 1;
            found += 1;
        }
        index += 1;
    }
    table
};

impl Simd for Portable {
    #[inline(never)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn within(self, window: &[u8; 64], first: u8, last: u8) -> u64 {
        let flags = window.map(|byte| u8::from((first..=last).contains(&byte)));
        // The product gathers eight flags in its top byte.
        let pack = |flags| u64::from_le_bytes(flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        flags.as_chunks().0.iter().rfold(0, |marks, &flags| marks << 8 | pack(flags))
    }

    #[inline(always)]
    fn classify(self, window: &[u8; 64]) -> ByteClasses {
        let mut rows = [0; 8];
        for (row, bytes) in rows.iter_mut().zip(window.as_chunks::<8>().0) {
            *row = bytes.iter().rfold(0, |row, &byte| row * 2 + FLAGS[usize::from(byte)]);
        }
        let [upper, lower, digit, whitespace, newline, space, apostrophe, slash] = transpose(rows);
        ByteClasses {
            upper: upper & !lower,
            lower: lower & !upper,
            digit,
            whitespace,
            newline,
            space,
            apostrophe,
            slash,
            non_ascii: upper & lower,
        }
    }

    #[inline(always)]
    fn probe(self, cache: &ShortCache, chunks: Chunks<'_>) -> (usize, u64) {
        let mut keys = [(Key { low: 0, high: 0 }, 0); 64];
        let keys = &mut keys[..chunks.len];
        for (chunk, (key, home)) in keys.iter_mut().enumerate() {
            *key = chunks.key(chunk);
            *home = ShortCache::home(*key);
        }
        let (mut total, mut misses) = (0, 0);
        for &(key, home) in keys.iter().rev() {
            let (found, count) = cache.read(home, key);
            total += select_unpredictable(found, count, 0);
            misses = misses * 2 + u64::from(!found);
        }
        (total, misses)
    }
}

/// Transposes eight rows of eight bytes, by swapping ever smaller blocks across the diagonal.
#[inline(always)]
fn transpose(mut rows: [u64; 8]) -> [u64; 8] {
    for (step, mask) in [(4, u64::MAX >> 32), (2, 0xFFFF_0000_FFFF), (1, 0x00FF_00FF_00FF_00FF)] {
        for row in 0..8 {
            if row & step == 0 {
                let swapped = (rows[row] >> (8 * step) ^ rows[row + step]) & mask;
                rows[row] ^= swapped << (8 * step);
                rows[row + step] ^= swapped;
            }
        }
    }
    rows
}

#[inline(always)]
pub fn positions(bits: u64, base: u16, out: &mut [u16; 64]) {
    let mut found = 0;
    for (index, byte) in bits.to_le_bytes().into_iter().enumerate() {
        let base = base + 8 * index as u16;
        out[found..][..8].copy_from_slice(&SET_BITS[usize::from(byte)].map(|bit| base + bit));
        found += byte.count_ones() as usize;
    }
}
