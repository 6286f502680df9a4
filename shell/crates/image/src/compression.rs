//! A `docker save` archive does not say how a layer is compressed, so its first bytes decide.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

pub const BUFFER_BYTES: usize = 128 << 10;

enum Compression {
    Gzip,
    Zstd,
}

fn compression(start: &[u8]) -> Option<Compression> {
    match start {
        [0x1F, 0x8B, ..] => Some(Compression::Gzip),
        [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => {
            Some(Compression::Zstd)
        }
        _ => None,
    }
}

pub fn is_compressed(start: &[u8]) -> bool {
    compression(start).is_some()
}

pub fn decoded<'a>(source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut source = BufReader::with_capacity(BUFFER_BYTES, source);
    Ok(match compression(source.fill_buf()?) {
        Some(Compression::Gzip) => Box::new(MultiGzDecoder::new(source)),
        Some(Compression::Zstd) => Box::new(ZstdFrames {
            source,
            decoder: FrameDecoder::new(),
        }),
        None => Box::new(source),
    })
}

/// A reader of all of a stream's frames. `ruzstd` reads one frame, and a `zstd:chunked` layer has one
/// for each file.
struct ZstdFrames<R> {
    source: R,
    decoder: FrameDecoder,
}

/// The library's message already holds those of its causes.
#[expect(
    clippy::needless_pass_by_value,
    reason = "it has the shape that `map_err` takes"
)]
fn damaged(error: FrameDecoderError) -> io::Error {
    io::Error::other(format!("the zstd data is damaged: {error}"))
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self { source, decoder } = self;
        while decoder.can_collect() == 0 {
            if !decoder.is_finished() {
                decoder
                    .decode_blocks(&mut *source, BlockDecodingStrategy::UptoBlocks(1))
                    .map_err(damaged)?;
            } else if source.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                match decoder.reset(&mut *source) {
                    Err(FrameDecoderError::ReadFrameHeaderError(
                        ReadFrameHeaderError::SkipFrame { length, .. },
                    )) => {
                        io::copy(&mut source.take(length.into()), &mut io::sink())?;
                    }
                    result => result.map_err(damaged)?,
                }
            }
        }
        decoder.read(buffer)
    }
}
