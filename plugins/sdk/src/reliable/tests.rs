//! Links on a simulated network.

use super::*;
use proptest::{
    prelude::RngExt,
    test_runner::{RngAlgorithm, TestRng},
};
use std::collections::BTreeMap;

const LIMITS: Limits = Limits { longest_payload: 5000, longest_pause: Duration::from_millis(250) };
const DELAY: Duration = Duration::from_micros(10);

/// The chances are in thousandths.
#[derive(Clone, Copy, Debug, Default)]
struct Weather {
    loss: u32,
    /// That a run of up to 30 losses begins.
    bursts: u32,
    duplication: u32,
    reordering: u32,
    corruption: u32,
}

struct End {
    link: Link,
    to_send: u64,
    pushed: u64,
    received: u64,
    burst_left: u32,
    /// When it next calls `transmit`.
    due: Option<Instant>,
}

/// Ends `2n` and `2n + 1` are joined. Those of even number may share a throttled link.
struct Network {
    random: TestRng,
    weather: Weather,
    now: Instant,
    ends: Vec<End>,
    pool: Pool,
    /// By time of arrival and serial number: the receiver, and the packet.
    flying: BTreeMap<(Instant, u64), (usize, Vec<u8>)>,
    transmissions: u64,
    repeats: u64,
    throttle: Option<Throttle>,
}

struct Throttle {
    per_byte: Duration,
    longest_queue: Duration,
    busy_until: Instant,
}

fn frame(number: u64) -> (Header, Vec<u8>) {
    let len = (number * 7919) % [20, 300, 20, 5001][number as usize % 4];
    let bytes = bytemuck::cast([number, len, !number]);
    (Header { bytes }, (0..len).map(|index| (index ^ number) as u8).collect())
}

impl Network {
    fn new(seed: u64, weather: Weather, frames: &[u64]) -> Self {
        let random =
            TestRng::from_seed(RngAlgorithm::ChaCha, &bytemuck::cast::<_, [u8; 32]>([seed; 4]));
        let (now, size) = (Instant::now(), [1472, 1232, 300][seed as usize % 3]);
        let ticket = |end: usize| Ticket::with_key(seed << 8 | end as u64, end as u32, size);
        let end = |(index, &to_send): (usize, &u64)| {
            let mut link = Link::new(ticket(index), ticket(index ^ 1), LIMITS, now);
            // In some runs the numbers wrap.
            let skipped = if seed % 4 == 1 { u32::MAX - 20 } else { 0 };
            link.sender.skip(skipped.into());
            link.receiver.skip(skipped);
            End { link, to_send, pushed: 0, received: 0, burst_left: 0, due: None }
        };
        let (ends, (pool, flying)) =
            (frames.iter().enumerate().map(end).collect(), Default::default());
        Self {
            random,
            weather,
            now,
            ends,
            pool,
            flying,
            transmissions: 0,
            repeats: 0,
            throttle: None,
        }
    }

    fn happens(&mut self, chance: u32) -> bool {
        self.random.random_range(0..1000) < chance
    }

    fn carry(&mut self, from: usize, mut packet: Vec<u8>) {
        let mut start = self.now;
        if let Some(throttle) = self.throttle.as_mut().filter(|_| from.is_multiple_of(2)) {
            if throttle.busy_until > self.now + throttle.longest_queue {
                return;
            }
            start = throttle.busy_until.max(self.now) + throttle.per_byte * packet.len() as u32;
            throttle.busy_until = start;
        }
        if self.happens(self.weather.bursts) {
            self.ends[from].burst_left = self.random.random_range(1..=30);
        }
        let is_in_burst = self.ends[from].burst_left > 0;
        self.ends[from].burst_left -= u32::from(is_in_burst);
        if is_in_burst || self.happens(self.weather.loss) {
            return;
        }
        if self.happens(self.weather.corruption) {
            let place = self.random.random_range(0..packet.len());
            match self.happens(800) {
                true => packet[place] ^= 1 << self.random.random_range(0..8),
                false => packet.truncate(place),
            }
        }
        for _ in 0..=u32::from(self.happens(self.weather.duplication)) {
            let most = if self.happens(self.weather.reordering) { 300 } else { 1 };
            let arrival = start + DELAY * self.random.random_range(1..=most);
            self.transmissions += 1;
            self.flying.insert((arrival, self.transmissions), (from ^ 1, packet.clone()));
        }
    }

    fn serve(&mut self, index: usize) {
        let (end, mut packets) = (&mut self.ends[index], Vec::new());
        while end.pushed < end.to_send && end.link.has_room(false) {
            let (header, payload) = frame(end.pushed);
            end.link.push(&mut self.pool, &header, &payload);
            end.pushed += 1;
        }
        let mut emit = |packet: &[u8], occasion| {
            self.repeats += u64::from(occasion == Occasion::Repeat);
            packets.push(packet.to_vec());
        };
        if end.pushed % 2 == 0 {
            end.link.transmit_early(&mut emit);
        }
        end.link.transmit(&mut self.pool, self.now, emit);
        end.due = end.link.deadline();
        packets.into_iter().for_each(|packet| self.carry(index, packet));
    }

    /// Runs until nothing is left to do, and gives the time at which the last frame came.
    fn run(&mut self) -> Duration {
        let (start, mut last_frame) = (self.now, self.now);
        (0..self.ends.len()).for_each(|index| self.serve(index));
        loop {
            let timers =
                self.ends.iter().zip(0..).filter_map(|(end, index)| Some((end.due?, index)));
            let (timer, arrival) = (timers.min(), self.flying.keys().next().map(|key| key.0));
            let index = match timer.filter(|&(due, _)| arrival.is_none_or(|arrival| due < arrival))
            {
                Some((due, index)) => {
                    self.now = self.now.max(due);
                    index
                }
                None => {
                    let Some(((now, _), (index, packet))) = self.flying.pop_first() else { break };
                    let End { link, received, due, .. } = &mut self.ends[index];
                    let check = |header: &Header, payload: &[u8]| {
                        let (expected, bytes) = frame(*received);
                        assert!(
                            header.bytes == expected.bytes && payload == bytes,
                            "frame {received}"
                        );
                        (*received, last_frame) = (*received + 1, now);
                    };
                    self.now = now;
                    if link.receive(&mut self.pool, &packet, check).unwrap() == Arrival::Routine {
                        *due = due.iter().copied().chain([now + 40 * DELAY]).min();
                        continue;
                    }
                    index
                }
            };
            self.serve(index);
            assert!(self.now - start < Duration::from_secs(600), "it does not end");
        }
        for (index, end) in self.ends.iter().enumerate() {
            assert_eq!(end.received, self.ends[index ^ 1].to_send);
        }
        last_frame - start
    }
}

#[test]
fn nothing_is_lost_repeated_or_reordered_in_any_weather() {
    let fine = Weather::default();
    let kinds = [
        Weather { loss: 10, ..fine },
        Weather { loss: 100, ..fine },
        Weather { bursts: 10, ..fine },
        Weather { duplication: 100, ..fine },
        Weather { reordering: 100, ..fine },
        Weather { corruption: 100, ..fine },
        Weather { loss: 100, bursts: 5, duplication: 100, reordering: 100, corruption: 100 },
    ];
    let mut repeats = [0; 7];
    for seed in 0..10_000 {
        let kind = seed as usize % kinds.len();
        // Some runs outlast the window.
        let frames = [if seed % 50 == 0 { 2000 } else { seed % 90 }, seed % 5 * 10];
        let mut network = Network::new(seed, kinds[kind], &frames);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| network.run()));
        assert!(outcome.is_ok(), "seed {seed}, {:?}", kinds[kind]);
        repeats[kind] += network.repeats;
    }
    // Only duplication needs no repeat.
    assert_eq!(repeats.map(|count| count > 0), [true, true, true, false, true, true, true]);
}

#[test]
fn a_loss_costs_about_one_repeat() {
    let mut network = Network::new(0, Weather { loss: 10, ..Weather::default() }, &[50_000, 0]);
    network.run();
    let bytes: usize = (0..50_000).map(|number| frame(number).1.len() + 28).sum();
    let expected = bytes as u64 / 1443 / 100;
    assert!((expected / 2..expected * 2).contains(&network.repeats), "{}", network.repeats);
}

#[test]
fn sixteen_senders_fill_a_throttled_link_without_flooding_it() {
    for queued_packets in [16, 64, 1000] {
        let mut network = Network::new(0, Weather::default(), &[3000, 0].repeat(16));
        let per_byte = Duration::from_nanos(8);
        let (longest_queue, busy_until) = (per_byte * 1472 * queued_packets, network.now);
        network.throttle = Some(Throttle { per_byte, longest_queue, busy_until });
        let bytes: usize = (0..3000).map(|number| 16 * frame(number).1.len()).sum();
        let (took, least) = (network.run(), per_byte * bytes as u32);
        assert!(took < least * 10 / 8, "{took:?} against {least:?}, queue {queued_packets}");
        assert!(network.repeats < bytes as u64 / 1443 / 3, "{} repeats", network.repeats);
    }
}

#[test]
fn a_quiet_peer_is_asked_ever_less_often() {
    let mut network = Network::new(0, Weather::default(), &[10, 0]);
    network.run();
    let (link, mut now, mut sent) = (&mut network.ends[0].link, network.now, 0);
    link.push(&mut network.pool, &frame(0).0, &[0; 5000]);
    while now < network.now + Duration::from_secs(1) {
        link.transmit(&mut network.pool, now, |_, _| sent += 1);
        now = link.deadline().unwrap();
    }
    assert!((4 + 8..4 + 14).contains(&sent), "{sent}");
    assert_eq!(link.waiting_since(), Some(network.now));
}

#[test]
fn a_packet_of_another_link_changes_nothing() {
    let (mut ours, mut other) =
        [0, 3].map(|seed| Network::new(seed, Weather::default(), &[5, 0])).into();
    Network::serve(&mut other, 0);
    for (_, packet) in other.flying.values() {
        let Network { ends, pool, .. } = &mut ours;
        let arrival = ends[1].link.receive(pool, packet, |_, _| panic!("it was delivered"));
        assert_eq!(arrival, Ok(Arrival::Rejected));
    }
    ours.run();
}

#[test]
fn a_frame_over_the_limit_ends_the_link() {
    let mut network = Network::new(0, Weather::default(), &[0, 0]);
    network.ends[0].link.push(&mut network.pool, &frame(0).0, &[0; 5001]);
    network.serve(0);
    let Network { ends, pool, flying, .. } = &mut network;
    let (_, packet) = flying.values().next().unwrap();
    assert_eq!(ends[1].link.receive(pool, packet, |_, _| {}), Err("a frame is too long"));
}
