//! Weft's log. A logger of the program's own may call Weft, or panic, so its lines wait in a queue
//! until the engine's lock is released. Weft's own logger gets them at once.

use log::{Level, Record};
use std::{
    cell::Cell,
    collections::VecDeque,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// As `log::log!`, which this crate must not use.
macro_rules! note {
    ($level:expr, $($message:tt)+) => {{
        #[allow(unused_imports, reason = "the level may be a variable")]
        use log::Level::*;
        if $level <= log::max_level() {
            $crate::logging::write($level, module_path!(), format_args!($($message)+));
        }
    }};
}
pub(crate) use note;

struct Line {
    level: Level,
    target: String,
    message: String,
}

static QUEUE: Mutex<VecDeque<Line>> = Mutex::new(VecDeque::new());
static IS_PENDING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IN_LOGGER: Cell<bool> = const { Cell::new(false) };
}

fn queue() -> MutexGuard<'static, VecDeque<Line>> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cold]
pub(crate) fn write(level: Level, target: &str, message: fmt::Arguments<'_>) {
    if weft_conf::has_own_logger() {
        return pass_to_logger(level, target, message);
    }
    let line = Line { level, target: target.to_owned(), message: message.to_string() };
    let mut queue = queue();
    queue.push_back(line);
    IS_PENDING.store(true, Relaxed);
}

/// Whether there are lines to [`flush`].
#[inline]
pub(crate) fn is_pending() -> bool {
    IS_PENDING.load(Relaxed)
}

/// Hands the queued lines to the logger. The caller must hold no lock.
pub(crate) fn flush() {
    // What a logger's own calls have logged waits until it has returned.
    if IN_LOGGER.replace(true) {
        return;
    }
    while let Some(Line { level, target, message }) = next_line() {
        // Its panic has been printed, and must not unwind a call that has a buffer on loan.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            pass_to_logger(level, &target, format_args!("{message}"))
        }));
    }
    IN_LOGGER.set(false);
}

fn next_line() -> Option<Line> {
    let mut queue = queue();
    let line = queue.pop_front();
    IS_PENDING.store(!queue.is_empty(), Relaxed);
    line
}

fn pass_to_logger(level: Level, target: &str, message: fmt::Arguments<'_>) {
    log::logger().log(&Record::builder().level(level).target(target).args(message).build());
}
