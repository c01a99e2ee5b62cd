//! Takes the plugin's upcalls, and holds each against what came before.

use super::{
    pattern::{self, Label},
    rule::{Checked, Rule, Stop, require},
};
use std::{
    collections::{BTreeSet, HashMap},
    ffi::{CStr, c_char},
    ptr::null_mut,
};
use weft_abi::raw::{self, Fragment, Header, Opaque, TagMatch};

/// What surrounds a buffer, to show writes past its end.
pub(super) const GUARD: [u8; 64] = [0xa5; 64];

/// The frames that have come on one lane.
#[derive(Default)]
pub(super) struct Arrivals {
    /// One past the highest number.
    pub(super) next: u64,
    /// The numbers below that which have not come.
    pub(super) missing: BTreeSet<u64>,
}

/// One endpoint's history.
#[derive(Default)]
pub(super) struct Endpoint {
    /// The modules that have said `connected`.
    pub(super) connected: BTreeSet<usize>,
    /// The `FAILURE_` constant, once it has failed.
    pub(super) failure: Option<u32>,
    /// The scenario gives it cause to fail.
    pub(super) may_fail: bool,
    pub(super) sent: [u64; 2],
    pub(super) arrived: [Arrivals; 2],
    pub(super) placements: Vec<(Header, Vec<u8>)>,
}

/// What was answered pending.
pub(super) enum Operation {
    /// With the payload that it may still read.
    Frame(Vec<u8>),
    Transfer,
    Tagged,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) rank: u32,
    /// The plugin's number for rank 0.
    pub(super) first_number: u32,
    pub(super) endpoints: Vec<Endpoint>,
    /// The module that is being called.
    pub(super) module: usize,
    /// Whether `place` gives a buffer.
    pub(super) places: bool,
    /// By token, with the peer.
    pub(super) pending: HashMap<u64, (u32, Operation)>,
    /// How transfers and tagged operations ended, by token.
    pub(super) outcomes: HashMap<u64, (u32, TagMatch)>,
    /// The first broken rule.
    pub(super) fault: Option<Stop>,
}

impl Ledger {
    pub(super) fn upcalls(&mut self) -> raw::Upcalls {
        let context = std::ptr::from_mut(self).cast();
        let v1_0 = raw::UpcallsV1_0 {
            context,
            connected,
            deliver,
            place,
            placed,
            completed,
            tagged_completed,
            failed,
        };
        raw::Upcalls { size: size_of::<raw::Upcalls>(), v1_0 }
    }

    fn rank_of(&self, number: u32) -> u32 {
        if number == raw::EVERY_PEER { number } else { number.wrapping_sub(self.first_number) }
    }

    fn endpoint(&mut self, peer: u32) -> Checked<&mut Endpoint> {
        let is_peer = peer != self.rank && (peer as usize) < self.endpoints.len();
        require!(is_peer, Rule::Connect, "an upcall names rank {peer}, which is no peer");
        Ok(&mut self.endpoints[peer as usize])
    }

    fn connected(&mut self, peer: u32) -> Checked {
        let module = self.module;
        let endpoint = self.endpoint(peer)?;
        let early = "came after `failed` and before `disconnect`";
        require!(endpoint.failure.is_none(), Rule::Failure, "`connected` for rank {peer} {early}");
        require!(
            endpoint.connected.insert(module),
            Rule::Connect,
            "a second `connected` for rank {peer}"
        );
        Ok(())
    }

    fn label(&mut self, peer: u32, header: &Header) -> Checked<Label> {
        let endpoint = self.endpoint(peer)?;
        require!(
            !endpoint.connected.is_empty(),
            Rule::Connect,
            "a frame from rank {peer} came before `connected`"
        );
        require!(
            endpoint.failure.is_none(),
            Rule::Failure,
            "a frame from rank {peer} came after `failed`"
        );
        let changed =
            || Stop::Broken(Rule::Intact, format!("a header from rank {peer} has changed"));
        let label = Label::read(header).ok_or_else(changed)?;
        require!(label.sender == peer, Rule::Intact, "{label} was delivered as from rank {peer}");
        Ok(label)
    }

    fn arrive(&mut self, peer: u32, header: &Header, payload: &[u8]) -> Checked {
        let label = self.label(peer, header)?;
        if let Some(how) = pattern::difference(payload, &pattern::bytes(label.seed(), label.len)) {
            return Err(Stop::Broken(
                Rule::Intact,
                format!("the payload of {label} has changed: {how}"),
            ));
        }
        let lane = &mut self.endpoint(peer)?.arrived[label.lane];
        let is_late = lane.missing.contains(&label.number);
        require!(!is_late, Rule::InOrder, "{label} came after frame {}", lane.next - 1);
        require!(label.number >= lane.next, Rule::NoLoss, "{label} came twice");
        lane.missing.extend(lane.next..label.number);
        lane.next = label.number + 1;
        Ok(())
    }

    fn place(&mut self, peer: u32, header: &Header, len: usize) -> Checked<*mut u8> {
        let label = self.label(peer, header)?;
        require!(label.lane == 1, Rule::Placement, "`place` was called for {label}");
        require!(
            label.len == len,
            Rule::Placement,
            "`place` gives {label} {len} bytes, not {}",
            label.len
        );
        if !self.places {
            return Ok(null_mut());
        }
        let mut buffer = [&vec![0; len][..], &GUARD].concat();
        let room = buffer.as_mut_ptr();
        self.endpoint(peer)?.placements.push((*header, buffer));
        Ok(room)
    }

    fn placed(&mut self, peer: u32, header: &Header, len: usize, status: u32) -> Checked {
        let endpoint = self.endpoint(peer)?;
        let fits = |(placed, buffer): &(Header, Vec<u8>)| {
            placed == header && buffer.len() - GUARD.len() == len
        };
        let Some(index) = endpoint.placements.iter().position(fits) else {
            return Err(Stop::Broken(
                Rule::Placement,
                "`placed` matches no placement under way".into(),
            ));
        };
        let (_, buffer) = endpoint.placements.remove(index);
        require!(buffer[len..] == GUARD, Rule::Placement, "bytes were written past a placement");
        if status == raw::STATUS_ABORTED && endpoint.may_fail {
            return Ok(());
        }
        require!(
            status == raw::STATUS_DONE,
            Rule::Placement,
            "a placement ended as {}",
            status_name(status)
        );
        self.arrive(peer, header, &buffer[..len])
    }

    fn complete(&mut self, token: u64, status: u32, found: Option<TagMatch>) -> Checked {
        let Some((peer, operation)) = self.pending.remove(&token) else {
            let how = format!("token {token} was completed twice, or without having been pending");
            return Err(Stop::Broken(Rule::OneCompletion, how));
        };
        let is_tagged = matches!(operation, Operation::Tagged);
        require!(
            is_tagged == found.is_some(),
            Rule::OneCompletion,
            "token {token} came by the wrong upcall"
        );
        let allowed = match status {
            raw::STATUS_DONE | raw::STATUS_ABORTED => true,
            raw::STATUS_REFUSED => matches!(operation, Operation::Transfer),
            raw::STATUS_CANCELLED | raw::STATUS_TRUNCATED => is_tagged,
            _ => false,
        };
        require!(allowed, Rule::Answers, "token {token} was completed as {}", status_name(status));
        let is_fair = status != raw::STATUS_ABORTED || self.endpoints[peer as usize].may_fail;
        require!(is_fair, Rule::NoFalseFailure, "an operation with rank {peer} was aborted");
        match operation {
            Operation::Frame(payload) => spoil(payload),
            _ => _ = self.outcomes.insert(token, (status, found.unwrap_or_default())),
        }
        Ok(())
    }

    fn failed(&mut self, peer: u32, failure: u32, cause: &str) -> Checked {
        require!(peer != raw::EVERY_PEER, Rule::NoFalseFailure, "the whole module failed: {cause}");
        let endpoint = self.endpoint(peer)?;
        require!(
            endpoint.may_fail,
            Rule::NoFalseFailure,
            "the endpoint to rank {peer} failed: {cause}"
        );
        require!(failure <= raw::FAILURE_EXITED, Rule::Answers, "{failure} is no kind of failure");
        require!(!cause.is_empty(), Rule::Failure, "`failed` gave no cause");
        require!(
            endpoint.failure.replace(failure).is_none(),
            Rule::Failure,
            "a second `failed`: {cause}"
        );
        Ok(())
    }
}

/// Overwrites a payload that the plugin has given back, so that a late read shows at the peer.
pub(super) fn spoil(mut payload: Vec<u8>) {
    payload.fill(0xdd);
    std::hint::black_box(payload);
}

pub(super) fn status_name(status: u32) -> String {
    let names = ["done", "pending", "busy", "refused", "aborted", "cancelled", "truncated"];
    names.get(status as usize).map_or_else(|| format!("status {status}"), |&name| name.to_owned())
}

/// Runs an entry on the ledger, and keeps the first fault.
///
/// # Safety
/// `context` must come from [`Ledger::upcalls`], for the call that is running.
unsafe fn record<T>(
    context: *mut Opaque,
    entry: impl FnOnce(&mut Ledger) -> Checked<T>,
) -> Option<T> {
    // SAFETY: the caller vouches for the context.
    let ledger = unsafe { &mut *context.cast::<Ledger>() };
    entry(ledger).map_err(|fault| ledger.fault.get_or_insert(fault)).ok()
}

/// Defines upcalls whose bodies run on the ledger.
macro_rules! upcalls {
    ($(fn $name:ident($ledger:ident $(, $arg:ident: $ty:ty)*) $body:block)*) => {$(
        unsafe extern "C" fn $name(context: *mut Opaque $(, $arg: $ty)*) {
            // SAFETY: the plugin passes the table's context, and pointers valid for the upcall.
            unsafe { record(context, |$ledger| $body) };
        }
    )*};
}

upcalls! {
    fn connected(ledger, peer: u32) { ledger.connected(ledger.rank_of(peer)) }
    fn deliver(ledger, peer: u32, frames: *const Fragment<'_>, count: usize) {
        (0..count).map(|index| *frames.add(index)).try_for_each(|it| ledger.arrive(ledger.rank_of(peer), it.header(), it.payload()))
    }
    fn placed(ledger, peer: u32, header: *const Header, len: usize, status: u32) {
        ledger.placed(ledger.rank_of(peer), &*header, len, status)
    }
    fn completed(ledger, token: u64, status: u32) { ledger.complete(token, status, None) }
    fn tagged_completed(ledger, token: u64, status: u32, found: *const TagMatch) {
        require!(!found.is_null(), Rule::Answers, "`tagged_completed` came with a null match");
        ledger.complete(token, status, Some(*found))
    }
    fn failed(ledger, peer: u32, failure: u32, cause: *const c_char) {
        let cause = if cause.is_null() { c"" } else { CStr::from_ptr(cause) };
        ledger.failed(ledger.rank_of(peer), failure, &cause.to_string_lossy())
    }
}

unsafe extern "C" fn place(
    context: *mut Opaque,
    peer: u32,
    header: *const Header,
    len: usize,
) -> *mut u8 {
    // SAFETY: the plugin passes the table's context and a header.
    unsafe { record(context, |ledger| ledger.place(ledger.rank_of(peer), &*header, len)) }
        .unwrap_or(null_mut())
}
