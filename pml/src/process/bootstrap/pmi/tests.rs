use super::*;
use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
};

/// A client of a strict server for one rank, which sends `news` around each reply to `get`.
fn client(max_value: usize, news: [&'static str; 2]) -> Result<Pmi> {
    let (ours, theirs) = UnixStream::pair().unwrap();
    std::thread::spawn(move || {
        let mut store = HashMap::new();
        for text in BufReader::new(&theirs).lines().map_while(Result::ok) {
            assert!(text.len() < 1023);
            let line = PmiLine::parse(text.as_bytes()).unwrap();
            let field = |key| line.get(key).unwrap().to_owned();
            let reply = match line.command() {
                "init" => "cmd=response_to_init rc=0\n".into(),
                "get_maxes" => format!("cmd=maxes keylen_max=32 vallen_max={max_value}\n"),
                "get_my_kvsname" => format!("cmd=my_kvsname kvsname={}\n", "k".repeat(255)),
                "put" => {
                    assert!(field("key").len() < 32 && field("value").len() < max_value);
                    store.insert(field("key"), field("value"));
                    "cmd=put_result rc=0\n".into()
                }
                "get" => match store.get(&field("key")) {
                    Some(value) => format!("{}cmd=get_result value={value}\n{}", news[0], news[1]),
                    None => "cmd=get_result rc=-1 msg=not_found value=unknown\n".into(),
                },
                "barrier_in" if store.insert("waited".into(), "".into()).is_some() => continue,
                "barrier_in" => "cmd=barrier_out\n".into(),
                _ => return,
            };
            (&theirs).write_all(reply.as_bytes()).unwrap();
        }
    });
    Pmi::greet(ours.into(), Placement { size: 2, ..Placement::default() })
}

#[test]
fn records_are_cut_to_the_launchers_limits() {
    for (max_value, length) in [(32, 1), (32, 18), (32, 5000), (1024, 5000), (1 << 20, 5000)] {
        let record: Vec<u8> = (0..length).map(|index| (index * 7) as u8).collect();
        let mut pmi = client(max_value, ["", ""]).unwrap();
        pmi.exchange(&record).unwrap();
        assert_eq!(pmi.fetch(0).unwrap(), record);
        assert_eq!(pmi.fetch(1).unwrap_err().kind(), ErrorKind::PeerFailed);
    }
    assert!(client(8, ["", ""]).is_err_and(|error| error.to_string().contains("too small")));
}

#[test]
fn events_that_cross_a_lookup_are_kept() {
    let mut pmi =
        client(1024, ["cmd=weft_ended rank=1 msg=was lost\n", "cmd=barrier_out\n"]).unwrap();
    pmi.exchange(b"record").unwrap();
    pmi.enter_final_barrier().unwrap();
    assert_eq!(pmi.fetch(0).unwrap(), b"record");
    assert!(pmi.has_events());
    let death = Event::RankEnded { rank: 1, cause: "was lost".into() };
    assert_eq!(pmi.poll(), [death, Event::FinalBarrierDone]);
}

#[test]
fn a_lost_launcher_is_reported_once() {
    let mut pmi = client(1024, ["", ""]).unwrap();
    assert_eq!(pmi.finish().unwrap_err().kind(), ErrorKind::Launcher);
    assert!(matches!(pmi.poll()[..], [Event::LauncherLost(_)]));
    assert_eq!(pmi.poll(), []);
}
