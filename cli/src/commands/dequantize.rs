//! `mxcast dequantize`

use std::fmt;

use anyhow::Result;
use mxcast_checkpoint::Plan;
use serde::Serialize;

use super::rewrite;
use crate::dtype::Wide;
use crate::input::warn_of_undecodable;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The type to decode to; tensors that are not quantized keep theirs [default: the original type,
    /// else bf16, or f16 in GGUF]
    #[arg(long, ignore_case = true)]
    dtype: Option<Wide>,
    #[command(flatten)]
    files: rewrite::Args,
}

pub fn run(args: &Args) -> Result<()> {
    let source = args.files.open()?;
    let plan = Plan::dequantize(&source, args.dtype.map(Wide::float_type))?;
    warn_of_undecodable(source.tensors(), "stay as they are");
    let (files, _) = args.files.carry_out(&plan)?;
    args.files.style.print(&Report { files, dropped: rewrite::dropped(&plan) })
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    files: rewrite::Report,
    dropped: Vec<&'a str>,
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        rewrite::write_dropped(f, &self.dropped)?;
        self.files.fmt(f)
    }
}
