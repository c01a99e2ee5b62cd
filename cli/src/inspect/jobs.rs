//! Finds the user's jobs on this host, by the names of their ranks' sockets.

use anyhow::{Context, Result, bail, ensure};
use rustix::process::geteuid;
use std::{fs, iter::successors, os::unix::fs::MetadataExt};
use weft_pml::tools::InspectAddress;

/// A job's ranks on this host, in order.
type Job = Vec<InspectAddress>;

fn all() -> Result<Vec<Job>> {
    let sockets = fs::read("/proc/net/unix").context("cannot read /proc/net/unix")?;
    let mut all: Vec<_> = (String::from_utf8_lossy(&sockets).lines())
        .filter_map(|line| InspectAddress::parse(line.split_once(" @")?.1))
        .filter(|address| address.rank < address.size && is_ours(address.pid) == Some(true))
        .collect();
    all.sort_by_key(|it| (it.job, it.size, it.rank));
    all.dedup();
    Ok(all.chunk_by(|a, b| (a.job, a.size) == (b.job, b.size)).map(<[_]>::to_vec).collect())
}

/// The jobs with a rank that is `process` or descends from it.
pub(super) fn below(process: u32) -> impl Iterator<Item = Job> {
    let is_below = move |rank: &InspectAddress| {
        successors(Some(rank.pid), |&pid| parent_of(pid)).any(|pid| pid == process)
    };
    all().unwrap_or_default().into_iter().filter(move |job| job.iter().any(is_below))
}

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

/// The job that `pid` belongs to, or the user's only one.
pub(super) fn find(pid: Option<u32>) -> Result<Job> {
    let mut jobs = all()?;
    if let Some(pid) = pid {
        let ours = is_ours(pid).with_context(|| format!("there is no process {pid}"))?;
        // A rank may have started another job, which must not hide its own.
        let is_rank = jobs.iter().flatten().any(|rank| rank.pid == pid);
        jobs.retain(|job| job.iter().any(|it| pid == if is_rank { it.pid } else { it.launcher }));
        // A site's launcher may run as root, so it is the ranks that must be ours.
        ensure!(
            ours || !jobs.is_empty(),
            "process {pid} is another user's: only a job's owner can ask"
        );
    }
    let hint =
        "a rank can be asked from the end of its init until finalize, if pml.inspect is true";
    match (&jobs[..], pid) {
        ([job], _) => Ok(job.clone()),
        ([], Some(pid)) => bail!("process {pid} is neither a rank nor the launcher of one; {hint}"),
        ([], None) => bail!("you have no Weft job on this host; {hint}"),
        _ => {
            let line = |job: &Job| {
                let InspectAddress { size, pid, .. } = job[0];
                let program = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
                format!(
                    "\n  weft inspect {pid}  # {size} ranks of {}",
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
