//! The life of endpoints: linking, failing and closing.

use crate::{
    address::Address,
    endpoint::{Contact, Endpoint, Kept},
    module::Port,
    operations::Task,
    recovery::blocked,
    ucx::{self, Code, Link, Started},
};
use std::time::{Duration, Instant};
use weft_sdk::{
    Address as _, Endpoints, Epochs, Failure, Greeter, Greeting, Handshakes, Joining, Label, Lanes,
    Level, TagMatch, Upcalls,
};

/// UCX ends the requests of a closed link in far fewer calls and far less time than this, unless
/// the peer's shared-memory queue is full. Then it keeps them, though it reads them no more.
const CLOSING: (usize, Duration) = (1000, Duration::from_millis(100));

impl Port {
    pub(crate) fn contact(&mut self, peer: u32) -> &mut Contact {
        self.contacts.get_or_insert_with(peer, Contact::default)
    }

    /// The latest address of `peer`, and whether that is on this host.
    pub(crate) fn address_of(&self, peer: u32) -> Result<(Address, bool), String> {
        let (rank, contact) = (self.host.job().rank, self.contacts.get(peer));
        if let Some(rank) = contact.and_then(|contact| contact.blocked_rank) {
            return Err(blocked(rank));
        }
        let own = (peer == rank).then_some(&self.address);
        if let Some(known) = contact.and_then(|contact| contact.new_address.as_ref()).or(own) {
            return Address::decode(known).map(|address| (address, true));
        }
        let mut published = Address::look_up(&self.host, peer)?;
        // No bulletin tells it of our new worker.
        if !published.same_host && self.has_moved {
            return Err(blocked(rank));
        }
        Ok((published.modules.swap_remove(0), published.same_host))
    }

    fn link(&mut self, peer: u32) -> Result<Link, String> {
        if let Some(link) = self.contact(peer).link.take() {
            return Ok(link);
        }
        let ((address, same_host), is_other) =
            (self.address_of(peer)?, peer != self.host.job().rank);
        // SAFETY: the checksum shows that the address is as a worker gave it.
        let link = unsafe { self.worker.link(&address.worker, is_other) }.map_err(|cause| {
            ucx::take_log().into_iter().fold(cause, |cause, line| format!("{cause}; {line}"))
        })?;
        let paths = link.paths();
        self.host.log(
            Level::Info,
            format_args!("UCX {} reaches rank {peer} by {paths}", ucx::version()),
        );
        // UCX's keepalive misses a peer that dies before it answers the first long send to it, one
        // that its parent has not reaped, and a TCP link that falls silent under traffic.
        let uses = |interface: &str| {
            paths.split(' ').any(|path| path.strip_prefix("tcp/") == Some(interface))
        };
        self.liveness.watch(peer, &address.whereabouts, same_host, uses);
        self.next_keepalive.get_or_insert_with(Instant::now);
        Ok(link)
    }

    /// In offload mode UCX takes messages from anyone, so there is nothing to prove or to wait for.
    pub(crate) fn begin_unproven(&mut self, peer: u32) {
        if self.endpoints.is_vacant(peer) {
            match self.create(peer) {
                Ok(endpoint) => {
                    self.endpoints.get_or_insert_with(peer, || endpoint);
                    self.endpoints.announce_later(peer);
                }
                Err(cause) => _ = self.endpoints.fail(peer, Failure::Unreachable, cause),
            }
        }
    }

    /// Closes the link to `peer`, and drops what UCX has offered on it.
    pub(crate) fn unlink(&mut self, peer: u32) {
        let mut endpoint =
            self.endpoints.get_mut(peer).map(|it| (it.link.take(), std::mem::take(&mut it.lanes)));
        for kept in endpoint.iter_mut().flat_map(|(_, lanes)| lanes.drain()) {
            if let Kept::Offer(offer) = kept {
                self.worker.decline(offer);
            }
        }
        let links = [endpoint.and_then(|(link, _)| link), self.contact(peer).link.take()];
        links.into_iter().flatten().for_each(|link| self.worker.close(link));
    }

    #[cold]
    pub(crate) fn link_broke(&mut self, id: usize, code: Code) {
        let is_it = |link: &Option<Link>| link.as_ref().is_some_and(|link| link.id() == id);
        let owns = |&(peer, contact): &(u32, &Contact)| {
            is_it(&contact.link) || self.endpoints.get(peer).is_some_and(|it| is_it(&it.link))
        };
        let owner = self.contacts.iter().find(owns).map(|(peer, _)| peer);
        owner.into_iter().for_each(|peer| self.fail_unless_ok(peer, code));
    }

    /// Fails the endpoint to `peer`. With none, only greetings have used the link.
    #[cold]
    pub(crate) fn break_link(&mut self, peer: u32, cause: String) {
        if self.endpoints.get(peer).is_some() {
            self.endpoints.fail(peer, Failure::Broken, cause);
        } else {
            self.unlink(peer);
        }
    }

    /// Closes the endpoint, and ends its operations.
    pub(crate) fn end(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        // Even a peer that we have not heard of may have begun to write.
        if !self.is_deaf {
            self.probe.want();
        }
        if self.endpoints.is_vacant(peer) {
            return;
        }
        let was_well = self.endpoints.fail(peer, Failure::Broken, "it is being closed");
        self.handle_events(upcalls);
        self.forget_failed_cancels();
        self.unlink(peer);
        self.drain(peer, upcalls);
        self.being_cut_off.retain(|&other| other != peer);
        self.endpoints.remove(peer);
        self.part(peer, was_well);
    }

    fn tasks_of(&mut self, peer: u32) -> impl Iterator<Item = (usize, &mut Task)> {
        let tasks = self.operations.iter_mut().map(|(number, task, _)| (number, task));
        tasks.filter(move |(_, task)| task.peer() == Some(peer))
    }

    /// Ends the operations of a link that has been closed.
    fn drain(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        let (mut calls, deadline) = (0, Instant::now() + CLOSING.1);
        while self.tasks_of(peer).next().is_some()
            && (calls < CLOSING.0 || Instant::now() < deadline)
        {
            calls += 1;
            self.pump(None);
            self.handle_events(upcalls);
        }
        let stuck = self
            .tasks_of(peer)
            .map(|(number, task)| (number, std::mem::replace(task, Task::Abandoned)));
        for (number, task) in stuck.collect::<Vec<_>>() {
            self.host.log(
                Level::Debug,
                format_args!("UCX has not returned an operation with rank {peer}"),
            );
            self.conclude(task, number, Code::CLOSED, &TagMatch::default(), upcalls);
        }
    }
}

impl Greeter for Port {
    type Endpoint = Endpoint;

    fn parts(&mut self) -> (&mut Handshakes, &mut Endpoints<Endpoint>) {
        (&mut self.handshakes, &mut self.endpoints)
    }

    fn create(&mut self, peer: u32) -> Result<Endpoint, String> {
        Ok(Endpoint { link: Some(self.link(peer)?), ..Endpoint::default() })
    }

    fn join(&mut self, greeting: &Greeting, epochs: Epochs) -> Result<Joining, String> {
        if let Some(endpoint) = self.endpoints.get_mut(greeting.sender()) {
            endpoint.lanes = Lanes::new(greeting, epochs);
        }
        Ok(Joining::Done)
    }

    fn post(&mut self, peer: u32, greeting: Greeting) {
        if self.endpoints.get(peer).is_none() {
            self.contact(peer).link = self.link(peer).ok();
        }
        let own = self.endpoints.get(peer).and_then(|endpoint| endpoint.link.as_ref());
        let Some(link) = own.or(self.contacts.get(peer).and_then(|it| it.link.as_ref())) else {
            return;
        };
        let (sealed, (_, slot)) =
            (greeting.seal(&self.host).unwrap_or_default(), self.operations.next(&self.worker));
        slot.label = Label::NONE;
        slot.room(sealed.len()).copy_from_slice(&sealed);
        let payload: *const [u8] = slot.room(sealed.len());
        // SAFETY: the slot is occupied until the request ends.
        match unsafe {
            self.worker.send_message(
                link,
                bytemuck::bytes_of(&slot.label),
                &*payload,
                false,
                &slot.ticket,
            )
        } {
            Started::Pending(request) => self.operations.occupy(Task::Greeting, request),
            Started::Over(code) => self.fail_unless_ok(peer, code),
        }
    }

    fn discard(&mut self, _peer: u32, endpoint: Endpoint) {
        self.probe.want();
        endpoint.link.into_iter().for_each(|link| self.worker.close(link));
    }
}
