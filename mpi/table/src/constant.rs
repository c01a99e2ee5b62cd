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
    /// An error class's text; otherwise empty.
    pub text: &'static str,
}

impl Constant {
    /// Whether the value is known before the library is loaded.
    pub fn is_number(&self) -> bool {
        self.value != "extern" && !self.value.starts_with('&')
    }
}

/// Every constant of `abi`.
pub fn constants(abi: Abi) -> Vec<Constant> {
    rows(include_str!("../constants.txt"))
        .map(|(kind, row)| {
            let mut columns = row.splitn(4, ' ');
            let mut column = || {
                columns
                    .next()
                    .unwrap_or_else(|| panic!("constants.txt: too few columns in `{row}`"))
            };
            let (name, mpich, standard) = (column(), column(), column());
            let value = if abi == Abi::Mpich { mpich } else { standard };
            Constant { name, kind, value, text: columns.next().unwrap_or_default() }
        })
        .filter(|constant| constant.value != "-")
        .collect()
}
