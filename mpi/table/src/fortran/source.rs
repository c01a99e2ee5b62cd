//! Generates `mpif.h`, and the source of the modules `mpi` and `mpi_f08`. They are in MPICH's ABI, as `mpicc` is.

use super::{Procedure, Role, Section, procedures, size_of};
use crate::{Abi, constants, function::Parameter, handles, is_handle};

/// The text of `mpif.h`, which is valid in fixed and in free form.
pub fn header() -> String {
    let mut declared = String::new();
    for (kind, name, value) in numbers() {
        let kind = if kind == "Offset" { "INTEGER(8)" } else { "INTEGER" };
        declared += &format!("      {kind} {name}\n      PARAMETER ({name}={value})\n");
    }
    include_str!("../../fortran/mpif.h.in")
        .replace("@CONSTANTS@\n", &declared)
        .replace("@SIZE_OF@\n", &size_of::interface())
        .replace("@MARKERS@\n", include_str!("../../fortran/markers.in"))
}

/// The source of both modules, and of the one that they share.
pub fn modules() -> String {
    let each =
        |template: &str| handles().map(|kind| template.replace("@KIND@", kind)).collect::<String>();
    let mut text = include_str!("../../fortran/modules.f90.in").to_owned();
    // A part between two such lines is repeated for each kind of handle.
    while let [before, part, after] = text.splitn(3, "@EACH_HANDLE@\n").collect::<Vec<_>>()[..] {
        text = format!("{before}{}{after}", each(part));
    }
    let (mut shared, mut integers, mut typed) = (String::new(), String::new(), String::new());
    for (kind, name, value) in numbers() {
        if is_handle(kind) {
            integers += &format!("  integer, parameter :: {name} = {value}\n");
            typed += &format!("  type(MPI_{kind}), parameter :: {name} = MPI_{kind}({value})\n");
        } else {
            let kind = if kind == "Offset" { "integer(8)" } else { "integer" };
            shared += &format!("  {kind}, parameter :: {name} = {value}\n");
        }
    }
    let interfaces = |f08| -> String {
        let all =
            procedures(Abi::Mpich).filter(|it| if f08 { it.is_in_f08() } else { !it.is_large() });
        all.flat_map(|it| ["", "P"].map(|prefix| interface(&it, prefix, f08))).collect()
    };
    text.replace("@CONSTANTS@\n", &shared)
        .replace("@INTEGER_HANDLES@\n", &integers)
        .replace("@TYPED_HANDLES@\n", &typed)
        .replace("@MARKERS@\n", include_str!("../../fortran/markers.in"))
        .replace("@MPI_INTERFACES@\n", &interfaces(false))
        .replace("@F08_INTERFACES@\n", &interfaces(true))
}

/// The C type, the name and the value in Fortran of each constant that is a number there.
fn numbers() -> Vec<(&'static str, &'static str, i64)> {
    let (major, minor) = crate::MPI_VERSION;
    let mut numbers =
        vec![("int", "MPI_VERSION", major.into()), ("int", "MPI_SUBVERSION", minor.into())];
    numbers.push(("int", "MPI_INTEGER_KIND", 4));
    numbers
        .extend(["MPI_ADDRESS_KIND", "MPI_COUNT_KIND", "MPI_OFFSET_KIND"].map(|it| ("int", it, 8)));
    for constant in constants(Abi::Mpich) {
        let (kind, name) = (constant.kind, constant.name);
        if !(matches!(kind, "int" | "Offset") || is_handle(kind)) || name.starts_with("MPI_T_") {
            continue;
        }
        let value = match constant.value.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16).map(|it| it.cast_signed().into()),
            None => constant.value.parse(),
        };
        let value: i64 = value.expect("it is a number");
        numbers.push(match name {
            "MPI_F_STATUS_SIZE" => (kind, "MPI_STATUS_SIZE", value),
            "MPI_F_SOURCE" => (kind, "MPI_SOURCE", value + 1),
            "MPI_F_TAG" => (kind, "MPI_TAG", value + 1),
            "MPI_F_ERROR" => (kind, "MPI_ERROR", value + 1),
            // C's lengths count a terminator.
            _ if name.starts_with("MPI_MAX_") => (kind, name, value - 1),
            _ => (kind, name, value),
        });
    }
    numbers
}

fn interface(procedure: &Procedure, prefix: &str, f08: bool) -> String {
    let name = format!("{prefix}{}", procedure.0.name);
    if f08 {
        // The two that differ only in their callbacks keep names of their own.
        let takes_procedure = procedure.arguments().any(|(_, role)| role == Role::Procedure);
        let generic = name.strip_suffix("_c").filter(|_| !takes_procedure).unwrap_or(&name);
        let suffix = if procedure.takes_sections() { "_f08ts" } else { "_f08" };
        let body = body(procedure, &format!("{name}{suffix}"), Style::F08);
        format!("  interface {generic}\n{body}  end interface\n")
    } else if procedure.has("baseptr") {
        let bodies = body(procedure, &name, Style::Mpi)
            + &body(procedure, &format!("{name}_cptr"), Style::MpiWithPointer);
        format!("  interface {name}\n{bodies}  end interface\n")
    } else {
        format!("  interface\n{}  end interface\n", body(procedure, &name, Style::Mpi))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Mpi,
    /// `baseptr` is a `C_PTR`.
    MpiWithPointer,
    F08,
}

fn body(procedure: &Procedure, name: &str, style: Style) -> String {
    let mut names: Vec<_> = procedure.arguments().map(|(parameter, _)| parameter.name).collect();
    let mut lines = vec!["import".to_owned()];
    lines.extend(procedure.arguments().map(|(it, role)| declaration(procedure, it, role, style)));
    if procedure.has_code() {
        names.push("ierror");
        let optional = if style == Style::F08 { ", optional" } else { "" };
        lines.push(format!("integer{optional}, intent(out) :: ierror"));
    }
    let (returns, unit) = match procedure.0.returns {
        Some("double") => ("double precision ", "function"),
        Some(_) => ("integer(8) ", "function"),
        None => ("", "subroutine"),
    };
    let binding = if name.ends_with("_f08ts") {
        format!(" &\n      bind(c, name=\"{name}\")")
    } else {
        String::new()
    };
    let names =
        names.chunks(4).map(|chunk| chunk.join(", ")).collect::<Vec<_>>().join(", &\n      ");
    let lines: String = lines.iter().map(|line| format!("      {line}\n")).collect();
    format!("    {returns}{unit} {name}({names}){binding}\n{lines}    end {unit}\n")
}

fn declaration(procedure: &Procedure, parameter: &Parameter, role: Role, style: Style) -> String {
    let Parameter { name, base, .. } = *parameter;
    let f08 = style == Style::F08;
    let mut shape = match (parameter.brackets, name) {
        (_, "array_of_argv") => "(count, *)",
        ("[][3]", _) => "(3, *)",
        ("[]", _) | (_, "array_of_statuses") => "(*)",
        _ => "",
    };
    let kind = match (role, base) {
        (Role::Procedure, _) if f08 => return format!("procedure(MPI_{base}) :: {name}"),
        (Role::Procedure, _) => return format!("external :: {name}"),
        (Role::Buffer, _) if f08 && procedure.takes_sections() => {
            let intent = if parameter.constant && name != "location" { ", intent(in)" } else { "" };
            let is_kept = procedure.goes_on()
                || matches!(procedure.section(parameter), Section::First | Section::Refused);
            // The compiler then expects it to change after the call has returned.
            let kept = if is_kept { ", target, asynchronous" } else { "" };
            return format!("type(*){kept}{intent} :: {name}(..)");
        }
        (Role::Base | Role::Detached, _) if f08 => "type(c_ptr)".into(),
        (Role::Base, _) if style == Style::MpiWithPointer => "type(c_ptr)".into(),
        (Role::Buffer | Role::Detached, _) => {
            return format!("!GCC$ attributes no_arg_check :: {name}\n      type(*) :: {name}(*)");
        }
        (Role::Text, _) => "character(*)".into(),
        (Role::Status, _) if f08 => "type(MPI_Status)".into(),
        (_, "F08_status") => "type(MPI_Status)".into(),
        (_, "Status" | "Fint") => {
            shape = if shape.is_empty() { "(MPI_STATUS_SIZE)" } else { "(MPI_STATUS_SIZE, *)" };
            "integer".into()
        }
        (_, "logical") | (Role::Plain, "void") => "logical".into(),
        _ if f08 && is_handle(base) => format!("type(MPI_{base})"),
        _ if procedure.is_wide(parameter) => "integer(8)".into(),
        _ => "integer".into(),
    };
    // C lacks `const` on these.
    let is_read_only = matches!(name, "ranges" | "argv" | "array_of_argv" | "array_of_commands")
        || procedure.0.name == "MPI_Cancel"
        || procedure.0.name == "MPI_Abi_set_fortran_booleans"
        || role == Role::Word && !procedure.has("flag");
    let intent = match parameter.constant || parameter.is_value() || is_read_only {
        true => ", intent(in)",
        false => ", intent(inout)",
    };
    format!("{kind}{intent} :: {name}{shape}")
}
