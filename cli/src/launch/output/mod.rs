//! Forwards the ranks' output by whole lines.
//!
//! It has a thread of its own, so that a slow reader holds up neither PMI nor signals.

mod sink;

pub(super) use sink::Sink;

use rustix::{
    buffer::spare_capacity,
    event::{EventfdFlags, epoll, eventfd},
    io::{Errno, ioctl_fionread, read},
};
use std::{
    fs::File,
    io,
    os::fd::OwnedFd,
    path::PathBuf,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

/// A longer line is forwarded in pieces.
const MAX_LINE: usize = 1 << 20;
/// On a terminal, an unfinished line such as a prompt is shown after this long.
const PROMPT_DELAY: Duration = Duration::from_millis(100);
const DOORBELL: u64 = u64::MAX;

/// One of a rank's two output streams.
pub(super) struct Source {
    pub(super) pipe: OwnedFd,
    /// Begins each line.
    pub(super) tag: String,
    pub(super) file: Option<(PathBuf, File)>,
    /// It goes to the launcher's own stream.
    pub(super) is_shown: bool,
}

enum Order {
    Add(u32, [Source; 2]),
    Remove(u32),
    Say { after: Option<u32>, text: String },
    Confirm(mpsc::Sender<()>),
    Finish,
}

pub(super) struct Output {
    orders: mpsc::Sender<Order>,
    doorbell: Arc<OwnedFd>,
    finished: mpsc::Receiver<[Sink; 2]>,
}

impl Output {
    /// `sinks` are standard output and standard error.
    pub(super) fn start(sinks: [Sink; 2]) -> io::Result<Self> {
        let doorbell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&epoll, &*doorbell, epoll::EventData::new_u64(DOORBELL), flags)?;
        let ((orders, inbox), (report, finished)) = (mpsc::channel(), mpsc::channel());
        let forwarder = Forwarder { epoll, sinks, pipes: Vec::new(), prompts_due: None };
        let thread = thread::Builder::new().name("output".into());
        thread.spawn(move || report.send(forwarder.run(&inbox)).is_ok())?;
        Ok(Self { orders, doorbell, finished })
    }

    /// Takes on a rank's standard output and standard error.
    pub(super) fn add(&self, rank: u32, sources: [Source; 2]) {
        self.order(Order::Add(rank, sources));
    }

    /// Forwards what `rank` has written, and frees its number for another.
    pub(super) fn remove(&self, rank: u32) {
        self.order(Order::Remove(rank));
    }

    /// Prints a line of the launcher's own, after all that the rank `after` has written.
    pub(super) fn say(&self, after: Option<u32>, text: impl std::fmt::Display) {
        self.order(Order::Say { after, text: format!("weft: {text}\n") });
    }

    /// Waits until all that has been said is printed, unless that takes longer than `patience`.
    pub(super) fn catch_up(&self, patience: Duration) {
        let (confirm, confirmed) = mpsc::channel();
        self.order(Order::Confirm(confirm));
        let _ = confirmed.recv_timeout(patience);
    }

    /// Forwards what is left, unless that takes longer than `patience`.
    pub(super) fn finish(self, patience: Duration) -> Option<[Sink; 2]> {
        self.order(Order::Finish);
        self.finished.recv_timeout(patience).ok()
    }

    fn order(&self, order: Order) {
        if self.orders.send(order).is_ok() {
            let _ = rustix::io::write(&*self.doorbell, &1u64.to_ne_bytes());
        }
    }
}

#[derive(Default)]
struct Pipe {
    fd: Option<OwnedFd>,
    unfinished: Vec<u8>,
    tag: String,
    file: Option<(PathBuf, Sink)>,
    is_shown: bool,
}

impl Pipe {
    /// Writes what has been gathered. A file's error becomes that of `stream`, which ends the job.
    fn flush(&mut self, rank: usize, stream: &mut Sink) {
        let text = std::mem::take(&mut self.unfinished);
        if self.is_shown {
            stream.write(Some(rank), &self.tag, &text);
        }
        let Some((path, file)) = &mut self.file else { return };
        file.write(Some(rank), &self.tag, &text);
        if let Some(error) = file.error.take() {
            stream.error = Some(io::Error::other(format!("{}: {error}", path.display())));
        }
    }
}

struct Forwarder {
    epoll: OwnedFd,
    sinks: [Sink; 2],
    /// Two for each rank, in the order of `sinks`.
    pipes: Vec<Pipe>,
    prompts_due: Option<Instant>,
}

fn pipes_of(rank: u32) -> std::ops::Range<usize> {
    2 * rank as usize..2 * rank as usize + 2
}

impl Forwarder {
    fn run(mut self, orders: &mpsc::Receiver<Order>) -> [Sink; 2] {
        let (mut events, mut buffer) = (Vec::with_capacity(64), vec![0; 64 << 10]);
        loop {
            let timeout = self.prompts_due.and_then(super::supervisor::time_until);
            // An interrupted wait gives no events.
            let _ = epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref());
            for event in events.drain(..).filter(|event| { event.data }.u64() != DOORBELL) {
                self.forward({ event.data }.u64() as usize, &mut buffer);
            }
            if self.prompts_due.take_if(|due| *due <= Instant::now()).is_some() {
                for index in 0..self.pipes.len() {
                    if self.sinks[index % 2].is_terminal {
                        self.flush(index);
                    }
                }
            }
            for order in orders.try_iter() {
                match order {
                    Order::Add(rank, sources) => {
                        pipes_of(rank).zip(sources).for_each(|(index, it)| self.add(index, it));
                    }
                    Order::Remove(rank) => {
                        for index in pipes_of(rank) {
                            self.drain(index, &mut buffer);
                            self.close(index);
                        }
                    }
                    Order::Say { after, text } => {
                        let pipes = after.map_or(0..0, pipes_of);
                        pipes.for_each(|index| self.drain(index, &mut buffer));
                        self.sinks[1].write(None, "", text.as_bytes());
                    }
                    Order::Confirm(confirm) => drop(confirm),
                    Order::Finish => {
                        (0..self.pipes.len()).for_each(|index| self.drain(index, &mut buffer));
                        return self.sinks;
                    }
                }
            }
        }
    }

    fn add(&mut self, index: usize, Source { pipe: fd, tag, file, is_shown }: Source) {
        let data = epoll::EventData::new_u64(index as u64);
        let watched = rustix::io::ioctl_fionbio(&fd, true)
            .and_then(|()| epoll::add(&self.epoll, &fd, data, epoll::EventFlags::IN));
        if let Err(error) = watched {
            self.sinks[index % 2].error = Some(error.into());
        }
        let file = file.map(|(path, file)| (path, Sink::writer(Box::new(file))));
        let fd = watched.ok().map(|()| fd);
        self.pipes.resize_with(self.pipes.len().max(index + 1), Pipe::default);
        self.pipes[index] = Pipe { fd, unfinished: Vec::new(), tag, file, is_shown };
    }

    fn close(&mut self, index: usize) {
        if let Some(fd) = self.pipes[index].fd.take() {
            let _ = epoll::delete(&self.epoll, fd);
        }
        self.flush(index);
    }

    /// Reads once, and returns how many bytes came.
    fn forward(&mut self, index: usize, buffer: &mut [u8]) -> usize {
        let (pipe, sink) = (&mut self.pipes[index], &mut self.sinks[index % 2]);
        let Some(fd) = &pipe.fd else { return 0 };
        let length = match read(fd, &mut *buffer) {
            Err(Errno::AGAIN | Errno::INTR) => return 0,
            Ok(length @ 1..) if sink.error.is_none() => length,
            // Closing passes a broken pipe on to the rank.
            _ => {
                self.close(index);
                return 0;
            }
        };
        let text = &buffer[..length];
        let whole = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        pipe.unfinished.extend(&text[..whole]);
        if whole > 0 || pipe.unfinished.len() >= MAX_LINE {
            pipe.flush(index / 2, sink);
        }
        pipe.unfinished.extend(&text[whole..]);
        if sink.is_terminal && whole < length {
            self.prompts_due.get_or_insert_with(|| Instant::now() + PROMPT_DELAY);
        }
        length
    }

    /// Forwards what is in the pipe now, without waiting for a writer that lives on.
    fn drain(&mut self, index: usize, buffer: &mut [u8]) {
        let waiting = self.pipes[index].fd.as_ref().and_then(|fd| ioctl_fionread(fd).ok());
        let mut left = waiting.unwrap_or(0) as usize;
        while left > 0 {
            match self.forward(index, buffer) {
                0 => break,
                length => left = left.saturating_sub(length),
            }
        }
        self.flush(index);
    }

    fn flush(&mut self, index: usize) {
        self.pipes[index].flush(index / 2, &mut self.sinks[index % 2]);
    }
}
