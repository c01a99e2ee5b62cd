//! Runs one rank of a program, a step at a time.

use super::{
    COMMUNICATORS, Pattern, Program, Step, Style,
    buffer::Memory,
    model::{Event, Fate, History},
};
use std::collections::BTreeMap;
use weft_pml::{
    Comm, ErrorKind, Mode, Rank, Result, Status, Tag, Weft,
    raw::{self, RequestId},
};

/// One rank of a running [`Program`]. It panics at a wrong byte or status.
pub struct Player<'a> {
    program: &'a Program,
    weft: Weft,
    /// The program's communicators, then that of the fences.
    comms: Vec<Comm>,
    /// The next step. Those past the program's own wind it up.
    next: usize,
    phase: u32,
    /// By the step that made them; those of the winding up have higher numbers.
    requests: BTreeMap<usize, Request>,
    /// The requests of the fence that it is in.
    fence: Option<Vec<RequestId>>,
    history: History,
    fates: Vec<Fate>,
}

struct Request {
    id: RequestId,
    memory: Memory,
    role: Role,
}

#[derive(Clone, Copy)]
enum Role {
    /// Of this message.
    Send(usize),
    /// At this position of the history.
    Receive(usize),
}

impl<'a> Player<'a> {
    /// It attaches a buffer for buffered sends, and leaves the own context of `comm` alone.
    pub fn new(program: &'a Program, comm: &Comm) -> Self {
        let weft = comm.weft();
        weft.attach_buffer(program.buffered_bytes()).expect("no buffer is attached");
        let channel = |number| raw::side_channel(comm, number as u8);
        Self {
            program,
            weft: weft.clone(),
            comms: (1..=COMMUNICATORS + 1).map(channel).collect(),
            next: 0,
            phase: 0,
            requests: BTreeMap::new(),
            fence: None,
            history: History::default(),
            fates: vec![Fate::UNKNOWN; program.messages.len()],
        }
    }

    /// Whether the program has ended on this rank. Its peers may still need it to make progress.
    pub fn is_done(&self) -> bool {
        self.next > self.steps().len() && self.requests.is_empty()
    }

    /// What it saw as a receiver.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// What it saw as a sender, by message.
    pub fn fates(&self) -> &[Fate] {
        &self.fates
    }

    /// Makes one step. If it has to wait instead, returns a request that it waits for.
    pub fn step(&mut self) -> Result<Option<RequestId>> {
        if let Some(&step) = self.steps().get(self.next) {
            if let Some(blocker) = self.perform(step)? {
                return Ok(Some(blocker));
            }
            self.next += 1;
        } else if self.next == self.steps().len() {
            self.wind_up()?;
        } else if let Some((&key, request)) = self.requests.first_key_value() {
            let id = request.id;
            return Ok((!self.test(key)?).then_some(id));
        } else {
            self.weft.progress()?;
        }
        Ok(None)
    }

    fn steps(&self) -> &'a [Step] {
        &self.program.steps[self.comms[0].rank().0 as usize]
    }

    fn perform(&mut self, step: Step) -> Result<Option<RequestId>> {
        match step {
            Step::Send(message) => self.send(message)?,
            Step::Receive(pattern, capacity, style) => self.receive(pattern, capacity, style)?,
            Step::Probe(pattern) => {
                let (source, tag) = envelope(pattern);
                let found = self.comms[pattern.comm].iprobe(source, tag)?;
                let message = found.map(|status| self.identify(pattern, &status));
                self.history.0.push(Event::Probe(pattern, message));
            }
            Step::Claim(pattern) => _ = self.claim(pattern)?,
            Step::Cancel(key) => self.cancel(key)?,
            Step::Test(key) => _ = self.test(key)?,
            Step::Progress => self.weft.progress()?,
            Step::Fence => return self.cross_fence(),
        }
        Ok(None)
    }

    fn start(
        &mut self,
        style: Style,
        mut start: impl FnMut() -> Result<RequestId> + Send + 'static,
    ) -> Result<RequestId> {
        if !style.persistent {
            return start();
        }
        let id = raw::persistent(&self.weft, Box::new(start))?;
        raw::start(&self.weft, id).map(|()| id)
    }

    fn send(&mut self, index: usize) -> Result<()> {
        let message = self.program.messages[index];
        let mut memory = Memory::blank(message.len, message.style).with(index, message.len);
        let (comm, buffer) = (self.comms[message.comm].clone(), memory.lend());
        let (to, tag, mode) = (Rank(message.to), Tag(message.tag), message.mode);
        // SAFETY: the memory is kept until the request has completed.
        let send = move || unsafe { raw::isend(&comm, buffer(), to, tag, mode) };
        let id = self.start(message.style, send)?;
        if mode == Mode::Buffered {
            memory.scribble();
        }
        self.requests.insert(self.next, Request { id, memory, role: Role::Send(index) });
        Ok(())
    }

    fn receive(&mut self, pattern: Pattern, capacity: usize, style: Style) -> Result<()> {
        let mut memory = Memory::blank(capacity, style);
        let (comm, buffer) = (self.comms[pattern.comm].clone(), memory.lend());
        let (source, tag) = envelope(pattern);
        // SAFETY: the memory is kept until the request has completed.
        let id = self.start(style, move || unsafe { raw::irecv(&comm, buffer(), source, tag) })?;
        let role = Role::Receive(self.history.0.len());
        self.requests.insert(self.next, Request { id, memory, role });
        self.history.0.push(Event::Post(pattern, None));
        Ok(())
    }

    fn claim(&mut self, pattern: Pattern) -> Result<bool> {
        let (source, tag) = envelope(pattern);
        let position = self.history.0.len();
        let Some(message) = self.comms[pattern.comm].improbe(source, tag)? else {
            self.history.0.push(Event::Claim(pattern, None));
            return Ok(false);
        };
        let status = message.status().clone();
        self.history.0.push(Event::Claim(pattern, Some(self.identify(pattern, &status))));
        let mut memory = Memory::blank(status.sent, Style::default());
        // SAFETY: the memory is kept until the request has completed.
        let id = unsafe { raw::irecv_message(message, memory.lend()()) }?;
        let request = Request { id, memory, role: Role::Receive(position) };
        self.requests.insert(self.steps().len() + position, request);
        Ok(true)
    }

    fn cancel(&mut self, key: usize) -> Result<()> {
        let Some(request) = self.requests.get(&key) else { return Ok(()) };
        match request.role {
            Role::Send(message) => {
                let asked = &mut self.fates[message].cancel_asked;
                *asked = self.phase.min(*asked);
            }
            Role::Receive(position) => self.history.0.push(Event::Cancel(position)),
        }
        raw::cancel(&self.weft, request.id)
    }

    /// Whether the request is gone now.
    fn test(&mut self, key: usize) -> Result<bool> {
        let Some(request) = self.requests.get(&key) else { return Ok(true) };
        let Some(status) = raw::test(&self.weft, request.id)? else { return Ok(false) };
        let Request { id, mut memory, role } = self.requests.remove(&key).expect("it is there");
        if status.persistent {
            raw::free(&self.weft, id)?;
        }
        match (role, status.error.clone()) {
            (_, Some(error)) if error.kind() != ErrorKind::Truncated => return Err(error),
            (Role::Receive(position), _) => self.check_receive(position, &status, &memory),
            (Role::Send(_), Some(error)) => return Err(error),
            (Role::Send(message), None) => {
                self.fates[message].completed = self.phase;
                self.fates[message].cancelled = status.cancelled.into();
                memory.scribble();
            }
        }
        Ok(true)
    }

    fn check_receive(&mut self, position: usize, status: &Status, memory: &Memory) {
        let (Event::Post(pattern, _) | Event::Claim(pattern, _)) = self.history.0[position] else {
            unreachable!("a receive starts with a post or a claim")
        };
        if status.cancelled {
            let asked =
                self.history.0.iter().any(|e| matches!(e, Event::Cancel(of) if *of == position));
            assert!(asked, "a receive was cancelled unasked");
            return assert!(memory.holds(0, 0), "a cancelled receive's buffer was written");
        }
        let message = self.identify(pattern, status);
        let truncated = status.sent > memory.len();
        assert_eq!(status.error.is_some(), truncated, "{status:?} in {} bytes", memory.len());
        if !truncated || self.weft.limits().partial_truncation {
            assert_eq!(status.delivered, status.sent.min(memory.len()), "{status:?}");
            assert!(memory.holds(message, status.delivered), "wrong bytes with {status:?}");
        }
        match &mut self.history.0[position] {
            Event::Claim(_, claimed) => assert_eq!(*claimed, Some(message), "a claim was broken"),
            post => *post = Event::Post(pattern, Some(message)),
        }
    }

    fn identify(&self, pattern: Pattern, status: &Status) -> usize {
        let (from, to) = (status.source.0, self.comms[0].rank().0);
        let found = self.program.identify(from, to, pattern.comm, status.tag.0, status.sent);
        let message = found.unwrap_or_else(|| panic!("no one sent {status:?}"));
        assert!(pattern.fits(&self.program.messages[message]), "{pattern:?} took {status:?}");
        message
    }

    /// Every rank sends every rank an empty message, which follows all that it sent before.
    fn cross_fence(&mut self) -> Result<Option<RequestId>> {
        if self.fence.is_none() {
            self.history.0.push(Event::EnterFence);
        }
        let comm = &self.comms[COMMUNICATORS];
        let nothing = raw::Buffer::bytes(std::ptr::null_mut(), 0);
        let greet = |peer| {
            // SAFETY: no memory is lent.
            unsafe {
                [
                    raw::irecv(comm, nothing, peer, Tag(0)),
                    raw::isend(comm, nothing, peer, Tag(0), Mode::Standard),
                ]
            }
        };
        let mut markers = match self.fence.take() {
            Some(markers) => markers,
            None => (0..comm.size()).map(Rank).flat_map(greet).collect::<Result<_>>()?,
        };
        while let Some(&marker) = markers.last() {
            let Some(status) = raw::test(&self.weft, marker)? else {
                self.fence = Some(markers);
                return Ok(Some(marker));
            };
            status.error.map_or(Ok(()), Err)?;
            markers.pop();
        }
        self.history.0.push(Event::LeaveFence);
        self.phase += 1;
        Ok(None)
    }

    /// Nothing more will arrive, so the receives and the messages that are left must be unmatched.
    fn wind_up(&mut self) -> Result<()> {
        let is_receive = |request: &Request| matches!(request.role, Role::Receive(_));
        let receives: Vec<usize> =
            self.requests.iter().filter(|(_, r)| is_receive(r)).map(|(&key, _)| key).collect();
        receives.into_iter().try_for_each(|key| self.cancel(key))?;
        for comm in 0..COMMUNICATORS {
            while self.claim(Pattern { comm, ..Pattern::default() })? {}
        }
        self.next += 1;
        Ok(())
    }
}

fn envelope(pattern: Pattern) -> (Rank, Tag) {
    (pattern.source.map_or(Rank::ANY, Rank), pattern.tag.map_or(Tag::ANY, Tag))
}
