use crate::{
    DataMut, Error, Owned, Request, Result, Status, Weft,
    buffer::Buffer,
    raw::{self, RequestId},
    request::Way,
    worker::Claimed,
};

/// A message that a matched probe has taken. Dropping it discards it.
#[must_use]
pub struct Message {
    weft: Weft,
    status: Status,
    claimed: Option<Claimed>,
}

impl Message {
    pub(super) fn new(weft: &Weft, (status, claimed): (Status, Claimed)) -> Self {
        Self { weft: weft.clone(), status, claimed: Some(claimed) }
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
        Ok(Request::new(&self.weft, id, data, Way::Receive))
    }

    /// `buffer` is lent until the request completes.
    pub(crate) fn start(&mut self, buffer: Buffer<'_>) -> Result<RequestId> {
        let claimed = self.claimed.take().ok_or_else(Error::finalized)?;
        self.weft.runtime().with(|worker| {
            worker.receive_claimed(claimed, buffer).map(|slot| worker.requests().id(slot))
        })
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if let Some(claimed) = self.claimed.take() {
            self.weft.runtime().with(|worker| worker.discard_claimed(claimed));
        }
    }
}
