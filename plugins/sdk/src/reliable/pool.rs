//! Spare buffers, so that a link in use allocates nothing and an idle one holds nothing.

/// The buffers that a module's links share.
pub struct Pool {
    pub(super) packets: Spares,
    pub(super) frames: Spares,
}

impl Default for Pool {
    fn default() -> Self {
        Self { packets: Spares::new(2048), frames: Spares::new(16) }
    }
}

pub(super) struct Spares(Vec<Vec<u8>>);

impl Spares {
    fn new(most: usize) -> Self {
        Self(Vec::with_capacity(most))
    }

    /// An empty buffer with room for `len` bytes.
    #[inline]
    pub(super) fn take(&mut self, len: usize) -> Vec<u8> {
        let mut buffer = self.0.pop().unwrap_or_default();
        buffer.reserve_exact(len);
        buffer
    }

    #[inline]
    pub(super) fn give(&mut self, mut buffer: Vec<u8>) {
        if self.0.len() < self.0.capacity() {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}
