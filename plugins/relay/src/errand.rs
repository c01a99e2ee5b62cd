//! One request to the gateways, made again until it succeeds or its time is up.

use crate::gateways::Gateways;
use rustix::event::{PollFd, PollFlags};
use socket2::Socket;
use std::{
    collections::BTreeMap,
    io,
    time::{Duration, Instant},
};
use weft_gateway::{Client, Name, Notice, Request};
use weft_sdk::net;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// A gateway has at least this long for its handshake, however short the link timeout is.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

enum Stage {
    Pausing {
        until: Instant,
    },
    /// The deadline is for the gateway's handshake. The other rank may take as long as it likes.
    Asking {
        client: Box<Client>,
        deadline: Instant,
    },
    /// It is joined, and the other side speaks first.
    Listening(Socket),
}

/// What has come of an errand.
pub(crate) enum News {
    Registered,
    Ring(Name, u64),
    /// If the other side speaks first, the socket is readable.
    Joined(Socket),
    /// Call `retry`, or drop the errand.
    Failed(io::Error),
}

pub(crate) struct Errand {
    request: Request,
    gateway: usize,
    stage: Stage,
    began: Instant,
    pause: Duration,
    /// By gateway, why the latest attempt there failed.
    causes: BTreeMap<usize, String>,
}

impl Errand {
    pub(crate) fn new(request: Request, gateway: usize) -> Self {
        let (began, causes) = (Instant::now(), BTreeMap::new());
        let stage = Stage::Pausing { until: began };
        Self { request, gateway, stage, began, pause: FIRST_PAUSE, causes }
    }

    /// Where it is being tried.
    pub(crate) fn gateway(&self) -> usize {
        self.gateway
    }

    /// What it waits for, beside its `deadline`.
    pub(crate) fn awaited(&self) -> Option<PollFd<'_>> {
        match &self.stage {
            Stage::Pausing { .. } => None,
            Stage::Asking { client, .. } => {
                let flags = if client.is_connecting() { PollFlags::OUT } else { PollFlags::IN };
                Some(PollFd::new(&**client, flags))
            }
            Stage::Listening(socket) => Some(PollFd::new(socket, PollFlags::IN)),
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        match &self.stage {
            Stage::Pausing { until } => Some(*until),
            Stage::Asking { client, deadline } => (!client.has_asked()).then_some(*deadline),
            Stage::Listening(_) => None,
        }
    }

    /// Takes the next step. Call it when what it awaits is ready, or its deadline has come.
    pub(crate) fn advance(&mut self, gateways: &Gateways) -> Option<News> {
        self.step(gateways).unwrap_or_else(|error| Some(News::Failed(error)))
    }

    fn step(&mut self, gateways: &Gateways) -> io::Result<Option<News>> {
        let now = Instant::now();
        let (mut client, deadline) =
            match std::mem::replace(&mut self.stage, Stage::Pausing { until: now }) {
                Stage::Pausing { .. } => {
                    let patience = gateways.link_timeout() / gateways.count() as u32;
                    let client = Box::new(gateways.ask(self.gateway, self.request)?);
                    (client, now + patience.max(LEAST_PATIENCE))
                }
                Stage::Asking { client, deadline } => (client, deadline),
                Stage::Listening(socket) => return Ok(Some(News::Joined(socket))),
            };
        let news = match client.advance()? {
            None if !client.has_asked() && deadline <= now => {
                return Err(io::Error::other("it does not answer"));
            }
            None => None,
            Some(Notice::Registered) => {
                self.pause = FIRST_PAUSE;
                Some(News::Registered)
            }
            Some(Notice::Ring(caller, call)) => Some(News::Ring(caller, call)),
            Some(Notice::Joined) if matches!(self.request, Request::Call(_) | Request::Wait(_)) => {
                return Ok(Some(News::Joined(client.into_socket()?)));
            }
            Some(Notice::Joined) => {
                self.stage = Stage::Listening(client.into_socket()?);
                return Ok(None);
            }
            Some(Notice::Absent) => {
                return Err(io::Error::new(io::ErrorKind::NotFound, "the peer is not there"));
            }
            Some(Notice::Busy) => {
                // The other side is there, so this is no failure, and the caller's patience counts.
                self.causes.clear();
                self.began = now;
                self.rest(gateways);
                return Ok(None);
            }
            Some(Notice::Full) => {
                return Err(io::Error::other("it is full: raise its --max-connections"));
            }
        };
        self.stage = Stage::Asking { client, deadline };
        Ok(news)
    }

    /// Plans another attempt after a failure. A call or a visit goes on to the next gateway, and
    /// gives up after the link timeout if it has tried them all. The others stay where they are.
    pub(crate) fn retry(&mut self, gateways: &Gateways, error: &io::Error) -> Result<(), String> {
        let cause = format!("{}: {}", gateways.label(self.gateway), net::explain(error));
        self.causes.insert(self.gateway, cause);
        if matches!(self.request, Request::Call(_) | Request::Visit(_)) {
            self.gateway = (self.gateway + 1) % gateways.count();
            let has_tried_all = self.causes.len() == gateways.count();
            if has_tried_all && self.began.elapsed() >= gateways.link_timeout() {
                return Err(self.causes.values().cloned().collect::<Vec<_>>().join("; "));
            }
        }
        self.rest(gateways);
        Ok(())
    }

    /// Pauses before the next attempt, longer each time.
    fn rest(&mut self, gateways: &Gateways) {
        self.stage = Stage::Pausing { until: Instant::now() + self.pause };
        let longest = (gateways.link_timeout() / 20).clamp(10 * FIRST_PAUSE, LEAST_PATIENCE);
        self.pause = longest.min(self.pause * 2);
    }
}
