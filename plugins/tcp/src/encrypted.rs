//! The stream of frames, cut into encrypted records.
//!
//! No byte reaches the inbox, and so the host's memory, before its whole record has proved genuine.

use crate::{
    coding::{Coding, Input, Output},
    inbox::{Arrival, Inbox},
    spares::Spares,
};
use rustix::io::{Errno, Result};
use socket2::Socket;
use std::io::{self, IoSlice};
use weft_sdk::{
    Upcalls,
    net::{Cipher, Stream},
};

/// The most that one system call moves. It stays in the cache between the cipher and the kernel.
const BATCH_LEN: usize = 3 * Cipher::MAX_RECORD;

/// The coding of a [`TcpModule`](crate::TcpModule) whose connector encrypts.
pub struct Encrypted {
    cipher: Box<Cipher>,
    /// Records of which the kernel has not taken all.
    unsent: Option<Box<Batch>>,
    /// How many of the offered bytes those hold.
    unsent_plain: usize,
    /// The start of a record.
    unopened: Option<Box<Batch>>,
}

/// Records, in `start..end`.
struct Batch {
    bytes: Box<[u8]>,
    start: usize,
    end: usize,
}

impl Default for Batch {
    fn default() -> Self {
        Self { bytes: vec![0; BATCH_LEN].into(), start: 0, end: 0 }
    }
}

pub(crate) struct Buffers {
    batches: Spares<Batch>,
    /// The content of the record that is being read.
    opened: Box<[u8]>,
}

impl Default for Buffers {
    fn default() -> Self {
        Self { batches: Spares::default(), opened: vec![0; Cipher::MAX_RECORD].into() }
    }
}

impl Batch {
    /// Fills an empty batch from `vectors`, but for their first `skipped` bytes. Gives the number
    /// of bytes that it took.
    fn seal(&mut self, cipher: &mut Cipher, vectors: &[IoSlice<'_>], mut skipped: usize) -> usize {
        let mut taken = 0;
        for vector in vectors {
            let mut rest = &vector[skipped.min(vector.len())..];
            skipped -= vector.len() - rest.len();
            while !rest.is_empty() && BATCH_LEN - self.end > Cipher::OVERHEAD {
                let len = cipher.seal(rest, &mut self.bytes[self.end..]);
                (rest, taken) = (&rest[len..], taken + len);
                self.end += len + Cipher::OVERHEAD;
            }
        }
        taken
    }
}

impl Coding for Encrypted {
    type Buffers = Buffers;

    fn of(stream: &mut Stream) -> Self {
        let cipher = stream.take_cipher().expect("the connector encrypts");
        Self { cipher, unsent: None, unsent_plain: 0, unopened: None }
    }

    fn output<'a>(&'a mut self, socket: &'a Socket, buffers: &'a mut Buffers) -> impl Output {
        Sealing { coding: self, socket, batches: &mut buffers.batches }
    }

    fn read(
        &mut self,
        stream: &Stream,
        Buffers { batches, opened }: &mut Buffers,
        inbox: &mut Inbox,
        upcalls: &mut Upcalls<'_>,
    ) -> io::Result<Arrival> {
        let batch = self.unopened.get_or_insert_with(|| batches.take());
        let result = stream.socket().receive(&mut batch.bytes[batch.end..]);
        let arrival = Arrival::of(result, BATCH_LEN - batch.end, |bytes| {
            let end = batch.end + bytes;
            let mut rest = &batch.bytes[..end];
            while let Some(mut plain) = self.cipher.open(&mut rest, opened)? {
                while !plain.is_empty() {
                    inbox.read(&mut plain, stream.peer(), upcalls)?;
                }
            }
            batch.end = rest.len();
            batch.bytes.copy_within(end - batch.end..end, 0);
            Ok(())
        })?;
        batches.give(self.unopened.take_if(|batch| batch.end == 0));
        Ok(arrival)
    }
}

struct Sealing<'a> {
    coding: &'a mut Encrypted,
    socket: &'a Socket,
    batches: &'a mut Spares<Batch>,
}

impl Output for Sealing<'_> {
    fn send(&mut self, bytes: &[u8]) -> Result<usize> {
        self.send_vectored(&[IoSlice::new(bytes)])
    }

    /// Bytes count only once the kernel has all of their batch, which waits here until then.
    fn send_vectored(&mut self, vectors: &[IoSlice<'_>]) -> Result<usize> {
        let Encrypted { cipher, unsent, unsent_plain, .. } = self.coding;
        let (offered, mut sent) = (vectors.iter().map(|it| it.len()).sum::<usize>(), 0);
        while sent < offered {
            let batch = unsent.get_or_insert_with(|| {
                let mut batch = self.batches.take();
                *unsent_plain = batch.seal(cipher, vectors, sent);
                batch
            });
            match Output::send(&mut self.socket, &batch.bytes[batch.start..batch.end]) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                result => batch.start += result?,
            }
            if batch.start < batch.end {
                return if sent == 0 { Err(Errno::AGAIN) } else { Ok(sent) };
            }
            (batch.start, batch.end, sent) = (0, 0, sent + *unsent_plain);
            self.batches.give(unsent.take());
        }
        Ok(sent)
    }
}
