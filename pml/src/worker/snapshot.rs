//! Describes what the worker holds, for the program and for `weft inspect`.

use super::{Matching, Worker};
use crate::{
    Awaited, Communicator, Contention, Context, Counters, Operation, Pending, Purpose, RankRun,
    Snapshot, Tag, Wait, Waiting,
    inspect::{Entry, Subject, Waits},
    process::{Addressed, Communicators, PeerId},
    request::{Request, RequestId, State},
};
use hashbrown::HashMap;
use std::collections::BTreeSet;

/// A list longer than this is cut, and the rest only counted.
pub(super) const LISTED: usize = 10_000;
/// A probe that found nothing is shown for so many polls.
const PROBE_POLLS: u32 = 64;

/// Describes operations, and remembers which communicators they are on.
struct Describer<'a> {
    communicators: &'a Communicators,
    /// Finding a peer in a group takes time by its size.
    ranks: HashMap<(Context, PeerId), Option<u32>>,
}

impl Describer<'_> {
    fn rank_of(&mut self, &Addressed { envelope, peer }: &Addressed) -> Option<u32> {
        *self.ranks.entry((envelope.context.family(), peer)).or_insert_with(|| {
            let members = self.communicators.members(envelope.context)?;
            members.senders().rank_of(peer.index()).map(|rank| rank.0)
        })
    }

    fn operation(&mut self, operation: Operation, with: Addressed) -> Pending {
        let Addressed { envelope, peer } = with;
        Pending {
            operation,
            state: "waits for a message".to_owned(),
            matched: false,
            context: envelope.context.0,
            peer: (peer != PeerId::ANY).then(|| peer.index()),
            peer_rank: self.rank_of(&with),
            tag: (envelope.tag != Tag::ANY).then_some(envelope.tag.0),
            bytes: 0,
        }
    }

    fn request(&mut self, request: &Request, (state, matched): (&str, bool)) -> Pending {
        let operation = if request.is_send() { Operation::Send } else { Operation::Receive };
        let (state, bytes) = (state.to_owned(), request.len());
        Pending { state, matched, bytes, ..self.operation(operation, request.addressed()) }
    }

    fn communicator(&self, context: Context, name: (Purpose, String)) -> Option<Communicator> {
        let members = self.communicators.members(context)?;
        let remote = Some(members.senders()).filter(|&senders| senders != members.local());
        Some(Communicator {
            context: context.0,
            purpose: name.0,
            name: name.1,
            size: members.local().len(),
            members: RankRun::of(members.local()),
            remote_members: remote.map(RankRun::of).unwrap_or_default(),
        })
    }
}

/// How far a send or a receive of the program's has come, and whether it is matched.
fn stage(request: &Request) -> Option<(&'static str, bool)> {
    Some(match request.state() {
        _ if request.envelope().tag.is_wefts_own() => return None,
        State::Queued => ("waits for the transport", false),
        State::Sent => ("waits for a receive", false),
        State::Posted => ("waits for a message", false),
        State::Offloaded => ("is with the transport", false),
        State::Sending | State::Receiving | State::Assembling => ("is moving its data", true),
        State::Settled => ("waits for a last frame or answer", true),
        _ => return None,
    })
}

/// The first entries, described, and how many there are.
fn list<T, D>(
    mut entries: impl Iterator<Item = T>,
    most: usize,
    describe: impl FnMut(T) -> D,
) -> (Vec<D>, usize) {
    let listed: Vec<_> = entries.by_ref().take(most).map(describe).collect();
    let count = listed.len() + entries.count();
    (listed, count)
}

fn numbers(peers: impl IntoIterator<Item = PeerId>) -> Vec<u32> {
    peers.into_iter().map(PeerId::index).collect()
}

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl Worker {
    pub(crate) fn snapshot(&mut self) -> Snapshot {
        self.snapshot_of_at_most(LISTED)
    }

    pub(super) fn snapshot_of_at_most(&mut self, most: usize) -> Snapshot {
        let counters = self.counters();
        let mut describer = Describer { communicators: &self.communicators, ranks: HashMap::new() };
        let host =
            if let Matching::Host(host) = &self.protocol.matching { Some(host) } else { None };
        let requests = self.protocol.requests.iter().filter_map(|it| Some((it, stage(it)?)));
        let (pending, pending_count) =
            list(requests, most, |(request, stage)| describer.request(request, stage));
        let messages = host.into_iter().flat_map(|host| host.unexpected());
        let messages = messages.filter(|(envelope, ..)| !envelope.tag.is_wefts_own());
        let (unexpected, unexpected_count) =
            list(messages, most, |(envelope, peer, bytes)| Waiting {
                context: envelope.context.0,
                peer: peer.index(),
                peer_rank: describer.rank_of(&Addressed { envelope, peer }),
                tag: envelope.tag.0,
                bytes,
            });
        let waits: Vec<_> = self.waits.iter().map(|it| self.wait(&mut describer, it)).collect();
        let is_recent = |polls| self.poll_count().wrapping_sub(polls) <= PROBE_POLLS;
        let probe = self.missed_probe.filter(|&(_, polls)| waits.is_empty() && is_recent(polls));
        let probe = probe.map(|(from, _)| describer.operation(Operation::Probe, from));
        let locks = self.windows.iter().flat_map(|windows| windows.contentions());
        let locks = Vec::from_iter(locks.map(|(window, [holders, waiters])| Contention {
            context: window.0,
            holders: numbers(holders),
            waiters: numbers(waiters),
        }));
        let awaited = waits.iter().filter_map(|wait| wait.awaited.as_ref().map(Awaited::context));
        let contexts: BTreeSet<_> = (awaited.chain(locks.iter().map(|lock| lock.context)))
            .map(|context| Context(context).family())
            .chain(describer.ranks.keys().map(|&(context, _)| context))
            .collect();
        let communicator = |context| describer.communicator(context, self.names.get(context));
        let deaths = self.protocol.failures.iter().filter(|(_, error)| !error.is_departure());
        Snapshot {
            rank: self.directory.rank(),
            size: self.directory.size(),
            host: host_name(),
            pid: std::process::id(),
            finalizing: self.is_finalizing,
            away: self.is_program_away && waits.is_empty(),
            waits,
            probe,
            pending,
            pending_count,
            unexpected,
            unexpected_count,
            unexpected_bytes: host.map_or(0, |host| host.channels().unexpected_bytes()),
            locks,
            communicators: contexts.into_iter().filter_map(communicator).collect(),
            failures: deaths.map(|(_, error)| error.to_string()).collect(),
            counters,
        }
    }

    fn wait(&self, describer: &mut Describer<'_>, entry: &Entry) -> Wait {
        let labelled = entry.label.and_then(|label| label.collective).map(|(context, name)| {
            Awaited::Collective { context: context.0, name: name.into(), root: None }
        });
        let awaited = match entry.subject {
            _ if labelled.is_some() => labelled,
            Some(Subject::Request(request)) => self.awaited(describer, request, entry.collective),
            Some(Subject::Message(from)) if !from.envelope.tag.is_internal() => {
                Some(Awaited::Message(describer.operation(Operation::Probe, from)))
            }
            Some(Subject::Lock { window, target, ref claimants }) => {
                let me = self.directory.roster().me();
                let claimants = numbers(claimants.iter().copied().filter(|&peer| peer != me));
                Some(Awaited::Lock { context: window.0, target: target.index(), claimants })
            }
            _ => None,
        };
        Wait {
            function: entry.function.map(str::to_owned),
            label: entry.label.map(|label| label.awaited.to_owned()),
            seconds: entry.since.elapsed().as_secs_f64(),
            awaited,
        }
    }

    /// What a request stands for. If it is a step of a blocking collective, that is `collective`.
    fn awaited(
        &self,
        describer: &mut Describer<'_>,
        id: RequestId,
        collective: (&str, Option<u32>),
    ) -> Option<Awaited> {
        let requests = &self.protocol.requests;
        let slot = requests.find(id).ok()?;
        let slot = requests.inner(slot).unwrap_or(slot);
        let (request, envelope) = (&requests[slot], requests[slot].envelope());
        if request.state() == State::Manual {
            let (window, target) = self.windows.as_ref()?.awaited_by(id)?;
            Some(Awaited::Access { context: window.0, target: target.index() })
        } else if envelope.tag.is_internal() && !envelope.tag.is_wefts_own() {
            let is_chain = request.state() == State::Chained;
            let (name, root) =
                if is_chain { ("non-blocking collective", None) } else { collective };
            Some(Awaited::Collective {
                context: envelope.context.family().0,
                name: name.into(),
                root,
            })
        } else {
            stage(request).map(|stage| Awaited::Message(describer.request(request, stage)))
        }
    }

    pub(super) fn counters(&mut self) -> Vec<Counters> {
        if self.is_closed() {
            return self.last_counters.clone();
        }
        let counters = self.modules.ids().map(|id| {
            let module = &mut self.modules[id];
            Counters {
                values: module.counters(),
                transport: module.transport.clone(),
                module: module.name.clone(),
            }
        });
        counters.collect()
    }

    pub(crate) fn set_program_away(&mut self, is_away: bool) {
        self.is_program_away = is_away;
    }

    #[inline(always)]
    pub(crate) fn waits(&mut self) -> &mut Waits {
        &mut self.waits
    }

    pub(crate) fn set_name(&mut self, context: Context, purpose: Purpose, name: &str) {
        self.names.set(context, purpose, name);
    }
}
