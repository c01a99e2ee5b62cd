//! Which threads wait, since when, and for what.
//!
//! Calls record nothing as they start. A wait that has lasted for [`LONG`] notes what it is for,
//! and has the binding find the name of the function that it is in. None of that allocates.

use crate::{
    Context,
    process::{Addressed, PeerId},
    request::RequestId,
};
use std::{
    cell::Cell,
    sync::OnceLock,
    time::{Duration, Instant},
};

pub(crate) const LONG: Duration = Duration::from_millis(20);

/// A collective's name and root.
type Collective = (&'static str, Option<u32>);

static NAMER: OnceLock<fn() -> Option<&'static str>> = OnceLock::new();

thread_local! {
    /// The blocking collective that this thread entered last.
    static COLLECTIVE: Cell<Collective> = const { Cell::new(("", None)) };
}

/// Tells `weft inspect` how to learn which of a binding's functions the calling thread is in.
/// `namer` runs outside any lock, once in each wait that lasts long.
pub fn name_calls_by(namer: fn() -> Option<&'static str>) {
    NAMER.get_or_init(|| namer);
}

/// The engine's lock must not be held.
pub(crate) fn calling_function() -> Option<&'static str> {
    NAMER.get()?()
}

#[inline(always)]
pub(crate) fn enter_collective(collective: Collective) {
    COLLECTIVE.set(collective);
}

fn this_thread() -> usize {
    COLLECTIVE.with(|cell| std::ptr::from_ref(cell).addr())
}

/// What a wait is for.
pub(crate) enum Subject {
    Request(RequestId),
    Message(Addressed),
    /// A lock in shared memory, with those that hold it or wait for it.
    Lock {
        window: Context,
        target: PeerId,
        claimants: Vec<PeerId>,
    },
    Other,
}

/// What a call says of a wait that the engine does not see in full.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    /// Such as `a job to connect`.
    pub(crate) awaited: &'static str,
    /// The call's communicator and its name, if it is a collective.
    pub(crate) collective: Option<(Context, &'static str)>,
}

/// One thread's wait.
pub(crate) struct Entry {
    thread: usize,
    pub(crate) since: Instant,
    /// A label lasts through the waits of the engine inside it.
    pub(crate) label: Option<Label>,
    pub(crate) function: Option<&'static str>,
    /// It counts only if the subject is a collective's message.
    pub(crate) collective: Collective,
    /// It is known once the wait is long.
    pub(crate) subject: Option<Subject>,
}

pub(crate) struct Waits {
    entries: Vec<Entry>,
    /// Since when some thread has waited.
    since: Instant,
    /// How long any has before that, if that is wanted.
    total: Option<Duration>,
}

/// All that changes it concerns the calling thread.
impl Waits {
    pub(crate) fn new() -> Self {
        Self { entries: Vec::with_capacity(4), since: Instant::now(), total: None }
    }

    fn entry(&mut self, now: Instant) -> &mut Entry {
        let thread = this_thread();
        let at = self.entries.iter().position(|entry| entry.thread == thread);
        let at = at.unwrap_or_else(|| {
            if self.entries.is_empty() {
                self.since = now;
            }
            let (label, function, collective, subject) = Default::default();
            self.entries.push(Entry { thread, since: now, label, function, collective, subject });
            self.entries.len() - 1
        });
        &mut self.entries[at]
    }

    /// The thread waits. Gives the time until a [`note`](Self::note) is due, unless it has one.
    pub(crate) fn go_on(&mut self, now: Instant) -> Option<Duration> {
        let entry = self.entry(now);
        entry.subject.is_none().then(|| (entry.since + LONG).saturating_duration_since(now))
    }

    pub(crate) fn note(&mut self, function: Option<&'static str>, subject: Subject) {
        let entry = self.entry(Instant::now());
        (entry.function, entry.collective) = (function, COLLECTIVE.get());
        entry.subject = Some(subject);
    }

    /// The engine's wait is over.
    #[inline]
    pub(crate) fn end(&mut self) {
        if !self.entries.is_empty() {
            self.end_unless(|entry| entry.label.is_some());
        }
    }

    /// Says whether the label is the thread's outermost, which alone is shown and must be ended.
    pub(crate) fn begin_label(&mut self, label: Label, function: Option<&'static str>) -> bool {
        let entry = self.entry(Instant::now());
        let is_outermost = entry.label.is_none();
        entry.label.get_or_insert(label);
        entry.function = entry.function.or(function);
        is_outermost
    }

    pub(crate) fn end_label(&mut self) {
        self.end_unless(|_| false);
    }

    fn end_unless(&mut self, goes_on: impl Fn(&Entry) -> bool) {
        let thread = this_thread();
        let Some(at) = self.entries.iter().position(|entry| entry.thread == thread) else { return };
        if goes_on(&self.entries[at]) {
            self.entries[at].subject = None;
            return;
        }
        self.entries.remove(at);
        if let Some(total) = self.total.as_mut().filter(|_| self.entries.is_empty()) {
            *total += self.since.elapsed();
        }
    }

    /// Those of which something is known.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.label.is_some() || entry.subject.is_some())
    }

    pub(crate) fn start_timing(&mut self) {
        self.total = Some(Duration::ZERO);
    }

    /// For how long at least one thread has waited, up to the last moment at which none did.
    pub(crate) fn total(&self) -> Duration {
        self.total.unwrap_or_default()
    }
}
