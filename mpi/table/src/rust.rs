//! Generates the library's constants and entry points.

use crate::{
    Abi, Constant, HANDLES,
    function::{Function, Parameter, functions},
    is_handle,
};

/// The constants of `abi` as Rust items, named without `MPI_`, and the lists `CLASSES` and `DATATYPES`.
pub fn constants(abi: Abi) -> String {
    let all: Vec<_> = crate::constants(abi).into_iter().filter(Constant::is_number).collect();
    let short = |constant: &Constant| match constant.name.split_once('_').unwrap_or_default().1 {
        name if name.starts_with('2') => format!("TWO_{}", &name[1..]),
        name => name.into(),
    };
    let mut code = String::new();
    for constant in &all {
        let (kind, value) = (constant.kind, constant.value);
        let (kind, value) = match kind {
            "int" => ("i32".into(), value.into()),
            "Offset" => ("i64".into(), value.into()),
            _ if constant.object.is_some() => {
                (format!("{kind}Handle"), format!("{kind}Handle({})", object_bits(constant)))
            }
            _ if is_handle(kind) => (format!("{kind}Handle"), format!("{kind}Handle({value})")),
            _ => ("usize".into(), format!("{value}_isize as usize")),
        };
        code += &format!("pub(crate) const {}: {kind} = {value};\n", short(constant));
    }
    let others = Abi::ALL.into_iter().filter(|&other| other != abi);
    let others: String = others.map(|other| format!("c{:?},", other.soname())).collect();
    code += &format!("pub(crate) const MPI_VERSION: (i32, i32) = {:?};\n", crate::MPI_VERSION);
    code += &format!("pub(crate) const SONAME: &str = {:?};\n", abi.soname());
    code += &format!("pub(crate) const OTHER_SONAMES: &[&std::ffi::CStr] = &[{others}];\n");
    if abi == Abi::OpenMpi {
        code += &objects(&all);
    }
    let classes = all.iter().filter(|constant| !constant.text.is_empty());
    let classes: String = classes
        .map(|class| format!("({}, {:?}, {:?}),", short(class), class.name, class.text))
        .collect();
    code += &format!("pub(crate) const CLASSES: &[(i32, &str, &str)] = &[{classes}];\n");
    let datatypes = all
        .iter()
        .filter(|constant| constant.kind == "Datatype" && !constant.name.ends_with("_NULL"));
    let datatypes: String =
        datatypes.map(|datatype| format!("({}, {:?}),", short(datatype), datatype.name)).collect();
    code + &format!("pub(crate) const DATATYPES: &[(DatatypeHandle, &str)] = &[{datatypes}];\n")
}

/// A handle's number in Fortran, below a byte that is its kind's own.
fn object_bits(constant: &Constant) -> String {
    let kind = HANDLES.iter().position(|&kind| kind == constant.kind).unwrap_or(HANDLES.len());
    let number: usize = constant.value.parse().expect("a handle's number is decimal");
    format!("{:#x}", (kind + 1) << 8 | number)
}

/// Open MPI's exported objects, the list `OBJECTS` of their bits, and `object`, which gives an address or else 0.
fn objects(constants: &[Constant]) -> String {
    let mut named: Vec<_> = constants.iter().filter_map(|it| Some((it.object?, it))).collect();
    named.dedup_by_key(|(name, _)| *name);
    let (mut code, mut list, mut arms) = (String::new(), String::new(), String::new());
    for (name, constant) in named {
        let (bits, words) = (object_bits(constant), constant.object_size() / 4);
        code += &format!(
            "#[unsafe(no_mangle)]\nstatic mut {name}: chosen::Object<{words}> = chosen::Object::new({bits});\n"
        );
        list += &format!("{bits},");
        arms += &format!("{bits} => (&raw mut {name}).expose_provenance(),\n");
    }
    code += &format!("pub(super) const OBJECTS: &[u32] = &[{list}];\n");
    code + &format!(
        "#[inline]\npub(super) fn object(bits: u32) -> usize {{ match bits {{ {arms} _ => 0 }} }}\n"
    )
}

/// Every function: its body once, and for each of its names in `abi` an exported jump to that body.
/// The list `BODIES` gives the name of each body that may wait.
///
/// They may unwind, since a program's error handler may throw a C++ exception.
pub fn entry_points(abi: Abi) -> String {
    let code: String = functions().map(|function| entry_point(&function, abi)).collect();
    let may_wait =
        |it: &Function| it.is_in(abi) && it.implementation.is_some() && it.returns.is_none();
    let row = |Function { name, .. }| format!("(shared_{name} as *const (), {name:?}),");
    let bodies: String = functions().filter(may_wait).map(row).collect();
    code + &format!("pub(super) const BODIES: &[(*const (), &str)] = &[{bodies}];\n")
}

fn entry_point(function: &Function, abi: Abi) -> String {
    let name = &function.name;
    let declared: Vec<_> =
        function.parameters.iter().map(|p| format!("{}: {}", p.name, passed_type(p))).collect();
    let returns = function.returns.map_or("i32".into(), value_type);
    let by_value = function.parameters.iter().filter(|it| it.is_handle_value());
    let handles: String = by_value
        .map(|Parameter { name, significant, .. }| {
            format!("let {name} = {name}.{}(); ", if *significant { "significant" } else { "get" })
        })
        .collect();
    let signature = format!("({}) -> {returns}", declared.join(", "));
    let mut code = format!(
        "#[inline(never)]\nextern \"C-unwind\" fn shared_{name}{signature} {{ {handles}{} }}\n",
        body(function)
    );
    if function.is_in(abi) {
        let arguments = names(&function.parameters);
        for symbol in function.symbols(abi) {
            code += &format!(
                "#[unsafe(no_mangle)]\nextern \"C-unwind\" fn {symbol}{signature} {{ shared_{name}({arguments}) }}\n"
            );
        }
    }
    code
}

fn body(function: &Function) -> String {
    let (name, scope) = (&function.name, scope(function));
    let nulls: String =
        function.new_handles().map(|p| format!("leave_null({}); ", p.name)).collect();
    let Some(implementation) = function.implementation else {
        assert!(
            function.returns.is_none(),
            "{name} returns no error code, so it needs an implementation"
        );
        return format!("{nulls}unsupported::raise({name:?}, {scope})");
    };
    let expression = expand(implementation, &function.parameters);
    if let Some(returns) = function.returns {
        return if is_handle(returns) { format!("Raw::new({expression})") } else { expression };
    }
    let words: Vec<_> =
        expression.split(|c: char| !(c.is_alphanumeric() || c == '_' || c == ':')).collect();
    let used = function.parameters.iter().filter(|parameter| words.contains(&parameter.name));
    let conversions: String = used.filter_map(conversion).collect();
    let large = function.large;
    let mut body = format!("{{ let large = {large}; {conversions}{expression} }}");
    if !nulls.is_empty() {
        body = format!("(move || -> Result<()> {body})().inspect_err(|_| {{ {nulls}}})");
    }
    format!("guard({name:?}, {scope}, #[inline(always)] move || {body})")
}

/// The object whose error handler hears of the function's errors.
fn scope(function: &Function) -> String {
    if function.name.starts_with("MPI_T_") {
        return "Scope::Caller".into();
    }
    let by_value =
        |kind| function.parameters.iter().find(|p| p.base == kind && p.is_handle_value());
    if function.is_file_io() {
        return format!("Scope::File({})", by_value("File").map_or("FILE_NULL", |file| file.name));
    }
    ["Comm", "Win", "Session", "Errhandler"]
        .into_iter()
        .filter(|&kind| kind != "Errhandler" || !function.name.ends_with("_errhandler"))
        .find_map(|kind| Some(format!("Scope::{kind}({})", by_value(kind)?.name)))
        .unwrap_or("Scope::Process".into())
}

fn expand(implementation: &str, parameters: &[Parameter]) -> String {
    let mut expression = if implementation.contains('(') {
        implementation.into()
    } else {
        format!("{implementation}(..)")
    };
    for (at, parameter) in parameters.iter().enumerate() {
        for end in [',', ')'] {
            let all = format!("{}{end}", names(&parameters[..=at]));
            expression = expression.replace(&format!("..{}{end}", parameter.name), &all);
        }
    }
    expression.replace("..", &names(parameters))
}

fn names(parameters: &[Parameter]) -> String {
    parameters.iter().map(|parameter| parameter.name).collect::<Vec<_>>().join(", ")
}

fn value_type(base: &str) -> String {
    match base {
        "int" | "logical" | "ordinal" | "Fint" => "i32".into(),
        "MPIX_Stream" | "MPIX_Grequest_class" | "T_cb_safety" => "i32".into(),
        "Aint" | "Count" | "Offset" => "i64".into(),
        "double" => "f64".into(),
        "void" => "()".into(),
        _ if is_handle(base) => format!("Raw<{base}Handle>"),
        _ => "usize".into(),
    }
}

/// A Rust type with the C parameter's representation.
fn passed_type(parameter: &Parameter) -> String {
    let value = value_type(parameter.base);
    match (parameter.base, parameter.stars, parameter.brackets) {
        (_, "", "") => value,
        (_, "", "[]") if parameter.constant => format!("Array<{value}>"),
        (_, "", "[]") => format!("ArrayMut<{value}>"),
        (_, "", "[][3]") => format!("Array<[{value}; 3]>"),
        ("char", "*", "") => if parameter.constant { "Text" } else { "TextOut" }.into(),
        ("char", "*", "[]") => "Array<Text>".into(),
        ("Status", "*", "") => "StatusSlot".into(),
        (base, "*", "") if base.contains("_function") => "Callback".into(),
        (base, "*", "") if !matches!(base, "void" | "Fint" | "F08_status") => {
            format!("*mut {value}")
        }
        _ => "Address".into(),
    }
}

/// The statement that turns a parameter into what implementations take, if it is not that already.
fn conversion(parameter: &Parameter) -> Option<String> {
    let name = parameter.name;
    let value = match (passed_type(parameter).starts_with("*mut"), parameter.large_base.is_some()) {
        (true, _) if is_handle(parameter.base) => format!("Out::of_handle({name}, {name:?})?"),
        (true, true) => format!("OutCount::from(Out::new({name}, {name:?})?)"),
        (true, false) => format!("Out::new({name}, {name:?})?"),
        (false, true) if parameter.brackets.is_empty() => format!("i64::from({name})"),
        (false, true) => format!("Counts::from({name})"),
        (false, false) => return None,
    };
    Some(format!("let {name} = {value}; "))
}
