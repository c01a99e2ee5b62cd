//! Starting UCX's operations, and hearing of their ends.

use super::{
    Code, Event, Link, Offer, Worker,
    worker::{MESSAGE_ID, Mailbox, Taker},
};
use std::{
    ffi::c_void,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr::NonNull,
};
use weft_sdk::{TagMatch, raw::Tagged};
use weft_ucx_sys as sys;

/// The end of a request.
#[derive(Clone, Copy)]
pub(crate) struct Ended {
    pub(crate) ticket: usize,
    pub(crate) code: Code,
    /// What a tagged receive matched.
    pub(crate) found: TagMatch,
}

/// What a request's callback gets. It must not move until the request has ended.
pub(crate) struct Ticket {
    mailbox: *const Mailbox,
    number: usize,
}

/// An operation that UCX is working on. Drop it before its worker.
pub(crate) struct Request(NonNull<c_void>);

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the request is ours. If it has not ended, UCX frees it when it does.
        unsafe { sys::ucp_request_free(self.0.as_ptr()) }
    }
}

pub(crate) enum Started {
    /// It is over, and no event follows.
    Over(Code),
    /// An [`Ended`] with its ticket's number follows, or is queued already.
    Pending(Request),
}

impl Started {
    /// UCX answers with null, a small negative status, or a request.
    #[inline]
    pub(super) fn of(answer: sys::ucs_status_ptr_t) -> Self {
        let status = answer.addr() as isize;
        match NonNull::new(answer).filter(|_| !(sys::UCS_ERR_LAST as isize..0).contains(&status)) {
            Some(request) => Self::Pending(Request(request)),
            None => Self::Over(Code(status as sys::ucs_status_t)),
        }
    }
}

/// # Safety
/// `ticket` must be the one that the request was started with.
#[inline(never)]
unsafe fn report(ticket: *mut c_void, status: sys::ucs_status_t, found: TagMatch) {
    // SAFETY: the ticket outlives its request, and the mailbox the worker.
    let (ticket, mailbox) = unsafe {
        let ticket = &*ticket.cast::<Ticket>();
        (ticket.number, &*ticket.mailbox)
    };
    mailbox.events.borrow_mut().push(Event::Ended(Ended { ticket, code: Code(status), found }));
}

unsafe extern "C" fn on_sent(
    _request: *mut c_void,
    status: sys::ucs_status_t,
    ticket: *mut c_void,
) {
    // SAFETY: UCX passes the request's own ticket.
    unsafe { report(ticket, status, TagMatch::default()) }
}

unsafe extern "C" fn on_fetched(
    _request: *mut c_void,
    status: sys::ucs_status_t,
    _len: usize,
    ticket: *mut c_void,
) {
    // SAFETY: UCX passes the request's own ticket.
    unsafe { report(ticket, status, TagMatch::default()) }
}

unsafe extern "C" fn on_received(
    _request: *mut c_void,
    status: sys::ucs_status_t,
    info: *const sys::ucp_tag_recv_info_t,
    ticket: *mut c_void,
) {
    // SAFETY: UCX passes the request's own ticket, and describes a message that it matched. The
    // mailbox holds a taker only while `progress_tagged` borrows one.
    unsafe {
        let found = || TagMatch { bits: (*info).sender_tag, len: (*info).length, claim: 0 };
        let Ticket { mailbox, number } = ticket.cast::<Ticket>().read();
        if status == sys::UCS_OK
            && let Some(taker) = (*mailbox).taker.get()
        {
            let taker = taker.cast::<Taker<'_>>().as_mut();
            match catch_unwind(AssertUnwindSafe(|| taker(number, &found()))) {
                Ok(true) => return,
                Ok(false) => {}
                Err(_) => return (*mailbox).panicked.set(true),
            }
        }
        let matched = status == sys::UCS_OK || status == sys::UCS_ERR_MESSAGE_TRUNCATED;
        report(ticket, status, if matched { found() } else { TagMatch::default() });
    }
}

impl Ticket {
    #[inline]
    fn parameters(&self, attributes: u32) -> sys::ucp_request_param_t {
        sys::ucp_request_param_t {
            op_attr_mask: sys::UCP_OP_ATTR_FIELD_CALLBACK
                | sys::UCP_OP_ATTR_FIELD_USER_DATA
                | attributes,
            user_data: std::ptr::from_ref(self).cast_mut().cast(),
            ..Default::default()
        }
    }
}

/// The unsafe functions here lend UCX their ticket and their memory until the request has ended.
impl Worker {
    pub(crate) fn ticket(&self, number: usize) -> Ticket {
        Ticket { mailbox: self.mailbox_pointer().cast(), number }
    }

    /// Sends an active message, whole or as an offer.
    #[inline]
    pub(crate) unsafe fn send_message(
        &mut self,
        link: &Link,
        label: &[u8],
        payload: &[u8],
        offer: bool,
        ticket: &Ticket,
    ) -> Started {
        let mut parameters = ticket.parameters(sys::UCP_OP_ATTR_FIELD_FLAGS);
        parameters.cb.send = Some(on_sent);
        parameters.flags =
            if offer { sys::UCP_AM_SEND_FLAG_RNDV } else { sys::UCP_AM_SEND_FLAG_EAGER };
        // SAFETY: the link is open, and the caller vouches for the rest.
        Started::of(unsafe {
            sys::ucp_am_send_nbx(
                link.endpoint.as_ptr(),
                MESSAGE_ID,
                label.as_ptr().cast(),
                label.len(),
                payload.as_ptr().cast(),
                payload.len(),
                &parameters,
            )
        })
    }

    /// Moves an offered payload to `destination`, which has room for it.
    pub(crate) unsafe fn fetch(
        &mut self,
        offer: Offer,
        destination: *mut u8,
        ticket: &Ticket,
    ) -> Started {
        let mut parameters = ticket.parameters(0);
        parameters.cb.recv_am = Some(on_fetched);
        // SAFETY: the offer is used once, and the caller vouches for the rest.
        Started::of(unsafe {
            sys::ucp_am_recv_data_nbx(
                self.raw,
                offer.descriptor.as_ptr(),
                destination.cast(),
                offer.len,
                &parameters,
            )
        })
    }

    pub(crate) fn decline(&mut self, offer: Offer) {
        // SAFETY: the offer is this worker's, and is used once.
        unsafe { sys::ucp_am_data_release(self.raw, offer.descriptor.as_ptr()) }
    }

    /// Sends a message if UCX can do so at once, with no request, and says whether it has.
    #[inline]
    pub(crate) unsafe fn try_send_tagged(&mut self, link: &Link, message: &Tagged) -> bool {
        const AT_ONCE: &sys::ucp_request_param_t = &sys::ucp_request_param_t {
            op_attr_mask: sys::UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL,
            // SAFETY: its fields are numbers and pointers that may be null.
            ..unsafe { std::mem::zeroed() }
        };
        let Tagged { bits, data, len, .. } = *message;
        // SAFETY: the link is open, and the caller vouches for the memory.
        unsafe { sys::ucp_tag_send_nbx(link.endpoint.as_ptr(), data.cast(), len, bits, AT_ONCE) }
            .is_null()
    }

    #[inline]
    pub(crate) unsafe fn send_tagged(
        &mut self,
        link: &Link,
        message: &Tagged,
        synchronous: bool,
        ticket: &Ticket,
    ) -> Started {
        let mut parameters = ticket.parameters(0);
        parameters.cb.send = Some(on_sent);
        let send = if synchronous { sys::ucp_tag_send_sync_nbx } else { sys::ucp_tag_send_nbx };
        // SAFETY: the link is open, and the caller vouches for the rest.
        Started::of(unsafe {
            send(
                link.endpoint.as_ptr(),
                message.data.cast(),
                message.len,
                message.bits,
                &parameters,
            )
        })
    }

    /// Posts a receive, or receives what `probe` gave as `claim`. Unless it cannot start, it
    /// ends with an event: older releases say in no other way what they matched.
    #[inline]
    pub(crate) unsafe fn receive_tagged(
        &mut self,
        message: &Tagged,
        claim: u64,
        ticket: &Ticket,
    ) -> Started {
        let mut parameters = ticket.parameters(sys::UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
        parameters.cb.recv = Some(on_received);
        let Tagged { bits, mask, data, len, .. } = *message;
        // SAFETY: the caller vouches for the claim and the memory.
        Started::of(unsafe {
            match claim {
                0 => sys::ucp_tag_recv_nbx(self.raw, data.cast(), len, bits, mask, &parameters),
                _ => sys::ucp_tag_msg_recv_nbx(
                    self.raw,
                    data.cast(),
                    len,
                    claim as sys::ucp_tag_message_h,
                    &parameters,
                ),
            }
        })
    }

    /// Takes the latest event, if it is the end of `ticket`.
    #[inline]
    pub(crate) fn just_ended(&mut self, ticket: usize) -> Option<Ended> {
        let events = self.mailbox.events.get_mut();
        match events
            .pop_if(|event| matches!(event, Event::Ended(ended) if ended.ticket == ticket))?
        {
            Event::Ended(ended) => Some(ended),
            Event::Broken(..) => None,
        }
    }

    pub(crate) fn probe(&mut self, bits: u64, mask: u64, claim: bool) -> Option<TagMatch> {
        let mut info = sys::ucp_tag_recv_info_t::default();
        // SAFETY: the worker is live, and `info` is writable.
        let message =
            unsafe { sys::ucp_tag_probe_nb(self.raw, bits, mask, claim.into(), &mut info) };
        let claim = if claim { message as u64 } else { 0 };
        (!message.is_null()).then_some(TagMatch { bits: info.sender_tag, len: info.length, claim })
    }

    /// Cancels a receive that is not matched yet, and leaves any other request alone.
    pub(crate) fn cancel(&mut self, request: &Request) {
        // SAFETY: the request has not been freed.
        unsafe { sys::ucp_request_cancel(self.raw, request.0.as_ptr()) }
    }
}
