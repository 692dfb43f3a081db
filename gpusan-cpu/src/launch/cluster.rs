//! Which blocks of a grid make up each cluster.

use gpusan_core::launch::Launch;
use gpusan_core::site::Dim3;

use crate::program::ClusterCoordinate;

/// Blocks are named by their linear indices. With no stated size, each is a cluster of its own.
#[derive(Clone, Copy)]
pub struct Clusters {
    grid: Dim3,
    size: Dim3,
    is_explicit: bool,
}

fn linear(size: Dim3, index: Dim3) -> u64 {
    (u64::from(index.z) * u64::from(size.y) + u64::from(index.y)) * u64::from(size.x)
        + u64::from(index.x)
}

impl Clusters {
    pub fn of(launch: &Launch) -> Self {
        let size = launch.cluster.unwrap_or(Dim3::new(1, 1, 1));
        Self { grid: launch.grid, size, is_explicit: launch.cluster.is_some() }
    }

    /// How many blocks each has.
    pub fn blocks(self) -> u32 {
        self.size.volume() as u32
    }

    fn place(self, block: u64) -> Dim3 {
        let (at, size) = (self.grid.index(block), self.size);
        Dim3::new(at.x % size.x, at.y % size.y, at.z % size.z)
    }

    pub fn rank(self, block: u64) -> u32 {
        linear(self.size, self.place(block)) as u32
    }

    /// The block of this rank in another block's cluster.
    pub fn member(self, block: u64, rank: u32) -> u64 {
        block - linear(self.grid, self.place(block))
            + linear(self.grid, self.size.index(rank.into()))
    }

    /// The block of rank 0, which stands for its cluster.
    pub fn leader(self, block: u64) -> u64 {
        self.member(block, 0)
    }

    pub fn coordinate(self, block: u64, coordinate: ClusterCoordinate) -> u32 {
        match coordinate {
            ClusterCoordinate::Index(axis) => axis.of(self.grid.index(block)) / axis.of(self.size),
            ClusterCoordinate::Count(axis) => axis.of(self.grid) / axis.of(self.size),
            ClusterCoordinate::Member(axis) => axis.of(self.place(block)),
            ClusterCoordinate::Size(axis) => axis.of(self.size),
            ClusterCoordinate::Rank => self.rank(block),
            ClusterCoordinate::Blocks => self.blocks(),
            ClusterCoordinate::IsExplicit => self.is_explicit.into(),
        }
    }
}
