//! The kernel that sums each token's routes by their weights.

use crate::abi::{Constants, SumRoutesArgs};
use crate::device::isa::arithmetic::fma;
use crate::device::isa::{memory, thread};
use crate::device::stage::output::{load_value, store_value, widen};

/// # Safety
/// The launch must keep the contract of [`SumRoutesArgs`].
pub unsafe fn by_weight(constants: &Constants, args: SumRoutesArgs) {
    let (index, outputs, count) =
        (thread::thread_index(), args.outputs.max(1), u64::from(args.routes_in_sum));
    let (row, col, mut sum) = (index / outputs, index % outputs, 0.0);
    if row >= args.rows {
        return;
    }
    // SAFETY: the row's routes exist, and the value of y is this thread's alone.
    unsafe {
        for route in row * count..(row + 1) * count {
            let [value] = memory::load32(args.routed + 4 * (route * outputs + col), true);
            let weight =
                widen(args.weight_kind, load_value(args.weight_kind, args.weights, route, true));
            sum = fma(weight, f32::from_bits(value), sum);
        }
        store_value(constants.values, args.out, index, sum);
    }
}
