//! One line of PMI-1: `cmd=NAME key=value ...`.

use std::str::FromStr;

/// A parsed PMI-1 command or reply.
#[derive(Clone, Debug)]
pub struct PmiLine(String);

impl PmiLine {
    /// The longest line that either side accepts.
    pub const MAX_LEN: usize = 4096;

    /// Parses a line without its newline. The error never quotes it: it may hold the secret.
    pub fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        let line = Self(str::from_utf8(bytes).map_err(|_| "a PMI line is not text")?.to_owned());
        if line.command().is_empty() { Err("a PMI line has no command") } else { Ok(line) }
    }

    /// Removes the first line from `received`, if it is all there.
    pub fn take(received: &mut Vec<u8>) -> Result<Option<Self>, &'static str> {
        match received.iter().take(Self::MAX_LEN).position(|&byte| byte == b'\n') {
            Some(end) => Self::parse(&received.drain(..=end).as_slice()[..end]).map(Some),
            None if received.len() < Self::MAX_LEN => Ok(None),
            None => Err("a PMI line is longer than 4096 bytes"),
        }
    }

    /// The value of `cmd`.
    pub fn command(&self) -> &str {
        self.get("cmd").unwrap_or_default()
    }

    /// The value of `key`, up to the next space.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    /// The value of `key`, if it is a number.
    pub fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.parse().ok()
    }

    /// The value of `msg`, which runs to the end of the line.
    pub fn message(&self) -> &str {
        self.0.split_once(" msg=").map_or("", |(_, message)| message)
    }

    /// Whether `rc` is zero or absent.
    pub fn succeeded(&self) -> bool {
        self.get("rc").is_none_or(|rc| rc == "0")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_taken_whole_and_in_order() {
        let mut received = b"cmd=a  rc=0 keys=no key=x=y\ncmd=b rc=-1 msg=two words\ncmd=".to_vec();
        let first = PmiLine::take(&mut received).unwrap().unwrap();
        assert_eq!(
            (first.command(), first.get("key"), first.succeeded()),
            ("a", Some("x=y"), true)
        );
        let second = PmiLine::take(&mut received).unwrap().unwrap();
        assert_eq!((second.message(), second.succeeded()), ("two words", false));
        assert!(PmiLine::take(&mut received).unwrap().is_none());
        assert_eq!(received, b"cmd=");
    }

    #[test]
    fn malformed_lines_are_refused() {
        for bytes in [&b"\n"[..], b"hello\n", b"cmd=\xff\n", &[b'x'; PmiLine::MAX_LEN]] {
            assert!(PmiLine::take(&mut bytes.to_vec()).is_err());
        }
    }
}
