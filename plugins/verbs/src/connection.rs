//! The life of endpoints: connecting over datagrams, and ending.

use crate::{
    address::{self, Address},
    card::{Completion, Path, QueuePair, Route},
    component::explain,
    endpoint::{Contact, Endpoint, Peer},
    handshake::{Greeting, Kind, Step},
    module::Rail,
    pool::Purpose,
};
use weft_abi::{Failure, Upcalls};

/// Queue pair numbers are used again, so each endpoint starts at a packet number of its own.
fn first_packet(module: u64, epoch: u64) -> u32 {
    ((module ^ epoch).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32
}

impl Rail {
    /// The module of `rank` that this one pairs with, and whether it is on this host.
    pub(crate) fn partner(&self, rank: u32) -> Result<(Address, bool), String> {
        let published = self.host.peer(rank).filter(|peer| !peer.addresses.is_empty());
        let published = published.ok_or("it has no RDMA port open")?;
        let theirs: Vec<_> = published
            .addresses
            .iter()
            .map(|bytes| Address::parse(bytes))
            .collect::<Result<_, _>>()?;
        let lower = self.host.job().rank < rank;
        let partner =
            address::partner(&self.address, &self.siblings, &theirs, lower).ok_or_else(|| {
                format!("it has no {:?} port left to pair with {}", self.port.link, self.port.gid)
            })?;
        if partner.fragment != self.address.fragment {
            return Err(format!(
                "its buffers take {} bytes and ours {}: give every rank the same transport.verbs.fragment_size and memlock limit",
                partner.fragment, self.address.fragment
            ));
        }
        Ok((partner, published.same_host))
    }

    pub(crate) fn peer(&mut self, rank: u32) -> &mut Peer {
        self.peers.get_or_insert_with(rank, Peer::default)
    }

    fn make_contact(&mut self, rank: u32) -> Result<(), String> {
        if self.peer(rank).contact.is_none() {
            let (address, same_host) = self.partner(rank)?;
            let path = Path::new(&self.port, address.lid, address.gid, &self.tuning);
            let route = Route::new(&self.completions.device, path)
                .map_err(|error| format!("no route to {}: {error}", address.gid))?;
            self.peer(rank).contact = Some(Contact { address, same_host, path, route });
        }
        Ok(())
    }

    fn make_endpoint(&mut self, rank: u32) -> Result<(), String> {
        if !self.completions.device.port_is_active(self.port.number) {
            return Err("the port is down".to_owned());
        }
        self.make_contact(rank)?;
        let depth = self.plan.send_depth;
        let pair = QueuePair::reliable(&self.completions, &self.shared, depth, self.sender.inline)
            .map_err(|error| explain(&error))?;
        let endpoint = Endpoint::new(pair, depth);
        if let Some(attempt) = &endpoint.attempt {
            self.watch.wake_for_hello(attempt.next_hello);
        }
        self.watch.ranks.push(rank);
        self.last_epoch += 1;
        self.peer(rank).epochs.ours = self.last_epoch;
        self.peer(rank).endpoint = Some(endpoint);
        Ok(())
    }

    /// Starts an endpoint for the host, unless there is one.
    pub(crate) fn begin(&mut self, rank: u32) {
        let peer = self.peer(rank);
        peer.wanted = true;
        if peer.endpoint.is_none() && !peer.failed {
            match self.make_endpoint(rank) {
                Ok(()) => self.greet(rank, Kind::Hello, 0),
                Err(cause) => self.fail(rank, Failure::Unreachable, cause),
            }
        }
    }

    pub(crate) fn greet(&mut self, rank: u32, kind: Kind, echo: u64) {
        let (Some(peer), Some(secret)) = (self.peers.get(rank), self.host.secret()) else { return };
        let Some(Contact { address, route, .. }) = &peer.contact else { return };
        let greeting = Greeting {
            kind,
            rank: self.host.job().rank,
            from: self.address.id,
            to: address.id,
            queue_pair: peer.endpoint.as_ref().map_or(0, |endpoint| endpoint.pair.number),
            epoch: peer.epochs.ours,
            echo,
        };
        if let Err(error) = self.datagrams.send(route, address.datagram_pair, &greeting, &secret) {
            // The pair has stalled, and its completions will say so.
            self.log(log::Level::Debug, format_args!("a greeting to rank {rank} is lost: {error}"));
        }
    }

    /// Starts the datagram pair afresh, under the number that was published.
    #[cold]
    pub(crate) fn revive_datagrams(&mut self) {
        self.log(log::Level::Debug, format_args!("restarting the datagram queue pair"));
        let reopened = self.datagrams.pair.open_datagram(&self.port, &self.tuning);
        self.poll_all();
        self.backlog.retain(|completion| {
            let purpose = Purpose::of(completion.wr_id());
            !matches!(purpose, Purpose::DatagramIn(_) | Purpose::DatagramOut(_))
        });
        if let Err(error) = reopened.and_then(|()| self.datagrams.restock()) {
            self.watch.fail_module(error.to_string());
        }
    }

    /// The greeting in a completed buffer, if a rank of this job meant it for this module.
    #[cold]
    pub(crate) fn take_greeting(
        &mut self,
        buffer: u32,
        completion: &Completion,
    ) -> Option<Greeting> {
        let job = self.host.job();
        let greeting = self
            .datagrams
            .receive(buffer, completion, self.host.secret().as_ref())
            .map_err(|_| self.datagrams.stalled = true)
            .ok()?
            .filter(|greeting| {
                greeting.to == self.address.id
                    && greeting.rank < job.size
                    && greeting.rank != job.rank
            });
        self.counts.rejected_datagrams += u64::from(greeting.is_none());
        greeting
    }

    #[cold]
    pub(crate) fn answer(&mut self, greeting: &Greeting, upcalls: &mut Upcalls<'_>) {
        let rank = greeting.rank;
        if let Err(cause) = self.make_contact(rank) {
            return self.log(log::Level::Debug, format_args!("cannot answer rank {rank}: {cause}"));
        }
        let peer = self.peer(rank);
        if peer.failed || peer.contact.as_ref().is_none_or(|c| c.address.id != greeting.from) {
            return;
        }
        match peer.epochs.judge(greeting) {
            Step::Ignore => {}
            Step::Disown => self.greet(rank, Kind::Closed, greeting.epoch),
            Step::Orphaned => self.orphan(rank, greeting.kind),
            Step::Continue => self.proceed(greeting, upcalls),
            Step::Join => match self.join(greeting) {
                Ok(()) => self.proceed(greeting, upcalls),
                Err(cause) => {
                    self.log(log::Level::Warn, format_args!("refusing rank {rank}: {cause}"));
                    self.greet(rank, Kind::Refused, greeting.epoch);
                    self.fail(rank, Failure::Unreachable, cause);
                }
            },
        }
    }

    fn join(&mut self, greeting: &Greeting) -> Result<(), String> {
        if self.peer(greeting.rank).endpoint.is_none() {
            self.make_endpoint(greeting.rank)?;
        }
        let (ours, tuning) = (self.address, self.tuning);
        let Peer { endpoint: Some(endpoint), contact: Some(contact), epochs, silent, .. } =
            self.peer(greeting.rank)
        else {
            unreachable!("an endpoint is made with its contact")
        };
        (epochs.theirs, *silent) = (greeting.epoch, false);
        let theirs = contact.address;
        let packets = (first_packet(ours.id, epochs.ours), first_packet(theirs.id, epochs.theirs));
        let (mtu, reads) = (ours.mtu.min(theirs.mtu), ours.reads.min(theirs.reads));
        endpoint
            .pair
            .connect(contact.path, greeting.queue_pair, packets, mtu, reads, &tuning)
            .map_err(|error| explain(&error))
    }

    fn proceed(&mut self, greeting: &Greeting, upcalls: &mut Upcalls<'_>) {
        if greeting.echo != 0 {
            self.establish(greeting.rank, upcalls);
        }
        if greeting.kind == Kind::Hello {
            let ready = self.peer(greeting.rank).ready().is_some();
            self.greet(
                greeting.rank,
                if ready { Kind::Ready } else { Kind::Hello },
                greeting.epoch,
            );
        }
    }

    /// Both queue pairs are known to be joined.
    #[cold]
    pub(crate) fn establish(&mut self, rank: u32, upcalls: &mut Upcalls<'_>) {
        if self.peer(rank).endpoint.as_mut().and_then(|endpoint| endpoint.attempt.take()).is_some()
        {
            self.log(log::Level::Debug, format_args!("connected to rank {rank}"));
            upcalls.connected(rank);
        }
    }

    fn orphan(&mut self, rank: u32, kind: Kind) {
        let peer = self.peer(rank);
        if peer.ready().is_some() {
            self.fail(rank, Failure::Broken, "the peer has closed its queue pair".to_owned());
        } else if kind == Kind::Refused {
            self.fail(
                rank,
                Failure::Unreachable,
                "the peer could not make a queue pair; its log says why".to_owned(),
            );
        } else {
            // Nothing has been sent on it, so the host need not know.
            let wanted = peer.wanted;
            self.end(rank);
            if wanted {
                self.begin(rank);
            }
        }
    }

    /// Closes the endpoint, and gives the tokens of its unfinished transfers.
    pub(crate) fn end(&mut self, rank: u32) -> Vec<u64> {
        self.watch.forget(rank);
        let Some(peer) = self.peers.get_mut(rank) else { return Vec::new() };
        let theirs = peer.epochs.theirs;
        peer.epochs.retire();
        (peer.failed, peer.wanted) = (false, false);
        let Some(endpoint) = peer.endpoint.take() else { return Vec::new() };
        let tokens = self.retire(endpoint, theirs != 0);
        if theirs != 0 {
            self.greet(rank, Kind::Closed, theirs);
        }
        tokens
    }
}
