//! A file's non-blocking collective calls. They run one after another, so every rank takes their
//! steps in the same order. Each step is taken within whichever call of the PML ends the one before.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Wake, Waker},
};

use weft_pml::Weft;

use crate::{Result, lock};

struct Task(Pin<Box<dyn Future<Output = ()>>>);

// SAFETY: the promise made to `Queue::push`.
unsafe impl Send for Task {}

#[derive(Default)]
pub(crate) struct Queue(Mutex<State>);

#[derive(Default)]
struct State {
    tasks: VecDeque<Task>,
    /// A thread has taken the first task out, and polls it.
    is_running: bool,
    /// That task was woken meanwhile.
    is_woken: bool,
}

impl Queue {
    /// # Safety
    /// `task` may move between threads, though it holds pointers.
    pub(crate) unsafe fn push(self: &Arc<Self>, task: impl Future<Output = ()> + 'static) {
        lock(&self.0).tasks.push_back(Task(Box::pin(task)));
        self.wake_by_ref();
    }

    /// Waits until every task has ended.
    pub(crate) fn drain(self: &Arc<Self>, weft: &Weft) -> Result<()> {
        if matches!(&*lock(&self.0), State { tasks, is_running: false, .. } if tasks.is_empty()) {
            return Ok(());
        }
        let (request, completer) = weft.generalized()?;
        // SAFETY: a completer is `Send`.
        unsafe { self.push(async { completer.complete(Ok(Default::default())) }) };
        Ok(request.wait().1.map(drop)?)
    }
}

impl Wake for Queue {
    fn wake(self: Arc<Self>) {
        let (waker, mut state) = (Waker::from(self.clone()), lock(&self.0));
        state.is_woken = true;
        if std::mem::replace(&mut state.is_running, true) {
            return;
        }
        while std::mem::take(&mut state.is_woken)
            && let Some(mut task) = state.tasks.pop_front()
        {
            drop(state);
            let is_pending = task.0.as_mut().poll(&mut Context::from_waker(&waker)).is_pending();
            let unfinished = is_pending.then_some(task);
            state = lock(&self.0);
            match unfinished {
                Some(task) => state.tasks.push_front(task),
                None => state.is_woken = true,
            }
        }
        state.is_running = false;
    }
}
