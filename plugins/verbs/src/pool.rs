//! Registered buffers of one size, and the ids that work requests carry.

use crate::card::{Device, Mapping, Registration, Span};
use std::{io, sync::Arc};
use weft_sdk::raw::ACCESS_LOCAL;

/// What a work request is for. An error completion says nothing else about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// To receive a frame in this buffer.
    Receive(u32),
    /// A frame or a probe for this peer.
    Send(u32),
    /// A read or a write between the host's memory and this peer.
    Transfer(u32),
    /// To receive a datagram in this buffer.
    DatagramIn(u32),
    /// To send a datagram from this buffer.
    DatagramOut(u32),
}

impl Purpose {
    #[inline]
    pub(crate) fn id(self) -> u64 {
        let (kind, index) = match self {
            Self::Receive(buffer) => (0, buffer),
            Self::Send(peer) => (1, peer),
            Self::DatagramIn(buffer) => (2, buffer),
            Self::DatagramOut(buffer) => (3, buffer),
            Self::Transfer(peer) => (4, peer),
        };
        kind << 32 | u64::from(index)
    }

    #[inline]
    pub(crate) fn of(id: u64) -> Self {
        match id >> 32 {
            0 => Self::Receive(id as u32),
            1 => Self::Send(id as u32),
            2 => Self::DatagramIn(id as u32),
            3 => Self::DatagramOut(id as u32),
            _ => Self::Transfer(id as u32),
        }
    }
}

/// Drop the queues that it was posted to first.
pub(crate) struct Pool {
    registration: Registration,
    mapping: Mapping,
    pub(crate) buffer_size: usize,
    count: usize,
}

impl Pool {
    pub(crate) fn new(device: &Arc<Device>, count: usize, buffer_size: usize) -> io::Result<Self> {
        let mapping = Mapping::new(count * buffer_size)?;
        mapping.keep_from_children()?;
        // SAFETY: the pool owns the mapping, and drops it after the registration.
        let registration = unsafe { Registration::new(device, mapping.memory(), ACCESS_LOCAL) }?;
        Ok(Self { registration, mapping, buffer_size, count })
    }

    #[inline]
    fn start(&self, buffer: u32, len: usize) -> *mut u8 {
        assert!((buffer as usize) < self.count && len <= self.buffer_size);
        self.mapping.memory().cast::<u8>().as_ptr().wrapping_add(buffer as usize * self.buffer_size)
    }

    /// The first `len` bytes of a buffer, for the card.
    #[inline]
    pub(crate) fn span(&self, buffer: u32, len: usize) -> Span {
        Span {
            addr: self.start(buffer, len) as u64,
            length: len as u32,
            lkey: self.registration.local_key,
        }
    }

    /// The first `len` bytes of a buffer that the card is not writing.
    #[inline]
    pub(crate) fn bytes(&self, buffer: u32, len: usize) -> &[u8] {
        // SAFETY: the range is inside the mapping. Whoever posts a buffer vouches that it is
        // left alone until it completes.
        unsafe { std::slice::from_raw_parts(self.start(buffer, len), len) }
    }

    /// The first `len` bytes of a buffer that is not posted.
    #[inline]
    pub(crate) fn bytes_mut(&mut self, buffer: u32, len: usize) -> &mut [u8] {
        // SAFETY: as in `bytes`, and the pool is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start(buffer, len), len) }
    }
}
