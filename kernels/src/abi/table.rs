//! The one declaration of every kernel.

/// Calls a macro with the table of kernels. A row has:
///
/// - the kernel's `KernelId`, its constant in `kernels`, and the start of its templates' names;
/// - its argument's type, and its function under `device::entry`;
/// - the most threads and shared bytes that a launch may have. The threads become the module's `.maxntid`,
///   so the driver's compiler leaves registers for them under any options;
/// - the functions of `specialize` that all its templates apply, and then each template's own, whose
///   names end the template's name. The first template that serves is taken. One for a narrower class
///   of formats exists only where `ptxas` does not make as good code from the wider one.
///
/// Each elementary function then has a kernel with one template and the same bounds.
macro_rules! with_kernels {
    ($callback:ident) => {
        $callback! {
            kernels {
                QuantizeDense QUANTIZE_DENSE quantize_dense: QuantizeArgs => quantize::dense,
                    512, 0, (untransformed unrotated even_parts)
                    [mx e2m1 nearest] [mx fp6 nearest] [mx fp8 nearest] [mx int8 nearest]
                    [torchao nearest] [compressed_tensors nearest] [transformer_engine nearest]
                    [scaled_fp8 nearest]
                    [mx stochastic] [nvfp4 stochastic] [scaled_fp8 stochastic];
                QuantizeTiles QUANTIZE_TILES quantize_tiles: QuantizeArgs => quantize::tiles,
                    512, TILE_BYTES, (nearest untransformed)
                    [mx] [torchao] [compressed_tensors] [transformer_engine] [scaled_fp8];
                // Its random words leave too few registers for a larger thread block.
                QuantizeTilesStochastic QUANTIZE_TILES_STOCHASTIC quantize_tiles_stochastic:
                    QuantizeArgs => quantize::tiles,
                    256, TILE_BYTES, (stochastic untransformed) [mx] [nvfp4] [scaled_fp8];
                QuantizeSquares QUANTIZE_SQUARES quantize_squares: QuantizeArgs => quantize_squares::tiles,
                    512, TILE_BYTES, (untransformed unrotated) [mx] [nvfp4] [scaled_fp8];
                QuantizePatches QUANTIZE_PATCHES quantize_patches: QuantizeArgs => quantize_fp8::patches,
                    1024, REDUCTION_BYTES, (untransformed) [scaled_fp8 nearest] [scaled_fp8 stochastic];
                QuantizeBands QUANTIZE_BANDS quantize_bands: QuantizeArgs => quantize_fp8::bands,
                    512, 0, (untransformed) [scaled_fp8];
                QuantizeLongRows QUANTIZE_LONG_ROWS quantize_long_rows:
                    QuantizeArgs => quantize_fp8::long_rows,
                    512, REDUCTION_BYTES, (untransformed) [scaled_fp8];
                QuantizeBlocks QUANTIZE_BLOCKS quantize_blocks: QuantizeArgs => search::blocks,
                    256, SEARCH_BYTES, (untransformed unrotated)
                    [mx e2m1 searching] [mx fp6 searching] [mx fp8 searching] [mx int8 searching]
                    [torchao searching] [compressed_tensors searching];
                QuantizeGeneralRows QUANTIZE_GENERAL_ROWS quantize_general_rows:
                    QuantizeArgs => quantize_general::rows,
                    256, 0, (untransformed) [mx] [nvfp4] [scaled_fp8];
                QuantizeGeneralColumns QUANTIZE_GENERAL_COLUMNS quantize_general_columns:
                    QuantizeArgs => quantize_general::columns,
                    256, TILE_BYTES, (untransformed) [mx] [nvfp4] [scaled_fp8];
                Fake FAKE fake: FakeArgs => fake::patches,
                    512, SQUARE_BYTES, (untransformed) [mx] [nvfp4] [scaled_fp8];
                FakeRows FAKE_ROWS fake_rows: FakeArgs => fake::patches,
                    1024, SQUARE_BYTES, (untransformed whole_rows) [scaled_fp8];

                DequantizeDense DEQUANTIZE_DENSE dequantize_dense: DequantizeArgs => dequantize::dense,
                    512, 0, (unrotated even_parts)
                    [mx e2m1 single] [mx fp6 single] [mx fp8 single] [mx int8 single]
                    [mx e8m0fnu single] [mx e5m3fnu single] [mx single]
                    [nvfp4 single] [scaled_fp8 single]
                    [mx e2m1 half] [mx fp6 half] [mx fp8 half] [mx int8 half]
                    [mx e8m0fnu half] [mx e5m3fnu half] [mx half]
                    [nvfp4 half] [scaled_fp8 half];
                DequantizePatches DEQUANTIZE_PATCHES dequantize_patches:
                    DequantizeArgs => dequantize::patches,
                    512, 0, (unrotated)
                    [mx int8 single] [mx single] [nvfp4 single] [scaled_fp8 single]
                    [mx int8 half] [mx half] [nvfp4 half] [scaled_fp8 half];
                DequantizeGeneral DEQUANTIZE_GENERAL dequantize_general:
                    DequantizeArgs => dequantize::general, 512, 0, () [];
                DecodeTf32 DECODE_TF32 decode_tf32: DequantizeArgs => cast::decode_tf32, 512, 0, () [];

                EncodeDense ENCODE_DENSE encode_dense: EncodeArgs => cast::dense_elements,
                    512, 0, (untransformed)
                    [e2m1 nearest] [fp6 nearest] [fp8 nearest] [nearest] [e2m1 stochastic] [stochastic];
                EncodeDenseNonElements ENCODE_DENSE_NON_ELEMENTS encode_dense_non_elements:
                    EncodeArgs => cast::dense_non_elements, 512, 0, () [e8m0fnu] [e5m3fnu] [tf32];
                EncodeGeneral ENCODE_GENERAL encode_general: EncodeArgs => cast::general, 512, 0, () [];

                Amax AMAX amax: AmaxArgs => scales::amax, 512, REDUCTION_BYTES, () [];
                AmaxTiles AMAX_TILES amax_tiles: AmaxArgs => scales::amax_of_tiles,
                    256, TILE_BYTES, (even_parts) [];
                Scales SCALES scales: ScalesArgs => scales::make, 256, 0, () [];
                Reorder REORDER reorder: ReorderArgs => scales::reorder, 256, 0, () [];

                RoundX ROUND_X round_x: RoundArgs => round::x, 128, 0, () [];
                MatmulDp4a MATMUL_DP4A matmul_dp4a: MatmulArgs => matmul_dp4a::regular,
                    128, 0, () [mx e2m1] [nvfp4_weights] [mx e2m3] [mx int8] [mx e4m3fn] [scaled_fp8 e4m3fn];
                MatmulGeneral MATMUL_GENERAL matmul_general: MatmulArgs => matmul_dp4a::general,
                    128, 0, () [mx e2m1] [nvfp4_weights] [mx e2m3] [mx int8] [mx e4m3fn] [scaled_fp8 e4m3fn];
                MatmulMma MATMUL_MMA matmul_mma: MatmulArgs => matmul_mma::multiply,
                    256, STAGED_BYTES, () [mx e2m1] [nvfp4_weights] [mx e2m3] [mx int8] [mx e4m3fn] [scaled_fp8 e4m3fn];
                SumRoutes SUM_ROUTES sum_routes: SumRoutesArgs => sum_routes::by_weight, 256, 0, () [];
                TryMma TRY_MMA try_mma: TryMmaArgs => matmul_mma::try_out, 32, STAGED_BYTES, () [];

                Sincos SINCOS math_sincos: MathArgs => math::sincos, 256, 0, () [];
                Hypot HYPOT math_hypot: MathArgs => math::hypot, 256, 0, () [];
                LookUpBytes LOOK_UP_BYTES math_look_up_bytes: LookUpArgs => look_up::bytes,
                    256, TABLE_BYTES, () [];
                LookUpFp6 LOOK_UP_FP6 math_look_up_fp6: LookUpArgs => look_up::fp6,
                    256, TABLE_BYTES, () [];
            }
            functions 256 {
                Abs abs Sqrt sqrt Cbrt cbrt Exp exp Exp2 exp2 Exp10 exp10 Expm1 expm1
                Log log Log2 log2 Log10 log10 Log1p log1p Sin sin Cos cos Tan tan
                Sinpi sinpi Cospi cospi Tanpi tanpi Asin asin Acos acos Atan atan
                Sinh sinh Cosh cosh Tanh tanh Asinh asinh Acosh acosh Atanh atanh Erf erf
            }
        }
    };
}
pub(crate) use with_kernels;
