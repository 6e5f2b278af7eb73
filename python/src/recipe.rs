//! The library's recipes and layouts, made from names and numbers.

use mxcast::cuda::DeviceView;
use mxcast::{Hadamard, Orientation, Quantized, Rounding, ScaleLayout, with_default_float_mode};
use pyo3::prelude::*;

use crate::arrays::assemble;
use crate::error::{Result, value_error};
use crate::options::{RoundingOptions, choose, parse};

const SCALE_LAYOUTS: [(&str, ScaleLayout); 4] = [
    ("linear", ScaleLayout::Linear),
    ("swizzled", ScaleLayout::Swizzled),
    ("deep_gemm", ScaleLayout::DeepGemm),
    ("scaled_mm", ScaleLayout::ScaledMm),
];
const ORIENTATIONS: [(&str, Orientation); 2] =
    [("rows", Orientation::Rows), ("columns", Orientation::Columns)];

/// A rotation's size and signs.
type Rotation = Option<(usize, u128)>;

fn hadamard(rotation: Rotation) -> Result<Option<Hadamard>> {
    Ok(rotation.map(|(size, signs)| Hadamard::new(size, signs)).transpose()?)
}

/// Fails unless there is such a rotation.
#[pyfunction]
pub fn check_rotation(rotation: Rotation) -> Result<()> {
    hadamard(rotation).map(drop)
}

#[pyclass(frozen, module = "mxcast._native")]
pub struct Recipe(pub mxcast::Recipe);

#[pymethods]
impl Recipe {
    /// `given` is a global scale or an amax. `blocks` says whether they are square, and gives the
    /// rotation and that of the columns.
    #[new]
    fn new(
        scheme: &str,
        scale_rule: Option<&str>,
        rounding: RoundingOptions,
        given: (Option<f64>, Option<f64>),
        scale_layout: &str,
        orientation: &str,
        blocks: (bool, Rotation, Rotation),
    ) -> Result<Self> {
        let mut recipe = mxcast::Recipe::new(parse(scheme)?)
            .scale_layout(choose("scale layout", scale_layout, &SCALE_LAYOUTS)?)
            .orientation(choose("orientation", orientation, &ORIENTATIONS)?);
        if let Some(name) = scale_rule {
            recipe = recipe.scale_rule(parse(name)?);
        }
        // PyO3 would round an `f32` argument in the caller's floating-point mode.
        let nearest = |value: f64| with_default_float_mode(|| value as f32);
        recipe = match given {
            (Some(scale), _) => recipe.global_scale(nearest(scale)),
            (_, Some(amax)) => recipe.global_scale_for(nearest(amax)),
            _ => recipe,
        };
        let (is_square, rotation, of_columns) = blocks;
        recipe = if is_square { recipe.square_blocks() } else { recipe };
        recipe = hadamard(rotation)?.map_or(recipe, |each| recipe.rotation(each));
        recipe = hadamard(of_columns)?.map_or(recipe, |each| recipe.column_rotation(each));
        match rounding.rounding()? {
            None | Some(Rounding::NearestEven) => Ok(Self(recipe)),
            Some(Rounding::Stochastic(seed)) => Ok(Self(recipe.stochastic(seed))),
            Some(_) => Err(value_error("a scheme's elements round by \"rne\" or \"sr\"")),
        }
    }

    /// `rows` are those of each matrix of a stack.
    fn layout(&self, rows: usize, cols: usize, parts: PartCounts) -> Result<Layout> {
        parts.of(self.0.layout(rows, cols)?)
    }
}

/// The matrices of a stack, or the row groups.
#[derive(FromPyObject)]
pub struct PartCounts(Option<usize>, Option<usize>);

impl PartCounts {
    fn of(&self, one: mxcast::Layout) -> Result<Layout> {
        let stacked = self.0.map_or(Ok(one), |count| one.stacked(count))?;
        let all = self.1.map_or(Ok(stacked), |count| stacked.grouped(count))?;
        Ok(Layout { one, all })
    }
}

#[pyclass(frozen, module = "mxcast._native")]
pub struct Layout {
    pub all: mxcast::Layout,
    /// That of one matrix of a stack.
    one: mxcast::Layout,
}

/// Where some rows' codes, scales and global scale start, in bytes; and whether other rows share the last.
type Starts = ([u64; 3], bool);

#[pymethods]
impl Layout {
    /// `rows` are those of each matrix of a stack.
    #[new]
    fn new(
        scheme: &str,
        rows: usize,
        cols: usize,
        scale_layout: &str,
        rotation: Rotation,
        parts: PartCounts,
    ) -> Result<Self> {
        let linear =
            mxcast::Layout::new(parse(scheme)?, rows, cols)?.with_rotation(hadamard(rotation)?)?;
        parts.of(linear.with_scale_layout(choose("scale layout", scale_layout, &SCALE_LAYOUTS)?)?)
    }

    #[getter]
    fn scheme(&self) -> &'static str {
        self.all.scheme().name()
    }

    #[getter]
    fn element_format(&self) -> Option<&'static str> {
        self.all.scheme().element_format().map(mxcast::Format::name)
    }

    #[getter]
    fn scale_format(&self) -> &'static str {
        self.all.scheme().scale_format().name()
    }

    #[getter]
    fn has_global_scale(&self) -> bool {
        self.all.scheme().has_global_scale()
    }

    /// The rows and columns that share a scale. `None` is all of them.
    #[getter]
    fn block_shape(&self) -> (Option<usize>, Option<usize>) {
        self.all.scheme().block_shape()
    }

    /// The shapes of the codes, the scales and any global scales, for a tensor with these axes before
    /// its last.
    fn shapes(&self, leading: Vec<usize>) -> [Vec<usize>; 3] {
        let (stack, each) = match (self.all.matrices(), leading.split_last()) {
            (Some(_), Some((_, stack))) => (stack, self.one),
            _ => (&[][..], self.all),
        };
        let ((rows, cols), block_rows) = (each.scale_shape(), each.scheme().block_shape().0);
        let floats_in = |runs: usize| each.scale_bytes().checked_div(4 * runs).unwrap_or(0);
        let scales = match (each.scale_layout(), block_rows) {
            (ScaleLayout::Swizzled, _) => [stack, &[each.scale_bytes()]].concat(),
            (ScaleLayout::Linear, Some(1)) => [&leading, &[cols][..]].concat(),
            (_, Some(1)) => [stack, &[cols, floats_in(cols)]].concat(),
            (ScaleLayout::ScaledMm, _) => [stack, &[rows, floats_in(rows)]].concat(),
            (_, Some(_)) => [stack, &[rows, cols]].concat(),
            (_, None) => [stack, &[rows]].concat(),
        };
        let codes = [&leading, &[each.code_bytes_per_row()][..]].concat();
        [codes, scales, each.groups().map_or(stack.to_vec(), |count| vec![count])]
    }

    /// Fails unless the library can borrow this range of rows.
    fn starts_of_rows(&self, start: usize, end: usize) -> Result<Starts> {
        // SAFETY: these views are only measured, and no work is queued with them.
        let at_zero = |len| unsafe { DeviceView::<u8>::from_raw_parts(0, len) };
        let (layout, ends) = (self.all, self.all.groups().map(|count| at_zero(4 * count)));
        let globals = self.has_global_scale().then(|| at_zero(layout.global_scale_bytes()));
        let all: Quantized<_> = assemble(
            layout,
            at_zero(layout.code_bytes()),
            at_zero(layout.scale_bytes()),
            globals,
            ends,
        )?;
        let rows = all.device_rows(start..end)?;
        let starts = [Some(rows.codes()), Some(rows.scales()), rows.global_scale_buffer()];
        Ok((starts.map(|view| view.map_or(0, DeviceView::address)), rows.shares_global_scale()))
    }
}
