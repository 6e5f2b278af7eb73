//! Each template launches, and gives the CPU's bytes, with few options and with the most.

pub mod common;

use std::collections::BTreeSet;

use common::assert_same;
use common::backend::{Backend, Offsets};
use common::machine::{GPUS, announce, describe};
use common::requests::{Conversion, Randomness, Request, Variant, for_each_template};
use mxcast::cpu::Cpu;
use mxcast::cuda::Gpu;
use mxcast::{Scheme, bf16};
use mxcast_kernels::internal::KernelId;
use rayon::prelude::*;

fn check(gpu: &'static Gpu, Request { name, run }: &Request) {
    let (all, expected) = (run(Backend::Gpu(gpu)), run(Backend::Cpu(Cpu::new())));
    assert!(expected[0].is_ok(), "{name}: {:?}", expected[0]);
    for (call, outcomes) in all.into_iter().zip(expected).enumerate() {
        match outcomes {
            (Ok(got), Ok(expected)) => assert_same(&got, &expected, &(describe(gpu), call, name)),
            (got, expected) => assert_eq!(got.err(), expected.err(), "call {call} of {name}"),
        }
    }
}

/// The simulator takes Hopper alone, and leaves its other tiers to the conformance tests.
#[test]
fn each_template_gives_the_cpus_bytes() {
    let is_simulated = GPUS[0].name().contains("simulator");
    for tier in &GPUS[..if is_simulated { 1 } else { GPUS.len() }] {
        // `Gpu::new` runs the template that tries the tensor cores.
        let newest = Gpu::new(0).unwrap();
        let is_newest = is_simulated || tier.tier() == newest.tier();
        let gpu: &Gpu = if is_newest { Box::leak(Box::new(newest)) } else { tier };
        for_each_template().par_iter().for_each(|request| check(gpu, request));

        let keys = gpu.loaded_kernels();
        let reached: BTreeSet<_> = keys.iter().map(|key| key.template().unwrap().name).collect();
        let is_due = |kernel: &&KernelId| match kernel {
            KernelId::TryMma => is_newest && gpu.uses_tensor_cores(),
            KernelId::MatmulMma => gpu.uses_tensor_cores(),
            _ => true,
        };
        let due = KernelId::ALL.iter().filter(is_due).flat_map(|kernel| kernel.templates());
        // Tensor cores take E4M3 at any batch.
        let is_fallback = |name: &str| {
            gpu.uses_tensor_cores() && name.starts_with("matmul_dp4a") && name.ends_with("e4m3fn")
        };
        let missed: Vec<_> = due
            .map(|each| each.name)
            .filter(|name| !reached.contains(name) && !is_fallback(name))
            .collect();
        assert_eq!(missed, [""; 0]);
        let counts = format!("{} templates in {} modules", reached.len(), keys.len());
        announce(&format!("{counts} gave the CPU's bytes on {}", describe(gpu)));
    }
}

/// With no launch bounds, these take more registers than a thread block of 512 has.
#[test]
fn squares_launch_with_a_seed_in_memory_and_from_irregular_f32_rows() {
    for (scheme, variant) in [
        (Scheme::Mxfp4, Variant::Squares),
        (Scheme::Nvfp4, Variant::Squares),
        (Scheme::Fp8Tile128x128, Variant::Plain),
    ] {
        let squares = Conversion { variant, has_both: true, ..Conversion::DENSE };
        let in_memory = Conversion { randomness: Randomness::InMemory, ..squares.clone() };
        let at = Offsets { gap: 1, ..Offsets::NONE };
        let irregular = Conversion { randomness: Randomness::ByValue, at, ..squares };
        let requests = [in_memory.request::<bf16>(scheme), irregular.request::<f32>(scheme)];
        for request in requests.map(Option::unwrap) {
            GPUS.iter().for_each(|gpu| check(gpu, &request));
        }
    }
}
