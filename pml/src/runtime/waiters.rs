//! The threads that wait. One drives progress; the others follow: they sleep until what they wait
//! for has happened or the driver leaves, and are woken one by one.

use crate::{process::Addressed, request::RequestId, worker::Worker};
use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Wake, Waker},
    thread::{self, Thread},
    time::Duration,
};

/// How often a follower looks for itself at what nothing would wake it for.
const LOOK_EVERY: Duration = Duration::from_millis(1);

/// What may end a wait.
#[derive(Clone, Copy)]
pub(crate) enum Interest<'a> {
    Requests(&'a [RequestId]),
    /// An unexpected message that a receive would take, or a failure that rules it out.
    Message(Addressed),
    /// Something that no request and no message stands for, such as the launcher's word.
    Other,
}

#[derive(Default)]
pub(super) struct Waiters {
    has_driver: bool,
    /// Each with the message that it probes for, if any.
    followers: VecDeque<(Thread, Option<Addressed>)>,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

thread_local! {
    static UNPARK: Waker = Waker::from(Arc::new(Unpark(thread::current())));
}

impl Waiters {
    pub(super) fn has_driver(&self) -> bool {
        self.has_driver
    }

    pub(super) fn begin_driving(&mut self) {
        self.has_driver = true;
    }

    /// A thread leaves its wait. With no driver left, the next in line takes over; this says whether
    /// there is no one to.
    pub(super) fn leave(&mut self, was_driver: bool) -> bool {
        self.has_driver &= !was_driver;
        !self.has_driver && self.followers.pop_front().map(|(next, _)| next.unpark()).is_none()
    }

    /// Makes this thread a follower. Gives the longest time that it may be parked for.
    pub(super) fn follow(
        &mut self,
        worker: &mut Worker,
        interest: Interest<'_>,
    ) -> Option<Duration> {
        let (requests, mut message) = (worker.requests(), None);
        let is_woken = match interest {
            // A request wakes one thread, so a second one that waits for it is not.
            Interest::Requests(ids) => UNPARK.with(|waker| {
                let offer =
                    |&id| requests.find(id).map_or(true, |slot| requests.offer_waker(slot, waker));
                ids.iter().map(offer).filter(|is_taken| !is_taken).count() == 0
            }),
            Interest::Message(from) => message.replace(from).is_none(),
            Interest::Other => false,
        };
        self.followers.push_back((thread::current(), message));
        (!is_woken).then_some(LOOK_EVERY)
    }

    pub(super) fn stop_following(&mut self) {
        let me = thread::current().id();
        self.followers.retain(|(follower, _)| follower.id() != me);
    }

    /// The driver's job, since a transport that matches does not tell of an unexpected message.
    pub(super) fn probe_for_followers(&self, worker: &mut Worker) {
        for (follower, message) in &self.followers {
            if message.is_some_and(|from| !matches!(worker.probe(from), Ok(None))) {
                follower.unpark();
            }
        }
    }

    pub(super) fn wake_all(&mut self) {
        self.followers.drain(..).for_each(|(follower, _)| follower.unpark());
    }
}
