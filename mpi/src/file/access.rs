//! Reads and writes, in each of their forms.

use std::sync::Mutex;

use weft_io::{Data, Direction, ErrorKind, Position};
use weft_pml::Status;

use super::{OpenFile, conversion, error::shared, object, request};
use crate::{
    abi::{DatatypeHandle, FileHandle, RequestHandle, constants::*},
    argument::{Address, Out},
    error::{Result, fail},
    registry::{Ref, lock},
    status::StatusSlot,
};

/// The split collective that has begun on a file, with its outcome. All of its work is done as it
/// begins. One that has failed need not be ended.
#[derive(Default)]
pub(super) struct Split(Mutex<Option<(Direction, weft_io::Result<usize>)>>);

impl Split {
    pub(super) fn check_idle(&self) -> Result<()> {
        if matches!(*lock(&self.0), Some((_, Ok(_)))) {
            fail!(ERR_IO, "a split collective call has begun, and has not been ended");
        }
        Ok(())
    }
}

/// The arguments of a read or a write.
pub(crate) struct Access {
    handle: FileHandle,
    open: Ref<OpenFile>,
    direction: Direction,
    position: Position,
    /// A collective call goes on with bad data, to tell the other ranks.
    data: Result<Data>,
}

pub(crate) fn of(
    direction: Direction,
    position: Position,
    handle: FileHandle,
    data: Address,
    count: i64,
    datatype: DatatypeHandle,
) -> Result<Access> {
    let open = object(handle)?;
    let representation = lock(&open.types).representation.clone();
    let data = conversion::data(representation, direction, data, count, datatype);
    Ok(Access { handle, open, direction, position, data })
}

fn report(moved: Result<usize>, out: StatusSlot) -> Result<()> {
    out.fill(&Status::default(), *moved.as_ref().unwrap_or(&0));
    moved.map(drop)
}

impl Access {
    pub(crate) fn alone(self, out: StatusSlot) -> Result<()> {
        report(self.open.file.access(self.position, shared(self.data)).map_err(Into::into), out)
    }

    pub(crate) fn all(self, out: StatusSlot) -> Result<()> {
        let data = shared(self.open.split.check_idle().and(self.data));
        report(self.open.file.access_all(self.position, data).map_err(Into::into), out)
    }

    /// The work is done at once. What the file system refused is the request's error.
    pub(crate) fn start_alone(self, out: Out<RequestHandle>) -> Result<()> {
        use ErrorKind::{Io, NoSpace, Quota};
        match self.open.file.access(self.position, shared(self.data)) {
            Err(error) if !matches!(error.kind(), Io | NoSpace | Quota) => Err(error.into()),
            moved => request::start(self.handle, out).map(|complete| complete(moved)),
        }
    }

    pub(crate) fn start_all(self, out: Out<RequestHandle>) -> Result<()> {
        let complete = request::start(self.handle, out)?;
        self.open.file.start_access_all(self.position, shared(self.data), complete);
        Ok(())
    }

    pub(crate) fn begin(self) -> Result<()> {
        let data = shared(self.open.split.check_idle().and(self.data));
        let moved = self.open.file.access_all(self.position, data);
        if self.open.split.check_idle().is_ok() {
            *lock(&self.open.split.0) = Some((self.direction, moved.clone()));
        }
        Ok(moved.map(drop)?)
    }
}

pub(crate) fn end(direction: Direction, handle: FileHandle, out: StatusSlot) -> Result<()> {
    let begun = lock(&object(handle)?.split.0).take_if(|begun| begun.0 == direction);
    let Some((_, moved)) = begun else { fail!(ERR_IO, "no such split collective call has begun") };
    report(moved.map_err(Into::into), out)
}
