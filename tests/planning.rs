//! Which launches serve a request. The planner is compiled in here alone, so it can reach no driver.

#[path = "../host/cuda/plan/mod.rs"]
#[allow(missing_docs, reason = "it is private in the library")]
pub mod plan;

use mxcast_kernels::internal::{
    FloatType, Generation, Geometry, Key, Plane, Scaler, Values, kernels,
};
use mxcast_kernels::{Codec, Format, ScaleRule, Scheme, Seed};
use plan::{GlobalScale, Launch, NoKernel, PartPlan, Planner, QuantizeRequest};

const PLANNER: Planner = Planner {
    generation: Generation::Hopper,
    values: FloatType::Bf16,
    block_threads: 256,
    parts: PartPlan::WHOLE,
};
const VALUES: u64 = 1 << 40;
const CODES: u64 = 2 << 40;

fn plane(scheme: Scheme, rows: u64, cols: u64) -> Plane {
    let shift = |side: Option<usize>| side.map_or(Geometry::ALL, usize::ilog2);
    let (row_shift, col_shift) = (shift(scheme.block_shape().0), shift(scheme.block_shape().1));
    let (scale_rows, scale_cols) = (rows.div_ceil(1 << row_shift), cols.div_ceil(1 << col_shift));
    let padded = if scheme.scale_format() == Format::F32 { cols } else { scale_cols << col_shift };
    let code_row_bytes = padded * u64::from(scheme.element_bits()) / 8;
    Plane {
        codes: CODES,
        scales: 3 << 40,
        global_scale: if scheme.has_global_scale() { 4 << 40 } else { 0 },
        geometry: Geometry {
            rows,
            cols,
            code_row_bytes,
            scale_rows,
            scale_cols,
            row_shift,
            col_shift,
            swizzled: 0,
            column_pitch: 0,
        },
    }
}

fn request(scheme: Scheme, rows: u64, cols: u64) -> QuantizeRequest {
    QuantizeRequest {
        values: Values { rows, ..Values::row(VALUES, cols) },
        by_rows: Some(plane(scheme, rows, cols)),
        by_columns: None,
        scaler: Scaler::new(scheme, ScaleRule::Floor, FloatType::Bf16.infinite_from()),
        importance: None,
        seed: None,
        seed_in_memory: [0; 2],
        is_square: false,
        rotations: Default::default(),
        global_scale: GlobalScale::Given(1.0),
    }
}

/// The template, thread blocks and threads of a launch.
fn summary<A>(launch: &Launch<A>) -> (&'static str, u64, u32) {
    (launch.key().unwrap().template().unwrap().name, launch.blocks, launch.threads)
}

fn only_launch(request: QuantizeRequest) -> (&'static str, u64, u32) {
    let plan = PLANNER.quantize(&request).unwrap();
    assert!(plan.scales.amax.is_none() && plan.scales.scales[0].is_none(), "{plan:?}");
    summary(&plan.quantize.unwrap())
}

#[test]
fn a_matrix_gets_the_fastest_kernel_that_its_shape_allows() {
    let dense = request(Scheme::Mxfp4, 512, 1024);
    assert_eq!(only_launch(dense), ("quantize_dense_mx_e2m1_nearest", 64, 256));
    let strided = QuantizeRequest { values: Values { stride: 1032, ..dense.values }, ..dense };
    assert_eq!(only_launch(strided), ("quantize_tiles_mx", 32, 256));
    let both = QuantizeRequest { by_columns: Some(plane(Scheme::Mxfp4, 1024, 512)), ..dense };
    assert_eq!(only_launch(both), ("quantize_tiles_mx", 32, 256));
    let between_words = QuantizeRequest { seed: Some(Seed::new(1).skip(3)), ..dense };
    assert_eq!(only_launch(between_words), ("quantize_tiles_stochastic_mx", 32, 256));
    let scaler = Scaler::new(Scheme::Mxfp4, ScaleRule::Search, f32::INFINITY);
    let searching = QuantizeRequest { scaler, ..dense };
    assert_eq!(only_launch(searching), ("quantize_blocks_mx_e2m1_searching", 16, 256));
    let thin = request(Scheme::Mxfp4, 3, 41);
    assert_eq!(only_launch(thin), ("quantize_general_rows_mx", 1, 32));
    let squares = request(Scheme::Fp8Tile128x128, 129, 256);
    assert_eq!(only_launch(squares), ("quantize_patches_scaled_fp8_nearest", 4, 512));
}

#[test]
fn fp8_by_row_takes_one_launch_unless_its_rows_are_few_and_long() {
    let by_row = |rows, cols| request(Scheme::Fp8Row, rows, cols);
    assert_eq!(only_launch(by_row(512, 63)), ("quantize_bands_scaled_fp8", 4, 256));
    assert_eq!(only_launch(by_row(512, 1025)), ("quantize_patches_scaled_fp8_nearest", 512, 64));
    assert_eq!(only_launch(by_row(128, 32769)), ("quantize_long_rows_scaled_fp8", 128, 512));
    assert!(PLANNER.quantize(&by_row(127, 32769)).unwrap().scales.amax.is_some());
}

#[test]
fn a_computed_global_scale_takes_one_more_launch() {
    let given = request(Scheme::Nvfp4, 512, 1024);
    assert_eq!(only_launch(given), ("quantize_dense_torchao_nearest", 64, 256));
    let pass = |given| {
        let computed = QuantizeRequest { global_scale: GlobalScale::Computed, ..given };
        let plan = PLANNER.quantize(&computed).unwrap().scales;
        assert!(plan.scales.iter().all(Option::is_none));
        plan.amax.map(|pass| (pass.zeroed_bytes, summary(&pass.launch))).unwrap()
    };
    assert_eq!(pass(given), (8, ("amax", 64, 256)));
    assert_eq!(pass(request(Scheme::Nvfp4, 4, 4096)), (0, ("amax", 1, 512)), "it needs no fill");
}

#[test]
fn a_slice_is_cut_into_whole_units_and_the_rest() {
    let [units, rest] = PLANNER.encode(&Codec::new(Format::E2m3), 2101, VALUES, CODES).unwrap();
    assert_eq!((summary(&units), units.args.len), (("encode_dense_fp6_nearest", 1, 256), 2080));
    assert_eq!((summary(&rest), rest.args.len), (("encode_general", 1, 256), 21));
    assert_eq!((rest.args.values - VALUES, rest.args.codes - CODES), (4160, 1560));

    let [units, rest] = PLANNER.decode(&Codec::new(Format::E2m3), 2101, VALUES + 2, CODES).unwrap();
    assert_eq!((units.blocks, summary(&rest)), (0, ("dequantize_general", 2, 256)));
}

#[test]
fn a_request_with_no_kernel_is_an_error_that_names_it() {
    let mut squares = request(Scheme::Mxfp4, 64, 64);
    squares.by_rows.as_mut().unwrap().geometry.row_shift = 5;
    let NoKernel(key) = PLANNER.quantize(&squares).unwrap_err();
    assert_eq!(key.to_string(), "quantize_general_rows-bf16-e2m1-32x32");
    assert!(PLANNER.encode(&Codec::new(Format::F16), 64, VALUES, CODES).is_err());

    let tiles = Key { kernel: kernels::QUANTIZE_TILES_STOCHASTIC.id(), constants: key.constants };
    assert!(tiles.template().is_none());
}

#[test]
fn no_plan_exceeds_its_kernels_bounds_and_a_launch_that_did_would_have_no_module() {
    let sides = [1, 15, 128, 1023, 1032, 16384, 32768, 32776];
    let shapes = sides.into_iter().flat_map(|rows| sides.map(|cols| [rows, cols]));
    for (&scheme, [rows, cols]) in
        Scheme::ALL.iter().flat_map(|s| shapes.clone().map(move |x| (s, x)))
    {
        let plain =
            QuantizeRequest { global_scale: GlobalScale::Computed, ..request(scheme, rows, cols) };
        let by_columns = (scheme.block_shape().1.is_some()).then(|| plane(scheme, cols, rows));
        let is_square = scheme.scale_format() != Format::F32;
        for request in [
            plain,
            QuantizeRequest { by_columns, ..plain },
            QuantizeRequest { by_columns, seed: Some(Seed::new(1)), ..plain },
            QuantizeRequest { is_square, ..plain },
        ] {
            for block_threads in [64, 128, 256, 512] {
                let planner = Planner { block_threads, values: FloatType::F32, ..PLANNER };
                let plan = planner.quantize(&request).unwrap();
                summary(&plan.quantize.unwrap());
                plan.scales.amax.inspect(|pass| _ = summary(&pass.launch));
                summary(&planner.fake(&plain, 5 << 40).unwrap().1);
            }
        }
    }
    let launch = PLANNER.quantize(&request(Scheme::Mxfp4, 512, 1024)).unwrap().quantize.unwrap();
    assert!(Launch { threads: 544, ..launch }.key().is_err());
    assert!(Launch { shared_bytes: 1, ..launch }.key().is_err());
}
