//! Rounds of sends, receives and local steps, as one request.

use super::{Job, State, flag};
use crate::{
    Comm, Error, Mode, Rank, Result, Tag,
    buffer::Buffer,
    datatype::Datatype,
    engine::{Core, Engine},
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
    kept: Vec<Box<dyn Any + Send + Sync>>,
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

    /// Adds a standard send. A bad rank or tag is reported when the chain is started.
    pub fn send(&mut self, comm: &Comm, buffer: Buffer<'_>, to: Rank, tag: Tag) {
        self.link(true, comm.check_tag(tag).and_then(|()| comm.destination(to, tag)), buffer);
    }

    /// Adds a receive.
    pub fn recv(&mut self, comm: &Comm, buffer: Buffer<'_>, from: Rank, tag: Tag) {
        self.link(false, comm.check_pattern_tag(tag).and_then(|()| comm.origin(from, tag)), buffer);
    }

    pub(crate) fn send_internal(&mut self, comm: &Comm, buffer: Buffer<'_>, to: Rank, tag: Tag) {
        self.link(true, comm.destination(to, tag), buffer);
    }

    pub(crate) fn recv_internal(&mut self, comm: &Comm, buffer: Buffer<'_>, from: Rank, tag: Tag) {
        self.link(false, comm.origin(from, tag), buffer);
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

    fn link(&mut self, sends: bool, to: Result<Addressed>, buffer: Buffer<'_>) {
        let Ok(to) = to.map_err(|error| self.bad_argument.get_or_insert(error)) else { return };
        let links = &mut self.round().links;
        let position = links.len();
        links.push(Link {
            sends,
            to,
            data: buffer.data,
            len: buffer.len,
            datatype: buffer.datatype.cloned(),
        });
        if !sends {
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
            let failed = extras.error.as_ref().is_some_and(|error| error.truncation().is_none());
            match &mut extras.chain {
                Some((chain, round)) if !failed && *round < chain.rounds.len() => {
                    *round += 1;
                    return Some((chain.clone(), *round - 1));
                }
                _ => engine.core.settle(slot),
            }
            None
        });
        let Some((chain, round)) = next else { return };
        let local = crate::progress::guarded("a local step", || {
            chain.rounds[round].local_steps.iter().try_for_each(|step| step())
        });
        self.with(|engine| {
            engine.core.hold(slot);
            if let Err(error) = local.and_then(|()| engine.start_links(slot, &chain, round)) {
                engine.core.requests.extras(slot).error = Some(error);
            }
            engine.core.release_chain(slot);
        });
    }
}

impl Engine {
    fn start_links(&mut self, parent: u32, chain: &Chain, round: usize) -> Result<()> {
        for (position, link) in chain.rounds[round].links.iter().enumerate() {
            let buffer =
                Buffer { data: link.data, len: link.len, datatype: link.datatype.as_ref() };
            let child = if link.sends {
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
        let error = &mut self.requests.extras(chain).error;
        if status.error.is_some() && error.as_ref().is_none_or(|error| error.truncation().is_some())
        {
            *error = status.error;
        }
        self.reclaim(child);
        self.release_chain(chain);
    }

    fn release_chain(&mut self, chain: u32) {
        self.release_hold(chain);
        if self.requests[chain].holds == 0 {
            self.defer(Job::Round(chain));
        }
    }
}
