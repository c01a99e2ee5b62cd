//! A job of real ranks in one thread, over the timed transport.

use super::{
    Kind, Machine, Time,
    replay::{Step, Steps, replay},
    timeline::Timeline,
    transport::{self, Wires, lock},
};
use crate::simulation::Noticeboard;
use std::{
    cell::Cell,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use weft_pml::{
    Comm, Rank, Sum, Weft,
    raw::{self, Blocks, Chain, Collective, Elements, Operation, Root},
    tools::{Algorithms, set_clock},
};

/// The world's members on a simulated machine.
pub struct Engines {
    machine: Machine,
    worlds: Vec<Comm>,
    wires: Arc<Mutex<Wires>>,
    /// What the engines' timers go by. It has nothing to do with the simulated time.
    clock: Cell<Instant>,
}

impl Engines {
    /// Starts the ranks, each with these `key=value` settings.
    pub fn start(machine: Machine, settings: &[&str]) -> Self {
        let (wires, clock) = (Arc::new(Mutex::new(Wires::new(machine))), Instant::now());
        set_clock(Some(clock));
        let board = Noticeboard::of_hosts((0..machine.ranks).map(|rank| machine.host_of(rank)));
        let start = |rank| {
            transport::JOINING.set(Some(wires.clone()));
            let builder = Weft::builder()
                .launcher(board.launcher(rank, machine.ranks))
                .transport("timed", &transport::DESCRIPTOR)
                .set("transports=timed")
                .set("pml.unexpected_limit=16 TiB")
                .set("pml.inspect=false")
                .set("pml.progress_thread=false");
            let weft = settings.iter().fold(builder, |builder, it| builder.set(*it)).init();
            weft.expect("a simulated rank starts").world()
        };
        let worlds = (0..machine.ranks).map(start).collect();
        Self { machine, worlds, wires, clock: Cell::new(clock) }
    }

    /// What they choose.
    pub fn algorithms(&self) -> Algorithms {
        Algorithms::of(&self.worlds[0]).expect("the hosts are known")
    }

    /// What one rank records of the collective.
    fn steps(&self, rank: u32, kind: Kind, len: usize) -> Vec<Step> {
        // Recording touches no buffer.
        let nowhere = [1 << 40, 2 << 40].map(std::ptr::without_provenance_mut);
        let (chain, mut steps) = (record(&self.worlds[rank as usize], kind, len, nowhere), vec![]);
        for round in chain.transfers() {
            steps.extend(round.map(|(peer, sent)| match sent {
                Some(len) => Step::send(peer, len),
                None => Step::receive(peer),
            }));
            steps.push(Step::Wait);
        }
        steps
    }

    /// The sender, the receiver and the length of each of the collective's messages.
    pub fn messages(&self, kind: Kind, len: usize) -> impl Iterator<Item = (u32, u32, usize)> {
        (0..self.machine.ranks).flat_map(move |from| {
            self.steps(from, kind, len).into_iter().filter_map(move |step| match step {
                Step::Send { to, len } => Some((from, to.into(), len as usize)),
                _ => None,
            })
        })
    }

    /// Has every rank record the collective, and replays those schedules.
    pub fn replay(&self, kind: Kind, len: usize) -> Time {
        let steps = |rank| Box::new(self.steps(rank, kind, len).into_iter()) as Steps;
        replay(self.machine, steps, Time::MAX).expect("it has no limit")
    }

    /// Runs the collective, with real buffers, matching and frames, once its ranks are connected.
    pub fn run(&self, kind: Kind, len: usize) -> Time {
        self.run_once(kind, len);
        self.run_once(kind, len)
    }

    fn run_once(&self, kind: Kind, len: usize) -> Time {
        lock(&self.wires).timeline = Timeline::new(self.machine);
        let words = if kind.longest() < 1 << 20 { self.worlds.len() * len / 8 } else { len / 8 };
        let mut buffers = vec![[vec![0u64; words], vec![0; words]]; self.worlds.len()];
        let start = |(world, buffers): (&Comm, &mut [Vec<u64>; 2])| {
            let chain =
                record(world, kind, len, buffers.each_mut().map(|it| it.as_mut_ptr().cast()));
            // SAFETY: the buffers outlive the request, which is seen to be complete below.
            let request = unsafe { raw::start_chain(world.weft(), Arc::new(chain)) };
            self.settle(world.weft());
            request.expect("the collective starts")
        };
        let requests: Vec<_> = self.worlds.iter().zip(&mut buffers).map(start).collect();
        while let Some(receiver) = self.deliver() {
            self.settle(self.worlds[receiver as usize].weft());
        }
        for (world, request) in self.worlds.iter().zip(requests) {
            let status = raw::test(world.weft(), request).expect("the request exists");
            assert_eq!(status.expect("every rank is done").error, None);
        }
        lock(&self.wires).timeline.end()
    }

    fn deliver(&self) -> Option<u32> {
        let mut wires = lock(&self.wires);
        let (sender, receiver) = wires.timeline.next_arrival()?;
        wires.arrived = Some(sender);
        Some(receiver)
    }

    /// Lets a rank do all that it can.
    fn settle(&self, weft: &Weft) {
        let mut idle_polls = 0;
        while idle_polls < 3 {
            weft.progress().expect("it is not finalized");
            idle_polls += 1;
            let wires = lock(&self.wires);
            if wires.arrived.is_some() || !wires.connecting.is_empty() {
                // A module with no endpoint is polled only now and then.
                self.clock.set(self.clock.get() + Duration::from_micros(20));
                set_clock(Some(self.clock.get()));
                idle_polls = 0;
            }
        }
    }
}

impl Drop for Engines {
    fn drop(&mut self) {
        set_clock(None);
    }
}

/// A collective of `len` bytes, or of blocks that long, in words.
fn record(world: &Comm, kind: Kind, len: usize, [from, recv]: [*mut u8; 2]) -> Chain {
    let (root, operation) = (Root::Rank(Rank(0)), &Operation::of::<u64, Sum>());
    let [send, to] = [from, recv].map(|data| Elements::dense(data, len / 8, 8));
    let [given, taken] = [from, recv].map(|data| raw::Buffer::bytes(data, len));
    let collective = match kind {
        Kind::Barrier => Collective::Barrier,
        Kind::Broadcast => Collective::Broadcast { buffer: given, root },
        Kind::Reduce => Collective::Reduce { send, recv, operation, root },
        Kind::Allreduce => Collective::Allreduce { send, recv, operation },
        Kind::Scan => Collective::Scan { send, recv, operation, inclusive: true },
        Kind::ReduceScatter => {
            let send = Elements::dense(from, len / 8 * world.size() as usize, 8);
            Collective::ReduceScatter { send, recv, operation, counts: None }
        }
        Kind::Gather => Collective::Gather { send: Some(given), recv: Blocks::Even(to), root },
        Kind::Scatter => Collective::Scatter { send: Blocks::Even(send), recv: Some(taken), root },
        Kind::Allgather => Collective::Allgather { send: Some(given), recv: Blocks::Even(to) },
        Kind::Alltoall => {
            Collective::Alltoall { send: Some(Blocks::Even(send)), recv: Blocks::Even(to) }
        }
    };
    collective.record(world).expect("the arguments are good")
}
