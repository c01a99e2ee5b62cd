//! How a client proves that it holds the gateway's key and its own name: Noise's XNpsk0.
//!
//! | From | Message | Shows |
//! |---|---|---|
//! | client | greeting | the protocol's version, and the key. It could be a replay |
//! | gateway | reply | the key |
//! | client | application | the key and the name, and holds the request |
//!
//! Notices follow as Noise's transport messages. Each kind of message has one length.

use crate::{
    Key, Name, Notice,
    message::{APPLICATION_LEN, Application, MESSAGE_LEN},
};
use snow::{Builder, HandshakeState, TransportState};

const PROTOCOL: &str = "Noise_XNpsk0_25519_AESGCM_SHA256";
/// The protocol's name and version.
const MAGIC: &[u8; 8] = b"WEFTGW\x01\0";
const TAG_LEN: usize = 16;
/// A public key and a tag.
pub(crate) const REPLY_LEN: usize = size_of::<Name>() + TAG_LEN;
const GREETING_LEN: usize = MAGIC.len() + REPLY_LEN;
const SEALED_APPLICATION_LEN: usize = REPLY_LEN + APPLICATION_LEN + TAG_LEN;
pub(crate) const NOTICE_LEN: usize = MESSAGE_LEN + TAG_LEN;

fn builder<'a>() -> Builder<'a> {
    Builder::new(PROTOCOL.parse().expect("snow knows the protocol"))
}

fn begin(key: &Key) -> Option<Builder<'_>> {
    builder().prologue(MAGIC).ok()?.psk(0, &key.0).ok()
}

fn write(state: &mut HandshakeState, payload: &[u8]) -> Option<Vec<u8>> {
    let mut message = [0; SEALED_APPLICATION_LEN];
    state.write_message(payload, &mut message).ok().map(|len| message[..len].to_vec())
}

/// A key pair, whose public half is a client's name.
pub struct Identity {
    private: Vec<u8>,
    name: Name,
}

impl Identity {
    /// A new one, unless the system has no random numbers.
    pub fn generate() -> Option<Self> {
        let pair = builder().generate_keypair().ok()?;
        Some(Self { name: pair.public.try_into().ok()?, private: pair.private })
    }

    /// What others call it by.
    pub fn name(&self) -> Name {
        self.name
    }
}

/// The client's side.
pub(crate) struct Applicant(Box<HandshakeState>);

impl Applicant {
    /// Gives the greeting too.
    pub(crate) fn new(key: &Key, identity: &Identity) -> Option<(Self, Vec<u8>)> {
        let builder = begin(key)?.local_private_key(&identity.private).ok()?;
        let mut state = Box::new(builder.build_initiator().ok()?);
        let greeting = [&MAGIC[..], &write(&mut state, &[])?].concat();
        Some((Self(state), greeting))
    }

    /// Gives the sealed application, if the reply is the gateway's.
    pub(crate) fn apply(mut self, reply: &[u8], content: &[u8]) -> Option<(Notices, Vec<u8>)> {
        self.0.read_message(reply, &mut []).ok()?;
        let application = write(&mut self.0, content)?;
        Some((Notices(Box::new(self.0.into_transport_mode().ok()?)), application))
    }
}

/// The gateway's side. Until the greeting has come, it costs nothing.
#[derive(Default)]
pub(crate) struct Admission(Option<Box<HandshakeState>>);

/// What a good message leads to.
pub(crate) enum Progress {
    Reply(Vec<u8>),
    Admitted(Name, Application, Notices),
}

impl Admission {
    /// The length of the next message.
    pub(crate) fn awaited(&self) -> usize {
        if self.0.is_none() { GREETING_LEN } else { SEALED_APPLICATION_LEN }
    }

    /// Gives `None` for a stranger.
    pub(crate) fn hear(&mut self, key: &Key, message: &[u8]) -> Option<Progress> {
        let Some(mut state) = self.0.take() else {
            let message = message.strip_prefix(MAGIC)?;
            let state = self.0.insert(Box::new(begin(key)?.build_responder().ok()?));
            state.read_message(message, &mut []).ok()?;
            return write(state, &[]).map(Progress::Reply);
        };
        let mut content = [0; APPLICATION_LEN];
        let len = state.read_message(message, &mut content).ok()?;
        let name = state.get_remote_static()?.try_into().ok()?;
        let notices = Notices(Box::new(state.into_transport_mode().ok()?));
        Some(Progress::Admitted(name, Application::decode(&content[..len])?, notices))
    }
}

/// Seals or opens one connection's notices, in order.
pub(crate) struct Notices(Box<TransportState>);

impl Notices {
    pub(crate) fn seal(&mut self, notice: Notice) -> [u8; NOTICE_LEN] {
        let mut message = [0; NOTICE_LEN];
        self.0.write_message(&notice.encode(), &mut message).expect("a notice fits");
        message
    }

    pub(crate) fn open(&mut self, message: &[u8]) -> Option<Notice> {
        let mut content = [0; NOTICE_LEN];
        let len = self.0.read_message(message, &mut content).ok()?;
        Notice::decode(&content[..len])
    }
}

/// No bytes but a holder's are admitted, as either message, and a holder may ask for anything.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    let (key, identity) = (Key([7; 32]), Identity::generate().unwrap());
    assert!(Admission::default().hear(&key, &data[..data.len().min(GREETING_LEN)]).is_none());
    let (applicant, greeting) = Applicant::new(&key, &identity).unwrap();
    let mut admission = Admission::default();
    let Some(Progress::Reply(reply)) = admission.hear(&key, &greeting) else { panic!() };
    let Some(content) = data.get(..APPLICATION_LEN).filter(|_| data.len() < admission.awaited())
    else {
        return assert!(
            admission.hear(&key, &data[..data.len().min(admission.awaited())]).is_none()
        );
    };
    let admitted = match admission.hear(&key, &applicant.apply(&reply, content).unwrap().1) {
        Some(Progress::Admitted(name, application, _)) => Some((name, application)),
        _ => None,
    };
    assert_eq!(admitted, Application::decode(content).map(|it| (identity.name, it)));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Request;
    use std::time::Duration;

    #[test]
    fn a_holder_is_admitted_by_name_and_a_recording_of_it_is_not() {
        let (key, identity) = (Key([7; 32]), Identity::generate().unwrap());
        let request = Request::Answer([1; 32], 2);
        let application = Application { request, link_timeout: Duration::from_secs(3) };
        let (applicant, greeting) = Applicant::new(&key, &identity).unwrap();
        assert!(Admission::default().hear(&Key([8; 32]), &greeting).is_none());

        let [mut first, mut second] = [(); 2].map(|()| Admission::default());
        let Some(Progress::Reply(reply)) = first.hear(&key, &greeting) else { panic!() };
        let (mut ours, sealed) = applicant.apply(&reply, &application.encode()).unwrap();
        assert_eq!(sealed.len(), first.awaited());
        let Some(Progress::Admitted(name, heard, mut theirs)) = first.hear(&key, &sealed) else {
            panic!("it was not admitted")
        };
        assert_eq!((name, heard), (identity.name(), application));
        assert_eq!(ours.open(&theirs.seal(Notice::Joined)), Some(Notice::Joined));
        assert!(second.hear(&key, &greeting).is_some() && second.hear(&key, &sealed).is_none());
    }
}
