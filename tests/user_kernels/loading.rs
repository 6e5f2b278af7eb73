//! From a crate's name to a module on each device that can run one of its builds.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use mxcast::cuda::cust::device::DeviceAttribute::{ComputeCapabilityMajor, ComputeCapabilityMinor};
use mxcast::cuda::cust::prelude::*;

use crate::common::machine::{GPUS, announce};

/// Those of `scripts/build-user-kernels.sh`, with the capabilities that run each.
pub const TARGETS: [(&str, std::ops::RangeInclusive<i32>); 8] = [
    ("portable", 75..=i32::MAX),
    ("sm_75", 75..=i32::MAX),
    ("sm_80", 80..=i32::MAX),
    ("sm_90", 90..=i32::MAX),
    ("sm_90a", 90..=90),
    ("sm_100a", 100..=100),
    ("compute_100", 100..=i32::MAX),
    ("compute_120f", 120..=129),
];

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(folder) = std::env::var_os("MXCAST_USER_KERNELS") {
        return folder.into();
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("user-kernels");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/build-user-kernels.sh");
    assert!(Command::new(script).arg(&folder).status().unwrap().success());
    folder
});

pub fn ptx(name: &str, target: &str) -> String {
    std::fs::read_to_string(FOLDER.join(format!("{name}-{target}.ptx"))).unwrap()
}

/// Each kernel's name and text.
pub fn kernels(ptx: &str) -> impl Iterator<Item = (&str, &str)> {
    ptx.split(".visible .entry ").skip(1).map(|kernel| kernel.split_once('(').unwrap())
}

/// The simulator gives over 256 threads only to a kernel with launch bounds, which rustc cannot write.
/// `scripts/check_user_kernels.py` checks that these kernels have the registers for 1024.
fn with_bounds(ptx: &str) -> String {
    ptx.replace("\n)\n{", "\n)\n.maxntid 1024\n{")
}

pub struct Build {
    pub target: &'static str,
    pub module: Module,
    pub stream: Stream,
}

/// Runs a test on each build of `"example"` or `"tests"`. The simulator has a device for them all.
pub fn for_each_build(name: &str, test: impl Fn(&Build)) {
    let is_simulated = GPUS[0].name().contains("simulator");
    let capability = |device: &Device| {
        let [major, minor] = [ComputeCapabilityMajor, ComputeCapabilityMinor]
            .map(|part| device.get_attribute(part).unwrap());
        10 * major + minor
    };
    for (target, capabilities) in TARGETS {
        // The example needs the `nvptx` feature.
        if (name, target) == ("example", "portable") {
            continue;
        }
        let mut devices = Device::devices().unwrap().map(Result::unwrap);
        // libnvvm writes a version of PTX that only the newest drivers read.
        let is_readable = is_simulated || !target.starts_with("compute_");
        let runs = |device: &Device| is_readable && capabilities.contains(&capability(device));
        let Some(device) = devices.find(runs) else {
            assert!(!is_simulated, "no simulated device runs {target}");
            announce(&format!("NOT TESTED: no GPU here runs {name}-{target}"));
            continue;
        };
        let _context = Context::new(device).unwrap();
        let text = if is_simulated { with_bounds(&ptx(name, target)) } else { ptx(name, target) };
        let load = || Module::from_ptx(text, &[]).unwrap();
        let module = mxcast_sim::with_newest_ptx((9, 5), load);
        test(&Build { target, module, stream: Stream::new(StreamFlags::DEFAULT, None).unwrap() });
    }
}

/// Launches a kernel by name, and waits. Its safety is the caller's.
macro_rules! launch_and_wait {
    ($build:expr, $name:expr, [$grid:expr, $threads:expr, $shared:expr], $($argument:expr),+) => {{
        let (function, stream) = ($build.module.get_function($name).unwrap(), &$build.stream);
        mxcast::cuda::cust::launch!(function<<<$grid, $threads, $shared, stream>>>($($argument),+)).unwrap();
        stream.synchronize().unwrap();
    }};
}

pub fn upload<T: bytemuck::Pod>(values: &[T]) -> DeviceBuffer<u8> {
    DeviceBuffer::from_slice(bytemuck::cast_slice(values)).unwrap()
}

pub fn junk(bytes: usize) -> DeviceBuffer<u8> {
    upload(&vec![0x5a_u8; bytes])
}

pub fn download<T: bytemuck::Pod>(buffer: &DeviceBuffer<u8>) -> Vec<T> {
    bytemuck::pod_collect_to_vec(&buffer.as_host_vec().unwrap())
}
