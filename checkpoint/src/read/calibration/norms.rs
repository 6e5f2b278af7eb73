//! Telling another model's imatrix by its values, since it records nothing of the weights.
//!
//! Attention's input is `w * x`, where `w` is a norm's weight and `x` has a mean square of one over the
//! channels. So in the right model the mean of `importance / w^2` is one, whatever the text was.

use std::ops::RangeInclusive;

use super::{Matcher, names};
use crate::Result;
use crate::error::ensure;
use crate::read::Tensor;

/// A norm's epsilon lowers the mean, and fine-tuning moves it a little either way.
const RIGHT_MEANS: RangeInclusive<f64> = 0.9..=1.1;

impl Matcher<'_> {
    /// Fails if most of the blocks that can be checked do not fit their norms.
    pub(super) fn check_against_norms(&self) -> Result<()> {
        let (mut checked, mut misfits) = (0, Vec::new());
        for norm in self.source.tensors() {
            let Some(means) = self.means_after(norm)? else { continue };
            checked += 1;
            if !means.iter().any(|mean| RIGHT_MEANS.contains(mean)) {
                misfits.push((norm.name(), means[0]));
            }
        }
        let (name, mean) = misfits.get(misfits.len() / 2).copied().unwrap_or_default();
        ensure!(
            2 * misfits.len() <= checked,
            OtherModel,
            "{}: in {} of {checked} blocks its inputs are not what the norm gives, such as {mean:.3} \
             times the mean square after {name}",
            self.misfit(),
            misfits.len()
        );
        Ok(())
    }

    /// The mean for a norm that multiplies by `w`, and for one that multiplies by `1 + w` as Gemma's
    /// does. `None` unless this is the norm before attention, with no bias, and the file has its output.
    fn means_after(&self, norm: Tensor<'_>) -> Result<Option<[f64; 2]>> {
        let Some(layers) = names::after_norm(norm.name()) else { return Ok(None) };
        let record = layers.iter().find_map(|layer| self.calibration.0.records.get(layer));
        let bias = norm.name().replace(".weight", ".bias");
        let Some(record) = record.filter(|record| {
            norm.shape() == [record.importance.len]
                && record.counts[0] > 0.0
                && norm.located.form.float().is_some()
                && self.source.find(&bias).is_none()
        }) else {
            return Ok(None);
        };
        let (sums, weights) = (self.calibration.read(record.importance)?, norm.to_f32()?);
        Ok(Some([0.0, 1.0].map(|offset| {
            let factors = weights.iter().map(|&weight| offset + f64::from(weight));
            let live = factors.zip(&sums).filter(|&(factor, _)| factor != 0.0);
            let ratios = live.clone().map(|(factor, &sum)| f64::from(sum) / (factor * factor));
            ratios.sum::<f64>() / (live.count() as f64 * record.counts[0])
        })))
    }
}
