//! `weft xdp serve`.

use super::{SERVED_ROOT, enter, exchange, is_attached, job, on};
use crate::verbs::live_counter;
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::retry_on_intr,
    net::{self, AddressFamily, SocketType, sockopt},
    process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open},
};
use std::{
    fs,
    io::{BufRead, BufReader},
    net::{SocketAddr, UdpSocket},
    os::fd::{AsFd, OwnedFd},
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};
use weft_pml::Rank;
use weft_tests::{Cluster, Job, artifact, compile_c, run_command, weft_command};
use weft_xdp_socket::Bypass;

const SOCKET: &str = "/run/own/socket";

/// Runs `body` as root on host 1, whose card has four queues.
fn on_a_host(body: impl FnOnce()) {
    let cluster = Cluster { options: &["--queues", "4"], ..Cluster::SWITCH };
    job(1)
        .on(cluster)
        .launch(body)
        .iter()
        .for_each(|it| _ = it.assert_success().assert_finished(1));
}

fn serve_command() -> Command {
    let mut command = weft_command();
    command.args(["xdp", "serve", "--group", "0", "--socket", SOCKET, "--zero-copy"]);
    command
}

/// It is killed when it is dropped.
struct Server(Child);

impl Server {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
        assert!(said.contains("serving"), "{said}");
        Self(child)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn ask(sockets: &[UdpSocket]) -> Result<Bypass, String> {
    Bypass::open("link0", sockets, Path::new(SOCKET)).map_err(|hindrance| hindrance.text)
}

fn bound(at: &str, prepare: impl FnOnce(&OwnedFd)) -> UdpSocket {
    let socket = net::socket(AddressFamily::INET, SocketType::DGRAM, None).unwrap();
    prepare(&socket);
    net::bind(&socket, &at.parse::<SocketAddr>().unwrap()).unwrap();
    socket.into()
}

/// Runs `work` in the namespace of host 2.
fn elsewhere<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let moved = move || {
        enter("host2");
        work()
    };
    thread::spawn(moved).join().unwrap()
}

#[test]
fn only_the_members_of_the_group_are_served() {
    // This capability opens files, and not sockets.
    let cluster = Cluster { capabilities: "+dac_read_search", ..Cluster::SERVED };
    for (group, expected) in
        [("65534", "link0 with bypass"), ("4711", "does not serve this user: join the group")]
    {
        for outcome in job(2)
            .on(cluster)
            .env("_WEFT_GROUP", group)
            .launch_program(artifact("weft"), ["explain", "--as-rank"])
        {
            outcome.assert_success().assert_says(expected);
        }
    }
}

#[test]
fn a_socket_that_does_not_prove_its_port_is_refused() {
    on_a_host(|| {
        let _server = Server::start(&mut serve_command());
        on("host2", "ip address add 10.1.0.1/32 dev lo");
        let tcp = std::net::TcpListener::bind("10.1.0.1:7000").unwrap();
        for (socket, fault) in [
            (OwnedFd::from(tcp).into(), "not a UDP socket"),
            (
                net::socket(AddressFamily::INET, SocketType::DGRAM, None).unwrap().into(),
                "it is not bound",
            ),
            (bound("0.0.0.0:7001", |_| {}), "not one of this host's"),
            (
                bound("10.1.0.2:7002", |it| sockopt::set_ip_freebind(it, true).unwrap()),
                "not one of this host's",
            ),
            (
                bound("10.1.0.1:7003", |it| sockopt::set_socket_reuseaddr(it, true).unwrap()),
                "others may bind",
            ),
            (
                bound("10.1.0.1:7004", |it| sockopt::set_socket_reuseport(it, true).unwrap()),
                "others may bind",
            ),
            (elsewhere(|| bound("10.1.0.1:7005", |_| {})), "another network namespace"),
        ] {
            let refusal = ask(&[socket]).err().unwrap();
            assert!(refusal.contains(fault), "{refusal}");
        }
        assert!(!is_attached("host1"));
    });
}

#[test]
fn a_port_is_nobody_elses_until_its_redirect_has_gone() {
    on_a_host(|| {
        let _server = Server::start(&mut serve_command());
        let others = [UdpSocket::bind("10.1.0.1:7001").unwrap()];
        let mut bypass = ask(&[UdpSocket::bind("10.1.0.1:7000").unwrap()]).unwrap();
        let _keeps_the_program = ask(&others).unwrap();
        assert!(UdpSocket::bind("10.1.0.1:7000").is_err());
        // Each sender's packets come on one of the queues.
        let senders: Vec<_> =
            (0..64).map(|_| elsewhere(|| UdpSocket::bind("10.1.0.2:0").unwrap())).collect();
        let send_all =
            || senders.iter().for_each(|it| _ = it.send_to(&[7; 100], "10.1.0.1:7000").unwrap());
        send_all();
        while !bypass.receiver.receive(|frame| assert!(frame.ends_with(&[7; 100]))) {}

        // It hangs up, and keeps the socket.
        let Bypass { mut receiver, .. } = { bypass };
        let next_owner =
            std::iter::repeat_with(|| UdpSocket::bind("10.1.0.1:7000")).flatten().next().unwrap();
        while receiver.receive(|_| {}) {}
        send_all();
        next_owner.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        senders.iter().for_each(|_| assert_eq!(next_owner.recv(&mut [0; 200]).unwrap(), 100));
        assert!(!receiver.receive(|_| {}));
    });
}

#[test]
fn a_client_can_neither_free_nor_share_its_port_while_it_is_served() {
    on_a_host(|| {
        let _server = Server::start(&mut serve_command());
        // A port that the kernel chose is freed by a disconnect.
        let sockets = [UdpSocket::bind("10.1.0.1:0").unwrap()];
        let (address, _bypass) = (sockets[0].local_addr().unwrap(), ask(&sockets).unwrap());
        let share = |socket: &dyn AsFd| {
            sockopt::set_socket_reuseaddr(socket, true)
                .and(sockopt::set_socket_reuseport(socket, true))
                .unwrap()
        };
        let intruder = net::socket(AddressFamily::INET, SocketType::DGRAM, None).unwrap();
        share(&intruder);
        // What the kernel gets still goes to the client.
        sockets[0].set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        for _ in 0..20 {
            UdpSocket::bind("10.1.0.1:0").unwrap().send_to(&[7], address).unwrap();
            sockets[0].recv(&mut [0]).unwrap();
        }
        share(&sockets[0]);
        assert_eq!(net::bind(&intruder, &address), Err(rustix::io::Errno::ADDRINUSE));
        net::connect_unspec(&sockets[0]).unwrap();
        assert_eq!(net::bind(&intruder, &address), Err(rustix::io::Errno::ADDRINUSE));
    });
}

#[test]
fn a_flow_rule_feeds_an_unfed_queue_first_and_goes_with_its_client_or_at_the_next_start() {
    on_a_host(|| {
        compile_c("tests/plugins/ethtool_card.c", "/run/card.so", ["-shared", "-fPIC"]);
        let start = || {
            Server::start(
                serve_command().env("LD_PRELOAD", "/run/card.so").env("_WEFT_CARD", "/run/card"),
            )
        };
        let rules = || fs::read_to_string("/run/card.txt").unwrap();
        let operators = "other to 2\n";
        let ports = |port| {
            [format!("10.1.0.1:{port}"), format!("[fd01::1]:{port}")]
                .map(|at| UdpSocket::bind(at).unwrap())
        };

        let server = start();
        let [first, second] = [7000, 7001].map(|port| ask(&ports(port)).unwrap());
        assert_eq!(first.description, "queue 3 in copy mode, as the driver has no zero-copy");
        assert_eq!(second.description, "queue 0 in copy mode");
        let firsts = format!("fd01::1 7000 to 3\n10.1.0.1 7000 to 3\n{operators}");
        assert_eq!(rules(), format!("fd01::1 7001 to 0\n10.1.0.1 7001 to 0\n{firsts}"));
        drop(second);
        while rules() != firsts {}

        drop(server);
        assert_eq!(rules(), firsts);
        let mut server = start();
        assert_eq!(rules(), operators);

        drop(first);
        let [.., last] = &[7002, 7003, 7004, 7005].map(|port| ask(&ports(port)).unwrap());
        assert!(
            last.description.ends_with("with no flow rule for fd01::1: its table is full"),
            "{}",
            last.description
        );
        kill_process(Pid::from_child(&server.0), Signal::TERM).unwrap();
        assert!(server.0.wait().unwrap().success());
        assert_eq!(rules(), operators);
        assert!(!Path::new(SOCKET).exists() && !is_attached("host1"));
    });
}

#[test]
fn a_job_outlives_its_server() {
    for outcome in job(2).on(SERVED_ROOT).run(|weft| {
        exchange(weft, 100, 8);
        if weft.rank() == Rank(0) {
            let server = fs::read_to_string("/run/host1.pid").unwrap().trim().parse().unwrap();
            let exit = pidfd_open(Pid::from_raw(server).unwrap(), PidfdFlags::empty()).unwrap();
            on("host1", &format!("kill -KILL {server}"));
            retry_on_intr(|| poll(&mut [PollFd::new(&exit, PollFlags::IN)], None)).unwrap();
        }
        exchange(weft, 2000, 8);
        assert_eq!(live_counter(weft, "received_by_kernel") > 0, weft.rank() == Rank(0));
    }) {
        outcome
            .assert_says("weft[0] warn xdp: `weft xdp serve` has ended: going on with no bypass");
    }
}

#[test]
fn a_server_that_cannot_serve_says_why() {
    if !Job::is_rank() {
        let unknown =
            run_command(weft_command().args(["xdp", "serve", "--group", "no-such-group"]));
        unknown.assert_failure().assert_says("there is no group \"no-such-group\"");
    }
    on_a_host(|| {
        let under = |wrapper: &[&str]| {
            let serve = serve_command();
            run_command(
                Command::new(wrapper[0])
                    .args(&wrapper[1..])
                    .arg(serve.get_program())
                    .args(serve.get_args()),
            )
        };
        under(&["setarch", "--uname-2.6"]).assert_failure().assert_says("needs Linux 6.4");
        under(&["setpriv", "--bounding-set=-all"])
            .assert_failure()
            .assert_says("start it as root, or give");
        let _first = Server::start(&mut serve_command());
        under(&["env"]).assert_failure().assert_says("another server does");
        ask(&[UdpSocket::bind("10.1.0.1:7000").unwrap()]).unwrap();
    });
}
