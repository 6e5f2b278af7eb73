//! Python's `Quantized`, as the library's.

use mxcast::call::{Memory, MemoryMut};
use mxcast::cuda::DeviceView;
use mxcast::{Buffers, FloatType, Hadamard, Quantized, ScaleLayout, Scheme, Storage};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::arguments::{choose, dtype_name, parse, text, value_type, wrong_type};
use crate::call::{Access, Array, Call};
use crate::error::{Result, refuse};
use crate::form::{Form, Member, SCALE_LAYOUTS, dtypes_for};
use crate::helpers::{self, Object};
use crate::shape::Shape;

/// Where a tensor's one scale came from, which decides what quantizing into it may do.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// No rows are written under it, since larger values would saturate.
    Computed,
    Given,
    /// The array may be another value's too, so it is kept unless the call gives another scale.
    ByHand,
}

const ORIGINS: [(&str, Origin); 3] =
    [("computed", Origin::Computed), ("given", Origin::Given), ("by hand", Origin::ByHand)];

fn name_in<T: PartialEq>(choices: &[(&'static str, T)], value: T) -> &'static str {
    choices.iter().find(|choice| choice.1 == value).expect("each value has a name").0
}

/// A `Quantized` of Python's.
pub struct Held<'py> {
    pub object: Object<'py>,
    pub form: Form,
    pub origin: Origin,
    shares_scale: bool,
    /// The codes, the scales and the global scale.
    arrays: [Object<'py>; 3],
    group_ends: Option<Object<'py>>,
}

impl<'py> Held<'py> {
    pub fn of(object: Object<'py>, what: &str) -> Result<Self> {
        let py = object.py();
        if !object.is_instance(helpers::QUANTIZED.get(py)?)? {
            return wrong_type(&object, what, "a Quantized");
        }
        macro_rules! field {
            ($name:literal) => {
                object.getattr(intern!(py, $name))?
            };
        }
        let group_ends = Some(field!("group_ends")).filter(|ends| !ends.is_none());
        let scale_layout = text(&field!("scale_layout"), "scale_layout")?;
        let form = Form {
            scheme: parse(&text(&field!("scheme"), "scheme")?)?,
            shape: Shape::of(&field!("shape"))?,
            scale_layout: choose("scale_layout", &scale_layout, &SCALE_LAYOUTS)?,
            rotation: hadamard(Some(field!("rotation")), "rotation")?,
            is_stacked: field!("stacked").is_truthy()?,
            groups: group_ends.as_ref().map(count_groups).transpose()?,
        };
        Ok(Self {
            form,
            origin: choose("origin", &text(&field!("_origin"), "_origin")?, &ORIGINS)?,
            shares_scale: field!("_shares_global_scale").is_truthy()?,
            arrays: [field!("codes"), field!("scales"), field!("global_scale")],
            group_ends,
            object,
        })
    }

    /// The type that it decodes to by default.
    pub fn dtype(&self) -> Result<FloatType> {
        value_type(&text(&self.object.getattr(intern!(self.object.py(), "dtype"))?, "dtype")?)
    }

    pub fn read<'call>(&self, call: &'call Call<'py>) -> Result<Quantized<Memory<'call>>> {
        self.lend(call, Access::Read, |array| call.read(&array))
    }

    /// `is_given` says whether the call gives a scale.
    pub fn write<'call>(
        &self,
        call: &'call Call<'py>,
        is_given: bool,
    ) -> Result<Quantized<MemoryMut<'call>>> {
        call.dtype_of(&self.arrays[0], "out.codes")?;
        let arrays = self.arrays.iter().chain(&self.group_ends).filter(|array| !array.is_none());
        call.prepare_to_write(&Vec::from_iter(arrays.cloned()))?;
        let q = self.lend(call, Access::Write, |array| call.write(&array))?;
        Ok(if self.origin == Origin::ByHand && !is_given { q.sharing_global_scale() } else { q })
    }

    /// Records that all of it has been quantized anew.
    pub fn note_scale(&self, origin: Origin) -> Result<()> {
        if ![origin, Origin::ByHand].contains(&self.origin) && !self.shares_scale {
            fields_of(&self.object)?.set_item("_origin", name_in(&ORIGINS, origin))?;
        }
        Ok(())
    }

    fn lend<'call, B: Storage>(
        &self,
        call: &'call Call<'py>,
        access: Access,
        lend: impl Fn(Array<'call>) -> Result<B>,
    ) -> Result<Quantized<B>> {
        let ((layout, members), scheme) = (self.form.members()?, self.form.scheme);
        if scheme.has_global_scale() == self.arrays[2].is_none() {
            let needs = if scheme.has_global_scale() { "needs a" } else { "has no" };
            return refuse!(ValueError, "{scheme} {needs} global scale");
        }
        let buffer = |index: usize| {
            let (member, object) = (&members[index], &self.arrays[index]);
            let array = call.array(object, member.name, &dtypes_for(member.format), access)?;
            member.check_takes(&array.shape).and_then(|()| lend(array))
        };
        let ends = |ends| lend(call.array(ends, "its group_ends", &["int32"], access)?);
        let buffers = Buffers {
            codes: buffer(0)?,
            scales: buffer(1)?,
            global_scale: scheme.has_global_scale().then(|| buffer(2)).transpose()?,
            group_ends: self.group_ends.as_ref().map(ends).transpose()?,
        };
        let q = Quantized::from_buffers(layout, buffers)?;
        let q = if self.shares_scale { q.sharing_global_scale() } else { q };
        Ok(if self.origin == Origin::Computed { q.with_computed_scale() } else { q })
    }
}

fn fields_of<'py>(q: &Object<'py>) -> PyResult<Bound<'py, PyDict>> {
    Ok(q.getattr(intern!(q.py(), "__dict__"))?.cast_into()?)
}

/// Makes a `Quantized` and its arrays, which are yet to be filled. `rotation` is the form's.
pub fn new_quantized<'call, 'py>(
    call: &'call Call<'py>,
    form: &Form,
    rotation: Option<&Object<'py>>,
    dtype: FloatType,
    origin: Origin,
) -> Result<(Object<'py>, Quantized<MemoryMut<'call>>)> {
    let (py, (layout, [codes, scales, global_scale])) = (call.py(), form.members()?);
    let class = helpers::QUANTIZED.get(py)?;
    let q = helpers::NEW_OBJECT.get(py)?.call1((class,))?;
    let fields = fields_of(&q)?;
    macro_rules! set {
        ($($name:literal: $value:expr),+) => {$(fields.set_item(intern!(py, $name), $value)?;)+};
    }
    let new = |member: &Member| call.new_array(&member.shape, dtypes_for(member.format)[0]);
    let ((codes_array, codes), (scales_array, scales)) = (new(&codes)?, new(&scales)?);
    let ends = form.groups.map(|_| call.new_array(&global_scale.shape, "int32")).transpose()?;
    let global_scale = form.scheme.has_global_scale().then(|| new(&global_scale)).transpose()?;
    let ((global_array, global_scale), (ends_array, group_ends)) =
        (global_scale.unzip(), ends.unzip());
    set! {
        "scheme": form.scheme.name(),
        "shape": form.shape.to_tuple(py)?,
        "codes": codes_array,
        "scales": scales_array,
        "global_scale": global_array,
        "dtype": dtype_name(dtype),
        "_origin": name_in(&ORIGINS, origin)
    }
    // The class has the defaults of the rest.
    if form.scale_layout != ScaleLayout::Linear || form.is_stacked {
        set! { "scale_layout": name_in(&SCALE_LAYOUTS, form.scale_layout), "stacked": form.is_stacked }
    }
    if rotation.is_some() || ends_array.is_some() {
        set! { "rotation": rotation, "group_ends": ends_array }
    }
    Ok((q, Quantized::from_buffers(layout, Buffers { codes, scales, global_scale, group_ends })?))
}

pub fn hadamard(rotation: Option<Object<'_>>, what: &str) -> Result<Option<Hadamard>> {
    let Some(rotation) = rotation.filter(|given| !given.is_none()) else { return Ok(None) };
    if !rotation.is_instance(helpers::HADAMARD.get(rotation.py())?)? {
        return wrong_type(&rotation, what, "a Hadamard");
    }
    let (size, signs) =
        (rotation.getattr("size")?.extract()?, rotation.getattr("signs")?.extract()?);
    Ok(Some(Hadamard::new(size, signs)?))
}

pub fn count_groups(ends: &Object<'_>) -> Result<usize> {
    let (Ok(dtype), Ok(shape)) = (ends.getattr("dtype"), ends.getattr("shape")) else {
        return wrong_type(ends, "group_ends", "an array");
    };
    match (&*crate::arguments::name_of(&dtype)?, Shape::of(&shape)?) {
        ("int32", shape) if shape.len() == 1 => Ok(shape[0]),
        (dtype, shape) => refuse!(
            TypeError,
            "group_ends must be int32 with one axis, not {dtype} of shape {shape}"
        ),
    }
}

/// Fails unless there is such a rotation.
#[pyfunction]
pub fn check_rotation(size: usize, signs: u128) -> Result<()> {
    Ok(Hadamard::new(size, signs).map(drop)?)
}

/// A scheme's full name. If a global scale comes with it, the name must say how that is meant.
#[pyfunction]
pub fn scheme_named(name: &Object<'_>, has_global_scale: bool) -> Result<&'static str> {
    let name = text(name, "scheme")?;
    if has_global_scale {
        check_names_convention(&name)?;
    }
    parse(&name).map(Scheme::name)
}

pub fn check_names_convention(name: &str) -> Result<()> {
    if !Scheme::names_family(name) {
        return Ok(());
    }
    refuse!(
        ValueError,
        "{name:?} does not say whether a global scale multiplies or divides: name {} for torchao's and \
         ModelOpt's, {} for the mxcast command's and llmcompressor's, or {}",
        Scheme::Nvfp4,
        Scheme::Nvfp4CompressedTensors,
        Scheme::Nvfp4TransformerEngine
    )
}

/// The shapes of the codes, the scales and any global scale that go with a `Quantized`'s other fields.
#[pyfunction]
pub fn shapes_of<'py>(q: Object<'py>) -> Result<Vec<Bound<'py, PyTuple>>> {
    let (py, (_, members)) = (q.py(), Held::of(q, "q")?.form.members()?);
    Ok(members.iter().map(|member| member.shape.to_tuple(py)).collect::<PyResult<_>>()?)
}

/// Where some rows' codes, scales and global scale start, in bytes; and whether other rows share their one
/// scale. Fails unless the library can borrow them.
#[pyfunction]
pub fn starts_of_rows(q: Object<'_>, start: usize, end: usize) -> Result<([u64; 3], bool)> {
    // SAFETY: these views are only measured, and no work is queued with them.
    let at_zero = |len| unsafe { DeviceView::<u8>::from_raw_parts(0, len) };
    let layout = Held::of(q, "q")?.form.layout()?;
    let has_global_scale = layout.scheme().has_global_scale();
    let buffers = Buffers {
        codes: at_zero(layout.code_bytes()),
        scales: at_zero(layout.scale_bytes()),
        global_scale: has_global_scale.then(|| at_zero(layout.global_scale_bytes())),
        group_ends: layout.groups().map(|count| at_zero(4 * count)),
    };
    let all = Quantized::from_buffers(layout, buffers)?;
    let rows = all.device_rows(start..end)?;
    let starts = [Some(rows.codes()), Some(rows.scales()), rows.global_scale_buffer()];
    Ok((starts.map(|view| view.map_or(0, DeviceView::address)), rows.shares_global_scale()))
}
