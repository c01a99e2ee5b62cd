//! The gateway alone, with the test as its clients.

use super::gateway::{Gateway, Keys};
use std::{
    io::{self, ErrorKind, Read, Write},
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};
use weft_gateway::{Client, Identity, Key, Notice, Request};
use weft_tests::{assert_payload, payload};

const PATIENCE: Duration = Duration::from_secs(60);

struct Site {
    gateway: Gateway,
    key: Key,
}

impl Site {
    fn new(options: &[&str]) -> Self {
        let keys = Keys::new();
        Self {
            gateway: Gateway::on_loopback(&keys, options),
            key: Key::read(&keys.file()).unwrap(),
        }
    }

    /// Gives the client once it has sent its request.
    fn ask(&self, identity: &Identity, request: Request) -> (Client, Option<Notice>) {
        let address = self.gateway.address;
        let mut client = Client::new(address, (&self.key, identity), request, PATIENCE).unwrap();
        let notice = eventually(|| {
            let notice = client.advance().unwrap();
            client.has_asked().then_some(notice)
        });
        (client, notice)
    }

    /// Gives the client with the first notice.
    fn request(&self, identity: &Identity, request: Request) -> (Client, Notice) {
        let (mut client, notice) = self.ask(identity, request);
        let notice = notice.unwrap_or_else(|| next(&mut client).unwrap());
        (client, notice)
    }

    /// Two connections that are joined.
    fn pair(&self) -> [TcpStream; 2] {
        let (identity, token) = (someone(), someone().name());
        let (mut waiter, _) = self.request(&identity, Request::Wait(token));
        let (visitor, notice) = self.request(&identity, Request::Visit(token));
        assert_eq!([notice, next(&mut waiter).unwrap()], [Notice::Joined; 2]);
        [waiter, visitor].map(|client| {
            let stream = TcpStream::from(client.into_socket().unwrap());
            stream.set_nonblocking(false).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            stream
        })
    }
}

fn someone() -> Identity {
    Identity::generate().unwrap()
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Some(result) => return result,
            None => assert!(start.elapsed() < PATIENCE, "it never happened"),
        }
        thread::sleep(Duration::from_millis(1));
    }
}

fn next(client: &mut Client) -> io::Result<Notice> {
    eventually(|| client.advance().transpose())
}

fn pass([from, to]: &[TcpStream; 2], len: usize) {
    let mut received = vec![0; len];
    thread::scope(|scope| {
        scope.spawn(|| (&*from).write_all(&payload(1, len)).unwrap());
        (&*to).read_exact(&mut received).unwrap();
    });
    assert_payload(1, &received);
}

#[test]
fn only_the_holder_of_a_name_can_answer_a_call_to_it() {
    let (site, [caller, callee, other]) = (Site::new(&[]), [(); 3].map(|()| someone()));
    assert_eq!(site.request(&caller, Request::Call(callee.name())).1, Notice::Absent);
    let (mut listener, _) = site.request(&callee, Request::Listen);
    let _call = site.ask(&caller, Request::Call(callee.name()));
    let Ok(Notice::Ring(name, number)) = next(&mut listener) else { panic!("it did not ring") };
    assert_eq!(name, caller.name());
    assert_eq!(site.request(&other, Request::Answer(name, number)).1, Notice::Absent);
    assert_eq!(site.request(&callee, Request::Answer(name, number)).1, Notice::Joined);
}

#[test]
fn strangers_are_turned_away_and_keep_no_holder_out() {
    let site = Site::new(&["--max-connections", "4"]);
    let (address, other) = (site.gateway.address, Key::read(&Keys::new().file()).unwrap());
    let mut client = Client::new(address, (&other, &someone()), Request::Listen, PATIENCE).unwrap();
    assert!(next(&mut client).unwrap_err().to_string().contains("another key"));

    let mut garbled = TcpStream::connect(address).unwrap();
    garbled.write_all(&payload(0, 100)).unwrap();
    let silent: Vec<_> = (0..520).map(|_| TcpStream::connect(address).unwrap()).collect();
    pass(&site.pair(), 1000);
    // A holder came after them, so the gateway has seen them all.
    for mut stream in [&garbled, &silent[0]] {
        stream.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
        let end = stream.read_to_end(&mut Vec::new());
        assert!(!end.is_err_and(|error| error.kind() == ErrorKind::WouldBlock));
    }
}

#[test]
fn a_full_gateway_says_so_serves_those_it_has_and_recovers() {
    let site = Site::new(&["--max-connections", "4"]);
    let [kept, closed] = [(); 2].map(|()| site.pair());
    assert_eq!(site.request(&someone(), Request::Listen).1, Notice::Full);
    pass(&kept, 100_000);
    drop(closed);
    eventually(|| {
        (site.request(&someone(), Request::Listen).1 == Notice::Registered).then_some(())
    });
}

#[test]
fn a_stalled_pair_holds_up_no_other_and_takes_bounded_memory() {
    let site = Site::new(&[]);
    let ([mut sender, mut sleeper], other) = (site.pair(), site.pair());
    pass(&other, 1 << 20);
    let (before, flood, mut sent) = (site.gateway.memory(), payload(2, 96 << 20), 0);
    sender.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    while let Ok(len) = sender.write(&flood[sent..]) {
        sent += len;
        assert!(sent < flood.len(), "nothing holds the sender back");
    }
    pass(&other, 8 << 20);
    assert!(site.gateway.memory() < before + 512);

    drop(sender);
    let mut received = Vec::new();
    assert_eq!(sleeper.read_to_end(&mut received).unwrap(), sent);
    assert_payload(2, &received);
}
