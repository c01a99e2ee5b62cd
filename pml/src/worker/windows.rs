//! Carries the messages of windows. While there is no window, a poll pays one load for that.

use super::Worker;
use crate::{
    Context, Error, Mode, Result,
    buffer::Buffer,
    process::{Addressed, Directory, Failures, PeerId},
    request::{Call, Requests, Slot, Started},
    rma::{Access, Carrier, Windows},
    transport::{Module, ModuleId},
};

impl Worker {
    /// The windows are out of the worker meanwhile, so a poll from inside `action` passes them over.
    #[inline]
    pub(crate) fn with_windows<R>(
        &mut self,
        action: impl FnOnce(&mut Windows, &mut Self) -> Result<R>,
    ) -> Result<R> {
        self.check_open()?;
        let mut windows = self.windows.take().unwrap_or_default();
        let result = action(&mut windows, self);
        self.windows = Some(windows);
        result
    }

    #[inline]
    pub(crate) fn access<R>(
        &mut self,
        window: Context,
        action: impl FnOnce(&mut Access<'_, Self>) -> Result<R>,
    ) -> Result<R> {
        self.with_windows(|windows, worker| action(&mut windows.access(worker, window)))
    }

    #[inline(always)]
    pub(super) fn poll_windows(&mut self) -> bool {
        self.windows.is_some() && self.poll_windows_now()
    }

    #[inline(never)]
    fn poll_windows_now(&mut self) -> bool {
        let Some(mut windows) = self.windows.take() else { return false };
        let worked = windows.progress(self);
        self.windows = Some(windows).filter(|windows| !(worked && windows.is_over()));
        worked
    }

    pub(super) fn have_windows_work(&mut self) -> bool {
        self.windows.is_some()
            && self.with_windows(|windows, worker| Ok(windows.has_work(worker))) == Ok(true)
    }

    /// The failure of the first of `peers` that has failed. If one does later, that will show.
    pub(crate) fn first_failure(
        &mut self,
        mut peers: impl Iterator<Item = PeerId>,
    ) -> Option<(PeerId, Error)> {
        peers.find_map(|peer| {
            self.liveness.note_probe(peer);
            self.protocol.failures.of(peer).map(|error| (peer, error.clone()))
        })
    }
}

impl Carrier for Worker {
    #[inline]
    fn me(&self, peer: PeerId) -> PeerId {
        PeerId::from_index(self.directory.alias(peer))
    }

    fn directory(&self) -> &Directory {
        &self.directory
    }

    #[inline]
    fn requests(&mut self) -> &mut Requests {
        &mut self.protocol.requests
    }

    #[inline]
    fn failures(&self) -> &Failures {
        &self.protocol.failures
    }

    fn send(&mut self, to: Addressed, buffer: Buffer<'_>) -> Result<Option<Slot>> {
        match buffer.datatype.is_none().then(|| self.try_send(to, buffer, Call::Blocking)).flatten()
        {
            Some(Started::Done) => Ok(None),
            Some(Started::Request(request)) => Ok(Some(request.slot())),
            None => Worker::send(self, to, buffer, Mode::Standard, Call::Alone).map(Some),
        }
    }

    fn post(&mut self, from: Addressed, buffer: Buffer<'_>) -> Result<Slot> {
        Worker::post(self, from, buffer)
    }

    fn cancel(&mut self, slot: Slot) {
        Worker::cancel(self, slot);
    }

    fn only_rail(&mut self, peer: PeerId) -> Option<ModuleId> {
        let (host, _) = self.protocol.host()?;
        match host.channels().get(peer)?.lanes()?.bulk[..] {
            [rail] => Some(rail),
            _ => None,
        }
    }

    fn module(&mut self, id: ModuleId) -> &mut Module {
        &mut self.modules[id]
    }

    #[inline]
    fn ended_transfers(&mut self) -> &mut Vec<(u64, u32)> {
        &mut self.protocol.ended_transfers
    }
}
