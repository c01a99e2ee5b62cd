//! The messages that are on offer to each rank, and whether they fit what it asks for.

use super::{Finding, Snapshots, words};
use std::collections::BTreeMap;
use weft_pml::{Awaited, Operation, Pending, Snapshot};

/// Of each rank, the receives that are searched for a near miss, and the misses that are told.
const RECEIVES_SEARCHED: usize = 200;
const MISSES_TOLD: usize = 5;

/// A message that has arrived, or is still with its sender.
#[derive(Clone, Copy)]
struct Offer {
    source: u32,
    tag: i32,
    context: u64,
}

impl Offer {
    fn of(source: u32, send: &Pending) -> Self {
        Self { source, tag: send.tag.unwrap_or_default(), context: send.context }
    }

    /// Whether its source, its tag and its context are what `receive` asks for.
    fn fits(self, receive: &Pending) -> [bool; 3] {
        [
            receive.peer.is_none_or(|peer| peer == self.source),
            receive.tag.map_or(self.tag >= 0, |tag| tag == self.tag),
            receive.context == self.context,
        ]
    }
}

/// A rank's unmatched sends and receives, and the probes that it waits in.
pub(super) fn unmatched(own: &Snapshot) -> impl Iterator<Item = &Pending> {
    let probes = own.waits.iter().filter_map(|wait| match &wait.awaited {
        Some(Awaited::Message(probe)) if probe.operation == Operation::Probe => Some(probe),
        _ => None,
    });
    probes.chain(own.pending.iter().filter(|it| !it.matched))
}

fn wanted(own: &Snapshot) -> impl Iterator<Item = &Pending> {
    unmatched(own).filter(|it| it.operation != Operation::Send)
}

pub(super) struct Offers<'a> {
    snapshots: &'a Snapshots<'a>,
    by_receiver: BTreeMap<u32, Vec<Offer>>,
}

impl<'a> Offers<'a> {
    pub(super) fn new(snapshots: &'a Snapshots<'a>) -> Self {
        let mut by_receiver = BTreeMap::<_, Vec<_>>::new();
        for own in snapshots.values() {
            let arrived = own.unexpected.iter();
            let arrived =
                arrived.map(|it| Offer { source: it.peer, tag: it.tag, context: it.context });
            by_receiver.entry(own.rank).or_default().extend(arrived);
            // Under native matching, only the sender knows of a message.
            for send in unmatched(own).filter(|it| it.operation == Operation::Send) {
                if let Some(receiver) = send.peer {
                    by_receiver.entry(receiver).or_default().push(Offer::of(own.rank, send));
                }
            }
        }
        Self { snapshots, by_receiver }
    }

    fn to(&self, rank: u32) -> impl Iterator<Item = Offer> + Clone {
        self.by_receiver.get(&rank).into_iter().flatten().copied()
    }

    /// Whether the other half of `pending` is there, so that only the wire is between them.
    pub(super) fn will_meet(&self, own: &Snapshot, pending: &Pending) -> bool {
        if pending.operation != Operation::Send {
            return self.to(own.rank).any(|offer| offer.fits(pending) == [true; 3]);
        }
        let (offer, peer) = (Offer::of(own.rank, pending), pending.peer.unwrap_or(own.rank));
        self.snapshots
            .get(&peer)
            .is_some_and(|peer| wanted(peer).any(|it| offer.fits(it) == [true; 3]))
    }

    /// Receives and probes that a message on offer would satisfy, but for one of source, tag and
    /// communicator.
    pub(super) fn near_misses(&self, own: &Snapshot) -> Vec<Finding> {
        // The receiver knows nothing of the communicator of a message that has not arrived.
        let knower = |offer: &Offer| match own.communicator(offer.context) {
            Some(_) => own,
            None => self.snapshots.get(&offer.source).copied().unwrap_or(own),
        };
        let offers = self.to(own.rank);
        let offers =
            offers.filter(|it| it.tag >= 0 && words::is_the_programs(knower(it), it.context));
        let offers = Vec::from_iter(offers);
        let miss = |receive: &Pending| {
            let with = |fit| offers.iter().find(|offer| offer.fits(receive) == fit);
            if with([true; 3]).is_some() {
                return None;
            }
            let on =
                |offer: &Offer| format!("on {}", words::communicator(knower(offer), offer.context));
            let (offer, difference) = (with([true, false, true])
                .map(|it| (it, format!("with tag {}", it.tag))))
            .or_else(|| with([true, true, false]).map(|it| (it, on(it))))
            .or_else(|| with([false, true, true]).map(|it| (it, "with that tag".into())))?;
            let (wanted, source) =
                (words::operation(own, receive), words::peer(own, offer.source, None));
            let text = format!(
                "near miss: rank {} waits to {wanted}, but {source} sent {difference}",
                own.rank
            );
            let ranks =
                [own.rank, offer.source].into_iter().filter(|&rank| rank < own.size).collect();
            Some(Finding { kind: "near_miss", ranks, text })
        };
        let receives = own.probe.iter().chain(wanted(own)).filter(|it| {
            it.tag.is_none_or(|tag| tag >= 0) && words::is_the_programs(own, it.context)
        });
        receives.take(RECEIVES_SEARCHED).filter_map(miss).take(MISSES_TOLD).collect()
    }
}
