//! Handing AF_XDP sockets to ranks that have no privilege.

use crate::{
    Card, Hindrance, MOST_PORTS,
    bpf::{self, Map},
    claim::{Claim, Request},
    flow::FlowRule,
    handover,
    proof::ProvenPort,
    require_linux,
    socket::Socket,
    steering::Steering,
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    net::{self, SocketAddrUnix, SocketFlags, sockopt},
};
use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File, Permissions},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::{FileTypeExt, PermissionsExt, chown},
    },
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

/// Callers that have not asked yet. More wait in the socket's backlog.
const MOST_UNSERVED: usize = 256;
const LONGEST_SILENCE: Duration = Duration::from_secs(2);

/// It serves whoever may open its socket.
pub struct Server {
    /// Before the lock, since their rules have records.
    clients: Vec<Client>,
    listener: OwnedFd,
    path: PathBuf,
    records: PathBuf,
    /// On `records`. It keeps a second server away.
    _lock: File,
    programs: BTreeMap<u32, Weak<Steering>>,
    /// Whether a card may write into a rank's memory, on a queue that nothing else is known to feed.
    pub zero_copy: bool,
}

struct Client {
    /// Before the ports, which nobody else may get while their packets are redirected.
    claim: Option<Claim>,
    ports: Vec<ProvenPort>,
    connection: OwnedFd,
    since: Instant,
}

impl Server {
    /// Listens at `path`, for the members of `group`. Rules that an earlier server left are cleared.
    pub fn open(path: &Path, group: u32) -> Result<Self, String> {
        // Before that, the rings of a bound socket cannot be mapped.
        require_linux([6, 4], "`weft xdp serve`")?;
        let privilege = Map::<u32>::new(bpf::MAP_TYPE_XSKMAP, 1).err();
        let privilege = privilege.map(|error| Hindrance::of("make a BPF map", error));
        if let Some(hindrance) = Socket::new().err().or(privilege) {
            return Err(hindrance
                .text
                .replace("run `weft xdp serve` on this host", "start it as root"));
        }
        Self::listen(path, group)
            .map_err(|error| format!("cannot serve at {}: {error}", path.display()))
    }

    fn listen(path: &Path, group: u32) -> io::Result<Self> {
        let records = PathBuf::from(OsString::from_iter([path.as_os_str(), ".rules".as_ref()]));
        fs::create_dir_all(&records)?;
        let lock = File::open(&records)?;
        lock.try_lock().map_err(|_| io::Error::other("another server does"))?;
        FlowRule::clear_stale(&records)?;
        if fs::symlink_metadata(path).is_ok_and(|it| it.file_type().is_socket()) {
            fs::remove_file(path)?;
        }
        let listener = handover::unix_socket()?;
        net::bind(&listener, &SocketAddrUnix::new(path)?)?;
        // Nobody can connect before `listen`.
        fs::set_permissions(path, Permissions::from_mode(0o660))?;
        chown(path, None, Some(group))?;
        net::listen(&listener, 1024)?;
        rustix::io::ioctl_fionbio(&listener, true)?;
        let (clients, programs) = Default::default();
        Ok(Self {
            clients,
            listener,
            path: path.to_owned(),
            records,
            _lock: lock,
            programs,
            zero_copy: false,
        })
    }

    /// Serves until `stop` is readable.
    pub fn run(&mut self, stop: impl AsFd) -> io::Result<()> {
        loop {
            let unserved = self.clients.iter().filter(|client| client.claim.is_none()).count();
            let callers = if unserved < MOST_UNSERVED { PollFlags::IN } else { PollFlags::empty() };
            let mut watched =
                vec![PollFd::new(&stop, PollFlags::IN), PollFd::new(&self.listener, callers)];
            watched
                .extend(self.clients.iter().map(|it| PollFd::new(&it.connection, PollFlags::IN)));
            let second = Timespec { tv_sec: 1, tv_nsec: 0 };
            rustix::io::retry_on_intr(|| poll(&mut watched, (unserved > 0).then_some(&second)))?;
            let ready: Vec<_> = watched.iter().map(|it| !it.revents().is_empty()).collect();
            if ready[0] {
                return Ok(());
            }
            self.serve(&ready[2..]);
            // All at once, so that their waits for a busy queue run side by side.
            let _ = (unserved..MOST_UNSERVED).find(|_| !self.accept());
        }
    }

    /// Says whether there was a caller.
    fn accept(&mut self) -> bool {
        match net::accept_with(&self.listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
            Ok(connection) => {
                let since = Instant::now();
                self.clients.push(Client { claim: None, ports: Vec::new(), connection, since });
                return true;
            }
            Err(Errno::AGAIN | Errno::CONNABORTED) => {}
            Err(error) => {
                log::warn!("cannot take a caller: {error}");
                std::thread::sleep(Duration::from_millis(100));
            }
        }
        false
    }

    /// Those that have gone come first, so that their queues are free for those that ask.
    fn serve(&mut self, ready: &[bool]) {
        let mut asking = Vec::new();
        for (client, &is_ready) in std::mem::take(&mut self.clients).into_iter().zip(ready) {
            match (&client.claim, is_ready) {
                (None, true) => asking.push(client),
                (Some(claim), true) => log::info!("taking back {}", claim.description),
                (None, false) if client.since.elapsed() > LONGEST_SILENCE => {}
                (_, false) => self.clients.push(client),
            }
        }
        for mut client in asking {
            let Ok((request, sockets)) = handover::receive(&client.connection) else { continue };
            let verdict = prove(&request, &sockets).map_err(Hindrance::from).and_then(|ports| {
                client.ports = ports;
                self.grant(&client)
            });
            let shown = verdict.as_ref().map(|claim| (&claim.socket, &*claim.description));
            if let Ok(caller) = sockopt::socket_peercred(&client.connection) {
                let text = shown.map_or_else(|hindrance| &*hindrance.text, |(_, text)| text);
                log::info!("process {} of user {}: {text}", caller.pid, caller.uid);
            }
            let is_told = handover::answer(&client.connection, shown).is_ok();
            client.claim = verdict.ok().filter(|_| is_told);
            self.clients.extend(client.claim.is_some().then_some(client));
        }
    }

    fn grant(&mut self, client: &Client) -> Result<Claim, Hindrance> {
        let card = Card::named(&client.ports[0].interface)?;
        card.check_kind()?;
        let socket = Socket::new()?;
        let known = self.programs.get(&card.index).and_then(Weak::upgrade);
        let steering = known.map_or_else(|| Steering::on(&card.name).map(Arc::new), Ok)?;
        self.programs.insert(card.index, Arc::downgrade(&steering));
        let ports: Vec<_> = client.ports.iter().map(|port| port.address).collect();
        let (records, zero_copy) = (Some(&*self.records), self.zero_copy);
        Claim::new(
            &card,
            steering,
            socket,
            &Request { ports: &ports, since: client.since, records, zero_copy },
        )
    }
}

/// At least one port, and all of one interface.
fn prove(request: &[u8], sockets: &[OwnedFd]) -> Result<Vec<ProvenPort>, String> {
    if request != [handover::VERSION] || !(1..=MOST_PORTS).contains(&sockets.len()) {
        return Err("the request is not of this version of Weft: run the same in both".to_owned());
    }
    let ports: io::Result<Vec<_>> = sockets.iter().map(ProvenPort::of).collect();
    let ports = ports.map_err(|error| format!("a socket proves no port: {error}"))?;
    match ports.iter().all(|port| port.interface == ports[0].interface) {
        true => Ok(ports),
        false => Err("the sockets are of several interfaces".to_owned()),
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // The next server removes it otherwise.
        let _ = fs::remove_file(&self.path);
    }
}
