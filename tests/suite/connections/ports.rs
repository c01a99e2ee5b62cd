//! Who gets through a port, and what the others are told.

use super::*;
use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    thread,
    time::Duration,
};
use weft_pml::{Port, Tag};

const PATIENT: Duration = Comm::CONNECT_TIMEOUT;
const OWN_NETWORK: [&str; 6] =
    ["unshare", "-rn", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"];
/// A TCP port that is free there.
const NUMBER: u16 = 4000;

fn tell(comm: &Comm, to: u32, text: &str) {
    comm.send(text.as_bytes(), Rank(to), Tag(0)).unwrap();
}

fn hear(comm: &Comm, from: u32) -> String {
    let mut bytes = vec![0; 255];
    let status = comm.recv(&mut bytes, Rank(from), Tag(0)).unwrap();
    String::from_utf8(bytes[..status.delivered].into()).unwrap()
}

#[test]
fn jobs_that_have_parted_meet_again_by_a_published_name() {
    let names = (!Job::is_rank()).then(weft_tests::scratch_dir);
    let job = names.iter().fold(job(2), |job, names| job.env("_WEFT_NAMES_DIR", names.path()));
    run_on_both(&job, [2, 2], |comm, is_child| {
        let (weft, root) = (comm.weft().clone(), Rank(1));
        let service = format!("ocean-{}", comm.context().0);
        let port = (is_child && weft.rank() == root).then(|| Port::open(&weft).unwrap());
        port.iter().for_each(|port| weft.publish(&service, port.name()).unwrap());
        comm.disconnect().unwrap();
        let name = weft.look_up(&service).unwrap();
        for _ in 0..3 {
            let met = match is_child {
                true => weft.world().accept(port.as_ref(), root),
                false => weft.world().connect_to_port(&name, ROOT, PATIENT),
            };
            converse(met.as_ref().unwrap(), &[SMALL, LARGE]);
            met.unwrap().disconnect().unwrap();
        }
        port.iter().for_each(|port| weft.unpublish(&service, port.name()).unwrap());
    });
}

#[test]
fn groups_of_one_job_connect_and_wait_their_turn() {
    Job::new(4).run(|weft| {
        let (world, alone) = (weft.world(), weft.self_comm());
        if world.rank() != ROOT {
            let met = alone.connect_to_port(&hear(&world, 0), ROOT, PATIENT).unwrap();
            assert_eq!(met.remote_group().world_rank(ROOT), Some(0));
            converse(&met, &[SMALL]);
            return met.disconnect().unwrap();
        }
        let port = Port::open(weft).unwrap();
        (1..4).for_each(|caller| tell(&world, caller, port.name()));
        let mut callers = [(); 3].map(|()| {
            let met = alone.accept(Some(&port), ROOT).unwrap();
            converse(&met, &[SMALL]);
            let caller = met.remote_group().world_rank(ROOT).unwrap();
            met.disconnect().map(|()| caller).unwrap()
        });
        callers.sort();
        assert_eq!(callers, [1, 2, 3]);
    });
}

#[test]
fn a_bad_name_a_closed_port_or_a_late_accept_is_an_error_of_every_caller() {
    job(2).once().run(|weft| {
        let world = weft.world();
        let refused = |name: &str, timeout, cause| {
            assert_refused(world.connect_to_port(name, ROOT, timeout), ErrorKind::Port, cause);
        };
        let port = Port::open(weft).unwrap();
        refused("tag#0$port#1$", PATIENT, "this Weft has not made it");
        refused(&port.name()[..20], PATIENT, "cut short");
        refused(port.name(), Duration::from_millis(50), "has not accepted within 50ms");
        port.close();
        refused(port.name(), PATIENT, "closed");
        assert_refused(world.accept(Some(&port), ROOT), ErrorKind::Port, "closed");
        assert_all_take_part(&world);
    });
}

#[test]
fn closing_a_port_ends_the_accept_that_waits() {
    job(1).once().run(|weft| {
        let port = Port::open(weft).unwrap();
        thread::scope(|scope| {
            let accepting = scope.spawn(|| weft.world().accept(Some(&port), ROOT));
            thread::sleep(Duration::from_millis(20));
            port.close();
            assert_refused(accepting.join().unwrap(), ErrorKind::Port, "closed");
        });
    });
}

#[test]
fn only_the_holder_of_the_name_gets_through_however_many_others_knock() {
    let job = job(2).once().within(&OWN_NETWORK).env("WEFT_LOG", "trace");
    for outcome in job.run(|weft| {
        let (world, alone) = (weft.world(), weft.self_comm());
        if world.rank() == ROOT {
            let port = Port::open_at(weft, Some(Ipv4Addr::LOCALHOST.into()), NUMBER).unwrap();
            println!("secret {}", &port.name()[8..40]);
            tell(&world, 1, port.name());
            return converse(&alone.accept(Some(&port), ROOT).unwrap(), &[SMALL]);
        }
        let name = hear(&world, 0);
        let knock = || TcpStream::connect((Ipv4Addr::LOCALHOST, NUMBER)).unwrap();
        let _silent: Vec<_> = (0..200).map(|_| knock()).collect();
        let mut talker = knock();
        talker.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        assert_eq!(talker.read(&mut [0]).unwrap_or(0), 0);
        let guess = format!(
            "{}{}{}",
            &name[..10],
            if &name[10..11] == "A" { 'B' } else { 'A' },
            &name[11..]
        );
        assert_refused(alone.connect_to_port(&guess, ROOT, PATIENT), ErrorKind::Port, ":4000: ");
        converse(&alone.connect_to_port(&name, ROOT, PATIENT).unwrap(), &[SMALL]);
    }) {
        let secret = outcome.stdout.lines().find_map(|line| line.strip_prefix("secret ")).unwrap();
        assert!(!outcome.stderr.contains(secret));
    }
}

#[test]
fn a_job_on_loopback_opens_no_port_beyond_it() {
    job(1).once().when(|setup| setup.cluster.is_none()).run(|weft| {
        let opened = Port::open_at(weft, Some(Ipv4Addr::UNSPECIFIED.into()), 0).map(drop);
        assert_refused(opened, ErrorKind::Port, "--beyond-loopback");
    });
}

#[test]
fn a_job_on_loopback_opens_a_numbered_port_there() {
    job(1).once().when(|setup| setup.cluster.is_none()).within(&OWN_NETWORK).run(|weft| {
        let _port = Port::open_at(weft, None, NUMBER).unwrap();
        assert_refused(Port::open_at(weft, None, NUMBER), ErrorKind::Port, "in use");
        TcpStream::connect((Ipv4Addr::LOCALHOST, NUMBER)).unwrap();
        TcpListener::bind((Ipv4Addr::new(127, 0, 0, 2), NUMBER)).expect("it has no other address");
    });
}

#[test]
fn two_jobs_join_over_a_socket_and_leave_it_as_it_was() {
    run_on_both(&job(1), [1, 1], |comm, is_child| {
        let weft = comm.weft().clone();
        let mut socket = if is_child {
            TcpStream::connect(hear(&comm, 0)).unwrap()
        } else {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            tell(&comm, 0, &listener.local_addr().unwrap().to_string());
            assert_refused(weft.join(&listener), ErrorKind::Argument, "cannot join");
            listener.accept().unwrap().0
        };
        comm.disconnect().unwrap();
        let joined = weft.join(&socket).unwrap();
        let mut word = [0; 4];
        socket.write_all(b"mine").and_then(|()| socket.read_exact(&mut word)).unwrap();
        assert_eq!(&word, b"mine");
        converse(&joined, &[SMALL, LARGE]);
        joined.disconnect().unwrap();
    });
}
