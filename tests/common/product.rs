//! A matrix product, on any back end.

use mxcast::cuda::{DeviceLinear, DeviceMatrix, Gpu};
use mxcast::{IndexType, Layout, Linear, Matrix, Quantized, Result, Scheme, reference};
use rand::{Rng as _, RngExt};

use super::backend::{Backend, Offsets, assemble, with_gaps};
use super::placed::{Placed, Uploaded};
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
        let (layout, at, none) = (self.weights.layout(), self.at, Vec::new());
        let (cols, count) = (layout.cols(), self.experts.as_ref().map_or(1, |(count, _)| *count));
        let mut parts = [
            Placed::input(at.codes, self.weights.codes()),
            Placed::input(at.scales, self.weights.scales()),
            Placed::input(0, self.weights.global_scale_buffer().unwrap_or(&none)),
        ];
        let mut x = with_gaps(&self.x, cols, at);
        let mut out = Placed::output(at.values, self.rows * (layout.rows() / count.max(1)));

        // Both kinds of `Linear` have the same methods.
        macro_rules! with_options {
            ($linear:expr, $bias:expr, $indices:expr) => {{
                let linear = $bias.iter().fold($linear, |linear, bias| linear.bias(bias));
                $indices.iter().fold(linear, |linear, indices| linear.experts(count, *indices))
            }};
        }
        let indices = self.experts.as_ref().map(|(_, indices)| indices);
        if let Backend::Gpu(gpu) = backend {
            let stream = gpu.stream()?;
            let bias = self.bias.as_ref().map(|bias| gpu.upload(bias, &stream)).transpose()?;
            let indices = indices.map(|indices| gpu.upload(indices, &stream)).transpose()?;
            let (parts, x) = (parts.map(|part| part.upload(gpu, &stream)), x.upload(gpu, &stream));
            let (weights, x, indices) = (
                assemble(layout, parts.each_ref().map(Uploaded::view)),
                x.view(),
                indices.as_ref(),
            );
            let scratch = Placed::output(at.codes, Gpu::matmul_scratch_len(self.rows, cols)?);
            let (mut scratch, mut y) = (scratch.upload(gpu, &stream), out.upload(gpu, &stream));
            gpu.matmul_into(
                DeviceMatrix::strided(&x, self.rows, cols, cols + at.gap)?,
                with_options!(DeviceLinear::new(&weights), bias, indices),
                &mut y.view_mut(),
                &mut scratch.view_mut(),
                &stream,
            )?;
            scratch.download(gpu, &stream).result();
            return Ok(y.download(gpu, &stream).result());
        }
        let weights = assemble(layout, parts.each_mut().map(Placed::slice));
        let linear = with_options!(Linear::new(&weights), self.bias, indices);
        let x = Matrix::strided(x.slice(), self.rows, cols, cols + at.gap)?;
        match backend {
            Backend::Cpu(cpu) => cpu.matmul_into(x, linear, out.slice()).map(|()| out.result()),
            _ => reference::matmul(x, linear),
        }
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
