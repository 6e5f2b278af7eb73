//! `mxcast verify`

mod backend;
mod bits;
mod blocks;
mod casts;
mod device;
mod exact;
mod math;
mod matmul;
mod options;
mod packing;
mod schemes;
mod suite;
mod sweep;
mod table;

use std::fmt::Display;
use std::io::{self, Write};
use std::str::FromStr;

use anyhow::{Result, ensure};
use glob::Pattern;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rayon::ThreadPool;

use self::device::Subject;
use self::suite::{Effort, Runner, Suite};
use self::table::{Report, Table};
use crate::codec_options::usage_error;
use crate::report::{Style, count};

#[derive(clap::Args)]
pub struct Args {
    /// Run only the suites whose name matches, whole or between slashes, such as mxfp4 or 'math/log*';
    /// may be repeated
    #[arg(long, value_name = "GLOB")]
    only: Vec<Pattern>,
    /// Walk all 2^32 f32 inputs, and all pairs of f16; this takes about 45 minutes on two cores
    #[arg(long)]
    exhaustive: bool,
    /// Run only the Kth of N parts, which between them have every suite once
    #[arg(long, value_name = "K/N", default_value = "1/1")]
    part: Part,
    /// Check this tier of GPU kernels, such as sm_80, or all that the GPU can run; may be repeated
    /// [default: the newest]
    #[arg(long, value_name = "TIER")]
    tier: Vec<String>,
    /// Print the suites' names, and run none
    #[arg(long, conflicts_with = "json")]
    list: bool,
    #[command(flatten)]
    place: crate::device::Options,
    #[command(flatten)]
    style: Style,
}

#[derive(Clone, Copy)]
struct Part {
    number: usize,
    of: usize,
}

impl FromStr for Part {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(number, of): (&str, &str)| {
            Some(Self { number: number.parse().ok()?, of: of.parse().ok()? })
        };
        let part = text.split_once('/').and_then(parse);
        part.filter(|part| (1..=part.of).contains(&part.number))
            .ok_or("expected K/N with K from 1 to N, such as 2/8")
    }
}

pub fn run(args: &Args) -> Result<()> {
    let effort = if args.exhaustive { Effort::Exhaustive } else { Effort::Quick };
    let subjects = device::open(&args.place, &args.tier)?;
    let plans = plan(args, effort, &subjects)?;
    if args.list {
        // A GPU, which comes last, has every suite that the CPU has.
        let suites = plans.last().into_iter().flat_map(|(_, suites)| suites);
        let names: String = suites.map(|suite| format!("{}\n", suite.name)).collect();
        return Ok(io::stdout().write_all(names.as_bytes())?);
    }

    let pool = rayon::ThreadPoolBuilder::new().num_threads(args.place.threads().get()).build()?;
    // A reader that has gone away must not turn a failure into success, so its error comes last.
    let mut printed = Ok(());
    let mut show = |part: &dyn Display| {
        if !args.style.json && printed.is_ok() {
            printed = write!(io::stdout(), "{part}");
        }
    };
    let tables = plans.iter().map(|(subject, suites)| run_on(subject, suites, &pool, &mut show));
    let report = Report::new(effort, tables.collect::<Result<_>>()?);
    let printed = printed.map_err(Into::into).and_then(|()| args.style.print(&report));
    let failed = report.failed_suites();
    ensure!(failed == 0, "{} failed", count(failed, "suite"));
    printed
}

/// The suites that each device is to run, where it has any.
fn plan<'a>(
    args: &Args,
    effort: Effort,
    subjects: &'a [Subject],
) -> Result<Vec<(&'a Subject, Vec<Suite>)>> {
    let mut plans = Vec::new();
    for subject in subjects {
        let conversions = casts::suites(effort)
            .chain(schemes::suites(effort))
            .chain(options::suites())
            .chain(matmul::suites());
        plans.push((
            subject,
            Vec::from_iter(conversions.chain(math::suites(effort, subject.kind)?)),
        ));
    }
    for pattern in &args.only {
        if !plans.iter().flat_map(|(_, suites)| suites).any(|suite| suite.matches(pattern)) {
            return Err(usage_error(format_args!(
                "no suite's name matches `{pattern}`; `mxcast verify --list` prints them"
            )));
        }
    }
    let is_wanted =
        |suite: &Suite| args.only.is_empty() || args.only.iter().any(|glob| suite.matches(glob));
    let Part { number, of } = args.part;
    plans.retain_mut(|(_, suites)| {
        *suites = suites.drain(..).filter(is_wanted).skip(number - 1).step_by(of).collect();
        !suites.is_empty()
    });
    if plans.is_empty() {
        return Err(usage_error(format_args!("part {number}/{of} has no suite: use fewer parts")));
    }
    Ok(plans)
}

/// Runs a device's suites, and gives `show` each part of the text report as soon as it is known.
fn run_on(
    subject: &Subject,
    suites: &[Suite],
    pool: &ThreadPool,
    show: &mut impl FnMut(&dyn Display),
) -> Result<Table> {
    let template = "{msg} {wide_bar} {human_pos}/{human_len} cases, {eta} left";
    let progress = ProgressBar::new(0)
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear);
    let (runner, mut table) = (Runner { subject, progress: &progress }, Table::new(subject));
    show(&table.heading());
    for (number, suite) in (1..).zip(suites) {
        progress.reset();
        progress.set_length(0);
        progress.set_message(format!("[{number}/{}] {}", suites.len(), suite.name));
        let row = pool.install(|| suite.run(&runner));
        progress.suspend(|| show(&row));
        table.suites.push(row);
    }
    show(&"\n");
    Ok(table)
}
