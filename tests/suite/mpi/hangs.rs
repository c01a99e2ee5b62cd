//! What `weft inspect` and `--timeout` say of MPI programs that hang.

use super::{ABIS, Abi, compile};
use crate::inspect::inspect_job_until;
use rustix::process::{Pid, Signal, kill_process};
use std::{
    fs,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::OnceLock,
};
use tempfile::TempDir;
use weft_tests::{Job, Outcome, Setup, run_command, scratch_dir, weft_command};

fn command(job: Job, abi: Abi, hang: &str) -> Command {
    static PROGRAMS: [OnceLock<PathBuf>; ABIS.len()] = [const { OnceLock::new() }; _];
    let mut command = job.command(Setup::named("shm"));
    command.arg(PROGRAMS[abi as usize].get_or_init(|| compile("tests/mpi/hangs.c", abi))).arg(hang);
    command
}

/// A job that hangs until this is dropped.
struct Hung {
    launcher: Child,
    folder: TempDir,
}

impl Hung {
    fn start(job: Job, abi: Abi, hang: &str) -> Self {
        let (mut command, folder) = (command(job, abi, hang), scratch_dir());
        command.current_dir(folder.path()).stdin(Stdio::null());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        Self { launcher: command.spawn().unwrap(), folder }
    }

    fn shows(&self, texts: &[&str]) -> Outcome {
        inspect_job_until(self.launcher.id(), "20s", texts)
    }
}

impl Drop for Hung {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.launcher), Signal::TERM).unwrap();
        self.launcher.wait().unwrap();
    }
}

#[test]
fn ranks_in_different_collectives_are_named_with_their_functions_and_communicator() {
    const SOLVER: &str = r#"communicator "the \"solver\"\n" (ranks 0-2)"#;
    for abi in ABIS {
        Hung::start(Job::new(3), abi, "collectives").shows(&[
            &format!("in MPI_Recv: receive from rank 1, tag 4, on {SOLVER}"),
            &format!(
                "different collectives on {SOLVER}: rank 0 in MPI_Barrier; \
                 rank 1 in MPI_Bcast with root 2; rank 2 in MPI_Recv on"
            ),
        ]);
    }
}

#[test]
fn a_probe_shows_and_closes_a_cycle_if_it_blocks() {
    Hung::start(Job::new(3), Abi::Mpich, "probes").shows(&[
        "wait cycle: rank 0 waits for rank 1 (MPI_Probe: probe for a message from rank 1, tag 5, \
         on MPI_COMM_WORLD (ranks 0-2)); rank 1 waits for rank 0 (MPI_Ssend: send to rank 0, tag 6",
        "but rank 1 sent with tag 6",
        "has just found nothing: probe for a message from rank 0, tag 7",
    ]);
}

#[test]
fn a_cycle_leads_through_a_windows_lock_in_shared_memory_or_at_its_target() {
    for setting in ["pml.share_windows=true", "pml.share_windows=false"] {
        Hung::start(Job::new(3).set(setting), Abi::Mpich, "windows").shows(&[
            "wait cycle: rank 0 waits for rank 1 (MPI_Sendrecv_replace: receive from rank 1",
            "rank 1 waits for rank 0 (MPI_Win_",
            "the lock of rank 2 on window \"halo\" (ranks 0-2)",
            "incomplete collective on window \"halo\" (ranks 0-2): rank 2 in MPI_Win_fence",
        ]);
    }
}

#[test]
fn accept_connect_and_spawn_show_without_the_ports_name() {
    let job = Hung::start(Job::new(3), Abi::Mpich, "meetings");
    let text = job.shows(&[
        "MPI_Comm_accept on MPI_COMM_SELF (rank 0), waiting for a job to connect",
        "MPI_Comm_connect on MPI_COMM_SELF (rank 1), waiting for the port to accept",
        "MPI_Comm_spawn on MPI_COMM_SELF (rank 2), waiting for the new job to join",
    ]);
    let arguments = ["inspect", "--json", "--wait=20s", &job.launcher.id().to_string()];
    let json = run_command(weft_command().args(arguments));
    json.assert_says("MPI_Comm_accept");
    let ports = fs::read_to_string(job.folder.path().join("ports")).unwrap();
    assert_eq!(ports.lines().count(), 3);
    assert!(!ports.lines().any(|port| text.stdout.contains(port) || json.stdout.contains(port)));
}

#[test]
fn a_launcher_stands_for_its_job_and_then_those_that_it_spawned() {
    let job = Hung::start(Job::new(3), Abi::Mpich, "family");
    let text = job.shows(&["3 of its 3 ranks answered", "its only rank answered"]).stdout;
    assert!(text.find("3 ranks answered") < text.find("only rank"), "{text}");
    let arguments = ["inspect", "--json", &job.launcher.id().to_string()];
    let json = run_command(weft_command().args(arguments)).stdout;
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!([&json["size"], &json["others"][0]["size"]], [3, 1]);
}

#[test]
fn a_job_that_times_out_first_says_what_it_and_the_jobs_that_it_spawned_wait_for() {
    const TEXTS: [&str; 4] = [
        "3 of its 3 ranks answered",
        "(ranks 0-2, with a process of another job)",
        "its only rank answered",
        "MPI_Recv: receive from a process of another job (0 in the communicator), tag 3, \
         on MPI_COMM_PARENT (rank 0, with 3 processes of other jobs)",
    ];
    // A loaded machine may take longer to reach the hang.
    for limit in [1, 4, 16, 48] {
        let job = Job::new(3).option(&format!("--timeout={limit}"));
        let outcome = run_command(&mut command(job, Abi::Mpich, "family"));
        assert_eq!(outcome.status.code(), Some(124), "{outcome}");
        let missing = TEXTS.iter().find(|text| !outcome.stderr.contains(**text));
        if missing.is_none() {
            return;
        }
        assert!(limit < 48, "no sign of {missing:?}\n{outcome}");
    }
}
