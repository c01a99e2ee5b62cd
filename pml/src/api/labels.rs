//! What `weft inspect` is told of communicators, and of waits outside the engine.

use crate::{
    Comm, Purpose, Weft,
    inspect::{self, LONG, Label, Subject},
};
use std::{marker::PhantomData, time::Duration};

impl Comm {
    /// Gives it the name by which `weft inspect` shows it on this rank.
    pub fn set_name(&self, name: &str) {
        self.set_name_as(Purpose::Communicator, name);
    }

    /// As [`set_name`](Self::set_name), for the communicator of a window or of a file.
    #[doc(hidden)]
    pub fn set_name_as(&self, purpose: Purpose, name: &str) {
        self.weft().runtime().with(|worker| worker.set_name(self.context(), purpose, name));
    }

    /// For a collective `call` that waits for something outside the job. It takes some microseconds.
    pub(crate) fn label_wait(&self, call: &'static str, awaited: &'static str) -> WaitLabel<'_> {
        let label = Label { awaited, collective: Some((self.context(), call)) };
        WaitLabel::new(self.weft(), label, inspect::calling_function())
    }
}

/// While it lives, its thread counts as waiting, for `weft inspect` and in the job's report.
#[must_use]
pub(crate) struct WaitLabel<'a> {
    weft: &'a Weft,
    is_outermost: bool,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl<'a> WaitLabel<'a> {
    fn new(weft: &'a Weft, label: Label, function: Option<&'static str>) -> Self {
        let is_outermost =
            weft.runtime().with(|worker| worker.waits().begin_label(label, function));
        Self { weft, is_outermost, _stays_on_its_thread: PhantomData }
    }

    /// For a wait that may be over in a moment, and so does not look for its function yet.
    pub(crate) fn brief(weft: &'a Weft, awaited: &'static str) -> Self {
        Self::new(weft, Label { awaited, collective: None }, None)
    }

    pub(crate) fn note_if_long(&self, waited: Duration, subject: impl FnOnce() -> Subject) {
        if waited >= LONG {
            let (function, subject) = (inspect::calling_function(), subject());
            self.weft.runtime().with(|worker| worker.waits().note(function, subject));
        }
    }
}

impl Drop for WaitLabel<'_> {
    fn drop(&mut self) {
        self.weft.runtime().with(|worker| match self.is_outermost {
            true => worker.waits().end_label(),
            false => worker.waits().end(),
        });
    }
}
