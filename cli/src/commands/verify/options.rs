//! The suites of the options of training and serving: `options/SCHEME`.

use mxcast::call::{Device, Op, Output, Tensor};
use mxcast::verify::{Inputs, Tolerance};
use mxcast::{FloatType, Hadamard, Orientation, Recipe, Result, ScaleLayout, Scheme, bf16};

use super::backend::{fill, quantized};
use super::blocks::sample;
use super::casts::SEED;
use super::suite::Suite;

const ROWS: usize = 160;
const COLS: usize = 32;
const GROUP_ENDS: [i32; 3] = [5, 5, 140];

#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// A round trip, by way of the codes.
    Plain,
    Stacked,
    Grouped,
    /// A round trip in one pass.
    Fake,
    /// Decoded once its scales have been put in this order.
    Reordered(ScaleLayout),
    /// Written over rows that indices pick, and read from those.
    Picked,
}

pub fn suites() -> impl Iterator<Item = Suite> {
    Scheme::ALL.iter().map(|&scheme| {
        let (mut suite, plain) =
            (Suite::new(format!("options/{scheme}"), Tolerance::EqualBits), Recipe::new(scheme));
        let (rotated, squares) =
            (plain.rotation(Hadamard::TRANSFORMER_ENGINE), plain.square_blocks());
        let mut cases = vec![
            ("rotated rows", rotated, Way::Plain),
            ("rotated columns", rotated.orientation(Orientation::Columns), Way::Plain),
            ("square blocks by columns", squares.orientation(Orientation::Columns), Way::Plain),
            ("a stack", plain, Way::Stacked),
            ("row groups", plain, Way::Grouped),
            ("swizzled row groups", plain.scale_layout(ScaleLayout::Swizzled), Way::Grouped),
            ("one pass", plain, Way::Fake),
            ("one pass, rotated and stochastic", rotated.stochastic(SEED), Way::Fake),
            ("one pass in square blocks", squares, Way::Fake),
            (
                "swizzled scales made linear",
                plain.scale_layout(ScaleLayout::Swizzled),
                Way::Reordered(ScaleLayout::Linear),
            ),
            (
                "scaled_mm's scales made DeepGEMM's",
                plain.scale_layout(ScaleLayout::ScaledMm),
                Way::Reordered(ScaleLayout::DeepGemm),
            ),
        ];
        cases.extend((scheme.block_shape().0 <= Some(1)).then_some((
            "picked rows",
            plain,
            Way::Picked,
        )));
        for (name, recipe, way) in
            cases.into_iter().filter(|(_, recipe, _)| recipe.layout(ROWS, COLS).is_ok())
        {
            suite.add(name.to_owned(), move |runner| {
                let values = Inputs::list(sample::<bf16>(ROWS * COLS));
                runner.compare(values, ROWS * COLS, |device, values, results| {
                    there_and_back(device, recipe, way, values, results)
                })
            });
        }
        suite
    })
}

/// Some repeat, and one picks no row.
fn indices() -> Vec<i32> {
    (0..ROWS as i32).map(|row| row * row % 101 - 1).collect()
}

fn there_and_back(
    device: &dyn Device,
    recipe: Recipe,
    way: Way,
    values: &[bf16],
    results: &mut [bf16],
) -> Result<()> {
    let (dtype, indices) = (FloatType::Bf16, indices());
    let input = Tensor::new(values, dtype, ROWS, COLS)?;
    let input = match way {
        Way::Fake => return fill(device, &Op::Fake { recipe, input }, results),
        Way::Stacked => input.stacked(2)?,
        Way::Grouped => input.group_ends(&GROUP_ENDS[..])?,
        _ => input,
    };
    // Rows are written only under a global scale that the caller chose.
    let given = Some(recipe.global_scale(0.37))
        .filter(|given| way == Way::Picked && given.layout(1, 1).is_ok());
    let mut q = quantized(device, &Op::Quantize { recipe: given.unwrap_or(recipe), input })?;
    if let Way::Reordered(scale_layout) = way {
        let scales = Op::ReorderScales { input: q.lend(), scale_layout }.values_on(device)?;
        q = q.with_scales(scale_layout, scales)?;
    } else if way == Way::Picked {
        let (indices, layout) = (indices[..].into(), q.layout());
        device.run_staged(
            &Op::QuantizeRows { recipe, input, indices, layout },
            Output::Quantized(q.lend_mut()),
        )?;
        return fill(device, &Op::DequantizeRows { input: q.lend(), indices, dtype }, results);
    }
    fill(device, &Op::Dequantize { input: q.lend(), dtype }, results)
}
