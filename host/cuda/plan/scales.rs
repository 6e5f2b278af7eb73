//! Plans to find a largest magnitude, and the scales that must be there before a matrix is quantized.

use mxcast_kernels::internal::{
    AmaxArgs, BLOCK_THREADS, BlockShape, Constants, Cut, FloatType, Geometry, Method, OCTET,
    PatchShape, Plane, QuantizeArgs, REDUCTION_BYTES, Scaler, ScalesArgs, TILE, Transform, UNIT,
    Values, kernels,
};

use super::launch::{Launch, Patch, cover};
use super::matrix::{any_patch, has_whole_octets, row_patch};
use super::{Planner, QuantizeRequest};

/// Where a global scale comes from.
#[derive(Clone, Copy, Debug)]
pub enum GlobalScale {
    /// The matrix's own largest magnitude.
    Computed,
    Given(f32),
    /// A scale or a largest magnitude in memory.
    At {
        address: u64,
        is_amax: bool,
    },
    /// The one that the output holds, which must not be written.
    Stored,
}

/// A fill with zeros of the launch's scales, by rows and by columns, and then the launch.
#[derive(Clone, Copy, Debug)]
pub struct AmaxPass {
    pub zeroed_bytes: u64,
    pub launch: Launch<AmaxArgs>,
}

/// What to queue, in the order of the fields.
#[derive(Clone, Copy, Debug, Default)]
pub struct GlobalScalePlan {
    pub amax: Option<AmaxPass>,
    /// Each makes one output's scales.
    pub scales: [Option<Launch<ScalesArgs>>; 2],
}

impl Planner {
    /// The largest finite magnitude, to the `f32` at `out`.
    pub fn amax(&self, values: Values, out: u64) -> AmaxPass {
        let constants = Constants { transform: Transform::ZeroNonFinite, ..self.constants() };
        AmaxPass {
            zeroed_bytes: 4,
            launch: self.amax_launch(constants, self.amax_args(values, one_scale(out))),
        }
    }

    /// Tells `args` where its global scales are. Those that must be made first are made in the outputs.
    pub(super) fn find_global_scales(
        &self,
        request: &QuantizeRequest,
        constants: &Constants,
        args: &mut QuantizeArgs,
    ) -> GlobalScalePlan {
        let QuantizeRequest { values, scaler, .. } = *request;
        let outs = [args.by_rows.global_scale, args.by_columns.global_scale];
        let first = if outs[0] == 0 { args.by_columns } else { args.by_rows };
        let (is_empty, is_whole) =
            (values.rows == 0 || values.cols == 0, self.parts.cut == Cut::Whole);
        // An empty matrix or group has no thread block to write its own.
        let is_direct = is_whole && !is_empty;
        let given = ScalesArgs {
            from: 0,
            out: 0,
            count: self.parts.global_scales,
            given: 0,
            from_amax: 0,
            from_pitch: 4,
            carry: scaler.carry,
        };
        let mut plan = GlobalScalePlan::default();
        args.global_from = first.global_scale;
        let source = match request.global_scale {
            GlobalScale::Stored => return plan,
            GlobalScale::Given(scale) if is_direct => {
                (args.global_bits, args.global_from) = (scale.to_bits(), 0);
                return plan;
            }
            GlobalScale::At { address, is_amax: false } if is_direct => {
                args.global_from = address;
                return plan;
            }
            GlobalScale::Given(scale) => ScalesArgs { given: scale.to_bits(), ..given },
            GlobalScale::At { address, is_amax } => {
                ScalesArgs { from: address, from_amax: is_amax.into(), from_pitch: 0, ..given }
            }
            GlobalScale::Computed if is_empty => ScalesArgs { from_amax: 1, ..given },
            GlobalScale::Computed => {
                let (constants, mut amax) = self.for_global_scale(constants, args);
                let has_own = constants.column_rotation != 0;
                if is_whole && !has_own {
                    plan.amax = Some(self.with_scale(constants, amax, &first));
                    return plan;
                }
                let outs = if has_own { outs } else { [first.global_scale, 0] };
                (amax.plane.scales, amax.of_columns) = (outs[0], outs[1]);
                let launch = if has_own {
                    self.of_tiles(constants, amax)
                } else {
                    self.amax_launch(constants, amax)
                };
                plan.amax = Some(AmaxPass { zeroed_bytes: 4 * given.count, launch });
                let in_place = |out| {
                    self.scales(&scaler, ScalesArgs { from: out, out, from_amax: 1, ..given })
                };
                plan.scales = outs.map(|out| (out != 0).then(|| in_place(out)));
                args.has_global_of_columns = has_own.into();
                return plan;
            }
        };
        let outs = if is_empty { outs } else { [first.global_scale, 0] };
        plan.scales =
            outs.map(|out| (out != 0).then(|| self.scales(&scaler, ScalesArgs { out, ..source })));
        plan
    }

    fn amax_args(&self, values: Values, plane: Plane) -> AmaxArgs {
        AmaxArgs {
            values,
            plane,
            of_columns: 0,
            carry: 0,
            signs: Default::default(),
            table: self.parts.table,
        }
    }

    /// An amax pass that sees the values as a launch that quantizes them does.
    fn for_global_scale(
        &self,
        quantizing: &Constants,
        args: &QuantizeArgs,
    ) -> (Constants, AmaxArgs) {
        let Constants { format, method, row_rotation, column_rotation, .. } = *quantizing;
        // An FP8 scale must show a NaN or Inf, but NVFP4 does so in that block's own scale.
        let transform =
            if method == Method::Float { Transform::None } else { Transform::ZeroNonFinite };
        (
            Constants {
                format,
                method,
                transform,
                row_rotation,
                column_rotation,
                ..self.constants()
            },
            AmaxArgs {
                carry: args.carry,
                signs: args.signs,
                ..self.amax_args(args.values, one_scale(0))
            },
        )
    }

    /// The pass that also makes an output's one global scale.
    ///
    /// Several thread blocks need scratch, and borrow the first aligned words of the codes, which are
    /// written later. Those have room: a matrix with under 11 bytes of codes fits one thread block.
    fn with_scale(&self, constants: Constants, args: AmaxArgs, out: &Plane) -> AmaxPass {
        let plane =
            Plane { global_scale: out.global_scale, ..one_scale(out.codes.next_multiple_of(4)) };
        let launch = self.amax_launch(constants, AmaxArgs { plane, ..args });
        AmaxPass { zeroed_bytes: if launch.blocks == 1 { 0 } else { 8 }, launch }
    }

    /// A pass over the input, and a launch after it, that fill the scales of FP8 rows.
    pub(super) fn float_scales(
        &self,
        scaler: &Scaler,
        values: Values,
        plane: Plane,
    ) -> GlobalScalePlan {
        let (at, count, carry) = (plane.scales, values.rows, scaler.carry);
        let in_place =
            ScalesArgs { from: at, out: at, count, given: 0, from_amax: 1, from_pitch: 4, carry };
        let launch = self.amax_launch(self.constants(), self.amax_args(values, plane));
        GlobalScalePlan {
            amax: Some(AmaxPass { zeroed_bytes: 4 * count, launch }),
            scales: [Some(self.scales(scaler, in_place)), None],
        }
    }

    fn scales(&self, scaler: &Scaler, args: ScalesArgs) -> Launch<ScalesArgs> {
        let plain = Constants::new(self.generation, FloatType::F32);
        let constants = Constants { format: scaler.format, method: scaler.method, ..plain };
        Launch::covering(kernels::SCALES, constants, args.count, BLOCK_THREADS, args)
    }

    fn amax_launch(&self, given: Constants, mut args: AmaxArgs) -> Launch<AmaxArgs> {
        let (values, geometry) = (&mut args.values, args.plane.geometry);
        self.join_rows(values, &mut { geometry });
        // No patch may have two scales.
        let patch = match geometry.row_shift {
            0 => row_patch(values.cols, UNIT, self.block_threads),
            _ => one_patch(*values).unwrap_or_else(|| any_patch(values, UNIT, self.block_threads)),
        };
        let (block, is_irregular) =
            (BlockShape::of(&geometry), !has_whole_octets(values, self.values));
        Launch {
            kernel: kernels::AMAX,
            constants: Constants { block, patch: patch.shape, is_irregular, ..given },
            blocks: patch.cover(values, OCTET),
            threads: patch.threads,
            shared_bytes: REDUCTION_BYTES,
            args,
        }
    }

    fn of_tiles(&self, given: Constants, mut args: AmaxArgs) -> Launch<AmaxArgs> {
        let is_irregular = !has_whole_octets(&args.values, self.values);
        Launch {
            kernel: kernels::AMAX_TILES,
            constants: Constants { is_irregular, ..given },
            blocks: cover(&mut args.values, TILE, TILE),
            threads: BLOCK_THREADS,
            shared_bytes: self.tile_bytes(),
            args,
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
