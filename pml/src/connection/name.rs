//! A port's name: its secret, and the ways to it.

use super::{Secret, derive, port_error, random};
use crate::Result;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use serde::{Deserialize, Serialize};
use socket2::SockAddr;
use std::{io, net::SocketAddr};

/// The format's version. The rest is Base64, of the fields in postcard's format.
const PREFIX: &str = "weft1.";
/// MPICH's programs have room for no more.
const MAX_LEN: usize = 255;

/// It has no `Debug`, since whoever reads it can connect.
#[derive(Serialize, Deserialize)]
pub(super) struct PortName {
    pub(super) secret: Secret,
    /// Where it listens for other hosts.
    pub(super) addresses: Vec<SocketAddr>,
}

impl PortName {
    /// With a fresh secret, and as many of `addresses` as fit.
    pub(super) fn new(addresses: Vec<SocketAddr>) -> Result<Self> {
        let mut name = Self { secret: random()?, addresses };
        while name.encode().len() > MAX_LEN {
            name.addresses.pop();
        }
        Ok(name)
    }

    pub(super) fn encode(&self) -> String {
        let fields = postcard::to_allocvec(self).expect("a vector takes any length");
        format!("{PREFIX}{}", BASE64.encode(fields))
    }

    /// Names pass through files and terminals, so space around one is ignored.
    pub(super) fn decode(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let Some(fields) = text.strip_prefix(PREFIX) else {
            return Err(port_error(format_args!(
                "the port's name does not begin with {PREFIX:?}, so this Weft has not made it"
            )));
        };
        let fields = BASE64.decode(fields).ok().filter(|_| text.len() <= MAX_LEN);
        match fields.as_deref().map(postcard::take_from_bytes) {
            Some(Ok((name, []))) => Ok(name),
            _ => Err(port_error("the port's name is garbled or cut short")),
        }
    }

    /// What a gateway knows the port by.
    pub(super) fn token(&self) -> Secret {
        derive(&self.secret, "token", &[])
    }

    /// Where it listens for its own host.
    pub(super) fn local_address(&self) -> io::Result<SockAddr> {
        let public = derive(&self.secret, "socket", &[]);
        SockAddr::unix(format!("\0weft-port-{}", BASE64.encode(public)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_fits_however_many_addresses_the_host_has() {
        let address = "[2001:db8::1]:65000".parse().unwrap();
        let name = PortName::new(vec![address; 100]).unwrap();
        let text = name.encode();
        assert!(
            text.len() <= MAX_LEN && text.bytes().all(|it| it.is_ascii_graphic() && it != b'=')
        );
        let again = PortName::decode(&format!("\u{feff}{text} \r\n")).unwrap();
        assert_eq!((again.secret, again.addresses), (name.secret, vec![address; 7]));
    }

    #[test]
    fn a_name_that_is_cut_short_is_refused_and_not_quoted() {
        let text = PortName::new(vec!["10.0.0.1:4000".parse().unwrap()]).unwrap().encode();
        for len in 0..text.len() {
            let error = PortName::decode(&text[..len]).err().unwrap().to_string();
            assert!(!error.contains(&text[PREFIX.len()..][..8]));
        }
    }
}
