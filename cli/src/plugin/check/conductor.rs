//! Starts the ranks of one scenario, lets them meet, and collects the verdict.

use super::{
    channel::{self, Report, Verdict},
    network::Network,
    rule::{Rule, Stop},
    scenarios::{Cast, SCENARIOS},
};
use anyhow::{Context, Error, bail};
use std::{
    io::{self, BufReader},
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
    process::{Child, Command},
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::{Duration, Instant},
};
use weft_conf::Sources;

/// A scenario may take this many times the limit of one wait.
const WAITS: u32 = 10;
/// A rank may see its peer's connection break this long before that process has ended.
const TIME_TO_CRASH: Duration = Duration::from_secs(1);

pub(super) struct Conductor {
    pub(super) plugin: PathBuf,
    pub(super) sources: Sources,
    pub(super) time_limit: u64,
    pub(super) under: Option<PathBuf>,
    pub(super) daemon: Option<String>,
}

/// A rank's process, which ends with this value.
struct Rank {
    child: Child,
    socket: UnixStream,
    /// What it has brought to the meeting under way.
    brought: Option<Vec<u8>>,
    /// It has said that it will kill itself.
    leaving: bool,
    passed: bool,
    ended: bool,
}

impl Rank {
    /// Call it once its socket has closed, which happens only as it exits. Gives the verdict on a crash.
    fn reap(&mut self, index: usize) -> io::Result<Option<Verdict>> {
        let status = self.child.wait()?;
        self.ended = true;
        let has_crashed = !(self.leaving || self.passed && status.success());
        Ok(has_crashed.then(|| broken(Rule::NoCrash, format!("rank {index} ended with {status}"))))
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn broken(rule: Rule, how: String) -> Verdict {
    Verdict { outcome: Err(Stop::Broken(rule, how)), modules: Vec::new() }
}

impl Conductor {
    pub(super) fn run(&self, scenario: usize, module: usize) -> anyhow::Result<Verdict> {
        let (sender, reports) = mpsc::channel();
        let hosts = if SCENARIOS[scenario].cast == Cast::TwoHosts { 2 } else { 1 };
        let mut network = match (hosts == 2 || self.daemon.is_some()).then(Network::new).transpose()
        {
            Ok(network) => network,
            Err(why) if self.daemon.is_some() => bail!("--daemon needs namespaces: {why}"),
            Err(why) => {
                let outcome = Err(Stop::Skipped(format!("no namespaces can be made here: {why}")));
                return Ok(Verdict { outcome, modules: Vec::new() });
            }
        };
        if let Some((network, command)) = network.as_mut().zip(self.daemon.as_ref()) {
            network
                .start_daemon(command, Duration::from_secs(self.time_limit))
                .map_err(Error::msg)?;
        }
        let program = std::env::current_exe()?;
        let start = |rank: usize| {
            let command = match (&network, &self.under) {
                (Some(network), _) => network.command(rank % hosts, &program),
                (None, Some(wrapper)) => {
                    let mut command = Command::new(wrapper);
                    command.arg(&program).env("PMI_RANK", rank.to_string());
                    command
                }
                (None, None) => Command::new(&program),
            };
            self.start(command, scenario, module, rank, sender.clone())
        };
        let ranks: io::Result<Vec<_>> =
            (0..SCENARIOS[scenario].ranks as usize).map(start).collect();
        let mut ranks = ranks.context("cannot start a process")?;
        let limit = Duration::from_secs(self.time_limit) * WAITS;
        let (began, mut passed) = (Instant::now(), None);
        while !ranks.iter().all(|rank| rank.ended) {
            let Ok((index, report)) = reports.recv_timeout(limit.saturating_sub(began.elapsed()))
            else {
                return Ok(broken(Rule::NoBlocking, format!("the scenario took over {limit:?}")));
            };
            network.as_mut().map_or(Ok(()), Network::check_daemon).map_err(Error::msg)?;
            let rank = &mut ranks[index];
            match report {
                Some(Report::Meet(bytes)) => rank.brought = Some(bytes),
                Some(Report::Leave) => rank.leaving = true,
                Some(Report::Verdict(verdict)) => match verdict.outcome {
                    Ok(()) => (rank.passed, passed) = (true, Some(verdict)),
                    Err(Stop::Broken(rule, how)) => {
                        let outcome = Err(Stop::Broken(rule, format!("rank {index}: {how}")));
                        let crash = crash_behind(&mut ranks, &reports)?;
                        return Ok(crash.unwrap_or(Verdict { outcome, ..verdict }));
                    }
                    Err(_) => return Ok(verdict),
                },
                None => {
                    if let Some(crash) = rank.reap(index)? {
                        return Ok(crash);
                    }
                }
            }
            end_meeting(&mut ranks);
        }
        passed.context("no rank gave a verdict")
    }

    fn start(
        &self,
        mut command: Command,
        scenario: usize,
        module: usize,
        rank: usize,
        reports: Sender<(usize, Option<Report>)>,
    ) -> io::Result<Rank> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut reader = BufReader::new(socket.try_clone()?);
        let child = command
            .args(["plugin", "check-rank"])
            .arg(&self.plugin)
            .args(
                [scenario, module, rank, self.time_limit as usize].map(|number| number.to_string()),
            )
            .args(self.under.as_ref().map(|_| "--beyond-loopback"))
            .envs(self.sources.to_env())
            .stdin(OwnedFd::from(theirs))
            .spawn()?;
        thread::spawn(move || {
            while let Some(report) = channel::read(&mut reader) {
                let _ = reports.send((rank, Some(report)));
            }
            let _ = reports.send((rank, None));
        });
        Ok(Rank { child, socket, brought: None, leaving: false, passed: false, ended: false })
    }
}

/// One rank's crash makes the others report broken rules, so it is the cause to name.
fn crash_behind(
    ranks: &mut [Rank],
    reports: &Receiver<(usize, Option<Report>)>,
) -> io::Result<Option<Verdict>> {
    let began = Instant::now();
    while let Ok((index, report)) =
        reports.recv_timeout(TIME_TO_CRASH.saturating_sub(began.elapsed()))
    {
        match report {
            Some(Report::Leave) => ranks[index].leaving = true,
            Some(Report::Verdict(_)) => ranks[index].passed = true,
            Some(Report::Meet(_)) => {}
            None => {
                if let Some(crash) = ranks[index].reap(index)? {
                    return Ok(Some(crash));
                }
            }
        }
    }
    Ok(None)
}

/// Answers the ranks, if each has come or has ended.
fn end_meeting(ranks: &mut [Rank]) {
    let has_come = |rank: &Rank| rank.brought.is_some();
    if ranks.iter().any(has_come) && ranks.iter().all(|rank| has_come(rank) || rank.ended) {
        let all: Vec<_> =
            ranks.iter_mut().map(|rank| rank.brought.take().unwrap_or_default()).collect();
        for rank in ranks.iter().filter(|rank| !rank.ended) {
            // A rank that has just died is noticed by its reader.
            let _ = channel::write(&rank.socket, &all);
        }
    }
}
