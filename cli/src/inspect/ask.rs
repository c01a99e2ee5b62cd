//! Asks a job's ranks for their snapshots: those on this host directly, and the rest through them.
//!
//! Questions travel only through ranks that have answered, so one that is silent hides no other.

use anyhow::{Context, Result, ensure};
use rustix::{
    net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketType, sockopt},
    process::geteuid,
};
use std::{
    collections::BTreeMap,
    fs,
    io::{self, BufRead, BufReader, ErrorKind, Read},
    os::unix::net::UnixStream,
    thread,
    time::Duration,
};
use weft_pml::{
    Snapshot,
    tools::{Answer, InspectAddress},
};

/// Ranks that are called at one time, each by a thread.
const AT_ONCE: usize = 256;
/// Well above the longest snapshot, whose lists are cut.
const MAX_ANSWER: u64 = 64 << 20;
/// In a round, a rank asks at most so many others, which bounds the connections that it must make.
const FAN_OUT: usize = 32;
/// Enough for a million ranks.
const ROUNDS: usize = 4;

#[derive(serde::Serialize)]
pub(super) struct Rank {
    pub(super) rank: u32,
    pub(super) pid: Option<u32>,
    pub(super) snapshot: Option<Snapshot>,
    /// Why there is no snapshot.
    pub(super) silent: Option<String>,
}

impl Rank {
    pub(super) fn new(rank: u32, outcome: Result<Snapshot, String>) -> Self {
        let silent = outcome.as_ref().err().cloned();
        Self { rank, pid: outcome.as_ref().ok().map(|it| it.pid), snapshot: outcome.ok(), silent }
    }
}

/// The way to a rank: a rank on this host, and those after it.
#[derive(Clone)]
struct Path {
    start: InspectAddress,
    steps: Vec<u32>,
}

impl Path {
    fn end(&self) -> u32 {
        self.steps.last().copied().unwrap_or(self.start.rank)
    }

    fn on_to(&self, rank: u32) -> Self {
        Self { start: self.start, steps: [&self.steps[..], &[rank]].concat() }
    }
}

pub(super) fn ask_here(addresses: &[InspectAddress], wait: Duration) -> Vec<Rank> {
    let paths = Vec::from_iter(addresses.iter().map(|&start| Path { start, steps: Vec::new() }));
    let ranks = ask_along(&paths, wait).into_iter().zip(addresses);
    ranks.map(|(rank, address)| Rank { pid: Some(address.pid), ..rank }).collect()
}

/// The ranks in order, but for those that too few others answer to pass the question on to.
pub(super) fn ask_all(addresses: &[InspectAddress], wait: Duration) -> Vec<Rank> {
    let mut ranks = ask_here(addresses, wait);
    let answered = addresses.iter().zip(&ranks).filter(|(_, rank)| rank.snapshot.is_some());
    let mut reached = Vec::from_iter(answered.map(|(&start, _)| Path { start, steps: Vec::new() }));
    let is_elsewhere = |rank: &u32| addresses.binary_search_by_key(rank, |it| it.rank).is_err();
    let mut unasked = (0..addresses[0].size).filter(is_elsewhere);
    for _ in 0..ROUNDS {
        let mut paths = Vec::new();
        for asker in &reached {
            paths.extend(unasked.by_ref().take(FAN_OUT).map(|rank| asker.on_to(rank)));
        }
        paths.sort_by_key(|path| path.start.rank);
        for (rank, path) in ask_along(&paths, wait).into_iter().zip(paths) {
            reached.extend(rank.snapshot.is_some().then_some(path));
            ranks.push(rank);
        }
    }
    ranks.sort_by_key(|rank| rank.rank);
    ranks
}

/// The rank at the end of each path. Paths with the same start must lie together.
fn ask_along(paths: &[Path], wait: Duration) -> Vec<Rank> {
    let calls = Vec::from_iter(paths.chunk_by(|a, b| a.start == b.start));
    let call_together = |batch: &[&[Path]]| {
        thread::scope(|scope| {
            let threads = Vec::from_iter(batch.iter().map(|it| scope.spawn(|| call(it, wait))));
            let ranks = threads.into_iter().map(|it| it.join().expect("asking does not panic"));
            Vec::from_iter(ranks.flatten())
        })
    };
    calls.chunks(AT_ONCE).flat_map(call_together).collect()
}

/// Calls the rank at which all of `paths` start.
fn call(paths: &[Path], wait: Duration) -> Vec<Rank> {
    let mut answers = BTreeMap::new();
    let error = listen(paths, wait, &mut answers).err();
    let is_timeout = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == ErrorKind::WouldBlock)
    };
    let why_silent = |path: &Path| match error.as_ref().filter(|error| !is_timeout(error)) {
        None if path.steps.is_empty() => silence(path.start.pid),
        None => "does not answer: it is stopped, cut off, or outside Weft with no service thread, \
                 or it has pml.inspect = false"
            .into(),
        Some(error) if path.steps.is_empty() => format!("{error:#}"),
        Some(error) => format!("was asked through rank {}, which {error:#}", path.start.rank),
    };
    let rank = |path: &Path| {
        Rank::new(path.end(), answers.remove(&path.end()).unwrap_or_else(|| Err(why_silent(path))))
    };
    paths.iter().map(rank).collect()
}

/// Takes answers until all have come, or none has for `wait`.
fn listen(
    paths: &[Path],
    wait: Duration,
    answers: &mut BTreeMap<u32, Result<Snapshot, String>>,
) -> Result<()> {
    let stream = UnixStream::from(net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?);
    // The timeout for writing also bounds `connect`, when the rank's queue of callers is full.
    stream.set_write_timeout(Some(wait))?;
    stream.set_read_timeout(Some(wait))?;
    let name = SocketAddrUnix::new_abstract_name(paths[0].start.name().as_bytes())?;
    net::connect(&stream, &name).map_err(io::Error::from).context("cannot be reached")?;
    ensure!(sockopt::socket_peercred(&stream)?.uid == geteuid(), "belongs to another user");
    let request = serde_json::to_string(&Vec::from_iter(paths.iter().map(|it| &it.steps)))? + "\n";
    let mut rest = request.as_bytes();
    while !rest.is_empty() {
        let sent = net::send(&stream, rest, SendFlags::NOSIGNAL).map_err(io::Error::from);
        rest = &rest[sent.context("hung up without an answer")?..];
    }
    let mut lines = BufReader::new(stream);
    for _ in paths {
        let mut line = Vec::new();
        let read = lines.by_ref().take(MAX_ANSWER).read_until(b'\n', &mut line);
        ensure!(read.context("hung up without an answer")? != 0, "hung up without an answer");
        let answer: Answer = serde_json::from_slice(&line).context("gave a malformed answer")?;
        answers.insert(answer.rank, answer.outcome);
    }
    Ok(())
}

/// A rank that is stopped, or has no service thread, cannot answer. The kernel's view is all there is.
fn silence(pid: u32) -> String {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let doing = match stat.rsplit_once(") ").and_then(|(_, rest)| rest.chars().next()) {
        Some('T' | 't') => "stopped by a signal or a debugger",
        Some('R') => "outside Weft, computing",
        Some('D') => "outside Weft, waiting for a disk or a device",
        Some('S') => "outside Weft, asleep or blocked",
        _ => "ending",
    };
    format!("does not answer: it is {doing}")
}
