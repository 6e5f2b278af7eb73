//! Every f32 but the NaNs, to every format, against the golden digests.

pub mod common;

use common::golden::{encode_digests, unpacked};
use common::machine::{announce, describe, real_gpu, tiers_of};
use mxcast::cpu::Cpu;
use mxcast::verify::Inputs;
use mxcast::{Codec, Format};
use rayon::prelude::*;

/// Each chunk of values is loaded once, and then encoded with every codec.
fn check<Loaded>(
    chunk: u64,
    load: impl Fn(Vec<f32>) -> Loaded + Sync,
    encode: impl Fn(&Codec, &Loaded) -> Vec<u8> + Sync,
) {
    let digests: Vec<_> = encode_digests().filter(|(case, _)| case.source == Format::F32).collect();
    assert_eq!(digests.len(), 32);
    // The digests take the positive numbers and then the negative ones, each from zero to Inf.
    let halves = [0..0x7f80_0001, 0x8000_0000..0xff80_0001_u64];
    let chunks = halves.into_iter().flat_map(|half| {
        half.clone().step_by(chunk as usize).map(move |start| start..half.end.min(start + chunk))
    });
    let chunks: Vec<_> = chunks.map(|bits| Inputs::<f32>::all().slice(bits).unwrap()).collect();
    let hash_chunk = |inputs: &Inputs<f32>| {
        let values = inputs.to_vec().unwrap();
        let (len, loaded) = (values.len(), load(values));
        let hash = |codec: &Codec| {
            let mut hasher = crc32fast::Hasher::new();
            hasher.update(&unpacked(codec.format(), encode(codec, &loaded), len));
            hasher
        };
        (len as u64, digests.iter().map(|(case, _)| hash(&case.codec)).collect::<Vec<_>>())
    };
    let (count, hashers) = chunks
        .par_iter()
        .map(hash_chunk)
        .reduce_with(|(count, mut hashers), (more, later)| {
            hashers.iter_mut().zip(&later).for_each(|(hasher, later)| hasher.combine(later));
            (count + more, hashers)
        })
        .unwrap();
    for ((case, expected), hasher) in digests.iter().zip(hashers) {
        assert_eq!((count, hasher.finalize()), (*expected, case.stored), "{:?}", case.codec);
    }
}

#[test]
#[ignore = "takes minutes; scripts/check-bundle.sh runs it in a release build"]
fn on_the_cpu() {
    let cpu = Cpu::new();
    announce(&format!("the f32 digests run on {}", cpu.simd_level()));
    check(1 << 16, |values| values, |codec, values| cpu.encode(codec, values).unwrap());
}

#[test]
#[ignore = "needs a real GPU; the GPU bundle runs it"]
fn on_the_gpu() {
    for gpu in tiers_of(real_gpu().expect("the simulator would take days")) {
        announce(&format!("the f32 digests run on {}", describe(&gpu)));
        let upload = |values: Vec<f32>| {
            let stream = gpu.stream().unwrap();
            (gpu.upload(&values, &stream).unwrap(), stream)
        };
        check(1 << 23, upload, |codec, (values, stream)| {
            gpu.download(&gpu.encode(codec, values, stream).unwrap(), stream).unwrap()
        });
    }
}
