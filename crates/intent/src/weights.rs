//! Reading tensors out of a safetensors file, without holding the file in memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use safetensors::tensor::Metadata;

pub(crate) struct Weights {
    file: File,
    tensors: Metadata,
    /// Where the data begins.
    start: u64,
}

pub(crate) fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect()
}

impl Weights {
    /// The file has matched its pinned hash, so its header is trusted.
    pub fn new(file: File) -> io::Result<Self> {
        let mut length = [0; 8];
        file.read_exact_at(&mut length, 0)?;
        let mut header = vec![0; u64::from_le_bytes(length) as usize];
        file.read_exact_at(&mut header, 8)?;
        Ok(Self { tensors: serde_json::from_slice(&header)?, start: 8 + header.len() as u64, file })
    }

    pub fn whole(&self, name: &str) -> io::Result<Vec<f32>> {
        self.part(name, 0..usize::MAX)
    }

    /// These numbers of a tensor, as far as it has them.
    pub fn part(&self, name: &str, numbers: Range<usize>) -> io::Result<Vec<f32>> {
        let tensor = self.tensors.info(name).ok_or_else(|| io::Error::other(format!("no tensor {name}")))?;
        let (start, end) = tensor.data_offsets;
        let mut bytes = vec![0; numbers.len().min((end - start) / 4 - numbers.start) * 4];
        self.file.read_exact_at(&mut bytes, self.start + (start + numbers.start * 4) as u64)?;
        Ok(floats(&bytes))
    }
}
