//! The shapes and types that a quantized tensor's arrays have in Python.

use mxcast::{Format, Hadamard, Layout, ScaleLayout, Scheme};

use crate::error::{Result, refuse};
use crate::shape::{Shape, product};

pub const SCALE_LAYOUTS: [(&str, ScaleLayout); 4] = [
    ("linear", ScaleLayout::Linear),
    ("swizzled", ScaleLayout::Swizzled),
    ("deep_gemm", ScaleLayout::DeepGemm),
    ("scaled_mm", ScaleLayout::ScaledMm),
];

/// The array libraries' own types for packed codes. `None` is MXINT8's format. ml_dtypes' 4- and 6-bit types are
/// missing because they take a byte an element.
pub const PACKED_DTYPES: [(Option<Format>, &str); 7] = [
    (Some(Format::E4m3fn), "float8_e4m3fn"),
    (Some(Format::E5m2), "float8_e5m2"),
    (Some(Format::E4m3fnuz), "float8_e4m3fnuz"),
    (Some(Format::E5m2fnuz), "float8_e5m2fnuz"),
    (Some(Format::E8m0fnu), "float8_e8m0fnu"),
    (Some(Format::E2m1), "float4_e2m1fn_x2"),
    (None, "int8"),
];

/// The types of array that can hold a format's codes. mxcast makes the first.
pub fn dtypes_for(format: Option<Format>) -> smallvec::SmallVec<[&'static str; 2]> {
    let usual = if let Some(Format::F32 | Format::Tf32) = format { "float32" } else { "uint8" };
    let own = PACKED_DTYPES.iter().find(|each| each.0 == format).map(|each| each.1);
    [usual].into_iter().chain(own).collect()
}

/// A [`Layout`] with any number of axes.
#[derive(Clone)]
pub struct Form {
    pub scheme: Scheme,
    pub shape: Shape,
    pub scale_layout: ScaleLayout,
    pub rotation: Option<Hadamard>,
    pub is_stacked: bool,
    pub groups: Option<usize>,
}

/// What one of a quantized tensor's arrays is.
pub struct Member {
    /// The attribute of `Quantized`.
    pub name: &'static str,
    pub format: Option<Format>,
    pub shape: Shape,
}

impl Form {
    pub fn linear(scheme: Scheme, shape: Shape, is_stacked: bool) -> Self {
        let (scale_layout, rotation, groups) = Default::default();
        Self { scheme, shape, scale_layout, rotation, is_stacked, groups }
    }

    /// The axes that count a stack's matrices, and the layout of one.
    fn stack(&self) -> Result<(&[usize], Layout)> {
        let (stack, (rows, cols)) = match (self.is_stacked, &*self.shape) {
            (false, _) => (&[][..], self.shape.as_matrix()),
            (true, [stack @ .., rows, cols]) => (stack, (*rows, *cols)),
            _ => {
                let shape = &self.shape;
                return refuse!(
                    ValueError,
                    "a stack needs two axes or more, but the shape is {shape}"
                );
            }
        };
        let linear = Layout::new(self.scheme, rows, cols)?.with_rotation(self.rotation)?;
        let one = linear.with_scale_layout(self.scale_layout)?;
        Ok((stack, self.groups.map_or(Ok(one), |count| one.grouped(count))?))
    }

    pub fn layout(&self) -> Result<Layout> {
        self.members().map(|(layout, _)| layout)
    }

    /// The layout; and the codes, the scales and the global scale, which the scheme may not have.
    pub fn members(&self) -> Result<(Layout, [Member; 3])> {
        let ((stack, one), leading) = (self.stack()?, self.shape.before(1));
        let all = if self.is_stacked { one.stacked(product(stack))? } else { one };
        let (rows, cols) = one.scale_shape();
        let floats_in = |runs: usize| one.scale_bytes().checked_div(4 * runs).unwrap_or(0);
        let scales = match (self.scale_layout, self.scheme.block_shape().0) {
            (ScaleLayout::Swizzled, _) => Shape::joined(stack, &[one.scale_bytes()]),
            (ScaleLayout::Linear, Some(1)) => Shape::joined(leading, &[cols]),
            (_, Some(1)) => Shape::joined(stack, &[cols, floats_in(cols)]),
            (ScaleLayout::ScaledMm, _) => Shape::joined(stack, &[rows, floats_in(rows)]),
            (_, Some(_)) => Shape::joined(stack, &[rows, cols]),
            (_, None) => Shape::joined(stack, &[rows]),
        };
        let codes = Shape::joined(leading, &[one.code_bytes_per_row()]);
        let one_each = Shape::joined(stack, self.groups.as_slice());
        let members = [
            Member { name: "codes", format: self.scheme.element_format(), shape: codes },
            Member { name: "scales", format: Some(self.scheme.scale_format()), shape: scales },
            Member { name: "global_scale", format: Some(Format::F32), shape: one_each },
        ];
        Ok((all, members))
    }
}

impl Member {
    /// Lets a flat array, or one with its leading axes joined, pass. A transposed one cannot.
    pub fn check_takes(&self, given: &Shape) -> Result<()> {
        let size = product(&self.shape);
        let is_flat = given.len() <= 1 || size == 1 || self.shape.contains(&size);
        let has_same_order =
            size == product(given) && (is_flat || given.last() == self.shape.last());
        if has_same_order { Ok(()) } else { given.check_is(&self.shape, self.name) }
    }
}
