//! Gives a stand-in its soname, and its dependency on Weft's library.

#[path = "../depend.rs"]
mod depend;

fn main() -> std::io::Result<()> {
    // By its file's name, since its soname is the stand-in's own.
    match env!("CARGO_PKG_NAME") {
        "weft-preload-mpi" => depend::link("libmpi.so.12", "libweft_mpi.so"),
        "weft-preload-mpich" => depend::link("libmpich.so.12", "libweft_mpi.so"),
        "weft-preload-ompi" => depend::link("libmpi.so.40", "libweft_mpi_ompi.so"),
        _ => depend::link("libmpi_abi.so.1", "libweft_mpi_abi.so"),
    }
}
