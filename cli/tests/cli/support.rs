//! A scratch folder to run the binary in, and safetensors files made by the format's own crate.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use include_dir::{Dir, DirEntry, include_dir};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use tempfile::TempDir;

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

pub fn tensor<T: bytemuck::Pod>(dtype: Dtype, shape: &[usize], values: &[T]) -> Tensor {
    Tensor { dtype, shape: shape.to_vec(), bytes: bytemuck::cast_slice(values).to_vec() }
}

/// Values that differ in size from block to block.
pub fn wave(len: usize) -> Vec<f32> {
    (0..len)
        .map(|index| ((index * 37 % 101) as f32 - 50.0) / (1 + index / 32 % 13) as f32)
        .collect()
}

/// An f32 matrix whose largest magnitude is 50 times `size`.
pub fn matrix(rows: usize, cols: usize, size: f32) -> Tensor {
    let values: Vec<_> = wave(rows * cols).iter().map(|value| value * size).collect();
    tensor(Dtype::F32, &[rows, cols], &values)
}

/// A safetensors file with this header and data.
pub fn headed(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// Built in, because the GPU bundle runs the tests away from the checkout.
static FIXTURES: Dir = include_dir!("$CARGO_MANIFEST_DIR/tests/fixtures");

pub const SHARDS: [&str; 2] =
    ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
pub const INDEX: &str = "model.safetensors.index.json";

pub struct Folder {
    folder: TempDir,
    pub environment: Vec<(&'static str, PathBuf)>,
}

impl Folder {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), environment: Vec::new() }
    }

    /// A folder whose file `in` holds one 4x64 f32 matrix, `w`.
    pub fn with_matrix() -> Self {
        let folder = Self::new();
        folder.save("in", &[("w", tensor(Dtype::F32, &[4, 64], &wave(256)))], &[]);
        folder
    }

    /// A folder whose `model` is a small Llama in two shards, which part its fused layers.
    pub fn with_model() -> Self {
        let folder = Self::new();
        let first = [
            ("model.embed_tokens.weight", matrix(10, 64, 1.0)),
            ("model.layers.0.self_attn.q_proj.weight", matrix(4, 64, 1.0)),
            ("model.layers.0.self_attn.q_proj.bias", tensor(Dtype::F32, &[4], &wave(4))),
            ("model.layers.0.self_attn.k_proj.weight", matrix(2, 64, 2.0)),
            ("model.layers.0.mlp.gate_proj.weight", matrix(3, 64, 8.0)),
            ("model.layers.1.self_attn.q_proj.weight", matrix(4, 64, 0.25)),
        ];
        let second = [
            ("model.layers.0.self_attn.v_proj.weight", matrix(2, 64, 4.0)),
            ("model.layers.0.self_attn.o_proj.weight", matrix(4, 64, 0.5)),
            ("model.layers.0.mlp.up_proj.weight", matrix(3, 64, 1.0)),
            ("model.layers.0.mlp.down_proj.weight", matrix(4, 40, 1.0)),
            ("model.norm.weight", tensor(Dtype::F32, &[64], &wave(64))),
            ("lm_head.weight", matrix(10, 64, 1.0)),
        ];
        let mut weight_map = BTreeMap::new();
        for (shard, tensors) in SHARDS.into_iter().zip([first, second]) {
            folder.save(&format!("model/{shard}"), &tensors, &[("format", "pt")]);
            weight_map.extend(tensors.map(|(name, _)| (name, shard)));
        }
        let index =
            json!({"metadata": {"total_size": 1, "total_parameters": 7}, "weight_map": weight_map});
        folder.write(&format!("model/{INDEX}"), index.to_string());
        folder.write("model/config.json", r#"{"model_type": "llama", "vocab_size": 10}"#);
        folder.write("model/tokenizer.json", "tokens");
        folder
    }

    /// Makes a model of one file.
    pub fn save_model(&self, name: &str, config: Value, tensors: &[(&str, Tensor)]) {
        self.save(&format!("{name}/model.safetensors"), tensors, &[]);
        self.write(&format!("{name}/config.json"), config.to_string());
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Copies a file or a folder of the fixtures here.
    pub fn copy_fixture(&self, fixture: &str, name: &str) {
        match FIXTURES.get_entry(fixture).unwrap() {
            DirEntry::File(file) => self.write(name, file.contents()),
            DirEntry::Dir(folder) => {
                for path in folder.entries().iter().map(DirEntry::path) {
                    let leaf = path.file_name().unwrap().display();
                    self.copy_fixture(path.to_str().unwrap(), &format!("{name}/{leaf}"));
                }
            }
        }
    }

    pub fn parse(&self, name: &str) -> Value {
        serde_json::from_slice(&self.bytes(name)).unwrap()
    }

    /// Every file below a folder, hidden ones too, with its content.
    pub fn tree(&self, name: &str) -> BTreeMap<String, Vec<u8>> {
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(self.path(name)).unwrap().map(Result::unwrap) {
            let file = entry.file_name().into_string().unwrap();
            if entry.path().is_dir() {
                let below = self.tree(&format!("{name}/{file}"));
                files.extend(
                    below.into_iter().map(|(path, bytes)| (format!("{file}/{path}"), bytes)),
                );
            } else {
                files.insert(file, fs::read(entry.path()).unwrap());
            }
        }
        files
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.folder).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn save(&self, name: &str, tensors: &[(&str, Tensor)], metadata: &[(&str, &str)]) {
        let views = tensors
            .iter()
            .map(|(name, t)| (*name, TensorView::new(t.dtype, t.shape.clone(), &t.bytes).unwrap()));
        let metadata =
            metadata.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        self.write(name, safetensors::serialize(views, Some(metadata)).unwrap());
    }

    pub fn load(&self, name: &str) -> BTreeMap<String, Tensor> {
        let bytes = self.bytes(name);
        let file = SafeTensors::deserialize(&bytes).unwrap();
        file.iter()
            .map(|(name, view)| (name.to_owned(), tensor(view.dtype(), view.shape(), view.data())))
            .collect()
    }

    /// Saves a file again, changed, and without its metadata.
    pub fn edit(&self, name: &str, change: impl FnOnce(&mut BTreeMap<String, Tensor>)) {
        let mut tensors = self.load(name);
        change(&mut tensors);
        let tensors: Vec<_> =
            tensors.iter().map(|(name, tensor)| (&**name, tensor.clone())).collect();
        self.save(name, &tensors, &[]);
    }

    pub fn metadata(&self, name: &str) -> HashMap<String, String> {
        SafeTensors::read_metadata(&self.bytes(name))
            .unwrap()
            .1
            .metadata()
            .clone()
            .unwrap_or_default()
    }

    pub fn binary() -> PathBuf {
        // The GPU bundle moves the binary.
        std::env::var_os("MXCAST_BINARY").map_or(env!("CARGO_BIN_EXE_mxcast").into(), PathBuf::from)
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(Self::binary());
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.folder)
            // A mistyped path must not send a test to the real Hub.
            .env("HF_HUB_OFFLINE", "1")
            .envs(self.environment.clone());
        command
    }

    /// Checks the exit status, and returns standard output and standard error.
    #[track_caller]
    pub fn expect(&self, status: i32, arguments: &str) -> (String, String) {
        let Output { status: got, stdout, stderr } = self.command(arguments).output().unwrap();
        let [stdout, stderr] =
            [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert_eq!(got.code(), Some(status), "mxcast {arguments}\n{stdout}{stderr}");
        (stdout, stderr)
    }

    /// Runs the binary after these shell commands.
    pub fn after(&self, script: &str, arguments: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", &format!(r#"{script}; exec "$0" {arguments}"#)]);
        command.arg(Self::binary()).current_dir(&self.folder);
        command
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        self.expect(0, arguments).0
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"))).unwrap()
    }

    /// Checks that a command fails with these words, and leaves the folder as it was.
    #[track_caller]
    pub fn refuses(&self, status: i32, arguments: &str, words: &str) {
        let before = self.names();
        let (stdout, stderr) = self.expect(status, arguments);
        assert!(
            stderr.contains(words) && stdout.is_empty(),
            "mxcast {arguments}\n{stdout}{stderr}"
        );
        assert_eq!(self.names(), before, "mxcast {arguments}");
    }
}
