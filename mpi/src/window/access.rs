//! Puts, gets and accumulates. The program lends each buffer until it has completed the access.

use weft_pml::raw::{Buffer, Place, Update, Window};

use super::{rank, with};
use crate::{
    abi::{DatatypeHandle, OpHandle, RequestHandle, WinHandle, constants::*},
    argument::{Address, Out},
    datatype::{
        self, Type,
        predefined::{Class, Kind},
    },
    error::{Result, fail},
    operation::packed,
};

/// A buffer of the origin's: its address, count and datatype.
pub(crate) type Local = (Address, i64, DatatypeHandle);
/// Bytes of a window: their rank, displacement, count and datatype.
pub(crate) type Remote = (i32, i64, i64, DatatypeHandle);

/// Any address that passes the checks of a buffer.
const SOMEWHERE: Address = Address(std::ptr::without_provenance_mut(4096));

#[inline(always)]
fn place((target, displacement, count, _): Remote, datatype: &Type) -> Result<Place<'_>> {
    let layout = datatype.counted_buffer(Address::NULL, datatype.count(SOMEWHERE, count)?);
    Ok(Place { target: rank(target), displacement: displacement as isize, layout })
}

/// Runs an access, and gives its request if the call has one.
#[inline(always)]
fn start(
    window: WinHandle,
    target: i32,
    request: Option<Out<RequestHandle>>,
    access: impl FnOnce(&Window) -> Result<()>,
) -> Result<()> {
    with(
        window,
        #[inline(always)]
        |window| {
            access(window)?;
            request.map_or(Ok(()), |out| out.give(window.request(rank(target))?))
        },
    )
}

/// Resolves the two sides of a put or a get. One run of one predefined type costs no call.
#[inline(always)]
fn resolve(
    (data, count, handle): Local,
    remote: Remote,
    access: impl Fn(Buffer<'_>, Place<'_>) -> weft_pml::Result<()>,
) -> Result<()> {
    #[inline(never)]
    fn in_full(
        (data, count, handle): Local,
        remote: Remote,
        access: &dyn Fn(Buffer<'_>, Place<'_>) -> weft_pml::Result<()>,
    ) -> Result<()> {
        let (local, theirs) =
            (datatype::of_elements(count, handle)?, datatype::of_elements(remote.2, remote.3)?);
        Ok(access(local.buffer(data, count)?, place(remote, &theirs)?)?)
    }
    let Some(len) = datatype::plain_len(data, count, handle)
        .filter(|_| (count, handle) == (remote.2, remote.3))
    else {
        return in_full((data, count, handle), remote, &access);
    };
    let layout = Buffer::bytes(std::ptr::null_mut(), len);
    Ok(access(
        Buffer::bytes(data.0, len),
        Place { target: rank(remote.0), displacement: remote.1 as isize, layout },
    )?)
}

#[inline(always)]
pub(crate) fn put(
    origin: Local,
    remote: Remote,
    window: WinHandle,
    request: Option<Out<RequestHandle>>,
) -> Result<()> {
    start(
        window,
        remote.0,
        request,
        #[inline(always)]
        |window| {
            // SAFETY: the program lends the buffer.
            resolve(
                origin,
                remote,
                #[inline(always)]
                |origin, place| unsafe { window.put(origin, place) },
            )
        },
    )
}

#[inline(always)]
pub(crate) fn get(
    result: Local,
    remote: Remote,
    window: WinHandle,
    request: Option<Out<RequestHandle>>,
) -> Result<()> {
    start(
        window,
        remote.0,
        request,
        #[inline(always)]
        |window| {
            // SAFETY: the program lends the buffer.
            resolve(
                result,
                remote,
                #[inline(always)]
                |result, place| unsafe { window.get(result, place) },
            )
        },
    )
}

/// What `op` does to elements of this kind.
#[inline(always)]
fn update(op: OpHandle, kind: Kind) -> Result<Update> {
    match op {
        NO_OP => Ok(Update::Keep),
        REPLACE => Ok(Update::Replace),
        _ => match packed::number(op, kind) {
            Some(number) => Ok(Update::Combine(number)),
            None => fail!(
                ERR_OP,
                "an accumulate needs a predefined operation that applies to its datatype"
            ),
        },
    }
}

#[inline(never)]
pub(crate) fn accumulate(
    origin: Local,
    result: Option<Local>,
    remote: Remote,
    op: OpHandle,
    window: WinHandle,
    request: Option<Out<RequestHandle>>,
) -> Result<()> {
    start(window, remote.0, request, |window| {
        let theirs = datatype::of_elements(remote.2, remote.3)?;
        let place = place(remote, &theirs)?;
        let kind = theirs.element().filter(|_| remote.2 != 0 && theirs.layout.size() != 0);
        let resolve = |(data, count, handle): Local| {
            let datatype = datatype::of_elements(count, handle)?;
            let has_data = count != 0 && datatype.layout.size() != 0;
            if has_data
                && remote.0 != PROC_NULL
                && (kind.is_none() || datatype.element().map(Kind::size) != kind.map(Kind::size))
            {
                fail!(
                    ERR_TYPE,
                    "the datatypes of an accumulate must all be built from one predefined type"
                );
            }
            Ok((datatype.count(data, count)?, data, datatype))
        };
        let origin = (op != NO_OP).then(|| resolve(origin)).transpose()?;
        let result = result.map(resolve).transpose()?;
        let [origin, result] = [&origin, &result].map(|it| {
            it.as_ref().map(|(count, data, datatype)| datatype.counted_buffer(*data, *count))
        });
        let (update, element) = kind.map_or(Ok((Update::Replace, 1)), |kind| {
            update(op, kind).map(|update| (update, kind.size()))
        })?;
        // SAFETY: the program lends the buffers.
        Ok(unsafe {
            window.accumulate(
                origin.unwrap_or(Buffer::bytes(SOMEWHERE.0, 0)),
                result,
                place,
                update,
                element,
            )
        }?)
    })
}

#[inline(always)]
pub(crate) fn fetch_and_op(
    origin: Address,
    result: Address,
    handle: DatatypeHandle,
    target: i32,
    displacement: i64,
    op: OpHandle,
    window: WinHandle,
) -> Result<()> {
    let datatype = datatype::get(handle)?;
    let plain = datatype::plain_len(result, 1, handle)
        .filter(|_| op == NO_OP || datatype::plain_len(origin, 1, handle).is_some());
    let (Some(len), Some(kind)) = (plain, datatype.kind) else {
        return accumulate(
            (origin, 1, handle),
            Some((result, 1, handle)),
            (target, displacement, 1, handle),
            op,
            window,
            None,
        );
    };
    let [origin, result, layout] =
        [origin, result, Address::NULL].map(|data| Buffer::bytes(data.0, len));
    let place = Place { target: rank(target), displacement: displacement as isize, layout };
    with(
        window,
        #[inline(always)]
        |window| {
            // SAFETY: the program lends the buffers.
            Ok(unsafe { window.accumulate(origin, Some(result), place, update(op, kind)?, len) }?)
        },
    )
}

pub(crate) fn compare_and_swap(
    new: Address,
    expected: Address,
    result: Address,
    handle: DatatypeHandle,
    target: i32,
    displacement: i64,
    window: WinHandle,
) -> Result<()> {
    with(window, |window| {
        let datatype = datatype::get(handle)?;
        let len = match datatype.kind {
            Some(Kind::Single(scalar))
                if matches!(
                    scalar.class,
                    Class::Signed | Class::Unsigned | Class::Logical | Class::Opaque
                ) =>
            {
                scalar.size.into()
            }
            _ => fail!(ERR_TYPE, "compare-and-swap takes an integer, a logical or a byte"),
        };
        let place = place((target, displacement, 1, handle), &datatype)?;
        datatype.count(result, 1)?;
        let (expected, new) = (expected.array().slice(len)?, new.array().slice(len)?);
        // SAFETY: the program lends the result, and the other two are copied before it is written.
        Ok(unsafe { window.compare_and_swap(expected, new, result.0, place) }?)
    })
}
