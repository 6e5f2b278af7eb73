//! What engines expect of a model. Names, shapes and a config go in; each tensor's scheme, the fused
//! groups, the config to write and the verdicts come out. No file is read here.

mod architectures;
mod choice;
mod engines;
mod experts;
mod fused;
mod groups;
mod held;
mod kept;
mod layers;
pub mod llama_cpp;
mod patterns;
mod quantization_config;
mod selection;
mod verdicts;

pub use self::choice::{Activations, Choice, TensorRecipe};
pub use self::engines::{Engine, Verdict};
pub use self::held::{Described, PROVENANCE, describe_held};
pub use self::kept::Kept;
pub use self::quantization_config::check_describable;
pub use self::selection::{Model, Weight};
use crate::config::Config;
use crate::names::{endings, ends_in, is_number};
