//! Counts this rank's part of the job's report.
//!
//! The fast paths count nothing. A job that writes a report closes them, so that every send comes
//! by the full one.

use super::{Matching, Worker, snapshot::host_name};
use crate::{
    Result, Tag,
    loader::Settings,
    logging::note,
    process::Addressed,
    report::{Destination, RankReport, Tally, Way},
    transport::ModuleId,
};

impl Worker {
    /// Call it once the ranks have met, and before any send.
    pub(crate) fn prepare_report(&mut self, settings: &Settings) -> Result<()> {
        // Every rank must take part, so one decides.
        if !self.directory.record(0)?.reports {
            if settings.report.is_some() {
                note!(Warn, "the job writes no report: pml.report is set here, but not on rank 0");
            }
            return Ok(());
        }
        let path = settings.report.as_deref().filter(|_| self.directory.rank() == 0);
        let destination = path.map(|path| Destination::new(path, &self.directory)).transpose()?;
        self.tally = Some(Box::new(Tally::new(self.directory.size(), destination)));
        self.waits.start_timing();
        self.modules.close_fast_paths();
        if let Matching::Offload(offload) = &mut self.protocol.matching {
            offload.close_fast_path();
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    pub(super) fn count_send(&mut self, &Addressed { envelope, peer }: &Addressed, len: usize) {
        let is_the_programs = !envelope.tag.is_wefts_own() || envelope.tag == Tag::WINDOW;
        let Some(tally) = self.tally.as_mut().filter(|_| is_the_programs) else { return };
        let way = match &self.protocol.matching {
            _ if peer == self.directory.roster().me() => Some(Way::Itself),
            Matching::Host(host) => {
                let lanes = host.channels().get(peer).and_then(|channel| channel.lanes());
                lanes.map(|lanes| Way::along(lanes, len))
            }
            Matching::Offload(_) | Matching::Closed => Some(Way::Module(ModuleId::BEST)),
        };
        tally.count(peer, way, len);
    }

    pub(crate) fn is_reported(&self) -> bool {
        self.tally.is_some()
    }

    /// Ends the counting, once each message's transport is known. Gives this rank's part and, on
    /// rank 0, where the report goes.
    pub(crate) fn end_report(&mut self) -> Option<(RankReport, Option<Destination>)> {
        let tally = self.tally.take_if(|tally| !tally.has_unrouted())?;
        Some(tally.finish(&self.modules, self.directory.rank(), host_name(), self.waits.total()))
    }
}
