//! PMI-1: its lines, the ranks' client and the launcher's server.
#![no_main]

#[allow(dead_code)]
#[path = "../../cli/src/launch/pmi.rs"]
mod server;

use weft_pml::tools::{PmiLine, fuzz_bootstrap};

const RANKS: u32 = 3;

/// Pieces between zero bytes. Each is a rank's number and then its bytes, or its death if none.
fn serve(data: &[u8]) {
    let mut server = server::Server::new(RANKS);
    let mut received = [const { Vec::new() }; RANKS as usize];
    for (&rank, bytes) in data.split(|&byte| byte == 0).filter_map(<[u8]>::split_first) {
        let rank = u32::from(rank) % RANKS;
        if bytes.is_empty() {
            server.announce(rank, "has died");
            server.remove(rank);
        }
        received[rank as usize].extend(bytes);
        while let Ok(Some(line)) = PmiLine::take(&mut received[rank as usize]) {
            server.handle(rank, &line);
        }
        // Whatever a rank puts, another reads one whole line.
        for (_, reply) in server.replies.drain(..) {
            let mut reply = reply.into_bytes();
            assert!(matches!(PmiLine::take(&mut reply), Ok(Some(_))) && reply.is_empty());
        }
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| weft_fuzz::dispatch(
    data,
    &[fuzz_bootstrap::pmi_line, fuzz_bootstrap::pmi_client, serve],
));
