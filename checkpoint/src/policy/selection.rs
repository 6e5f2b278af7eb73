//! Which of a model's tensors are quantized, so that engines can load the result.

use std::collections::BTreeMap;

use mxcast::{Format, Scheme};

use super::architectures::Architecture;
use super::layers::{Layers, has_reordered_rows, is_built_plain, tower_of};
use super::{Activations, Choice, TensorRecipe};
use super::{Config, Kept, experts, fused};
use crate::form::Stacking;

/// A tensor of the plain model.
pub struct Weight<'a> {
    pub name: &'a str,
    pub shape: &'a [usize],
    pub choice: Choice,
    pub decision: Result<TensorRecipe, Kept>,
    pub stacking: Stacking,
    /// What it is, if it is neither a linear layer's weight nor a stack that can be taken apart.
    pub role: Option<Kept>,
}

impl Weight<'_> {
    pub fn scheme(&self) -> Option<Scheme> {
        self.decision.ok().map(|recipe| recipe.scheme())
    }

    pub fn module(&self) -> &str {
        self.name.strip_suffix(".weight").unwrap_or(self.name)
    }

    pub fn is_stack(&self) -> bool {
        self.shape.len() > 2 || !self.name.ends_with(".weight")
    }

    /// The rows and columns of each linear layer that it makes.
    fn layer_shape(&self) -> (usize, usize) {
        match (&self.stacking, self.shape) {
            (Stacking::Experts(experts), &[_, rows, cols]) => {
                let (rows, cols) = if experts.transposed { (cols, rows) } else { (rows, cols) };
                (rows / experts.projections.len(), cols)
            }
            _ => crate::form::rows_and_cols(self.shape),
        }
    }
}

pub struct Model<'a> {
    pub config: &'a Config,
    /// In the order of their names.
    pub weights: Vec<Weight<'a>>,
    /// The weights that engines join into one matrix, each group in that order.
    pub fused: Vec<Vec<usize>>,
    /// The weights of each layer's experts, by the module that holds them.
    pub(super) experts: BTreeMap<String, Vec<usize>>,
    pub(super) architecture: Architecture,
    pub(super) activations: Activations,
    /// Why an engine needs a weight kept, for one that is quantized all the same.
    pub(super) overruled: Option<(usize, Kept)>,
}

impl<'a> Model<'a> {
    /// Each weight comes with the decision that a lone file would get, which this narrows.
    pub fn select(config: &'a Config, weights: Vec<Weight<'a>>, activations: Activations) -> Self {
        let mut model = Self::new(config, weights, activations);
        model.weights.iter_mut().for_each(keep_what_no_loader_takes);
        model.settle_gpt_oss();
        let lenient: Vec<_> = model.weights.iter().map(|weight| weight.decision).collect();
        model.keep_what_engines_need();
        // A model that some engine loads is worth more than a refusal.
        if model.quantized().next().is_none() {
            let first = lenient.iter().position(Result::is_ok);
            model.overruled =
                first.and_then(|index| Some((index, model.weights[index].decision.err()?)));
            model.weights.iter_mut().zip(lenient).for_each(|(weight, old)| weight.decision = old);
        }
        model
    }

    /// For a model that only mxcast runs, which takes any matrix. It keeps what is no linear layer of the
    /// model's body, unless that is asked for.
    pub fn select_for_mxcast(config: &'a Config, weights: Vec<Weight<'a>>) -> Self {
        let mut model = Self::new(config, weights, Activations::None);
        for weight in
            model.weights.iter_mut().filter(|weight| matches!(weight.choice, Choice::Linear(_)))
        {
            weight.decision = weight.role.map_or(weight.decision, Err);
        }
        model
    }

    /// Finds each weight's role, and the groups.
    fn new(config: &'a Config, mut weights: Vec<Weight<'a>>, activations: Activations) -> Self {
        let layers = Layers::new(config, weights.iter().map(|weight| (weight.name, weight.shape)));
        let mut experts = BTreeMap::<_, Vec<_>>::new();
        for index in 0..weights.len() {
            let Weight { name, shape, .. } = weights[index];
            let shape_of = |name: &str| {
                Some(weights[weights.binary_search_by(|other| other.name.cmp(name)).ok()?].shape)
            };
            let stacking =
                experts::stack(name, shape_of).unwrap_or(weights[index].stacking.clone());
            let holder = if let Stacking::Experts(stack) = stacking {
                weights[index].stacking = Stacking::Experts(stack.clone());
                Some(stack.module.clone())
            } else {
                weights[index].role = layers.other_role(name, shape);
                let separate = experts::module_of(name).filter(|_| weights[index].role.is_none());
                separate.map(str::to_owned).or_else(|| experts::module_of_other_stack(name, shape))
            };
            holder.into_iter().for_each(|holder| experts.entry(holder).or_default().push(index));
        }
        let linear = weights
            .iter()
            .enumerate()
            .filter(|(_, weight)| weight.role.is_none() && !weight.is_stack());
        let fused = fused::groups(linear.map(|(index, weight)| (index, weight.module())));
        let architecture = Architecture::of(config);
        Self { config, weights, fused, experts, architecture, activations, overruled: None }
    }

    pub fn quantized(&self) -> impl Iterator<Item = (&Weight<'a>, Scheme)> + Clone {
        self.weights.iter().filter_map(|weight| Some((weight, weight.scheme()?)))
    }

    pub(super) fn declares_activations(&self, scheme: Scheme) -> bool {
        match self.activations {
            Activations::Auto => scheme.element_bits() == 8,
            Activations::Static => scheme.element_bits() == 8 || scheme.has_global_scale(),
            Activations::None => false,
            Activations::Dynamic => true,
        }
    }

    pub(super) fn has_blocks(&self) -> bool {
        self.quantized().any(|(weight, _)| weight.stacking == Stacking::Blocks)
    }

    /// gpt-oss interleaves its gate and up rows, and its experts have biases. Engines take them only as
    /// OpenAI released them: all in MXFP4 blocks, in a model whose other layers are plain.
    fn settle_gpt_oss(&mut self) {
        if !self.config.model_types().contains(&"gpt_oss") {
            return;
        }
        let is_stack = |weight: &Weight<'_>| matches!(weight.stacking, Stacking::Experts(_));
        let mut stacks = self.weights.iter().filter(|weight| is_stack(weight)).peekable();
        let takes_blocks = stacks.peek().is_some()
            && stacks.all(|weight| weight.scheme() == Some(Scheme::Mxfp4))
            && self.activations != Activations::Dynamic;
        for weight in self.weights.iter_mut().filter(|weight| weight.decision.is_ok()) {
            match (is_stack(weight), takes_blocks) {
                (true, true) => weight.stacking = Stacking::Blocks,
                (false, false) => {}
                _ => weight.decision = Err(Kept::BuiltPlain),
            }
        }
    }

    fn keep_what_engines_need(&mut self) {
        let mut is_followed = vec![false; self.weights.len()];
        for group in &self.fused {
            group[..group.len() - 1].iter().for_each(|&member| is_followed[member] = true);
        }
        let is_tiled = self.declares_activations(Scheme::Fp8Tile128x128);
        for (weight, is_followed) in self.weights.iter_mut().zip(is_followed) {
            let Some(scheme) = weight.scheme() else { continue };
            let is_followed = is_followed
                || matches!(&weight.stacking, Stacking::Experts(stack) if stack.projections.len() > 1);
            // Activations are cut into groups of 128, and a tile may not span two joined matrices.
            let (rows, cols) = weight.layer_shape();
            let has_partial_tiles = cols % 128 != 0 || is_followed && rows % 128 != 0;
            if is_built_plain(weight.module()) || self.architecture.is_plain(weight.module()) {
                weight.decision = Err(Kept::BuiltPlain);
            } else if matches!(weight.choice, Choice::Linear(_))
                && tower_of(self.config, weight.module()).is_some()
            {
                weight.decision = Err(Kept::Tower);
            } else if scheme == Scheme::Fp8Tile128x128 && is_tiled && has_partial_tiles {
                weight.decision = Err(Kept::PartialTiles);
            } else if scheme == Scheme::Fp8Tile128x128
                && has_reordered_rows(self.config, weight.module())
            {
                weight.decision = Err(Kept::ReorderedRows);
            }
        }
        for group in self.fused.iter().chain(self.experts.values()) {
            let must_be_kept = |&member: &usize| {
                self.weights[member].decision.is_err_and(|reason| reason != Kept::NotSelected)
            };
            if group.iter().any(must_be_kept) {
                for &member in group {
                    let decision = &mut self.weights[member].decision;
                    *decision = decision.and(Err(Kept::JoinedToKept));
                }
            }
        }
    }
}

fn keep_what_no_loader_takes(weight: &mut Weight<'_>) {
    let is_asked_for = matches!(weight.choice, Choice::Matrix(_))
        && matches!(weight.role, Some(Kept::Embedding | Kept::OutputHead));
    if let Some(role) = weight.role.filter(|_| !is_asked_for) {
        weight.decision = Err(role);
    } else if let Some(scheme) =
        weight.scheme().filter(|scheme| scheme.scale_format() != Format::F32)
        && scheme.block_shape().1.is_some_and(|block| !weight.layer_shape().1.is_multiple_of(block))
    {
        weight.decision = Err(Kept::Ragged);
    }
}
