//! Where to probe GnuTLS, and where a session keeps its client random, its role and its cork.

use bytemuck::Zeroable;
use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use pathprobe_abi::{MISSING, SslMember, TlsSite, direction};

use super::{
    elf::{Function, Image},
    site::{Entry, Returns, Site, agreed, member},
    trace::{Value, instructions, trace},
};

/// `gnutls_record_send` only jumps to the first, and uncorking calls it again with what was queued.
pub const FUNCTIONS: [&str; 5] = [
    "gnutls_record_send2",
    "gnutls_record_recv",
    "gnutls_session_get_random",
    "gnutls_auth_get_type",
    "gnutls_record_cork",
];

/// `GNUTLS_SERVER`. `GNUTLS_CLIENT` is the next bit.
const SERVER: u8 = 1;

pub fn sites(image: &Image, returns: Returns) -> Result<Vec<Site>, String> {
    let function = |name| image.function(name).ok_or(format!("it has no symbol {name}"));
    let obscure = |name| format!("the code of {name} is not understood");
    let [send, receive, random, role, cork] = FUNCTIONS;
    // The one compares the role with `GNUTLS_SERVER`, and the other sets a mode to 1.
    let offset = member_and_one(&function(role)?, Mnemonic::Cmp).ok_or(obscure(role))?;
    let corked = member_and_one(&function(cork)?, Mnemonic::Mov).ok_or(obscure(cork))?;
    let reading = TlsSite {
        client_random: client_random(&function(random)?).ok_or(obscure(random))?,
        is_server: SslMember { pointer: MISSING, offset },
        server_mask: SERVER,
        ..TlsSite::zeroed()
    };
    let site = |(name, direction, corked)| {
        let entry = Entry { function: function(name)?, count: None };
        entry.site(image, TlsSite { direction, corked, ..reading }, returns)
    };
    [(receive, direction::IN, MISSING), (send, direction::OUT, corked)]
        .into_iter()
        .map(site)
        .collect()
}

/// `gnutls_session_get_random(session, client, server)` points `client->data` at the random.
fn client_random(function: &Function) -> Option<SslMember> {
    let stores = trace(function).stores.into_iter();
    member(agreed(stores.filter(|(to, _)| *to == Value::argument(1)).map(|(_, value)| value))?)
}

/// The offset of the session's member in the function's first `action` on it and the constant 1.
fn member_and_one(function: &Function, action: Mnemonic) -> Option<u32> {
    let is_it = |step: &Instruction| {
        step.mnemonic() == action
            && step.op0_kind() == OpKind::Memory
            && step.memory_base() == Register::RDI
            && step.try_immediate(1).is_ok_and(|constant| constant == 1)
    };
    instructions(function)?.into_iter().find(is_it).map(|step| step.memory_displacement32())
}
