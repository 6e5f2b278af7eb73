//! The seeded stream, one word at a time.

/// The word at a position: one sixteen-bit half of a Philox4x32-10 result, above `0x8000`.
pub fn word(seed: u64, position: u64) -> u32 {
    let split = |wide: u64| [wide as u32, (wide >> 32) as u32];
    let (mut key, [low, high]) = (split(seed), split(position / 8));
    let mut counter = [low, high, 0, 0];
    for _ in 0..10 {
        let [low_0, high_0] = split(u64::from(counter[0]) * 0xd251_1f53);
        let [low_2, high_2] = split(u64::from(counter[2]) * 0xcd9e_8d57);
        counter = [high_2 ^ counter[1] ^ key[0], low_2, high_0 ^ counter[3] ^ key[1], low_0];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    let pair = counter[(position % 8 / 2) as usize];
    let half = if position.is_multiple_of(2) { pair & 0xffff } else { pair >> 16 };
    half << 16 | 0x8000
}
