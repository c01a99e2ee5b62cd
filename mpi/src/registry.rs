//! From handles to objects, by one indexed load.
//!
//! A handle's low bits are an index into a static array, whose pages cost nothing until they are touched. Predefined
//! handles of both ABIs have small indexes that do not collide, so they need no case of their own. The handle of a
//! program's object is `11 | kind:4 | generation:6 | index:20`.

use std::{
    collections::VecDeque,
    marker::PhantomData,
    ptr,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicPtr, AtomicUsize, Ordering},
    },
};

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
struct Entry<H, T> {
    handle: H,
    object: T,
}

#[derive(Default)]
struct Vacancies {
    used: u32,
    freed: VecDeque<u32>,
}

/// The live objects of one kind.
pub(crate) struct Registry<H, T> {
    slots: [AtomicPtr<Entry<H, T>>; SLOTS as usize],
    /// Boxed so that a new registry is all zeros, and takes no room in the library's file.
    vacancies: Mutex<Option<Box<Vacancies>>>,
    owns: PhantomData<T>,
}

impl<H: Handle, T> Registry<H, T> {
    pub(crate) const fn new() -> Self {
        Self {
            // SAFETY: zero bytes are null pointers.
            slots: unsafe { std::mem::zeroed() },
            vacancies: Mutex::new(None),
            owns: PhantomData,
        }
    }

    #[inline(always)]
    fn slot(&self, handle: H) -> &AtomicPtr<Entry<H, T>> {
        &self.slots[(handle.bits() % SLOTS) as usize]
    }

    /// The object, for the length of this MPI call. What must outlive the call is cloned.
    #[inline(always)]
    pub(crate) fn get(&self, handle: H) -> Result<&T> {
        self.lookup(handle).ok_or_else(|| invalid(handle))
    }

    /// As `get`, with no word on what is wrong.
    #[inline(always)]
    pub(crate) fn lookup(&self, handle: H) -> Option<&T> {
        // SAFETY: entries are boxes, freed only by `remove`; a program may not free a handle that it is still using.
        let entry = unsafe { self.slot(handle).load(Ordering::Acquire).as_ref() }?;
        (entry.handle == handle).then_some(&entry.object)
    }

    /// Gives a predefined handle its object.
    pub(crate) fn define(&self, handle: H, object: T) {
        let old = self
            .slot(handle)
            .swap(Box::into_raw(Box::new(Entry { handle, object })), Ordering::AcqRel);
        assert!(old.is_null(), "the {} {:#x} is defined twice", H::NOUN, handle.bits());
    }

    pub(crate) fn insert(&self, object: T) -> Result<H> {
        let mut vacancies = lock(&self.vacancies);
        let Vacancies { used, freed } = &mut **vacancies.get_or_insert_default();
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
        self.define(H::from_bits(bits), object);
        Ok(H::from_bits(bits))
    }

    /// Takes back an object that the program made.
    pub(crate) fn remove(&self, handle: H) -> Result<T> {
        let mut vacancies = lock(&self.vacancies);
        self.get(handle)?;
        if is_predefined(handle) {
            fail!(H::CLASS, "a predefined {} cannot be freed", H::NOUN);
        }
        vacancies.get_or_insert_default().freed.push_back(handle.bits());
        // SAFETY: `get` saw a box here, and the lock keeps any other `remove` out.
        Ok(unsafe { Box::from_raw(self.slot(handle).swap(ptr::null_mut(), Ordering::AcqRel)) }
            .object)
    }

    /// Makes a predefined handle invalid. Its object stays, as another thread may be reporting an error with it.
    pub(crate) fn retire(&self, handle: H) {
        self.slot(handle).store(ptr::null_mut(), Ordering::Release);
    }

    /// The first answer that `pick` gives for an object. Slow: for error paths.
    pub(crate) fn find<R>(&self, mut pick: impl FnMut(H, &T) -> Option<R>) -> Option<R> {
        let vacancies = lock(&self.vacancies);
        let end = FIRST_DYNAMIC + vacancies.as_ref().map_or(0, |vacancies| vacancies.used);
        self.slots[..end as usize].iter().find_map(|slot| {
            // SAFETY: the lock keeps `remove` out.
            let entry = unsafe { slot.load(Ordering::Acquire).as_ref() }?;
            pick(entry.handle, &entry.object)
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

impl<H: Handle, T> Registry<H, Counted<T>> {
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
