//! Finding, selecting and refusing plugins.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};
use weft_tests::{Outcome, artifact, compile_c, run_command, scratch_dir, weft_command};

const ACME: &str = "libweft_plugin_acme.so";
const LOADED: &str = "test plugin loaded";

fn build(folder: &Path, file: &str, flags: &[&str]) -> PathBuf {
    let path = folder.join(file);
    compile_c("tests/plugins/descriptor.c", &path, ["-shared", "-fPIC"].iter().chain(flags));
    chmod(&path, 0o755);
    path
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn weft(folder: &Path, args: &[&str]) -> Outcome {
    run_command(weft_command().env("WEFT_PLUGIN_PATH", folder).args(args))
}

/// The command, away from the plugins that were built with it.
fn copy_of_weft(folder: &Path) -> PathBuf {
    let copy = folder.join("weft");
    // Copied by another process: a descriptor open for writing here could leak into a fork.
    run_command(Command::new("cp").arg(artifact("weft")).arg(&copy)).assert_success();
    copy
}

/// Asserts that the plugin in `folder` stops a job, and that `weft info` still works and says why.
#[track_caller]
fn assert_refused(folder: &Path, cause: &str) {
    let error = format!("{}: {cause}", folder.join(ACME).display());
    weft(folder, &["config", "check"]).assert_failure().assert_says(&error);
    weft(folder, &["info"]).assert_success().assert_says(&error);
    weft(folder, &["config", "check", "--transports", "^acme"]).assert_success();
}

#[test]
fn a_plugin_that_does_not_fit_is_refused_with_its_file_and_the_difference() {
    for (flag, cause) in [
        ("-DENTRY=other", "not a Weft plugin: it does not export \"weft_plugin_descriptor\""),
        ("-DRESULT=NULL", "not a Weft plugin: its descriptor is null"),
        ("-DMAGIC=5", "not a Weft plugin: its magic number is 0x5"),
        ("-DMAJOR=2", "it was built for ABI 2.0, and this Weft loads ABI 1.x"),
        ("-DSIZE=64", "its descriptor has 64 bytes"),
        ("-DPROGRESS=NULL", "it lacks required functions: progress"),
        ("-DPARAM=\"priority\"", "it declares \"priority\", which the host declares"),
        ("-DPARAM=\"A.b\"", "its parameter \"A.b\" is not named in lower case"),
        ("-DDEFAULT=\"huge\"", "it declares a bad default"),
    ] {
        let folder = scratch_dir();
        build(folder.path(), ACME, &[flag]);
        assert_refused(folder.path(), cause);
    }
}

#[test]
fn a_file_that_is_no_whole_library_is_refused() {
    let folder = scratch_dir();
    let path = build(folder.path(), ACME, &[]);
    let whole = fs::read(&path).unwrap();
    fs::write(&path, &whole[..2000]).unwrap();
    assert_refused(folder.path(), "it is cut short");
    fs::write(&path, "some text\n".repeat(20)).unwrap();
    assert_refused(folder.path(), "not a Weft plugin: it is not a shared library");
    fs::remove_file(&path).unwrap();
    fs::create_dir(&path).unwrap();
    chmod(&path, 0o755);
    assert_refused(folder.path(), "not a Weft plugin: it is not a shared library");
}

#[test]
fn a_plugin_that_every_user_could_replace_is_refused_before_its_code_runs() {
    let (top, links) = (scratch_dir(), scratch_dir());
    let folder = top.path().join("plugins");
    fs::create_dir(&folder).unwrap();
    chmod(&folder, 0o755);
    let file = build(&folder, ACME, &[]);
    symlink(&file, links.path().join(ACME)).unwrap();
    for (part, mode) in [(&*file, 0o757), (&folder, 0o1777), (top.path(), 0o777)] {
        chmod(part, mode);
        let cause = format!("refused, because every user can write to {} ", part.display());
        assert_refused(&folder, &cause);
        assert_refused(links.path(), &cause);
        assert!(!weft(&folder, &["info"]).stderr.contains(LOADED));
        chmod(part, 0o755);
    }
    weft(links.path(), &["info"]).assert_says(LOADED);
}

#[test]
fn a_plugin_of_a_later_minor_version_loads() {
    let folder = scratch_dir();
    build(folder.path(), ACME, &["-DMINOR=3", "-DSIZE=sizeof(struct descriptor)"]);
    weft(folder.path(), &["info"]).assert_success().assert_says("acme 7.1, ABI 1.3");
}

#[test]
fn a_transport_that_cannot_open_is_an_error_only_when_it_is_named() {
    let folder = scratch_dir();
    build(folder.path(), ACME, &[]);
    weft(folder.path(), &["config", "check"])
        .assert_success()
        .assert_says("acme is not used: no card for a window of 4096");
    weft(
        folder.path(),
        &["config", "check", "--transports=shm,ACME", "--set=transport.acme.window=1k"],
    )
    .assert_failure()
    .assert_says("cannot open the transport \"acme\": no card for a window of 1024");
}

#[test]
fn settings_for_a_device_that_this_host_lacks_are_no_fault() {
    let folder = scratch_dir();
    build(folder.path(), ACME, &[]);
    weft(folder.path(), &["config", "check", "--set=transport.acme.window=1k"])
        .assert_success()
        .assert_says("acme is not used, so its values are untried: no card")
        .assert_says("is valid");
}

#[test]
fn one_of_our_own_plugins_that_was_not_built_is_not_taken_for_a_typo() {
    let folder = scratch_dir();
    let alone = copy_of_weft(folder.path());
    // Its name is one keystroke from `mx`.
    build(folder.path(), "libweft_plugin_mq.so", &[]);
    let check =
        |flag| run_command(Command::new(&alone).env_clear().args(["config", "check", flag]));
    for (flag, said) in [
        (
            "--transports=verbs",
            "\"verbs\" is not installed: Weft builds it only where libibverbs-dev",
        ),
        ("--transports=shm,MX", "\"mx\" is not installed: Weft builds it only where libucx-dev"),
        ("--transports=vrebs", "did you mean \"verbs\"?"),
    ] {
        check(flag).assert_failure().assert_says(said);
    }
    check("--transports=^mx").assert_success();
    check("--set=transport.mx.paths=rc").assert_success();
}

#[test]
fn a_plugin_that_lacks_a_library_is_an_error_only_when_it_is_named() {
    let folder = scratch_dir();
    let driver = build(folder.path(), "driver", &["-Wl,-soname,libacme_driver.so.1"]);
    build(folder.path(), ACME, &["-Wl,--no-as-needed", driver.to_str().unwrap()]);
    let cause = "it needs libacme_driver.so.1";
    weft(folder.path(), &["config", "check"]).assert_success().assert_says(cause);
    weft(folder.path(), &["config", "check", "--transports=acme"])
        .assert_failure()
        .assert_says(cause);
}

#[test]
fn a_file_takes_the_place_of_the_built_in_transport_of_its_name() {
    let folder = scratch_dir();
    let alone = copy_of_weft(folder.path());
    symlink(artifact("weft"), folder.path().join("link")).unwrap();
    let info = |file: &Path| run_command(Command::new(file).env_clear().arg("info"));
    assert_eq!(info(&alone).assert_success().stdout.matches("(built in)").count(), 2);
    build(folder.path(), "libweft_plugin_tcp.so", &[]);
    assert_eq!(info(&alone).assert_says("tcp 7.1").stdout.matches("(built in)").count(), 1);
    info(&folder.path().join("link"))
        .assert_says(artifact("libweft_plugin_tcp.so").to_str().unwrap());
}

#[test]
fn the_list_of_transports_takes_a_file_of_any_name() {
    let folder = scratch_dir();
    let copy = folder.path().join("libfast-net.so");
    fs::copy(artifact("libweft_plugin_shm.so"), &copy).unwrap();
    let site = folder.path().join("site.toml");
    let text = "transports = [\"./libfast-net.so\", \"shm\"]\ntransport.fast-net.priority = 9999";
    fs::write(&site, text).unwrap();
    run_command(weft_command().args(["config", "check"]).arg(site))
        .assert_success()
        .assert_says("best first: fast_net, shm.");
}

#[test]
fn nothing_is_taken_from_the_working_directory() {
    let folder = scratch_dir();
    build(folder.path(), ACME, &[]);
    fs::create_dir(folder.path().join("weft")).unwrap();
    for name in ["weft.toml", "weft/weft.toml"] {
        fs::write(folder.path().join(name), "malformed").unwrap();
    }
    let mut command = weft_command();
    command.current_dir(&folder).env("WEFT_PLUGIN_PATH", ":").env("XDG_CONFIG_HOME", ".");
    let outcome = run_command(command.env_remove("HOME").arg("info"));
    assert!(!outcome.assert_success().stdout.contains("acme"), "{outcome}");
}

#[test]
fn a_job_loads_only_the_plugins_that_it_may_select() {
    let loads = |file: &str, transports: &str| {
        let folder = scratch_dir();
        build(folder.path(), file, &[]);
        weft(folder.path(), &["explain", "--transports", transports]).stderr.contains(LOADED)
    };
    assert!(loads(ACME, ""));
    assert!(!loads(ACME, "shm"));
    assert!(!loads(ACME, "^acme"));
    assert!(!loads("libweft_optional_acme.so", ""));
    assert!(loads("libweft_optional_acme.so", "shm,acme"));
}
