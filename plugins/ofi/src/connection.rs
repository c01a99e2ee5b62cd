//! The life of endpoints. The provider connects by itself, so ours only prove the secret and
//! tell one connection's frames from the next one's.

use crate::{
    fabric::{Code, Segment, Target},
    module::Port,
    offload::Credit,
    regions::Regions,
    slots::{Job, Task},
};
use serde::{Deserialize, Serialize};
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};
use weft_sdk::{
    Address as _, Endpoints, Epochs, Failure, Greeter, Greeting, Handshakes, Joining, Label, Lanes,
    Upcalls, Whereabouts,
    raw::{EVERY_PEER, Tagged},
};

/// A greeting that the provider has not taken by then is lost, as any may be.
const GREETING_LIFE: Duration = Duration::from_secs(1);
/// The first farewell may go into a connection that is already broken.
const FAREWELLS_REPEATED: u32 = 3;
/// How long a disconnect waits for reads, which a provider cannot cancel.
const LONGEST_READ: Duration = Duration::from_millis(500);
const QUIET: Duration = Duration::from_millis(5);
const LONGEST_DRAIN: Duration = Duration::from_millis(100);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Address {
    pub(crate) provider: String,
    pub(crate) name: Vec<u8>,
    pub(crate) buffer_size: usize,
    pub(crate) whereabouts: Whereabouts,
}

impl weft_sdk::Address for Address {
    const VERSION: u8 = 1;
}

pub(crate) struct Endpoint {
    pub(crate) target: Target,
    /// A provider completes receives in any order.
    pub(crate) lanes: Lanes<Vec<u8>>,
    /// By lane, the slots that it holds.
    pub(crate) unfinished: [usize; 2],
    /// Those of them that the provider has not taken yet.
    pub(crate) backlog: VecDeque<usize>,
    /// Tagged sends that wait for a slot or for credit, and whether each is synchronous.
    pub(crate) sends: VecDeque<(Tagged, bool)>,
    pub(crate) credit: Credit,
}

impl Endpoint {
    /// Whether a tagged send waits, and for nothing but a slot.
    pub(crate) fn has_tagged_to_send(&self) -> bool {
        !self.sends.is_empty() && self.credit.is_left()
    }
}

/// What outlives a peer's endpoints.
pub(crate) struct Contact {
    address: Address,
    target: Target,
    /// The latest greeting, with its label, until the provider takes it.
    greeting: Option<(Vec<u8>, Instant)>,
}

impl Port {
    /// The address of `peer`, and whether that is on this host.
    pub(crate) fn address_of(&self, peer: u32) -> Result<(Address, bool), String> {
        if peer == self.host.job().rank {
            return Ok((self.address.clone(), true));
        }
        let mut published = Address::look_up(&self.host, peer)?;
        let (theirs, ours, facts) =
            (published.modules.swap_remove(0), &self.address, self.nic.facts());
        // The provider reads a name without knowing its length. Only shm's is a string.
        let is_alike = theirs.name.len() == ours.name.len()
            || (facts.is_shared_memory() && theirs.name.ends_with(&[0]));
        if theirs.provider != ours.provider || !is_alike {
            Err(format!(
                "it uses {} and we use {}, or their addresses differ in kind: set transport.ofi.provider and domain",
                theirs.provider, ours.provider
            ))
        } else if theirs.buffer_size != ours.buffer_size {
            Err(format!(
                "its buffers take {} bytes and ours {}: give every rank the same transport.ofi.buffer_size",
                theirs.buffer_size, ours.buffer_size
            ))
        } else if facts.is_local && !published.same_host {
            Err(format!("{} on {} reaches only this host", facts.provider, facts.domain))
        } else {
            Ok((theirs, published.same_host))
        }
    }

    /// Offers the provider the greeting that waits for `peer`. Says whether it still waits.
    pub(crate) fn send_greeting(&mut self, peer: u32) -> bool {
        let Some(contact) = self.contacts.get_mut(peer) else { return false };
        let Some((bytes, since)) = contact.greeting.take() else { return false };
        let Some(number) = self.slots.next(&mut self.nic) else { return false };
        self.slots[number].buffer[..bytes.len()].copy_from_slice(&bytes);
        let job = Job::Send { len: bytes.len(), tag: None, token: None };
        match job.start(&mut self.nic, &mut self.slots[number], contact.target) {
            Ok(true) => self.slots.occupy(Task::None),
            Err(Code::AGAIN) if since.elapsed() < GREETING_LIFE => {
                contact.greeting = Some((bytes, since))
            }
            Ok(false) | Err(_) => {}
        }
        contact.greeting.is_some()
    }

    #[cold]
    pub(crate) fn fail(&mut self, peer: u32, code: Code) {
        self.endpoints.fail(peer, Failure::Broken, format!("libfabric reports \"{code}\""));
    }

    /// Closes the endpoint, and ends its operations.
    pub(crate) fn end(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        if self.endpoints.is_vacant(peer) {
            return self.part(peer, false);
        }
        self.endpoints.fail(peer, Failure::Broken, "it is being closed");
        self.suspicion.note_loss();
        let backlog =
            self.endpoints.get_mut(peer).map(|endpoint| std::mem::take(&mut endpoint.backlog));
        for number in backlog.unwrap_or_default() {
            self.finish(number, Err(Code::CLOSED), upcalls);
        }
        self.await_reads(peer, upcalls);
        // The provider keeps these slots until it has done with them.
        for number in self
            .slots
            .select(|task| matches!(*task, Task::Outbound { peer: its, .. } if its == peer))
        {
            let task = std::mem::replace(&mut self.slots[number].task, Task::None);
            self.conclude(task, Err(Code::CLOSED), upcalls);
        }
        self.abort_tagged(peer, upcalls);
        self.endpoints.remove(peer);
        self.contacts.get_mut(peer).into_iter().for_each(|contact| contact.greeting = None);
        let dead = self.address_if_exited(peer);
        self.part(peer, dead.is_none());
        if let Some(theirs) = dead.filter(|_| self.nic.facts().is_shared_memory()) {
            Segment::remove(&theirs.name);
        }
    }

    /// That can be known only of a peer on this host.
    fn address_if_exited(&self, peer: u32) -> Option<Address> {
        let (theirs, same_host) = self.address_of(peer).ok()?;
        (same_host && theirs.whereabouts.has_exited()).then_some(theirs)
    }

    pub(crate) fn repeat_farewells(&mut self) {
        for (peer, left, bytes) in std::mem::take(&mut self.farewells) {
            if self.endpoints.is_vacant(peer) && self.address_if_exited(peer).is_none() {
                self.offer_greeting(peer, bytes.clone());
                self.farewells.extend((left > 1).then(|| (peer, left - 1, bytes)));
            }
        }
    }

    fn offer_greeting(&mut self, peer: u32, bytes: Vec<u8>) {
        self.contacts
            .get_mut(peer)
            .into_iter()
            .for_each(|it| it.greeting = Some((bytes.clone(), Instant::now())));
        if self.send_greeting(peer) {
            self.stall(peer);
        }
    }

    /// The host takes its buffers back next, so no read from `peer` may land any more.
    fn await_reads(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        let is_read = |task: &Task| matches!(*task, Task::Outbound { peer: its, job: Job::Read { .. }, .. } if its == peer);
        let deadline = Instant::now() + LONGEST_READ;
        while !self.is_shut && !self.slots.select(is_read).is_empty() {
            self.poll_quietly();
            let ended: Vec<_> =
                self.deferred.extract_if(.., |it| is_read(&self.slots[it.number].task)).collect();
            ended.into_iter().for_each(|it| self.finish(it.number, it.outcome.map(drop), upcalls));
            if Instant::now() > deadline {
                if self.address_if_exited(peer).is_none() {
                    self.shut(format!("a read from rank {peer} does not end, and only closing libfabric's endpoint stops it"));
                }
                return;
            }
        }
    }

    #[cold]
    pub(crate) fn shut(&mut self, cause: String) {
        for peer in self.endpoints.peers().to_vec() {
            self.part(peer, self.address_if_exited(peer).is_none());
        }
        self.close_endpoint();
        self.endpoints.fail(EVERY_PEER, Failure::Broken, cause);
    }

    /// Some providers close memory before the endpoint, and others after it.
    pub(crate) fn close_endpoint(&mut self) {
        if !self.is_shut && self.nic.facts().must_be_drained() {
            self.drain();
        }
        self.nic.shut();
        self.slots.deregister();
        self.regions = Regions::new(0);
        self.nic.shut();
        self.is_shut = true;
    }

    /// Polls until the peers have been quiet for a while.
    fn drain(&mut self) {
        let (start, mut heard) = (Instant::now(), Instant::now());
        loop {
            // The clock comes first, so that the last thing before closing is a poll.
            let is_over = heard.elapsed() > QUIET || start.elapsed() > LONGEST_DRAIN;
            if self.poll_quietly() {
                heard = Instant::now();
            } else if is_over {
                return;
            }
        }
    }
}

impl Greeter for Port {
    type Endpoint = Endpoint;

    fn parts(&mut self) -> (&mut Handshakes, &mut Endpoints<Endpoint>) {
        (&mut self.handshakes, &mut self.endpoints)
    }

    fn create(&mut self, peer: u32) -> Result<Endpoint, String> {
        let target = match self.contacts.get(peer) {
            Some(contact) => contact.target,
            None => {
                let ((theirs, same_host), facts) = (self.address_of(peer)?, self.nic.facts());
                self.liveness
                    .watch(peer, &theirs.whereabouts, same_host, |name| name == facts.domain);
                // SAFETY: the name has a checksum, and `address_of` has compared it with ours.
                let target = unsafe { self.targets.acquire(&mut self.nic, &theirs.name) }?;
                let contact = Contact { address: theirs, target, greeting: None };
                self.contacts.get_or_insert_with(peer, || contact).target
            }
        };
        let (lanes, unfinished, backlog, sends, credit) = Default::default();
        Ok(Endpoint { target, lanes, unfinished, backlog, sends, credit })
    }

    fn join(&mut self, greeting: &Greeting, epochs: Epochs) -> Result<Joining, String> {
        if let Some(endpoint) = self.endpoints.get_mut(greeting.sender()) {
            endpoint.lanes = Lanes::new(greeting, epochs);
        }
        Ok(Joining::Done)
    }

    fn post(&mut self, peer: u32, greeting: Greeting) {
        let Some(sealed) = greeting.seal(&self.host) else { return };
        let bytes = [bytemuck::bytes_of(&Label::NONE), &sealed].concat();
        if self.endpoints.is_vacant(peer) && self.nic.facts().uses_sockets() {
            self.farewells.retain(|&(other, ..)| other != peer);
            self.farewells.push((peer, FAREWELLS_REPEATED, bytes.clone()));
        }
        self.offer_greeting(peer, bytes);
    }

    fn forget(&mut self, peer: u32) {
        self.liveness.forget(peer);
        self.farewells.retain(|&(other, ..)| other != peer);
        self.contacts.remove(peer).into_iter().for_each(|it| self.targets.release(it.address));
    }

    fn discard(&mut self, peer: u32, endpoint: Endpoint) {
        // The host may give tagged sends to an endpoint that is still connecting.
        if !endpoint.sends.is_empty() {
            self.endpoints.get_or_insert_with(peer, || endpoint);
            self.endpoints.fail(peer, Failure::Unreachable, "the peer has closed its end");
        }
    }
}
