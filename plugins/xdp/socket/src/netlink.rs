//! One question to the kernel's routing tables.

use rustix::{
    io::{Errno, Result},
    net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType},
};

const HEADER_LEN: usize = 16;
/// The flags among the bits of an attribute's type.
const FLAGS: u16 = 0xc000;

/// Sends a request that begins with `fixed`. Gives the answer, which begins with the same struct.
pub(crate) fn ask(kind: u16, fixed: &[u8], attributes: &[(u16, &[u8])]) -> Result<Vec<u8>> {
    let mut request = [&[0; HEADER_LEN], fixed].concat();
    for (kind, value) in attributes {
        request.extend([4 + value.len() as u16, *kind].map(u16::to_ne_bytes).as_flattened());
        request.extend(*value);
        request.resize(request.len().next_multiple_of(4), 0);
    }
    let (len, flags) = (request.len() as u32, libc::NLM_F_REQUEST as u16);
    request[..4].copy_from_slice(&len.to_ne_bytes());
    request[4..8].copy_from_slice(bytemuck::bytes_of(&[kind, flags]));

    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    net::send(&socket, &request, SendFlags::empty())?;
    // The kernel has answered by now.
    let mut answer = Vec::with_capacity(32 << 10);
    net::recv(&socket, rustix::buffer::spare_capacity(&mut answer), RecvFlags::DONTWAIT)?;
    match answer.get(4..6).map(bytemuck::pod_read_unaligned::<u16>).map(i32::from) {
        Some(libc::NLMSG_ERROR) if answer.len() >= HEADER_LEN + 4 => {
            let code: i32 = bytemuck::pod_read_unaligned(&answer[HEADER_LEN..][..4]);
            Err(Errno::from_raw_os_error(-code))
        }
        _ if answer.len() >= HEADER_LEN + fixed.len() => Ok(answer.split_off(HEADER_LEN)),
        _ => Err(Errno::PROTO),
    }
}

/// The value at the end of a path of nested attributes.
pub(crate) fn find<'a>(attributes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter().try_fold(attributes, |mut rest, &wanted| {
        loop {
            let [len, kind]: [u16; 2] = bytemuck::cast(*rest.first_chunk::<4>()?);
            let value = rest.get(4..len.into())?;
            if kind & !FLAGS == wanted {
                return Some(value);
            }
            rest = rest.get(usize::from(len).next_multiple_of(4)..)?;
        }
    })
}

pub(crate) fn find_number(attributes: &[u8], path: &[u16]) -> Option<u32> {
    Some(u32::from_ne_bytes(find(attributes, path)?.try_into().ok()?))
}
