//! Where the measuring ranks run: two that are started here, or those of a launcher.

use super::{
    Contender, Disturbed, Plan,
    control::Control,
    nested::NestedJob,
    results::{Machine, Member},
    runner,
    table::printable,
};
use crate::config::Flags;
use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::{Serialize, de::DeserializeOwned};
use std::{process::ExitCode, sync::Arc, time::Duration};
use weft_pml::{
    Rank,
    tools::{self, Directory, Module},
};

/// The machine counts as loaded once one job has been disturbed this often in a row.
const ATTEMPTS: u32 = 5;

/// Samples by contender, case and pass.
pub(super) type Samples = Vec<Vec<Vec<Vec<f64>>>>;

/// How the ranks run. By default a process is a rank of its launcher's job if it has peers there.
#[derive(clap::Args)]
pub(crate) struct RankFlags {
    /// Fail unless srun, mpiexec or `weft run` has started this as one of several ranks
    #[arg(long)]
    as_rank: bool,
    /// Start two ranks on this machine, even under a launcher
    #[arg(long, conflicts_with = "as_rank")]
    alone: bool,
    /// Give a link up if a test takes this much longer than it would at 10 MB/s
    #[arg(long, value_name = "TIME", value_parser = super::time, default_value = "60s")]
    timeout: Duration,
}

/// Under a launcher, all ranks must make the same calls in the same order.
pub(crate) struct Testbed {
    control: Option<Arc<Control>>,
    members: Vec<Member>,
    timeout: Duration,
}

/// The modules that a job would have here.
pub(super) fn open_modules(flags: &Flags, loopback_only: bool) -> Result<Vec<Module>> {
    let directory = if loopback_only { Directory::alone() } else { Directory::alone_on_network() };
    Ok(tools::open(&tools::load(&flags.sources(), &[])?, &Arc::new(directory))?.modules)
}

impl Testbed {
    /// Runs a command. Under a launcher, a failure on any rank is reported once.
    pub(crate) fn run(
        wanted: &RankFlags,
        flags: &Flags,
        command: impl FnOnce(&Self) -> Result<ExitCode>,
    ) -> Result<ExitCode> {
        let alone = Self { control: None, members: Vec::new(), timeout: wanted.timeout };
        if wanted.alone {
            return command(&alone);
        }
        let mut launcher = Directory::find_launcher()
            .map_err(|error| anyhow!("{error}. To measure this machine alone, give --alone"))?;
        if launcher.placement().size == 1 {
            launcher.finish()?;
            ensure!(
                !wanted.as_rank,
                "--as-rank needs two ranks or more: start it with srun, mpiexec or `weft run`"
            );
            return command(&alone);
        }
        let control = Arc::new(Control::join(launcher, flags, wanted.timeout)?);
        control.conclude(Self::of(&control).and_then(|testbed| command(&testbed)))
    }

    fn of(control: &Arc<Control>) -> Result<Self> {
        let args: Vec<_> = std::env::args_os().skip(1).collect();
        let commands = control.share(&(env!("CARGO_PKG_VERSION").to_owned(), args))?;
        if let Some(rank) = commands.iter().position(|command| *command != commands[0]) {
            bail!("rank {rank} has other arguments than rank 0, or another release of Weft");
        }
        let mut hosts = Vec::new();
        let member = |(id, machine)| {
            let host_number = hosts.iter().position(|host| *host == id).unwrap_or_else(|| {
                hosts.push(id);
                hosts.len() - 1
            });
            Member { host_number, machine }
        };
        let all = control.share(&(control.host_id(), Machine::whole()))?;
        let members = all.into_iter().map(member).collect();
        Ok(Self { control: Some(control.clone()), members, timeout: control.timeout() })
    }

    pub(super) fn control(&self) -> Option<&Arc<Control>> {
        self.control.as_ref()
    }

    /// The ranks, if a launcher started them.
    pub(super) fn members(&self) -> &[Member] {
        &self.members
    }

    pub(crate) fn size(&self) -> usize {
        self.members.len().max(2)
    }

    /// The names of the hosts, if there are two ranks and each has its own.
    pub(crate) fn two_hosts(&self) -> Option<[&str; 2]> {
        let [first, second] = &self.members[..] else { return None };
        (first.host_number != second.host_number)
            .then_some([&first.machine.host, &second.machine.host])
    }

    /// Whether this is the process whose figures count, and which prints and writes them.
    pub(crate) fn reports(&self) -> bool {
        self.control.as_ref().is_none_or(|control| control.placement().rank == 0)
    }

    /// The values that the processes of this command have.
    pub(crate) fn share<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>> {
        match &self.control {
            Some(control) => control.share(&own),
            None => Ok(vec![own]),
        }
    }

    /// The modules that a measuring job would have on this host.
    pub(crate) fn open_modules(&self, flags: &Flags) -> Result<Vec<Module>> {
        open_modules(flags, self.control.as_ref().is_none_or(|it| it.placement().loopback_only))
    }

    /// A contender for each of `named`, or else for each selected transport that joins the ranks.
    pub(crate) fn choose(&self, named: &[String], flags: &Flags) -> Result<Vec<Contender>> {
        let mut listed = Contender::list(named, flags, self)?;
        let Some(control) = self.control.as_ref().filter(|_| self.size() == 2) else {
            return Ok(listed);
        };
        let names = control.share(&Vec::from_iter(listed.iter().map(|it| it.name.clone())))?;
        let mut chosen = Vec::new();
        for name in &names[0] {
            let obstacle = match listed.iter().position(|it| it.name == *name) {
                Some(position) if names[1].contains(name) => {
                    let contender = listed.remove(position);
                    let Some(why) = why_unreachable(control, &contender)? else {
                        chosen.push(contender);
                        continue;
                    };
                    format!("{name} does not join the two ranks ({why})")
                }
                _ => format!("{name} does not open for rank 1"),
            };
            ensure!(named.is_empty(), "{obstacle}");
            if self.reports() {
                eprintln!("Note: {}", printable(&obstacle));
            }
        }
        ensure!(!chosen.is_empty(), "no selected transport joins the two ranks");
        Ok(chosen)
    }

    /// Interleaves the contenders, so that the machine's moods fall on all of them alike.
    pub(crate) fn measure(
        &self,
        contenders: &[Contender],
        plan: &Plan,
        passes: u32,
    ) -> Result<Samples> {
        let style = ProgressStyle::with_template("{bar:40} {percent:>3}% {eta:>4}  {wide_msg}")?;
        let steps = (contenders.len() * plan.cases.len()) as u64 * u64::from(passes);
        let bar = ProgressBar::new(steps).with_style(style);
        if !self.reports() {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        let mut samples: Samples = vec![vec![Vec::new(); plan.cases.len()]; contenders.len()];
        for pass in 1..=passes {
            for (contender, by_case) in contenders.iter().zip(&mut samples) {
                bar.set_message(format!("pass {pass} of {passes}: {}", contender.name));
                let measured = (self.run_undisturbed(contender, plan, &bar))
                    .with_context(|| format!("measuring {} failed", contender.name))
                    .inspect_err(|_| bar.finish_and_clear())?;
                by_case.iter_mut().zip(measured).for_each(|(by_pass, new)| by_pass.push(new));
            }
        }
        bar.finish_and_clear();
        Ok(samples)
    }

    /// Repeats a job that other work disturbed, since even an idle machine has bursts of it.
    fn run_undisturbed(
        &self,
        contender: &Contender,
        plan: &Plan,
        bar: &ProgressBar,
    ) -> Result<Vec<Vec<f64>>> {
        let run = || match &self.control {
            Some(control) => run_nested(control, contender, plan, bar),
            None => runner::run(contender, plan, self.timeout, bar),
        };
        let position = bar.position();
        for _ in 1..ATTEMPTS {
            match run() {
                Err(error) if error.is::<Disturbed>() => bar.set_position(position),
                other => return other,
            }
        }
        run()
    }
}

/// Why one of two ranks cannot reach the other, if that is so.
fn why_unreachable(control: &Arc<Control>, contender: &Contender) -> Result<Option<String>> {
    let job = NestedJob::start(control, contender)?;
    let own = job.route(Rank(1 - job.weft().rank().0))?.err();
    job.finish()?;
    Ok(control.share(&own)?.into_iter().flatten().next())
}

fn run_nested(
    control: &Arc<Control>,
    contender: &Contender,
    plan: &Plan,
    bar: &ProgressBar,
) -> Result<Vec<Vec<f64>>> {
    let (job, mut by_case) = (NestedJob::start(control, contender)?, Vec::new());
    job.barrier()?;
    let limit = |case| job.limit(Rank(1 - job.weft().rank().0), plan.allowance(case));
    let ran = plan.run(&job.weft().world(), limit, |samples| {
        by_case.push(samples);
        bar.inc(1);
        Ok(())
    });
    match ran {
        Err(error) if !error.is::<Disturbed>() => {
            control.abort(&error.context(format!("measuring {} failed", contender.name)))
        }
        ran => job.finish().and(ran).map(|()| by_case),
    }
}
