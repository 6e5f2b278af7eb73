//! `mxcast cast`

use std::fs;
use std::io::Write;
use std::process::Stdio;

use bytemuck::cast_slice;
use mxcast::{Codec, Format, Overflow, Rounding, Seed, bf16, reference};

use crate::devices::use_simulator;
use crate::support::{Folder, wave};

fn cast(folder: &Folder, input: &[u8], flags: &str) -> Vec<u8> {
    fs::write(folder.path("in"), input).unwrap();
    folder.run(&format!("cast in out --force {flags}"));
    folder.bytes("out")
}

#[test]
fn small_streams() {
    let folder = Folder::new();
    let fp6 = [0x81, 0x30, 0x10];
    let cases: [(&[u8], &str, &[u8]); _] = [
        (cast_slice(&[0.5_f32, -6.0, 100.0]), "--from f32 --to fp4", &[0xf1, 0x07]),
        (cast_slice(&[0.125_f64, 0.25, 0.375, 0.5]), "--from f64 --to e2m3", &fp6),
        (&fp6, "--from e2m3 --to f64 --scale-exp 3", cast_slice(&[1.0_f64, 2.0, 3.0, 4.0])),
        (&fp6[..2], "--from e2m3 --to f32 --scale-exp -1", cast_slice(&[0.0625_f32, 0.125])),
        (&fp6, "--from e2m3 --to uint4 --scale-exp -3", &[0x21, 0x43]),
        (&[0x7b, 0xfc], "--from e5m2 --to e4m3 --overflow non-finite", &[0x7f, 0xff]),
        (cast_slice(&[1.0_f64 + 1e-3]), "--from f64 --to tf32", cast_slice(&[0x3f80_2000_u32])),
        (
            cast_slice(&[1.0_f32, 1e6]),
            "--from f32 --to f16 --overflow saturate",
            cast_slice(&[0x3c00_u16, 0x7bff]),
        ),
        (cast_slice(&[0x7c00_u16]), "--from f16 --to f32", cast_slice(&[f32::INFINITY])),
        (cast_slice(&[8.0_f32]), "--from f32 --to f32 --scale-exp 3", cast_slice(&[1.0_f32])),
        (&[], "--from bf16 --to e3m2", &[]),
    ];
    for (input, flags, expected) in cases {
        assert_eq!(cast(&folder, input, flags), expected, "{flags}");
    }
}

#[test]
fn wide_formats_are_rounded_once_beside_every_kind_of_tie() {
    // Each power of two from below f32's range to above it, with a few short fractions, and their neighbours.
    let fractions =
        [0, 1, 2, 3, 4, 8, 9, 11, 12, 24].map(|place| (1_u64 << 52 >> place) % (1 << 52));
    let ties =
        (860..1160_u64).flat_map(|exponent| fractions.map(|fraction| exponent << 52 | fraction));
    let specials = [1, 0x7ff << 52, 0x47ef_ffff_f000_0000, 0x40ef_fe00_0000_0000];
    let near = ties.chain(specials).flat_map(|bits| [bits - 1, bits, bits + 1]);
    let (folder, doubles) =
        (Folder::new(), Vec::from_iter(near.flat_map(|bits| [bits, bits | 1 << 63])));
    let words = |bytes: &[u8], format: Format| {
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        Vec::from_iter(bytes.chunks(format.storage_bits() as usize / 8).map(word))
    };
    let check = |from: Format, input: &[u8], codec: Codec, flags: &str| {
        let to = codec.format();
        let output = cast(&folder, input, &format!("--from {from} --to {to} {flags}"));
        let encode = |bits| codec.encode_from(from, bits) << (to.storage_bits() - to.bits());
        assert!(
            words(&output, to).into_iter().eq(words(input, from).into_iter().map(encode)),
            "{from} to {to}"
        );
        output
    };
    let (wide, input) = ([Format::F32, Format::F16, Format::Bf16], cast_slice(&doubles));
    for to in [Format::E4m3fn, Format::E5m2, Format::Tf32, Format::E8m0fnu] {
        check(Format::F64, input, Codec::new(to), "");
        check(
            Format::F64,
            input,
            Codec::new(to).overflow(Overflow::NonFinite),
            "--overflow non-finite",
        );
    }
    let toward_zero = Codec::new(Format::E8m0fnu).rounding(Rounding::TowardZero).unwrap();
    check(Format::F64, input, toward_zero, "--rounding zero");
    for from in wide {
        let input = check(Format::F64, input, Codec::new(from), "");
        wide.iter().for_each(|&to| drop(check(from, &input, Codec::new(to), "")));
    }
}

#[test]
fn a_pipe_longer_than_a_chunk_keeps_its_place_in_the_random_stream() {
    let (folder, values) =
        (Folder::new(), wave((2 << 20) + 5).into_iter().map(bf16::from_f32).collect::<Vec<_>>());
    let codec = Codec::new(Format::E3m2).rounding(Rounding::Stochastic(Seed::new(5))).unwrap();
    let mut command = folder.command("cast - - --from bf16 --to e3m2 --rounding sr --seed 5");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut pipe, bytes) = (child.stdin.take().unwrap(), cast_slice::<_, u8>(&values));
    let output = std::thread::scope(|scope| {
        // Writes of an odd size end inside elements.
        scope.spawn(move || bytes.chunks(4099).for_each(|chunk| pipe.write_all(chunk).unwrap()));
        child.wait_with_output().unwrap()
    });
    assert!(
        output.status.success() && output.stdout == reference::encode(&codec, &values).unwrap()
    );
    let decoded = reference::decode::<f32>(&codec, &output.stdout, values.len()).unwrap();
    assert!(cast(&folder, &output.stdout, "--from e3m2 --to f32") == cast_slice::<_, u8>(&decoded));
}

#[test]
fn the_gpu_gives_the_same_stream() {
    let mut folder = Folder::new();
    use_simulator(&mut folder);
    let (input, flags) =
        ((0..=255).collect::<Vec<u8>>(), "--from e5m2 --to int4 --rounding sr --seed 0");
    assert_eq!(
        cast(&folder, &input, &format!("{flags} --device cuda")),
        cast(&folder, &input, flags)
    );
}

#[test]
fn refusals() {
    let folder = Folder::new();
    fs::write(folder.path("in"), [0; 7]).unwrap();
    for from in ["f32", "f16", "bf16", "tf32", "f64"] {
        folder.refuses(
            1,
            &format!("cast in out --from {from} --to fp8"),
            "the input ends inside an element",
        );
    }
    let redirected = folder
        .command("cast - in --from fp4 --to fp8 --force")
        .stdin(fs::File::open(folder.path("in")).unwrap())
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&redirected.stderr).contains("is the input")
            && folder.bytes("in") == [0; 7]
    );
    folder.refuses(1, "cast absent out --from f32 --to fp8", "cannot read absent");
    folder.refuses(1, "cast . out --from f32 --to fp8", "cannot read .");
    folder.refuses(1, "cast in in --from fp4 --to fp8 --force", "is the input");
    folder.refuses(
        2,
        "cast in out --from fp8 --to f16 --overflow saturate",
        "decoding always rounds to nearest",
    );
    folder.refuses(2, "cast in out --from f32 --to f16 --device cuda", "runs only on the CPU");
}

#[test]
fn stochastic_rounding_with_no_seed_draws_one() {
    let (folder, halves) = (Folder::new(), [0.5_f32; 256]);
    let round = || cast(&folder, cast_slice(&halves), "--from f32 --to int4 --rounding sr");
    assert_ne!(round(), round());
}
