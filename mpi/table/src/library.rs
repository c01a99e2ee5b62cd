//! The ABIs, and the libraries that stand for other MPIs'.

/// A binary interface of MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// MPICH's, shared by Intel MPI, MVAPICH and Cray MPICH.
    Mpich,
    /// That of the MPI 5.0 standard.
    Standard,
    /// That of Open MPI 4 and 5.
    OpenMpi,
}

impl Abi {
    /// All of them, in the order of the columns in `constants.txt`.
    pub const ALL: [Self; 3] = [Self::Mpich, Self::Standard, Self::OpenMpi];

    /// What the table, and the library's `cfg(abi)`, call it.
    pub fn name(self) -> &'static str {
        ["mpich", "standard", "ompi"][self as usize]
    }

    /// The name by which programs ask for the library.
    pub fn soname(self) -> &'static str {
        self.libraries()[0].names[0]
    }

    /// Weft's libraries in this ABI. The first is the C library.
    pub fn libraries(self) -> &'static [Library] {
        match self {
            Self::Mpich => {
                &[Library { file: "libweft_mpi.so", names: &["libmpi.so.12", "libmpich.so.12"] }]
            }
            Self::Standard => {
                &[Library { file: "libweft_mpi_abi.so", names: &["libmpi_abi.so.1"] }]
            }
            Self::OpenMpi => &[
                Library { file: "libweft_mpi_ompi.so", names: &["libmpi.so.40"] },
                Library {
                    file: "libweft_mpifh.so",
                    names: &[
                        "libmpi_mpifh.so.40",
                        "libmpi_usempi_ignore_tkr.so.40",
                        "libmpi_usempi.so.40",
                        "libmpi_usempif08.so.40",
                    ],
                },
            ],
        }
    }

    /// What to preload so that a program gets the C library, one for each of its names.
    pub fn stand_ins(self) -> &'static [&'static str] {
        match self {
            Self::Mpich => &["libweft_preload_mpi.so", "libweft_preload_mpich.so"],
            Self::Standard => &["libweft_preload_mpi_abi.so"],
            Self::OpenMpi => &["libweft_preload_ompi.so"],
        }
    }
}

/// One of Weft's libraries.
#[derive(Debug)]
pub struct Library {
    /// What it is built as.
    pub file: &'static str,
    /// What programs ask for.
    pub names: &'static [&'static str],
}

impl Library {
    /// Every library, with its ABI.
    pub fn all() -> impl Iterator<Item = (Abi, &'static Self)> {
        Abi::ALL.into_iter().flat_map(|abi| abi.libraries().iter().map(move |it| (abi, it)))
    }

    /// Whether one of them stands for the library called `name`.
    pub fn stands_for(name: &str) -> bool {
        Self::all().any(|(_, library)| library.names.contains(&name))
    }
}
