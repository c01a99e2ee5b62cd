//! Buffered sends: a copy in the attached buffer is sent in the standard way.

use super::Addressed;
use crate::{
    Error, ErrorKind, Mode, Result, Status,
    buffer::Buffer,
    engine::{Core, Engine},
    request::{State, flag},
};
use std::{collections::BTreeMap, ops::Range};

/// The attached buffer. Its books are kept outside it, so a message takes only its own length.
pub(crate) struct Attached {
    data: *mut u8,
    len: usize,
    /// The free runs, none of which touch: start to end.
    free: BTreeMap<usize, usize>,
    blocks: usize,
    /// Requests that are held until it has drained.
    pub(crate) flushes: Vec<u32>,
    /// The memory, if Weft owns it.
    owned: Option<Vec<u8>>,
}

// SAFETY: the memory is lent until it is detached, and only touched under the engine's lock.
unsafe impl Send for Attached {}

impl Attached {
    /// `len` bytes at `data`, which stay valid until they are detached.
    pub(crate) fn lent(data: *mut u8, len: usize) -> Self {
        Self {
            data,
            len,
            free: BTreeMap::from([(0, len)]),
            blocks: 0,
            flushes: Vec::new(),
            owned: None,
        }
    }

    pub(crate) fn owned(len: usize) -> Result<Self> {
        let mut memory = Vec::new();
        memory.try_reserve_exact(len).map_err(|_| crate::exhaustion::no_memory(len))?;
        memory.resize(len, 0);
        let data = memory.as_mut_ptr();
        Ok(Self { owned: Some(memory), ..Self::lent(data, len) })
    }

    /// The memory, unless Weft owns it.
    pub(crate) fn into_lent(self) -> (*mut u8, usize) {
        (if self.owned.is_some() { std::ptr::null_mut() } else { self.data }, self.len)
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.blocks == 0
    }

    fn take(&mut self, len: usize) -> Option<Range<usize>> {
        if len == 0 {
            self.blocks += 1;
            return Some(0..0);
        }
        let (&start, &end) = self.free.iter().find(|&(start, end)| end - start >= len)?;
        self.free.remove(&start);
        if start + len < end {
            self.free.insert(start + len, end);
        }
        self.blocks += 1;
        Some(start..start + len)
    }

    fn give_back(&mut self, block: Range<usize>) {
        self.blocks -= 1;
        if block.is_empty() {
            return;
        }
        let end = self.free.remove(&block.end).unwrap_or(block.end);
        match self.free.range_mut(..block.start).next_back() {
            Some((_, before)) if *before == block.start => *before = end,
            _ => _ = self.free.insert(block.start, end),
        }
    }
}

impl Core {
    pub(crate) fn release_block(&mut self, block: Range<usize>) {
        if let Some(attached) = &mut self.attached {
            attached.give_back(block);
            let flushes = if attached.is_drained() {
                std::mem::take(&mut attached.flushes)
            } else {
                Vec::new()
            };
            flushes.into_iter().for_each(|slot| self.release_hold(slot));
        }
        self.wake_listeners();
    }
}

impl Engine {
    pub(super) fn start_buffered_send(&mut self, to: Addressed, buffer: Buffer<'_>) -> Result<u32> {
        let (block, data) = self.take_block(buffer.len).or_else(|_| {
            // Some of the copies may have left since the last look.
            self.poll_thoroughly();
            self.take_block(buffer.len)
        })?;
        let copy = Buffer::bytes(data, buffer.len);
        // SAFETY: the caller lends the source, and the block is ours alone and that long.
        unsafe { copy.copy_from(&buffer, buffer.len) };
        let started =
            self.core.requests.create_bare(State::Complete, flag::SEND).and_then(|proxy| {
                let inner = self
                    .start_send(to, copy, Mode::Standard, false)
                    .inspect_err(|_| self.core.reclaim(proxy))?;
                Ok((proxy, inner))
            });
        let core = &mut self.core;
        let (proxy, inner) = started.inspect_err(|_| core.release_block(block.clone()))?;
        core.link(proxy, inner);
        if core.requests[inner].state == State::Complete {
            core.release_block(block);
            core.mirror(proxy, inner);
        } else {
            core.requests.extras(inner).block = Some(block);
            core.requests[proxy].adopt(&Status::of(to.envelope, buffer.len, buffer.len));
        }
        Ok(proxy)
    }

    fn take_block(&mut self, len: usize) -> Result<(Range<usize>, *mut u8)> {
        let Some(attached) = &mut self.core.attached else {
            return Err(Error::new(ErrorKind::Buffer, "a buffered send needs an attached buffer"));
        };
        let Some(block) = attached.take(len) else {
            let (size, blocks) = (attached.len, attached.blocks);
            let message = format_args!(
                "the attached buffer of {size} bytes holds {blocks} messages, and has no room for {len} bytes more"
            );
            return Err(Error::new(ErrorKind::Buffer, message));
        };
        Ok((block.clone(), attached.data.wrapping_add(block.start)))
    }
}
