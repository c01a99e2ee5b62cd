//! The TCP stream beside a link. It carries no frame.
//!
//! Each side first sends its ticket and its UDP port. After that the stream shows the peer's end and
//! a silent link, as TCP does. It also shows why acks have stopped: a side that waits asks, and a
//! peer that polls answers. A busy peer never does. One that keeps answering gets no packets.

use std::{
    io,
    time::{Duration, Instant},
};
use weft_sdk::{
    net::{self, Health, Stream},
    reliable::Ticket,
};

const ASK: u8 = b'?';
const ANSWER: u8 = b'!';
const INTRODUCTION: usize = Ticket::LEN + 2;
/// The link timeout holds twice this many questions.
const MOST_ANSWERS: u32 = 4;

pub(crate) struct Control {
    pub(crate) stream: Stream,
    link_timeout: Duration,
    incoming: Vec<u8>,
    is_introduced: bool,
    /// While the kernel has bytes of ours: when next to ask it how they fare.
    next_check: Option<Instant>,
    inquiry: Option<Inquiry>,
}

/// About one wait for an ack.
struct Inquiry {
    waiting_since: Instant,
    answers: u32,
    /// There is none while a question is out.
    next_question: Option<Instant>,
}

impl Control {
    pub(crate) fn new(stream: Stream, link_timeout: Duration) -> Self {
        let incoming = Vec::with_capacity(INTRODUCTION);
        Self {
            stream,
            link_timeout,
            incoming,
            is_introduced: false,
            next_check: None,
            inquiry: None,
        }
    }

    /// So little is ever under way that the kernel takes it whole.
    fn send(&mut self, bytes: &[u8], now: Instant) -> Result<(), String> {
        self.next_check.get_or_insert(now + Stream::period(self.link_timeout));
        match self.stream.send(bytes).map_err(lost)? == bytes.len() {
            true => Ok(()),
            false => Err(lost(io::ErrorKind::WriteZero.into())),
        }
    }

    pub(crate) fn introduce(
        &mut self,
        ticket: Ticket,
        port: u16,
        now: Instant,
    ) -> Result<(), String> {
        self.send(&[&ticket.to_bytes()[..], &port.to_le_bytes()].concat(), now)
    }

    /// Reads what has come. Gives the peer's ticket and port, once.
    pub(crate) fn read(&mut self, now: Instant) -> Result<Option<(Ticket, u16)>, String> {
        self.stream.receive(&mut self.incoming).map_err(lost)?;
        let mut introduction = None;
        if !self.is_introduced {
            let Some(&[ticket @ .., low, high]) = self.incoming.first_chunk::<INTRODUCTION>()
            else {
                return Ok(None);
            };
            introduction = Some((Ticket::from_bytes(ticket), u16::from_le_bytes([low, high])));
            self.incoming.drain(..INTRODUCTION);
            self.is_introduced = true;
        }
        let pause = self.pause();
        while let Some(byte) = self.incoming.pop() {
            match (byte, &mut self.inquiry) {
                (ASK, _) => self.send(&[ANSWER], now)?,
                (ANSWER, Some(Inquiry { answers, next_question: next @ None, .. })) => {
                    (*answers, *next) = (*answers + 1, Some(now + pause));
                }
                (ANSWER, _) => {}
                _ => return Err("the peer does not speak this version of xdp".to_owned()),
            }
        }
        Ok(introduction)
    }

    /// The time between an answer and the next question.
    fn pause(&self) -> Duration {
        self.link_timeout / (2 * MOST_ANSWERS)
    }

    /// When `watch` next has work.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.inquiry
            .as_ref()
            .and_then(|it| it.next_question)
            .into_iter()
            .chain(self.next_check)
            .min()
    }

    /// Runs the timers. Says whether the peer polls and yet has not acked `waiting_since` that time.
    pub(crate) fn watch(
        &mut self,
        waiting_since: Option<Instant>,
        now: Instant,
    ) -> Result<bool, String> {
        if self.next_check.take_if(|due| *due <= now).is_some() {
            match self.stream.health(now) {
                Health::Settled => {}
                Health::Waiting => self.next_check = Some(now + Stream::period(self.link_timeout)),
                Health::Silent => {
                    return Err(format!("the link was silent for {:?}", self.link_timeout));
                }
            }
        }
        if waiting_since != self.inquiry.as_ref().map(|it| it.waiting_since) {
            let begin = |since| Inquiry {
                waiting_since: since,
                answers: 0,
                next_question: Some(since + self.pause()),
            };
            self.inquiry = waiting_since.map(begin);
        }
        let Some(inquiry) = &mut self.inquiry else { return Ok(false) };
        if inquiry.answers >= MOST_ANSWERS {
            return Ok(true);
        }
        if inquiry.next_question.take_if(|due| *due <= now).is_some() {
            self.send(&[ASK], now)?;
        }
        Ok(false)
    }
}

fn lost(error: io::Error) -> String {
    format!("connection lost: {}", net::explain(&error))
}
