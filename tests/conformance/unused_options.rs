//! What a matrix carries is honoured or refused, and a scale that nobody chose takes no new rows.

use mxcast::call::{Layer, Memory, Op};
use mxcast::cuda::DeviceMatrix;
use mxcast::{Error, FloatType, Matrix, Recipe, Scheme, cpu, reference};

use crate::common::backend::{Backend, Offsets};
use crate::common::job::{Job, Parts};
use crate::common::machine::GPUS;

#[test]
fn amax_leaves_out_the_rows_after_the_last_group() {
    let matrix = Matrix::new(&[1.0_f32, -3.0, 9.0], 3, 1).unwrap();
    for (ends, expected) in [(&[1, 2][..], 3.0), (&[0], 0.0), (&[], 0.0)] {
        let matrix = matrix.group_ends(ends).unwrap();
        assert_eq!([cpu::amax(matrix), reference::amax(matrix)], [expected; 2]);
    }
}

#[test]
fn a_call_refuses_what_it_has_no_use_for() {
    let plain = Job::new(Recipe::new(Scheme::Mxfp4), vec![1_f32; 64], [2, 32]);
    let q = plain.quantize(Backend::Reference).unwrap().remove(0);
    let grouped = Job { parts: Parts::Groups(vec![1]), ..plain.clone() };
    let weighted = Job { importance: Some(vec![1.0; 32]), ..plain.clone() };
    for job in [grouped, weighted, Job { seed: [Some(1), None], ..plain }] {
        for backend in Backend::all() {
            let is_refused = |op: Op<Memory>| {
                matches!(backend.values::<f32>(&op, Offsets::NONE, 0), Err(Error::Unused { .. }))
            };
            let refusals = job.with_tensor(false, |x| {
                let product = Op::Matmul { x, layer: Layer::new(q.lend(), FloatType::F32) };
                Ok([product, Op::Amax { input: x }].map(is_refused))
            });
            let amax_refuses = matches!(backend, Backend::Gpu(_)) || job.seed[0].is_some();
            assert_eq!(refusals, Ok([true, amax_refuses]), "{backend:?}");
        }
    }
}

#[test]
fn rows_are_not_written_under_a_computed_scale() -> mxcast::Result<()> {
    let (gpu, values) = (&GPUS[0], [0.5_f32; 32]);
    let (stream, all, row) =
        (gpu.stream()?, Matrix::new(&values, 2, 16)?, Matrix::new(&values[..16], 1, 16)?);
    let (on_gpu, index) = (gpu.upload(&values[..16], &stream)?, gpu.upload(&[1], &stream)?);
    for recipe in [Scheme::Nvfp4, Scheme::Fp8Tensor].map(Recipe::new) {
        let mut cache = reference::quantize(&recipe, all)?;
        for expected in [Err(Error::ComputedScale), Ok(())] {
            assert_eq!(cpu::quantize_rows_into(&recipe, row, &[1], &mut cache), expected);
            assert_eq!(cpu::quantize_into(&recipe, row, &mut cache.rows_mut(1..)?), expected);
            let (mut copy, row) =
                (gpu.upload_quantized(&cache, &stream)?, DeviceMatrix::new(&on_gpu, 1, 16)?);
            assert_eq!(gpu.quantize_rows_into(&recipe, row, &index, &mut copy, &stream), expected);
            let some = &mut copy.device_rows_mut(1..)?;
            assert_eq!(gpu.quantize_into(&recipe, row, some, &stream), expected);
            cpu::quantize_into(&recipe.global_scale_for(8.0), all, &mut cache)?;
        }
    }
    Ok(())
}
