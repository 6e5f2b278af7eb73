//! Serves `scripts/check_ptx.py` the modules that the loader would hand to the driver, on every target.
//!
//! usage: `cargo test --test write_modules -- FOLDER`
//!
//! It prints one line of JSON, with each module's template, options and budget under its name. Then it
//! reads names, writes each one's module to `FOLDER/NAME.ptx`, and answers with that path.

mod budget;
#[path = "../common/mod.rs"]
pub mod common;

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::{fs, io, thread};

use common::backend::Backend;
use common::requests::for_each_module;
use mxcast::cuda::Gpu;
use mxcast_kernels::internal::{Cut, FloatType, Generation, Key};
use serde_json::{Value, json};

/// The keys that the requests load on a simulated device of this capability.
fn keys_on(capability: (u32, u32)) -> Vec<Key> {
    let ordinal = mxcast_sim::DEVICES.iter().position(|&device| device == capability).unwrap();
    let gpu: &Gpu = Box::leak(Box::new(Gpu::new(ordinal).unwrap()));
    mxcast_sim::skip_kernels();
    for request in for_each_module() {
        (request.run)(Backend::Gpu(gpu));
    }
    gpu.loaded_kernels()
}

/// How many of a key's options each add to the registers that its template needs.
fn options(key: &Key) -> u32 {
    let constants = key.constants;
    let flags = [
        constants.values == FloatType::F32,
        constants.is_irregular,
        constants.is_stochastic,
        constants.has_seed_in_memory,
        constants.is_square,
        constants.cut != Cut::Whole,
        constants.candidates > 0,
        constants.scaler(0).is_weighted(),
        constants.row_rotation > 0,
        constants.column_rotation > 0,
    ];
    flags.into_iter().map(u32::from).sum::<u32>() + constants.batch.checked_ilog2().unwrap_or(0)
}

fn describe(key: &Key) -> Value {
    let work = budget::work(key);
    json!({
        "template": key.template().map(|template| template.name),
        "options": options(key),
        "elements": work.as_ref().map(|work| work.elements),
        "accesses": work.map(|work| work.accesses).unwrap_or_default(),
        "instructions": budget::instructions(key),
        "loop_weights": budget::loop_weights(key),
        "bytes_in_flight": budget::bytes_in_flight(key),
        "registers": budget::registers(key),
        "spill_bytes": budget::spill_bytes(key),
        "stack_bytes": budget::stack_bytes(key),
        "opcodes": budget::opcodes(key),
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("name a folder")?);
    mxcast_sim::install();
    // Plans differ in two ways: Turing has no tensor cores, and from Hopper on a tile keeps its random words.
    let [turing, hopper] = [(7, 5), (9, 0)].map(|device| thread::spawn(move || keys_on(device)));
    let [turing, hopper] = [turing, hopper].map(|keys| keys.join().unwrap());

    let gpus = Vec::from_iter((0..mxcast_sim::DEVICES.len()).filter_map(|at| Gpu::new(at).ok()));
    let mut modules = BTreeMap::new();
    for gpu in &gpus {
        let (target, generation) = gpu.target_and_generation();
        let of_hopper = hopper.iter().filter(|_| generation > Generation::Turing);
        for mut key in turing.iter().chain(of_hopper).copied() {
            key.constants.generation = generation;
            modules.insert(format!("{target}/{key}"), (gpu, key));
        }
    }
    let described = modules.iter().map(|(name, (_, key))| (name, describe(key)));
    println!("{}", serde_json::to_string(&BTreeMap::from_iter(described))?);

    for name in io::stdin().lines() {
        let name = name?;
        let ((gpu, key), path) = (modules[&name], folder.join(format!("{name}.ptx")));
        fs::create_dir_all(path.parent().ok_or("a module's name has its target")?)?;
        fs::write(&path, gpu.module_text(&key).ok_or(format!("no template serves {name}"))?)?;
        println!("{}", path.display());
    }
    Ok(())
}
