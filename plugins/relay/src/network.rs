//! Sockets to peers by way of the gateways.

use crate::{
    agent::{self, Order, Report, Ticket},
    gateways::{Gateways, level_of_faults},
    mailbox::{Receiver, Sender, mailbox},
};
use serde::{Deserialize, Serialize};
use socket2::Socket;
use std::{
    collections::BTreeMap,
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    time::{Duration, Instant},
};
use weft_gateway::Name;
use weft_sdk::{
    Address as _, Host, Level, Seal,
    net::{Network, Way},
    raw::TOKEN_LEN,
    spawn_quietly,
};

/// The longest that opening waits for a gateway. One that is late is used when it comes.
const FIRST_CONTACT: Duration = Duration::from_secs(2);

/// A rank's name at the gateways. It does not say which: two sites may know one by two addresses.
#[derive(Serialize, Deserialize)]
struct Address(Name);

impl weft_sdk::Address for Address {
    const VERSION: u8 = 1;
}

pub(crate) struct Relayed {
    host: Host,
    /// The gateways, for people.
    label: String,
    name: Name,
    orders: Sender<Order>,
    reports: Receiver<Report>,
    /// The peers that are being called.
    tickets: BTreeMap<u32, Ticket>,
    /// For each of their tickets, what has come of it.
    outcomes: BTreeMap<Ticket, Option<Result<Socket, String>>>,
    latest: Ticket,
}

impl Relayed {
    pub(crate) fn open(host: &Host, gateways: Gateways) -> io::Result<Self> {
        let ((orders, their_orders), (their_reports, reports)) = (mailbox()?, mailbox()?);
        let (count, name) = (gateways.count(), gateways.own_name());
        let label = (0..count).map(|index| gateways.label(index)).collect::<Vec<_>>().join(", ");
        spawn_quietly("weft-relay", move || agent::run(gateways, &their_orders, their_reports))?;
        let (host, (tickets, outcomes, latest)) = (host.clone(), Default::default());
        let mut this = Self { host, label, name, orders, reports, tickets, outcomes, latest };
        this.await_first_contact(count);
        Ok(this)
    }

    /// Peers that have our address then find us at their first try.
    fn await_first_contact(&mut self, gateways: usize) {
        let deadline = Instant::now() + FIRST_CONTACT;
        for _ in 0..gateways {
            let Some(report) = self.reports.wait(deadline - Instant::now()) else { return };
            let is_up = matches!(report, Report::Gateway(_, Ok(())));
            self.hear(report);
            if is_up {
                return;
            }
        }
    }

    /// Gives a caller's socket.
    fn hear(&mut self, report: Report) -> Option<Socket> {
        match report {
            Report::Caller(socket) => return Some(socket),
            Report::Called(ticket, outcome) => *self.outcomes.get_mut(&ticket)? = Some(outcome),
            Report::Gateway(label, Ok(())) => {
                self.host.log(Level::Info, format_args!("listening at the gateway {label}"));
            }
            Report::Gateway(label, Err(why)) => self.host.log(
                level_of_faults(&self.host),
                format_args!("cannot use the gateway {label}, and will keep trying: {why}"),
            ),
        }
        None
    }

    fn name_of(&self, peer: u32) -> Result<Name, String> {
        Ok(Address::look_up(&self.host, peer)?.modules[0].0)
    }
}

impl Network for Relayed {
    fn name(&self) -> &str {
        &self.label
    }

    fn address(&self) -> Vec<u8> {
        Address(self.name).encode()
    }

    fn way(&self, peer: u32) -> Result<Way, String> {
        self.name_of(peer)?;
        Ok(Way { to: "it through a gateway".to_owned(), rail: 0, is_local: false })
    }

    fn connect(&mut self, peer: u32) -> io::Result<Option<Socket>> {
        if let Some(ticket) = self.tickets.get(&peer) {
            let outcome = self.outcomes.get_mut(ticket).and_then(Option::take);
            if outcome.is_some() {
                self.outcomes.remove(ticket);
                self.tickets.remove(&peer);
            }
            return outcome.transpose().map_err(io::Error::other);
        }
        self.latest += 1;
        let name = self.name_of(peer).map_err(io::Error::other)?;
        if !self.orders.send(Order::Call(self.latest, name)) {
            return Err(io::Error::other("the thread that deals with the gateways has ended"));
        }
        self.tickets.insert(peer, self.latest);
        self.outcomes.insert(self.latest, None);
        Ok(None)
    }

    fn abandon(&mut self, peer: u32) {
        if let Some(ticket) = self.tickets.remove(&peer) {
            self.outcomes.remove(&ticket);
            self.orders.send(Order::Abandon(ticket));
        }
    }

    fn wait_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.reports.as_fd())
    }

    fn collect(&mut self) -> Vec<Socket> {
        self.reports.take().into_iter().filter_map(|report| self.hear(report)).collect()
    }

    fn meet(&mut self, token: &[u8; TOKEN_LEN], is_caller: bool) -> Option<OwnedFd> {
        let (theirs, socket) = UnixStream::pair().ok()?;
        // The host may use its token as a secret too, so the gateway gets only a hash of it.
        let token = Seal::new(token, "relay meeting").derive_key();
        self.orders.send(Order::Meet { token, is_caller, socket }).then(|| theirs.into())
    }
}

impl Drop for Relayed {
    fn drop(&mut self) {
        self.orders.send(Order::Stop);
    }
}
