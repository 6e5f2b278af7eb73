//! Which kernels the conformance tests' requests reach, and how well each uses the memory that it
//! touches. Only the simulator can tell, so these run on it even where there is a GPU.

pub mod common;

use std::collections::{BTreeMap, BTreeSet};

use common::kernels::specialized;
use common::launches::{all_launches, launches, module_name};
use common::machine::simulated_gpu;
use common::product::SCHEMES;
use mxcast::cuda::{AsDeviceView, DeviceLinear, DeviceMatrix, Tier};
use mxcast::{Recipe, ScaleRule};
use mxcast_kernels::internal::KernelId;
use mxcast_sim::Launch;

const LEAST_SECTOR_USE: f64 = 0.9;

fn every_launch(tier: Tier) -> Vec<Launch> {
    mxcast_sim::run_only_last_blocks(0);
    let gpu = simulated_gpu(tier);
    all_launches(&gpu)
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

/// For one batch. A row of scales fills whole sectors here; others share their end sectors between warps.
#[test]
fn a_product_reads_each_weight_once_in_whole_sectors_and_has_no_bank_conflict() {
    let (gpu, [outputs, cols]) = (simulated_gpu(Tier::Sm90), [40, 2048]);
    let stream = gpu.stream().unwrap();
    let zeros = gpu.zeroed::<f32>(outputs * cols, &stream).unwrap();
    for (scheme, rows) in
        SCHEMES.into_iter().flat_map(|scheme| [1, 4, 8, 16, 32].map(|rows| (scheme, rows)))
    {
        // Zeroed buffers would not do: a global scale of zero takes the slow way, in f64.
        let zeros = DeviceMatrix::new(&zeros, outputs, cols).unwrap();
        let (q, x) = (
            gpu.quantize(&Recipe::new(scheme), zeros, &stream).unwrap(),
            gpu.zeroed::<f32>(rows * cols, &stream).unwrap(),
        );
        let linear = DeviceLinear::<f32>::new(&q);
        let x = DeviceMatrix::new(&x, rows, cols).unwrap();
        let launches = mxcast_sim::record(|| _ = gpu.matmul(x, linear, &stream).unwrap()).launches;
        let launch = launches.last().unwrap();
        for buffer in [q.codes(), q.scales()] {
            let own = buffer.view().address()..buffer.view().address() + buffer.len() as u64;
            let mut sectors: Vec<_> = launch
                .sectors
                .iter()
                .flatten()
                .filter(|(address, _)| own.contains(address))
                .copied()
                .collect();
            sectors.sort();
            let each_whole: Vec<_> = own.clone().step_by(32).map(|address| (address, 32)).collect();
            assert_eq!(sectors, each_whole, "{}", module_name(launch));
            assert!(launch.loaded_again.range(own).next().is_none(), "{}", module_name(launch));
        }
        assert_eq!(launch.bank_conflicts, 0, "{}", module_name(launch));
    }
}
