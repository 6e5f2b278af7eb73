//! What names a kernel: its row of the table, and its constants.

use core::fmt;
use core::marker::PhantomData;

use super::arguments::*;
use super::constants::{BlockShape, Constants, Generation, PatchShape, Transform};
use super::matmul::{MMA_X_ROWS, MatmulArgs, RoundArgs, STAGED_BYTES, SumRoutesArgs, TryMmaArgs};
use super::parts::Cut;
use super::sizes::{REDUCTION_BYTES, SEARCH_BYTES, SQUARE_BYTES, TABLE_BYTES, TILE_BYTES};
use super::specialize;
use super::table::with_kernels;
use crate::FloatType;
use crate::Format;
use crate::geometry::Geometry;
use crate::product::is_e4m3;
use crate::scaler::Method;
use crate::spec::Spec;

/// A kernel whose argument is an `A`. Only the table makes these.
///
/// ```
/// use mxcast_kernels::internal::{Kernel, QuantizeArgs, kernels};
///
/// let _: Kernel<QuantizeArgs> = kernels::QUANTIZE_DENSE;
/// ```
/// ```compile_fail,E0308
/// use mxcast_kernels::internal::{Kernel, QuantizeArgs, kernels};
///
/// let _: Kernel<QuantizeArgs> = kernels::DEQUANTIZE_DENSE;
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Kernel<A>(KernelId, PhantomData<fn(A)>);

impl<A> Kernel<A> {
    /// This kernel's identity, whatever its argument.
    #[inline]
    pub const fn id(&self) -> KernelId {
        self.0
    }
}

/// The most that a launch of a kernel may ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// The threads in a thread block.
    pub threads: u32,
    /// The bytes of shared memory.
    pub shared_bytes: u32,
}

/// A file of PTX, with placeholders for the constants that it leaves open.
#[derive(Clone, Copy, Debug)]
pub struct Template {
    /// The name of its one entry point, and of its file.
    pub name: &'static str,
    specialize: fn(Constants) -> Constants,
}

macro_rules! template {
    ($kernel:ident ($($all:ident)*) [$($own:ident)*]) => {
        Template {
            name: concat!(stringify!($kernel) $(, "_", stringify!($own))*),
            specialize: |constants| {
                $(let constants = specialize::$all(constants);)*
                $(let constants = specialize::$own(constants);)*
                constants
            },
        }
    };
}

macro_rules! declare {
    (
        kernels {$(
            $id:ident $constant:ident $name:ident: $args:ident => $module:ident::$body:ident,
            $threads:literal, $shared:expr, $all:tt $([$($own:ident)*])+;
        )+}
        functions $function_threads:literal { $($function_id:ident $function:ident)+ }
    ) => {
        /// A row of the table of kernels.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum KernelId {
            $(#[doc = concat!("`", stringify!($name), "`.")] $id,)+
            $(#[doc = concat!("`math_", stringify!($function), "`.")] $function_id,)+
        }

        impl KernelId {
            /// Every kernel.
            pub const ALL: &'static [Self] = &[$(Self::$id,)+ $(Self::$function_id,)+];

            /// The start of its templates' names.
            #[inline]
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$id => stringify!($name),)+
                    $(Self::$function_id => concat!("math_", stringify!($function)),)+
                }
            }

            /// The most that a launch may ask for.
            #[inline]
            pub const fn bounds(self) -> Bounds {
                match self {
                    $(Self::$id => Bounds { threads: $threads, shared_bytes: $shared },)+
                    _ => Bounds { threads: $function_threads, shared_bytes: 0 },
                }
            }

            /// Its templates, in the order in which they are tried.
            #[inline]
            pub const fn templates(self) -> &'static [Template] {
                match self {
                    $(Self::$id => &[$(template!($name $all [$($own)*])),+],)+
                    $(Self::$function_id => &[Template {
                        name: concat!("math_", stringify!($function)),
                        specialize: core::convert::identity,
                    }],)+
                }
            }
        }

        /// Each kernel, with the type of its argument.
        pub mod kernels {
            use super::*;

            $(
                #[doc = concat!("`", stringify!($name), "`.")]
                pub const $constant: Kernel<$args> = Kernel(KernelId::$id, PhantomData);
            )+

            /// The kernel of an elementary function.
            #[cfg(feature = "math")]
            #[inline]
            pub const fn computing(function: crate::math::Function) -> Kernel<MathArgs> {
                match function {
                    $(crate::math::Function::$function_id => Kernel(KernelId::$function_id, PhantomData),)+
                }
            }
        }
    };
}
with_kernels!(declare);

/// All that decides a module's instructions. It prints as a name that a file can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    /// The row of the table.
    pub kernel: KernelId,
    /// What is bound.
    pub constants: Constants,
}

impl Key {
    /// The first of the kernel's templates that serves these constants, if any does.
    #[inline]
    pub fn template(&self) -> Option<Template> {
        let serves = |template: &&Template| (template.specialize)(self.constants) == self.constants;
        self.kernel.templates().iter().find(serves).copied()
    }

    /// The module's `.minnctapersm`: how many of the kernel's largest thread blocks must fit in a
    /// multiprocessor's registers. With `None`, the driver's compiler chooses.
    #[inline]
    pub fn resident_thread_blocks(&self) -> Option<u32> {
        let Constants { generation, values, format, method, batch, is_stochastic, .. } =
            self.constants;
        match self.kernel {
            KernelId::MatmulMma => {
                // Two thread blocks share a multiprocessor only where 128 registers a thread spill nothing.
                let is_lean = generation >= Generation::Hopper
                    && !method.is_nvfp4()
                    && format.bits != 6
                    && !is_e4m3(format);
                let fits_twice = batch <= MMA_X_ROWS * if is_lean { 2 } else { 1 };
                return Some(if fits_twice { 2 } else { 1 });
            }
            // Left to choose, `ptxas` spills in this loop to fit one more thread block.
            KernelId::MatmulDp4a if batch == 1 && format.bits == 4 => return Some(8),
            KernelId::MatmulDp4a if is_e4m3(format) => return Some(4),
            // Left to choose, it takes 165 registers, and so leaves room for only one.
            KernelId::QuantizeBlocks
                if !method.is_nvfp4() && self.constants.scaler(0).is_weighted() =>
            {
                return Some(2);
            }
            _ => {}
        }
        // These just fit the 64 registers that two thread blocks of 512 leave a thread, which keeps more
        // warps in flight.
        let fits_twice = match (self.kernel, generation >= Generation::Hopper, values) {
            (KernelId::QuantizeTiles, ..) if !self.constants.is_one_plain_matrix() => false,
            _ if self.constants.is_irregular => false,
            (KernelId::QuantizeTiles, true, FloatType::F32) => method == Method::PowerOfTwo,
            (KernelId::QuantizeTiles, true, _) => true,
            (KernelId::QuantizeTiles, false, _) => values != FloatType::F32 && method.is_nvfp4(),
            (KernelId::EncodeDenseNonElements, _, FloatType::F32) if is_stochastic => false,
            (KernelId::EncodeDenseNonElements, ..) => format.bits > 8,
            _ => false,
        };
        fits_twice.then_some(2)
    }
}

/// The kernel and the type, and then each other constant that concerns it, but for the generation.
impl fmt::Display for Key {
    #[inline]
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Constants {
            generation,
            values,
            format,
            method,
            block,
            candidates,
            is_stochastic,
            patch,
            transform,
            batch,
            is_irregular,
            cut,
            row_rotation,
            column_rotation,
            is_square,
            has_seed_in_memory,
        } = self.constants;
        write!(f, "{}-{}", self.kernel.name(), values.name())?;
        if format != Constants::new(generation, values).format {
            match Format::ALL.iter().find(|known| known.spec() == format) {
                Some(known) => write!(f, "-{known}")?,
                None if format == Spec::MXINT8 => f.write_str("-int8")?,
                None => write!(f, "-e{}m{}", format.exponent_bits(), format.mantissa_bits)?,
            }
        }
        f.write_str(match method {
            Method::PowerOfTwo => "",
            Method::Multiplier => "-nvfp4_torchao",
            Method::Divisor => "-nvfp4_compressed_tensors",
            Method::Reciprocal => "-nvfp4_transformer_engine",
            Method::Float => "-scaled",
        })?;
        match (block.row_shift, block.col_shift) {
            _ if block == BlockShape::WHOLE => {}
            (0, Geometry::ALL) => f.write_str("-row")?,
            (rows, cols) => write!(f, "-{}x{}", 1_u64 << rows, 1_u64 << cols)?,
        }
        if batch > 0 {
            write!(f, "-batch{batch}")?;
        }
        for (shift, way) in [(row_rotation, "rows"), (column_rotation, "columns")] {
            if shift > 0 {
                write!(f, "-{way}_rotated{}", 1 << shift)?;
            }
        }
        let options = [
            (is_square, "-square"),
            (cut == Cut::Stack, "-matrices"),
            (cut == Cut::Groups, "-groups"),
            (cut == Cut::PickedRows, "-picked"),
            (has_seed_in_memory, "-seed_in_memory"),
            (candidates > 0, "-search"),
            (self.constants.scaler(0).is_weighted(), "-weighted"),
            (is_stochastic, "-stochastic"),
            (patch == PatchShape::Stack, "-stack"),
            (transform == Transform::ZeroNonFinite, "-finite"),
            (is_irregular, "-irregular"),
        ];
        options.into_iter().filter(|(is_on, _)| *is_on).try_for_each(|(_, name)| f.write_str(name))
    }
}
