//! A card's queues, its RSS table and its flow rules, as `ethtool` sees them.

use crate::octets;
use bytemuck::{Pod, Zeroable};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use std::{io, net::SocketAddr, os::fd::AsRawFd};

const GFLAGS: u32 = 0x25;
const GRXCLSRLCNT: u32 = 0x2e;
const GRXCLSRULE: u32 = 0x2f;
const GRXCLSRLALL: u32 = 0x30;
const SRXCLSRLDEL: u32 = 0x31;
const SRXCLSRLINS: u32 = 0x32;
const GRXFHINDIR: u32 = 0x38;
const GCHANNELS: u32 = 0x3c;

const FLAG_NTUPLE: u32 = 1 << 27;
const UDP_V4_FLOW: u32 = 2;
const UDP_V6_FLOW: u32 = 6;
const FLOW_EXTENSIONS: u32 = 0xc000_0000;
const FLOW_RSS: u32 = 0x2000_0000;
/// In the size of the table of rules: the driver can choose a rule's place.
const CHOOSES_PLACES: u64 = 1 << 31;
const ANY_PLACE: u32 = u32::MAX;

/// An `ethtool_rx_flow_spec`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Rule {
    kind: u32,
    values: [u8; 72],
    mask: [u8; 72],
    _padding: u32,
    pub(crate) queue: u64,
    place: u32,
    _end: u32,
}

/// An `ethtool_rxnfc`, up to its list of places.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Request {
    command: u32,
    _kind: u32,
    table_size: u64,
    rule: Rule,
    count: u32,
}

impl Rule {
    /// For the UDP packets to one port.
    pub(crate) fn new(to: SocketAddr, queue: u32) -> Self {
        let (kind, address) =
            (if to.is_ipv4() { UDP_V4_FLOW } else { UDP_V6_FLOW }, octets(to.ip()));
        let mut rule = Self { kind, queue: queue.into(), ..Self::zeroed() };
        // Both addresses come first and then both ports, the source's before the destination's.
        for (start, value) in
            [(address.len(), &address[..]), (2 * address.len() + 2, &to.port().to_be_bytes())]
        {
            rule.values[start..][..value.len()].copy_from_slice(value);
            rule.mask[start..][..value.len()].fill(0xff);
        }
        rule
    }

    /// Whether this is `ours` as a driver reports it, with flags and fields of its own.
    pub(crate) fn is_report_of(&self, ours: &Self) -> bool {
        let values = self.values.iter().zip(ours.mask).map(|(value, mask)| value & mask);
        (self.kind & !FLOW_EXTENSIONS, self.queue) == (ours.kind, ours.queue)
            && values.eq(ours.values)
    }

    /// It feeds the queues of another RSS table than the main one.
    pub(crate) fn spreads(&self) -> bool {
        self.kind & FLOW_RSS != 0
    }
}

/// The interface of this name.
#[derive(Clone, Copy)]
pub(crate) struct Ethtool<'a>(pub(crate) &'a str);

impl Ethtool<'_> {
    /// `words` begin with the command, and have room for all that they ask for.
    fn call(self, words: &mut [u32]) -> io::Result<()> {
        let socket =
            socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        // SAFETY: zeroes are a request, whose name stays terminated. Every caller here gives room.
        let result = unsafe {
            let mut request: libc::ifreq = std::mem::zeroed();
            let name = request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(self.0.bytes());
            name.for_each(|(room, byte)| *room = byte as libc::c_char);
            request.ifr_ifru.ifru_data = words.as_mut_ptr().cast();
            libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL, &mut request)
        };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    /// Gives the answer, and the places that follow it.
    fn classify(self, command: u32, rule: Rule, count: u32) -> io::Result<(Request, Vec<u32>)> {
        const WORDS: usize = size_of::<Request>() / 4;
        let request = Request { command, rule, count, ..Request::zeroed() };
        let mut words = bytemuck::cast::<_, [u32; WORDS]>(request).to_vec();
        // The kernel copies one word of padding too.
        words.resize(WORDS + 1 + count as usize, 0);
        self.call(&mut words)?;
        let answer: Request = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[..WORDS]));
        Ok((answer, words[WORDS..][..count.min(answer.count) as usize].to_vec()))
    }

    /// A driver that does not say has one.
    pub(crate) fn receive_queues(self) -> u32 {
        let mut channels = [GCHANNELS, 0, 0, 0, 0, 0, 0, 0, 0];
        self.call(&mut channels).map_or(1, |()| (channels[5] + channels[8]).max(1))
    }

    /// The queues over which the card spreads the packets that no rule claims.
    pub(crate) fn rss_table(self) -> io::Result<Vec<u32>> {
        let mut words = vec![GRXFHINDIR, 0];
        self.call(&mut words)?;
        words.resize(2 + words[1] as usize, 0);
        self.call(&mut words).map(|()| words.split_off(2))
    }

    pub(crate) fn takes_rules(self) -> bool {
        let mut flags = [GFLAGS, 0];
        self.call(&mut flags).is_ok() && flags[1] & FLAG_NTUPLE != 0
    }

    pub(crate) fn rules(self) -> io::Result<Vec<Rule>> {
        let read = |place| self.classify(GRXCLSRULE, Rule { place, ..Rule::zeroed() }, 0);
        let with_place = |place| read(place).map(|(answer, _)| Rule { place, ..answer.rule });
        self.places()?.1.into_iter().map(with_place).collect()
    }

    /// The size of the table, with its flag, and the places that are taken.
    fn places(self) -> io::Result<(u64, Vec<u32>)> {
        let (counted, _) = self.classify(GRXCLSRLCNT, Rule::zeroed(), 0)?;
        let (listed, places) = self.classify(GRXCLSRLALL, Rule::zeroed(), counted.count)?;
        Ok((counted.table_size & CHOOSES_PLACES | listed.table_size, places))
    }

    /// Adds a rule below those that are there, and replaces none.
    pub(crate) fn insert(self, rule: Rule) -> io::Result<()> {
        let (size, taken) = self.places()?;
        let place = match size & CHOOSES_PLACES {
            0 => (0..size as u32).rfind(|place| !taken.contains(place)),
            _ => Some(ANY_PLACE),
        };
        let place = place.ok_or_else(|| io::Error::other("its table is full"))?;
        self.classify(SRXCLSRLINS, Rule { place, ..rule }, 0).map(drop)
    }

    /// Takes one of `rules` away.
    pub(crate) fn delete(self, rule: Rule) -> io::Result<()> {
        self.classify(SRXCLSRLDEL, rule, 0).map(drop)
    }
}
