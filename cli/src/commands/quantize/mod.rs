//! `mxcast quantize`

mod convert;
mod plan;
mod report;

use anyhow::Result;
use mxcast::{Format, Recipe, ScaleRule, Scheme};

use self::convert::Converter;
use self::plan::Plan;
use self::report::Report;
use super::rewrite;
use crate::codec_options::usage_error;
use crate::report::{count, warn};
use crate::selection::Selection;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// mxfp4, mxfp6, mxfp8, nvfp4, fp8_row, or another that `mxcast formats` lists
    #[arg(long)]
    scheme: Scheme,
    /// How a block's scale is chosen: floor, ceil, even, rceil or search for MX; amax or search for
    /// NVFP4 [default: search]
    #[arg(long, value_name = "RULE")]
    scale_rule: Option<ScaleRule>,
    #[command(flatten)]
    selection: Selection,
    /// Go on if a weight holds NaN or Inf; its whole block will decode to NaN
    #[arg(long)]
    allow_non_finite: bool,
    #[command(flatten)]
    files: rewrite::Args,
}

pub fn run(args: &Args) -> Result<()> {
    // Files hold NVFP4 in the convention of compressed-tensors, whose names they use.
    let scheme =
        if args.scheme == Scheme::Nvfp4 { Scheme::Nvfp4CompressedTensors } else { args.scheme };
    let default_rule =
        if scheme.scale_format() == Format::F32 { ScaleRule::Amax } else { ScaleRule::Search };
    let scale_rule = args.scale_rule.unwrap_or(default_rule);
    Recipe::new(args.scheme).scale_rule(scale_rule).layout(0, 0).map_err(usage_error)?;

    let source = args.files.open()?;
    args.selection.warn_of_unused(source.tensors.keys());
    let plan = Plan::new(&source, scheme, scale_rule, &args.selection)?;
    let (files, outcomes) =
        args.files.rewrite(&source, &plan.tensors, plan.config.as_ref(), |job, names| {
            Converter { job, scheme, scale_rule, allows_non_finite: args.allow_non_finite }
                .run(names)
        })?;
    for (name, outcome) in outcomes.iter().filter(|(_, outcome)| outcome.non_finite > 0) {
        let places = count(outcome.non_finite, "element");
        warn(format_args!(
            "tensor {name} has NaN or Inf in {places}, whose blocks will decode to NaN"
        ));
    }
    args.files.style.print(&Report::new(files, &plan, &outcomes))
}
