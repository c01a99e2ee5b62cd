//! The thread that deals with the gateways. It does for relay what the kernel does for tcp: it
//! listens, accepts and connects, whether or not the program is inside Weft.

use crate::{
    errand::{Errand, News},
    gateways::Gateways,
    mailbox::{Receiver, Sender},
    meeting::Meeting,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::Socket;
use std::{
    io::{self, ErrorKind},
    os::unix::net::UnixStream,
    rc::Rc,
    time::Instant,
};
use weft_gateway::{Name, Request};
use weft_sdk::net;

/// Names one call among all that the module has made.
pub(crate) type Ticket = u64;

pub(crate) enum Order {
    Call(Ticket, Name),
    Abandon(Ticket),
    Meet { token: Name, is_caller: bool, socket: UnixStream },
    Stop,
}

pub(crate) enum Report {
    Called(Ticket, Result<Socket, String>),
    Caller(Socket),
    /// This rank has begun to listen at a gateway, or cannot listen there.
    Gateway(String, Result<(), String>),
}

#[derive(Clone)]
enum Purpose {
    Listen,
    Call(Ticket),
    Answer,
    Wait(Rc<Meeting>),
    Visit(Rc<Meeting>),
    /// A caller has taken a waiter's place, which the host renews only when it has dealt with that
    /// one. Until then, further callers must not take the port for closed.
    Hold(Rc<Meeting>),
}

impl Purpose {
    fn meeting(&self) -> Option<&Meeting> {
        match self {
            Self::Wait(meeting) | Self::Visit(meeting) | Self::Hold(meeting) => Some(meeting),
            _ => None,
        }
    }

    /// Whether it has been achieved, here or at another gateway.
    fn is_met(&self) -> bool {
        matches!(self, Self::Wait(meeting) | Self::Visit(meeting) if meeting.has_begun())
    }
}

struct Agent {
    gateways: Gateways,
    reports: Sender<Report>,
    errands: Vec<(Purpose, Errand)>,
}

/// Serves until it is told to stop.
pub(crate) fn run(gateways: Gateways, orders: &Receiver<Order>, reports: Sender<Report>) {
    let listen = |gateway| (Purpose::Listen, Errand::new(Request::Listen, gateway));
    let errands = (0..gateways.count()).map(listen).collect();
    let mut agent = Agent { gateways, reports, errands };
    while orders.take().into_iter().all(|order| agent.obey(order)) {
        let states = agent.sleep(orders);
        for ((purpose, mut errand), state) in
            std::mem::take(&mut agent.errands).into_iter().zip(states)
        {
            let goes_on = match state {
                _ if purpose.is_met() => false,
                State::Withdrawn => false,
                State::Ready => agent.advance(&purpose, &mut errand),
                State::Waiting => true,
            };
            agent.errands.extend(goes_on.then_some((purpose, errand)));
        }
        agent.errands.retain(|(purpose, _)| !purpose.is_met());
    }
}

enum State {
    Waiting,
    Ready,
    /// The host has closed its end of the meeting.
    Withdrawn,
}

impl Agent {
    /// Says whether to go on.
    fn obey(&mut self, order: Order) -> bool {
        match order {
            Order::Call(ticket, name) => {
                self.start(
                    Purpose::Call(ticket),
                    Request::Call(name),
                    self.gateways.first_for(&name),
                );
            }
            Order::Abandon(ticket) => {
                self.errands.retain(|(it, _)| !matches!(it, Purpose::Call(it) if *it == ticket));
            }
            Order::Meet { token, is_caller: true, socket } => {
                let purpose = Purpose::Visit(Rc::new(Meeting::new(token, socket)));
                self.start(purpose, Request::Visit(token), self.gateways.first_for(&token));
            }
            Order::Meet { token, is_caller: false, socket } => {
                let purpose = Purpose::Wait(Rc::new(Meeting::new(token, socket)));
                self.start_everywhere(&purpose, Request::Wait(token));
            }
            Order::Stop => return false,
        }
        true
    }

    fn start(&mut self, purpose: Purpose, request: Request, gateway: usize) {
        self.errands.push((purpose, Errand::new(request, gateway)));
    }

    fn start_everywhere(&mut self, purpose: &Purpose, request: Request) {
        for gateway in 0..self.gateways.count() {
            self.start(purpose.clone(), request, gateway);
        }
    }

    /// Sleeps until there is an order or an errand can go on, and gives the state of each errand.
    fn sleep(&self, orders: &Receiver<Order>) -> Vec<State> {
        let mut fds = vec![PollFd::new(orders, PollFlags::IN)];
        let mut watch = |fd| {
            fds.push(fd);
            fds.len() - 1
        };
        let places: Vec<_> = (self.errands.iter())
            .map(|(purpose, errand)| {
                let hang_up = purpose.meeting().map(|it| PollFd::new(it, PollFlags::empty()));
                (errand.awaited().map(&mut watch), hang_up.map(&mut watch), errand.deadline())
            })
            .collect();
        let deadline = places.iter().filter_map(|&(.., deadline)| deadline).min();
        let timeout = deadline.and_then(|it| Timespec::try_from(it - Instant::now()).ok());
        let _ = poll(&mut fds, timeout.as_ref());
        let (now, has_fired) = (Instant::now(), |place: Option<usize>| {
            place.is_some_and(|it| !fds[it].revents().is_empty())
        });
        let state = |(awaited, hang_up, deadline): (_, _, Option<Instant>)| match () {
            () if has_fired(hang_up) => State::Withdrawn,
            () if has_fired(awaited) || deadline.is_some_and(|it| it <= now) => State::Ready,
            () => State::Waiting,
        };
        places.into_iter().map(state).collect()
    }

    /// Says whether the errand goes on.
    fn advance(&mut self, purpose: &Purpose, errand: &mut Errand) -> bool {
        let gateway = errand.gateway();
        match (errand.advance(&self.gateways), purpose) {
            (Some(News::Registered), Purpose::Listen) => self.note(gateway, Ok(())),
            (Some(News::Ring(caller, call)), _) => {
                self.start(Purpose::Answer, Request::Answer(caller, call), gateway);
            }
            (Some(News::Joined(socket)), _) => {
                let handed_over = self.hand_over(purpose, socket);
                return handed_over.is_err_and(|error| self.retry(purpose, errand, &error));
            }
            (Some(News::Failed(error)), _) => return self.retry(purpose, errand, &error),
            (Some(News::Registered) | None, _) => {}
        }
        true
    }

    fn hand_over(&mut self, purpose: &Purpose, socket: Socket) -> io::Result<()> {
        match purpose {
            Purpose::Call(ticket) => _ = self.reports.send(Report::Called(*ticket, Ok(socket))),
            Purpose::Answer => _ = self.reports.send(Report::Caller(socket)),
            Purpose::Wait(meeting) => {
                meeting.welcome(socket)?;
                let hold = Purpose::Hold(meeting.clone());
                self.start_everywhere(&hold, Request::Hold(meeting.token()));
            }
            Purpose::Visit(meeting) => meeting.enter(socket)?,
            Purpose::Listen | Purpose::Hold(_) => return Err(ErrorKind::InvalidData.into()),
        }
        Ok(())
    }

    /// Says whether the errand goes on.
    fn retry(&mut self, purpose: &Purpose, errand: &mut Errand, error: &io::Error) -> bool {
        let gateway = errand.gateway();
        match (purpose, errand.retry(&self.gateways, error)) {
            (Purpose::Listen, _) => self.note(gateway, Err(net::explain(error))),
            // The caller waits for as long as its call is there and this rank listens.
            (Purpose::Answer, _) => {
                return error.kind() != ErrorKind::NotFound && self.gateways.is_up(gateway);
            }
            (Purpose::Call(ticket), Err(causes)) => {
                self.reports.send(Report::Called(*ticket, Err(causes)));
                return false;
            }
            (_, outcome) => return outcome.is_ok(),
        }
        true
    }

    fn note(&mut self, gateway: usize, outcome: Result<(), String>) {
        if self.gateways.note(gateway, outcome.is_ok()) {
            self.reports.send(Report::Gateway(self.gateways.label(gateway).to_owned(), outcome));
        }
    }
}
