//! Prints a generated file.

use std::process::ExitCode;

use weft_mpi_table::{Abi, fortran, header, page};

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("mpich-header") => print!("{}", header(Abi::Mpich)),
        Some("standard-header") => print!("{}", header(Abi::Standard)),
        Some("ompi-header") => print!("{}", header(Abi::OpenMpi)),
        Some("fortran-header") => print!("{}", fortran::header()),
        Some("page") => print!("{}", page()),
        Some("version") => println!("{}", env!("CARGO_PKG_VERSION")),
        _ => {
            eprintln!(
                "usage: weft-mpi-table mpich-header | standard-header | ompi-header | fortran-header | page | version"
            );
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
