//! AVX2 and AVX-512.
#![allow(unsafe_code)]

#[allow(clippy::wildcard_imports)]
use std::arch::x86_64::*;

use std::mem::MaybeUninit;

use super::Simd;
use crate::batch::Chunks;
use crate::cache::ShortCache;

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
    fn within(self, window: &[u8; 64], first: u8, last: u8) -> u64 {
        let mut marks = 0;
        for (index, half) in bytemuck::cast::<_, [__m256i; 2]>(*window).into_iter().enumerate() {
            // SAFETY: `self` proves AVX2.
            let half_marks = unsafe {
                let offsets = _mm256_sub_epi8(half, _mm256_set1_epi8(first as i8));
                let capped = _mm256_min_epu8(offsets, _mm256_set1_epi8((last - first) as i8));
                _mm256_movemask_epi8(_mm256_cmpeq_epi8(offsets, capped))
            };
            marks |= u64::from(half_marks as u32) << (32 * index);
        }
        marks
    }

    #[inline(always)]
    fn probe(self, cache: &ShortCache, chunks: Chunks<'_>) -> (usize, u64) {
        let mut groups = [const { MaybeUninit::<FourKeys>::uninit() }; 16];
        let groups = &mut groups[..chunks.len.div_ceil(4)];
        // SAFETY: `self` proves AVX2, and the first loop initialises all that the second reads.
        unsafe {
            for (index, group) in groups.iter_mut().enumerate() {
                group.write(FourKeys::new(chunks, 4 * index));
            }
            let (mut totals, mut hits) = (_mm256_setzero_si256(), 0);
            for group in groups.iter().rev() {
                let (counts, found) = group.assume_init_ref().read(cache);
                totals = _mm256_add_epi64(totals, counts);
                hits = hits << 4 | found;
            }
            (bytemuck::cast::<_, [usize; 4]>(totals).iter().sum(), !hits)
        }
    }
}

/// `Key::new` and `ShortCache::home` for four chunks at once.
struct FourKeys {
    low: __m256i,
    high: __m256i,
    /// The second of each four is a home slot.
    hashes: [[u16; 4]; 4],
}

impl FourKeys {
    #[inline]
    #[target_feature(enable = "avx2")]
    fn new(chunks: Chunks<'_>, first: usize) -> Self {
        let bounds = &chunks.bounds[first..first + 5];
        let bytes = |chunk: usize| bytemuck::cast(*chunks.bytes_at(bounds[chunk]));
        let (low, high) = halves([bytes(0), bytes(1), bytes(2), bytes(3)]);

        let widen = |four: &[u16]| {
            _mm256_cvtepu16_epi64(_mm_cvtsi64_si128(bytemuck::pod_read_unaligned(
                bytemuck::cast_slice(four),
            )))
        };
        let bits =
            _mm256_slli_epi64::<3>(_mm256_sub_epi64(widen(&bounds[1..]), widen(&bounds[..4])));
        let bits = _mm256_and_si256(bits, _mm256_cmpgt_epi64(_mm256_set1_epi64x(128), bits));
        let ones = _mm256_set1_epi64x(-1);
        let invert_and_pad = |half, bits| {
            _mm256_andnot_si256(_mm256_or_si256(half, _mm256_sllv_epi64(ones, bits)), ones)
        };
        let low = invert_and_pad(low, bits);
        let high = invert_and_pad(high, _mm256_subs_epu16(bits, _mm256_set1_epi64x(64)));

        let [for_low, for_high]: [i64; 2] = bytemuck::cast(ShortCache::MULTIPLIERS);
        let terms = _mm256_add_epi32(
            _mm256_mullo_epi32(low, _mm256_set1_epi64x(for_low)),
            _mm256_mullo_epi32(high, _mm256_set1_epi64x(for_high)),
        );
        let hashes = bytemuck::cast(_mm256_add_epi32(terms, _mm256_srli_epi64::<32>(terms)));
        Self { low, high, hashes }
    }

    /// `ShortCache::read`: the counts found, and a bit for each key that was.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn read(&self, cache: &ShortCache) -> (__m256i, u64) {
        let entry = |key: usize| bytemuck::cast(*cache.entry(self.hashes[key][1]));
        let (low, high) = halves([entry(0), entry(1), entry(2), entry(3)]);
        let difference = _mm256_or_si256(
            _mm256_xor_si256(low, self.low),
            _mm256_slli_epi64::<8>(_mm256_xor_si256(high, self.high)),
        );
        let found = _mm256_cmpeq_epi64(difference, _mm256_setzero_si256());
        let counts = _mm256_and_si256(_mm256_srli_epi64::<56>(high), found);
        (counts, _mm256_movemask_pd(_mm256_castsi256_pd(found)) as u64)
    }
}

/// The low halves of four values, and their high halves.
#[inline]
#[target_feature(enable = "avx2")]
fn halves([a, b, c, d]: [__m128i; 4]) -> (__m256i, __m256i) {
    let (even, odd) = (_mm256_set_m128i(c, a), _mm256_set_m128i(d, b));
    (_mm256_unpacklo_epi64(even, odd), _mm256_unpackhi_epi64(even, odd))
}

#[derive(Clone, Copy)]
pub struct Avx512(Avx2);

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vbmi2");
        Avx2::detect().filter(|_| present).map(Self)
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
    fn within(self, window: &[u8; 64], first: u8, last: u8) -> u64 {
        // SAFETY: `self` proves AVX-512.
        unsafe {
            let offsets = _mm512_sub_epi8(bytemuck::cast(*window), _mm512_set1_epi8(first as i8));
            _mm512_cmple_epu8_mask(offsets, _mm512_set1_epi8((last - first) as i8))
        }
    }

    #[inline(always)]
    fn probe(self, cache: &ShortCache, chunks: Chunks<'_>) -> (usize, u64) {
        self.0.probe(cache, chunks)
    }

    #[inline(always)]
    fn positions(self, bits: u64, base: u16, out: &mut [u16; 64]) {
        let lanes: [u8; 64] = std::array::from_fn(|lane| lane as u8);
        let halves = out.as_chunks_mut::<32>().0;
        // SAFETY: `self` proves AVX-512.
        unsafe {
            let set = _mm512_maskz_compress_epi8(bits, bytemuck::cast(lanes));
            let base = _mm512_set1_epi16(base as i16);
            let low = _mm512_cvtepu8_epi16(_mm512_castsi512_si256(set));
            halves[0] = bytemuck::cast(_mm512_add_epi16(low, base));
            if bits.count_ones() > 32 {
                let high = _mm512_cvtepu8_epi16(_mm512_extracti64x4_epi64::<1>(set));
                halves[1] = bytemuck::cast(_mm512_add_epi16(high, base));
            }
        }
    }
}
