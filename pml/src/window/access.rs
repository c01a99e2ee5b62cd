//! Puts, gets and accumulates.

use super::Window;
use crate::{
    Error, ErrorKind, Rank, Result,
    buffer::{self, Buffer},
    datatype::Runs,
    rma::{Action, Kernel, MOST_RUNS, PIECE, Payload, Record, Stage, Update},
};
use std::{mem::MaybeUninit, ops::Range};

/// The longest element of an accumulate.
const LONGEST_ELEMENT: usize = 32;

/// Bytes of a window.
#[derive(Clone, Copy)]
pub struct Place<'t> {
    /// Whose part they are in. An access to [`Rank::NULL`] does nothing.
    pub target: Rank,
    /// In that member's units.
    pub displacement: isize,
    /// How they lie from there on: a buffer whose address is null.
    pub layout: Buffer<'t>,
}

/// An access that has passed its checks.
#[derive(Clone, Copy)]
struct Access<'t> {
    target: Rank,
    action: Action,
    /// Where the action takes data, that of `len` bytes.
    origin: Buffer<'t>,
    result: Option<Buffer<'t>>,
    /// Its address is an offset in the part.
    bytes: Buffer<'t>,
    len: usize,
    /// An accumulate is never cut within an element of this length. A put or a get has 0.
    element: usize,
}

fn shifted(buffer: Buffer<'_>, by: usize) -> Buffer<'_> {
    Buffer { data: buffer.data.wrapping_add(by), ..buffer }
}

#[inline(always)]
fn check_fit(len: usize, room: usize, what: &str) -> Result<()> {
    if len <= room {
        Ok(())
    } else {
        Err(Error::new(
            ErrorKind::Count,
            format_args!("{len} bytes do not fit {what}, which has {room}"),
        ))
    }
}

impl Window {
    /// Checks an access, and gives its bytes by their offset in the part, and the part's address if it is mapped.
    #[inline(always)]
    fn locate<'t>(
        &self,
        Place { target, displacement, layout }: Place<'t>,
    ) -> Result<(Buffer<'t>, Option<*mut u8>)> {
        let part = self.part(target)?;
        self.epochs.admit(target)?;
        let span = match layout.datatype {
            None => (
                layout.data.addr() as isize,
                (layout.data.addr() as isize).saturating_add_unsigned(layout.len),
            ),
            Some(datatype) => {
                let span = datatype.span(layout.len / datatype.size());
                (span.start, span.end)
            }
        };
        let offset = displacement.saturating_mul(part.unit as isize);
        let span = offset.saturating_add(span.0)..offset.saturating_add(span.1);
        if (span.start < 0 || span.end as usize > part.len) && layout.len != 0 && !self.is_dynamic {
            return Err(outside(span, target, part.len));
        }
        Ok((shifted(layout, offset as usize), part.base.map(|base| base.as_ptr())))
    }

    /// Starts to copy `origin` to the start of `place`.
    ///
    /// # Safety
    /// See [`Window`].
    #[inline(always)]
    pub unsafe fn put(&self, origin: Buffer<'_>, place: Place<'_>) -> Result<()> {
        if place.target == Rank::NULL {
            return Ok(());
        }
        let ((bytes, base), len) = (self.locate(place)?, origin.len);
        check_fit(len, bytes.len, "the target's buffer")?;
        // SAFETY: the caller lends the buffer, and the bytes lie in the part.
        unsafe {
            match base {
                Some(base) => copy(origin, mapped(base, bytes), len),
                None => self.send(&Access {
                    target: place.target,
                    action: Action::REPLACE,
                    origin,
                    result: None,
                    bytes,
                    len,
                    element: 0,
                })?,
            }
        }
        Ok(())
    }

    /// Starts to copy `place` to the start of `result`.
    ///
    /// # Safety
    /// See [`Window`].
    #[inline(always)]
    pub unsafe fn get(&self, result: Buffer<'_>, place: Place<'_>) -> Result<()> {
        if place.target == Rank::NULL {
            return Ok(());
        }
        let ((bytes, base), len) = (self.locate(place)?, place.layout.len);
        check_fit(len, result.len, "the origin's buffer")?;
        // SAFETY: the caller lends the buffer, and the bytes lie in the part.
        unsafe {
            match base {
                Some(base) => copy(mapped(base, bytes), result, len),
                None => self.send(&Access {
                    target: place.target,
                    action: Action::KEEP,
                    origin: Buffer::EMPTY,
                    result: Some(result),
                    bytes,
                    len,
                    element: 0,
                })?,
            }
        }
        Ok(())
    }

    /// Starts to update the elements of `place`, each `element` bytes long, with those of `origin`.
    /// `result` gets them as they were. Each element changes atomically, and one origin's
    /// accumulates take effect in their order.
    ///
    /// # Safety
    /// See [`Window`].
    #[inline(always)]
    pub unsafe fn accumulate(
        &self,
        origin: Buffer<'_>,
        result: Option<Buffer<'_>>,
        place: Place<'_>,
        update: Update,
        element: usize,
    ) -> Result<()> {
        let len = if update == Update::Keep { place.layout.len } else { origin.len };
        // A shorter origin updates only the start, but all of the place is fetched.
        if let Some(result) =
            result.filter(|it| len < place.layout.len && it.len >= place.layout.len)
        {
            // SAFETY: the caller's.
            unsafe { self.fetch(result, place, element) }?;
        }
        // SAFETY: the caller's.
        unsafe { self.atomically(Action::Update(update), (origin, result), place, (len, element)) }
    }

    #[cold]
    #[inline(never)]
    unsafe fn fetch(&self, result: Buffer<'_>, place: Place<'_>, element: usize) -> Result<()> {
        let buffers = (Buffer::EMPTY, Some(result));
        // SAFETY: the caller lends the buffer.
        unsafe { self.atomically(Action::KEEP, buffers, place, (place.layout.len, element)) }
    }

    /// Starts to replace the one element at `place` with `new`, if it equals `expected`. `result`
    /// gets it as it was.
    ///
    /// # Safety
    /// `result` must have room for it. See [`Window`] too.
    #[inline]
    pub unsafe fn compare_and_swap(
        &self,
        expected: &[u8],
        new: &[u8],
        result: *mut u8,
        place: Place<'_>,
    ) -> Result<()> {
        let (len, mut both) = (new.len(), [0; 2 * LONGEST_ELEMENT]);
        check_fit(len, LONGEST_ELEMENT.min(expected.len()), "an element")?;
        both[..len].copy_from_slice(&expected[..len]);
        both[len..][..len].copy_from_slice(new);
        let buffers = (Buffer::bytes(both.as_mut_ptr(), 2 * len), Some(Buffer::bytes(result, len)));
        // SAFETY: the data of an accumulate is copied during the call.
        unsafe { self.atomically(Action::CompareAndSwap, buffers, place, (len, len)) }
    }

    #[inline(always)]
    unsafe fn atomically(
        &self,
        action: Action,
        (origin, result): (Buffer<'_>, Option<Buffer<'_>>),
        place: Place<'_>,
        (len, element): (usize, usize),
    ) -> Result<()> {
        if place.target == Rank::NULL {
            return Ok(());
        }
        let (bytes, base) = self.locate(place)?;
        check_fit(len, bytes.len, "the target's buffer")?;
        check_fit(len, result.map_or(len, |result| result.len), "the result's buffer")?;
        if len == 0 {
            return Ok(());
        }
        let is_whole = (1..=LONGEST_ELEMENT).contains(&element)
            && (len == element || len.is_multiple_of(element));
        let Some(kernel) = action.kernel(self.combiners).filter(|it| is_whole && it.suits(element))
        else {
            return Err(not_elements(len));
        };
        let access = Access { target: place.target, action, origin, result, bytes, len, element };
        // SAFETY: the caller lends the buffers, and the bytes lie in the part.
        unsafe {
            let (Some(control), Some(base)) = (&self.control, base) else {
                return self.send(&access);
            };
            let is_plain = origin.datatype.is_none()
                && bytes.datatype.is_none()
                && result.is_none_or(|it| it.datatype.is_none());
            if !is_plain || len > LONGEST_ELEMENT {
                let access = Access { bytes: mapped(base, bytes), ..access };
                return self.accumulate_in_pieces(&access, kernel);
            }
            // The result may be the origin's buffer too.
            let (target, mut old) =
                (mapped(base, bytes).data, MaybeUninit::<[u8; LONGEST_ELEMENT]>::uninit());
            control.exclusively(
                self,
                place.target,
                #[inline(always)]
                || {
                    buffer::copy(target, old.as_mut_ptr().cast(), len);
                    kernel.apply(origin.data, target, len)
                },
            )?;
            if let Some(result) = result {
                buffer::copy(old.as_ptr().cast(), result.data, len);
            }
        }
        Ok(())
    }

    /// Others get their turn between the pieces.
    #[inline(never)]
    unsafe fn accumulate_in_pieces(&self, access: &Access<'_>, kernel: Kernel) -> Result<()> {
        let Access { target, action, origin, result, bytes, len, element } = *access;
        let (control, mut room) = (
            self.control.as_ref().expect("the parts are mapped"),
            [[MaybeUninit::<u8>::uninit(); PIECE]; 2],
        );
        let [new, old] = room.each_mut().map(|room| room.as_mut_ptr().cast::<u8>());
        for start in (0..len).step_by(PIECE - PIECE % element) {
            let len = (len - start).min(PIECE - PIECE % element);
            // SAFETY: each buffer holds the piece, and so does each room, which is written before it is read.
            unsafe {
                let packed = |buffer: Buffer<'_>, room: *mut u8| match buffer.datatype {
                    None => buffer.data.wrapping_add(start),
                    Some(_) => {
                        buffer.read(start, std::slice::from_raw_parts_mut(room, len));
                        room
                    }
                };
                let data = if action == Action::KEEP { new } else { packed(origin, new) };
                control.exclusively(self, target, || {
                    let piece = packed(bytes, old);
                    result.into_iter().for_each(|result| {
                        result.write(start, std::slice::from_raw_parts(piece, len))
                    });
                    kernel.apply(data, piece, len);
                    if piece == old && action != Action::KEEP {
                        bytes.write(start, std::slice::from_raw_parts(piece, len));
                    }
                })?;
            }
        }
        Ok(())
    }

    /// Hands an access to the engine.
    #[inline(never)]
    unsafe fn send(&self, access: &Access<'_>) -> Result<()> {
        let Access { target, action, origin, result, bytes, len, element } = *access;
        let (peer, offset, fetches) =
            (self.peer(target), bytes.data.addr() as isize, result.is_some());
        let add = |record: &Record<'_>, start: usize| {
            // SAFETY: the buffers are lent, and hold the record's bytes from `start` on.
            self.perform(|engine| unsafe {
                let fill = |room: &mut [u8]| {
                    if !room.is_empty() {
                        origin.read(start, room)
                    }
                };
                engine.add(peer, record, fill, (result.unwrap_or(Buffer::EMPTY), start))
            })
        };
        let local = result.unwrap_or(origin);
        match bytes.datatype {
            _ if len == 0 => return Ok(()),
            None if len <= PIECE => {
                return add(&Record { action, fetches, len, runs: &[Runs::one(offset, len)] }, 0);
            }
            None if element == 0 && (local.datatype.is_none() || local.len == len) => {
                let mut rest = Payload { is_get: fetches, buffer: Buffer { len, ..local }, offset };
                while rest.buffer.len != 0 {
                    // SAFETY: the buffer is lent.
                    self.perform(|engine| unsafe { engine.start(peer, &mut rest) })?;
                }
                return Ok(());
            }
            _ => {}
        }
        // Only its target knows a dynamic window, and an access that fails there must touch nothing.
        if self.is_dynamic
            && action != Action::KEEP
            && pieces(access, |piece, _| if piece.len() == len { Ok(()) } else { Err(()) }).is_err()
        {
            pieces(access, |_, runs| {
                add(&Record { action: Action::KEEP, fetches: false, len: 0, runs }, 0)
            })?;
            self.perform(|engine| engine.complete(peer, Stage::Applied))?;
        }
        pieces(access, |piece, runs| {
            add(&Record { action, fetches, len: piece.len(), runs }, piece.start)
        })
    }
}

/// Cuts an access into pieces that each fit a record, and gives each with its runs.
fn pieces<E>(
    access: &Access<'_>,
    mut each: impl FnMut(Range<usize>, &[Runs]) -> Result<(), E>,
) -> Result<(), E> {
    let (base, element) = (access.bytes.data.addr() as isize, access.element.max(1));
    let (mut start, mut longest, mut runs) = (0, PIECE, [Runs::one(0, 0); MOST_RUNS]);
    while start < access.len {
        let (piece, mut count) =
            (start..access.len.min(start + (longest - longest % element).max(element)), 0);
        let mut keep = |found| {
            runs.get_mut(count).into_iter().for_each(|room| *room = found);
            count += 1;
        };
        match access.bytes.datatype {
            Some(datatype) => datatype.runs(base, piece.clone(), &mut keep),
            None => keep(Runs::one(base.wrapping_add_unsigned(start), piece.len())),
        }
        // Aim at three quarters of the room, if the runs go on as they have.
        longest = (piece.len() * (MOST_RUNS * 3 / 4) / count).min(PIECE);
        if let Some(runs) = runs.get(..count) {
            start = piece.end;
            each(piece, runs)?;
        }
    }
    Ok(())
}

#[inline(always)]
fn mapped<'t>(base: *mut u8, bytes: Buffer<'t>) -> Buffer<'t> {
    Buffer { data: base.wrapping_add(bytes.data.addr()), ..bytes }
}

/// # Safety
/// Both buffers must hold `len` bytes.
#[inline(always)]
unsafe fn copy(from: Buffer<'_>, to: Buffer<'_>, len: usize) {
    #[inline(never)]
    unsafe fn with_gaps(from: &Buffer<'_>, to: &Buffer<'_>, len: usize) {
        // SAFETY: the caller's.
        unsafe {
            match to.datatype {
                _ if len == 0 => {}
                None => from.read(0, std::slice::from_raw_parts_mut(to.data, len)),
                Some(_) => to.copy_from(from, len),
            }
        }
    }
    // SAFETY: the caller's.
    unsafe {
        if from.datatype.is_none() && to.datatype.is_none() {
            buffer::copy(from.data, to.data, len)
        } else {
            with_gaps(&from, &to, len)
        }
    }
}

#[cold]
fn outside(span: Range<isize>, target: Rank, len: usize) -> Error {
    Error::new(
        ErrorKind::Range,
        format_args!(
            "the access covers the bytes {span:?} of rank {target}'s part of the window, which has {len}"
        ),
    )
}

#[cold]
fn not_elements(len: usize) -> Error {
    let cause = format_args!("{len} bytes are not whole elements that the operation takes");
    Error::new(ErrorKind::Datatype, cause)
}
