//! Generates what Open MPI's Fortran modules hold themselves, which its programs expect of its libraries.

use crate::{Abi, HANDLES, constants};

/// The types that `MPI_Sizeof` has a subroutine for, with their sizes.
const SIZED: [(&str, i32); 12] = [
    ("character", 1),
    ("logical", 4),
    ("int8", 1),
    ("int16", 2),
    ("int32", 4),
    ("int64", 8),
    ("real32", 4),
    ("real64", 8),
    ("real128", 16),
    ("complex32", 8),
    ("complex64", 16),
    ("complex128", 32),
];

pub(super) fn module_symbols() -> String {
    let mut code = String::new();
    let mut export = |name: String, rest: String| {
        code += &format!("#[unsafe(no_mangle)]\nextern \"C\" fn {name}{rest}\n");
    };
    for (kind, size) in SIZED {
        for shape in ["scalar".into()].into_iter().chain((1..=15).map(|rank| format!("r{rank}"))) {
            for prefix in ["", "p"] {
                export(
                    format!("{prefix}mpi_sizeof_{kind}_{shape}_"),
                    format!(
                        "(_: Pointer, size: Argument<i32>, code: Argument<i32>) {{ size.set({size}); code.set_if_present(0) }}"
                    ),
                );
            }
        }
    }
    // Open MPI 5 moved the operators to another module.
    for module in ["mpi_f08_types", "mpi_types"] {
        for kind in HANDLES.into_iter().chain(["File"]).map(str::to_lowercase) {
            for (name, operator) in [("eq", "=="), ("ne", "!=")] {
                export(
                    format!("__{module}_MOD_ompi_{kind}_op_{name}"),
                    format!(
                        "(a: Argument<i32>, b: Argument<i32>) -> i32 {{ (a.get() {operator} b.get()).into() }}"
                    ),
                );
            }
        }
    }
    // Before 4.1.1, the handles of `mpi_f08` were variables.
    for constant in constants(Abi::OpenMpi).iter().filter(|it| it.object.is_some()) {
        let name = constant.name.trim_end_matches("_T").to_lowercase();
        code +=
            &format!("#[unsafe(no_mangle)]\nstatic ompi_f08_{name}: i32 = {};\n", constant.value);
    }
    code
}
