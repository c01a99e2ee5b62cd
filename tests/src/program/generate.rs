//! Random programs. Few tags and few ranks make requests compete.

use super::{COMMUNICATORS, Message, Pattern, Program, Step, Style};
use fastrand::Rng;
use weft_pml::Mode;

const SHARED_TAGS: i32 = 3;

struct Generator<'a> {
    random: Rng,
    program: Program,
    thresholds: &'a [usize],
    /// For each rank, the steps whose requests it may cancel or test.
    requests: Vec<Vec<usize>>,
    /// Ready sends whose receives will be posted by the next fence.
    promised: Vec<Message>,
    next_private_tag: i32,
}

impl Program {
    /// The program that `seed` stands for. Its sizes gather around `thresholds`.
    pub fn random(seed: u64, ranks: u32, thresholds: &[usize]) -> Self {
        let mut generator = Generator {
            random: Rng::with_seed(seed),
            program: Self::new(ranks),
            thresholds,
            requests: vec![Vec::new(); ranks as usize],
            promised: Vec::new(),
            next_private_tag: SHARED_TAGS,
        };
        for _ in 0..generator.random.u32(1..6) {
            // Some phases fill the unexpected queue, and others the posted one.
            let sends_in_ten = generator.random.u32(1..10);
            for _ in 0..generator.random.u32(..20 * ranks) {
                generator.add_step(sends_in_ten);
            }
            generator.add_fence();
        }
        generator.program.fence();
        generator.program
    }
}

impl Generator<'_> {
    fn add_step(&mut self, sends_in_ten: u32) {
        let rank = self.rank();
        let step = match self.random.u32(..20) {
            0..12 => return self.add_request(rank, sends_in_ten),
            12 => return self.promise_ready_send(),
            13 => Step::Probe(self.pattern()),
            14 => Step::Claim(self.pattern()),
            15 | 16 => self.recent_request(rank).map_or(Step::Progress, Step::Cancel),
            17 | 18 => self.recent_request(rank).map_or(Step::Progress, Step::Test),
            _ => Step::Progress,
        };
        self.program.push(rank, step);
    }

    fn add_request(&mut self, rank: u32, sends_in_ten: u32) {
        let index = if self.random.u32(..10) < sends_in_ten {
            let message = Message { from: rank, ..self.message() };
            self.program.send(message)
        } else {
            let receive = Step::Receive(self.pattern(), self.capacity(), self.style());
            self.program.push(rank, receive)
        };
        self.requests[rank as usize].push(index);
    }

    fn promise_ready_send(&mut self) {
        let message = Message { mode: Mode::Ready, tag: self.next_private_tag, ..self.message() };
        self.next_private_tag += 1;
        let Message { comm, from, tag, .. } = message;
        let pattern = Pattern { comm, source: Some(from), tag: Some(tag) };
        self.program.push(message.to, Step::Receive(pattern, message.len, Style::default()));
        self.promised.push(message);
    }

    fn add_fence(&mut self) {
        self.program.fence();
        for message in std::mem::take(&mut self.promised) {
            let index = self.program.send(message);
            self.requests[message.from as usize].push(index);
        }
    }

    fn recent_request(&mut self, rank: u32) -> Option<usize> {
        let requests = &self.requests[rank as usize];
        let reach = if self.random.bool() { 2 } else { requests.len() };
        self.random.choice(&requests[requests.len().saturating_sub(reach)..]).copied()
    }

    fn message(&mut self) -> Message {
        const MODES: [Mode; 4] =
            [Mode::Standard, Mode::Standard, Mode::Synchronous, Mode::Buffered];
        Message {
            from: self.rank(),
            to: self.rank(),
            comm: self.comm(),
            tag: self.random.i32(0..SHARED_TAGS),
            len: self.size(),
            mode: MODES[self.random.usize(..MODES.len())],
            style: self.style(),
            phase: 0,
        }
    }

    fn pattern(&mut self) -> Pattern {
        let (source, tag) = (self.rank(), self.random.i32(0..SHARED_TAGS));
        let source = (self.random.u32(..3) > 0).then_some(source);
        Pattern { comm: self.comm(), source, tag: (self.random.u32(..3) > 0).then_some(tag) }
    }

    fn rank(&mut self) -> u32 {
        self.random.u32(..self.program.ranks())
    }

    fn comm(&mut self) -> usize {
        if self.random.bool() { 0 } else { self.random.usize(..COMMUNICATORS) }
    }

    fn style(&mut self) -> Style {
        Style { strided: self.random.u32(..6) == 0, persistent: self.random.u32(..6) == 0 }
    }

    fn size(&mut self) -> usize {
        let threshold = self.thresholds[self.random.usize(..self.thresholds.len())];
        match self.random.u32(..6) {
            0 | 1 => self.random.usize(..48),
            2 => (threshold + self.random.usize(..3)).saturating_sub(1),
            // A header's fields may take some of a frame.
            3 => threshold.saturating_sub(self.random.usize(..40)),
            _ => self.random.usize(..=3 * threshold),
        }
    }

    fn capacity(&mut self) -> usize {
        let roomy = 3 * self.thresholds.iter().max().expect("there are thresholds");
        if self.random.u32(..3) == 0 { self.size() } else { roomy }
    }
}
