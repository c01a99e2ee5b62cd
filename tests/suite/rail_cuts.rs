//! A simulated rail is cut at every step of every protocol, and the program sees nothing of it.

use std::{
    panic::{self, AssertUnwindSafe},
    time::Duration,
};
use weft_abi::raw::{FEATURE_FREE_REGISTRATION, FEATURE_GET};
use weft_pml::{ErrorKind, Mode, Rank, Tag};
use weft_tests::{
    program::{Message, Pattern, Program, Step, Style},
    simulation::{Cut, Fabric, Simulation},
};

const EAGER: usize = 100;
const IN_PIECES: usize = 5000;

/// What happens between the send and its end.
#[derive(Clone, Copy, Debug)]
enum Plot {
    PostedFirst,
    Unexpected,
    Truncated,
    Claimed,
    Cancelled,
    CancelRacesReceive,
    CancelRefused,
}

fn program(mode: Mode, len: usize, plot: Plot) -> Program {
    let mut program = Program::new(2);
    let room = if matches!(plot, Plot::Truncated) { len / 2 } else { len };
    let receive = Step::Receive(Pattern::default(), room, Style::default());
    if matches!(plot, Plot::PostedFirst | Plot::CancelRefused) {
        program.push(1, receive);
    }
    // Credit comes with contact, so only after this can a message be eager.
    program.fence();
    let send = program.send(Message { to: 1, len, mode, ..Message::default() });
    if !matches!(plot, Plot::PostedFirst) {
        program.fence();
    }
    if matches!(plot, Plot::Cancelled | Plot::CancelRacesReceive | Plot::CancelRefused) {
        program.push(0, Step::Cancel(send));
    }
    match plot {
        Plot::Unexpected | Plot::Truncated | Plot::CancelRacesReceive => {
            _ = program.push(1, receive)
        }
        Plot::Claimed => _ = program.push(1, Step::Claim(Pattern::default())),
        Plot::PostedFirst | Plot::Cancelled | Plot::CancelRefused => {}
    }
    // One more message shows any loss, repeat or change of order.
    program.send(Message { to: 1, len: 1, ..Message::default() });
    program.fence();
    program
}

/// Returns the steps that the network took.
fn run(seed: u64, fabric: Fabric, program: &Program, cut: Option<Cut>) -> u64 {
    let simulate = || {
        let simulation = Simulation::start(seed, 2, fabric, &[]);
        cut.into_iter().for_each(|cut| simulation.cut(cut));
        simulation.play(program);
        let steps = simulation.steps();
        simulation.finish();
        steps
    };
    panic::catch_unwind(AssertUnwindSafe(simulate))
        .unwrap_or_else(|_| panic!("seed {seed}, {fabric:?}, {cut:?}, {program:?}"))
}

fn cut_at_every_step(rails: usize, rail: usize, for_good: bool) {
    use Plot::*;
    let protocols = [
        (Mode::Standard, EAGER, 0),
        (Mode::Synchronous, EAGER, 0),
        (Mode::Buffered, EAGER, 0),
        (Mode::Standard, IN_PIECES, 0),
        (Mode::Standard, IN_PIECES, FEATURE_GET),
        (Mode::Standard, IN_PIECES, FEATURE_GET | FEATURE_FREE_REGISTRATION),
    ];
    let plots =
        [PostedFirst, Unexpected, Truncated, Claimed, Cancelled, CancelRacesReceive, CancelRefused];
    let cases = protocols.into_iter().flat_map(|protocol| plots.map(|plot| (protocol, plot)));
    for (seed, ((mode, len, features), plot)) in (0..).zip(cases) {
        let (fabric, program) = (Fabric { rails, features }, program(mode, len, plot));
        for step in 0..run(seed, fabric, &program, None) {
            let steps = run(seed, fabric, &program, Some(Cut { step, rail, for_good }));
            assert!(steps > step, "seed {seed} did not repeat itself as far as the cut");
        }
    }
}

#[test]
fn the_only_rail_is_reset_at_every_step() {
    cut_at_every_step(1, 0, false);
}

#[test]
fn the_quicker_of_two_rails_dies_at_every_step() {
    cut_at_every_step(2, 0, true);
}

#[test]
fn the_slower_of_two_rails_dies_at_every_step() {
    cut_at_every_step(2, 1, true);
}

/// Cuts the only rail for good under a synchronous send, and lets `outage` go on from there.
/// Gives the send's outcome.
fn send_into_an_outage(seed: u64, outage: impl FnOnce(&Simulation)) -> weft_pml::Result<()> {
    let simulation = Simulation::start(seed, 2, Fabric { rails: 1, features: 0 }, &[]);
    let [sender, receiver] = [0, 1].map(|rank| simulation.ranks[rank].world());
    let start = |byte: u8| {
        let sending = sender.isend_in(Mode::Synchronous, vec![byte], Rank(1), Tag(0)).unwrap();
        (sending, receiver.irecv(vec![0u8], Rank(0), Tag(0)).unwrap())
    };
    let first = start(1);
    simulation.settle();
    assert!(first.0.test());

    simulation.cut(Cut { step: simulation.steps(), rail: 0, for_good: true });
    let (sending, receiving) = start(2);
    simulation.settle();
    assert!(!sending.test(), "the rail is down");
    outage(&simulation);

    assert!(sending.test() && receiving.test(), "seed {seed}");
    sending.wait().1?;
    assert_eq!(receiving.wait().0, [2]);
    drop(first);
    simulation.finish();
    Ok(())
}

/// Far longer than `pml.peer_timeout`.
const LONG: Duration = Duration::from_secs(60);

#[test]
fn a_rank_that_computes_through_a_short_outage_does_not_give_its_peer_up() {
    for seed in 0..20 {
        let outcome = send_into_an_outage(seed, |simulation| {
            // The outage lasts through some stretches of computing, and ends in the next.
            for _ in 0..seed % 4 {
                simulation.compute(Duration::from_millis(1400));
                simulation.settle();
            }
            simulation.mend();
            simulation.compute(LONG);
            simulation.settle();
        });
        assert_eq!(outcome, Ok(()), "seed {seed}");
    }
}

#[test]
fn a_rank_that_seldom_calls_still_gives_up_a_peer_that_stays_out_of_reach() {
    for seed in 0..5 {
        let outcome = send_into_an_outage(seed, |simulation| {
            for _ in 0..40 {
                simulation.compute(LONG);
                simulation.ranks.iter().for_each(|weft| weft.progress().unwrap());
            }
        });
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::PeerFailed);
    }
}
