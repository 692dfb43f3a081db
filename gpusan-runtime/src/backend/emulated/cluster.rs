//! The size of a launch's clusters, and how many of them fit on the device.

use gpusan_core::site::Dim3;

use super::function::LoadedFunction;
use super::profile::Profile;
use crate::error::{Refusal, Result, require};
use crate::model::kernel::attribute::FIRST_OF_CLUSTERS;
use crate::model::launch::{LaunchAttribute, LaunchConfiguration};

const PORTABLE_BLOCKS: u64 = 8;
/// A cluster lies within a group of about this many multiprocessors.
const GROUP: u32 = 16;

/// A kernel's attributes for clusters, after the one that says whether it needs a size.
#[derive(Default)]
pub struct ClusterSettings {
    size: [u32; 3],
    allows_large: bool,
    policy: i32,
}

impl LoadedFunction {
    fn required_cluster(&self) -> Option<Dim3> {
        let [x, y, z] = self.clusters.size;
        let set = (self.clusters.size != [0; 3]).then_some(Dim3::new(x, y, z));
        self.kernel.source.directive("reqnctapercluster").or(set)
    }

    fn needs_cluster(&self) -> bool {
        self.kernel.source.directive("explicitcluster").is_some()
    }

    fn most_cluster_blocks(&self, profile: &Profile) -> u64 {
        match self.clusters.allows_large {
            _ if profile.arch < 90 => 1,
            true => GROUP.into(),
            false => PORTABLE_BLOCKS,
        }
    }

    pub(super) fn cluster_attribute(&self, number: u32) -> i32 {
        let Dim3 { x, y, z } = self.required_cluster().unwrap_or(Dim3::new(0, 0, 0));
        let (needs_size, settings) = (self.needs_cluster(), &self.clusters);
        let all = [
            needs_size.into(),
            x as i32,
            y as i32,
            z as i32,
            settings.allows_large.into(),
            settings.policy,
        ];
        all[(number - FIRST_OF_CLUSTERS) as usize]
    }

    pub(super) fn set_cluster_attribute(&mut self, number: u32, value: i32) -> Result {
        match number - FIRST_OF_CLUSTERS {
            axis @ 1..=3 => {
                let is_fixed = self.kernel.source.directive("reqnctapercluster").is_some();
                require!(
                    !is_fixed || value == self.cluster_attribute(number),
                    "the kernel's `__cluster_dims__` fix its cluster's size"
                );
                require!(value >= 0, "a cluster's size is negative");
                self.clusters.size[axis as usize - 1] = value as u32;
            }
            4 => self.clusters.allows_large = value != 0,
            5 => {
                require!((0..=2).contains(&value), "there is no scheduling policy {value}");
                self.clusters.policy = value;
            }
            _ => {
                return Err(Refusal::invalid(format!("function attribute {number} cannot be set")));
            }
        }
        Ok(())
    }

    /// The size of a launch's clusters, if the launch or the kernel states one.
    pub fn cluster(
        &self,
        configuration: &LaunchConfiguration,
        profile: &Profile,
    ) -> Result<Option<Dim3>> {
        self.cluster_of_up_to(self.most_cluster_blocks(profile), configuration, profile)
    }

    /// The same for a question about occupancy, which may name a cluster that fits no card.
    fn supposed_cluster(
        &self,
        configuration: &LaunchConfiguration,
        profile: &Profile,
    ) -> Result<Option<Dim3>> {
        let most = self.most_cluster_blocks(profile);
        self.cluster_of_up_to(
            if most > PORTABLE_BLOCKS { u64::MAX } else { most },
            configuration,
            profile,
        )
    }

    fn cluster_of_up_to(
        &self,
        most: u64,
        configuration: &LaunchConfiguration,
        profile: &Profile,
    ) -> Result<Option<Dim3>> {
        let (name, grid) = (&self.kernel.source.name, configuration.grid);
        let given =
            configuration.attributes.iter().rfind(|it| it.id == LaunchAttribute::CLUSTER_DIMENSION);
        let given = given.map(|it| Dim3::new(it.value[0], it.value[1], it.value[2]));
        let given = given.filter(|&size| size != Dim3::new(0, 0, 0));
        let Some(size) = self.required_cluster().or(given) else {
            require!(CUDA_ERROR_INVALID_CLUSTER_SIZE: !self.needs_cluster(), "`{name}` needs a cluster's size, and is given none");
            return Ok(None);
        };
        let most =
            self.kernel.source.directive("maxclusterrank").map_or(most, |it| most.min(it.volume()));
        let given = given.unwrap_or(size);
        require!(CUDA_ERROR_INVALID_CLUSTER_SIZE: given == size, "the cluster of `{name}` is {given}, but it must be {size}");
        require!(CUDA_ERROR_INVALID_CLUSTER_SIZE: size.volume() > 0, "the cluster of `{name}` is {size}, which is empty");
        let remedy = match most {
            _ if profile.arch < 90 => "; clusters need `--arch sm_90`",
            PORTABLE_BLOCKS => "; the attribute `NON_PORTABLE_CLUSTER_SIZE_ALLOWED` raises that",
            _ => "",
        };
        require!(
            CUDA_ERROR_INVALID_CLUSTER_SIZE: size.volume() <= most,
            "a cluster of `{name}` has {} blocks, and the limit is {most}{remedy}", size.volume()
        );
        require!(
            CUDA_ERROR_INVALID_CLUSTER_SIZE: grid.x % size.x == 0 && grid.y % size.y == 0 && grid.z % size.z == 0,
            "the grid of `{name}` is {grid}, which is no multiple of its cluster, {size}"
        );
        Ok(Some(size))
    }

    fn resident_blocks(
        &self,
        configuration: &LaunchConfiguration,
        profile: &Profile,
    ) -> Result<u32> {
        let threads = configuration.block.volume().try_into().unwrap_or(u32::MAX);
        self.blocks_per_multiprocessor(threads, configuration.dynamic_shared_bytes.into(), profile)
    }

    pub fn active_clusters(
        &self,
        configuration: &LaunchConfiguration,
        profile: &Profile,
    ) -> Result<u32> {
        let size = self.supposed_cluster(configuration, profile)?.map(Dim3::volume);
        let Some(blocks) = size.filter(|&blocks| blocks <= GROUP.into()) else { return Ok(0) };
        let (blocks, each) = (blocks as u32, self.resident_blocks(configuration, profile)?);
        let (groups, rest) = (profile.multiprocessors / GROUP, profile.multiprocessors % GROUP);
        Ok(groups * (GROUP * each / blocks) + if rest >= blocks { rest * each / blocks } else { 0 })
    }

    pub fn largest_cluster(
        &self,
        configuration: &LaunchConfiguration,
        profile: &Profile,
    ) -> Result<u32> {
        self.supposed_cluster(configuration, profile)?;
        let most = self.most_cluster_blocks(profile);
        Ok(if self.resident_blocks(configuration, profile)? == 0 { 0 } else { most as u32 })
    }
}
