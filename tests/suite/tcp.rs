//! The tcp transport on loopback: its sockets, strangers, and running out of descriptors.

use rustix::{
    net::{self, sockopt},
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use std::{
    fs::{self, File},
    io::{Read, Write},
    net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream},
    os::fd::{BorrowedFd, RawFd},
    time::{Duration, Instant},
};
use weft_pml::{Comm, Rank, Tag, Weft};
use weft_tests::{Job, assert_payload, payload, skip, traffic::meet};

/// These tests handle the transport's sockets, so no other thread may.
fn job(ranks: u32) -> Job {
    Job::new(ranks).only(&["tcp"]).unattended()
}

/// This process's own IP sockets that listen, or those that do not.
fn sockets(listening: bool) -> Vec<(BorrowedFd<'static>, SocketAddr)> {
    let entries = fs::read_dir("/proc/self/fd").unwrap();
    let numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let socket = |number: RawFd| {
        // SAFETY: only this thread closes descriptors, and callers use them before it does.
        let fd = unsafe { BorrowedFd::borrow_raw(number) };
        let address = net::getsockname(fd).ok()?.try_into().ok()?;
        (sockopt::socket_acceptconn(fd).ok()? == listening).then_some((fd, address))
    };
    numbers.filter_map(socket).collect()
}

fn own_listener() -> SocketAddr {
    let [(_, address)] = sockets(true)[..] else { panic!("a rank has one listener") };
    address
}

/// Swaps a checked message with `peer`.
pub(crate) fn swap(world: &Comm, peer: u32, seed: u64, len: usize) {
    let sent = payload(seed + u64::from(world.rank().0), len);
    let sending = world.isend(sent, Rank(peer), Tag(0)).unwrap();
    let mut received = vec![0u8; len];
    assert_eq!(world.recv(&mut received, Rank(peer), Tag(0)).unwrap().delivered, len);
    assert_payload(seed + u64::from(peer), &received);
    sending.wait().1.unwrap();
}

#[track_caller]
fn progress_until(weft: &Weft, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        weft.progress().unwrap();
        std::thread::sleep(Duration::from_micros(200));
    }
}

#[test]
fn a_job_on_one_host_listens_on_loopback_only() {
    job(2).set("transport.tcp.interfaces=eth*,10.0.0.0/8").run(|_| {
        assert!(own_listener().ip().is_loopback());
        assert!(sockets(false).is_empty(), "nothing connects before its first use");
    });
}

#[test]
fn ipv6_carries_messages() {
    if TcpListener::bind("[::1]:0").is_err() {
        return skip("this machine has no IPv6 loopback");
    }
    job(2).set("transport.tcp.interfaces=::1").run(|weft| {
        let world = weft.world();
        swap(&world, 1 - world.rank().0, 1, 3 << 20);
        assert_eq!(sockets(false)[0].1.ip(), "::1".parse::<IpAddr>().unwrap());
        swap(&world, 1 - world.rank().0, 2, 0);
    });
}

#[test]
fn connects_that_cross_end_in_one_socket_per_peer() {
    for outcome in job(8).run(|weft| {
        let world = weft.world();
        let peers = || (0..8).map(Rank).filter(|&peer| peer != world.rank());
        let send = |peer| world.isend(vec![world.rank().0], peer, Tag(1)).unwrap();
        let sends: Vec<_> = peers().map(send).collect();
        for peer in peers() {
            let mut word = [0u32];
            world.recv(&mut word, peer, Tag(1)).unwrap();
            assert_eq!(word, [peer.0]);
        }
        sends.into_iter().for_each(|send| _ = send.wait().1.unwrap());
        progress_until(weft, || sockets(false).len() == 7);
    }) {
        assert!(outcome.stderr.is_empty(), "a crossing is no failure\n{outcome}");
    }
}

#[test]
fn a_connection_that_is_cut_is_made_again() {
    job(2).run(|weft| {
        let world = weft.world();
        let peer = 1 - world.rank().0;
        let link = || {
            progress_until(weft, || sockets(false).len() == 1);
            let (socket, local) = sockets(false)[0];
            (socket, (local, net::getpeername(socket).unwrap()))
        };
        swap(&world, peer, 0, 8);
        for cut in 0..8 {
            let (socket, ends) = link();
            meet(&world);
            if cut % 2 == world.rank().0 {
                net::shutdown(socket, net::Shutdown::Both).unwrap();
            }
            for len in [2 << 20, 100] {
                swap(&world, peer, cut.into(), len);
            }
            assert_ne!(link().1, ends, "the messages came over a new connection");
        }
    });
}

#[test]
fn strangers_neither_disturb_the_job_nor_hold_its_descriptors() {
    job(2).run(|weft| {
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
        let (world, listener) = (weft.world(), own_listener());
        let accepted = || {
            let ours = |&(fd, at): &(_, _)| at == listener && net::getpeername(fd).is_ok();
            sockets(false).into_iter().filter(ours).count()
        };
        let mut strangers = Vec::new();
        for number in 0..1000 {
            let mut stranger = TcpStream::connect(listener).unwrap();
            // Silent, cut short, or wrong.
            stranger.write_all(&payload(number, [0, 0, 10, 300][number as usize % 4])).unwrap();
            strangers.push(stranger);
            if number % 100 == 99 {
                (0..50).for_each(|_| weft.progress().unwrap());
                assert!(accepted() <= 18, "{} connections are held", accepted());
            }
            if number >= 500 && number % 100 == 0 {
                swap(&world, 1 - world.rank().0, number, 200_000);
            }
        }
        for stranger in &mut strangers {
            stranger.set_nonblocking(true).unwrap();
            let mut answer = Vec::new();
            progress_until(weft, || {
                !stranger
                    .read_to_end(&mut answer)
                    .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
            });
            assert!(answer.iter().all(|&byte| byte == 0), "a stranger is told nothing");
            let _ = stranger.shutdown(Shutdown::Both);
        }
        assert!(accepted() <= 1);
        swap(&world, 1 - world.rank().0, 0, 200_000);
    });
}

/// Opens files until the process may open no more.
fn use_up_descriptors() -> Vec<File> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..limit }).unwrap();
    std::iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

#[test]
fn running_out_of_descriptors_on_either_side_names_the_limit() {
    for short in [0, 1] {
        for outcome in job(3).set("pml.peer_timeout=1s").run(|weft| {
            let (world, rank) = (weft.world(), weft.rank().0);
            // Rank 2 connects to both first, and then keeps them in step.
            let meet = |seed| match rank {
                2 => [0, 1].into_iter().for_each(|peer| swap(&world, peer, seed, 8)),
                _ => swap(&world, 2, seed, 8),
            };
            meet(0);
            let _files = (rank == short).then(use_up_descriptors);
            meet(1);
            meet(2);
            if rank == 0 {
                let error = world.send_in(weft_pml::Mode::Synchronous, &[1u8], Rank(1), Tag(0));
                let error = error.unwrap_err().to_string();
                assert!(error.contains("ulimit -n") && error.contains("rank 1"), "{error}");
            }
            meet(3);
            assert_eq!(weft.finalize().is_err(), rank == 0);
        }) {
            assert!(!outcome.stderr.contains("inspect"), "no one has called it\n{outcome}");
        }
    }
}

#[test]
fn a_bad_parameter_is_named() {
    for (setting, named) in [
        ("transport.tcp.interfaces=10.0.0.0/40", "\"10.0.0.0/40\" is not"),
        ("transport.tcp.congestion=fastest", "refuses \"fastest\""),
    ] {
        for outcome in job(2).set(setting).run_failing(|_| {}) {
            outcome.assert_says(named);
        }
    }
}

#[test]
fn listeners_keep_to_the_port_range() {
    let range = job(3).set("transport.tcp.first_port=21000").set("transport.tcp.last_port=21999");
    range.run(|_| assert!((21000..22000).contains(&own_listener().port())));
}
