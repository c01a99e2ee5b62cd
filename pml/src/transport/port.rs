//! The calls into a module that every message makes, kept at hand so that they need no look-up.

use super::Modules;
use crate::process::PeerId;
use weft_abi::raw::{self, Header, Opaque, Outgoing, TagMatch, Tagged};

type Send = unsafe extern "C" fn(*mut Opaque, u32, u32, *const Outgoing) -> u32;
type Reserve = unsafe extern "C" fn(*mut Opaque, u32, u32, usize) -> *mut u8;
type Commit = unsafe extern "C" fn(*mut Opaque, u32, u32, *const Header, usize, u64) -> u32;

/// What a module says to a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Done,
    /// It is accepted, and a completion with its token follows.
    Pending,
    Busy,
}

impl Answer {
    #[inline(always)]
    pub(crate) fn of(status: u32) -> Self {
        match status {
            raw::STATUS_DONE => Self::Done,
            raw::STATUS_BUSY => Self::Busy,
            _ => Self::Pending,
        }
    }
}

/// What follows a control frame.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Follows {
    Nothing = 0,
    /// Another frame or a flush, for which the module may hold this one.
    More = raw::SEND_MORE,
}

/// A module's `send`, which can be called with no look-up.
#[derive(Clone, Copy)]
pub(crate) struct Port {
    handle: *mut Opaque,
    send: Send,
}

// SAFETY: any thread may call a module, and `send` takes the one borrow that serialises the calls.
unsafe impl std::marker::Send for Port {}

impl Port {
    /// It is always busy.
    pub(crate) const CLOSED: Self = {
        extern "C" fn busy(_: *mut Opaque, _: u32, _: u32, _: *const Outgoing) -> u32 {
            raw::STATUS_BUSY
        }
        Self { handle: std::ptr::null_mut(), send: busy }
    };

    pub(super) fn new(handle: *mut Opaque, send: Send) -> Self {
        Self { handle, send }
    }

    /// Sends a control frame. Borrowing the modules shows that this is not inside an upcall.
    ///
    /// # Safety
    /// The port's module must be among the modules. The payload must stay readable until the
    /// answer or, if that is pending, the completion.
    #[inline(always)]
    pub(crate) unsafe fn send(
        &self,
        _: &mut Modules,
        peer: PeerId,
        follows: Follows,
        frame: &Outgoing,
    ) -> Answer {
        // SAFETY: the caller's.
        Answer::of(unsafe { self.call(peer.index(), follows as u32, frame) })
    }

    /// # Safety
    /// The module must be open and in no other call, and the payload as for `send`.
    #[inline(always)]
    pub(super) unsafe fn call(&self, peer: u32, flags: u32, frame: &Outgoing) -> u32 {
        // SAFETY: the caller's.
        unsafe { (self.send)(self.handle, peer, flags, frame) }
    }
}

/// A module's `reserve` and `commit`.
pub(super) struct InPlace {
    handle: *mut Opaque,
    reserve: Reserve,
    commit: Commit,
}

impl InPlace {
    pub(super) fn new(handle: *mut Opaque, reserve: Reserve, commit: Commit) -> Self {
        Self { handle, reserve, commit }
    }

    /// # Safety
    /// The module must be open, and in no other call.
    #[inline]
    pub(super) unsafe fn send_with(
        &self,
        peer: u32,
        flags: u32,
        header: &Header,
        len: usize,
        token: u64,
        fill: impl FnOnce(&mut [u8]),
    ) -> u32 {
        // SAFETY: the module lends `len` bytes from `reserve` until `commit`.
        unsafe {
            let room = (self.reserve)(self.handle, peer, flags, len);
            if room.is_null() {
                return raw::STATUS_BUSY;
            }
            fill(std::slice::from_raw_parts_mut(room, len));
            (self.commit)(self.handle, peer, flags, header, len, token)
        }
    }

    /// For a module with no `send`: a port that copies, and works while this stays where it is.
    pub(super) fn port(&self) -> Port {
        unsafe extern "C" fn copy(
            this: *mut Opaque,
            peer: u32,
            flags: u32,
            frame: *const Outgoing,
        ) -> u32 {
            // SAFETY: the handle is this port's, and the rest is as for a module's `send`.
            unsafe {
                let Outgoing { header, payload, token } = &*frame;
                let fill = |room: &mut [u8]| room.copy_from_slice(payload.as_slice());
                (*this.cast::<InPlace>()).send_with(peer, flags, header, payload.len, *token, fill)
            }
        }
        Port::new(std::ptr::from_ref(self).cast_mut().cast(), copy)
    }
}

type TaggedSend = unsafe extern "C" fn(*mut Opaque, u32, u32, *const Tagged) -> u32;
type TaggedReceive = unsafe extern "C" fn(*mut Opaque, *const Tagged, u64, *mut TagMatch) -> u32;

/// As a [`Port`], for a module that matches tags.
#[derive(Clone, Copy)]
pub(crate) struct TagPort {
    pub(super) handle: *mut Opaque,
    pub(super) send: TaggedSend,
    pub(super) receive: TaggedReceive,
}

// SAFETY: as for a port.
unsafe impl std::marker::Send for TagPort {}

impl TagPort {
    /// The same port, but always too busy to send.
    pub(crate) fn closed(self) -> Self {
        extern "C" fn busy(_: *mut Opaque, _: u32, _: u32, _: *const Tagged) -> u32 {
            raw::STATUS_BUSY
        }
        Self { send: busy, ..self }
    }

    /// # Safety
    /// The port's module must be among the modules, and the rest as for `Module::tagged_send`.
    #[inline(always)]
    pub(crate) unsafe fn send(
        &self,
        _: &mut Modules,
        peer: PeerId,
        flags: u32,
        message: &Tagged,
    ) -> u32 {
        // SAFETY: the caller's.
        unsafe { (self.send)(self.handle, peer.index(), flags, message) }
    }

    /// # Safety
    /// The port's module must be among the modules, and the rest as for `Module::tagged_receive`.
    #[inline(always)]
    pub(crate) unsafe fn receive(
        &self,
        _: &mut Modules,
        message: &Tagged,
        claim: u64,
        found: &mut TagMatch,
    ) -> u32 {
        // SAFETY: the caller's.
        unsafe { (self.receive)(self.handle, message, claim, found) }
    }
}
