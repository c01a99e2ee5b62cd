//! Sending and receiving frames.

use crate::plugin::check::{
    rule::{Checked, Rule, Stop},
    session::Session,
};
use weft_abi::raw::{FEATURE_RETRANSMITS, SEND_BULK, SEND_MORE};

const LANE_FLAGS: [u32; 2] = [0, SEND_BULK];
/// So many short frames overflow no buffer.
const FEW: u64 = 3;

/// Connects a pair, and waits until both sides are.
pub(super) fn join(session: &mut Session) -> Checked<u32> {
    session.connect(session.peer())?;
    session.meet()?;
    Ok(session.peer())
}

/// Sends until the module stays busy, or far more than it should hold.
pub(super) fn saturate(session: &mut Session, peer: u32, flags: u32, len: usize) -> Checked {
    let (mut refusals, mut room) = (0, 32_usize << 20);
    while refusals < 16 && room > 0 {
        if session.offer(peer, flags, len)? {
            (refusals, room) = (0, room.saturating_sub(len + 1024));
        } else {
            refusals += 1;
            session.progress()?;
        }
    }
    Ok(())
}

/// Sends frames of scattered lengths on both lanes.
pub(super) fn stream(session: &mut Session, peer: u32, count: usize) -> Checked {
    let longest = session.capabilities.max_fragment.min(100_000);
    (0..count).try_for_each(|index| {
        let scattered = index * 7919 + index / 3;
        let limit = [33, 33, 300, 33, 33, longest.min(3000), 33, 33, 300, 33, longest][index % 11];
        session.send(peer, LANE_FLAGS[usize::from(index % 7 >= 5)], scattered % limit)
    })
}

pub(super) fn every_length(session: &mut Session) -> Checked {
    let peer = join(session)?;
    let stated = session.capabilities;
    let edges = (7..24).map(|power| 1 << power).chain([
        stated.inline_size,
        stated.eager_limit,
        stated.max_fragment,
    ]);
    let lengths =
        (0..=130).chain(edges.flat_map(|edge: usize| [edge.saturating_sub(1), edge, edge + 1]));
    for len in lengths.filter(|&len| len <= stated.max_fragment) {
        // Twice on each lane, for the two ways to send.
        for flags in [0, 0, SEND_BULK, SEND_BULK] {
            session.send(peer, flags, len)?;
        }
    }
    Ok(())
}

pub(super) fn mixed_stream(session: &mut Session) -> Checked {
    let peer = join(session)?;
    stream(session, peer, 5000)
}

pub(super) fn placement(session: &mut Session) -> Checked {
    session.ledger.places = true;
    every_length(session)?;
    stream(session, session.peer(), 500)
}

pub(super) fn back_pressure(session: &mut Session) -> Checked {
    let peer = join(session)?;
    let longest = session.capabilities.max_fragment;
    for (flags, len) in [(0, 8), (0, longest), (SEND_BULK, longest)] {
        if session.rank == 0 {
            saturate(session, peer, flags, len)?;
        }
        session.meet_away();
        if session.rank == 0 {
            (0..4).try_for_each(|_| session.send(peer, flags, len))?;
        }
        session.settle()?;
    }
    Ok(())
}

/// Rank 0 runs `send` and makes no further call, and rank 1 must get `count` more frames. Of many,
/// a module that retransmits may lose some, and so gets its calls.
fn arrives_unaided(
    session: &mut Session,
    rule: Rule,
    lane: usize,
    count: u64,
    send: impl FnOnce(&mut Session) -> Checked,
) -> Checked {
    let before = session.endpoint(0).arrived[lane].next;
    session.meet()?;
    match session.rank {
        0 => send(session)?,
        _ => session.receive(rule, 0, lane, before + count)?,
    }
    match session.claims(FEATURE_RETRANSMITS) && count > FEW {
        true => session.meet()?,
        false => session.meet_away(),
    }
    session.settle()
}

pub(super) fn done_arrives(session: &mut Session) -> Checked {
    join(session)?;
    let longest = session.capabilities.max_fragment;
    for (lane, len, count) in [(0, 8, 1), (0, 8, 1000), (0, longest, 20), (1, longest, 20)] {
        arrives_unaided(session, Rule::DoneArrives, lane, count, |session| {
            (0..count).try_for_each(|_| session.send(1, LANE_FLAGS[lane], len))?;
            session.complete_all()
        })?;
    }
    Ok(())
}

pub(super) fn held_frames(session: &mut Session) -> Checked {
    join(session)?;
    session.settle()?;
    let hold =
        |session: &mut Session, count| (0..count).try_for_each(|_| session.send(1, SEND_MORE, 8));
    arrives_unaided(session, Rule::Flush, 0, 2, |session| {
        hold(session, 2)?;
        session.call("flush", |module| module.flush());
        Ok(())
    })?;
    arrives_unaided(session, Rule::Flush, 0, 2, |session| {
        hold(session, 2)?;
        session.progress().map(drop)
    })?;
    arrives_unaided(session, Rule::Flush, 0, 3, |session| {
        hold(session, 2)?;
        session.send(1, 0, 8)
    })?;
    arrives_unaided(session, Rule::Flush, 0, 3000, |session| {
        hold(session, 3000)?;
        session.complete_all()
    })
}

/// Keeps a lane to `peer` full for one step.
fn flood(session: &mut Session, peer: u32, flags: u32, len: usize) -> Checked {
    for _ in 0..64 {
        if !session.offer(peer, flags, len)? {
            break;
        }
    }
    session.step()
}

pub(super) fn control_passes_bulk(session: &mut Session) -> Checked {
    let peer = join(session)?;
    if session.rank == 1 {
        session.receive(Rule::Lanes, peer, 0, 10)?;
        return session.meet();
    }
    let longest = session.capabilities.max_fragment;
    session.meet_while(|session| {
        let [control, bulk] = session.endpoint(peer).sent;
        if control < 10 && bulk > control {
            session.offer(peer, 0, 8)?;
        }
        flood(session, peer, SEND_BULK, longest)
    })
}

pub(super) fn fairness(session: &mut Session) -> Checked {
    match session.rank {
        0 => [1, 2].into_iter().try_for_each(|peer| session.connect(peer))?,
        _ => session.connect(0)?,
    }
    session.meet()?;
    let longest = session.capabilities.max_fragment;
    let converse = |session: &mut Session, count: u64| {
        let other = 2 - session.rank;
        for flags in LANE_FLAGS.repeat(10) {
            session.until(Rule::Fairness, "room to a peer that reads", |it| {
                it.offer(other, flags, longest)
            })?;
        }
        (0..2).try_for_each(|lane| session.receive(Rule::Fairness, other, lane, count))?;
        session.meet()
    };
    // Rank 1 stalls, with all that rank 0 can send it.
    match session.rank {
        0 => {
            LANE_FLAGS.into_iter().try_for_each(|flags| saturate(session, 1, flags, longest))?;
            converse(session, 10)?;
        }
        1 => session.meet_away(),
        _ => converse(session, 10)?,
    }
    // Rank 1 floods rank 0.
    match session.rank {
        1 => session.meet_while(|session| flood(session, 0, 0, 8)),
        _ => converse(session, 20),
    }
}

pub(super) fn from_threads(session: &mut Session) -> Checked {
    struct Borrowed<'a>(&'a mut Session);
    // SAFETY: one thread at a time uses the session, and its modules may be called from any.
    unsafe impl Send for Borrowed<'_> {}

    let peer = session.peer();
    for _ in 0..4 {
        let borrowed = Borrowed(session);
        let turn = move || {
            let session = { borrowed }.0;
            session.connect(peer)?;
            stream(session, peer, 50)
        };
        std::thread::scope(|scope| scope.spawn(turn).join())
            .map_err(|_| Stop::Broken(Rule::Threads, "a thread panicked".into()))??;
    }
    Ok(())
}
