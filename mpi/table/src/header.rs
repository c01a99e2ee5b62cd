//! Generates `mpi.h`.

use crate::{
    Abi, Constant, HANDLES, MPI_VERSION, c_type, constants,
    function::{Function, Parameter, functions},
};

/// The text of `mpi.h` for `abi`.
pub fn header(abi: Abi) -> String {
    let handle = |kind| match abi {
        Abi::Mpich => format!("typedef int MPI_{kind};\n"),
        Abi::Standard => format!("typedef struct MPI_ABI_{kind} *MPI_{kind};\n"),
        Abi::OpenMpi => format!("typedef struct weft_{kind} *MPI_{kind};\n"),
    };
    let types = match abi {
        Abi::Mpich => include_str!("../header/mpich.h.in"),
        Abi::Standard => include_str!("../header/standard.h.in"),
        Abi::OpenMpi => include_str!("../header/ompi.h.in"),
    };
    // Extensions are exported for binaries that already use them, not offered to new programs.
    let constants = constants(abi);
    let is_named = |name: &str| constants.iter().any(|it| it.value.strip_prefix('&') == Some(name));
    let declared = functions()
        .filter(|it| it.is_in(abi) && (it.name.starts_with("MPI_") || is_named(&it.name)));
    include_str!("../header/mpi.h.in")
        .replace("@SONAME@", abi.soname())
        .replace("@VERSION@", &MPI_VERSION.0.to_string())
        .replace("@SUBVERSION@", &MPI_VERSION.1.to_string())
        .replace("@TYPES@", &(HANDLES.map(handle).concat() + types))
        .replace("@CONSTANTS@", &constants.iter().map(definition).collect::<String>())
        .replace(
            "@FUNCTIONS@",
            &declared.map(|function| prototypes(&function, abi)).collect::<String>(),
        )
}

fn definition(constant: &Constant) -> String {
    let Constant { name, value, .. } = constant;
    if let Some(object) = constant.object {
        let kind = c_type(constant.kind);
        return format!(
            "extern struct weft_object {object};\n#define {name} (({kind})(void *)&{object})\n"
        );
    }
    match c_type(constant.kind) {
        kind if *value == "extern" => format!("extern {kind} const {name};\n"),
        kind if kind == "int" && !value.starts_with('-') => format!("#define {name} {value}\n"),
        kind if kind == "int" => format!("#define {name} ({value})\n"),
        kind => format!("#define {name} (({kind}){value})\n"),
    }
}

fn prototypes(function: &Function, abi: Abi) -> String {
    let mut list: Vec<_> = function.parameters.iter().map(declaration).collect();
    if function.variadic {
        list.push("...".into());
    }
    let list = if list.is_empty() { "void".into() } else { list.join(", ") };
    let returns = c_type(function.returns.unwrap_or("int"));
    let symbols = function.symbols(abi).into_iter().filter(|symbol| !symbol.contains("MPIX_"));
    symbols.map(|symbol| format!("{returns} {symbol}({list});\n")).collect()
}

fn declaration(parameter: &Parameter) -> String {
    let Parameter { name, stars, brackets, .. } = parameter;
    let qualifier = if parameter.constant { "const " } else { "" };
    // GCC takes a parameter written as an array to be readable, and warns of MPI_UNWEIGHTED.
    let (stars, brackets) = if name.ends_with("weights") { ("*", "") } else { (*stars, *brackets) };
    format!("{qualifier}{} {stars}{name}{brackets}", c_type(parameter.base))
}
