//! The tags of collectives. Members agree on each, since they make those calls in one order; for
//! the same reason no two threads are here at once.
//!
//! Each kind of collective has a quarter of the negative tags, and uses them in turn. Blocking
//! calls are counted apart from non-blocking ones so that ranks may order the two differently. The
//! standard forbids that, but MPICH allows it and programs rely on it.

use crate::{Comm, Error, ErrorKind, Lease, Result, Tag, request::State};
use std::sync::{
    Arc, Mutex, PoisonError,
    atomic::{AtomicU64, Ordering::Relaxed},
};

/// Internal tags above this are left for fixed uses.
const FIRST: i32 = Tag::WAKEUP.0 - 1;

#[derive(Clone, Copy)]
enum Kind {
    Blocking,
    NonBlocking,
    Persistent,
}

/// One communicator's place in each kind's tags.
#[derive(Default)]
pub(super) struct Tags {
    calls: [AtomicU64; 3],
    /// The context of new persistent collectives, once they have used up the communicator's own.
    renewed: Mutex<Option<Arc<Lease>>>,
}

impl Comm {
    #[inline]
    pub(crate) fn next_blocking_tag(&self) -> Tag {
        self.take_tag(Kind::Blocking)
    }

    /// It is refused while the collective that last had one of the coming tags is unfinished.
    pub(super) fn next_non_blocking_tag(&self) -> Result<Tag> {
        let (calls, half) = (self.calls(Kind::NonBlocking).load(Relaxed), self.tags_per_kind() / 2);
        if calls > half && calls.is_multiple_of(half) {
            let [first, last] =
                [calls, calls + half - 1].map(|call| self.tag(Kind::NonBlocking, call));
            if self.has_unfinished(|tag| (last..=first).contains(&tag)) {
                let message = format_args!(
                    "a non-blocking collective is unfinished, though {half} later ones have been \
                     started on its communicator; wait for it first"
                );
                return Err(Error::new(ErrorKind::Limit, message));
            }
        }
        Ok(self.take_tag(Kind::NonBlocking))
    }

    /// The tag of a persistent collective, and the communicator to use it on. No member knows
    /// which earlier ones the others have freed, so each round of the tags has a context of its own.
    pub(super) fn next_persistent_tag(&self) -> Result<(Comm, Tag)> {
        let renewed = || self.state().tags.renewed.lock().unwrap_or_else(PoisonError::into_inner);
        let calls = self.calls(Kind::Persistent).load(Relaxed);
        if calls != 0 && calls.is_multiple_of(self.tags_per_kind()) {
            let lease = self.dup()?.lease().cloned();
            // The old one calls Weft when it is dropped, so that happens after the unlocking.
            let _old = std::mem::replace(&mut *renewed(), lease);
        }
        let comm = renewed().clone().map_or_else(|| self.clone(), |lease| self.moved_to(lease));
        Ok((comm, self.take_tag(Kind::Persistent)))
    }

    #[inline]
    fn calls(&self, kind: Kind) -> &AtomicU64 {
        &self.state().tags.calls[kind as usize]
    }

    /// A power of two.
    #[inline]
    fn tags_per_kind(&self) -> u64 {
        (self.weft().max_tag() as u64 + 1) / 4
    }

    #[inline]
    fn tag(&self, kind: Kind, call: u64) -> Tag {
        let each = self.tags_per_kind();
        Tag(FIRST - (kind as u64 * each + (call & (each - 1))) as i32)
    }

    #[inline]
    fn take_tag(&self, kind: Kind) -> Tag {
        let call = self.calls(kind).load(Relaxed);
        self.calls(kind).store(call + 1, Relaxed);
        self.tag(kind, call)
    }

    fn has_unfinished(&self, has_tag: impl Fn(Tag) -> bool) -> bool {
        self.weft().runtime().with(|worker| {
            let chains =
                worker.requests().iter().filter(|request| request.state() == State::Chained);
            let mut envelopes = chains.map(|chain| chain.envelope());
            envelopes.any(|envelope| {
                envelope.context.family() == self.context() && has_tag(envelope.tag)
            })
        })
    }
}
