//! mxcast's calibration file, which docs/calibration.md describes.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::factors::StoredFactor;
use super::{File, Record, StoredFactors, check_size};
use crate::error::{Context, bail, ensure, error};
use crate::read::container::{Entry, Header};
use crate::read::store::Store;
use crate::{Dtype, Result};

pub const VERSION_KEY: &str = "mxcast.calibration";
const VERSION: &str = "2";
/// Version 1 has no checksum, and nothing for feedback.
const FIRST_VERSION: &str = "1";
const CHECKSUM_KEY: &str = "mxcast.crc32";
const CHUNK_BYTES: u64 = 1 << 20;

/// The metadata of a file with these tensors, each given by its file, start and length, in the order of
/// their names.
pub fn metadata_for<'a>(
    store: &dyn Store,
    tensors: impl Iterator<Item = (&'a Path, u64, u64)>,
) -> Result<BTreeMap<String, String>> {
    let (mut checksum, mut chunk) = (crc32fast::Hasher::new(), Vec::new());
    for (path, start, bytes) in tensors {
        for done in (0..bytes).step_by(CHUNK_BYTES as usize) {
            chunk.resize(CHUNK_BYTES.min(bytes - done) as usize, 0);
            store.read(path, start + done, &mut chunk)?;
            checksum.update(&chunk);
        }
    }
    let checksum = format!("{:08x}", checksum.finalize());
    Ok([(VERSION_KEY.into(), VERSION.into()), (CHECKSUM_KEY.into(), checksum)].into())
}

fn check_checksum(file: &File, header: &Header) -> Result<()> {
    let mut entries = Vec::from_iter(&header.entries);
    entries.sort_by_key(|entry| &entry.name);
    let tensors = entries.iter().map(|entry| (&*file.path, entry.start, entry.bytes));
    ensure!(
        metadata_for(&file.store, tensors)?.get(CHECKSUM_KEY) == header.metadata.get(CHECKSUM_KEY),
        Malformed,
        "it is damaged: its values do not have the checksum that was written with them"
    );
    Ok(())
}

pub(super) fn read(file: &File) -> Result<BTreeMap<String, Record>> {
    let header = Header::read(&file.store, &file.path)
        .context(|| "it is no imatrix, nor a calibration file of mxcast's")?;
    match header.metadata.get(VERSION_KEY).map(String::as_str) {
        Some(VERSION) => check_checksum(file, &header)?,
        Some(FIRST_VERSION) => {}
        Some(version) => bail!(
            OtherFormat,
            "it has calibration version {version}, and this mxcast reads versions {FIRST_VERSION} and {VERSION}"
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
    let get = |what: &str, dtype, shape: &[usize]| {
        entry(entries, &format!("{weight}.{what}"), dtype, shape)
    };
    let largest = |what: &str, shape: &[usize]| -> Result<_> {
        let values = file.read_checked(get(what, Dtype::F32, shape)?.into(), what, weight)?;
        Ok(values.into_iter().reduce(f32::max))
    };

    let counts = get("tokens", Dtype::I64, stack)?;
    check_size(counts.bytes as usize / 8, "tokens", weight)?;
    let tokens = file.read_at::<i64>(counts.start, counts.bytes as usize / 8)?;
    ensure!(tokens.iter().all(|&count| count >= 0), Malformed, "{weight}.tokens is negative");
    let outputs = find("sensitivity").map(|entry| entry.shape.last().copied().unwrap_or(1));
    let sensitivity = outputs.map(|len| get("sensitivity", Dtype::F32, &[stack, &[len]].concat()));
    let input_noise =
        find("input_noise").map(|_| get("input_noise", Dtype::F32, &importance.shape));
    let mut factors = Vec::new();
    if find("factors").is_some() {
        let numbers = get("factors", Dtype::I64, &[stack, &[2]].concat())?;
        let factor = |number, len| StoredFactor::find(file, entries, number, len);
        for &[of_inputs, of_outputs] in file.read_at(numbers.start, 2 * tokens.len())?.as_chunks().0
        {
            let outputs = factor(of_outputs, outputs.unwrap_or(0))?;
            let inputs = factor(of_inputs, importance.shape[stack.len()])?;
            factors.push(inputs.map(|inputs| StoredFactors { inputs, outputs }));
        }
    }
    Ok(Record {
        factors,
        input_noise: input_noise.transpose()?.map(Into::into),
        importance: importance.into(),
        sensitivity: sensitivity.transpose()?.map(Into::into),
        counts: tokens.into_iter().map(|count| count as f64).collect(),
        input_amax: largest("input_amax", stack)?,
        fingerprint: largest("fingerprint", &[1])?,
    })
}

pub(super) fn entry<'a>(
    entries: &HashMap<&str, &'a Entry>,
    name: &str,
    dtype: Dtype,
    shape: &[usize],
) -> Result<&'a Entry> {
    let entry = entries.get(name).ok_or_else(|| error!(Malformed, "{name} is missing"))?;
    ensure!(
        (entry.dtype, &*entry.shape) == (dtype, shape),
        Malformed,
        "tensor {name} is {} {:?}, not {dtype} {shape:?}",
        entry.dtype,
        entry.shape
    );
    Ok(entry)
}
