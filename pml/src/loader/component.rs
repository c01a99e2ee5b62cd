//! Checks a plugin's descriptor against this host's ABI, and reads what it declares.

use abi_stable::{
    abi_stability::abi_checking::{AbiInstabilityErrors, check_layout_compatibility},
    type_layout::{TLFieldOrFunction, TypeLayout},
};
use std::sync::Arc;
use weft_abi::raw::{self, text};
use weft_conf::{Kind, Layers, Origin, Param, Setting};

const MAX_PARAMS: usize = 256;
/// The keys that the host declares for every transport.
const HOST_KEYS: [&str; 3] = ["priority", "eager_limit", "zero_copy_min"];

/// A loaded plugin, with its parameters' values.
pub struct Component {
    /// Its checked descriptor.
    pub descriptor: &'static raw::Descriptor,
    /// Its own version.
    pub version: String,
    /// The parameters that it declares, in its order.
    pub declared: Vec<Setting>,
    /// Overrides its modules' priority, if set.
    pub priority: Setting,
    /// Overrides their eager limit, if set.
    pub eager_limit: Setting,
    /// Overrides their zero-copy threshold, if set.
    pub zero_copy_min: Setting,
    /// The user has asked for it, or is looking at it.
    pub(crate) is_named: bool,
    pub(crate) wrapped: Vec<Wrapped>,
}

/// A transport that one of a plugin's parameters names.
#[derive(Clone)]
pub(crate) struct Wrapped {
    /// The parameter's place among those declared.
    pub(crate) param: usize,
    pub(crate) name: String,
    /// Or why it cannot be loaded.
    pub(crate) component: Result<Arc<Component>, String>,
}

impl Component {
    /// Every parameter of its section.
    pub fn parameters(&self) -> impl Iterator<Item = &Setting> {
        [&self.priority, &self.eager_limit, &self.zero_copy_min].into_iter().chain(&self.declared)
    }

    /// As `parameters`, with those of the transports that it wraps.
    pub(super) fn parameters_with_wrapped(&self) -> Vec<&Setting> {
        let wrapped = self.wrapped.iter().flat_map(|it| &it.component);
        self.parameters().chain(wrapped.flat_map(|it| it.parameters_with_wrapped())).collect()
    }

    /// The places and the values of the parameters that name a transport.
    pub(super) fn transport_parameters(&self) -> impl Iterator<Item = (usize, &Setting)> {
        // SAFETY: `declare` has read as many parameters as are declared.
        let kind = |index| unsafe { (*self.descriptor.v1_0.params.add(index)).kind };
        self.declared
            .iter()
            .enumerate()
            .filter(move |&(index, _)| kind(index) == raw::PARAM_TRANSPORT)
    }

    /// The parameters that it declares and that the user has set.
    pub fn set_by_user(&self) -> impl Iterator<Item = &Setting> {
        self.declared.iter().filter(|setting| setting.origin != Origin::Default)
    }

    /// The same plugin, as if nothing were configured.
    pub fn with_defaults(&self) -> weft_conf::Result<Self> {
        let default = |setting: &Setting| Layers::default().resolve(setting.param.clone());
        Ok(Self {
            descriptor: self.descriptor,
            version: self.version.clone(),
            declared: self.declared.iter().map(default).collect::<Result<_, _>>()?,
            priority: default(&self.priority)?,
            eager_limit: default(&self.eager_limit)?,
            zero_copy_min: default(&self.zero_copy_min)?,
            is_named: self.is_named,
            wrapped: self.wrapped.clone(),
        })
    }
}

/// A descriptor that has passed its checks.
pub(super) struct Declared {
    descriptor: &'static raw::Descriptor,
    version: String,
    params: Vec<Param>,
    /// The place of a switch among the parameters, and the descriptor to use while that is on.
    variant: Option<(usize, &'static raw::Descriptor)>,
}

impl Declared {
    pub(super) fn configure(self, name: &str, layers: &Layers) -> weft_conf::Result<Component> {
        let [priority, eager_limit, zero_copy_min] =
            HOST_KEYS.map(|key| format!("transport.{name}.{key}"));
        let priority = Param::new(
            priority,
            Kind::Integer,
            "Of the transports that reach a peer, the highest wins.",
        );
        let eager_limit = Param::new(
            eager_limit,
            Kind::Size,
            "The largest message that is sent before it is matched.",
        );
        let zero_copy_min = Param::new(
            zero_copy_min,
            Kind::Size,
            "The smallest message that is read straight from the sender's memory.",
        );
        let declared = self.params.into_iter().map(|param| layers.resolve(param));
        let declared: Vec<_> = declared.collect::<Result<_, _>>()?;
        let variant = self.variant.filter(|&(switch, _)| declared[switch].number() == Some(1));
        Ok(Component {
            descriptor: variant.map_or(self.descriptor, |(_, variant)| variant),
            version: self.version,
            declared,
            priority: layers.resolve(priority.range(i32::MIN.into()..=i32::MAX.into()))?,
            eager_limit: layers.resolve(eager_limit)?,
            zero_copy_min: layers.resolve(zero_copy_min)?,
            is_named: true,
            wrapped: Vec::new(),
        })
    }
}

/// Checks the descriptor of the transport `name`, reading no further than it has proved to reach.
///
/// # Safety
/// `descriptor` must be null, or point at a preamble that is truthful and lives for ever.
pub(super) unsafe fn declare(
    descriptor: *const raw::Descriptor,
    name: &str,
) -> Result<Declared, String> {
    // SAFETY: the caller vouches for the preamble.
    let preamble = unsafe { descriptor.cast::<raw::Preamble>().as_ref() };
    check_version(preamble.ok_or("not a Weft plugin: its descriptor is null")?)?;
    // SAFETY: the preamble is truthful, and says that a descriptor of this major version is there.
    let descriptor = unsafe { extend(descriptor) };
    check_layout(&descriptor.preamble)?;
    let table = &descriptor.v1_0;
    check_functions(table)?;
    if table.param_count > MAX_PARAMS {
        return Err(format!(
            "it declares {} parameters; the limit is {MAX_PARAMS}",
            table.param_count
        ));
    }
    let mut params: Vec<Param> = Vec::new();
    for index in 0..table.param_count {
        // SAFETY: the table has that many parameters, unless the pointer is null.
        let raw = unsafe { table.params.as_ref().map(|_| &*table.params.add(index)) };
        let param = read_param(raw.ok_or("its parameter table is null")?, name)?;
        if params.iter().any(|earlier| earlier.key == param.key) {
            return Err(format!("it declares {:?} twice", param.key));
        }
        params.push(param);
    }
    let variant = declare_variant(descriptor, &params, name)?;
    // SAFETY: the version is a static string.
    Ok(Declared { descriptor, version: unsafe { text(table.version) }, params, variant })
}

fn declare_variant(
    descriptor: &raw::Descriptor,
    params: &[Param],
    name: &str,
) -> Result<Option<(usize, &'static raw::Descriptor)>, String> {
    let raw::ComponentV1_1 { variant_switch, variant, .. } = descriptor.v1_1;
    if variant.is_null() {
        return Ok(None);
    }
    // SAFETY: the switch is null or a static string, and the variant is a descriptor.
    let (switch, variant) = unsafe { (text(variant_switch), declare(variant.cast(), name)) };
    let variant = variant.map_err(|why| format!("its variant: {why}"))?;
    let form = |param: &Param| (param.key.clone(), param.kind);
    if !variant.params.iter().map(form).eq(params.iter().map(form)) {
        return Err("its variant has other parameters".to_owned());
    }
    let wanted = (format!("transport.{name}.{switch}"), Kind::Bool);
    let place = params.iter().position(|param| form(param) == wanted);
    let place = place.ok_or_else(|| format!("its variant's switch {switch:?} is no PARAM_BOOL"))?;
    Ok(Some((place, variant.descriptor)))
}

/// The descriptor itself or, for an older plugin, a lasting copy with empty tables appended.
///
/// # Safety
/// `descriptor` must live for ever, and be as long as its preamble says: at least that of ABI 1.0.
unsafe fn extend(descriptor: *const raw::Descriptor) -> &'static raw::Descriptor {
    // SAFETY: the caller vouches for the parts that are read, none of which needs dropping.
    unsafe {
        let preamble = (&raw const (*descriptor).preamble).read();
        if preamble.abi_minor >= 1 && preamble.size as usize >= size_of::<raw::Descriptor>() {
            return &*descriptor;
        }
        let v1_0 = (&raw const (*descriptor).v1_0).read();
        Box::leak(Box::new(raw::Descriptor { preamble, v1_0, v1_1: Default::default() }))
    }
}

fn check_version(preamble: &raw::Preamble) -> Result<(), String> {
    let &raw::Preamble { magic, abi_major, abi_minor, size, .. } = preamble;
    let least = std::mem::offset_of!(raw::Descriptor, v1_1);
    if magic != raw::MAGIC {
        Err(format!("not a Weft plugin: its magic number is {magic:#x}, not {:#x}", raw::MAGIC))
    } else if abi_major != raw::ABI_MAJOR {
        let ours = raw::ABI_MAJOR;
        Err(format!(
            "it was built for ABI {abi_major}.{abi_minor}, and this Weft loads ABI {ours}.x"
        ))
    } else if (size as usize) < least {
        Err(format!("its descriptor has {size} bytes, and that of ABI {abi_major}.0 has {least}"))
    } else {
        Ok(())
    }
}

/// Compares the structs of every minor version that both sides have. C plugins carry no layouts.
fn check_layout(preamble: &raw::Preamble) -> Result<(), String> {
    let Some(their_layout) = preamble.layout else { return Ok(()) };
    for minor in 0..=preamble.abi_minor {
        // SAFETY: `layout` gives null or a static `TypeLayout`.
        let Some(ours) = (unsafe { raw::layout(minor).cast::<TypeLayout>().as_ref() }) else {
            break;
        };
        // SAFETY: so does the plugin's, by the contract.
        let theirs = unsafe { their_layout(minor).cast::<TypeLayout>().as_ref() };
        let version = format!("ABI {}.{minor}", raw::ABI_MAJOR);
        let theirs = theirs.ok_or_else(|| format!("it has no layout for {version}"))?;
        if !std::ptr::eq(ours, theirs) {
            check_layout_compatibility(ours, theirs).map_err(|differences| {
                format!(
                    "its structs differ from those of {version}: {}",
                    innermost_difference(&differences)
                )
            })?;
        }
    }
    Ok(())
}

/// One line out of `abi_stable`'s report, which runs to pages.
fn innermost_difference(differences: &AbiInstabilityErrors) -> String {
    let faulty = differences.errors.iter().filter(|error| !error.errs.is_empty());
    let deepest = faulty.max_by_key(|error| error.stack_trace.len());
    let Some(deepest) = deepest else { return differences.to_string() };
    let fields = deepest.stack_trace.iter().map(|step| match step.expected {
        TLFieldOrFunction::Field(field) => field.name(),
        TLFieldOrFunction::Function(_) => "fn",
    });
    let place: Vec<_> = ["descriptor"].into_iter().chain(fields).collect();
    let report = deepest.to_string();
    let words: Vec<_> =
        report.split("Error:").nth(1).unwrap_or(&report).split_whitespace().collect();
    format!("in {}, {}", place.join("."), words.join(" "))
}

fn check_functions(table: &raw::ComponentV1_0) -> Result<(), String> {
    let ops = &table.ops;
    let required = [
        ("open", table.open.is_some()),
        ("describe", ops.describe.is_some()),
        ("reach", ops.reach.is_some()),
        ("connect", ops.connect.is_some()),
        ("disconnect", ops.disconnect.is_some()),
        ("reserve", ops.reserve.is_some()),
        ("commit", ops.commit.is_some()),
        ("progress", ops.progress.is_some()),
        ("arm", ops.arm.is_some()),
        ("close", ops.close.is_some()),
    ];
    let missing: Vec<_> = required.iter().filter(|(_, there)| !there).map(|it| it.0).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(format!("it lacks required functions: {}", missing.join(", ")))
}

fn read_param(raw: &raw::Param, transport: &str) -> Result<Param, String> {
    let [name, default, help] = raw.texts();
    let well_formed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    if name.is_empty() || !name.chars().all(well_formed) {
        return Err(format!("its parameter {name:?} is not named in lower case with underscores"));
    }
    if HOST_KEYS.contains(&name.as_str()) {
        return Err(format!("it declares {name:?}, which the host declares for every transport"));
    }
    let kind = match raw.kind {
        raw::PARAM_BOOL => Kind::Bool,
        raw::PARAM_INTEGER => Kind::Integer,
        raw::PARAM_SIZE => Kind::Size,
        raw::PARAM_DURATION => Kind::Duration,
        raw::PARAM_TEXT | raw::PARAM_TRANSPORT => Kind::Text,
        raw::PARAM_LIST => Kind::List,
        raw::PARAM_PATH => Kind::Path,
        other => return Err(format!("its parameter {name:?} is of the unknown kind {other}")),
    };
    let param =
        Param::new(format!("transport.{transport}.{name}"), kind, help).range(raw.min..=raw.max);
    param.check(&default).map_err(|why| format!("it declares a bad default: {why}"))?;
    Ok(param.default(default))
}

#[cfg(test)]
mod tests {
    use super::*;
    use abi_stable::StableAbi;

    macro_rules! table_with {
        ($module:ident, $width:ty) => {
            mod $module {
                #[repr(C)]
                #[derive(abi_stable::StableAbi)]
                pub(super) struct Table {
                    limit: $width,
                }
            }
        };
    }
    table_with!(signed, i32);
    table_with!(unsigned, u32);

    #[test]
    fn a_difference_of_layout_is_one_line_that_names_the_field_and_both_types() {
        let differences =
            check_layout_compatibility(signed::Table::LAYOUT, unsigned::Table::LAYOUT);
        assert_eq!(
            innermost_difference(&differences.unwrap_err()),
            "in descriptor.limit, mismatched type Expected: i32 Found: u32"
        );
    }

    #[test]
    fn a_plugin_of_the_right_version_and_size_is_refused_for_its_layout() {
        extern "C" fn other_layout(_minor: u16) -> *const raw::Opaque {
            std::ptr::from_ref(raw::HostV1_0::LAYOUT).cast()
        }
        let preamble = raw::Preamble {
            magic: raw::MAGIC,
            abi_major: raw::ABI_MAJOR,
            abi_minor: raw::ABI_MINOR,
            size: size_of::<raw::Descriptor>() as u32,
            layout: Some(other_layout),
        };
        // SAFETY: every field is an integer, a pointer or an optional function.
        let descriptor = raw::Descriptor { preamble, ..unsafe { std::mem::zeroed() } };
        // SAFETY: the descriptor outlives the call, which fails and so keeps nothing.
        let why = unsafe { declare(&descriptor, "other") }.err().unwrap();
        assert!(why.starts_with("its structs differ from those of ABI 1.0"), "{why}");
    }
}
