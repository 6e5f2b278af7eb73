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

/// A scheme's requests that only the general kernels take.
fn general(scheme: Scheme) -> Vec<Request> {
    let searching = Recipe::new(scheme).scale_rule(ScaleRule::Search);
    let recipe = if searching.layout(1, 1).is_ok() { searching } else { Recipe::new(scheme) };
    let ways =
        [Orientation::Rows, Orientation::Columns].map(|way| (recipe.orientation(way), [9, 41], 0));
    ways.into_iter().filter(|(recipe, ..)| recipe.layout(1, 1).is_ok()).collect()
}

/// With [`codecs`] on [`CAST_LEN`] values, these leave no kernel out, as `tests/kernel_use.rs` shows.
pub fn for_every_kernel(scheme: Scheme) -> Vec<Request> {
    [specialized(scheme, [9, 256], [136, 40]), general(scheme)].concat()
}

/// Enough for a dense kernel, and a tail.
pub const CAST_LEN: usize = 2101;

/// Each narrow format, to nearest and stochastic.
pub fn codecs() -> impl Iterator<Item = Codec> {
    narrow_formats().flat_map(|format: Format| {
        [Rounding::NearestEven, Rounding::Stochastic(Seed::new(7))]
            .map(|rounding| Codec::new(format).rounding(rounding).unwrap())
    })
}
