//! Gives each communicator a context that no other of its members' has.
//!
//! A context holds the rank that leads its making and a count, so making one needs no agreement.
//! Native matching leaves few bits for the count, so contexts are used again: each process that
//! was told of one tells the leader when it is done with it. That is spared for the first eighth of
//! the counts, which is all that most jobs need.

use crate::{Context, Error, ErrorKind, Rank, Result, Tag, Weft, raw::Buffer};
use hashbrown::HashMap;
use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// In the world: a context, and the number of its holders, one of which is done with it.
const RELEASED: Tag = Tag(-1024);

/// The contexts that this rank leads.
pub(crate) struct Contexts {
    rank_bits: u32,
    /// How many there are.
    capacity: u64,
    ledger: Mutex<Ledger>,
}

struct Ledger {
    next_count: u64,
    /// How many holders of a context are done with it, while others are not.
    released: HashMap<Context, u64>,
    free: VecDeque<Context>,
}

impl Contexts {
    /// For a job of `size` ranks, whose envelopes have `bits` for a context.
    pub(crate) fn new(size: u32, bits: u32) -> Self {
        let rank_bits = size.next_power_of_two().ilog2();
        // The first two are the world's and each rank's own.
        let ledger = Ledger { next_count: 2, released: HashMap::new(), free: VecDeque::new() };
        let capacity = 1 << (bits - Context::DERIVED_BITS - rank_bits);
        Self { rank_bits, capacity, ledger: Mutex::new(ledger) }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_reused(&self, count: u64) -> bool {
        count >= self.capacity / 8
    }

    /// The leader of a context, if it wants the context back.
    fn owner(&self, context: Context) -> Option<Rank> {
        let number = context.0 >> Context::DERIVED_BITS;
        let leader = number & ((1 << self.rank_bits) - 1);
        self.is_reused(number >> self.rank_bits).then_some(Rank(leader as u32))
    }

    fn note_release(&self, context: Context, holders: u64) {
        let mut ledger = self.ledger();
        let released = ledger.released.entry(context).or_default();
        *released += 1;
        if *released == holders {
            ledger.released.remove(&context);
            ledger.free.push_back(context);
        }
    }
}

impl Weft {
    /// A context that no process holds. Each one that is told of it must take a [`Lease`].
    pub(crate) fn fresh_context(&self) -> Result<Context> {
        let contexts = &self.shared.contexts;
        if contexts.is_reused(contexts.ledger().next_count) {
            self.hear_releases();
        }
        let mut ledger = contexts.ledger();
        if ledger.next_count < contexts.capacity {
            let number = ledger.next_count << contexts.rank_bits | u64::from(self.rank().0);
            ledger.next_count += 1;
            return Ok(Context(number << Context::DERIVED_BITS));
        }
        ledger.free.pop_front().ok_or_else(|| {
            let message = format_args!(
                "this rank leads {} live communicators, which is all that the match bits hold; \
                 free some on all their members",
                contexts.capacity - contexts.capacity / 8
            );
            Error::new(ErrorKind::Limit, message)
        })
    }

    fn hear_releases(&self) {
        let (world, mut note) = (self.world(), [0; 2]);
        while let Ok(Some(message)) = world.improbe_internal(Rank::ANY, RELEASED) {
            if message.recv(&mut note).is_ok() {
                self.shared.contexts.note_release(Context(note[0]), note[1]);
            }
        }
    }

    /// If the leader cannot be told, the context is only never used again.
    fn release_context(&self, context: Context, holders: u32) {
        let Some(owner) = self.shared.contexts.owner(context) else { return };
        if owner == self.rank() {
            return self.shared.contexts.note_release(context, holders.into());
        }
        let Ok(to) = self.world().destination(owner, RELEASED) else { return };
        let mut note = vec![context.0, holders.into()];
        let buffer = Buffer::bytes(note.as_mut_ptr().cast(), size_of_val(&note[..]));
        self.runtime.with(|engine| {
            if let Ok(slot) = engine.start_send(to, buffer, crate::Mode::Standard, false) {
                engine.core.keep(slot, Box::new(note));
                engine.core.discard(slot);
            }
        });
    }
}

/// This process's hold on a context. Communicators and chains keep it.
pub(crate) struct Lease {
    weft: Weft,
    context: Context,
    /// The processes that were told of the context, whether or not they use it.
    holders: u32,
}

impl Lease {
    pub(crate) fn new(weft: &Weft, context: Context, holders: u32) -> Arc<Self> {
        Arc::new(Self { weft: weft.clone(), context, holders })
    }

    pub(crate) fn context(&self) -> Context {
        self.context
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let most_waiting = self.weft.shared.contexts.capacity / 16;
        let unused = self.weft.runtime.with(|engine| {
            let core = &mut engine.core;
            core.communicators.free(self.context, self.holders, most_waiting, &core.requests)
        });
        for (context, holders) in unused {
            self.weft.release_context(context, holders);
        }
    }
}
