//! Hints and copy loops for memory that another core uses too.

/// Starts taking a line out of the peer's cache, to write it.
#[inline(always)]
pub(crate) fn prefetch_write(line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint; processors without this one ignore it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(readonly, nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}

/// How a copy writes its destination.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stores {
    Cached,
    /// Straight to memory, which spares fetching each line from the core that read it last.
    NonTemporal,
}

/// Copies `from` to `to`, which is as long.
#[inline]
pub(crate) fn copy(from: &[u8], to: &mut [u8], stores: Stores) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2")
        && (stores == Stores::NonTemporal || !is_x86_feature_detected!("avx512f"))
        && from.len() == to.len()
    {
        // SAFETY: the CPU has AVX2.
        return unsafe { avx2::copy(from, to, stores) };
    }
    let _ = stores;
    to.copy_from_slice(from);
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use super::Stores;
    use std::arch::x86_64::{__m256i, _mm_sfence, _mm256_store_si256, _mm256_stream_si256};

    /// The C library would use `rep movsb`, which is slower on lines that another core holds, except
    /// on processors with AVX-512.
    #[target_feature(enable = "avx2")]
    pub(super) fn copy(from: &[u8], to: &mut [u8], stores: Stores) {
        // SAFETY: any bytes are a vector.
        let (head, body, tail) = unsafe { to.align_to_mut::<[__m256i; 2]>() };
        let (first, rest) = from.split_at(head.len());
        let (lines, last) = rest.split_at(size_of_val(body));
        let pairs = body.iter_mut().zip(lines.as_chunks::<64>().0);
        if !first.is_empty() {
            head.copy_from_slice(first);
        }
        // SAFETY: each load is of one whole chunk, and each store is to an aligned vector. The
        // fence orders the non-temporal stores before whatever publishes them.
        unsafe {
            let load = |line: &[u8; 64]| line.as_ptr().cast::<[__m256i; 2]>().read_unaligned();
            if stores == Stores::NonTemporal {
                for ([left, right], line) in pairs {
                    let line = load(line);
                    _mm256_stream_si256(left, line[0]);
                    _mm256_stream_si256(right, line[1]);
                }
                _mm_sfence();
            } else {
                for ([left, right], line) in pairs {
                    let line = load(line);
                    _mm256_store_si256(left, line[0]);
                    _mm256_store_si256(right, line[1]);
                    // Or the compiler turns the loop back into a call.
                    std::arch::asm!("", options(nostack, preserves_flags));
                }
            }
        }
        if !last.is_empty() {
            tail.copy_from_slice(last);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Stores;

    #[test]
    fn a_copy_writes_exactly_its_bytes_at_every_alignment() {
        let from: Vec<u8> = (0..400).map(|at| (at % 251 + 1) as u8).collect();
        for (start, len) in (0..70).flat_map(|start| (0..300).map(move |len| (start, len))) {
            let (mut to, mut expected) = ([0; 400], [0; 400]);
            let stores = [Stores::NonTemporal, Stores::Cached][len % 2];
            super::copy(&from[3..][..len], &mut to[start..][..len], stores);
            expected[start..][..len].copy_from_slice(&from[3..][..len]);
            assert_eq!(to, expected);
        }
    }
}
