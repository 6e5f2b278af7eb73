//! What `mxcast bench` reports.

use std::fmt;

use mxcast::FloatType;
use serde::Serialize;

#[derive(Serialize)]
pub struct Row {
    pub operation: String,
    pub format: &'static str,
    pub dtype: FloatType,
    pub seconds: f64,
    pub gb_per_s: f64,
    pub copy_gb_per_s: f64,
    pub of_copy_bandwidth: f64,
    pub of_copy_element_rate: f64,
}

#[derive(Serialize)]
pub struct Table {
    pub device: String,
    pub rows: usize,
    pub cols: usize,
    pub operations: Vec<Row>,
}

#[derive(Serialize)]
pub struct Report {
    pub devices: Vec<Table>,
}

impl Table {
    /// The lines before the rows.
    pub fn heading(&self) -> String {
        let Self { device, rows, cols, .. } = self;
        format!(
            "{device}, {rows}x{cols}. GB/s counts bytes read and written; the copy is of f32.\n\
             operation            format                    type     GB/s  copy GB/s  bytes vs copy  elements vs copy"
        )
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { operation, format, dtype, gb_per_s, copy_gb_per_s, .. } = self;
        write!(f, "{operation:21}{format:26}{dtype:4}{gb_per_s:9.1}{copy_gb_per_s:11.1}")?;
        write!(f, "{:15.2}{:18.2}", self.of_copy_bandwidth, self.of_copy_element_rate)
    }
}

/// Each line was printed when it was known, so that a run that is cut short keeps its figures.
impl fmt::Display for Report {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}
