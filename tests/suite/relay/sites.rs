//! Ranks behind two NATs, whose gateways rank 0 starts and kills.

use super::{
    ENCRYPT,
    capture::Capture,
    gateway::{Gateway, Keys},
};
use crate::programs::play;
use std::{
    env,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Duration,
};
use weft_pml::{Comm, Port, Rank, Tag, Weft};
use weft_tests::{
    Flag, Job, artifact, program::Program, repeats, repository, run_command, skip,
    traffic::thresholds,
};

const GATEWAYS: [&str; 2] = ["198.51.100.1:7400", "198.51.100.1:7401"];
/// Ranks 0 and 1 are on the first site, and the others on the second.
const PLACE: &str = r#"[ "$PMI_RANK" -lt 2 ] && site=$_WEFT_SITE_1 || site=$_WEFT_SITE_2
                       exec nsenter --net="$site" "$@""#;
const LOSS: &str = "lost a rail to";

/// A job that `scripts/two-sites` starts with these options, and that knows so many gateways.
fn on_sites(ranks: u32, options: &[&str], keys: &Keys, gateways: usize) -> Job {
    let script = repository().join("scripts/two-sites");
    let mut job = keys.lend(Job::new(ranks).only(&["tcp"]));
    if !Job::is_rank() {
        let trial = run_command(Command::new(&script).arg("true"));
        if !trial.status.success() {
            skip(&format!("it needs user namespaces, iproute2 and nftables: {}", trial.stderr));
            job = job.only(&[]);
        }
    }
    job.within(&[&[script.to_str().unwrap()], options].concat())
        .option("--beyond-loopback")
        .set("transports=tcp,relay")
        // A loaded machine may take seconds to start a gateway.
        .set("pml.peer_timeout=30s")
        .set(&format!("transport.relay.gateways={}", GATEWAYS[..gateways].join(",")))
}

fn spread(ranks: u32, keys: &Keys, gateways: usize) -> Job {
    on_sites(ranks, &[], keys, gateways).under(&["sh", "-c", PLACE, "sh"])
}

fn is_first_rank() -> bool {
    env::var("PMI_RANK").unwrap() == "0"
}

/// The thread that keeps the gateways, and does harm to them between the programs' rounds.
#[derive(Default)]
struct Keeper {
    rounds: AtomicU64,
    is_done: AtomicBool,
}

type Slots = [Option<Gateway>];

impl Keeper {
    fn start(keys: Keys, count: usize, harm: fn(&Self, &Keys, &mut Slots)) -> Arc<Self> {
        let (keeper, (tell, started)) = (Arc::new(Self::default()), mpsc::channel());
        let same = keeper.clone();
        thread::spawn(move || {
            let start = |address: &&str| Some(Gateway::outside(&keys, address));
            let mut gateways: Vec<_> = GATEWAYS[..count].iter().map(start).collect();
            tell.send(()).unwrap();
            harm(&same, &keys, &mut gateways);
            same.await_traffic();
            same.is_done.store(true, Relaxed);
            // The gateways end with this thread.
            loop {
                thread::park();
            }
        });
        started.recv().unwrap();
        keeper
    }

    /// Waits for a whole round, and then into the midst of another.
    fn await_traffic(&self) {
        let target = self.rounds.load(Relaxed) + 2;
        while self.rounds.load(Relaxed) < target {
            thread::sleep(Duration::from_millis(1));
        }
        thread::sleep(Duration::from_micros(target * 700 % 5000));
    }

    fn restart_often(&self, keys: &Keys, gateways: &mut Slots) {
        for _ in 0..repeats(8, 200) {
            self.await_traffic();
            gateways[0] = None;
            gateways[0] = Some(Gateway::outside(keys, GATEWAYS[0]));
        }
    }

    fn kill_each_in_turn(&self, keys: &Keys, gateways: &mut Slots) {
        self.await_traffic();
        gateways[0] = None;
        self.await_traffic();
        gateways[0] = Some(Gateway::outside(keys, GATEWAYS[0]));
        gateways[1] = None;
    }
}

/// Plays random programs on four ranks until rank 0's keeper is done.
fn play_until_done(comm: &Comm, keeper: Option<&Keeper>) {
    let mut sizes = thresholds();
    sizes.retain(|&size| size <= 256 << 10);
    for seed in 0.. {
        play(comm, &Program::random(seed, comm.size(), &sizes));
        let mut is_done = [u8::from(keeper.is_some_and(|it| it.is_done.load(Relaxed)))];
        comm.broadcast(&mut is_done, Rank(0)).unwrap();
        keeper.inspect(|it| _ = it.rounds.fetch_add(1, Relaxed));
        if is_done == [1] {
            break;
        }
    }
    let me = comm.rank().0;
    for peer in (0..comm.size()).filter(|&peer| peer != me) {
        let expected = if peer / 2 == me / 2 { "tcp" } else { "relay" };
        assert_eq!(comm.route(Rank(peer)).unwrap().transport(), Some(expected));
    }
    comm.barrier().unwrap();
}

fn survive(gateways: usize, harm: fn(&Keeper, &Keys, &mut Slots)) {
    let keys = Keys::new();
    for outcome in spread(4, &keys, gateways).launch(|| {
        let keeper = is_first_rank().then(|| Keeper::start(Keys::new(), gateways, harm));
        let weft = Weft::init().unwrap();
        play_until_done(&weft.world(), keeper.as_deref());
        weft.finalize().unwrap();
    }) {
        outcome.assert_success().assert_finished(4).assert_says(LOSS);
    }
}

#[test]
fn nothing_is_lost_while_the_gateway_is_killed_and_restarted() {
    survive(1, Keeper::restart_often);
}

#[test]
fn nothing_is_lost_when_either_of_two_gateways_is_killed() {
    survive(2, Keeper::kill_each_in_turn);
}

#[test]
fn two_jobs_behind_separate_nats_join_and_lose_nothing_while_the_gateway_restarts() {
    let keys = Keys::new();
    let name_file = keys.file().with_file_name("port");
    for outcome in on_sites(2, &["--each"], &keys, 1).launch(|| {
        let is_server = env::var("_WEFT_SITE").unwrap() == "1";
        let is_keeper = is_server && is_first_rank();
        let keeper = is_keeper.then(|| Keeper::start(Keys::new(), 1, Keeper::restart_often));
        let weft = Weft::init().unwrap();
        let port = is_keeper.then(|| Port::open(&weft).unwrap());
        if let Some(port) = &port {
            std::fs::write(&name_file, port.name()).unwrap();
            Flag::new("open").raise();
        }
        Flag::new("open").wait();
        let (world, name) = (weft.world(), std::fs::read_to_string(&name_file).unwrap());
        let both = match is_server {
            true => world.accept(port.as_ref(), Rank(0)).unwrap(),
            false => world.connect_to_port(&name, Rank(0), Comm::CONNECT_TIMEOUT).unwrap(),
        };
        let merged = both.merge(!is_server).unwrap();
        play_until_done(&merged, keeper.as_deref());
        let parted = Flag::new(merged.rank().0);
        merged.disconnect().and_then(|()| both.disconnect()).unwrap();
        parted.raise();
        (0..4).for_each(|rank| Flag::new(rank).wait());
        drop(port);
        weft.finalize().unwrap();
    }) {
        outcome.assert_success().assert_finished(4).assert_says(LOSS);
    }
}

/// Says whether messages between the first rank and the last can be read outside.
fn is_readable_outside(comm: &Comm, capture: Option<&Capture>) -> bool {
    const TEXT: &[u8] = b"in clear";
    let last = Rank(comm.size() - 1);
    loop {
        for copies in [1, 100, 5000, 20_000] {
            let mut message = TEXT.repeat(copies);
            if comm.rank() == Rank(0) {
                comm.send(&message, last, Tag(0)).unwrap();
            } else if comm.rank() == last {
                comm.recv(&mut message, Rank(0), Tag(0)).unwrap();
                assert!(message == TEXT.repeat(copies));
            }
        }
        let mut is_enough = [u8::from(capture.is_some_and(|it| it.size() > 2 << 20))];
        comm.broadcast(&mut is_enough, Rank(0)).unwrap();
        comm.barrier().unwrap();
        if is_enough == [1] {
            return capture.is_some_and(|it| it.holds(TEXT));
        }
    }
}

#[test]
fn a_capture_holds_no_payload_that_is_relayed_or_encrypted() {
    let keys = Keys::new();
    let direct = on_sites(2, &[], &keys, 1);
    let jobs = [(spread(3, &keys, 1), false), (direct.clone().set(ENCRYPT), false), (direct, true)];
    for (job, is_in_clear) in jobs {
        for outcome in job.launch(|| {
            let _gateway = is_first_rank().then(|| Gateway::outside(&keys, GATEWAYS[0]));
            let capture = is_first_rank().then(Capture::start);
            let weft = Weft::init().unwrap();
            let is_readable = is_readable_outside(&weft.world(), capture.as_ref());
            assert!(capture.is_none() || is_readable == is_in_clear);
            weft.finalize().unwrap();
        }) {
            outcome.assert_success();
        }
    }
}

#[test]
fn explain_shows_which_pairs_are_relayed() {
    let (keys, weft) = (Keys::new(), artifact("weft"));
    let script = r#"if [ "$PMI_RANK" = 0 ]; then
                        nsenter --net="$_WEFT_OUTSIDE" setpriv --pdeathsig KILL \
                            "$0" relay serve --key-file "$_WEFT_TEST_KEY" --listen "$1" &
                    fi
                    "$0" explain --as-rank"#;
    let arguments = ["-c", script, weft.to_str().unwrap(), GATEWAYS[0]];
    for outcome in spread(3, &keys, 1).launch_program("sh", arguments) {
        outcome
            .assert_success()
            .assert_says("rank 0 to rank 1: tcp on")
            .assert_says("rank 0 to rank 2: relay on 198.51.100.1:7400")
            .assert_says("rank 2 to rank 1: relay on")
            .assert_says("rank 0 to rank 2:   not tcp on eth0: ");
    }
}

#[test]
fn a_port_whose_places_at_the_gateway_are_taken_is_busy_and_not_closed() {
    let keys = Keys::new();
    let name_file = keys.file().with_file_name("port");
    for outcome in on_sites(1, &["--each"], &keys, 1).set("pml.peer_timeout=6s").launch(|| {
        let is_server = env::var("_WEFT_SITE").unwrap() == "1";
        let _gateway = is_server.then(|| Gateway::outside(&keys, GATEWAYS[0]));
        if !is_server {
            Flag::new("open").wait();
        }
        let weft = Weft::init().unwrap();
        if is_server {
            let port = Port::open(&weft).unwrap();
            std::fs::write(&name_file, port.name()).unwrap();
            Flag::new("open").raise();
            Flag::new("given up").wait();
            weft.world().accept(Some(&port), Rank(0)).and_then(Comm::disconnect).unwrap();
            port.close();
            Flag::new("closed").raise();
            Flag::new("turned away").wait();
        } else {
            let name = std::fs::read_to_string(&name_file).unwrap();
            let call = &|comm: Comm, seconds| {
                comm.connect_to_port(&name, Rank(0), Duration::from_secs(seconds))
            };
            thread::scope(|scope| {
                for comm in [(); 12].map(|()| weft.world().dup().unwrap()) {
                    scope.spawn(move || {
                        let error = call(comm, 4).err().unwrap().to_string();
                        assert!(error.contains("has not accepted within"), "{error}");
                    });
                }
            });
            Flag::new("given up").raise();
            call(weft.world(), 600).and_then(Comm::disconnect).unwrap();
            Flag::new("closed").wait();
            let error = call(weft.world(), 600).err().unwrap().to_string();
            assert!(error.contains("the port is closed"), "{error}");
            Flag::new("turned away").raise();
        }
        weft.finalize().unwrap();
    }) {
        outcome.assert_success().assert_finished(2);
    }
}
