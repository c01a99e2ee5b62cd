//! `weft info`, `weft config check` and `weft config import`.

use serde_json::{Value, json};
use std::fs;
use weft_tests::{Outcome, repository, run_command, scratch_dir, weft_command};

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
fn a_transport_that_does_not_open_with_the_users_settings_gets_one_warning() {
    let outcome = with_file(&["config", "check"], "transport.tcp.congestion = \"bogus\"");
    outcome.assert_success().assert_says("Jobs would run without tcp,");
    assert_eq!(outcome.stderr.matches("check transport.tcp.congestion (").count(), 1, "{outcome}");
    assert!(!outcome.stdout.contains("is valid"), "{outcome}");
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
        rmaps_base_mapping_policy = core\r\n";
    let outcome = with_file(&["config", "import"], mca);
    outcome.assert_success().assert_says("2 of 7 settings were not converted");
    outcome.assert_says(
        "line 7: btl_tcp_eager_limit = 1G: \"transport.tcp.eager_limit\" takes at most",
    );
    outcome.assert_says("line 8: rmaps_base_mapping_policy = core: Weft has no such setting");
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
