//! Rounds of sends, receives and local steps, as one request.

use super::{Job, State, flag};
use crate::{
    Comm, Context, Error, ErrorKind, Lease, Mode, Rank, Result, Status, Tag,
    buffer::Buffer,
    datatype::Datatype,
    engine::{Core, Engine},
    envelope::Envelope,
    progress::Runtime,
    protocol::Addressed,
};
use std::{any::Any, sync::Arc};

/// Rounds of steps. A round runs its local steps, in order and outside any lock, then starts
/// its sends and receives, and ends when they all have. A failure other than truncation ends
/// the chain with its round. Its status is that of its last receive.
#[derive(Default)]
pub struct Chain {
    rounds: Vec<Round>,
    /// Whether the last round takes more steps.
    open: bool,
    last_receive: Option<(usize, usize)>,
    bad_argument: Option<Error>,
    /// What its status names, if it is a collective.
    collective: Option<Envelope>,
    /// Keeps its contexts from being used again, though their communicators are freed.
    leases: Vec<Arc<Lease>>,
    kept: Vec<Box<dyn Any + Send + Sync>>,
}

/// How far a collective has gone wrong.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Health {
    Sound,
    /// A length was wrong. It goes on with empty messages and no local steps, so that the members
    /// behind this one fail too, instead of hanging or taking bytes that no one wrote.
    Spoiled,
    /// Nothing more is started.
    Failed,
}

impl Health {
    pub(crate) fn after(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Truncated | ErrorKind::Count => Self::Spoiled,
            _ => Self::Failed,
        }
    }
}

impl Status {
    /// The error of a collective's transfer that should have moved `expected` bytes.
    pub(crate) fn error_in_collective(self, expected: usize) -> Option<Error> {
        let Self { source, delivered, error, cancelled, .. } = self;
        let is_short = delivered < expected && source != Rank::NULL && !cancelled;
        error.or_else(|| {
            let message = format_args!(
                "the members of a collective disagree on a length: {delivered} bytes came \
                 through rank {source} where {expected} were due"
            );
            is_short.then(|| Error::new(ErrorKind::Count, message))
        })
    }
}

#[derive(Default)]
struct Round {
    local_steps: Vec<Box<dyn Fn() -> Result<()> + Send + Sync>>,
    links: Vec<Link>,
}

struct Link {
    sends: bool,
    to: Addressed,
    data: *mut u8,
    len: usize,
    datatype: Option<Datatype>,
}

// SAFETY: a link only records an address. Whoever starts the chain vouches for the memory.
unsafe impl Send for Link {}
// SAFETY: as above.
unsafe impl Sync for Link {}

impl Chain {
    /// A chain with no steps.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn of_collective(context: Context, tag: Tag) -> Self {
        Self { collective: Some(Envelope { context, source: Rank::ANY, tag }), ..Self::default() }
    }

    fn health(&self, error: Option<&Error>) -> Health {
        match error {
            None => Health::Sound,
            Some(error) if self.collective.is_some() => Health::after(error),
            Some(error) if error.truncation().is_some() => Health::Sound,
            Some(_) => Health::Failed,
        }
    }

    /// Adds a standard send. A bad rank or tag is reported when the chain is started.
    pub fn send(&mut self, comm: &Comm, buffer: Buffer<'_>, to: Rank, tag: Tag) {
        self.link(comm, true, comm.check_tag(tag).and_then(|()| comm.destination(to, tag)), buffer);
    }

    /// Adds a receive.
    pub fn recv(&mut self, comm: &Comm, buffer: Buffer<'_>, from: Rank, tag: Tag) {
        self.link(
            comm,
            false,
            comm.check_pattern_tag(tag).and_then(|()| comm.origin(from, tag)),
            buffer,
        );
    }

    pub(crate) fn send_internal(&mut self, comm: &Comm, buffer: Buffer<'_>, to: Rank, tag: Tag) {
        self.link(comm, true, comm.destination(to, tag), buffer);
    }

    pub(crate) fn recv_internal(&mut self, comm: &Comm, buffer: Buffer<'_>, from: Rank, tag: Tag) {
        self.link(comm, false, comm.origin(from, tag), buffer);
    }

    /// Adds a local step.
    pub fn local(&mut self, step: impl Fn() -> Result<()> + Send + Sync + 'static) {
        self.round().local_steps.push(Box::new(step));
    }

    /// Later steps start once the earlier ones have ended.
    pub fn next_round(&mut self) {
        self.open = false;
    }

    /// Keeps `value` alive as long as the chain.
    pub fn keep(&mut self, value: impl Any + Send + Sync) {
        self.kept.push(Box::new(value));
    }

    fn round(&mut self) -> &mut Round {
        if !std::mem::replace(&mut self.open, true) {
            self.rounds.push(Round::default());
        }
        self.rounds.last_mut().expect("a round is open")
    }

    fn link(&mut self, comm: &Comm, sends: bool, to: Result<Addressed>, buffer: Buffer<'_>) {
        let Ok(to) = to.map_err(|error| self.bad_argument.get_or_insert(error)) else { return };
        if let Some(lease) = &comm.lease
            && !self.leases.last().is_some_and(|last| Arc::ptr_eq(last, lease))
        {
            self.leases.push(lease.clone());
        }
        let links = &mut self.round().links;
        let position = links.len();
        links.push(Link {
            sends,
            to,
            data: buffer.data,
            len: buffer.len,
            datatype: buffer.datatype.cloned(),
        });
        if !sends && self.collective.is_none() {
            self.last_receive = Some((self.rounds.len() - 1, position));
        }
    }
}

impl Runtime {
    /// The chain's buffers are lent to it until it completes.
    pub(crate) fn start_chain(&self, chain: &Arc<Chain>) -> Result<super::RequestId> {
        if let Some(error) = &chain.bad_argument {
            return Err(error.clone());
        }
        let (slot, id) = self.with(|engine| {
            let requests = &mut engine.core.requests;
            let slot = requests.create_bare(State::Chained, 0)?;
            requests[slot].envelope = chain.collective.unwrap_or(Envelope::EMPTY);
            requests.extras(slot).chain = Some((chain.clone(), 0));
            Ok::<_, Error>((slot, requests.id(slot)))
        })?;
        self.run_round(slot);
        Ok(id)
    }

    /// Runs a chain's next round, or completes it if there is none.
    pub(crate) fn run_round(&self, slot: u32) {
        let next = self.with(|engine| {
            let extras = engine.core.requests.extras(slot);
            let (chain, round) = extras.chain.as_mut().expect("it is a chain");
            let health = chain.health(extras.error.as_ref());
            if health == Health::Failed || *round == chain.rounds.len() {
                engine.core.settle(slot);
                return None;
            }
            *round += 1;
            Some((chain.clone(), *round - 1, health))
        });
        let Some((chain, round, health)) = next else { return };
        let steps =
            if health == Health::Sound { &chain.rounds[round].local_steps[..] } else { &[] };
        let local =
            crate::progress::guarded("a local step", || steps.iter().try_for_each(|step| step()));
        self.with(|engine| {
            engine.core.hold(slot);
            let health = engine.core.note_outcome(slot, local.err());
            if health != Health::Failed {
                let started = engine.start_links(slot, &chain, round, health);
                engine.core.note_outcome(slot, started.err());
            }
            engine.core.release_chain(slot);
        });
    }
}

impl Engine {
    fn start_links(
        &mut self,
        parent: u32,
        chain: &Chain,
        round: usize,
        health: Health,
    ) -> Result<()> {
        for (position, link) in chain.rounds[round].links.iter().enumerate() {
            let buffer =
                Buffer { data: link.data, len: link.len, datatype: link.datatype.as_ref() };
            let child = if link.sends {
                let nothing = Buffer::bytes(link.data, 0);
                let buffer = if health == Health::Sound { buffer } else { nothing };
                self.start_send(link.to, buffer, Mode::Standard, false)
            } else {
                self.post_receive(link.to, buffer)
            }?;
            let core = &mut self.core;
            core.hold(parent);
            if chain.last_receive == Some((round, position)) {
                core.requests[child].flags |= flag::REPORTS;
            }
            if core.requests[child].state == State::Complete {
                core.link_ended(parent, child);
            } else {
                core.requests.extras(child).parent = Some(parent);
            }
        }
        Ok(())
    }
}

impl Core {
    pub(super) fn link_ended(&mut self, chain: u32, child: u32) {
        let status = self.requests[child].status();
        if self.requests[child].has(flag::REPORTS) {
            self.requests[chain].adopt(&status);
        }
        let is_collective = self.requests[chain].envelope.tag.is_internal();
        let expected = if is_collective { self.requests[child].len } else { 0 };
        self.note_outcome(chain, status.error_in_collective(expected));
        self.reclaim(child);
        self.release_chain(chain);
    }

    /// Keeps the first of a chain's gravest errors.
    fn note_outcome(&mut self, slot: u32, error: Option<Error>) -> Health {
        let extras = self.requests.extras(slot);
        let (chain, _) = extras.chain.as_ref().expect("it is a chain");
        if extras.error.is_none()
            || chain.health(error.as_ref()) > chain.health(extras.error.as_ref())
        {
            extras.error = error;
        }
        chain.health(extras.error.as_ref())
    }

    fn release_chain(&mut self, chain: u32) {
        self.release_hold(chain);
        if self.requests[chain].holds == 0 {
            self.defer(Job::Round(chain));
        }
    }
}
