//! Attributes cached on communicators, datatypes and windows. The program's callbacks run with no lock held.

use std::sync::{
    Arc, Mutex, OnceLock,
    atomic::{AtomicBool, AtomicI32, Ordering},
};

use crate::{
    abi::{
        self, CommHandle, DatatypeHandle, Handle, KeyvalHandle, MPICH_HABITS, Raw, constants::*,
    },
    argument::{Address, Callback, Out},
    comm, datatype,
    error::{Error, Result, code, fail},
    registry::{Counted, Ref, Registry, lock},
    runtime,
};

/// The language of a caller whose values are pointers. MPICH's Fortran library passes others, for integers.
pub(crate) const C: i32 = 0;

type CopyFn<H> = unsafe extern "C" fn(Raw<H>, i32, Address, usize, *mut usize, *mut i32) -> i32;
type DeleteFn<H> = unsafe extern "C" fn(Raw<H>, i32, usize, Address) -> i32;
type CopyProxy<H> =
    unsafe extern "C" fn(Callback, Raw<H>, i32, Address, i32, usize, *mut usize, *mut i32) -> i32;
type DeleteProxy<H> = unsafe extern "C" fn(Callback, Raw<H>, i32, i32, usize, Address) -> i32;

struct Keyval {
    /// The [`Handle::KIND`] of the objects that it is for.
    kind: u32,
    copy: Callback,
    delete: Callback,
    state: Address,
    /// What calls `copy` and `delete` when they are Fortran's or C++'s.
    proxies: OnceLock<(Callback, Callback)>,
    freed: AtomicBool,
}

/// A key lives until the program has freed it and its last attribute is gone.
static KEYVALS: Registry<KeyvalHandle, Counted<Keyval>> = Registry::new();

fn keyval<H: Handle>(key: i32) -> Result<Ref<Keyval>> {
    let keyval = KEYVALS.get(KeyvalHandle(key))?.map(|counted| &counted.object);
    if keyval.kind != H::KIND {
        fail!(ERR_KEYVAL, "the attribute key {key:#x} is not for a {}", H::NOUN);
    }
    Ok(keyval)
}

/// A callback that is running shares it, so its key and its value outlast whatever the callback frees.
struct Attribute {
    key: i32,
    language: i32,
    word: usize,
}

impl Drop for Attribute {
    fn drop(&mut self) {
        KEYVALS.release(KeyvalHandle(self.key)).ok();
    }
}

impl Attribute {
    fn new(key: i32, language: i32, word: usize) -> Result<Arc<Self>> {
        KEYVALS.retain(KeyvalHandle(key))?;
        Ok(Arc::new(Self { key, language, word }))
    }

    /// C sees a Fortran integer through a pointer.
    fn in_c(&self) -> usize {
        if self.language == C { self.word } else { (&raw const self.word).expose_provenance() }
    }

    /// Asks the key's callback for the value that a duplicate of `owner` gets, if any.
    fn copy<H: Handle>(&self, owner: H) -> Result<Option<Arc<Self>>> {
        let Keyval { copy, state, proxies, .. } = &*keyval::<H>(self.key)?;
        let (owner, key) = (Raw::new(owner), self.key);
        if abi::is_dup_fn(*copy) {
            return Attribute::new(key, self.language, self.word).map(Some);
        }
        let (mut word, mut flag) = (0, 0);
        // SAFETY: the types that the callbacks and proxies are declared with.
        let code = unsafe {
            match (
                copy.cast::<CopyFn<H>>(),
                proxies.get().and_then(|proxies| proxies.0.cast::<CopyProxy<H>>()),
            ) {
                (None, _) => SUCCESS,
                (_, Some(proxy)) => {
                    proxy(*copy, owner, key, *state, self.language, self.word, &mut word, &mut flag)
                }
                (Some(copy), None) => copy(owner, key, *state, self.in_c(), &mut word, &mut flag),
            }
        };
        Error::check(code, "attribute's copy callback")?;
        let language = if proxies.get().is_some() { self.language } else { C };
        (flag != 0).then(|| Attribute::new(key, language, word)).transpose()
    }

    fn delete<H: Handle>(&self, owner: H) -> Result<()> {
        let Keyval { delete, state, proxies, .. } = &*keyval::<H>(self.key)?;
        let owner = Raw::new(owner);
        // SAFETY: the types that the callbacks and proxies are declared with.
        let code = unsafe {
            match (
                delete.cast::<DeleteFn<H>>(),
                proxies.get().and_then(|proxies| proxies.1.cast::<DeleteProxy<H>>()),
            ) {
                (None, _) => SUCCESS,
                (_, Some(proxy)) => {
                    proxy(*delete, owner, self.key, self.language, self.word, *state)
                }
                (Some(delete), None) => delete(owner, self.key, self.in_c(), *state),
            }
        };
        Error::check(code, "attribute's delete callback")
    }
}

/// One object's attributes, oldest first.
#[derive(Default)]
pub(crate) struct Attributes(Mutex<Vec<Arc<Attribute>>>);

impl Attributes {
    fn find(&self, key: i32) -> Option<Arc<Attribute>> {
        lock(&self.0).iter().find(|attribute| attribute.key == key).cloned()
    }

    /// If the callback fails, the attribute stays.
    fn remove<H: Handle>(&self, owner: H, key: i32) -> Result<()> {
        if let Some(value) = self.find(key) {
            value.delete(owner)?;
            lock(&self.0).retain(|attribute| attribute.key != key);
        }
        Ok(())
    }

    /// Copies `owner`'s attributes to its duplicate. If one callback fails, the copies so far are deleted.
    pub(crate) fn copy_to<H: Owner>(&self, owner: H, duplicate: H) -> Result<()> {
        let copies = duplicate.attributes()?;
        let keys: Vec<_> = lock(&self.0).iter().map(|attribute| attribute.key).collect();
        for value in keys.into_iter().filter_map(|key| self.find(key)) {
            // The first failure is the one to report.
            let copy = value.copy(owner).inspect_err(|_| drop(copies.clear(duplicate)))?;
            lock(&copies.0).extend(copy);
        }
        Ok(())
    }

    /// Deletes every attribute, newest first, before `owner` is freed.
    pub(crate) fn clear<H: Handle>(&self, owner: H) -> Result<()> {
        loop {
            let Some(key) = lock(&self.0).last().map(|attribute| attribute.key) else {
                return Ok(());
            };
            self.remove(owner, key)?;
        }
    }
}

/// An attribute as each language gets it.
#[derive(Clone, Copy)]
pub(crate) struct Value {
    pub(crate) in_c: usize,
    pub(crate) in_fortran: usize,
}

impl Value {
    /// An integer, which C reads at its `place`.
    pub(crate) fn at<T>(place: *const T, integer: impl Into<i64>) -> Self {
        Self { in_c: place.expose_provenance(), in_fortran: integer.into() as usize }
    }
}

/// In MPICH's ABI, Fortran's name for each predefined key is C's plus one.
pub(crate) fn is_key(predefined: i32, key: i32) -> bool {
    predefined == key || (MPICH_HABITS && predefined + 1 == key)
}

/// A handle whose objects have attributes.
pub(crate) trait Owner: Handle {
    fn attributes(self) -> Result<Ref<Attributes>>;

    /// `None` if `key` is not predefined, and `Some(None)` if it is but has no value.
    fn predefined(self, _key: i32) -> Result<Option<Option<Value>>> {
        Ok(None)
    }
}

impl Owner for DatatypeHandle {
    fn attributes(self) -> Result<Ref<Attributes>> {
        Ok(datatype::get(self)?.map(|datatype| &datatype.attributes))
    }
}

impl Owner for CommHandle {
    fn attributes(self) -> Result<Ref<Attributes>> {
        Ok(comm::object(self)?.map(|comm| &comm.attributes))
    }

    fn predefined(self, key: i32) -> Result<Option<Option<Value>>> {
        const KEYS: [i32; 7] =
            [TAG_UB, HOST, IO, WTIME_IS_GLOBAL, LASTUSEDCODE, UNIVERSE_SIZE, APPNUM];
        static VALUES: [AtomicI32; KEYS.len()] = [const { AtomicI32::new(0) }; KEYS.len()];
        let Some(at) = KEYS.iter().position(|&known| is_key(known, key)) else { return Ok(None) };
        let value = match KEYS[at] {
            TAG_UB => runtime::weft()?.max_tag(),
            HOST => PROC_NULL,
            IO => ANY_SOURCE,
            WTIME_IS_GLOBAL => 0,
            LASTUSEDCODE => code::last_used(),
            key => {
                let weft = runtime::weft()?;
                match if key == APPNUM { weft.application() } else { weft.universe_size() } {
                    Some(number) => number as i32,
                    None => return Ok(Some(None)),
                }
            }
        };
        VALUES[at].store(value, Ordering::Relaxed);
        Ok(Some(Some(Value::at(VALUES[at].as_ptr(), value))))
    }
}

pub(crate) fn create_key<H: Handle>(
    copy: Callback,
    delete: Callback,
    key: Out<i32>,
    state: Address,
) -> Result<()> {
    let keyval = Keyval {
        kind: H::KIND,
        copy,
        delete,
        state,
        proxies: OnceLock::new(),
        freed: AtomicBool::new(false),
    };
    key.give(KEYVALS.insert_counted(keyval)?.0)
}

/// As in MPICH, a key that attributes keep alive may be freed again: some delete callbacks free their own key.
pub(crate) fn free_key<H: Handle>(key: Out<i32>) -> Result<()> {
    if !keyval::<H>(key.get())?.freed.swap(true, Ordering::Relaxed) {
        KEYVALS.release(KeyvalHandle(key.get()))?;
    }
    key.give(KEYVAL_INVALID)
}

/// `MPII_Keyval_set_proxy`, which is called straight after the key is made and has no way to report an error.
pub(crate) fn set_proxies(key: i32, copy: Callback, delete: Callback) {
    if let Ok(keyval) = KEYVALS.get(KeyvalHandle(key)) {
        keyval.object.proxies.get_or_init(|| (copy, delete));
    }
}

/// `MPIR_Dup_fn`.
pub(crate) fn duplicate(value: Address, copy: Address, flag: Out<i32>) -> Result<()> {
    copy.out::<Address>("attribute_val_out")?.set(value);
    flag.give(true)
}

pub(crate) fn set<H: Owner>(owner: H, key: i32, value: Address, language: i32) -> Result<()> {
    let attributes = owner.attributes()?;
    keyval::<H>(key)?;
    let attribute = Attribute::new(key, language, value.0.expose_provenance())?;
    attributes.remove(owner, key)?;
    lock(&attributes.0).push(attribute);
    Ok(())
}

pub(crate) fn get<H: Owner>(
    owner: H,
    key: i32,
    out: Address,
    flag: Out<i32>,
    language: i32,
) -> Result<()> {
    let (attributes, out) = (owner.attributes()?, out.out::<usize>("attribute_val")?);
    let found = match owner.predefined(key)? {
        Some(value) => value,
        None => keyval::<H>(key)
            .map(|_| attributes.find(key))?
            .map(|it| Value { in_c: it.in_c(), in_fortran: it.word }),
    };
    if let Some(Value { in_c, in_fortran }) = found {
        out.set(if language == C { in_c } else { in_fortran });
    }
    flag.give(found.is_some())
}

pub(crate) fn delete<H: Owner>(owner: H, key: i32) -> Result<()> {
    let attributes = owner.attributes()?;
    keyval::<H>(key)?;
    attributes.remove(owner, key)
}
