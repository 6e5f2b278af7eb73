//! `mxcast dequantize`

use std::fmt;
use std::io::Write;

use anyhow::Result;
use mxcast_checkpoint::{FloatType, Plan};
use serde::Serialize;

use super::rewrite;
use crate::session::Session;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The type to decode to: f32, f16 or bf16; tensors that are not quantized keep theirs [default: the original type,
    /// else bf16, or f16 in GGUF]
    #[arg(long)]
    dtype: Option<FloatType>,
    #[command(flatten)]
    files: rewrite::Args,
}

pub fn run(args: &Args, session: &Session, out: &mut dyn Write) -> Result<()> {
    let source = args.files.open(session)?;
    let plan = Plan::dequantize(&source, args.dtype)?;
    session.warn_of_undecodable(source.tensors(), "stay as they are");
    let (files, _) = args.files.carry_out(&plan, session)?;
    args.files.style.write(&Report { files, dropped: rewrite::dropped(&plan) }, out)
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
