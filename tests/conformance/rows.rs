//! Ranges of a quantized matrix's rows, and rows that indices pick.

use mxcast::cuda::DeviceMatrix;
use mxcast::{
    Hadamard, Matrix, Quantized, Recipe, ScaleLayout, ScaleRule, Scheme, Seed, bf16, cpu, reference,
};

use crate::common::backend::{Backend, Offsets};
use crate::common::job::Job;
use crate::common::machine::GPUS;
use crate::common::picked::{read, written};
use crate::common::{assert_same, assert_same_quantized, finite_sample, message, rng, sample};

/// A recipe with a global scale of 1/4, if it takes one.
fn fixed(recipe: Recipe) -> Recipe {
    Some(recipe.global_scale(0.25)).filter(|given| given.layout(0, 0).is_ok()).unwrap_or(recipe)
}

#[test]
fn writing_rows_gives_what_quantizing_the_updated_matrix_does_and_the_last_of_equal_indices_wins() {
    let (rng, indices, rows) = (&mut rng(1), [130_i64, 7, -1, 0, 7, 33], 131);
    let plain = Recipe::new;
    for (recipe, cols, at) in [
        (plain(Scheme::Nvfp4), 64, Offsets::NONE),
        (plain(Scheme::Nvfp4CompressedTensors).scale_rule(ScaleRule::Search), 40, Offsets::NONE),
        (plain(Scheme::Mxfp6E3m2).scale_layout(ScaleLayout::Swizzled), 161, Offsets::UNALIGNED),
        (
            plain(Scheme::Mxfp4).rotation(Hadamard::new(64, 5).unwrap()),
            64,
            Offsets { gap: 3, ..Offsets::NONE },
        ),
        (plain(Scheme::Fp8Tensor).scale_rule(ScaleRule::Rceil), 9, Offsets::NONE),
        (plain(Scheme::Fp8Row), 33, Offsets::UNALIGNED),
        (plain(Scheme::Fp8Tile1x128).scale_layout(ScaleLayout::DeepGemm), 130, Offsets::NONE),
    ] {
        let (mut all, new) =
            (sample::<bf16>(rng, rows * cols), sample::<bf16>(rng, indices.len() * cols));
        let whole = |all: &[bf16]| {
            reference::quantize(&fixed(recipe), Matrix::new(all, rows, cols).unwrap()).unwrap()
        };
        let before = whole(&all);
        for (row, &index) in new.chunks(cols).zip(&indices).filter(|(_, index)| **index >= 0) {
            all[index as usize * cols..][..cols].copy_from_slice(row);
        }
        let (after, job) =
            (whole(&all), Job { at, ..Job::new(recipe, new, [indices.len(), cols]) });
        let decoded = reference::dequantize::<f32>(&after).unwrap();
        let row = |&index: &i64| {
            if index < 0 {
                vec![0.0; cols]
            } else {
                decoded[index as usize * cols..][..cols].to_vec()
            }
        };
        for backend in Backend::all() {
            let context = (backend, job.context());
            assert_same_quantized(
                &written(backend, &job, &indices, &before).unwrap(),
                &after,
                &context,
            );
            let got =
                read::<f32, _>(backend, &after, &indices.map(|index| index as i32), at).unwrap();
            assert_same(&got, &Vec::from_iter(indices.iter().flat_map(row)), &context);
        }
    }
}

/// A GPU writes 4096 rows in one launch.
#[test]
fn many_rows_with_few_indices_and_random_words() {
    let (rows, recipe) = (4100, Recipe::new(Scheme::Mxfp4).stochastic(Seed::new(9)));
    let indices: Vec<i32> =
        (0..rows).map(|row| if (3..=4090).contains(&row) { -1 } else { row % 7 }).collect();
    let job = Job::<f32>::new(recipe, sample(&mut rng(2), indices.len() * 3), [indices.len(), 3]);
    let cache = Quantized::zeroed(recipe.layout(7, 3).unwrap()).unwrap();
    let expected = written(Backend::Reference, &job, &indices, &cache).unwrap();
    for backend in [Backend::Cpu(cpu::Cpu::new()), Backend::Gpu(&GPUS[0])] {
        assert_same_quantized(
            &written(backend, &job, &indices, &cache).unwrap(),
            &expected,
            &backend,
        );
    }
}

#[test]
fn an_index_out_of_range_is_an_error_on_the_cpu_and_on_a_gpu_writes_nothing_and_reads_nan() {
    let job =
        Job::<f32>::new(Recipe::new(Scheme::Fp8Row), finite_sample(&mut rng(3), 2 * 5), [2, 5]);
    let cache = Job::<f32>::new(job.recipe, vec![1.0; 3 * 5], [3, 5])
        .quantize(Backend::Reference)
        .unwrap()
        .remove(0);
    let expected = written(Backend::Reference, &job, &[1, -1], &cache).unwrap();
    for (wrong, backend) in [3, -2, 1 << 32, i64::MIN]
        .into_iter()
        .flat_map(|wrong| Backend::all().map(move |each| (wrong, each)))
    {
        let (wrote, got) = (
            written(backend, &job, &[1, wrong], &cache),
            read::<bf16, _>(backend, &cache, &[1, wrong], job.at),
        );
        if let Backend::Gpu(_) = backend {
            assert_eq!(wrote.as_ref(), Ok(&expected));
            assert_same(
                &got.unwrap(),
                &[[bf16::ONE; 5], [bf16::from_bits(0x7fff); 5]].concat(),
                &backend,
            );
        } else {
            let fault = format!("index 1 is {wrong}, but there are 3 rows, and only -1 picks none");
            assert_eq!([message(wrote), message(got)], [fault.clone(), fault]);
        }
    }
}

#[test]
fn a_range_of_rows_decodes_as_those_rows_do() {
    let (values, plain) = (sample::<f32>(&mut rng(4), 600 * 40), Recipe::new);
    let matrix = Matrix::new(&values, 600, 40).unwrap();
    for (recipe, input, ranges) in [
        (plain(Scheme::Nvfp4), matrix, [3..4, 0..600, 600..600]),
        (plain(Scheme::Fp8Tensor), matrix, [3..9, 599..600, 0..0]),
        (
            plain(Scheme::Mxfp6E2m3).scale_layout(ScaleLayout::Swizzled),
            matrix,
            [128..256, 512..600, 0..128],
        ),
        (
            plain(Scheme::Fp8Tile128x128).scale_layout(ScaleLayout::ScaledMm),
            matrix,
            [128..384, 512..600, 0..128],
        ),
        (plain(Scheme::Nvfp4), matrix.stacked(3).unwrap(), [200..600, 401..450, 200..400]),
    ] {
        let q = cpu::quantize(&recipe, input).unwrap();
        let (all, gpu) = (reference::dequantize::<f32>(&q).unwrap(), &GPUS[0]);
        let stream = gpu.stream().unwrap();
        let on_gpu = gpu.upload_quantized(&q, &stream).unwrap();
        for rows in ranges {
            let (expected, context) =
                (&all[rows.start * 40..rows.end * 40], (q.layout(), rows.clone()));
            assert_same(
                &cpu::dequantize(&q.rows(rows.clone()).unwrap()).unwrap(),
                expected,
                &context,
            );
            let decoded = gpu.dequantize(&on_gpu.device_rows(rows).unwrap(), &stream).unwrap();
            assert_same(&gpu.download(&decoded, &stream).unwrap(), expected, &context);
        }
    }
}

#[test]
fn writing_a_range_of_rows_keeps_the_global_scale_that_others_use() {
    let (gpu, values) = (&GPUS[0], [[1.5_f32; 16], [48.0; 16]]);
    for scheme in [Scheme::Nvfp4, Scheme::Nvfp4TransformerEngine, Scheme::Fp8Tensor] {
        let (recipe, stream) = (Recipe::new(scheme), gpu.stream().unwrap());
        let mut cache =
            cpu::quantize(&fixed(recipe), Matrix::new(&[0.0_f32; 32], 2, 16).unwrap()).unwrap();
        let mut on_gpu = gpu.upload_quantized(&cache, &stream).unwrap();
        for (row, values) in values.iter().enumerate() {
            cpu::quantize_into(
                &recipe,
                Matrix::new(values, 1, 16).unwrap(),
                &mut cache.rows_mut(row..=row).unwrap(),
            )
            .unwrap();
            let (values, mut out) =
                (gpu.upload(values, &stream).unwrap(), on_gpu.device_rows_mut(row..=row).unwrap());
            let input = DeviceMatrix::new(&values, 1, 16).unwrap();
            assert!(
                message(gpu.quantize_into(&fixed(recipe), input, &mut out, &stream))
                    .contains("a given global scale for rows")
            );
            gpu.quantize_into(&recipe, input, &mut out, &stream).unwrap();
        }
        assert_eq!(cpu::dequantize::<f32>(&cache).unwrap(), values.concat(), "{scheme}");
        assert_eq!(gpu.download_quantized(&on_gpu, &stream), Ok(cache));
    }
}

#[test]
fn rows_that_cannot_be_had_are_refused_by_name() {
    let zeroed = |recipe: Recipe| Quantized::zeroed(recipe.layout(300, 16).unwrap()).unwrap();
    let (nvfp4, tiles) = (Recipe::new(Scheme::Nvfp4), Recipe::new(Scheme::Fp8Tile128x128));
    let by_columns = Recipe::new(Scheme::Fp8Tile1x128).scale_layout(ScaleLayout::ScaledMm);
    let stack = Quantized::zeroed(nvfp4.layout(100, 16).unwrap().stacked(3).unwrap()).unwrap();
    let row = Matrix::new(&[0.0_f32; 16], 1, 16).unwrap();
    for (fault, expected) in [
        (message(zeroed(nvfp4).rows(..301)), "the range 0..301 is not within"),
        (message(zeroed(tiles).rows(..127)), "the rows 0..127, which cut the scales' tiles"),
        (message(zeroed(by_columns).rows(1..)), "a range of rows under column-major scales"),
        (message(stack.rows(99..101)), "a range with some rows of several matrices"),
        (message(cpu::dequantize_rows::<f32>(&stack, &[0])), "picking rows of a stack"),
        (
            message(cpu::dequantize_rows::<f32>(&zeroed(tiles), &[0])),
            "picking rows, which share its tiles' scales",
        ),
        (
            message(cpu::quantize_rows_into(&nvfp4, row, &[0, 1], &mut zeroed(nvfp4))),
            "the indices: expected 1, got 2",
        ),
        (
            message(cpu::quantize_rows_into(&nvfp4, row, &[0], &mut zeroed(nvfp4))),
            "must be finite and positive, not 0",
        ),
        (
            message(cpu::quantize_rows_into(&fixed(nvfp4), row, &[0], &mut zeroed(nvfp4))),
            "a given global scale for rows",
        ),
    ] {
        assert!(fault.contains(expected), "{fault}");
    }
}
