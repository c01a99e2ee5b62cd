//! Says what each of Open MPI's settings is in Weft.

use super::mca::{Components, Mca, boolean, items, number};
use std::fmt;
use weft_conf::{Kind, Param, Value, fold, launcher};

pub(super) const INTERFACES: &str = "transport.tcp.interfaces";

/// The keys that one setting becomes, or why it cannot be converted. It becomes none if Weft does
/// as it says anyway.
pub(super) type Converted = Result<Vec<(String, Value)>, Unconverted>;

/// Why a setting becomes no key.
#[derive(Debug)]
pub(super) enum Unconverted {
    /// A job may go on without it.
    Idle(&'static str),
    /// Its value is malformed, or a job without it would not run as was asked.
    Refused(String),
}

impl<Text: Into<String>> From<Text> for Unconverted {
    fn from(why: Text) -> Self {
        Self::Refused(why.into())
    }
}

impl fmt::Display for Unconverted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Idle(why) => why,
            Self::Refused(why) => why,
        })
    }
}

pub(super) fn convert(name: &str, value: &str, mca: &Mca) -> Converted {
    let one = |key: &str, kind, text: &str| Ok(vec![typed(key, kind, text)?]);
    let numeric = |key: &str, kind| one(key, kind, &number(value)?.to_string());
    let flag = |key: &str, on: bool| Ok(vec![(key.to_owned(), Value::Bool(on))]);
    let idle = |why| Err(Unconverted::Idle(why));
    match name {
        _ if name.starts_with("-x ") => Err("set this variable in the job's environment".into()),
        // An empty value asks for the default.
        _ if value.is_empty() => Ok(Vec::new()),
        "pml" if is_native(mca) => Ok(vec![
            typed("transports", Kind::List, "mx")?,
            typed("pml.matching", Kind::Text, "native")?,
        ]),
        // The `mtl` line says it all.
        "pml" if is_over_libfabric(mca) => Ok(Vec::new()),
        "mtl" if is_over_libfabric(mca) => one("transports", Kind::List, "shm,ofi"),
        "btl" if is_over_libfabric(mca) => idle("the chosen mtl uses no btl"),
        "opal_common_ofi_provider_include"
            if get(mca, "mtl_ofi_provider_include").is_some_and(|it| it != value) =>
        {
            idle("mtl_ofi_provider_include is set too, and was taken")
        }
        "mtl_ofi_provider_include" | "opal_common_ofi_provider_include" => {
            match Vec::from_iter(items(value))[..] {
                [provider] => one("transport.ofi.provider", Kind::Text, provider),
                _ => Err("name one of them in transport.ofi.provider".into()),
            }
        }
        "pml" if Components::parse(value)?.allows("ob1") => one("pml.matching", Kind::Text, "pml"),
        "pml" => Err("of these, Weft has UCX as the transport mx, and libfabric as ofi".into()),
        "btl" if is_native(mca) => idle("the chosen pml uses no btl"),
        "btl" => transports(&Components::parse(value)?),
        "mtl" if is_native(mca) || Components::parse(value)?.excludes => Ok(Vec::new()),
        "mtl" if !components(mca, "pml").allows("cm") => Ok(Vec::new()),
        "mtl" => Err("Weft has no such transport; verbs, mx or ofi may drive the same card".into()),
        "osc" | "coll" | "oob" if Components::parse(value)?.excludes => Ok(Vec::new()),
        "btl_tcp_if_exclude" if get(mca, "btl_tcp_if_include").is_some() => {
            idle("btl_tcp_if_include is set too, and was taken")
        }
        "btl_tcp_disable_family" if disabled_family(value).is_none() => {
            Err("Open MPI takes 4 or 6".into())
        }
        "btl_tcp_if_include" | "btl_tcp_if_exclude" | "btl_tcp_disable_family" => interfaces(mca),
        "btl_tcp_sndbuf" | "btl_tcp_rcvbuf" => {
            // Weft has one size for both, so the larger serves.
            let both =
                ["btl_tcp_sndbuf", "btl_tcp_rcvbuf"].map(|name| number(get(mca, name)?).ok());
            let larger = both.into_iter().flatten().fold(number(value)?, u64::max);
            one("transport.tcp.socket_buffer", Kind::Size, &larger.to_string())
        }
        "btl_tcp_port_min_v4" | "btl_tcp_port_range_v4" => ports(mca, "v4"),
        "btl_tcp_port_min_v6" | "btl_tcp_port_range_v6" => {
            match (ports(mca, "v4")?, ports(mca, "v6")?) {
                (v4, v6) if v4.is_empty() => Ok(v6),
                (v4, v6) if v4 == v6 => Ok(Vec::new()),
                _ => idle("Weft has one range of ports, and IPv4's was taken"),
            }
        }
        "btl_tcp_progress_thread" if boolean(value)? => flag("pml.progress_thread", true),
        // That is Open MPI's default, and says nothing against progress on every transport.
        "btl_tcp_progress_thread" => Ok(Vec::new()),
        "mpi_yield_when_idle" if boolean(value)? => one("pml.spin", Kind::Duration, "0"),
        "mpi_yield_when_idle" => idle("Weft yields after pml.spin: set that"),
        "btl_tcp_eager_limit" => numeric("transport.tcp.eager_limit", Kind::Size),
        "btl_sm_eager_limit" => numeric("transport.shm.eager_limit", Kind::Size),
        "btl_openib_eager_limit" => numeric("transport.verbs.eager_limit", Kind::Size),
        "btl_sm_single_copy_mechanism" => match fold(value).as_str() {
            "cma" | "xpmem" | "knem" => flag("transport.shm.single_copy", true),
            "none" | "emulated" => flag("transport.shm.single_copy", false),
            _ => Err("write it as cma, xpmem, knem, emulated or none".into()),
        },
        "smsc" => {
            // Weft's single copy is CMA, which stands in for the others unless it is excluded.
            let smsc = Components::parse(value)?;
            flag(
                "transport.shm.single_copy",
                smsc.allows("cma") || smsc.is_only(&["xpmem", "knem"]),
            )
        }
        "btl_openib_if_include" => {
            one("transport.verbs.devices", Kind::List, &Vec::from_iter(items(value)).join(","))
        }
        "btl_openib_gid_index" => numeric("transport.verbs.gid_index", Kind::Integer),
        "btl_openib_ib_service_level" => numeric("transport.verbs.service_level", Kind::Integer),
        "hwloc_base_binding_policy" | "hwloc_default_binding_policy" => {
            one(launcher::BIND, Kind::Text, value)
        }
        "rmaps_base_mapping_policy" | "rmaps_default_mapping_policy" => {
            one(launcher::MAP, Kind::Text, value)
        }
        "rmaps_base_oversubscribe" if boolean(value)? => Ok(Vec::new()),
        _ => Err(advice(name)),
    }
}

/// What to do about a setting that has no counterpart.
fn advice(name: &str) -> Unconverted {
    match name {
        "btl_openib_if_exclude" => "name the others in transport.verbs.devices".into(),
        "btl_openib_pkey" => "give the key's index as transport.verbs.partition_index".into(),
        "btl_openib_mtu" => "give the size in bytes as transport.verbs.mtu".into(),
        "mca_base_env_list" => "set these variables in the job's environment".into(),
        _ if name.ends_with("_exclusivity") => {
            Unconverted::Idle("Weft's scale differs; set the transport's priority")
        }
        _ if name.starts_with("ompi_mca_") || name.starts_with("export ") => {
            "this is a variable; in a file, write its name without OMPI_MCA_".into()
        }
        _ => Unconverted::Idle("Weft has no such setting"),
    }
}

/// Where jobs may behave otherwise under the converted setting than they did under Open MPI.
pub(super) fn caveat(name: &str, value: &str, mca: &Mca) -> Option<&'static str> {
    let is_list = name == "btl" || name.ends_with("_if_include") || name.ends_with("_if_exclude");
    if is_list && value.split(',').any(|item| items(item).count() > 1) {
        Some("Open MPI splits at commas alone, and so did not use all of these")
    } else if name == "btl"
        && value.starts_with('^')
        && !components(mca, name).allows("openib")
        && components(mca, "pml").allows("ucx")
    {
        Some("if Open MPI drove the RDMA cards through UCX, take \"^verbs\" out")
    } else {
        None
    }
}

fn get<'a>(mca: &'a Mca, name: &str) -> Option<&'a str> {
    mca.get(name).map(|(_, value)| value.as_str()).filter(|value| !value.is_empty())
}

/// A malformed list allows all here, and is reported on its own line.
fn components(mca: &Mca, framework: &str) -> Components {
    get(mca, framework).and_then(|list| Components::parse(list).ok()).unwrap_or_default()
}

/// Whether the file leaves matching to UCX or to one of its forerunners.
fn is_native(mca: &Mca) -> bool {
    let pml = components(mca, "pml");
    pml.is_only(&["ucx", "yalla"])
        || (pml.is_only(&["cm"]) && components(mca, "mtl").is_only(&["mx", "mxm"]))
}

/// Whether the file chooses libfabric. Weft matches by itself there, so that shm serves each host.
fn is_over_libfabric(mca: &Mca) -> bool {
    components(mca, "mtl").is_only(&["ofi"])
        && components(mca, "pml").allows("cm")
        && !is_native(mca)
}

fn typed(key: &str, kind: Kind, text: &str) -> Result<(String, Value), String> {
    Ok((key.to_owned(), Param::new(key, kind, "").check(text)?))
}

fn transports(btl: &Components) -> Converted {
    let mut names = Vec::new();
    for component in &btl.names {
        let name = match component.as_str() {
            "sm" | "vader" => "shm",
            "smcuda" if !btl.excludes => "shm",
            "tcp" => "tcp",
            "openib" => "verbs",
            "ofi" if !btl.excludes => "ofi",
            // Weft always reaches itself, and never uses what it does not have.
            "self" => continue,
            _ if btl.excludes => continue,
            other => return Err(format!("Weft has no transport like {other:?}").into()),
        };
        let name = format!("{}{name}", if btl.excludes { "^" } else { "" });
        if !names.contains(&name) {
            names.push(name);
        }
    }
    match names[..] {
        [] if btl.excludes => Ok(Vec::new()),
        [] => Err("it names no transport that Weft has".into()),
        _ => Ok(vec![("transports".into(), Value::List(names))]),
    }
}

/// Weft's one list holds what three of Open MPI's settings say.
fn interfaces(mca: &Mca) -> Converted {
    let mut list: Vec<String> = match get(mca, "btl_tcp_if_include") {
        Some(included) => items(included).map(String::from).collect(),
        None => items(get(mca, "btl_tcp_if_exclude").unwrap_or("")).filter_map(exclusion).collect(),
    };
    list.extend(get(mca, "btl_tcp_disable_family").and_then(disabled_family).map(String::from));
    Ok(vec![typed(INTERFACES, Kind::List, &list.join(","))?])
}

fn exclusion(item: &str) -> Option<String> {
    // Open MPI must be told to avoid loopback. Weft uses it only between the ranks of one host.
    if item.eq_ignore_ascii_case("lo") || item.starts_with("127.") {
        return None;
    }
    // Open MPI excludes every name that begins so, which sites use as in `docker` or `veth`.
    let is_stem = !item.contains(':') && item.ends_with(|c: char| c.is_alphabetic() || c == '-');
    Some(format!("^{item}{}", if is_stem { "*" } else { "" }))
}

fn disabled_family(family: &str) -> Option<&'static str> {
    match family {
        "4" => Some("^0.0.0.0/0"),
        "6" => Some("^::/0"),
        _ => None,
    }
}

fn ports(mca: &Mca, family: &str) -> Converted {
    let [first, count] =
        ["min", "range"].map(|it| get(mca, &format!("btl_tcp_port_{it}_{family}")));
    if first.or(count).is_none() {
        return Ok(Vec::new());
    }
    let first = first.map_or(Ok(1024), number)?;
    let mut ends = vec![typed("transport.tcp.first_port", Kind::Integer, &first.to_string())?];
    if let Some(count) = count {
        let last = first.saturating_add(number(count)?.saturating_sub(1)).min(u16::MAX.into());
        ends.push(typed("transport.tcp.last_port", Kind::Integer, &last.to_string())?);
    }
    Ok(ends)
}
