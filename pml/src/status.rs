use crate::{
    Error, ErrorKind, Result,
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

    /// The error of a collective's transfer that should have moved `expected` bytes.
    pub(crate) fn error_in_collective(self, expected: usize) -> Option<Error> {
        let Self { source, delivered, error, cancelled, .. } = self;
        let is_short = delivered < expected && source != Rank::NULL && !cancelled;
        error.or_else(|| {
            let message = format_args!(
                "the members of a collective disagree on a length: {delivered} bytes came \
                 through rank {source} where {expected} were due"
            );
            is_short.then(|| Error::new(ErrorKind::Count, message))
        })
    }

    #[inline]
    pub(crate) fn into_result(mut self) -> Result<Self> {
        self.error.take().map_or(Ok(self), Err)
    }
}
