//! The plugin through which a rank uses the simulated network.

use super::{
    Fabric,
    network::{BULK, CONTROL, End, Get, Network, Payload},
};
use std::{
    cell::RefCell,
    ffi::CStr,
    ptr::NonNull,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};
use weft_abi::{
    Capabilities, Component, Description, Header, Host, Lent, Module, Region, SendFlags, Sleep,
    Status, Transfer, Upcalls, raw,
};

pub(super) static DESCRIPTOR: raw::Descriptor = weft_abi::descriptor::<Simulated>();

thread_local! {
    /// The network that the next rank to start on this thread joins.
    pub(super) static JOINING: RefCell<Option<(Fabric, Arc<Mutex<Network>>)>> =
        const { RefCell::new(None) };
}

struct Simulated;

impl Component for Simulated {
    type Module = Rail;
    const NAME: &'static CStr = c"simulated";
    const VERSION: &'static CStr = c"1";

    fn open(host: Host) -> Result<Vec<Rail>, String> {
        let (fabric, network) = JOINING.take().ok_or("there is no simulated network")?;
        let rank = host.job().rank;
        let rail = |rail| Rail { fabric, network: network.clone(), rail, rank, reserved: vec![] };
        Ok((0..fabric.rails).map(rail).collect())
    }
}

struct Rail {
    fabric: Fabric,
    network: Arc<Mutex<Network>>,
    rail: usize,
    rank: u32,
    reserved: Vec<u8>,
}

impl Rail {
    fn network(&self) -> MutexGuard<'_, Network> {
        self.network.lock().expect("no rank has panicked")
    }

    fn end(&self, peer: u32) -> End {
        End { rail: self.rail, rank: self.rank, peer }
    }

    fn has_room(&self, peer: u32, flags: SendFlags, len: usize) -> bool {
        let mut network = self.network();
        if len > Fabric::MAX_FRAGMENT {
            network.violations.push(format!("a frame of {len} bytes is too long"));
        }
        network.has_room(self.end(peer), lane(flags))
    }
}

fn lane(flags: SendFlags) -> usize {
    if flags.is_bulk() { BULK } else { CONTROL }
}

impl Module for Rail {
    fn describe(&self) -> Description {
        let capabilities = Capabilities {
            features: self.fabric.features,
            priority: 1,
            latency_ns: 1000 + self.rail as u32,
            bandwidth_mbps: 1000,
            max_fragment: Fabric::MAX_FRAGMENT,
            inline_size: 32,
            eager_limit: Fabric::EAGER_LIMIT,
            zero_copy_min: Fabric::ZERO_COPY_MIN,
            max_transfer: Fabric::MAX_TRANSFER,
        };
        let (name, address) = (format!("rail{}", self.rail), vec![self.rail as u8]);
        Description { name, address, capabilities, wait_fd: None }
    }

    fn reach(&mut self, _peer: u32) -> Result<(), String> {
        Ok(())
    }

    fn connect(&mut self, peer: u32) {
        self.network().connect(self.end(peer));
    }

    fn disconnect(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.network().disconnect(self.end(peer), upcalls);
    }

    fn reserve(&mut self, peer: u32, flags: SendFlags, len: usize) -> Option<&mut [u8]> {
        self.reserved = self.has_room(peer, flags, len).then(|| vec![0; len])?;
        Some(&mut self.reserved)
    }

    fn commit(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        _: usize,
        token: u64,
    ) -> Status {
        let frame = (*header, Payload::Copied(std::mem::take(&mut self.reserved)), token);
        self.network().send(self.end(peer), lane(flags), frame, flags.more_follows())
    }

    unsafe fn send_lent(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        payload: &[u8],
        token: u64,
    ) -> Status {
        if !self.has_room(peer, flags, payload.len()) {
            return Status::Busy;
        }
        // SAFETY: the network lets go of a payload before it says that the frame is done.
        let frame = (*header, Payload::Lent(unsafe { Lent::new(payload) }), token);
        self.network().send(self.end(peer), lane(flags), frame, flags.more_follows())
    }

    fn progress(&mut self, upcalls: &mut Upcalls<'_>, _thorough: bool) -> bool {
        self.network().progress(self.rail, self.rank, upcalls)
    }

    fn arm(&mut self) -> Sleep {
        Sleep::AtMost(Duration::from_micros(50))
    }

    unsafe fn register(
        &mut self,
        _: u32,
        _: u32,
        memory: NonNull<[u8]>,
        region: &mut Region,
    ) -> bool {
        let mut network = self.network();
        if network.one_in(20) {
            return false;
        }
        network.registrations += 1;
        region.handle = network.registrations;
        region.key_len = 8;
        region.key[..8].copy_from_slice(&region.handle.to_le_bytes());
        let start = memory.cast::<u8>().as_ptr() as usize;
        network.regions.insert(region.handle, start..start + memory.len());
        true
    }

    fn deregister(&mut self, handle: u64) {
        let mut network = self.network();
        if network.regions.remove(&handle).is_none() {
            network.violations.push(format!("region {handle} was deregistered twice"));
        }
    }

    unsafe fn get(&mut self, peer: u32, transfer: Transfer<'_>) -> Status {
        let (end, mut network) = (self.end(peer), self.network());
        if !network.has_room(end, BULK) {
            return Status::Busy;
        }
        let Ok(key) = transfer.key().try_into() else { return Status::Refused };
        let remote = transfer.remote as usize;
        let get = Get {
            local: transfer.local as usize,
            remote: remote..remote + transfer.len,
            region: u64::from_le_bytes(key),
            token: transfer.token,
        };
        if network.one_in(3) {
            return network.perform(end, &get);
        }
        network.start_get(end, get);
        Status::Pending
    }
}
