//! Starting operations, and hearing of their ends.

use super::{Code, Nic};
use std::{cell::UnsafeCell, ffi::c_void, mem::MaybeUninit};
use weft_ofi_sys as sys;

const ANYONE: sys::fi_addr_t = u64::MAX;
/// The most completions taken at once.
const BATCH: usize = 16;

/// A peer's entry in the address vector.
#[derive(Clone, Copy)]
pub(crate) struct Target(pub(super) sys::fi_addr_t);

/// Memory of this process, with its registration's descriptor or null.
#[derive(Clone, Copy)]
pub(crate) struct Local {
    pub(crate) data: *mut u8,
    pub(crate) len: usize,
    pub(crate) descriptor: *mut c_void,
}

/// Memory of a peer.
#[derive(Clone, Copy)]
pub(crate) struct Remote {
    pub(crate) address: u64,
    pub(crate) key: u64,
}

/// What an operation lends the provider, and gets back in its completion.
#[repr(C)]
pub(crate) struct Context {
    scratch: UnsafeCell<sys::fi_context2>,
    number: usize,
}

impl Context {
    pub(crate) fn new(number: usize) -> Self {
        Self { scratch: UnsafeCell::default(), number }
    }

    #[inline]
    fn raw(&self) -> *mut c_void {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Completion {
    /// That of its context.
    pub(crate) number: usize,
    /// For a receive, the length of the message.
    pub(crate) outcome: Result<usize, Code>,
}

/// Room for the completions of one poll.
pub(crate) type Room = [MaybeUninit<sys::fi_cq_tagged_entry>; BATCH];

/// Each function that takes a context lends the provider that, and its memory, until the
/// completion. With a tag, a message is a tagged one.
impl Nic {
    pub(crate) const ROOM: Room = [MaybeUninit::uninit(); BATCH];

    /// Sends a message below `inject_below`, with no completion.
    #[inline(always)]
    pub(crate) fn inject(
        &mut self,
        to: Target,
        tag: Option<u64>,
        bytes: &[u8],
    ) -> Result<(), Code> {
        let (it, data, len) = (self.open_endpoint()?, bytes.as_ptr().cast(), bytes.len());
        // SAFETY: the endpoint is open, its provider fills its tables, and the bytes are copied.
        Code::check(unsafe {
            match tag {
                None => (*(*it).msg).inject.unwrap_unchecked()(it, data, len, to.0),
                Some(tag) => (*(*it).tagged).inject.unwrap_unchecked()(it, data, len, to.0, tag),
            }
        })
    }

    #[inline]
    pub(crate) unsafe fn send(
        &mut self,
        to: Target,
        tag: Option<u64>,
        from: Local,
        context: &Context,
    ) -> Result<(), Code> {
        let (it, Local { data, len, descriptor }) = (self.open_endpoint()?, from);
        // SAFETY: the endpoint is open, and the caller vouches for the rest.
        Code::check(unsafe {
            match tag {
                None => (*(*it).msg).send.unwrap_unchecked()(
                    it,
                    data.cast(),
                    len,
                    descriptor,
                    to.0,
                    context.raw(),
                ),
                Some(tag) => (*(*it).tagged).send.unwrap_unchecked()(
                    it,
                    data.cast(),
                    len,
                    descriptor,
                    to.0,
                    tag,
                    context.raw(),
                ),
            }
        })
    }

    /// A tagged receive has the bits to match, and the mask of those that count.
    #[inline(always)]
    pub(crate) unsafe fn receive(
        &mut self,
        pattern: Option<(u64, u64)>,
        into: Local,
        context: &Context,
    ) -> Result<(), Code> {
        let (it, Local { data, len, descriptor }) = (self.open_endpoint()?, into);
        // SAFETY: the endpoint is open, and the caller vouches for the rest.
        Code::check(unsafe {
            match pattern {
                None => (*(*it).msg).recv.unwrap_unchecked()(
                    it,
                    data.cast(),
                    len,
                    descriptor,
                    ANYONE,
                    context.raw(),
                ),
                Some((bits, mask)) => (*(*it).tagged).recv.unwrap_unchecked()(
                    it,
                    data.cast(),
                    len,
                    descriptor,
                    ANYONE,
                    bits & mask,
                    !mask,
                    context.raw(),
                ),
            }
        })
    }

    pub(crate) unsafe fn read(
        &mut self,
        peer: Target,
        from: Remote,
        into: Local,
        context: &Context,
    ) -> Result<(), Code> {
        let (it, Local { data, len, descriptor }) = (self.open_endpoint()?, into);
        // SAFETY: the endpoint is open, and the caller vouches for the rest.
        Code::check(unsafe {
            (*(*it).rma).read.unwrap_unchecked()(
                it,
                data.cast(),
                len,
                descriptor,
                peer.0,
                from.address,
                from.key,
                context.raw(),
            )
        })
    }

    /// Cancels a receive that is not matched yet. Its completion says whether it was.
    pub(crate) fn cancel(&mut self, context: &Context) {
        if let Ok(it) = self.open_endpoint() {
            // SAFETY: the endpoint is open, and the context is only compared.
            unsafe { (*(*it).ops).cancel.unwrap_unchecked()(it.cast(), context.raw()) };
        }
    }

    /// Lets the provider work, and gives some completions.
    #[inline(always)]
    pub(crate) fn poll<'a>(
        &mut self,
        room: &'a mut Room,
    ) -> impl Iterator<Item = Completion> + use<'a> {
        // SAFETY: the queue is open, and has this format.
        let count = unsafe {
            (*(*self.queue.0).ops).read.unwrap_unchecked()(
                self.queue.0,
                room.as_mut_ptr().cast(),
                BATCH,
            )
        };
        let error =
            if count == -(sys::FI_EAVAIL as isize) { self.take_error(&mut room[0]) } else { None };
        let filled = if error.is_some() { 1 } else { count.max(0) as usize };
        room[..filled].iter().map(move |entry| {
            // SAFETY: the entry has been filled, and its context is lent until now.
            let (entry, context) = unsafe {
                (entry.assume_init_ref(), &*entry.assume_init_ref().op_context.cast::<Context>())
            };
            Completion { number: context.number, outcome: error.map_or(Ok(entry.len), Err) }
        })
    }

    /// An error that names no operation.
    pub(crate) fn take_stray_error(&mut self) -> Option<Code> {
        let (events, mut error) = (self.events.0, sys::fi_eq_err_entry::default());
        // SAFETY: the queue is open unless it is null, and writes one entry.
        let read = |error: &mut _| unsafe {
            (*(*events).ops).readerr.unwrap_unchecked()(events, error, 0)
        };
        while !events.is_null() && read(&mut error) > 0 {
            self.lost_message.get_or_insert(Code(error.err.abs()));
            error = sys::fi_eq_err_entry::default();
        }
        self.lost_message.take()
    }

    #[cold]
    fn take_error(&mut self, entry: &mut MaybeUninit<sys::fi_cq_tagged_entry>) -> Option<Code> {
        let mut error = sys::fi_cq_err_entry::default();
        // SAFETY: the queue is open, and writes the entry of the interface that we asked for.
        let count = unsafe {
            (*(*self.queue.0).ops).readerr.unwrap_unchecked()(self.queue.0, &mut error, 0)
        };
        entry.write(sys::fi_cq_tagged_entry { op_context: error.op_context, ..Default::default() });
        let code = (count == 1).then_some(Code(error.err.abs()));
        if error.op_context.is_null() {
            self.lost_message = self.lost_message.or(code);
            return None;
        }
        code
    }
}
