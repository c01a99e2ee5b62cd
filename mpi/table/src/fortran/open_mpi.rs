//! Generates what Open MPI's Fortran modules hold themselves, which its programs expect of its libraries.

use crate::{Abi, constants, handles};

pub(super) fn module_symbols() -> String {
    let mut code = String::new();
    // Open MPI 5 moved the operators to another module.
    for module in ["mpi_f08_types", "mpi_types"] {
        for kind in handles().map(str::to_lowercase) {
            for (name, operator) in [("eq", "=="), ("ne", "!=")] {
                code += &format!(
                    "#[unsafe(no_mangle)]\nextern \"C\" fn __{module}_MOD_ompi_{kind}_op_{name}\
                     (a: Argument<i32>, b: Argument<i32>) -> i32 {{ (a.get() {operator} b.get()).into() }}\n"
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
