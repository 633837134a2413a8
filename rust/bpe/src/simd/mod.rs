//! The instruction sets that the counter is compiled for.

mod portable;
mod prefetch;
#[cfg(target_arch = "x86_64")]
mod x86;

use crate::batch::Chunks;
use crate::cache::ShortCache;

pub use portable::Portable;
pub use prefetch::prefetch;
#[cfg(target_arch = "x86_64")]
pub use x86::{Avx2, Avx512};

/// The bytes of a 64-byte window in each class, one bit a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByteClasses {
    pub upper: u64,
    pub lower: u64,
    pub digit: u64,
    /// Tab, line feed, vertical tab, form feed, carriage return and space.
    pub whitespace: u64,
    pub newline: u64,
    pub space: u64,
    pub apostrophe: u64,
    pub slash: u64,
    pub non_ascii: u64,
}

/// A value of such a type proves that the processor has the instructions.
pub trait Simd: Copy {
    /// Runs `work` as a function of its own, compiled for this instruction set. Only code that is
    /// inlined into `work` gets the instructions, hence the `#[inline(always)]` in this crate.
    fn run<R>(self, work: impl FnOnce() -> R) -> R;

    /// Marks the bytes from `first` to `last`.
    fn within(self, window: &[u8; 64], first: u8, last: u8) -> u64;

    #[inline(always)]
    fn classify(self, window: &[u8; 64]) -> ByteClasses {
        let space = self.within(window, b' ', b' ');
        ByteClasses {
            upper: self.within(window, b'A', b'Z'),
            lower: self.within(window, b'a', b'z'),
            digit: self.within(window, b'0', b'9'),
            whitespace: self.within(window, b'\t', b'\r') | space,
            newline: self.within(window, b'\n', b'\n') | self.within(window, b'\r', b'\r'),
            space,
            apostrophe: self.within(window, b'\'', b'\''),
            slash: self.within(window, b'/', b'/'),
            non_ascii: self.within(window, 0x80, 0xFF),
        }
    }

    /// Writes `base` plus the position of each set bit to the front of `out`, in order.
    #[inline(always)]
    fn positions(self, bits: u64, base: u16, out: &mut [u16; 64]) {
        portable::positions(bits, base, out);
    }

    /// Looks for each chunk in its home slot. Returns the sum of the counts found, and a bit for
    /// each chunk that is not there. Bits past the last chunk mean nothing.
    ///
    /// It makes all keys before it reads any slot, so that many reads are in flight at once.
    fn probe(self, cache: &ShortCache, chunks: Chunks<'_>) -> (usize, u64);
}
