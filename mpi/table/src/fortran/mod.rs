//! The Fortran bindings: what each C function looks like there, the Rust that joins the two ([`entry_points`]), and
//! the Fortran source that declares them ([`header`], [`modules`]).

mod open_mpi;
mod rust;
mod size_of;
mod source;

pub use rust::entry_points;
pub use source::{header, modules};

use crate::{
    Abi,
    function::{Function, Parameter, functions},
    is_handle, rows,
};

/// Their addresses and displacements are default integers. `mpi_f08` has none of them.
const OF_MPI_1: [&str; 15] = [
    "MPI_Address",
    "MPI_Attr_delete",
    "MPI_Attr_get",
    "MPI_Attr_put",
    "MPI_Errhandler_create",
    "MPI_Errhandler_get",
    "MPI_Errhandler_set",
    "MPI_Keyval_create",
    "MPI_Keyval_free",
    "MPI_Type_extent",
    "MPI_Type_hindexed",
    "MPI_Type_hvector",
    "MPI_Type_lb",
    "MPI_Type_struct",
    "MPI_Type_ub",
];

/// How the names of the functions end that only C has.
const ONLY_IN_C: [&str; 6] = ["_c2f", "_f2c", "_c2f08", "_f082c", "_toint", "_fromint"];

/// What a parameter is to Fortran.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// `argc` and `argv`.
    Absent,
    /// Numbers, logicals and handles, and arrays of them.
    Plain,
    Status,
    Text,
    Procedure,
    /// A choice buffer.
    Buffer,
    /// An attribute's value or a callback's state.
    Word,
    /// Memory that the call returns.
    Base,
    /// The buffer that the call detaches, which only `mpi_f08` returns.
    Detached,
}

/// What `mpi_f08` does with a buffer that is a section with gaps.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    /// Only its first element counts.
    First,
    /// That is an error, since the memory is kept and used as a whole.
    Refused,
    /// A datatype takes the place of the count and the datatype that follow it.
    Described,
    /// It is copied, until the call or its request has ended.
    Staged,
}

/// A function that has a Fortran binding.
struct Procedure(Function);

fn procedures(abi: Abi) -> impl Iterator<Item = Procedure> {
    let is_bound = move |Function { name, implementation, .. }: &Function| {
        let is_fault_tolerance = name.starts_with("MPIX_Comm_") && implementation.is_none();
        (name.starts_with("MPI_") || abi == Abi::OpenMpi && is_fault_tolerance)
            && !name.starts_with("MPI_T_")
            && !ONLY_IN_C.iter().any(|end| name.ends_with(end))
    };
    functions().filter(move |it| it.is_in(abi) && is_bound(it)).map(Procedure)
}

impl Procedure {
    fn is_large(&self) -> bool {
        self.0.name.ends_with("_c")
    }

    fn is_of_mpi_1(&self) -> bool {
        OF_MPI_1.contains(&&*self.0.name)
    }

    /// Whether it ends with `ierror`.
    fn has_code(&self) -> bool {
        self.0.returns.is_none() && !self.0.variadic
    }

    /// Whether `mpi_f08` has it. A large form that Fortran could not tell from the other is left out.
    fn is_in_f08(&self) -> bool {
        let is_wide = |it: &Parameter| it.small_base.is_none_or(|small| small != "int");
        !(self.is_of_mpi_1() || self.0.large && self.0.parameters.iter().all(is_wide))
    }

    /// Whether Weft's `mpi_f08` passes it descriptors. Those of strings are too new for many compilers; the functions
    /// that have both are blocking, so the compiler's own copy of a section will do.
    fn takes_sections(&self) -> bool {
        let has = |role| self.arguments().any(|(_, its)| its == role);
        has(Role::Buffer) && !has(Role::Text)
    }

    fn adapter(&self) -> Option<&'static str> {
        rows(include_str!("../../fortran/adapters.txt"))
            .find_map(|(_, row)| row.strip_prefix(&*self.0.name)?.strip_prefix(" = "))
    }

    fn has(&self, name: &str) -> bool {
        self.0.parameters.iter().any(|parameter| parameter.name == name)
    }

    /// The parameters that Fortran passes.
    fn arguments(&self) -> impl Iterator<Item = (&Parameter, Role)> {
        let all = self.0.parameters.iter().map(|parameter| (parameter, self.role(parameter)));
        all.filter(|(_, role)| *role != Role::Absent)
    }

    fn role(&self, parameter: &Parameter) -> Role {
        match (parameter.base, parameter.name) {
            (_, "argc" | "argv") if self.has("argc") => Role::Absent,
            ("Status", _) => Role::Status,
            ("char", _) => Role::Text,
            ("void", "attribute_val" | "extra_state") => Role::Word,
            ("void", "baseptr") => Role::Base,
            ("void", "buffer_addr") => Role::Detached,
            ("void", "logical_true" | "logical_false") => Role::Plain,
            ("void", _) => Role::Buffer,
            (base, _) if base.contains("_function") => Role::Procedure,
            _ => Role::Plain,
        }
    }

    /// Whether the argument's integers have 64 bits.
    fn is_wide(&self, parameter: &Parameter) -> bool {
        let is_address = matches!(self.role(parameter), Role::Word | Role::Base);
        (is_address || matches!(parameter.base, "Aint" | "Count" | "Offset")) && !self.is_of_mpi_1()
    }

    /// Whether the call reads the handles that `parameter` points at, and does not only set them.
    fn reads(&self, parameter: &Parameter) -> bool {
        let first = self.0.parameters.iter().find(|it| is_handle(it.base) && !it.is_handle_value());
        let completes = ["MPI_Wait", "MPI_Test", "MPI_Start", "MPI_Cancel"];
        let takes =
            self.0.takes_a_handle() || completes.iter().any(|it| self.0.name.starts_with(it));
        parameter.constant || takes && first.is_some_and(|first| first.name == parameter.name)
    }

    /// The count and the datatype that follow `buffer`.
    fn layout_of(&self, buffer: &Parameter) -> Option<[&'static str; 2]> {
        self.0.parameters.windows(3).find_map(|next| {
            let fits = next[0].name == buffer.name && next[2].base == "Datatype";
            (fits && next[1].name.ends_with("count")).then_some([next[1].name, next[2].name])
        })
    }

    /// Whether it may use its buffers after it has returned.
    fn goes_on(&self) -> bool {
        self.has("request") || self.has("target_rank") || self.0.name.contains("_begin")
    }

    fn section(&self, buffer: &Parameter) -> Section {
        let name = &*self.0.name;
        match buffer.name {
            _ if self.has("partitions")
                || name.contains("attach")
                || name.contains("Win_create") =>
            {
                Section::Refused
            }
            "base" | "location" => Section::First,
            _ if name.ends_with("_end") => Section::First,
            _ if self.0.is_collective() || name.starts_with("MPI_Reduce_local") => Section::Staged,
            _ if self.layout_of(buffer).is_some() => Section::Described,
            _ if self.goes_on() => Section::First,
            _ => Section::Staged,
        }
    }
}
