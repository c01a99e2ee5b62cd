//! The names that Hydra or `srun` keeps.

use super::{super::names::NameService, Pmi, PmiLine, launcher_error};
use crate::Result;

impl Pmi {
    /// Flux answers every such command with a refusal.
    pub(super) fn has_name_service(&mut self) -> bool {
        let reply = self.connection.ask("lookup_name service=weft", "lookup_result");
        reply.is_ok_and(|reply| !reply.message().contains("not implemented"))
    }
}

impl NameService for Pmi {
    fn publish(&mut self, key: &str, value: &str) -> Result<()> {
        let command = format!("publish_name service={key} port={value}");
        check(&self.connection.ask(&command, "publish_result")?)
    }

    fn look_up(&mut self, key: &str) -> Result<Option<String>> {
        let reply = self.connection.ask(&format!("lookup_name service={key}"), "lookup_result")?;
        Ok(reply.get("port").filter(|_| check(&reply).is_ok()).map(str::to_owned))
    }

    fn unpublish(&mut self, key: &str) -> Result<()> {
        check(&self.connection.ask(&format!("unpublish_name service={key}"), "unpublish_result")?)
    }
}

/// Slurm answers with `info` in place of `rc`.
fn check(reply: &PmiLine) -> Result<()> {
    match reply.succeeded() && reply.get("info") != Some("fail") {
        true => Ok(()),
        false => Err(launcher_error(format!("the launcher refuses {}", reply.message()).trim())),
    }
}
