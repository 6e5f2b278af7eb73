//! Planning with a calibration file.

use std::collections::HashMap;

use mxcast::{Matrix, Recipe, Scheme};

use super::plan::Step;
use crate::error::{Result, ensure};
use crate::form::{elements, rows_and_cols};
use crate::observer::{Observer, warning};
use crate::policy::Model;
use crate::prose::{count, list};
use crate::read::Checkpoint;
use crate::read::calibration::{Calibration, Matcher};

/// Gives each step that quantizes its statistics, where there are any. `stored_as` has the names that the
/// file knows a weight by, for those that a loader has rearranged.
pub fn add_statistics(
    calibration: &Calibration,
    source: &Checkpoint,
    stored_as: &HashMap<String, Vec<String>>,
    steps: &mut [Step<'_>],
    observer: &dyn Observer,
) -> Result<()> {
    let matcher = Matcher::new(calibration, source)?;
    let (mut missing, mut unseen, mut unseen_count) = (Vec::new(), Vec::new(), 0);
    for step in steps.iter_mut().filter(|step| step.is_quantized_anew()) {
        let (name, shape) = (&*step.source.name, &step.source.shape);
        let (mut rows, mut cols) = rows_and_cols(&shape[shape.len() - 2..]);
        if step.form.encoding().is_some_and(|to| to.is_transposed()) {
            (rows, cols) = (cols, rows);
        }
        let shape = [elements(shape) / (rows * cols), rows, cols];
        let found = match stored_as.get(name).filter(|names| !names.is_empty()) {
            Some(names) => matcher.find_inputs(names, shape)?,
            None => matcher.find(name, shape)?,
        };
        match found.as_ref().map(|found| found.matrices.iter().filter(|at| at.is_none()).count()) {
            None => missing.push(name),
            Some(0) => {}
            Some(matrices) => {
                unseen.push(name);
                unseen_count += matrices;
            }
        }
        step.statistics = found.map(Box::new);
    }
    ensure!(
        missing.is_empty() || steps.iter().any(|step| step.statistics.is_some()),
        OtherModel,
        "{}: it has none for {}",
        matcher.misfit(),
        list(&missing)
    );

    // Effects can be compared only if all or none count the outputs' sensitivity.
    let statistics = steps.iter_mut().filter_map(|step| step.statistics.as_mut());
    let mut all: Vec<_> = statistics.flat_map(|of| of.matrices.iter_mut().flatten()).collect();
    if all.iter().any(|channels| channels.sensitivity.is_none()) {
        for channels in &mut all {
            channels.sensitivity = None;
            channels.forget_rows();
        }
    }

    let path = calibration.path().display();
    if !missing.is_empty() {
        let (how_many, names) = (count(missing.len(), "tensor"), list(&missing));
        warning!(
            observer,
            Uncalibrated,
            "{path} has no statistics for {how_many}, whose error goes uncounted: {names}"
        );
    }
    let has_fixed_rule = |step: &&Step<'_>| step.is_quantized_anew() && !step.takes_statistics();
    let fixed = Vec::from_iter(steps.iter().filter(has_fixed_rule).map(|step| &*step.source.name));
    if !fixed.is_empty() {
        warning!(
            observer,
            Uncalibrated,
            "calibration lowers the error of NVFP4 and MX only under the scale rule search, so not that of {}",
            list(&fixed)
        );
    }
    if !unseen.is_empty() {
        warning!(
            observer,
            Uncalibrated,
            "{unseen_count} of the matrices saw no token in calibration, so their search is not weighted: in {}",
            list(&unseen)
        );
    }
    Ok(())
}

/// Gives each NVFP4 weight the global scale for its activations. `places` are the weights' steps.
pub fn add_input_scales(
    calibration: &Calibration,
    model: &Model<'_>,
    places: &[usize],
    steps: &mut [Step<'_>],
) -> Result<()> {
    let of_step = |&place: &usize| steps[place].statistics.as_ref()?.input_amax;
    let mut largest: Vec<_> = places.iter().map(|place| of_step(place).unwrap_or(0.0)).collect();
    model.share_largest_activations(&mut largest);
    for (&place, amax) in places.iter().zip(largest) {
        let step = &mut steps[place];
        if step.form.scheme().is_some_and(|scheme| scheme.has_global_scale()) {
            ensure!(
                amax > 0.0,
                InvalidRequest,
                "{} has no activations of {}, so that cannot have static ones; keep it, or give it another scheme",
                calibration.path().display(),
                step.source.name
            );
            // Activations get the global scale that a weight of their size would.
            let recipe = Recipe::new(Scheme::Nvfp4CompressedTensors);
            step.input_scale =
                mxcast::cpu::quantize(&recipe, Matrix::new(&[amax], 1, 1)?)?.global_scale();
        }
    }
    Ok(())
}
