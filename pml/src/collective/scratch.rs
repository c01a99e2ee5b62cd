//! Working memory for collectives. It is kept between calls, because faulting in fresh pages
//! costs more than the copy that fills them.

use std::{
    alloc::{self, Layout},
    ptr::NonNull,
    sync::{Mutex, PoisonError},
};

use crate::Result;

/// Enough for any element, and for the widest vector loads.
pub(super) const ALIGNMENT: usize = 64;

const KEPT_BLOCKS: usize = 16;
const KEPT_BYTES: usize = 256 << 20;

/// Oldest first.
static IDLE: Mutex<Vec<Block>> = Mutex::new(Vec::new());

struct Block {
    data: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a block owns its memory.
unsafe impl Send for Block {}
// SAFETY: a shared block gives only its address.
unsafe impl Sync for Block {}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.data.as_ptr(), self.layout) }
    }
}

/// Uninitialised memory, on loan until it is dropped.
pub(super) struct Scratch(Option<Block>);

impl Scratch {
    pub(super) fn new(len: usize) -> Result<Self> {
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        let fits = |block: &Block| block.layout.size() >= len && block.layout.size() / 4 <= len;
        if let Some(index) = idle.iter().rposition(fits) {
            return Ok(Self(Some(idle.remove(index))));
        }
        drop(idle);
        let block = Layout::from_size_align(len.max(1), ALIGNMENT).ok().and_then(|layout| {
            // SAFETY: the layout is not empty.
            Some(Block { data: NonNull::new(unsafe { alloc::alloc(layout) })?, layout })
        });
        match block {
            Some(_) => Ok(Self(block)),
            None => Err(crate::exhaustion::no_memory(len)),
        }
    }

    pub(super) fn data(&self) -> *mut u8 {
        self.0.as_ref().map_or(std::ptr::null_mut(), |block| block.data.as_ptr())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        idle.extend(self.0.take().filter(|block| block.layout.size() <= KEPT_BYTES));
        let bytes = |idle: &[Block]| idle.iter().map(|block| block.layout.size()).sum::<usize>();
        while idle.len() > KEPT_BLOCKS || bytes(&idle) > KEPT_BYTES {
            idle.remove(0);
        }
    }
}
