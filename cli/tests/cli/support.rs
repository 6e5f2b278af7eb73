//! A scratch folder to run the binary in, and safetensors files made by the format's own crate.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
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
        fs::write(self.path(name), safetensors::serialize(views, Some(metadata)).unwrap()).unwrap();
    }

    pub fn load(&self, name: &str) -> BTreeMap<String, Tensor> {
        let bytes = self.bytes(name);
        let file = SafeTensors::deserialize(&bytes).unwrap();
        file.iter()
            .map(|(name, view)| (name.to_owned(), tensor(view.dtype(), view.shape(), view.data())))
            .collect()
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
