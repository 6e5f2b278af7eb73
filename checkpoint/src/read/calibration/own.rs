//! mxcast's calibration file, which docs/calibration.md describes.

use std::collections::{BTreeMap, HashMap};

use super::{File, Record, check_size};
use crate::error::{Context, bail, ensure, error};
use crate::read::container::{Entry, Header};
use crate::read::store::Store;
use crate::{Dtype, Result};

const VERSION_KEY: &str = "mxcast.calibration";
const VERSION: &str = "1";

pub(super) fn read(file: &File) -> Result<BTreeMap<String, Record>> {
    let header = Header::read(&file.store, &file.path)
        .context(|| "it is no imatrix, nor a calibration file of mxcast's")?;
    match header.metadata.get(VERSION_KEY).map(String::as_str) {
        Some(VERSION) => {}
        Some(version) => bail!(
            OtherFormat,
            "it has calibration version {version}, and this mxcast reads version {VERSION}"
        ),
        None => bail!(OtherFormat, "it is no calibration file: its metadata lacks {VERSION_KEY}"),
    }
    let entries: HashMap<_, _> = header.entries.iter().map(|entry| (&*entry.name, entry)).collect();
    let weights = header.entries.iter().filter_map(|entry| {
        let weight = entry.name.strip_suffix(".importance")?;
        Some(record(file, weight, entry, &entries).map(|record| (weight.to_owned(), record)))
    });
    weights.collect()
}

fn record(
    file: &File,
    weight: &str,
    importance: &Entry,
    entries: &HashMap<&str, &Entry>,
) -> Result<Record> {
    let stack = match (importance.dtype, &*importance.shape) {
        (Dtype::F32, [stack @ .., _]) if stack.len() < 2 && importance.bytes > 0 => stack,
        (dtype, shape) => bail!(
            Malformed,
            "tensor {} is {dtype} {shape:?}, not F32 with a value for each input",
            importance.name
        ),
    };
    let find = |what: &str| entries.get(&*format!("{weight}.{what}")).copied();
    let get = |what: &str, dtype: Dtype, shape: &[usize]| {
        let entry = find(what).ok_or_else(|| error!(Malformed, "{weight}.{what} is missing"))?;
        ensure!(
            (entry.dtype, &*entry.shape) == (dtype, shape),
            Malformed,
            "tensor {} is {} {:?}, not {dtype} {shape:?}",
            entry.name,
            entry.dtype,
            entry.shape
        );
        Ok(entry)
    };
    let largest = |what: &str, shape: &[usize]| -> Result<_> {
        let values = file.read_checked(get(what, Dtype::F32, shape)?.into(), what, weight)?;
        Ok(values.into_iter().reduce(f32::max))
    };

    let counts = get("tokens", Dtype::I64, stack)?;
    check_size(counts.bytes as usize / 8, "tokens", weight)?;
    let mut tokens = vec![0_i64; counts.bytes as usize / 8];
    file.store.read(&file.path, counts.start, bytemuck::cast_slice_mut(&mut tokens))?;
    ensure!(tokens.iter().all(|&count| count >= 0), Malformed, "{weight}.tokens is negative");
    let outputs = find("sensitivity").map(|entry| entry.shape.last().copied().unwrap_or(1));
    let sensitivity = outputs.map(|len| get("sensitivity", Dtype::F32, &[stack, &[len]].concat()));
    Ok(Record {
        importance: importance.into(),
        sensitivity: sensitivity.transpose()?.map(Into::into),
        counts: tokens.into_iter().map(|count| count as f64).collect(),
        input_amax: largest("input_amax", stack)?,
        fingerprint: largest("fingerprint", &[1])?,
    })
}
