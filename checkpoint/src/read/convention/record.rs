//! mxcast's record, in a header's metadata, of the tensors that it has quantized.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};

use super::{Located, Unclaimed};
use crate::FloatType;
use crate::error::{Context, bail, ensure, error};
use crate::form::{Convention, Encoding, Form, ScaleOrder, Stacking};
use crate::{Result, json};

const VERSION_KEY: &str = "mxcast.format_version";
const TENSORS_KEY: &str = "mxcast.tensors";
/// Version 1 has no `stacking`, and always has a `scale_rule`. The last is the one that is written.
const VERSIONS: [&str; 2] = ["1", "2"];

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry<'a> {
    scheme: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    scale_rule: Option<Cow<'a, str>>,
    shape: Cow<'a, [usize]>,
    dtype: FloatType,
    #[serde(default, skip_serializing_if = "is_tall")]
    stacking: Stacking,
}

fn is_tall(stacking: &Stacking) -> bool {
    *stacking == Stacking::Tall
}

pub fn is_in(metadata: &BTreeMap<String, String>) -> bool {
    metadata.contains_key(VERSION_KEY)
}

/// Adds the record of these tensors, each with its shape, unless there are none.
pub fn put<'a>(
    metadata: &mut BTreeMap<String, String>,
    tensors: impl Iterator<Item = (&'a str, &'a [usize], &'a Encoding)> + Clone,
) {
    if tensors.clone().next().is_none() {
        return;
    }
    let entries = tensors.map(|(name, shape, encoding)| {
        let entry = Entry {
            scheme: encoding.scheme.name().into(),
            scale_rule: encoding.scale_rule.map(|rule| rule.name().into()),
            shape: shape.into(),
            dtype: encoding.original,
            stacking: encoding.stacking.clone(),
        };
        (name, entry)
    });
    let mut text = Vec::new();
    serde_json::Serializer::new(&mut text).collect_map(entries).expect("its keys are strings");
    metadata.insert(VERSION_KEY.to_owned(), VERSIONS[VERSIONS.len() - 1].to_owned());
    metadata.insert(TENSORS_KEY.to_owned(), String::from_utf8(text).expect("JSON is UTF-8"));
}

/// Takes the record out of a header's metadata, and claims the parts of the tensors that it lists.
/// transformers gives every shard the same metadata, so a record that repeats the `last` adds nothing.
pub fn claim(
    metadata: &mut BTreeMap<String, String>,
    last: &mut String,
    unclaimed: &mut Unclaimed,
    tensors: &mut Vec<Located>,
) -> Result<()> {
    let text = match (metadata.remove(VERSION_KEY), metadata.remove(TENSORS_KEY)) {
        (None, None) => return Ok(()),
        (Some(version), _) if !VERSIONS.contains(&&*version) => bail!(
            OtherFormat,
            "it has mxcast format version {version}, and this mxcast reads versions {}; a newer mxcast may open it",
            VERSIONS.join(" and ")
        ),
        (Some(_), Some(text)) if text == *last => return Ok(()),
        (Some(_), Some(text)) => text,
        _ => bail!(Malformed, "its metadata has only one of {VERSION_KEY} and {TENSORS_KEY}"),
    };
    *last = text;
    json::for_each_member(TENSORS_KEY, last, |name, entry| {
        let Entry { scheme, scale_rule, shape, dtype, stacking } = json::parse(TENSORS_KEY, entry)?;
        let encoding = Encoding {
            scheme: named(&name, &scheme)?,
            original: dtype,
            convention: Convention::Mxcast,
            scale_rule: scale_rule.map(|rule| named(&name, &rule)).transpose()?,
            stacking,
            scale_order: ScaleOrder::Linear,
        };
        tensors.push(claim_parts(name, shape.into(), encoding, unclaimed)?);
        Ok(())
    })
}

fn named<T: FromStr<Err: std::fmt::Display>>(tensor: &str, name: &str) -> Result<T> {
    name.parse().map_err(|cause| error!(OtherFormat, "tensor {tensor} is `{name}`: {cause}"))
}

fn claim_parts(
    name: String,
    shape: Box<[usize]>,
    encoding: Encoding,
    unclaimed: &mut Unclaimed,
) -> Result<Located> {
    encoding.check_fits(&shape).in_tensor(&name)?;
    let expected: Vec<_> =
        (0..encoding.parts_per_unit()).map(|part| encoding.part(&shape, part)).collect();
    let mut parts = Vec::with_capacity(expected.len());
    for unit in 0..encoding.units(&shape).count {
        for (suffix, dtype, shape) in &expected {
            let name = encoding.unit_name(&name, unit) + suffix;
            let found = unclaimed.claim(&name);
            let found = found.ok_or_else(|| error!(Malformed, "tensor {name} is missing"))?;
            ensure!(
                (found.entry.dtype, &*found.entry.shape) == (*dtype, shape),
                Malformed,
                "tensor {name} is {} {:?}, but the metadata calls for {dtype} {shape:?}",
                found.entry.dtype,
                found.entry.shape,
            );
            parts.push(found.part());
        }
    }
    Ok(Located { name: name.into(), shape, form: Form::Quantized(encoding), parts: parts.into() })
}
