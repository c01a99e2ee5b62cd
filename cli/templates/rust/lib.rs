//! A Weft transport over Unix sockets, to grow into your own. `weft_abi::raw` states every rule.
//!
//! An endpoint is two connections, one each way, so it does not matter who connects first.
//! A frame is one packet: its header, then its payload. Both lanes share the connection.

use rustix::{
    event::{PollFd, PollFlags, Timespec, epoll, poll},
    fd::{AsRawFd, OwnedFd},
    io::{Errno, Result},
    net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt},
};
use std::{collections::BTreeSet, ffi::CStr, mem::MaybeUninit};
use weft_abi::{
    Capabilities, Component, Description, Failure, Fragment, Header, Host, Module, Param,
    PeerTable, SendFlags, Sleep, Status, Upcalls, raw,
};

const MAX_FRAGMENT: usize = 16 << 10;
const HEADER: usize = size_of::<Header>();
const BATCH: usize = 16;
const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);
/// The epoll key of the listener. A connection has its peer's rank for a key.
const LISTENER: u32 = u32::MAX;

weft_abi::export!(Transport);

struct Transport;

impl Component for Transport {
    type Module = Sockets;
    const NAME: &'static CStr = c"@NAME@";
    const VERSION: &'static CStr = weft_abi::package_version!();
    const PARAMS: &'static [Param] = &[Param::new(
        c"socket_buffer",
        raw::PARAM_SIZE,
        c"128 KiB",
        c"The kernel's buffer for the frames to one peer.",
    )
    .range(64 << 10, 1 << 30)];

    fn open(host: Host) -> std::result::Result<Vec<Sockets>, String> {
        Ok(vec![Sockets::listen(host).map_err(|error| format!("cannot listen: {error}"))?])
    }
}

#[derive(Default)]
struct Endpoint {
    out: Option<OwnedFd>,
    inbound: Option<OwnedFd>,
    /// From a peer that has connected anew, until the host disconnects the old endpoint.
    next_inbound: Option<OwnedFd>,
    /// The host has had its `connected`.
    announced: bool,
    /// The host has had its `failed`.
    failed: bool,
    /// Why it cannot go on.
    error: Option<Errno>,
}

struct Sockets {
    host: Host,
    epoll: OwnedFd,
    listener: OwnedFd,
    /// The listener's abstract name. A connecting socket appends two ranks to it for its own,
    /// and so says who is calling.
    name: Vec<u8>,
    endpoints: PeerTable<Endpoint>,
    /// The peers about which the host may have something to hear.
    news: BTreeSet<u32>,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    frames_sent: u64,
}

fn socket() -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
}

fn key(peer: u32) -> epoll::EventData {
    epoll::EventData::new_u64(peer.into())
}

/// Whether the kernel says that `pid` is at the other end.
fn is_process(connection: &OwnedFd, pid: i32) -> bool {
    sockopt::socket_peercred(connection).is_ok_and(|other| other.pid.as_raw_pid() == pid)
}

impl Sockets {
    fn listen(host: Host) -> Result<Self> {
        let (epoll, listener) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, socket()?);
        net::bind(&listener, &SocketAddrUnix::new_unnamed())?;
        net::listen(&listener, 4096)?;
        epoll::add(&epoll, &listener, key(LISTENER), epoll::EventFlags::IN)?;
        let bound = SocketAddrUnix::try_from(net::getsockname(&listener)?)?;
        Ok(Self {
            host,
            epoll,
            listener,
            name: bound.abstract_name().ok_or(Errno::INVAL)?.to_vec(),
            endpoints: PeerTable::default(),
            news: BTreeSet::new(),
            outgoing: vec![0; HEADER + MAX_FRAGMENT],
            incoming: vec![0; HEADER + MAX_FRAGMENT],
            frames_sent: 0,
        })
    }

    /// The process and the listener that `peer` published, or why it cannot be reached.
    fn look_up(&self, peer: u32) -> std::result::Result<(i32, &[u8]), &'static str> {
        let published = self.host.peer(peer).ok_or("its address cannot be looked up")?;
        let address = published.addresses.first().ok_or("it has not opened this transport")?;
        let (pid, name) = address.split_first_chunk().ok_or("its address is malformed")?;
        published
            .same_host
            .then_some((i32::from_ne_bytes(*pid), name))
            .ok_or("it is on another host")
    }

    fn dial(&self, peer: u32) -> Result<OwnedFd> {
        let (pid, name) = self.look_up(peer).map_err(|_| Errno::HOSTUNREACH)?;
        let own = [&self.name[..], &peer.to_ne_bytes(), &self.host.job().rank.to_ne_bytes()];
        let out = socket()?;
        sockopt::set_socket_send_buffer_size(&out, self.host.size("socket_buffer"))?;
        net::bind(&out, &SocketAddrUnix::new_abstract_name(&own.concat())?)?;
        net::connect(&out, &SocketAddrUnix::new_abstract_name(name)?)?;
        epoll::add(&self.epoll, &out, key(peer), epoll::EventFlags::empty())?;
        is_process(&out, pid).then_some(out).ok_or(Errno::PERM)
    }

    fn endpoint(&mut self, peer: u32) -> &mut Endpoint {
        self.endpoints.get_or_insert_with(peer, Endpoint::default)
    }

    fn note_error(&mut self, peer: u32, error: Errno) {
        self.endpoint(peer).error.get_or_insert(error);
        self.news.insert(peer);
    }

    fn accept_peers(&mut self) {
        while let Ok((connection, caller)) = net::acceptfrom_with(&self.listener, FLAGS) {
            let caller = caller.and_then(|caller| SocketAddrUnix::try_from(caller).ok());
            let rank =
                caller.and_then(|it| Some(u32::from_ne_bytes(*it.abstract_name()?.last_chunk()?)));
            if let Some(peer) = rank.filter(|&rank| rank < self.host.job().size)
                && self.look_up(peer).is_ok_and(|(pid, _)| is_process(&connection, pid))
            {
                self.adopt(peer, connection);
            }
        }
    }

    fn adopt(&mut self, peer: u32, connection: OwnedFd) {
        let endpoint = self.endpoint(peer);
        if endpoint.inbound.is_some() || endpoint.failed {
            endpoint.next_inbound = Some(connection);
            return;
        }
        match epoll::add(&self.epoll, &connection, key(peer), epoll::EventFlags::IN) {
            Ok(()) => self.endpoint(peer).inbound = Some(connection),
            Err(error) => self.note_error(peer, error),
        }
        self.news.insert(peer);
    }

    fn announce(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        let endpoint = self.endpoint(peer);
        if !endpoint.announced && (endpoint.inbound.is_some() || endpoint.error.is_none()) {
            endpoint.announced = true;
            upcalls.connected(peer);
        }
    }

    /// Delivers up to `most` frames.
    fn receive(&mut self, peer: u32, most: usize, upcalls: &mut Upcalls<'_>) {
        self.announce(peer, upcalls);
        for _ in 0..most {
            let Some(inbound) = self.endpoints.get(peer).and_then(|it| it.inbound.as_ref()) else {
                return;
            };
            let len = match net::recv(inbound, &mut self.incoming[..], net::RecvFlags::empty()) {
                Ok((len, _)) => len,
                Err(Errno::AGAIN) => return,
                Err(error) => return self.note_error(peer, error),
            };
            let Some((&bytes, payload)) = self.incoming[..len].split_first_chunk() else {
                return self.note_error(peer, Errno::CONNRESET);
            };
            upcalls.deliver(peer, &[Fragment::new(&Header { bytes }, payload)]);
        }
    }

    fn tell_news(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.announce(peer, upcalls);
        let Endpoint { error: Some(error), failed: false, .. } = *self.endpoint(peer) else {
            return;
        };
        // `failed` comes after every frame that can still be read.
        self.accept_peers();
        if let Some(inbound) = &self.endpoint(peer).inbound {
            let _ = net::shutdown(inbound, net::Shutdown::Read);
        }
        self.receive(peer, usize::MAX, upcalls);
        let endpoint = self.endpoint(peer);
        (endpoint.out, endpoint.inbound, endpoint.failed) = (None, None, true);
        let failure = if endpoint.announced { Failure::Broken } else { Failure::Unreachable };
        upcalls.failed(peer, failure, &error.to_string());
    }

    fn watch_room(&self, peer: u32, events: epoll::EventFlags) {
        if let Some(out) = self.endpoints.get(peer).and_then(|endpoint| endpoint.out.as_ref()) {
            let _ = epoll::modify(&self.epoll, out, key(peer), events);
        }
    }
}

impl Module for Sockets {
    fn describe(&self) -> Description {
        Description {
            name: "unix".to_owned(),
            address: [&std::process::id().to_ne_bytes(), &self.name[..]].concat(),
            capabilities: Capabilities {
                features: raw::FEATURE_RELIABLE,
                priority: 1,
                latency_ns: 3000,
                bandwidth_mbps: 3000,
                max_fragment: MAX_FRAGMENT,
                eager_limit: MAX_FRAGMENT,
                ..Capabilities::default()
            },
            wait_fd: Some(self.epoll.as_raw_fd()),
        }
    }

    fn reach(&mut self, peer: u32) -> std::result::Result<(), String> {
        self.look_up(peer).map(drop).map_err(str::to_owned)
    }

    fn connect(&mut self, peer: u32) {
        if let Endpoint { out: None, error: None, .. } = self.endpoint(peer) {
            match self.dial(peer) {
                Ok(out) => self.endpoint(peer).out = Some(out),
                Err(error) => self.note_error(peer, error),
            }
            self.news.insert(peer);
        }
    }

    // Nothing is ever pending here. Whatever is must be completed as aborted.
    fn disconnect(&mut self, peer: u32, _: &mut Upcalls<'_>) {
        self.news.remove(&peer);
        if let Some(next) = self.endpoints.remove(peer).and_then(|endpoint| endpoint.next_inbound) {
            self.adopt(peer, next);
        }
    }

    fn reserve(&mut self, peer: u32, _: SendFlags, len: usize) -> Option<&mut [u8]> {
        let out = self.endpoints.get(peer).filter(|it| it.error.is_none())?.out.as_ref()?;
        // `commit` may not answer busy, so ask now. A writable socket takes a whole packet.
        if poll(&mut [PollFd::new(out, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1) {
            return Some(&mut self.outgoing[HEADER..][..len]);
        }
        // Room must end a sleep.
        self.watch_room(peer, epoll::EventFlags::OUT);
        None
    }

    fn commit(&mut self, peer: u32, _: SendFlags, header: &Header, len: usize, _: u64) -> Status {
        self.outgoing[..HEADER].copy_from_slice(&header.bytes);
        if let Some(out) = self.endpoints.get(peer).and_then(|endpoint| endpoint.out.as_ref())
            && let Err(error) =
                net::send(out, &self.outgoing[..HEADER + len], net::SendFlags::NOSIGNAL)
        {
            self.note_error(peer, error);
        }
        self.frames_sent += 1;
        Status::Done
    }

    // One `epoll::wait` covers the slow sources too, so every call is thorough.
    fn progress(&mut self, upcalls: &mut Upcalls<'_>, _thorough: bool) -> bool {
        let mut events = [MaybeUninit::uninit(); BATCH];
        let ready = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()));
        let mut worked = !self.news.is_empty();
        for event in ready.iter().flat_map(|(ready, _)| ready.iter()) {
            let (peer, flags) = (event.data.u64() as u32, event.flags);
            worked = true;
            if peer == LISTENER {
                self.accept_peers();
            } else if flags.intersects(epoll::EventFlags::HUP | epoll::EventFlags::ERR) {
                self.note_error(peer, Errno::CONNRESET);
            } else if flags.contains(epoll::EventFlags::OUT) {
                self.watch_room(peer, epoll::EventFlags::empty());
            } else {
                self.receive(peer, BATCH, upcalls);
            }
        }
        while let Some(peer) = self.news.pop_first() {
            self.tell_news(peer, upcalls);
        }
        worked
    }

    fn arm(&mut self) -> Sleep {
        if self.news.is_empty() { Sleep::UntilReadable } else { Sleep::No }
    }

    fn counters(&self, emit: &mut dyn FnMut(&str, u64)) {
        emit("frames_sent", self.frames_sent);
    }
}
