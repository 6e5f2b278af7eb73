//! `mxcast cast`

mod chunk;

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mxcast::Format;
use mxcast_checkpoint::internal::{Output, Stamp, Target};

use self::chunk::convert;
use crate::codec_options::{EncodeOptions, usage_error};
use crate::device::{self, Named};
use crate::output::Force;
use crate::session::Session;

/// A multiple of eight, so that a chunk is whole bytes in any format.
const CHUNK_ELEMENTS: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A raw little-endian stream, with 4- and 6-bit codes packed; - is standard input
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The stream to write; - is standard output
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// The format of IN
    #[arg(long, value_name = "FORMAT")]
    from: Format,
    /// The format of OUT
    #[arg(long, value_name = "FORMAT")]
    to: Format,
    #[command(flatten)]
    options: EncodeOptions,
    #[command(flatten)]
    force: Force,
    #[command(flatten)]
    place: device::Options,
}

pub fn run(args: &Args) -> Result<()> {
    let Args { from, to, .. } = *args;
    let decodes = from.is_narrow() && !to.is_narrow();
    let codec = if decodes { args.options.decoder(from) } else { args.options.codec(to) }?;
    let has_kernel =
        (from.is_narrow() || to.is_narrow()) && from != Format::F64 && to != Format::F64;
    if !has_kernel && matches!(args.place.device, Named::Cuda(_)) {
        return Err(usage_error(format_args!("a cast from {from} to {to} runs only on the CPU")));
    }
    let session = Session::terminal();
    let device = &*args.place.gpu(&session)?.unwrap_or_else(|| Box::new(args.place.cpu()));

    let is_standard = |path: &Path| path == Path::new("-");
    let cannot_read = || crate::report::cannot_read(&args.input);
    let mut input: Box<dyn Read> = match is_standard(&args.input) {
        true => Box::new(io::stdin().lock()),
        false => Box::new(File::open(&args.input).with_context(cannot_read)?),
    };
    let path = if is_standard(&args.input) { "/dev/stdin".into() } else { args.input.clone() };
    let stamp = path.metadata().ok().filter(Metadata::is_file).map(|status| Stamp::of(&status));
    let output = (!is_standard(&args.output))
        .then(|| {
            Target::file(&args.output, std::slice::from_ref(&path), args.force.existing())
                .and_then(|target| Output::create(target, &session.canceller))
        })
        .transpose()?;

    let (width, mut chunk, mut done) = (from.storage_bits() as usize, Vec::new(), 0);
    loop {
        chunk.clear();
        input
            .by_ref()
            .take((CHUNK_ELEMENTS * width / 8) as u64)
            .read_to_end(&mut chunk)
            .with_context(cannot_read)?;
        let len = chunk.len() * 8 / width;
        let spare = chunk.len() - (len * width).div_ceil(8);
        ensure!(
            spare == 0,
            "the input ends inside an element: {spare} of the {} bytes of a last {from} are there",
            width / 8
        );

        let converted = convert(device, codec.skip(done), [from, to], &chunk, len)?;
        match &output {
            Some(output) => output.write(0, |mut file| file.write_all(&converted))?,
            None => io::stdout().write_all(&converted).and_then(|()| io::stdout().flush())?,
        }
        done += len as u64;
        if len < CHUNK_ELEMENTS {
            stamp.map_or(Ok(()), |stamp| stamp.check(&path))?;
            return Ok(output.map_or(Ok(()), Output::commit)?);
        }
    }
}
