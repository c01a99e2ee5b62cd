//! What a spawned job is given.

use super::*;
use rustix::thread::sched_getaffinity;
use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt, process::Command};
use weft_pml::ErrorKind;
use weft_tests::{Flag, run_command, scratch_dir};

/// Rank 0 spawns three ranks of two programs, of which the last spawns one more.
pub(super) fn a_family(directory: &Directory) {
    let (rank, done) = (directory.rank(), Flag::new("the grandchild has run"));
    let spawned = match directory.parent_port().as_deref() {
        None if rank > 0 => return,
        None => {
            let unused = shell("exit 9").ranks(0);
            let last = itself().ranks(2).hint("env", "ROLE=a = b\n\nOTHER=").hint("color", "red");
            directory.spawn(&[itself(), unused, last], PORT).unwrap()
        }
        Some("second") => {
            assert_eq!((directory.size(), directory.application()), (1, Some(0)));
            return done.raise();
        }
        Some(port) => {
            assert_eq!((port, directory.size()), (PORT, 3));
            assert_eq!(directory.application(), Some([0, 2, 2][rank as usize]));
            assert_eq!(env::var("ROLE").ok().as_deref(), (rank > 0).then_some("a = b"));
            assert!(directory.outnumbers_cores());
            let shows_port = |file| fs::read(file).unwrap().windows(9).any(|it| it == b"port/name");
            assert!(!shows_port("/proc/self/cmdline") && !shows_port("/proc/self/environ"));
            if rank < 2 {
                return;
            }
            directory.spawn(&[itself()], "second").unwrap()
        }
    };
    done.wait();
    if directory.loopback_only() {
        assert_eq!(ending_of(spawned), "all its ranks have ended");
    }
}

/// Has a shell write down its arguments, directory and a variable, and compares them.
pub(super) fn awkward_arguments(directory: &Directory) {
    if directory.parent_port().is_some() {
        return Flag::new("written").raise();
    }
    let scratch = scratch_dir();
    let folder = scratch.path().canonicalize().unwrap().join("a folder");
    fs::create_dir_all(folder.join("bin")).unwrap();
    fs::create_dir(folder.join("work")).unwrap();
    std::os::unix::fs::symlink("/bin/sh", folder.join("bin/a=shell")).unwrap();
    env::set_current_dir(&folder).unwrap();
    // SAFETY: the only other threads wait for this one.
    unsafe { env::set_var("LATE", "set by the parent") };
    let long = "x".repeat(5000);
    let words: [&[u8]; 8] =
        [b"a  b", b"", b":", b"k=v", b"\nendcmd\n", b"\\ '\"$(x)", b"\xff", long.as_bytes()];
    let (test, args) = (env::current_exe().unwrap(), Vec::from_iter(env::args().skip(1)));
    let script = format!(
        "printf '%s|' \"$(pwd -P)\" \"$LATE\" \"$@\" >said; exec \"$0\" {}",
        args.join(" ")
    );
    let program = Program::new("a=shell").hint("path", "/no/such:bin").hint("wdir", "work");
    let program = program.args(["-c", &script]).args([test]).args(words.map(OsStr::from_bytes));
    let spawned = directory.spawn(&[program], PORT).unwrap();
    Flag::new("written").wait();
    let work = folder.join("work");
    let expected = [work.as_os_str().as_bytes(), b"set by the parent"].into_iter().chain(words);
    let expected: Vec<_> = expected.flat_map(|word| [word, b"|"].concat()).collect();
    assert_eq!(fs::read(work.join("said")).unwrap(), expected);
    if directory.loopback_only() {
        ending_of(spawned);
    }
}

/// Each is an error of the call alone.
pub(super) fn bad_programs(directory: &Directory) {
    for (program, cause) in [
        (Program::new("no-such-program"), "no-such-program: no such program on PATH"),
        (Program::new("./no-such-file"), "no such file"),
        (Program::new("/etc/passwd"), "not executable"),
        (Program::new("/etc"), "is a directory"),
        (Program::new(""), "the command is empty"),
        (shell("a\0b"), "zero byte"),
        (shell("").hint("wdir", "/no/such"), "/no/such: no such directory"),
        (shell("").hint("env", "A=1\nB"), "line 2 of the hint env"),
        (shell("").hint("host", "-oProxyCommand"), "is not HOST[:SLOTS]"),
        (shell("").ranks(0), "no ranks"),
    ] {
        let error = directory.spawn(&[program], PORT).unwrap_err();
        assert!(error.kind() == ErrorKind::Spawn && error.to_string().contains(cause), "{error}");
    }
    assert!(directory.spawn(&[shell("")], "two words").is_err());
}

#[test]
fn a_spawned_job_knows_its_parent_and_its_programs() {
    run(&under_weft(2), 6, a_family);
    run(&alone(), 5, a_family);
}

#[test]
fn arguments_arrive_unchanged_in_the_callers_surroundings() {
    run(&under_weft(1), 2, awkward_arguments);
    run(&alone(), 2, awkward_arguments);
}

#[test]
fn a_job_that_cannot_start_is_an_error_of_the_call_alone() {
    for job in [under_weft(1), alone()] {
        run(&job, 1, |directory| {
            bad_programs(directory);
            let scratch = scratch_dir();
            let script = scratch.path().join("script");
            crate::launch::write_script(&script, "#!/no/such\n");
            for (program, cause) in [
                (Program::new(&script), "its interpreter does not exist"),
                (shell("").hint("host", "elsewhere.invalid"), "names elsewhere.invalid"),
                (shell("").ranks(u32::MAX), "1 to 16384 ranks"),
            ] {
                let error = directory.spawn(&[shell("sleep 600"), program], PORT).unwrap_err();
                assert!(error.to_string().contains(cause), "{error}");
            }
            ending_of(directory.spawn(&[shell("").hint("host", "localhost")], PORT).unwrap());
        });
    }
}

#[test]
fn a_spawned_job_has_its_parents_options_but_not_its_binding() {
    let job = under_weft(2).set("pml.unexpected_limit=3MiB").option("--bind=hwthread");
    let job = job.option("--beyond-loopback").option("--tag-output").option("--universe-size=7");
    let cpus = sched_getaffinity(None).unwrap();
    for outcome in run(&job.env("CPUS", cpus.count().to_string()), 3, |directory| {
        assert_eq!((directory.universe_size(), directory.loopback_only()), (Some(7), false));
        if directory.parent_port().is_some() {
            let parameters = weft_pml::Weft::builder().parameters().unwrap();
            let is_set =
                |it: &weft_conf::Setting| it.value == Some(weft_conf::Value::Size(3 << 20));
            assert!(parameters.iter().any(is_set));
            assert_eq!(env::var("CPUS").unwrap(), cpus.count().to_string());
            eprintln!("from the child");
        } else if directory.rank() == 1 {
            directory.spawn(&[itself()], PORT).unwrap();
        }
    }) {
        assert_eq!(outcome.stderr, "[0] from the child\n");
    }
}

#[test]
fn a_spawned_job_adds_to_its_parents_output_files() {
    let scratch = scratch_dir();
    let pattern = format!("--stderr={}/%r.err", scratch.path().display());
    for _ in run(&under_weft(1).option(&pattern), 1, |directory| {
        eprintln!("parent");
        ending_of(directory.spawn(&[shell("echo child >&2")], PORT).unwrap());
    }) {
        let text = fs::read_to_string(scratch.path().join("0.err")).unwrap();
        assert!(text.contains("parent\n") && text.contains("child\n"), "{text}");
    }
}

#[test]
fn the_universe_is_the_slots_or_what_the_user_says() {
    let variable = |job: Job, value| job.env("MPIEXEC_UNIVERSE_SIZE", value);
    for (job, ranks, expected) in [
        (under_weft(1).option("--host=localhost:70"), 1, Some(70)),
        (under_weft(3).option("--host=localhost:2"), 3, Some(3)),
        (variable(under_weft(1), "9"), 1, Some(9)),
        (variable(under_weft(1), "9").option("--universe-size=INFINITE"), 1, None),
        (variable(alone(), "9"), 1, Some(9)),
    ] {
        run(&job, ranks, |directory| assert_eq!(directory.universe_size(), expected));
    }
    let mut one = rustix::thread::CpuSet::new();
    one.set(rustix::thread::sched_getcpu());
    rustix::thread::sched_setaffinity(None, &one).unwrap();
    run(&under_weft(1), 1, |directory| assert_eq!(directory.universe_size(), Some(1)));
    run(&under_weft(2), 2, |directory| assert_eq!(directory.universe_size(), Some(2)));
    run_command(&mut crate::launch::mpiexec("-usize 5 true")).assert_success();
    let refused = run_command(&mut crate::launch::mpiexec("-usize 0 true"));
    refused.assert_failure().assert_says("-usize 0: give a number");
}

#[test]
fn a_lone_program_looks_for_weft_on_path_and_says_if_there_is_none() {
    run(&alone(), 1, |directory| {
        let spawn = || directory.spawn(&[Program::new("/bin/true")], PORT);
        match env::var("PATH").unwrap().as_str() {
            "/no/such" => return assert!(spawn().unwrap_err().to_string().contains("nor on PATH")),
            _ if env::var_os("MOVED").is_some() => return drop(ending_of(spawn().unwrap())),
            _ => {}
        }
        // Elsewhere in the same file system, so that it need not be copied.
        let (test, weft) = (env::current_exe().unwrap(), weft_tests::artifact("weft"));
        let scratch = tempfile::tempdir_in(test.parent().unwrap()).unwrap();
        let moved = scratch.path().join("test");
        fs::hard_link(test, &moved).unwrap();
        for path in ["/no/such".as_ref(), weft.parent().unwrap()] {
            let mut command = Command::new(&moved);
            command.args(env::args_os().skip(1)).env("PATH", path).env("MOVED", "1");
            run_command(&mut command).assert_success().assert_finished(1);
        }
    });
}
