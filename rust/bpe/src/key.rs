//! Short text as a fixed-size key.

/// Up to 15 bytes of UTF-8, inverted and padded with zeros. UTF-8 has no 0xFF, so the padding also
/// gives the length. Longer text gets the zero key, which no table holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    pub low: u64,
    pub high: u64,
}

impl Key {
    pub const MAX_LEN: usize = 15;

    /// The key of the first `len` bytes.
    #[inline(always)]
    pub fn new(bytes: &[u8; 16], len: usize) -> Self {
        const MASKS: [u128; 17] = {
            let mut masks = [0; 17];
            let mut len = 0;
            while len <= Key::MAX_LEN {
                masks[len] = (1 << (8 * len)) - 1;
                len += 1;
            }
            masks
        };
        let key = !u128::from_le_bytes(*bytes) & MASKS[len.min(16)];
        Self { low: key as u64, high: (key >> 64) as u64 }
    }

    /// The key of `text[..len]`. It is quicker to make when more text follows.
    #[inline(always)]
    pub fn of(text: &[u8], len: usize) -> Self {
        let bytes = text.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 16];
            padded[..text.len()].copy_from_slice(text);
            padded
        });
        Self::new(&bytes, len)
    }

    #[inline(always)]
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.high) << 64 | u128::from(self.low)).to_le_bytes()
    }
}
