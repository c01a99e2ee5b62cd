//! A process's hold on a context, and the word that it sends the context's leader when it is done.

use crate::{
    Context, Rank, Result, Tag, Weft,
    buffer::Buffer,
    process::{Addressed, PeerId},
    raw,
};
use std::sync::Arc;

/// Communicators and chains keep it.
pub(crate) struct Lease {
    weft: Weft,
    context: Context,
    /// The processes that were told of the context, whether or not they use it.
    holders: u32,
}

impl Lease {
    /// A context that no process holds. Each one that is told of it must take a lease.
    pub(crate) fn fresh_context(weft: &Weft) -> Result<Context> {
        if weft.contexts().expects_releases() {
            while let Some([context, holders]) = next_release(weft) {
                weft.contexts().note_release(Context(context), holders);
            }
        }
        weft.contexts().take()
    }

    pub(crate) fn new(weft: &Weft, context: Context, holders: u32) -> Arc<Self> {
        Arc::new(Self { weft: weft.clone(), context, holders })
    }

    pub(crate) fn context(&self) -> Context {
        self.context
    }
}

fn next_release(weft: &Weft) -> Option<[u64; 2]> {
    let from = Addressed::among_all(Rank::ANY, Tag::RELEASED, PeerId::ANY);
    let mut words = [0; 2];
    let buffer = Buffer::bytes(words.as_mut_ptr().cast(), size_of_val(&words));
    let request = weft.runtime().poll_while_busy(|worker| {
        let (_, message) = worker.claim(from).ok()??;
        worker.receive_claimed(message, buffer).ok().map(|slot| worker.requests().id(slot))
    })?;
    raw::wait(weft, request).and_then(|status| status.into_result()).ok().map(|_| words)
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (contexts, me) = (self.weft.contexts(), self.weft.runtime().directory().roster().me());
        self.weft.runtime().with(|worker| {
            let unused =
                worker.free_communicator((self.context, self.holders), contexts.most_unreported());
            for (context, holders) in unused {
                match contexts.owner(context) {
                    Some(owner) if owner == me => contexts.note_release(context, holders.into()),
                    Some(owner) => {
                        let to = Addressed::among_all(self.weft.rank(), Tag::RELEASED, owner);
                        let words = [context.0, holders.into()];
                        // If the leader cannot be told, the context is only never used again.
                        let _ = worker.send_notice(to, bytemuck::bytes_of(&words).to_vec());
                    }
                    None => {}
                }
            }
        });
    }
}
