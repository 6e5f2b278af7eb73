//! The flags that say what each tensor becomes.

use std::str::FromStr;

use anyhow::Result;
use glob::Pattern;
use mxcast::{Recipe, ScaleRule, Scheme};
use mxcast_checkpoint::{Checkpoint, Choice, TensorRecipe};

use crate::codec_options::usage_error;
use crate::selection::{Selection, warn_of_unused};

/// A scheme, or `keep`.
#[derive(Clone, Copy)]
struct SchemeOrKeep(Option<Scheme>);

impl FromStr for SchemeOrKeep {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let scheme = (!text.eq_ignore_ascii_case("keep")).then(|| text.parse()).transpose()?;
        anyhow::ensure!(
            scheme != Some(Scheme::Nvfp4TransformerEngine),
            "no checkpoint format has Transformer Engine's convention: use nvfp4"
        );
        Ok(Self(scheme))
    }
}

fn glob_and_scheme(text: &str) -> Result<(Pattern, SchemeOrKeep)> {
    let (glob, scheme) = text.rsplit_once('=').ok_or(anyhow::anyhow!("expected GLOB=SCHEME"))?;
    Ok((glob.parse()?, scheme.parse()?))
}

#[derive(clap::Args)]
pub struct Choices {
    /// mxfp4, mxfp6, mxfp8, nvfp4, fp8_row, another that `mxcast formats` lists, or keep
    #[arg(long)]
    scheme: SchemeOrKeep,
    /// Another scheme, or keep, for the tensors whose whole name matches, embeddings and heads too; may
    /// be repeated, and the last match wins
    #[arg(long, value_name = "GLOB=SCHEME", value_parser = glob_and_scheme)]
    scheme_for: Vec<(Pattern, SchemeOrKeep)>,
    /// How a block's scale is chosen: floor, ceil, even, rceil or search for MX; amax or search for
    /// NVFP4 [default: search]
    #[arg(long, value_name = "RULE")]
    scale_rule: Option<ScaleRule>,
    #[command(flatten)]
    pub selection: Selection,
}

impl Choices {
    /// Fails if none of the schemes has the scale rule.
    pub fn check(&self) -> Result<()> {
        let Some(rule) = self.scale_rule else { return Ok(()) };
        let others = self.scheme_for.iter().filter_map(|(_, scheme)| scheme.0);
        let schemes = self.scheme.0.into_iter().chain(others);
        let tried =
            schemes.map(|scheme| Recipe::new(scheme).scale_rule(rule).layout(0, 0).map(drop));
        tried
            .reduce(|first, next| first.or_else(|error| next.or(Err(error))))
            .unwrap_or(Ok(()))
            .map_err(usage_error)
    }

    pub fn warn_of_unused(&self, source: &Checkpoint) {
        let names = source.tensors().map(|tensor| tensor.name());
        self.selection.warn_of_unused(names.clone());
        warn_of_unused(self.scheme_for.iter().map(|(pattern, _)| pattern), names);
    }

    /// What `--scheme` stands for.
    pub fn usual(&self) -> Option<TensorRecipe> {
        self.recipe(self.scheme)
    }

    /// Whether any flag names tensors to be quantized.
    pub fn names_tensors(&self) -> bool {
        self.selection.has_includes() || self.scheme.0.is_none()
    }

    pub fn choose(&self, name: &str) -> Choice {
        let choice = match self.scheme_for.iter().rfind(|(pattern, _)| pattern.matches(name)) {
            _ if self.selection.excludes(name) => None,
            Some(&(_, scheme)) => self.recipe(scheme).map(Choice::Matrix),
            None => self.usual().filter(|_| self.selection.takes(name)).map(Choice::Linear),
        };
        choice.unwrap_or(Choice::Keep)
    }

    fn recipe(&self, scheme: SchemeOrKeep) -> Option<TensorRecipe> {
        scheme.0.map(|scheme| self.recipe_of(scheme))
    }

    /// A scheme that has no such scale rule takes its usual one.
    pub fn recipe_of(&self, scheme: Scheme) -> TensorRecipe {
        let recipe = TensorRecipe::new(scheme);
        self.scale_rule.and_then(|rule| recipe.with_scale_rule(rule).ok()).unwrap_or(recipe)
    }
}
