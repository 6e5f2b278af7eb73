//! Reading checkpoints: where their bytes are, their formats, and which stored tensors make a quantized one.

pub mod calibration;
mod checkpoint;
pub mod container;
pub mod convention;
mod folder;
#[cfg(feature = "hub")]
mod hub;
mod index;
pub mod memory;
mod open;
mod open_gguf;
mod rectangles;
mod side_files;
mod side_names;
mod source_name;
pub mod store;
mod tensor;
mod window;

pub use self::checkpoint::Checkpoint;
use self::folder::is_hidden;
pub use self::folder::{CONFIG, ENTRY_POINTS, Folder};
use self::index::{Index, IndexHead};
pub use self::side_files::SideFiles;
pub use self::source_name::{Need, Opener, hub_id, snapshot_of};
pub use self::tensor::Tensor;
pub use self::window::Window;
use crate::config::Config;
