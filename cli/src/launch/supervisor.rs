//! The launcher's loop: it waits for PMI commands, exits, signals and deadlines.

use super::{
    Failure, Input, Interrupted, Job, Outcome, Preload,
    guard::Guard,
    input,
    output::{Output, Sink},
    pmi::{Notice, Server},
    rank::{Rank, SOCKET},
    signals::{ENDING, Signals},
    spawn::{Spawner, Started},
    spawned::{SPAWNED, SpawnedJobs},
};
use anyhow::{Context, Result};
use rustix::{
    buffer::spare_capacity,
    event::{Timespec, epoll},
    io::Errno,
    process::{Pid, Signal, getpid, kill_process},
};
use std::{
    io,
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    time::{Duration, Instant},
};

const SIGNALS: u64 = u64::MAX;
/// Once the job is ending, failures after this many are not printed: most are consequences.
const FAILURES_SHOWN: usize = 4;

pub(super) fn run(job: &Job, sinks: [Sink; 2]) -> Result<Outcome> {
    let spawner = Spawner::new(job)?;
    let mut supervisor =
        Supervisor::new(job, &spawner, sinks).context("cannot set up the launcher")?;
    let result = supervisor.start_ranks(&spawner).and_then(|()| Ok(supervisor.supervise()?));
    let Supervisor {
        ranks, spawned, epoll, guard, signals, output, interrupted, mut outcome, ..
    } = supervisor;
    ranks.into_iter().flatten().for_each(|rank| drop(rank.reap(&epoll)));
    drop((spawned, guard, signals));
    let sinks = output.finish(if interrupted.is_some() { job.grace } else { Duration::MAX });
    result?;
    if let Some(signal) = interrupted {
        return Err(Interrupted(signal.as_raw()).into());
    }
    let [stdout, stderr] = sinks.context("the job's output was lost")?;
    let mut errors = [stdout.error, stderr.error].into_iter().flatten();
    if let Some(error) = errors.find(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        return Err(error).context("cannot write the job's output");
    }
    (outcome.stdout, outcome.stderr) = (stdout.captured, stderr.captured);
    Ok(outcome)
}

pub(super) fn time_until(deadline: Instant) -> Option<Timespec> {
    let longest_wait = Duration::from_secs(3600);
    deadline.saturating_duration_since(Instant::now()).min(longest_wait).try_into().ok()
}

struct Supervisor<'job> {
    job: &'job Job,
    epoll: OwnedFd,
    signals: Signals,
    guard: Guard,
    output: Output,
    server: Server,
    /// Emptied as the ranks end.
    ranks: Vec<Option<Rank>>,
    running: usize,
    spawned: SpawnedJobs<'job>,
    /// Ranks that exited with 0 and never joined, which is fine unless others do join.
    absent: Vec<u32>,
    /// The signals sent to end the job.
    sent: Vec<Signal>,
    /// It holds for the spawned jobs too.
    time_limit: Option<Instant>,
    /// Once the job is ending, the end of the grace.
    deadline: Option<Instant>,
    interrupted: Option<Signal>,
    outcome: Outcome,
}

impl<'job> Supervisor<'job> {
    fn new(job: &'job Job, spawner: &Spawner, sinks: [Sink; 2]) -> io::Result<Self> {
        let signals = Signals::catch()?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &signals, epoll::EventData::new_u64(SIGNALS), epoll::EventFlags::IN)?;
        Ok(Self {
            job,
            epoll,
            signals,
            guard: Guard::start(job.ranks())?,
            output: Output::start(sinks)?,
            server: Server::new(job.ranks())
                .of_programs(job.programs.iter().map(|program| program.ranks))
                .beyond_loopback(job.beyond_loopback)
                .on_cpus(spawner.usable_cpus())
                .in_universe(spawner.universe_size())
                .spawned_by(job.parent.as_ref().map(|parent| parent.port.clone())),
            ranks: Vec::new(),
            running: 0,
            spawned: SpawnedJobs::new(job),
            absent: Vec::new(),
            sent: Vec::new(),
            deadline: None,
            time_limit: job.timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            interrupted: None,
            outcome: Outcome::default(),
        })
    }

    fn start_ranks(&mut self, spawner: &Spawner) -> Result<()> {
        spawner.reports().for_each(|report| self.say(None, report));
        let input = if self.job.capture { Input::None } else { self.job.streams.input };
        let inputs =
            input::for_ranks(input, self.job.ranks()).context("cannot pass the input on")?;
        for (number, input) in (0..).zip(inputs) {
            let Started { child, socket, output } = spawner.spawn(number, input)?;
            self.guard.note(number, Some(Pid::from_child(&child)));
            self.output.add(number, output);
            let rank = Rank::watch(&self.epoll, number, child, socket)
                .with_context(|| format!("cannot watch rank {number} (this needs Linux 5.3)"))?;
            self.ranks.push(Some(rank));
            self.running += 1;
        }
        self.job.parent.iter().for_each(|parent| parent.report_start());
        Ok(())
    }

    fn supervise(&mut self) -> io::Result<()> {
        let mut events = Vec::with_capacity(256);
        while self.running > 0 || !self.spawned.is_empty() {
            let deadlines = [self.time_limit, self.deadline, self.spawned.deadline()];
            let timeout = deadlines.into_iter().flatten().min().and_then(time_until);
            match epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            for event in events.drain(..) {
                match { event.data }.u64() {
                    SIGNALS => self.pass_on_signals(),
                    key @ SPAWNED.. => self.reap_spawned((key - SPAWNED) as usize)?,
                    key @ SOCKET.. => self.serve((key - SOCKET) as u32),
                    key => self.reap(key as u32)?,
                }
            }
            if self.server.has_met {
                for rank in std::mem::take(&mut self.absent) {
                    self.fail(Failure::new(rank, "exited without joining the job"));
                }
            }
            if self.running == 0 {
                self.job.parent.iter().for_each(|parent| parent.report_end(&self.outcome));
            }
            if self.time_limit.take_if(|limit| *limit <= Instant::now()).is_some() {
                self.pass_deadline();
            }
            if self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
                self.kill();
            }
            self.spawned.kill_if_overdue();
            let table = self.server.take_table();
            for (rank, reply) in self.server.replies.drain(..) {
                if let Some(rank) = &mut self.ranks[rank as usize] {
                    let sent = table.as_ref().map_or(0, |it| rank.pass(it, reply.as_bytes()));
                    rank.send(&self.epoll, &reply.as_bytes()[sent..]);
                }
            }
        }
        Ok(())
    }

    fn serve(&mut self, number: u32) {
        let Some(rank) = &mut self.ranks[number as usize] else { return };
        rank.send(&self.epoll, &[]);
        let notices = match rank.receive(&self.epoll) {
            Ok(lines) => lines.iter().filter_map(|line| self.server.handle(number, line)).collect(),
            Err(why) => vec![Notice::Broke(format!("broke the PMI protocol: {why}"))],
        };
        for notice in notices {
            match notice {
                Notice::Abort(code) => {
                    self.record(Failure::aborted(number, code));
                    self.end(Signal::TERM);
                }
                Notice::Spawn => {
                    // If the kernel had no room for the socket, the rank finds it closed.
                    let rank = self.ranks[number as usize].as_mut();
                    if let Some(socket) = rank.and_then(|rank| rank.passed.take()) {
                        self.spawned.start(socket, &self.epoll, &self.output);
                    }
                }
                Notice::Broke(cause) => {
                    self.ranks[number as usize].iter().for_each(|rank| rank.signal(Signal::KILL));
                    self.fail(Failure::new(number, cause));
                }
                Notice::Foreign if self.job.preload == Preload::None => {}
                Notice::Foreign => {
                    let cause = "runs on another MPI library, which Weft's could not replace: \
                                 link MPI dynamically, or allow that with `--preload none`";
                    self.record(Failure::new(number, cause));
                    self.end(Signal::TERM);
                }
            }
        }
    }

    fn reap(&mut self, number: u32) -> io::Result<()> {
        // Its last words may be an abort.
        self.serve(number);
        let Some(rank) = self.ranks[number as usize].take() else { return Ok(()) };
        self.running -= 1;
        let status = rank.reap(&self.epoll)?;
        self.guard.note(number, None);
        let as_asked = self.sent.iter().any(|sent| {
            status.success()
                || status.signal() == Some(sent.as_raw())
                || status.code() == Some(128 + sent.as_raw())
        });
        match Failure::from_status(number, status) {
            _ if as_asked => {}
            Some(failure) => self.fail(failure),
            None if self.server.has_finalized(number) => {}
            None if self.server.has_joined(number) => {
                self.fail(Failure::new(number, "exited without finalizing"));
            }
            None => self.absent.push(number),
        }
        Ok(())
    }

    fn reap_spawned(&mut self, slot: usize) -> io::Result<()> {
        let failure = self.spawned.reap(slot, &self.epoll, &self.output)?;
        self.outcome.spawned_failure = self.outcome.spawned_failure.or(failure);
        Ok(())
    }

    fn say(&self, after: Option<u32>, text: impl std::fmt::Display) {
        match &self.job.parent {
            Some(parent) => self.output.say(after, format_args!("{}, {text}", parent.label)),
            None => self.output.say(after, text),
        }
    }

    fn fail(&mut self, failure: Failure) {
        if !self.record(failure.clone()) {
            return;
        }
        if !self.job.keep_going {
            return self.end(Signal::TERM);
        }
        if !self.server.has_finalized(failure.rank) {
            self.server.announce(failure.rank, &failure.cause);
        }
        self.server.remove(failure.rank);
    }

    /// Keeps and prints a rank's first failure, and tells whether this was it.
    fn record(&mut self, failure: Failure) -> bool {
        let failures = &self.outcome.failures;
        if failures.iter().any(|earlier| earlier.rank == failure.rank) {
            return false;
        }
        if self.sent.is_empty() || failures.len() < FAILURES_SHOWN {
            self.say(Some(failure.rank), &failure);
        }
        self.outcome.failures.push(failure);
        true
    }

    /// Asks every rank to end, unless they have been asked.
    fn end(&mut self, signal: Signal) {
        if self.sent.is_empty() {
            self.sent.push(signal);
            self.deadline = Instant::now().checked_add(self.job.grace);
            self.signal_all(signal);
            self.signal_all(Signal::CONT);
        }
    }

    fn kill(&mut self) {
        self.sent.push(Signal::KILL);
        self.signal_all(Signal::KILL);
    }

    fn pass_deadline(&mut self) {
        if !self.sent.is_empty() && self.spawned.is_empty() {
            return;
        }
        self.outcome.timed_out = true;
        let limit = self.job.timeout.unwrap_or_default();
        let waits = crate::inspect::describe_jobs_of(getpid()).map(|text| format!("\n{text}"));
        let waits = waits.unwrap_or_default();
        self.output
            .say(None, format_args!("the job has reached its time limit of {limit:?}{waits}"));
        // Or else a rank's complaint about another's end could come first, and look like the cause.
        self.output.catch_up(Duration::from_secs(1));
        self.end(Signal::TERM);
        self.spawned.end(Signal::TERM);
    }

    fn pass_on_signals(&mut self) {
        while let Some(signal) = self.signals.next() {
            if !ENDING.contains(&signal) {
                self.signal_all(signal);
                self.spawned.signal(signal);
            } else if self.interrupted.replace(signal) == Some(Signal::INT) {
                self.kill();
                self.spawned.signal(Signal::KILL);
            } else {
                self.end(signal);
                self.spawned.end(signal);
            }
            if signal == Signal::TSTP {
                let _ = kill_process(getpid(), Signal::STOP);
            }
        }
    }

    fn signal_all(&self, signal: Signal) {
        self.ranks.iter().flatten().for_each(|rank| rank.signal(signal));
    }
}
