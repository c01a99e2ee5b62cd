//! Generates the Fortran libraries' entry points.

use super::{Procedure, Role, Section, open_mpi, procedures, size_of};
use crate::{
    Abi, constants,
    function::{Function, Parameter, functions},
    is_handle,
};

/// The module `c`, which declares the C library, and an exported function for each name that Fortran calls.
pub fn entry_points(abi: Abi) -> String {
    let mut code = format!("pub(crate) mod c {{ use super::*;\n{} }}\n", c_library(abi));
    for procedure in procedures(abi) {
        code += &shared(&procedure);
        if abi == Abi::Mpich && procedure.takes_sections() {
            code += &with_sections(&procedure);
        }
        for symbol in procedure.0.symbols(abi) {
            code += &exports(&procedure, &symbol, abi);
        }
    }
    code += &size_of::entry_points();
    if abi == Abi::OpenMpi {
        code += &open_mpi::module_symbols();
    }
    code
}

fn c_library(abi: Abi) -> String {
    let mut code = String::new();
    for constant in constants(abi).iter().filter(|it| it.is_number() && it.name != "MPI_2INT") {
        let (name, value) = (constant.name, constant.value);
        code += &format!("pub(crate) const {name}: i32 = {value}_i64 as i32;\n");
    }
    code += "unsafe extern \"C\" {\n";
    for function in functions().filter(|it| it.is_in(abi) && !it.name.starts_with("MPI_T_")) {
        let (parameters, returns) = c_signature(&function);
        for symbol in function.symbols(abi) {
            code += &format!("pub(crate) fn {symbol}({parameters}) -> {returns};\n");
        }
    }
    code + "}"
}

fn c_value(base: &str) -> &'static str {
    match base {
        "Aint" | "Count" | "Offset" => "i64",
        "double" => "f64",
        "void" => "()",
        "File" => "usize",
        _ if is_handle(base) => "Word",
        _ => "i32",
    }
}

fn c_signature(function: &Function) -> (String, &'static str) {
    let declared = function.parameters.iter().map(|it| {
        format!("{}: {}", it.name, if it.is_value() { c_value(it.base) } else { "Pointer" })
    });
    (declared.collect::<Vec<_>>().join(", "), c_value(function.returns.unwrap_or("int")))
}

/// The parameters' names and Rust types, and then those of the strings' lengths, which come last.
fn fortran_signature(procedure: &Procedure, descriptors: bool) -> [Vec<(String, String)>; 2] {
    let arguments = procedure.arguments().map(|(parameter, role)| {
        let kind = match role {
            Role::Buffer if descriptors => "&Descriptor",
            Role::Procedure => "Procedure",
            Role::Text | Role::Buffer | Role::Detached => "Argument<u8>",
            _ if procedure.is_wide(parameter) => "Argument<i64>",
            _ => "Argument<i32>",
        };
        (parameter.name.into(), kind.into())
    });
    let texts = procedure.arguments().filter(|(_, role)| *role == Role::Text);
    let lengths = texts.map(|(it, _)| (format!("{}_len", it.name), "usize".into()));
    [arguments.collect(), lengths.collect()]
}

fn declare(parameters: &[(String, String)]) -> String {
    parameters.iter().map(|(name, kind)| format!("{name}: {kind}, ")).collect()
}

fn pass(parameters: &[(String, String)]) -> String {
    parameters.iter().map(|(name, _)| format!("{name}, ")).collect()
}

/// The start of a function that takes the C function to call, and Fortran's arguments.
fn head(procedure: &Procedure, prefix: &str, descriptors: bool) -> String {
    let (in_c, returns) = c_signature(&procedure.0);
    let own = declare(&fortran_signature(procedure, descriptors).concat());
    let name = &procedure.0.name;
    format!(
        "unsafe fn {prefix}_{name}(call: unsafe extern \"C\" fn({in_c}) -> {returns}, {own}) -> {returns}"
    )
}

fn shared(procedure: &Procedure) -> String {
    let body = match procedure.adapter() {
        Some(path) => {
            format!("{path}(call, {})", pass(&fortran_signature(procedure, false).concat()))
        }
        None => {
            let (mut statements, mut arguments) = (String::new(), String::new());
            for parameter in &procedure.0.parameters {
                let (name, value) = (parameter.name, conversion(procedure, parameter));
                statements += &format!("let mut {name}_in_c = {value}; ");
                let access = if parameter.is_value() { "" } else { ".pointer()" };
                arguments += &format!("{name}_in_c{access}, ");
            }
            format!("{statements}call({arguments})")
        }
    };
    format!("{} {{ {body} }}\n", head(procedure, "shared", false))
}

/// C's value, or something that has a `pointer` for C and hands the results back when it is dropped.
fn conversion(procedure: &Procedure, parameter: &Parameter) -> String {
    let Parameter { name, base, constant, .. } = *parameter;
    let function = &procedure.0.name;
    let is_narrow = base == "Aint" && procedure.is_of_mpi_1();
    match (procedure.role(parameter), name) {
        (Role::Absent, _) if parameter.is_value() => "0".into(),
        (Role::Absent, _) => "Argument::<u8>::NULL".into(),
        (Role::Buffer, _) => format!("marker::buffer({name})"),
        (Role::Status, _) => format!("marker::status({name})"),
        (Role::Text, "argv") => "Words::until_blank(argv, argv_len)".into(),
        (Role::Text, "array_of_argv") => format!("Lines::new({name}, {name}_len, count.get())"),
        (Role::Text, "array_of_commands") => format!("Words::new({name}, {name}_len, count.get())"),
        (Role::Text, _) if !constant => format!("TextOut::new({name}, {name}_len)"),
        (Role::Text, _) if function.ends_with("_set_name") || name == "string" => {
            format!("Text::indented({name}, {name}_len)")
        }
        (Role::Text, _) => format!("Text::new({name}, {name}_len)"),
        _ if parameter.is_handle_value() => format!("{base}::to_c({name}.get())"),
        _ if parameter.is_value() => format!("{name}.get().into()"),
        _ if is_handle(base) => {
            let (len, reads) = (length(procedure, parameter), procedure.reads(parameter));
            format!("Handles::<{base}>::new({name}, || {len}, {reads}, {})", !constant)
        }
        _ if is_narrow => {
            format!("Widened::new({name}, {}, {constant})", length(procedure, parameter))
        }
        (_, "index") if base == "ordinal" => "Ordinal::new(index)".into(),
        _ if base == "ordinal" => format!("Ordinals::new({name}, outcount)"),
        (_, "buflen" | "pset_len") => format!("Room::new({name})"),
        (_, "array_of_errcodes") => format!("marker::codes({name})"),
        _ if name.ends_with("weights") => format!("marker::weights({name})"),
        _ => name.into(),
    }
}

/// How many elements `parameter` points at.
fn length(procedure: &Procedure, parameter: &Parameter) -> String {
    let is_neighbor = procedure.0.name.contains("eighbor");
    match parameter.name {
        _ if parameter.brackets.is_empty() => "1".into(),
        "sendtypes" if is_neighbor => "peers::degrees(comm).1".into(),
        "recvtypes" if is_neighbor => "peers::degrees(comm).0".into(),
        "sendtypes" => "if marker::is_in_place(sendbuf) { 0 } else { peers::count(comm) }".into(),
        "recvtypes" => "peers::count(comm)".into(),
        "array_of_datatypes" => "max_datatypes.get().into()".into(),
        _ if procedure.has("incount") => "incount.get().into()".into(),
        _ => "count.get().into()".into(),
    }
}

fn with_sections(procedure: &Procedure) -> String {
    let name = &procedure.0.name;
    let mut body = "let mut staging = Staging::default(); ".to_owned();
    for (buffer, _) in procedure.arguments().filter(|(_, role)| *role == Role::Buffer) {
        let it = buffer.name;
        body += &match procedure.section(buffer) {
            Section::First => format!("let {it} = {it}.first(); "),
            Section::Refused => format!("let {it} = {it}.whole()?; "),
            Section::Staged => format!("let {it} = staging.add({it}, {}); ", !buffer.constant),
            Section::Described => {
                let [count, datatype] = procedure.layout_of(buffer).expect("it is described");
                let spanning = if !procedure.goes_on() {
                    format!("Staged(&mut staging, {})", !buffer.constant)
                } else if name.contains("ccumulate") || procedure.0.is_file_io() {
                    "Refused".into()
                } else {
                    "ByBytes".into()
                };
                format!(
                    "let mut described = Described::new({it}, {count}, {datatype}, Spanning::{spanning})?; \
                     let ({it}, {count}, {datatype}) = described.arguments(); "
                )
            }
        };
    }
    body += &format!(
        "let code = shared_{name}(call, {}); ",
        pass(&fortran_signature(procedure, true)[0])
    );
    if procedure.has("request") {
        body += "staging.outlast(code, request)";
    } else {
        body += "Ok(code)";
    }
    let comm = if procedure.has("comm") { "comm.get()" } else { "c::MPI_COMM_NULL" };
    format!(
        "{} {{ (|| {{ {body} }})().unwrap_or_else(|refusal: Refusal| refusal.raise(c{name:?}, {comm})) }}\n",
        head(procedure, "sections", true)
    )
}

/// What Fortran calls the C function `symbol` by.
fn exports(procedure: &Procedure, symbol: &str, abi: Abi) -> String {
    let lower = symbol.to_lowercase();
    let export = |exported: String, descriptors: bool, detaches: bool| {
        let [arguments, lengths] = fortran_signature(procedure, descriptors);
        let prefix = if descriptors { "sections" } else { "shared" };
        let (name, all) = (&procedure.0.name, pass(&arguments) + &pass(&lengths));
        let mut call = format!("{prefix}_{name}(c::{symbol}, {all})");
        if detaches {
            // Here it is a buffer of any size, which must be left alone.
            call = format!(
                "{{ let mut unused = 0_usize; let buffer_addr = Argument::at(&mut unused).cast(); {call} }}"
            );
        }
        let (code, returns, body) = match procedure.has_code() {
            true => ("ierror: Argument<i32>, ", "()", format!("ierror.set_if_present({call})")),
            false => ("", c_signature(&procedure.0).1, call),
        };
        let (arguments, lengths) = (declare(&arguments), declare(&lengths));
        format!(
            "#[unsafe(no_mangle)]\nunsafe extern \"C\" fn {exported}({arguments}{code}{lengths}) -> {returns} {{ {body} }}\n"
        )
    };
    let mut code = String::new();
    if !procedure.is_large() {
        code += &export(format!("{lower}_"), false, procedure.has("buffer_addr"));
        if procedure.has("baseptr") {
            code += &export(format!("{lower}_cptr_"), false, false);
        }
    }
    if procedure.is_in_f08() && abi == Abi::Mpich && procedure.takes_sections() {
        code += &export(format!("{symbol}_f08ts"), true, false);
    } else if procedure.is_in_f08() && (abi == Abi::Mpich || !procedure.is_large()) {
        code += &export(format!("{lower}_f08_"), false, false);
    }
    code
}
