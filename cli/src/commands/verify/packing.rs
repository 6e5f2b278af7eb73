//! Between packed streams and one code for each case.

/// Codes of `bits` bits as a little-endian stream.
pub fn pack(bits: u32, codes: impl IntoIterator<Item = u32>) -> Vec<u8> {
    let (mut stream, mut pending, mut pending_bits) = (Vec::new(), 0_u64, 0);
    for code in codes {
        pending |= u64::from(code) << pending_bits;
        pending_bits += bits;
        while pending_bits >= 8 {
            stream.push(pending as u8);
            (pending, pending_bits) = (pending >> 8, pending_bits - 8);
        }
    }
    stream.extend((pending_bits > 0).then_some(pending as u8));
    stream
}

/// The first codes of a stream of 4-, 6- or 8-bit codes. A long walk spends much of its time here.
pub fn unpack(bits: u32, stream: &[u8], codes: &mut [u8]) {
    let done = match bits {
        4 => in_groups(stream, codes, |[byte]| {
            ((u16::from(byte) << 4 | u16::from(byte)) & 0x0f0f).to_le_bytes()
        }),
        6 => in_groups(stream, codes, |bytes: [u8; 6]| {
            // Each step moves the upper half of every group of codes away from the lower half.
            let all = u64::from_le_bytes(std::array::from_fn(|at| *bytes.get(at).unwrap_or(&0)));
            let fours = (all << 8 & 0x00ff_ffff_0000_0000) | (all & 0x00ff_ffff);
            let pairs = (fours << 4 & 0x0fff_0000_0fff_0000) | (fours & 0x0000_0fff_0000_0fff);
            ((pairs << 2 & 0x3f00_3f00_3f00_3f00) | (pairs & 0x003f_003f_003f_003f)).to_le_bytes()
        }),
        _ => return codes.copy_from_slice(&stream[..codes.len()]),
    };
    for (index, code) in codes.iter_mut().enumerate().skip(done) {
        let bit_at = |place: usize| stream[place / 8] >> (place % 8) & 1;
        *code = (0..bits as usize).map(|bit| bit_at(index * bits as usize + bit) << bit).sum();
    }
}

/// Returns how many codes lay in whole groups.
fn in_groups<const BYTES: usize, const CODES: usize>(
    stream: &[u8],
    codes: &mut [u8],
    spread: impl Fn([u8; BYTES]) -> [u8; CODES],
) -> usize {
    let groups = codes.as_chunks_mut().0;
    groups.iter_mut().zip(stream.as_chunks().0).for_each(|(codes, &bytes)| *codes = spread(bytes));
    groups.len() * CODES
}
