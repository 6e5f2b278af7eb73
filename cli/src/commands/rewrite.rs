//! What `quantize` and `dequantize` share: a new checkpoint in which some tensors have another form.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use indicatif::ProgressBar;
use serde::Serialize;

use crate::checkpoint::{Checkpoint, Draft, Tensor, Writer};
use crate::codec_options::usage_error;
use crate::model::{self, Config};
use crate::output::{Force, check_may_fill};
use crate::report::{Style, count, list, size};
use crate::workers::{Workers, batches};
use crate::{engine, progress};

#[derive(clap::Args)]
pub struct Args {
    /// A safetensors file, a model folder, or a Hugging Face id such as OWNER/NAME[@REVISION]
    #[arg(value_name = "IN")]
    pub input: PathBuf,
    /// The file to write or, for a model, the folder
    #[arg(value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    force: Force,
    /// Show what would be done, and the final size, with no output. A Hub model is still fetched
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    engine: engine::Options,
    #[command(flatten)]
    pub style: Style,
}

/// The means to convert tensors.
pub struct Job<'a> {
    pub source: &'a Checkpoint,
    /// As they are to be.
    pub tensors: &'a BTreeMap<String, Tensor>,
    pub writer: &'a Writer<'a>,
    pub workers: &'a Workers,
    progress: &'a ProgressBar,
}

impl Job<'_> {
    /// Moves the progress bar over some of a tensor's elements.
    pub fn advance(&self, name: &str, elements: usize) {
        self.progress.inc(self.source.bytes_of_elements(name, elements));
    }
}

impl Args {
    pub fn open(&self) -> Result<Checkpoint> {
        if self.output == Path::new("-") {
            return Err(usage_error("a checkpoint cannot go to standard output; name a file"));
        }
        if model::hub_id(&self.input).is_some() {
            // Before a download that may be long.
            check_may_fill(&self.output, self.force.existing())?;
        }
        let source = Checkpoint::open(&self.input)?;
        if source.folder.is_some()
            && self.output.extension().is_some_and(|end| end == "safetensors")
        {
            return Err(usage_error("IN is a model, so OUT is a folder, not a safetensors file"));
        }
        Ok(source)
    }

    /// Writes `tensors`, unless this is a dry run. Those whose form changes go through `convert`, and
    /// the rest are copied.
    pub fn rewrite<Outcome: Default>(
        &self,
        source: &Checkpoint,
        tensors: &BTreeMap<String, Tensor>,
        config: Option<&Config>,
        convert: impl FnOnce(&Job<'_>, &[&str]) -> Result<Outcome>,
    ) -> Result<(Report, Outcome)> {
        let (start, draft) = (Instant::now(), Draft::new(source, tensors, config)?);
        let mut names: Vec<_> = tensors.keys().map(String::as_str).collect();
        names.sort_by_key(|name| source.position_of(name));
        let total = names.iter().map(|name| source.bytes_of(name)).sum();
        let (copied, converted): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|&name| tensors[name] == source.tensors[name]);
        let mut report = Report {
            converted: converted.len(),
            copied: copied.len(),
            input_bytes: draft.source_bytes,
            output_bytes: draft.bytes(),
            files_left_out: draft.left_out.iter().map(|name| name.display().to_string()).collect(),
            dry_run: self.dry_run,
            run: None,
        };
        let target = draft.target(&self.output, self.force.existing())?;
        if self.dry_run {
            return Ok((report, Outcome::default()));
        }

        let workers = &self.engine.workers()?;
        let writer = draft.start(target)?;
        let progress = &progress::bytes(total, "converting");
        let outcome =
            convert(&Job { source, tensors, writer: &writer, workers, progress }, &converted)?;
        for batch in batches(&copied, |name| source.bytes_of(name)) {
            let chunks =
                batch.iter().flat_map(|&name| source.chunks(name).map(move |chunk| (name, chunk)));
            workers.map(chunks, |(name, chunk)| {
                writer.copy(name, chunk).map(|bytes| progress.inc(bytes as u64))
            })?;
        }
        writer.finish()?;
        report.run =
            Some(Run { seconds: start.elapsed().as_secs_f64(), device: workers.engine.name() });
        Ok((report, outcome))
    }
}

#[derive(Serialize)]
pub struct Report {
    converted: usize,
    copied: usize,
    input_bytes: u64,
    output_bytes: u64,
    files_left_out: Vec<String>,
    pub dry_run: bool,
    /// `None` for a dry run.
    #[serde(flatten)]
    run: Option<Run>,
}

#[derive(Serialize)]
struct Run {
    seconds: f64,
    device: String,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.files_left_out.is_empty() {
            writeln!(f, "Files left out: {}", list(&self.files_left_out))?;
        }
        let (converted, copied) = (count(self.converted, "tensor"), self.copied);
        let sizes = format!("{} to {}", size(self.input_bytes), size(self.output_bytes));
        match &self.run {
            Some(Run { seconds, device }) => writeln!(
                f,
                "Converted {converted} and copied {copied}: {sizes} in {seconds:.2} s on {device}."
            ),
            None => writeln!(f, "Would convert {converted} and copy {copied}: {sizes}."),
        }
    }
}
