//! Deletion vectors, which Iceberg and Delta encode alike.

use roaring::RoaringTreemap;

use crate::domain::{Error, Location, Result};
use crate::storage::TableFileReader;

const MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];
/// The length prefix and the checksum that enclose a stored bitmap.
pub const FRAME_BYTES: u64 = 8;

/// Decodes a magic number and a portable 64-bit Roaring bitmap.
pub fn decode_bitmap(content: &[u8]) -> Option<RoaringTreemap> {
    RoaringTreemap::deserialize_from(content.strip_prefix(&MAGIC)?).ok()
}

/// `length` includes the frame.
pub async fn read_deletion_vector(
    files: &TableFileReader,
    file: &Location,
    offset: u64,
    length: u64,
) -> Result<RoaringTreemap> {
    let frame = files.read_range(file, offset..offset.saturating_add(length)).await?;
    let decode = || {
        let (content, checksum) = frame.get(4..)?.split_last_chunk()?;
        let mut crc = flate2::Crc::new();
        crc.update(content);
        decode_bitmap(content).filter(|_| crc.sum() == u32::from_be_bytes(*checksum))
    };
    decode().ok_or_else(|| Error::failed(format!("the deletion vector at offset {offset} of {file} is damaged")))
}
