//! The listening side of a port.

use super::{
    Secret,
    line::{Call, Handshake, Line, Records, pause},
    name::PortName,
    port_error,
};
use crate::{Result, Weft};
use rustix::event::{PollFd, PollFlags};
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};
use std::{
    collections::VecDeque,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

const BACKLOG: i32 = 4096;
/// The most connections held that have not proved the secret. The oldest makes room.
const MOST_UNPROVEN: usize = 64;
/// How many callers can wait at a gateway while no accept runs. Further ones keep asking.
const GATEWAY_BACKLOG: usize = 8;

/// Where another job can connect, if it has the [name](Self::name). Dropping it closes it.
///
/// It listens for other hosts only if this job's transports do.
pub struct Port {
    weft: Weft,
    name: String,
    /// An accept lets go of the listener once it sees this.
    is_closing: AtomicBool,
    listener: Mutex<Option<Listener>>,
}

struct Listener {
    name: PortName,
    sockets: Vec<Socket>,
    /// The connections that the sockets have given, oldest first.
    unproven: VecDeque<Handshake>,
    /// For each place in the backlog, what waits at the gateways.
    offers: Vec<Vec<Handshake>>,
    /// Each with its key, once its caller has chosen it.
    proven: VecDeque<(Line, Option<Secret>)>,
}

impl Port {
    /// Opens one on every address of this host.
    pub fn open(weft: &Weft) -> Result<Self> {
        Self::open_at(weft, None, 0)
    }

    /// Opens one on this address alone, or with this TCP port if that is not 0.
    pub fn open_at(weft: &Weft, address: Option<IpAddr>, number: u16) -> Result<Self> {
        Self::with_backlog(weft, (address, number), GATEWAY_BACKLOG)
    }

    pub(super) fn with_backlog(
        weft: &Weft,
        (address, number): (Option<IpAddr>, u16),
        backlog: usize,
    ) -> Result<Self> {
        let is_confined = weft.runtime().directory().loopback_only();
        if let Some(address) = address.filter(|address| is_confined && !address.is_loopback()) {
            return Err(port_error(format_args!(
                "cannot open a port on {address}: start the job with `weft run --beyond-loopback`"
            )));
        }
        let refused = |error| port_error(format_args!("cannot open a port: {error}"));
        let loopback = (is_confined && number != 0).then_some(Ipv4Addr::LOCALHOST.into());
        let address = address.or(loopback);
        let network =
            (address.is_some() || !is_confined).then(|| listen_on_network(address, number));
        let (socket, addresses) = network.transpose().map_err(refused)?.unzip();
        let name = PortName::new(addresses.unwrap_or_default())?;
        let local = name.local_address().and_then(|address| listen(&address)).map_err(refused)?;
        let mut listener = Listener {
            name,
            sockets: socket.into_iter().chain([local]).collect(),
            unproven: VecDeque::new(),
            offers: std::iter::repeat_with(Vec::new).take(backlog).collect(),
            proven: VecDeque::new(),
        };
        listener.renew_offers(weft);
        let name = listener.name.encode();
        let (is_closing, listener) = (AtomicBool::new(false), Mutex::new(Some(listener)));
        Ok(Self { weft: weft.clone(), name, is_closing, listener })
    }

    /// At most 255 printable bytes. Whoever has it can connect, so pass it on as a password.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Turns away the callers that wait, ends the accepts that do, and makes the name useless.
    pub fn close(&self) {
        self.is_closing.store(true, Relaxed);
        *self.listener() = None;
    }

    fn listener(&self) -> MutexGuard<'_, Option<Listener>> {
        self.listener.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a caller, or until `is_hopeless` gives an error.
    pub(super) fn next_call(&self, is_hopeless: impl FnMut() -> Result<()>) -> Result<Call> {
        self.next_line(is_hopeless).map(|(line, key)| Call::take(&self.weft, line, key))
    }

    /// As `next_call`, for a caller that has given this key and has not been welcomed.
    pub(super) fn next_line(
        &self,
        mut is_hopeless: impl FnMut() -> Result<()>,
    ) -> Result<(Line, Secret)> {
        loop {
            is_hopeless()?;
            let mut listener = self.listener();
            let open = listener.as_mut().filter(|_| !self.is_closing.load(Relaxed));
            let open = open.ok_or_else(|| port_error("the port has been closed"))?;
            if let Some(chosen) = open.advance(&self.weft)? {
                return Ok(chosen);
            }
            pause(&self.weft, open.interests())?;
        }
    }
}

impl Listener {
    /// Takes every handshake a step further, and gives the first line that its caller has chosen.
    fn advance(&mut self, weft: &Weft) -> Result<Option<(Line, Secret)>> {
        for _ in 0..MOST_UNPROVEN / 2 {
            let Some(socket) = self.accept()? else { break };
            // A Unix socket has no such options.
            let _ = watch_for_silence(&socket, weft.peer_timeout());
            let records = Records::new(socket.into());
            self.unproven.push_back(Handshake::new(records, &self.name.secret, false));
        }
        let mut step = |mut handshake: Handshake| {
            if !handshake.advance().ok()? {
                return Some(handshake);
            }
            self.proven.push_back((handshake.finish(), None));
            None
        };
        self.unproven = self.unproven.drain(..).filter_map(&mut step).collect();
        self.unproven.drain(..self.unproven.len().saturating_sub(MOST_UNPROVEN));
        for offer in &mut self.offers {
            let before = offer.len();
            *offer = offer.drain(..).filter_map(&mut step).collect();
            if offer.len() < before {
                offer.clear();
            }
        }
        self.renew_offers(weft);
        // Reading on shows a caller that has given up.
        self.proven.retain_mut(|(line, key)| {
            loop {
                match line.take().map(|message| message.map(Secret::try_from)) {
                    Ok(Some(Ok(given))) if key.is_none() => *key = Some(given),
                    outcome => break matches!(outcome, Ok(None)),
                }
            }
        });
        let chosen = self.proven.iter().position(|(_, key)| key.is_some());
        let chosen = chosen.and_then(|index| self.proven.remove(index));
        Ok(chosen.and_then(|(line, key)| Some((line, key?))))
    }

    fn accept(&self) -> Result<Option<Socket>> {
        for socket in &self.sockets {
            match socket.accept() {
                Ok((accepted, _)) => return Ok(Some(accepted)),
                Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    return Err(port_error(format_args!(
                        "cannot accept: {error}; raise `ulimit -n`"
                    )));
                }
                Err(_) => {}
            }
        }
        Ok(None)
    }

    fn renew_offers(&mut self, weft: &Weft) {
        let wait = |socket| Handshake::new(Records::new(socket), &self.name.secret, false);
        for offer in self.offers.iter_mut().filter(|offer| offer.is_empty()) {
            let sockets = weft.runtime().with(|worker| worker.meet(&self.name.token(), false));
            offer.extend(sockets.into_iter().map(wait));
        }
        // No transport arranges meetings.
        self.offers.retain(|offer| !offer.is_empty());
    }

    fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let handshakes = self.unproven.iter().chain(self.offers.iter().flatten());
        let lines = self.proven.iter().map(|(line, _)| line.records());
        let callers = handshakes.map(Handshake::records).chain(lines).map(Records::interest);
        self.sockets.iter().map(|socket| PollFd::new(socket, PollFlags::IN)).chain(callers)
    }
}

fn listen(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
    if address.domain() == Domain::IPV6 {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG).map(|()| socket)
}

/// Gives the socket, and the addresses at which other hosts may find it.
fn listen_on_network(only: Option<IpAddr>, number: u16) -> io::Result<(Socket, Vec<SocketAddr>)> {
    let mut addresses = match only.filter(|only| !only.is_unspecified()) {
        Some(only) => vec![only],
        None => {
            let all = if_addrs::get_if_addrs()?.into_iter();
            let usable =
                all.filter(|it| it.is_oper_up() && !it.is_loopback() && !it.is_link_local());
            usable.map(|it| it.ip()).collect()
        }
    };
    // Those that do not fit the name are left out from the end.
    addresses.sort_by_key(IpAddr::is_ipv6);
    let any = match addresses.iter().any(IpAddr::is_ipv6) {
        true => IpAddr::from(Ipv6Addr::UNSPECIFIED),
        false => Ipv4Addr::UNSPECIFIED.into(),
    };
    let socket = listen(&SocketAddr::new(only.unwrap_or(any), number).into())?;
    let number = socket.local_addr()?.as_socket().map_or(number, |bound| bound.port());
    Ok((socket, addresses.into_iter().map(|ip| SocketAddr::new(ip, number)).collect()))
}

/// Has the kernel fail a TCP socket whose other host has been silent for `timeout`.
pub(super) fn watch_for_silence(socket: &Socket, timeout: Duration) -> io::Result<()> {
    let period = (timeout / 4).max(Duration::from_secs(1));
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(period).with_interval(period))?;
    socket.set_tcp_user_timeout(Some(timeout))
}
