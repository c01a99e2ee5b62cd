//! Reads Open MPI's MCA settings, and says what each is in Weft.

use std::{collections::BTreeMap, path::Path};
use weft_conf::{Kind, Origin, Param, Value, fold};

/// Open MPI's settings: per name, its line and its value.
pub(super) type Mca = BTreeMap<String, (usize, String)>;
/// The keys that one setting becomes, or why it becomes none.
pub(super) type Converted = Result<Vec<(String, Value)>, String>;

/// Reads `name = value` lines, and the `--mca name value` lines of a tuning file. The last wins.
pub(super) fn parse(path: &Path, text: &str) -> weft_conf::Result<Mca> {
    let mut mca = Mca::new();
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.split('#').next().unwrap_or_default().trim();
        if line.is_empty() || line.starts_with("//") {
            continue;
        }
        let pair = match line.split_once(char::is_whitespace) {
            Some(("--mca" | "-mca", rest)) => rest.trim().split_once(char::is_whitespace),
            _ => line.split_once('='),
        };
        let Some((name, value)) = pair else {
            return Err(Origin::Line(path.into(), number).error("expected `name = value`"));
        };
        // `vader` is the old name of `sm`.
        let name = fold(name).replace("btl_vader_", "btl_sm_");
        mca.insert(name, (number, value.trim().trim_matches(['"', '\'']).to_owned()));
    }
    Ok(mca)
}

pub(super) fn convert(name: &str, value: &str, mca: &Mca) -> Converted {
    let other = |name: &str| mca.get(name).map(|(_, value)| value.as_str());
    let one = |key: &str, kind, text: &str| Ok(vec![typed(key, kind, text)?]);
    let single_copy = |on: bool| Ok(vec![("transport.shm.single_copy".into(), Value::Bool(on))]);
    let native = match other("pml").map(fold).as_deref() {
        Some("ucx" | "yalla") => true,
        Some("cm") => other("mtl").is_some_and(|mtl| ["mx", "mxm"].contains(&&*fold(mtl))),
        _ => false,
    };
    match name {
        "pml" | "mtl" if native => Ok(vec![
            typed("transports", Kind::List, "mx")?,
            typed("pml.matching", Kind::Text, "native")?,
        ]),
        "pml" if fold(value) == "ob1" => one("pml.matching", Kind::Text, "pml"),
        "btl" if native => Err("the chosen pml uses no btl".into()),
        "btl" => transports(value),
        "btl_tcp_if_include" => one("transport.tcp.interfaces", Kind::List, value),
        "btl_tcp_if_exclude" if other("btl_tcp_if_include").is_some() => {
            Err("btl_tcp_if_include is set too, and was taken".into())
        }
        "btl_tcp_if_exclude" => excluded_interfaces(value),
        "btl_tcp_sndbuf" | "btl_tcp_rcvbuf" => {
            // Weft has one size for both, so the larger serves.
            let both = ["btl_tcp_sndbuf", "btl_tcp_rcvbuf"].into_iter().filter_map(other);
            let larger = both.max_by_key(|text| weft_conf::parse_size(text).unwrap_or(u64::MAX));
            one("transport.tcp.socket_buffer", Kind::Size, larger.unwrap_or(value))
        }
        "btl_tcp_port_min_v4" => one("transport.tcp.first_port", Kind::Integer, value),
        "btl_tcp_port_range_v4" => {
            let port = |text: &str| text.parse::<u16>().map_err(|_| format!("{text:?} is no port"));
            let first = port(other("btl_tcp_port_min_v4").unwrap_or("1024"))?;
            let last = first.saturating_add(port(value)?.saturating_sub(1));
            let ends = [("transport.tcp.first_port", first), ("transport.tcp.last_port", last)];
            Ok(ends.map(|(key, port)| (key.to_owned(), Value::Integer(port.into()))).into())
        }
        "btl_tcp_eager_limit" => one("transport.tcp.eager_limit", Kind::Size, value),
        "btl_sm_eager_limit" => one("transport.shm.eager_limit", Kind::Size, value),
        "btl_openib_eager_limit" => one("transport.verbs.eager_limit", Kind::Size, value),
        "btl_sm_single_copy_mechanism" => {
            single_copy(!["none", "emulated"].contains(&&*fold(value)))
        }
        "smsc" => single_copy(fold(value).contains("cma") != value.starts_with('^')),
        "btl_openib_if_include" => one("transport.verbs.devices", Kind::List, value),
        "btl_openib_gid_index" => one("transport.verbs.gid_index", Kind::Integer, value),
        "btl_openib_ib_service_level" => one("transport.verbs.service_level", Kind::Integer, value),
        _ if name.ends_with("_exclusivity") => {
            Err("Weft's scale differs; set the transport's priority".into())
        }
        _ => Err("Weft has no such setting".into()),
    }
}

fn typed(key: &str, kind: Kind, text: &str) -> Result<(String, Value), String> {
    Ok((key.to_owned(), Param::new(key, kind, "").check(text)?))
}

/// In Open MPI, one leading `^` negates the whole list.
fn transports(list: &str) -> Converted {
    let mark = if list.starts_with('^') { "^" } else { "" };
    let mut names = Vec::new();
    for component in list.trim_start_matches('^').split(',').map(fold) {
        let name = match component.as_str() {
            "sm" | "vader" | "smcuda" => "shm",
            "tcp" => "tcp",
            "openib" => "verbs",
            // Weft always reaches itself, and never uses what it does not have.
            "self" | "" => continue,
            _ if mark == "^" => continue,
            other => return Err(format!("Weft has no transport like {other:?}")),
        };
        let name = format!("{mark}{name}");
        if !names.contains(&name) {
            names.push(name);
        }
    }
    if names.is_empty() {
        return Err("it names no transport that Weft has".into());
    }
    Ok(vec![("transports".into(), Value::List(names))])
}

fn excluded_interfaces(list: &str) -> Converted {
    // Open MPI must be told to avoid loopback. Weft uses it only between the ranks of one host.
    let matters = |item: &&str| !["", "lo"].contains(item) && !item.starts_with("127.");
    let items = list.split(',').map(str::trim).filter(matters).map(|item| format!("^{item}"));
    Ok(vec![typed("transport.tcp.interfaces", Kind::List, &items.collect::<Vec<_>>().join(","))?])
}
