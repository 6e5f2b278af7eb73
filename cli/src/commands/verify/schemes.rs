//! The suites of the block schemes: `quantize/SCHEME/RULE` and `dequantize/SCHEME`.

use mxcast::call::{Device, Op, Tensor};
use mxcast::verify::{Inputs, Tolerance};
use mxcast::{
    Format, Layout, Orientation, Quantized, Recipe, ScaleLayout, ScaleRule, Scheme, bf16, f16,
};

use super::backend::{assemble, fill, quantized};
use super::bits::ValueBits;
use super::blocks::{self, Blocks};
use super::casts::SEED;
use super::packing::{pack, unpack};
use super::suite::{Effort, Outcomes, Runner, Suite};
use super::sweep::{Cover, Sweep};

/// This scale is no power of two, so that scaling rounds.
const GLOBAL_SCALE: f32 = 0.37;
/// The name of a search with importance, in the place of a rule's.
const WEIGHTED: &str = "weighted";

pub fn suites(effort: Effort) -> impl Iterator<Item = Suite> {
    let quantizing = Scheme::ALL.iter().flat_map(move |&scheme| {
        let plain = Recipe::new(scheme);
        let by_rule = ScaleRule::ALL.iter().map(move |&rule| (rule.name(), plain.scale_rule(rule)));
        let recipes = by_rule.chain([
            (WEIGHTED, plain.scale_rule(ScaleRule::Search)),
            ("sr", plain.stochastic(SEED)),
        ]);
        recipes.filter(|(_, recipe)| recipe.layout(1, 1).is_ok()).map(move |(name, recipe)| {
            let cover = match recipe {
                // A search weighs all of a block's values, so none can be swept under a fixed scale.
                _ if recipe == plain.scale_rule(ScaleRule::Search) => None,
                _ if recipe == plain => Some(Cover::of(effort)),
                _ => Some(Cover::Boundaries),
            };
            quantizing(format!("quantize/{scheme}/{name}"), recipe, name == WEIGHTED, cover)
        })
    });
    quantizing.chain(Scheme::ALL.iter().copied().map(dequantizing))
}

fn quantizing(name: String, recipe: Recipe, is_weighted: bool, cover: Option<Cover>) -> Suite {
    let scheme = recipe.scheme();
    let (mut suite, blocks) = (Suite::new(name, Tolerance::EqualBits), Blocks::of(scheme));
    // A global scale found among all values would leave nearly every code zero.
    let (request, note) = match recipe.global_scale(GLOBAL_SCALE) {
        given if given.layout(1, 1).is_ok() => (given, format!(", global scale {GLOBAL_SCALE}")),
        _ => (recipe, String::new()),
    };
    let request =
        Request { recipe: request, cols: blocks.cols, orientation: Orientation::Rows, is_weighted };
    if let Some(cover) = cover {
        suite.add(format!("{cover}{note}"), move |runner| {
            Sweep::new(runner, cover, |starts, height| blocks.with_anchors::<f32>(starts, height))
                .compare(runner, |device, values, results| {
                    request.quantize(device, values, results)
                })
        });
    }
    add_every_value::<f16>(&mut suite, request, blocks, &note);
    add_every_value::<bf16>(&mut suite, request, blocks, &note);
    if scheme.scale_format() != Format::F32 {
        add_thresholds::<f32>(&mut suite, request, blocks, &note);
        add_thresholds::<f16>(&mut suite, request, blocks, &note);
        add_thresholds::<bf16>(&mut suite, request, blocks, &note);
    }
    add_samples::<f32>(&mut suite, recipe, is_weighted);
    add_samples::<f16>(&mut suite, recipe, is_weighted);
    add_samples::<bf16>(&mut suite, recipe, is_weighted);
    suite
}

fn add_every_value<T: ValueBits>(suite: &mut Suite, request: Request, blocks: Blocks, note: &str) {
    suite.add(format!("every {}{note}", T::TYPE), move |runner| {
        let ascending = (0..=u16::MAX).map(|index| index.rotate_right(1).into()).collect();
        let lanes = blocks.with_anchors::<T>(ascending, 0);
        request.check(runner, lanes.into_iter().map(|lane| T::of_bits(lane.start())).collect())
    });
}

fn add_thresholds<T: ValueBits>(suite: &mut Suite, request: Request, blocks: Blocks, note: &str) {
    suite.add(format!("{} at the scale rules' thresholds{note}", T::TYPE), move |runner| {
        request.check(runner, blocks.thresholds::<T>())
    });
}

/// Adds samples that find their own global scale, and have the shapes and layouts that a GPU has other kernels for.
fn add_samples<T: ValueBits>(suite: &mut Suite, recipe: Recipe, is_weighted: bool) {
    let swizzled = recipe.scale_layout(ScaleLayout::Swizzled);
    for (layout, recipe, orientation, [rows, cols]) in [
        ("by rows", recipe, Orientation::Rows, [16, 512]),
        ("by rows", recipe, Orientation::Rows, [136, 136]),
        ("by rows", recipe, Orientation::Rows, [9, 141]),
        ("swizzled", swizzled, Orientation::Rows, [136, 72]),
        // Importance cannot go by columns, so this takes it to a GPU's general kernel instead.
        match is_weighted {
            true => ("stochastic", recipe.stochastic(SEED), Orientation::Rows, [40, 136]),
            false => ("by columns", recipe, Orientation::Columns, [40, 136]),
        },
    ] {
        let request =
            Request { recipe: recipe.orientation(orientation), cols, orientation, is_weighted };
        if request.recipe.layout(1, 1).is_ok() {
            suite.add(format!("sampled {}, {rows}x{cols} {layout}", T::TYPE), move |runner| {
                request.check(runner, blocks::sample::<T>(rows * cols))
            });
        }
    }
}

/// How to quantize a batch, which has the order and width of the output.
#[derive(Clone, Copy)]
struct Request {
    recipe: Recipe,
    cols: usize,
    orientation: Orientation,
    is_weighted: bool,
}

impl Request {
    fn check<T: ValueBits>(self, runner: &Runner<'_>, matrix: Vec<T>) -> Outcomes {
        let batch_len = matrix.len();
        runner.compare(Inputs::list(matrix), batch_len, |device, values, results| {
            self.quantize(device, values, results)
        })
    }

    fn quantize<T: ValueBits>(
        self,
        device: &dyn Device,
        values: &[T],
        results: &mut [u64],
    ) -> mxcast::Result<()> {
        let (rows, cols) = (values.len() / self.cols, self.cols);
        let importance = blocks::importance(if self.is_weighted { cols } else { 0 });
        let is_by_columns = self.orientation == Orientation::Columns;
        let column = |col| values[col..].iter().step_by(cols).copied();
        let transposed: Vec<T> =
            if is_by_columns { (0..cols).flat_map(column).collect() } else { Vec::new() };
        let input = match (is_by_columns, self.is_weighted) {
            (true, _) => Tensor::new(&transposed[..], T::TYPE, cols, rows),
            (_, true) => Tensor::new(values, T::TYPE, rows, cols)?.importance(&importance[..]),
            _ => Tensor::new(values, T::TYPE, rows, cols),
        }?;
        quantized(device, &Op::Quantize { recipe: self.recipe, input })
            .map(|out| by_element(&out, results))
    }
}

/// All that decodes each element: from the low byte up, its code, its scale, and any global scale.
fn by_element(quantized: &Quantized, results: &mut [u64]) {
    let (layout, scheme) = (quantized.layout(), quantized.layout().scheme());
    let (block_rows, block_cols) = scheme.block_shape();
    let (block_rows, block_cols) =
        (block_rows.unwrap_or(layout.rows()), block_cols.unwrap_or(layout.cols()));
    let global = u64::from(quantized.global_scale().map_or(0, f32::to_bits)) << 16;
    let (scales, scale_cols) = (quantized.scales(), layout.scale_shape().1);
    let scale = |row: usize, col: usize| match (layout.scale_layout(), scheme.scale_format()) {
        (ScaleLayout::Swizzled, _) => {
            let tile = row / 128 * scale_cols.div_ceil(4) + col / 4;
            scales[512 * tile + 16 * (row % 32) + 4 * (row % 128 / 32) + col % 4].into()
        }
        (_, Format::F32) => u32::from_le_bytes(scales.as_chunks().0[row * scale_cols + col]),
        _ => scales[row * scale_cols + col].into(),
    };
    let mut codes = vec![0; layout.cols()];
    let streams = quantized.codes().chunks(layout.code_bytes_per_row());
    for (row, (stream, results)) in streams.zip(results.chunks_mut(layout.cols())).enumerate() {
        unpack(scheme.element_bits(), stream, &mut codes);
        let (scale_row, blocks) = (row / block_rows, codes.chunks(block_cols));
        for (col, (codes, results)) in blocks.zip(results.chunks_mut(block_cols)).enumerate() {
            let shared = global | u64::from(scale(scale_row, col)) << 8;
            results
                .iter_mut()
                .zip(codes)
                .for_each(|(result, &code)| *result = shared | u64::from(code));
        }
    }
}

fn dequantizing(scheme: Scheme) -> Suite {
    let mut suite = Suite::new(format!("dequantize/{scheme}"), Tolerance::EqualBits);
    let global_scales = [GLOBAL_SCALE, 1e-36, 1e33];
    for &global in &global_scales[..if scheme.has_global_scale() { 3 } else { 1 }] {
        add_dequantizing::<f32>(&mut suite, scheme, global);
        add_dequantizing::<f16>(&mut suite, scheme, global);
        add_dequantizing::<bf16>(&mut suite, scheme, global);
    }
    suite
}

/// A case is a scale and a code. Every code meets every scale of a byte, or a choice of `f32` scales.
fn add_dequantizing<T: ValueBits>(suite: &mut Suite, scheme: Scheme, global: f32) {
    let note = if scheme.has_global_scale() {
        format!(", global scale {global:e}")
    } else {
        String::new()
    };
    suite.add(format!("(scale, code) to {}{note}", T::TYPE), move |runner| {
        let (blocks, code_count) = (Blocks::of(scheme), 1 << scheme.element_bits());
        let per_scale = blocks.len.max(code_count);
        let scales = match scheme.scale_format() {
            Format::F32 => float_scales((1 << 18) / per_scale)?,
            _ => Inputs::range(0..=255),
        };
        let codes = (0..=u8::MAX).take(code_count).cycle().take(per_scale);
        let cases = scales.product(Inputs::list(codes))?;
        let has_one_scale = scheme.block_shape() == (None, None);
        let batch_len = if has_one_scale { per_scale } else { cases.len() as usize };
        let matrix = |cases: &[(u32, u8)]| {
            let scales = cases.iter().step_by(blocks.len).map(|&(scale, _)| scale);
            assemble(
                Layout::new(scheme, cases.len() / blocks.cols, blocks.cols)?,
                pack(scheme.element_bits(), cases.iter().map(|&(_, code)| code.into())),
                pack(scheme.scale_format().bits(), scales),
                global,
            )
        };
        runner.compare::<_, T>(cases, batch_len, |device, cases, values| {
            fill(device, &Op::Dequantize { input: matrix(cases)?.lend(), dtype: T::TYPE }, values)
        })
    });
}

/// The bits of the extreme scales, and of a sample of the rest.
fn float_scales(count: usize) -> mxcast::Result<Inputs<u32>> {
    let extremes = [f32::MIN_POSITIVE, GLOBAL_SCALE, f32::MAX, f32::NAN];
    let sample = Inputs::range(f32::MIN_POSITIVE..=f32::MAX).sample(count as u64, 3).to_vec()?;
    Ok(Inputs::list(extremes.into_iter().chain(sample).take(count).map(f32::to_bits)))
}
