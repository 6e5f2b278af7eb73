//! Which kernel serves a request, and with how many threads.

use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::{self, Encoding, Spec};

use crate::{Format, Seed};

/// The dense kernels of one operation.
#[derive(Clone, Copy)]
pub enum Family {
    Quantize,
    QuantizeStochastic,
    Dequantize,
    Encode,
    EncodeStochastic,
}

/// A family of modules, and the entry points that would do, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    pub family: &'static str,
    pub entries: [&'static str; 2],
}

#[derive(Clone, Copy)]
pub struct Launch {
    pub kernel: Kernel,
    pub threads: u64,
}

impl Launch {
    /// The format must be an element.
    pub fn dense(family: Family, format: Spec, blocks: u64) -> Self {
        let family = match family {
            Family::Quantize => "quantize",
            Family::QuantizeStochastic => "quantize_stochastic",
            Family::Dequantize => "dequantize",
            Family::Encode => "encode",
            Family::EncodeStochastic => "encode_stochastic",
        };
        let class = match (format.bits, format.encoding) {
            (4, Encoding::Integer) => "int4",
            (4, _) => "fp4",
            (6, _) => "fp6",
            (_, Encoding::Integer) => "int8",
            (_, Encoding::NanForNegativeZero) => "fnuz",
            _ => "fp8",
        };
        let own = Format::ALL
            .iter()
            .find(|known| known.spec() == format)
            .map_or(class, |known| known.name());
        Self { kernel: Kernel { family, entries: [own, class] }, threads: blocks }
    }

    pub fn general(entry: &'static str, blocks: u64) -> Self {
        let threads = blocks * (MX_BLOCK as u64 / internal::GENERAL_ELEMENTS);
        Self { kernel: Kernel { family: "general", entries: [entry; 2] }, threads }
    }
}

/// Whether a dense kernel can take these addresses, and this stream.
pub fn is_aligned(values: u64, codes: u64, seed: Option<Seed>) -> bool {
    values.is_multiple_of(internal::DENSE_VALUES_ALIGN)
        && codes.is_multiple_of(internal::DENSE_CODES_ALIGN)
        && seed.is_none_or(|seed| seed.offset().is_multiple_of(internal::DENSE_OFFSET_ALIGN))
}
