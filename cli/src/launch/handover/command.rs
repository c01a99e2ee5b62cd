//! The command line that makes each launcher start `weft rank` where the layout says.

use super::{Launcher, rank};
use crate::launch::{Input, Job, Layout, Pattern, Slots};
use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use std::{
    env,
    ffi::OsString,
    fs::File,
    io::Write,
    os::fd::AsRawFd,
    path::Path,
    process::{Command, Stdio},
};

/// The variables that Weft has obeyed, and that the launcher would obey a second time.
const OBEYED: [&str; 4] = ["MPIEXEC_TIMEOUT", "HYDRA_BINDING", "HYDRA_MAPPING", "HYDRA_HOST_FILE"];

/// Returns the host file that the command names. It has no name on disk, so nothing is left behind.
pub(super) fn add_to(
    command: &mut Command,
    launcher: Launcher,
    job: &Job,
    (layout, universe): (&Layout, &[Slots]),
    options: Vec<OsString>,
) -> Result<File> {
    ensure!(
        launcher == Launcher::Hydra
            || job.streams.tag.as_ref().is_none_or(|tag| *tag == Pattern::rank_tag()),
        "across hosts, only Hydra can begin lines with a pattern: use -l"
    );
    let mut file = File::from(memfd_create("hosts", MemfdFlags::empty())?);
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    // The launcher fills the list from its start, and spawns on what is left.
    let free = universe.iter().map(|it| (&*it.host, it.all.saturating_sub(it.taken) as usize));
    let free = free.filter(|&(_, slots)| slots > 0 && launcher != Launcher::Srun);
    let runs = match launcher {
        Launcher::Hydra if universe.is_empty() => layout.rounds(),
        _ => layout.runs().into_iter().chain(free).collect(),
    };
    let line = |(host, slots): (&str, usize)| match launcher {
        Launcher::Hydra => format!("{host}:{slots}\n"),
        _ => format!("{host}\n").repeat(slots),
    };
    let lines = String::from_iter(runs.into_iter().map(line));
    file.write_all(lines.as_bytes()).context("cannot write the list of hosts")?;
    for name in OBEYED {
        command.env_remove(name);
    }
    command.args(options);
    let weft = env::current_exe()?;
    match launcher {
        Launcher::Srun => srun(command, job, layout, &path, &weft),
        Launcher::Hydra => hydra(command, job, &path, &weft)?,
        Launcher::Prterun => prterun(command, job, &path, &weft)?,
    }
    Ok(file)
}

fn srun(command: &mut Command, job: &Job, layout: &Layout, hosts: &str, weft: &Path) {
    // The job's own shape would contradict the layout.
    command.env_remove("SLURM_NTASKS_PER_NODE").env_remove("SLURM_ARBITRARY_NODELIST");
    command.env("SLURM_HOSTFILE", hosts);
    // As a flag, older releases would refuse it. It lets the step run beside an interactive one.
    command.env("SLURM_OVERLAP", "1");
    if env::var_os("SLURM_MPI_TYPE").is_none() {
        command.arg("--mpi=pmi2");
    }
    command.args(["--distribution=arbitrary", "--overcommit", "--cpu-bind=none", "--export=ALL"]);
    command.arg(format!("--nodes={}", layout.hosts().len()));
    command.arg(format!("--ntasks={}", job.ranks()));
    command.arg(format!("--kill-on-bad-exit={}", u8::from(!job.keep_going)));
    command.arg(format!("--input={}", job.streams.input));
    command.args(job.streams.tag.as_ref().map(|_| "--label"));
    command.arg(weft).arg(rank::SUBCOMMAND);
}

fn hydra(command: &mut Command, job: &Job, hosts: &str, weft: &Path) -> Result<()> {
    match job.streams.input {
        Input::Rank(0) => {}
        Input::None => drop(command.stdin(Stdio::null())),
        other => bail!("Hydra passes the input to rank 0 only, and not to {other}"),
    }
    // Given as `-f`, the file would lose its counts to Intel's Hydra.
    command.args(["-machinefile", hosts]);
    // By default it passes every variable on. Told so by a flag, or told not to bind, MPICH's fails to spawn.
    command.env_remove("HYDRA_ENV").env_remove("I_MPI_HYDRA_ENV");
    command.args(job.keep_going.then_some("-disable-auto-cleanup"));
    if let Some(tag) = &job.streams.tag {
        ensure!(!tag.text().contains("%R"), "across hosts, a line cannot begin with %R: use %r");
        command.args(["-prepend-pattern", tag.text()]);
    }
    add_programs(command, job, &[], weft);
    Ok(())
}

fn prterun(command: &mut Command, job: &Job, hosts: &str, weft: &Path) -> Result<()> {
    ensure!(!job.keep_going, "prterun ends the job when a rank fails: use Hydra or srun to go on");
    ensure!(job.streams.input != Input::All, "prterun passes the input to one rank only");
    command.args(["--allow-run-as-root", "--default-hostfile", hosts, "--bind-to", "none"]);
    command.args(["--map-by", "seq:oversubscribe", "--stdin", &job.streams.input.to_string()]);
    command.args(job.streams.tag.iter().flat_map(|_| ["--output", "tag"]));
    // It passes on only the variables that are named, and takes a name that ends in `*` as a pattern.
    let is_plain = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_plain);
    let names = names.filter(|it| !rank::is_launchers(it.as_ref()) && !OBEYED.contains(&&**it));
    let exports = names.chain([rank::VARIABLE.into()]).flat_map(|name| ["-x".into(), name]);
    add_programs(command, job, &Vec::from_iter(exports), weft);
    Ok(())
}

/// Every program is `weft rank`, but the launcher numbers them, as another MPI's library expects.
fn add_programs(command: &mut Command, job: &Job, options: &[String], weft: &Path) {
    for (number, program) in job.programs.iter().enumerate() {
        command.args((number > 0).then_some(":")).args(options);
        command.args(["-n", &program.ranks.to_string()]).arg(weft).arg(rank::SUBCOMMAND);
    }
}
