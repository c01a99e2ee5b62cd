//! Intel's benchmarks, as Intel built them for another library.

#![cfg(target_arch = "x86_64")]

use std::fs;

use weft_tests::{artifact, run_command, scratch_dir, weft_command};

use super::peer;

/// Runs `benchmark` over `transport`, which only a file names, and returns its output.
fn run(benchmark: &str, arguments: &str, ranks: u32, transport: &str) -> Option<String> {
    let program = peer("impi")?.join("bin").join(benchmark);
    let directory = scratch_dir();
    let config = directory.path().join("weft.toml");
    fs::write(&config, format!("transports = [{transport:?}]\n")).unwrap();

    // The dynamic loader writes a file for each process, listing what it mapped.
    let mut command = weft_command();
    command
        .args(["run", "-n", &ranks.to_string(), "--config"])
        .arg(config)
        .arg(&program)
        .args(arguments.split(' '));
    command.env("LD_DEBUG", "libs").env("LD_DEBUG_OUTPUT", directory.path().join("loaded"));
    let outcome = run_command(&mut command);
    outcome.assert_success().assert_says("All processes entering MPI_Finalize");

    let weft = artifact("libweft_mpi.so").canonicalize().unwrap();
    let mut on_weft = 0;
    for log in fs::read_dir(directory.path()).unwrap() {
        let log = fs::read_to_string(log.unwrap().path()).unwrap();
        let started = log.lines().filter_map(|line| Some(line.split_once("calling init: ")?.1));
        let (mpi, plugins): (Vec<_>, Vec<_>) = started
            .filter(|path| path.contains("libmpi") || path.contains("libweft"))
            .partition(|path| !path.contains("_plugin_"));
        if !mpi.is_empty() {
            // The launcher's link to the library may have gone with the job.
            let is_weft = |path: &&str| fs::canonicalize(path).is_ok_and(|path| path == weft);
            assert!(mpi.iter().all(is_weft), "a rank mapped {mpi:?}");
            assert!(
                matches!(plugins[..], [only] if only.ends_with(&format!("_{transport}.so"))),
                "a rank mapped {plugins:?}"
            );
            on_weft += 1;
        }
    }
    assert_eq!(on_weft, ranks, "{outcome}");
    Some(outcome.stdout)
}

#[test]
fn imb_p2p_finishes_over_the_transport_that_the_config_file_names() {
    for (ranks, transport) in [(2, "shm"), (2, "tcp"), (4, "shm"), (4, "tcp")] {
        let Some(output) = run("IMB-P2P", "-iter 4 -msglog 0:18 -pause 0", ranks, transport) else {
            return;
        };
        assert!(
            output.matches("# Benchmarking").count() >= 6 && output.contains(" 262144 "),
            "{output}"
        );
    }
}
