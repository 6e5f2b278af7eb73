//! What `quantize` and `dequantize` share: their files, and carrying out a plan.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Instant;

use anyhow::Result;
use mxcast_checkpoint::internal::Need;
use mxcast_checkpoint::{Checkpoint, Fate, Observer, Outcome, Plan, Warning, Workers};
use serde::Serialize;

use crate::codec_options::usage_error;
use crate::device;
use crate::output::Force;
use crate::report::{Style, count, list, plain, size};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// A safetensors or GGUF file, a model folder, or a Hugging Face id such as OWNER/NAME[@REVISION]
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write or, for a model, the folder
    #[arg(value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    force: Force,
    /// Show what would be done, and the final size, with no output
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    place: device::Options,
    #[command(flatten)]
    pub style: Style,
}

impl Args {
    pub fn open(&self, session: &Session) -> Result<Checkpoint> {
        if self.output == Path::new("-") {
            return Err(usage_error("a checkpoint cannot go to standard output; name a file"));
        }
        let source = session.open(&self.input, Need::WholeModel)?;
        let ends_in = |wanted: &str| {
            self.output.extension().is_some_and(|end| end.eq_ignore_ascii_case(wanted))
        };
        if source.is_model() && self.output.extension().is_some_and(|end| end == "safetensors") {
            return Err(usage_error("IN is a model, so OUT is a folder, not a safetensors file"));
        }
        if source.is_gguf() && ends_in("safetensors") {
            return Err(usage_error(
                "IN is a GGUF file, so OUT is one too, not a safetensors file",
            ));
        }
        if ends_in("gguf") && !source.is_gguf() {
            return Err(usage_error(
                "IN is safetensors, so OUT is too; llama.cpp's convert_hf_to_gguf.py makes a GGUF \
                 file that mxcast can then quantize",
            ));
        }
        Ok(source)
    }

    /// The threads that read weights while a plan is made.
    pub fn planning_workers(&self, session: &Session) -> Workers {
        Workers::cpu().threads(self.place.threads()).cancelled_by(&session.canceller)
    }

    /// The workers for a pass that comes before the writing, which a bad output must not waste.
    pub fn prepare(&self, plan: &Plan<'_>, session: &Session) -> Result<Workers> {
        plan.check_output(&self.output, self.force.existing(), &())?;
        self.place.workers(session)
    }

    /// Writes the output, unless this is a dry run.
    pub fn carry_out<'a>(
        &self,
        plan: &Plan<'a>,
        session: &Session,
    ) -> Result<(Report, Option<Outcome<'a>>)> {
        let (mut converted, mut copied) = (0, 0);
        for (tensor, fate) in plan.tensors() {
            match fate {
                Fate::Dropped => {}
                Fate::Copied | Fate::Kept(mxcast_checkpoint::Kept::AlreadyQuantized) => copied += 1,
                Fate::Kept(_) if tensor.scheme().is_none() => copied += 1,
                _ => converted += 1,
            }
        }
        let shown = |names: &[PathBuf]| names.iter().map(|at| at.display().to_string()).collect();
        let mut report = Report {
            converted,
            copied,
            input_bytes: plan.input_bytes(),
            output_bytes: plan.output_bytes(),
            files_copied: shown(plan.files_copied()),
            files_left_out: shown(plan.files_left_out()),
            dry_run: self.dry_run,
            run: None,
        };
        let (existing, observer) = (self.force.existing(), (session.observe)("converting"));
        let observer = &Timing { observer: &*observer, start: OnceLock::new() };
        if self.dry_run {
            plan.check_output(&self.output, existing, observer)?;
            return Ok((report, None));
        }
        let workers = self.place.workers(session)?;
        let outcome = plan.write(&self.output, existing, &workers, observer)?;
        let seconds = observer.start.get().map_or(0.0, |start| start.elapsed().as_secs_f64());
        report.run = Some(Run { seconds, device: workers.to_string() });
        Ok((report, Some(outcome)))
    }
}

/// Notes when a pass starts, which is after any download.
struct Timing<'a> {
    observer: &'a dyn Observer,
    start: OnceLock<Instant>,
}

impl Observer for Timing<'_> {
    fn warn(&self, warning: Warning) {
        self.observer.warn(warning);
    }

    fn start(&self, bytes: u64) {
        self.start.get_or_init(Instant::now);
        self.observer.start(bytes);
    }

    fn advance(&self, bytes: u64) {
        self.observer.advance(bytes);
    }
}

/// The tensors that the output does without.
pub fn dropped<'a>(plan: &Plan<'a>) -> Vec<&'a str> {
    plan.tensors()
        .filter(|&(_, fate)| fate == Fate::Dropped)
        .map(|(tensor, _)| tensor.name())
        .collect()
}

pub fn write_dropped(f: &mut fmt::Formatter<'_>, names: &[&str]) -> fmt::Result {
    if names.is_empty() {
        return Ok(());
    }
    writeln!(f, "Dropped, as only a quantized model uses them: {}", list(names))
}

#[derive(Serialize)]
pub struct Report {
    converted: usize,
    copied: usize,
    input_bytes: u64,
    output_bytes: u64,
    files_copied: Vec<String>,
    files_left_out: Vec<String>,
    dry_run: bool,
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
        for (fate, names) in [("copied", &self.files_copied), ("left out", &self.files_left_out)] {
            if !names.is_empty() {
                writeln!(f, "Files {fate}: {}", plain(&names.join(", ")))?;
            }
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
