//! Runs the real `ring` and `piece_queue` under loom, which tries their interleavings and
//! reorderings. Only the memory beneath them is replaced.
#![allow(dead_code)]

#[path = "../src/piece_queue.rs"]
mod piece_queue;
#[path = "../src/ring.rs"]
mod ring;

mod segment {
    use crate::ring::LINE;
    use loom::cell::UnsafeCell;
    pub(crate) use loom::sync::atomic::{AtomicU64, fence};

    const COUNT: usize = 4;

    #[derive(Default)]
    pub(crate) struct Flags {
        pub(crate) consumer_sleeps: AtomicU64,
        pub(crate) producer_sleeps: AtomicU64,
    }

    #[derive(Default)]
    struct Memory {
        flags: Flags,
        consumed: AtomicU64,
        baton: (AtomicU64, UnsafeCell<u32>),
        /// Each line's first word and its rest, with one line past the end.
        lines: [(AtomicU64, UnsafeCell<u32>); COUNT + 1],
    }

    #[derive(Clone, Default)]
    pub(crate) struct Segment(std::rc::Rc<Memory>);

    impl Segment {
        pub(crate) fn capacity(&self) -> usize {
            COUNT * LINE
        }

        pub(crate) unsafe fn stamp(&self, offset: usize) -> &AtomicU64 {
            &self.line(offset).0
        }

        pub(crate) fn line(&self, offset: usize) -> &(AtomicU64, UnsafeCell<u32>) {
            &self.0.lines[offset / LINE]
        }

        pub(crate) fn baton(&self) -> &AtomicU64 {
            &self.0.baton.0
        }

        pub(crate) fn baton_rest(&self) -> &UnsafeCell<u32> {
            &self.0.baton.1
        }

        pub(crate) fn flags(&self) -> &Flags {
            &self.0.flags
        }

        pub(crate) fn consumed(&self) -> &AtomicU64 {
            &self.0.consumed
        }
    }
}

use loom::{cell::UnsafeCell, thread};
use piece_queue::{End, PieceQueue};
use ring::{Consumer, LINE, Producer};
use segment::{AtomicU64, Segment};
use std::{rc::Rc, sync::atomic::Ordering::Relaxed};

/// Payload that equals a stamp of the second lap.
const FALSE_STAMP: u64 = 99 << 32 | 5;

fn pair() -> (Producer, Consumer) {
    let segment = Segment::default();
    (Producer::new(segment.clone()), Consumer::new(segment))
}

/// Writes an entry if there is room, and returns whether the consumer must be woken.
fn push(producer: &mut Producer, label: u32, count: usize) -> Option<bool> {
    if !producer.has_room(count * LINE) {
        producer.refresh();
    }
    if !producer.has_room(count * LINE) {
        return None;
    }
    for index in 0..count {
        let (first, rest) = producer.segment().line(producer.offset() + index * LINE);
        if index > 0 {
            first.store(FALSE_STAMP, Relaxed);
        }
        // SAFETY: loom fails the test if this races.
        rest.with_mut(|rest| unsafe { *rest = label });
    }
    Some(producer.publish(count * LINE, label))
}

/// Checks the next entry if there is one, and returns whether the producer must be woken.
fn pop(consumer: &mut Consumer, label: u32, count: usize) -> Option<bool> {
    let (offset, found) = consumer.peek()?;
    assert_eq!(found, label);
    for index in 0..count {
        let (first, rest) = consumer.segment().line(offset + index * LINE);
        assert!(index == 0 || first.load(Relaxed) == FALSE_STAMP, "a payload was overwritten");
        // SAFETY: loom fails the test if this races.
        assert_eq!(rest.with(|rest| unsafe { *rest }), label);
    }
    consumer.advance(count * LINE);
    Some(consumer.release(false))
}

/// Passes entries of these numbers of lines. Each side goes as far as it can while the other
/// runs, and the rest is passed afterwards.
fn passes(counts: &'static [usize]) {
    loom::model(move || {
        let (mut producer, mut consumer) = pair();
        let produce = move |producer: &mut Producer, from| {
            let stuck = |&it: &usize| push(producer, it as u32, counts[it]).is_none();
            (from..counts.len()).find(stuck).unwrap_or(counts.len())
        };
        let consume = |consumer: &mut Consumer, from| {
            let stuck = |&it: &usize| pop(consumer, it as u32, counts[it]).is_none();
            (from..counts.len()).find(stuck).unwrap_or(counts.len())
        };
        // One entry first, so that the consumer has something to do whoever runs first.
        push(&mut producer, 0, counts[0]).unwrap();
        let other = thread::spawn(move || (produce(&mut producer, 1), producer));
        let mut read = consume(&mut consumer, 0);
        thread::yield_now();
        read = consume(&mut consumer, read);
        let (mut written, mut producer) = other.join().unwrap();
        for _ in counts {
            read = consume(&mut consumer, read);
            written = produce(&mut producer, written);
        }
        assert_eq!((read, consumer.peek()), (counts.len(), None));
    });
}

/// One side of a pair, which sends and receives entries numbered from 0.
struct Side {
    producer: Producer,
    consumer: Consumer,
    sent: u32,
    received: u32,
}

impl Side {
    fn send(&mut self, may_pass: bool) {
        let label = self.sent;
        if may_pass && self.producer.holds_baton() {
            // SAFETY: loom fails the test if this races.
            self.producer.baton().baton_rest().with_mut(|rest| unsafe { *rest = label });
            let _ = self.producer.pass_baton(label);
        } else {
            push(&mut self.producer, label, 1).unwrap();
        }
        self.sent += 1;
    }

    /// It looks at the ring first, which is the order that could let an entry overtake.
    fn receive_what_came(&mut self) {
        loop {
            if pop(&mut self.consumer, self.received, 1).is_none() {
                let Some(label) = self.consumer.peek_baton() else { return };
                // SAFETY: loom fails the test if this races.
                let rest = self.consumer.baton().baton_rest().with(|rest| unsafe { *rest });
                assert_eq!((label, rest), (self.received, self.received));
                self.consumer.take_baton();
                self.producer.hold_baton();
            }
            self.received += 1;
        }
    }
}

#[test]
fn the_baton_keeps_its_place_among_the_entries_in_both_directions() {
    loom::model(|| {
        let ((to_guest, from_host), (to_host, from_guest)) = (pair(), pair());
        let side = |mut producer: Producer, mut consumer, hosts| {
            producer.join(&mut consumer, hosts);
            Side { producer, consumer, sent: 0, received: 0 }
        };
        let (mut host, mut guest) =
            (side(to_guest, from_guest, true), side(to_host, from_host, false));
        host.send(false);
        let other = thread::spawn(move || {
            host.send(true);
            host.send(true);
            host.receive_what_came();
            host.send(true);
            host
        });
        guest.receive_what_came();
        thread::yield_now();
        guest.receive_what_came();
        guest.send(true);
        let mut host = other.join().unwrap();
        host.receive_what_came();
        guest.receive_what_came();
        assert_eq!((host.received, guest.received), (1, 4));
        assert!(host.producer.holds_baton() != guest.producer.holds_baton());
    });
}

#[test]
fn entries_arrive_whole_and_in_order_across_a_lap() {
    passes(&[1, 1, 1, 1, 1]);
}

#[test]
fn old_payload_is_never_taken_for_a_stamp() {
    passes(&[2, 2, 1, 1]);
}

#[test]
fn an_entry_may_run_past_the_end() {
    passes(&[2, 1, 2, 1]);
}

#[test]
fn a_sleeping_consumer_is_woken_or_finds_the_entry_at_its_second_look() {
    loom::model(|| {
        let (mut producer, consumer) = pair();
        let other = thread::spawn(move || (push(&mut producer, 0, 1), producer));
        assert!(consumer.request_wakeup(), "a new flag calls for a short sleep");
        ring::before_last_look();
        consumer.peek();
        // The short sleep outlasts the producer's store.
        let (woken, mut producer) = other.join().unwrap();
        assert!(consumer.peek().is_some());
        // A flag that was missed is still up, and is not missed again.
        assert_ne!(woken, push(&mut producer, 1, 1));
    });
}

#[test]
fn a_sleeping_producer_is_woken_or_finds_room_at_its_second_look() {
    loom::model(|| {
        let (mut producer, mut consumer) = pair();
        push(&mut producer, 0, 2).and(push(&mut producer, 1, 1)).unwrap();
        assert!(!producer.has_room(LINE));
        let other = thread::spawn(move || (pop(&mut consumer, 0, 2), consumer));
        assert!(producer.request_wakeup());
        ring::before_last_look();
        producer.refresh();
        let (woken, mut consumer) = other.join().unwrap();
        assert!(push(&mut producer, 2, 1).is_some());
        assert_ne!(woken, pop(&mut consumer, 1, 1));
    });
}

#[test]
fn every_piece_is_copied_once_even_if_the_helper_fails() {
    let ends = [(End::Front, End::Back), (End::Back, End::Front)];
    for ((end, helpers_end), helper_copies) in
        ends.into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        loom::model(move || {
            let shared = Rc::new((AtomicU64::new(0), <[UnsafeCell<u32>; 3]>::default()));
            // SAFETY: loom fails the test if this races.
            let copy = |piece: &UnsafeCell<u32>| piece.with_mut(|copies| unsafe { *copies += 1 });
            let queue = PieceQueue::new(&shared.0, 1, end);
            queue.open(3);
            let theirs = shared.clone();
            let helper = thread::spawn(move || {
                let stale = PieceQueue::new(&theirs.0, 0, helpers_end);
                assert_eq!(stale.take_and_hold(), None);
                let queue = PieceQueue::new(&theirs.0, 1, helpers_end);
                if let Some(piece) = queue.take_and_hold() {
                    helper_copies.then(|| copy(&theirs.1[piece]));
                    queue.finish(helper_copies);
                }
            });
            while !queue.is_over() {
                queue.take().map_or_else(thread::yield_now, |piece| copy(&shared.1[piece]));
            }
            // SAFETY: as above.
            assert!(shared.1.iter().all(|piece| piece.with(|copies| unsafe { *copies }) == 1));
            helper.join().unwrap();
        });
    }
}
