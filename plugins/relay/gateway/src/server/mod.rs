//! The gateway: one thread, and no call that blocks.
//!
//! A connection waits in the `lobby` until it has proved the key. The `switchboard` then holds
//! it as a `connection`, finds its partner, and copies between the two.

mod backoff;
mod connection;
mod lobby;
mod switchboard;

use crate::Key;
use backoff::Backoff;
use lobby::Lobby;
use rustix::{
    buffer::spare_capacity,
    event::{Timespec, epoll},
    io::Errno,
    process::{Resource, getrlimit},
};
use socket2::{Domain, Socket, Type};
use std::{
    io,
    net::SocketAddr,
    os::fd::AsFd,
    time::{Duration, Instant},
};
use switchboard::Switchboard;
use weft_sdk::PollSet;

/// A descriptor's key in the poll set. A connection keeps its own, and no other ever has it.
type Id = u64;

const STOP: Id = Id::MAX;
/// The listening sockets count down from here.
const FIRST_LISTENER: Id = STOP - 1;
/// The descriptors that are not for the key's holders.
const OTHER_DESCRIPTORS: usize = Lobby::CAPACITY + 32;
const ACCEPTS_AT_ONCE: usize = 64;

/// A gateway.
pub struct Server {
    poll_set: PollSet,
    listeners: Vec<Socket>,
    lobby: Lobby,
    switchboard: Switchboard,
}

impl Server {
    /// Listens on `addresses`, for at most so many connections of the key's holders: by default
    /// 16384, or as many as the process has descriptors for.
    pub fn open(
        addresses: &[SocketAddr],
        key: Key,
        max_connections: Option<usize>,
    ) -> Result<Self, String> {
        let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) as usize;
        let max_connections =
            max_connections.unwrap_or(allowed.saturating_sub(OTHER_DESCRIPTORS).clamp(4, 16384));
        let needed = max_connections + OTHER_DESCRIPTORS;
        if allowed < needed {
            return Err(format!(
                "{max_connections} connections take {needed} file descriptors, and the limit is {allowed}: lower --max-connections, or raise `ulimit -n`"
            ));
        }
        let poll_set = PollSet::new().map_err(|error| format!("cannot poll: {error}"))?;
        let open = |(index, &address)| {
            listen(address)
                .and_then(|socket| {
                    Ok(poll_set.add(&socket, FIRST_LISTENER - index).map(|()| socket)?)
                })
                .map_err(|error| format!("cannot listen on {address}: {error}"))
        };
        Ok(Self {
            listeners: (0..).zip(addresses).map(open).collect::<Result<_, _>>()?,
            lobby: Lobby::new(poll_set.clone(), key),
            switchboard: Switchboard::new(poll_set.clone(), max_connections),
            poll_set,
        })
    }

    /// Where it listens, with the ports that the kernel chose for port 0.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.listeners.iter().filter_map(|it| it.local_addr().ok()?.as_socket()).collect()
    }

    /// The most connections of the key's holders.
    pub fn max_connections(&self) -> usize {
        self.switchboard.max_connections
    }

    /// Serves until `stop` is readable.
    pub fn run(mut self, stop: impl AsFd) -> io::Result<()> {
        self.poll_set.add(&stop, STOP)?;
        let (mut events, mut backoff) = (Vec::with_capacity(256), Backoff::new());
        loop {
            let now = Instant::now();
            let deadline = self.lobby.expire(now).into_iter().chain(self.switchboard.check(now));
            let deadline = deadline.chain(backoff.polls(now).then_some(now)).min();
            let timeout = deadline.and_then(|it| Timespec::try_from(it - now).ok());
            match epoll::wait(&self.poll_set, spare_capacity(&mut events), timeout.as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            if !events.is_empty() {
                backoff.note_events();
            } else if backoff.polls(now) {
                backoff.give_way();
            }
            for id in events.drain(..).map(|event| event.data.u64()) {
                match id {
                    STOP => return Ok(()),
                    _ if id >= STOP - self.listeners.len() as Id => {
                        self.accept(FIRST_LISTENER - id)
                    }
                    _ if self.switchboard.serve(id) => {}
                    _ => self.lobby.hear(id).into_iter().for_each(|it| self.switchboard.admit(it)),
                }
            }
        }
    }

    fn accept(&mut self, index: Id) {
        for _ in 0..ACCEPTS_AT_ONCE {
            match self.listeners[index as usize].accept() {
                Ok((socket, from)) => self.lobby.enter(socket, from),
                Err(error) if weft_sdk::net::is_out_of_descriptors(&error) => {
                    // The whole system is short of them. Asking again at once would only spin.
                    return std::thread::sleep(Duration::from_millis(1));
                }
                Err(_) => return,
            }
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    // A gateway that is restarted finds its old connections still closing.
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_tcp_nodelay(true)?;
    if address.ip().is_loopback() {
        // Nothing congests within a host, and an algorithm that paces only costs.
        let _ = socket.set_tcp_congestion(b"reno");
    }
    socket.bind(&address.into())?;
    socket.listen(i32::MAX)?;
    Ok(socket)
}
