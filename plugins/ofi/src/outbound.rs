//! Operations with a peer: starting them in order, and ending them.

use crate::{
    fabric::{Code, Nic, Target},
    module::Port,
    slots::{Job, Reader, Slot, Task},
};
use weft_sdk::{Header, Label, Lane, Status, TagMatch, Upcalls};

/// By lane, the slots that one peer may hold.
const MOST_UNFINISHED: [usize; 2] = [128, 16];

impl Job {
    /// Gives it to the provider. Says whether a completion follows, which needs the slot.
    #[inline(always)]
    pub(crate) fn start(self, nic: &mut Nic, slot: &mut Slot, peer: Target) -> Result<bool, Code> {
        match self {
            Self::Send { len, tag, .. } if len < nic.inject_below => {
                nic.inject(peer, tag, &slot.buffer[..len]).map(|()| false)
            }
            Self::Send { len, tag, .. } => {
                // SAFETY: the caller occupies the slot until the completion.
                unsafe { nic.send(peer, tag, slot.local(len), &slot.context) }.map(|()| true)
            }
            Self::Read { from, into, .. } => {
                // SAFETY: as above, and the memory of a read is lent until it is concluded.
                unsafe { nic.read(peer, from, into, &slot.context) }.map(|()| true)
            }
        }
    }
}

impl Port {
    /// The slot for the next operation with `peer`, unless that must wait. A control frame waits
    /// behind one other at most.
    #[inline(always)]
    pub(crate) fn slot_for(&mut self, peer: u32, lane: Lane) -> Option<usize> {
        let endpoint = self.endpoints.open(peer)?;
        let has_room = endpoint.backlog.len() <= usize::from(lane == Lane::Control)
            && endpoint.unfinished[lane as usize] < MOST_UNFINISHED[lane as usize];
        if has_room { self.slots.next(&mut self.nic) } else { None }
    }

    /// Labels and sends the frame whose `len` bytes follow the label's room in the next slot.
    #[inline(always)]
    pub(crate) fn submit_frame(
        &mut self,
        (peer, lane): (u32, Lane),
        number: usize,
        header: &Header,
        len: usize,
        token: Option<u64>,
    ) -> Status {
        let Some(endpoint) = self.endpoints.get_mut(peer) else { return Status::Aborted };
        let label = endpoint.lanes.next_label(header, lane);
        self.slots[number].buffer[..Label::LEN].copy_from_slice(bytemuck::bytes_of(&label));
        self.counts.frames_sent += 1;
        self.submit((peer, lane), number, Job::Send { len: Label::LEN + len, tag: None, token })
    }

    /// Starts a job in the next slot, or queues it. Answers done or pending.
    #[inline(always)]
    pub(crate) fn submit(&mut self, (peer, lane): (u32, Lane), number: usize, job: Job) -> Status {
        let Some(endpoint) = self.endpoints.get_mut(peer) else { return Status::Aborted };
        let started = match endpoint.backlog.is_empty() {
            true => job.start(&mut self.nic, &mut self.slots[number], endpoint.target),
            false => Err(Code::AGAIN),
        };
        if started == Ok(false) {
            return Status::Done;
        }
        self.slots.occupy(Task::Outbound { peer, lane, job });
        endpoint.unfinished[lane as usize] += 1;
        // `advance` tries it again, and fails the endpoint if it must.
        if started.is_err() {
            endpoint.backlog.push_back(number);
            self.stall(peer);
        }
        Status::Pending
    }

    /// Has `advance` called for `peer`.
    #[cold]
    pub(crate) fn stall(&mut self, peer: u32) {
        self.stalled.insert(peer);
        self.endpoints.set_other_work(true);
    }

    /// Offers the provider what waits for `peer`. Says whether it took anything.
    pub(crate) fn advance(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) -> bool {
        let (greeting_waits, mut moved) = (self.send_greeting(peer), false);
        while let Some(endpoint) = self.endpoints.live(peer)
            && let Some(&number) = endpoint.backlog.front()
            && let Task::Outbound { job, .. } = self.slots[number].task
        {
            match job.start(&mut self.nic, &mut self.slots[number], endpoint.target) {
                Err(Code::AGAIN) => break,
                Err(code) => self.fail(peer, code),
                Ok(completes) => {
                    endpoint.backlog.pop_front();
                    moved = true;
                    if !completes {
                        self.finish(number, Ok(()), upcalls);
                    }
                }
            }
        }
        moved |= self.send_waiting_tagged(peer);
        if !greeting_waits
            && self
                .endpoints
                .live(peer)
                .is_none_or(|it| it.backlog.is_empty() && !it.has_tagged_to_send())
        {
            self.stalled.remove(&peer);
        }
        moved
    }

    /// Frees the slot of an operation that has ended, and tells whoever waits for it.
    #[inline]
    pub(crate) fn finish(
        &mut self,
        number: usize,
        outcome: Result<(), Code>,
        upcalls: &mut Upcalls<'_>,
    ) {
        let task = self.slots[number].task;
        self.slots.vacate(number);
        self.conclude(task, outcome, upcalls);
    }

    #[inline]
    pub(crate) fn conclude(
        &mut self,
        task: Task,
        outcome: Result<(), Code>,
        upcalls: &mut Upcalls<'_>,
    ) {
        let Task::Outbound { peer, lane, job } = task else { return };
        self.endpoints.get_mut(peer).into_iter().for_each(|it| it.unfinished[lane as usize] -= 1);
        let status = outcome
            .map_err(|code| self.fail(peer, code))
            .map_or(Status::Aborted, |()| Status::Done);
        match job {
            Job::Send { token: None, .. } => {}
            Job::Send { token: Some(token), .. } if self.offloads => {
                upcalls.tagged_completed(token, status, &TagMatch::default())
            }
            Job::Send { token: Some(token), .. } | Job::Read { reader: Reader::Get(token), .. } => {
                upcalls.completed(token, status)
            }
            Job::Read { reader: Reader::Fetch(fetch), .. } => self.end_read(fetch, status),
        }
    }
}
