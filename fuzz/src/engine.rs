//! A whole engine under forged frames.
//!
//! The input is a script. Ranks 0 and 1 send, receive and cancel over the simulated network, and
//! frames in rank 1's name are slipped to rank 0 between their steps.

use std::time::{Duration, Instant};
use weft_abi::{
    Header,
    raw::{FEATURE_GET, FEATURE_RELIABLE},
};
use weft_pml::{
    Mode, Rank, Tag,
    raw::{self, Buffer, RequestId},
    tools::set_clock,
};
use weft_tests::simulation::{Fabric, Simulation};

const MOST_STEPS: usize = 64;
const LENGTHS: [usize; 6] = [0, 8, 200, 1000, 3000, 5000];
const GUARD: [u8; 64] = [0xa5; 64];

/// Reads as zeroes past its end.
struct Script<'a>(&'a [u8]);

impl Script<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    /// Ids, envelopes and lengths that pass the first checks are short to write.
    fn word(&mut self) -> u64 {
        let form = u64::from(self.byte());
        match form % 8 {
            0..4 => (form >> 3 & 3) << 32 | form >> 5,
            4 => self.pick(&LENGTHS) as u64,
            5 => u16::from_le_bytes([self.byte(), self.byte()]).into(),
            6 => (u64::MAX >> self.byte() % 64).wrapping_sub(form >> 3),
            _ => u64::from_le_bytes([(); 8].map(|()| self.byte())),
        }
    }

    fn frame(&mut self) -> (Header, Vec<u8>) {
        let stamp = u64::from(self.byte()) | self.word() << 8 | self.word() << 36;
        let mut header = Header::default();
        let words = [stamp, self.word(), self.word()].map(u64::to_le_bytes);
        header.bytes.copy_from_slice(words.as_flattened());
        let mut payload: Vec<u8> =
            (0..self.byte() % 6).flat_map(|_| self.word().to_le_bytes()).collect();
        payload.resize(payload.len() + self.word() as usize % 1025, 0);
        (header, payload)
    }
}

struct Operation {
    rank: usize,
    id: RequestId,
    /// The buffer, between two guards.
    memory: Vec<u8>,
}

/// Nothing may panic, hang, or write outside a buffer.
pub fn forged_frames(data: &[u8]) {
    let script = &mut Script(data);
    let features = script.pick(&[FEATURE_RELIABLE, 0]) | script.pick(&[FEATURE_GET, 0]);
    let fabric = Fabric { rails: script.pick(&[1, 2]), features };
    // Declared first, so that the buffers outlive the engines.
    let mut operations: Vec<Operation> = Vec::new();
    let simulation =
        Simulation::start(script.byte().into(), 2, fabric, &["pml.unexpected_limit=8KiB"]);
    let turns = |ranks: &[usize]| {
        for &rank in ranks {
            simulation.ranks[rank].progress().expect("a peer cannot fail the process");
        }
    };
    let mut time = Instant::now();
    for _ in 0..MOST_STEPS {
        if script.0.is_empty() {
            break;
        }
        match script.byte() % 8 {
            0..3 => {
                let (header, payload) = script.frame();
                simulation.forge(1, 0, header, payload);
                turns(&[0; 4]);
            }
            3 | 4 => operations.extend(start(&simulation, script)),
            5 if !operations.is_empty() => {
                let Operation { rank, id, .. } =
                    operations[usize::from(script.byte()) % operations.len()];
                raw::cancel(&simulation.ranks[rank], id).expect("the request is live");
            }
            6 => (0..script.byte() % 32).for_each(|_| turns(&[0, 1])),
            _ => {
                time += Duration::from_millis(script.pick(&[1, 100, 3000]));
                set_clock(Some(time));
                turns(&[0; 4]);
            }
        }
    }
    turns(&[0; 16]);

    for Operation { rank, id, memory } in &operations {
        assert!(memory.starts_with(&GUARD) && memory.ends_with(&GUARD));
        let status = raw::peek(&simulation.ranks[*rank], *id).expect("the request is live");
        assert!(status.is_none_or(|status| status.delivered <= memory.len() - 2 * GUARD.len()));
    }
}

fn start(simulation: &Simulation, script: &mut Script<'_>) -> Option<Operation> {
    let (rank, len) = (script.pick(&[0, 1]), script.pick(&LENGTHS));
    let (world, peer) = (simulation.ranks[rank].world(), Rank(1 - rank as u32));
    let mut memory = [&GUARD[..], &vec![0; len], &GUARD].concat();
    let buffer = Buffer::bytes(memory[GUARD.len()..].as_mut_ptr(), len);
    let tag = Tag(script.pick(&[0, 1]));
    // SAFETY: the memory is freed after the engines.
    let id = unsafe {
        match script.byte() % 4 {
            0 => raw::isend(&world, buffer, peer, tag, Mode::Standard),
            1 => raw::isend(&world, buffer, peer, tag, Mode::Synchronous),
            2 => raw::irecv(&world, buffer, peer, tag),
            _ => raw::irecv(&world, buffer, Rank::ANY, Tag::ANY),
        }
    };
    Some(Operation { rank, id: id.ok()?, memory })
}
