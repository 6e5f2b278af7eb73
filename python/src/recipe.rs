//! The options of the functions that quantize. Each is read here, and nowhere else.

use mxcast::call::{Memory, Tensor};
use mxcast::{
    FloatType, Orientation, Recipe, Rounding, ScaleLayout, Scheme, with_default_float_mode,
};
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::arguments::{number, parse, text};
use crate::call::{Access, Array, Call};
use crate::error::{Exception, Result, refuse};
use crate::form::{Form, SCALE_LAYOUTS};
use crate::helpers::Object;
use crate::quantized::{Held, Origin, check_names_convention, count_groups, hadamard};
use crate::rounding::Seeds;
use crate::shape::{Shape, product};

const ORIENTATIONS: [(&str, Orientation); 2] =
    [("rows", Orientation::Rows), ("columns", Orientation::Columns)];

/// Which function's options to take.
#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    Quantize,
    QuantizeBoth,
    FakeQuantize,
}

/// What a call is to quantize, and how.
pub struct Request<'call, 'py> {
    pub recipe: Recipe,
    /// `None` for a stack of no matrices, which leaves nothing to do.
    pub input: Option<Tensor<Memory<'call>>>,
    pub dtype: FloatType,
    pub origin: Origin,
    /// Each result's form and rotation.
    pub results: SmallVec<[(Form, Option<Object<'py>>); 2]>,
}

/// A float32 that a GPU reads for itself, or a number.
enum Scalar<'call> {
    InMemory(Memory<'call>),
    Value(f32),
}

impl<'call, 'py> Request<'call, 'py> {
    /// `input` holds x's values. `out` is the first output, if the caller has given one.
    pub fn take(
        call: &'call Call<'py>,
        function: Function,
        x: &Array<'call>,
        mut input: Tensor<Memory<'call>>,
        out: Option<&Held<'py>>,
    ) -> Result<Self> {
        let is_both = function == Function::QuantizeBoth;
        let (scale, amax) = (scalar(call, "global_scale")?, scalar(call, "global_amax")?);
        let scheme = scheme(call, scale.is_some(), out)?;
        let mut recipe = Recipe::new(scheme);

        let origin =
            if scale.is_some() || amax.is_some() { Origin::Given } else { Origin::Computed };
        match (scale, amax) {
            (Some(_), Some(_)) => {
                return refuse!(ValueError, "global_scale and global_amax cannot both be given");
            }
            (Some(Scalar::Value(scale)), _) => recipe = recipe.global_scale(scale),
            (Some(Scalar::InMemory(scale)), _) => input = input.global_scale(scale)?,
            (_, Some(Scalar::Value(amax))) => recipe = recipe.global_scale_for(amax),
            (_, Some(Scalar::InMemory(amax))) => input = input.global_scale_for(amax)?,
            (None, None) => {}
        }

        let noise = Seeds::Anywhere(call).take(call)?;
        recipe = match noise.rounding {
            None | Some(Rounding::NearestEven) => recipe,
            Some(Rounding::Stochastic(seed)) => recipe.stochastic(seed),
            Some(_) => {
                return refuse!(ValueError, "a scheme's elements round by \"rne\" or \"sr\"");
            }
        };
        input = noise.seed.into_iter().try_fold(input, Tensor::seed)?;
        input = noise.offset.into_iter().try_fold(input, Tensor::seed_offset)?;

        recipe = call.parsed("scale_rule")?.into_iter().fold(recipe, Recipe::scale_rule);
        if call.flag("square_blocks")? {
            recipe = recipe.square_blocks();
        }

        let rotation = |key| {
            let object = call.take(key);
            Ok::<_, Exception>(hadamard(object.clone(), key)?.zip(object))
        };
        let of_all = rotation("rotation")?;
        let of_columns = if is_both { rotation("column_rotation")? } else { None };
        recipe = of_all.iter().fold(recipe, |recipe, each| recipe.rotation(each.0));
        recipe = of_columns.iter().fold(recipe, |recipe, each| recipe.column_rotation(each.0));

        let scale_layout = match function {
            Function::FakeQuantize => ScaleLayout::Linear,
            _ => call.choice("scale_layout", &SCALE_LAYOUTS)?.unwrap_or_default(),
        };
        recipe = recipe.scale_layout(scale_layout);

        let ends = (!is_both).then(|| call.take("group_ends")).flatten();
        let (is_stacked, groups) =
            (call.flag("stacked")?, ends.as_ref().map(count_groups).transpose()?);
        let matrices = if is_stacked { product(x.shape.before(2)) } else { 1 };
        if is_stacked && matrices > 0 {
            input = input.stacked(matrices)?;
        }
        if let Some(ends) = ends {
            let ends = call.array(&ends, "group_ends", &["int32"], Access::Read)?;
            input = input.group_ends(call.read(&ends)?)?;
        }

        if let Some(given) = (!is_both).then(|| call.take("importance")).flatten() {
            let importance = call.array(&given, "importance", &["float32"], Access::Read)?;
            let last = |shape: &Shape| Shape::from_iter(shape.last().copied());
            last(&importance.shape).check_is(&last(&x.shape), "the last axis of importance")?;
            input = input.importance(call.read(&importance)?)?;
        }

        let mut results = SmallVec::new();
        let orientations = match is_both {
            true => &[Orientation::Rows, Orientation::Columns][..],
            false => &[call.choice("orientation", &ORIENTATIONS)?.unwrap_or_default()],
        };
        for &orientation in orientations {
            let is_by_rows = (orientation == Orientation::Rows) != x.is_transposed();
            recipe = recipe.orientation(if is_by_rows {
                Orientation::Rows
            } else {
                Orientation::Columns
            });
            let (shape, rotation) = match orientation {
                Orientation::Rows => (x.shape.clone(), of_all.clone()),
                _ => (transposed(&x.shape, is_stacked), of_columns.clone().or(of_all.clone())),
            };
            let (rotation, object) = rotation.unzip();
            let form = Form { scheme, shape, scale_layout, rotation, is_stacked, groups };
            // The operation checks all else, but it is not told a stack's axes, and an empty one is not run.
            if is_stacked {
                recipe.layout(0, 0)?;
                form.layout()?;
            }
            results.push((form, object));
        }
        let (dtype, input) = (input.dtype(), (matrices > 0).then_some(input));
        Ok(Self { recipe, input, dtype, origin, results })
    }
}

/// Takes x. Quantizing a transposed matrix by rows is quantizing its memory by columns, so it needs no copy, unless
/// an option is tied to its rows or to the order of its elements.
pub fn input<'call>(call: &'call Call<'_>) -> Result<(Array<'call>, FloatType)> {
    const TIED: [&str; 6] =
        ["seed", "seed_offset", "importance", "group_ends", "rows", "column_rotation"];
    let object = call.needed("x")?;
    let (x, dtype) = call.values(&object, "x", Access::RowsOrColumns)?;
    let name = |key| call.peek_at(key).and_then(|value| text(&value, key).ok());
    let may_turn = || {
        let scheme = name("scheme").and_then(|name| name.parse::<Scheme>().ok());
        scheme.is_some_and(|scheme| scheme.block_shape() != (Some(1), None))
            && TIED.iter().all(|key| call.peek_at(key).is_none())
            && name("rounding").is_none_or(|name| name == "rne")
            && call.peek_at("stacked").is_none_or(|value| value.is_truthy().is_ok_and(|is| !is))
    };
    if x.is_transposed() && !may_turn() {
        call.values(&object, "x", Access::Rows)
    } else {
        Ok((x, dtype))
    }
}

/// The bare name of NVFP4 leaves the convention to `out`, if there is one.
fn scheme(call: &Call<'_>, has_global_scale: bool, out: Option<&Held<'_>>) -> Result<Scheme> {
    let name = text(&call.needed("scheme")?, "scheme")?;
    if has_global_scale {
        check_names_convention(&name)?;
    }
    let of_out = out.map(|out| out.form.scheme).filter(|scheme| scheme.has_global_scale());
    of_out.filter(|_| Scheme::names_family(&name)).map_or_else(|| parse(&name), Ok)
}

fn scalar<'call>(call: &'call Call<'_>, key: &'static str) -> Result<Option<Scalar<'call>>> {
    let Some(given) = call.take(key) else { return Ok(None) };
    if call.owns(&given)? {
        let dtype = call.dtype_of(&given, key)?;
        let array = call.import(&given, key, &dtype, Access::Read)?;
        if &*dtype == "float32" && product(&array.shape) == 1 {
            return Ok(Some(match call.peek(&array) {
                Some(bytes) => Scalar::Value(f32::from_ne_bytes(bytes)),
                None => Scalar::InMemory(call.read(&array)?),
            }));
        }
    }
    let value = number(&given, key)?;
    Ok(Some(Scalar::Value(with_default_float_mode(|| value as f32))))
}

/// With the leading axes joined, unless they are a stack's.
fn transposed(shape: &Shape, is_stacked: bool) -> Shape {
    match (is_stacked, &**shape) {
        (true, [stack @ .., rows, cols]) => Shape::joined(stack, &[*cols, *rows]),
        (true, _) => shape.clone(),
        (false, _) => Shape::from_iter(<[_; 2]>::from(shape.as_matrix()).into_iter().rev()),
    }
}
