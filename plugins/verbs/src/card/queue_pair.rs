//! Queue pairs, the shared receive queue, and what is posted to them.

use super::{Completions, Device, Port, Span, checked, created, provided};
use ibverbs_sys::{
    self as sys, ibv_qp_attr_mask as Mask, ibv_qp_state as state, ibv_send_flags as Flags,
    ibv_wr_opcode as opcode,
};
use std::{
    io,
    net::Ipv6Addr,
    ptr::{NonNull, null_mut},
    sync::Arc,
    time::Duration,
};

/// Keeps other programs' datagrams out. It is no secret.
const DATAGRAM_KEY: u32 = 0x5745_4654;

/// A work request for a send queue.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(crate) struct Work(sys::ibv_send_wr);

// SAFETY: its pointers are followed only while it is being posted, which sets them.
unsafe impl Send for Work {}

impl Work {
    #[inline]
    fn new(id: u64, opcode: opcode::Type) -> Self {
        Self(sys::ibv_send_wr { wr_id: id, opcode, ..Default::default() })
    }

    /// A message whose completion at the receiver shows `immediate`.
    #[inline]
    pub(crate) fn send(id: u64, immediate: u32) -> Self {
        let mut work = Self::new(id, opcode::IBV_WR_SEND_WITH_IMM);
        work.0.__bindgen_anon_1.imm_data = immediate.to_be();
        work
    }

    pub(crate) fn read(id: u64, address: u64, key: u32) -> Self {
        Self::new(id, opcode::IBV_WR_RDMA_READ).at(address, key)
    }

    pub(crate) fn write(id: u64, address: u64, key: u32) -> Self {
        Self::new(id, opcode::IBV_WR_RDMA_WRITE).at(address, key)
    }

    fn at(mut self, address: u64, key: u32) -> Self {
        self.0.wr.rdma.remote_addr = address;
        self.0.wr.rdma.rkey = key;
        self
    }

    /// It yields a completion.
    #[inline]
    pub(crate) fn signalled(mut self) -> Self {
        self.0.send_flags |= Flags::IBV_SEND_SIGNALED.0;
        self
    }

    /// Its bytes are copied while it is posted, and need no registration.
    #[inline]
    pub(crate) fn inlined(mut self) -> Self {
        self.0.send_flags |= Flags::IBV_SEND_INLINE.0;
        self
    }
}

/// The way from a local port to a remote one, and the index of its partition key. On RoCE, the
/// calls that take one wait for the kernel to find the next hop: for a second, if there is none.
#[derive(Clone, Copy)]
pub(crate) struct Path(sys::ibv_ah_attr, u16);

impl Path {
    pub(crate) fn new(from: &Port, lid: u16, gid: Ipv6Addr, tuning: &Tuning) -> Self {
        let mut path = sys::ibv_ah_attr {
            dlid: lid,
            sl: tuning.service_level,
            port_num: from.number,
            ..Default::default()
        };
        if from.global {
            path.is_global = 1;
            path.grh.dgid.raw = gid.octets();
            path.grh.sgid_index = from.gid_index;
            path.grh.hop_limit = 64;
            path.grh.traffic_class = tuning.traffic_class;
        }
        Self(path, from.partition_index)
    }
}

/// A path as datagrams need it. It must outlive those that were posted with it.
pub(crate) struct Route {
    handle: NonNull<sys::ibv_ah>,
    _device: Arc<Device>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Route {}
// SAFETY: as above.
unsafe impl Sync for Route {}

impl Route {
    pub(crate) fn new(device: &Arc<Device>, mut path: Path) -> io::Result<Self> {
        // SAFETY: the domain is live.
        let handle = unsafe { sys::ibv_create_ah(device.domain(), &mut path.0) };
        Ok(Self { handle: created("ibv_create_ah", handle)?, _device: device.clone() })
    }

    /// A datagram to the queue pair `number` at the end of this route.
    pub(crate) fn datagram(&self, id: u64, number: u32) -> Work {
        let mut work = Work::new(id, opcode::IBV_WR_SEND).signalled();
        work.0.wr.ud.ah = self.handle.as_ptr();
        work.0.wr.ud.remote_qpn = number;
        work.0.wr.ud.remote_qkey = DATAGRAM_KEY;
        work
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { sys::ibv_destroy_ah(self.handle.as_ptr()) };
    }
}

/// What the user may choose about a connection.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    pub(crate) service_level: u8,
    pub(crate) traffic_class: u8,
    pub(crate) link_timeout: Duration,
}

impl Tuning {
    /// The card makes seven tries, and waits 4.096 µs times two to this power for each. Together
    /// they outlast the link timeout.
    fn timeout_exponent(&self) -> u8 {
        self.link_timeout.as_nanos().div_ceil(7 * 4096).next_power_of_two().ilog2().clamp(12, 31)
            as u8
    }
}

pub(crate) struct SharedQueue {
    queue: NonNull<sys::ibv_srq>,
    device: Arc<Device>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for SharedQueue {}
// SAFETY: as above.
unsafe impl Sync for SharedQueue {}

impl SharedQueue {
    pub(crate) fn new(device: &Arc<Device>, depth: usize) -> io::Result<Arc<Self>> {
        let mut wanted = sys::ibv_srq_init_attr::default();
        (wanted.attr.max_wr, wanted.attr.max_sge) = (depth as u32, 1);
        // SAFETY: the domain is live.
        let queue = unsafe { sys::ibv_create_srq(device.domain(), &mut wanted) };
        Ok(Arc::new(Self { queue: created("ibv_create_srq", queue)?, device: device.clone() }))
    }

    /// Posts buffers, each with its id, a batch to a call.
    ///
    /// # Safety
    /// Each buffer is the card's until its completion, or until the queue is dropped.
    pub(crate) unsafe fn post(&self, buffers: impl Iterator<Item = (u64, Span)>) -> io::Result<()> {
        const BATCH: usize = 16;
        let post = provided(self.device.operations().post_srq_recv)?;
        let mut spans = [Span::default(); BATCH];
        let mut requests = [sys::ibv_recv_wr::default(); BATCH];
        let (spans, requests) = (spans.as_mut_ptr(), requests.as_mut_ptr());
        let mut buffers = buffers.peekable();
        let mut count = 0;
        while let Some((wr_id, span)) = buffers.next() {
            let last = count + 1 == BATCH || buffers.peek().is_none();
            // SAFETY: `count` is inside both arrays, and the chain ends at its last request.
            unsafe {
                let next = if last { null_mut() } else { requests.add(count + 1) };
                spans.add(count).write(span);
                requests.add(count).write(sys::ibv_recv_wr {
                    wr_id,
                    next,
                    sg_list: spans.add(count),
                    num_sge: 1,
                });
                count += 1;
                if last {
                    checked(
                        "ibv_post_srq_recv",
                        post(self.queue.as_ptr(), requests, &mut null_mut()),
                    )?;
                    count = 0;
                }
            }
        }
        Ok(())
    }
}

impl Drop for SharedQueue {
    fn drop(&mut self) {
        // SAFETY: every queue pair that uses it holds it, so none is left.
        unsafe { sys::ibv_destroy_srq(self.queue.as_ptr()) };
    }
}

/// Once it is dropped, the card touches none of the memory that was posted to it.
pub(crate) struct QueuePair {
    pair: NonNull<sys::ibv_qp>,
    pub(crate) number: u32,
    /// The most that it takes inline, which may be less than was asked for.
    pub(crate) inline: usize,
    completions: Arc<Completions>,
    _shared: Option<Arc<SharedQueue>>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for QueuePair {}
// SAFETY: as above.
unsafe impl Sync for QueuePair {}

impl QueuePair {
    /// A datagram queue pair, ready for use, with `depth` places in each direction.
    pub(crate) fn datagram(
        completions: &Arc<Completions>,
        port: &Port,
        depth: usize,
    ) -> io::Result<Self> {
        let depth = depth as u32;
        let room = sys::ibv_qp_cap {
            max_send_wr: depth,
            max_recv_wr: depth,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let pair = Self::new(completions, None, room)?;
        pair.open_datagram(port).map(|()| pair)
    }

    /// Makes a datagram pair ready and empty, whatever its state. It keeps its number.
    pub(crate) fn open_datagram(&self, port: &Port) -> io::Result<()> {
        self.enter(state::IBV_QPS_RESET, Default::default(), Mask(0))?;
        let attributes = sys::ibv_qp_attr {
            pkey_index: port.partition_index,
            port_num: port.number,
            qkey: DATAGRAM_KEY,
            ..Default::default()
        };
        self.enter(
            state::IBV_QPS_INIT,
            attributes,
            Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_QKEY,
        )?;
        self.enter(state::IBV_QPS_RTR, attributes, Mask(0))?;
        self.enter(state::IBV_QPS_RTS, attributes, Mask::IBV_QP_SQ_PSN)
    }

    /// A reliable queue pair, yet to be connected.
    pub(crate) fn reliable(
        completions: &Arc<Completions>,
        shared: &Arc<SharedQueue>,
        depth: usize,
        inline: usize,
    ) -> io::Result<Self> {
        let room = sys::ibv_qp_cap {
            max_send_wr: depth as u32,
            max_send_sge: 1,
            max_inline_data: inline as u32,
            ..Default::default()
        };
        Self::new(completions, Some(shared.clone()), room)
    }

    fn new(
        completions: &Arc<Completions>,
        shared: Option<Arc<SharedQueue>>,
        cap: sys::ibv_qp_cap,
    ) -> io::Result<Self> {
        let (srq, qp_type) = match &shared {
            Some(shared) => (shared.queue.as_ptr(), sys::ibv_qp_type::IBV_QPT_RC),
            None => (null_mut(), sys::ibv_qp_type::IBV_QPT_UD),
        };
        let (send_cq, recv_cq) = (completions.raw(), completions.raw());
        let mut wanted =
            sys::ibv_qp_init_attr { send_cq, recv_cq, srq, cap, qp_type, ..Default::default() };
        // SAFETY: the domain and the queues are live.
        let pair = created("ibv_create_qp", unsafe {
            sys::ibv_create_qp(completions.device.domain(), &mut wanted)
        })?;
        // SAFETY: it was just made.
        let number = unsafe { pair.as_ref() }.qp_num;
        let inline = wanted.cap.max_inline_data.min(cap.max_inline_data) as usize;
        Ok(Self { pair, number, inline, completions: completions.clone(), _shared: shared })
    }

    /// Joins it to the queue pair `remote`. Both ends must give the same `mtu` and `reads`, and
    /// the same first packet numbers, `(ours, theirs)`, the other way round.
    pub(crate) fn connect(
        &self,
        path: Path,
        remote: u32,
        first_packets: (u32, u32),
        mtu: u8,
        reads: u8,
        tuning: &Tuning,
    ) -> io::Result<()> {
        use sys::ibv_access_flags as Access;
        let attributes = sys::ibv_qp_attr {
            pkey_index: path.1,
            port_num: path.0.port_num,
            qp_access_flags: (Access::IBV_ACCESS_REMOTE_READ | Access::IBV_ACCESS_REMOTE_WRITE).0,
            ah_attr: path.0,
            path_mtu: mtu.into(),
            dest_qp_num: remote,
            sq_psn: first_packets.0 & 0xff_ffff,
            rq_psn: first_packets.1 & 0xff_ffff,
            max_rd_atomic: reads,
            max_dest_rd_atomic: reads,
            // 0.64 ms between tries while the peer has no buffer posted.
            min_rnr_timer: 12,
            // For ever: such a peer is only busy or stopped.
            rnr_retry: 7,
            // Not 7, which Soft-RoCE takes to mean for ever here too.
            retry_cnt: 6,
            timeout: tuning.timeout_exponent(),
            ..Default::default()
        };
        let init = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        let receive = Mask::IBV_QP_AV
            | Mask::IBV_QP_PATH_MTU
            | Mask::IBV_QP_DEST_QPN
            | Mask::IBV_QP_RQ_PSN
            | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | Mask::IBV_QP_MIN_RNR_TIMER;
        let send = Mask::IBV_QP_SQ_PSN
            | Mask::IBV_QP_TIMEOUT
            | Mask::IBV_QP_RETRY_CNT
            | Mask::IBV_QP_RNR_RETRY
            | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        self.enter(state::IBV_QPS_INIT, attributes, init)?;
        self.enter(state::IBV_QPS_RTR, attributes, receive)?;
        self.enter(state::IBV_QPS_RTS, attributes, send)
    }

    /// Stops it for good. The card flushes what is still posted, as error completions.
    pub(crate) fn halt(&self) {
        // This fails only on a dead device, which has halted it already.
        let _ = self.enter(state::IBV_QPS_ERR, Default::default(), Mask(0));
    }

    fn enter(
        &self,
        qp_state: state::Type,
        attributes: sys::ibv_qp_attr,
        mask: Mask,
    ) -> io::Result<()> {
        let mut attributes = sys::ibv_qp_attr { qp_state, ..attributes };
        let mask = (mask | Mask::IBV_QP_STATE).0 as i32;
        // SAFETY: the pair is live, and the attributes hold no pointer.
        checked("ibv_modify_qp", unsafe {
            sys::ibv_modify_qp(self.pair.as_ptr(), &mut attributes, mask)
        })
    }

    /// Posts all of `batch` with one call.
    ///
    /// # Safety
    /// Each span is the card's until a completion covers its request, or the pair is dropped.
    /// An inlined one need only be readable during this call.
    #[inline]
    pub(crate) unsafe fn post(&self, batch: &mut [(Work, Span)]) -> io::Result<()> {
        let post = provided(self.completions.device.operations().post_send)?;
        let mut first = null_mut();
        for (Work(request), span) in batch.iter_mut().rev() {
            // To some cards a span of length 0 means 2 GiB.
            request.num_sge = i32::from(span.length != 0);
            request.sg_list = span;
            request.next = first;
            first = request;
        }
        // SAFETY: the chain lives through the call, and the caller vouches for the spans.
        checked("ibv_post_send", unsafe { post(self.pair.as_ptr(), first, &mut null_mut()) })
    }

    /// Posts a buffer to a datagram pair.
    ///
    /// # Safety
    /// The buffer is the card's until its completion, or until the pair is dropped.
    pub(crate) unsafe fn post_receive(&self, id: u64, mut span: Span) -> io::Result<()> {
        let post = provided(self.completions.device.operations().post_recv)?;
        let mut request =
            sys::ibv_recv_wr { wr_id: id, next: null_mut(), sg_list: &mut span, num_sge: 1 };
        // SAFETY: the request lives through the call, and the caller vouches for the buffer.
        checked("ibv_post_recv", unsafe { post(self.pair.as_ptr(), &mut request, &mut null_mut()) })
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: the pair is ours, and its events have been acknowledged.
        unsafe { sys::ibv_destroy_qp(self.pair.as_ptr()) };
    }
}
