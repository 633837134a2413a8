//! The instruction sets that the counter is compiled for.

mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use portable::Portable;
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

impl ByteClasses {
    /// `within(first, last)` marks the bytes in that range.
    #[inline(always)]
    fn from_ranges(within: impl Fn(u8, u8) -> u64) -> Self {
        let equal = |byte| within(byte, byte);
        Self {
            upper: within(b'A', b'Z'),
            lower: within(b'a', b'z'),
            digit: within(b'0', b'9'),
            whitespace: within(b'\t', b'\r') | equal(b' '),
            newline: equal(b'\n') | equal(b'\r'),
            space: equal(b' '),
            apostrophe: equal(b'\''),
            slash: equal(b'/'),
            non_ascii: within(0x80, 0xFF),
        }
    }
}

/// A value of such a type proves that the processor has the instructions.
pub trait Simd: Copy {
    /// Runs `work` as a function of its own, compiled for this instruction set. Only code that is
    /// inlined into `work` gets the instructions, hence the `#[inline(always)]` in this crate.
    fn run<R>(self, work: impl FnOnce() -> R) -> R;

    fn classify(self, window: &[u8; 64]) -> ByteClasses;

    /// Writes `base` plus the position of each set bit to the front of `out`, in order.
    #[inline(always)]
    fn positions(self, bits: u64, base: u16, out: &mut [u16; 64]) {
        portable::positions(bits, base, out);
    }
}
