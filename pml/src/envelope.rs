//! What a message is matched by.

use std::fmt;

/// A process's place in a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Rank(pub u32);

impl Rank {
    /// As a source: a message from any rank fits.
    pub const ANY: Self = Self(u32::MAX);
    /// No one: a send to it or a receive from it completes at once.
    pub const NULL: Self = Self(u32::MAX - 1);
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ANY => f.write_str("any"),
            Self::NULL => f.write_str("null"),
            Self(rank) => rank.fmt(f),
        }
    }
}

/// A message's label, from 0 to [`Weft::max_tag`](crate::Weft::max_tag). Negative tags are
/// Weft's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Tag(pub i32);

impl Tag {
    /// In a receive: any tag that a user can send fits.
    pub const ANY: Self = Self(-1);
    /// What ranks tell each other in finalize.
    pub(crate) const FINALIZE: Self = Self(-2);
    /// A notice of a death.
    pub(crate) const DEATH: Self = Self(-3);
    /// A notice that a communicator with members of several jobs has lost one.
    pub(crate) const DEATH_AMONG_JOBS: Self = Self(-16);
    /// A context, and the number of its holders, one of which is done with it.
    pub(crate) const RELEASED: Self = Self(-4);
    /// Accesses to a window, or the answer to them.
    pub(crate) const WINDOW: Self = Self(-5);
    /// A question of `weft inspect`, or its answer.
    pub(crate) const INQUIRY: Self = Self(-20);
    /// What some ranks have counted for the job's report.
    pub(crate) const REPORT: Self = Self(-21);

    /// A collective's: it wakes a member that waits for a shared segment.
    pub(crate) const WAKEUP: Self = Self(-1025);

    /// Whether it is neither the program's nor a collective's.
    pub(crate) fn is_wefts_own(self) -> bool {
        (-1024..Self::ANY.0).contains(&self.0)
    }

    pub(crate) fn is_internal(self) -> bool {
        self < Self::ANY
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ANY => f.write_str("any"),
            Self(tag) => tag.fmt(f),
        }
    }
}

/// Keeps one communicator's messages from another's. A process never has it twice at a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Context(pub u64);

impl Context {
    /// The low bits tell a communicator's own context from those that it derives.
    pub(crate) const DERIVED_BITS: u32 = 3;

    /// The context of the communicator that this one belongs to.
    pub(crate) fn family(self) -> Self {
        Self(self.0 >> Self::DERIVED_BITS << Self::DERIVED_BITS)
    }
}

/// When a send may complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Once its buffer may be reused, which for a large message is after it is matched.
    #[default]
    Standard,
    /// Only once a receive has matched it.
    Synchronous,
    /// As standard. The caller promises that the receive is already posted.
    Ready,
    /// At once: the message is copied to the attached buffer.
    Buffered,
}

/// A message's envelope or, with wildcards, a receive's pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Envelope {
    pub(crate) context: Context,
    pub(crate) source: Rank,
    pub(crate) tag: Tag,
}

impl Envelope {
    pub(crate) const EMPTY: Self = Self { context: Context(0), source: Rank::ANY, tag: Tag::ANY };

    /// Whether this pattern takes `message`.
    #[inline(always)]
    pub(crate) fn takes(&self, message: &Self) -> bool {
        self.context == message.context
            && (self.address() == message.address()
                || ((self.source == message.source || self.source == Rank::ANY)
                    && (self.tag == message.tag || (self.tag == Tag::ANY && message.tag.0 >= 0))))
    }

    /// The source and the tag in one word.
    #[inline(always)]
    pub(crate) fn address(&self) -> u64 {
        u64::from(self.source.0) | u64::from(self.tag.0 as u32) << 32
    }

    /// What a receive from no one reports.
    pub(crate) fn of_null(self) -> Self {
        Self { source: Rank::NULL, tag: Tag::ANY, ..self }
    }

    /// For a call from a fast path: a pair is passed in registers, where a struct is not.
    #[inline(always)]
    pub(crate) fn to_words(self) -> (u64, u64) {
        (self.context.0, self.address())
    }

    #[inline(always)]
    pub(crate) fn from_words((context, address): (u64, u64)) -> Self {
        Self {
            context: Context(context),
            source: Rank(address as u32),
            tag: Tag((address >> 32) as i32),
        }
    }
}
