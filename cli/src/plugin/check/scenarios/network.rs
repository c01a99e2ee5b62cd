//! Between two hosts: rank 0 is on one, and rank 1 on the other.

use super::{
    SHORT_LINK_TIMEOUT,
    endpoints::await_failure,
    frames::{join, stream},
};
use crate::plugin::check::{
    network,
    rule::{Checked, Rule, Stop, require},
    session::Session,
};
use std::time::{Duration, Instant};

/// How long the stranger tries, each time.
const INTRUSION: Duration = Duration::from_millis(500);

pub(super) fn two_hosts(session: &mut Session) -> Checked {
    let peer = join(session)?;
    stream(session, peer, 500)
}

pub(super) fn silent_link(session: &mut Session) -> Checked {
    two_hosts(session)?;
    session.settle()?;
    let peer = session.peer();
    session.endpoint(peer).may_fail = true;
    network::silence(session.rank).map_err(Stop::Skipped)?;
    session.meet_away();
    let before = session.endpoint(peer).arrived[0].next;
    session.offer(peer, 0, 8)?;
    let began = Instant::now();
    session.until(Rule::SilentLink, "`failed`", |it| {
        Ok(it.endpoint(peer).failure.is_some() || it.endpoint(peer).arrived[0].next > before)
    })?;
    if session.endpoint(peer).failure.is_none() {
        return Err(Stop::Skipped("its frames take another way than the link".into()));
    }
    // The margin is for a loaded machine, and for timers that a kernel rounds up.
    let (took, limit) = (began.elapsed(), SHORT_LINK_TIMEOUT);
    require!(
        took < limit + session.patience / 4,
        Rule::SilentLink,
        "it took {took:.1?} to fail, with a link timeout of {limit:?}"
    );
    await_failure(session, Rule::SilentLink, peer)?;
    session.disconnect(peer)
}

/// A third process takes itself for rank 0. It knows rank 1's address, but has another secret.
pub(super) fn stranger(session: &mut Session) -> Checked {
    if session.is_stranger {
        intrude(session)?;
        // The pair connects meanwhile.
        session.meet_away();
        intrude(session)?;
        session.die();
    }
    let peer = session.peer();
    let waited = session.meet();
    require!(
        session.endpoint(peer).connected.is_empty(),
        Rule::Stranger,
        "it was taken for rank 0"
    );
    waited?;
    join(session)?;
    match session.meet() {
        Err(Stop::Broken(_, how)) => {
            Err(Stop::Broken(Rule::Stranger, format!("while it called, {how}")))
        }
        met => met.and_then(|()| stream(session, peer, 50)),
    }
}

fn intrude(session: &mut Session) -> Checked {
    let began = Instant::now();
    session.endpoint(1).may_fail = true;
    session.call("connect", |module| module.connect(1));
    while began.elapsed() < INTRUSION {
        if session.endpoint(1).sent[0] < 16 {
            session.offer(1, 0, 8)?;
        }
        session.step()?;
    }
    session.meet_away();
    session.disconnect(1)
}
