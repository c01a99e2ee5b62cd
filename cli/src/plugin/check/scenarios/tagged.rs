//! Matching by the transport. Rank 0 sends and rank 1 receives, unless a scenario says otherwise.

use super::{endpoints::A_MOMENT, frames::join};
use crate::plugin::check::{
    ledger::{GUARD, Operation, status_name},
    pattern,
    rule::{Checked, Rule, Stop, require},
    session::Session,
};
use weft_abi::raw::{self, STATUS_CANCELLED, STATUS_DONE, STATUS_TRUNCATED, TagMatch, Tagged};

const EXACT: u64 = u64::MAX;
/// One length for an eager protocol, and one for a rendezvous.
const SHORT_AND_LONG: [usize; 2] = [100, 1 << 20];

/// An operation under way. Its buffer is never freed, so a plugin cannot outlive it.
struct Posted {
    token: u64,
    buffer: &'static [u8],
}

fn post(
    session: &mut Session,
    peer: u32,
    message: (u64, u64, Vec<u8>, usize),
    at_once: &[u32],
    call: impl FnOnce(&mut Session, &Tagged, &mut TagMatch) -> u32,
) -> Checked<Posted> {
    let (bits, mask, buffer, len) = message;
    let (buffer, token, mut found) = (buffer.leak(), session.token(), TagMatch::default());
    let status =
        call(session, &Tagged { bits, mask, data: buffer.as_mut_ptr(), len, token }, &mut found);
    if status == raw::STATUS_PENDING {
        session.ledger.pending.insert(token, (peer, Operation::Tagged));
    } else {
        let is_listed = at_once.contains(&status);
        require!(
            is_listed,
            Rule::Answers,
            "a tagged operation was answered {}",
            status_name(status)
        );
        session.ledger.outcomes.insert(token, (status, found));
    }
    Ok(Posted { token, buffer })
}

/// Sends `len` bytes of the pattern `bits`.
fn send(session: &mut Session, peer: u32, flags: u32, bits: u64, len: usize) -> Checked<Posted> {
    let at_once = [STATUS_DONE, raw::STATUS_ABORTED];
    post(
        session,
        peer,
        (bits, 0, pattern::bytes(bits, len), len),
        &at_once,
        |session, message, _| {
            // SAFETY: the buffer is never freed.
            session
                .call("tagged send", |module| unsafe { module.tagged_send(peer, flags, message) })
        },
    )
}

fn receive(session: &mut Session, bits: u64, mask: u64, len: usize, claim: u64) -> Checked<Posted> {
    let (buffer, at_once) = ([&vec![0; len][..], &GUARD].concat(), [STATUS_DONE, STATUS_TRUNCATED]);
    post(session, session.rank, (bits, mask, buffer, len), &at_once, |session, message, found| {
        // SAFETY: the buffer is never freed, and a claim is used once.
        session.call("tagged receive", |module| unsafe {
            module.tagged_receive(message, claim, found)
        })
    })
}

fn ends_as(session: &mut Session, rule: Rule, posted: &Posted, wanted: u32) -> Checked<TagMatch> {
    let (status, found) = session.outcome(rule, posted.token)?;
    require!(
        status == wanted,
        rule,
        "an operation ended as {}, not {}",
        status_name(status),
        status_name(wanted)
    );
    Ok(found)
}

/// Waits for a receive, which must get the message `bits` of `len` bytes.
fn expect(session: &mut Session, rule: Rule, posted: &Posted, bits: u64, len: usize) -> Checked {
    let (room, guard) = posted.buffer.split_at(posted.buffer.len() - GUARD.len());
    let fits = len <= room.len();
    let found = ends_as(session, rule, posted, if fits { STATUS_DONE } else { STATUS_TRUNCATED })?;
    require!(
        found.bits == bits,
        rule,
        "a receive matched the bits {:#x}, not {bits:#x}",
        found.bits
    );
    require!(found.len == len, rule, "a message of {len} bytes was reported as {}", found.len);
    require!(guard == GUARD, rule, "bytes were written past a buffer of {}", room.len());
    let filled =
        if fits || session.claims(raw::FEATURE_TAGGED_PARTIAL) { len.min(room.len()) } else { 0 };
    let difference = pattern::difference(&room[..filled], &pattern::bytes(bits, filled));
    difference
        .map_or(Ok(()), |how| Err(Stop::Broken(rule, format!("a message has changed: {how}"))))
}

fn look(session: &mut Session, bits: u64, mask: u64, claim: bool) -> Option<TagMatch> {
    session.call("tagged probe", |module| module.tagged_probe(bits, mask, claim))
}

fn await_unexpected(session: &mut Session, bits: u64) -> Checked {
    session.until(Rule::TaggedProbe, "a probe to find a message", |it| {
        Ok(look(it, bits, EXACT, false).is_some())
    })
}

/// Moves one message from rank 0 to `to`, into a buffer of `room`.
fn pass(
    session: &mut Session,
    rule: Rule,
    to: u32,
    expected: bool,
    len: usize,
    room: usize,
) -> Checked {
    let bits = !(len as u64) << 1 | u64::from(expected);
    let receives = session.rank == to;
    let early =
        (receives && expected).then(|| receive(session, bits, EXACT, room, 0)).transpose()?;
    session.meet()?;
    let sent = (session.rank == 0).then(|| send(session, to, 0, bits, len)).transpose()?;
    if receives {
        let posted = match early {
            Some(posted) => posted,
            None => await_unexpected(session, bits)
                .and_then(|()| receive(session, bits, EXACT, room, 0))?,
        };
        expect(session, rule, &posted, bits, len)?;
    }
    sent.map_or(Ok(()), |sent| ends_as(session, rule, &sent, STATUS_DONE).map(drop))
}

pub(super) fn every_length(session: &mut Session) -> Checked {
    join(session)?;
    for len in [0, 1, 8, 1000, 8193, 70_000, 3 << 20] {
        for (to, expected) in [(1, true), (1, false), (0, true), (0, false)] {
            pass(session, Rule::Tagged, to, expected, len, len + len % 2)?;
        }
    }
    Ok(())
}

pub(super) fn order(session: &mut Session) -> Checked {
    // The low byte numbers a message, and the next is its class: 1, 2, 1, 2 and so on.
    let bits = |number: usize| ((1 + number % 2) << 8 | number) as u64;
    let len = |number: usize| SHORT_AND_LONG[usize::from(number.is_multiple_of(3))];
    // Each receive's class, or 0 for any, and the message that it must get.
    let receives = [(2, 1), (0, 0), (0, 2), (1, 4), (2, 3), (0, 5)];
    join(session)?;
    for expected in [true, false] {
        if session.rank == 0 {
            session.meet()?;
            (0..receives.len())
                .try_for_each(|it| send(session, 1, 0, bits(it), len(it)).map(drop))?;
        } else {
            if !expected {
                session.meet()?;
                await_unexpected(session, bits(receives.len() - 1))?;
            }
            let post = |&(class, _): &(u64, _)| {
                receive(session, class << 8, if class == 0 { 0 } else { !0xff }, 1 << 20, 0)
            };
            let posted: Vec<_> = receives.iter().map(post).collect::<Checked<_>>()?;
            if expected {
                session.meet()?;
            }
            for (posted, (_, number)) in posted.iter().zip(receives) {
                expect(session, Rule::TaggedOrder, posted, bits(number), len(number))?;
            }
        }
        session.settle()?;
    }
    Ok(())
}

pub(super) fn synchronous(session: &mut Session) -> Checked {
    let rule = Rule::TaggedSynchronous;
    join(session)?;
    for len in [0, 100, 1 << 20] {
        if session.rank == 0 {
            let sent = send(session, 1, raw::TAGGED_SYNCHRONOUS, 7, len)?;
            session.linger(A_MOMENT)?;
            let waits = session.ledger.pending.contains_key(&sent.token);
            require!(waits, rule, "a send of {len} bytes completed with no receive posted");
            session.meet()?;
            ends_as(session, rule, &sent, STATUS_DONE)?;
        } else {
            session.meet()?;
            let posted = receive(session, 7, EXACT, len, 0)?;
            expect(session, rule, &posted, 7, len)?;
        }
    }
    Ok(())
}

pub(super) fn probe(session: &mut Session) -> Checked {
    let rule = Rule::TaggedProbe;
    join(session)?;
    for len in SHORT_AND_LONG {
        if session.rank == 0 {
            (1..=2).try_for_each(|bits| send(session, 1, 0, bits, len).map(drop))?;
        } else {
            await_unexpected(session, 2)?;
            require!(
                look(session, 3, EXACT, false).is_none(),
                rule,
                "a probe found bits that nobody sent"
            );
            let mut claim = 0;
            for claims in [false, true] {
                let found = look(session, 0, 0, claims).unwrap_or_default();
                require!(
                    (found.bits, found.len) == (1, len),
                    rule,
                    "a probe for any message gave {found:?}"
                );
                claim = found.claim;
            }
            require!(claim != 0, rule, "a claim is 0");
            for (claim, bits) in [(0, 2), (claim, 1)] {
                let posted = receive(session, 0, 0, len, claim)?;
                expect(session, rule, &posted, bits, len)?;
            }
        }
        session.settle()?;
    }
    Ok(())
}

pub(super) fn truncation(session: &mut Session) -> Checked {
    join(session)?;
    for (len, expected) in SHORT_AND_LONG.into_iter().flat_map(|len| [(len, true), (len, false)]) {
        // The whole one shows that the endpoint is still usable.
        for room in [0, len - 1, len] {
            pass(session, Rule::TaggedTruncation, 1, expected, len, room)?;
        }
    }
    Ok(())
}

pub(super) fn cancel(session: &mut Session) -> Checked {
    let rule = Rule::TaggedCancel;
    let withdraw = |session: &mut Session, posted: &Posted| {
        if session.ledger.pending.contains_key(&posted.token) {
            session.call("tagged cancel", |module| module.tagged_cancel(posted.token));
        }
    };
    join(session)?;
    let unmatched = receive(session, 0, 0, 100, 0)?;
    withdraw(session, &unmatched);
    ends_as(session, rule, &unmatched, STATUS_CANCELLED)?;
    pass(session, rule, 1, true, 100, 100)?;
    require!(unmatched.buffer[..100] == [0; 100], rule, "a cancelled receive was written to");

    for len in SHORT_AND_LONG {
        let sent = (session.rank == 0)
            .then(|| send(session, 1, raw::TAGGED_SYNCHRONOUS, 9, len))
            .transpose()?;
        let must_work = session.claims(raw::FEATURE_TAGGED_CANCEL_SEND);
        let mut cancelled = false;
        if let Some(sent) = &sent {
            withdraw(session, sent);
            session.linger(A_MOMENT)?;
            cancelled = must_work || session.ledger.outcomes.contains_key(&sent.token);
            if cancelled {
                ends_as(session, rule, sent, STATUS_CANCELLED)?;
            }
        }
        let cancelled = session.share(&cancelled)?[0];
        match (sent, cancelled) {
            (Some(sent), false) => drop(ends_as(session, rule, &sent, STATUS_DONE)?),
            (Some(_), true) => {}
            (None, false) => {
                let posted = receive(session, 9, EXACT, len, 0)?;
                expect(session, rule, &posted, 9, len)?;
            }
            (None, true) => {
                session.linger(A_MOMENT)?;
                require!(
                    look(session, 9, EXACT, false).is_none(),
                    rule,
                    "a cancelled send has arrived"
                );
            }
        }
        session.settle()?;
    }
    Ok(())
}

fn resident_bytes() -> usize {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = statm.split(' ').nth(1).and_then(|pages| pages.parse().ok());
    pages.unwrap_or(0) * rustix::param::page_size()
}

pub(super) fn bounded(session: &mut Session) -> Checked {
    const LEN: usize = 4096;
    const COUNT: usize = 1 << 16;
    let rule = Rule::TaggedBounded;
    join(session)?;
    let before = resident_bytes();
    session.meet()?;
    if session.rank == 0 {
        (0..COUNT).try_for_each(|_| {
            send(session, 1, 0, 5, LEN).and_then(|_| session.progress()).map(drop)
        })?;
        session.linger(4 * A_MOMENT)?;
        return session.meet();
    }
    session.meet()?;
    let grown = resident_bytes().saturating_sub(before) >> 20;
    let sent = (LEN * COUNT) >> 20;
    require!(grown < sent / 2, rule, "{sent} MiB of unexpected messages took {grown} MiB");
    (0..COUNT).try_for_each(|_| {
        receive(session, 5, EXACT, LEN, 0).and_then(|it| expect(session, rule, &it, 5, LEN))
    })
}

pub(super) fn failure(session: &mut Session) -> Checked {
    let rule = Rule::TaggedFailure;
    join(session)?;
    session.endpoint(1).may_fail = true;
    if session.rank == 1 {
        await_unexpected(session, 1)?;
        session.die();
    }
    let sent = send(session, 1, raw::TAGGED_SYNCHRONOUS, 1, 1 << 20)?;
    session.until(rule, "`failed`", |it| Ok(it.endpoint(1).failure.is_some()))?;
    let late = send(session, 1, 0, 2, 8)?;
    session.disconnect(1)?;
    [sent, late]
        .iter()
        .try_for_each(|sent| ends_as(session, rule, sent, raw::STATUS_ABORTED).map(drop))
}
