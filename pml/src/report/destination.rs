//! The two files of a report.

use super::{Report, page};
use crate::{Error, ErrorKind, Result, process::Directory};
use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{self, Path, PathBuf},
};

/// The files' name, if the setting gives only their folder.
const NAME: &str = "weft-report";

pub(crate) struct Destination {
    json: PathBuf,
    page: PathBuf,
}

impl Destination {
    /// Finds out now, and not after a long job, whether the files can be written.
    pub(crate) fn new(setting: &Path, directory: &Directory) -> Result<Self> {
        let refuse = |why: String| Error::new(ErrorKind::Config, format!("pml.report: {why}"));
        let text = setting.to_string_lossy().to_lowercase();
        let is_folder = text.ends_with('/') || setting.is_dir();
        let stem = match setting {
            _ if is_folder => setting.join(NAME),
            _ if text.ends_with(".json") || text.ends_with(".html") => setting.with_extension(""),
            _ => setting.to_owned(),
        };
        // The program may change its directory.
        let mut stem = path::absolute(&stem).unwrap_or(stem).into_os_string();
        // Many jobs may share a folder, and a spawned job has its parent's settings.
        if is_folder || directory.parent_port().is_some() {
            stem.push(format!("-{:016x}", directory.job_id()));
        }
        let [json, page] = [".json", ".html"].map(|extension| {
            let mut path = stem.clone();
            path.push(extension);
            PathBuf::from(path)
        });
        for path in [&json, &page] {
            check_writable(path)
                .map_err(|error| refuse(format!("cannot write {}: {error}", path.display())))?;
        }
        Ok(Self { json, page })
    }

    pub(crate) fn write(&self, report: &Report) -> Result<()> {
        let json = write(&self.json, |file| {
            serde_json::to_writer(&mut *file, report)?;
            writeln!(file)
        });
        json.and(write(&self.page, |file| page::write(file, report)))
    }
}

/// Finds out whether `path` can be written, and leaves it as it was.
pub fn check_writable(path: &Path) -> io::Result<()> {
    let existed = path.symlink_metadata().is_ok();
    File::options().append(true).create(true).open(path)?;
    if existed { Ok(()) } else { fs::remove_file(path) }
}

fn write(path: &Path, fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<()> {
    let written = File::create(path).map(BufWriter::new).and_then(|mut file| {
        fill(&mut file)?;
        file.flush()
    });
    written.map_err(|error| Error::new(ErrorKind::Other, format!("{}: {error}", path.display())))
}
