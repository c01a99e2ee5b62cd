//! Ending the whole job.

use crate::{Weft, logging};
use std::{io::Write, sync::mpsc, thread, time::Duration};

const FLUSH_LIMIT: Duration = Duration::from_secs(2);

impl Weft {
    /// Flushes the program's output, prints `message` and ends the whole job with the exit status `code`.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        flush_output();
        self.abort_unflushed(code, message)
    }

    /// As [`abort`](Self::abort), for a caller that has seen to the output itself.
    pub fn abort_unflushed(&self, code: i32, message: &str) -> ! {
        logging::flush();
        self.runtime().directory().abort(code, message)
    }
}

/// Other threads do it, since one that waits for input may keep a stream locked for ever.
fn flush_output() {
    let flushes: [fn(); 2] = [
        || _ = std::io::stdout().flush(),
        // SAFETY: a null stream asks for all streams.
        || _ = unsafe { libc::fflush(std::ptr::null_mut()) },
    ];
    let (running, all_done) = mpsc::channel::<()>();
    for (flush, running) in flushes.into_iter().zip([running.clone(), running]) {
        _ = thread::Builder::new().spawn(move || {
            flush();
            drop(running);
        });
    }
    _ = all_done.recv_timeout(FLUSH_LIMIT);
}
