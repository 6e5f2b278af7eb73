//! Plans to find a largest magnitude, and the scales that must be there before a matrix is quantized.

use mxcast_kernels::internal::{
    AmaxArgs, BLOCK_THREADS, BlockShape, Constants, Geometry, Method, OCTET, PatchShape, Plane,
    REDUCTION_BYTES, Scaler, ScalesArgs, Transform, UNIT, ValueKind, Values, kernels,
};

use super::Planner;
use super::launch::{Launch, Patch};
use super::matrix::{SQUARE, any_patch, has_whole_octets, join_rows, row_patch};

/// A fill with zeros of the launch's scales, and then the launch.
#[derive(Clone, Copy, Debug)]
pub struct AmaxPass {
    pub zeroed_bytes: u64,
    pub launch: Launch<AmaxArgs>,
}

impl Planner {
    /// The largest finite magnitude, to the `f32` at `out`.
    pub fn amax(&self, values: Values, out: u64) -> AmaxPass {
        let constants = Constants { transform: Transform::ZeroNonFinite, ..self.constants() };
        AmaxPass { zeroed_bytes: 4, launch: self.amax_launch(constants, values, one_scale(out)) }
    }

    /// Makes the global scale of an output of a matrix that is not empty.
    ///
    /// Several thread blocks need scratch, and borrow the first aligned words of the codes, which are
    /// written later. Those have room: a matrix with under 11 bytes of codes fits one thread block.
    pub(super) fn global_scale(&self, scaler: &Scaler, values: Values, out: &Plane) -> AmaxPass {
        // An FP8 scale must show a NaN or Inf, but NVFP4 does so in that block's own scale.
        let transform =
            if scaler.method == Method::Float { Transform::None } else { Transform::ZeroNonFinite };
        let constants = Constants {
            format: scaler.format,
            method: scaler.method,
            transform,
            ..self.constants()
        };
        let plane =
            Plane { global_scale: out.global_scale, ..one_scale(out.codes.next_multiple_of(4)) };
        let launch = self.amax_launch(constants, values, plane);
        AmaxPass { zeroed_bytes: if launch.blocks == 1 { 0 } else { 8 }, launch }
    }

    /// A pass over the input, and a launch after it, that fill a plane's FP8 scales.
    pub(super) fn float_scales(
        &self,
        scaler: &Scaler,
        values: Values,
        plane: Plane,
    ) -> (AmaxPass, Launch<ScalesArgs>) {
        let (at, count) = (plane.scales, plane.geometry.scale_rows * plane.geometry.scale_cols);
        let in_place = ScalesArgs { from: at, out: at, count, given: 0, from_amax: 1 };
        let launch = self.amax_launch(self.constants(), values, plane);
        (AmaxPass { zeroed_bytes: 4 * count, launch }, self.scales(scaler, in_place))
    }

    pub(super) fn scales(&self, scaler: &Scaler, args: ScalesArgs) -> Launch<ScalesArgs> {
        let plain = Constants::new(self.generation, ValueKind::F32);
        let constants = Constants { format: scaler.format, method: scaler.method, ..plain };
        Launch::covering(kernels::SCALES, constants, args.count, BLOCK_THREADS, args)
    }

    fn amax_launch(&self, given: Constants, mut values: Values, plane: Plane) -> Launch<AmaxArgs> {
        join_rows(&mut values, &mut { plane.geometry });
        // No patch may have two scales.
        let patch = match plane.geometry.row_shift {
            0 => row_patch(values.cols, UNIT, self.block_threads),
            Geometry::ALL => {
                one_patch(values).unwrap_or_else(|| any_patch(&values, UNIT, self.block_threads))
            }
            _ => SQUARE,
        };
        let (block, is_irregular) =
            (BlockShape::of(&plane.geometry), !has_whole_octets(&values, self.values));
        Launch {
            kernel: kernels::AMAX,
            constants: Constants { block, patch: patch.shape, is_irregular, ..given },
            blocks: patch.cover(&mut values, OCTET),
            threads: patch.threads,
            shared_bytes: REDUCTION_BYTES,
            args: AmaxArgs { values, plane },
        }
    }
}

/// The patch that holds all the values, if there is one.
fn one_patch(mut values: Values) -> Option<Patch> {
    let threads = kernels::AMAX.id().bounds().threads;
    [row_patch(values.cols, UNIT, threads), Patch { shape: PatchShape::Stack, threads }]
        .into_iter()
        .find(|patch| patch.cover(&mut values, OCTET) == 1)
}

/// A plane with one scale, at this address.
fn one_scale(scales: u64) -> Plane {
    let one = Geometry { scale_rows: 1, scale_cols: 1, ..Geometry::default() };
    Plane { scales, geometry: BlockShape::WHOLE.in_geometry(one), ..Plane::default() }
}
