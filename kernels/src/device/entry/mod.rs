//! The kernels, and an entry point for each of their templates.

mod cast;
mod dequantize;
mod fake;
mod look_up;
mod math;
mod matmul_dp4a;
mod matmul_mma;
mod quantize;
mod quantize_fp8;
mod quantize_general;
mod quantize_squares;
mod round;
mod scales;
mod search;
mod sum_routes;

use crate::abi::{for_device, *};
use crate::device::isa::bound;

macro_rules! entry {
    ($name:expr, $args:ident, $body:expr, ($($all:ident)*) [$($own:ident)*]) => {
        const _: () = {
            /// # Safety
            /// The launch must keep the contract of its argument's type.
            #[unsafe(export_name = concat!($name $(, "_", stringify!($own))*))]
            pub unsafe extern "ptx-kernel" fn entry(args: $args) {
                let constants = bound::constants();
                $(let constants = for_device::$all(constants);)*
                $(let constants = for_device::$own(constants);)*
                // SAFETY: the body asks for the same contract.
                unsafe { $body(&constants, args) }
            }
        };
    };
}

macro_rules! entries {
    (
        kernels {$(
            $id:ident $constant:ident $name:ident: $args:ident => $module:ident::$body:ident,
            $threads:literal, $shared:expr, $all:tt $([$($own:ident)*])+;
        )+}
        functions $function_threads:literal { $($function_id:ident $function:ident)+ }
    ) => {
        $($(entry!(stringify!($name), $args, $module::$body, $all [$($own)*]);)+)+
        $(entry!(
            concat!("math_", stringify!($function)),
            MathArgs,
            |_, args| math::unary(args, crate::math::$function),
            () []
        );)+
    };
}
for_device::with_kernels!(entries);
