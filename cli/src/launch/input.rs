//! Standard input, which goes to rank 0.

use rustix::io::Errno;
use std::{
    io::{self, IsTerminal, Write},
    process::Stdio,
    thread,
    time::Duration,
};

const BACKGROUND_RETRY: Duration = Duration::from_millis(250);

/// A file or a pipe is handed over as it is. A terminal is copied, since only the launcher's
/// process group may read it.
pub(super) fn for_first_rank() -> io::Result<Stdio> {
    if !io::stdin().is_terminal() {
        return Ok(Stdio::inherit());
    }
    let (reader, mut writer) = io::pipe()?;
    thread::Builder::new().name("input".into()).spawn(move || {
        super::signals::block_background_stop();
        let mut buffer = [0; 4096];
        loop {
            match rustix::io::read(io::stdin(), &mut buffer) {
                Ok(length @ 1..) if writer.write_all(&buffer[..length]).is_ok() => {}
                Err(Errno::IO | Errno::AGAIN | Errno::INTR) => thread::sleep(BACKGROUND_RETRY),
                _ => return,
            }
        }
    })?;
    Ok(reader.into())
}
