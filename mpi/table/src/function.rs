//! Reads the table of functions.

use crate::{Abi, is_handle, rows};

const FILES: [&str; 20] = [
    include_str!("../functions/environment.txt"),
    include_str!("../functions/point-to-point.txt"),
    include_str!("../functions/requests.txt"),
    include_str!("../functions/statuses.txt"),
    include_str!("../functions/datatypes.txt"),
    include_str!("../functions/operations.txt"),
    include_str!("../functions/collectives.txt"),
    include_str!("../functions/groups.txt"),
    include_str!("../functions/communicators.txt"),
    include_str!("../functions/topologies.txt"),
    include_str!("../functions/attributes.txt"),
    include_str!("../functions/info.txt"),
    include_str!("../functions/errors.txt"),
    include_str!("../functions/sessions.txt"),
    include_str!("../functions/interoperation.txt"),
    include_str!("../functions/windows.txt"),
    include_str!("../functions/files.txt"),
    include_str!("../functions/spawning.txt"),
    include_str!("../functions/tools.txt"),
    include_str!("../functions/extensions.txt"),
];

/// One file of the table.
pub(crate) struct Area {
    pub(crate) title: &'static str,
    pub(crate) functions: Vec<Function>,
}

/// A C function. A row with a `_c` form gives two.
#[derive(Clone)]
pub(crate) struct Function {
    pub(crate) name: String,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) variadic: bool,
    /// `None` for an error code.
    pub(crate) returns: Option<&'static str>,
    pub(crate) implementation: Option<&'static str>,
    pub(crate) large: bool,
    /// Empty if it is in all.
    pub(crate) only_in: Vec<Abi>,
    pub(crate) private: bool,
}

#[derive(Clone)]
pub(crate) struct Parameter {
    pub(crate) name: &'static str,
    pub(crate) constant: bool,
    pub(crate) base: &'static str,
    /// The base type in the `_c` form, if it differs.
    pub(crate) large_base: Option<&'static str>,
    /// In the `_c` form, the base type in the other, if it differs.
    pub(crate) small_base: Option<&'static str>,
    /// The call never ignores this handle.
    pub(crate) significant: bool,
    pub(crate) stars: &'static str,
    pub(crate) brackets: &'static str,
}

impl Function {
    pub(crate) fn is_in(&self, abi: Abi) -> bool {
        self.only_in.is_empty() || self.only_in.contains(&abi)
    }

    /// Its names in `abi`, with the profiling interface's.
    pub(crate) fn symbols(&self, abi: Abi) -> Vec<String> {
        // Open MPI 4 had the persistent collectives as an extension.
        let was_extension = abi == Abi::OpenMpi && self.is_persistent_collective() && !self.large;
        let extension = was_extension.then(|| self.name.replace("MPI_", "MPIX_"));
        let prefixes: &[_] = if self.private { &[""] } else { &["", "P"] };
        let names = [self.name.clone()].into_iter().chain(extension);
        names
            .flat_map(|name| prefixes.iter().map(move |prefix| format!("{prefix}{name}")))
            .collect()
    }

    fn is_persistent_collective(&self) -> bool {
        self.is_collective() && self.name.contains("_init")
    }

    pub(crate) fn is_collective(&self) -> bool {
        self.implementation.is_some_and(|it| it.starts_with("collective::"))
    }

    pub(crate) fn is_file_io(&self) -> bool {
        self.name.starts_with("MPI_File_") && !self.name.ends_with("_create_errhandler")
            || self.name.starts_with("MPI_Register_datarep")
    }

    /// Whether its first pointer to a handle is to one that exists.
    pub(crate) fn takes_a_handle(&self) -> bool {
        ["_free", "_commit", "_disconnect", "_finalize", "_close", "_Mrecv", "_Imrecv"]
            .iter()
            .any(|verb| self.name.contains(verb))
    }

    /// The parameters through which it returns new objects, and which MPICH makes null when it fails.
    pub(crate) fn new_handles(&self) -> impl Iterator<Item = &Parameter> {
        let is_result = |p: &&Parameter| is_handle(p.base) && (p.stars, p.brackets) == ("*", "");
        let results = self.parameters.iter().filter(is_result);
        // A transfer's request is left alone.
        let constructs = !self.takes_a_handle()
            && (results.clone().any(|p| p.base != "Request") || self.name == "MPI_Grequest_start");
        results.filter(move |_| constructs)
    }

    fn parse(section: &str, row: &'static str) -> Option<Self> {
        let (signature, implementation) =
            row.split_once(" = ").map_or((row, None), |(left, right)| (left, Some(right)));
        let (name, rest) = signature.split_once('(')?;
        let (list, returns) = rest.split_once(')')?;
        let parameters = list.split(", ").filter(|text| !text.is_empty() && *text != "...");
        Some(Self {
            name: name.into(),
            parameters: parameters.map(Parameter::parse).collect::<Option<_>>()?,
            variadic: list.ends_with("..."),
            returns: Some(returns.trim()).filter(|text| !text.is_empty()),
            implementation,
            large: false,
            only_in: Abi::ALL.into_iter().filter(|abi| section.contains(abi.name())).collect(),
            private: section.contains("private"),
        })
    }

    fn large_form(&self) -> Option<Self> {
        self.parameters.iter().any(|parameter| parameter.large_base.is_some()).then(|| {
            let widen = |old: &Parameter| Parameter {
                base: old.large_base.unwrap_or(old.base),
                small_base: old.large_base.and(Some(old.base)),
                ..old.clone()
            };
            let parameters = self.parameters.iter().map(widen).collect();
            Self { name: format!("{}_c", self.name), parameters, large: true, ..self.clone() }
        })
    }
}

impl Parameter {
    pub(crate) fn is_handle_value(&self) -> bool {
        is_handle(self.base) && self.is_value()
    }

    pub(crate) fn is_value(&self) -> bool {
        self.stars.is_empty() && self.brackets.is_empty()
    }

    fn parse(text: &'static str) -> Option<Self> {
        let (types, declarator) = text.trim_start_matches("const ").split_once(' ')?;
        let (significant, types) = (types.ends_with('!'), types.trim_end_matches('!'));
        let (base, large_base) =
            types.split_once('|').map_or((types, None), |(small, large)| (small, Some(large)));
        let (stars, rest) = declarator.split_at(declarator.find(|c| c != '*')?);
        let (name, brackets) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
        let constant = text.starts_with("const ");
        Some(Self {
            name,
            constant,
            base,
            large_base,
            small_base: None,
            significant,
            stars,
            brackets,
        })
    }
}

pub(crate) fn areas() -> Vec<Area> {
    let area = |file: &'static str| {
        let title = file.lines().next().unwrap_or_default().trim_start_matches("# ");
        let functions = rows(file).flat_map(|(section, row)| {
            let function = Function::parse(section, row)
                .unwrap_or_else(|| panic!("{title}: cannot read `{row}`"));
            let large = function.large_form();
            [function].into_iter().chain(large)
        });
        Area { title, functions: functions.collect() }
    };
    FILES.map(area).into()
}

pub(crate) fn functions() -> impl Iterator<Item = Function> {
    areas().into_iter().flat_map(|area| area.functions)
}

/// The name of every function that the library of `abi` exports.
pub fn symbols(abi: Abi) -> Vec<String> {
    functions()
        .filter(|function| function.is_in(abi))
        .flat_map(|function| function.symbols(abi))
        .collect()
}
