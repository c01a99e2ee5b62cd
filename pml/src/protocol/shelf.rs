//! Pooled storage for frames that must outlive their upcall.

const INLINE: usize = 30;
pub(super) const SMALLEST_BLOCK: usize = 64;
/// Empty blocks beyond this many bytes go back to the allocator.
const SPARE_LIMIT: usize = 4 << 20;

pub(crate) enum Stored {
    Inline(u8, [u8; INLINE]),
    Block(Vec<u8>),
}

impl Stored {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Self::Block(bytes) => bytes,
        }
    }
}

/// Spare blocks, by the power of two that is their size.
#[derive(Default)]
pub(crate) struct Shelf {
    spare: [Vec<Vec<u8>>; 32],
    spare_bytes: usize,
}

impl Shelf {
    #[inline]
    pub(crate) fn store(&mut self, data: &[u8]) -> Stored {
        if data.len() <= INLINE {
            let mut bytes = [0; INLINE];
            // SAFETY: the array has room, as was just checked.
            unsafe { crate::buffer::copy(data, bytes.as_mut_ptr()) };
            return Stored::Inline(data.len() as u8, bytes);
        }
        let mut block = self.block(data.len());
        block.extend_from_slice(data);
        Stored::Block(block)
    }

    /// An empty block with room for `len` bytes.
    pub(crate) fn block(&mut self, len: usize) -> Vec<u8> {
        let size = len.max(SMALLEST_BLOCK).next_power_of_two();
        let spare = self.spare.get_mut(size.ilog2() as usize).and_then(Vec::pop);
        spare.inspect(|_| self.spare_bytes -= size).unwrap_or_else(|| Vec::with_capacity(size))
    }

    #[inline]
    pub(crate) fn recycle(&mut self, stored: Stored) {
        if let Stored::Block(mut block) = stored
            && self.spare_bytes + block.capacity() <= SPARE_LIMIT
        {
            block.clear();
            let class = block.capacity().ilog2();
            self.spare_bytes += 1 << class;
            self.spare[class as usize].push(block);
        }
    }
}
