//! Sizes on the command line.

pub const DEFAULT_MESSAGE_SIZE: usize = 16 << 20;
/// The heading of the flags that set them.
pub const LIMITS: &str = "Limits";

fn bytes(text: &str) -> Option<u64> {
    let units = [("KiB", 10), ("MiB", 20), ("GiB", 30), ("TiB", 40)];
    let (number, shift) = (units.into_iter())
        .find_map(|(name, shift)| Some((text.strip_suffix(name)?, shift)))
        .unwrap_or((text, 0));
    let number = number.trim().parse::<u64>().ok()?;
    number.checked_mul(1 << shift).filter(|size| *size > 0)
}

pub fn parse_size(text: &str) -> Result<usize, &'static str> {
    let size = bytes(text).filter(|size| *size <= 1 << 30);
    (size.map(|size| size as usize))
        .ok_or("write a size from 1 byte to 1GiB, such as 4096, 512KiB or 64MiB")
}

/// A bare `512` is more likely a forgotten unit than a wish for no room at all.
pub fn parse_large_size(text: &str) -> Result<u64, &'static str> {
    let size = bytes(text).filter(|size| *size >= 1 << 20);
    size.ok_or("write a size of 1MiB or more, such as 512MiB or 20GiB")
}
