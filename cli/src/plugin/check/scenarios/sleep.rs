//! Arming and sleeping.

use super::{
    endpoints::A_MOMENT,
    frames::{join, saturate},
};
use crate::plugin::check::{
    rule::{Checked, Rule, require},
    session::Session,
};
use std::{
    thread,
    time::{Duration, Instant},
};

/// Rank 0 sleeps whenever it waits, and rank 1 gives it time to.
pub(super) fn wake(session: &mut Session) -> Checked {
    const ROUNDS: u64 = 200;
    let peer = session.peer();
    if session.rank == 0 {
        session.sleeps = true;
        session.receive(Rule::Wake, peer, 0, 1)?;
    } else {
        thread::sleep(A_MOMENT);
    }
    session.connect(peer)?;
    // The delays sweep across the instant at which the peer arms.
    for round in 1..=ROUNDS {
        if session.rank == 0 {
            session.receive(Rule::Wake, peer, 0, round)?;
            session.send(peer, 0, 8)?;
        } else {
            session.linger(if round % 50 == 0 {
                A_MOMENT / 5
            } else {
                Duration::from_micros(round / 4)
            })?;
            session.send(peer, 0, 8)?;
            session.receive(Rule::Wake, peer, 0, round)?;
        }
    }
    for len in [8, session.capabilities.max_fragment] {
        session.settle()?;
        session.meet_away();
        if session.rank == 0 {
            saturate(session, peer, 0, len)?;
        }
        session.meet_away();
        if session.rank == 0 {
            session.sleeps = true;
            session.send(peer, 0, len)?;
            session.complete_all()?;
        } else {
            thread::sleep(A_MOMENT);
        }
    }
    Ok(())
}

pub(super) fn idle(session: &mut Session) -> Checked {
    const WATCH: Duration = Duration::from_millis(200);
    /// Enough for a module that polls, with a deadline of 100 µs.
    const MOST_WAKINGS: u32 = 2500;
    let peer = join(session)?;
    session.send(peer, 0, 8)?;
    session.settle()?;
    session.sleeps = true;
    let (began, mut wakings) = (Instant::now(), 0);
    while let Some(left) = WATCH.checked_sub(began.elapsed()) {
        session.progress()?;
        session.sleep(left)?;
        wakings += 1;
        require!(
            wakings < MOST_WAKINGS,
            Rule::Idle,
            "the host woke {wakings} times in {:?}",
            began.elapsed()
        );
    }
    Ok(())
}
