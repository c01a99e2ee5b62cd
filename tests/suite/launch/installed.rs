//! An installed tree.

use super::Tree;
use std::fs;
use weft_tests::run_command;

#[test]
fn a_moved_tree_builds_and_runs_programs() {
    let tree = Tree::new();
    let job = tree.job();
    let mpiexec = || tree.command(tree.path("bin/mpiexec"));
    tree.assert_ran(&run_command(mpiexec().args(["-np", "3"]).arg(&job)), 3);
    tree.assert_ran(&run_command(&mut tree.command(&job)), 1);
    let line = ["-genv", "A", "b", "-wdir", "/usr", "sh", "-c", "echo $A $(pwd)"];
    assert_eq!(run_command(mpiexec().args(line)).stdout, "b /usr\n");
    let line = "-l -launcher fork -host localhost:2 --map-by core -bind-to socket echo here";
    let outcome = run_command(mpiexec().args(line.split(' ')));
    outcome.assert_success().assert_says("[0] here\n").assert_says("[1] here\n");

    run_command(tree.command(tree.path("bin/mpicc")).arg("-v")).assert_success();
    for (wrapper, compiler) in [("bin/mpicc", "one "), ("bin/mpicxx", "two ")] {
        let line = ["-cc=one", "-cxx=two", "-show"];
        let shown = run_command(tree.command(tree.path(wrapper)).args(line));
        assert!(shown.stdout.starts_with(compiler), "{shown}");
    }

    let plugin = tree.path("lib/weft/libweft_plugin_shm.so");
    run_command(tree.command(tree.path("bin/weft")).arg("info"))
        .assert_says(plugin.to_str().unwrap());
    for page in ["share/man/man1/weft-run.1", "share/bash-completion/completions/weft"] {
        assert!(fs::read_to_string(tree.path(page)).unwrap().contains("transports"), "{page}");
    }
}
