//! Requests that between them reach every kind of GPU kernel.

use mxcast::{Codec, Format, Orientation, Recipe, Rounding, ScaleLayout, ScaleRule, Scheme, Seed};

use super::narrow_formats;

/// A recipe, the input's shape, and the gap after each of its rows.
pub type Request = (Recipe, [usize; 2], usize);

/// Those of a scheme's requests that have kernels of their own. `dense` is a shape of whole blocks,
/// and `ragged` one whose sides are multiples of eight.
pub fn specialized(scheme: Scheme, dense: [usize; 2], ragged: [usize; 2]) -> Vec<Request> {
    let plain = Recipe::new(scheme);
    let mut requests = Vec::new();
    for recipe in [plain, plain.stochastic(Seed::new(7).skip(16))] {
        requests.extend([
            (recipe, dense, 0),
            (recipe.global_scale(0.01), dense, 0),
            (recipe, ragged, 0),
            (recipe.scale_layout(ScaleLayout::Swizzled), ragged, 16),
            (recipe.orientation(Orientation::Columns), ragged, 0),
        ]);
    }
    requests.retain(|(recipe, ..)| recipe.layout(1, 1).is_ok());
    requests
}

/// A scheme's requests whose rows end within an octet and start anywhere, and so their random words.
fn irregular(scheme: Scheme) -> Vec<Request> {
    let plain = Recipe::new(scheme);
    let mut requests = Vec::new();
    for recipe in [plain, plain.stochastic(Seed::new(7).skip(3))] {
        requests.extend([
            (recipe, [17, 163], 0),
            (recipe, [3, 41], 0),
            (recipe.orientation(Orientation::Columns), [19, 41], 0),
        ]);
    }
    requests
}

fn searches(scheme: Scheme) -> Vec<Request> {
    let recipe = Recipe::new(scheme).scale_rule(ScaleRule::Search);
    vec![
        (recipe, [9, 256], 0),
        (recipe.scale_layout(ScaleLayout::Swizzled), [17, 40], 16),
        (recipe, [17, 83], 0),
        (recipe.orientation(Orientation::Columns), [9, 41], 0),
    ]
}

/// Requests of FP8 by row with this shape, and with one more column.
fn wide_rows(scheme: Scheme, [rows, cols]: [usize; 2]) -> Vec<Request> {
    let plain = Recipe::new(scheme);
    let recipes = [plain, plain.stochastic(Seed::new(7))];
    let recipes = recipes.into_iter().filter(|_| scheme.block_shape() == (Some(1), None));
    recipes.flat_map(|recipe| [cols, cols + 1].map(|cols| (recipe, [rows, cols], 0))).collect()
}

/// Requests for each kernel but that of long rows, which takes millions of values.
pub fn for_small_kernels(scheme: Scheme) -> Vec<Request> {
    let mut requests = [
        specialized(scheme, [9, 256], [136, 40]),
        irregular(scheme),
        searches(scheme),
        wide_rows(scheme, [2, 1032]),
    ]
    .concat();
    requests.retain(|(recipe, ..)| recipe.layout(1, 1).is_ok());
    requests
}

/// The least that the kernel of long rows takes.
pub const LONG_ROWS: [usize; 2] = [128, 32776];

/// Enough for a dense kernel, and a tail.
pub const CAST_LEN: usize = 2101;

/// Each narrow format, to nearest and stochastic.
pub fn codecs() -> impl Iterator<Item = Codec> {
    narrow_formats().flat_map(|format: Format| {
        [Rounding::NearestEven, Rounding::Stochastic(Seed::new(7))]
            .map(|rounding| Codec::new(format).rounding(rounding).unwrap())
    })
}
