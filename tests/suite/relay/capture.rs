//! The packets outside the sites of `scripts/two-sites`, where the gateways are.

use rustix::net::{self, AddressFamily, RecvFlags, SocketType};
use std::{
    env,
    fs::File,
    os::fd::AsRawFd,
    sync::{Arc, Mutex},
    thread,
};

#[derive(Clone, Default)]
pub(super) struct Capture(Arc<Mutex<Vec<u8>>>);

impl Capture {
    pub(super) fn start() -> Self {
        let open = || {
            let outside = File::open(env::var("_WEFT_OUTSIDE").unwrap()).unwrap();
            // SAFETY: it moves only this thread, which ends next.
            assert_eq!(unsafe { libc::setns(outside.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
            net::socket(AddressFamily::PACKET, SocketType::DGRAM, Some(net::eth::ALL)).unwrap()
        };
        let (socket, capture) = (thread::spawn(open).join().unwrap(), Self::default());
        let (bytes, mut packet) = (capture.0.clone(), vec![0; 1 << 17]);
        thread::spawn(move || {
            while let Ok((len, _)) = net::recv(&socket, &mut packet[..], RecvFlags::empty()) {
                bytes.lock().unwrap().extend_from_slice(&packet[..len]);
            }
        });
        capture
    }

    pub(super) fn size(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub(super) fn holds(&self, text: &[u8]) -> bool {
        self.0.lock().unwrap().windows(text.len()).any(|window| window == text)
    }
}
