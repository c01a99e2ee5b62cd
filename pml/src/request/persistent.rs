//! A persistent request is a proxy for a fresh request at each start.

use super::{Job, RequestId, State, flag};
use crate::{Error, ErrorKind, Result, progress::Runtime};

pub(crate) type Starter = Box<dyn FnMut() -> Result<RequestId> + Send>;

impl Runtime {
    pub(crate) fn start(&self, id: RequestId) -> Result<()> {
        let (slot, mut starter) = self.with(|engine| {
            let requests = &mut engine.core.requests;
            let slot = requests.find(id)?;
            let starter = match requests[slot].state {
                State::Inactive => requests.extras(slot).starter.take(),
                _ => None,
            };
            let Some(starter) = starter else {
                let why = if requests[slot].has(flag::PERSISTENT) {
                    "still active"
                } else {
                    "not persistent"
                };
                return Err(Error::new(
                    ErrorKind::Request,
                    format_args!("cannot start a request that is {why}"),
                ));
            };
            requests[slot].state = State::Proxy;
            requests[slot].flags &= !(flag::SEALED | flag::DELIVERED);
            Ok((slot, starter))
        })?;
        let started = starter();
        self.with(|engine| {
            let core = &mut engine.core;
            core.requests.extras(slot).starter = Some(starter);
            let inner = started.and_then(|inner| core.requests.find(inner)).inspect_err(|_| {
                core.requests[slot].state = State::Inactive;
                if core.requests[slot].has(flag::FREED) {
                    core.reclaim(slot);
                } else if let Some(waker) = core.requests.extras(slot).waker.take() {
                    core.defer(Job::Wake(waker));
                }
            })?;
            core.requests[inner].flags |= flag::ADOPTED;
            core.link(slot, inner);
            if core.requests[inner].state == State::Complete {
                core.mirror(slot, inner);
            }
            Ok(())
        })
    }
}
