//! A fixed table of the counts of recent chunks.

/// Each slot holds a chunk, padded with zeros, and its count in the last byte. A new chunk evicts
/// the one in its slot, so collisions cost time and never correctness.
pub struct Cache<const LANES: usize, const SLOTS: usize>(Box<[[u128; LANES]; SLOTS]>);

const COUNT_SHIFT: u32 = 120;

/// `KEEP[n]` masks the first `n` bytes of a lane.
static KEEP: [u128; 17] = {
    let mut masks = [u128::MAX; 17];
    let mut bytes = 0;
    while bytes < 16 {
        masks[bytes] = (1 << (8 * bytes)) - 1;
        bytes += 1;
    }
    masks
};

impl<const LANES: usize, const SLOTS: usize> Cache<LANES, SLOTS> {
    /// The longest chunk that fits a slot, in bytes.
    pub const LONGEST: usize = 16 * LANES - 1;

    pub fn new() -> Self {
        // Through `vec!`, the pages come zeroed from the system and cost nothing until used.
        Self(vec![[0; LANES]; SLOTS].try_into().expect("the length is SLOTS"))
    }

    /// The count of `padded[..length]`, which holds no zero byte and costs under 256 tokens.
    /// `padded` is longer than `LONGEST`.
    #[inline]
    pub fn get_or(&mut self, padded: &[u8], length: usize, count: impl FnOnce() -> usize) -> usize {
        let lanes = padded[..16 * LANES].as_chunks().0;
        let key: [u128; LANES] = std::array::from_fn(|i| {
            u128::from_le_bytes(lanes[i]) & KEEP[length.saturating_sub(16 * i).min(16)]
        });
        let slot = &mut self.0[(hash(&key) >> (u64::BITS - SLOTS.ilog2())) as usize];
        let mut stored = *slot;
        stored[LANES - 1] &= (1 << COUNT_SHIFT) - 1;
        if stored != key {
            *slot = key;
            slot[LANES - 1] |= (count() as u128) << COUNT_SHIFT;
        }
        (slot[LANES - 1] >> COUNT_SHIFT) as usize
    }
}

#[inline]
fn hash(key: &[u128]) -> u64 {
    key.iter().fold(0, |state: u64, &lane| {
        let low = (state.rotate_left(29) ^ lane as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        low.wrapping_add(((lane >> 64) as u64).wrapping_mul(0xD6E8_FEB8_6659_FD93))
    })
}
