//! When each message leaves and arrives.

use super::{Link, Machine, Time};
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
enum Stage {
    /// It waits for its sender's link.
    Sent,
    /// It waits for its receiver's.
    Crossed,
    Arrived,
}

#[derive(Clone, Copy)]
struct Message {
    from: u32,
    to: u32,
    len: u32,
    stage: Stage,
}

/// Links serve messages in the order that they come, and so do processors. No send waits for its
/// receiver.
pub(super) struct Timeline {
    machine: Machine,
    /// When each rank's processor is free.
    clocks: Vec<Time>,
    /// When each link is free to send, and to receive: the ranks' own, and then the hosts'.
    links: Vec<[Time; 2]>,
    /// Many ranks do the same at the same time.
    later: BTreeMap<Time, Vec<Message>>,
    due: std::vec::IntoIter<Message>,
    now: Time,
}

impl Timeline {
    pub(super) fn new(machine: Machine) -> Self {
        Self {
            machine,
            clocks: vec![0; machine.ranks as usize],
            links: vec![[0; 2]; (machine.ranks + machine.hosts()) as usize],
            later: BTreeMap::new(),
            due: Vec::new().into_iter(),
            now: 0,
        }
    }

    /// The kind of link between two ranks, and the number of each one's.
    fn route(&self, from: u32, to: u32) -> (Link, [u32; 2]) {
        match [from, to].map(|rank| self.machine.host_of(rank)) {
            [one, other] if one == other => (Link::MEMORY, [from, to]),
            hosts => (self.machine.network, hosts.map(|host| self.machine.ranks + host)),
        }
    }

    fn schedule(&mut self, time: Time, message: Message, stage: Stage) {
        self.later.entry(time).or_default().push(Message { stage, ..message });
    }

    pub(super) fn send(&mut self, from: u32, to: u32, len: usize) {
        let len = len.try_into().expect("a message is shorter than 4 GiB");
        self.clocks[from as usize] += self.route(from, to).0.overhead;
        let message = Message { from, to, len, stage: Stage::Sent };
        self.schedule(self.clocks[from as usize], message, Stage::Sent);
    }

    /// The sender and the receiver of the next message, which the receiver has now taken in.
    pub(super) fn next_arrival(&mut self) -> Option<(u32, u32)> {
        loop {
            let Some(message @ Message { from, to, len, stage }) = self.due.next() else {
                let (time, messages) = self.later.pop_first()?;
                (self.now, self.due) = (time, messages.into_iter());
                continue;
            };
            let (link, ends) = self.route(from, to);
            let mut take_link = |end: usize| {
                let free = &mut self.links[ends[end] as usize][end];
                let start = self.now.max(*free);
                *free = start + link.occupied(len as usize);
                start..*free
            };
            match stage {
                Stage::Sent => {
                    let start = take_link(0).start;
                    self.schedule(start + link.latency, message, Stage::Crossed);
                }
                Stage::Crossed => {
                    let end = take_link(1).end;
                    self.schedule(end, message, Stage::Arrived);
                }
                Stage::Arrived => {
                    let clock = &mut self.clocks[to as usize];
                    *clock = self.now.max(*clock) + link.overhead;
                    return Some((from, to));
                }
            }
        }
    }

    pub(super) fn now(&self) -> Time {
        self.now
    }

    /// When the last rank is done.
    pub(super) fn end(&self) -> Time {
        self.clocks.iter().copied().max().unwrap_or(0)
    }
}
