//! Opening, connecting, disconnecting and failing.

use super::{
    Cast,
    frames::{join, saturate, stream},
};
use crate::plugin::check::{
    rule::{Checked, Rule, Stop, require},
    session::Session,
};
use std::{fs, path::Path, thread, time::Duration};
use weft_abi::raw::{self, SEND_BULK};

/// The `link_timeout_ms` under which a peer plays busy.
pub(crate) const SHORT_LINK_TIMEOUT: Duration = Duration::from_millis(500);
/// How long to watch for an upcall that must not come.
pub(super) const A_MOMENT: Duration = Duration::from_millis(50);

pub(super) fn describe(session: &mut Session) -> Checked {
    let stated = session.capabilities;
    let (name, wait_fd) = session.call("describe", |module| (module.name.clone(), module.wait_fd));
    require!(!name.is_empty(), Rule::Describe, "the module has no name");
    require!(
        stated.inline_size <= stated.max_fragment,
        Rule::Describe,
        "inline_size is above max_fragment"
    );
    let is_open = |fd| Path::new(&format!("/proc/self/fd/{fd}")).is_symlink();
    require!(wait_fd.is_none_or(is_open), Rule::Describe, "wait_fd is not an open descriptor");
    let refinements =
        raw::FEATURE_TAGGED_CANCEL_SEND | raw::FEATURE_TAGGED_PARTIAL | raw::FEATURE_TAGGED_BOUNDED;
    for (claimed, needed, what) in [
        (refinements, raw::FEATURE_TAGGED, "a tagged feature without FEATURE_TAGGED"),
        (
            raw::FEATURE_FREE_REGISTRATION,
            raw::FEATURE_GET | raw::FEATURE_PUT,
            "free registration without zero copy",
        ),
    ] {
        require!(
            !session.claims(claimed) || session.claims(needed),
            Rule::Describe,
            "it claims {what}"
        );
    }
    let counters = session.call("counters", |module| module.counters());
    require!(
        counters.iter().all(|(name, _)| !name.is_empty()),
        Rule::Describe,
        "a counter has no name"
    );

    // Opening and closing a second set of modules must leave the first alone.
    let again = session.subject.open();
    drop(
        again.map_err(|why| {
            Stop::Broken(Rule::Describe, format!("a second `open` failed: {why}"))
        })?,
    );
    let peer = join(session)?;
    session.send(peer, 0, 8)
}

pub(super) fn connect(session: &mut Session) -> Checked {
    let peer = session.peer();
    if session.rank == 1 {
        session.receive(Rule::Connect, peer, 0, 1)?;
    }
    // A second `connect` changes nothing, under way or after.
    session.call("connect", |module| module.connect(peer));
    session.connect(peer)?;
    session.send(peer, 0, 8)?;
    session.connect(peer)?;
    session.send(peer, 0, 8)?;
    session.linger(A_MOMENT)
}

pub(super) fn connect_both(session: &mut Session) -> Checked {
    let peer = session.peer();
    session.call("connect", |module| module.connect(peer));
    session.meet_away();
    // A host need not wait for `connected`.
    session.until(Rule::ConnectBoth, "room for a first frame", |it| it.offer(peer, 0, 8))?;
    stream(session, peer, 50)?;
    session.receive(Rule::ConnectBoth, peer, 0, 1)?;
    session.linger(A_MOMENT)
}

pub(super) fn later_peer(session: &mut Session) -> Checked {
    let peer = session.peer();
    session.connect(peer).map_err(|stop| stop.under(Rule::LaterPeers))?;
    stream(session, peer, 200)
}

/// Rank 0 stays. In each round rank 1 has new modules, and so other addresses, and another secret.
pub(super) fn withdrawal(session: &mut Session) -> Checked {
    const ROUNDS: usize = 8;
    let descriptors = || fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let mut first = None;
    for round in 0..ROUNDS {
        serve_and_withdraw(session, round as u32 % 2).map_err(|it| it.under(Rule::Withdrawal))?;
        first.get_or_insert_with(descriptors);
    }
    let limit = first.unwrap_or_default() + ROUNDS / 2;
    session.until(Rule::Withdrawal, "descriptors to be closed", |_| Ok(descriptors() < limit))
}

fn serve_and_withdraw(session: &mut Session, caller: u32) -> Checked {
    let peer = session.peer();
    if session.rank != caller {
        session.receive(Rule::Withdrawal, peer, 0, 1)?;
    }
    session.connect(peer)?;
    session.send(peer, 0, 8)?;
    stream(session, peer, 20)?;
    session.settle()?;
    session.meet_away();
    session.withdraw(peer)?;
    if session.rank == 1 {
        session.reopen()?;
    }
    session.join_other_job(session.rank);
    session.reach_all(Cast::TwoJobs)
}

/// Leaves rank 0 with as much pending as it takes, while rank 1 is away.
fn clog(session: &mut Session) -> Checked {
    if session.rank == 0 {
        let longest = session.capabilities.max_fragment;
        saturate(session, 1, SEND_BULK, longest)?;
        saturate(session, 1, raw::SEND_MORE, 100)?;
    }
    session.meet_away();
    Ok(())
}

pub(super) fn disconnect(session: &mut Session) -> Checked {
    let peer = session.peer();
    session.disconnect(peer)?;
    session.ledger.places = true;
    join(session)?;
    for first in [0, 1] {
        stream(session, peer, 20)?;
        session.settle()?;
        session.endpoint(peer).may_fail = true;
        session.meet_away();
        clog(session)?;
        if session.rank == first {
            // At rank 1 this may leave a placement half done.
            session.progress()?;
            session.disconnect(peer)?;
        }
        session.meet_away();
        session.linger(A_MOMENT)?;
        let exited = session.endpoint(peer).failure == Some(raw::FAILURE_EXITED);
        require!(!exited, Rule::NoFalseFailure, "a peer that lives was reported as exited");
        session.disconnect(peer)?;
        session.meet_away();
        if session.rank != first {
            session.receive(Rule::Disconnect, peer, 0, 1)?;
        }
        session.connect(peer)?;
        session.send(peer, 0, 8)?;
    }
    Ok(())
}

pub(super) fn close(session: &mut Session) -> Checked {
    join(session)?;
    session.meet_away();
    clog(session)?;
    session.close();
    Ok(())
}

/// Makes progress until `peer` has failed. Some links notice only when they are used.
pub(super) fn await_failure(session: &mut Session, rule: Rule, peer: u32) -> Checked {
    session.until(rule, "`failed`", |it| {
        if it.endpoint(peer).sent[0] < 16 {
            it.offer(peer, 0, 8)?;
        }
        Ok(it.endpoint(peer).failure.is_some())
    })?;
    require!(!session.offer(peer, 0, 8)?, Rule::Failure, "a failed endpoint accepted a frame");
    session.linger(A_MOMENT)
}

pub(super) fn failure(session: &mut Session) -> Checked {
    const LAST_WORDS: u64 = 3;
    match session.rank {
        0 => [1, 2].into_iter().try_for_each(|peer| session.connect(peer))?,
        _ => session.connect(0)?,
    }
    session.meet()?;
    session.endpoint(2).may_fail = true;
    if session.rank == 2 {
        (0..LAST_WORDS).try_for_each(|_| session.send(0, 0, 100))?;
        session.complete_all()?;
        session.die();
    }
    // Where a frame is done only once the peer has read it, rank 0 has to read.
    if session.rank == 0 {
        thread::sleep(A_MOMENT);
    }
    session.meet()?;
    if session.rank == 0 {
        await_failure(session, Rule::Failure, 2)?;
        let arrived = session.endpoint(2).arrived[0].next;
        let is_whole = arrived == LAST_WORDS || !session.claims(raw::FEATURE_CANNOT_FAIL);
        require!(
            is_whole,
            Rule::Failure,
            "only {arrived} of {LAST_WORDS} done frames came before `failed`"
        );
        session.disconnect(2)?;
    }
    stream(session, session.peer(), 50)
}

pub(super) fn unreachable(session: &mut Session) -> Checked {
    if session.rank == 1 {
        session.die();
    }
    session.meet_away();
    session.endpoint(1).may_fail = true;
    session.call("connect", |module| module.connect(1));
    await_failure(session, Rule::Unreachable, 1)?;
    session.disconnect(1)
}

/// Rank 1 makes no call for several link timeouts: first during the handshake, then with every
/// buffer full.
pub(super) fn busy_peer(session: &mut Session) -> Checked {
    let (peer, absence) = (session.peer(), SHORT_LINK_TIMEOUT * 5 / 2);
    if session.rank == 0 {
        session.call("connect", |module| module.connect(peer));
        session.linger(absence)?;
    }
    session.meet_away();
    join(session)?;
    session.meet_away();
    clog(session)?;
    if session.rank == 0 {
        session.linger(absence)?;
    }
    session.meet_away();
    Ok(())
}
