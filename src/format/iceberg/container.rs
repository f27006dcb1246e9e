//! Avro object container files: the header and block compression. The Avro libraries decode the records.
//!
//! Those libraries create a decompressor per block and do not limit the decompressed size. PyIceberg writes one block
//! per record, so decompressing here is both safer and much faster.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Codec, DeflateSettings, Reader, Schema, Writer};
use integer_encoding::VarInt;
use libdeflater::{DecompressionError, Decompressor};
use serde_json::Value;

use crate::domain::{Error, Result};

const MAGIC: &[u8] = b"Obj\x01";
const CODEC: &str = "avro.codec";
const SCHEMA: &str = "avro.schema";
const MAX_BLOCK_BYTES: usize = 256 << 20;
const MAX_DECOMPRESSED_BYTES: usize = 2 << 30;
/// Small blocks are merged up to this size.
const MERGED_BLOCK_BYTES: usize = 64 << 10;

type SyncMarker = [u8; 16];

/// A container file's metadata, writer schema and sync marker.
#[derive(Clone)]
pub struct Header {
    metadata: HashMap<String, Avro>,
    pub schema: Value,
    marker: SyncMarker,
}

/// A container file with a valid header that ends in its sync marker. Blocks are decompressed lazily.
pub struct Container<'a> {
    pub header: Header,
    blocks: &'a [u8],
}

impl<'a> Container<'a> {
    pub fn open(file: &'a [u8]) -> Result<Self> {
        let build_header_error = || Error::failed("it has no Avro header");
        let mut rest = file.strip_prefix(MAGIC).ok_or_else(build_header_error)?;
        // `arrow_avro` validates the header's lengths, so it must run before `apache_avro`, which does not.
        let schema = arrow_avro::reader::read_header_info(file).and_then(|info| info.writer_schema());
        let schema = serde_json::from_str(&schema.map_err(Error::failed)?.json_string)?;
        let header_schema = Schema::map(Schema::Bytes).build();
        let metadata =
            GenericDatumReader::builder(&header_schema).build().and_then(|reader| reader.read_value(&mut rest));
        let Ok(Avro::Map(metadata)) = metadata else {
            return Err(build_header_error());
        };
        let (marker, blocks) = rest.split_first_chunk().ok_or_else(build_header_error)?;
        if !file.ends_with(marker) {
            return Err(Error::failed("it is cut short"));
        }
        Ok(Self { header: Header { metadata, schema, marker: *marker }, blocks })
    }

    /// Streams the file decompressed, with `schema` in its header. `schema` must have the writer schema's encoding.
    pub fn decompress(&self, schema: &Value) -> Result<impl BufRead + use<'a>> {
        let codec = if let Some(Avro::Bytes(name)) = self.header.metadata.get(CODEC) { &name[..] } else { b"null" };
        let (block_codec, output_codec) = match codec {
            b"deflate" => (BlockCodec::Deflate(Decompressor::new()), &b"null"[..]),
            b"zstandard" | b"zstd" => {
                (BlockCodec::Stream(|block| Ok(Box::new(zstd::Decoder::new(block)?))), &b"null"[..])
            }
            b"bzip2" => (BlockCodec::Stream(|block| Ok(Box::new(bzip2::read::BzDecoder::new(block)))), &b"null"[..]),
            b"xz" => (BlockCodec::Stream(|block| Ok(Box::new(liblzma::read::XzDecoder::new(block)))), &b"null"[..]),
            // Snappy's expansion ratio is small, so it needs no limit.
            other => (BlockCodec::Passthrough, other),
        };
        let output = io::Cursor::new(self.header.encode(schema, output_codec)?);
        Ok(DecompressingReader {
            blocks: self.blocks,
            marker: self.header.marker,
            block_codec,
            scratch: Vec::new(),
            total_bytes: 0,
            output,
        })
    }

    pub fn read_records(&self) -> Result<impl Iterator<Item = Result<Avro>> + use<'a>> {
        let reader = Reader::new(self.decompress(&normalize_schema(&self.header.schema))?).map_err(Error::failed)?;
        Ok(reader.map(|record| record.map_err(Error::failed)))
    }

    /// Applies `transform` to one record at a time, and returns the new file.
    pub fn rewrite(&self, mut transform: impl FnMut(Avro) -> Result<Avro>) -> Result<Vec<u8>> {
        self.header.write(self.read_records()?.map(|record| transform(record?)))
    }
}

impl Header {
    pub fn write(&self, records: impl IntoIterator<Item = Result<Avro>>) -> Result<Vec<u8>> {
        let schema = Schema::parse(normalize_schema(&self.schema)).map_err(Error::failed)?;
        let start = self.encode(&self.schema, b"deflate")?;
        let codec = Codec::Deflate(DeflateSettings::default());
        let mut writer = Writer::append_to_with_codec(&schema, start, codec, self.marker).map_err(Error::failed)?;
        for record in records {
            writer.append_value(record?).map_err(Error::failed)?;
        }
        writer.into_inner().map_err(Error::failed)
    }

    fn encode(&self, schema: &Value, codec: &[u8]) -> Result<Vec<u8>> {
        let mut metadata = self.metadata.clone();
        metadata.insert(SCHEMA.into(), Avro::Bytes(schema.to_string().into()));
        metadata.insert(CODEC.into(), Avro::Bytes(codec.into()));
        let header_schema = Schema::map(Schema::Bytes).build();
        let encoded = GenericDatumWriter::builder(&header_schema)
            .build()
            .and_then(|writer| writer.write_value_to_vec(Avro::Map(metadata)));
        Ok([MAGIC, &encoded.map_err(Error::failed)?, &self.marker].concat())
    }
}

/// An equivalent schema without what `apache_avro` would convert or reject: logical types, and names such as `order
/// date`.
fn normalize_schema(schema: &Value) -> Value {
    match schema {
        Value::Array(items) => items.iter().map(normalize_schema).collect(),
        Value::Object(fields) => {
            let normalized = fields.iter().filter(|(key, _)| *key != "logicalType").map(|(key, value)| {
                match value.as_str().filter(|_| key == "name") {
                    Some(name) if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '.') => {
                        (key.clone(), format!("_{}", hex::encode(name)).into())
                    }
                    _ => (key.clone(), normalize_schema(value)),
                }
            });
            Value::Object(normalized.collect())
        }
        other => other.clone(),
    }
}

enum BlockCodec {
    Deflate(Decompressor),
    Stream(fn(&[u8]) -> io::Result<Box<dyn Read + '_>>),
    Passthrough,
}

struct DecompressingReader<'a> {
    blocks: &'a [u8],
    marker: SyncMarker,
    block_codec: BlockCodec,
    /// Reused, so that it is zeroed once.
    scratch: Vec<u8>,
    total_bytes: usize,
    output: io::Cursor<Vec<u8>>,
}

impl<'a> DecompressingReader<'a> {
    /// Returns the next block's record count and compressed bytes.
    fn next_block(&mut self) -> Option<(usize, &'a [u8])> {
        let mut read_varint = || {
            let (value, length) = i64::decode_var(self.blocks)?;
            self.blocks = &self.blocks[length..];
            usize::try_from(value).ok()
        };
        let count = read_varint()?;
        let length = read_varint()?;
        let (compressed, rest) = self.blocks.split_at_checked(length)?;
        self.blocks = rest.strip_prefix(&self.marker)?;
        Some((count, compressed))
    }

    /// Decompresses into `scratch[start..]`, and returns the end offset.
    fn decompress_block(&mut self, compressed: &[u8], start: usize) -> io::Result<usize> {
        let build_size_error = || io::Error::other("a block of it unpacks to over 256 MiB");
        match &mut self.block_codec {
            BlockCodec::Deflate(decompressor) => loop {
                match decompressor.deflate_decompress(compressed, &mut self.scratch[start..]) {
                    Ok(length) => return Ok(start + length),
                    Err(DecompressionError::BadData) => return Err(io::Error::other("a block of it is damaged")),
                    Err(_) if self.scratch.len() >= MAX_BLOCK_BYTES => return Err(build_size_error()),
                    Err(_) => {
                        self.scratch.resize((self.scratch.len() * 4).clamp(4 * MERGED_BLOCK_BYTES, MAX_BLOCK_BYTES), 0)
                    }
                }
            },
            BlockCodec::Stream(open_decoder) => {
                self.scratch.truncate(start);
                let length = open_decoder(compressed)?.take(MAX_BLOCK_BYTES as u64).read_to_end(&mut self.scratch)?;
                if length == MAX_BLOCK_BYTES { Err(build_size_error()) } else { Ok(start + length) }
            }
            BlockCodec::Passthrough => {
                self.scratch = compressed.to_vec();
                Ok(compressed.len())
            }
        }
    }

    fn refill(&mut self) -> io::Result<()> {
        let mut record_count = 0_usize;
        let mut end = 0;
        let min_bytes = if matches!(self.block_codec, BlockCodec::Passthrough) { 1 } else { MERGED_BLOCK_BYTES };
        while end < min_bytes && !self.blocks.is_empty() {
            let (count, compressed) = self.next_block().ok_or_else(|| io::Error::other("a block of it is damaged"))?;
            (record_count, end) = (record_count.saturating_add(count), self.decompress_block(compressed, end)?);
        }
        self.total_bytes += end;
        if self.total_bytes > MAX_DECOMPRESSED_BYTES {
            return Err(io::Error::other("it unpacks to over 2 GiB"));
        }
        let [record_count, length] = [record_count, end].map(|number| (number as i64).encode_var_vec());
        self.output = io::Cursor::new([&record_count, &length, &self.scratch[..end], &self.marker].concat());
        Ok(())
    }
}

impl BufRead for DecompressingReader<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.output.fill_buf()?.is_empty() && !self.blocks.is_empty() {
            self.refill()?;
        }
        self.output.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.output.consume(amount);
    }
}

impl Read for DecompressingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.output.read(buffer)
    }
}
