//! AVX2 and AVX-512.
#![allow(unsafe_code)]

#[allow(clippy::wildcard_imports)]
use std::arch::x86_64::*;

use super::{ByteClasses, Simd};

#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("lzcnt")
            && is_x86_feature_detected!("popcnt");
        present.then_some(Self(()))
    }
}

impl Simd for Avx2 {
    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `detect` found these features before it made `self`.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn classify(self, window: &[u8; 64]) -> ByteClasses {
        ByteClasses::from_ranges(
            #[inline(always)]
            |first, last| {
                let mut marks = 0;
                for (index, half) in window.as_chunks::<32>().0.iter().enumerate() {
                    // SAFETY: `self` proves AVX2, and the unaligned load reads the 32 bytes of `half`.
                    let half_marks = unsafe {
                        let bytes = _mm256_loadu_si256(half.as_ptr().cast());
                        let offsets = _mm256_sub_epi8(bytes, _mm256_set1_epi8(first as i8));
                        let capped =
                            _mm256_min_epu8(offsets, _mm256_set1_epi8((last - first) as i8));
                        _mm256_movemask_epi8(_mm256_cmpeq_epi8(offsets, capped))
                    };
                    marks |= u64::from(half_marks as u32) << (32 * index);
                }
                marks
            },
        )
    }
}

#[derive(Clone, Copy)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = Avx2::detect().is_some()
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vbmi2");
        present.then_some(Self(()))
    }
}

impl Simd for Avx512 {
    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt,avx512bw,avx512vl,avx512vbmi2")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `detect` found these features before it made `self`.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn classify(self, window: &[u8; 64]) -> ByteClasses {
        ByteClasses::from_ranges(
            #[inline(always)]
            // SAFETY: `self` proves AVX-512, and the unaligned load reads the 64 bytes of `window`.
            |first, last| unsafe {
                let bytes = _mm512_loadu_si512(window.as_ptr().cast());
                let offsets = _mm512_sub_epi8(bytes, _mm512_set1_epi8(first as i8));
                _mm512_cmple_epu8_mask(offsets, _mm512_set1_epi8((last - first) as i8))
            },
        )
    }

    #[inline(always)]
    fn positions(self, bits: u64, base: u16, out: &mut [u16; 64]) {
        let lanes: [u8; 64] = std::array::from_fn(|lane| lane as u8);
        // SAFETY: `self` proves AVX-512. The unaligned load reads the 64 bytes of `lanes`, and the
        // unaligned stores write the two 64-byte halves of `out`.
        unsafe {
            let set = _mm512_maskz_compress_epi8(bits, _mm512_loadu_si512(lanes.as_ptr().cast()));
            let base = _mm512_set1_epi16(base as i16);
            let low = _mm512_cvtepu8_epi16(_mm512_castsi512_si256(set));
            _mm512_storeu_si512(out.as_mut_ptr().cast(), _mm512_add_epi16(low, base));
            if bits.count_ones() > 32 {
                let high = _mm512_cvtepu8_epi16(_mm512_extracti64x4_epi64::<1>(set));
                _mm512_storeu_si512(out[32..].as_mut_ptr().cast(), _mm512_add_epi16(high, base));
            }
        }
    }
}
