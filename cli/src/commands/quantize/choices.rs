//! The flags that say what each tensor becomes.

use std::str::FromStr;

use anyhow::Result;
use glob::Pattern;
use mxcast::ScaleRule;
use mxcast_checkpoint::{Checkpoint, Choice, TensorRecipe};

use crate::codec_options::usage_error;
use crate::patterns::Patterns;
use crate::selection;

pub const Q8_0: &str = "q8_0";

/// A scheme, or `keep`.
#[derive(Clone, Copy)]
struct SchemeOrKeep(Option<TensorRecipe>);

impl FromStr for SchemeOrKeep {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self((!text.eq_ignore_ascii_case("keep")).then(|| text.parse()).transpose()?))
    }
}

fn glob_and_choice(text: &str) -> Result<(Pattern, Choice)> {
    let (glob, scheme) = text.rsplit_once('=').ok_or(anyhow::anyhow!("expected GLOB=SCHEME"))?;
    let choice = match scheme.eq_ignore_ascii_case(Q8_0) {
        true => Choice::Q8_0,
        false => scheme.parse::<SchemeOrKeep>()?.0.map_or(Choice::Keep, Choice::Matrix),
    };
    Ok((glob.parse()?, choice))
}

fn recipe_of(choice: Choice) -> Option<TensorRecipe> {
    if let Choice::Matrix(recipe) = choice { Some(recipe) } else { None }
}

/// A choice as `--scheme-for` spells it.
pub fn name_of(choice: Choice) -> &'static str {
    let without_scheme = if choice == Choice::Q8_0 { Q8_0 } else { "keep" };
    recipe_of(choice).map_or(without_scheme, |recipe| recipe.scheme().name())
}

#[derive(clap::Args)]
pub struct Choices {
    /// mxfp4, mxfp6, mxfp8, nvfp4, fp8_row, another that `mxcast formats` lists, or keep
    #[arg(long)]
    scheme: SchemeOrKeep,
    /// Another scheme, keep, or in GGUF q8_0, for the tensors whose whole name matches, embeddings and
    /// heads too; may be repeated, and the last match wins
    #[arg(long, value_name = "GLOB=SCHEME", value_parser = glob_and_choice)]
    scheme_for: Vec<(Pattern, Choice)>,
    /// How a block's scale is chosen: floor, ceil, even, rceil or search for MX; amax or search for
    /// NVFP4 [default: search]
    #[arg(long, value_name = "RULE")]
    scale_rule: Option<ScaleRule>,
    #[command(flatten)]
    selection: selection::Flags,
}

impl Choices {
    /// Fails if none of the schemes has the scale rule.
    pub fn check(&self) -> Result<()> {
        let Some(rule) = self.scale_rule else { return Ok(()) };
        let others = self.scheme_for.iter().filter_map(|&(_, choice)| recipe_of(choice));
        let schemes = self.scheme.0.into_iter().chain(others);
        let tried = schemes.map(|recipe| recipe.with_scale_rule(rule).map(drop));
        tried
            .reduce(|first, next| first.or_else(|error| next.or(Err(error))))
            .unwrap_or(Ok(()))
            .map_err(usage_error)
    }

    /// What `--scheme` stands for.
    pub fn usual(&self) -> Option<TensorRecipe> {
        recipe_of(self.with_scale_rule(Choice::Matrix(self.scheme.0?)))
    }

    /// Whether any flag names tensors to be quantized.
    pub fn names_tensors(&self) -> bool {
        self.selection.has_includes() || self.scheme.0.is_none()
    }

    /// Each flag that chooses tensors by name, if it is given, with its values.
    pub fn globs(&self) -> impl Iterator<Item = (&'static str, Vec<String>)> {
        let scheme_for =
            self.scheme_for.iter().map(|(glob, choice)| format!("{glob}={}", name_of(*choice)));
        let flags =
            self.selection.globs().into_iter().chain([("scheme_for", scheme_for.collect())]);
        flags.filter(|(_, values)| !values.is_empty())
    }

    /// What becomes of a tensor of this name. Fails if a glob matches none of the source's.
    pub fn chooser(&self, source: &Checkpoint) -> Result<impl Fn(&str) -> Choice + use<'_>> {
        let names = source.tensors().map(|tensor| tensor.name());
        let selection = self.selection.among(names.clone())?;
        let globs = self.scheme_for.iter().map(|(glob, _)| glob);
        let overrides = Patterns::new("--scheme-for", globs, names)?;
        Ok(move |name: &str| {
            let choice = match overrides.last_match(name) {
                _ if selection.excludes(name) => None,
                Some(index) => Some(self.with_scale_rule(self.scheme_for[index].1)),
                None => self.usual().filter(|_| selection.takes(name)).map(Choice::Linear),
            };
            choice.unwrap_or(Choice::Keep)
        })
    }

    /// A scheme that has no such scale rule takes its usual one.
    pub fn with_scale_rule(&self, choice: Choice) -> Choice {
        let ruled = || recipe_of(choice)?.with_scale_rule(self.scale_rule?).ok();
        ruled().map_or(choice, Choice::Matrix)
    }
}
