//! Names, the forms that allocate, and requests that must be refused.

use mxcast::cuda::{AsDeviceView, DeviceViewMut};
use mxcast::math::Function;
use mxcast::{Format, cpu, f16};

use crate::common::machine::GPUS;
use crate::common::message;

#[test]
fn names_parse() {
    for &function in Function::ALL {
        assert_eq!(function.to_string().to_uppercase().parse(), Ok(function));
    }
    assert_eq!(["ln", "ln-1p"].map(str::parse), [Ok(Function::Log), Ok(Function::Log1p)]);
    let error = "gamma".parse::<Function>().unwrap_err().to_string();
    assert!(error.starts_with("unknown function; expected one of abs, sqrt,"), "{error}");
}

#[test]
fn the_allocating_forms_give_their_results_in_order() {
    let [x, y, hypotenuse] = [5.0, -12.0, 13.0].map(|side| [f16::from_f32(side)]);
    // In E2M1, 4 and 1 have the roots 2 and 1.
    let (codes, roots) = ([0x26, 0x06], [0x24, 0x04]);
    assert_eq!(cpu::apply(Function::Exp2, &[3.0, -1.0]).unwrap(), [8.0, 0.5]);
    assert_eq!(cpu::sincos(&[0.0]).unwrap(), (vec![0.0], vec![1.0]));
    assert_eq!(cpu::hypot_f16(&x, &y).unwrap(), hypotenuse);
    assert_eq!(cpu::apply_codes(Function::Sqrt, Format::E2m1, &codes, 3).unwrap(), roots);

    let gpu = &GPUS[0];
    let stream = &gpu.stream().unwrap();
    let [powers, angles] = [&[3.0, -1.0][..], &[0.0]].map(|x| gpu.upload(x, stream).unwrap());
    let powers = gpu.apply(Function::Exp2, &powers, stream).unwrap();
    let (sines, cosines) = gpu.sincos(&angles, stream).unwrap();
    let results = [powers, sines, cosines].map(|out| gpu.download(&out, stream).unwrap());
    assert_eq!(results.concat(), [8.0, 0.5, 0.0, 1.0]);
    let [x, y] = [x, y].map(|side| gpu.upload(&side, stream).unwrap());
    assert_eq!(gpu.download(&gpu.hypot_f16(&x, &y, stream).unwrap(), stream).unwrap(), hypotenuse);
    let codes = gpu.upload(&codes, stream).unwrap();
    let out = gpu.apply_codes(Function::Sqrt, Format::E2m1, &codes, 3, stream).unwrap();
    assert_eq!(gpu.download(&out, stream).unwrap(), roots);
}

#[test]
fn wrong_lengths_are_refused() {
    let gpu = &GPUS[0];
    let stream = &gpu.stream().unwrap();
    let (function, format) = (Function::Exp, Format::E2m3);
    // Makes a call on both devices, with zeroed buffers of these lengths.
    macro_rules! refused {
        ($what:literal, $type:ty: $method:ident($($first:ident,)* [$($input:literal),+] $($len:literal)?, [$($out:literal),+])) => {
            let on_cpu = cpu::$method($($first,)* $(&[<$type>::default(); $input],)+ $($len,)? $(&mut [<$type>::default(); $out]),+);
            let buffer = |len| gpu.zeroed::<$type>(len, stream).unwrap();
            let on_gpu = gpu.$method($($first,)* $(&buffer($input),)+ $($len,)? $(&mut buffer($out),)+ stream);
            let expected = concat!("wrong length for the ", $what, ": expected 3, got 2");
            assert_eq!([on_cpu, on_gpu].map(message), [expected; 2]);
        };
    }
    refused!("output", f32: apply_into(function, [3], [2]));
    refused!("output", f32: sincos_into([3], [2, 3]));
    refused!("second output", f32: sincos_into([3], [3, 2]));
    refused!("second operands", f16: hypot_f16_into([3, 2], [3]));
    refused!("output", f16: hypot_f16_into([3, 3], [2]));
    refused!("codes", u8: apply_codes_into(function, format, [2] 4, [2]));
    refused!("output", u8: apply_codes_into(function, format, [3] 4, [2]));
    assert!(message(cpu::apply_codes(function, format, &[], usize::MAX)).contains("overflows"));
}

#[test]
fn only_signed_narrow_floats_have_tables() {
    let refusals = Format::ALL.iter().filter_map(|&format| {
        Some((format.name(), cpu::apply_codes(Function::Abs, format, &[], 0).err()?.to_string()))
    });
    let (names, messages): (Vec<_>, Vec<_>) = refusals.unzip();
    assert_eq!(names.join(" "), "e8m0fnu e5m3fnu int4 uint4 tf32 f16 bf16 f32 f64");
    assert!(
        messages.iter().all(|message| message.starts_with("functions apply to")),
        "{messages:?}"
    );
}

#[test]
fn an_output_that_overlaps_another_buffer_is_refused() {
    let gpu = &GPUS[0];
    let stream = &gpu.stream().unwrap();
    let memory = gpu.zeroed::<f32>(16, stream).unwrap();
    // Four elements from so many bytes into the memory.
    macro_rules! at {
        ($bytes:literal) => {
            // SAFETY: they lie within the allocation, and each call is refused before it queues work.
            unsafe { DeviceViewMut::from_raw_parts(memory.view().address() + $bytes, 4) }
        };
    }
    for (result, buffers) in [
        (gpu.apply_into(Function::Abs, &at!(0), &mut at!(12), stream), "values and the output"),
        (
            gpu.sincos_into(&at!(0), &mut at!(16), &mut at!(28), stream),
            "output and the second output",
        ),
        (
            gpu.hypot_f16_into(&at!(0), &at!(8), &mut at!(14), stream),
            "second operands and the output",
        ),
        (
            gpu.apply_codes_into(Function::Abs, Format::E5m2, &at!(3), 4, &mut at!(0), stream),
            "codes and the output",
        ),
    ] {
        assert_eq!(message(result), format!("the buffers for the {buffers} overlap"));
    }
}
