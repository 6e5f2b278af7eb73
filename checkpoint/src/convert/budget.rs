//! Spending a budget of bits on the layers whose errors matter most.

use std::collections::HashSet;

use mxcast::Scheme;

use super::Workers;
use super::job::Job;
use super::plan::{Action, Plan, Step};
use crate::error::{Result, ensure};
use crate::form::{Encoding, Form, elements};
use crate::{Choice, Dtype, Observer, TensorRecipe};

/// The tensors to which [`Plan::choose_for_budget`] gives a wider scheme.
#[derive(Clone, Debug)]
pub struct BudgetChoice<'a> {
    groups: Vec<Vec<&'a str>>,
    names: HashSet<&'a str>,
    is_gguf: bool,
}

impl<'a> BudgetChoice<'a> {
    /// The choice for the tensor of this name, if the budget changes that.
    pub fn choice_for(&self, name: &str) -> Option<Choice> {
        let in_fp8 = self.scheme_for(name).map(TensorRecipe::new).map(Choice::Matrix);
        in_fp8.or(self.names.contains(name).then_some(Choice::Q8_0))
    }

    /// The scheme of that choice. In a GGUF file, where the choice is Q8_0, there is none.
    pub fn scheme_for(&self, name: &str) -> Option<Scheme> {
        (self.names.contains(name) && !self.is_gguf).then_some(Scheme::Fp8Row)
    }

    /// Their names, the best buys first. Each group is a layer, a fused group or a layer's experts.
    pub fn groups(&self) -> impl Iterator<Item = &[&'a str]> {
        self.groups.iter().map(Vec::as_slice)
    }
}

impl<'a> Plan<'a> {
    /// The mean bits that each quantized weight takes, with its scales. NaN if none is quantized. A GGUF
    /// file's embedding and head do not count while they are in Q8_0.
    pub fn bits_per_weight(&self) -> f64 {
        let (bytes, weights) = self.quantized_size();
        8.0 * bytes as f64 / weights as f64
    }

    /// Chooses the tensors to give [`Scheme::Fp8Row`] instead, or in a GGUF file Q8_0, so that
    /// [`bits_per_weight`](Self::bits_per_weight) stays within `bits`. Plan again to carry that out.
    ///
    /// It quantizes the whole checkpoint once, writing nothing, and takes first what removes the most
    /// [error](crate::Outcome::error_share) for each byte. What has no statistics comes last. A tensor that
    /// was chosen as a [`Choice::Matrix`](crate::Choice::Matrix) keeps its scheme, and so does its group.
    ///
    /// # Errors
    /// If the plan has no calibration, has nothing to move, or takes more than `bits`
    /// as it is; and those of reading, as in [`Plan::write`].
    pub fn choose_for_budget(
        &self,
        bits: f64,
        workers: &Workers,
        observer: &dyn Observer,
    ) -> Result<BudgetChoice<'a>> {
        ensure!(self.calibration.is_some(), InvalidRequest, "a budget needs calibration");
        let is_gguf = self.source.is_gguf();
        let wider = if is_gguf { "q8_0" } else { "fp8_row" };
        ensure!(
            !self.movable.is_empty(),
            InvalidRequest,
            "a budget moves layers of 4 or 6 bits to {wider}, and none is free to move"
        );
        let (bytes, weights) = self.quantized_size();
        let mut left = bits * weights as f64 / 8.0 - bytes as f64;
        ensure!(
            left >= 0.0,
            InvalidRequest,
            "a budget of {bits} bits is too small: the weights take {:.3} with none moved to {wider}",
            (self.bits_per_weight() * 1e3).ceil() / 1e3
        );

        self.source.store.expect_contents(&self.source.shard_paths().collect::<Vec<_>>())?;
        let measured = Job::new(self, &(), workers, observer).measure()?;
        // At 8 bits the error is about the same small share of each layer's, so it does not change the order.
        let mut offers: Vec<_> = (self.movable.iter())
            .map(|group| {
                let cost: f64 = group.iter().map(|&at| cost_of_moving(&self.steps[at])).sum();
                let effect: f64 = group.iter().map(|&at| measured[at].effect).sum();
                (effect / cost.max(1.0), cost, group)
            })
            .collect();
        offers.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut groups = Vec::<Vec<_>>::new();
        for (_, cost, group) in offers {
            if cost <= left {
                left -= cost;
                groups.push(group.iter().map(|&at| &*self.steps[at].source.name).collect());
            }
        }
        Ok(BudgetChoice { names: groups.iter().flatten().copied().collect(), groups, is_gguf })
    }

    /// The bytes and the elements of what it quantizes.
    fn quantized_size(&self) -> (u64, usize) {
        let is_layer = |step: &Step<'_>| {
            matches!(step.action, Action::ToQ8 { is_embedding_or_head: false, .. })
        };
        let steps = self.steps.iter().filter(|step| step.is_quantized_anew() || is_layer(step));
        (steps.clone().map(bytes).sum(), steps.map(|step| elements(&step.source.shape)).sum())
    }
}

fn bytes(step: &Step<'_>) -> u64 {
    let of_part = |part| step.part_bytes(part).expect("its size was checked as it was placed");
    (0..step.part_count()).map(of_part).sum()
}

/// The bytes that a step's tensor gains at 8 bits.
fn cost_of_moving(step: &Step<'_>) -> f64 {
    let encoding = step.form.encoding().expect("only quantized steps can move").clone();
    let form = match encoding.is_gguf() {
        true => Form::Plain(Dtype::Q8_0),
        false => Form::Quantized(Encoding { scheme: Scheme::Fp8Row, ..encoding }),
    };
    bytes(&Step::new(step.source, form, step.action)) as f64 - bytes(step) as f64
}
