//! A matrix product, on any back end.

use mxcast::call::{Layer, Op, Tensor};
use mxcast::{Format, IndexType, Layout, Quantized, Result, Scheme};
use rand::{Rng as _, RngExt};

use super::backend::{Backend, Offsets, assemble, with_gaps};
use super::{Rng, Sample, assert_same};

pub const SCHEMES: [Scheme; 11] = [
    Scheme::Mxfp4,
    Scheme::Nvfp4,
    Scheme::Nvfp4CompressedTensors,
    Scheme::Nvfp4TransformerEngine,
    Scheme::Mxfp6E2m3,
    Scheme::Mxint8,
    Scheme::Mxfp8E4m3,
    Scheme::Fp8Tensor,
    Scheme::Fp8Row,
    Scheme::Fp8Tile1x128,
    Scheme::Fp8Tile128x128,
];

pub fn any_weights(rng: &mut Rng, scheme: Scheme, rows: usize, cols: usize) -> Quantized {
    any_weights_in(rng, Layout::new(scheme, rows, cols).unwrap())
}

/// Any finite codes, and any at all in the padding, under finite scales that are within a few binades of each
/// other. For NVFP4 they are of either sign, and some are subnormal.
pub fn any_weights_in(rng: &mut Rng, layout: Layout) -> Quantized {
    let (scheme, mut codes) = (layout.scheme(), vec![0; layout.code_bytes()]);
    rng.fill_bytes(&mut codes);
    if scheme.element_format() == Some(Format::E4m3fn) {
        for (at, code) in codes.iter_mut().enumerate() {
            let is_padding = at % layout.code_bytes_per_row() >= layout.cols();
            *code = if is_padding { *code | 0x7f } else { *code - u8::from(*code & 0x7f == 0x7f) };
        }
    }
    let mut scales = Vec::new();
    while scales.len() < layout.scale_bytes() {
        match scheme.scale_format() {
            Format::F32 => scales.extend(rng.random_range(0.001..0.01_f32).to_le_bytes()),
            Format::E8m0fnu => scales.push(rng.random_range(118..124)),
            _ => scales.push(rng.random_range(0..0x30) | rng.random::<u8>() & 0x80),
        }
    }
    let globals =
        (0..layout.matrices().unwrap_or(1)).flat_map(|at| (0.7 + at as f32).to_le_bytes());
    assemble(layout, [codes, scales, globals.collect()])
}

#[derive(Clone)]
pub struct Product<X, Y, I = i32> {
    pub x: Vec<X>,
    pub rows: usize,
    pub weights: Quantized,
    pub bias: Option<Vec<Y>>,
    pub experts: Option<(usize, Vec<I>)>,
    pub group_ends: Option<Vec<i32>>,
    /// Those of a token, and the weights, which are of x's type.
    pub expert_weights: Option<(usize, Vec<X>)>,
    pub at: Offsets,
}

impl<X: Sample, Y: Sample, I: IndexType> Product<X, Y, I> {
    pub fn new(x: Vec<X>, rows: usize, weights: Quantized) -> Self {
        Self {
            x,
            rows,
            weights,
            bias: None,
            experts: None,
            group_ends: None,
            expert_weights: None,
            at: Offsets::NONE,
        }
    }

    pub fn on(&self, backend: Backend) -> Result<Vec<Y>> {
        let (cols, at) = (self.weights.layout().cols(), self.at);
        let x = with_gaps(&self.x, cols, at);
        let x = Tensor::strided(&x[..], X::TYPE, self.rows, cols, cols + at.gap)?;
        let layer = self
            .bias
            .iter()
            .fold(Layer::new(self.weights.lend(), Y::TYPE), |layer, bias| layer.bias(&bias[..]));
        let layer = self
            .experts
            .iter()
            .fold(layer, |layer, (count, indices)| layer.experts(*count, indices[..].into()));
        let layer = self.group_ends.iter().fold(layer, |layer, ends| layer.group_ends(&ends[..]));
        let layer = self.expert_weights.iter().fold(layer, |layer, (per_token, weights)| {
            layer.expert_weights(*per_token, &weights[..], X::TYPE)
        });
        backend.values(&Op::Matmul { x, layer }, at, at.values)
    }

    /// Checks that these back ends give what the reference does, and returns that.
    #[track_caller]
    pub fn on_each(&self, backends: impl IntoIterator<Item = Backend>) -> Vec<Y> {
        let expected = self.on(Backend::Reference).unwrap();
        for backend in backends {
            let context = (backend, self.weights.layout(), self.rows, X::NAME, Y::NAME, self.at);
            assert_same(&self.on(backend).unwrap(), &expected, &context);
        }
        expected
    }

    #[track_caller]
    pub fn everywhere(&self) -> Vec<Y> {
        self.on_each(Backend::fast())
    }
}
