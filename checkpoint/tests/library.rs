//! The crate as an engine or a converter uses it. The command's tests cover what it writes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use mxcast::{Matrix, Recipe, ScaleRule, Scheme, bf16, reference};
use mxcast_checkpoint::{
    Canceller, Checkpoint, Choice, ErrorKind, Existing, Fate, Kept, Observer, Plan,
    QuantizeOptions, Result, Tensor, TensorRecipe, Warning, WarningKind, Workers,
};
use safetensors::SafeTensors;
use tempfile::TempDir;

const OUTPUT: &str = "model.layers.0.self_attn.o_proj.weight";
const DOWN: &str = "model.layers.0.mlp.experts.down_proj";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../cli/tests/fixtures").join(name)
}

/// A bf16 tensor's values, read by the format's own crate.
fn values(file: &str, name: &str) -> Vec<bf16> {
    let bytes = fs::read(fixture(file)).unwrap();
    bytemuck::pod_collect_to_vec(
        SafeTensors::deserialize(&bytes).unwrap().tensor(name).unwrap().data(),
    )
}

fn plan<'a>(source: &'a Checkpoint, scheme: Scheme, observer: &dyn Observer) -> Result<Plan<'a>> {
    let choose = |_| Choice::Linear(TensorRecipe::new(scheme));
    Plan::quantize(source, &QuantizeOptions::default(), choose, observer)
}

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

#[test]
fn any_tool_s_tensor_comes_as_a_matrix_that_knows_its_scheme() {
    let name = "model.layers.0.mlp.down_proj.weight";
    let cases = fs::read_dir(fixture("conventions")).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = cases.filter(|path| path.is_dir()).collect();
    assert_eq!(cases.len(), 11);
    for case in cases {
        let checkpoint = Checkpoint::open(&case).unwrap();
        let right = values(&format!("{}.right.safetensors", case.display()), name);
        let matrix = checkpoint.quantized(name).unwrap();
        assert!(reference::dequantize::<bf16>(&matrix).unwrap() == right, "{case:?}");
        let wide = checkpoint.tensor(name).unwrap().to_f32().unwrap();
        assert!(wide.into_iter().map(bf16::from_f32).eq(right), "{case:?}");
    }
}

#[test]
fn each_tensor_takes_its_own_recipe_and_reads_back_as_the_reference_quantizes_it() {
    let (folder, source) =
        (TempDir::new().unwrap(), Checkpoint::open(fixture("models/stacked_experts")).unwrap());
    let even = TensorRecipe::new(Scheme::Mxfp4).with_scale_rule(ScaleRule::Even).unwrap();
    let choose = |tensor: Tensor| {
        Choice::Linear(if tensor.name() == OUTPUT {
            even
        } else {
            TensorRecipe::new(Scheme::Nvfp4)
        })
    };
    let plan = Plan::quantize(&source, &QuantizeOptions::default(), choose, &()).unwrap();
    let fate = |name: &str| plan.tensors().find(|(tensor, _)| tensor.name() == name).unwrap().1;
    let router = "model.layers.0.mlp.gate.weight";
    assert_eq!([fate(OUTPUT), fate(router)], [Fate::Quantized(even), Fate::Kept(Kept::Router)]);
    plan.write(&folder, Existing::Refuse, &Workers::cpu(), &()).unwrap();
    let sizes =
        fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len());
    assert_eq!(plan.output_bytes(), sizes.sum::<u64>());

    let written = Checkpoint::open(&folder).unwrap();
    let original = |name| values("models/stacked_experts/model.safetensors", name);
    let expected = |scheme, rule, values: &[bf16]| {
        reference::quantize(
            &Recipe::new(scheme).scale_rule(rule),
            Matrix::new(values, 64, 64).unwrap(),
        )
        .unwrap()
    };
    assert!(
        written.quantized(OUTPUT).unwrap()
            == expected(Scheme::Mxfp4, ScaleRule::Even, &original(OUTPUT))
    );
    let stack = written.tensor(DOWN).unwrap();
    assert_eq!((stack.shape(), stack.stacked_matrices()), (&[8, 64, 64][..], Some(8)));
    for (expert, values) in original(DOWN).chunks(64 * 64).enumerate() {
        let expected = expected(Scheme::Nvfp4CompressedTensors, ScaleRule::Search, values);
        assert!(stack.stacked_matrix(expert).unwrap() == expected);
        let name = format!("model.layers.0.mlp.experts.{expert}.down_proj.weight");
        assert!(written.quantized(&name).unwrap() == expected);
    }
    assert_eq!(
        written.tensor(router).unwrap().to_bytes().unwrap(),
        bytemuck::cast_slice::<_, u8>(&original(router))
    );

    assert_eq!(kind(written.quantized("absent")), Some(ErrorKind::NoSuchTensor));
    for refused in
        [kind(written.quantized(router)), kind(stack.stacked_matrix(8)), kind(stack.to_bytes())]
    {
        assert_eq!(refused, Some(ErrorKind::InvalidRequest));
    }
    assert_eq!(
        kind(plan.write(&folder, Existing::Refuse, &Workers::cpu(), &())),
        Some(ErrorKind::OutputExists)
    );
    assert_eq!(kind(self::plan(&written, Scheme::Mxfp4, &())), Some(ErrorKind::AlreadyQuantized));
    assert_eq!(kind(Plan::dequantize(&source, None)), Some(ErrorKind::NothingToConvert));
    assert_eq!(
        kind(Checkpoint::open(folder.path().join("absent"))),
        Some(ErrorKind::Io(std::io::ErrorKind::NotFound))
    );
}

#[derive(Default)]
struct Listener {
    warnings: Mutex<Vec<WarningKind>>,
    total: AtomicU64,
    done: AtomicU64,
}

impl Observer for Listener {
    fn warn(&self, warning: Warning) {
        self.warnings.lock().unwrap().push(warning.kind());
    }

    fn start(&self, bytes: u64) {
        self.total.store(bytes, Relaxed);
    }

    fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
    }
}

#[test]
fn an_observer_hears_of_warnings_and_of_all_the_progress() {
    let (folder, listener) = (TempDir::new().unwrap(), Listener::default());
    let source = Checkpoint::open(fixture("models/token_predictor")).unwrap();
    plan(&source, Scheme::Nvfp4, &listener)
        .unwrap()
        .write(&folder, Existing::Refuse, &Workers::cpu(), &listener)
        .unwrap();
    assert!(listener.warnings.lock().unwrap().contains(&WarningKind::MuchKept));
    let bytes = 2 * (64 * 64 + 64 * 128 + 96 * 64);
    assert_eq!([listener.total.into_inner(), listener.done.into_inner()], [bytes; 2]);
}

/// Acts once the work is under way.
struct Midway<Act>(Act);

impl<Act: Fn() + Sync> Observer for Midway<Act> {
    fn advance(&self, _: u64) {
        self.0();
    }
}

#[test]
fn cancelling_leaves_nothing() {
    let (folder, canceller) = (TempDir::new().unwrap(), Canceller::default());
    let source = Checkpoint::open(fixture("models/stacked_experts")).unwrap();
    let (workers, observer) =
        (Workers::cpu().cancelled_by(&canceller), Midway(|| canceller.cancel()));
    let written = plan(&source, Scheme::Mxfp4, &()).unwrap().write(
        folder.path().join("out"),
        Existing::Refuse,
        &workers,
        &observer,
    );
    assert_eq!(kind(written), Some(ErrorKind::Cancelled));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn an_input_that_changes_while_it_is_read_is_an_error() {
    type Change = fn(&Path, &[u8]);
    let changes: [Change; 3] = [
        |path, bytes| {
            fs::write(path, bytes).unwrap();
            // A clock may be too coarse to tell this write from the first.
            File::options()
                .write(true)
                .open(path)
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH)
                .unwrap();
        },
        |path, bytes| fs::write(path, &bytes[..1000]).unwrap(),
        |path, bytes| {
            fs::write(path.with_extension("new"), bytes).unwrap();
            fs::rename(path.with_extension("new"), path).unwrap();
        },
    ];
    let bytes = fs::read(fixture("models/stacked_experts/model.safetensors")).unwrap();
    for change in changes {
        let folder = TempDir::new().unwrap();
        let [input, output] = ["in", "out"].map(|name| folder.path().join(name));
        fs::write(&input, &bytes).unwrap();
        let source = Checkpoint::open(&input).unwrap();
        let (workers, observer) =
            (Workers::cpu().threads(1.try_into().unwrap()), Midway(|| change(&input, &bytes)));
        let written = plan(&source, Scheme::Mxfp4, &()).unwrap().write(
            &output,
            Existing::Refuse,
            &workers,
            &observer,
        );
        assert_eq!(kind(written), Some(ErrorKind::InputChanged));
        assert_eq!(kind(source.tensor(OUTPUT).unwrap().to_f32()), Some(ErrorKind::InputChanged));
        assert!(!output.exists());
    }
}
