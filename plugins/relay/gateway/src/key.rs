//! The key that admits its holders to a gateway, and its file: one line of Base64.

use base64::{Engine, engine::general_purpose::STANDARD};
use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

/// More than any key's file holds.
const LONGEST_FILE: u64 = 4096;

/// A gateway's key. It protects the gateway, and no payload.
#[derive(Clone)]
pub struct Key(pub(crate) [u8; 32]);

impl Key {
    /// Writes a random one to a new file, which only its owner can read.
    pub fn create(path: &Path) -> Result<Self, String> {
        let mut key = [0; 32];
        getrandom::fill(&mut key).map_err(|error| format!("cannot make a key: {error}"))?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(path);
        file.and_then(|mut file| writeln!(file, "{}", STANDARD.encode(key)))
            .map_err(|error| format!("cannot create {}: {error}", path.display()))?;
        Ok(Self(key))
    }

    /// Reads one. The error names the file, and holds nothing of its content.
    pub fn read(path: &Path) -> Result<Self, String> {
        let unreadable = |error: io::Error| format!("cannot read {}: {error}", path.display());
        let metadata = fs::metadata(path).map_err(unreadable)?;
        let mut bytes = Vec::new();
        if metadata.is_file() {
            let file = File::open(path);
            file.and_then(|it| it.take(LONGEST_FILE).read_to_end(&mut bytes))
                .map_err(unreadable)?;
        }
        let path = path.display();
        let key = Self::parse(&bytes)
            .ok_or_else(|| format!("{path} holds no key: make one with `weft relay keygen`"))?;
        match metadata.permissions().mode() & 0o006 {
            0 => Ok(key),
            _ => Err(format!("{path} is refused, because it is open to every user (chmod o-rw)")),
        }
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}').trim();
        STANDARD.decode(text).ok()?.try_into().ok().map(Self)
    }
}

/// Any file is a key or is not.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    Key::parse(data);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_survives_an_editor_and_is_never_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        let key = Key::create(&path).unwrap();
        assert!(Key::create(&path).err().unwrap().contains("exists"));
        let line = fs::read_to_string(&path).unwrap();
        fs::write(&path, format!("\u{feff}\r\n {} \r\n\r\n", line.trim())).unwrap();
        assert_eq!(Key::read(&path).unwrap().0, key.0);
    }

    #[test]
    fn a_file_that_is_no_key_or_is_open_to_all_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let (path, refusal) = (folder.path().join("key"), |it: &Path| Key::read(it).err().unwrap());
        assert!(refusal(&path).starts_with("cannot read"));
        Key::create(&path).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        assert!(refusal(&path).contains("chmod o-rw"));
        fs::write(&path, "c2hvcnQ=\n").unwrap();
        assert!([&path, folder.path()].into_iter().all(|it| refusal(it).contains("holds no key")));
    }
}
