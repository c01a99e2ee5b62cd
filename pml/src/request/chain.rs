//! Rounds of sends, receives and local steps, as one request.

use super::{Callback, Flags, Requests, Slot, State, guarded};
use crate::{
    Error, ErrorKind, Result, buffer::Buffer, datatype::Datatype, envelope::Envelope,
    process::Addressed,
};
use std::{any::Any, ops::Range, sync::Arc};

/// Weft's own local steps run under the lock if a round's touch no more bytes than this.
const SHORT: usize = 4096;

/// What a chain does. A round runs its local steps in order, then starts its sends and receives,
/// and ends when they all have.
#[derive(Default)]
pub(crate) struct Rounds {
    /// Each is a range of these steps.
    rounds: Vec<Steps>,
    local: Vec<LocalStep>,
    links: Vec<Link>,
    /// Whether the last round takes more steps.
    is_open: bool,
    /// What its status names, if it is a collective. Otherwise that is its last receive's.
    collective: Option<Envelope>,
    last_receive: Option<(usize, usize)>,
}

/// Rounds, with whatever must live as long as they do.
pub(crate) trait HasRounds: Send + Sync {
    fn rounds(&self) -> &Rounds;

    /// Lets go of it under the lock. Gives what must be dropped outside.
    fn retire(self: Arc<Self>) -> Option<Box<dyn Any + Send>>;
}

pub(crate) type SharedRounds = Arc<dyn HasRounds>;

/// Reads so many elements at the first address, and writes as many at the second.
pub(crate) type Kernel = unsafe fn(*const u8, *mut u8, usize);

pub(crate) enum LocalStep {
    Kernel { kernel: Kernel, from: *const u8, to: *mut u8, count: usize, bytes: usize },
    Closure(Box<dyn Fn() -> Result<()> + Send + Sync>),
}

// SAFETY: a kernel's step only records addresses. Whoever starts the chain vouches for the memory.
unsafe impl Send for LocalStep {}
// SAFETY: as above.
unsafe impl Sync for LocalStep {}

impl LocalStep {
    pub(crate) fn of(step: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        Self::Closure(Box::new(step))
    }

    fn run(&self) -> Result<()> {
        match *self {
            // SAFETY: whoever started the chain vouches for the memory.
            Self::Kernel { kernel, from, to, count, .. } => unsafe { kernel(from, to, count) },
            Self::Closure(ref step) => step()?,
        }
        Ok(())
    }
}

struct Steps {
    local: Range<usize>,
    author: Author,
    /// What the local steps touch, or the most that there can be if that is not known.
    bytes: usize,
    links: Range<usize>,
}

impl Steps {
    fn is_short(&self) -> bool {
        self.author == Author::Weft && self.bytes <= SHORT
    }
}

/// Whose code a local step runs. The service thread leaves the program's to the program.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Author {
    #[default]
    Weft,
    Program,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Send,
    Receive,
}

/// A standard send or a receive in a chain.
pub(crate) struct Link {
    way: Way,
    with: Addressed,
    data: *mut u8,
    len: usize,
    datatype: Option<Datatype>,
}

// SAFETY: a link only records an address. Whoever starts the chain vouches for the memory.
unsafe impl Send for Link {}
// SAFETY: as above.
unsafe impl Sync for Link {}

impl Link {
    #[inline]
    pub(crate) fn new(way: Way, with: Addressed, buffer: Buffer<'_>) -> Self {
        Self { way, with, data: buffer.data, len: buffer.len, datatype: buffer.datatype.cloned() }
    }
}

/// How far a collective has gone wrong.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Health {
    #[default]
    Sound,
    /// The members disagree. It goes on with empty messages and no local steps, so that the members
    /// behind this one fail too, instead of hanging or taking bytes that no one wrote.
    Spoiled,
    /// Nothing more is started.
    Failed,
}

impl Health {
    pub(crate) fn after(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Truncated | ErrorKind::Count | ErrorKind::Root => Self::Spoiled,
            _ => Self::Failed,
        }
    }
}

impl Rounds {
    pub(crate) fn make_collective(&mut self, envelope: Envelope) {
        self.collective = Some(envelope);
    }

    /// Forgets every step, and keeps the memory.
    pub(crate) fn clear(&mut self) {
        self.rounds.clear();
        self.local.clear();
        self.links.clear();
        (self.is_open, self.collective, self.last_receive) = (false, None, None);
    }

    pub(crate) fn step_count(&self) -> usize {
        self.local.len() + self.links.len()
    }

    /// Whether dropping them may run the program's code.
    pub(crate) fn has_closures(&self) -> bool {
        self.local.iter().any(|step| matches!(step, LocalStep::Closure(_)))
    }

    #[inline]
    pub(crate) fn add_link(&mut self, link: Link) {
        let (receives, links) = (link.way == Way::Receive, &mut self.open_round().links);
        let position = links.len();
        links.end += 1;
        self.links.push(link);
        if receives && self.collective.is_none() {
            self.last_receive = Some((self.rounds.len() - 1, position));
        }
    }

    #[inline]
    pub(crate) fn add_local(&mut self, author: Author, step: LocalStep) {
        let bytes = if let LocalStep::Kernel { bytes, .. } = step { bytes } else { usize::MAX };
        let round = self.open_round();
        (round.author, round.bytes) = (round.author.max(author), round.bytes.saturating_add(bytes));
        round.local.end += 1;
        self.local.push(step);
    }

    pub(crate) fn end_round(&mut self) {
        self.is_open = false;
    }

    pub(crate) fn transfers(
        &self,
    ) -> impl Iterator<Item = impl Iterator<Item = (u32, Option<usize>)>> {
        let describe = |it: &Link| (it.with.peer.index(), (it.way == Way::Send).then_some(it.len));
        self.rounds.iter().map(move |round| self.links[round.links.clone()].iter().map(describe))
    }

    #[inline]
    fn open_round(&mut self) -> &mut Steps {
        if !std::mem::replace(&mut self.is_open, true) {
            let [local, links] = [self.local.len(), self.links.len()].map(|next| next..next);
            self.rounds.push(Steps { local, author: Author::Weft, bytes: 0, links });
        }
        self.rounds.last_mut().expect("a round is open")
    }
}

/// How far a chain has come.
#[derive(Default)]
pub(super) struct Progress {
    /// A [`Round`] has them while it starts its transfers.
    rounds: Option<SharedRounds>,
    next: usize,
    is_collective: bool,
    health: Health,
}

/// A round that has begun. It holds its chain until [`Requests::end_round`].
pub(crate) struct Round {
    chain: Slot,
    rounds: SharedRounds,
    number: usize,
    health: Health,
}

impl Round {
    /// Whether its local steps may run under the lock.
    #[inline]
    pub(crate) fn is_short(&self) -> bool {
        self.rounds.rounds().rounds[self.number].is_short()
    }

    /// This needs no lock.
    #[inline]
    pub(crate) fn run_local_steps(&self) -> Result<()> {
        if self.health != Health::Sound {
            return Ok(());
        }
        let rounds = self.rounds.rounds();
        let steps = &rounds.local[rounds.rounds[self.number].local.clone()];
        guarded("a local step", || steps.iter().try_for_each(LocalStep::run))
    }

    /// The transfers to start once the local steps have run.
    #[inline]
    pub(crate) fn links(&self) -> impl Iterator<Item = (Way, Addressed, Buffer<'_>)> {
        let rounds = self.rounds.rounds();
        let links = rounds.links[rounds.rounds[self.number].links.clone()].iter();
        links.filter(|_| self.health != Health::Failed).map(|link| {
            let Link { way, with, data, len, ref datatype } = *link;
            let is_emptied = way == Way::Send && self.health == Health::Spoiled;
            let buffer = Buffer { data, len, datatype: datatype.as_ref() };
            (way, with, if is_emptied { Buffer::EMPTY } else { buffer })
        })
    }
}

impl Requests {
    /// The chain's buffers are lent to it until it completes. Its first round is for the caller.
    #[inline]
    pub(crate) fn create_chain(&mut self, rounds: SharedRounds) -> Result<Slot> {
        let collective = rounds.rounds().collective;
        let envelope = collective.unwrap_or(Envelope::EMPTY);
        let slot = self.create_bare(State::Chained, Flags::empty(), envelope);
        let (rounds, is_collective) = (Some(rounds), collective.is_some());
        match slot {
            Ok(slot) => {
                *self.chains.entry(slot) = Progress { rounds, is_collective, ..Default::default() }
            }
            Err(_) => self.drop_later(rounds),
        }
        slot
    }

    /// Begins a chain's next round, or completes it if there is none.
    #[inline]
    pub(crate) fn begin_round(&mut self, chain: Slot) -> Option<Round> {
        let progress = self.chains.entry(chain);
        let (number, health) = (progress.next, progress.health);
        let rounds = progress.rounds.take().expect("it is between two rounds");
        if health == Health::Failed || number == rounds.rounds().rounds.len() {
            self.end_chain(chain, rounds);
            return None;
        }
        progress.next += 1;
        self.hold(chain);
        Some(Round { chain, rounds, number, health })
    }

    #[inline]
    pub(crate) fn note_local_steps(&mut self, round: &mut Round, outcome: Result<()>) {
        if let Err(error) = outcome {
            round.health = self.note_error(round.chain, error);
        }
    }

    /// Makes the request of one of a round's links a part of the chain.
    #[inline]
    pub(crate) fn add_to_round(&mut self, round: &Round, position: usize, link: Slot) {
        self.hold(round.chain);
        let (request, last_receive) = (self.request(link), round.rounds.rounds().last_receive);
        request.chain = round.chain;
        request.flags |= Flags::LINK;
        request.flags.set(Flags::REPORTS, last_receive == Some((round.number, position)));
        if request.state == State::Complete {
            self.link_ended(link);
        }
    }

    /// Every link of a round has been started, or one could not be.
    #[inline]
    pub(crate) fn end_round(&mut self, round: Round, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.note_error(round.chain, error);
        }
        self.chains.entry(round.chain).rounds = Some(round.rounds);
        self.release_chain(round.chain);
    }

    pub(super) fn link_ended(&mut self, link: Slot) {
        let request = &self[link];
        let chain = request.chain;
        if request.ended_plainly()
            && request.message_len == request.len
            && !request.has(Flags::REPORTS)
        {
            self.vacate(link);
        } else {
            self.note_status(chain, link);
            self.reclaim(link);
        }
        self.release_chain(chain);
    }

    #[inline(never)]
    fn note_status(&mut self, chain: Slot, link: Slot) {
        let status = self[link].status();
        if self[link].has(Flags::REPORTS) {
            self.request(chain).adopt(&status);
        }
        let expected = if self.chains.entry(chain).is_collective { self[link].len } else { 0 };
        if let Some(error) = status.error_in_collective(expected) {
            self.note_error(chain, error);
        }
    }

    /// Keeps the first of a chain's gravest errors.
    #[cold]
    fn note_error(&mut self, chain: Slot, error: Error) -> Health {
        let progress = self.chains.entry(chain);
        let health = match error.truncation() {
            _ if progress.is_collective => Health::after(&error),
            Some(_) => Health::Sound,
            None => Health::Failed,
        };
        let before = progress.health;
        progress.health = before.max(health);
        let known = &mut self.extras(chain).error;
        if known.is_none() || health > before {
            *known = Some(error);
        }
        before.max(health)
    }

    fn release_chain(&mut self, chain: Slot) {
        self.release(chain);
        if self[chain].holds != 0 {
            return;
        }
        let Progress { rounds, next, .. } = self.chains.entry(chain);
        let steps = rounds.as_ref().expect("its round has ended").rounds().rounds.get(*next);
        match steps.map(|steps| (steps.author, steps.is_short())) {
            Some((Author::Program, _)) => self.callbacks.defer(Callback::Round(chain)),
            Some((Author::Weft, is_short)) => self.callbacks.defer_own_round(chain, is_short),
            None => {
                let rounds = rounds.take().expect("they were just read");
                self.end_chain(chain, rounds);
            }
        }
    }

    fn end_chain(&mut self, chain: Slot, rounds: SharedRounds) {
        if self[chain].extras.as_ref().is_some_and(|extras| extras.error.is_some()) {
            // The error is for its communicator, whose context must therefore not be used again yet.
            self.keep(chain, Box::new(rounds));
        } else if let Some(rest) = rounds.retire() {
            self.callbacks.defer(Callback::Drop(rest));
        }
        self.settle(chain);
    }
}
