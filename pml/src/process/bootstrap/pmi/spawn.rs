//! PMI-1's `spawn`, as Hydra has it.

use super::super::spawn::{KeeperJob, Seat, spawn_error};
use crate::Result;

/// Holds the parent's port in the new job's store.
pub(super) const PARENT_KEY: &str = "weft-parent";
/// Hydra reads a command into 64 KiB.
const MAX_LEN: usize = 60_000;

/// The command's lines, for the Hydra whose store has that name.
pub(super) fn command(job: &KeeperJob, port: &str, store: &str) -> Result<String> {
    let weft = job.weft.to_str().filter(|path| !path.contains(['\n', '\\'])).ok_or_else(|| {
        spawn_error(format_args!("cannot spawn: Hydra cannot carry the path {:?}", job.weft))
    })?;
    // MPICH's has two more fields in the name.
    let programs = programs(job, store.split('_').count() == 3);
    let mut text = String::new();
    for (number, (ranks, place)) in (1..).zip(&programs) {
        text += &format!(
            "mcmd=spawn\nnprocs={ranks}\nexecname={weft}\ntotspawns={}\nspawnssofar={number}\n\
             argcnt=1\narg1={}\npreput_num=1\npreput_key_0={PARENT_KEY}\npreput_val_0={port}\n\
             info_num={}\ninfo_key_0=wdir\ninfo_val_0=/\n",
            programs.len(),
            Seat::SUBCOMMAND,
            1 + place.iter().len(),
        );
        text.extend(place.iter().map(|hosts| format!("info_key_1=host\ninfo_val_1={hosts}\n")));
        text += "endcmd\n";
    }
    match text.len() <= MAX_LEN {
        true => Ok(text),
        false => {
            Err(spawn_error("cannot spawn: the hint host names more than Hydra takes at once"))
        }
    }
}

/// Each program's number of ranks, and its hint `host`. Intel's Hydra takes one host for each program,
/// and MPICH's one list for all. Once any rank has a host all must, so the others get this one.
fn programs(job: &KeeperJob, is_intel: bool) -> Vec<(u32, Option<String>)> {
    let ranks = job.runs.iter().map(|run| run.1).sum();
    let here = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let runs = job.runs.iter().map(|(host, count)| (host.as_ref().unwrap_or(&here), *count));
    if job.runs.iter().all(|run| run.0.is_none()) {
        vec![(ranks, None)]
    } else if is_intel {
        runs.map(|(host, count)| (count, Some(host.clone()))).collect()
    } else {
        let list = Vec::from_iter(runs.map(|(host, count)| format!("{host}:{count}")));
        vec![(ranks, Some(list.join(",")))]
    }
}
