//! A list that is kept in a temporary file, and takes eight bytes of memory an item.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;

use borsh::{BorshDeserialize, BorshSerialize};

pub struct Spool<T> {
    file: File,
    /// Where each item starts, and the last one ends.
    bounds: Vec<u64>,
    item: PhantomData<fn() -> T>,
}

pub struct SpoolWriter<T> {
    spool: Spool<T>,
    out: BufWriter<File>,
    bytes: Vec<u8>,
}

impl<T: BorshSerialize> SpoolWriter<T> {
    pub fn new() -> io::Result<Self> {
        let spool = Spool { file: tempfile::tempfile()?, bounds: vec![0], item: PhantomData };
        Ok(Self { out: BufWriter::with_capacity(1 << 18, spool.file.try_clone()?), spool, bytes: Vec::new() })
    }

    pub fn push(&mut self, item: &T) -> io::Result<()> {
        self.bytes.clear();
        item.serialize(&mut self.bytes)?;
        self.spool.bounds.push(self.spool.bounds[self.spool.count()] + self.bytes.len() as u64);
        self.out.write_all(&self.bytes)
    }

    pub fn finish(mut self) -> io::Result<Spool<T>> {
        self.out.flush().map(|()| self.spool)
    }
}

impl<T> Spool<T> {
    pub fn count(&self) -> usize {
        self.bounds.len() - 1
    }
}

impl<T: BorshDeserialize> Spool<T> {
    pub fn get(&self, index: usize) -> io::Result<T> {
        let mut bytes = vec![0; (self.bounds[index + 1] - self.bounds[index]) as usize];
        self.file.read_exact_at(&mut bytes, self.bounds[index])?;
        borsh::from_slice(&bytes)
    }
}
