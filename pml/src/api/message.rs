use crate::{
    DataMut, Owned, Request, Result, Status, Weft,
    buffer::Buffer,
    engine::finalized,
    protocol::Claimed,
    raw::{self, RequestId},
};

/// A message that a matched probe has taken. Dropping it discards it.
#[must_use]
pub struct Message {
    weft: Weft,
    status: Status,
    claimed: Option<Claimed>,
}

impl Message {
    pub(super) fn new(weft: &Weft, status: Status, claimed: Option<Claimed>) -> Self {
        Self { weft: weft.clone(), status, claimed }
    }

    /// Its source, tag and length.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// Receives it.
    pub fn recv(mut self, data: &mut (impl DataMut + ?Sized)) -> Result<Status> {
        // The data is borrowed until the wait is over.
        let id = self.start(data.target()?)?;
        raw::wait(&self.weft, id)?.into_result()
    }

    /// Starts to receive it.
    pub fn irecv<B: Owned + DataMut>(mut self, mut data: B) -> Result<Request<B>> {
        let id = self.start(data.target()?)?;
        Ok(Request::new(&self.weft, id, data, true))
    }

    /// `buffer` is lent until the request completes.
    pub(crate) fn start(&mut self, buffer: Buffer<'_>) -> Result<RequestId> {
        let claimed = self.claimed.take().ok_or_else(finalized)?;
        self.weft.runtime.with(|engine| {
            engine.receive_claimed(claimed, buffer).map(|slot| engine.core.requests.id(slot))
        })
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // A receive with no room releases the sender and its credit.
        if let Some(claimed) = self.claimed.take() {
            self.weft.runtime.with(|engine| {
                if let Ok(slot) =
                    engine.receive_claimed(claimed, Buffer::bytes(std::ptr::null_mut(), 0))
                {
                    engine.core.discard(slot);
                }
            });
        }
    }
}
