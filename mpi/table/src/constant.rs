//! Reads the table of constants.

use crate::{Abi, rows};

/// A constant of one ABI.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Constant {
    /// Its name in C.
    pub name: &'static str,
    /// Its C type, without `MPI_`.
    pub kind: &'static str,
    /// A number, `extern` or `&FUNCTION`.
    pub value: &'static str,
    /// In Open MPI's ABI, the exported object whose address a handle is in C. `value` is then its number in Fortran.
    pub object: Option<&'static str>,
    /// An error class's text; otherwise empty.
    pub text: &'static str,
}

impl Constant {
    /// Whether the value is known before the library is loaded.
    pub fn is_number(&self) -> bool {
        self.value != "extern" && !self.value.starts_with('&')
    }

    /// The size in bytes of its [`object`](Self::object). An executable may hold a copy, so it must be Open MPI's.
    pub fn object_size(&self) -> usize {
        match self.kind {
            "Group" | "Info" | "Message" | "Request" => 256,
            "Errhandler" => 1024,
            "File" => 1536,
            "Op" => 2048,
            _ => 512,
        }
    }
}

/// Every constant of `abi`.
pub fn constants(abi: Abi) -> Vec<Constant> {
    rows(include_str!("../constants.txt"))
        .map(|(kind, row)| {
            let mut columns = row.splitn(5, ' ');
            let mut column = || {
                columns
                    .next()
                    .unwrap_or_else(|| panic!("constants.txt: too few columns in `{row}`"))
            };
            let name = column();
            let value = Abi::ALL.map(|_| column())[abi as usize];
            let (value, object) =
                value.split_once('@').map_or((value, None), |(number, name)| (number, Some(name)));
            Constant { name, kind, value, object, text: columns.next().unwrap_or_default() }
        })
        .filter(|constant| constant.value != "-")
        .collect()
}
