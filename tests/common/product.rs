//! A matrix product, on any back end.

use mxcast::call::{Layer, Op, Tensor};
use mxcast::{IndexType, Layout, Quantized, Result, Scheme};
use rand::{Rng as _, RngExt};

use super::backend::{Backend, Offsets, assemble, with_gaps};
use super::{Rng, Sample, assert_same};

pub const SCHEMES: [Scheme; 6] = [
    Scheme::Mxfp4,
    Scheme::Nvfp4,
    Scheme::Nvfp4CompressedTensors,
    Scheme::Nvfp4TransformerEngine,
    Scheme::Mxfp6E2m3,
    Scheme::Mxint8,
];

/// Any codes, in the padding too, under finite scales that are within a few binades of each other. For
/// NVFP4 they are of either sign, and some are subnormal.
pub fn any_weights(rng: &mut Rng, scheme: Scheme, rows: usize, cols: usize) -> Quantized {
    let layout = Layout::new(scheme, rows, cols).unwrap();
    let mut codes = vec![0; layout.code_bytes()];
    rng.fill_bytes(&mut codes);
    let scale = |_| match scheme.has_global_scale() {
        true => rng.random_range(0..0x30) | rng.random::<u8>() & 0x80,
        false => rng.random_range(118..124),
    };
    let scales = (0..layout.scale_bytes()).map(scale).collect();
    assemble(layout, [codes, scales, 0.7_f32.to_le_bytes().into()])
}

#[derive(Clone)]
pub struct Product<X, Y, I = i32> {
    pub x: Vec<X>,
    pub rows: usize,
    pub weights: Quantized,
    pub bias: Option<Vec<Y>>,
    pub experts: Option<(usize, Vec<I>)>,
    pub at: Offsets,
}

impl<X: Sample, Y: Sample, I: IndexType> Product<X, Y, I> {
    pub fn new(x: Vec<X>, rows: usize, weights: Quantized) -> Self {
        Self { x, rows, weights, bias: None, experts: None, at: Offsets::NONE }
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
