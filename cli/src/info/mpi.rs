//! The MPI libraries and language bindings that lie beside this command.

use libloading::Library;
use serde::Serialize;
use std::{fs, mem::ManuallyDrop, path::Path};
use weft_mpi_table::Abi as Table;

/// Each ABI, with its name.
const ABIS: [(&str, Table); 3] =
    [("MPICH", Table::Mpich), ("Open MPI", Table::OpenMpi), ("standard", Table::Standard)];

/// From an installed tree's `lib/weft`.
const MODULES: &str = "../../include/weft/mpi";

#[derive(Default, Serialize)]
pub(super) struct Mpi {
    pub(super) abis: Vec<Abi>,
    pub(super) bindings: Vec<&'static str>,
    /// The only one that can read the Fortran modules.
    pub(super) fortran_compiler: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Abi {
    pub(super) name: &'static str,
    pub(super) file: String,
    pub(super) loaded_as: &'static [&'static str],
    /// What `MPI_Get_version` says.
    pub(super) level: Option<String>,
    /// Why it cannot be asked.
    pub(super) unusable: Option<String>,
}

impl Mpi {
    pub(super) fn find(folder: &Path) -> Self {
        let abis = ABIS.into_iter().filter_map(|(name, abi)| {
            let weft_mpi_table::Library { file, names: loaded_as } = abi.libraries()[0];
            let file = Some(folder.join(file)).filter(|file| file.exists())?;
            let level = level_of(&file).map_err(|error| format!("{:#}", anyhow::Error::new(error)));
            let (file, unusable) = (file.display().to_string(), level.clone().err());
            Some(Abi { name, file, loaded_as, level: level.ok(), unusable })
        });
        let modules = folder.join(MODULES);
        let bindings = [
            ("C", folder.join("libweft_mpi.so")),
            ("mpif.h", folder.join("libweft_mpifort.so")),
            ("use mpi", modules.join("mpi.mod")),
            ("use mpi_f08", modules.join("mpi_f08.mod")),
            ("Open MPI's Fortran", folder.join("libweft_mpifh.so")),
        ];
        let compiler = fs::read_to_string(modules.join("modules-compiler.txt"));
        Self {
            abis: abis.collect(),
            bindings: bindings.iter().filter(|it| it.1.exists()).map(|it| it.0).collect(),
            fortran_compiler: compiler.ok().and_then(|text| text.lines().next().map(String::from)),
        }
    }
}

fn level_of(file: &Path) -> Result<String, libloading::Error> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the library is Weft's own. In every ABI the function has this type, and needs no `MPI_Init`.
    unsafe {
        let library = ManuallyDrop::new(Library::new(file)?);
        let version: libloading::Symbol<'_, extern "C" fn(&mut i32, &mut i32) -> i32> =
            library.get(c"MPI_Get_version")?;
        version(&mut major, &mut minor);
    }
    Ok(format!("{major}.{minor}"))
}
