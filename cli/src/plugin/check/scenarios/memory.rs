//! Zero copy, and allocated memory.

use super::frames::join;
use crate::plugin::check::{
    ledger::{Operation, status_name},
    pattern,
    rule::{Checked, Rule, Stop, require},
    session::Session,
};
use rustix::{
    mm::{self, MapFlags, MprotectFlags, ProtFlags},
    param::page_size,
};
use std::ptr::{NonNull, null_mut};
use weft_abi::raw::{self, Region};

/// Room on both sides of a transfer, to show bytes that go astray.
const MARGIN: usize = 256;
/// How many transfers overlap.
const AT_ONCE: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Get,
    Put,
}

/// Fresh pages, which last as long as this short-lived process.
fn pages(len: usize) -> Checked<&'static mut [u8]> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks unused, zeroed pages, and nothing unmaps them.
    unsafe {
        let data = mm::mmap_anonymous(null_mut(), len, access, MapFlags::PRIVATE)
            .map_err(|error| Stop::Unusable(format!("cannot map {len} bytes: {error}")))?;
        Ok(std::slice::from_raw_parts_mut(data.cast(), len))
    }
}

fn register(session: &mut Session, access: u32, memory: &mut [u8]) -> Checked<Region> {
    register_for(session, session.peer(), access, memory)
}

fn register_for(
    session: &mut Session,
    peer: u32,
    access: u32,
    memory: &mut [u8],
) -> Checked<Region> {
    let mut region = Region { handle: 0, key_len: 0, key: [0; raw::MAX_KEY] };
    let (data, len) = (memory.as_mut_ptr(), memory.len());
    // SAFETY: every scenario's memory outlives its registration.
    if !session.call("register_region", |module| unsafe {
        module.register(peer, access, data, len, &mut region)
    }) {
        return Err(Stop::Skipped(format!("it would not register {len} bytes here")));
    }
    require!(
        region.key_len <= raw::MAX_KEY,
        Rule::Answers,
        "a key is {} bytes long",
        region.key_len
    );
    Ok(region)
}

/// Starts a transfer. Its outcome goes to the ledger.
fn start(session: &mut Session, way: Way, transfer: &raw::Transfer) -> Checked {
    let (peer, mut status) = (session.peer(), raw::STATUS_BUSY);
    session.until(Rule::Busy, "room for a transfer", |it| {
        // SAFETY: the local memory is registered, and is left alone until the outcome.
        status = unsafe {
            match way {
                Way::Get => it.call("get", |module| module.get(peer, transfer)),
                Way::Put => it.call("put", |module| module.put(peer, transfer)),
            }
        };
        Ok(status != raw::STATUS_BUSY)
    })?;
    let ledger = &mut session.ledger;
    match status {
        raw::STATUS_PENDING => {
            drop(ledger.pending.insert(transfer.token, (peer, Operation::Transfer)))
        }
        raw::STATUS_DONE | raw::STATUS_REFUSED => {
            ledger.outcomes.insert(transfer.token, (status, Default::default()));
        }
        _ => {
            return Err(Stop::Broken(
                Rule::Answers,
                format!("a transfer was answered {}", status_name(status)),
            ));
        }
    }
    Ok(())
}

/// The length of the buffers that `transfers` needs.
fn buffer_len(session: &Session) -> usize {
    AT_ONCE * (session.capabilities.max_transfer.min(1 << 20) + 2 * MARGIN)
}

/// Both ranks move ranges of many lengths and alignments from `source` to the other's
/// `destination`. `source` holds the pattern of its rank.
fn transfers(
    session: &mut Session,
    rule: Rule,
    way: Way,
    source: &mut [u8],
    destination: &mut [u8],
) -> Checked {
    let (peer, stride) = (session.peer(), source.len() / AT_ONCE);
    let (local, remote, access) = match way {
        Way::Get => (&mut *destination, &mut *source, raw::ACCESS_REMOTE_READ),
        Way::Put => (&mut *source, &mut *destination, raw::ACCESS_REMOTE_WRITE),
    };
    let own = register(session, raw::ACCESS_LOCAL, local)?;
    let shown = register(session, access, remote)?;
    let local = local.as_mut_ptr();
    let offer = (remote.as_ptr() as u64, shown.key[..shown.key_len].to_vec());
    let (base, key) = session.share(&offer)?.swap_remove(peer as usize);
    let theirs = pattern::bytes(peer.into(), source.len());

    let longest = stride - 2 * MARGIN;
    let lengths = [
        1,
        63,
        4096,
        4097,
        session.capabilities.zero_copy_min.max(1),
        100_001,
        longest - 1,
        longest,
    ];
    for (round, len) in lengths.into_iter().map(|len| len.clamp(1, longest)).enumerate() {
        destination.fill(0);
        session.meet()?;
        let (mut expected, mut tokens) = (vec![0; source.len()], Vec::new());
        for slot in (0..AT_ONCE).map(|slot| slot * stride + MARGIN) {
            let (from, to) = (slot + round * 3, slot + round % 3);
            expected[to..to + len].copy_from_slice(&theirs[from..from + len]);
            let (here, there) = if way == Way::Get { (to, from) } else { (from, to) };
            let (key, token) = (raw::Bytes::of(&key), session.token());
            let (local, remote) = (local.wrapping_add(here), base + there as u64);
            start(
                session,
                way,
                &raw::Transfer { local, local_handle: own.handle, remote, key, len, token },
            )?;
            tokens.push(token);
        }
        for token in tokens {
            if session.outcome(Rule::OneCompletion, token)?.0 == raw::STATUS_REFUSED {
                return Err(Stop::Skipped(format!("it refuses a transfer of {len} bytes here")));
            }
        }
        if way == Way::Put {
            session.meet()?;
        }
        if let Some(how) = pattern::difference(destination, &expected) {
            return Err(Stop::Broken(rule, format!("after transfers of {len} bytes, {how}")));
        }
    }
    session.meet()?;
    for region in [own, shown] {
        session.call("deregister_region", |module| module.deregister(region.handle));
    }
    Ok(())
}

fn between_pages(session: &mut Session, rule: Rule, way: Way) -> Checked {
    join(session)?;
    let (source, destination) = (pages(buffer_len(session))?, pages(buffer_len(session))?);
    pattern::fill(session.rank.into(), source);
    if way == Way::Get {
        // SAFETY: the pages are this function's own, and nothing writes them again.
        unsafe { mm::mprotect(source.as_mut_ptr().cast(), source.len(), MprotectFlags::READ) }
            .map_err(|error| Stop::Unusable(format!("cannot protect memory: {error}")))?;
    }
    transfers(session, rule, way, source, destination)
}

pub(super) fn get(session: &mut Session) -> Checked {
    between_pages(session, Rule::Get, Way::Get)
}

pub(super) fn put(session: &mut Session) -> Checked {
    between_pages(session, Rule::Put, Way::Put)
}

pub(super) fn foreign_key(session: &mut Session) -> Checked {
    let peer = join(session)?;
    let memory = pages(4096)?;
    let region = register(session, raw::ACCESS_LOCAL | raw::ACCESS_REMOTE_READ, memory)?;
    let remote = session.share(&(memory.as_ptr() as u64))?[peer as usize];
    // The module's own key, cut short or drawn out.
    for len in
        [0, region.key_len / 2, raw::MAX_KEY].into_iter().filter(|&len| len != region.key_len)
    {
        let (key, token) = (raw::Bytes::of(&region.key[..len]), session.token());
        let (local, local_handle) = (memory.as_mut_ptr(), region.handle);
        start(
            session,
            Way::Get,
            &raw::Transfer { local, local_handle, remote, key, len: 8, token },
        )?;
        let (status, _) = session.outcome(Rule::OneCompletion, token)?;
        let refused = status == raw::STATUS_REFUSED;
        require!(
            refused,
            Rule::ForeignKey,
            "a key of {len} bytes, not {}, was accepted",
            region.key_len
        );
    }
    session.meet()?;
    session.call("deregister_region", |module| module.deregister(region.handle));
    Ok(())
}

/// The regions are made before any endpoint, and serve two in turn.
pub(super) fn lasting(session: &mut Session) -> Checked {
    const LEN: usize = 5000;
    let (rule, peer, source, destination) =
        (Rule::LastingRegistration, session.peer(), pages(LEN)?, pages(LEN)?);
    let own = register_for(session, raw::EVERY_PEER, raw::ACCESS_LOCAL, destination)?;
    let shown = register_for(session, raw::EVERY_PEER, raw::ACCESS_REMOTE_READ, source)?;
    let offer = (source.as_ptr() as u64, shown.key[..shown.key_len].to_vec());
    let (remote, key) = session.share(&offer)?.swap_remove(peer as usize);
    for round in [0, 2] {
        pattern::fill((round + session.rank).into(), source);
        join(session)?;
        let (local, key, token) = (destination.as_mut_ptr(), raw::Bytes::of(&key), session.token());
        start(
            session,
            Way::Get,
            &raw::Transfer { local, local_handle: own.handle, remote, key, len: LEN, token },
        )?;
        let (status, _) = session.outcome(rule, token)?;
        require!(status == raw::STATUS_DONE, rule, "a `get` ended as {}", status_name(status));
        require!(
            *destination == pattern::bytes((round + peer).into(), LEN),
            rule,
            "a `get` read other bytes"
        );
        session.endpoint(peer).may_fail = true;
        session.meet()?;
        session.disconnect(peer)?;
        session.meet_away();
    }
    for region in [own, shown] {
        session.call("deregister_region", |module| module.deregister(region.handle));
    }
    Ok(())
}

pub(super) fn free_registration(session: &mut Session) -> Checked {
    join(session)?;
    let memory = pages(session.capabilities.max_transfer.clamp(1, 64 << 20))?;
    let region = register(session, raw::ACCESS_REMOTE_READ, memory)?;
    let touched = resident_pages(memory)?;
    require!(touched == 0, Rule::FreeRegistration, "registering brought in {touched} pages");
    session.call("deregister_region", |module| module.deregister(region.handle));
    Ok(())
}

fn resident_pages(memory: &mut [u8]) -> Checked<usize> {
    let mut resident = vec![0; memory.len().div_ceil(page_size())];
    // SAFETY: the range is mapped, and the vector has a byte for each of its pages.
    let failed =
        unsafe { libc::mincore(memory.as_mut_ptr().cast(), memory.len(), resident.as_mut_ptr()) };
    if failed != 0 {
        return Err(Stop::Skipped("this kernel does not tell which pages are resident".into()));
    }
    Ok(resident.iter().filter(|&page| page & 1 != 0).count())
}

/// Programs rely on `MPI_Alloc_mem` being `malloc`, as it is in other libraries.
fn behaves_as_malloc(memory: &mut [u8]) -> Checked {
    let (resident, pages) = (resident_pages(memory)?, memory.len() / page_size());
    require!(resident < pages, Rule::Allocate, "all {pages} untouched pages take memory");
    let first = memory.as_mut_ptr();
    // SAFETY: the byte is mapped. The child only writes it and exits, and we wait for that.
    let (status, byte) = unsafe {
        first.write_volatile(1);
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            first.write_volatile(2);
            libc::_exit(0);
        }
        if child < 0 || libc::waitpid(child, &mut status, 0) < 0 {
            return Err(Stop::Skipped(format!("cannot fork: {}", std::io::Error::last_os_error())));
        }
        (status, first.read_volatile())
    };
    require!(status == 0, Rule::Allocate, "a forked child cannot use an allocation");
    require!(byte == 1, Rule::Allocate, "a forked child shares an allocation with its parent");
    Ok(())
}

fn allocated(session: &mut Session, len: usize) -> Checked<&'static mut [u8]> {
    let data = session.call("allocate", |module| module.allocate(len));
    let data =
        data.ok_or_else(|| Stop::Skipped(format!("it would not allocate {len} bytes here")))?;
    let is_aligned = data.addr().get().is_multiple_of(page_size());
    require!(is_aligned, Rule::Allocate, "{data:?} is not page-aligned");
    // SAFETY: the module gave that many bytes, until they are released.
    Ok(unsafe { std::slice::from_raw_parts_mut(data.as_ptr(), len) })
}

pub(super) fn allocate(session: &mut Session) -> Checked {
    join(session)?;
    behaves_as_malloc(allocated(session, 300_000)?)?;
    let mut held = Vec::new();
    for seed in 0..60 {
        let memory = allocated(session, [1, 4096, 5000, 300_000][seed as usize % 4])?;
        pattern::fill(seed, memory);
        held.push((seed, memory));
        if seed % 3 == 2 {
            let (_, memory) = held.swap_remove(held.len() / 2);
            let (len, data) = (memory.len(), NonNull::from(memory).cast());
            // SAFETY: it is one allocation, which is not used again.
            session.call("release", |module| unsafe { module.release(data, len) });
        }
    }
    let len = buffer_len(session);
    for (way, feature) in [(Way::Get, raw::FEATURE_GET), (Way::Put, raw::FEATURE_PUT)] {
        for (from_allocated, to_allocated) in [(true, true), (true, false), (false, true)] {
            if session.claims(feature) {
                let mut memory =
                    |is_allocated| if is_allocated { allocated(session, len) } else { pages(len) };
                let (source, destination) = (memory(from_allocated)?, memory(to_allocated)?);
                pattern::fill(session.rank.into(), source);
                transfers(session, Rule::Allocate, way, source, destination)?;
            }
        }
    }
    session.finish()?;
    for (seed, memory) in held {
        if let Some(how) = pattern::difference(memory, &pattern::bytes(seed, memory.len())) {
            return Err(Stop::Broken(Rule::Allocate, format!("an allocation has changed: {how}")));
        }
    }
    Ok(())
}
