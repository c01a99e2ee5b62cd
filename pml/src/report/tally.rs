//! What one rank counts while it runs.

use super::{Class, Count, Destination, Failover, Pair, RankReport, ranks_per_block};
use crate::{
    process::{PeerId, PeerMap},
    rail::{Event, Lanes, Rails},
    transport::{ModuleId, Modules},
};
use std::{
    cmp::Reverse,
    collections::BTreeMap,
    time::{Duration, Instant},
};

/// The ranks share this many listed pairs, which is all of them up to 512 ranks.
const PAIRS_IN_ALL: usize = 512 * 513;
const PAIRS_AT_LEAST: usize = 16;
const MOST_FAILOVERS: usize = 100;

/// What carries a message's bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Itself,
    Module(ModuleId),
}

impl Way {
    pub(crate) fn along(lanes: &Lanes, len: usize) -> Self {
        let bulk = lanes.bulk.first().filter(|_| len > lanes.eager_limit);
        Self::Module(*bulk.unwrap_or(&lanes.control))
    }
}

pub(crate) struct Tally {
    size: u32,
    destination: Option<Destination>,
    start: Instant,
    /// By way and size. The processes of other jobs share the place after the last rank.
    sent: PeerMap<Vec<(Way, u64, Count)>>,
    /// The lengths of the messages that wait for a rail, and so have no way yet.
    unrouted: BTreeMap<PeerId, Vec<usize>>,
    failovers: Vec<(PeerId, Failover)>,
    failover_count: usize,
}

impl Tally {
    pub(crate) fn new(size: u32, destination: Option<Destination>) -> Self {
        let (sent, unrouted, failovers, failover_count) = Default::default();
        Self { size, destination, start: Instant::now(), sent, unrouted, failovers, failover_count }
    }

    fn rank_of(&self, peer: PeerId) -> Option<u32> {
        Some(peer.index()).filter(|&rank| rank < self.size)
    }

    pub(crate) fn count(&mut self, peer: PeerId, way: Option<Way>, len: usize) {
        let Some(way) = way else { return self.unrouted.entry(peer).or_default().push(len) };
        let classes = self.sent.entry(PeerId::from_index(peer.index().min(self.size)));
        let up_to = if len == 0 { 0 } else { (len as u64).next_power_of_two() };
        let message = Count { messages: 1, bytes: len as u64 };
        match classes.iter_mut().find(|class| (class.0, class.1) == (way, up_to)) {
            Some(class) => class.2 += message,
            None => classes.push((way, up_to, message)),
        }
    }

    /// Whether a message that has been sent still waits for its first rail.
    pub(crate) fn has_unrouted(&self) -> bool {
        !self.unrouted.is_empty()
    }

    /// What waits for a rail to a failed peer never leaves, and does not count.
    pub(crate) fn note_failure(&mut self, peer: PeerId) {
        self.unrouted.remove(&peer);
    }

    /// Follows the rails.
    pub(crate) fn hear(&mut self, modules: &Modules, rails: &Rails, event: &Event) {
        match *event {
            Event::RailDown { peer, module, may_have_lost_frames: true }
                if !rails.expects_loss(peer) =>
            {
                self.failover_count += 1;
                if self.failovers.len() < MOST_FAILOVERS {
                    let (seconds, to) = (self.start.elapsed().as_secs_f64(), self.rank_of(peer));
                    let lost = modules[module].label();
                    self.failovers.push((peer, Failover { seconds, to, lost, continued_on: None }));
                }
            }
            Event::Lanes { peer, lanes: Some(ref lanes) } => {
                for len in self.unrouted.remove(&peer).unwrap_or_default() {
                    self.count(peer, Some(Way::along(lanes, len)), len);
                }
                for (_, failover) in self.failovers.iter_mut().filter(|it| it.0 == peer) {
                    let label = || modules[lanes.control].label();
                    failover.continued_on.get_or_insert_with(label);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn finish(
        mut self,
        modules: &Modules,
        rank: u32,
        host: String,
        waited: Duration,
    ) -> (RankReport, Option<Destination>) {
        let name = |way| match way {
            Way::Itself => "self".to_owned(),
            Way::Module(module) => modules[module].transport.clone(),
        };
        let destination = self.destination.take();
        (self.part(name, rank, host, waited), destination)
    }

    pub(super) fn part(
        self,
        name: impl Fn(Way) -> String,
        rank: u32,
        host: String,
        waited: Duration,
    ) -> RankReport {
        let pair = |(peer, classes): (PeerId, &Vec<(Way, u64, Count)>)| {
            let class = |&(way, up_to, Count { messages, bytes })| Class {
                transport: name(way),
                up_to,
                messages,
                bytes,
            };
            let sizes = Class::merge(Vec::from_iter(classes.iter().map(class)).iter());
            let Count { messages, bytes } = sizes.iter().map(Class::count).sum();
            Pair { to: self.rank_of(peer), messages, bytes, sizes }
        };
        let mut pairs: Vec<_> = self.sent.iter().map(pair).collect();
        let sizes = Class::merge(pairs.iter().flat_map(|pair| &pair.sizes));
        let width = ranks_per_block(self.size);
        let mut blocks = vec![Count::default(); self.size.div_ceil(width) as usize];
        for &Pair { to, messages, bytes, .. } in &pairs {
            to.into_iter()
                .for_each(|to| blocks[(to / width) as usize] += Count { messages, bytes });
        }
        let pair_count = pairs.len();
        pairs.sort_by_key(|pair| Reverse((pair.bytes, pair.messages)));
        pairs.truncate((PAIRS_IN_ALL / self.size as usize).max(PAIRS_AT_LEAST));
        pairs.sort_by_key(|pair| pair.to.unwrap_or(u32::MAX));
        RankReport {
            rank,
            host,
            seconds: self.start.elapsed().as_secs_f64(),
            waiting_seconds: waited.as_secs_f64(),
            sent: sizes.iter().map(Class::count).sum(),
            sizes,
            blocks,
            pairs,
            pair_count,
            failovers: self.failovers.into_iter().map(|(_, failover)| failover).collect(),
            failover_count: self.failover_count,
        }
    }
}
