//! Finds the user's ranks on this host, and asks them for their snapshots.

use anyhow::{Context, Result, bail, ensure};
use rustix::{
    net::{self, AddressFamily, SocketAddrUnix, SocketType, sockopt},
    process::geteuid,
};
use std::{
    fs,
    io::{ErrorKind, Read},
    os::unix::{fs::MetadataExt, net::UnixStream},
    thread,
    time::Duration,
};
use weft_pml::{Snapshot, tools::InspectAddress};

/// Ranks that are asked at one time, each by a thread.
const AT_ONCE: usize = 256;
/// Well above the longest snapshot, whose lists are cut.
const MAX_ANSWER: u64 = 64 << 20;

#[derive(serde::Serialize)]
pub(super) struct Rank {
    pub(super) rank: u32,
    pub(super) pid: u32,
    pub(super) snapshot: Option<Snapshot>,
    /// Why there is no snapshot.
    pub(super) silent: Option<String>,
}

/// The ranks, in order, of the job that `pid` belongs to, or of the user's only job.
pub(super) fn find_job(pid: Option<u32>) -> Result<Vec<InspectAddress>> {
    let sockets = fs::read("/proc/net/unix").context("cannot read /proc/net/unix")?;
    let mut all: Vec<_> = (String::from_utf8_lossy(&sockets).lines())
        .filter_map(|line| InspectAddress::parse(line.split_once(" @")?.1))
        .filter(|address| is_ours(address.pid) == Some(true))
        .collect();
    all.sort();
    all.dedup();
    let mut jobs: Vec<_> =
        all.chunk_by(|a, b| (a.launcher, a.size) == (b.launcher, b.size)).collect();
    if let Some(pid) = pid {
        let ours = is_ours(pid).with_context(|| format!("there is no process {pid}"))?;
        jobs.retain(|job| job.iter().any(|rank| [rank.launcher, rank.pid].contains(&pid)));
        // A site's launcher may run as root, so it is the ranks that must be ours.
        ensure!(
            ours || !jobs.is_empty(),
            "process {pid} is another user's: only a job's owner can ask"
        );
    }
    let hint =
        "a rank can be asked from the end of its init until finalize, if pml.inspect is true";
    match (&jobs[..], pid) {
        ([job], _) => Ok(job.to_vec()),
        ([], Some(pid)) => bail!("process {pid} is neither a rank nor the launcher of one; {hint}"),
        ([], None) => bail!("you have no Weft job on this host; {hint}"),
        _ => {
            let line = |job: &&[InspectAddress]| {
                let InspectAddress { launcher, size, pid, .. } = job[0];
                let program = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
                format!(
                    "\n  weft inspect {launcher}  # {size} ranks of {}",
                    program.trim().escape_debug()
                )
            };
            bail!(
                "you have several jobs on this host:{}",
                jobs.iter().map(line).collect::<String>()
            )
        }
    }
}

fn is_ours(pid: u32) -> Option<bool> {
    Some(fs::metadata(format!("/proc/{pid}")).ok()?.uid() == geteuid().as_raw())
}

pub(super) fn ask_all(addresses: &[InspectAddress], wait: Duration) -> Vec<Rank> {
    let ask_one = |address: &InspectAddress| {
        let answer = ask(address, wait);
        let silent = answer.as_ref().err().map(|error| format!("{error:#}"));
        Rank { rank: address.rank, pid: address.pid, snapshot: answer.ok(), silent }
    };
    let ask_together = |batch: &[InspectAddress]| {
        thread::scope(|scope| {
            let threads: Vec<_> = batch.iter().map(|it| scope.spawn(|| ask_one(it))).collect();
            threads
                .into_iter()
                .map(|it| it.join().expect("asking does not panic"))
                .collect::<Vec<_>>()
        })
    };
    addresses.chunks(AT_ONCE).flat_map(ask_together).collect()
}

fn ask(address: &InspectAddress, wait: Duration) -> Result<Snapshot> {
    let stream = UnixStream::from(net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?);
    // The timeout for writing also bounds `connect`, when the rank's queue of callers is full.
    stream.set_write_timeout(Some(wait))?;
    stream.set_read_timeout(Some(wait))?;
    let name = SocketAddrUnix::new_abstract_name(address.name().as_bytes())?;
    net::connect(&stream, &name).context("cannot be reached")?;
    ensure!(sockopt::socket_peercred(&stream)?.uid == geteuid(), "belongs to another user");
    let mut answer = Vec::new();
    match stream.take(MAX_ANSWER).read_to_end(&mut answer) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => bail!(silence(address.pid)),
        Ok(0) | Err(_) => bail!("hung up without an answer"),
        Ok(_) => serde_json::from_slice(&answer).context("gave a malformed answer"),
    }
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
