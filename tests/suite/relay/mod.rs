//! The relay transport, its gateway, and tcp's encryption. Here: jobs on loopback.

mod capture;
mod gateway;
mod server;
mod sites;

use crate::{programs::play_random_programs, tcp::swap};
use gateway::{Gateway, Keys};
use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};
use weft_pml::{Rank, Tag, Weft};
use weft_tests::{Job, artifact, run_command, skip, weft_command};

const PLUGIN: &str = "libweft_plugin_relay.so";
const ENCRYPT: &str = "transport.tcp.encrypt=true";

/// Two ranks with no transport but relay. Only the test's own process has a gateway.
fn relayed(keys: &Keys, gateway: Option<SocketAddr>) -> Job {
    let gateway = gateway.map_or(String::new(), |address| address.to_string());
    let job = keys.lend(Job::new(2).only(&["tcp"]).set("transports=relay"));
    job.set(&format!("transport.relay.gateways={gateway}"))
}

#[test]
fn the_plugin_passes_the_conformance_kit() {
    let (keys, gateway) = (Keys::new(), "10.199.0.1:7400");
    let (weft, key) = (artifact("weft"), keys.file());
    let daemon = format!("{weft:?} relay serve --key-file {key:?} --listen {gateway}");
    let mut check = weft_command();
    check.args(["plugin", "check", "--daemon", &daemon]).arg(artifact(PLUGIN));
    check.args(["--set", &format!("transport.relay.gateways={gateway}"), "--set", &keys.setting()]);
    let outcome = run_command(&mut check);
    if outcome.stderr.contains("needs namespaces") {
        return skip(&outcome.stderr);
    }
    for rule in ["two-hosts", "silent-link", "stranger", "withdrawal"] {
        outcome.assert_success().assert_says(&format!("ok       {rule}"));
    }
}

#[test]
fn encrypted_tcp_passes_the_conformance_kit() {
    let mut check = weft_command();
    check.args(["plugin", "check", "--set", ENCRYPT]).arg(artifact("libweft_plugin_tcp.so"));
    run_command(&mut check).assert_success().assert_says("ok       withdrawal");
}

#[test]
fn random_programs_fit_the_model_over_encrypted_tcp_with_small_buffers() {
    let job = Job::new(3).only(&["tcp"]).set(ENCRYPT);
    play_random_programs(job.set("transport.tcp.socket_buffer=32KiB"), 30);
}

#[test]
fn a_rank_that_encrypts_does_not_talk_to_one_that_does_not() {
    let first_only = r#"[ "$PMI_RANK" = 1 ] || export WEFT_TRANSPORT_TCP_ENCRYPT=true; exec "$@""#;
    Job::new(2).only(&["tcp"]).under(&["sh", "-c", first_only, "sh"]).run(|weft| {
        let error = weft.world().send(&[1u8], Rank(1 - weft.rank().0), Tag(0)).unwrap_err();
        assert!(error.to_string().contains("has set transport.tcp.encrypt"), "{error}");
        assert_eq!(weft.finalize(), Err(error));
    });
}

/// Passes connections on to `gateway`, and changes one byte far into one of them.
fn alter_a_byte_before(gateway: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, has_altered) = (listener.local_addr().unwrap(), Arc::new(AtomicBool::new(false)));
    let pass = move |mut from: &TcpStream, mut to: &TcpStream| -> io::Result<u64> {
        io::copy(&mut from.take(500_000), &mut to)?;
        let mut byte = [0];
        from.read_exact(&mut byte)?;
        to.write_all(&[byte[0] ^ u8::from(!has_altered.swap(true, Relaxed))])?;
        io::copy(&mut from, &mut to)
    };
    thread::spawn(move || {
        for rank in listener.incoming().flatten() {
            let Ok(gateway) = TcpStream::connect(gateway) else { return };
            let ends = Arc::new([rank, gateway]);
            for side in [0, 1] {
                let (ends, pass) = (ends.clone(), pass.clone());
                thread::spawn(move || {
                    let _ = ends[side].set_nodelay(true);
                    let _ = pass(&ends[side], &ends[1 - side]);
                    ends.iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
                });
            }
        }
    });
    address
}

#[test]
fn an_altered_byte_fails_the_link_and_is_not_delivered() {
    let keys = Keys::new();
    let gateway = (!Job::is_rank()).then(|| Gateway::on_loopback(&keys, &[]));
    let job = relayed(&keys, gateway.as_ref().map(|it| alter_a_byte_before(it.address)));
    for outcome in job.launch(|| {
        let weft = Weft::init().unwrap();
        (0..8).for_each(|seed| swap(&weft.world(), 1 - weft.rank().0, seed, 300_000));
        weft.finalize().unwrap();
    }) {
        outcome.assert_finished(2).assert_says("connection lost: bytes were altered on the way");
    }
}

#[test]
fn a_job_with_another_key_is_told_so() {
    let keys = Keys::new();
    let gateway = (!Job::is_rank()).then(|| Gateway::on_loopback(&keys, &[]));
    let other = Keys::new();
    let job = relayed(&other, gateway.as_ref().map(|it| it.address)).set("pml.peer_timeout=1500ms");
    for outcome in job.keep_going().launch(|| {
        let weft = Weft::init().unwrap();
        weft.world().send(&[1u8], Rank(1 - weft.rank().0), Tag(0)).unwrap_err();
    }) {
        outcome.assert_finished(2).assert_says("it has another key");
    }
}

#[test]
fn a_bad_setting_is_named() {
    let keys = Keys::new();
    for (gateways, key, complaint) in [
        ("127.0.0.1", keys.setting(), "transport.relay.gateways: \"127.0.0.1\" is not HOST:PORT"),
        ("127.0.0.1:0", keys.setting(), "is not HOST:PORT"),
        ("127.0.0.1:0", "transport.relay.key_file=".into(), "transport.relay.key_file is not set"),
        ("127.0.0.1:0", "transport.relay.key_file=/dev/null".into(), "/dev/null holds no key"),
    ] {
        let mut check = weft_command();
        check.args(["config", "check", "--transports=relay", "--set", &key, "--set"]);
        check.arg(format!("transport.relay.gateways={gateways}"));
        run_command(&mut check).assert_failure().assert_says(complaint);
    }
}

#[test]
fn a_relative_key_file_starts_at_the_folder_of_the_file_that_names_it() {
    let keys = Keys::new();
    let file = keys.file().with_file_name("weft.toml");
    std::fs::write(&file, "[transport.relay]\ngateways = [\"127.0.0.1:0\"]\nkey_file = \"key\"")
        .unwrap();
    let mut check = weft_command();
    check.args(["config", "check", "--transports=relay", "--config"]).arg(file).current_dir("/");
    // The key is read before this is.
    run_command(&mut check).assert_failure().assert_says("is not HOST:PORT");
}
