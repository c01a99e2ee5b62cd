//! Entry points for the fuzz targets.

use crate::{Kind, Layers, Param, Sources, Value, file, logging::Filter};

const KINDS: [(&str, Kind); 8] = [
    ("pml.inspect", Kind::Bool),
    ("transport.tcp.priority", Kind::Integer),
    ("pml.unexpected_limit", Kind::Size),
    ("pml.spin", Kind::Duration),
    ("transport.tcp.name", Kind::Text),
    ("pml.matching", Kind::Choice(&["pml", "native"])),
    ("transports", Kind::List),
    ("plugin_path", Kind::Paths),
];

fn params() -> [Param; 8] {
    KINDS.map(|(key, kind)| Param::new(key, kind, ""))
}

fn resolve(layers: &Layers) {
    let params = params();
    let _ = layers.check_names(&params.each_ref(), &["shm", "tcp"]);
    for param in params {
        if let Some(value) = layers.resolve(param.clone()).ok().and_then(|setting| setting.value) {
            assert_reads_back(&param, &value);
        }
    }
}

fn assert_reads_back(param: &Param, value: &Value) {
    let text = format!("key = {value}");
    let read = file::parse("fuzz.toml".as_ref(), &text, "node01").unwrap();
    assert_eq!(param.parse(&read[0].written).as_ref(), Ok(value));
}

/// A configuration file.
pub fn file(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    if let Ok(assignments) = file::parse("fuzz.toml".as_ref(), &text, "node01.example.org") {
        let mut layers = Layers::default();
        layers.assignments = assignments;
        resolve(&layers);
    }
}

/// The text of a `--set`.
pub fn setting(data: &[u8]) {
    if let Ok(layers) = Sources::new().set(String::from_utf8_lossy(data)).read() {
        resolve(&layers);
    }
}

/// The text of a variable, as every kind of value, as a log filter and as a pattern of hosts.
pub fn value(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    for param in params() {
        if let Ok(value) = param.check(&text) {
            assert_reads_back(&param, &value);
        }
    }
    let _ = (Filter::parse(&text), crate::hosts::matches(&text, "node01.example.org"));
}
