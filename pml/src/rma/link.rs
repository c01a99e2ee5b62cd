//! All that one process has under way with one target of one window.
//!
//! Its accesses leave in *steps*, each a message or a transfer. Steps retire in order, so whoever
//! waits for an access waits for a number. Only so many are under way, which bounds the memory.

use super::{
    Carrier, Record,
    direct::Key,
    lock::Claim,
    mail::Mail,
    message::{self, Answer, Fault, Flags, Head, LONGEST},
};
use crate::{
    Context, Datatype, Error, ErrorKind, Result, Status,
    buffer::Buffer,
    process::{Label, PeerId},
    request::{RequestId, Requests, Slot},
};
use std::collections::VecDeque;

const MOST_STEPS: usize = 16;

/// How far the accesses so far must have come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The origin's buffers are free. What needs none of them may still be held.
    Copied,
    /// And all has been sent.
    Sent,
    /// They have had their effect.
    Applied,
    /// And the lock is held, even if there has been no access.
    Locked,
    Unlocked,
}

/// What came of a call.
pub(crate) enum Turn {
    Done,
    /// It is done when this request is.
    After(RequestId),
    /// Nothing has changed. Call again when this request is done.
    Again(RequestId),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Hold {
    /// There is no lock, or none is needed.
    None,
    /// The first message will ask for it.
    Wanted(Claim),
    Asked,
    Granted,
    /// This dead holder keeps it.
    Refused(Label),
}

#[derive(Clone, Copy, Default)]
struct Step {
    awaits_answer: bool,
    /// A payload's request, or a transport, has a buffer of the program's.
    is_moving: bool,
    is_payload: bool,
    fetches: usize,
}

/// Where fetched bytes belong.
struct Fetch {
    data: *mut u8,
    whole: usize,
    datatype: Option<Datatype>,
    offset: usize,
    len: usize,
}

// SAFETY: the buffer is lent to the link, and is only touched under the engine's lock.
unsafe impl Send for Fetch {}

/// The message that is being filled.
struct Batch {
    bytes: Vec<u8>,
    weight: usize,
    fetches: usize,
}

struct Waiter {
    /// It waits for the steps before this one.
    end: u64,
    request: RequestId,
    reports: bool,
}

pub(super) struct Link {
    window: Context,
    peer: PeerId,
    hold: Hold,
    batch: Option<Batch>,
    steps: VecDeque<Step>,
    retired: u64,
    /// No step from this one on has a buffer of the program's.
    lent_before: u64,
    fetches: VecDeque<Fetch>,
    waiters: Vec<Waiter>,
    /// What the next completion reports.
    fault: Option<Error>,
    failure: Option<Error>,
    key: Option<Key>,
    has_asked_for_key: bool,
}

/// Starting accesses.
impl Link {
    pub(super) fn new(
        window: Context,
        peer: PeerId,
        claim: Option<Claim>,
        failure: Option<Error>,
    ) -> Self {
        let (batch, steps, retired, lent_before, fetches, waiters, fault, key, has_asked_for_key) =
            Default::default();
        let hold = claim.map_or(Hold::None, Hold::Wanted);
        Self {
            window,
            peer,
            hold,
            batch,
            steps,
            retired,
            lent_before,
            fetches,
            waiters,
            fault,
            failure,
            key,
            has_asked_for_key,
        }
    }

    pub(super) fn lock(&mut self, claim: Claim) {
        self.hold = Hold::Wanted(claim);
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        match (&self.failure, self.hold) {
            (Some(error), _) => Err(error.clone()),
            (None, Hold::Refused(holder)) => Err(dead_holder(holder)),
            _ => Ok(()),
        }
    }

    #[inline]
    pub(super) fn next_number(&self) -> u64 {
        self.retired + self.steps.len() as u64
    }

    /// Until the lock is granted, the target has to keep all that it is sent.
    #[inline]
    fn has_room(&self) -> bool {
        self.steps.len() < if self.hold == Hold::Asked { 1 } else { MOST_STEPS }
    }

    /// Sends the batch. Gives what to wait for, if no further step may begin.
    #[inline]
    pub(super) fn make_room(
        &mut self,
        carrier: &mut impl Carrier,
        mail: &mut Mail,
    ) -> Result<Option<Turn>> {
        self.send_batch(carrier, mail);
        self.check()?;
        if self.has_room() {
            Ok(None)
        } else {
            self.wait(carrier.requests(), self.retired + 1, false).map(|id| Some(Turn::Again(id)))
        }
    }

    #[inline]
    fn begin_message(&mut self, mail: &mut Mail, number: u64, mut flags: Flags) -> Vec<u8> {
        if let Hold::Wanted(claim) = self.hold {
            flags |= claim.into();
            self.hold = Hold::Asked;
        }
        let mut bytes = mail.buffer();
        Head { window: self.window, number: number as u8 }.begin(flags, &mut bytes);
        bytes
    }

    #[inline]
    fn open_batch(&mut self, mail: &mut Mail) -> &mut Batch {
        if self.batch.is_none() {
            let bytes = self.begin_message(mail, self.next_number(), Flags::empty());
            self.batch = Some(Batch { weight: bytes.len(), bytes, fetches: 0 });
        }
        self.batch.as_mut().expect("it is open")
    }

    pub(super) fn has_batch(&self) -> bool {
        self.batch.is_some()
    }

    /// Adds a record, whose data `fill` appends. What it fetches goes to `result`, from an offset on.
    ///
    /// # Safety
    /// `result` must have room for that, and is lent until [`Stage::Copied`].
    #[inline]
    pub(super) unsafe fn add(
        &mut self,
        (carrier, mail): (&mut impl Carrier, &mut Mail),
        record: &Record<'_>,
        fill: impl FnOnce(&mut [u8]),
        (result, offset): (Buffer<'_>, usize),
    ) -> Result<Turn> {
        if self.batch.as_ref().is_none_or(|batch| batch.weight + record.weight() > LONGEST)
            && let Some(turn) = self.make_room(carrier, mail)?
        {
            return Ok(turn);
        }
        let batch = self.open_batch(mail);
        record.write(&mut batch.bytes);
        let start = batch.bytes.len();
        batch.bytes.resize(start + record.action.data_len(record.len), 0);
        fill(&mut batch.bytes[start..]);
        batch.weight += record.weight();
        if record.fetches {
            batch.fetches += 1;
            let (data, whole, datatype) = (result.data, result.len, result.datatype.cloned());
            self.fetches.push_back(Fetch { data, whole, datatype, offset, len: record.len });
            self.lent_before = self.next_number() + 1;
        }
        Ok(Turn::Done)
    }

    #[inline]
    pub(super) fn send_batch(&mut self, carrier: &mut impl Carrier, mail: &mut Mail) {
        if let Some(Batch { bytes, fetches, .. }) = self.batch.take() {
            self.steps.push_back(Step { awaits_answer: true, fetches, ..Step::default() });
            if let Err(error) = mail.send(carrier, self.peer, bytes) {
                self.fail(carrier, &error);
            }
        }
    }

    /// The key, if the transport may use it now.
    pub(super) fn key(&self) -> Option<&Key> {
        self.key.as_ref().filter(|_| matches!(self.hold, Hold::None | Hold::Granted))
    }

    pub(super) fn drop_key(&mut self) {
        self.key = None;
    }

    /// Begins a step that moves a buffer of the program's, until [`moved`](Self::moved). There must be room.
    pub(super) fn begin_moving(&mut self) -> u64 {
        self.steps.push_back(Step { is_moving: true, ..Step::default() });
        self.lent_before = self.next_number();
        self.lent_before - 1
    }

    /// Moves the bytes of such a step as a payload. Gives its request, if it has one.
    ///
    /// # Safety
    /// `buffer` is lent until [`Stage::Copied`].
    pub(super) unsafe fn send_payload(
        &mut self,
        (carrier, mail): (&mut impl Carrier, &mut Mail),
        (number, could_use_key): (u64, bool),
        record: &Record<'_>,
        buffer: Buffer<'_>,
    ) -> Option<Slot> {
        let asks = could_use_key && !std::mem::replace(&mut self.has_asked_for_key, true);
        let mut bytes = self.begin_message(
            mail,
            number,
            if asks { Flags::PAYLOAD | Flags::WANTS_KEY } else { Flags::PAYLOAD },
        );
        record.write(&mut bytes);
        let (head, me, peer) =
            (Head { window: self.window, number: number as u8 }, carrier.me(self.peer), self.peer);
        *self.step(number) =
            Step { awaits_answer: true, is_moving: true, is_payload: true, fetches: 0 };
        let started =
            self.check().and_then(|()| mail.send(carrier, peer, bytes)).and_then(|()| match record
                .fetches
            {
                true => carrier.post(head.payload(true, peer, peer), buffer).map(Some),
                false => carrier.send(head.payload(false, me, peer), buffer),
            });
        let payload = started.map_err(|error| self.fail(carrier, &error)).unwrap_or_default();
        if payload.is_none() {
            self.moved(carrier.requests(), number, None);
        }
        payload
    }

    fn step(&mut self, number: u64) -> &mut Step {
        &mut self.steps[(number - self.retired) as usize]
    }
}

/// Completing them.
impl Link {
    #[inline]
    pub(super) fn complete(
        &mut self,
        carrier: &mut impl Carrier,
        mail: &mut Mail,
        stage: Stage,
    ) -> Result<Turn> {
        match stage {
            Stage::Locked => self.ask_for_lock(mail),
            Stage::Unlocked => {
                if let Some(turn) = self.unlock(carrier, mail)? {
                    return Ok(turn);
                }
            }
            _ => {}
        }
        if stage != Stage::Copied || self.lent_before > self.next_number() {
            self.send_batch(carrier, mail);
        }
        let end = if matches!(stage, Stage::Copied | Stage::Sent) {
            self.lent_before
        } else {
            self.next_number()
        };
        if end > self.retired {
            return self.wait(carrier.requests(), end, true).map(Turn::After);
        }
        self.take_error().map_or(Ok(Turn::Done), Err)
    }

    /// Opens a batch to carry the lock, if no access has asked for it.
    #[inline]
    fn ask_for_lock(&mut self, mail: &mut Mail) {
        if matches!(self.hold, Hold::Wanted(_)) && self.failure.is_none() {
            self.open_batch(mail);
        }
    }

    /// Waits until the lock is held or refused, and leaves any error for the next completion.
    pub(super) fn await_lock(
        &mut self,
        carrier: &mut impl Carrier,
        mail: &mut Mail,
    ) -> Result<Turn> {
        self.ask_for_lock(mail);
        self.send_batch(carrier, mail);
        if self.hold != Hold::Asked || self.steps.is_empty() {
            return Ok(Turn::Done);
        }
        self.wait(carrier.requests(), self.next_number(), false).map(Turn::After)
    }

    /// Puts the unlock in the batch. Gives what to wait for, if it is too soon for that.
    fn unlock(&mut self, carrier: &mut impl Carrier, mail: &mut Mail) -> Result<Option<Turn>> {
        let is_held = matches!(self.hold, Hold::Asked | Hold::Granted) && self.failure.is_none();
        if is_held
            && (self.steps.iter().any(|step| step.is_moving || step.is_payload)
                || (self.batch.is_none() && !self.has_room()))
        {
            return self
                .wait(carrier.requests(), self.next_number(), false)
                .map(|id| Some(Turn::Again(id)));
        }
        if is_held {
            message::add_flags(&mut self.open_batch(mail).bytes, Flags::UNLOCK);
        }
        self.hold = Hold::None;
        Ok(None)
    }

    #[inline]
    fn wait(&mut self, requests: &mut Requests, end: u64, reports: bool) -> Result<RequestId> {
        let request = requests.create_manual().map(|slot| requests.id(slot))?;
        self.waiters.push(Waiter { end, request, reports });
        Ok(request)
    }

    /// Its window and its target, if `request` waits for it.
    pub(super) fn awaited_by(&self, request: RequestId) -> Option<(Context, PeerId)> {
        let is_awaited = self.waiters.iter().any(|waiter| waiter.request.slot() == request.slot());
        is_awaited.then_some((self.window, self.peer))
    }

    fn take_error(&mut self) -> Option<Error> {
        self.fault.take().or_else(|| self.check().err())
    }

    #[inline]
    pub(super) fn hear(&mut self, carrier: &mut impl Carrier, answer: &Answer<'_>) -> Option<()> {
        if self.failure.is_some() {
            return Some(());
        }
        let at = answer.head.number.wrapping_sub(self.retired as u8);
        let step = self.steps.get_mut(usize::from(at)).filter(|step| step.awaits_answer)?;
        step.awaits_answer = false;
        let (count, mut data) = (step.fetches, answer.data);
        let is_whole = matches!(answer.fault, None | Some(Fault::OutOfRange));
        let fetched = self.fetches.iter().take(count).map(|fetch| fetch.len).sum();
        let mut refused = data.get(fetched..).unwrap_or_default();
        for (place, fetch) in (0u16..).zip(self.fetches.drain(..count)) {
            let Fetch { data: to, whole, datatype, offset, len } = fetch;
            let is_refused =
                refused.strip_prefix(&place.to_le_bytes()).map(|rest| refused = rest).is_some();
            if let Some(bytes) = data.split_off(..len).filter(|_| is_whole && !is_refused) {
                // SAFETY: the buffer is lent until this step retires, and has room.
                unsafe {
                    Buffer { data: to, len: whole, datatype: datatype.as_ref() }
                        .write(offset, bytes)
                };
            }
        }
        match answer.fault {
            Some(fault) => self.refused(carrier.directory().label(self.peer), fault, answer.data),
            None if !data.is_empty() => self.key = Key::parse(data),
            None => {}
        }
        if self.hold == Hold::Asked {
            self.hold = Hold::Granted;
        }
        self.retire(carrier.requests());
        Some(())
    }

    #[cold]
    fn refused(&mut self, peer: Label, fault: Fault, data: &[u8]) {
        let error = match fault {
            Fault::OutOfRange => Error::new(
                ErrorKind::Range,
                format_args!(
                    "an access lies outside the memory that {peer} has attached to the window"
                ),
            ),
            Fault::Freed => {
                Error::new(ErrorKind::Epoch, format_args!("{peer} has freed the window"))
            }
            Fault::DeadHolder => {
                let holder = postcard::from_bytes(data).unwrap_or(Label::GONE);
                if self.hold == Hold::Asked {
                    self.hold = Hold::Refused(holder);
                }
                dead_holder(holder)
            }
        };
        self.fault.get_or_insert(error);
    }

    /// The buffer of a step is free again.
    pub(super) fn moved(&mut self, requests: &mut Requests, number: u64, error: Option<Error>) {
        self.step(number).is_moving = false;
        self.fault = self.fault.take().or(error);
        self.retire(requests);
    }

    /// No answer will come any more. The requests of payloads end by themselves.
    #[cold]
    pub(super) fn fail(&mut self, carrier: &mut impl Carrier, error: &Error) {
        self.failure.get_or_insert_with(|| error.clone());
        if self.batch.take().is_some() {
            self.steps.push_back(Step::default());
        }
        self.fetches.clear();
        self.steps.iter_mut().for_each(|step| step.awaits_answer = false);
        self.retire(carrier.requests());
    }

    #[inline]
    fn retire(&mut self, requests: &mut Requests) {
        while self.steps.front().is_some_and(|step| !step.awaits_answer && !step.is_moving) {
            self.steps.pop_front();
            self.retired += 1;
        }
        while let Some(at) = self.waiters.iter().position(|waiter| waiter.end <= self.retired) {
            let Waiter { request, reports, .. } = self.waiters.swap_remove(at);
            let error = reports.then(|| self.take_error()).flatten();
            // It fails only if Weft has been finalized meanwhile.
            let _ = requests.complete_manual(
                request,
                Status { error, context: self.window, ..Status::default() },
            );
        }
    }

    pub(super) fn has_buffers(&self) -> bool {
        self.lent_before > self.retired
    }

    pub(super) fn is_idle(&self) -> bool {
        self.batch.is_none() && !self.has_buffers()
    }
}

#[cold]
pub(crate) fn dead_holder(holder: Label) -> Error {
    holder.failed("it has ended, or is out of reach, while it holds a lock on the window")
}
