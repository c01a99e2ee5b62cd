//! Joins connections whose requests fit together, and copies between them.
//!
//! A connection is not read while its partner has a backlog. So a pair that stalls holds one read
//! in each direction, and TCP holds its sender back and no other.

use super::{Id, connection::Connection, lobby::Admitted};
use crate::{Name, Notice, Request, handshake::Notices};
use hashbrown::HashMap;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};
use weft_sdk::{Deadlines, PollSet};

/// The most that is read at once, and so the most that the gateway holds for one connection.
const READ_LEN: usize = 64 << 10;

struct Line {
    connection: Connection,
    role: Role,
}

enum Role {
    /// It waits for notices, and has nothing to say.
    Parked {
        name: Name,
        request: Request,
        notices: Notices,
    },
    Joined(Id),
    /// It has been told that it is over. What it still sends is dropped.
    Ending,
}

pub(super) struct Switchboard {
    poll_set: PollSet,
    pub(super) max_connections: usize,
    lines: HashMap<Id, Line>,
    listeners: BTreeMap<Name, Id>,
    /// By callee, with the caller's name.
    calls: BTreeMap<(Name, Id), Name>,
    /// By token, oldest first.
    waiters: BTreeSet<(Name, Id)>,
    holders: BTreeSet<(Name, Id)>,
    checks: Deadlines<Id>,
    buffer: Vec<u8>,
    has_warned: bool,
}

impl Switchboard {
    pub(super) fn new(poll_set: PollSet, max_connections: usize) -> Self {
        let (lines, listeners, calls, waiters, holders, checks) = Default::default();
        let (buffer, has_warned) = (Vec::with_capacity(READ_LEN), false);
        Self {
            poll_set,
            max_connections,
            lines,
            listeners,
            calls,
            waiters,
            holders,
            checks,
            buffer,
            has_warned,
        }
    }

    pub(super) fn admit(&mut self, admitted: Admitted) {
        let Admitted { id, socket, name, application, mut notices } = admitted;
        let Ok(mut connection) = Connection::new(socket, application.link_timeout) else { return };
        let request = application.request;
        let other = match self.place(id, name, request) {
            Ok(other) => other,
            Err(refusal) => {
                connection.write(&notices.seal(refusal));
                return;
            }
        };
        self.lines.insert(id, Line { connection, role: Role::Parked { name, request, notices } });
        match (request, other) {
            (_, None) => self.tell(id, Notice::Registered),
            (Request::Call(_), Some(callee)) => {
                self.watch(id);
                self.tell(callee, Notice::Ring(name, id));
            }
            (_, Some(other)) => self.join(id, other),
        }
    }

    /// Enters a request in its table. Gives the connection that it is for, if any, or the refusal.
    fn place(&mut self, id: Id, name: Name, request: Request) -> Result<Option<Id>, Notice> {
        match request {
            Request::Listen => {
                self.listeners.get(&name).copied().into_iter().for_each(|old| self.close(old));
                self.find_room(1)?;
                self.listeners.insert(name, id);
                Ok(None)
            }
            Request::Call(callee) => {
                let listener = *self.listeners.get(&callee).ok_or(Notice::Absent)?;
                self.find_room(2)?;
                if self.lines[&listener].connection.backlog_len() > READ_LEN / 2 {
                    return Err(Notice::Full);
                }
                self.calls.insert((callee, id), name);
                Ok(Some(listener))
            }
            Request::Answer(caller, call) => {
                self.calls.get(&(name, call)).filter(|&it| *it == caller).ok_or(Notice::Absent)?;
                self.calls.remove(&(name, call));
                Ok(Some(call))
            }
            Request::Wait(token) => {
                self.find_room(2)?;
                self.waiters.insert((token, id));
                Ok(None)
            }
            Request::Visit(token) => {
                let oldest =
                    |all: &BTreeSet<_>| all.range((token, 0)..=(token, Id::MAX)).next().copied();
                let refusal = oldest(&self.holders).map_or(Notice::Absent, |_| Notice::Busy);
                let (_, waiter) = oldest(&self.waiters).ok_or(refusal)?;
                self.waiters.remove(&(token, waiter));
                Ok(Some(waiter))
            }
            Request::Hold(token) => {
                self.find_room(1)?;
                self.holders.insert((token, id));
                Ok(None)
            }
        }
    }

    /// A caller and a waiter each keep a place for their partner, so a full gateway still joins them.
    fn find_room(&mut self, wanted: usize) -> Result<(), Notice> {
        let taken = self.lines.len() + self.calls.len() + self.waiters.len();
        self.has_warned &= taken > self.max_connections / 2;
        if taken + wanted <= self.max_connections {
            return Ok(());
        }
        if !std::mem::replace(&mut self.has_warned, true) {
            log::warn!("refusing connections: --max-connections is {}", self.max_connections);
        }
        Err(Notice::Full)
    }

    fn join(&mut self, one: Id, other: Id) {
        for (id, partner) in [(one, other), (other, one)] {
            let Some(line) = self.lines.get_mut(&id) else { continue };
            if let Role::Parked { mut notices, .. } =
                std::mem::replace(&mut line.role, Role::Joined(partner))
            {
                self.write(id, &notices.seal(Notice::Joined));
            }
        }
        [one, other].into_iter().for_each(|id| self.watch(id));
    }

    fn tell(&mut self, id: Id, notice: Notice) {
        if let Some(Line { role: Role::Parked { notices, .. }, .. }) = self.lines.get_mut(&id) {
            let message = notices.seal(notice);
            self.write(id, &message);
            self.watch(id);
        }
    }

    /// Says whether it has left a backlog.
    fn write(&mut self, id: Id, bytes: &[u8]) -> bool {
        let Some(Line { connection, .. }) = self.lines.get_mut(&id) else { return false };
        connection.write(bytes).into_iter().for_each(|time| self.checks.set(time, id));
        connection.backlog_len() > 0
    }

    fn may_read(&self, role: &Role) -> bool {
        let Role::Joined(partner) = role else { return true };
        self.lines.get(partner).is_none_or(|partner| partner.connection.backlog_len() == 0)
    }

    fn watch(&mut self, id: Id) {
        let wants_input = self.lines.get(&id).is_some_and(|line| self.may_read(&line.role));
        let Some(line) = self.lines.get_mut(&id) else { return };
        if line.connection.watch(&self.poll_set, id, wants_input).is_err() {
            self.close(id);
        }
    }

    /// Serves a connection that is ready, and says whether it is one of ours.
    pub(super) fn serve(&mut self, id: Id) -> bool {
        let Some(line) = self.lines.get_mut(&id) else { return false };
        let partner = if let Role::Joined(partner) = line.role { Some(partner) } else { None };
        let mut has_changed = line.connection.backlog_len() > 0;
        if has_changed {
            line.connection.flush();
        }
        let (line, mut bytes) = (&self.lines[&id], std::mem::take(&mut self.buffer));
        let read = if self.may_read(&line.role) { line.connection.read(&mut bytes) } else { Ok(0) };
        match (read, &line.role) {
            (Ok(0), _) | (Ok(_), Role::Ending) => {}
            (Ok(_), &Role::Joined(partner)) => has_changed |= self.write(partner, &bytes),
            _ => self.close(id),
        }
        bytes.clear();
        self.buffer = bytes;
        if has_changed {
            partner.into_iter().chain([id]).for_each(|id| self.watch(id));
        }
        true
    }

    fn close(&mut self, id: Id) {
        match self.lines.remove(&id).map(|line| line.role) {
            Some(Role::Joined(partner)) => self.end(partner),
            Some(Role::Parked { name, request: Request::Listen, .. }) => {
                self.listeners.remove(&name);
                while let Some((&call, _)) = self.calls.range((name, 0)..=(name, Id::MAX)).next() {
                    self.calls.remove(&call);
                    self.tell(call.1, Notice::Absent);
                    self.end(call.1);
                }
            }
            Some(Role::Parked { request: Request::Call(to) | Request::Wait(to), .. }) => {
                self.calls.remove(&(to, id));
                self.waiters.remove(&(to, id));
            }
            Some(Role::Parked { request: Request::Hold(token), .. }) => {
                self.holders.remove(&(token, id));
            }
            _ => {}
        }
    }

    fn end(&mut self, id: Id) {
        if let Some(line) = self.lines.get_mut(&id) {
            line.role = Role::Ending;
            line.connection.end();
            self.watch(id);
        }
    }

    /// Closes the connections whose links have fallen silent, and says when to look again.
    pub(super) fn check(&mut self, now: Instant) -> Option<Instant> {
        while let Some(id) = self.checks.take_due(now) {
            match self.lines.get_mut(&id).map(|line| line.connection.check(now)) {
                Some(Ok(Some(next))) => self.checks.set(next, id),
                Some(Err(_)) => self.close(id),
                Some(Ok(None)) | None => {}
            }
        }
        self.checks.next()
    }
}
