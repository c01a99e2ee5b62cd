//! Generates the page that lists what works and what does not.

use crate::function::{Area, areas};

const INTRODUCTION: &str = "# MPI functions

Generated from `mpi/table` by `cargo run -p weft-mpi-table page > docs/mpi-functions.md`.

Every function here is exported, also under its `PMPI_` name. An unsupported one logs its name and raises
`MPI_ERR_UNSUPPORTED_OPERATION`. `[_c]` marks a large-count form, and † a function that only
MPICH's or Open MPI's ABI has. [mpi.md](mpi.md) has the limits of those that work.
";

/// The text of `docs/mpi-functions.md`.
pub fn page() -> String {
    let mut page = INTRODUCTION.to_owned();
    for area in areas() {
        page += &format!("\n## {}\n", area.title);
        for (label, supported) in [("Supported", true), ("Unsupported", false)] {
            let names = names(&area, supported);
            if !names.is_empty() {
                let lines: Vec<_> = names.chunks(4).map(|chunk| chunk.join(", ")).collect();
                page += &format!("\n**{label}:**\n{}\n", lines.join(",\n"));
            }
        }
    }
    page
}

fn names(area: &Area, supported: bool) -> Vec<String> {
    let listed = area
        .functions
        .iter()
        .filter(|f| !f.large && !f.private && f.implementation.is_some() == supported);
    listed
        .map(|function| {
            let large = function.parameters.iter().any(|parameter| parameter.large_base.is_some());
            format!(
                "`{}{}`{}",
                function.name,
                if large { "[_c]" } else { "" },
                if !function.only_in.is_empty() { "†" } else { "" }
            )
        })
        .collect()
}
