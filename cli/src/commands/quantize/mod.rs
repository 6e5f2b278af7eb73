//! `mxcast quantize`

mod budget;
mod choices;
mod report;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use mxcast_checkpoint::{
    Calibration, Checkpoint, Choice, Convention, Engine, Error, ErrorKind, IfQuantized, Plan,
    QuantizeOptions, Tensor, Verdict,
};

use self::choices::Choices;
use self::report::Report;
use super::rewrite;
use crate::codec_options::usage_error;
use crate::session::Session;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Activations {
    /// For the FP8 schemes and MXFP8
    Auto,
    /// For no scheme: weights only
    None,
    /// For every scheme; NVFP4 can only in GGUF
    Dynamic,
    /// As auto, and for NVFP4 too, with scales from --calibration
    Static,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    choices: Choices,
    /// Lower the error by what `python -m mxcast.calibrate` recorded, or by llama.cpp's imatrix
    #[arg(long, value_name = "FILE", required_if_eq("activations", "static"))]
    calibration: Option<PathBuf>,
    /// Move the most sensitive layers to fp8_row, or in GGUF to q8_0, up to this mean of bits for each
    /// quantized weight
    #[arg(long, value_name = "N", value_parser = budget::parse, requires = "calibration")]
    bits: Option<f64>,
    /// Whether a model's config asks engines to quantize activations too
    #[arg(long, default_value = "auto", ignore_case = true, value_name = "WHEN")]
    activations: Activations,
    /// The engines that must run the model: transformers, vllm, sglang, llama.cpp or mxcast [default: any
    /// may refuse it, but none may run it wrongly]
    #[arg(long = "for", value_name = "ENGINE,...", value_delimiter = ',')]
    engines: Option<Vec<Engine>>,
    /// Take a quantized model or file, and write what dequantizing and then quantizing it would
    #[arg(long)]
    requantize: bool,
    /// Go on if a weight holds NaN or Inf; its whole block will decode to NaN
    #[arg(long)]
    allow_non_finite: bool,
    #[command(flatten)]
    files: rewrite::Args,
}

pub fn run(args: &Args, session: &Session, out: &mut dyn Write) -> Result<()> {
    args.choices.check()?;
    let options = args.options(session)?;
    let source = args.files.open(session)?;
    let chooser = args.choices.chooser(&source)?;
    let choose = |tensor: Tensor<'_>| chooser(tensor.name());
    let explained = |error: Error| match error.kind() {
        ErrorKind::EngineUnserved => with_engines_served(error, &source, &options, choose),
        _ => explain(&source, error),
    };
    let mut moved = None;
    if let Some(bits) = args.bits {
        // Only the final plan's warnings count.
        let plan = Plan::quantize(&source, &options, choose, &()).map_err(explained)?;
        let workers = args.files.prepare(&plan, session)?;
        let observer = &*(session.observe)("measuring");
        moved = Some(plan.choose_for_budget(bits, &workers, observer).map_err(explained)?);
    }
    let choose = |tensor: Tensor<'_>| {
        let wider = moved.as_ref().and_then(|moved| moved.choice_for(tensor.name()));
        wider.map_or_else(|| choose(tensor), |wider| args.choices.with_scale_rule(wider))
    };
    let plan = Plan::quantize(&source, &options, choose, &*(session.observe)("planning"))
        .map_err(explained)?;
    let (files, outcome) =
        args.files.carry_out(&plan, session).map_err(|error| match crate::hints::kind(&error) {
            // The usual hint names a flag that GGUF refuses.
            Some(ErrorKind::NonFinite) if source.is_gguf() => {
                anyhow!("{error:#}; leave it out with --exclude")
            }
            _ => error,
        })?;
    let report =
        Report::new(files, args.choices.usual(), &plan, outcome.as_ref(), source.is_gguf());
    let report = report.with_activations(matches!(args.activations, Activations::Static));
    args.files
        .style
        .write(&report.with_budget(moved.map(|moved| budget::globs(&moved, &source))), out)
}

impl Args {
    fn options(&self, session: &Session) -> Result<QuantizeOptions> {
        let activations = match self.activations {
            Activations::Auto => mxcast_checkpoint::Activations::Auto,
            Activations::None => mxcast_checkpoint::Activations::None,
            Activations::Dynamic => mxcast_checkpoint::Activations::Dynamic,
            Activations::Static => mxcast_checkpoint::Activations::Static,
        };
        let if_quantized = match self.choices.names_tensors() {
            _ if self.requantize => IfQuantized::Requantize,
            true => IfQuantized::Extend,
            false => IfQuantized::Refuse,
        };
        let options =
            QuantizeOptions::default().activations(activations).if_quantized(if_quantized);
        let options = options.allow_non_finite(self.allow_non_finite);
        let options =
            self.bits.into_iter().fold(options, |options, bits| options.record("bits", bits));
        let options = self
            .choices
            .globs()
            .fold(options, |options, (flag, globs)| options.record(flag, globs));
        let options = options.workers(self.files.planning_workers(session));
        let options = self.engines.iter().fold(options, |options, named| options.engines(named));
        Ok(match &self.calibration {
            Some(path) => options.calibration(&Calibration::open(path)?),
            None => options,
        })
    }
}

/// Adds the flag under which the same choice can be written.
fn with_engines_served<'a>(
    error: Error,
    source: &'a Checkpoint,
    options: &QuantizeOptions,
    choose: impl FnMut(Tensor<'a>) -> Choice,
) -> anyhow::Error {
    let plan = Plan::quantize(source, &options.clone().engines(&[Engine::Mxcast]), choose, &());
    let verdicts = plan.iter().flat_map(Plan::verdicts);
    let served = verdicts.filter(|verdict| verdict.refusal().is_none()).map(Verdict::engine);
    let names = Vec::from_iter(served.map(|engine| engine.to_string().to_lowercase())).join(",");
    let names = if names.is_empty() { "mxcast" } else { &names };
    anyhow!("{error}. To write it as it was asked for, pass --for {names}")
}

fn explain(source: &Checkpoint, error: Error) -> anyhow::Error {
    let is_foreign =
        |tensor: Tensor<'_>| tensor.convention().is_some_and(|by| by != Convention::Mxcast);
    match error.kind() {
        ErrorKind::InvalidRequest => usage_error(error),
        ErrorKind::AlreadyQuantized
            if source.is_model() || source.is_gguf() || source.tensors().any(is_foreign) =>
        {
            anyhow!("{error}; pass --requantize, or dequantize it first")
        }
        ErrorKind::AlreadyQuantized => anyhow!(
            "{error}; to quantize more of its tensors, name them with --include, and to start over, pass --requantize"
        ),
        _ => error.into(),
    }
}
