//! What `mxcast verify` reports.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use mxcast::verify::{Distance, Outcome, Tolerance};
use serde::{Serialize, Serializer};

use super::backend::Backend;
use super::device::Subject;
use super::suite::{Effort, Suite};
use crate::report::count;

#[derive(Serialize)]
pub struct Report {
    version: &'static str,
    exhaustive: bool,
    passed: bool,
    devices: Vec<Table>,
}

#[derive(Serialize)]
pub struct Table {
    device: String,
    driver: Option<String>,
    back_ends: Vec<String>,
    pub suites: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    name: String,
    /// `None` where the bits must be equal.
    tolerance_ulp: Option<u32>,
    passed: bool,
    seconds: f64,
    results: Vec<Tally>,
    errors: Vec<Stopped>,
}

/// A check that an error ended.
#[derive(Serialize)]
pub struct Stopped {
    pub check: String,
    pub error: String,
}

/// All of a suite's checks on one back end.
#[derive(Serialize)]
struct Tally {
    back_end: String,
    cases: u64,
    failures: u64,
    /// `None` where the bits must be equal.
    #[serde(serialize_with = "json_distance")]
    largest_ulp: Option<Distance>,
    worst: Option<Worst>,
}

#[derive(Serialize)]
struct Worst {
    check: String,
    index: u64,
    input: String,
    got: String,
    expected: String,
}

fn json_distance<S: Serializer>(distance: &Option<Distance>, json: S) -> Result<S::Ok, S::Error> {
    match distance {
        None => json.serialize_none(),
        Some(Distance::Ulps(ulps)) => json.serialize_u64(*ulps),
        Some(other) => json.collect_str(other),
    }
}

impl Report {
    pub fn new(effort: Effort, devices: Vec<Table>) -> Self {
        let passed = devices.iter().flat_map(|table| &table.suites).all(|row| row.passed);
        let exhaustive = effort == Effort::Exhaustive;
        Self { version: env!("CARGO_PKG_VERSION"), exhaustive, passed, devices }
    }

    pub fn failed_suites(&self) -> usize {
        self.devices.iter().flat_map(|table| &table.suites).filter(|row| !row.passed).count()
    }
}

impl Table {
    pub fn new(subject: &Subject) -> Self {
        let back_ends = subject.backends.iter().map(|backend| backend.name.clone()).collect();
        let (device, driver) = (subject.name.clone(), subject.driver.clone());
        Self { device, driver, back_ends, suites: Vec::new() }
    }

    /// The lines before the rows.
    pub fn heading(&self) -> String {
        let driver = self.driver.as_ref().map_or(String::new(), |text| format!(", driver {text}"));
        let (device, back_ends) = (&self.device, self.back_ends.join(", "));
        let columns =
            ["cases", "failures", "tolerance", "largest"].map(|name| format!("{name:>12}"));
        format!("On {device}{driver}: {back_ends}\n{:42}{}\n", "suite", columns.concat())
    }
}

impl Row {
    /// `checks` has each check's label and outcomes.
    pub fn new(
        suite: &Suite,
        backends: &[Backend],
        checks: &[(String, Vec<Outcome>)],
        errors: Vec<Stopped>,
        time: Duration,
    ) -> Self {
        let tolerance_ulp = match suite.tolerance {
            Tolerance::Ulps(ulps) => Some(ulps),
            _ => None,
        };
        let tally = |(index, backend): (usize, &Backend)| {
            let outcomes =
                || checks.iter().filter_map(|(label, all)| Some((label, all.get(index)?)));
            let cases = outcomes().filter_map(|(label, one)| Some((label, one.worst.clone()?)));
            let worst = cases.min_by_key(|(_, case)| Reverse(case.distance));
            let largest = worst.as_ref().map_or(Distance::Ulps(0), |(_, case)| case.distance);
            outcomes().next().map(|_| Tally {
                back_end: backend.name.clone(),
                cases: outcomes().map(|(_, outcome)| outcome.cases).sum(),
                failures: outcomes().map(|(_, outcome)| outcome.failures).sum(),
                largest_ulp: tolerance_ulp.map(|_| largest),
                worst: worst.map(|(label, case)| Worst {
                    check: label.clone(),
                    index: case.index,
                    input: case.input,
                    got: case.got,
                    expected: case.expected,
                }),
            })
        };
        let results: Vec<_> = backends.iter().enumerate().filter_map(tally).collect();
        let all_passed = checks.iter().flat_map(|(_, outcomes)| outcomes).all(Outcome::passed);
        let (name, passed) =
            (suite.name.clone(), all_passed && errors.is_empty() && !results.is_empty());
        Self { name, tolerance_ulp, passed, seconds: time.as_secs_f64(), results, errors }
    }
}

/// The verdict alone: each row was printed when its suite ended.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suites = self.devices.iter().map(|table| table.suites.len()).sum();
        match self.failed_suites() {
            0 => writeln!(f, "Passed: {}.", count(suites, "suite")),
            failed => writeln!(f, "FAILED: {failed} of {}.", count(suites, "suite")),
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, results, .. } = self;
        let cases = results.iter().map(|tally| tally.cases).max().unwrap_or(0);
        let failures: u64 = results.iter().map(|tally| tally.failures).sum();
        let tolerance = self.tolerance_ulp.map_or(Tolerance::EqualBits, Tolerance::Ulps);
        let largest = results.iter().filter_map(|tally| tally.largest_ulp).max();
        let largest = largest.map_or("-".to_owned(), |distance| distance.to_string());
        let verdict = if self.passed { "" } else { "  FAILED" };
        writeln!(f, "{name:42}{cases:12}{failures:12}{tolerance:>12}{largest:>12}{verdict}")?;
        for Tally { back_end, failures, worst, .. } in results {
            if let Some(Worst { check, index, input, got, expected }) = worst
                && *failures > 0
            {
                writeln!(
                    f,
                    "  {failures} on {back_end}; the worst is case {index} of \"{check}\":"
                )?;
                writeln!(f, "    {input} gave {got}, not {expected}")?;
            }
        }
        if let Some(Stopped { check, error }) = self.errors.first() {
            let checks = count(self.errors.len(), "check");
            writeln!(f, "  {checks} could not run; the first is \"{check}\":\n    {error}")?;
        }
        Ok(())
    }
}
