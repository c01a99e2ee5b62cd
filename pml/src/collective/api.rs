//! The safe, blocking collectives.

use bytemuck::Pod;

use super::{Blocks, Collective, Elements, Operation, Reduction, Root};
use crate::{Comm, Error, ErrorKind, Rank, Result, Tag};

/// For a collective that only reads them.
fn source<T: Pod>(data: &[T]) -> Elements<'static> {
    Elements::dense(data.as_ptr().cast_mut().cast(), data.len(), size_of::<T>())
}

fn target<T: Pod>(data: &mut [T]) -> Elements<'static> {
    Elements::dense(data.as_mut_ptr().cast(), data.len(), size_of::<T>())
}

/// Collectives. Every member calls the same ones in the same order, with the same lengths, and
/// each call returns when that member's part is done.
///
/// Those with a root need an intracommunicator. On an intercommunicator the others give each
/// group the other group's data. [`raw::Collective`](crate::raw::Collective) has every form.
///
/// ```
/// use weft_pml::{Rank, Sum, Weft};
///
/// let weft = Weft::init()?;
/// let world = weft.world();
///
/// let mut steps = [if world.rank() == Rank(0) { 100u32 } else { 0 }];
/// world.broadcast(&mut steps, Rank(0))?;
///
/// let mut total = [0];
/// world.allreduce(&steps, &mut total, Sum)?;
/// assert_eq!(total, [100 * world.size()]);
///
/// let mut ranks = vec![0; world.size() as usize];
/// world.allgather(&[world.rank().0], &mut ranks)?;
/// assert!(ranks.into_iter().eq(0..world.size()));
/// # weft.finalize()?;
/// # Ok::<(), weft_pml::Error>(())
/// ```
impl Comm {
    /// Returns once every member has called it.
    pub fn barrier(&self) -> Result<()> {
        self.perform(Collective::Barrier)
    }

    /// Copies the root's `data` to every other member's.
    pub fn broadcast<T: Pod>(&self, data: &mut [T], root: Rank) -> Result<()> {
        self.perform(Collective::Broadcast {
            buffer: target(data).buffer(),
            root: self.root(root)?,
        })
    }

    /// Puts every member's `send` in the root's `recv`, in rank order. Others' `recv` is unused.
    pub fn gather<T: Pod>(&self, send: &[T], recv: &mut [T], root: Rank) -> Result<()> {
        let recv = self.blocks(target(recv), send.len(), self.rank() == root)?;
        let send = Some(source(send).buffer());
        self.perform(Collective::Gather { send, recv, root: self.root(root)? })
    }

    /// Deals the root's `send` out in rank order. Others' `send` is unused.
    pub fn scatter<T: Pod>(&self, send: &[T], recv: &mut [T], root: Rank) -> Result<()> {
        let send = self.blocks(source(send), recv.len(), self.rank() == root)?;
        let recv = Some(target(recv).buffer());
        self.perform(Collective::Scatter { send, recv, root: self.root(root)? })
    }

    /// Puts every member's `send` in every member's `recv`, in rank order.
    pub fn allgather<T: Pod>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        self.perform(self.allgathering(send, recv)?)
    }

    pub(crate) fn allgather_with<T: Pod>(
        &self,
        send: &[T],
        recv: &mut [T],
        tag: Tag,
    ) -> Result<()> {
        // SAFETY: the buffers are borrowed for the call.
        unsafe { self.allgathering(send, recv)?.run_with(self, tag) }
    }

    fn allgathering<T: Pod>(&self, send: &[T], recv: &mut [T]) -> Result<Collective<'static>> {
        let recv = self.blocks(target(recv), send.len(), true)?;
        Ok(Collective::Allgather { send: Some(source(send).buffer()), recv })
    }

    /// Cuts both slices into one block for each member, and sends block `i` to member `i`.
    pub fn alltoall<T: Pod>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        let each = send.len() / self.remote_size() as usize;
        let send = Some(self.blocks(source(send), each, true)?);
        self.perform(Collective::Alltoall { send, recv: self.blocks(target(recv), each, true)? })
    }

    /// Combines the members' `send`, element by element, into the root's `recv`. Others' `recv`
    /// is unused.
    pub fn reduce<T: Pod, R: Reduction<T>>(
        &self,
        send: &[T],
        recv: &mut [T],
        _reduction: R,
        root: Rank,
    ) -> Result<()> {
        if self.rank() == root {
            check_len(recv.len(), send.len())?;
        }
        let (send, recv, operation) = (source(send), target(recv).data, &Operation::of::<T, R>());
        self.perform(Collective::Reduce { send, recv, operation, root: self.root(root)? })
    }

    /// As [`reduce`](Self::reduce), giving every member the same result.
    pub fn allreduce<T: Pod, R: Reduction<T>>(
        &self,
        send: &[T],
        recv: &mut [T],
        _reduction: R,
    ) -> Result<()> {
        check_len(recv.len(), send.len())?;
        let (send, recv, operation) = (source(send), target(recv).data, &Operation::of::<T, R>());
        self.perform(Collective::Allreduce { send, recv, operation })
    }

    /// Gives each member the combination of its own `send` and those of all lower ranks.
    pub fn scan<T: Pod, R: Reduction<T>>(
        &self,
        send: &[T],
        recv: &mut [T],
        _reduction: R,
    ) -> Result<()> {
        check_len(recv.len(), send.len())?;
        let (send, recv, operation) = (source(send), target(recv).data, &Operation::of::<T, R>());
        self.perform(Collective::Scan { send, recv, operation, inclusive: true })
    }

    #[inline]
    fn perform(&self, collective: Collective<'_>) -> Result<()> {
        // SAFETY: callers make the buffers from slices of plain data that they borrow, and check
        // their lengths.
        unsafe { collective.run(self) }
    }

    fn root(&self, root: Rank) -> Result<Root> {
        self.check_intra().map(|()| Root::Rank(root))
    }

    /// `whole` as blocks of `each` elements, checked if it is `used`.
    fn blocks(&self, whole: Elements<'static>, each: usize, used: bool) -> Result<Blocks<'static>> {
        if used {
            check_len(whole.count, each.saturating_mul(self.remote_size() as usize))?;
        }
        Ok(Blocks::Even(whole.slice(0, each)))
    }
}

fn check_len(len: usize, needed: usize) -> Result<()> {
    let message = format_args!("a slice has {len} elements where the collective needs {needed}");
    if len == needed { Ok(()) } else { Err(Error::new(ErrorKind::Count, message)) }
}
