//! Where output goes: one of the job's two streams, or a rank's file.

use rustix::event::{PollFd, PollFlags, poll};
use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    os::fd::BorrowedFd,
};

const CAPTURE_LIMIT: usize = 64 << 20;

#[derive(Default)]
pub(in crate::launch) struct Sink {
    /// Without one, output is captured.
    writer: Option<Box<dyn Write + Send>>,
    pub(in crate::launch) captured: Vec<u8>,
    /// Why nothing more is written.
    pub(in crate::launch) error: Option<io::Error>,
    pub(super) is_terminal: bool,
    /// The rank whose last line has not ended.
    open_line: Option<usize>,
}

impl Sink {
    pub(in crate::launch) fn capture() -> Self {
        Self::default()
    }

    pub(in crate::launch) fn writer(writer: Box<dyn Write + Send>) -> Self {
        Self { writer: Some(writer), ..Self::default() }
    }

    pub(in crate::launch) fn stream(stream: BorrowedFd) -> io::Result<Self> {
        let writer = Box::new(Blocking(stream.try_clone_to_owned()?.into()));
        Ok(Self { is_terminal: stream.is_terminal(), ..Self::writer(writer) })
    }

    /// Writes a rank's text, or whole lines of the launcher's, on a new line if another rank left
    /// one open. Each line begins with `tag`.
    pub(super) fn write(&mut self, rank: Option<usize>, tag: &str, text: &[u8]) {
        let Some(&last) = text.last() else { return };
        if self.open_line.take_if(|open| Some(*open) != rank).is_some() {
            self.put(b"\n");
        }
        match tag {
            "" => self.put(text),
            _ => self.put(&tagged(tag, text, self.open_line.is_some())),
        }
        self.open_line = rank.filter(|_| last != b'\n');
    }

    fn put(&mut self, text: &[u8]) {
        match &mut self.writer {
            Some(_) if self.error.is_some() => {}
            Some(writer) => self.error = writer.write_all(text).err(),
            None => {
                self.captured.extend(&text[..text.len().min(CAPTURE_LIMIT - self.captured.len())])
            }
        }
    }
}

fn tagged(tag: &str, text: &[u8], continues_a_line: bool) -> Vec<u8> {
    let mut tagged = Vec::new();
    for (index, line) in text.split_inclusive(|&byte| byte == b'\n').enumerate() {
        if index > 0 || !continues_a_line {
            tagged.extend(tag.as_bytes());
        }
        tagged.extend(line);
    }
    tagged
}

/// Waits even if whoever shares the descriptor has made it non-blocking.
struct Blocking(File);

impl Write for Blocking {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(text) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None)?;
                }
                result => return result,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
