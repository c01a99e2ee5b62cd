//! Real links that lose, repeat, reorder and damage packets.
//!
//! The switch drops UDP, and a thread of rank 0 carries it across instead.

use super::{drop_in_the_middle, enter, job};
use crate::{programs::play, verbs::live_counter};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{self, AddressFamily, SocketType, sockopt},
};
use std::{
    os::fd::{AsRawFd, OwnedFd},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};
use weft_pml::{Rank, Sum, Weft};
use weft_tests::{Flag, program::Program, repeats, traffic::thresholds};

/// The header that tells of a packet's unfinished checksum.
const OFFLOAD_HEADER: usize = 10;
const PACKET_VNET_HDR: i32 = 15;
const PACKET_IGNORE_OUTGOING: i32 = 23;

/// Faults each way: enough that some strike data, and not only acks.
const ENOUGH_FAULTS: u64 = 20;
/// The faults so far, by the port that the frame came from. Only rank 0 has any.
static FAULTS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// The chances are in thousandths.
#[derive(Clone, Copy, Debug, Default)]
struct Weather {
    loss: u32,
    /// That a run of up to 8 losses begins.
    bursts: u32,
    duplication: u32,
    reordering: u32,
    corruption: u32,
}

/// A socket that reads and writes the frames of one of the switch's ports.
fn tap(port: &std::ffi::CStr) -> OwnedFd {
    let socket = net::socket(AddressFamily::PACKET, SocketType::RAW, None).unwrap();
    sockopt::set_socket_recv_buffer_size_force(&socket, 8 << 20).unwrap();
    // SAFETY: each pointer is to a value of the length that goes with it.
    unsafe {
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
            sll_ifindex: libc::if_nametoindex(port.as_ptr()) as i32,
            ..std::mem::zeroed()
        };
        for option in [PACKET_VNET_HDR, PACKET_IGNORE_OUTGOING] {
            let on = std::ptr::from_ref(&1i32).cast();
            assert_eq!(libc::setsockopt(socket.as_raw_fd(), libc::SOL_PACKET, option, on, 4), 0);
        }
        let len = size_of_val(&address) as u32;
        assert_eq!(libc::bind(socket.as_raw_fd(), (&raw const address).cast(), len), 0);
    }
    socket
}

fn carry(weather: Weather) -> ! {
    enter("middle");
    let (taps, mut random) = ([c"port1", c"port2"].map(tap), fastrand::Rng::with_seed(1));
    let (mut late, mut burst, mut room) = (Vec::<(usize, Vec<u8>)>::new(), 0u32, vec![0; 1 << 17]);
    let send = |(from, frame): &(usize, Vec<u8>)| _ = rustix::io::write(&taps[1 - from], frame);
    Flag::new("carrying").raise();
    loop {
        let mut watched = taps.each_ref().map(|tap| PollFd::new(tap, PollFlags::IN));
        let is_quiet = poll(&mut watched, Some(&Timespec { tv_sec: 0, tv_nsec: 500_000 })) == Ok(0);
        if is_quiet || late.len() > 4 {
            late.drain(..).rev().for_each(|frame| send(&frame));
        }
        for from in (0..2).filter(|&from| !watched[from].revents().is_empty()) {
            let len = rustix::io::read(&taps[from], &mut room[..]).unwrap();
            let mut frame = room[..len].to_vec();
            if frame[OFFLOAD_HEADER + 12..][..2] != [8, 0] || frame[OFFLOAD_HEADER + 23] != 17 {
                continue;
            }
            let [loss, bursts, duplication, reordering, corruption] = [
                weather.loss,
                weather.bursts,
                weather.duplication,
                weather.reordering,
                weather.corruption,
            ]
            .map(|chance| random.u32(..1000) < chance);
            if loss || bursts || duplication || reordering || corruption {
                FAULTS[from].fetch_add(1, Relaxed);
            }
            burst = if bursts { random.u32(1..=8) } else { burst.saturating_sub(1) };
            if corruption {
                frame[random.usize(OFFLOAD_HEADER + 14..len)] ^= 1 << random.u32(..8);
            }
            for _ in (0..=u32::from(duplication)).filter(|_| !loss && burst == 0) {
                if reordering {
                    late.push((from, frame.clone()))
                } else {
                    send(&(from, frame.clone()))
                }
            }
        }
    }
}

fn has_suffered_enough(weft: &Weft) -> bool {
    let mut faults = [0; 2];
    let own = FAULTS.each_ref().map(|count| count.load(Relaxed));
    weft.world().allreduce(&own, &mut faults, Sum).unwrap();
    faults.iter().all(|&count| count >= ENOUGH_FAULTS)
}

#[test]
fn random_programs_fit_the_model_in_any_weather() {
    let fine = Weather::default();
    for weather in [
        Weather { loss: 10, ..fine },
        Weather { loss: 100, ..fine },
        Weather { bursts: 20, ..fine },
        Weather { duplication: 100, ..fine },
        Weather { reordering: 100, ..fine },
        Weather { corruption: 100, ..fine },
    ] {
        for outcome in job(2).set("transport.xdp.interfaces=0.0.0.0/0").run(|weft| {
            if weft.rank() == Rank(0) {
                drop_in_the_middle("bridge", "ip protocol udp");
                thread::spawn(move || carry(weather));
            }
            Flag::new("carrying").wait();
            let mut sizes = thresholds();
            sizes.retain(|&size| size <= 128 << 10);
            (0..)
                .take_while(|&seed| seed < repeats(15, 300) || !has_suffered_enough(weft))
                .for_each(|seed| play(&weft.world(), &Program::random(seed, 2, &sizes)));
            let [repeated, rejected] =
                ["packets_repeated", "packets_rejected"].map(|name| live_counter(weft, name));
            assert!(
                repeated > 0 || weather.loss + weather.bursts + weather.corruption == 0,
                "{weather:?}"
            );
            assert_eq!(rejected > 0, weather.corruption > 0, "{weather:?}");
            assert_eq!(live_counter(weft, "connections"), 1, "the PML has had to replay");
        }) {
            assert!(outcome.stderr.is_empty(), "{weather:?}\n{outcome}");
        }
    }
}
