//! Generates `MPI_SIZEOF` as a subroutine for each type and rank, as `mpif.h` and Open MPI's modules have it.

/// Each type's name in Open MPI's subroutines, its size, and its declaration if every compiler has it.
const TYPES: [(&str, i32, Option<&str>); 12] = [
    ("character", 1, Some("CHARACTER")),
    ("logical", 4, Some("LOGICAL")),
    ("int8", 1, Some("INTEGER(1)")),
    ("int16", 2, Some("INTEGER(2)")),
    ("int32", 4, Some("INTEGER(4)")),
    ("int64", 8, Some("INTEGER(8)")),
    ("real32", 4, Some("REAL(4)")),
    ("real64", 8, Some("REAL(8)")),
    ("real128", 16, None),
    ("complex32", 8, Some("COMPLEX(4)")),
    ("complex64", 16, Some("COMPLEX(8)")),
    ("complex128", 32, None),
];

fn name(kind: &str, rank: usize) -> String {
    if rank == 0 {
        format!("mpi_sizeof_{kind}_scalar")
    } else {
        format!("mpi_sizeof_{kind}_r{rank}")
    }
}

pub(super) fn entry_points() -> String {
    let mut code = String::new();
    for (kind, size, _) in TYPES {
        for (rank, prefix) in (0..=15).flat_map(|rank| [(rank, ""), (rank, "p")]) {
            code += &format!(
                "#[unsafe(no_mangle)]\nextern \"C\" fn {prefix}{}_(_: Pointer, size: Argument<i32>, \
                 code: Argument<i32>) {{ size.set({size}); code.set_if_present(0) }}\n",
                name(kind, rank)
            );
        }
    }
    code
}

/// The generic interface, with the ranks that Fortran 90 has.
pub(super) fn interface() -> String {
    let mut lines = vec!["INTERFACE MPI_SIZEOF".to_owned()];
    for (kind, declared) in TYPES.into_iter().filter_map(|(kind, _, it)| Some((kind, it?))) {
        for rank in 0..=7 {
            let shape =
                if rank == 0 { String::new() } else { format!("({}*)", "1,".repeat(rank - 1)) };
            lines.push(format!("SUBROUTINE {}(X, SIZE, IERROR)", name(kind, rank).to_uppercase()));
            lines.extend([
                format!("{declared} X{shape}"),
                "INTEGER SIZE, IERROR".into(),
                "END SUBROUTINE".into(),
            ]);
        }
    }
    lines.push("END INTERFACE".into());
    lines.iter().map(|line| format!("      {line}\n")).collect()
}
