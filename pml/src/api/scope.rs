use crate::{
    Comm, Data, DataMut, Mode, Rank, Result, Status, Tag,
    raw::{self, RequestId, State},
};
use std::{cell::RefCell, marker::PhantomData};

/// Starts operations on borrowed memory, all of which end before the scope does.
pub struct Scope<'env> {
    comm: &'env Comm,
    /// `None` once it has been waited for.
    requests: RefCell<Vec<Option<RequestId>>>,
    _borrows: PhantomData<&'env mut &'env ()>,
}

/// An operation in a [`Scope`], which waits for it if no one else does.
pub struct ScopedRequest<'scope, 'env> {
    scope: &'scope Scope<'env>,
    position: usize,
    id: RequestId,
}

impl Comm {
    /// Runs `body`, then waits for what it started, and fails if one of those did. If `body`
    /// fails or panics, they are cancelled first.
    ///
    /// ```
    /// # use weft_pml::{Tag, Weft};
    /// # let weft = Weft::init()?;
    /// # let (world, neighbour) = (weft.world(), weft.rank());
    /// let mut row = [1, 2, 3, 0];
    /// let (inner, halo) = row.split_at_mut(3);
    /// world.scope(|scope| {
    ///     scope.irecv(halo, neighbour, Tag(0))?;
    ///     scope.isend(&inner[..1], neighbour, Tag(0))?;
    ///     Ok(())
    /// })?;
    /// assert_eq!(row, [1, 2, 3, 1]);
    /// # weft.finalize()?;
    /// # Ok::<(), weft_pml::Error>(())
    /// ```
    pub fn scope<'env, R>(&'env self, body: impl FnOnce(&Scope<'env>) -> Result<R>) -> Result<R> {
        let scope = Scope { comm: self, requests: RefCell::default(), _borrows: PhantomData };
        let result = body(&scope)?;
        scope.wait_for_the_rest().map(|()| result)
    }
}

impl<'env> Scope<'env> {
    /// Starts a send.
    pub fn isend(
        &self,
        data: &'env (impl Data + ?Sized),
        to: Rank,
        tag: Tag,
    ) -> Result<ScopedRequest<'_, 'env>> {
        self.isend_in(Mode::Standard, data, to, tag)
    }

    /// Starts a send in another mode.
    pub fn isend_in(
        &self,
        mode: Mode,
        data: &'env (impl Data + ?Sized),
        to: Rank,
        tag: Tag,
    ) -> Result<ScopedRequest<'_, 'env>> {
        // SAFETY: the data outlives the scope, which cannot be leaked and ends every request.
        unsafe { raw::isend(self.comm, data.source()?, to, tag, mode) }.map(|id| self.track(id))
    }

    /// Starts a receive.
    pub fn irecv(
        &self,
        data: &'env mut (impl DataMut + ?Sized),
        from: Rank,
        tag: Tag,
    ) -> Result<ScopedRequest<'_, 'env>> {
        // SAFETY: the data outlives the scope, which cannot be leaked and ends every request.
        unsafe { raw::irecv(self.comm, data.target()?, from, tag) }.map(|id| self.track(id))
    }

    fn track(&self, id: RequestId) -> ScopedRequest<'_, 'env> {
        let mut requests = self.requests.borrow_mut();
        requests.push(Some(id));
        ScopedRequest { scope: self, position: requests.len() - 1, id }
    }

    fn wait_for_the_rest(&self) -> Result<()> {
        let outcomes = self
            .requests
            .take()
            .into_iter()
            .flatten()
            .map(|id| raw::wait(self.comm.weft(), id)?.into_result().map(drop));
        // Every one is waited for, even after an error.
        outcomes.reduce(Result::and).unwrap_or(Ok(()))
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        // The caller already has an error or a panic to deal with.
        self.requests
            .get_mut()
            .iter()
            .flatten()
            .for_each(|&id| _ = raw::cancel(self.comm.weft(), id));
        let _ = self.wait_for_the_rest();
    }
}

impl ScopedRequest<'_, '_> {
    /// Waits for the end.
    pub fn wait(self) -> Result<Status> {
        self.scope.requests.borrow_mut()[self.position] = None;
        raw::wait(self.scope.comm.weft(), self.id)?.into_result()
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        let weft = self.scope.comm.weft();
        weft.progress().and_then(|()| raw::state(weft, self.id)) != Ok(State::Active)
    }

    /// As [`Request::cancel`](crate::Request::cancel).
    pub fn cancel(&self) {
        // The id is ours, so it is not stale.
        let _ = raw::cancel(self.scope.comm.weft(), self.id);
    }
}
