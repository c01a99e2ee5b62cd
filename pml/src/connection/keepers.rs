//! The wait for a spawned job, and the lines to its keepers if another launcher has started it.
//!
//! | From | Message |
//! |---|---|
//! | keeper | [`KEEPER`], in place of a caller's key |
//! | parent | the orders |
//! | keeper | how its rank has ended, if it has |
//! | parent | an empty one, once the job has called. If it closes the line instead, the job is given up |

use super::{
    Port, Secret, caller,
    line::{Call, Line},
};
use crate::{
    Error, ErrorKind, Result, Weft,
    process::{Seat, SpawnOrders, Spawned},
};
use rustix::event::{PollFd, PollFlags, poll};
use std::{
    io,
    os::fd::BorrowedFd,
    time::{Duration, Instant},
};

const KEEPER: Secret = [0; _];
/// How many times `pml.peer_timeout` a launcher may take to start the next keeper.
const PATIENCE: u32 = 6;
/// How long a keeper waits for a host that is silent. It has no settings before it has its orders.
const KEEPER_TIMEOUT: Duration = Duration::from_secs(60);

/// Waits for the `job` to call its `port`, or to fail.
pub(super) fn await_job(weft: &Weft, port: &Port, mut job: Spawned) -> Result<Call> {
    let Some(orders) = job.orders_for_keepers() else {
        return port.next_call(|| job.ending().map_or(Ok(()), |ending| Err(ended(&ending))));
    };
    let mut keepers = Keepers {
        lines: Vec::new(),
        ranks: orders.ranks() as usize,
        patience: weft.peer_timeout() * PATIENCE,
        last_call: Instant::now(),
        ending: None,
    };
    let orders = orders.encode();
    loop {
        let (mut line, key) = port.next_line(|| keepers.check())?;
        if key != KEEPER {
            keepers.release();
            return Ok(Call::take(weft, line, key));
        }
        line.push(&orders);
        keepers.lines.push(line);
        keepers.last_call = Instant::now();
    }
}

fn ended(ending: &str) -> Error {
    let message = format_args!("the new job has ended before it connected: {ending}");
    Error::new(ErrorKind::Spawn, message)
}

/// The parent's ends of the lines. Dropping them gives the job up.
struct Keepers {
    lines: Vec<Line>,
    ranks: usize,
    patience: Duration,
    last_call: Instant,
    /// The first that has been reported.
    ending: Option<String>,
}

impl Keepers {
    fn check(&mut self) -> Result<()> {
        for line in &mut self.lines {
            let ending = match line.take() {
                Ok(report) => report.map(|text| String::from_utf8_lossy(&text).into_owned()),
                Err(error) => Some(format!("one of its ranks was lost: {error}")),
            };
            self.ending = self.ending.take().or(ending);
        }
        let missing = self.ranks.saturating_sub(self.lines.len());
        match (&self.ending, self.last_call.elapsed() > self.patience) {
            // A keeper that came after the port had closed would complain of that.
            (Some(ending), is_late) if is_late || missing == 0 => Err(ended(ending)),
            (None, true) if missing > 0 => {
                let message = format_args!(
                    "cannot spawn: {missing} of the {} new ranks have not been heard from within \
                     {:?}; their hosts need Weft at the same path as here, and a way to this host",
                    self.ranks, self.patience
                );
                Err(Error::new(ErrorKind::Spawn, message))
            }
            _ => Ok(()),
        }
    }

    fn release(self) {
        for mut line in self.lines {
            line.push(&[]);
            // This sends it. A keeper that has gone shows in the meeting.
            let _ = line.take();
        }
    }
}

/// What the process that spawns has made of its new job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The job has called it. From now on, a rank's end is the launcher's business.
    Connected,
    /// It waits no longer, or has gone.
    GivenUp,
}

/// A keeper's end of its line.
pub struct ParentLine(Line);

impl ParentLine {
    /// Calls the process that spawns, and waits for its orders.
    pub fn call(seat: &Seat) -> io::Result<(Self, SpawnOrders)> {
        let line = caller::call_directly(seat.port(), KEEPER_TIMEOUT).map_err(io::Error::other)?;
        let mut parent = Self(line);
        parent.0.push(&KEEPER);
        let orders = parent.receive(None)?.unwrap_or_default();
        Ok((parent, SpawnOrders::decode(&orders)?))
    }

    /// Waits for the verdict. It gives none if `exit` becomes readable first.
    pub fn verdict_before(&mut self, exit: BorrowedFd) -> Option<Verdict> {
        self.receive(Some(exit)).map_or(Some(Verdict::GivenUp), |it| it.map(|_| Verdict::Connected))
    }

    /// Says how the rank has ended, as in `its rank 1 exited with status 3`, and waits for the verdict.
    pub fn report_end(mut self, ending: &str) -> Verdict {
        self.0.push(ending.as_bytes());
        self.receive(None).map_or(Verdict::GivenUp, |_| Verdict::Connected)
    }

    fn receive(&mut self, exit: Option<BorrowedFd>) -> io::Result<Option<Vec<u8>>> {
        let mut has_exited = false;
        loop {
            match self.0.take()? {
                None if !has_exited => {}
                message => return Ok(message),
            }
            let exit = exit.map(|exit| PollFd::from_borrowed_fd(exit, PollFlags::IN));
            let mut all = Vec::from_iter([self.0.records().interest()].into_iter().chain(exit));
            // Whatever ends it early, the loop looks again.
            let _ = poll(&mut all, None);
            has_exited = all.get(1).is_some_and(|exit| !exit.revents().is_empty());
        }
    }
}
