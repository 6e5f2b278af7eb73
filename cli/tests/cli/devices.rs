//! `--device cuda`, through the binary's own loading of `libcuda.so.1`.

use std::io::Write;

use crate::support::Folder;

/// Puts the simulator where the binary looks for the driver. Cargo builds it beside this test.
pub fn use_simulator(folder: &mut Folder) {
    let library = std::env::current_exe().unwrap().with_file_name("libmxcast_sim_library.so");
    assert!(library.exists(), "{library:?} is missing");
    std::os::unix::fs::symlink(library, folder.path("libcuda.so.1")).unwrap();
    folder.environment.push(("LD_LIBRARY_PATH", folder.path("")));
}

#[test]
fn the_gpu_writes_the_same_files() {
    let mut folder = Folder::with_model();
    let probe = folder.command("compare model model --device cuda").output().unwrap();
    if !probe.status.success() {
        let reason = String::from_utf8_lossy(&probe.stderr);
        assert!(
            ["no NVIDIA driver", "no CUDA device", "too old"]
                .iter()
                .any(|words| reason.contains(words)),
            "{reason}"
        );
        let required =
            std::env::var("MXCAST_REQUIRE_GPU").is_ok_and(|value| !["", "0"].contains(&&*value));
        assert!(!required, "MXCAST_REQUIRE_GPU is set, but {reason}");
        use_simulator(&mut folder);
    }
    for device in ["cpu", "cuda"] {
        let report =
            folder.json(&format!("quantize model q.{device} --scheme nvfp4 --device {device}"));
        folder.run(&format!("dequantize q.cpu out.{device} --device {device}"));
        if device == "cuda" {
            writeln!(std::io::stderr(), "\nmxcast: --device cuda runs on {}", report["device"])
                .unwrap();
        }
    }
    assert_eq!(folder.tree("q.cuda"), folder.tree("q.cpu"));
    assert_eq!(folder.tree("out.cuda"), folder.tree("out.cpu"));
    assert_eq!(
        folder.json("compare model q.cpu --device cuda"),
        folder.json("compare model q.cpu")
    );
}

#[test]
fn without_a_usable_driver_only_the_gpu_is_refused() {
    let mut folder = Folder::with_matrix();
    // A library that cannot be loaded hides the real one, if this machine has that.
    std::fs::write(folder.path("libcuda.so.1"), "").unwrap();
    folder.environment.push(("LD_LIBRARY_PATH", folder.path("")));
    folder.refuses(1, "quantize in out --scheme mxfp4 --device cuda", "no NVIDIA driver was found");
    assert!(folder.run("quantize in out --scheme mxfp4").contains("on the CPU"));
}

#[test]
fn an_ordinal_chooses_the_device() {
    let mut folder = Folder::with_matrix();
    use_simulator(&mut folder);
    folder.refuses(1, "quantize in out --scheme mxfp4 --device cuda:4", "is too old");
    folder.refuses(
        1,
        "quantize in out --scheme mxfp4 --device cuda:99",
        "there is no CUDA device 99",
    );
    assert!(
        folder.run("quantize in out --scheme mxfp4 --device cuda:1").contains("(sm_75 kernels)")
    );
}
