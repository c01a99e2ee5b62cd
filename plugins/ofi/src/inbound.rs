//! Completions, and the frames and greetings among them.

use crate::{
    fabric::{Code, Completion, Nic},
    module::Port,
    slots::Task,
};
use weft_sdk::{Fragment, Greeter, Greeting, Header, Label, Upcalls};

impl Port {
    /// Lets the provider work, and says whether anything has ended.
    #[inline(always)]
    pub(crate) fn poll(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        let (mut room, mut any) = (Nic::ROOM, false);
        for completion in self.nic.poll(&mut room) {
            self.handle(completion, upcalls);
            any = true;
        }
        self.is_active |= any;
        any
    }

    /// As `poll`, where no upcall is allowed. What would need one waits.
    pub(crate) fn poll_quietly(&mut self) -> bool {
        let (mut room, mut any) = (Nic::ROOM, false);
        for completion in self.nic.poll(&mut room) {
            match self.slots[completion.number].task {
                Task::Pull => self.pulled(completion),
                _ => self.deferred.push(completion),
            }
            self.endpoints.set_other_work(true);
            any = true;
        }
        any
    }

    #[inline(always)]
    pub(crate) fn handle(&mut self, completion: Completion, upcalls: &mut Upcalls<'_>) {
        let Completion { number, outcome } = completion;
        match self.slots[number].task {
            Task::Receive => {
                // Posting it again can wait until the host has answered the frame.
                self.spent.push(number);
                let buffer = std::mem::take(&mut self.slots[number].buffer);
                match outcome.ok().and_then(|len| Label::split(buffer.get(..len)?)) {
                    Some((label, payload)) => self.arrive(label, payload, upcalls),
                    None => self.counts.frames_rejected += 1,
                }
                self.slots[number].buffer = buffer;
            }
            Task::Posted(receive) => self.matched(receive, completion, upcalls),
            Task::Pull => self.pulled(completion),
            Task::Outbound { .. } | Task::None => self.finish(number, outcome.map(drop), upcalls),
        }
    }

    #[inline(always)]
    fn arrive(&mut self, label: &Label, payload: &[u8], upcalls: &mut Upcalls<'_>) {
        let lanes = self.endpoints.open(label.sender()).map(|endpoint| &mut endpoint.lanes);
        if lanes.is_some_and(|it| it.owns(label) && !it.keeps_any() && it.admit(label)) {
            self.deliver(label.sender(), &label.header(), payload, upcalls);
        } else {
            self.arrive_otherwise(label, payload, upcalls);
        }
    }

    /// A greeting, a frame out of turn, one for an endpoint that is not open, or a stranger's.
    #[inline(never)]
    fn arrive_otherwise(&mut self, label: &Label, payload: &[u8], upcalls: &mut Upcalls<'_>) {
        if let Some(peer) = label.auditor() {
            return self.hear_audit(peer, label);
        }
        let (peer, is_over) = (label.sender(), self.endpoints.is_failure_reported(label.sender()));
        let Some(endpoint) =
            self.endpoints.get_mut(peer).filter(|it| it.lanes.owns(label) && !is_over)
        else {
            return match Greeting::open(payload, &self.host) {
                Some(greeting) => self.hear(&greeting, upcalls),
                None => self.counts.frames_rejected += 1,
            };
        };
        endpoint.lanes.keep(*label, payload.to_vec());
        // A frame that has overtaken the last greeting proves as much.
        self.endpoints.announce(peer, upcalls);
        while let Some((label, payload)) =
            self.endpoints.get_mut(peer).and_then(|it| it.lanes.take_due())
        {
            self.deliver(peer, &label.header(), &payload, upcalls);
        }
    }

    #[inline(always)]
    fn deliver(&mut self, peer: u32, header: &Header, payload: &[u8], upcalls: &mut Upcalls<'_>) {
        self.counts.frames_received += 1;
        match self.offloads {
            false => upcalls.deliver(peer, &[Fragment::new(header, payload)]),
            true => self.hear_reply(peer, header, payload),
        }
    }

    /// Gives the provider the buffers whose frames have been delivered, as far as it takes them.
    #[inline(always)]
    pub(crate) fn repost(&mut self) -> Result<(), Code> {
        while let Some(&number) = self.spent.last() {
            let (len, slot) = (self.slots.buffer_size, &mut self.slots[number]);
            // SAFETY: the slot stays occupied, and its buffer is read only after its completion.
            unsafe { self.nic.receive(None, slot.local(len), &slot.context) }?;
            self.spent.pop();
        }
        Ok(())
    }
}
