use crate::{
    Error, Result,
    envelope::{Context, Envelope, Rank, Tag},
};

/// How an operation ended, or what a probe found. The default is MPI's empty status.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Who sent the message.
    pub source: Rank,
    /// Its tag.
    pub tag: Tag,
    /// Its length in bytes.
    pub sent: usize,
    /// The bytes that reached the buffer: fewer than `sent` if it was truncated.
    pub delivered: usize,
    /// It was cancelled, and no byte was or will be delivered.
    pub cancelled: bool,
    /// Why it failed. The safe calls return this as their error instead.
    pub error: Option<Error>,
    /// Its communicator's context.
    pub context: Context,
    /// What [`raw::attach`](crate::raw::attach) stored, or 0.
    pub attachment: usize,
    /// The request is persistent, so its id is still valid.
    pub persistent: bool,
}

impl Default for Status {
    #[inline]
    fn default() -> Self {
        Self::of(Envelope::EMPTY, 0, 0)
    }
}

impl Status {
    #[inline(always)]
    pub(crate) fn of(envelope: Envelope, sent: usize, delivered: usize) -> Self {
        let Envelope { context, source, tag } = envelope;
        Self {
            source,
            tag,
            sent,
            delivered,
            cancelled: false,
            error: None,
            context,
            attachment: 0,
            persistent: false,
        }
    }

    #[inline(always)]
    pub(crate) fn envelope(&self) -> Envelope {
        Envelope { context: self.context, source: self.source, tag: self.tag }
    }

    #[inline]
    pub(crate) fn into_result(mut self) -> Result<Self> {
        self.error.take().map_or(Ok(self), Err)
    }
}
