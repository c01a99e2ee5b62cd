//! Access to a window that this process has not mapped.
//!
//! An `origin` collects records of its accesses in a `message`. The `target` applies them, and
//! answers each message once. Those are ordinary messages of the PML, so they work with either kind
//! of matching, and a failover neither loses nor repeats one. A long contiguous put or get goes by
//! the transport's own (`direct`), or else as a payload: a message from buffer to buffer.

mod direct;
mod link;
mod lock;
mod mail;
mod message;
mod origin;
mod regions;
mod target;
mod update;

pub use lock::Lock;
pub use update::{Combiner, Combiners, Update};

pub(crate) use direct::is_transfer;
pub(crate) use link::{Stage, Turn, dead_holder};
pub(crate) use message::{MOST_RUNS, PIECE, Record};
pub(crate) use origin::{Access, Payload};
pub(crate) use update::{Action, Kernel};

use crate::{
    Context, Error, ErrorKind, Result,
    buffer::Buffer,
    process::{Addressed, Directory, Failures, PeerId},
    request::{RequestId, Requests, Slot},
    transport::{Module, ModuleId},
};
use mail::Mail;
use message::Message;
use origin::Origins;
use std::ops::Range;
use target::Targets;

/// What windows need of the worker. Each buffer is lent until its request completes.
pub(crate) trait Carrier {
    /// This process, by the number that `peer` has for it.
    fn me(&self, peer: PeerId) -> PeerId;
    fn directory(&self) -> &Directory;
    fn requests(&mut self) -> &mut Requests;
    fn failures(&self) -> &Failures;
    /// Gives no request if the message has left at once.
    fn send(&mut self, to: Addressed, buffer: Buffer<'_>) -> Result<Option<Slot>>;
    fn post(&mut self, from: Addressed, buffer: Buffer<'_>) -> Result<Slot>;
    fn cancel(&mut self, slot: Slot);
    /// The rail to `peer`, if it has just one. Messages are striped over several.
    fn only_rail(&mut self, peer: PeerId) -> Option<ModuleId>;
    fn module(&mut self, id: ModuleId) -> &mut Module;
    /// The token and the status of each put or get that a transport has ended.
    fn ended_transfers(&mut self) -> &mut Vec<(u64, u32)>;
}

/// The most messages that one poll takes in.
const MESSAGES_PER_POLL: usize = 16;

/// Both sides of every window. A window is known by its communicator's context.
#[derive(Default)]
pub(crate) struct Windows {
    mail: Mail,
    origins: Origins,
    targets: Targets,
    known_failures: usize,
    /// A window has been closed without its members' agreement, so accesses may still come.
    has_strays: bool,
}

impl Windows {
    /// Lets the members of a window reach `memory` or, with none, what is attached later.
    ///
    /// # Safety
    /// The memory must stay valid until [`forget`](Self::forget) has succeeded.
    pub(crate) unsafe fn open(
        &mut self,
        carrier: &mut impl Carrier,
        window: Context,
        memory: Option<*mut [u8]>,
        combiners: Combiners,
    ) -> Result<()> {
        self.origins.open(window);
        // SAFETY: the caller's.
        unsafe { self.targets.open(window, memory, combiners) };
        self.mail.tidy(carrier, true);
        if self.mail.is_idle() {
            Err(Error::new(ErrorKind::Limit, "no request is left to serve a window with"))
        } else {
            Ok(())
        }
    }

    /// # Safety
    /// The memory must stay valid until it is detached, or the window is forgotten.
    pub(crate) unsafe fn attach(&mut self, window: Context, memory: Range<usize>) -> Result<()> {
        self.targets.regions(window)?.attach(memory)
    }

    pub(crate) fn detach(&mut self, window: Context, start: usize) -> Result<()> {
        self.targets.regions(window)?.detach(start)
    }

    /// Refuses every access from now on, and gives whether nothing uses the window's memory any more.
    pub(crate) fn forget(
        &mut self,
        carrier: &mut impl Carrier,
        window: Context,
        is_agreed: bool,
    ) -> bool {
        self.has_strays |= !is_agreed;
        self.targets.close(carrier, &mut self.mail, window) & self.origins.close(window)
    }

    /// The accesses of this process.
    #[inline]
    pub(crate) fn access<'a, C>(
        &'a mut self,
        carrier: &'a mut C,
        window: Context,
    ) -> Access<'a, C> {
        self.origins.access(carrier, &mut self.mail, window)
    }

    /// Says whether anything has moved.
    #[inline]
    pub(crate) fn progress(&mut self, carrier: &mut impl Carrier) -> bool {
        self.has_work(carrier) && self.work(carrier)
    }

    /// Whether `progress` has more to do than to wait for a transport.
    #[inline(always)]
    pub(crate) fn has_work(&self, carrier: &mut impl Carrier) -> bool {
        self.mail.has_work(carrier.requests(), self.listens())
            || self.origins.has_work(carrier.requests())
            || self.targets.has_work(carrier.requests())
            || !carrier.ended_transfers().is_empty()
            || carrier.failures().count() != self.known_failures
    }

    #[inline]
    fn listens(&self) -> bool {
        !self.targets.is_empty() || self.has_strays
    }

    #[inline(never)]
    fn work(&mut self, carrier: &mut impl Carrier) -> bool {
        let Self { mail, origins, targets, .. } = self;
        origins.send_batches(carrier, mail);
        for _ in 0..MESSAGES_PER_POLL {
            let Some((peer, bytes, len)) = mail.take(carrier.requests()) else { break };
            let understood = Message::parse(&bytes[..len]).and_then(|message| match message {
                Message::Ask(ask) => targets.serve(carrier, mail, peer, &ask),
                Message::Answer(answer) => origins.hear(carrier, peer, &answer),
            });
            if understood.is_none() {
                let peer = carrier.directory().label(peer);
                crate::logging::note!(Error, "{peer} has sent a malformed message about a window");
            }
            mail.listen(carrier, bytes);
        }
        origins.collect(carrier, mail);
        targets.collect(carrier, mail);
        let known = std::mem::replace(&mut self.known_failures, carrier.failures().count());
        let news = carrier.failures().since(known).map(|(peer, error)| (peer, error.clone()));
        for (peer, error) in news.collect::<Vec<_>>() {
            origins.lose(carrier, peer, &error);
            targets.lose(carrier, mail, peer);
        }
        self.mail.tidy(carrier, self.listens());
        true
    }

    /// The window and the target of the accesses that end `request`.
    pub(crate) fn awaited_by(&self, request: RequestId) -> Option<(Context, PeerId)> {
        self.origins.awaited_by(request)
    }

    /// The holders and the waiters of each lock here that someone waits for.
    pub(crate) fn contentions(&self) -> impl Iterator<Item = (Context, [Vec<PeerId>; 2])> {
        self.targets.contentions()
    }

    /// Whether there is no window, and no request is left.
    pub(crate) fn is_over(&self) -> bool {
        !self.listens() && self.origins.is_empty() && self.mail.is_idle()
    }
}
