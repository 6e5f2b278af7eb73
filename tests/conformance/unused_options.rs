//! What a matrix carries is honoured or refused, and a scale that nobody chose takes no new rows.

use mxcast::cuda::{DeviceLinear, DeviceMatrix};
use mxcast::{Error, Linear, Matrix, Recipe, Scheme, cpu, reference};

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
    let (gpu, plain) = (&GPUS[0], Job::new(Recipe::new(Scheme::Mxfp4), vec![1_f32; 64], [2, 32]));
    let q = plain.on_host(|x| cpu::quantize(&plain.recipe, x)).unwrap();
    let is_refused = |result: mxcast::Result<()>| matches!(result, Err(Error::Unused { .. }));
    let grouped = Job { parts: Parts::Groups(vec![1]), ..plain.clone() };
    let weighted = Job { importance: Some(vec![1.0; 32]), ..plain.clone() };
    for job in [&grouped, &weighted] {
        assert!(is_refused(job.on_host(|x| cpu::matmul(x, Linear::<f32>::new(&q)).map(drop))));
        assert!(is_refused(
            job.on_host(|x| reference::matmul(x, Linear::<f32>::new(&q)).map(drop))
        ));
    }
    for job in [grouped, weighted, Job { seed: [Some(1), None], ..plain }] {
        assert!(is_refused(job.on_device(gpu, |x, stream| gpu.amax(x, stream).map(drop))));
        assert!(is_refused(job.on_device(gpu, |x, stream| {
            let q = gpu.upload_quantized(&q, stream)?;
            gpu.matmul(x, DeviceLinear::<f32>::new(&q), stream).map(drop)
        })));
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
