//! From handles to objects, by one indexed load.
//!
//! A handle's low bits are an index into a static array, whose pages cost nothing until they are touched. Predefined
//! handles of every ABI have small indexes that do not collide, so they need no case of their own. The handle of a
//! program's object is `11 | kind:4 | generation:6 | index:20`.
//!
//! Objects are lent as [`Ref`]s, so freeing a handle never pulls one from under a call.

mod entry;
mod hold;

use std::{
    collections::VecDeque,
    ptr,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicPtr, AtomicUsize, Ordering},
    },
};

use entry::{Entry, Pool};
use hold::Holdable;
pub(crate) use hold::{Holds, Ref};

use crate::{
    abi::{Handle, constants::ERR_NO_MEM},
    error::{Error, Result, fail},
    runtime,
};

const SLOTS: u32 = 1 << 20;
const GENERATION: u32 = 0x3f * SLOTS;
/// Above the index of every predefined handle.
const FIRST_DYNAMIC: u32 = 0x4000;
/// A slot is used again only when this many are free, so a stale handle is known for 65,536 later frees.
const QUARANTINE: usize = 1024;

/// Locks `mutex`. A panic has already been reported as an error, so poison says nothing new.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[repr(C)]
struct Named<H, T> {
    handle: H,
    object: T,
}

struct Vacancies<H: 'static, T: 'static> {
    used: u32,
    freed: VecDeque<u32>,
    entries: &'static Pool<Named<H, T>>,
    /// Only so that a leak checker finds them.
    retired: Vec<&'static Entry<Named<H, T>>>,
}

impl<H: Handle, T: Send + Sync> Default for Vacancies<H, T> {
    fn default() -> Self {
        Self { used: 0, freed: VecDeque::new(), entries: Pool::new(), retired: Vec::new() }
    }
}

/// The live objects of one kind.
pub(crate) struct Registry<H: 'static, T: 'static> {
    /// Each has a hold on its entry. Those of predefined handles never give it up.
    slots: [AtomicPtr<Entry<Named<H, T>>>; SLOTS as usize],
    /// Boxed so that a new registry is all zeros, and takes no room in the library's file.
    vacancies: Mutex<Option<Box<Vacancies<H, T>>>>,
}

impl<H: Handle, T: Send + Sync> Registry<H, T> {
    pub(crate) const fn new() -> Self {
        Self {
            // SAFETY: zero bytes are null pointers.
            slots: unsafe { std::mem::zeroed() },
            vacancies: Mutex::new(None),
        }
    }

    #[inline(always)]
    fn slot(&self, bits: u32) -> &AtomicPtr<Entry<Named<H, T>>> {
        &self.slots[(bits % SLOTS) as usize]
    }

    #[inline(always)]
    fn entry(&self, bits: u32) -> Option<&'static Entry<Named<H, T>>> {
        // SAFETY: entries are never deallocated.
        unsafe { self.slot(bits).load(Ordering::Acquire).as_ref() }
    }

    /// Holds the object of `handle`. That costs nothing if it is predefined.
    #[inline(always)]
    pub(crate) fn get(&self, handle: H) -> Result<Ref<T>> {
        match self.predefined(handle) {
            Some(object) => Ok(Ref::permanent(object)),
            None => self.hold(handle),
        }
    }

    #[inline(never)]
    fn hold(&self, handle: H) -> Result<Ref<T>> {
        match self.entry(handle.bits()).and_then(Entry::hold) {
            Some(named) if named.handle == handle => Ok(named.map(|named| &named.object)),
            _ => Err(invalid(handle)),
        }
    }

    /// The object, if `handle` is predefined.
    #[inline(always)]
    pub(crate) fn predefined(&self, handle: H) -> Option<&'static T> {
        // Except in MPICH's ABI, a predefined handle is no more than its index.
        let is_index = cfg!(not(abi = "mpich"));
        if is_index && handle.bits() >= FIRST_DYNAMIC {
            return None;
        }
        // SAFETY: an entry at this index is held for ever.
        let named = unsafe { self.entry(handle.bits() % FIRST_DYNAMIC)?.content().as_ref() };
        (is_index || named.handle == handle).then_some(&named.object)
    }

    /// The object, with no hold on it.
    ///
    /// # Safety
    /// Nothing frees the object in this handle's slot while the caller uses it.
    #[inline(always)]
    pub(crate) unsafe fn peek<'now>(&self, handle: H) -> Option<&'now T> {
        // SAFETY: the slot's hold lasts, as the caller promises.
        let named = unsafe { self.entry(handle.bits())?.content().as_ref() };
        (named.handle == handle).then_some(&named.object)
    }

    /// Gives a predefined handle its object.
    pub(crate) fn define(&self, handle: H, object: T) {
        let entries = lock(&self.vacancies).get_or_insert_default().entries;
        let entry = ptr::from_ref(entries.fill(Named { handle, object })).cast_mut();
        let old = self.slot(handle.bits()).swap(entry, Ordering::AcqRel);
        assert!(old.is_null(), "the {} {:#x} is defined twice", H::NOUN, handle.bits());
    }

    pub(crate) fn insert(&self, object: T) -> Result<H> {
        let handle = self.new_handle()?;
        self.define(handle, object);
        Ok(handle)
    }

    fn new_handle(&self) -> Result<H> {
        let mut vacancies = lock(&self.vacancies);
        let Vacancies { used, freed, .. } = &mut **vacancies.get_or_insert_default();
        let full = FIRST_DYNAMIC + *used == SLOTS;
        let bits = match (full || freed.len() >= QUARANTINE).then(|| freed.pop_front()).flatten() {
            Some(old) => old & !GENERATION | old.wrapping_add(SLOTS) & GENERATION,
            None if full => fail!(
                ERR_NO_MEM,
                "{} handles of one kind ({}) are in use",
                SLOTS - FIRST_DYNAMIC,
                H::NOUN
            ),
            None => {
                *used += 1;
                0xc000_0000 | H::KIND << 26 | (FIRST_DYNAMIC + *used - 1)
            }
        };
        Ok(H::from_bits(bits))
    }

    /// Frees a handle that the program made. Its object lives until its last [`Ref`] is dropped.
    pub(crate) fn remove(&self, handle: H) -> Result<Ref<T>> {
        let mut vacancies = lock(&self.vacancies);
        let object = self.get(handle)?;
        if is_predefined(handle) {
            fail!(H::CLASS, "a predefined {} cannot be freed", H::NOUN);
        }
        let entry = self.slot(handle.bits()).swap(ptr::null_mut(), Ordering::AcqRel);
        // SAFETY: `get` saw an entry here, and the lock keeps any other `remove` out. The hold was the slot's.
        unsafe { (*entry).release() };
        vacancies.get_or_insert_default().freed.push_back(handle.bits());
        Ok(object)
    }

    /// Makes a predefined handle invalid. Its object stays, as another thread may be reporting an error with it.
    pub(crate) fn retire(&self, handle: H) {
        lock(&self.vacancies).get_or_insert_default().retired.extend(self.entry(handle.bits()));
        self.slot(handle.bits()).store(ptr::null_mut(), Ordering::Release);
    }

    /// The first answer that `pick` gives for an object. Slow: for error paths.
    pub(crate) fn find<R>(&self, mut pick: impl FnMut(H, &T) -> Option<R>) -> Option<R> {
        let used = lock(&self.vacancies).as_ref().map_or(0, |vacancies| vacancies.used);
        (0..FIRST_DYNAMIC + used).find_map(|index| {
            let named = self.entry(index)?.hold()?;
            pick(named.handle, &named.object)
        })
    }
}

/// An object that keeps its handle until the last reference to it is released.
#[repr(C)]
pub(crate) struct Counted<T> {
    pub(crate) object: T,
    references: AtomicUsize,
}

impl<T> Counted<T> {
    pub(crate) fn new(object: T) -> Self {
        Self { object, references: AtomicUsize::new(1) }
    }
}

impl<H: Handle, T: Send + Sync> Registry<H, Counted<T>> {
    /// The new handle is the first reference.
    pub(crate) fn insert_counted(&self, object: T) -> Result<H> {
        self.insert(Counted::new(object))
    }

    pub(crate) fn retain(&self, handle: H) -> Result<()> {
        self.get(handle)?.references.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    pub(crate) fn release(&self, handle: H) -> Result<()> {
        if self.get(handle)?.references.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.remove(handle)?;
        }
        Ok(())
    }
}

pub(crate) fn is_predefined<H: Handle>(handle: H) -> bool {
    handle.bits() % SLOTS < FIRST_DYNAMIC
}

#[cold]
#[inline(never)]
fn invalid<H: Handle>(handle: H) -> Error {
    match runtime::check_running() {
        _ if handle == H::NULL => Error::new(H::CLASS, format_args!("the {} is null", H::NOUN)),
        Err(not_running) if is_predefined(handle) => not_running,
        _ => Error::new(
            H::CLASS,
            format_args!("the {} {:#x} was freed, or never existed", H::NOUN, handle.bits()),
        ),
    }
}
