//! Rounds of sends, receives and local steps, as one request.

use super::{Callback, Flags, Requests, Slot, State, guarded};
use crate::{
    Error, ErrorKind, Result, buffer::Buffer, datatype::Datatype, envelope::Envelope,
    process::Addressed,
};
use smallvec::SmallVec;
use std::{ops::Range, sync::Arc};

/// What a chain does. A round runs its local steps in order, then starts its sends and receives,
/// and ends when they all have.
#[derive(Default)]
pub(crate) struct Rounds {
    /// Each is a range of these steps. A short collective's need no memory of their own.
    rounds: SmallVec<[Steps; 2]>,
    local: SmallVec<[LocalStep; 2]>,
    links: SmallVec<[Link; 2]>,
    /// Whether the last round takes more steps.
    is_open: bool,
    /// What its status names, if it is a collective. Otherwise that is its last receive's.
    collective: Option<Envelope>,
    last_receive: Option<(usize, usize)>,
}

/// Rounds, with whatever must live as long as they do.
pub(crate) trait HasRounds: Send + Sync {
    fn rounds(&self) -> &Rounds;
}

pub(crate) type SharedRounds = Arc<dyn HasRounds>;

type LocalStep = Box<dyn Fn() -> Result<()> + Send + Sync>;

struct Steps {
    local: Range<usize>,
    author: Author,
    links: Range<usize>,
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
    pub(crate) fn new(way: Way, with: Addressed, buffer: Buffer<'_>) -> Self {
        Self { way, with, data: buffer.data, len: buffer.len, datatype: buffer.datatype.cloned() }
    }
}

/// How far a collective has gone wrong.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Health {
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
    pub(crate) fn of_collective(envelope: Envelope) -> Self {
        Self { collective: Some(envelope), ..Self::default() }
    }

    pub(crate) fn add_link(&mut self, link: Link) {
        let (receives, links) = (link.way == Way::Receive, &mut self.open_round().links);
        let position = links.len();
        links.end += 1;
        self.links.push(link);
        if receives && self.collective.is_none() {
            self.last_receive = Some((self.rounds.len() - 1, position));
        }
    }

    pub(crate) fn add_local(
        &mut self,
        author: Author,
        step: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) {
        let round = self.open_round();
        round.author = round.author.max(author);
        round.local.end += 1;
        self.local.push(Box::new(step));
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

    fn open_round(&mut self) -> &mut Steps {
        if !std::mem::replace(&mut self.is_open, true) {
            let [local, links] = [self.local.len(), self.links.len()].map(|next| next..next);
            self.rounds.push(Steps { local, author: Author::Weft, links });
        }
        self.rounds.last_mut().expect("a round is open")
    }

    fn health(&self, error: Option<&Error>) -> Health {
        match error {
            None => Health::Sound,
            Some(error) if self.collective.is_some() => Health::after(error),
            Some(error) if error.truncation().is_some() => Health::Sound,
            Some(_) => Health::Failed,
        }
    }
}

/// A round that has begun. It holds its chain until [`Requests::end_round`].
pub(crate) struct Round {
    chain: Slot,
    rounds: SharedRounds,
    number: usize,
    health: Health,
}

impl Round {
    fn rounds(&self) -> &Rounds {
        self.rounds.rounds()
    }

    pub(crate) fn has_local_steps(&self) -> bool {
        !self.rounds().rounds[self.number].local.is_empty()
    }

    /// This needs no lock.
    pub(crate) fn run_local_steps(&self) -> Result<()> {
        let rounds = self.rounds();
        let steps = &rounds.local[rounds.rounds[self.number].local.clone()];
        let mut steps = steps.iter().filter(|_| self.health == Health::Sound);
        guarded("a local step", || steps.try_for_each(|step| step()))
    }

    /// The transfers to start once the local steps have run.
    pub(crate) fn links(&self) -> impl Iterator<Item = (Way, Addressed, Buffer<'_>)> {
        let rounds = self.rounds();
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
    pub(crate) fn create_chain(&mut self, rounds: &SharedRounds) -> Result<Slot> {
        let envelope = rounds.rounds().collective.unwrap_or(Envelope::EMPTY);
        let slot = self.create_bare(State::Chained, Flags::empty(), envelope)?;
        self.extras(slot).chain = Some((rounds.clone(), 0));
        Ok(slot)
    }

    /// Begins a chain's next round, or completes it if there is none.
    pub(crate) fn begin_round(&mut self, chain: Slot) -> Option<Round> {
        let health = self.note_outcome(chain, None);
        let (rounds, next) = self.extras(chain).chain.as_mut().expect("it is a chain");
        if health == Health::Failed || *next == rounds.rounds().rounds.len() {
            self.settle(chain);
            return None;
        }
        let round = Round { chain, rounds: rounds.clone(), number: *next, health };
        *next += 1;
        self.hold(chain);
        Some(round)
    }

    pub(crate) fn note_local_steps(&mut self, round: &mut Round, outcome: Result<()>) {
        if let Err(error) = outcome {
            round.health = self.note_outcome(round.chain, Some(error));
        }
    }

    /// Makes the request of one of a round's links a part of the chain.
    pub(crate) fn add_to_round(&mut self, round: &Round, position: usize, link: Slot) {
        self.hold(round.chain);
        if round.rounds().last_receive == Some((round.number, position)) {
            self.request(link).flags |= Flags::REPORTS;
        }
        if self[link].state == State::Complete {
            self.link_ended(round.chain, link);
        } else {
            self.extras(link).parent = Some(round.chain);
        }
    }

    /// Every link of a round has been started, or one could not be.
    pub(crate) fn end_round(&mut self, round: Round, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.note_outcome(round.chain, Some(error));
        }
        self.release_chain(round.chain);
    }

    pub(super) fn link_ended(&mut self, chain: Slot, link: Slot) {
        let status = self[link].status();
        if self[link].has(Flags::REPORTS) {
            self.request(chain).adopt(&status);
        }
        let is_collective = self[chain].envelope.tag.is_internal();
        let expected = if is_collective { self[link].len } else { 0 };
        if let Some(error) = status.error_in_collective(expected) {
            self.note_outcome(chain, Some(error));
        }
        self.reclaim(link);
        self.release_chain(chain);
    }

    /// Keeps the first of a chain's gravest errors.
    fn note_outcome(&mut self, chain: Slot, error: Option<Error>) -> Health {
        let extras = self.extras(chain);
        let rounds = extras.chain.as_ref().expect("it is a chain").0.rounds();
        let is_graver = rounds.health(error.as_ref()) > rounds.health(extras.error.as_ref());
        if extras.error.is_none() || is_graver {
            extras.error = error;
        }
        rounds.health(extras.error.as_ref())
    }

    fn release_chain(&mut self, chain: Slot) {
        self.release(chain);
        if self[chain].holds != 0 {
            return;
        }
        let (rounds, next) = self.extras(chain).chain.as_ref().expect("it is a chain");
        match rounds.rounds().rounds.get(*next).map(|round| round.author) {
            Some(Author::Program) => self.callbacks.defer(Callback::Round(chain)),
            Some(Author::Weft) => self.callbacks.defer_own_round(chain),
            None => self.settle(chain),
        }
    }
}
