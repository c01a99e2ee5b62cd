//! The launchers of the jobs that this job's ranks have spawned.

use super::{ParentOptions, VARIABLE};
use crate::launch::{
    Failure, Job,
    output::{Output, Source},
    spawn::end_with_launcher,
};
use anyhow::{Context, Result, ensure};
use rustix::{
    event::epoll::{self, EventData, EventFlags},
    process::{Pid, PidfdFlags, Signal, getpid, kill_process, pidfd_open},
};
use std::{
    io,
    os::{
        fd::OwnedFd,
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::{Child, Command, Stdio},
    time::Instant,
};
use weft_pml::tools::SpawnChannel;

/// Added to a job's slot in the event of its launcher's exit.
pub(in crate::launch) const SPAWNED: u64 = 2 << 32;

pub(in crate::launch) struct SpawnedJobs<'job> {
    parent: &'job Job,
    /// A slot is used again once its job has ended.
    slots: Vec<Option<Running>>,
    is_ending: bool,
    /// When those that have been asked to end are killed.
    deadline: Option<Instant>,
}

/// A job's launcher, which takes its ranks with it when it is killed, as on a drop.
struct Running {
    child: Child,
    exit: Option<OwnedFd>,
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl<'job> SpawnedJobs<'job> {
    pub(in crate::launch) fn new(parent: &'job Job) -> Self {
        Self { parent, slots: Vec::new(), is_ending: false, deadline: None }
    }

    pub(in crate::launch) fn is_empty(&self) -> bool {
        self.slots.iter().all(Option::is_none)
    }

    /// Starts a launcher for the orders that come through `socket`, or says there why it cannot.
    pub(in crate::launch) fn start(&mut self, socket: OwnedFd, epoll: &OwnedFd, output: &Output) {
        if let Err(error) = self.try_start(&socket, epoll, output) {
            let error = crate::launch::name_the_limit(error);
            SpawnChannel::new(socket).report_end(&format!("{error:#}"));
        }
    }

    fn try_start(&mut self, socket: &OwnedFd, epoll: &OwnedFd, output: &Output) -> Result<()> {
        ensure!(!self.is_ending, "the launcher is ending every job");
        let mut command = Command::new(std::env::current_exe()?);
        command.arg0("weft").arg(SpawnChannel::SUBCOMMAND).process_group(0);
        command.env(VARIABLE, ParentOptions::of(self.parent).encode()?);
        command.stdin(socket.try_clone()?).stdout(Stdio::piped()).stderr(Stdio::piped());
        let launcher = getpid();
        // SAFETY: it only makes system calls. The signals stay blocked, to wait for the new launcher.
        let child = unsafe { command.pre_exec(move || end_with_launcher(launcher)) }.spawn();
        let child = child.context("cannot start a launcher for the job")?;
        let mut running = Running { child, exit: None };

        let slot = self.slots.iter().position(Option::is_none).unwrap_or(self.slots.len());
        let exit = pidfd_open(Pid::from_child(&running.child), PidfdFlags::empty())?;
        epoll::add(epoll, &exit, EventData::new_u64(SPAWNED + slot as u64), EventFlags::IN)?;
        running.exit = Some(exit);
        let Child { stdout, stderr, .. } = &mut running.child;
        let pipes = [stdout.take().expect("piped").into(), stderr.take().expect("piped").into()];
        let source = |pipe| Source { pipe, tag: String::new(), file: None, is_shown: true };
        output.add(self.writer(slot), pipes.map(source));
        self.slots.resize_with(self.slots.len().max(slot + 1), || None);
        self.slots[slot] = Some(running);
        Ok(())
    }

    /// A job's output is forwarded as that of one more rank.
    fn writer(&self, slot: usize) -> u32 {
        self.parent.ranks() + slot as u32
    }

    /// Collects the launcher that has exited, and gives its status if its job has failed.
    pub(in crate::launch) fn reap(
        &mut self,
        slot: usize,
        epoll: &OwnedFd,
        output: &Output,
    ) -> io::Result<Option<u8>> {
        let Some(mut running) = self.slots[slot].take() else { return Ok(None) };
        running.exit.iter().for_each(|exit| _ = epoll::delete(epoll, exit));
        let status = running.child.wait()?;
        output.remove(self.writer(slot));
        let failure = Failure::from_status(0, status).filter(|_| !self.is_ending);
        if let Some(failure) = failure.as_ref().filter(|_| status.signal().is_some()) {
            output.say(None, format_args!("the launcher of a spawned job {}", failure.cause));
        }
        Ok(failure.map(|failure| failure.code))
    }

    pub(in crate::launch) fn signal(&self, signal: Signal) {
        for running in self.slots.iter().flatten() {
            let _ = kill_process(Pid::from_child(&running.child), signal);
        }
    }

    /// Asks every job to end, unless they have been asked, and lets no other begin.
    pub(in crate::launch) fn end(&mut self, signal: Signal) {
        if !std::mem::replace(&mut self.is_ending, true) {
            self.deadline = Instant::now().checked_add(self.parent.grace);
            self.signal(signal);
            self.signal(Signal::CONT);
        }
    }

    /// When to call [`kill_if_overdue`](Self::kill_if_overdue).
    pub(in crate::launch) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub(in crate::launch) fn kill_if_overdue(&mut self) {
        if self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
            self.signal(Signal::KILL);
        }
    }
}
