//! The packets of a pcap or pcapng file, gzipped or not, as far as it can be read.

use std::{
    io::{self, Cursor, Read},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use flate2::read::MultiGzDecoder;
use pathprobe_model::BootTime;
use pcap_parser::{
    Block, PcapBlockOwned, PcapError, create_reader,
    traits::{PcapNGPacketBlock, PcapReaderIterator},
};

/// No block is larger. Wireshark's own limit for a packet is 256 KiB.
const BUFFER: usize = 4 << 20;
const GZIP: &[u8] = b"\x1f\x8b";
const NANOSECONDS: u64 = 1_000_000_000;
/// The year 2200. A later time is damage, and would not fit the store.
const MAX_TIME: u64 = 7_258_118_400 * NANOSECONDS;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is empty")]
    Empty,
    #[error("it is compressed with {0}; only gzip is read, so decompress it first")]
    Compressed(&'static str),
    #[error(
        "it is not a pcap or pcapng file, or it ends within its header; write one with `tcpdump -w FILE`"
    )]
    NotACapture,
}

pub struct Record<'a> {
    /// `LINKTYPE_*`
    pub link: i32,
    pub time: Option<BootTime>,
    pub data: &'a [u8],
    /// How many more bytes the packet had than were captured.
    pub cut: u32,
}

pub enum End {
    Whole,
    CutShort,
    Damaged,
}

pub struct Packets<'a> {
    reader: Box<dyn PcapReaderIterator + Send + 'a>,
    interfaces: Vec<Interface>,
    has_failed: Arc<AtomicBool>,
}

struct Interface {
    link: i32,
    ticks_per_second: u64,
    offset_seconds: i64,
}

/// Fills each buffer as far as it can. An error is noted and taken for the end, so that what came
/// before it is read.
struct Patient<R> {
    source: R,
    has_failed: Arc<AtomicBool>,
}

impl<R: Read> Read for Patient<R> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < room.len() && !self.has_failed.load(Relaxed) {
            match self.source.read(&mut room[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(_) => self.has_failed.store(true, Relaxed),
            }
        }
        Ok(filled)
    }
}

impl<'a> Packets<'a> {
    pub fn open(mut file: impl Read + Send + 'a) -> Result<Packets<'a>, Error> {
        let mut start = Vec::new();
        file.by_ref().take(4).read_to_end(&mut start)?;
        let is_gzip = start.starts_with(GZIP);
        match &start[..] {
            [] => return Err(Error::Empty),
            b"\x28\xb5\x2f\xfd" => return Err(Error::Compressed("zstd")),
            b"\x04\x22\x4d\x18" => return Err(Error::Compressed("lz4")),
            b"\xfd7zX" => return Err(Error::Compressed("xz")),
            b"PK\x03\x04" => return Err(Error::Compressed("zip")),
            [b'B', b'Z', b'h', _] => return Err(Error::Compressed("bzip2")),
            _ => {}
        }
        let whole = Cursor::new(start).chain(file);
        let source: Box<dyn Read + Send> =
            if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
        let has_failed = Arc::new(AtomicBool::new(false));
        let reader = create_reader(BUFFER, Patient { source, has_failed: has_failed.clone() });
        Ok(Packets {
            reader: reader.map_err(|_| Error::NotACapture)?,
            interfaces: Vec::new(),
            has_failed,
        })
    }

    /// Reads one block, and shows it to `visit` if it is a packet.
    pub fn next(&mut self, visit: impl FnOnce(Record)) -> Result<(), End> {
        let len = match self.reader.next() {
            Ok((len, block)) => {
                record(&block, &mut self.interfaces)?.map(visit);
                len
            }
            Err(PcapError::Incomplete(_)) => {
                return self.reader.refill().map_err(|_| End::CutShort);
            }
            Err(PcapError::Eof) if !self.has_failed.load(Relaxed) => return Err(End::Whole),
            Err(PcapError::Eof | PcapError::UnexpectedEof) => return Err(End::CutShort),
            Err(_) => return Err(End::Damaged),
        };
        self.reader.consume(len);
        Ok(())
    }
}

fn record<'a>(
    block: &'a PcapBlockOwned,
    interfaces: &mut Vec<Interface>,
) -> Result<Option<Record<'a>>, End> {
    let (index, ticks, data, len) = match block {
        PcapBlockOwned::LegacyHeader(header) => {
            let ticks_per_second =
                if header.is_nanosecond_precision() { NANOSECONDS } else { 1_000_000 };
            // The high bits describe the frame check sequence.
            let link = header.network.0 & 0xffff;
            interfaces.push(Interface { link, ticks_per_second, offset_seconds: 0 });
            return Ok(None);
        }
        PcapBlockOwned::Legacy(packet) => {
            let scale = interfaces.first().ok_or(End::Damaged)?.ticks_per_second;
            let ticks = u64::from(packet.ts_sec) * scale + u64::from(packet.ts_usec);
            (0, Some(ticks), packet.data, packet.origlen)
        }
        PcapBlockOwned::NG(Block::SectionHeader(_)) => {
            interfaces.clear();
            return Ok(None);
        }
        PcapBlockOwned::NG(Block::InterfaceDescription(interface)) => {
            let (base, power) = match interface.if_tsresol {
                power @ ..0x80 => (10_u64, power),
                power => (2, power - 0x80),
            };
            interfaces.push(Interface {
                link: interface.linktype.0,
                ticks_per_second: base.checked_pow(power.into()).ok_or(End::Damaged)?,
                offset_seconds: interface.ts_offset(),
            });
            return Ok(None);
        }
        PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => {
            let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
            let data = packet.data.get(..packet.caplen as usize).ok_or(End::Damaged)?;
            (packet.if_id as usize, Some(ticks), data, packet.origlen)
        }
        PcapBlockOwned::NG(Block::SimplePacket(packet)) => {
            (0, None, packet.packet_data(), packet.origlen)
        }
        PcapBlockOwned::NG(_) => return Ok(None),
    };
    let interface = interfaces.get(index).ok_or(End::Damaged)?;
    let time = ticks.and_then(|ticks| {
        let since =
            i128::from(ticks) * i128::from(NANOSECONDS) / i128::from(interface.ticks_per_second);
        let time = since + i128::from(interface.offset_seconds) * i128::from(NANOSECONDS);
        u64::try_from(time).ok().filter(|&time| time < MAX_TIME).map(BootTime)
    });
    Ok(Some(Record {
        link: interface.link,
        time,
        data,
        cut: len.saturating_sub(data.len() as u32),
    }))
}
