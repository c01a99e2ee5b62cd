//! Partitioned sends and receives. The whole buffer travels as one message, once its last partition is ready.
//!
//! They match each other only, in the order that they were initialized. So each send announces a number of its own
//! on one side channel of the communicator, and that number is the tag of its data on another.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU32, Ordering},
};

use weft_pml::{
    Mode, Rank, Status, Tag, Weft,
    raw::{self, RequestId, State},
};

use super::{Saved, Transfer};
use crate::{
    abi::{InfoHandle, RequestHandle, constants::*},
    argument::{Array, Out, length},
    error::{Result, fail},
    info,
    registry::lock,
    request::{self, Special},
    runtime,
};

const ANNOUNCEMENTS: u8 = 1;
const DATA: u8 = 2;

static NEXT_NUMBER: AtomicU32 = AtomicU32::new(0);

pub(crate) struct Partitioned {
    /// As the program gave it.
    message: Saved,
    sends: bool,
    partitions: usize,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The data's tag. A receive lacks it until the announcement arrives.
    number: Option<weft_pml::Result<Tag>>,
    /// The round that has started, and whose data has not been posted.
    waiting: Option<RequestId>,
    ready: Vec<bool>,
    unready: usize,
}

/// The elements in all partitions.
pub(crate) fn total(partitions: i32, count: i64) -> Result<i64> {
    match i64::try_from(length(count)?).ok().and_then(|count| count.checked_mul(partitions.into()))
    {
        _ if partitions < 0 => {
            fail!(ERR_ARG, "the number of partitions, {partitions}, is negative")
        }
        Some(total) => Ok(total),
        None => {
            fail!(ERR_COUNT, "{partitions} partitions of {count} elements exceed the address space")
        }
    }
}

pub(crate) fn init(
    sends: bool,
    message: Saved,
    partitions: i32,
    hints: InfoHandle,
    out: Out<RequestHandle>,
) -> Result<()> {
    info::check_hints(hints)?;
    message.transfer().check(false)?;
    let this = Arc::new(Partitioned {
        message,
        sends,
        partitions: partitions as usize,
        progress: Mutex::default(),
    });
    this.announce()?;
    let starter = this.clone();
    let id = request::persistent(move || starter.start())?;
    request::mark(id, Special::Partitioned(this))?;
    out.give(id)
}

impl Partitioned {
    fn weft(&self) -> &Weft {
        self.message.comm.weft()
    }

    /// Sends or receives the number, unseen by the program.
    fn announce(self: &Arc<Self>) -> weft_pml::Result<()> {
        let mut bytes = vec![0; 4];
        if self.sends {
            let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed) % self.weft().max_tag() as u32;
            lock(&self.progress).number = Some(Ok(Tag(number as i32)));
            bytes.copy_from_slice(&number.to_le_bytes());
        }
        let channel = raw::side_channel(&self.message.comm, ANNOUNCEMENTS);
        let id = self.post(Transfer { comm: &channel, ..self.message.with_bytes(&mut bytes) })?;
        let this = self.clone();
        let arrived = move |status: &Status| {
            let number = Tag(i32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]));
            lock(&this.progress).number.get_or_insert(status.error.clone().map_or(Ok(number), Err));
            this.advance()
        };
        raw::on_complete(self.weft(), id, Box::new(arrived))?;
        raw::free(self.weft(), id)
    }

    fn post(&self, transfer: Transfer<'_>) -> weft_pml::Result<RequestId> {
        if self.sends { transfer.post_send(Mode::Standard) } else { transfer.post_receive() }
    }

    fn start(self: &Arc<Self>) -> weft_pml::Result<RequestId> {
        let round = raw::manual(self.weft())?;
        let mut progress = lock(&self.progress);
        progress.unready = if self.sends { self.partitions } else { 0 };
        progress.ready = vec![false; progress.unready];
        progress.waiting = Some(round);
        drop(progress);
        self.advance().map(|()| round)
    }

    /// Posts the data, if nothing is missing any more.
    fn advance(self: &Arc<Self>) -> weft_pml::Result<()> {
        let mut progress = lock(&self.progress);
        let (Some(number), 0) = (progress.number.clone(), progress.unready) else { return Ok(()) };
        let Some(round) = progress.waiting.take() else { return Ok(()) };
        drop(progress);

        let channel = raw::side_channel(&self.message.comm, DATA);
        match number
            .and_then(|tag| self.post(Transfer { comm: &channel, tag, ..self.message.transfer() }))
        {
            Ok(id) => {
                let this = self.clone();
                raw::on_complete(
                    self.weft(),
                    id,
                    Box::new(move |status| this.end(round, status.clone())),
                )?;
                raw::free(self.weft(), id)
            }
            Err(error) => {
                let mut status = Status::default();
                status.error = Some(error);
                self.end(round, status)
            }
        }
    }

    fn end(&self, round: RequestId, mut status: Status) -> weft_pml::Result<()> {
        status.context = self.message.comm.context();
        if status.source != Rank::NULL {
            status.tag = self.message.tag;
        }
        raw::complete(self.weft(), round, status)
    }

    fn check(&self, partition: i32) -> Result<usize> {
        let partitions = self.partitions;
        match usize::try_from(partition) {
            Ok(partition) if partition < partitions => Ok(partition),
            _ => fail!(ERR_ARG, "there is no partition {partition} among {partitions}"),
        }
    }
}

fn find(handle: RequestHandle, sends: bool) -> Result<Arc<Partitioned>> {
    match request::special(handle.id()?)?.as_deref() {
        Some(Special::Partitioned(this)) if this.sends == sends => Ok(this.clone()),
        _ => fail!(
            ERR_REQUEST,
            "the request is not a partitioned {}",
            if sends { "send" } else { "receive" }
        ),
    }
}

pub(crate) fn ready(partitions: impl Iterator<Item = i32>, handle: RequestHandle) -> Result<()> {
    let this = find(handle, true)?;
    let partitions =
        partitions.map(|partition| this.check(partition)).collect::<Result<Vec<_>>>()?;
    let mut progress = lock(&this.progress);
    if progress.waiting.is_none() && !partitions.is_empty() {
        fail!(ERR_REQUEST, "the send has not been started, or all its partitions are ready");
    }
    if let Some(&again) = partitions.iter().find(|&&partition| progress.ready[partition]) {
        fail!(ERR_ARG, "the partition {again} is already ready");
    }
    for partition in partitions {
        progress.unready -= usize::from(!std::mem::replace(&mut progress.ready[partition], true));
    }
    drop(progress);
    Ok(this.advance()?)
}

pub(crate) fn ready_range(low: i32, high: i32, handle: RequestHandle) -> Result<()> {
    ready(low..=high, handle)
}

pub(crate) fn ready_list(len: i32, partitions: Array<i32>, handle: RequestHandle) -> Result<()> {
    ready(partitions.slice(length(len)?)?.iter().copied(), handle)
}

pub(crate) fn arrived(handle: RequestHandle, partition: i32, flag: Out<i32>) -> Result<()> {
    if handle == REQUEST_NULL {
        return flag.give(true);
    }
    find(handle, false)?.check(partition)?;
    let weft = runtime::weft()?;
    weft.progress()?;
    flag.give(raw::state(weft, handle.id()?)? != State::Active)
}
