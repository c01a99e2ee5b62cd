//! The service thread, which makes progress while the program computes.
//!
//! While the program keeps polling, the thread only looks in at a slow tick. Once no poll has come
//! between two looks, it takes over: with something under way it sleeps on the transports, and
//! otherwise it looks rarely, for new callers. The program's next call then sets its timer, by way of
//! the one byte that every call reads as it leaves, and it goes back to ticking.
//!
//! It borrows the lock, and runs none of the program's code. That changes when the program asks for
//! a thread, by `pml.progress_thread = true` or with a future: it then drives as any waiter would.

mod demand;
mod thread;

pub(super) use demand::Demand;
pub(crate) use thread::Service;

use super::{
    Engine, Guard, Occasion, Runtime,
    sleep::{Sleep, Sleepers},
};
use crate::{Result, Status, request::RequestId};
use demand::{AWAY, LONGEST_TICK, Task};
use std::{
    task::Waker,
    time::{Duration, Instant},
};

/// How often the thread looks while nothing is under way.
const RARELY: Duration = Duration::from_millis(100);
/// `weft inspect` is told that a program which has not polled for this long is outside Weft.
const LONG_AWAY: Duration = Duration::from_millis(200);
/// After a new connection the thread stays on the listeners for this long. More callers are likely,
/// and one that found the backlog full tries again within this time.
const LISTEN_AFTER_A_CALLER: Duration = Duration::from_secs(5);
/// The thread lets a `fork` through after so many polls.
const POLLS_PER_LOOK: usize = 64;

/// What came of a look.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Idle,
    /// Something moved, and nothing more can for now.
    Finished,
    Unfinished,
}

/// What the thread remembers from one look to the next.
struct Watch {
    polls: u32,
    program_last_seen: Instant,
    /// The last look was soon after another, to see whether the program had left.
    was_second_look: bool,
    listens_until: Instant,
}

impl Engine {
    /// Has the service thread look again, if it waits for a driver to leave or for a future.
    pub(super) fn rouse_service(&mut self) {
        if self.demand.take_standby() {
            self.fall_asleep(Sleepers::SERVICE);
        }
    }
}

impl Runtime {
    /// Collects a future's request. If that is still active, its end wakes `waker`. From its first
    /// such call until [`stop_awaiting`](Self::stop_awaiting), the service thread drives for it.
    pub(crate) fn collect_or_wake(
        &self,
        id: RequestId,
        waker: &Waker,
        is_first: bool,
    ) -> Result<Option<Status>> {
        let mut engine = self.enter();
        if is_first {
            engine.demand.add_future();
            engine.rouse_service();
        }
        let requests = engine.worker.requests();
        let outcome = requests.find(id).map(|slot| {
            let status = requests.collect(slot);
            if status.is_none() {
                requests.set_waker(slot, waker);
            }
            status
        });
        self.leave(engine);
        outcome
    }

    pub(crate) fn stop_awaiting(&self) {
        self.engine.lock().demand.remove_future();
    }

    /// The thread's life. `may_look` gives a permit for one look, or nothing once it is to end.
    fn serve<Permit>(&self, may_look: impl Fn() -> Option<Permit>, has_threads: impl Fn() -> bool) {
        let now = Instant::now();
        let mut watch =
            Watch { polls: 0, program_last_seen: now, was_second_look: false, listens_until: now };
        let (mut sleep, mut tick) = (self.nap(Duration::ZERO), LONGEST_TICK);
        loop {
            sleep.run();
            // It never waits for the lock while it has a permit: `exit` waits for the permit, and a
            // signal handler may call that in a thread that holds the lock.
            let locked = has_threads().then(|| self.engine.lock());
            let Some(permit) = may_look() else { return };
            let engine = locked.or_else(|| self.engine.borrow());
            let Some(mut engine) = engine else {
                // The program is inside, and its call has woken this thread or soon will.
                tick = demand::slower(tick);
                sleep = self.nap(tick);
                continue;
            };
            sleep = self.look(&mut engine, &sleep, &mut watch);
            tick = engine.demand.tick();
            if engine.demand.task() == Task::Drive && !engine.worker.callbacks().is_empty() {
                engine.wake_up(Sleepers::SERVICE);
                // A callback may fork.
                drop(permit);
                self.run_callbacks(engine, Occasion::Wait);
                sleep = self.nap(Duration::ZERO);
            }
        }
    }

    fn nap(&self, time: Duration) -> Sleep<'_> {
        Sleep::new(self.bells.service(), time)
    }

    /// Does what is needed after the sleep `ended`, and gives the next one.
    fn look(&self, engine: &mut Guard<'_>, ended: &Sleep<'_>, watch: &mut Watch) -> Sleep<'_> {
        engine.wake_up(Sleepers::SERVICE);
        let (task, has_driver) = (engine.demand.task(), engine.waiters.has_driver());
        let is_driver_asleep = engine.asleep.contains(Sleepers::DRIVER);
        if task == Task::None
            || engine.worker.is_closed()
            || is_driver_asleep
            || (has_driver && task == Task::Drive)
        {
            engine.demand.stand_by();
            return self.nap(Duration::MAX);
        }
        let has_polled =
            std::mem::replace(&mut watch.polls, engine.worker.poll_count()) != watch.polls;
        if has_polled || has_driver {
            watch.program_last_seen = Instant::now();
        }
        if task == Task::Watch && (has_polled || has_driver) {
            watch.was_second_look = !watch.was_second_look && !has_driver && engine.has_work();
            return self.nap(if watch.was_second_look { AWAY } else { engine.demand.tick() });
        }

        let (connections, had_work) = (engine.worker.connection_count(), engine.has_work());
        engine.worker.set_program_away(watch.program_last_seen.elapsed() > LONG_AWAY);
        engine.float_mode.adopt_masked();
        let progress = self.make_progress(engine, ended);
        let was_useful = progress != Progress::Idle;
        engine.worker.set_program_away(false);
        (watch.polls, watch.was_second_look) = (engine.worker.poll_count(), false);
        let now = Instant::now();
        if connections != engine.worker.connection_count() {
            watch.listens_until = now + LISTEN_AFTER_A_CALLER;
        }
        engine.demand.note_service(now, was_useful && had_work);
        engine.fall_asleep(Sleepers::SERVICE);
        if progress == Progress::Unfinished {
            self.nap(Duration::ZERO)
        } else if was_useful
            || task == Task::Drive
            || now < watch.listens_until
            || engine.worker.must_be_attended()
            || engine.worker.is_busy()
        {
            let longest = if was_useful { RARELY } else { Duration::MAX };
            self.nap(longest).or_until_called(&engine.worker).or_until_work(&mut engine.worker)
        } else {
            self.nap(RARELY).or_until_called(&engine.worker)
        }
    }

    /// Polls until nothing more moves or another thread wants the lock.
    fn make_progress(&self, engine: &mut Engine, ended: &Sleep<'_>) -> Progress {
        let worker = &mut engine.worker;
        let held_a_burst = worker.is_holding_a_burst();
        worker.end_burst();
        let mut was_useful = ended.poll_after(worker) | held_a_burst;
        for _ in (0..POLLS_PER_LOOK).take_while(|_| !self.engine.is_wanted()) {
            let chain = worker.callbacks().take_own_round();
            if let Some(round) = chain.and_then(|chain| worker.requests().begin_round(chain)) {
                let outcome = round.run_local_steps();
                worker.continue_round(round, outcome);
            }
            if chain.is_none() && !worker.poll() && !worker.callbacks().has_own_round() {
                return if was_useful { Progress::Finished } else { Progress::Idle };
            }
            was_useful = true;
        }
        Progress::Unfinished
    }
}

impl Engine {
    fn has_work(&mut self) -> bool {
        self.worker.is_busy() || self.worker.callbacks().has_own_round()
    }
}
