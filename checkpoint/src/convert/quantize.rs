//! Planning to quantize a checkpoint.

use std::collections::{BTreeMap, HashMap};

use mxcast::Scheme;

use super::calibrated::{add_input_scales, add_statistics};
use super::dequantize::decoding_steps;
use super::options::{IfQuantized, QuantizeOptions};
use super::plan::{Action, Plan, Step};
use super::provenance::Provenance;
use super::unscaled;
use crate::Dtype;
use crate::config::Config;
use crate::error::{Context, Result, bail, ensure, error};
use crate::form::{Convention, Encoding, Form, ScaleOrder, Stacking, elements};
use crate::observer::{Observer, warning};
use crate::policy::{
    Activations, Choice, Engine, Kept, Model, TensorRecipe, Weight, check_describable, llama_cpp,
};
use crate::prose::list;
use crate::read::convention::Located;
use crate::read::{CONFIG, Folder, SideFiles};
use crate::read::{Checkpoint, Tensor};

impl<'a> Plan<'a> {
    /// Plans to quantize a checkpoint, asking `choose` what is wanted for each tensor.
    ///
    /// In a model, tensors that engines need plain are kept, and the config gets what they need to
    /// load the rest. So it is with a GGUF file and llama.cpp. `observer` hears of each engine that will
    /// refuse the result. Only headers are read, but for a GGUF file's weights that are meant for NVFP4:
    /// one that is too small or too large for it gets MXFP4.
    ///
    /// # Errors
    /// If nothing would be quantized, the checkpoint is quantized already and the options do not
    /// allow that, a model has no config, the output cannot describe what is asked for, the
    /// calibration is another model's, or an [engine](QuantizeOptions::engines) would not be served.
    pub fn quantize(
        source: &'a Checkpoint,
        options: &QuantizeOptions,
        mut choose: impl FnMut(Tensor<'a>) -> Choice,
        observer: &dyn Observer,
    ) -> Result<Self> {
        let choices: Vec<_> = source.tensors().map(&mut choose).collect();
        let config = check_request(source, &choices, options)?;
        let mut steps = starting_steps(source, options.if_quantized)?;
        let (mut places, mut weights) = (Vec::new(), Vec::new());
        for (place, (step, choice)) in steps.iter_mut().zip(choices).enumerate() {
            if step.action != Action::Drop {
                let Located { name, shape, .. } = step.source;
                let (decision, stacking) = (decide_alone(step, choice), Stacking::Tall);
                let weight = Weight { name, shape, choice, decision, stacking, role: None };
                match (&step.form, llama_cpp::in_q8(&weight).filter(|_| source.is_gguf())) {
                    (Form::Plain(dtype), Some(is_embedding_or_head))
                        if let Some(from) = dtype.float() =>
                    {
                        (step.form, step.action) =
                            (Form::Plain(Dtype::Q8_0), Action::ToQ8 { from, is_embedding_or_head });
                    }
                    _ => {
                        places.push(place);
                        weights.push(weight);
                    }
                }
            }
        }

        let side_files = SideFiles::of(source)?;
        let add_statistics = |steps: &mut [Step<'_>]| {
            let calibration = options.calibration.as_ref();
            calibration.map_or(Ok(()), |file| {
                add_statistics(file, source, &HashMap::new(), steps, observer)
            })
        };
        let (new_config, verdicts, movable) = if let Some(config) = config {
            let model = Model::select(config, weights, options.activations);
            apply(source, &model.weights, &model.fused, &places, &mut steps)?;
            add_statistics(&mut steps)?;
            if let (Activations::Static, Some(file)) = (options.activations, &options.calibration) {
                add_input_scales(file, &model, &places, &mut steps)?;
            }
            let mut quantization = model.quantization_config(&side_files.matrices);
            let provenance = Provenance {
                source: &source.path,
                earlier: config.quantization(),
                activations: options.activations,
                calibration: options.calibration.as_ref(),
                options: &options.recorded,
            };
            provenance.put(&steps, &mut quantization)?;
            let verdicts = model.judge(options.engines.as_deref(), observer)?;
            warn_if_much_is_kept(source, &model.weights, observer);
            let movable = movable(model.units_of_choice(), &model.weights, &places);
            (Some(config.with_quantization(Some(&quantization))?), verdicts, movable)
        } else {
            weights.iter_mut().for_each(keep_tiles_within_matrices);
            let verdict = source.is_gguf().then(|| llama_cpp::select(&mut weights));
            apply(source, &weights, &[], &places, &mut steps)?;
            add_statistics(&mut steps)?;
            if source.is_gguf() {
                unscaled::move_out_of_range(source, &mut steps, &options.workers, observer)?;
                warn_if_much_is_kept(source, &weights, observer);
            }
            let alone = (0..weights.len()).map(|index| vec![index]).collect();
            (None, Vec::from_iter(verdict), movable(alone, &weights, &places))
        };
        let mut plan =
            Self::new(source, steps, side_files, new_config.as_ref(), options.activations)?;
        (plan.allows_non_finite, plan.verdicts) = (options.allows_non_finite, verdicts);
        (plan.calibration, plan.movable) = (options.calibration.clone(), movable);
        Ok(plan)
    }
}

/// Returns the config, if the checkpoint is a model.
fn check_request<'a>(
    source: &'a Checkpoint,
    choices: &[Choice],
    options: &QuantizeOptions,
) -> Result<Option<&'a Config>> {
    let activations = options.activations;
    let mut recipes = choices.iter().filter_map(|choice| match choice {
        Choice::Linear(recipe) | Choice::Matrix(recipe) => Some(recipe),
        Choice::Keep | Choice::Q8_0 => None,
    });
    let mut schemes = recipes.clone().map(TensorRecipe::scheme);
    ensure!(
        schemes.clone().all(|scheme| scheme != Scheme::Nvfp4TransformerEngine),
        InvalidRequest,
        "no checkpoint format has Transformer Engine's convention: use nvfp4"
    );
    ensure!(
        source.is_gguf() || !choices.contains(&Choice::Q8_0),
        InvalidRequest,
        "only a GGUF file takes q8_0"
    );
    for &engine in options.engines.iter().flatten() {
        let (is_read, what) = match engine {
            Engine::Mxcast => continue,
            Engine::LlamaCpp => (source.is_gguf(), "a GGUF file"),
            _ => (source.is_model(), "a model's folder"),
        };
        let path = source.path.display();
        ensure!(
            is_read,
            InvalidRequest,
            "for {engine} the input must be {what}, and {path} is not"
        );
    }
    if source.is_gguf() {
        ensure!(
            activations != Activations::Static,
            InvalidRequest,
            "a GGUF file takes no static activations: llama.cpp scales them as it runs"
        );
        ensure!(
            !options.allows_non_finite,
            InvalidRequest,
            "NaN and Inf cannot be allowed in a GGUF file, whose FP4 has no NaN"
        );
        return recipes.try_for_each(llama_cpp::check_storable).map(|()| None);
    }
    let Some(Folder { path, config, .. }) = &source.folder else {
        ensure!(
            matches!(activations, Activations::Auto | Activations::None),
            InvalidRequest,
            "activations are declared in a model's config, and a lone file has none"
        );
        return Ok(None);
    };
    schemes.clone().try_for_each(|scheme| check_describable(scheme, activations))?;
    if activations == Activations::Static {
        ensure!(
            schemes.any(|scheme| scheme.has_global_scale()),
            InvalidRequest,
            "only NVFP4 has static activations"
        );
        ensure!(
            options.calibration.as_ref().is_some_and(|file| file.has_input_amax()),
            InvalidRequest,
            "static activations need the largest of each layer's, which mxcast's calibration file has and an imatrix lacks"
        );
    }
    let path = path.join(CONFIG);
    let missing = || {
        error!(
            Truncated,
            "{} is missing; to convert tensors alone, name their file",
            path.display()
        )
    };
    config.as_ref().ok_or_else(missing).map(Some)
}

/// The steps of those groups of weights that a budget may move to 8 bits.
fn movable(
    mut groups: Vec<Vec<usize>>,
    weights: &[Weight<'_>],
    places: &[usize],
) -> Vec<Vec<usize>> {
    let may_move = |weight: &Weight<'_>| {
        matches!(weight.choice, Choice::Linear(_))
            && weight.scheme().is_some_and(|scheme| scheme.element_bits() < 8)
            && weight.stacking != Stacking::Blocks
    };
    groups.retain(|group| group.iter().all(|&member| may_move(&weights[member])));
    groups.iter_mut().flatten().for_each(|member| *member = places[*member]);
    groups
}

/// The steps that give the checkpoint that is to be quantized. Quantizing another tool's codes or
/// scales would ruin its tensors.
fn starting_steps(source: &Checkpoint, if_quantized: IfQuantized) -> Result<Vec<Step<'_>>> {
    if let Err(unknown) = source.check_decodable() {
        bail!(UnknownConvention, "{} is already quantized: {unknown}", source.path.display());
    }
    if if_quantized == IfQuantized::Requantize {
        return decoding_steps(source, None);
    }
    ensure!(
        source.config().and_then(Config::quantization).is_none(),
        AlreadyQuantized,
        "the model is already quantized: {} has a quantization_config",
        source.path.join(CONFIG).display()
    );
    let may_extend =
        if_quantized == IfQuantized::Extend && !source.is_model() && !source.has_foreign_tensors();
    let is_quantized = |form: &Form| form.scheme().is_some() || form.is_q8();
    if let Some(tensor) =
        source.tensors.iter().find(|tensor| is_quantized(&tensor.form) && !may_extend)
    {
        let (file, Located { name, form, .. }) = (source.file_of(tensor).display(), tensor);
        bail!(AlreadyQuantized, "{file} is already quantized: tensor {name} is {form}");
    }
    Ok(source.tensors.iter().map(Step::copy).collect())
}

pub fn decide_alone(step: &Step<'_>, choice: Choice) -> Result<TensorRecipe, Kept> {
    match choice {
        _ if step.form.scheme().is_some() => Err(Kept::AlreadyQuantized),
        _ if step.source.shape.len() < 2 => Err(Kept::NotAMatrix),
        _ if elements(&step.source.shape) == 0 => Err(Kept::Empty),
        Choice::Keep => Err(Kept::NotSelected),
        _ if step.form.float().is_none() => Err(Kept::OtherType),
        Choice::Q8_0 => Err(Kept::NotSelected),
        Choice::Linear(recipe) | Choice::Matrix(recipe) => Ok(recipe),
    }
}

/// A stack whose matrices are whole tiles is stored as one tall matrix.
fn keep_tiles_within_matrices(weight: &mut Weight<'_>) {
    if let (Some(scheme), [stack @ .., rows, _]) = (weight.scheme(), weight.shape)
        && scheme.block_shape().0.is_some_and(|tile| rows % tile != 0)
        && stack.iter().any(|&axis| axis > 1)
    {
        weight.stacking = Stacking::Separate;
    }
}

/// Gives each weight's decision to its step, whose number is in `places`.
pub fn apply(
    source: &Checkpoint,
    weights: &[Weight<'_>],
    fused: &[Vec<usize>],
    places: &[usize],
    steps: &mut [Step<'_>],
) -> Result<()> {
    if !steps.iter().any(|step| matches!(step.action, Action::ToQ8 { .. })) {
        check_any_is_quantized(source, weights)?;
    }
    let mut groups: Vec<_> = (0..weights.len()).collect();
    for members in fused {
        let has_global_scale = |&&member: &&usize| {
            weights[member].scheme().is_some_and(|scheme| scheme.has_global_scale())
        };
        members
            .iter()
            .filter(has_global_scale)
            .for_each(|&member| groups[member] = members[0] + weights.len());
    }
    for ((weight, &place), group) in weights.iter().zip(places).zip(groups) {
        let step = &mut steps[place];
        step.kept = weight.decision.err();
        if let (Ok(recipe), Some(original)) = (weight.decision, step.form.float()) {
            let (scheme, convention) = match (source.is_gguf(), recipe.scheme()) {
                (true, Scheme::Nvfp4CompressedTensors) => (Scheme::Nvfp4, Convention::Gguf),
                (true, scheme) => (scheme, Convention::Gguf),
                (false, scheme) => (scheme, Convention::Mxcast),
            };
            let encoding = Encoding {
                scheme,
                original,
                convention,
                scale_rule: Some(recipe.scale_rule()),
                stacking: weight.stacking.clone(),
                scale_order: ScaleOrder::Linear,
            };
            encoding.check_fits(weight.shape).in_tensor(weight.name)?;
            (step.form, step.action) = (Form::Quantized(encoding), Action::Quantize { group });
        }
    }
    Ok(())
}

fn check_any_is_quantized(source: &Checkpoint, weights: &[Weight<'_>]) -> Result<()> {
    let (path, mut kept) = (source.path.display(), BTreeMap::<_, Vec<_>>::new());
    ensure!(!weights.is_empty(), NothingToConvert, "nothing to quantize: {path} has no tensor");
    for weight in weights {
        let Err(reason) = weight.decision else { return Ok(()) };
        kept.entry(reason).or_default().push(weight.name);
    }
    let reasons: Vec<_> =
        kept.iter().map(|(reason, names)| format!("{} ({reason})", list(names))).collect();
    let types = match source.undecodable_types().join(", ") {
        types if types.is_empty() => types,
        types => format!("; it is in {types}, which mxcast cannot decode"),
    };
    bail!(
        NothingToConvert,
        "nothing to quantize in {path}, whose tensors are all kept: {}{types}",
        reasons.join("; ")
    )
}

/// Embeddings and heads are much of a small model, and nobody expects them to shrink.
fn warn_if_much_is_kept(source: &Checkpoint, weights: &[Weight<'_>], observer: &dyn Observer) {
    let mut by_reason = BTreeMap::<_, (usize, &str)>::new();
    for weight in weights {
        if let Err(reason) = weight.decision
            && ![Kept::Embedding, Kept::OutputHead].contains(&reason)
        {
            by_reason.entry(reason).or_insert((0, weight.name)).0 += elements(weight.shape);
        }
    }
    let all: usize = source.tensors.iter().map(|tensor| elements(&tensor.shape)).sum();
    let kept: usize = by_reason.values().map(|&(elements, _)| elements).sum();
    if let Some((reason, (_, name))) = by_reason.iter().max_by_key(|(_, (elements, _))| elements)
        && kept >= all / 4
    {
        let share = (kept as u128 * 100) / all as u128;
        warning!(
            observer,
            MuchKept,
            "{share}% of the model's weights are kept as they are, the most like {name} ({reason})"
        );
    }
}
