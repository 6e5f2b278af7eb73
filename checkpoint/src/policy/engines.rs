//! The engines that a model is written for. None of them may run it wrongly without a word.

use std::fmt;
use std::str::FromStr;

use mxcast::Scheme;

use super::{Activations, Choice, TensorRecipe};
use super::{Kept, Model, Weight};
use crate::error::{Error, Result, bail, error};
use crate::form::Stacking;
use crate::observer::{Observer, warning};

/// A program that loads models.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// Hugging Face's transformers.
    Transformers,
    /// vLLM.
    Vllm,
    /// SGLang.
    Sglang,
    /// llama.cpp.
    LlamaCpp,
    /// mxcast's own readers, in Rust and Python, which take all that it writes.
    Mxcast,
}

const NAMES: [(Engine, &str); 5] = [
    (Engine::Transformers, "transformers"),
    (Engine::Vllm, "vLLM"),
    (Engine::Sglang, "SGLang"),
    (Engine::LlamaCpp, "llama.cpp"),
    (Engine::Mxcast, "mxcast"),
];

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES.iter().find(|(engine, _)| engine == self).expect("each has a name").1)
    }
}

impl FromStr for Engine {
    type Err = Error;

    /// An engine's name, in any case.
    fn from_str(text: &str) -> Result<Self> {
        let found = NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        let names = || NAMES.map(|(_, name)| name.to_lowercase()).join(", ");
        let unknown = || error!(InvalidRequest, "unknown engine; expected one of {}", names());
        found.map(|&(engine, _)| engine).ok_or_else(unknown)
    }
}

/// Whether an engine takes the way that a model is quantized. It must also have the architecture.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub(super) engine: Engine,
    pub(super) refusal: Option<Refusal>,
}

/// Why an engine cannot run a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// The engine fails with an error.
    Loud(String),
    /// The engine may run on wrong weights.
    Silent(String),
}

impl Verdict {
    pub(super) fn runs(engine: Engine) -> Self {
        Self { engine, refusal: None }
    }

    /// The engine that it is about.
    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// Why the engine cannot run the model, and what works instead. `None` if it can.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_ref().map(|(Refusal::Loud(reason) | Refusal::Silent(reason))| &**reason)
    }
}

impl Model<'_> {
    /// Returns the verdicts. It fails if one of `engines` cannot run the model. With none named, it fails
    /// if any may run it wrongly, and tells `observer` of those that will refuse it.
    pub fn judge(
        &self,
        engines: Option<&[Engine]>,
        observer: &dyn Observer,
    ) -> Result<Vec<Verdict>> {
        if self.config.get("_diffusers_version").is_some() && self.config.model_types().is_empty() {
            let reason = "diffusers has no loader for compressed-tensors";
            match engines.map(|all| all.iter().find(|&&engine| engine != Engine::Mxcast)) {
                Some(Some(engine)) => {
                    bail!(EngineUnserved, "{engine} does not run a component of diffusers")
                }
                Some(None) => {}
                None => warning!(
                    observer,
                    EngineRefuses,
                    "{reason}; dequantize the component to use it there"
                ),
            }
            return Ok(Vec::new());
        }
        let mut verdicts = self.verdicts();
        let all = verdicts.clone();
        verdicts.retain(|verdict| engines.is_none_or(|named| named.contains(&verdict.engine)));
        let mut warnings = Vec::new();
        for alike in verdicts.chunk_by(|a, b| a.refusal == b.refusal) {
            let names =
                Vec::from_iter(alike.iter().map(|each| each.engine.to_string())).join(" and ");
            let problem = match &alike[0].refusal {
                None => continue,
                Some(Refusal::Silent(reason)) => {
                    format!("{names} may run this model wrongly: {reason}")
                }
                Some(Refusal::Loud(reason)) => format!("{names} will not run this model: {reason}"),
            };
            if engines.is_some() || matches!(alike[0].refusal, Some(Refusal::Silent(_))) {
                match self.scheme_for_every_engine() {
                    Some(name) => bail!(
                        EngineUnserved,
                        "{problem}. With all its linear layers in {name}, it runs in every engine"
                    ),
                    None => bail!(EngineUnserved, "{problem}. No scheme runs in every engine"),
                }
            }
            warnings.push(problem);
        }
        warnings.iter().for_each(|problem| warning!(observer, EngineRefuses, "{problem}"));
        self.give_notes(engines, observer);
        Ok(all)
    }

    /// The name of a scheme in which every engine runs this model, if no other choice is made.
    fn scheme_for_every_engine(&self) -> Option<&'static str> {
        let is_run_everywhere = |scheme| {
            let recipe = TensorRecipe::new(scheme);
            let weights = self.weights.iter().map(|weight| Weight {
                choice: Choice::Linear(recipe),
                decision: match weight.decision {
                    Err(Kept::NotAMatrix | Kept::Empty | Kept::OtherType) => weight.decision,
                    _ => Ok(recipe),
                },
                stacking: Stacking::Tall,
                role: None,
                ..*weight
            });
            let model = Model::select(self.config, weights.collect(), Activations::Auto);
            model.quantized().next().is_some()
                && model.verdicts().iter().all(|verdict| verdict.refusal.is_none())
        };
        let schemes =
            [(Scheme::Nvfp4, "nvfp4"), (Scheme::Fp8Row, "fp8_row"), (Scheme::Mxfp4, "mxfp4")];
        schemes.into_iter().find(|&(scheme, _)| is_run_everywhere(scheme)).map(|(_, name)| name)
    }
}
