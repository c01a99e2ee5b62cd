//! One rank's host: the steps that scenarios are written in.

use super::{
    channel::{Channel, Report},
    ledger::{Endpoint, Ledger, Operation, spoil, status_name},
    pattern::{self, LANES, Label},
    rank::Subject,
    rule::{Checked, Rule, Stop, require},
    scenarios::Cast,
    watchdog::Watchdog,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    os::fd::BorrowedFd,
    thread,
    time::{Duration, Instant},
};
use weft_abi::raw::{self, Capabilities, TagMatch};
use weft_pml::tools::{AddressRecord, Module};

/// Idle calls to `progress` after which a wait naps instead of yielding.
const SPINS: u32 = 200;
/// Where each process is a job of its own, the number by which the first is known to the other.
const FIRST_LATER_PEER: u32 = 7;

pub(super) struct Session {
    pub(super) rank: u32,
    pub(super) size: u32,
    /// It does not know the job's secret.
    pub(super) is_stranger: bool,
    pub(super) subject: Subject,
    pub(super) capabilities: Capabilities,
    pub(super) ledger: Ledger,
    /// Waits arm the modules and sleep, instead of polling.
    pub(super) sleeps: bool,
    pub(super) patience: Duration,
    /// All are polled, since a peer may answer on any. Operations start on `tested`.
    modules: Vec<Module>,
    tested: usize,
    channel: Channel,
    watchdog: Watchdog,
    polls: u64,
    idle_polls: u32,
    tokens: u64,
    meetings: u8,
}

impl Session {
    pub(super) fn new(
        subject: Subject,
        modules: Vec<Module>,
        tested: usize,
        channel: Channel,
        watchdog: Watchdog,
        patience: Duration,
    ) -> Self {
        let (rank, size) = (subject.directory.rank(), subject.directory.size());
        let endpoints = (0..size).map(|_| Endpoint::default()).collect();
        Self {
            rank,
            size,
            is_stranger: false,
            subject,
            capabilities: modules[tested].capabilities,
            ledger: Ledger { rank, endpoints, ..Ledger::default() },
            sleeps: false,
            patience,
            modules,
            tested,
            channel,
            watchdog,
            polls: 0,
            idle_polls: 0,
            tokens: 0,
            meetings: 0,
        }
    }

    /// Makes this the rank `rank` of a pair whose other process is a later peer, with a new secret.
    pub(super) fn join_other_job(&mut self, rank: u32) {
        (self.rank, self.size, self.ledger.rank) = (rank, 2, rank);
        self.ledger.first_number = FIRST_LATER_PEER;
        self.ledger.endpoints.resize_with(2, Endpoint::default);
        let own = self.subject.directory.secret().unwrap_or_default();
        let own = own.map(|byte| byte.wrapping_add(self.meetings));
        self.meetings += 1;
        let offer = (self.subject.record(&mut self.modules), own);
        self.channel.report(&Report::Meet(serde_json::to_vec(&offer).unwrap_or_default()));
        let theirs = self.channel.answer().swap_remove(self.peer() as usize);
        let (record, other): (AddressRecord, [u8; raw::SECRET_LEN]) =
            serde_json::from_slice(&theirs).unwrap_or_default();
        let secret = std::array::from_fn(|byte| own[byte].wrapping_add(other[byte]));
        let introduction = raw::Introduction { secret, alias: FIRST_LATER_PEER + rank };
        self.subject.directory.admit(FIRST_LATER_PEER + self.peer(), record, introduction);
    }

    /// Has the plugin forget the other job's process.
    pub(super) fn withdraw(&mut self, peer: u32) -> Checked {
        let _addresses = self.subject.directory.withdraw(self.ledger.first_number + peer);
        self.disconnect(peer)
    }

    /// Closes the modules, and opens new ones.
    pub(super) fn reopen(&mut self) -> Checked {
        self.close();
        let opened = self.watchdog.watch("open", || self.subject.open());
        self.modules = opened.map_err(|why| Stop::Broken(Rule::Describe, why))?;
        require!(self.tested < self.modules.len(), Rule::Describe, "the module is gone");
        Ok(())
    }

    /// The other rank of a pair.
    pub(super) fn peer(&self) -> u32 {
        self.rank ^ 1
    }

    pub(super) fn endpoint(&mut self, peer: u32) -> &mut Endpoint {
        &mut self.ledger.endpoints[peer as usize]
    }

    pub(super) fn claims(&self, feature: u64) -> bool {
        self.capabilities.features & feature != 0
    }

    /// Calls the module under test.
    pub(super) fn call<T>(&mut self, name: &'static str, call: impl FnOnce(&mut Module) -> T) -> T {
        self.watchdog.watch(name, || call(&mut self.modules[self.tested]))
    }

    /// A new token, which needs all 64 bits.
    pub(super) fn token(&mut self) -> u64 {
        self.tokens += 1;
        1 << 63 | self.tokens
    }

    pub(super) fn reach_all(&mut self, cast: Cast) -> Checked {
        for peer in (0..self.size).filter(|&peer| peer != self.rank) {
            let number = self.ledger.first_number + peer;
            let reach = |module: &mut Module| self.watchdog.watch("reach", || module.reach(number));
            let answers: Vec<_> = self.modules.iter_mut().map(reach).collect();
            if let Err(why) = &answers[self.tested] {
                require!(!why.is_empty(), Rule::Describe, "`reach` said no and gave no reason");
                let another_does = answers.iter().any(Result::is_ok);
                require!(
                    another_does || cast != Cast::TwoJobs,
                    Rule::LaterPeers,
                    "`reach` said no: {why}"
                );
                let here = format!("it does not reach another process on this host: {why}");
                return Err(match cast {
                    Cast::TwoHosts => {
                        Stop::Skipped(format!("it does not reach another host: {why}"))
                    }
                    _ if another_does => Stop::Skipped(here),
                    _ => Stop::Unusable(here),
                });
            }
        }
        Ok(())
    }

    fn each_module(
        &mut self,
        name: &'static str,
        mut call: impl FnMut(&mut Module, &raw::Upcalls),
    ) -> Checked {
        for (index, module) in self.modules.iter_mut().enumerate() {
            self.ledger.module = index;
            let upcalls = self.ledger.upcalls();
            self.watchdog.watch(name, || call(module, &upcalls));
        }
        self.ledger.fault.take().map_or(Ok(()), Err)
    }

    /// Calls `progress` once, and returns whether there was work.
    pub(super) fn progress(&mut self) -> Checked<bool> {
        self.polls += 1;
        let thorough = self.sleeps || self.idle_polls > SPINS || self.polls.is_multiple_of(8);
        let (flags, mut worked) = (if thorough { raw::PROGRESS_THOROUGH } else { 0 }, false);
        self.each_module("progress", |module, upcalls| {
            // SAFETY: the upcalls are the ledger's, which calls no module.
            worked |= unsafe { module.progress(upcalls, flags) }
        })?;
        Ok(worked)
    }

    /// Calls `progress`, and gives the processor away if there was no work.
    pub(super) fn step(&mut self) -> Checked {
        self.idle_polls = if self.progress()? { 0 } else { self.idle_polls.saturating_add(1) };
        match self.idle_polls {
            0 => {}
            1..=SPINS => thread::yield_now(),
            _ => thread::sleep(Duration::from_micros(100)),
        }
        Ok(())
    }

    /// Arms the modules and sleeps as they allow. Returns false if only `limit` ended the sleep.
    pub(super) fn sleep(&mut self, limit: Duration) -> Checked<bool> {
        let mut allowed = Duration::MAX;
        self.each_module("arm", |module, _| {
            allowed = allowed.min(Duration::from_nanos(module.arm()))
        })?;
        // SAFETY: a module keeps its descriptor open.
        let borrow =
            |fd| PollFd::from_borrowed_fd(unsafe { BorrowedFd::borrow_raw(fd) }, PollFlags::IN);
        let mut fds: Vec<_> =
            self.modules.iter().filter_map(|module| module.wait_fd).map(borrow).collect();
        let timeout = Timespec::try_from(allowed.min(limit)).unwrap_or_default();
        Ok(poll(&mut fds, Some(&timeout)) != Ok(0) || allowed < limit)
    }

    /// Makes progress until `done`. Returns false if patience runs out first.
    pub(super) fn wait(
        &mut self,
        mut done: impl FnMut(&mut Self) -> Checked<bool>,
    ) -> Checked<bool> {
        let (began, mut idle) = (Instant::now(), false);
        while !done(self)? {
            if began.elapsed() > self.patience {
                return Ok(false);
            }
            if !self.sleeps {
                self.step()?;
                continue;
            }
            let limit = self.patience / 2;
            require!(
                !idle || self.sleep(limit)?,
                Rule::Wake,
                "the host slept for {limit:?} with work to come"
            );
            idle = !self.progress()?;
        }
        Ok(true)
    }

    /// As `wait`, where running out of patience breaks `rule`.
    pub(super) fn until(
        &mut self,
        rule: Rule,
        what: &str,
        done: impl FnMut(&mut Self) -> Checked<bool>,
    ) -> Checked {
        require!(self.wait(done)?, rule, "waited {:?} in vain for {what}", self.patience);
        Ok(())
    }

    /// Makes progress for a while, to see that nothing happens.
    pub(super) fn linger(&mut self, time: Duration) -> Checked {
        let began = Instant::now();
        while began.elapsed() < time {
            self.step()?;
        }
        Ok(())
    }

    /// Makes progress until every rank has come, and gives each one's value.
    pub(super) fn share<T: Serialize + DeserializeOwned + Default>(
        &mut self,
        value: &T,
    ) -> Checked<Vec<T>> {
        self.channel.report(&Report::Meet(serde_json::to_vec(value).unwrap_or_default()));
        self.meet_during(Self::step)
    }

    /// Makes progress until every rank has come.
    pub(super) fn meet(&mut self) -> Checked {
        self.share(&()).map(drop)
    }

    /// Repeats `work` until every rank has come.
    pub(super) fn meet_while(&mut self, work: impl FnMut(&mut Self) -> Checked) -> Checked {
        self.channel.report(&Report::Meet(Vec::new()));
        self.meet_during::<()>(work).map(drop)
    }

    /// Waits for every rank, with no call to the plugin.
    pub(super) fn meet_away(&mut self) {
        self.channel.report(&Report::Meet(Vec::new()));
        self.channel.answer();
    }

    fn meet_during<T: DeserializeOwned + Default>(
        &mut self,
        mut work: impl FnMut(&mut Self) -> Checked,
    ) -> Checked<Vec<T>> {
        while !self.channel.has_answer() {
            work(self)?;
        }
        Ok(self
            .channel
            .answer()
            .iter()
            .map(|bytes| serde_json::from_slice(bytes).unwrap_or_default())
            .collect())
    }

    /// Ends this process as `kill -9` would.
    pub(super) fn die(&self) -> ! {
        self.channel.report(&Report::Leave);
        let _ =
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
        std::process::abort()
    }

    pub(super) fn connect(&mut self, peer: u32) -> Checked {
        let number = self.ledger.first_number + peer;
        self.call("connect", |module| module.connect(number));
        let tested = self.tested;
        self.until(Rule::Connect, "`connected`", |it| {
            Ok(it.endpoint(peer).connected.contains(&tested))
        })
    }

    pub(super) fn disconnect(&mut self, peer: u32) -> Checked {
        self.endpoint(peer).may_fail = true;
        let number = self.ledger.first_number + peer;
        // SAFETY: the upcalls are the ledger's, which calls no module.
        self.each_module("disconnect", |module, upcalls| unsafe {
            module.disconnect(number, upcalls)
        })?;
        let left = self.ledger.pending.values().filter(|(other, _)| *other == peer).count();
        let left = left + std::mem::take(self.endpoint(peer)).placements.len();
        require!(
            left == 0,
            Rule::Disconnect,
            "{left} operations were still pending after `disconnect`"
        );
        Ok(())
    }

    /// Offers the next frame of a lane, by `send` and by `reserve` in turn. Returns whether it
    /// was accepted.
    pub(super) fn offer(&mut self, peer: u32, flags: u32, len: usize) -> Checked<bool> {
        let lane = pattern::lane(flags);
        let label = Label { sender: self.rank, lane, number: self.endpoint(peer).sent[lane], len };
        let (header, token, to) = (label.header(), self.token(), self.ledger.first_number + peer);
        let (mut payload, mut reserved) = (Vec::new(), false);
        let status = if label.number.is_multiple_of(2) {
            payload = pattern::bytes(label.seed(), len);
            let frame = raw::Outgoing { header, payload: raw::Bytes::of(&payload), token };
            // SAFETY: the ledger keeps the payload while the frame is pending.
            self.call("send", |module| unsafe { module.send(to, flags, &frame) })
        } else {
            let fill = |room: &mut [u8]| {
                reserved = true;
                pattern::fill(label.seed(), room);
            };
            self.call("reserve or commit", |module| {
                module.send_with(to, flags, &header, len, token, fill)
            })
        };
        match status {
            raw::STATUS_PENDING => {
                drop(self.ledger.pending.insert(token, (peer, Operation::Frame(payload))))
            }
            raw::STATUS_DONE => spoil(payload),
            raw::STATUS_BUSY if !reserved => return Ok(false),
            _ => {
                return Err(Stop::Broken(
                    Rule::Answers,
                    format!("{label} was answered {}", status_name(status)),
                ));
            }
        }
        self.endpoint(peer).sent[lane] += 1;
        Ok(true)
    }

    pub(super) fn send(&mut self, peer: u32, flags: u32, len: usize) -> Checked {
        self.until(Rule::Busy, "room for a frame", |it| it.offer(peer, flags, len))
    }

    /// Waits for the first `count` frames of a lane.
    pub(super) fn receive(&mut self, rule: Rule, peer: u32, lane: usize, count: u64) -> Checked {
        self.wait(|it| {
            let arrived = &it.endpoint(peer).arrived[lane];
            Ok(arrived.next >= count && arrived.missing.is_empty())
        })?;
        let arrived = &self.endpoint(peer).arrived[lane];
        let lost = arrived.missing.first().copied().unwrap_or(arrived.next);
        require!(lost >= count, rule, "{} frame {lost} from rank {peer} never came", LANES[lane]);
        Ok(())
    }

    pub(super) fn complete_all(&mut self) -> Checked {
        self.until(Rule::OneCompletion, "a completion", |it| Ok(it.ledger.pending.is_empty()))
    }

    /// Waits for a transfer or a tagged operation to end.
    pub(super) fn outcome(&mut self, rule: Rule, token: u64) -> Checked<(u32, TagMatch)> {
        self.until(rule, "a completion", |it| Ok(it.ledger.outcomes.contains_key(&token)))?;
        Ok(self.ledger.outcomes.remove(&token).unwrap_or_default())
    }

    /// With every other rank, waits until all that was sent has been completed and has come.
    pub(super) fn settle(&mut self) -> Checked {
        self.sleeps = false;
        self.complete_all()?;
        let sent: Vec<_> = self.ledger.endpoints.iter().map(|endpoint| endpoint.sent).collect();
        for (peer, sent) in (0..).zip(self.share(&sent)?) {
            for (lane, &count) in sent.get(self.rank as usize).into_iter().flatten().enumerate() {
                self.receive(Rule::NoLoss, peer, lane, count)?;
            }
        }
        self.meet()
    }

    pub(super) fn close(&mut self) {
        self.watchdog.watch("close", || self.modules.clear());
    }

    /// Ends a scenario. No rank closes while another still makes progress.
    pub(super) fn finish(&mut self) -> Checked {
        if !self.modules.is_empty() {
            self.settle()?;
            self.meet_away();
            self.close();
        }
        Ok(())
    }
}
