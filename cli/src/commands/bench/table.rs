//! What `mxcast bench` reports.

use std::fmt;

use serde::Serialize;

use crate::dtype::Wide;

#[derive(Serialize)]
pub struct Row {
    pub operation: String,
    pub format: &'static str,
    pub dtype: Wide,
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

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Table { device, rows, cols, operations } in &self.devices {
            writeln!(
                f,
                "{device}, {rows}x{cols}. GB/s counts bytes read and written; the copy is of f32."
            )?;
            writeln!(
                f,
                "operation            format                    type     GB/s  copy GB/s  bytes vs copy  elements vs copy"
            )?;
            for row in operations {
                let Row { operation, format, dtype, gb_per_s, copy_gb_per_s, .. } = row;
                write!(f, "{operation:21}{format:26}{dtype:4}{gb_per_s:9.1}{copy_gb_per_s:11.1}")?;
                writeln!(f, "{:15.2}{:18.2}", row.of_copy_bandwidth, row.of_copy_element_rate)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
