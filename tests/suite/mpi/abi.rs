//! Holds our headers and libraries against those of other implementations of the same ABIs.

use std::{collections::HashSet, fs, path::Path, process::Command};

use weft_mpi_table::{Abi, constants, header, page, symbols};
use weft_tests::{artifact, compile_c, repository, run_command, scratch_dir};

use super::{open_mpi, peer, sizes};

/// Those that MPICH has.
const ABIS: [Abi; 2] = [Abi::Mpich, Abi::Standard];

const LAYOUT: [&str; 8] = [
    "sizeof(MPI_Status)",
    "_Alignof(MPI_Status)",
    "offsetof(MPI_Status, MPI_SOURCE)",
    "offsetof(MPI_Status, MPI_TAG)",
    "offsetof(MPI_Status, MPI_ERROR)",
    "sizeof(MPI_Aint)",
    "sizeof(MPI_Count)",
    "sizeof(MPI_Offset)",
];

fn peer_header(prefix: &Path, abi: Abi) -> std::path::PathBuf {
    prefix.join(if abi == Abi::Mpich { "include/mpi.h" } else { "include/mpi_abi.h" })
}

/// Each of `expressions`, with the value and the size that it has under `header`.
fn evaluate(header: &Path, expressions: &[&str]) -> Vec<String> {
    let show = |text| {
        format!(
            "printf(\"%s = %lld in %zu bytes\\n\", {text:?}, (long long)(intptr_t)({text}), sizeof({text}));\n"
        )
    };
    let statements: String = expressions.iter().map(show).collect();
    let directory = scratch_dir();
    let (source, program) = (directory.path().join("values.c"), directory.path().join("values"));
    let includes = format!(
        "#include <stddef.h>\n#include <stdint.h>\n#include <stdio.h>\n#include {header:?}"
    );
    fs::write(&source, format!("{includes}\nint main(void) {{\n{statements}}}\n")).unwrap();
    compile_c(source, &program, [Path::new("-I"), header.parent().unwrap()]);
    run_command(&mut Command::new(program))
        .assert_success()
        .stdout
        .lines()
        .map(String::from)
        .collect()
}

/// Compares the constants that the peer's header has, and returns the names of the others.
fn compare_constants(theirs: &Path, abi: Abi, excused: &[&str]) -> Vec<&'static str> {
    let text = fs::read_to_string(theirs).unwrap();
    let words: HashSet<_> = text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let names = constants(abi)
        .into_iter()
        .filter(|constant| constant.is_number() && constant.object.is_none())
        .map(|constant| constant.name);
    let (mut shared, missing): (Vec<_>, _) =
        names.filter(|name| !excused.contains(name)).partition(|name| words.contains(name));
    let least = if abi == Abi::OpenMpi { 200 } else { 300 };
    assert!(
        shared.len() > least,
        "{} has only {} of the constants",
        theirs.display(),
        shared.len()
    );
    shared.extend(LAYOUT);

    let directory = scratch_dir();
    let ours = directory.path().join("mpi.h");
    fs::write(&ours, header(abi)).unwrap();
    let pairs = evaluate(&ours, &shared).into_iter().zip(evaluate(theirs, &shared));
    let differences: Vec<_> = pairs.filter(|(ours, theirs)| ours != theirs).collect();
    assert!(differences.is_empty(), "ours, then {}: {differences:#?}", theirs.display());
    missing
}

#[test]
fn every_constant_and_layout_is_mpich_s() {
    let Some(prefix) = peer("mpich") else { return };
    for abi in ABIS {
        assert_eq!(compare_constants(&peer_header(&prefix, abi), abi, &[]), [""; 0]);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn constants_and_layouts_are_intel_mpi_s() {
    let Some(prefix) = peer("impi") else { return };
    // Where Intel differs from MPICH: four types that it lacks, an overhead, and an extension.
    let lacking = [
        "MPI_REAL2",
        "MPI_COMPLEX4",
        "MPI_LOGICAL16",
        "MPI_INTEGER16",
        "MPI_BSEND_OVERHEAD",
        "MPIX_BFLOAT16",
    ];
    compare_constants(&peer_header(&prefix, Abi::Mpich), Abi::Mpich, &lacking);
    // Its header for the standard ABI has these in another order than MPICH's, which we follow.
    let reordered = [
        ["MPI_SEEK_CUR", "MPI_SEEK_END", "MPI_SEEK_SET"].as_slice(),
        &["MPI_APPNUM", "MPI_LASTUSEDCODE", "MPI_UNIVERSE_SIZE"],
        &["MPI_ERRORS_ABORT", "MPI_ERRORS_RETURN"],
    ];
    compare_constants(&peer_header(&prefix, Abi::Standard), Abi::Standard, &reordered.concat());
}

#[test]
fn constants_and_layouts_are_open_mpi_s() {
    // Its header refuses these, which the standard has removed.
    let removed = [
        "MPI_COMBINER_HVECTOR_INTEGER",
        "MPI_COMBINER_HINDEXED_INTEGER",
        "MPI_COMBINER_STRUCT_INTEGER",
    ];
    // It writes this offset as an `int`, so only the value is compared.
    let offset = ["MPI_DISPLACEMENT_CURRENT", "(MPI_Offset)MPI_DISPLACEMENT_CURRENT"];
    let value = constants(Abi::OpenMpi).into_iter().find(|it| it.name == offset[0]).unwrap().value;
    for [headers, _] in open_mpi::versions() {
        let header = headers.join("mpi.h");
        compare_constants(&header, Abi::OpenMpi, &[&removed, &offset[..1]].concat());
        assert!(evaluate(&header, &offset[1..])[0].contains(&format!("= {value} in 8")));
    }
}

#[test]
fn every_prototype_agrees_with_mpich_s() {
    let Some(prefix) = peer("mpich") else { return };
    for abi in ABIS {
        // C refuses a second declaration that differs. The parentheses keep function-like macros out.
        let ours = header(abi);
        let prototypes = ours.lines().filter_map(|line| {
            let (returns, rest) = line.split_once(" PMPI_")?;
            // These two were removed from the standard before it had `const`.
            let removed = rest.starts_with("Type_hindexed(") || rest.starts_with("Type_struct(");
            let rest = rest.replace("const ", if removed { "" } else { "const " });
            Some(format!("{returns} (PMPI_{}\n", rest.replacen('(', ")(", 1)))
        });
        let directory = scratch_dir();
        let source = directory.path().join("again.c");
        fs::write(
            &source,
            format!("#include {:?}\n{}", peer_header(&prefix, abi), prototypes.collect::<String>()),
        )
        .unwrap();
        let include = format!("-I{}", prefix.join("include").display());
        compile_c(source, directory.path().join("again.o"), ["-c", "-w", &include]);
    }
}

fn exports(library: &Path) -> HashSet<String> {
    sizes(library).into_keys().collect()
}

#[test]
fn the_libraries_export_all_that_programs_and_mpich_s_bindings_can_need() {
    let Some(prefix) = peer("mpich") else { return };
    for (abi, file) in [(Abi::Mpich, "libweft_mpi.so"), (Abi::Standard, "libweft_mpi_abi.so")] {
        let mut needed = exports(&prefix.join("lib").join(abi.soname()));
        let declared = fs::read_to_string(peer_header(&prefix, abi)).unwrap();
        // MPICH's Fortran and C++ libraries, which exist for its own ABI only, also bind to its internals.
        let prefixes = ["MPI_", "MPIX_", "MPII_", "MPIR_fortran", "MPIR_F08", "MPIR_Dup_fn"];
        needed.retain(|name| match (abi, name.trim_start_matches('P')) {
            (Abi::Mpich, name) => prefixes.iter().any(|prefix| name.starts_with(prefix)),
            (_, name) => name.starts_with("MPI_") && declared.contains(&format!(" {name}(")),
        });
        assert!(needed.len() > 1000, "only {} of the peer's symbols were found", needed.len());
        needed.extend(symbols(abi));
        let exported = exports(&artifact(file));
        let missing: Vec<_> = needed.difference(&exported).collect();
        assert!(missing.is_empty(), "{file} lacks {missing:?}");
    }
}

#[test]
fn the_list_of_functions_is_up_to_date() {
    let written = fs::read_to_string(repository().join("docs/mpi-functions.md")).unwrap();
    assert!(written == page(), "run: cargo run -p weft-mpi-table page > docs/mpi-functions.md");
}
