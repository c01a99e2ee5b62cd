//! `weft info`, `weft config check` and `weft config import`.

use serde_json::{Value, json};
use std::{fs, process::Command};
use weft_tests::{Outcome, artifact, repository, run_command, scratch_dir, skip, weft_command};

/// Runs `weft` with `args` and then the path of a file that holds `text`.
fn with_file(args: &[&str], text: &str) -> Outcome {
    let folder = scratch_dir();
    let path = folder.path().join("site.toml");
    fs::write(&path, text).unwrap();
    run_command(weft_command().args(args).arg(path))
}

fn info(text: &str) -> Value {
    let outcome = with_file(&["info", "--json", "--config"], text);
    serde_json::from_str(&outcome.assert_success().stdout).unwrap()
}

fn find<'a>(list: &'a Value, field: &str, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|item| item[field] == name).unwrap()
}

#[test]
fn each_bad_setting_gets_one_error_with_its_cause_and_place() {
    for (text, expected) in [
        (
            "\ntransports = [\"shm\", \"tpc\"]",
            ":2: unknown transport \"tpc\"; did you mean \"tcp\"?",
        ),
        ("transports = \"^smh\"", ":1: unknown transport \"smh\"; did you mean \"shm\"?"),
        ("transports = \"^shm,tcp\"", ":1: \"transports\" either names those to use"),
        ("transports = \"acme\"\nplugin_paths = \"/x\"", ":2: unknown key \"plugin_paths\""),
        ("transports = \"/no/such.so\"", ":1: cannot load the transport \"such\": /no/such.so: No"),
        ("[transport.tcp]\ninterface = \"lo\"", ":2: unknown key \"transport.tcp.interface\"; did"),
        ("transports = \"shm\"\ntransport.tcp.x = 1", ":2: unknown key \"transport.tcp.x\""),
        (
            "[transport.shm]\neager_limit = \"1 GiB\"",
            ":2: \"transport.shm.eager_limit\" takes at most",
        ),
        ("pml.matching = \"fast\"", ":1: \"pml.matching\" takes pml or native"),
        ("pml.peer_timeout = 10", ":1: \"pml.peer_timeout\" takes a time with a unit"),
        ("[pml]\nspin = 5 us", ":2: malformed TOML"),
    ] {
        let outcome = with_file(&["config", "check"], text);
        outcome.assert_failure().assert_says(&format!("site.toml{expected}"));
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    }
}

#[test]
fn a_job_starts_among_the_variables_of_an_environment_module() {
    let module = [("WEFT_HOME", "/opt/weft"), ("WEFT_ROOT", "/opt/weft"), ("WEFT_VERSION", "1")];
    run_command(weft_command().envs(module).arg("explain")).assert_success();
    run_command(weft_command().envs(module).args(["config", "check"]))
        .assert_success()
        .assert_says("passed over: WEFT_HOME, WEFT_ROOT, WEFT_VERSION");
}

#[test]
fn check_fails_when_a_value_turns_a_transport_off() {
    for (text, cause) in [
        ("transport.tcp.interfaces = [\"nosuch7\"]", "no interface that is up matches"),
        ("transport.tcp.interfaces = [\"^*\"]", "no interface that is up matches"),
        ("transport.tcp.interfaces = [\"10.0.0.0/40\"]", "\"10.0.0.0/40\" is not"),
        ("transport.tcp.congestion = \"bogus\"", "refuses \"bogus\""),
        ("transport.tcp = { first_port = 9, last_port = 8 }", "is above last_port"),
        ("plugin_path = \"/no/such/folder\"", "cannot search /no/such/folder"),
    ] {
        let outcome = with_file(&["config", "check"], text);
        outcome.assert_failure().assert_says(cause).assert_says("site.toml:1");
        assert_eq!((outcome.stdout.as_str(), outcome.stderr.lines().count()), ("", 1), "{outcome}");
    }
}

#[test]
fn the_error_for_a_missing_transport_names_a_folder_that_could_not_be_searched() {
    let text = "plugin_path = \"/no/such/folder\"\ntransports = [\"acme\"]";
    with_file(&["config", "check"], text)
        .assert_failure()
        .assert_says("unknown transport \"acme\"")
        .assert_says("cannot search /no/such/folder");
}

#[test]
fn check_names_each_listed_interface_that_this_host_lacks() {
    let outcome = with_file(&["config", "check"], "transport.tcp.interfaces = \"lo,nosuch7,^x\"");
    outcome.assert_success().assert_says("site.toml:1: no interface here matches \"nosuch7\"");
    assert_eq!(outcome.stdout.matches("no interface here").count(), 1, "{outcome}");
}

#[test]
fn check_for_another_host_refuses_what_no_host_could_use() {
    let check = |text| with_file(&["config", "check", "--host", "gpu7"], text);
    check("hosts.gpu7.transport.tcp.interfaces = \"nosuch7\"").assert_success();
    for (text, cause) in [
        ("hosts.gpu7.transport.tcp.interfaces = \"10.0.0.0/40\"", "\"10.0.0.0/40\" is not"),
        ("hosts.gpu7.transport.tcp.eager_limit = \"1 GiB\"", "takes at most"),
        ("transports = \"shm\"\npml.matching = \"native\"", "no selected transport matches tags"),
    ] {
        check(text).assert_failure().assert_says(cause);
    }
}

#[test]
fn a_job_warns_once_of_a_transport_that_does_not_open_with_the_users_settings() {
    let outcome = with_file(&["explain", "--config"], "transport.tcp.congestion = \"bogus\"");
    outcome.assert_success();
    assert_eq!(outcome.stderr.matches("check transport.tcp.congestion (").count(), 1, "{outcome}");
}

#[test]
fn an_exclusion_that_could_leave_nothing_out_is_refused() {
    for list in ["^tcp ^shm", "^tcp;shm", "^./libweft_plugin_tcp.so", "^"] {
        with_file(&["config", "check"], &format!("transports = {list:?}"))
            .assert_failure()
            .assert_says("site.toml:1: ")
            .assert_says("is not one transport's name");
    }
}

#[test]
fn native_matching_needs_a_transport_that_matches_tags() {
    with_file(&["config", "check"], "transports = \"shm\"\npml.matching = \"native\"")
        .assert_failure()
        .assert_says("no selected transport matches tags");
}

#[test]
fn what_this_host_lacks_may_be_configured_and_left_out() {
    with_file(&["config", "check"], "transports = [\"^acme\"]\n[transport.acme]\nwindow = 1")
        .assert_success()
        .assert_says("site.toml:3: the keys of \"acme\" are unchecked");
}

#[test]
fn info_gives_each_parameter_its_type_value_help_and_origin() {
    let report = info("\n[pml]\nunexpected_limit = \"1 MiB\"");
    let limit = find(&report["parameters"], "key", "pml.unexpected_limit");
    assert_eq!((&limit["type"], &limit["value"]), (&json!("size"), &json!(1 << 20)));
    assert!(limit["origin"].as_str().unwrap().ends_with("site.toml:3"), "{limit}");
    assert_eq!(find(&report["parameters"], "key", "transport.tcp.interfaces")["origin"], "default");
    for parameter in report["parameters"].as_array().unwrap() {
        assert_ne!(parameter["help"], "", "{parameter}");
    }
}

#[test]
fn the_manual_lists_every_parameter_that_belongs_to_no_transport() {
    let manual = fs::read_to_string(repository().join("docs/configuration.md")).unwrap();
    for parameter in info("")["parameters"].as_array().unwrap() {
        let key = parameter["key"].as_str().unwrap();
        assert!(key.starts_with("transport.") || manual.contains(&format!("| `{key}` |")), "{key}");
    }
}

#[test]
fn the_hosts_keys_override_a_modules_capabilities() {
    let text = "transports = \"shm,tcp\"\n[transport.shm]\npriority = -5\neager_limit = 100";
    let report = info(text);
    let module = &find(&report["transports"], "name", "shm")["modules"][0];
    assert_eq!((&module["priority"], &module["eager_limit"]), (&json!(-5), &json!(100)));
    with_file(&["config", "check"], text).assert_says("best first: tcp, shm.");
    with_file(&["config", "check"], "transports = \"tcp,shm\"")
        .assert_says("best first: shm, tcp.");
}

#[test]
fn every_example_is_valid() {
    let examples: Vec<_> = fs::read_dir(repository().join("conf/examples")).unwrap().collect();
    assert!(examples.len() >= 3);
    for example in examples {
        let path = example.unwrap().path();
        for host in ["login1", "node1"] {
            run_command(weft_command().args(["config", "check", "--host", host]).arg(&path))
                .assert_success();
        }
    }
}

#[test]
fn import_converts_what_it_can_and_lists_the_rest() {
    let mca = "\u{feff}# Site defaults\r\n\
        btl = self,vader,tcp\r\n\
        BTL_TCP_IF_EXCLUDE = lo,docker0  # not these\r\n\
        btl_tcp_port_min_v4=41000\r\n\
        --mca btl_tcp_port_range_v4 100\r\n\
        btl_vader_single_copy_mechanism = none\r\n\
        btl_tcp_eager_limit = 1G\r\n\
        coll_tuned_priority = 9\r\n\
        rmaps_base_mapping_policy = socket:PE=2\r\n";
    let outcome = with_file(&["config", "import"], mca);
    outcome.assert_success().assert_says("2 of 8 settings were not converted");
    outcome.assert_says(
        "line 7: btl_tcp_eager_limit = 1G: \"transport.tcp.eager_limit\" takes at most",
    );
    outcome.assert_says("line 8: coll_tuned_priority = 9: Weft has no such setting");
    outcome.assert_says("[run]\nmap = \"socket:PE=2\"");
    let report = info(&outcome.stdout);
    for (key, value) in [
        ("transports", json!(["shm", "tcp"])),
        ("transport.tcp.interfaces", json!(["^docker0"])),
        ("transport.tcp.first_port", json!(41000)),
        ("transport.tcp.last_port", json!(41099)),
        ("transport.shm.single_copy", json!(false)),
    ] {
        assert_eq!(find(&report["parameters"], "key", key)["value"], value, "{key}");
    }
}

#[test]
fn import_follows_open_mpis_rules_for_lists_and_refuses_other_files() {
    let import = |text| with_file(&["config", "import"], text);
    import("btl = ^openib,uct,tcp").assert_says("transports = [\"^verbs\", \"^tcp\"]");
    import("pml = ucx\nbtl = ^tcp").assert_says("transports = [\"mx\"]").assert_says("uses no btl");
    import("btl = tcp\n[pml]").assert_failure().assert_says(":2: expected `name = value`");
}

/// Imports `mca`, and gives the lines of the result that set something.
fn imported(mca: &str) -> String {
    let outcome = with_file(&["config", "import"], mca);
    let lines = outcome.assert_success().stdout.lines();
    let settings = lines.filter_map(|line| line.split('#').next().filter(|it| it.contains('=')));
    settings.map(str::trim).collect::<Vec<_>>().join("; ")
}

#[track_caller]
fn assert_imports(cases: &[(&str, &str)]) {
    let results = cases.iter().map(|&(mca, expected)| (mca, imported(mca), expected));
    let wrong: Vec<_> = results.filter(|(_, got, expected)| got != expected).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn import_splits_a_list_at_spaces_as_well_as_commas() {
    assert_imports(&[
        (
            "btl_tcp_if_include = 10.1.0.0/16 10.2.0.0/16",
            r#"interfaces = ["10.1.0.0/16", "10.2.0.0/16"]"#,
        ),
        (
            "btl_tcp_if_exclude = 127.0.0.1/8 10.2.0.0/16\tib0",
            r#"interfaces = ["^10.2.0.0/16", "^ib0"]"#,
        ),
        ("btl_openib_if_include = mlx5_0:1 mlx5_1", r#"devices = ["mlx5_0:1", "mlx5_1"]"#),
        ("btl = ^tcp openib", r#"transports = ["^tcp", "^verbs"]"#),
    ]);
    with_file(&["config", "import"], "btl_tcp_if_include = 10.1.0.0/16 10.2.0.0/16")
        .assert_says("Open MPI splits at commas alone");
}

#[test]
fn import_gives_each_value_the_meaning_that_it_has_in_open_mpi() {
    assert_imports(&[
        ("pml = ^ucx", r#"matching = "pml""#),
        ("pml = ucx,ob1", r#"matching = "pml""#),
        ("btl_tcp_progress_thread = 1", "progress_thread = true"),
        ("btl_tcp_progress_thread = 0", ""),
        ("mpi_yield_when_idle = enabled", r#"spin = "0 ns""#),
        ("btl = ^smcuda", ""),
        ("btl = ^tcp,^openib", r#"transports = ["^tcp", "^verbs"]"#),
        ("btl_tcp_if_exclude = lo,docker,virbr0", r#"interfaces = ["^docker*", "^virbr0"]"#),
        ("btl_tcp_if_include =\nbtl_tcp_if_exclude = ib0", r#"interfaces = ["^ib0"]"#),
        (
            "btl_tcp_if_include = ib0\nbtl_tcp_disable_family = 6",
            r#"interfaces = ["ib0", "^::/0"]"#,
        ),
        ("btl_tcp_sndbuf = 64KB\nbtl_tcp_rcvbuf = 0x100", r#"socket_buffer = "64 KiB""#),
        (
            "btl_tcp_port_min_v6 = 2000\nbtl_tcp_port_range_v6 = 10",
            "first_port = 2000; last_port = 2009",
        ),
        ("smsc = xpmem", "single_copy = true"),
        ("smsc = ^cma", "single_copy = false"),
        ("smsc =", ""),
    ]);
}

#[test]
fn import_reads_every_form_of_line_that_open_mpi_does() {
    assert_imports(&[
        ("/* Once:\nbtl = tcp\n*/ btl = sm", r#"transports = ["shm"]"#),
        (
            "-mca pml ob1 --mca btl 'self, tcp' -x A=1 -x B",
            r#"transports = ["tcp"]; matching = "pml""#,
        ),
        ("orte_no_session_dirs = /scratch/*\nbtl = tcp", r#"transports = ["tcp"]"#),
    ]);
    with_file(&["config", "import"], "-x UCX_TLS=rc").assert_says("line 1: -x UCX_TLS = rc: set");
    with_file(&["config", "import"], "\n/* a\nbtl = tcp").assert_failure().assert_says(":2: ");
}

#[test]
fn import_writes_no_value_that_would_turn_a_transport_off() {
    let mca = "btl_tcp_if_include = 10.1.0.0/40";
    assert_eq!(imported(mca), "");
    with_file(&["config", "import"], mca).assert_says("\"10.1.0.0/40\" is not");
}

#[test]
fn import_maps_the_libfabric_mtl_and_its_provider() {
    let toml = imported("pml = cm\nmtl = ofi\nmtl_ofi_provider_include = efa");
    assert!(toml.contains(r#"transports = ["shm", "ofi"]"#), "{toml}");
    assert!(toml.contains(r#"provider = "efa""#) && !toml.contains("native"), "{toml}");
    let both = "mtl_ofi_provider_include = psm2\nopal_common_ofi_provider_include = cxi";
    with_file(&["config", "import"], both).assert_says("is set too, and was taken");
    with_file(&["config", "import"], "pml = ob1\nmtl = ofi")
        .assert_says("# Not needed:\n#   line 2");
}

#[test]
fn import_misses_nothing_in_a_file_that_only_turns_off_what_weft_lacks() {
    let mca = "pml = ^ucx\nmtl = ^ofi\nosc = ^ucx,pt2pt\nbtl = ^uct,ofi\ncoll = ^hcoll";
    let outcome = with_file(&["config", "import"], mca);
    outcome.assert_success().assert_says("# Not needed:\n#   line 2: mtl = ^ofi\n");
    assert_eq!(outcome.stderr, "");
}

#[test]
fn no_tool_passes_an_eager_limit_that_only_loopback_can_carry() {
    const NETWORK: &str = "ip link set lo up && ip link add name rail up type veth peer name far \
        && ip link set far up && ip address add 10.1.0.1/16 dev rail \
        && until ip link show rail | grep -q 'state UP'; do sleep 0.1; done && exec \"$@\"";
    let folder = scratch_dir();
    let on_a_network = |line: &str| {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net", "sh", "-c", NETWORK, "sh"]);
        command.env("XDG_CONFIG_HOME", folder.path()).current_dir(&folder);
        run_command(command.arg(artifact("weft")).args(line.split(' ')))
    };
    let trial = on_a_network("--version");
    if !trial.status.success() {
        return skip(&format!("it needs user namespaces and iproute2: {}", trial.stderr));
    }
    fs::write(folder.path().join("mca.conf"), "btl_tcp_eager_limit = 512k").unwrap();
    let [check, import, tune] = [
        "config check --set transport.tcp.eager_limit=512KiB",
        "config import mca.conf",
        "tune tcp --passes 1 --max-load 100",
    ]
    .map(on_a_network);
    let refused = |outcome: &Outcome| outcome.to_string().contains("takes at most 256 KiB");
    let not_offered = tune.assert_success().stdout.contains("512 KiB         -");
    assert_eq!(
        [refused(&check), refused(&import), not_offered],
        [true; 3],
        "{check}{import}{tune}"
    );
}
