//! The suites of slice casts: `encode/FORMAT/ROUNDING` and `decode/FORMAT`.

use mxcast::call::{Device, Op};
use mxcast::verify::{Inputs, Scalar, Tolerance};
use mxcast::{Codec, Format, Overflow, Rounding, Seed, bf16, f16, packed_len};

use super::backend::{JUNK, fill};
use super::bits::ValueBits;
use super::packing::{pack, unpack};
use super::suite::{Effort, Outcomes, Runner, Suite};
use super::sweep::{Cover, Lane, Sweep};

/// Each batch starts the stream anew, so a case's random word is that of its place in its batch.
pub const SEED: Seed = Seed::new(1);
const BATCH_LEN: usize = 1 << 16;
/// No scale, one that is ordinary, the two extremes, and NaN.
const SCALE_EXPONENTS: [i8; 5] = [0, -3, -127, 127, -128];
/// A dense GPU kernel takes no fewer.
const DENSE_LEN: usize = 1024;

pub fn suites(effort: Effort) -> impl Iterator<Item = Suite> {
    let formats = || Format::ALL.iter().copied().filter(|format| format.is_narrow());
    let roundings = [
        ("rne", Rounding::NearestEven),
        ("zero", Rounding::TowardZero),
        ("up", Rounding::Up),
        ("sr", Rounding::Stochastic(SEED)),
    ];
    let encodings = formats().flat_map(move |format| {
        roundings.into_iter().filter_map(move |(name, rounding)| {
            let codec = Codec::new(format).rounding(rounding).ok()?;
            let suite = Suite::new(format!("encode/{format}/{name}"), Tolerance::EqualBits);
            Some(match format {
                Format::Tf32 => encoding::<u32>(suite, codec, effort),
                _ => encoding::<u8>(suite, codec, effort),
            })
        })
    });
    encodings.chain(formats().map(decoding))
}

/// `C` holds one code.
fn encoding<C: Scalar + PartialEq>(mut suite: Suite, codec: Codec, effort: Effort) -> Suite {
    for &overflow in Overflow::ALL {
        let codec = codec.overflow(overflow);
        // Where there is no NaN, both policies are the same conversion.
        let is_distinct = overflow == Overflow::Saturate || codec.format().has_nan();
        let cover = if is_distinct { Cover::of(effort) } else { Cover::Boundaries };
        suite.add(format!("{cover}, {overflow}"), move |runner| {
            Sweep::new(runner, cover, |starts, _| starts.into_iter().map(Lane::Rising).collect())
                .compare::<C>(runner, |device, values, codes| encode(device, &codec, values, codes))
        });
        for exponent in SCALE_EXPONENTS {
            let codec = codec.scale_exponent(exponent);
            let label = |inputs| format!("{inputs}, {overflow}, scale 2^{exponent}");
            suite.add(label("every f16"), move |runner| {
                check_encoding::<f16, C>(runner, codec, Inputs::all())
            });
            suite.add(label("every bf16"), move |runner| {
                check_encoding::<bf16, C>(runner, codec, Inputs::all())
            });
            suite.add(label("sampled f32"), move |runner| {
                // The length leaves a tail, for which both devices have other code.
                let sample = Inputs::all().sample(BATCH_LEN as u64 / 2 + 27, exponent as u64);
                check_encoding::<f32, C>(runner, codec, sample)
            });
        }
    }
    suite
}

fn check_encoding<T: ValueBits, C: Scalar>(
    runner: &Runner<'_>,
    codec: Codec,
    inputs: Inputs<T>,
) -> Outcomes {
    runner.compare::<T, C>(inputs, BATCH_LEN, |device, values, codes| {
        encode(device, &codec, values, codes)
    })
}

fn encode<T: ValueBits, C: Scalar>(
    device: &dyn Device,
    codec: &Codec,
    values: &[T],
    codes: &mut [C],
) -> mxcast::Result<()> {
    let (format, codes) = (codec.format(), bytemuck::cast_slice_mut(codes));
    let op = Op::Encode { codec: *codec, values: values.into(), dtype: T::TYPE };
    if format.storage_bits() >= 8 {
        return fill(device, &op, codes);
    }
    let mut stream = vec![JUNK; packed_len(format, values.len())?];
    fill(device, &op, &mut stream).map(|()| unpack(format.bits(), &stream, codes))
}

fn decoding(format: Format) -> Suite {
    let mut suite = Suite::new(format!("decode/{format}"), Tolerance::EqualBits);
    add_decoding::<f32>(&mut suite, format);
    add_decoding::<f16>(&mut suite, format);
    add_decoding::<bf16>(&mut suite, format);
    suite
}

/// A case is a scale exponent and a code, and a batch has every code under one scale.
fn add_decoding<T: ValueBits>(suite: &mut Suite, format: Format) {
    suite.add(format!("(scale exponent, code) to {}", T::TYPE), move |runner| {
        let exponents = match format {
            Format::Tf32 => Inputs::list(SCALE_EXPONENTS.map(i8::cast_unsigned)),
            _ => Inputs::all(),
        };
        let padding = format.storage_bits() - format.bits();
        let batch_len = DENSE_LEN.max(1 << format.bits());
        let codes = (0..1_u32 << format.bits()).map(|code| code << padding).cycle().take(batch_len);
        runner.compare::<_, T>(
            exponents.product(Inputs::list(codes))?,
            batch_len,
            |device, cases, values| decode(device, format, cases, values),
        )
    });
}

fn decode<T: ValueBits>(
    device: &dyn Device,
    format: Format,
    cases: &[(u8, u32)],
    values: &mut [T],
) -> mxcast::Result<()> {
    let codec = Codec::new(format).scale_exponent(cases[0].0.cast_signed());
    let codes = pack(format.storage_bits(), cases.iter().map(|&(_, code)| code));
    fill(
        device,
        &Op::Decode { codec, codes: codes[..].into(), len: values.len(), dtype: T::TYPE },
        values,
    )
}
