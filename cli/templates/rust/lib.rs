//! A Weft transport over TCP, to grow into your own. `weft_sdk::raw` states every rule.
//!
//! The SDK's connector makes each connection, has both ends prove the job's secret, and connects
//! anew after a failure. A frame is its payload's length, its header and its payload.

use std::{ffi::CStr, io, time::Instant};
use weft_sdk::{net::*, *};

const MAX_FRAGMENT: usize = 64 << 10;
const PREFIX: usize = 4 + size_of::<Header>();
/// The connector's key in the poll set. A connection's is its peer.
const CONNECTOR: u64 = u64::MAX;

export!(Rail);
counters! { struct Counts { frames_sent, frames_received } }

/// The module of one interface.
struct Rail {
    host: Host,
    connector: Connector,
    poll_set: PollSet,
    endpoints: Endpoints<Connection>,
    /// When next to ask whether a link has fallen silent.
    next_check: Instant,
    counts: Counts,
}

struct Connection {
    stream: Stream,
    /// What the kernel has not taken of the last frame, and that frame's token if it is pending.
    outgoing: Vec<u8>,
    pending: Option<u64>,
    incoming: Vec<u8>,
}

impl Component for Rail {
    type Module = Self;
    const NAME: &'static CStr = c"@NAME@";
    const VERSION: &'static CStr = package_version!();
    const PARAMS: &'static [Param] = &Connector::PARAMS;

    fn open(host: Host) -> Result<Vec<Self>, String> {
        let open = |connector| {
            let (host, poll_set, next_check) = (host.clone(), PollSet::new()?, Instant::now());
            poll_set.add(&connector, CONNECTOR)?;
            let (endpoints, counts) = Default::default();
            Ok(Self { host, connector, poll_set, endpoints, next_check, counts })
        };
        let rails: io::Result<_> = Connector::open(&host)?.into_iter().map(open).collect();
        rails.map_err(|error| explain(&error))
    }
}

impl Rail {
    /// An error fails the endpoint, and the host hears of that in `progress`.
    fn check(&mut self, peer: u32, result: io::Result<usize>) -> usize {
        let fail = |error| self.endpoints.fail(peer, Failure::Broken, explain(&error));
        result.map_err(fail).unwrap_or(0)
    }

    /// Writes what the kernel takes, and says whether that was all.
    fn write(&mut self, peer: u32) -> bool {
        let Some(it) = self.endpoints.live(peer) else { return false };
        let written = if it.outgoing.is_empty() { Ok(0) } else { it.stream.send(&it.outgoing) };
        it.outgoing.drain(..*written.as_ref().unwrap_or(&0));
        let is_done = it.outgoing.is_empty();
        // Room must end the host's sleep.
        let interest = if is_done { Interest::Input } else { Interest::InputAndRoom };
        let watched = it.stream.watch(&self.poll_set, interest);
        self.check(peer, watched.and(written));
        is_done
    }

    /// Delivers the frames that one read completes, and says whether it read anything.
    fn read(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) -> bool {
        let Some(it) = self.endpoints.get_mut(peer) else { return false };
        let (mut read, mut rest) = (it.stream.receive(&mut it.incoming), &it.incoming[..]);
        while let Some((&[a, b, c, d, bytes @ ..], after)) = rest.split_first_chunk::<PREFIX>() {
            let len = u32::from_le_bytes([a, b, c, d]) as usize;
            if len > MAX_FRAGMENT {
                read = Err(io::Error::other("the peer sent a frame that is too long"));
            }
            let Some((payload, after)) = after.split_at_checked(len) else { break };
            upcalls.deliver(peer, &[Fragment::new(&Header { bytes }, payload)]);
            (rest, self.counts.frames_received) = (after, self.counts.frames_received + 1);
        }
        it.incoming.drain(..it.incoming.len() - rest.len());
        self.check(peer, read) > 0
    }

    fn close(&mut self, connection: Option<Connection>, upcalls: &mut Upcalls<'_>) {
        if let Some(Connection { stream, pending, .. }) = connection {
            stream.close(&self.poll_set, false);
            pending.into_iter().for_each(|token| upcalls.completed(token, Status::Aborted));
        }
    }
}

impl Module for Rail {
    fn describe(&self) -> Description {
        let capabilities = Capabilities {
            features: raw::FEATURE_LATER_PEERS,
            priority: 1,
            latency_ns: 10_000,
            bandwidth_mbps: self.connector.interface().speed().unwrap_or(1000),
            max_fragment: MAX_FRAGMENT,
            eager_limit: MAX_FRAGMENT,
            ..Capabilities::default()
        };
        let (name, address) = (self.connector.interface().name.clone(), self.connector.address());
        Description { name, address, capabilities, wait_fd: self.poll_set.wait_fd() }
    }

    fn reach(&mut self, peer: u32) -> Result<(), String> {
        self.connector.reach(peer)
    }

    fn connect(&mut self, peer: u32) {
        self.connector.dial(peer, &mut self.endpoints);
    }

    fn disconnect(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.connector.hang_up(peer);
        let connection = self.endpoints.remove(peer);
        self.close(connection, upcalls);
    }

    // One frame at a time, so that a control frame never waits behind more.
    fn reserve(&mut self, peer: u32, _: SendFlags, len: usize) -> Option<&mut [u8]> {
        let it = self.endpoints.open(peer).filter(|it| it.pending.is_none())?;
        it.outgoing.resize(PREFIX + len, 0);
        Some(&mut it.outgoing[PREFIX..])
    }

    fn commit(&mut self, to: u32, _: SendFlags, header: &Header, len: usize, token: u64) -> Status {
        let it = self.endpoints.open(to).expect("`reserve` came first");
        it.outgoing[..4].copy_from_slice(&(len as u32).to_le_bytes());
        it.outgoing[4..PREFIX].copy_from_slice(&header.bytes);
        self.counts.frames_sent += 1;
        let pending = (!self.write(to)).then_some(token);
        self.endpoints.get_mut(to).into_iter().for_each(|it| it.pending = pending);
        if pending.is_some() { Status::Pending } else { Status::Done }
    }

    fn progress(&mut self, upcalls: &mut Upcalls<'_>, _thorough: bool) -> bool {
        let (now, mut worked) = (Instant::now(), self.endpoints.owes_upcalls());
        let due = self.connector.deadline().filter(|&time| time <= now).map(|_| CONNECTOR);
        for key in self.poll_set.ready().chain(due) {
            worked = true;
            let new = (key == CONNECTOR).then(|| self.connector.advance(&mut self.endpoints));
            for stream in new.into_iter().flatten() {
                let (peer, incoming) = (stream.peer(), Vec::with_capacity(PREFIX + MAX_FRAGMENT));
                let connection = Connection { stream, outgoing: vec![], pending: None, incoming };
                self.endpoints.get_or_insert_with(peer, || connection);
                self.endpoints.announce(peer, upcalls);
                self.write(peer);
            }
            let Ok(peer) = u32::try_from(key) else { continue };
            let written = self.write(peer).then(|| self.endpoints.get_mut(peer)?.pending.take());
            written.flatten().into_iter().for_each(|token| upcalls.completed(token, Status::Done));
            self.read(peer, upcalls);
        }
        if now >= self.next_check {
            self.next_check = now + Stream::period(self.host.link_timeout());
            for peer in self.endpoints.peers().to_vec() {
                if self.endpoints.live(peer).map(|it| it.stream.health(now)) == Some(Health::Silent)
                {
                    self.endpoints.fail(peer, Failure::Broken, "the link is silent");
                }
            }
        }
        while let Some(peer) = self.endpoints.next_failure(upcalls) {
            // `failed` comes after every frame that can still be read.
            let _ = (0..4096).find(|_| !self.read(peer, upcalls));
            self.endpoints.report_failure(peer, upcalls);
            let connection = self.endpoints.take(peer);
            self.close(connection, upcalls);
        }
        worked
    }

    fn arm(&mut self) -> Sleep {
        let check = (!self.endpoints.peers().is_empty()).then_some(self.next_check);
        let sleep = if self.endpoints.owes_upcalls() { Sleep::No } else { Sleep::UntilReadable };
        sleep.until(self.connector.deadline()).until(check)
    }

    fn counters(&self, emit: &mut dyn FnMut(&str, u64)) {
        self.counts.emit(emit);
    }
}

// A socket that is simply dropped over unread input loses what it has not sent yet.
impl Drop for Rail {
    fn drop(&mut self) {
        let peers = self.endpoints.peers().to_vec();
        let open = peers.into_iter().filter_map(|peer| self.endpoints.remove(peer));
        open.for_each(|connection| connection.stream.close(&self.poll_set, false));
    }
}
