//! Planning to turn a quantized checkpoint into a plain one.

use super::draft::chunks;
use super::plan::{Action, Plan, Step};
use crate::Activations;
use crate::FloatType;
use crate::error::{Result, bail, ensure};
use crate::form::{CODES, Form};
use crate::read::Checkpoint;
use crate::read::SideFiles;
use crate::read::convention::{Leftover, Located, ggml, leftover};

impl<'a> Plan<'a> {
    /// Plans to decode every quantized tensor, to `float` or else to the type that it had. Stacked
    /// experts get their names and shapes back, and the other tensors are copied.
    ///
    /// # Errors
    /// If nothing is quantized, or something is in a way that mxcast cannot decode.
    pub fn dequantize(source: &'a Checkpoint, float: Option<FloatType>) -> Result<Self> {
        source.check_decodable()?;
        let steps = decoding_steps(source, float)?;
        if steps.iter().all(|step| step.action != Action::Decode) {
            let (path, types) = (source.path.display(), source.undecodable_types().join(", "));
            ensure!(
                types.is_empty(),
                UnknownConvention,
                "nothing to dequantize: {path} is in {types}, which mxcast cannot decode"
            );
            bail!(NothingToConvert, "nothing to dequantize: {path} has no quantized tensor");
        }
        let mut config =
            source.config().map(|config| config.with_quantization(None)).transpose()?;
        if let (Some(config), Some(float)) = (&mut config, float) {
            *config = config.with_dtype(float)?;
        }
        Self::new(source, steps, SideFiles::of(source)?, config.as_ref(), Activations::None)
    }
}

/// The steps that give the plain checkpoint.
pub fn decoding_steps(source: &Checkpoint, float: Option<FloatType>) -> Result<Vec<Step<'_>>> {
    let is_foreign = source.has_foreign_tensors() || source.declared.has_foreign_scales;
    let mut steps = Vec::with_capacity(source.tensors.len());
    let recorded = source.gguf.as_ref().map(ggml::recorded_sources).unwrap_or_default();
    let likely = ggml::likely_source(source.tensors.iter().map(|tensor| tensor.parts[0].dtype));
    for tensor in &source.tensors {
        let (form, action) = match &tensor.form {
            Form::Quantized(from) => {
                (Form::Plain(float.unwrap_or(from.original).into()), Action::Decode)
            }
            blocks if blocks.is_q8() => {
                let float = float.or(recorded.get(&*tensor.name).copied()).unwrap_or(likely);
                (Form::Plain(float.into()), Action::Decode)
            }
            plain if is_foreign && is_left_over(source, tensor)? => (plain.clone(), Action::Drop),
            plain
                if source.declared.is_quantized && tensor.name.ends_with(".input_global_scale") =>
            {
                (plain.clone(), Action::Drop)
            }
            plain => (plain.clone(), Action::Copy),
        };
        steps.push(Step::new(tensor, form, action));
    }
    Ok(steps)
}

/// The tensors that a plain model has no use for, such as the scales of activations.
pub fn leftovers(checkpoint: &Checkpoint) -> Result<Vec<&str>> {
    let steps = decoding_steps(checkpoint, None)?;
    Ok(steps
        .iter()
        .filter(|step| step.action == Action::Drop)
        .map(|step| &*step.source.name)
        .collect())
}

/// Whether another tool's tensor means nothing in a plain model, whose loader would not expect it.
fn is_left_over(source: &Checkpoint, tensor: &Located) -> Result<bool> {
    let belongs = |suffix| {
        let owner = tensor.name.strip_suffix(suffix).and_then(|name| source.find(name));
        owner.is_some_and(|owner| owner.form.scheme().is_some())
    };
    Ok(match leftover(&tensor.name, &source.declared) {
        None => false,
        Some(Leftover::Unused | Leftover::OfCache) => true,
        Some(Leftover::Beside(suffix)) => belongs(suffix),
        Some(Leftover::ZeroPoint(suffix)) if !belongs(suffix) => false,
        Some(Leftover::ZeroPoint(_)) => {
            for runs in chunks(tensor.bytes()) {
                ensure!(
                    source.read_runs(tensor, CODES, runs)?.iter().all(|&byte| byte == 0),
                    UnknownConvention,
                    "tensor {} of {} is not zero, and mxcast decodes only symmetric schemes",
                    tensor.name,
                    source.file_of(tensor).display()
                );
            }
            true
        }
    })
}
