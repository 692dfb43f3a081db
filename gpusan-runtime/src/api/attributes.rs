//! The attributes of streams and of graphs' kernel nodes, which are those of a launch.

use super::call::{Call, Cuda};
use crate::abi::{In, Out};
use crate::backend::emulated::profile::PRIORITIES;
use crate::error::{Refusal, Result, require};
use crate::model::launch::LaunchAttribute;
use crate::model::{NodeId, StreamId};

const SYNCHRONIZATION_POLICY: u32 = 3;
const CLUSTER_POLICY: u32 = 5;
const DOMAIN_MAP: u32 = 9;
const DOMAIN: u32 = 10;
const PREFERRED_CLUSTER: u32 = 11;
const DEVICE_UPDATABLE: u32 = 13;
const CARVEOUT: u32 = 14;

/// How many words of its union an attribute uses. Older headers make the union no larger.
fn words(id: u32) -> usize {
    match id {
        LaunchAttribute::ACCESS_POLICY_WINDOW => 8,
        LaunchAttribute::CLUSTER_DIMENSION | PREFERRED_CLUSTER => 3,
        _ => 1,
    }
}

fn is_for_both(id: u32) -> bool {
    matches!(
        id,
        LaunchAttribute::ACCESS_POLICY_WINDOW | LaunchAttribute::PRIORITY | DOMAIN_MAP | DOMAIN
    )
}

fn check_for_stream(id: u32) -> Result {
    require!(is_for_both(id) || id == SYNCHRONIZATION_POLICY, "a stream has no attribute {id}");
    Ok(())
}

fn check_for_node(id: u32) -> Result {
    match id {
        LaunchAttribute::COOPERATIVE | LaunchAttribute::CLUSTER_DIMENSION => Ok(()),
        CLUSTER_POLICY | PREFERRED_CLUSTER | CARVEOUT => Ok(()),
        _ if is_for_both(id) => Ok(()),
        DEVICE_UPDATABLE => Err(Refusal::unsupported("nodes that the device updates")),
        _ => Err(Refusal::invalid(format!("a kernel node has no attribute {id}"))),
    }
}

fn read(id: u32, given: In<u32>) -> Result<LaunchAttribute> {
    let mut value = [0; 16];
    value[..words(id)].copy_from_slice(&given.all(words(id))?);
    if id == LaunchAttribute::ACCESS_POLICY_WINDOW {
        const PERSISTING: u32 = 2;
        let [_, _, _, _, ratio, hit, miss, ..] = value;
        require!(
            (0.0..=1.0).contains(&f32::from_bits(ratio)),
            "the window's hit ratio is not between 0 and 1"
        );
        require!(
            hit <= PERSISTING && miss < PERSISTING,
            "a window's hits or misses cannot have such a property"
        );
    }
    Ok(LaunchAttribute::new(id, value))
}

/// One that was never set is zero, but for these.
fn write(all: &[LaunchAttribute], id: u32, out: Out<u32>) -> Result {
    let mut unset = [0; 16];
    unset[0] = match id {
        SYNCHRONIZATION_POLICY => 1,
        DOMAIN_MAP => 1 << 8,
        _ => 0,
    };
    let value = all.iter().rfind(|own| own.id == id).map_or(unset, |own| own.value);
    out.set_all(value.into_iter().take(words(id)))
}

fn replace(all: &mut Vec<LaunchAttribute>, attribute: LaunchAttribute) {
    all.retain(|own| own.id != attribute.id);
    all.push(attribute);
}

impl Call {
    fn node_attributes(&self, node: NodeId) -> Result<Vec<LaunchAttribute>> {
        Ok(self.driver()?.kernel_node(node)?.configuration.attributes.clone())
    }
}

entry_points! { Cuda, call;
    fn cuStreamSetAttribute, cudaStreamSetAttribute [_ptsz] (stream: StreamId, id: u32, value: In<u32>) {
        let (mut driver, stream) = call.stream(stream)?;
        check_for_stream(id)?;
        let (state, attribute) = (driver.stream_state(stream), read(id, value)?);
        match id {
            LaunchAttribute::PRIORITY => state.priority = (attribute.value[0] as i32).clamp(PRIORITIES.0, PRIORITIES.1),
            _ => replace(&mut state.attributes, attribute),
        }
        Ok(())
    }

    fn cuStreamGetAttribute, cudaStreamGetAttribute [_ptsz] (stream: StreamId, id: u32, out: Out<u32>) {
        let (mut driver, stream) = call.stream(stream)?;
        check_for_stream(id)?;
        let state = driver.stream_state(stream);
        if id == LaunchAttribute::PRIORITY { out.set(state.priority as u32) } else { write(&state.attributes, id, out) }
    }

    fn cuStreamCopyAttributes, cudaStreamCopyAttributes [_ptsz] (to: StreamId, from: StreamId) {
        let (mut driver, to) = call.stream(to)?;
        let from = driver.stream(call.explicit(from))?;
        require!(to.context == from.context, "the streams are of different contexts");
        let source = driver.stream_state(from);
        let copied = (source.priority, source.attributes.clone());
        let target = driver.stream_state(to);
        (target.priority, target.attributes) = copied;
        Ok(())
    }

    fn cuGraphKernelNodeSetAttribute, cudaGraphKernelNodeSetAttribute(node: NodeId, id: u32, value: In<u32>) {
        let mut all = call.node_attributes(node)?;
        check_for_node(id)?;
        replace(&mut all, read(id, value)?);
        call.driver()?.set_attributes(node, all)
    }

    fn cuGraphKernelNodeGetAttribute, cudaGraphKernelNodeGetAttribute(node: NodeId, id: u32, out: Out<u32>) {
        let all = call.node_attributes(node)?;
        check_for_node(id)?;
        write(&all, id, out)
    }

    fn cuGraphKernelNodeCopyAttributes, cudaGraphKernelNodeCopyAttributes(to: NodeId, from: NodeId) {
        let all = call.node_attributes(from)?;
        call.driver()?.set_attributes(to, all)
    }
}
