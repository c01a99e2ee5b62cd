//! Multi-rank programs, and a sequential model of what they may observe.
//!
//! A [`Program`] is made from a seed or by hand. A [`Player`] runs one rank of it without ever
//! blocking, checks every byte and keeps a [`History`]. Then [`check`] looks for an order of
//! arrivals under which two naive lists would have done the same.

mod buffer;
mod generate;
mod model;
mod player;

pub use model::{Fate, History, check};
pub use player::Player;

use weft_pml::Mode;

/// How many communicators carry a program's messages. Its fences need one more.
const COMMUNICATORS: usize = 2;

/// What each rank does. It ends with a fence, after which ranks cancel the receives that are left
/// and take the messages that are left.
#[derive(Debug)]
pub struct Program {
    messages: Vec<Message>,
    steps: Vec<Vec<Step>>,
    fences: u32,
}

/// A message. No two of a program agree in ranks, communicator, tag and length, so a status
/// tells which one it describes.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Message {
    pub from: u32,
    pub to: u32,
    pub comm: usize,
    pub tag: i32,
    pub len: usize,
    pub mode: Mode,
    pub style: Style,
    /// The fences before it. [`Program::send`] sets this.
    pub phase: u32,
}

/// How a request is made.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// Its data is every other byte of its buffer.
    pub strided: bool,
    /// It is a round of a persistent request.
    pub persistent: bool,
}

/// What a receive or a probe asks for. `None` is a wildcard.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Pattern {
    pub comm: usize,
    pub source: Option<u32>,
    pub tag: Option<i32>,
}

impl Pattern {
    fn fits(&self, message: &Message) -> bool {
        self.comm == message.comm
            && self.source.is_none_or(|source| source == message.from)
            && self.tag.is_none_or(|tag| tag == message.tag)
    }
}

/// One call of one rank.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Starts the send of the program's message of this index.
    Send(usize),
    /// Posts a receive with this capacity.
    Receive(Pattern, usize, Style),
    /// Probes once.
    Probe(Pattern),
    /// Makes one matched probe, and receives what it finds.
    Claim(Pattern),
    /// Cancels the request that this rank's step of this index made, unless it is gone.
    Cancel(usize),
    /// Tests it.
    Test(usize),
    /// Drives progress once.
    Progress,
    /// Waits until all that any rank did before its own fence has reached this one.
    Fence,
}

impl Program {
    /// A program in which nothing happens yet.
    pub fn new(ranks: u32) -> Self {
        Self { messages: Vec::new(), steps: vec![Vec::new(); ranks as usize], fences: 0 }
    }

    /// The number of ranks.
    pub fn ranks(&self) -> u32 {
        self.steps.len() as u32
    }

    /// Appends a step to a rank's, and returns its index.
    pub fn push(&mut self, rank: u32, step: Step) -> usize {
        let steps = &mut self.steps[rank as usize];
        steps.push(step);
        steps.len() - 1
    }

    /// Appends the send of `message`, made longer if it has a twin. Returns the step's index.
    pub fn send(&mut self, mut message: Message) -> usize {
        while self
            .identify(message.from, message.to, message.comm, message.tag, message.len)
            .is_some()
        {
            message.len += 1;
        }
        self.messages.push(Message { phase: self.fences, ..message });
        self.push(message.from, Step::Send(self.messages.len() - 1))
    }

    /// Appends a fence to every rank.
    pub fn fence(&mut self) {
        self.fences += 1;
        self.steps.iter_mut().for_each(|steps| steps.push(Step::Fence));
    }

    /// The size of attached buffer that no rank can exhaust.
    fn buffered_bytes(&self) -> usize {
        let buffered = self.messages.iter().filter(|message| message.mode == Mode::Buffered);
        buffered.map(|message| message.len).sum()
    }

    fn identify(&self, from: u32, to: u32, comm: usize, tag: i32, len: usize) -> Option<usize> {
        let wanted = (from, to, comm, tag, len);
        self.messages.iter().position(|m| (m.from, m.to, m.comm, m.tag, m.len) == wanted)
    }
}
