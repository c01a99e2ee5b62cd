//! An open file: its view, its pointers and its modes.

use std::{
    path::{self, Path, PathBuf},
    sync::{Arc, Mutex},
};

use weft_pml::{Comm, Rank};

use crate::{
    Data, Direction, Error, Info, Mode, Result, View,
    access::Access,
    agreement::{agree, agree_on, is_same, lead},
    collective::{Placement, TwoPhase},
    error::fail,
    hints::Hints,
    lock,
    queue::Queue,
    shared_pointer::SharedPointer,
    storage::{self, Storage},
    team::Team,
};

/// Where an access starts.
#[derive(Clone, Copy, Debug)]
pub enum Position {
    /// At that etype of the view.
    At(i64),
    /// At this rank's pointer, which it moves on.
    Individual,
    /// At the shared pointer, which it moves on.
    Shared,
    /// At the shared pointer, after the accesses of all lower ranks. This is collective.
    Ordered,
}

/// What a seek counts from.
#[derive(Clone, Copy, Debug)]
pub enum Whence {
    /// The start of the view.
    Start,
    /// The pointer.
    Current,
    /// The end of the file.
    End,
}

/// A file that the ranks of a communicator have open. Its errors name it.
pub struct File {
    name: PathBuf,
    /// What closing deletes. It is absolute, since the program may change its directory.
    temporary: Option<PathBuf>,
    mode: Mode,
    comm: Comm,
    storage: Storage,
    placement: Placement,
    shared_pointer: SharedPointer,
    queue: Arc<Queue>,
    state: Mutex<State>,
}

struct State {
    view: View,
    /// The individual pointer.
    position: u64,
    hints: Hints,
    is_atomic: bool,
    /// The standard forbids it, but only the shared pointer is then without meaning.
    etypes_differ: bool,
}

impl File {
    /// Opens a file. Collective over `comm`, which is an intracommunicator.
    pub fn open(comm: &Comm, name: &Path, options: Result<(Mode, Info)>) -> Result<Self> {
        let opened = comm.dup().map_err(Error::from).and_then(|comm| {
            Team::block_on(&comm, async |team| Self::open_with(team, &comm, name, options).await)
        });
        opened.map_err(|error| error.in_file(name))
    }

    async fn open_with(
        team: Team<'_>,
        comm: &Comm,
        name: &Path,
        options: Result<(Mode, Info)>,
    ) -> Result<Self> {
        let options = options.and_then(|(mode, info)| Ok((mode.checked()?, info)));
        let (mode, info) =
            agree_on(team, "the mode", options, |given| given.0.bits().into()).await?;
        let hints = team.broadcast(Hints::default().updated(&info), Rank(0)).await?;
        let path = storage::path_of(name);
        let open = |mode| Storage::open(path, mode, hints.permissions());
        // One rank makes the file, so that the others do not find that it exists already.
        let made = agree(team, team.leads().then(|| open(mode)).transpose()).await?;
        let storage = agree(team, made.map_or_else(|| open(mode - Mode::CREATE), Ok)).await?;
        let position = match mode.contains(Mode::APPEND) {
            true => lead(team, || storage.size()).await?,
            false => 0,
        };
        let absolute = || path::absolute(path).unwrap_or_else(|_| path.into());
        Ok(Self {
            name: name.into(),
            temporary: mode.contains(Mode::DELETE_ON_CLOSE).then(absolute),
            mode,
            comm: comm.clone(),
            storage,
            placement: Placement::new(comm)?,
            shared_pointer: SharedPointer::new(comm, position)?,
            queue: Arc::default(),
            state: Mutex::new(State {
                view: View::default(),
                position,
                hints,
                is_atomic: false,
                etypes_differ: false,
            }),
        })
    }

    fn named<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        call().map_err(|error| error.in_file(&self.name))
    }

    /// Runs a blocking collective call, after the non-blocking ones that came before it.
    fn collectively<T>(&self, call: impl AsyncFnOnce(Team<'_>) -> Result<T>) -> Result<T> {
        self.named(|| {
            self.queue.drain(self.comm.weft())?;
            Team::block_on(&self.comm, call)
        })
    }

    /// Closes it, even if that fails. Collective.
    pub fn close(&self) -> Result<()> {
        self.collectively(async |team| {
            let closed = agree(team, self.storage.close()).await;
            let deleted = match &self.temporary {
                Some(path) => lead(team, || storage::remove(path).map(|()| 0)).await.map(drop),
                None => Ok(()),
            };
            closed.and(deleted).and(self.shared_pointer.free())
        })
    }

    /// The ranks that have it open.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// Its size in bytes.
    pub fn size(&self) -> Result<u64> {
        self.named(|| self.storage.size())
    }

    /// Cuts or extends it to `size` bytes. Collective.
    pub fn set_size(&self, size: i64) -> Result<()> {
        self.change_size(size, Storage::resize)
    }

    /// Sets room aside for its first `size` bytes. Collective.
    pub fn preallocate(&self, size: i64) -> Result<()> {
        self.change_size(size, Storage::allocate)
    }

    fn change_size(&self, size: i64, change: fn(&Storage, u64) -> Result<()>) -> Result<()> {
        let allowed = self.mode.allows(Direction::Write).and(self.mode.allows_seeking());
        let size = allowed.and(not_negative("size", size));
        self.collectively(async |team| {
            let size = agree_on(team, "the size", size, |&size| size).await?;
            agree(team, if team.leads() { change(&self.storage, size) } else { Ok(()) }).await
        })
    }

    /// Has all ranks' writes reach the storage device. Collective.
    pub fn sync(&self) -> Result<()> {
        self.collectively(async |team| {
            let is_written = self.mode.allows(Direction::Write).is_ok();
            agree(team, if is_written { self.storage.sync() } else { Ok(()) }).await
        })
    }

    /// Whether accesses that overlap take effect one after the other.
    pub fn is_atomic(&self) -> bool {
        lock(&self.state).is_atomic
    }

    /// Collective.
    pub fn set_atomic(&self, is_atomic: bool) -> Result<()> {
        self.collectively(async |team| {
            agree_on(team, "the atomicity", Ok(()), |()| is_atomic.into()).await?;
            lock(&self.state).is_atomic = is_atomic;
            Ok(())
        })
    }

    /// The hints in use.
    pub fn info(&self) -> Info {
        let hints = lock(&self.state).hints;
        let mut info = hints.describe(self.placement.aggregators(&hints).len());
        info.push(("filename".into(), self.name.to_string_lossy().into()));
        info
    }

    /// Changes the hints that rank 0's `info` names. Collective.
    pub fn set_info(&self, info: Result<Info>) -> Result<()> {
        self.collectively(async |team| self.adopt(team, &agree(team, info).await?).await)
    }

    async fn adopt(&self, team: Team<'_>, info: &Info) -> Result<()> {
        let known = lock(&self.state).hints;
        let hints = team.broadcast(known.updated(info), Rank(0)).await?;
        lock(&self.state).hints = hints;
        Ok(())
    }

    /// This rank's view.
    pub fn view(&self) -> View {
        lock(&self.state).view.clone()
    }

    /// Changes the view, and puts both pointers at its start. Collective.
    ///
    /// `make` is given the offset of the shared pointer, where a sequential file's view must start.
    pub fn set_view(&self, make: impl FnOnce(Option<u64>) -> Result<(View, Info)>) -> Result<()> {
        self.collectively(async |team| {
            let shared = self.shared_pointer.settle(&self.comm)?;
            let is_sequential = self.mode.contains(Mode::SEQUENTIAL);
            let made =
                is_sequential.then(|| self.view().byte_offset(shared)).transpose().and_then(make);
            let (view, info) = agree(team, made).await?;
            let etypes_differ = !is_same(team, view.etype_size() as u64).await?;
            self.adopt(team, &info).await?;
            self.shared_pointer.shift(shared, 0);
            let mut state = lock(&self.state);
            (state.view, state.position, state.etypes_differ) = (view, 0, etypes_differ);
            Ok(())
        })
    }

    /// Where in the file a position of the view is.
    pub fn byte_offset(&self, position: i64) -> Result<u64> {
        self.named(|| self.view().byte_offset(not_negative("offset", position)?))
    }

    /// Where this rank's pointer is.
    pub fn position(&self) -> Result<u64> {
        self.named(|| self.mode.allows_seeking().map(|()| lock(&self.state).position))
    }

    /// Where the shared pointer is.
    pub fn shared_position(&self) -> Result<u64> {
        self.named(|| self.shared_pointer.advance(0))
    }

    /// Moves this rank's pointer.
    pub fn seek(&self, offset: i64, whence: Whence) -> Result<()> {
        let current = self.position()?;
        lock(&self.state).position = self.named(|| self.target(current, offset, whence))?;
        Ok(())
    }

    /// Moves the shared pointer. Collective.
    pub fn seek_shared(&self, to: Result<(i64, Whence)>) -> Result<()> {
        self.collectively(async |team| {
            let current = self.shared_pointer.settle(&self.comm)?;
            let to = self.mode.allows_seeking().and(to);
            let target = to.and_then(|(offset, whence)| self.target(current, offset, whence));
            let target = agree_on(team, "the position", target, |&target| target).await?;
            self.shared_pointer.shift(current, target);
            Ok(())
        })
    }

    fn target(&self, current: u64, offset: i64, whence: Whence) -> Result<u64> {
        let base = match whence {
            Whence::Start => 0,
            Whence::Current => current,
            Whence::End => self.view().end(self.storage.size()?),
        };
        match (base as i64).checked_add(offset) {
            Some(target @ 0..) => Ok(target as u64),
            _ => fail!(Argument, "a seek by {offset} from position {base} leaves the view"),
        }
    }

    /// Checks an access, and moves the pointer that it uses past it.
    fn prepare(&self, position: Position, data: Result<Data>) -> Result<Access> {
        let view = self.view();
        let mut checked = data.and_then(|data| {
            self.mode.allows(data.direction())?;
            Ok((view.etypes(data.len())?, data))
        });
        match position {
            Position::At(_) | Position::Individual => self.mode.allows_seeking()?,
            _ if lock(&self.state).etypes_differ => {
                fail!(NotSame, "the shared pointer needs etypes of the same size on all ranks")
            }
            Position::Shared => {}
            Position::Ordered => {
                checked = Team::block_on(&self.comm, async |team| agree(team, checked).await)
            }
        }
        let (etypes, data) = checked?;
        let walk = |start| view.cursor(start, data.len());
        let cursor = match position {
            Position::At(start) => walk(not_negative("offset", start)?)?,
            Position::Individual => {
                let mut state = lock(&self.state);
                walk(state.position).inspect(|_| state.position += etypes)?
            }
            Position::Shared => walk(self.shared_pointer.advance(etypes)?)?,
            Position::Ordered => walk(self.shared_pointer.advance_in_order(&self.comm, etypes)?)?,
        };
        Ok(Access::new(cursor, data, self.is_atomic()))
    }

    /// Reads or writes alone, and gives the bytes of memory that it has moved. A read gets less
    /// than it asked for where the file ends.
    pub fn access(&self, position: Position, data: Result<Data>) -> Result<usize> {
        self.named(|| self.prepare(position, data)?.run(&self.storage))
    }

    /// As [`access`](Self::access), by all ranks together.
    pub fn access_all(&self, position: Position, data: Result<Data>) -> Result<usize> {
        self.collectively(async |team| {
            let hints = lock(&self.state).hints;
            Access::run_all(self.prepare(position, data), self.two_phase(team, hints)).await
        })
    }

    /// Starts [`access_all`](Self::access_all), which goes on within later calls of the PML and
    /// gives its outcome to `done`.
    pub fn start_access_all(
        self: &Arc<Self>,
        position: Position,
        data: Result<Data>,
        done: impl FnOnce(Result<usize>) + Send + 'static,
    ) {
        let (file, access) = (self.clone(), self.prepare(position, data));
        let hints = lock(&self.state).hints;
        let task = async move {
            let together = file.two_phase(Team::yielding(&file.comm), hints);
            let outcome = Access::run_all(access, together).await;
            done(file.named(|| outcome));
        };
        // SAFETY: all that the task starts with is `Send`. The pointers that it holds later are
        // into its own buffers and the access's data, and it holds no lock while it waits.
        unsafe { self.queue.push(task) }
    }

    fn two_phase<'a>(&'a self, team: Team<'a>, hints: Hints) -> TwoPhase<'a> {
        TwoPhase { team, storage: &self.storage, placement: &self.placement, hints }
    }
}

fn not_negative(what: &str, value: i64) -> Result<u64> {
    let Ok(value) = value.try_into() else { fail!(Argument, "the {what} {value} is negative") };
    Ok(value)
}
