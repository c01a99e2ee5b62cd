//! Requests as futures: on any executor, asleep when idle, and safe to drop or forget.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::Duration,
};
use weft_pml::{ErrorKind, Mode, Rank, Tag};
use weft_tests::{Flag, Job, scaled, traffic::*};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The least of executors: it polls again only when it is woken.
fn block_on<F: Future>(future: F) -> F::Output {
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

fn poll_once(future: &mut (impl Future + Unpin)) -> bool {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

#[test]
fn tasks_on_several_executors_exchange_messages_of_every_size() {
    Job::new(2).run(|weft| {
        let (world, peer) = (&weft.world(), Rank(1 - weft.rank().0));
        let task = |tag| async move {
            for len in SIZES.into_iter().cycle().take(scaled(20).max(SIZES.len())) {
                let send = world.isend_in(Mode::Synchronous, contents(tag, len), peer, Tag(tag))?;
                let (bytes, status) = world.irecv(vec![0u8; len], peer, Tag(tag))?.await;
                assert!(status?.delivered == len && bytes == contents(tag, len));
                send.await.1?;
            }
            weft_pml::Result::<()>::Ok(())
        };
        thread::scope(|scope| {
            (0..3).for_each(|tag| _ = scope.spawn(move || block_on(task(tag)).unwrap()))
        });
    });
}

#[test]
fn an_idle_future_is_not_polled_and_wakes_the_task_that_polled_it_last() {
    Job::new(2).run(|weft| {
        let (world, waiting) = (weft.world(), Flag::new("waiting"));
        if world.rank() == Rank(0) {
            waiting.wait();
            thread::sleep(Duration::from_millis(50));
            return send(&world, 1, 0, SMALL);
        }
        let mut receive = world.irecv(vec![0u8; SMALL], Rank(0), Tag(0)).unwrap();
        assert!(!poll_once(&mut receive));
        waiting.raise();
        let mut polls = 0;
        let (bytes, status) = block_on(poll_fn(|context| {
            polls += 1;
            Pin::new(&mut receive).poll(context)
        }));
        assert!(status.is_ok() && bytes == contents(0, SMALL));
        assert!(polls <= 3, "it was polled {polls} times");
    });
}

#[test]
fn a_dropped_or_forgotten_send_still_arrives() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        for (len, forget) in SIZES.into_iter().flat_map(|len| [(len, false), (len, true)]) {
            if world.rank() == Rank(0) {
                let mut send =
                    world.isend_in(Mode::Synchronous, contents(0, len), Rank(1), Tag(0)).unwrap();
                assert!(!poll_once(&mut send));
                if forget {
                    std::mem::forget(send)
                } else {
                    drop(send)
                }
                // Were the buffer freed, this would take its place.
                let _other = std::hint::black_box(vec![0xffu8; len]);
                meet(&world);
                meet(&world);
            } else {
                meet(&world);
                expect(&world, 0, 0, len);
                meet(&world);
            }
        }
    });
}

#[test]
fn a_dropped_receive_gives_way_if_unmatched_and_discards_its_message_if_matched() {
    Job::new(2).run(|weft| {
        let world = weft.world();
        if world.rank() == Rank(0) {
            meet(&world);
            return (0..3).for_each(|extra| send(&world, 1, 0, LARGE + extra));
        }
        let mut unmatched = world.irecv(vec![0u8; LARGE], Rank::ANY, Tag(0)).unwrap();
        assert!(!poll_once(&mut unmatched));
        drop(unmatched);
        meet(&world);
        assert_eq!(world.probe(Rank(0), Tag(0)).unwrap().sent, LARGE);
        drop(world.irecv(vec![0u8; LARGE], Rank(0), Tag(0)).unwrap());
        drop(world.mprobe(Rank(0), Tag(0)).unwrap());
        expect(&world, 0, 0, LARGE + 2);
    });
}

#[test]
fn finalize_ends_a_future_that_still_waits() {
    Job::new(1).run(|weft| {
        let receive = weft.world().irecv(vec![0u8], Rank::ANY, Tag(0)).unwrap();
        let task = thread::spawn(|| block_on(receive).1);
        thread::sleep(Duration::from_millis(20));
        weft.finalize().unwrap();
        assert_eq!(task.join().unwrap().unwrap_err().kind(), ErrorKind::Finalized);
    });
}
