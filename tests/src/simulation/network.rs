//! The wires between simulated ranks. Every choice comes from one seeded generator.

use fastrand::Rng;
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    ptr::NonNull,
};
use weft_abi::{Failure, Fragment, Header, Lent, Status, Upcalls};

/// Frames that a lane holds before it answers busy.
const LANE_CAPACITY: usize = 6;
pub(super) const CONTROL: usize = 0;
pub(super) const BULK: usize = 1;
/// Forged data frames and offers take the bulk lane, as real ones do.
const BULK_KINDS: [u8; 2] = [66, 67];

/// How a rail is cut. Frames on their way are lost, from some point of each lane on.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    /// The network's step at which it happens.
    pub step: u64,
    /// The rail.
    pub rail: usize,
    /// No connection can be made on it again.
    pub for_good: bool,
}

/// One rank's end of a rail to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct End {
    pub(super) rail: usize,
    pub(super) rank: u32,
    pub(super) peer: u32,
}

impl End {
    fn opposite(self) -> Self {
        Self { rank: self.peer, peer: self.rank, ..self }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Link {
    #[default]
    Connecting,
    Open,
    /// Broken, which its owner has yet to be told.
    Broken,
    Failed,
}

pub(super) enum Payload {
    Copied(Vec<u8>),
    /// Read as late as possible, to catch a buffer that is given back too soon.
    Lent(Lent),
}

struct Frame {
    header: Header,
    payload: Vec<u8>,
}

pub(super) struct Get {
    pub(super) local: usize,
    pub(super) remote: Range<usize>,
    pub(super) region: u64,
    pub(super) token: u64,
}

#[derive(Default)]
struct Endpoint {
    link: Link,
    announced: bool,
    pending: [VecDeque<(Header, Payload, u64)>; 2],
    inbox: [VecDeque<Frame>; 2],
    /// A bulk frame whose destination is known, and that is not written yet.
    placing: Option<(Frame, usize)>,
    gets: Vec<Get>,
}

pub(super) struct Network {
    pub(super) random: Rng,
    pub(super) cuts: Vec<Cut>,
    /// Frames sent and received, connections made and transfers ended, so far.
    pub(super) steps: u64,
    /// How the host has broken the plugin's contract.
    pub(super) violations: Vec<String>,
    /// The registered memory, by handle.
    pub(super) regions: BTreeMap<u64, Range<usize>>,
    pub(super) registrations: u64,
    endpoints: BTreeMap<End, Endpoint>,
    dead_rails: Vec<usize>,
    was_cut: bool,
}

impl Network {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            cuts: Vec::new(),
            steps: 0,
            violations: Vec::new(),
            regions: BTreeMap::new(),
            registrations: 0,
            endpoints: BTreeMap::new(),
            dead_rails: Vec::new(),
            was_cut: false,
        }
    }

    pub(super) fn one_in(&mut self, times: u32) -> bool {
        self.random.u32(..times) == 0
    }

    fn endpoint(&mut self, end: End) -> &mut Endpoint {
        self.endpoints.get_mut(&end).expect("the endpoint exists")
    }

    fn link(&self, end: End) -> Option<Link> {
        self.endpoints.get(&end).map(|endpoint| endpoint.link)
    }

    fn count_step(&mut self) {
        for cut in self.cuts.extract_if(.., |cut| cut.step == self.steps) {
            self.was_cut = true;
            self.dead_rails.extend(cut.for_good.then_some(cut.rail));
            for (end, endpoint) in &mut self.endpoints {
                if end.rail == cut.rail && endpoint.link == Link::Open {
                    endpoint.link = Link::Broken;
                    for lane in &mut endpoint.inbox {
                        lane.truncate(self.random.usize(..=lane.len()) / 2);
                    }
                }
            }
        }
        self.steps += 1;
    }

    pub(super) fn mend(&mut self) {
        self.dead_rails.clear();
    }

    pub(super) fn connect(&mut self, end: End) {
        self.endpoints.entry(end).or_default();
    }

    pub(super) fn disconnect(&mut self, end: End, upcalls: &mut Upcalls<'_>) {
        let Some(endpoint) = self.endpoints.remove(&end) else { return };
        let sends = endpoint.pending.iter().flatten().map(|&(.., token)| token);
        for token in sends.chain(endpoint.gets.iter().map(|get| get.token)) {
            upcalls.completed(token, Status::Aborted);
        }
        if let Some((frame, _)) = endpoint.placing {
            upcalls.placed(end.peer, &frame.header, frame.payload.len(), Status::Aborted);
        }
        if endpoint.link == Link::Open {
            self.endpoint(end.opposite()).link = Link::Broken;
        }
    }

    /// Whether the endpoint takes one more frame or transfer now.
    pub(super) fn has_room(&mut self, end: End, lane: usize) -> bool {
        let Some(endpoint) = self.endpoints.get(&end) else {
            self.violations.push(format!("{end:?} was used before it was connected"));
            return false;
        };
        let on_the_wire = match endpoint.link {
            Link::Open => self.endpoints[&end.opposite()].inbox[lane].len(),
            Link::Broken => 0,
            Link::Connecting | Link::Failed => return false,
        };
        endpoint.pending[lane].len() + on_the_wire < LANE_CAPACITY && !self.one_in(5)
    }

    pub(super) fn send(
        &mut self,
        end: End,
        lane: usize,
        frame: (Header, Payload, u64),
        hold: bool,
    ) -> Status {
        let hold = hold || self.one_in(3);
        let pending = &mut self.endpoint(end).pending[lane];
        pending.push_back(frame);
        if hold || pending.len() > 1 {
            return Status::Pending;
        }
        self.transmit(end, lane);
        Status::Done
    }

    /// Puts the oldest pending frame on the wire, or loses it. Returns its token.
    fn transmit(&mut self, end: End, lane: usize) -> Option<u64> {
        let (header, payload, token) = self.endpoint(end).pending[lane].pop_front()?;
        let payload = match payload {
            Payload::Copied(bytes) => bytes,
            Payload::Lent(lent) => lent.bytes().to_vec(),
        };
        if self.link(end) == Some(Link::Open) {
            self.endpoint(end.opposite()).inbox[lane].push_back(Frame { header, payload });
        }
        self.count_step();
        Some(token)
    }

    pub(super) fn forge(&mut self, end: End, header: Header, payload: Vec<u8>) {
        if let Some(endpoint) = self.endpoints.get_mut(&end) {
            let lane = if BULK_KINDS.contains(&header.bytes[0]) { BULK } else { CONTROL };
            endpoint.inbox[lane].push_back(Frame { header, payload });
        }
    }

    pub(super) fn start_get(&mut self, end: End, get: Get) {
        self.endpoint(end).gets.push(get);
    }

    /// Reads the peer's memory, which must still be registered.
    pub(super) fn perform(&mut self, end: End, get: &Get) -> Status {
        let covers =
            |all: &Range<usize>| all.start <= get.remote.start && get.remote.end <= all.end;
        let registered = self.regions.get(&get.region).is_some_and(covers);
        if !registered && !self.was_cut {
            self.violations.push(format!("{end:?} read memory that is not registered"));
        }
        let status = if registered && !self.one_in(20) { Status::Done } else { Status::Refused };
        if status == Status::Done {
            let (from, to) = (get.remote.start as *const u8, get.local as *mut u8);
            // SAFETY: the source is registered, and the destination is lent until the get ends.
            unsafe { std::ptr::copy_nonoverlapping(from, to, get.remote.len()) };
        }
        self.count_step();
        status
    }

    /// Lets a few things happen at each of a module's endpoints. Returns whether any did.
    pub(super) fn progress(&mut self, rail: usize, rank: u32, upcalls: &mut Upcalls<'_>) -> bool {
        let own = End { rail, rank, peer: 0 }..=End { rail, rank, peer: u32::MAX };
        let mut ends: Vec<End> = self.endpoints.range(own).map(|(&end, _)| end).collect();
        self.random.shuffle(&mut ends);
        let before = self.steps;
        for end in ends {
            for _ in 0..self.random.u32(..6) {
                self.advance(end, upcalls);
            }
        }
        self.steps != before
    }

    fn advance(&mut self, end: End, upcalls: &mut Upcalls<'_>) {
        let (lane, choice) = (self.random.usize(..2), self.random.u32(..4));
        let endpoint = self.endpoint(end);
        match endpoint.link {
            Link::Failed => {}
            Link::Connecting => self.shake_hands(end, upcalls),
            _ if !endpoint.announced => {
                endpoint.announced = true;
                upcalls.connected(end.peer);
            }
            Link::Broken if choice == 3 && endpoint.inbox.iter().all(VecDeque::is_empty) => {
                endpoint.link = Link::Failed;
                upcalls.failed(end.peer, Failure::Broken, "the rail was cut");
            }
            Link::Open if choice == 3 && !endpoint.gets.is_empty() => {
                let count = endpoint.gets.len();
                let index = self.random.usize(..count);
                let get = self.endpoint(end).gets.remove(index);
                upcalls.completed(get.token, self.perform(end, &get));
            }
            _ if choice == 2 => {
                if let Some(token) = self.transmit(end, lane) {
                    upcalls.completed(token, Status::Done);
                }
            }
            _ => self.receive(end, lane, upcalls),
        }
    }

    fn shake_hands(&mut self, end: End, upcalls: &mut Upcalls<'_>) {
        if self.dead_rails.contains(&end.rail) {
            self.endpoint(end).link = Link::Failed;
            upcalls.failed(end.peer, Failure::Unreachable, "the rail is down");
        } else if matches!(self.link(end.opposite()), None | Some(Link::Connecting)) {
            for end in [end, end.opposite()] {
                self.endpoints.entry(end).or_default().link = Link::Open;
            }
            self.count_step();
        }
    }

    fn receive(&mut self, end: End, lane: usize, upcalls: &mut Upcalls<'_>) {
        let (most, may_place) = (self.random.usize(1..4), lane == BULK && self.random.bool());
        let endpoint = self.endpoint(end);
        if lane == BULK
            && let Some((frame, destination)) = endpoint.placing.take()
        {
            let Frame { header, payload } = frame;
            // SAFETY: the host gave this much room, until `placed`.
            unsafe { (destination as *mut u8).copy_from(payload.as_ptr(), payload.len()) };
            upcalls.placed(end.peer, &header, payload.len(), Status::Done);
            return self.count_step();
        }
        let inbox = &mut endpoint.inbox[lane];
        let Some(first) = inbox.front() else { return };
        let place = || upcalls.place(end.peer, &first.header, first.payload.len());
        if let Some(destination) = may_place.then(place).flatten().map(NonNull::as_ptr) {
            endpoint.placing = inbox.pop_front().map(|frame| (frame, destination as usize));
        } else {
            let frames: Vec<Frame> = inbox.drain(..most.min(inbox.len())).collect();
            let borrowed = frames.iter().map(|frame| Fragment::new(&frame.header, &frame.payload));
            upcalls.deliver(end.peer, &borrowed.collect::<Vec<_>>());
        }
        self.count_step();
    }
}
