//! What a plugin exports.

use super::{Host, HostV1_1, ModuleOps, Opaque, Reason, TaggedOps, ZeroCopyOps};
use abi_stable::StableAbi;
use std::ffi::{CStr, c_char};

/// The first eight bytes of a descriptor: "WEFTPLUG", little-endian.
pub const MAGIC: u64 = 0x4755_4c50_5446_4557;
/// A host loads every plugin of its own major version.
pub const ABI_MAJOR: u16 = 1;
/// The number of structs appended since the major version began.
pub const ABI_MINOR: u16 = 1;
/// The one exported symbol, an [`Entry`].
pub const ENTRY_SYMBOL: &CStr = c"weft_plugin_descriptor";
/// The most modules that one component may open.
pub const MAX_MODULES: usize = 32;

/// Gives the descriptor, which lives as long as the process. It does nothing else.
pub type Entry = unsafe extern "C" fn() -> *const Descriptor;

/// The start of a descriptor, the same in every version.
#[repr(C)]
#[derive(StableAbi)]
pub struct Preamble {
    /// [`MAGIC`].
    pub magic: u64,
    /// The [`ABI_MAJOR`] that the plugin was built with.
    pub abi_major: u16,
    /// The [`ABI_MINOR`] that the plugin was built with.
    pub abi_minor: u16,
    /// The size of the plugin's whole descriptor.
    pub size: u32,
    /// Null in C. In Rust, gives the `abi_stable` layout of the structs that minor version
    /// `minor` appended, or null for a version that the plugin does not have.
    pub layout: Option<unsafe extern "C" fn(minor: u16) -> *const Opaque>,
}

/// All that a plugin offers.
#[repr(C)]
pub struct Descriptor {
    /// Identifies the version of what follows.
    pub preamble: Preamble,
    /// The table of ABI 1.0.
    pub v1_0: ComponentV1_0,
    /// The table of ABI 1.1.
    pub v1_1: ComponentV1_1,
}

// SAFETY: a descriptor and everything that it points to are immutable statics.
unsafe impl Sync for Descriptor {}

/// A component, as of ABI 1.0.
#[repr(C)]
#[derive(StableAbi)]
pub struct ComponentV1_0 {
    /// What the plugin calls itself. Users select it by the name in its file's name.
    pub name: *const c_char,
    /// The plugin's own version.
    pub version: *const c_char,
    /// Its parameters.
    pub params: *const Param,
    /// The length of `params`.
    pub param_count: usize,
    /// Opens the modules, writes up to [`MAX_MODULES`] of them to `modules` and returns their
    /// number. With none, it fills `why`. `host` stays valid until the last module is closed.
    /// It may be called several times in one process, so keep no state in globals.
    pub open: Option<
        unsafe extern "C" fn(
            host: *const Host,
            modules: *mut *mut Opaque,
            why: *mut Reason,
        ) -> usize,
    >,
    /// What every module does.
    pub ops: ModuleOps,
    /// For modules with `FEATURE_GET`, `FEATURE_PUT` or `FEATURE_ALLOCATE`; otherwise zeroed.
    pub zero_copy: ZeroCopyOps,
    /// For modules with `FEATURE_TAGGED`; otherwise zeroed.
    pub tagged: TaggedOps,
}

/// The length of the token of a meeting.
pub const TOKEN_LEN: usize = 32;

/// What ABI 1.1 adds to a component.
#[repr(C)]
#[derive(StableAbi, Default)]
pub struct ComponentV1_1 {
    /// Optional: gives a stream socket, which the host closes, to a process that is no peer yet;
    /// or -1 if the module arranges no meetings. Bytes flow, in clear, once a caller and a waiter
    /// have presented the same [`TOKEN_LEN`] bytes. A waiter's socket is silent until a caller
    /// comes, and closing it withdraws the offer. Each caller gets one waiter, or end of file if
    /// there is none within the link timeout.
    pub meet:
        Option<unsafe extern "C" fn(module: *mut Opaque, token: *const u8, is_caller: bool) -> i32>,
    /// Optional: the name of a `PARAM_BOOL`. While it is true, the host uses `variant` in this
    /// descriptor's place, so that the choice costs no call an instruction.
    pub variant_switch: *const c_char,
    /// The start of another descriptor, with the same parameters.
    pub variant: *const Preamble,
}

/// A parameter that is true or false.
pub const PARAM_BOOL: u32 = 0;
/// A whole number.
pub const PARAM_INTEGER: u32 = 1;
/// A number of bytes, which users may write with a unit.
pub const PARAM_SIZE: u32 = 2;
/// A time, which users write with a unit and the plugin gets in nanoseconds.
pub const PARAM_DURATION: u32 = 3;
/// A string.
pub const PARAM_TEXT: u32 = 4;
/// A list of strings.
pub const PARAM_LIST: u32 = 5;
/// Since 1.1: a string that names another transport, which `open_wrapped` opens.
pub const PARAM_TRANSPORT: u32 = 6;
/// Since 1.1: a string that names a file. One from a configuration file comes as an absolute path.
pub const PARAM_PATH: u32 = 7;

/// A declared parameter, which users set as `transport.PLUGIN.NAME`. The host declares
/// `priority`, `eager_limit` and `zero_copy_min` for every plugin, so those names are taken.
#[repr(C)]
#[derive(StableAbi)]
pub struct Param {
    /// Lower case, with underscores.
    name: *const c_char,
    /// One of the `PARAM_` constants.
    pub kind: u32,
    /// The default, as a user would write it: `true`, `16 KiB`, `2 s`, `a,b`.
    default_value: *const c_char,
    /// The least value of a number, size or time.
    pub min: i64,
    /// The greatest value of a number, size or time.
    pub max: i64,
    /// One sentence for `weft info`.
    help: *const c_char,
}

impl Param {
    /// A parameter of `kind`, one of the `PARAM_` constants. A number may be any from 0 up.
    pub const fn new(
        name: &'static CStr,
        kind: u32,
        default: &'static CStr,
        help: &'static CStr,
    ) -> Self {
        Self {
            name: name.as_ptr(),
            kind,
            default_value: default.as_ptr(),
            min: 0,
            max: i64::MAX,
            help: help.as_ptr(),
        }
    }

    /// Limits a number, size or time to `min..=max`.
    pub const fn range(self, min: i64, max: i64) -> Self {
        Self { min, max, ..self }
    }

    /// Its name, its default and its help.
    pub fn texts(&self) -> [String; 3] {
        // SAFETY: each is null or a static string, from `new` or from a plugin's table.
        [self.name, self.default_value, self.help].map(|it| unsafe { super::text(it) })
    }
}

/// This build's answer to [`Preamble::layout`].
pub extern "C" fn layout(minor: u16) -> *const Opaque {
    #[repr(C)]
    #[derive(StableAbi)]
    struct V1_1 {
        host: HostV1_1,
        component: ComponentV1_1,
    }
    match minor {
        // It refers to every other struct of its version, so its layout covers them.
        0 => std::ptr::from_ref(ComponentV1_0::LAYOUT).cast(),
        1 => std::ptr::from_ref(V1_1::LAYOUT).cast(),
        _ => std::ptr::null(),
    }
}
