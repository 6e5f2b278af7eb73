//! Writes out each module that the loader hands to the driver for the conformance tests' requests, with
//! its budget, for `scripts/check_ptx.py` to assemble.
//!
//! usage: `cargo test --test write_modules -- FOLDER`

mod budget;
#[path = "../common/mod.rs"]
pub mod common;

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::path::PathBuf;

use common::launches::{all_launches, module_name};
use common::machine::simulated_gpu;
use mxcast::cuda::Tier;
use serde_json::json;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("name a folder")?);
    let mut budgets = BTreeMap::new();
    mxcast_sim::run_only_last_blocks(0);
    for &tier in Tier::ALL {
        let gpu = simulated_gpu(tier);
        fs::create_dir_all(folder.join(tier.to_string()))?;
        for launch in all_launches(&gpu) {
            fs::write(folder.join(format!("{}.ptx", module_name(&launch))), &*launch.module)?;
        }
        for key in gpu.loaded_kernels() {
            let work = budget::work(&key);
            let budget = json!({
                "elements": work.as_ref().map(|work| work.elements),
                "accesses": work.map(|work| work.accesses).unwrap_or_default(),
                "instructions": budget::instructions(&key),
                "loop_weights": budget::loop_weights(&key),
                "bytes_in_flight": budget::bytes_in_flight(&key),
                "registers": budget::registers(&key),
                "stack_bytes": budget::stack_bytes(&key),
                "opcodes": budget::opcodes(&key),
            });
            budgets.insert(format!("{tier}/{key}"), budget);
        }
    }
    Ok(fs::write(folder.join("budgets.json"), serde_json::to_string_pretty(&budgets)?)?)
}
