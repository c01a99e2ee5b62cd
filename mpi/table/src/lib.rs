//! The table of MPI's functions and constants, and what is generated from it: the library's entry points
//! ([`rust`]), `mpi.h` for each ABI ([`header`]), the bindings in [`fortran`] and the page that lists what works ([`page`]).
//!
//! # A function's row
//!
//! ```text
//! MPI_Send(const void *buf, int|Count count, Datatype datatype, int dest, int tag, Comm comm) = transfer::send(Mode::Standard, ..)
//! ```
//!
//! - The signature is C's, without the `MPI_` of type names. `int|Count` adds a `_c` form that takes the second type.
//! - After `=` comes a Rust expression of type `Result<()>`. In it, `..` stands for all the parameters and `..comm` for
//!   those up to `comm`; a bare path is called with all of them. `large` is true in the `_c` form.
//! - A row without `=` is exported, and raises `MPI_ERR_UNSUPPORTED_OPERATION`.
//! - A type after the parameters marks a function that returns a value, not an error code.
//! - Rows after a section such as `[mpich ompi]` are in those ABIs only. With `private`, they have no `PMPI_` name.
//! - `logical` and `ordinal` are `int` in C. In Fortran the one is `LOGICAL`, and the other counts from 1.
//! - `Comm!` marks a handle on the hot path that the call never ignores, so that it may be read with no check.
//!
//! | C | What the expression sees (the library's `argument` module) |
//! |---|---|
//! | `int` | `i32` |
//! | `int\|Count`, `Count`, `Aint` | `i64` |
//! | `Comm`, `Datatype`, ... | `CommHandle`, `DatatypeHandle`, ... |
//! | `void *` | `Address` |
//! | `T *` | `Out<T>`, already checked for null |
//! | `int\|Count *` | `OutCount` |
//! | `const T []`, `T []` | `Array<T>`, `ArrayMut<T>`; of handles, `Array<Raw<H>>` |
//! | `const int\|Count []` | `Counts` |
//! | `const char *`, `char *` | `Text`, `TextOut` |
//! | `Status *` | `StatusSlot` |
//! | a function | `Callback` |

mod constant;
pub mod fortran;
mod function;
mod header;
mod library;
mod page;
pub mod rust;

pub use constant::{Constant, constants};
pub use function::symbols;
pub use header::header;
pub use library::{Abi, Library};
pub use page::page;

/// The version of the standard that Weft implements.
const MPI_VERSION: (i32, i32) = (5, 0);

/// The rows of a table file, each with the name of its `[section]`.
fn rows(file: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let mut section = "";
    file.lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .filter_map(move |line| match line.strip_prefix('[') {
            Some(name) => {
                section = name.trim_end_matches(']');
                None
            }
            None => Some((section, line)),
        })
}

/// Puts back the `MPI_` that the table leaves off type names.
fn c_type(name: &str) -> String {
    if matches!(name, "logical" | "ordinal") {
        "int".into()
    } else if name.starts_with(char::is_uppercase) && !name.starts_with("MPIX_") {
        format!("MPI_{name}")
    } else {
        name.into()
    }
}

/// The kinds of handle that are integers in MPICH's ABI.
const HANDLES: [&str; 10] = [
    "Comm",
    "Datatype",
    "Errhandler",
    "Group",
    "Info",
    "Message",
    "Op",
    "Request",
    "Session",
    "Win",
];

fn is_handle(name: &str) -> bool {
    handles().any(|kind| kind == name)
}

/// Every kind of handle: [`HANDLES`] and `File`.
fn handles() -> impl Iterator<Item = &'static str> {
    HANDLES.into_iter().chain(["File"])
}
