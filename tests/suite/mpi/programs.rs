//! Our own C and C++ programs, in every ABI. Their cases are in tests/mpi.

use weft_mpi_table::Abi;
use weft_tests::{Job, scratch_dir};

use super::{ABIS, compile, has};

fn passes(program: &str, jobs: &[(u32, Job)]) {
    for abi in ABIS {
        let program = compile(&format!("tests/mpi/{program}"), abi);
        for (ranks, job) in jobs {
            for outcome in job.launch_program(&program, [""; 0]) {
                outcome.assert_success().assert_says(&format!("{ranks} ranks on Weft"));
            }
        }
    }
}

#[test]
fn the_readme_s_example_runs() {
    for outcome in
        Job::new(4).once().launch_program(compile("examples/ring.c", Abi::Mpich), [""; 0])
    {
        outcome.assert_success().assert_says("rank 0 of 4 got 3");
    }
}

#[test]
fn the_manual_s_server_and_client_find_each_other() {
    let [server, client] =
        ["server", "client"].map(|it| compile(&format!("examples/{it}.c"), Abi::Mpich));
    let names = scratch_dir();
    let job = |ranks| Job::new(ranks).once().env("_WEFT_NAMES_DIR", names.path());
    std::thread::scope(|scope| {
        let calling = scope.spawn(|| job(3).launch_program(client, [""; 0]));
        for outcome in job(2).launch_program(server, [""; 0]) {
            outcome.assert_success().assert_says("add up to 3");
        }
        calling.join().unwrap().iter().for_each(|outcome| _ = outcome.assert_success());
    });
}

#[test]
fn every_kind_of_transfer_delivers() {
    passes("transfers.c", &[(1, Job::new(1).once()), (3, Job::new(3))]);
}

#[test]
fn collectives_go_on_while_the_program_computes() {
    passes("progress.c", &[(3, Job::new(3))]);
}

#[test]
fn every_flavor_of_window_follows_the_standard() {
    let by_messages = Job::new(2).set("pml.share_windows=false");
    passes("windows.c", &[(1, Job::new(1).once()), (2, by_messages), (3, Job::new(3))]);
}

#[test]
fn a_lock_that_is_asked_for_late_brings_no_deadlock() {
    passes("window_locks.c", &[(4, Job::new(4))]);
}

#[test]
fn requests_complete_cancel_and_restart() {
    // A transport that matches natively cannot take a send back.
    passes("requests.c", &[(2, Job::new(2).matched_by_pml())]);
}

#[test]
fn groups_communicators_attributes_and_info_follow_the_standard() {
    passes("objects.c", &[(3, Job::new(3).once())]);
}

#[test]
fn jobs_spawn_connect_and_part() {
    passes("spawn.c", &[(2, Job::new(2).matched_by_pml())]);
}

#[test]
fn sessions_work_without_init_and_a_profiler_can_interpose() {
    passes("sessions.c", &[(2, Job::new(2).once())]);
}

#[test]
fn bad_input_reaches_the_error_handler_and_the_default_one_ends_the_job() {
    let job = Job::new(2).matched_by_pml().once();
    for abi in ABIS {
        let program = compile("tests/mpi/errors.c", abi);
        for outcome in job.launch_program(&program, [""; 0]) {
            outcome.assert_success().assert_says("2 ranks on Weft");
        }
        for outcome in job.launch_program(&program, ["fatal"]) {
            outcome
                .assert_failure()
                .assert_says("rank 1: MPI_Send: ")
                .assert_says("99")
                .assert_says("MPI_ERR_RANK");
        }
        for outcome in job.launch_program(&program, ["early"]) {
            outcome.assert_failure().assert_says("MPI_Comm_rank: MPI has not been initialized");
        }
        for outcome in job.launch_program(&program, ["abort"]) {
            assert_eq!(
                outcome.assert_says("rank 1: MPI_Abort").status.code(),
                Some(42),
                "{outcome}"
            );
        }
    }
}

#[test]
fn tools_set_parameters_and_read_counters() {
    let job = Job::new(2).only(&["shm", "tcp"]).set("pml.spin=7us");
    passes("tools.c", &[(2, job)]);
}

#[test]
fn an_error_handler_may_throw() {
    passes("exceptions.cc", &[(2, Job::new(2).once())]);
}

#[test]
fn datatypes_pack_and_reduce_as_the_standard_says() {
    passes("datatypes.c", &[(1, Job::new(1).once())]);
}

#[test]
fn collectives_and_topologies_read_their_arguments_as_the_standard_says() {
    passes("collectives.c", &[(4, Job::new(4).once())]);
}

#[test]
fn an_object_outlives_the_calls_that_use_it() {
    if has("valgrind") {
        let valgrind = ["valgrind", "--quiet", "--error-exitcode=9", "--fair-sched=yes"];
        passes("lifetimes.c", &[(2, Job::new(2).only(&["shm", "tcp"]).once().under(&valgrind))]);
    }
}

#[test]
fn mpich_s_abi_has_mpich_s_habits() {
    let program = compile("tests/mpi/mpich_habits.c", Abi::Mpich);
    for outcome in Job::new(2).once().launch_program(program, [""; 0]) {
        outcome.assert_success().assert_says("2 ranks on Weft");
    }
}

#[test]
fn each_missing_function_is_logged_once() {
    // The standard's ABI lacks none.
    for abi in [Abi::Mpich, Abi::OpenMpi] {
        let program = compile("tests/mpi/unsupported.c", abi);
        for outcome in Job::new(1).once().launch_program(&program, [""; 0]) {
            for name in ["Comm_revoke", "Comm_agree"] {
                let line = format!("MPIX_{name}: Weft does not support this function");
                let times = outcome.assert_success().stderr.matches(&line).count();
                assert_eq!(times, 1, "{name}\n{outcome}");
            }
        }
    }
}
