//! Pooled storage for frames that must outlive their upcall, such as unexpected messages.

use crate::channel::SMALLEST_BLOCK;

const INLINE: usize = 30;
/// Empty blocks beyond this many bytes go back to the allocator.
const SPARE_LIMIT: usize = 4 << 20;

pub(super) enum Stored {
    Inline(u8, [u8; INLINE]),
    Block(Vec<u8>),
}

impl Stored {
    pub(super) const EMPTY: Self = Self::Inline(0, [0; INLINE]);

    #[inline(always)]
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Self::Block(bytes) => bytes,
        }
    }
}

/// Spare blocks, by the power of two that is their size.
#[derive(Default)]
pub(super) struct BufferPool {
    spare: [Vec<Vec<u8>>; 32],
    spare_bytes: usize,
}

impl BufferPool {
    pub(super) fn store(&mut self, data: &[u8]) -> Stored {
        let mut stored = Stored::EMPTY;
        self.store_in(&mut stored, data);
        stored
    }

    /// Stores `data` where it is to stay, which spares reading bytes that were only just written.
    #[inline(always)]
    pub(super) fn store_in(&mut self, place: &mut Stored, data: &[u8]) {
        match place {
            Stored::Inline(len, bytes) if data.len() <= INLINE => {
                *len = data.len() as u8;
                // SAFETY: the array has room, as was just checked.
                unsafe { crate::buffer::copy(data.as_ptr(), bytes.as_mut_ptr(), data.len()) };
            }
            _ => *place = self.store_in_block(data),
        }
    }

    #[inline(never)]
    fn store_in_block(&mut self, data: &[u8]) -> Stored {
        let mut block = self.block(data.len());
        block.extend_from_slice(data);
        Stored::Block(block)
    }

    /// An empty block with room for `len` bytes.
    pub(super) fn block(&mut self, len: usize) -> Vec<u8> {
        let size = len.max(SMALLEST_BLOCK).next_power_of_two();
        let spare = self.spare.get_mut(size.ilog2() as usize).and_then(Vec::pop);
        spare.inspect(|_| self.spare_bytes -= size).unwrap_or_else(|| Vec::with_capacity(size))
    }

    #[inline(always)]
    pub(super) fn recycle(&mut self, stored: Stored) {
        if let Stored::Block(block) = stored {
            self.recycle_block(block);
        }
    }

    #[inline(never)]
    pub(super) fn recycle_block(&mut self, mut block: Vec<u8>) {
        if self.spare_bytes + block.capacity() <= SPARE_LIMIT {
            block.clear();
            let class = block.capacity().ilog2();
            self.spare_bytes += 1 << class;
            self.spare[class as usize].push(block);
        }
    }
}
