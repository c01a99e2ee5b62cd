//! The plugin whose frames take simulated time. Each message is one frame.

use super::{Link, Machine, timeline::Timeline};
use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, VecDeque},
    ffi::CStr,
    sync::{Arc, Mutex, MutexGuard},
};
use weft_abi::{
    Capabilities, Component, Description, Fragment, Header, Host, Module, SendFlags, Sleep, Status,
    Upcalls, raw,
};

type Frame = (Header, Vec<u8>);

pub(super) static DESCRIPTOR: raw::Descriptor = weft_abi::descriptor::<Timed>();

const LONGEST: usize = 64 << 20;

thread_local! {
    /// The wires that the next rank to start on this thread joins.
    pub(super) static JOINING: RefCell<Option<Arc<Mutex<Wires>>>> = const { RefCell::new(None) };
}

pub(super) struct Wires {
    pub(super) machine: Machine,
    pub(super) timeline: Timeline,
    /// By sender and receiver.
    frames: BTreeMap<(u32, u32), VecDeque<Frame>>,
    /// The one rank that runs has yet to connect to these, and to take a frame from this one.
    pub(super) connecting: Vec<u32>,
    pub(super) arrived: Option<u32>,
}

impl Wires {
    pub(super) fn new(machine: Machine) -> Self {
        let (timeline, frames) = (Timeline::new(machine), BTreeMap::new());
        Self { machine, timeline, frames, connecting: Vec::new(), arrived: None }
    }
}

pub(super) fn lock(wires: &Mutex<Wires>) -> MutexGuard<'_, Wires> {
    wires.lock().expect("no rank has panicked")
}

struct Timed;

impl Component for Timed {
    type Module = Port;
    const NAME: &'static CStr = c"timed";
    const VERSION: &'static CStr = c"1";

    fn open(host: Host) -> Result<Vec<Port>, String> {
        let wires = JOINING.take().ok_or("there is no simulated network")?;
        let (machine, rank) = (lock(&wires).machine, host.job().rank);
        let port = |is_local| {
            let (wires, connected, reserved) = (wires.clone(), BTreeSet::new(), Vec::new());
            Port { wires, machine, rank, is_local, connected, reserved }
        };
        Ok([true, false].map(port).into())
    }
}

/// To the ranks of its own host, or to all others.
struct Port {
    wires: Arc<Mutex<Wires>>,
    machine: Machine,
    rank: u32,
    is_local: bool,
    connected: BTreeSet<u32>,
    reserved: Vec<u8>,
}

impl Port {
    fn reaches(&self, peer: u32) -> bool {
        (self.machine.host_of(peer) == self.machine.host_of(self.rank)) == self.is_local
    }
}

impl Module for Port {
    fn describe(&self) -> Description {
        let (name, link, copies) = match self.is_local {
            true => ("memory", Link::MEMORY, raw::FEATURE_MEMORY_COPY),
            false => ("network", self.machine.network, 0),
        };
        let capabilities = Capabilities {
            features: raw::FEATURE_CANNOT_FAIL | copies,
            priority: 1,
            latency_ns: (link.hop(0) / super::NANOSECOND) as u32,
            bandwidth_mbps: 1_000_000 / link.per_byte,
            max_fragment: LONGEST,
            inline_size: 32,
            eager_limit: LONGEST,
            zero_copy_min: LONGEST,
            max_transfer: 0,
        };
        Description { name: name.into(), address: vec![0], capabilities, wait_fd: None }
    }

    fn reach(&mut self, peer: u32) -> Result<(), String> {
        self.reaches(peer).then_some(()).ok_or_else(|| "the other module does".into())
    }

    fn connect(&mut self, peer: u32) {
        lock(&self.wires).connecting.push(peer);
    }

    fn disconnect(&mut self, peer: u32, _: &mut Upcalls<'_>) {
        self.connected.remove(&peer);
    }

    fn reserve(&mut self, _: u32, _: SendFlags, len: usize) -> Option<&mut [u8]> {
        self.reserved = vec![0; len];
        Some(&mut self.reserved)
    }

    fn commit(&mut self, peer: u32, _: SendFlags, header: &Header, len: usize, _: u64) -> Status {
        let (mut wires, payload) = (lock(&self.wires), std::mem::take(&mut self.reserved));
        wires.timeline.send(self.rank, peer, len);
        wires.frames.entry((self.rank, peer)).or_default().push_back((*header, payload));
        Status::Done
    }

    fn progress(&mut self, upcalls: &mut Upcalls<'_>, _thorough: bool) -> bool {
        let mut wires = lock(&self.wires);
        let sender = wires.arrived.take_if(|&mut sender| self.reaches(sender));
        let callees = wires.connecting.extract_if(.., |&mut peer| self.reaches(peer));
        let peers: Vec<_> = callees.chain(sender).collect();
        for &peer in peers.iter().filter(|&&peer| self.connected.insert(peer)) {
            upcalls.connected(peer);
        }
        if let Some(sender) = sender {
            let frames = wires.frames.get_mut(&(sender, self.rank));
            let (header, payload) = frames.and_then(VecDeque::pop_front).expect("it was sent");
            upcalls.deliver(sender, &[Fragment::new(&header, &payload)]);
        }
        !peers.is_empty()
    }

    fn arm(&mut self) -> Sleep {
        Sleep::AtMost(std::time::Duration::ZERO)
    }
}
