//! Which engines will load a quantized model. The scripts in tests/models check these rules against the
//! engines' own loaders.

use mxcast::{Format, Scheme};

use super::architectures::{ExpertsHeld, Failure};
use super::engines::Refusal;
use super::{Engine, Kept, Model, Verdict, Weight};
use crate::FloatType;
use crate::observer::{Observer, warning};

/// `Err` holds a refusal.
type Ruling = Result<(), String>;

macro_rules! refuse_if {
    ($condition:expr, $($reason:tt)+) => {
        if $condition {
            return Err(format!($($reason)+));
        }
    };
}

fn is_packed(scheme: Scheme) -> bool {
    scheme.element_bits() < 8
}

impl Model<'_> {
    pub(super) fn verdicts(&self) -> Vec<Verdict> {
        let server = |engine, own: Ruling| {
            let misread = self.misread_by_servers().map_err(Refusal::Silent);
            let failed = || self.in_servers().and(own).map_err(Refusal::Loud);
            Verdict { engine, refusal: misread.and_then(|()| failed()).err() }
        };
        // The config makes transformers fail wherever it would misread the weights.
        let refusal = self.weights_in_transformers().and_then(|()| self.type_in_transformers());
        vec![
            Verdict { engine: Engine::Transformers, refusal: refusal.err().map(Refusal::Loud) },
            server(Engine::Vllm, self.in_vllm()),
            server(Engine::Sglang, self.in_sglang()),
        ]
    }

    /// Why transformers cannot load the weights. It may then fail, or run on wrong ones.
    pub(super) fn misread_by_transformers(&self) -> Option<String> {
        self.weights_in_transformers().err()
    }

    pub(super) fn give_notes(&self, engines: Option<&[Engine]>, observer: &dyn Observer) {
        if !self.architecture.is_known {
            let types = self.config.model_types();
            let what = types.first().map_or("the config has no model_type".into(), |name| {
                format!("mxcast has not been tried with the model type {name}")
            });
            warning!(
                observer,
                UnknownArchitecture,
                "{what}, so the layers were chosen by name and shape alone"
            );
        }
        let has_mxfp4 = self.quantized().any(|(_, scheme)| scheme == Scheme::Mxfp4);
        let is_for_vllm = engines.is_none_or(|engines| engines.contains(&Engine::Vllm));
        if is_for_vllm
            && has_mxfp4
            && !self.has_blocks()
            && !self.declares_activations(Scheme::Mxfp4)
        {
            warning!(
                observer,
                EngineQuantizesActivations,
                "on Blackwell, vLLM quantizes MXFP4's activations to 4 bits too, whatever the config \
                 says, which adds much error; it leaves NVFP4's alone"
            );
        }
    }

    fn expert_weights(&self) -> impl Iterator<Item = &Weight<'_>> + Clone {
        self.experts.values().flatten().map(|&member| &self.weights[member])
    }

    fn quantized_with_role(&self, role: Kept) -> Option<&str> {
        self.quantized()
            .find(|(weight, _)| weight.role == Some(role))
            .map(|(weight, _)| weight.name)
    }

    /// Two members of a group that differ in their schemes.
    fn split<'g>(&self, mut groups: impl Iterator<Item = &'g Vec<usize>>) -> Option<String> {
        groups.find_map(|group| {
            let mut members = group.iter().map(|&member| &self.weights[member]);
            let first = members.next()?;
            let other = members.find(|other| other.scheme() != first.scheme())?;
            let describe = |weight: &Weight<'_>| {
                format!("{} is {}", weight.name, weight.scheme().map_or("kept", Scheme::name))
            };
            Some(format!("{} and {}", describe(first), describe(other)))
        })
    }

    fn in_any_engine(&self) -> Ruling {
        let Some((weight, reason)) = self.overruled else { return Ok(()) };
        let name = self.weights[weight].name;
        Err(format!("{name} should be kept ({reason}), but then nothing would be quantized"))
    }

    /// A loader that leaves weights quantized cannot make one of them serve two modules.
    fn with_tied_weights(&self) -> Ruling {
        let is_tied = self.config.get("tie_word_embeddings").is_some_and(|tied| tied == true)
            || !self.weights.iter().any(|weight| weight.role == Some(Kept::OutputHead))
                && self
                    .config
                    .get("architectures")
                    .is_some_and(|names| names.to_string().contains("ForCausalLM"));
        let table = self
            .quantized_with_role(Kept::Embedding)
            .or(self.quantized_with_role(Kept::OutputHead));
        if let Some(name) = table.filter(|_| is_tied) {
            return Err(format!("the embedding and the head share one weight; keep {name}"));
        }
        Ok(())
    }

    fn weights_in_transformers(&self) -> Ruling {
        self.in_any_engine()?;
        if self.has_blocks() {
            return Ok(());
        }
        let architecture = &self.architecture;
        let has =
            |is_wanted: fn(Scheme) -> bool| self.quantized().any(|(_, scheme)| is_wanted(scheme));
        let [fails_packed, fails_unpacked] =
            [Failure::Packed, Failure::Unpacked].map(|case| architecture.fails(case));
        refuse_if!(
            fails_packed && fails_unpacked,
            "it cannot load this architecture in any scheme; dequantize the model to use it there"
        );
        refuse_if!(
            fails_packed && has(is_packed),
            "it cannot load this architecture in 4 or 6 bits; fp8_row works"
        );
        refuse_if!(
            fails_unpacked && has(|scheme| !is_packed(scheme)),
            "it cannot load this architecture in 8 bits; mxfp4 works"
        );
        let mut weights = self.quantized().map(|(weight, _)| weight);
        if let Some(weight) = weights.find(|weight| architecture.is_astray(weight.module())) {
            return Err(format!(
                "it misplaces layers like {}; it works if they are kept",
                weight.name
            ));
        }
        self.experts_in_transformers()?;
        if self.is_decoded_on_loading() {
            return Ok(());
        }
        self.with_tied_weights()?;
        refuse_if!(
            self.quantized().any(|(weight, scheme)| {
                weight.role == Some(Kept::Embedding) && self.declares_activations(scheme)
            }),
            "it would quantize an embedding's token ids as activations; it works if none are declared"
        );
        refuse_if!(
            self.has_mixed_modules() && architecture.fails(Failure::Mixed),
            "it loads this architecture in one scheme, but not in several"
        );
        // It cuts a matrix's scales as it cuts the rows.
        refuse_if!(
            architecture.fails(Failure::Decoding)
                && has(|scheme| scheme.has_global_scale() || scheme.block_shape().0 != Some(1)),
            "it cuts up this architecture's matrices, and cannot share out a scale that spans \
             rows; fp8_row works"
        );
        Ok(())
    }

    /// A product of two types fails, and an option of `from_pretrained` avoids it.
    fn type_in_transformers(&self) -> Ruling {
        refuse_if!(
            !(self.has_blocks() || self.is_decoded_on_loading())
                && self.quantized().any(|(_, scheme)| scheme.scale_format() != Format::F32)
                && self.config.dtype().is_some_and(|dtype| dtype != FloatType::Bf16),
            "it decodes these weights to bf16, unlike the rest; it works with dtype=torch.bfloat16"
        );
        Ok(())
    }

    fn experts_in_transformers(&self) -> Ruling {
        let experts = self.expert_weights();
        let has_stack = |is_quantized: bool| {
            experts
                .clone()
                .any(|weight| weight.is_stack() && weight.scheme().is_some() == is_quantized)
        };
        let held = self.architecture.experts;
        if held == ExpertsHeld::Modules {
            refuse_if!(
                has_stack(false),
                "it reads this architecture's experts only one by one; it works if none is kept"
            );
            return Ok(());
        }
        refuse_if!(
            held == ExpertsHeld::Stacked && has_stack(true),
            "it reads this architecture's experts only as plain stacks; it works if they are kept"
        );
        // It takes all the experts that it merges to be in one scheme, which is that of the most other
        // layers if they are all kept. It drops NVFP4's global scale without a word, and in a packed
        // scheme it drops the experts that are kept.
        use Scheme::{Fp8Tile128x128, Mxfp8E4m3, Nvfp4CompressedTensors};
        let mut schemes = experts.clone().filter_map(Weight::scheme);
        let first = schemes.next();
        let has_kept =
            experts.clone().any(|weight| !weight.is_stack() && weight.scheme().is_none());
        refuse_if!(
            matches!(first, Some(Nvfp4CompressedTensors | Mxfp8E4m3 | Fp8Tile128x128))
                || schemes.any(|scheme| Some(scheme) != first)
                || has_kept && first.or(self.main_scheme()).is_some_and(is_packed),
            "it misreads MoE experts like these; it loads them all in fp8_row or fp8_tensor, or in \
             mxfp4 or mxfp6_e2m3 if none is kept"
        );
        Ok(())
    }

    /// vLLM and SGLang do not check that each weight of a quantized model was loaded, so they may run
    /// these on wrong ones.
    fn misread_by_servers(&self) -> Ruling {
        self.in_any_engine()?;
        self.with_tied_weights()?;
        if let Some(name) = self.quantized_with_role(Kept::Embedding) {
            return Err(format!("embeddings cannot be quantized there; keep {name}"));
        }
        if let Some(split) = self.split(self.fused.iter()) {
            return Err(format!("{split}, and they are joined into one matrix; treat them alike"));
        }
        if let Some(split) = self.split(self.experts.values()) {
            return Err(format!(
                "{split}, and a layer's experts need one scheme; treat them alike"
            ));
        }
        Ok(())
    }

    /// What both vLLM and SGLang refuse as they choose their kernels.
    fn in_servers(&self) -> Ruling {
        let is_fp8 = |scheme| matches!(scheme, Scheme::Fp8Row | Scheme::Fp8Tensor);
        let of_experts =
            self.expert_weights().filter_map(Weight::scheme).filter(|&scheme| is_fp8(scheme));
        let tiled = self
            .quantized()
            .map(|(_, scheme)| scheme)
            .filter(|&scheme| scheme == Scheme::Fp8Tile128x128);
        match tiled.chain(of_experts).find(|&scheme| !self.declares_activations(scheme)) {
            Some(Scheme::Fp8Tile128x128) => {
                Err("fp8_128x128 needs dynamic activations there".into())
            }
            Some(scheme) => Err(format!("experts in {scheme} need dynamic activations there")),
            None => Ok(()),
        }
    }

    fn has_experts_in(&self, scheme: Scheme) -> bool {
        self.expert_weights().any(|weight| weight.scheme() == Some(scheme))
    }

    fn in_vllm(&self) -> Ruling {
        refuse_if!(
            self.has_experts_in(Scheme::Mxfp6E2m3),
            "it has no kernel for experts in MXFP6; nvfp4, mxfp4 and fp8_row work"
        );
        Ok(())
    }

    fn in_sglang(&self) -> Ruling {
        let has = |wanted| self.quantized().any(|(_, scheme)| scheme == wanted);
        refuse_if!(
            has(Scheme::Mxfp6E2m3),
            "it has no kernel for MXFP6; nvfp4, mxfp4 and fp8_row work"
        );
        refuse_if!(
            self.has_experts_in(Scheme::Mxfp8E4m3),
            "it has no kernel for experts in MXFP8; nvfp4, mxfp4 and fp8_row work"
        );
        refuse_if!(
            has(Scheme::Mxfp8E4m3) && !self.declares_activations(Scheme::Mxfp8E4m3),
            "MXFP8 needs dynamic activations there"
        );
        Ok(())
    }
}
