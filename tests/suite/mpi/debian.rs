//! Debian's builds of other MPIs, which have the Fortran and C++ libraries that the wheels lack.

use std::{fs, path::PathBuf, process::Command};

use weft_tests::{repository, skip};

use super::exclusively;

/// Unpacked and not installed, so that no other MPI gets onto a search path.
const UNPACK: &str = r#"
    folder=$1 && shift
    [ -d "$folder" ] && exit
    rm -rf "$folder.part" && mkdir "$folder.part" && cd "$folder.part" || exit
    apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@" || exit
    for package in *.deb; do dpkg -x "$package" . || exit; done
    cd .. && mv "$folder.part" "$folder"
"#;

/// Where one is. Without it, the calling test is skipped.
pub(super) struct Debian {
    /// It holds the Fortran modules too.
    pub(super) headers: PathBuf,
    pub(super) libraries: PathBuf,
}

impl Debian {
    pub(super) fn mpich() -> Option<Self> {
        let root = unpack("debian-mpich", &["libmpich12", "libmpich-dev"])?;
        let headers = root.join("include").join(triple()).join("mpich");
        Some(Self { headers, libraries: root.join("lib").join(triple()) })
    }

    pub(super) fn open_mpi() -> Option<Self> {
        // The last three are what its C++ library loads.
        let packages = [
            "libopenmpi3",
            "libopenmpi-dev",
            "libhwloc15",
            "libevent-core-2.1-7",
            "libevent-pthreads-2.1-7",
        ];
        let root = unpack("debian-ompi", &packages)?;
        let libraries = root.join("lib").join(triple());
        Some(Self { headers: libraries.join("fortran/gfortran-mod-15/openmpi"), libraries })
    }
}

fn triple() -> String {
    format!("{}-linux-gnu", std::env::consts::ARCH)
}

fn unpack(folder: &str, packages: &[&str]) -> Option<PathBuf> {
    let peers = repository().join("target/peers");
    fs::create_dir_all(&peers).unwrap();
    // Not `run_command`: a download may take longer than a test may.
    let output = exclusively(folder, || {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", UNPACK, "sh", folder])
            .args(packages)
            .current_dir(&peers)
            .output()
            .unwrap()
    });
    if !output.status.success() {
        skip(&format!("apt gave no {packages:?}: {}", String::from_utf8_lossy(&output.stderr)));
        return None;
    }
    Some(peers.join(folder).join("usr"))
}
