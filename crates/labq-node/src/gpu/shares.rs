//! The GPUs that several of one person's runs share.
//!
//! They all hold the one lease, so other people see a whole GPU that is taken.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use labq_core::gpu::{Gpu, fits_on_one_gpu};
use labq_engine::ports::{GpuShare, Lease};

/// A leased GPU with the runs on it.
#[derive(Debug)]
pub struct SharedGpu {
    pub gpu: Gpu,
    pub person: String,
    shares: Vec<Weak<GpuShare>>,
    /// The sum of all shares that it has given out, also of those that have ended.
    given: f64,
}

impl SharedGpu {
    /// Turns a new lease into the first share of its GPU.
    pub fn open(
        gpu: Gpu,
        person: &str,
        size: f64,
        handles: &[OwnedFd],
    ) -> io::Result<(Self, Lease)> {
        let mut shared = Self { gpu, person: person.to_owned(), shares: Vec::new(), given: 0.0 };
        let lease = shared.give(size, handles)?;
        Ok((shared, lease))
    }

    fn live(&self) -> impl Iterator<Item = Arc<GpuShare>> {
        self.shares.iter().filter_map(Weak::upgrade)
    }

    pub fn is_held(&self) -> bool {
        self.live().next().is_some()
    }

    pub fn has_room_for(&self, size: f64) -> bool {
        fits_on_one_gpu(self.live().map(|share| share.size).sum::<f64>() + size)
    }

    /// Whether a share still belongs to the turn in which the GPU was leased. A turn fills it once.
    pub fn is_within_turn(&self, size: f64) -> bool {
        fits_on_one_gpu(self.given + size)
    }

    /// Adds a run to those on the GPU.
    pub fn join(&mut self, size: f64) -> io::Result<Lease> {
        let holder = self.live().next().ok_or(io::ErrorKind::NotFound)?;
        self.give(size, &holder.handles)
    }

    fn give(&mut self, size: f64, handles: &[OwnedFd]) -> io::Result<Lease> {
        let copy = || handles.iter().map(OwnedFd::try_clone).collect::<io::Result<Vec<_>>>();
        let (share, handles) = (Arc::new(GpuShare { size, handles: copy()? }), copy()?);
        self.shares.retain(|share| share.strong_count() > 0);
        self.shares.push(Arc::downgrade(&share));
        self.given += size;
        Ok(Lease { gpus: vec![self.gpu.clone()], handles, share: Some(share) })
    }
}
