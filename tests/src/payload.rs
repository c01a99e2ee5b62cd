//! Message contents in which a lost, shifted, stale or foreign byte shows.

/// `len` bytes that follow from `seed`. A shorter payload is a prefix of a longer one.
pub fn payload(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len.next_multiple_of(8)];
    for (index, chunk) in bytes.chunks_exact_mut(8).enumerate() {
        chunk.copy_from_slice(&word(seed, index));
    }
    bytes.truncate(len);
    bytes
}

/// Asserts that `bytes` are `payload(seed, bytes.len())`.
#[track_caller]
pub fn assert_payload(seed: u64, bytes: &[u8]) {
    let (words, tail) = bytes.as_chunks::<8>();
    let wrong = words.iter().enumerate().position(|(index, found)| *found != word(seed, index));
    let wrong = wrong.or((!word(seed, words.len()).starts_with(tail)).then_some(words.len()));
    if let Some(index) = wrong {
        panic!("payload {seed} of {} bytes is wrong from about byte {}", bytes.len(), index * 8);
    }
}

#[inline(always)]
fn word(seed: u64, index: usize) -> [u8; 8] {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = (seed.wrapping_mul(ODD) ^ index as u64).wrapping_add(1).wrapping_mul(ODD);
    (mixed ^ (mixed >> 29)).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_changed_byte_is_noticed() {
        assert_payload(3, &payload(3, 21));
        for index in 0..21 {
            let mut bytes = payload(3, 21);
            bytes[index] ^= 1;
            assert!(std::panic::catch_unwind(|| assert_payload(3, &bytes)).is_err());
        }
    }
}
