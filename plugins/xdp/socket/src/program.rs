//! The XDP program. It is short enough to assemble here, so a build needs no BPF compiler.
//!
//! ```text
//! if the packet is whole UDP, and its address and port are among owners[its queue]:
//!     redirect it to sockets[its queue], or pass it if there is none
//! else:
//!     pass it to the kernel
//! ```

use crate::{MOST_PORTS, bpf::Name};
use bytemuck::{Pod, Zeroable};
use std::{
    net::{IpAddr, SocketAddr},
    os::fd::RawFd,
};

/// Processes share a program of this name. Change it with the layout of the maps.
pub(crate) const NAME: Name = *b"weft_xdp_1\0\0\0\0\0\0";

/// An address and a port as the program holds them in three registers. It is zero where unused.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Target {
    port: [u8; 2],
    version: [u8; 6],
    address: [u8; 16],
}

/// The ports of one queue's socket.
pub(crate) type Owner = [Target; MOST_PORTS];

impl Target {
    pub(crate) fn new(at: SocketAddr) -> Self {
        let (version, address) = match at.ip() {
            IpAddr::V4(ip) => (4, bytemuck::cast([ip.octets(), [0; 4], [0; 4], [0; 4]])),
            IpAddr::V6(ip) => (6, ip.octets()),
        };
        Self { port: at.port().to_be_bytes(), version: [version, 0, 0, 0, 0, 0], address }
    }

    pub(crate) fn address(&self) -> Option<SocketAddr> {
        let ip = match self.version[0] {
            4 => IpAddr::from(*self.address.first_chunk::<4>()?),
            6 => IpAddr::from(self.address),
            _ => return None,
        };
        Some((ip, u16::from_be_bytes(self.port)).into())
    }
}

// The opcodes of RFC 9669. `_REGISTER` takes its operand from one, and the others from the instruction.
const MOVE: u8 = 0xb7;
const MOVE_REGISTER: u8 = 0xbf;
const ADD: u8 = 0x07;
const AND: u8 = 0x57;
const OR: u8 = 0x47;
const LOAD_8: u8 = 0x71;
const LOAD_16: u8 = 0x69;
const LOAD_32: u8 = 0x61;
const LOAD_64: u8 = 0x79;
const LOAD_WIDE: u8 = 0x18;
const STORE_32: u8 = 0x63;
const JUMP: u8 = 0x05;
const IF_EQUAL: u8 = 0x15;
const IF_EQUAL_REGISTER: u8 = 0x1d;
const IF_UNEQUAL: u8 = 0x55;
const IF_UNEQUAL_REGISTER: u8 = 0x5d;
const IF_ABOVE_REGISTER: u8 = 0x2d;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

const MAP_LOOKUP_ELEM: i32 = 1;
const REDIRECT_MAP: i32 = 51;
const XDP_PASS: i32 = 2;

#[derive(Clone, Copy, PartialEq)]
enum Label {
    Ipv6,
    LookUp,
    After(usize),
    Pass,
    Redirect,
}

#[derive(Default)]
struct Assembler {
    code: Vec<u64>,
    labels: Vec<(Label, usize)>,
    jumps: Vec<(Label, usize)>,
}

impl Assembler {
    fn emit(&mut self, opcode: u8, to: u8, from: u8, offset: i16, value: i32) {
        let ([a, b], [c, d, e, f]) = (offset.to_le_bytes(), value.to_le_bytes());
        self.code.push(u64::from_le_bytes([opcode, from << 4 | to, a, b, c, d, e, f]));
    }

    fn compute(&mut self, opcode: u8, register: u8, value: i32) {
        self.emit(opcode, register, 0, 0, value);
    }

    fn copy(&mut self, to: u8, from: u8) {
        self.emit(MOVE_REGISTER, to, from, 0, 0);
    }

    fn load(&mut self, opcode: u8, to: u8, base: u8, offset: usize) {
        self.emit(opcode, to, base, offset as i16, 0);
    }

    fn load_map(&mut self, to: u8, map: RawFd) {
        self.emit(LOAD_WIDE, to, 1, 0, map);
        self.emit(0, 0, 0, 0, 0);
    }

    /// `operand` is a register or a value, as the opcode says.
    fn jump(&mut self, opcode: u8, register: u8, operand: i32, label: Label) {
        self.jumps.push((label, self.code.len()));
        let (other, value) = if opcode & 8 != 0 { (operand as u8, 0) } else { (0, operand) };
        self.emit(opcode, register, other, 0, value);
    }

    fn label(&mut self, label: Label) {
        self.labels.push((label, self.code.len()));
    }

    fn finish(mut self) -> Vec<u64> {
        for (label, from) in self.jumps {
            let (_, to) = self.labels.iter().find(|it| it.0 == label).expect("every label is set");
            self.code[from] |= ((to - from - 1) as u64) << 16;
        }
        self.code
    }
}

/// The program, for a little-endian machine.
pub(crate) fn assemble(owners: RawFd, sockets: RawFd) -> Vec<u64> {
    // Registers 0 to 5 also carry the results and the arguments of calls.
    let [result, context, packet, end, word] = [0, 1, 2, 3, 4];
    let [queue, port, low, high, stack] = [6, 7, 8, 9, 10];
    let big_endian = |value: u16| i32::from(value.to_be());
    let mut it = Assembler::default();

    it.load(LOAD_32, queue, context, 16);
    it.load(LOAD_32, packet, context, 0);
    it.load(LOAD_32, end, context, 4);
    // Ethernet, IPv6 and UDP. Our packets are longer than that in IPv4 too.
    it.copy(word, packet);
    it.compute(ADD, word, 14 + 40 + 8);
    it.jump(IF_ABOVE_REGISTER, word, end.into(), Label::Pass);
    it.load(LOAD_16, word, packet, 12);
    it.jump(IF_EQUAL, word, big_endian(0x86dd), Label::Ipv6);
    it.jump(IF_UNEQUAL, word, big_endian(0x0800), Label::Pass);

    // IPv4 with no option, carrying UDP, and not a fragment.
    it.load(LOAD_8, word, packet, 14);
    it.jump(IF_UNEQUAL, word, 0x45, Label::Pass);
    it.load(LOAD_8, word, packet, 14 + 9);
    it.jump(IF_UNEQUAL, word, libc::IPPROTO_UDP, Label::Pass);
    it.load(LOAD_16, word, packet, 14 + 6);
    it.compute(AND, word, big_endian(0x3fff));
    it.jump(IF_UNEQUAL, word, 0, Label::Pass);
    it.load(LOAD_32, low, packet, 14 + 16);
    it.compute(MOVE, high, 0);
    it.load(LOAD_16, port, packet, 14 + 20 + 2);
    it.compute(OR, port, 4 << 16);
    it.jump(JUMP, 0, 0, Label::LookUp);

    it.label(Label::Ipv6);
    it.load(LOAD_8, word, packet, 14 + 6);
    it.jump(IF_UNEQUAL, word, libc::IPPROTO_UDP, Label::Pass);
    it.load(LOAD_64, low, packet, 14 + 24);
    it.load(LOAD_64, high, packet, 14 + 32);
    it.load(LOAD_16, port, packet, 14 + 40 + 2);
    it.compute(OR, port, 6 << 16);

    it.label(Label::LookUp);
    it.emit(STORE_32, stack, queue, -4, 0);
    it.load_map(1, owners);
    it.copy(2, stack);
    it.compute(ADD, 2, -4);
    it.compute(CALL, 0, MAP_LOOKUP_ELEM);
    it.jump(IF_EQUAL, result, 0, Label::Pass);
    for index in 0..MOST_PORTS {
        let target = index * size_of::<Target>();
        it.load(LOAD_64, word, result, target);
        it.jump(IF_UNEQUAL_REGISTER, word, port.into(), Label::After(index));
        it.load(LOAD_64, word, result, target + 8);
        it.jump(IF_UNEQUAL_REGISTER, word, low.into(), Label::After(index));
        it.load(LOAD_64, word, result, target + 16);
        it.jump(IF_EQUAL_REGISTER, word, high.into(), Label::Redirect);
        it.label(Label::After(index));
    }

    it.label(Label::Pass);
    it.compute(MOVE, result, XDP_PASS);
    it.compute(EXIT, 0, 0);

    it.label(Label::Redirect);
    it.load_map(1, sockets);
    it.copy(2, queue);
    it.compute(MOVE, 3, XDP_PASS);
    it.compute(CALL, 0, REDIRECT_MAP);
    it.compute(EXIT, 0, 0);
    it.finish()
}
