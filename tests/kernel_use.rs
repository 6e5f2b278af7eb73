//! Which kernels the conformance tests' requests reach, and how well each uses the memory that it
//! touches. Only the simulator can tell, so these run on it even where there is a GPU.

pub mod common;

use std::collections::{BTreeMap, BTreeSet};

use common::kernels::{CAST_LEN, for_every_kernel, specialized};
use common::launches::{launches, module_name};
use common::machine::simulated_gpu;
use mxcast::cuda::Tier;
use mxcast::{Recipe, ScaleRule};
use mxcast_kernels::internal::KernelId;
use mxcast_sim::Launch;

const LEAST_SECTOR_USE: f64 = 0.9;

fn every_launch(tier: Tier) -> Vec<Launch> {
    mxcast_sim::run_only_last_blocks(0);
    launches(&simulated_gpu(tier), for_every_kernel, CAST_LEN)
}

#[test]
fn every_template_is_reached() {
    let reached: BTreeSet<_> =
        every_launch(Tier::Sm90).into_iter().map(|launch| launch.kernel).collect();
    let templates = KernelId::ALL.iter().flat_map(|kernel| kernel.templates());
    let missed: Vec<_> =
        templates.map(|template| template.name).filter(|name| !reached.contains(*name)).collect();
    assert_eq!(missed, ["quantize_dense_mx_nearest"], "it is for an element that no scheme has");
}

#[test]
fn blackwells_tiers_differ_only_in_their_headers() {
    let [first, later @ ..] = [Tier::Sm100, Tier::Sm110, Tier::Sm120].map(|tier| {
        let body = |launch: Launch| launch.module.split_once(".address_size").unwrap().1.to_owned();
        every_launch(tier).into_iter().map(body).collect::<BTreeSet<_>>()
    });
    assert!(first.len() > 300 && later.iter().all(|bodies| *bodies == first));
}

/// Rows start on sectors here; others share their end sectors between warps.
#[test]
fn each_warp_uses_the_sectors_that_it_touches() {
    let mut least = BTreeMap::<String, f64>::new();
    let gpu = simulated_gpu(Tier::Sm90);
    let requests = |scheme| {
        let search = Recipe::new(scheme).scale_rule(ScaleRule::Search);
        let searches = [[4, 256], [128, 128]].map(|shape| (search, shape, 0));
        let mut requests = specialized(scheme, [4, 256], [128, 128]);
        requests.extend(searches.into_iter().filter(|_| search.layout(1, 1).is_ok()));
        requests
    };
    for launch in launches(&gpu, requests, 1024) {
        for warp in launch.sectors.iter().filter(|warp| !warp.is_empty()) {
            let used: u32 = warp.iter().map(|&(_, bytes)| bytes).sum();
            let share = least.entry(module_name(&launch).to_owned()).or_insert(1.0);
            *share = share.min(f64::from(used) / (32 * warp.len()) as f64);
        }
    }
    assert!(least.len() > 200, "{least:?}");
    least.retain(|_, share| *share < LEAST_SECTOR_USE);
    assert_eq!(least, BTreeMap::new());
}
