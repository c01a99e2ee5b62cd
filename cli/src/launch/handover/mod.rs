//! Hands a job that needs other hosts over to the site's launcher.
//!
//! That launcher only puts each rank on its host, and serves it PMI. What it starts is `weft rank`,
//! which finds its [`Orders`](rank::Orders) in a variable, sets the rank up and becomes the program.
//! So a flag means the same under every launcher, the user's words pass through no shell, and
//! Weft's libraries are loaded by the ranks alone.

mod command;
mod launcher;
mod rank;

pub(crate) use launcher::{Launcher, Preferences};
pub(super) use rank::is_launchers;
pub(crate) use rank::{become_rank, ensure_not_handed_over};

use super::{Job, Layout, streams::Writer};
use anyhow::{Context, Result};
use rank::Orders;
use std::{
    convert::Infallible, os::unix::process::CommandExt, path::Path, process::Command,
    time::Duration,
};

/// Replaces this process with the site's launcher.
pub(crate) fn hand_over(job: &Job, layout: &Layout, wanted: &Preferences) -> Result<Infallible> {
    job.check()?;
    let (launcher, path) = wanted.choose().with_context(|| {
        let need = match layout.other_host() {
            Some(elsewhere) => format!("has ranks on {elsewhere}"),
            None => "is to spawn on other hosts".into(),
        };
        format!("the job {need}, and Weft starts ranks on this machine only")
    })?;
    let (mut command, options) = (within_time(job, &path), wanted.options_for(launcher));
    // The file stays open, for the launcher to inherit.
    let _hosts = command::add_to(&mut command, launcher, job, (layout, &wanted.universe), options)?;
    Orders::new(job, layout, launcher)?.pass_to(&mut command)?;
    for (rank, host_number) in (0..).zip(layout.numbers()) {
        let host = &layout.hosts()[host_number];
        job.streams.create_shared_files(Writer { rank, ranks: job.ranks(), host, host_number })?;
    }
    let words = Vec::from_iter(command.get_args().map(|word| word.to_string_lossy()));
    log::info!("handing over to {} {}", command.get_program().display(), words.join(" "));
    Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// `srun` counts in minutes, and each launcher has its own exit status for a time limit.
fn within_time(job: &Job, launcher: &Path) -> Command {
    /// Beyond the grace, for the launcher to end its ranks before it is killed itself.
    const CLEAN_UP: Duration = Duration::from_secs(60);
    let Some(limit) = job.timeout else { return Command::new(launcher) };
    // To timeout(1), zero means no limit.
    let seconds = |time: Duration| time.as_secs_f64().max(0.001).to_string();
    let mut command = Command::new("timeout");
    command.args(["--foreground", "--verbose", "--kill-after"]);
    command.args([job.grace.saturating_add(CLEAN_UP), limit].map(seconds)).arg(launcher);
    command
}
