//! The E4M3 casts of the `float8` and `microfloat` crates. Neither converts slices, so each gets the
//! loop that its users write.

use anyhow::{Result, bail, ensure};
use float8::F8E4M3;
use microfloat::f8e4m3fn;
use mxcast::{Codec, FloatType, Format};

use crate::request::{Buffers, Job, Operation};
use crate::{Call, Contender};

trait Cast {
    const NAME: &str;
    fn encode(value: f32) -> u8;
    fn decode(code: u8) -> f32;
}

pub struct Float8;

impl Cast for Float8 {
    const NAME: &str = "float8";

    fn encode(value: f32) -> u8 {
        F8E4M3::from_f32(value).to_bits()
    }

    fn decode(code: u8) -> f32 {
        F8E4M3::from_bits(code).to_f32()
    }
}

pub struct Microfloat;

impl Cast for Microfloat {
    const NAME: &str = "microfloat";

    fn encode(value: f32) -> u8 {
        f8e4m3fn::from_f32(value).to_bits()
    }

    fn decode(code: u8) -> f32 {
        f8e4m3fn::from_bits(code).to_f32()
    }
}

fn convert<A: Copy, B>(from: &[A], to: &mut [B], cast: impl Fn(A) -> B) -> mxcast::Result<()> {
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = cast(from));
    Ok(())
}

impl<C: Cast> Contender for C {
    fn description(&self) -> String {
        C::NAME.to_owned()
    }

    unsafe fn prepare(&self, job: Job) -> Result<Call> {
        let Buffers { values, codes, .. } = job.buffers;
        ensure!(job.dtype == FloatType::F32, "{} takes only f32", C::NAME);
        ensure!(values.bytes == 4 * codes.bytes, "expected one byte of codes for each value");
        let is_e4m3 = |codec: Codec| codec.format() == Format::E4m3fn;
        Ok(match job.operation {
            Operation::Encode(codec) if is_e4m3(codec) => {
                // SAFETY: by the caller's promise, and no borrow outlasts one run.
                Box::new(move || unsafe {
                    convert(values.on_host(), codes.on_host_mut(), C::encode)
                })
            }
            Operation::Decode(codec) if is_e4m3(codec) => {
                // SAFETY: as above.
                Box::new(move || unsafe {
                    convert(codes.on_host(), values.on_host_mut(), C::decode)
                })
            }
            _ => bail!("{} is timed only on E4M3 casts", C::NAME),
        })
    }
}
