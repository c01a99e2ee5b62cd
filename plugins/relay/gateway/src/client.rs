//! One connection to a gateway, until it is joined to another.

use crate::{
    Identity, Key, Notice, Request,
    handshake::{Applicant, NOTICE_LEN, Notices, REPLY_LEN},
    message::Application,
};
use socket2::Socket;
use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};
use weft_sdk::net::{self, Reader};

/// Makes one request, and reads the notices that follow. No call blocks.
pub struct Client {
    socket: Socket,
    reader: Reader,
    application: Application,
    /// Until the socket has connected.
    greeting: Option<Vec<u8>>,
    /// Until the gateway has replied.
    applicant: Option<Applicant>,
    notices: Option<Notices>,
}

impl Client {
    /// Starts to connect.
    pub fn new(
        gateway: SocketAddr,
        (key, identity): (&Key, &Identity),
        request: Request,
        link_timeout: Duration,
    ) -> io::Result<Self> {
        let (applicant, greeting) =
            Applicant::new(key, identity).ok_or_else(|| io::Error::other("cannot make keys"))?;
        let socket = net::connect_to(gateway, link_timeout)?;
        // It sends too little to fill a window, so an unanswered byte means a silent link.
        socket.set_tcp_user_timeout(Some(link_timeout.max(Duration::from_secs(2))))?;
        Ok(Self {
            socket,
            reader: Reader::default(),
            application: Application { request, link_timeout },
            greeting: Some(greeting),
            applicant: Some(applicant),
            notices: None,
        })
    }

    /// Whether it waits for its descriptor to be writable, and not readable.
    pub fn is_connecting(&self) -> bool {
        self.greeting.is_some()
    }

    /// Whether the gateway has proved its key, and has been sent the request.
    pub fn has_asked(&self) -> bool {
        self.notices.is_some()
    }

    /// Does what can be done now, up to the next notice. An error is final.
    pub fn advance(&mut self) -> io::Result<Option<Notice>> {
        self.next_notice().map(Some).or_else(|error| match error.kind() {
            ErrorKind::WouldBlock => Ok(None),
            ErrorKind::UnexpectedEof => Err(io::Error::other("it has closed the connection")),
            _ => Err(error),
        })
    }

    fn next_notice(&mut self) -> io::Result<Notice> {
        if let Some(greeting) = &self.greeting {
            net::send_whole(&self.socket, greeting)?;
            self.greeting = None;
        }
        if self.applicant.is_some() {
            let (reply, content) =
                (self.reader.read(&self.socket, REPLY_LEN)?, self.application.encode());
            let applied = self.applicant.take().and_then(|it| it.apply(reply, &content));
            let (notices, application) = applied.ok_or_else(|| {
                io::Error::other("it has another key, or is no gateway of this version")
            })?;
            net::send_whole(&self.socket, &application)?;
            self.notices = Some(notices);
        }
        let message = self.reader.read(&self.socket, NOTICE_LEN)?;
        let notice = self.notices.as_mut().and_then(|notices| notices.open(message));
        notice.ok_or_else(|| io::Error::other("bytes were altered on the way"))
    }

    /// After [`Notice::Joined`]: the socket, which does not block.
    pub fn into_socket(self) -> io::Result<Socket> {
        self.socket.set_tcp_user_timeout(None)?;
        Ok(self.socket)
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
