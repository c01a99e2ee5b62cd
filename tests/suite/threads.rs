//! Any number of threads may send, receive and wait at once.

use std::{sync::Mutex, thread, time::Duration};
use weft_pml::{Mode, Rank, Tag, Weft, raw};
use weft_tests::{Flag, Job, scaled, traffic::*};

const THREADS: i32 = 8;

/// Ranks are not bound to a core, so that their threads really run at the same time.
fn threaded() -> Job {
    Job::new(2).option("--bind=none")
}

fn on_each_thread(work: impl Fn(i32) + Sync) {
    let work = &work;
    thread::scope(|scope| (0..THREADS).for_each(|thread| _ = scope.spawn(move || work(thread))));
}

fn stress(weft: &Weft) {
    let (world, peer) = (weft.world(), 1 - weft.rank().0);
    on_each_thread(|tag| {
        // The two threads of a tag make the same choices.
        let mut random = fastrand::Rng::with_seed(tag as u64);
        for _ in 0..scaled(600) {
            let len = if random.u32(..30) == 0 { 200_000 } else { random.usize(..6000) };
            let mode = if random.bool() { Mode::Standard } else { Mode::Synchronous };
            match random.u32(..4) {
                sender if sender == peer => expect(&world, peer, tag, len),
                0 | 1 => world.send_in(mode, &contents(tag, len), Rank(peer), Tag(tag)).unwrap(),
                choice => {
                    let idle = Operation::receive(&world, Rank::ANY, Tag(THREADS + tag), 0);
                    let send = Operation::send(&world, mode, peer, tag, len);
                    if choice == 2 {
                        assert_eq!(world.probe(Rank(peer), Tag(tag)).unwrap().sent, len);
                    }
                    assert_eq!(
                        Operation::receive(&world, Rank::ANY, Tag(tag), len).succeed().sent,
                        len
                    );
                    send.succeed();
                    idle.cancel();
                    idle.assert_cancelled();
                }
            }
        }
    });
}

#[test]
fn eight_threads_a_rank_pass_under_stress() {
    threaded().run(stress);
}

#[test]
fn eight_threads_a_rank_pass_when_every_wait_sleeps_beside_a_progress_thread() {
    threaded()
        .set("pml.spin=0ns")
        .set("pml.sleep_after=0ns")
        .set("pml.progress_thread=true")
        .run(stress);
}

#[test]
fn threads_that_compete_with_matched_probes_get_each_message_once() {
    threaded().run(|weft| {
        let (world, count) = (weft.world(), scaled(4000));
        if world.rank() == Rank(0) {
            (1..=count).for_each(|len| send(&world, 1, 0, len));
            return (0..THREADS).for_each(|_| send(&world, 1, 0, 0));
        }
        let lens = Mutex::new(Vec::new());
        on_each_thread(|_| {
            loop {
                let message = world.mprobe(Rank::ANY, Tag::ANY).unwrap();
                let mut bytes = vec![0u8; message.status().sent];
                message.recv(&mut bytes).unwrap();
                assert!(bytes == contents(0, bytes.len()));
                match bytes.len() {
                    0 => break,
                    len => lens.lock().unwrap().push(len),
                }
            }
        });
        let mut lens = lens.into_inner().unwrap();
        lens.sort_unstable();
        assert!(lens.into_iter().eq(1..=count));
    });
}

#[test]
fn sleeping_threads_are_woken_in_whatever_order_their_messages_come() {
    threaded().run(|weft| {
        let world = weft.world();
        if world.rank() == Rank(1) {
            return on_each_thread(|tag| {
                expect(&world, 0, tag, SMALL);
                send(&world, 0, tag, SMALL);
            });
        }
        for tag in [0, 7, 3, 1, 6, 2, 5, 4] {
            thread::sleep(Duration::from_millis(5));
            send(&world, 1, tag, SMALL);
            expect(&world, 1, tag, SMALL);
        }
    });
}

#[test]
fn a_second_thread_gets_in_while_the_first_sleeps_in_a_receive() {
    threaded().run(|weft| {
        let (world, me) = (weft.world(), weft.rank().0);
        thread::scope(|scope| {
            scope.spawn(|| {
                for (tag, to) in [(0, me), (1, 1 - me)] {
                    thread::sleep(Duration::from_millis(20));
                    send(&world, to, tag, LARGE);
                }
            });
            expect(&world, me, 0, LARGE);
            expect(&world, 1 - me, 1, LARGE);
        });
    });
}

#[test]
fn a_second_thread_sends_behind_the_tail_of_the_first_ones_burst() {
    threaded().run(|weft| {
        let world = weft.world();
        let burst = |tags: std::ops::Range<i32>| -> Vec<_> {
            tags.map(|tag| Operation::send(&world, Mode::Standard, 1, tag, SMALL)).collect()
        };
        meet(&world);
        if weft.rank() == Rank(0) {
            let first = burst(0..10);
            thread::scope(|scope| {
                scope.spawn(|| {
                    let second = burst(10..30);
                    send(&world, 1, 30, SMALL);
                    second.into_iter().for_each(|send| _ = send.succeed());
                    expect(&world, 1, 31, 0);
                });
            });
            first.into_iter().for_each(|send| _ = send.succeed());
        } else {
            for tag in 0..=30 {
                let status = Operation::receive(&world, Rank(0), Tag::ANY, SMALL).succeed();
                assert_eq!(status.tag, Tag(tag));
            }
            send(&world, 0, 31, 0);
        }
    });
}

#[test]
fn the_progress_thread_moves_a_large_message_while_the_program_computes() {
    threaded().set("pml.progress_thread=true").run(|weft| {
        let (world, len) = (weft.world(), scaled(16 << 20));
        for computing in [Rank(0), Rank(1)] {
            let done = Flag::new(computing);
            let operation = match world.rank() {
                Rank(0) => Operation::send(&world, Mode::Synchronous, 1, 0, len),
                _ => Operation::receive(&world, Rank(0), Tag(0), len),
            };
            if world.rank() == computing {
                done.wait();
            }
            operation.succeed();
            done.raise();
        }
    });
}

#[test]
fn two_threads_that_wait_for_one_request_both_wake() {
    threaded().run(|weft| {
        let world = weft.world();
        if world.rank() == Rank(1) {
            Flag::new("waiting").wait();
            send(&world, 0, 0, SMALL);
            Flag::new("woken").wait();
            return send(&world, 0, 1, SMALL);
        }
        let shared = Operation::receive(&world, Rank(1), Tag(0), SMALL);
        let settle = || thread::sleep(Duration::from_millis(50));
        thread::scope(|scope| {
            // This one drives progress throughout, so the others depend on being woken.
            scope.spawn(|| expect(&world, 1, 1, SMALL));
            settle();
            let waiters = [(); 2].map(|()| scope.spawn(|| raw::wait_for_any(weft, &[shared.id])));
            settle();
            Flag::new("waiting").raise();
            waiters.into_iter().for_each(|waiter| waiter.join().unwrap().unwrap());
            Flag::new("woken").raise();
        });
        shared.succeed();
    });
}

#[test]
fn a_probe_wakes_while_another_thread_drives_progress() {
    threaded().run(|weft| {
        let world = weft.world();
        let settle = || thread::sleep(Duration::from_millis(50));
        for claims in [false, true] {
            let probing = Flag::new(claims);
            if world.rank() == Rank(1) {
                probing.wait();
                settle();
                send(&world, 0, 1, SMALL);
                expect(&world, 0, 2, 0);
                send(&world, 0, 3, 0);
                continue;
            }
            thread::scope(|scope| {
                scope.spawn(|| expect(&world, 1, 3, 0));
                settle();
                probing.raise();
                if claims {
                    world.mprobe(Rank(1), Tag(1)).unwrap().recv(&mut [0u8; SMALL]).unwrap();
                } else {
                    world.probe(Rank(1), Tag(1)).unwrap();
                    expect(&world, 1, 1, SMALL);
                }
                send(&world, 1, 2, 0);
            });
        }
    });
}

/// Makes these system calls fail in the calling thread, as a sandbox may.
fn forbid(calls: &[libc::c_long]) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ERRNO};
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &call in calls {
        steps.push(step(BPF_JMP | BPF_JEQ, 1, call as u32));
        steps.push(step(BPF_RET, 0, SECCOMP_RET_ERRNO | libc::EPERM as u32));
    }
    steps.push(step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the filter is valid for the call.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) }, 0);
}

#[test]
fn a_second_thread_gets_in_where_membarrier_is_forbidden() {
    Job::new(1).option("--bind=none").once().run(|weft| {
        let world = weft.world();
        thread::scope(|scope| {
            scope.spawn(|| {
                forbid(&[libc::SYS_membarrier]);
                let allowed = rustix::thread::sched_getaffinity(None).unwrap();
                (0..1000).for_each(|tag| send(&world, 0, tag, SMALL));
                assert!(rustix::thread::sched_getaffinity(None).unwrap() == allowed);
            });
            (0..1000).for_each(|tag| expect(&world, 0, tag, SMALL));
        });
    });
}

#[test]
fn a_thread_that_has_no_way_to_fence_the_first_never_gets_in() {
    let weft = Weft::init().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            forbid(&[libc::SYS_membarrier, libc::SYS_sched_setaffinity]);
            for _ in 0..2 {
                let call = std::panic::AssertUnwindSafe(|| weft.progress());
                std::panic::catch_unwind(call).expect_err("the call is refused");
            }
        });
    });
    weft.finalize().unwrap();
}
