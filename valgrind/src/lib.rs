//! Valgrind's client requests. Outside Valgrind each is a dozen instructions that do nothing, so
//! keep them off the path of a small message.
//!
//! The crates for this need Valgrind's headers and libclang to build.

const RUNNING_ON_VALGRIND: usize = 0x1001;
const MEMCHECK: usize = (b'M' as usize) << 24 | (b'C' as usize) << 16;
const CHECK_MEM_IS_ADDRESSABLE: usize = MEMCHECK + 4;
const MAKE_MEM_DEFINED_IF_ADDRESSABLE: usize = MEMCHECK + 11;

/// Whether this process runs under any of Valgrind's tools.
pub fn is_running() -> bool {
    request(RUNNING_ON_VALGRIND, 0, 0) != 0
}

/// Whether that tool is memcheck. No other answers its requests.
pub fn is_memcheck() -> bool {
    request(MAKE_MEM_DEFINED_IF_ADDRESSABLE, 0, 0) != 0
}

/// Has memcheck count `len` bytes at `data` as initialised. Those that are freed or were never
/// allocated stay so.
pub fn mark_defined(data: *const u8, len: usize) {
    request(MAKE_MEM_DEFINED_IF_ADDRESSABLE, data.addr(), len);
}

/// Has memcheck report an error if any of `len` bytes at `data` is freed or was never allocated.
pub fn check_addressable(data: *const u8, len: usize) {
    request(CHECK_MEM_IS_ADDRESSABLE, data.addr(), len);
}

/// Gives Valgrind's answer, or 0 if there is none.
#[allow(unused_mut, unused_variables, reason = "other processors make no request")]
fn request(code: usize, address: usize, len: usize) -> usize {
    let (words, mut answer) = ([code, address, len, 0, 0, 0], 0);
    // SAFETY: the rotations add up to whole turns, so a processor changes only its flags. Valgrind
    // knows the sequence, reads the six words, and changes only the answer's register.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") words.as_ptr(), inout("rdx") answer, options(nostack),
        );
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") words.as_ptr(), inout("x3") answer, options(nostack),
        );
    }
    answer
}
