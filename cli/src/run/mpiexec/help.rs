//! `mpiexec --help` and its man page, from the table of flags.

use super::{
    flags::{Effect, Flag, SECTIONS},
    words::own_options,
};
use roff::{Roff, bold, roman};

const SUMMARY: &str = "start a job of MPI programs on Weft";
const USAGE: &str = "[OPTION...] PROGRAM [ARGUMENT...] [: [OPTION...] PROGRAM [ARGUMENT...]]...";
const DESCRIPTION: [&str; 3] = [
    "It takes the flags of Hydra and of Open MPI, with one dash or two. A lone `:` begins another \
     program, whose ranks have the next MPI_APPNUM. To pass `:` as an argument, put `--` before \
     the program.",
    "Inside a job of Slurm, PBS or LSF, the hosts and the number of ranks are the job's, unless \
     flags give others. If a rank is to run on another host, the site's srun, mpiexec.hydra or \
     prterun starts the job, and Weft must be at the same path on every host.",
    "The exit status is that of the first rank that fails, or 128 + N if signal N killed it.",
];
const VARIABLES: [(&str, &str); 4] = [
    ("MPIEXEC_TIMEOUT", "The default for --timeout"),
    ("HYDRA_HOST_FILE", "The default for -f"),
    ("HYDRA_BINDING, HYDRA_MAPPING", "The defaults for -bind-to and -map-by"),
    ("WEFT_RUN_LAUNCHER", "srun, hydra, prterun, or the full path of one of them"),
];
const WIDTH: usize = 96;

/// A title, and terms with their meanings.
type Section = (&'static str, Vec<(String, String)>);

fn sections() -> Vec<Section> {
    let table = SECTIONS.iter().map(|(title, flags)| (*title, flags.iter().map(row).collect()));
    let own = own_options().map(|option| {
        let value = option.get_value_names().filter(|_| option.get_action().takes_values());
        let value = value.map(|names| format!(" {}", names[0])).unwrap_or_default();
        let help = option.get_help().map(ToString::to_string).unwrap_or_default();
        (format!("--{}{value}", option.get_long().unwrap_or_default()), help)
    });
    let pair = |(term, meaning): (&str, &str)| (term.to_owned(), meaning.to_owned());
    let usual = [("-h, --help", "Print this"), ("-V, --version, -info", "Print Weft's version")];
    let mut sections: Vec<Section> = table.collect();
    sections.push(("Weft's own", own.chain(usual.map(pair)).collect()));
    sections.push(("Environment", VARIABLES.map(pair).into()));
    sections
}

fn row(flag: &Flag) -> (String, String) {
    let spellings = Vec::from_iter(flag.spellings()).join(", ");
    let term = flag.values().fold(spellings, |term, value| format!("{term} {value}"));
    let meaning = match flag.effect {
        Effect::Does(help, _) | Effect::Includes(help) | Effect::Idle(help) => help.into(),
        Effect::PassedTo(launcher) => format!("Passed to {launcher}"),
        Effect::Refused(why) => why[..1].to_uppercase() + &why[1..],
    };
    (term, meaning)
}

pub(super) fn text(name: &str) -> String {
    let wrap = |text, indent| {
        let options =
            textwrap::Options::new(WIDTH).initial_indent(indent).subsequent_indent(indent);
        textwrap::fill(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation))
    };
    let mut text = format!("{name}: {SUMMARY}\n\nUsage: {name} {USAGE}\n");
    text.extend(DESCRIPTION.map(|paragraph| format!("\n{}\n", wrap(paragraph, ""))));
    for (title, rows) in &sections() {
        text += &format!("\n{title}:\n");
        text.extend(
            rows.iter().map(|(term, help)| format!("  {term}\n{}\n", wrap(help, "      "))),
        );
    }
    text
}

pub(crate) fn man_page(name: &str) -> String {
    let mut page = Roff::new();
    let source = concat!("Weft ", env!("CARGO_PKG_VERSION"));
    page.control("TH", [&*name.to_uppercase(), "1", " ", source]);
    page.control("SH", ["NAME"]).text([roman(format!("{name} - {SUMMARY}"))]);
    page.control("SH", ["SYNOPSIS"]).text([bold(name), roman(format!(" {USAGE}"))]);
    page.control("SH", ["DESCRIPTION"]);
    for paragraph in DESCRIPTION {
        page.control("PP", []).text([roman(paragraph)]);
    }
    for (title, rows) in sections() {
        page.control("SH", [&*title.to_uppercase()]);
        for (term, help) in rows {
            page.control("TP", []).text([bold(term)]).text([roman(help)]);
        }
    }
    page.control("SH", ["SEE ALSO"]).text([roman("weft-run(1), and running.md in Weft's docs")]);
    page.render()
}
