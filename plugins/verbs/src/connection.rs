//! Connecting queue pairs, by greetings over the datagram pair.

use crate::{
    address::{self, Address},
    card::{Completion, Link, Path, QueuePair, Route},
    component::explain,
    endpoint::{Contact, Endpoint, Way},
    module::Rail,
    pool::Purpose,
    resolver::Outcome,
};
use std::time::Duration;
use weft_sdk::{
    Address as _, Endpoints, Epochs, Failure, Greeter, Greeting, Handshakes, Joining, Level,
    Upcalls, has_exited,
};

impl Rail {
    /// The module of `peer` that this one pairs with.
    pub(crate) fn find_contact(&self, peer: u32) -> Result<Contact, String> {
        let theirs = Address::look_up(&self.host, peer)?;
        let (same_host, alias, ours) = (theirs.same_host, theirs.alias, &self.address);
        let address = address::partner(self.index, &self.siblings, &theirs.modules, alias < peer)
            .ok_or_else(|| {
            let Address { link, gid, partition_key, .. } = ours;
            format!(
                "it has no {link:?} port in partition {partition_key:#x} left to pair with {gid}"
            )
        })?;
        if address.fragment != ours.fragment {
            return Err(format!(
                "its buffers take {} bytes and ours {}: give every rank the same transport.verbs.fragment_size and memlock limit",
                address.fragment, ours.fragment
            ));
        }
        let path = Path::new(&self.port, address.lid, address.gid, &self.tuning);
        Ok(Contact {
            address,
            same_host,
            path,
            way: Way::Unknown,
            alias,
            silent: false,
            warned: false,
        })
    }

    /// Starts the datagram pair afresh, under the number that was published.
    #[cold]
    pub(crate) fn revive_datagrams(&mut self) {
        self.log(Level::Debug, format_args!("restarting the datagram queue pair"));
        let reopened = self.datagrams.pair.open_datagram(&self.port);
        self.poll_all();
        self.backlog.retain(|completion| {
            let purpose = Purpose::of(completion.wr_id());
            !matches!(purpose, Purpose::DatagramIn(_) | Purpose::DatagramOut(_))
        });
        if let Err(error) = reopened.and_then(|()| self.datagrams.restock()) {
            self.fail_module(error.to_string());
        }
    }

    /// The greeting in a completed buffer, if a peer meant it for this module.
    #[cold]
    pub(crate) fn take_greeting(
        &mut self,
        buffer: u32,
        completion: &Completion,
    ) -> Option<Greeting> {
        let received = self.datagrams.receive(buffer, completion, &self.host);
        self.datagrams.stalled |= received.is_err();
        let greeting = received.ok()?.filter(|greeting| greeting.rail == self.address.id);
        self.counts.datagrams_rejected += u64::from(greeting.is_none());
        greeting
    }

    /// Acts on what the resolver has finished, and says whether it has finished anything.
    #[cold]
    pub(crate) fn take_outcomes(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        let outcomes = self.resolver.take();
        let any = !outcomes.is_empty();
        for outcome in outcomes {
            match outcome {
                Outcome::Route { peer, module, .. }
                    if self.contacts.get(peer).is_none_or(|it| it.address.id != module) => {}
                Outcome::Route { peer, route, .. } => self.take_route(peer, route),
                Outcome::Joined { peer, pair, .. }
                    if self.endpoints.live(peer).is_none_or(|it| it.number != pair) => {}
                Outcome::Joined { peer, result: Ok(()), .. } => self.joined(peer, upcalls),
                Outcome::Joined { peer, result: Err(error), .. } => {
                    self.fail(peer, Failure::Unreachable, explain(&error))
                }
            }
        }
        any
    }

    fn take_route(&mut self, peer: u32, route: std::io::Result<Route>) {
        let Some(Contact { way, address, .. }) = self.contacts.get_mut(peer) else { return };
        match (std::mem::replace(way, Way::Unknown), route) {
            (Way::Sought(greeting), Ok(route)) => {
                *way = Way::Found(route.into());
                greeting.into_iter().for_each(|greeting| self.post(peer, greeting));
            }
            (_, Err(error)) if self.endpoints.get(peer).is_some() => {
                let cause = format!("no route to {}: {error}", address.gid);
                self.fail(peer, Failure::Unreachable, cause);
            }
            _ => {}
        }
    }
}

impl Greeter for Rail {
    type Endpoint = Endpoint;

    fn parts(&mut self) -> (&mut Handshakes, &mut Endpoints<Endpoint>) {
        (&mut self.handshakes, &mut self.endpoints)
    }

    fn create(&mut self, peer: u32) -> Result<Endpoint, String> {
        if !self.completions.device.port_is_active(self.port.number) {
            return Err("the port is down".to_owned());
        }
        let (contact, depth) = (self.find_contact(peer)?, self.plan.send_depth);
        let alias = self.contacts.get_or_insert_with(peer, || contact).alias;
        let pair = QueuePair::reliable(&self.completions, &self.shared, depth, self.sender.inline);
        Ok(Endpoint::new(pair.map_err(|error| explain(&error))?, alias, depth))
    }

    fn join(&mut self, greeting: &Greeting, epochs: Epochs) -> Result<Joining, String> {
        let peer = greeting.sender();
        let both = self.endpoints.get_mut(peer).zip(self.contacts.get_mut(peer));
        let (endpoint, contact) = both.expect("an endpoint is made with its contact");
        (endpoint.joined, contact.silent) = (true, false);
        let (pair, number, remote) = (endpoint.pair.clone(), endpoint.number, greeting.end);
        let (ours, theirs, path, tuning) =
            (self.address, contact.address, contact.path, self.tuning);
        let (mtu, reads) = (ours.mtu.min(theirs.mtu), ours.reads.min(theirs.reads));
        // Queue pair numbers are used again, so each endpoint starts at a packet number of its own.
        let first = |epoch: u64| (epoch.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32;
        let packets = (first(epochs.ours()), first(epochs.theirs()));
        let connect = move || pair.connect(path, remote, packets, mtu, reads, &tuning);
        let joining = match self.port.link {
            Link::InfiniBand => connect().map(|()| Joining::Done),
            _ => self
                .resolver
                .start(move || Outcome::Joined { peer, pair: number, result: connect() })
                .map(|()| Joining::Begun),
        };
        joining.map_err(|error| explain(&error))
    }

    fn post(&mut self, peer: u32, mut greeting: Greeting) {
        let Some(Contact { address, way, path, .. }) = self.contacts.get_mut(peer) else { return };
        let Way::Found(route) = way else {
            if let Way::Unknown = std::mem::replace(way, Way::Sought(Some(greeting))) {
                let (device, path, module) = (self.completions.device.clone(), *path, address.id);
                if self.port.link == Link::InfiniBand {
                    self.take_route(peer, Route::new(&device, path));
                } else if let Err(error) = self.resolver.start(move || Outcome::Route {
                    peer,
                    module,
                    route: Route::new(&device, path),
                }) {
                    self.take_route(peer, Err(error));
                }
            }
            return;
        };
        (greeting.rail, greeting.end) =
            (address.id, self.endpoints.get(peer).map_or(0, |it| it.number));
        let sealed = greeting.seal(&self.host).unwrap_or_default();
        if let Err(error) = self.datagrams.send(route, address.datagram_pair, &sealed) {
            // The pair has stalled, and its completions will say so.
            self.log(Level::Debug, format_args!("a greeting to rank {peer} is lost: {error}"));
        }
    }

    fn discard(&mut self, peer: u32, endpoint: Endpoint) {
        self.retire(peer, endpoint);
    }

    fn forget(&mut self, peer: u32) {
        self.contacts.remove(peer);
    }

    fn still_waiting(&mut self, peer: u32, waited: Duration) {
        let Some(contact) = self.contacts.get_mut(peer) else { return };
        let (Address { pid, gid, .. }, timeout) = (contact.address, self.tuning.link_timeout);
        if contact.same_host && has_exited(pid) {
            self.fail(peer, Failure::Exited, "its process has ended".to_owned());
        } else if !self.completions.device.port_is_active(self.port.number) {
            self.fail(peer, Failure::Unreachable, "the port is down".to_owned());
        } else if contact.silent && waited > timeout / 2 {
            self.fail(
                peer,
                Failure::Unreachable,
                format!("{gid} fell silent, and still does not answer"),
            );
        } else if !contact.same_host
            && waited > timeout * 10
            && !std::mem::replace(&mut contact.warned, true)
        {
            let why = "it is busy, or this port does not reach it (see transport.verbs.devices)";
            let seconds = waited.as_secs();
            self.log(
                Level::Warn,
                format_args!("rank {peer} at {gid} has not answered for {seconds} s: {why}"),
            );
        }
    }
}
