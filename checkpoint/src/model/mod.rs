//! Model folders as Hugging Face lays them out, and what engines expect of them.

mod architectures;
mod config;
mod engines;
mod experts;
mod folder;
mod fused;
mod groups;
mod held;
mod index;
mod kept;
mod layers;
pub mod llama_cpp;
mod patterns;
mod quantization_config;
mod selection;
mod side_files;
mod side_names;
mod verdicts;

pub use self::config::Config;
pub use self::engines::{Engine, Verdict};
pub use self::folder::{Folder, is_hidden};
pub use self::held::{describe_held, fused_groups};
pub use self::index::{Index, IndexHead, stays_inside};
pub use self::kept::Kept;
pub use self::quantization_config::check_describable;
pub use self::selection::{Model, Weight};
pub use self::side_files::SideFiles;
pub use self::side_names::is_notice;

pub const CONFIG: &str = "config.json";
const MODELOPT_CONFIG: &str = "hf_quant_config.json";
/// The files other than the config that tell a loader what a folder's weights are.
pub const ENTRY_POINTS: [&str; 5] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.safetensors.index.json",
    MODELOPT_CONFIG,
];

/// A dotted name's endings, shortest first.
pub fn endings(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.rmatch_indices('.').map(|(dot, _)| &name[dot + 1..]).chain([name])
}

fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether a dotted name ends in the words of `pattern`, in which `#` stands for any number. A `^`
/// before them asks for the whole name.
fn ends_in(name: &str, pattern: &str) -> bool {
    let mut words = name.rsplit('.');
    let (is_whole, pattern) =
        pattern.strip_prefix('^').map_or((false, pattern), |rest| (true, rest));
    let matches = |wanted| {
        words.next().is_some_and(|word| word == wanted || wanted == "#" && is_number(word))
    };
    pattern.rsplit('.').all(matches) && (!is_whole || words.next().is_none())
}
