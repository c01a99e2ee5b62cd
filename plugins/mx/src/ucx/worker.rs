//! A UCX worker with its context and its endpoints.

use super::{Code, Ended};
use std::{
    cell::{Cell, RefCell},
    ffi::{CString, c_void},
    os::fd::BorrowedFd,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr::{NonNull, null, null_mut},
    rc::Rc,
};
use weft_sdk::{TagMatch, raw::Bytes};
use weft_ucx_sys as sys;

/// The one active message that we use.
pub(super) const MESSAGE_ID: u32 = 0;

/// What UCX reports from inside any of its calls.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    Ended(Ended),
    /// The link with this [`Link::id`] has failed.
    Broken(usize, Code),
}

/// A payload that waits at its sender. Give it to `fetch` or `decline`.
pub(crate) struct Offer {
    pub(super) descriptor: NonNull<c_void>,
    pub(crate) len: usize,
}

/// The payload of an active message.
pub(crate) enum Arrival<'a> {
    Here(&'a [u8]),
    Offered(Offer),
}

type Receiver<'a> = &'a mut dyn FnMut(&[u8], Arrival<'_>);

/// Given the ticket of a tagged receive that has succeeded, says whether it has dealt with it.
pub(super) type Taker<'a> = &'a mut dyn FnMut(usize, &TagMatch) -> bool;

/// What the callbacks reach. It never moves.
#[derive(Default)]
pub(super) struct Mailbox {
    pub(super) events: RefCell<Vec<Event>>,
    /// A [`Receiver`], while `progress` runs.
    receiver: Cell<Option<NonNull<c_void>>>,
    /// A [`Taker`], while `progress_tagged` runs.
    pub(super) taker: Cell<Option<NonNull<c_void>>>,
    pub(super) panicked: Cell<bool>,
}

/// A UCX endpoint. Give it to `close`.
pub(crate) struct Link {
    pub(super) endpoint: NonNull<sys::ucp_ep>,
    reports_failures: bool,
}

impl Link {
    pub(crate) fn id(&self) -> usize {
        self.endpoint.addr().get()
    }

    /// The transports and devices that UCX chose, such as `sysv/memory cma/memory`.
    pub(crate) fn paths(&self) -> String {
        let (mut text, mut len) = (null_mut(), 0);
        // SAFETY: closing the stream leaves `len` bytes at `text`, which we then own.
        let report = unsafe {
            let stream = libc::open_memstream(&mut text, &mut len);
            if stream.is_null() {
                return String::new();
            }
            sys::ucp_ep_print_info(self.endpoint.as_ptr(), stream.cast());
            libc::fclose(stream);
            let report =
                String::from_utf8_lossy(Bytes { data: text.cast(), len }.as_slice()).into_owned();
            libc::free(text.cast());
            report
        };
        // A lane's line reads "#  lane[0]:  1:sysv/memory.0 md[1] -> ...".
        let mut paths: Vec<_> = report
            .lines()
            .filter_map(|line| {
                line.split_once("lane[")?.1.split_whitespace().nth(1)?.split_once(':')
            })
            .map(|(_, path)| path.rsplit_once('.').map_or(path, |(path, _)| path))
            .collect();
        paths.dedup();
        paths.join(" ")
    }
}

/// One of UCX's settings, named as its variable is without `UCX_`.
pub(crate) struct Setting {
    pub(crate) name: &'static str,
    pub(crate) value: String,
    /// A release or a choice of transports that does not know it does without.
    pub(crate) optional: bool,
}

struct Context(NonNull<sys::ucp_context>);

impl Context {
    fn new(settings: &[Setting], ranks: u32) -> Result<Self, String> {
        let parameters = sys::ucp_params_t {
            field_mask: (sys::UCP_PARAM_FIELD_FEATURES | sys::UCP_PARAM_FIELD_ESTIMATED_NUM_EPS)
                .into(),
            features: (sys::UCP_FEATURE_TAG | sys::UCP_FEATURE_AM | sys::UCP_FEATURE_WAKEUP).into(),
            estimated_num_eps: ranks as usize,
            ..Default::default()
        };
        let (mut config, mut context) = (null_mut(), null_mut());
        // SAFETY: the configuration is released after its last use, and UCX copies the strings.
        unsafe {
            Code::check(
                sys::ucp_config_read(null(), null(), &mut config),
                "reading the UCX_ variables",
            )?;
            let made = settings
                .iter()
                .try_for_each(|Setting { name, value, optional }| {
                    let [c_name, c_value] =
                        [*name, value].map(|text| CString::new(text).unwrap_or_default());
                    let status = sys::ucp_config_modify(config, c_name.as_ptr(), c_value.as_ptr());
                    let status = if *optional { sys::UCS_OK } else { status };
                    Code::check(status, &format!("setting UCX's {name} to {value:?}"))
                })
                .and_then(|()| {
                    let status = sys::ucp_init_version(
                        sys::UCP_API_MAJOR,
                        sys::UCP_API_MINOR,
                        &parameters,
                        config,
                        &mut context,
                    );
                    Code::check(status, "ucp_init")
                });
            sys::ucp_config_release(config);
            made.map(|()| Self(NonNull::new_unchecked(context)))
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: its workers have been destroyed.
        unsafe { sys::ucp_cleanup(self.0.as_ptr()) }
    }
}

/// Once it is dropped, UCX touches none of the memory that was given to it.
pub(crate) struct Worker {
    pub(super) raw: sys::ucp_worker_h,
    pub(super) mailbox: Box<Mailbox>,
    context: Rc<Context>,
}

unsafe extern "C" fn on_message(
    mailbox: *mut c_void,
    label: *const c_void,
    label_len: usize,
    data: *mut c_void,
    len: usize,
    details: *const sys::ucp_am_recv_param_t,
) -> sys::ucs_status_t {
    // SAFETY: the mailbox outlives the worker, and holds a receiver only while `progress`
    // borrows one. UCX lends the label and the data for this call.
    unsafe {
        let mailbox = &*mailbox.cast::<Mailbox>();
        let Some(receiver) = mailbox.receiver.get() else { return sys::UCS_OK };
        let offered = (*details).recv_attr & u64::from(sys::UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;
        let (arrival, answer) = match NonNull::new(data).filter(|_| offered) {
            Some(descriptor) => (Arrival::Offered(Offer { descriptor, len }), sys::UCS_INPROGRESS),
            None => (Arrival::Here(Bytes { data: data.cast(), len }.as_slice()), sys::UCS_OK),
        };
        let label = Bytes { data: label.cast(), len: label_len }.as_slice();
        let receiver = receiver.cast::<Receiver<'_>>().as_mut();
        if catch_unwind(AssertUnwindSafe(|| receiver(label, arrival))).is_err() {
            mailbox.panicked.set(true);
        }
        answer
    }
}

unsafe extern "C" fn on_failure(
    mailbox: *mut c_void,
    endpoint: sys::ucp_ep_h,
    status: sys::ucs_status_t,
) {
    // SAFETY: the mailbox outlives the worker, and UCX calls back on the calling thread.
    let mailbox = unsafe { &*mailbox.cast::<Mailbox>() };
    mailbox.events.borrow_mut().push(Event::Broken(endpoint.addr(), Code(status)));
}

impl Worker {
    pub(crate) fn new(settings: &[Setting], ranks: u32) -> Result<Self, String> {
        Self::within(Rc::new(Context::new(settings, ranks)?))
    }

    /// Another worker with the same settings, and with queues and an address of its own.
    pub(crate) fn sibling(&self) -> Result<Self, String> {
        Self::within(self.context.clone())
    }

    fn within(context: Rc<Context>) -> Result<Self, String> {
        let parameters = sys::ucp_worker_params_t {
            field_mask: sys::UCP_WORKER_PARAM_FIELD_THREAD_MODE.into(),
            thread_mode: sys::UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        let mut raw = null_mut();
        // SAFETY: the context is live.
        let status = unsafe { sys::ucp_worker_create(context.0.as_ptr(), &parameters, &mut raw) };
        Code::check(status, "ucp_worker_create")?;
        let worker = Self { raw, mailbox: Box::default(), context };
        let handler = sys::ucp_am_handler_param_t {
            field_mask: (sys::UCP_AM_HANDLER_PARAM_FIELD_ID
                | sys::UCP_AM_HANDLER_PARAM_FIELD_FLAGS
                | sys::UCP_AM_HANDLER_PARAM_FIELD_CB
                | sys::UCP_AM_HANDLER_PARAM_FIELD_ARG)
                .into(),
            id: MESSAGE_ID,
            flags: sys::UCP_AM_FLAG_WHOLE_MSG,
            cb: Some(on_message),
            arg: worker.mailbox_pointer(),
        };
        // SAFETY: the worker is live, and the mailbox outlives it.
        let status = unsafe { sys::ucp_worker_set_am_recv_handler(raw, &handler) };
        Code::check(status, "ucp_worker_set_am_recv_handler")?;
        Ok(worker)
    }

    #[inline]
    pub(super) fn mailbox_pointer(&self) -> *mut c_void {
        std::ptr::from_ref(&*self.mailbox).cast_mut().cast()
    }

    pub(crate) fn address(&self) -> Result<Vec<u8>, String> {
        let (mut address, mut len) = (null_mut(), 0);
        // SAFETY: UCX gives `len` bytes, which are copied before they are released.
        unsafe {
            Code::check(
                sys::ucp_worker_get_address(self.raw, &mut address, &mut len),
                "ucp_worker_get_address",
            )?;
            let bytes = Bytes { data: address.cast(), len }.as_slice().to_vec();
            sys::ucp_worker_release_address(self.raw, address);
            Ok(bytes)
        }
    }

    /// Readable after `arm` once there is work.
    pub(crate) fn wait_fd(&self) -> Result<BorrowedFd<'_>, String> {
        let mut fd = -1;
        // SAFETY: the worker is live, and keeps the descriptor open as long as it is.
        unsafe {
            Code::check(sys::ucp_worker_get_efd(self.raw, &mut fd), "ucp_worker_get_efd")?;
            Ok(BorrowedFd::borrow_raw(fd))
        }
    }

    /// Whether it is safe to sleep.
    pub(crate) fn arm(&mut self) -> bool {
        // SAFETY: the worker is live.
        let status = unsafe { sys::ucp_worker_arm(self.raw) };
        status == sys::UCS_OK && !self.has_events()
    }

    /// Gives each active message's label and payload to `receiver`, and says if there was work.
    #[inline]
    pub(crate) fn progress(&mut self, mut receiver: Receiver<'_>) -> bool {
        self.mailbox.receiver.set(Some(NonNull::from(&mut receiver).cast()));
        // SAFETY: the worker is live, and the receiver cannot reach it.
        let count = unsafe { sys::ucp_worker_progress(self.raw) };
        self.mailbox.receiver.set(None);
        assert!(!self.mailbox.panicked.get(), "the handler of an active message panicked");
        count != 0
    }

    /// As `progress`, when no active message is expected. What `taker` takes makes no event.
    #[inline]
    pub(crate) fn progress_tagged(&mut self, mut taker: Taker<'_>) -> bool {
        let mailbox = &*self.mailbox;
        mailbox.taker.set(Some(NonNull::from(&mut taker).cast()));
        // SAFETY: the worker is live, and the taker cannot reach it.
        let count = unsafe { sys::ucp_worker_progress(self.raw) };
        mailbox.taker.set(None);
        assert!(!mailbox.panicked.get(), "the handler of a tagged receive panicked");
        count != 0
    }

    #[inline]
    pub(crate) fn has_events(&self) -> bool {
        !self.mailbox.events.borrow().is_empty()
    }

    /// Exchanges the events so far for the empty `events`.
    #[inline]
    pub(crate) fn swap_events(&mut self, events: &mut Vec<Event>) {
        std::mem::swap(self.mailbox.events.get_mut(), events);
    }

    /// # Safety
    /// `address` must be a UCX worker's, whole and unchanged.
    pub(crate) unsafe fn link(
        &mut self,
        address: &[u8],
        reports_failures: bool,
    ) -> Result<Link, String> {
        let mut parameters = sys::ucp_ep_params_t {
            field_mask: sys::UCP_EP_PARAM_FIELD_REMOTE_ADDRESS.into(),
            address: address.as_ptr().cast(),
            err_mode: sys::UCP_ERR_HANDLING_MODE_PEER,
            err_handler: sys::ucp_err_handler_t {
                cb: Some(on_failure),
                arg: self.mailbox_pointer(),
            },
            ..Default::default()
        };
        if reports_failures {
            parameters.field_mask |= u64::from(
                sys::UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | sys::UCP_EP_PARAM_FIELD_ERR_HANDLER,
            );
        }
        let mut endpoint = null_mut();
        // SAFETY: the caller vouches for the address, and success gives an endpoint.
        unsafe {
            Code::check(sys::ucp_ep_create(self.raw, &parameters, &mut endpoint), "ucp_ep_create")?;
            Ok(Link { endpoint: NonNull::new_unchecked(endpoint), reports_failures })
        }
    }

    /// Closes a link without asking its peer. Its requests end within a few calls to `progress`.
    pub(crate) fn close(&mut self, link: Link) {
        let parameters = sys::ucp_request_param_t {
            op_attr_mask: sys::UCP_OP_ATTR_FIELD_FLAGS,
            flags: if link.reports_failures { sys::UCP_EP_CLOSE_FLAG_FORCE } else { 0 },
            ..Default::default()
        };
        // SAFETY: the endpoint is live until now. Freeing the request leaves UCX to finish it.
        drop(super::Started::of(unsafe {
            sys::ucp_ep_close_nbx(link.endpoint.as_ptr(), &parameters)
        }));
        // A later link may get the same id.
        self.mailbox
            .events
            .get_mut()
            .retain(|event| !matches!(event, Event::Broken(id, _) if *id == link.id()));
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // SAFETY: the worker is ours, and takes its remaining endpoints with it.
        unsafe { sys::ucp_worker_destroy(self.raw) }
    }
}
