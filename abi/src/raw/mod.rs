//! The `#[repr(C)]` tables that cross the boundary.
//!
//! No struct named for a version, and no struct that one refers to, ever changes. A minor version
//! appends one new struct after [`Descriptor`], [`Host`] or [`Upcalls`], and each side reads only
//! as far as the other's `size` reaches. Strings are UTF-8 and end in a NUL.

mod descriptor;
mod host;
mod module;
mod optional;
mod upcalls;

pub use descriptor::*;
pub use host::*;
pub use module::*;
pub use optional::*;
pub use upcalls::*;

use abi_stable::StableAbi;
use std::ffi::{CStr, c_char};

/// State that only its owner looks into: `void` in C.
#[repr(C)]
#[derive(StableAbi)]
pub struct Opaque {
    _private: [u8; 0],
}

/// Borrowed bytes. `data` may be null when `len` is 0.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct Bytes {
    /// The first byte.
    pub data: *const u8,
    /// The number of bytes.
    pub len: usize,
}

impl Bytes {
    /// Points at `bytes`, without borrowing them.
    #[inline]
    pub const fn of(bytes: &[u8]) -> Self {
        Self { data: bytes.as_ptr(), len: bytes.len() }
    }

    /// The bytes as a slice.
    ///
    /// # Safety
    /// They must stay readable and unchanged for `'a`.
    #[inline]
    pub unsafe fn as_slice<'a>(self) -> &'a [u8] {
        if self.len == 0 {
            return &[];
        }
        // SAFETY: the caller vouches for the bytes, and a null pointer has no length.
        unsafe { std::slice::from_raw_parts(self.data, self.len) }
    }
}

/// A string from the other side, where null is empty.
///
/// # Safety
/// `string` must be null or end in a NUL.
pub unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for the string.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

/// The room in a [`Reason`], with its NUL.
pub const REASON_LEN: usize = 512;

/// Why something cannot be done, in words that reach the user.
#[repr(C)]
#[derive(StableAbi)]
pub struct Reason {
    /// The text, up to a NUL.
    pub text: [c_char; REASON_LEN],
}

impl Default for Reason {
    fn default() -> Self {
        Self { text: [0; REASON_LEN] }
    }
}

impl Reason {
    /// Stores as much of `text` as fits.
    pub fn set(&mut self, text: &str) {
        let kept = text.bytes().take(REASON_LEN - 1).chain(std::iter::repeat(0));
        for (slot, byte) in self.text.iter_mut().zip(kept) {
            *slot = byte as c_char;
        }
    }

    /// The stored text.
    pub fn get(&self) -> String {
        let bytes: Vec<u8> = self.text.iter().map(|&c| c as u8).take_while(|&b| b != 0).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// Done. A frame so answered arrives with no further call to this module.
pub const STATUS_DONE: u32 = 0;
/// Accepted, in order. Exactly one completion upcall with the operation's token follows.
pub const STATUS_PENDING: u32 = 1;
/// Not accepted, and nothing has changed. The host tries again after `progress`. A connecting
/// endpoint may answer this, and a failed one does until the host disconnects it.
pub const STATUS_BUSY: u32 = 2;
/// Not possible, though the endpoint is healthy. The host takes another way or tells the user.
pub const STATUS_REFUSED: u32 = 3;
/// In a completion: the endpoint failed or was closed first.
pub const STATUS_ABORTED: u32 = 4;
/// In a tagged completion: cancelled, and no byte was or will be delivered.
pub const STATUS_CANCELLED: u32 = 5;
/// In a tagged completion: the message was longer than the buffer.
pub const STATUS_TRUNCATED: u32 = 6;
