//! The names that a launcher keeps for all its hosts.

use super::super::launcher_error;
use crate::Result;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use sha2::{Digest, Sha256};

/// A launcher's store of names. Keys and values are short, and have only Base64's characters.
pub trait NameService {
    /// Adds a key that is not there.
    fn publish(&mut self, key: &str, value: &str) -> Result<()>;

    /// The value of a key, if it is there.
    fn look_up(&mut self, key: &str) -> Result<Option<String>>;

    /// Removes a key that this process has added.
    fn unpublish(&mut self, key: &str) -> Result<()>;
}

/// Fits any service and port into a [`NameService`].
pub(super) struct LauncherNames<'a>(pub(super) &'a mut dyn NameService);

impl LauncherNames<'_> {
    /// Tells whether the name was free. Some launchers would not: they replace it, or keep both.
    pub(super) fn publish(&mut self, service: &str, port: &str) -> Result<bool> {
        if self.0.look_up(&key(service))?.is_some() {
            return Ok(false);
        }
        self.0.publish(&key(service), &BASE64.encode(port)).map(|()| true)
    }

    pub(super) fn look_up(&mut self, service: &str) -> Result<Option<String>> {
        let decode = |value: String| {
            let port = BASE64.decode(value).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            port.ok_or_else(|| launcher_error("the launcher has garbled its port"))
        };
        self.0.look_up(&key(service))?.map(decode).transpose()
    }

    pub(super) fn unpublish(&mut self, service: &str) -> Result<()> {
        self.0.unpublish(&key(service))
    }
}

fn key(service: &str) -> String {
    format!("weft-{}", BASE64.encode(Sha256::digest(service)))
}
