//! Wraps another transport: delays what arrives, drops links, and counts.

use std::{collections::VecDeque, ffi::CStr, time::Instant};
use weft_sdk::*;

export!(Impair);
counters!(struct Counts { frames_sent, bytes_sent, frames_received, links_dropped });

struct Impair {
    host: Host,
    inner: Wrapped,
    /// The inner module's upcalls, in order, each with the time at which the host gets it.
    delayed: VecDeque<(Instant, Event)>,
    /// The peers whose failure is in that queue, or has been reported.
    failed: PeerTable<()>,
    counts: Counts,
}

impl Component for Impair {
    type Module = Self;
    const NAME: &'static CStr = c"impair";
    const VERSION: &'static CStr = package_version!();
    const PARAMS: &'static [Param] = &[
        Param::new(c"over", raw::PARAM_TRANSPORT, c"tcp", c"The transport to wrap."),
        Param::new(c"delay", raw::PARAM_DURATION, c"0 s", c"How much later each frame arrives."),
        Param::new(c"drop_every", raw::PARAM_INTEGER, c"0", c"A link fails at every Nth frame."),
    ];

    fn open(host: Host) -> Result<Vec<Self>, String> {
        let wrap = |inner| {
            let (delayed, failed, counts) = Default::default();
            Self { host: host.clone(), inner, delayed, failed, counts }
        };
        Ok(host.open_wrapped("over")?.into_iter().map(wrap).collect())
    }
}

impl Module for Impair {
    fn describe(&self) -> Description {
        let mut description = self.inner.describe();
        let it = &mut description.capabilities;
        if self.host.integer("drop_every") > 0 {
            it.features &= !(raw::FEATURE_CANNOT_FAIL | raw::FEATURE_CONNECTS_AT_ONCE);
            it.eager_limit = it.eager_limit.min(it.max_fragment);
        }
        description
    }

    fn reach(&mut self, peer: u32) -> Result<(), String> {
        self.inner.reach(peer)
    }

    fn connect(&mut self, peer: u32) {
        self.inner.connect(peer);
    }

    fn disconnect(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.delayed.retain(|(_, event)| event.peer() != Some(peer));
        self.failed.remove(peer);
        self.inner.disconnect(peer, |event| upcalls.pass_on(&event));
    }

    fn reserve(&mut self, peer: u32, flags: SendFlags, len: usize) -> Option<&mut [u8]> {
        self.failed.get(peer).is_none().then(|| self.inner.reserve(peer, flags, len))?
    }

    fn commit(&mut self, _: u32, _: SendFlags, header: &Header, len: usize, token: u64) -> Status {
        self.counts.frames_sent += 1;
        self.counts.bytes_sent += len as u64;
        self.inner.commit(header, token)
    }

    fn flush(&mut self) {
        self.inner.flush();
    }

    fn progress(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        let (now, period) = (Instant::now(), self.host.integer("drop_every") as u64);
        let worked = self.inner.progress(thorough, |mut event| {
            let Some(peer) = event.peer() else { return upcalls.pass_on(&event) };
            if self.failed.get(peer).is_none() {
                let is_frame = matches!(event, Event::Frame(..));
                self.counts.frames_received += u64::from(is_frame);
                if is_frame && self.counts.frames_received.is_multiple_of(period) {
                    self.counts.links_dropped += 1;
                    event = Event::Failed(peer, Failure::Broken, "dropped on purpose".into());
                }
                if matches!(event, Event::Failed(..)) && peer != raw::EVERY_PEER {
                    self.failed.get_or_insert_with(peer, || ());
                }
                // A late connection would bring the next transport up.
                let is_delayed = !matches!(event, Event::Connected(_));
                let due = now + self.host.duration("delay") * u32::from(is_delayed);
                self.delayed.insert(self.delayed.partition_point(|it| it.0 <= due), (due, event));
            }
        });
        let due = self.delayed.partition_point(|(time, _)| *time <= now);
        self.delayed.drain(..due).for_each(|(_, event)| upcalls.pass_on(&event));
        worked || due > 0
    }

    fn arm(&mut self) -> Sleep {
        self.inner.arm().until(self.delayed.front().map(|&(time, _)| time))
    }

    fn counters(&self, emit: &mut dyn FnMut(&str, u64)) {
        self.counts.emit(emit);
        self.inner.counters(&mut |name, value| emit(&format!("inner_{name}"), value));
    }
}
