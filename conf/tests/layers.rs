//! Layering, and files as people save them.

use std::{ffi::OsString, fs, path::PathBuf};
use tempfile::TempDir;
use weft_conf::{Kind, Param, Result, Sources};

fn params() -> [Param; 5] {
    [
        Param::new("transports", Kind::List, "").default(""),
        Param::new("pml.limit", Kind::Size, "").default("1 KiB").range(0..=1 << 30),
        Param::new("pml.inspect", Kind::Bool, "").default("true"),
        Param::new("transport.tcp.interfaces", Kind::List, "").default(""),
        Param::new("transport.my_net.max_size", Kind::Size, "").default("0"),
    ]
}

/// Each parameter's value and origin, once every name has been checked.
fn resolve(sources: &Sources) -> Result<Vec<(String, String)>> {
    let (layers, params) = (sources.read()?, params());
    layers.check_names(&params.each_ref(), &["tcp", "my_net", "unloaded"])?;
    let shown = |it: weft_conf::Setting| (it.value.unwrap().to_string(), it.origin.to_string());
    params.into_iter().map(|param| layers.resolve(param).map(shown)).collect()
}

fn save(folder: &TempDir, name: &str, text: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    path
}

fn values_on(host: &str, text: impl AsRef<[u8]>) -> Result<Vec<String>> {
    let folder = TempDir::new().unwrap();
    let sources = Sources::new().file(save(&folder, "site.toml", text)).host(host);
    Ok(resolve(&sources)?.into_iter().map(|(value, _)| value).collect())
}

fn with_variables(pairs: &[(&str, &str)]) -> Sources {
    let no_system_file = [("_WEFT_SYSTEM_FILE", "/nonexistent")];
    Sources::from_variables(no_system_file.iter().chain(pairs).map(|(k, v)| (k.into(), v.into())))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, expected: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}

#[test]
fn each_layer_beats_those_before_it_and_is_named_as_the_origin() {
    let folder = TempDir::new().unwrap();
    let file = |name, bytes| save(&folder, name, format!("\n[pml]\nlimit = {bytes}\n"));
    let files =
        [file("system", 1), file("weft/weft.toml", 2), file("variable", 3), file("flag", 4)];
    let variables: [(OsString, OsString); 3] = [
        ("_WEFT_SYSTEM_FILE".into(), (&files[0]).into()),
        ("XDG_CONFIG_HOME".into(), folder.path().into()),
        ("WEFT_CONFIG".into(), (&files[2]).into()),
    ];
    let first = |count| Sources::from_variables(variables[..count].to_vec());
    let limit = variables.iter().cloned().chain([("WEFT_PML_LIMIT".into(), "5".into())]);
    let all = Sources::from_variables(limit).file(&files[3]);
    let at_line_3 = |index: usize| format!("{}:3", files[index].display());
    let steps = [
        (first(1), at_line_3(0)),
        (first(2), at_line_3(1)),
        (first(3), at_line_3(2)),
        (first(3).file(&files[3]), at_line_3(3)),
        (all.clone(), "variable WEFT_PML_LIMIT".into()),
        (all.set("pml.limit=6"), "--set pml.limit=6".into()),
    ];
    for (bytes, (sources, origin)) in (1..).zip(steps) {
        assert_eq!(resolve(&sources).unwrap()[1], (format!("\"{bytes} B\""), origin));
    }
}

#[test]
fn flags_reach_a_child_with_their_origins_and_replace_older_ones() {
    let folder = TempDir::new().unwrap();
    let file = save(&folder, "site.toml", "pml.limit = 7");
    let parent = Sources::new().file(file).set("transports=[\"a\", \"b\"]");
    let stale = Sources::new().set("pml.limit=1").set("pml.limit=2").set("pml.limit=3").to_env();
    let child = Sources::from_variables(stale.into_iter().chain(parent.to_env()));
    assert_eq!(resolve(&child).unwrap()[..2], resolve(&parent).unwrap()[..2]);
}

#[test]
fn a_file_as_people_save_it_reads_as_a_clean_one() {
    let clean = "transports = [\"shm\", \"tcp\"]\n[pml]\nlimit = \"2 MiB\"\ninspect = false\n";
    let expected = values_on("a", clean).unwrap();
    assert_eq!(expected[..3], ["[\"shm\", \"tcp\"]", "\"2 MiB\"", "false"]);
    let variants: [Vec<u8>; 7] = [
        clean.replace('\n', "\r").into(),
        format!("\u{feff}{clean}").into(),
        clean.replace('\n', " \r\n\r\n").into(),
        clean.replace("\", \"", ", ").replace("[\"", "\"").replace("\"]", ",\"").into(),
        clean.replace("pml", "PML").replace("limit", "Limit").replace("MiB", "mib").into(),
        clean.replace("false", "FALSE").into(),
        [b"# caf\xe9\n", clean.as_bytes()].concat(),
    ];
    for variant in variants {
        assert_eq!(values_on("a", &variant), Ok(expected.clone()), "{}", variant.escape_ascii());
    }
}

#[test]
fn a_section_for_some_hosts_applies_there_alone_and_beats_the_rest_of_its_file() {
    let text = "[hosts.\"gpu*\".pml]\nlimit = 1\n[hosts.gpu2.pml]\nlimit = 2\n[pml]\nlimit = 3\n";
    for (host, limit) in [("gpu1", "\"1 B\""), ("GPU2.example.org", "\"2 B\""), ("cpu", "\"3 B\"")]
    {
        assert_eq!(values_on(host, text).unwrap()[1], limit, "{host}");
    }
}

#[test]
fn a_section_for_other_hosts_is_checked_too() {
    assert_refused(values_on("cpu", "[hosts.gpu]\npml.limt = 1"), ":2: unknown key \"pml.limt\"");
    assert_refused(values_on("cpu", "[hosts.gpu]\npml.limit = \"big\""), ":2: \"pml.limit\" takes");
}

#[test]
fn a_section_for_a_plugin_that_is_missing_or_not_loaded_is_no_error() {
    values_on("a", "[transport.verbs]\nanything = 1\n[transport.unloaded]\nother = 2").unwrap();
    resolve(&with_variables(&[("WEFT_TRANSPORT_VERBS_GID_INDEX", "3")])).unwrap();
}

#[test]
fn each_fault_in_a_file_is_named_with_its_line() {
    for (text, expected) in [
        (
            "\n[transport.tcp]\ninterface = 1",
            ":3: unknown key \"transport.tcp.interface\"; did you mean \"interfaces\"?",
        ),
        ("[transport.tpc]\ninterfaces = 1", ":2: unknown transport \"tpc\"; did you mean \"tcp\"?"),
        ("[tcp]\ninterfaces = 1", "did you mean \"transport.tcp.interfaces\"?"),
        ("[pml]\ntransports = \"a\"", "\"transports\" belongs above the first [section]"),
        ("\n\n[pml\n", ":3: malformed TOML"),
        ("pml.limit = 1\nPML.Limit = 2", ":2: \"pml.limit\" is already set at"),
        ("pml.limit = \"2 GiB\"", ":1: \"pml.limit\" takes at most 1 GiB, not 2 GiB"),
        ("pml.limit =\u{a0}1", "in: pml.limit =\\u{a0}1"),
        ("pml.limit = [1]", "takes one value, not a list"),
        ("pml.inspect = \"maybe\"", "takes true or false"),
        ("transports = [[\"a\"]]", "a flat list"),
        ("transports = \"a\\u0000\"", "no NUL"),
        ("[hosts.\"a[\"]", ":1: bad host pattern"),
        ("hosts = [\"a\"]", "begins like [hosts."),
        ("t\0r\0", "save it as UTF-8"),
    ] {
        assert_refused(values_on("a", text), expected);
    }
}

#[test]
fn variables_are_checked_as_keys_are() {
    let set = with_variables(&[("WEFT_TRANSPORT_MY_NET_MAX_SIZE", "4k")]);
    assert_eq!(resolve(&set).unwrap()[4].0, "\"4 KiB\"");
    for (name, value, expected) in [
        ("WEFT_TRANSPORT", "tcp", "did you mean \"WEFT_TRANSPORTS\"?"),
        ("WEFT_TRANSPORT_MY_NET_MAX", "1", "\"WEFT_TRANSPORT_MY_NET_MAX_SIZE\"?"),
        ("WEFT_TRANSPORT_TPC_INTERFACES", "lo", "did you mean \"tcp\"?"),
        ("WEFT_LOGS", "info", "did you mean \"WEFT_LOG\"?"),
        ("WEFT_LOG", "loud", "variable WEFT_LOG: unknown level \"loud\""),
        ("WEFT_CONFIG", "/nonexistent", "/nonexistent: cannot read it"),
    ] {
        assert_refused(resolve(&with_variables(&[(name, value)])), expected);
    }
}

#[test]
fn variables_that_environment_modules_set_are_passed_over() {
    let names = "HOME ROOT VERSION DIR PREFIX PATH BIN LIB LIBS LIBDIR INC INCLUDE CFLAGS DOC \
        INSTALL_PATH MPI_ROOT XML_DIR PLUGIN_DIR CONFIG_DIR LOG_DIR COMPILER ROOT_modshare \
        TRANSPORTS_modshare PML_LIMIT_modquar";
    for name in names.split(' ').map(|name| format!("WEFT_{name}")) {
        let set = with_variables(&[(&name, "/opt/weft")]);
        assert_eq!(resolve(&set), resolve(&Sources::new()), "{name}");
    }
}

#[test]
fn a_variable_that_looks_like_a_setting_is_refused_with_the_one_that_was_meant() {
    for (name, meant) in [
        ("TRANPSORTS", "TRANSPORTS"),
        ("PLM_LIMIT", "PML_LIMIT"),
        ("PMLLIMIT", "PML_LIMIT"),
        ("LIMIT", "PML_LIMIT"),
        ("TCP_INTERFACE", "TRANSPORT_TCP_INTERFACES"),
        ("INTERFACES", "TRANSPORT_TCP_INTERFACES"),
        ("CONF", "CONFIG"),
        ("CONFIG_FILE", "CONFIG"),
        ("LOG_LEVEL", "LOG"),
    ] {
        let set = with_variables(&[(&format!("WEFT_{name}"), "1")]);
        assert_refused(resolve(&set), &format!("did you mean \"WEFT_{meant}\"?"));
    }
    for name in ["WEFT_PML_NOTHING_LIKE_IT", "WEFT_TRANSPROT_VERBS_DEVICES"] {
        assert_refused(resolve(&with_variables(&[(name, "1")])), "unknown variable");
    }
}

#[test]
fn input_beyond_the_limits_is_refused() {
    assert_refused(values_on("a", "#".repeat((1 << 20) + 1)), "limit of 1 MiB");
    assert_refused(values_on("a", format!("{} = 1", "k".repeat(2000))), "limit of 1024 bytes");
    assert_refused(values_on("a", format!("k = {}", "[".repeat(10_000))), ":1: malformed TOML");
    assert_refused(values_on("a", format!("{}k = 1", "k.".repeat(10_000))), ":1: malformed TOML");
    assert_refused(Sources::new().file("/dev/zero").read(), "not a regular file");
}
