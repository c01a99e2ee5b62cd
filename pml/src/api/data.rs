//! What can be sent and received safely.

use crate::{Datatype, Error, ErrorKind, Result, buffer::Buffer};
use bytemuck::Pod;
use std::sync::Arc;

mod sealed {
    use crate::{Result, buffer::Buffer};

    pub trait Readable {
        fn source(&self) -> Result<Buffer<'_>>;
    }

    pub trait Writable {
        fn target(&mut self) -> Result<Buffer<'_>>;
    }
}

use sealed::{Readable, Writable};

/// Memory to send: a slice, array, `Vec` or `Arc<[T]>` of plain data, or a [`Typed`] view of one.
pub trait Data: Readable {}

/// Memory to receive into: a slice, array or `Vec` of plain data, or a [`Typed`] view of one.
/// Its length is the room; a `Vec` does not grow.
pub trait DataMut: Writable {}

/// Memory that stays where it is when its owner moves, so that a request can own it.
pub trait Owned: Data + Send + Unpin + 'static {}

impl<B: Readable + ?Sized> Data for B {}
impl<B: Writable + ?Sized> DataMut for B {}
impl<T: Pod + Send + Unpin> Owned for Vec<T> {}
impl<T: Pod + Send + Sync> Owned for Arc<[T]> {}
impl<T: Pod + Send + Unpin> Owned for Typed<Vec<T>> {}
impl<T: Pod + Send + Sync> Owned for Typed<Arc<[T]>> {}

impl<T: Pod> Readable for [T] {
    #[inline]
    fn source(&self) -> Result<Buffer<'_>> {
        Ok(Buffer::bytes(self.as_ptr().cast_mut().cast(), size_of_val(self)))
    }
}

impl<T: Pod> Writable for [T] {
    #[inline]
    fn target(&mut self) -> Result<Buffer<'_>> {
        Ok(Buffer::bytes(self.as_mut_ptr().cast(), size_of_val(self)))
    }
}

macro_rules! forward {
    ($trait:ident, $method:ident, $receiver:ty, $([$($generics:tt)*] $holder:ty => $held:ty),*) => {$(
        impl<$($generics)*> $trait for $holder {
            #[inline]
            fn $method(self: $receiver) -> Result<Buffer<'_>> {
                <$held>::$method(self)
            }
        }
    )*};
}

forward!(Readable, source, &Self, [T: Pod] Vec<T> => [T], [T: Pod] Arc<[T]> => [T], [T: Pod, const N: usize] [T; N] => [T],
    [B: Readable + ?Sized] &B => B, [B: Readable + ?Sized] &mut B => B);
forward!(Writable, target, &mut Self, [T: Pod] Vec<T> => [T], [T: Pod, const N: usize] [T; N] => [T], [B: Writable + ?Sized] &mut B => B);

/// `count` elements of a datatype, laid over `memory` from its first byte. A call that is given
/// one which reaches outside its memory fails.
///
/// ```
/// # use weft_pml::{Datatype, Tag, Typed, Weft};
/// # let weft = Weft::init()?;
/// # let (world, me) = (weft.world(), weft.rank());
/// let column = Datatype::vector(3, 1, 2, &Datatype::of::<f64>())?;
/// world.send(&Typed::new([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], 1, &column), me, Tag(0))?;
/// let mut received = [0.0; 3];
/// world.recv(&mut received, me, Tag(0))?;
/// assert_eq!(received, [1.0, 3.0, 5.0]);
/// # weft.finalize()?;
/// # Ok::<(), weft_pml::Error>(())
/// ```
#[non_exhaustive]
pub struct Typed<B> {
    /// The memory.
    pub memory: B,
    count: usize,
    datatype: Datatype,
}

impl<B> Typed<B> {
    /// A view of `memory`, which may be owned or a reference.
    pub fn new(memory: B, count: usize, datatype: &Datatype) -> Self {
        Self { memory, count, datatype: datatype.clone() }
    }
}

fn lay_over<'t>(memory: Buffer<'_>, count: usize, datatype: &'t Datatype) -> Result<Buffer<'t>> {
    if datatype.packed_len(count)? != 0 {
        let span = datatype.span(count);
        if memory.datatype.is_some() || span.start < 0 || span.end as usize > memory.len {
            let message = format_args!(
                "{count} elements of the datatype cover bytes {span:?}, but the memory is not a plain run of that many"
            );
            return Err(Error::new(ErrorKind::Count, message));
        }
    }
    Ok(Buffer::typed(memory.data, count, datatype))
}

impl<B: Readable> Readable for Typed<B> {
    fn source(&self) -> Result<Buffer<'_>> {
        lay_over(self.memory.source()?, self.count, &self.datatype)
    }
}

impl<B: Writable> Writable for Typed<B> {
    fn target(&mut self) -> Result<Buffer<'_>> {
        lay_over(self.memory.target()?, self.count, &self.datatype)
    }
}
