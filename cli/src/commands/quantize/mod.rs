//! `mxcast quantize`

mod choices;
mod report;

use anyhow::{Result, anyhow};
use mxcast_checkpoint::{
    Checkpoint, Convention, Error, ErrorKind, IfQuantized, Plan, QuantizeOptions, Tensor,
};

use self::choices::Choices;
use self::report::Report;
use super::rewrite;
use crate::codec_options::usage_error;
use crate::progress::Terminal;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Activations {
    /// For the FP8 schemes and MXFP8
    Auto,
    /// For no scheme: weights only
    None,
    /// For every scheme; NVFP4 cannot
    Dynamic,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    choices: Choices,
    /// Whether a model's config asks engines to quantize activations too
    #[arg(long, default_value = "auto", ignore_case = true, value_name = "WHEN")]
    activations: Activations,
    /// Take a quantized model or file, and write what dequantizing and then quantizing it would
    #[arg(long)]
    requantize: bool,
    /// Go on if a weight holds NaN or Inf; its whole block will decode to NaN
    #[arg(long)]
    allow_non_finite: bool,
    #[command(flatten)]
    files: rewrite::Args,
}

pub fn run(args: &Args) -> Result<()> {
    args.choices.check()?;
    let source = args.files.open()?;
    args.choices.warn_of_unused(&source);
    let choose = |tensor: Tensor<'_>| args.choices.choose(tensor.name());
    let plan = Plan::quantize(&source, &args.options(), choose, &Terminal::new("planning"))
        .map_err(|error| explain(&source, error))?;
    let (files, outcome) = args.files.carry_out(&plan)?;
    args.files.style.print(&Report::new(files, args.choices.usual(), &plan, outcome.as_ref()))
}

impl Args {
    fn options(&self) -> QuantizeOptions {
        let activations = match self.activations {
            Activations::Auto => mxcast_checkpoint::Activations::Auto,
            Activations::None => mxcast_checkpoint::Activations::None,
            Activations::Dynamic => mxcast_checkpoint::Activations::Dynamic,
        };
        let if_quantized = match self.choices.names_tensors() {
            _ if self.requantize => IfQuantized::Requantize,
            true => IfQuantized::Extend,
            false => IfQuantized::Refuse,
        };
        let options =
            QuantizeOptions::default().activations(activations).if_quantized(if_quantized);
        options.allow_non_finite(self.allow_non_finite)
    }
}

fn explain(source: &Checkpoint, error: Error) -> anyhow::Error {
    let is_foreign =
        |tensor: Tensor<'_>| tensor.convention().is_some_and(|by| by != Convention::Mxcast);
    match error.kind() {
        ErrorKind::InvalidRequest => usage_error(error),
        ErrorKind::AlreadyQuantized if source.is_model() || source.tensors().any(is_foreign) => {
            anyhow!("{error}; pass --requantize, or dequantize it first")
        }
        ErrorKind::AlreadyQuantized => anyhow!(
            "{error}; to quantize more of its tensors, name them with --include, and to start over, pass --requantize"
        ),
        _ => error.into(),
    }
}
