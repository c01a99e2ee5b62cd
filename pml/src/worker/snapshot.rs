//! Describes what the worker holds, for the program and for `weft inspect`.

use super::{Matching, Worker};
use crate::{
    Counters, Operation, Pending, Snapshot, Tag, Waiting,
    envelope::Envelope,
    logging::note,
    process::PeerId,
    request::{Request, State},
};

/// A list longer than this is cut, and the rest only counted.
const LISTED: usize = 10_000;

/// What ranks tell each other about the job itself is nothing that the program waits for.
fn is_the_programs(envelope: &Envelope) -> bool {
    ![Tag::FINALIZE, Tag::DEATH, Tag::RELEASED, Tag::WINDOW].contains(&envelope.tag)
}

fn describe(request: &Request) -> Option<Pending> {
    let (state, matched) = match request.state() {
        State::Queued => ("waits for the transport", false),
        State::Sent => ("waits for a receive", false),
        State::Posted => ("waits for a message", false),
        State::Offloaded => ("is with the transport", false),
        State::Sending | State::Receiving | State::Assembling => ("is moving its data", true),
        State::Settled => ("waits for a last frame or answer", true),
        _ => return None,
    };
    let Envelope { context, tag, .. } = Some(request.envelope()).filter(is_the_programs)?;
    Some(Pending {
        operation: if request.is_send() { Operation::Send } else { Operation::Receive },
        state: state.to_owned(),
        matched,
        context: context.0,
        peer: (request.peer() != PeerId::ANY).then(|| request.peer().world_rank()),
        tag: (tag != Tag::ANY).then_some(tag.0),
        bytes: request.len(),
    })
}

/// The first entries, and how many there are.
fn list<T>(mut entries: impl Iterator<Item = T>) -> (Vec<T>, usize) {
    let listed: Vec<_> = entries.by_ref().take(LISTED).collect();
    let count = listed.len() + entries.count();
    (listed, count)
}

impl Worker {
    pub(crate) fn snapshot(&mut self) -> Snapshot {
        let host =
            if let Matching::Host(host) = &self.protocol.matching { Some(host) } else { None };
        let (pending, pending_count) = list(self.protocol.requests.iter().filter_map(describe));
        let messages = host.into_iter().flat_map(|host| host.unexpected());
        let (unexpected, unexpected_count) =
            list(messages.filter(|(envelope, ..)| is_the_programs(envelope)).map(
                |(Envelope { context, tag, .. }, peer, bytes)| Waiting {
                    context: context.0,
                    peer: peer.world_rank(),
                    tag: tag.0,
                    bytes,
                },
            ));
        Snapshot {
            rank: self.directory.rank(),
            size: self.directory.size(),
            finalizing: self.is_finalizing,
            away: self.is_program_away,
            pending,
            pending_count,
            unexpected,
            unexpected_count,
            unexpected_bytes: host.map_or(0, |host| host.channels().unexpected_bytes()),
            failures: self.protocol.failures.iter().map(|(_, error)| error.to_string()).collect(),
            counters: self.counters(),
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

    pub(super) fn answer_inspector(&mut self) {
        match self.inspector.as_ref().map(|server| server.accept()) {
            Some(Ok(Some(caller))) => caller.answer(&self.snapshot()),
            Some(Err(error)) => {
                // The caller stays queued, and would cut every sleep short.
                note!(Warn, "weft inspect will no longer reach this rank: {error}");
                self.inspector = None;
            }
            Some(Ok(None)) | None => {}
        }
    }
}
