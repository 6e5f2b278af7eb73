//! Casts with no scales: of arrays, and of one value by the strict codec.

use mxcast::call::{Op, Output};
use mxcast::{Codec, CodecError, Format, packed_len, with_default_float_mode};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt};

use crate::arguments::{Arguments, dtype_name, format_of, integer, number, value_type};
use crate::call::{Access, Call};
use crate::error::{Result, refuse};
use crate::form::{PACKED_DTYPES, dtypes_for};
use crate::helpers::{self, Object};
use crate::rounding::Seeds;
use crate::shape::{Shape, product};

fn decoder(arguments: &Arguments<'_>, format: Format) -> Result<Codec> {
    let exponent =
        arguments.take("scale_exp").map(|given| integer(&given, "scale_exp", i8::MIN..=i8::MAX));
    Ok(Codec::new(format).scale_exponent(exponent.transpose()?.unwrap_or(0)))
}

fn encoder<'py>(
    arguments: &Arguments<'py>,
    format: Format,
    seeds: Seeds<'_, 'py>,
) -> Result<Codec> {
    let codec = arguments
        .parsed("overflow")?
        .into_iter()
        .fold(decoder(arguments, format)?, Codec::overflow);
    Ok(seeds.take(arguments)?.rounding.into_iter().try_fold(codec, Codec::rounding)?)
}

pub fn cast<'py>(call: &Call<'py>) -> Result<Object<'py>> {
    let (x, target) = (call.needed("x")?, format_of(&call.needed("to")?)?);
    if !target.is_narrow() {
        return decode(call, &x, target);
    } else if call.take("source").or(call.take("shape")).is_some() {
        return refuse!(ValueError, "source and shape are for decoding, and {target} is narrow");
    }
    let ((x, dtype), dtypes) = (call.values(&x, "x", Access::Read)?, dtypes_for(Some(target)));
    let (values, codec) = (call.read(&x)?, encoder(call, target, Seeds::OnHost(call))?);
    let (result, memory) =
        call.output(call.given_output(&dtypes)?, &packed(target, &x.shape)?, dtypes[0])?;
    call.run(&Op::Encode { codec, values, dtype }, Output::Plain(memory)).map(|()| result)
}

fn decode<'py>(call: &Call<'py>, x: &Object<'py>, target: Format) -> Result<Object<'py>> {
    let offset = call.take("seed_offset").map_or(Ok(false), |offset| offset.is_truthy())?;
    if offset || ["overflow", "rounding", "seed"].iter().any(|key| call.take(key).is_some()) {
        return refuse!(ValueError, "decoding always rounds to nearest even, and overflows to Inf");
    }
    let named = call.dtype_of(x, "x")?;
    let implied = PACKED_DTYPES.iter().find(|each| *each.1 == *named).and_then(|each| each.0);
    let Some(format) = call.take("source").map(|kind| format_of(&kind)).transpose()?.or(implied)
    else {
        return refuse!(
            TypeError,
            "decoding needs source, a narrow format, since {named} does not name one"
        );
    };
    let (x, dtype) = (
        call.array(x, "the codes", &dtypes_for(Some(format)), Access::Read)?,
        value_type(target.name())?,
    );
    let (codes, given) = (call.read(&x)?, call.given_output(&[dtype_name(dtype)])?);
    let shape = match (call.take("shape"), &given) {
        (Some(shape), _) => Shape::of(&shape)?,
        (_, Some((_, out))) => out.shape.clone(),
        _ => unpacked(format, &x.shape)?,
    };
    let expected = packed(format, &shape)?;
    let flat = [product(&expected)];
    x.shape.check_is(if x.shape.len() == 1 { &flat } else { &expected }, "the codes")?;
    let (result, memory) = call.output(given, &shape, dtype_name(dtype))?;
    let op = Op::Decode { codec: decoder(call, format)?, codes, len: product(&shape), dtype };
    call.run(&op, Output::Plain(memory)).map(|()| result)
}

/// The shape of some values' codes. It has one axis if a row's codes do not fill whole bytes.
fn packed(format: Format, shape: &Shape) -> Result<Shape> {
    let (total, bits) = (packed_len(format, product(shape))?, format.storage_bits() as usize);
    Ok(match shape.last() {
        _ if bits >= 8 => shape.clone(),
        Some(&cols) if (cols % 8 * bits).is_multiple_of(8) => {
            Shape::joined(shape.before(1), &[packed_len(format, cols)?])
        }
        _ => Shape::from_iter([total]),
    })
}

fn unpacked(format: Format, shape: &Shape) -> Result<Shape> {
    let bits = format.storage_bits() as usize;
    match shape.last() {
        _ if bits >= 8 => Ok(shape.clone()),
        Some(&bytes) if product(&[bytes, 8]).is_multiple_of(bits) => {
            Ok(Shape::joined(shape.before(1), &[product(&[bytes, 8]) / bits]))
        }
        _ => {
            refuse!(ValueError, "decoding needs shape, since {shape} is not whole rows of {format}")
        }
    }
}

fn float_format(kind: &Object<'_>) -> Result<Format> {
    match format_of(kind)? {
        format if format.is_float() => Ok(format),
        format => refuse!(TypeError, "{format} is not a float format"),
    }
}

#[pyfunction]
pub fn encode_float<'py>(
    value: &Object<'py>,
    format: &Object<'py>,
    options: &Bound<'py, PyDict>,
) -> Result<u64> {
    let arguments = Arguments::new("encode_float", options)?;
    let (codec, nearest) =
        (encoder(&arguments, float_format(format)?, Seeds::Numbers)?, number(value, "value")?);
    arguments.finish()?;
    // An int may have more digits than a float, and must be rounded only once.
    if !value.is_instance_of::<PyFloat>()
        && value.is_instance(helpers::INTEGRAL.get(value.py())?)?
    {
        let digits = value.py().get_type::<PyInt>().call1((value,))?.to_string();
        return Ok(with_default_float_mode(|| codec.try_encode_text(&digits))?);
    }
    Ok(with_default_float_mode(|| codec.try_encode(nearest))?)
}

#[pyfunction]
pub fn decode_float<'py>(
    code: &Object<'py>,
    format: &Object<'py>,
    scale_exp: &Object<'py>,
) -> Result<f64> {
    let format = float_format(format)?;
    let codec =
        Codec::new(format).scale_exponent(integer(scale_exp, "scale_exp", i8::MIN..=i8::MAX)?);
    let code =
        integer(code, "code", 0..=u64::MAX).map_err(PyErr::from).map_err(|error| {
            match error.is_instance_of::<crate::error::OverflowError>(code.py()) {
                true => crate::error::Exception::from(CodecError::CodeTooWide(format)),
                false => error.into(),
            }
        })?;
    Ok(codec.try_decode(code)?)
}
