//! The parts of a snapshot in words. Names come from the program, so they are escaped.

use super::ask::Rank;
use weft_pml::{Awaited, Operation, Pending, Purpose, RankRun, Snapshot, Wait, tools::name_ranks};

/// Of a group, so many runs of ranks are named.
const RUNS_NAMED: usize = 8;

/// Such as `rank 3`, or `rank 3 (1 in the communicator)`.
pub(super) fn peer(own: &Snapshot, peer: u32, rank_there: Option<u32>) -> String {
    let is_ours = peer < own.size;
    let name = if is_ours { format!("rank {peer}") } else { "a process of another job".into() };
    match rank_there.filter(|&rank| rank != peer || !is_ours) {
        Some(rank) => format!("{name} ({rank} in the communicator)"),
        None => name,
    }
}

/// Such as `ranks 0-2,5`, in any order, and with those of other jobs.
pub(super) fn peers(own: &Snapshot, peers: impl Iterator<Item = u32>) -> String {
    let (mut ranks, others): (Vec<_>, Vec<_>) = peers.partition(|&peer| peer < own.size);
    ranks.sort_unstable();
    let others = match others.len() {
        0 => None,
        1 => Some("a process of another job".into()),
        count => Some(format!("{count} processes of other jobs")),
    };
    let ranks = (!ranks.is_empty()).then(|| some_ranks(&ranks));
    Vec::from_iter(ranks.into_iter().chain(others)).join(" and ")
}

/// Ascending ranks, cut short if they are scattered.
pub(super) fn some_ranks(ranks: &[u32]) -> String {
    let runs = ranks.chunk_by(|a, b| a + 1 == *b);
    match runs.take(RUNS_NAMED).map(<[_]>::len).sum() {
        all if all == ranks.len() => name_ranks(ranks),
        named => format!("{} and {} more", name_ranks(&ranks[..named]), ranks.len() - named),
    }
}

pub(super) fn members(runs: &[RankRun]) -> impl Iterator<Item = u32> {
    runs.iter().flat_map(|run| run.peers())
}

/// Such as `MPI_COMM_WORLD (ranks 0-3)`, or `window "halo" (ranks 1,3)`.
pub(super) fn communicator(own: &Snapshot, context: u64) -> String {
    let Some(it) = own.communicator(context) else {
        return format!("a communicator that rank {} does not have ({context:#x})", own.rank);
    };
    let noun = match it.purpose {
        Purpose::Window => "window",
        Purpose::File => "file",
        _ => "communicator",
    };
    let name = match &*it.name {
        "" => format!("{noun} {:#x}", it.context),
        name @ ("world" | "MPI_COMM_WORLD" | "MPI_COMM_SELF" | "MPI_COMM_PARENT") => name.into(),
        name => format!("{noun} {name:?}"),
    };
    let mut ranks = peers(own, members(&it.members));
    if members(&it.members).count() < it.size as usize {
        ranks += &format!(", among {}", it.size);
    }
    if !it.remote_members.is_empty() {
        ranks += &format!(", with {}", peers(own, members(&it.remote_members)));
    }
    format!("{name} ({ranks})")
}

/// Whether the program chooses the tags in `context`.
pub(super) fn is_the_programs(own: &Snapshot, context: u64) -> bool {
    let communicator = own.communicator(context);
    communicator.is_none_or(|it| it.context == context && it.purpose == Purpose::Communicator)
}

/// Such as `tag 7, on MPI_COMM_WORLD (ranks 0-1)`.
pub(super) fn envelope(own: &Snapshot, tag: Option<i32>, context: u64) -> String {
    let tag = match tag {
        Some(..0) => "in a collective, ".into(),
        _ if !is_the_programs(own, context) => String::new(),
        Some(tag) => format!("tag {tag}, "),
        None => "any tag, ".into(),
    };
    format!("{tag}on {}", communicator(own, context))
}

/// Such as `receive from rank 1, tag 7, on MPI_COMM_WORLD (ranks 0-1)`.
pub(super) fn operation(own: &Snapshot, pending: &Pending) -> String {
    let verb = match pending.operation {
        Operation::Send => "send to",
        Operation::Probe => "probe for a message from",
        _ => "receive from",
    };
    let other = pending.peer.map_or("any rank".into(), |it| peer(own, it, pending.peer_rank));
    format!("{verb} {other}, {}", envelope(own, pending.tag, pending.context))
}

/// The collective that a wait is in, such as `MPI_Bcast with root 0`. It reads alike on all
/// members that make the same call.
pub(super) fn collective(own: &Snapshot, wait: &Wait) -> Option<String> {
    const ROOTED: [&str; 6] =
        ["MPI_Bcast", "MPI_Gather", "MPI_Gatherv", "MPI_Scatter", "MPI_Scatterv", "MPI_Reduce"];
    let Some(Awaited::Collective { context, name, root }) = &wait.awaited else { return None };
    let function = wait.function.as_deref().filter(|it| !it.starts_with("MPI_Wait"));
    let function = function.map(|name| name.trim_end_matches("_c"));
    // Other functions only have a step with a root, and two groups name their root differently.
    let has_root = function.is_none_or(|function| ROOTED.contains(&function))
        && own.communicator(*context).is_some_and(|it| it.remote_members.is_empty());
    let root = root.filter(|_| has_root).map_or(String::new(), |root| format!(" with root {root}"));
    Some(format!("{}{root}", function.unwrap_or(name)))
}

/// Such as `MPI_Recv: receive from rank 1, ...`, or `MPI_Barrier on MPI_COMM_WORLD (ranks 0-1)`.
pub(super) fn wait(own: &Snapshot, wait: &Wait) -> String {
    let on = |context: &u64| communicator(own, *context);
    let what = match &wait.awaited {
        Some(Awaited::Message(pending)) => Some(operation(own, pending)),
        Some(Awaited::Collective { context, .. }) => {
            let label = wait.label.iter().map(|label| format!(", waiting for {label}"));
            let label = String::from_iter(label);
            collective(own, wait).map(|name| format!("{name} on {}{label}", on(context)))
        }
        Some(Awaited::Access { context, target }) => {
            Some(format!("access to {} on {}", peer(own, *target, None), on(context)))
        }
        Some(Awaited::Lock { context, target, .. }) => Some(lock(own, *context, *target)),
        _ => wait.label.as_ref().map(|label| format!("waiting for {label}")),
    };
    match (&wait.function, what) {
        (Some(function), Some(what)) if !what.starts_with(function.trim_end_matches("_c")) => {
            format!("{function}: {what}")
        }
        (_, Some(what)) => what,
        (Some(function), None) => function.clone(),
        (None, None) => if own.finalizing { "finalize" } else { "a wait" }.into(),
    }
}

pub(super) fn lock(own: &Snapshot, window: u64, target: u32) -> String {
    format!("the lock of {} on {}", peer(own, target, None), communicator(own, window))
}

/// Where a rank is, in few enough words that many ranks share them.
pub(super) fn place(rank: &Rank) -> String {
    let Some(own) = &rank.snapshot else { return "with no answer".into() };
    let Some(first) = own.waits.first() else {
        return if own.away { "outside Weft" } else { "running" }.into();
    };
    let verb = match &first.awaited {
        Some(Awaited::Message(pending)) if pending.operation == Operation::Send => "a send",
        Some(Awaited::Message(pending)) if pending.operation == Operation::Probe => "a probe",
        Some(Awaited::Message(_)) => "a receive",
        Some(_) => "an access",
        None => return format!("in {}", wait(own, first)),
    };
    let call = collective(own, first).or(first.function.clone()).unwrap_or(verb.into());
    let context = first.awaited.as_ref().map_or(0, Awaited::context);
    format!("in {call} on {}", communicator(own, context))
}
