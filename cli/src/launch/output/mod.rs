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
    io,
    os::fd::OwnedFd,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

/// A longer line is forwarded in pieces.
const MAX_LINE: usize = 1 << 20;
/// On a terminal, an unfinished line such as a prompt is shown after this long.
const PROMPT_DELAY: Duration = Duration::from_millis(100);
const DOORBELL: u64 = u64::MAX;

enum Order {
    Add([OwnedFd; 2]),
    Say { after: Option<u32>, text: String },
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

    /// Takes on the next rank's standard output and standard error.
    pub(super) fn add(&self, pipes: [OwnedFd; 2]) {
        self.order(Order::Add(pipes));
    }

    /// Prints a line of the launcher's own, after all that the rank `after` has written.
    pub(super) fn say(&self, after: Option<u32>, text: impl std::fmt::Display) {
        self.order(Order::Say { after, text: format!("weft: {text}\n") });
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

struct Pipe {
    fd: Option<OwnedFd>,
    unfinished: Vec<u8>,
}

struct Forwarder {
    epoll: OwnedFd,
    sinks: [Sink; 2],
    /// Two for each rank, in the order of `sinks`.
    pipes: Vec<Pipe>,
    prompts_due: Option<Instant>,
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
                    Order::Add(pipes) => pipes.into_iter().for_each(|fd| self.add(fd)),
                    Order::Say { after, text } => {
                        let pipes = after.map_or(0..0, |it| 2 * it as usize..2 * it as usize + 2);
                        pipes.for_each(|index| self.drain(index, &mut buffer));
                        self.sinks[1].write(None, text.as_bytes());
                    }
                    Order::Finish => {
                        (0..self.pipes.len()).for_each(|index| self.drain(index, &mut buffer));
                        return self.sinks;
                    }
                }
            }
        }
    }

    fn add(&mut self, fd: OwnedFd) {
        let data = epoll::EventData::new_u64(self.pipes.len() as u64);
        let watched = rustix::io::ioctl_fionbio(&fd, true)
            .and_then(|()| epoll::add(&self.epoll, &fd, data, epoll::EventFlags::IN));
        if let Err(error) = watched {
            self.sinks[self.pipes.len() % 2].error = Some(error.into());
        }
        self.pipes.push(Pipe { fd: watched.ok().map(|()| fd), unfinished: Vec::new() });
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
                let _ = epoll::delete(&self.epoll, fd);
                pipe.fd = None;
                self.flush(index);
                return 0;
            }
        };
        let text = &buffer[..length];
        let whole = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        pipe.unfinished.extend(&text[..whole]);
        if whole > 0 || pipe.unfinished.len() >= MAX_LINE {
            sink.write(Some(index / 2), &std::mem::take(&mut pipe.unfinished));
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
        let text = std::mem::take(&mut self.pipes[index].unfinished);
        self.sinks[index % 2].write(Some(index / 2), &text);
    }
}
