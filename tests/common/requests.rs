//! Requests that between them load each template, or each module, of the GPU kernels.

use std::fmt::Debug;

use mxcast::cpu::{self, Cpu};
use mxcast::math::Function;
use mxcast::{
    Format, Hadamard, Quantized, Recipe, Result, ScaleLayout, ScaleRule, Scheme, Seed, bf16, f16,
    packed_len,
};

use super::backend::{Backend, Offsets};
use super::job::{Job, Parts};
use super::kernels::{CAST_LEN, LONG_ROWS, codecs};
use super::product::{Product, SCHEMES, any_weights};
use super::{Sample, finite_sample, picked, rng};

/// The bytes of each call's output, or why the call was refused.
pub type Outputs = Vec<Result<Vec<u8>>>;

pub struct Request {
    pub name: String,
    pub run: Box<dyn Fn(Backend) -> Outputs + Sync + Send>,
}

fn request(name: impl Debug, run: impl Fn(Backend) -> Outputs + Sync + Send + 'static) -> Request {
    Request { name: format!("{name:?}"), run: Box::new(run) }
}

fn bytes<T: bytemuck::Pod>(values: Vec<T>) -> Vec<u8> {
    bytemuck::cast_slice(&values).to_vec()
}

/// How rounding gets its random bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Randomness {
    None,
    ByValue,
    InMemory,
}

/// The option that sets a conversion apart from the plain one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variant {
    Plain,
    Swizzled,
    Squares,
    Search,
    WeightedSearch,
    /// Of this size, along rows and columns.
    Rotated(usize),
    RotatedColumns,
}

/// A way to quantize, apart from the scheme and the values' type.
#[derive(Clone, Debug)]
pub struct Conversion {
    pub variant: Variant,
    pub randomness: Randomness,
    /// An offset that is not a multiple of 8 makes rows irregular.
    pub seed_offset: u64,
    /// That of one matrix.
    pub shape: [usize; 2],
    pub at: Offsets,
    pub parts: Parts,
    pub has_both: bool,
}

impl Conversion {
    pub const DENSE: Self = Self {
        variant: Variant::Plain,
        randomness: Randomness::None,
        seed_offset: 0,
        shape: [32, 128],
        at: Offsets::NONE,
        parts: Parts::One,
        has_both: false,
    };

    /// With no values yet.
    fn job<T: Sample>(&self, scheme: Scheme) -> Job<T> {
        const KEY: u64 = 0xfeed_0000_beef;
        let plain = Recipe::new(scheme);
        let recipe = match self.variant {
            Variant::Plain => plain,
            Variant::Swizzled => plain.scale_layout(ScaleLayout::Swizzled),
            Variant::Squares => plain.square_blocks(),
            Variant::Search | Variant::WeightedSearch => plain.scale_rule(ScaleRule::Search),
            Variant::Rotated(size) => plain.rotation(Hadamard::new(size, 0x5a3c).unwrap()),
            Variant::RotatedColumns => plain.column_rotation(Hadamard::TRANSFORMER_ENGINE),
        };
        let recipe = match self.randomness {
            Randomness::None => recipe,
            _ => recipe.stochastic(Seed::new(KEY).skip(self.seed_offset)),
        };
        let [rows, cols] = self.shape;
        let rows = rows * if let Parts::Stack(count) = self.parts { count } else { 1 };
        let importance = || (0..cols).map(|col| (col * 7 % 11) as f32).collect();
        Job {
            at: self.at,
            parts: self.parts.clone(),
            has_both: self.has_both,
            seed: [(self.randomness == Randomness::InMemory).then_some(KEY), None],
            importance: (self.variant == Variant::WeightedSearch).then(importance),
            ..Job::new(recipe, Vec::new(), [rows, cols])
        }
    }

    /// Quantizing so, and each other call that takes the same options or their result. It is `None` if
    /// the scheme does not have the options.
    pub fn request<T: Sample>(&self, scheme: Scheme) -> Option<Request> {
        let job = self.job::<T>(scheme);
        job.layouts().ok()?;
        Some(request((scheme, T::NAME, self), move |backend| {
            let [rows, cols] = job.shape;
            let mut values = finite_sample(&mut rng(1), (rows * cols).min(4999));
            values = values.repeat((rows * cols).div_ceil(values.len()));
            values.truncate(rows * cols);
            convert(&Job { values, ..job.clone() }, backend)
        }))
    }
}

fn convert<T: Sample>(job: &Job<T>, backend: Backend) -> Outputs {
    let of_quantized = |all: Vec<Quantized>| {
        let buffers = all.into_iter().map(Quantized::into_buffers);
        let each = buffers
            .flat_map(|of| [Some(of.codes), Some(of.scales), of.global_scale, of.group_ends]);
        each.flatten().flatten().collect::<Vec<_>>()
    };
    let mut outputs = vec![job.quantize(backend).map(of_quantized)];
    let Ok([q]) =
        job.quantize(Backend::Cpu(Cpu::new())).map(<[_; 1]>::try_from).unwrap_or(Err(vec![]))
    else {
        return outputs;
    };
    let indices: Vec<i32> = (0..job.shape[0] as i32).rev().collect();
    outputs.extend([
        job.fake_quantize(backend, false).map(bytes),
        Ok(bytes(backend.dequantize::<T>(&q, job.at))),
        picked::written(backend, job, &indices, &q).map(|q| of_quantized(vec![q])),
        picked::read::<T, _>(backend, &q, &indices, job.at).map(bytes),
        reordered(backend, &q),
    ]);
    outputs
}

fn reordered(backend: Backend, q: &Quantized) -> Result<Vec<u8>> {
    let is_fp8 = q.layout().scheme().scale_format() == Format::F32;
    let order = if is_fp8 { ScaleLayout::DeepGemm } else { ScaleLayout::Swizzled };
    let Backend::Gpu(gpu) = backend else { return cpu::reorder_scales(q, order) };
    let stream = gpu.stream()?;
    gpu.download(&gpu.reorder_scales(&gpu.upload_quantized(q, &stream)?, order, &stream)?, &stream)
}

/// Rows that FP8 by row gives to a patch, and that it reads twice.
fn wide_shapes(scheme: Scheme) -> Vec<[usize; 2]> {
    let is_by_row = scheme.block_shape() == (Some(1), None);
    [[2, 1032], [1, LONG_ROWS[1]]].into_iter().filter(|_| is_by_row).collect()
}

fn casts<T: Sample>() -> impl Iterator<Item = Request> {
    codecs().map(|codec| {
        request((codec, T::NAME), move |backend| {
            let values = finite_sample::<T>(&mut rng(2), CAST_LEN);
            let codes = cpu::encode(&codec, &values).unwrap();
            let decoded = backend.decode::<T>(&codec, &codes, CAST_LEN, Offsets::NONE);
            let amax = backend.amax(&values, [1, CAST_LEN], Offsets::NONE);
            [backend.encode(&codec, &values, Offsets::NONE), bytes(decoded), bytes(vec![amax])]
                .map(Ok)
                .into()
        })
    })
}

/// Each kernel that multiplies, with batches of these sizes.
fn products<T: Sample>(batches: &[usize]) -> Vec<Request> {
    let mut requests = Vec::new();
    for scheme in SCHEMES {
        for (&rows, codes) in batches.iter().flat_map(|rows| [(rows, 0), (rows, 8)]) {
            requests.push(request((scheme, T::NAME, rows, codes), move |backend| {
                let rng = &mut rng(3);
                let (x, weights) = (finite_sample(rng, rows * 64), any_weights(rng, scheme, 3, 64));
                let at = Offsets { codes, ..Offsets::NONE };
                vec![
                    Product::<T, T> { at, ..Product::new(x, rows, weights) }.on(backend).map(bytes),
                ]
            }));
        }
    }
    requests.push(request(("a mixture", T::NAME), |backend| {
        let rng = &mut rng(3);
        let (x, weights) = (finite_sample(rng, 3 * 64), any_weights(rng, Scheme::Nvfp4, 6, 64));
        let (experts, expert_weights) =
            (Some((3, vec![2, 0, 1, -1, 2, 1])), Some((2, finite_sample(rng, 6))));
        vec![
            Product::<T, T> { experts, expert_weights, ..Product::new(x, 3, weights) }
                .on(backend)
                .map(bytes),
        ]
    }));
    requests
}

fn functions() -> impl Iterator<Item = Request> {
    /// The outputs of a function that the CPU and the GPU name alike.
    macro_rules! call {
        ($backend:expr, $name:ident($($before:expr),*; $($input:expr),+; $($after:expr),*)) => {
            match $backend {
                Backend::Gpu(gpu) => {
                    let stream = &gpu.stream().unwrap();
                    let out = gpu.$name($($before,)* $(&gpu.upload($input, stream).unwrap(),)+ $($after,)* stream);
                    out.and_then(|out| gpu.download(&out, stream)).map(bytes)
                }
                _ => cpu::$name($($before,)* $($input,)+ $($after),*).map(bytes),
            }
        };
    }
    let singles = || finite_sample::<f32>(&mut rng(4), 100);
    let unary = Function::ALL.iter().map(move |&function| {
        request(function, move |backend| vec![call!(backend, apply(function; &singles();))])
    });
    let of_codes = [Format::E2m3, Format::E4m3fn].map(|format| {
        let codes: Vec<u8> = (0..packed_len(format, 256).unwrap()).map(|byte| byte as u8).collect();
        request(format, move |backend| {
            vec![call!(backend, apply_codes(Function::Exp, format; &codes; 256))]
        })
    });
    let hypot = request("hypot", |backend| {
        let [x, y] = [5, 6].map(|seed| finite_sample::<f16>(&mut rng(seed), 100));
        vec![call!(backend, hypot_f16(; &x, &y;))]
    });
    let sincos = request("sincos", move |backend| {
        let Backend::Gpu(gpu) = backend else {
            let (sin, cos) = cpu::sincos(&singles()).unwrap();
            return vec![Ok(bytes(sin)), Ok(bytes(cos))];
        };
        let stream = &gpu.stream().unwrap();
        let (sin, cos) = gpu.sincos(&gpu.upload(&singles(), stream).unwrap(), stream).unwrap();
        [sin, cos].map(|out| gpu.download(&out, stream).map(bytes)).into()
    });
    unary.chain(of_codes).chain([hypot, sincos])
}

/// Each template from bf16 with few options, and from f32 with as many as it takes.
pub fn for_each_template() -> Vec<Request> {
    use Scheme::*;
    let schemes = [Mxfp4, Mxfp6E2m3, Mxfp8E4m3, Mxint8, Nvfp4, Nvfp4CompressedTensors]
        .into_iter()
        .chain([Nvfp4TransformerEngine, Fp8Tensor, Fp8Row, Fp8Tile128x128]);
    let mut requests = Vec::new();
    for scheme in schemes {
        let mut light = vec![Conversion::DENSE];
        light.extend(
            wide_shapes(scheme).into_iter().map(|shape| Conversion { shape, ..Conversion::DENSE }),
        );
        let strided = Conversion { at: Offsets { gap: 8, ..Offsets::NONE }, ..Conversion::DENSE };
        light.extend([
            Conversion { shape: [3, 128], ..strided.clone() },
            Conversion { has_both: true, ..strided.clone() },
            Conversion { variant: Variant::Swizzled, ..strided.clone() },
            Conversion { variant: Variant::Squares, has_both: true, ..strided.clone() },
            Conversion { variant: Variant::Search, shape: [16, 64], ..strided },
        ]);
        for light in light {
            requests.extend(light.request::<bf16>(scheme));
            for heavy in heaviest(&light) {
                requests.extend(heavy.iter().find_map(|heavy| heavy.request::<f32>(scheme)));
            }
        }
    }
    requests.extend(casts::<f32>().chain(casts::<bf16>()).chain(functions()));
    requests.extend(products::<bf16>(&[1, 8]).into_iter().chain(products::<f32>(&[4, 32])));
    requests
}

/// For each way to round, a conversion with more options, and then those to try if a scheme refuses it.
fn heaviest(light: &Conversion) -> Vec<[Conversion; 2]> {
    // A dense kernel takes neither misaligned values nor rotations.
    let is_dense = light.at.gap == 0;
    let at = Offsets { values: usize::from(!is_dense), ..light.at };
    let variants = match light.variant {
        Variant::Plain if !is_dense => [Variant::Rotated(32), Variant::Plain],
        Variant::Search => [Variant::WeightedSearch; 2],
        variant => [variant; 2],
    };
    let mut ways = vec![(Randomness::None, 0), (Randomness::InMemory, 0)];
    // Columns whose random words are misaligned take the general kernel.
    ways.extend(light.has_both.then_some((Randomness::InMemory, 3)));
    let heavy = |(randomness, seed_offset)| {
        let parts = || Parts::Stack(2);
        variants.map(|variant| Conversion {
            variant,
            randomness,
            seed_offset,
            at,
            parts: parts(),
            ..*light
        })
    };
    ways.into_iter().map(heavy).collect()
}

/// Every combination of the options that a kernel binds. Rotations have only the least and the greatest size.
pub fn for_each_module() -> Vec<Request> {
    fn of_type<T: Sample>() -> Vec<Request> {
        let mut requests: Vec<_> =
            casts::<T>().chain(products::<T>(&[1, 2, 4, 8, 16, 32])).collect();
        for &scheme in Scheme::ALL {
            requests
                .extend(conversions(scheme).iter().filter_map(|each| each.request::<T>(scheme)));
        }
        requests
    }
    let of_types = [of_type::<f32>(), of_type::<f16>(), of_type::<bf16>()];
    of_types.into_iter().flatten().chain(functions()).collect()
}

fn conversions(scheme: Scheme) -> Vec<Conversion> {
    fn vary<V: Clone>(all: &mut Vec<Conversion>, values: &[V], set: impl Fn(&mut Conversion, V)) {
        let with = |(mut each, value): (Conversion, &V)| {
            set(&mut each, value.clone());
            each
        };
        *all =
            all.drain(..).flat_map(|each| std::iter::repeat(each).zip(values)).map(with).collect();
    }
    use Variant::*;
    let (mut all, none) = (vec![Conversion::DENSE], Offsets::NONE);
    let mut forms = vec![(Rotated(128), [128, 128]), (Rotated(128), [3, 128])];
    for shape in [[16, 128], [3, 128]] {
        let variants = [Plain, Swizzled, Squares, Search, WeightedSearch, RotatedColumns];
        forms.extend(variants.map(|variant| (variant, shape)));
    }
    forms.extend(wide_shapes(scheme).into_iter().map(|shape| (Plain, shape)));
    vary(&mut all, &forms, |each, form| (each.variant, each.shape) = form);
    let places = [
        none,
        Offsets { gap: 8, ..none },
        Offsets { values: 1, ..none },
        Offsets { codes: 1, ..none },
    ];
    vary(&mut all, &places, |each, at| each.at = at);
    vary(&mut all, &[Parts::One, Parts::Stack(2), Parts::Groups(vec![0, 1])], |each, parts| {
        each.parts = parts
    });
    vary(&mut all, &[false, true], |each, has_both| each.has_both = has_both);
    if !wide_shapes(scheme).is_empty() {
        all.extend([0, 1].map(|values| Conversion {
            shape: LONG_ROWS,
            at: Offsets { values, ..none },
            ..Conversion::DENSE
        }));
    }
    let ways = [Randomness::None, Randomness::ByValue, Randomness::InMemory];
    vary(&mut all, &ways, |each, randomness| each.randomness = randomness);
    all
}
