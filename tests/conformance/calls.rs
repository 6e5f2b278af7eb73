//! What only the type-erased calls can be asked, and the typed functions that wrap them.

use mxcast::call::{IndexKind, Indices, Layer, Memory, MemoryMut, Op, Output, Tensor};
use mxcast::cpu::{self, Cpu};
use mxcast::cuda::{DeviceLinear, DeviceMatrix};
use mxcast::{
    Codec, Error, FloatType, Format, Layout, Linear, Matrix, Quantized, Recipe, Result,
    ScaleLayout, Scheme, bf16, reference,
};

use crate::common::backend::{Backend, Offsets};
use crate::common::machine::GPUS;
use crate::common::{assert_same, finite_sample, message, picked, rng};

#[test]
fn outputs_need_neither_memory_nor_a_device() -> Result<()> {
    let (dtype, recipe) = (FloatType::Bf16, Recipe::new(Scheme::Nvfp4));
    let input = Tensor::new(Memory::Absent(2 * 6 * 40), dtype, 6, 40)?.stacked(2)?;
    let Output::Both([by_rows, by_columns]) = Op::QuantizeBoth { recipe, input }.outputs()? else {
        panic!()
    };
    assert_eq!(by_rows.layout(), Layout::new(Scheme::Nvfp4, 3, 40)?.stacked(2)?);
    assert_eq!([by_rows.codes().bytes(), by_columns.scales().bytes()], [6 * 24, 2 * 40]);

    let indices = Indices::new(Memory::Absent(6 * 8), IndexKind::I64)?;
    let layer = Layer::new(by_rows.lend(), FloatType::F32).experts(2, indices);
    let Output::Plain(y) = Op::Matmul { x: input, layer }.outputs()? else { panic!() };
    assert_eq!((y.dtype, y.rows, y.cols), (Some(FloatType::F32), 6, 3));
    Ok(())
}

#[test]
fn memory_of_the_wrong_place_kind_or_alignment_is_refused() -> Result<()> {
    let (codec, dtype, words) = (Codec::new(Format::E4m3fn), FloatType::F32, [0_u32; 9]);
    let encoding = |values| Op::Encode { codec, values, dtype };
    let (cpu, gpu) = (Cpu::new(), Backend::Gpu(&GPUS[0]).device());
    let (on_gpu, mut codes) = (gpu.upload(words[..].into())?, gpu.allocate(8)?);
    let on_host = Memory::from(&words[..]);
    for values in [on_gpu.memory().slice(..32)?, Memory::Absent(32)] {
        assert_eq!(
            message(encoding(values).values_on::<u8>(&cpu)),
            "the buffer for the values is not in host memory"
        );
    }
    let mut queue = |values| gpu.run(&encoding(values), Output::Plain(codes.memory_mut()), None);
    assert!(matches!(queue(on_host.slice(..32)?), Err(Error::NotDeviceMemory { .. })));
    assert!(matches!(queue(on_gpu.memory().slice(1..33)?), Err(Error::Misaligned { .. })));
    assert!(matches!(
        encoding(on_host.slice(1..33)?).values_on::<u8>(&cpu),
        Err(Error::Misaligned { .. })
    ));
    assert!(matches!(encoding(on_host.slice(..33)?).outputs(), Err(Error::Length { .. })));
    assert_eq!(
        message(encoding(on_host).quantized_on(&cpu)),
        "this operation's output is one array, not a quantized matrix"
    );
    assert!(encoding(on_host).try_map(|_, memory| memory.slice(4..)).is_err());
    let input = Tensor::in_output(dtype, 1, 1)?;
    assert!(matches!(Op::Amax { input }.outputs(), Err(Error::Unused { .. })));
    Ok(())
}

#[test]
fn a_staged_call_keeps_the_bytes_that_it_does_not_write() -> Result<()> {
    let (recipe, values) = (Recipe::new(Scheme::Nvfp4), finite_sample::<f32>(&mut rng(1), 6 * 32));
    let cache = reference::quantize(&recipe.global_scale(2.0), Matrix::new(&values, 6, 32)?)?;
    let (input, indices) = (Tensor::new(&values[..64], FloatType::F32, 2, 32)?, [5_u32, u32::MAX]);
    let results = |backend: Backend| {
        let (device, mut cache, mut faked) = (backend.device(), cache.clone(), values.clone());
        let op =
            Op::QuantizeRows { recipe, input, indices: indices[..].into(), layout: cache.layout() };
        device.run_staged(&op, Output::Quantized(cache.lend_mut()))?;
        device.run_staged(
            &Op::Quantize { recipe, input },
            Output::Quantized(cache.rows_mut(2..4)?.lend_mut()),
        )?;
        let input = Tensor::in_output(FloatType::F32, 6, 32)?.stacked(2)?;
        device.run_staged(&Op::Fake { recipe, input }, Output::plain(&mut faked[..]))?;
        Ok::<_, Error>((cache, faked))
    };
    let (expected, faked) = results(Backend::Reference)?;
    assert_eq!(expected.rows(..2)?, cache.rows(..2)?);
    assert_eq!(expected.rows(2..4)?, cache.rows(..2)?);
    assert_eq!(expected.rows(5..)?, cache.rows(..1)?);
    assert_same(
        &faked,
        &reference::fake_quantize(&recipe, Matrix::new(&values, 6, 32)?.stacked(2)?)?,
        &"",
    );
    for backend in Backend::fast() {
        assert_eq!(results(backend)?, (expected.clone(), faked.clone()), "{backend:?}");
    }
    Ok(())
}

#[test]
fn u32_indices_pick_what_i64_ones_do() -> Result<()> {
    let values = finite_sample::<f32>(&mut rng(2), 4 * 32);
    let q = reference::quantize(&Recipe::new(Scheme::Mxfp4), Matrix::new(&values, 4, 32)?)?;
    let expected = reference::dequantize_rows::<f32>(&q, &[3_i64, -1, 0])?;
    for backend in Backend::all() {
        assert_same(
            &picked::read::<f32, _>(backend, &q, &[3, u32::MAX, 0], Offsets::NONE)?,
            &expected,
            &backend,
        );
    }
    assert!(
        message(cpu::dequantize_rows::<f32>(&q, &[1_u32 << 31]))
            .starts_with("index 0 is 2147483648")
    );

    let layout = Layout::new(Scheme::Mxfp4, (1 << 31) + 1, 0)?;
    let tall = Quantized::zeroed(layout)?;
    assert!(matches!(
        cpu::dequantize_rows::<f32>(&tall, &[0_u32]),
        Err(Error::IndexTooNarrow { .. })
    ));
    Ok(())
}

#[test]
fn a_grouped_value_is_rebuilt_from_its_buffers() -> Result<()> {
    let input = Matrix::new(&[1.0_f32, 20.0, 300.0], 3, 1)?.group_ends(&[1, 3])?;
    let q = cpu::quantize(&Recipe::new(Scheme::Nvfp4), input)?;
    assert_eq!(Quantized::from_buffers(q.layout(), q.clone().into_buffers())?, q);
    Ok(())
}

/// The other tests go through operations, so each wrapper is held to the reference's here.
#[test]
fn typed_functions_wrap_their_operations() -> Result<()> {
    let (gpu, values) = (&GPUS[0], finite_sample::<bf16>(&mut rng(3), 4 * 64));
    let (recipe, stream, matrix) =
        (Recipe::new(Scheme::Mxfp4), &gpu.stream()?, Matrix::new(&values, 4, 64)?);
    let (q, indices, bias) =
        (reference::quantize(&recipe, matrix)?, [1_u32, 0, 0, 1], [0.5_f32; 4]);
    let (on_gpu, q_on_gpu) = (gpu.upload(&values, stream)?, gpu.upload_quantized(&q, stream)?);
    let (indices_on_gpu, bias_on_gpu) = (gpu.upload(&indices, stream)?, gpu.upload(&bias, stream)?);
    let (x, mut scratch) = (DeviceMatrix::new(&on_gpu, 4, 64)?, gpu.zeroed(1 << 14, stream)?);

    let faked = reference::fake_quantize(&recipe, matrix)?;
    let (mut in_place, mut copy) = (values.clone(), gpu.upload(&values, stream)?);
    cpu::fake_quantize_in_place(&recipe, &mut in_place, 4, 64)?;
    assert_same(&in_place, &faked, &"in place");
    gpu.fake_quantize_in_place(&recipe, &mut copy, [4, 64], &mut scratch, stream)?;
    gpu.download_into(&copy, &mut in_place, stream)?;
    assert_same(&in_place, &faked, &"in place on a GPU");
    assert_same(&gpu.download(&gpu.fake_quantize(&recipe, x, stream)?, stream)?, &faked, &"fake");

    let rows = reference::dequantize_rows::<f32>(&q, &indices)?;
    assert_eq!(cpu::dequantize_rows::<f32>(&q, &indices)?, rows);
    assert_eq!(
        gpu.download(&gpu.dequantize_rows::<f32, _>(&q_on_gpu, &indices_on_gpu, stream)?, stream)?,
        rows
    );

    let scales = reference::reorder_scales(&q, ScaleLayout::Swizzled)?;
    assert_eq!(cpu::reorder_scales(&q, ScaleLayout::Swizzled)?, scales);
    assert_eq!(
        gpu.download(&gpu.reorder_scales(&q_on_gpu, ScaleLayout::Swizzled, stream)?, stream)?,
        scales
    );

    let linear = Linear::new(&q).bias(&bias).experts(2, &indices);
    let y = reference::matmul(matrix, linear.clone())?;
    assert_eq!(cpu::matmul(matrix, linear)?, y);
    let linear = DeviceLinear::new(&q_on_gpu).bias(&bias_on_gpu).experts(2, &indices_on_gpu);
    assert_eq!(gpu.download(&gpu.matmul(x, linear, stream)?, stream)?, y);
    assert!(matches!(
        gpu.download_into(&copy, &mut in_place[1..], stream),
        Err(Error::Length { .. })
    ));
    Ok(())
}

#[test]
fn a_copy_needs_equal_lengths_on_every_device() {
    for backend in Backend::all() {
        let copied = backend.device().copy(Memory::Host(&[1, 2]), MemoryMut::Host(&mut [0]));
        assert!(matches!(copied, Err(Error::Length { .. })), "{backend:?}");
    }
}
