//! Finds the user's jobs on this host, by the names of their ranks' sockets.

use anyhow::{Context, Result, bail, ensure};
use rustix::process::geteuid;
use std::{fs, iter::successors, os::unix::fs::MetadataExt};
use weft_pml::tools::InspectAddress;

/// A job's ranks on this host, in order.
type Job = Vec<InspectAddress>;

fn all() -> Result<Vec<Job>> {
    let read = || fs::read("/proc/net/unix").context("cannot read /proc/net/unix");
    // One reading may skip a socket while others close.
    let sockets = [read()?, read()?].concat();
    let mut all: Vec<_> = (String::from_utf8_lossy(&sockets).lines())
        .filter_map(|line| InspectAddress::parse(line.split_once(" @")?.1))
        .filter(|address| address.rank < address.size && is_ours(address.pid) == Some(true))
        .collect();
    all.sort_by_key(|it| (it.job, it.size, it.rank));
    all.dedup();
    Ok(all.chunk_by(|a, b| (a.job, a.size) == (b.job, b.size)).map(<[_]>::to_vec).collect())
}

/// Whether one of its ranks is `process` or descends from it.
fn is_below(job: &Job, process: u32) -> bool {
    let ancestors = |rank: &InspectAddress| successors(Some(rank.pid), |&pid| parent_of(pid));
    job.iter().flat_map(ancestors).any(|pid| pid == process)
}

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

const HINT: &str =
    "a rank can be asked from the end of its init until finalize, if pml.inspect is true";

/// The job that `pid` is a rank or the launcher of, and then the others that descend from it.
pub(super) fn of(pid: u32) -> Result<Vec<Job>> {
    let ours = is_ours(pid).with_context(|| format!("there is no process {pid}"))?;
    let is_launched = |job: &Job| job.iter().any(|rank| rank.launcher == pid);
    let mut jobs = all()?;
    jobs.retain(|job| is_launched(job) || is_below(job, pid));
    // A site's launcher may run as root, so it is the ranks that must be ours.
    ensure!(
        ours || !jobs.is_empty(),
        "process {pid} is another user's: only a job's owner can ask"
    );
    ensure!(!jobs.is_empty(), "process {pid} is neither a rank nor the launcher of one; {HINT}");
    jobs.sort_by_cached_key(|job| {
        (job.iter().all(|rank| rank.pid != pid), !is_launched(job), start_of(job[0].pid))
    });
    Ok(jobs)
}

/// The user's only job.
pub(super) fn only() -> Result<Job> {
    let line = |job: &Job| {
        let InspectAddress { size, pid, .. } = job[0];
        let program = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        let ranks = if size == 1 { "rank" } else { "ranks" };
        format!("\n  weft inspect {pid}  # {size} {ranks} of {}", program.trim().escape_debug())
    };
    match &all()?[..] {
        [job] => Ok(job.clone()),
        [] => bail!("you have no Weft job on this host; {HINT}"),
        jobs => {
            bail!("you have several jobs on this host:{}", String::from_iter(jobs.iter().map(line)))
        }
    }
}

/// In clock ticks since the host's start.
fn start_of(pid: u32) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()
}

fn is_ours(pid: u32) -> Option<bool> {
    Some(fs::metadata(format!("/proc/{pid}")).ok()?.uid() == geteuid().as_raw())
}
