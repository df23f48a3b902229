//! Targets for files, and the smallest valid file of each kind.

use std::{fs::File, io::Write};

use etherparse::PacketBuilder;
use nix::sys::memfd::{MFdFlags, memfd_create};
use pathprobe_capture::{inspect, missing_members, pcap::Capture};
use pathprobe_decode::Decoder;

use crate::streams::{finish, limits};

pub fn pcap(input: &[u8]) -> bool {
    let Ok(mut capture) = Capture::open(input, 0) else { return false };
    let mut decoder = Decoder::new(limits());
    while capture.next(&mut |event| decoder.handle(event)) {}
    let is_named = |step: &pathprobe_model::Step| {
        step.tcp.as_ref().is_some_and(|tcp| tcp.server_name.is_some())
    };
    finish(decoder).iter().any(|step| is_named(step) || step.llm.is_some() && step.is_complete())
}

fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// A whole connection, as Ethernet frames.
fn frames(request: &[u8], response: &[u8]) -> Vec<Vec<u8>> {
    let (sent, received) = (1 + request.len() as u32, 1 + response.len() as u32);
    // Whether the client sends it, its sequence number, what it acknowledges, and its data.
    let segments: [(bool, u32, u32, &[u8]); 7] = [
        (true, 0, 0, b""),
        (false, 0, 1, b""),
        (true, 1, 1, request),
        (false, 11, sent, &response[10..]),
        (false, 1, sent, &response[..10]),
        (true, sent, received, b""),
        (false, received, sent + 1, b""),
    ];
    let frame =
        |(index, (from_client, sequence, acknowledged, data)): (usize, (bool, u32, u32, &[u8]))| {
            let [from, to] = if from_client { [9, 1] } else { [1, 9] };
            let tcp = PacketBuilder::ethernet2([0; 6], [0; 6]).ipv4([from; 4], [to; 4], 64).tcp(
                from.into(),
                to.into(),
                sequence,
                999,
            );
            let tcp = match index {
                0 => tcp.syn(),
                1 => tcp.syn().ack(acknowledged),
                5.. => tcp.fin().ack(acknowledged),
                _ => tcp.ack(acknowledged),
            };
            let mut frame = Vec::new();
            tcp.write(&mut frame, data).expect("it writes to memory");
            frame
        };
    segments.into_iter().enumerate().map(frame).collect()
}

pub fn pcap_seeds() -> Vec<Vec<u8>> {
    let [request, response] = crate::seeds::chat();
    let mut legacy = words(&[0xa1b2_c3d4, 0x4_0002, 0, 0, 65535, 1]);
    for (frame, time) in frames(request.as_bytes(), response.as_bytes()).iter().zip(0..) {
        legacy.extend(
            [&words(&[time, 0, frame.len() as u32, frame.len() as u32])[..], frame].concat(),
        );
    }

    let extensions = b"\0\x0e\0\x17\0\0\0\0\0\x06\0\x04\0\0\x01h";
    let hello = [
        &b"\x16\x03\x01\0\x3d\x01\0\0\x39\x03\x03"[..],
        &[0; 32],
        b"\0\0\x02\x13\x01\x01\0",
        extensions,
    ]
    .concat();
    let block = |kind: u32, mut body: Vec<u8>| {
        body.resize(body.len().next_multiple_of(4), 0);
        let len = words(&[body.len() as u32 + 12]);
        [&words(&[kind])[..], &len, &body, &len].concat()
    };
    let nanoseconds = [0x1_0009, 9, 0];
    let mut next = [
        block(0x0a0d_0d0a, words(&[0x1a2b_3c4d, 1, !0, !0])),
        block(1, words(&[[1, 0].as_slice(), &nanoseconds].concat())),
    ]
    .concat();
    for (frame, time) in frames(&hello, &[0x17; 20]).iter().zip(0..) {
        next.extend(block(
            6,
            [&words(&[0, time, 0, frame.len() as u32, frame.len() as u32])[..], frame].concat(),
        ));
    }
    vec![legacy, next]
}

pub fn elf(input: &[u8]) -> bool {
    let mut file = File::from(memfd_create("elf", MFdFlags::MFD_CLOEXEC).expect("Linux has memfd"));
    file.write_all(input).expect("it writes to memory");
    inspect(&file).iter().filter(|library| library.problem.is_none()).count() == 3
}

/// Where the code is, in the file and in memory.
const TEXT: u32 = 128;
const SLOT: usize = 32;

/// One file with OpenSSL, GnuTLS and Go in it, with and without a reason to probe return sites.
pub fn elf_seeds() -> Vec<Vec<u8>> {
    // push rbp; pop rbp; ret
    let plain = "55 5d c3";
    // cmp rsp, [r14+16]; jbe grow; push rbp; mov [rsp+16], rax; pop rbp; ret; grow: jmp start
    let go = "49 3b 66 10 76 08 55 48 89 44 24 10 5d c3 eb f0";
    let functions = [
        ("go", go),
        ("go", go),
        // sub rsp, 8; lea rcx, [rsp]; call the inner function; add rsp, 8; ret
        ("SSL_read", "48 83 ec 08 48 8d 0c 24 e8 33 00 00 00 48 83 c4 08 c3"),
        // jmp to the inner function
        ("SSL_read_ex", "eb 1e"),
        ("inner", plain),
        ("SSL_write", plain),
        // mov rdx, [rdi+8]; mov [rsi], rdx; ret
        ("SSL_get_client_random", "48 8b 57 08 48 89 16 c3"),
        // movzx eax, byte [rdi+4]; and eax, 1; ret
        ("SSL_is_server", "0f b6 47 04 83 e0 01 c3"),
        ("gnutls_record_send2", plain),
        ("gnutls_record_recv", plain),
        // lea rax, [rdi+80]; mov [rsi], rax; ret
        ("gnutls_session_get_random", "48 8d 47 50 48 89 06 c3"),
        // cmp dword [rdi], 1; ret
        ("gnutls_auth_get_type", "83 3f 01 c3"),
        // mov dword [rdi+8], 1; ret
        ("gnutls_record_cork", "c7 47 08 01 00 00 00 c3"),
    ];
    ["last", "__cxa_throw"]
        .map(|last| elf_file(&[&functions[..], &[(last, plain)]].concat()))
        .into()
}

fn elf_file(functions: &[(&str, &str)]) -> Vec<u8> {
    let (mut text, mut strings, mut symbols) = (Vec::new(), vec![0], vec![0; 24]);
    let mut index = words(&[0x3b03_1b01, 0, functions.len() as u32]);
    for (name, hex) in functions {
        let address = TEXT + text.len() as u32;
        symbols.extend(words(&[strings.len() as u32, 0x1_0012, address, 0, SLOT as u32, 0]));
        strings.extend([name.as_bytes(), b"\0"].concat());
        index.extend(words(&[address, 0]));
        text.extend(hex.split(' ').flat_map(|byte| u8::from_str_radix(byte, 16)));
        text.resize(text.len().next_multiple_of(SLOT), 0xcc);
    }
    let go_names = b"crypto/tls.(*Conn).Read\0crypto/tls.(*Conn).writeRecordLocked\0";
    let header =
        words(&[0xffff_fff1, 0x0801_0000, 2, 0, 0, 0, TEXT, 0, 112, 0, 0, 0, 0, 0, 0, 0, 72, 0]);
    let table = [&header[..], &words(&[0, 24, 32, 32, 64, 0, 0, 0, 32, 24]), go_names].concat();

    // Each section's name, type, link and contents.
    let names = b"\0.text\0.symtab\0.strtab\0.eh_frame_hdr\0.gopclntab\0.go.buildinfo\0";
    let text_len = text.len() as u32;
    let sections = [
        (1, 1, 0, text),
        (7, 2, 3, symbols),
        (15, 3, 0, strings),
        (23, 1, 0, index),
        (37, 1, 0, table),
        (48, 3, 0, names.to_vec()),
    ];
    let (mut body, mut headers) = (Vec::new(), vec![0; 64]);
    for (name, kind, link, contents) in sections {
        let offset = TEXT + body.len() as u32;
        // The unwind index counts from its own address.
        let address = if name == 23 { 0 } else { offset };
        headers.extend(words(&[
            name,
            kind,
            0,
            0,
            address,
            0,
            offset,
            0,
            contents.len() as u32,
            0,
            link,
            0,
            8,
            0,
            0,
            0,
        ]));
        body.extend(contents);
        body.resize(body.len().next_multiple_of(8), 0);
    }
    let start = words(&[
        0x464c_457f,
        0x1_0102,
        0,
        0,
        0x3e_0003,
        1,
        0,
        0,
        64,
        0,
        TEXT + body.len() as u32,
        0,
        0,
        0x38_0040,
        0x40_0001,
        0x6_0007,
    ]);
    let segment = words(&[1, 5, TEXT, 0, TEXT, 0, TEXT, 0, text_len, 0, text_len, 0, 8, 0, 0, 0]);
    [start, segment, body, headers].concat()
}

pub fn btf(input: &[u8]) -> bool {
    missing_members(input).is_ok_and(|missing| !missing.contains(&"sock.__sk_common.skc_family"))
}

/// `sock`, whose member is an alias of a structure that has the field in an anonymous union.
pub fn btf_seeds() -> Vec<Vec<u8>> {
    let strings = b"\0sock\0__sk_common\0skc_family\0int\0";
    let info = |kind: u32, members: u32| kind << 24 | members;
    let types = [
        words(&[29, info(1, 0), 4, 32]),
        words(&[0, info(5, 1), 4, 18, 1, 0]),
        words(&[0, info(4, 1), 8, 0, 2, 32]),
        words(&[29, info(8, 0), 3]),
        words(&[1, info(4, 1), 8, 6, 4, 0]),
    ];
    let len = types.concat().len() as u32;
    vec![
        [&words(&[0x1_eb9f, 24, 0, len, len, strings.len() as u32])[..], &types.concat(), strings]
            .concat(),
    ]
}
