//! This process's parts of windows, and the accesses of others to them.

use super::{
    Action, Carrier, Combiners, Record,
    direct::Registrations,
    lock::LockQueue,
    mail::{self, Mail},
    message::{self, Ask, Fault, Flags, Head},
    regions::Regions,
};
use crate::{
    Context, Error, ErrorKind, Result,
    buffer::{self, Buffer},
    datatype::Runs,
    process::PeerId,
    request::{Requests, Slot},
};
use hashbrown::HashMap;

/// What offsets name.
enum Memory {
    Fixed(*mut [u8]),
    /// Offsets are addresses.
    Attached(Regions),
}

// SAFETY: the memory is lent to the window, and this side only touches it under the engine's lock.
unsafe impl Send for Memory {}

impl Memory {
    /// The address of offset 0, if all of the runs lie in it.
    #[inline]
    fn admit(&self, runs: &[Runs]) -> Option<*mut u8> {
        let span = |runs: &Runs| {
            let last = runs
                .offset
                .checked_add(runs.stride.checked_mul(isize::try_from(runs.count - 1).ok()?)?)?;
            Some(
                usize::try_from(runs.offset.min(last)).ok()?
                    ..(runs.offset.max(last) as usize).checked_add(runs.len)?,
            )
        };
        match self {
            Self::Fixed(memory) => runs
                .iter()
                .all(|it| span(it).is_some_and(|span| span.end <= memory.len()))
                .then_some(memory.cast()),
            Self::Attached(regions) => {
                let holds = |runs: &Runs| span(runs).is_some_and(|span| regions.cover(span));
                let holds_each =
                    |runs: &Runs| runs.offsets().all(|offset| holds(&Runs::one(offset, runs.len)));
                runs.iter()
                    .all(|runs| holds(runs) || holds_each(runs))
                    .then_some(std::ptr::null_mut())
            }
        }
    }
}

/// An ask that waits for the lock.
struct Waiting {
    head: Head,
    flags: Flags,
    records: Vec<u8>,
}

impl Waiting {
    fn ask(&self) -> Ask<'_> {
        Ask { head: self.head, flags: self.flags, records: &self.records }
    }
}

struct Part {
    memory: Memory,
    combiners: Combiners,
    lock: LockQueue<Waiting>,
    registrations: Registrations,
}

/// A payload on its way, and the answer that follows it.
struct Moving {
    request: Slot,
    window: Context,
    peer: PeerId,
    answer: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Targets {
    parts: HashMap<Context, Part>,
    server: Server,
}

/// What serves the asks of every part.
#[derive(Default)]
struct Server {
    payloads: Vec<Moving>,
    runs: Vec<Runs>,
    packed: Vec<u8>,
}

impl Targets {
    pub(super) fn contentions(&self) -> impl Iterator<Item = (Context, [Vec<PeerId>; 2])> {
        self.parts.iter().filter_map(|(&window, part)| Some((window, part.lock.contention()?)))
    }

    /// # Safety
    /// The memory must stay valid until `close` has succeeded.
    pub(super) unsafe fn open(
        &mut self,
        window: Context,
        memory: Option<*mut [u8]>,
        combiners: Combiners,
    ) {
        let (memory, (lock, registrations)) = (
            memory.map_or(Memory::Attached(Regions::default()), Memory::Fixed),
            Default::default(),
        );
        self.parts.insert(window, Part { memory, combiners, lock, registrations });
    }

    pub(super) fn regions(&mut self, window: Context) -> Result<&mut Regions> {
        match self.parts.get_mut(&window).map(|part| &mut part.memory) {
            Some(Memory::Attached(regions)) => Ok(regions),
            _ => Err(Error::new(ErrorKind::Argument, "the window is not dynamic")),
        }
    }

    /// Refuses every access from now on, and gives whether no payload uses the memory any more.
    pub(super) fn close(
        &mut self,
        carrier: &mut impl Carrier,
        mail: &mut Mail,
        window: Context,
    ) -> bool {
        if let Some(mut part) = self.parts.remove(&window) {
            part.registrations.end(carrier);
            for (peer, waiting) in part.lock.dismiss_waiters() {
                self.server.refuse((carrier, mail), peer, &waiting.ask(), None);
            }
        }
        self.server.payloads.iter().all(|moving| moving.window != window)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.server.payloads.is_empty()
    }

    #[inline]
    pub(super) fn has_work(&self, requests: &Requests) -> bool {
        self.server.payloads.iter().any(|moving| mail::has_ended(requests, moving.request))
    }

    pub(super) fn collect(&mut self, carrier: &mut impl Carrier, mail: &mut Mail) {
        let payloads = &mut self.server.payloads;
        while let Some(at) =
            payloads.iter().position(|it| mail::has_ended(carrier.requests(), it.request))
        {
            let Moving { request, peer, answer, .. } = payloads.swap_remove(at);
            // It fails with its origin, or is cut short because it was refused.
            let _ = mail::outcome(carrier.requests(), request);
            mail.answer(carrier, peer, answer);
        }
    }

    /// Gives nothing if the ask is malformed.
    #[inline]
    pub(super) fn serve(
        &mut self,
        carrier: &mut impl Carrier,
        mail: &mut Mail,
        peer: PeerId,
        ask: &Ask<'_>,
    ) -> Option<()> {
        let Some(part) = self.parts.get_mut(&ask.head.window) else {
            return self.server.refuse((carrier, mail), peer, ask, None);
        };
        let keep = || Waiting { head: ask.head, flags: ask.flags, records: ask.records.to_vec() };
        let may_begin = ask.claim().is_none_or(|claim| part.lock.acquire(peer, claim, keep));
        let served =
            if may_begin { self.server.serve((carrier, mail), part, peer, ask) } else { Some(()) };
        if carrier.failures().of(peer).is_some() {
            part.lock.lose(peer);
        }
        self.server.serve_waiters((carrier, mail), part);
        served
    }

    pub(super) fn lose(&mut self, carrier: &mut impl Carrier, mail: &mut Mail, peer: PeerId) {
        for part in self.parts.values_mut() {
            part.lock.lose(peer);
            self.server.serve_waiters((carrier, mail), part);
        }
    }
}

impl Server {
    #[inline]
    fn serve_waiters(&mut self, (carrier, mail): (&mut impl Carrier, &mut Mail), part: &mut Part) {
        while let Some((peer, waiting, outcome)) = part.lock.next() {
            match outcome {
                Ok(()) => self.serve((carrier, mail), part, peer, &waiting.ask()),
                Err(holder) => self.refuse((carrier, mail), peer, &waiting.ask(), Some(holder)),
            };
        }
    }

    #[inline]
    fn serve(
        &mut self,
        (carrier, mail): (&mut impl Carrier, &mut Mail),
        part: &mut Part,
        peer: PeerId,
        ask: &Ask<'_>,
    ) -> Option<()> {
        let (mut answer, mut records) = (mail.buffer(), ask.records);
        ask.head.begin(Flags::ANSWER, &mut answer);
        if ask.flags.contains(Flags::PAYLOAD) {
            let (Record { fetches, runs: runs @ &[Runs { offset, len, count: 1, .. }], .. }, _) =
                Record::read(&mut records, &mut self.runs)?
            else {
                return None;
            };
            let buffer = part
                .memory
                .admit(runs)
                .map(|base| Buffer::bytes(base.wrapping_offset(offset), len));
            match part.memory {
                _ if buffer.is_none() => message::set_fault(&mut answer, Fault::OutOfRange),
                Memory::Fixed(memory) if ask.flags.contains(Flags::WANTS_KEY) => {
                    part.registrations.offer(carrier, peer, memory, &mut answer)
                }
                _ => {}
            }
            return self.move_payload(
                (carrier, mail),
                (ask.head, peer),
                (fetches, buffer.unwrap_or(Buffer::EMPTY)),
                answer,
            );
        }
        let (mut fetches, mut refused) = (0u16, Vec::new());
        while !records.is_empty() {
            let (record, data) = Record::read(&mut records, &mut self.runs)?;
            match part.memory.admit(record.runs) {
                // SAFETY: the runs lie in the window's memory.
                Some(base) => unsafe {
                    apply(&record, data, (base, part.combiners), &mut self.packed, &mut answer)
                }?,
                None => {
                    message::set_fault(&mut answer, Fault::OutOfRange);
                    if record.fetches {
                        answer.resize(answer.len() + record.len, 0);
                        refused.extend(fetches.to_le_bytes());
                    }
                }
            }
            fetches = fetches.wrapping_add(record.fetches.into());
        }
        answer.extend_from_slice(&refused);
        if ask.flags.contains(Flags::UNLOCK) {
            part.lock.release(peer);
        }
        mail.answer(carrier, peer, answer);
        Some(())
    }

    /// For a window that is gone, or a lock that a dead `holder` keeps.
    #[cold]
    fn refuse(
        &mut self,
        (carrier, mail): (&mut impl Carrier, &mut Mail),
        peer: PeerId,
        ask: &Ask<'_>,
        holder: Option<PeerId>,
    ) -> Option<()> {
        let mut answer = mail.buffer();
        ask.head.begin(Flags::ANSWER, &mut answer);
        message::set_fault(&mut answer, holder.map_or(Fault::Freed, |_| Fault::DeadHolder));
        if let Some(holder) = holder.map(|holder| carrier.directory().label_for(peer, holder)) {
            answer = postcard::to_extend(&holder, answer).expect("a vector takes any length");
        }
        if ask.flags.contains(Flags::PAYLOAD) {
            let is_get = Record::read(&mut { ask.records }, &mut self.runs)?.0.fetches;
            return self.move_payload(
                (carrier, mail),
                (ask.head, peer),
                (is_get, Buffer::EMPTY),
                answer,
            );
        }
        mail.answer(carrier, peer, answer);
        Some(())
    }

    /// With an empty buffer, it only ends the origin's request.
    fn move_payload(
        &mut self,
        (carrier, mail): (&mut impl Carrier, &mut Mail),
        (head, peer): (Head, PeerId),
        (is_get, buffer): (bool, Buffer<'_>),
        answer: Vec<u8>,
    ) -> Option<()> {
        let started = match is_get {
            true => carrier.send(head.payload(true, carrier.me(peer), peer), buffer),
            false => carrier.post(head.payload(false, peer, peer), buffer).map(Some),
        };
        match started.ok()? {
            Some(request) => {
                self.payloads.push(Moving { request, window: head.window, peer, answer })
            }
            None => mail.answer(carrier, peer, answer),
        }
        Some(())
    }
}

/// Applies a record, and adds what it fetches to the answer.
///
/// # Safety
/// Its runs, counted from `base`, must be writable.
#[inline]
unsafe fn apply(
    record: &Record<'_>,
    data: &[u8],
    (base, combiners): (*mut u8, Combiners),
    packed: &mut Vec<u8>,
    answer: &mut Vec<u8>,
) -> Option<()> {
    let Record { action, fetches, len, runs } = *record;
    if len == 0 {
        return Some(());
    }
    let each = || {
        runs.iter()
            .flat_map(|runs| runs.offsets().map(|offset| (base.wrapping_offset(offset), runs.len)))
    };
    // SAFETY: the runs hold `len` bytes in all, as does `bytes`, and `data` is what the action takes.
    unsafe {
        let scatter = |bytes: &[u8]| {
            each().fold(bytes.as_ptr(), |from, (to, len)| {
                buffer::copy(from, to, len);
                from.add(len)
            })
        };
        let bytes = match *runs {
            [Runs { offset, count: 1, .. }] => base.wrapping_offset(offset),
            _ if action == Action::REPLACE && !fetches => return Some(_ = scatter(data)),
            _ => {
                packed.clear();
                each().for_each(|(from, len)| {
                    packed.extend_from_slice(std::slice::from_raw_parts(from, len))
                });
                packed.as_mut_ptr()
            }
        };
        if fetches {
            answer.extend_from_slice(std::slice::from_raw_parts(bytes, len));
        }
        action.kernel(combiners).filter(|it| it.takes(len))?.apply(data.as_ptr(), bytes, len);
        if action != Action::KEEP && bytes == packed.as_mut_ptr() {
            scatter(packed);
        }
    }
    Some(())
}
