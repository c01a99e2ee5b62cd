//! A request's memory, in which a stray write shows.

use super::Style;
use crate::payload;
use std::sync::LazyLock;
use weft_pml::{Datatype, raw};

/// What fills a receive's buffer, its gaps and the bytes after it.
const BLANK: u8 = 0xa5;
const GUARD_LEN: usize = 16;

static EVERY_OTHER_BYTE: LazyLock<Datatype> =
    LazyLock::new(|| Datatype::of::<u8>().resized(0, 2).expect("the type is valid"));

pub(super) struct Memory {
    bytes: Vec<u8>,
    len: usize,
    stride: usize,
}

impl Memory {
    pub(super) fn blank(len: usize, style: Style) -> Self {
        let stride = if style.strided { 2 } else { 1 };
        Self { bytes: vec![BLANK; len * stride + GUARD_LEN], len, stride }
    }

    /// With the first `filled` bytes of message number `message`.
    pub(super) fn with(mut self, message: usize, filled: usize) -> Self {
        let data = payload(message as u64, filled);
        if self.stride == 1 {
            self.bytes[..filled].copy_from_slice(&data);
        } else {
            self.bytes.iter_mut().step_by(self.stride).zip(data).for_each(|(to, byte)| *to = byte);
        }
        self
    }

    /// Whether it holds that much of that message, and is blank elsewhere.
    pub(super) fn holds(&self, message: usize, filled: usize) -> bool {
        let blank = Self { bytes: vec![BLANK; self.bytes.len()], ..*self };
        self.bytes == blank.with(message, filled).bytes
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Overwrites it, as a program may once the buffer is its own again.
    pub(super) fn scribble(&mut self) {
        self.bytes.fill(!BLANK);
    }

    /// Makes the buffer, on any thread, for as long as this value lives.
    pub(super) fn lend(&mut self) -> impl Fn() -> raw::Buffer<'static> + Send + use<> {
        let (address, len, stride) = (self.bytes.as_mut_ptr() as usize, self.len, self.stride);
        move || match stride {
            1 => raw::Buffer::bytes(address as *mut u8, len),
            _ => raw::Buffer::typed(address as *mut u8, len, &EVERY_OTHER_BYTE),
        }
    }
}
