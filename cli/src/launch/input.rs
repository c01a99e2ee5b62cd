//! Passes the launcher's standard input on to ranks.

use super::Input;
use rustix::io::Errno;
use std::{
    io::{self, IsTerminal, PipeWriter, Write},
    process::Stdio,
    thread,
    time::Duration,
};

const BACKGROUND_RETRY: Duration = Duration::from_millis(250);

/// The standard input of each rank. One rank gets a file or a pipe as it is. A terminal is copied,
/// since only the launcher's process group may read it.
pub(super) fn for_ranks(input: Input, ranks: u32) -> io::Result<Vec<Stdio>> {
    let (mut streams, mut pipes) = (Vec::new(), Vec::new());
    for rank in 0..ranks {
        streams.push(if !input.is_for(rank) {
            Stdio::null()
        } else if input != Input::All && !io::stdin().is_terminal() {
            Stdio::inherit()
        } else {
            let (reader, writer) = io::pipe()?;
            pipes.push(writer);
            reader.into()
        });
    }
    if !pipes.is_empty() {
        thread::Builder::new().name("input".into()).spawn(|| copy_to(pipes))?;
    }
    Ok(streams)
}

fn copy_to(mut pipes: Vec<PipeWriter>) {
    super::signals::block_background_stop();
    let mut buffer = [0; 4096];
    while !pipes.is_empty() {
        match rustix::io::read(io::stdin(), &mut buffer) {
            Ok(length @ 1..) => pipes.retain_mut(|pipe| pipe.write_all(&buffer[..length]).is_ok()),
            Err(Errno::IO | Errno::AGAIN | Errno::INTR) => thread::sleep(BACKGROUND_RETRY),
            _ => return,
        }
    }
}
