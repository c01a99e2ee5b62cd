//! The program's own logger may do whatever the program may.

use log::{LevelFilter, Log, Metadata, Record};
use std::sync::{
    Mutex, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};
use weft_pml::{Rank, Tag, Weft};
use weft_tests::{Flag, Job, traffic::*};

/// What Weft logs, from inside its engine, when it first talks to a peer.
const FIRST_CONTACT: &str = "is reached by";

struct Logger(fn(&str));

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        self.0(&record.args().to_string());
    }

    fn flush(&self) {}
}

fn with_logger(job: Job, logger: fn(&str), body: impl FnOnce(&Weft)) {
    for outcome in job.launch(|| {
        log::set_boxed_logger(Box::new(Logger(logger))).unwrap();
        log::set_max_level(LevelFilter::Trace);
        let weft = Weft::init().unwrap();
        body(&weft);
        weft.finalize().unwrap();
    }) {
        outcome.assert_success().assert_finished(2);
    }
}

#[test]
fn a_logger_may_send() {
    static JOINED: OnceLock<Weft> = OnceLock::new();
    let forward = |line: &str| {
        if let Some(weft) = JOINED.get().filter(|_| line.contains(FIRST_CONTACT)) {
            weft.world().send(line.as_bytes(), Rank(1 - weft.rank().0), Tag(1)).unwrap();
        }
    };
    with_logger(Job::new(2), forward, |weft| {
        let world = JOINED.get_or_init(|| weft.clone()).world();
        // Or the contact could be logged while the other rank is still starting.
        Flag::new(format!("rank {} has joined", weft.rank())).raise();
        Flag::new(format!("rank {} has joined", 1 - weft.rank().0)).wait();
        meet(&world);
        let mut line = [0; 200];
        world.recv(&mut line, Rank(1 - weft.rank().0), Tag(1)).unwrap();
        assert!(line.starts_with(format!("rank {} {FIRST_CONTACT}", weft.rank()).as_bytes()));
    });
}

#[test]
fn a_logger_that_panics_disturbs_no_call() {
    static PANICKED: AtomicBool = AtomicBool::new(false);
    let panic = |line: &str| {
        PANICKED.fetch_or(line.contains(FIRST_CONTACT), Relaxed);
        // It unwinds without the hook, which would end this rank.
        std::panic::resume_unwind(Box::new(()))
    };
    with_logger(Job::new(2), panic, |weft| {
        meet(&weft.world());
        assert!(PANICKED.load(Relaxed));
    });
}

#[test]
fn a_logger_gets_the_lines_of_the_start_and_a_plugins_in_order() {
    static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let keep = |line: &str| LINES.lock().unwrap().push(line.to_owned());
    let position = |text: &str| LINES.lock().unwrap().iter().position(|line| line.contains(text));
    with_logger(Job::new(2).only(&["tcp"]), keep, |weft| {
        let opened = position("opened tcp").expect("it is logged before init returns");
        meet(&weft.world());
        assert!(position(FIRST_CONTACT) > Some(opened));
        assert!(position("connected to rank") > Some(opened), "{LINES:?}");
    });
}
