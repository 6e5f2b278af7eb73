//! Control flow and memory in small kernels, and the faults that they must be failed for.

use std::sync::Arc;

use crate::memory::{Allocation, Memory};
use crate::{NEWEST_PTX, Result, code, grid, parse};

pub const START: u64 = 0x1000;

/// Points `%rd1` at this thread's byte.
const OWN_BYTE: &str = "mov.u32 %r2, %tid.x; cvt.u64.u32 %rd1, %r2; add.s64 %rd1, %rd1, %rd0;";

/// Runs thread blocks with 512 bytes of shared memory, with `%r0` the thread's index, and `%rd0` at an
/// allocation of twice the size of `input`, which starts with that. There is a `table` of four bytes, and
/// each thread has a `depot` of eight.
pub fn run_on(body: &str, blocks: [u32; 2], threads: u32, input: &[u8]) -> Result<Memory> {
    let text = format!(
        ".version 7.8\n.target sm_90\n.address_size 64\n.global .align 1 .b8 table[4] = {{5, 6}};
         .visible .entry test(.param .u64 out) {{ .local .align 4 .b8 depot[8];
         .reg .b32 %r<16>; .reg .b64 %rd<2>; .reg .pred %p<2>;
         ld.param.b64 %rd0, [out]; mov.u32 %r0, %tid.x; {body} ret; }}"
    );
    let memory = Memory(vec![Arc::new(Allocation::new(0, START, 2 * input.len()))]);
    memory.write(START, input)?;
    let (shape, kernels) = (
        grid::Shape { blocks, threads, shared_bytes: 512 },
        parse::module(&text, (9, 0), NEWEST_PTX)?,
    );
    grid::launch(&kernels[0], shape, &[START.to_le_bytes().into()], &memory)?;
    Ok(memory)
}

/// One thread block of two warps, with 128 bytes written.
fn run(body: &str) -> Result<Memory> {
    run_on(body, [1, 1], 64, &[7; 128])
}

#[test]
fn sectors_are_counted_for_each_warp() {
    // Each lane stores two bytes of every four, in 128 bytes that both warps share.
    let body = "and.b32 %r1, %r0, 31; mul.wide.u32 %rd1, %r1, 4; add.s64 %rd1, %rd1, %rd0; st.global.u16 [%rd1], %r1;";
    let record = crate::record(|| drop(run(body).unwrap()));
    assert_eq!(record.launches[0].sectors, [[0, 32, 64, 96].map(|at| (START + at, 16)); 2]);
}

#[test]
fn a_grid_has_two_dimensions() {
    let body = "mov.u32 %r1, %ctaid.x; mov.u32 %r2, %ctaid.y; mad.lo.s32 %r3, %r2, %nctaid.x, %r1;
                mad.wide.u32 %rd1, %r3, 1, %rd0; mad.lo.s32 %r1, %r2, 10, %r1;
                mad.lo.s32 %r1, %nctaid.y, 100, %r1; st.global.u8 [%rd1], %r1;";
    let mut bytes = [0; 7];
    run_on(body, [3, 2], 1, &[7; 8]).unwrap().read(START, &mut bytes).unwrap();
    assert_eq!(bytes, [200, 201, 202, 210, 211, 212, 7]);
}

#[test]
fn accesses_that_nothing_orders_are_races() {
    let by = |thread: u32, access: &str| format!("setp.eq.b32 %p0, %r0, {thread}; @%p0 {access};");
    for (space, at) in [("shared", "%r3"), ("global", "%rd0")] {
        let (load, store) =
            (format!("ld.{space}.b32 %r1, [{at}]"), format!("st.{space}.b32 [{at}], %r0"));
        let start = format!("mov.b32 %r3, 0; st.{space}.b32 [{at}], 99; barrier.sync 0;");
        for (first, second) in [(&store, &load), (&load, &store), (&store, &store)] {
            let run = |other: u32, between: &str| {
                run(&format!("{start} {} {between} {}", by(1, first), by(other, second)))
            };
            // In the same warp, and in the next.
            for other in [2, 40] {
                assert!(
                    run(other, "").err().unwrap().message.contains("a race"),
                    "{first}; {second}"
                );
                run(other, "barrier.sync 0;").unwrap();
            }
            run(1, "").unwrap();
        }
        // The last to load is not the only one that a store must follow.
        let body = format!("{start} {} {} {}", by(1, &load), by(2, &load), by(2, &store));
        assert!(run(&body).err().unwrap().message.contains("another thread loads it"));
    }
}

#[test]
fn no_barrier_orders_thread_blocks() {
    let outcome =
        |body: &str| run_on(body, [2, 1], 1, &[0; 4]).map(drop).map_err(|fault| fault.message);
    let atomic = "red.global.max.u32 [%rd0], %ctaid.x;";
    assert_eq!((outcome("st.global.b32 [%rd0], 5;"), outcome(atomic)), (Ok(()), Ok(())));
    for (body, words) in [
        ("barrier.sync 0; st.global.b32 [%rd0], %ctaid.x; barrier.sync 0;", "stores to it"),
        (&format!("{atomic} barrier.sync 0; ld.global.b32 %r1, [%rd0];"), "loads it"),
        ("ld.global.nc.b32 %r1, [%rd0]; st.global.b32 [%rd0], %r1;", "read-only"),
        ("st.global.b32 [%rd0], 5; ld.global.nc.b32 %r1, [%rd0];", "read-only"),
    ] {
        assert!(outcome(body).unwrap_err().contains(words), "{body}");
    }
}

#[test]
fn lanes_meet_again_after_a_branch() {
    let body = "setp.lt.u32 %p0, %r0, 2; @%p0 bra $joined; add.s32 %r0, %r0, 100;
                $joined: shfl.sync.bfly.b32 %r1, %r0, 2, 31, -1;
                mov.u32 %r2, %tid.x; cvt.u64.u32 %rd1, %r2; add.s64 %rd1, %rd1, %rd0; st.global.u8 [%rd1], %r1;";
    let mut first = [0; 4];
    run(body).unwrap().read(START, &mut first).unwrap();
    assert_eq!(first, [102, 103, 0, 1]);
}

#[test]
fn a_shuffle_waits_for_lanes_that_are_further_on() {
    let body = format!(
        "setp.lt.u32 %p0, %r0, 2; @%p0 bra $cold;
         $joined: shfl.sync.idx.b32 %r1, %r0, 1, 31, -1; {OWN_BYTE} st.global.u8 [%rd1], %r1; ret;
         $cold: add.s32 %r0, %r0, 100; bra $joined;"
    );
    let mut bytes = [0; 64];
    run(&body).unwrap().read(START, &mut bytes).unwrap();
    assert_eq!(bytes, [[101; 32], [33; 32]].as_flattened());
}

#[test]
fn a_barrier_makes_a_later_warps_store_visible() {
    let body = |barrier: &str| {
        format!(
            "setp.eq.b32 %p0, %r0, 40; mov.b32 %r2, 0; @%p0 st.shared.b32 [%r2], %r0; {barrier} ld.shared.b32 %r1, [%r2]; st.global.u8 [%rd0], %r1;"
        )
    };
    let mut first = [0];
    run(&body("barrier.sync 0;")).unwrap().read(START, &mut first).unwrap();
    assert_eq!(first, [40]);
    assert!(run(&body("")).err().unwrap().message.contains("unwritten"));
}

#[test]
fn a_table_is_zero_past_its_initializer() {
    let mut bytes = [9; 4];
    let body = "mov.b64 %rd1, table; ld.global.nc.b32 %r1, [%rd1]; st.global.b32 [%rd0], %r1;";
    run(body).unwrap().read(START, &mut bytes).unwrap();
    assert_eq!(bytes, [5, 6, 0, 0]);
}

#[test]
fn each_thread_has_its_own_local_memory() {
    let body = "mov.b64 %rd1, depot; cvta.local.u64 %rd1, %rd1; st.b32 [%rd1+4], %r0;
                cvta.to.local.u64 %rd1, %rd1; barrier.sync 0; ld.local.b32 %r1, [%rd1+4];
                cvt.u64.u32 %rd1, %r0; add.s64 %rd1, %rd1, %rd0; st.global.u8 [%rd1], %r1;";
    let mut bytes = [0; 64];
    run(body).unwrap().read(START, &mut bytes).unwrap();
    assert_eq!(bytes, std::array::from_fn(|thread| thread as u8));
}

#[test]
fn faulty_kernels_fail() {
    let shuffle = "shfl.sync.bfly.b32 %r1, %r0, 1, 31, -1;";
    for (body, expected, words) in [
        ("st.global.b32 [%rd0+256], %r0;", code::ILLEGAL_ADDRESS, "out of bounds"),
        ("ld.global.u8 %r1, [%rd0+-1];", code::ILLEGAL_ADDRESS, "out of bounds"),
        ("ld.global.u8 %r1, [%rd0+128];", code::ILLEGAL_ADDRESS, "unwritten"),
        ("ld.global.v2.b32 {%r1, %r2}, [%rd0+4];", code::MISALIGNED_ADDRESS, "misaligned"),
        (
            &format!("setp.eq.b32 %p0, %r0, 5; @%p0 ret; {shuffle}"),
            code::LAUNCH_FAILED,
            "are named",
        ),
        (
            &format!("setp.eq.b32 %p0, %r0, 5; @%p0 bra $end; {shuffle} $end:"),
            code::LAUNCH_FAILED,
            "are named",
        ),
        (
            "setp.eq.b32 %p0, %r0, 5; @%p0 ret; barrier.sync 0;",
            code::LAUNCH_FAILED,
            "lanes never reach",
        ),
        (
            "setp.lt.u32 %p0, %r0, 32; @%p0 ret; barrier.sync 0;",
            code::LAUNCH_FAILED,
            "warps never reach",
        ),
        ("mov.b32 %r1, 512; st.shared.b32 [%r1], %r0;", code::ILLEGAL_ADDRESS, "out of bounds"),
        ("ld.global.u8 %r1, [table+4];", code::ILLEGAL_ADDRESS, "out of bounds"),
        ("st.local.b32 [depot+8], %r0;", code::ILLEGAL_ADDRESS, "out of bounds"),
        ("ld.local.b32 %r1, [depot];", code::ILLEGAL_ADDRESS, "unwritten"),
        ("st.b32 [depot], %r0;", code::ILLEGAL_ADDRESS, "out of bounds"),
        ("add.f64 %rd1, %rd0, %rd0;", code::INVALID_PTX, "unknown instruction"),
        ("$again: bra $again;", code::LAUNCH_FAILED, "does not end"),
        ("AGAIN: bra AGAIN;", code::LAUNCH_FAILED, "does not end"),
        ("mul.f32 %r1, %r0, %r0;", code::INVALID_PTX, "unknown instruction"),
        ("mul.rn.ftz.f32 %r1, %r0, %r0;", code::INVALID_PTX, "unknown instruction"),
        ("add.s32 %r99, %r0, %r0;", code::INVALID_PTX, "unknown instruction"),
    ] {
        let fault = run(body).err().expect(body);
        assert!(fault.code == expected && fault.message.contains(words), "{body}: {fault:?}");
    }
}

#[test]
fn a_device_refuses_a_newer_target() {
    let header = ".version 7.8\n.target sm_90\n.address_size 64\n";
    assert!(parse::module(header, (9, 0), NEWEST_PTX).is_ok());
    let family = header.replace("sm_90", "sm_100f");
    assert_eq!(
        [(10, 3), (12, 0)].map(|device| parse::module(&family, device, NEWEST_PTX).is_ok()),
        [true, false]
    );
    assert!(
        parse::module(header, (8, 9), NEWEST_PTX)
            .err()
            .unwrap()
            .message
            .contains("cannot run sm_90")
    );
}
