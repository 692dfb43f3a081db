//! Contexts: each device's primary one and created ones, each thread's stack of them, and their failure.

use super::Driver;
use crate::error::{Code, Refusal, Result, require};
use crate::model::clock::Clock;
use crate::model::{CallSite, ContextId, StreamId, new_handle};

pub const STACK_LIMIT: usize = 0;
pub const HEAP_LIMIT: usize = 2;
/// By `CUlimit`: stack, `printf` buffer, heap, sync depth, pending launches, L2 fetch, persisting L2.
const DEFAULT_LIMITS: [usize; 7] = [1024, 1 << 20, 8 << 20, 2, 2048, 64, 0];
const ALL_FLAGS: u32 = 0xff;
const SCHEDULING_FLAGS: u32 = 0x7;

pub struct Context {
    pub flags: u32,
    pub limits: [usize; 7],
    pub cache_config: u32,
    pub(super) legacy_stream: Option<StreamId>,
    /// The bytes that kernels have allocated.
    pub(super) heap_bytes: u64,
    pub(super) failure: Option<Failure>,
    /// The contexts of other devices whose memory its kernels may touch.
    pub(super) peers: Vec<ContextId>,
    /// The latest copy between devices that all its later work waits for.
    pub(super) barrier: Clock,
}

/// Work that ended in a way that makes its context unusable.
#[derive(Clone, Copy)]
pub struct Failure {
    pub code: Code,
    /// Calls go on succeeding until one has waited, as on a card that is behind the host.
    pub is_noticed: bool,
}

pub struct Primary {
    pub(super) id: ContextId,
    retained: u32,
    flags: u32,
}

impl Default for Primary {
    fn default() -> Self {
        Self { id: new_handle(), retained: 0, flags: 0 }
    }
}

impl Context {
    fn new(flags: u32) -> Self {
        let limits = DEFAULT_LIMITS;
        Self {
            flags,
            limits,
            cache_config: 0,
            legacy_stream: None,
            heap_bytes: 0,
            failure: None,
            peers: Vec::new(),
            barrier: Clock::default(),
        }
    }
}

pub fn check_flags(flags: u32) -> Result {
    let is_valid = flags & !ALL_FLAGS == 0 && (flags & SCHEDULING_FLAGS).count_ones() <= 1;
    require!(is_valid, "{flags:#x} is no valid set of context flags");
    Ok(())
}

fn no_context(reason: &str) -> Refusal {
    Refusal::misuse(Code::CUDA_ERROR_INVALID_CONTEXT, reason)
}

impl Driver {
    fn primary(&mut self, device: u32) -> &mut Primary {
        &mut self.primaries[device as usize]
    }

    /// The handle that a device's primary context has, whether or not it is active.
    pub fn primary_of(&self, device: u32) -> ContextId {
        self.primaries[device as usize].id
    }

    pub fn device_of(&self, context: ContextId) -> u32 {
        self.homes.get(&context).copied().unwrap_or(0)
    }

    /// That of the thread's context, even if it was destroyed, or else device 0.
    pub fn current_device(&mut self) -> u32 {
        self.current_handle().map_or(0, |context| self.device_of(context))
    }

    fn is_primary(&self, id: ContextId) -> bool {
        self.primary_of(self.device_of(id)) == id
    }

    pub fn retain_primary(&mut self, device: u32) -> ContextId {
        let Primary { id, flags, .. } = *self.primary(device);
        self.primary(device).retained += 1;
        if self.contexts.find(id).is_none() {
            self.contexts.insert(id, Context::new(flags));
        }
        id
    }

    pub fn release_primary(&mut self, device: u32, call: CallSite) -> Result {
        let Primary { id, retained, .. } = *self.primary(device);
        require!(CUDA_ERROR_INVALID_CONTEXT: retained > 0, "the primary context is not retained");
        if retained == 1 {
            // Another thread may retain it during the wait.
            self.finish_context(id);
        }
        let retained = &mut self.primary(device).retained;
        *retained = retained.saturating_sub(1);
        if *retained == 0 {
            self.tear_down(id, call);
        }
        Ok(())
    }

    pub fn reset_primary(&mut self, device: u32, call: CallSite) {
        let id = self.primary_of(device);
        self.finish_context(id);
        self.tear_down(id, call);
    }

    /// Its flags, and whether it is active.
    pub fn primary_state(&mut self, device: u32) -> (u32, bool) {
        (self.primary(device).flags, self.contexts.find(self.primary_of(device)).is_some())
    }

    pub fn set_primary_flags(&mut self, device: u32, flags: u32) -> Result {
        check_flags(flags)?;
        self.primary(device).flags = flags;
        let id = self.primary_of(device);
        self.contexts.get_mut(id).into_iter().for_each(|context| context.flags = flags);
        Ok(())
    }

    pub fn create_context(&mut self, device: u32, flags: u32) -> Result<ContextId> {
        check_flags(flags)?;
        let id = self.contexts.add(Context::new(flags));
        self.homes.extend((device != 0).then_some((id, device)));
        self.thread().contexts.push(id);
        Ok(id)
    }

    pub fn destroy_context(&mut self, id: ContextId, call: CallSite) -> Result {
        require!(id != ContextId::default(), "the context is null");
        self.known_context(id)?;
        require!(CUDA_ERROR_INVALID_CONTEXT: !self.is_primary(id), "the primary context is released, not destroyed");
        self.finish_context(id);
        self.tear_down(id, call);
        self.thread().contexts.pop_if(|current| *current == id);
        Ok(())
    }

    fn finish_context(&mut self, id: ContextId) {
        self.wait_on_host(&self.host.order.context_work(id));
    }

    /// Takes back all that the context holds. Memory that the program had not freed is still owed.
    fn tear_down(&mut self, id: ContextId, call: CallSite) {
        if self.contexts.remove(id).is_err() {
            return;
        }
        for stream in self.streams.handles_where(|stream| stream.context == id) {
            self.remove_stream(stream);
        }
        self.events.remove_where(|event| event.context == id);
        for module in self.modules.handles_where(|module| module.context == Some(id)) {
            self.remove_module(module, &call);
        }
        for other in self.contexts.handles_where(|other| other.peers.contains(&id)) {
            _ = self.contexts.get_mut(other).map(|other| other.peers.retain(|&peer| peer != id));
        }
        self.host.reclaim_all(id, &call);
        self.host.order.remove_context(id);
        self.retire();
    }

    /// Checks a handle that may be made current, as the primary context's always may.
    fn known_context(&self, id: ContextId) -> Result {
        if self.is_primary(id) || self.contexts.find(id).is_some() {
            return Ok(());
        }
        Err(no_context("the context was destroyed, or never created"))
    }

    pub fn current_handle(&mut self) -> Option<ContextId> {
        self.thread().contexts.last().copied()
    }

    /// A null handle pops the current context.
    pub fn set_current(&mut self, id: ContextId) -> Result {
        let new = (id != ContextId::default()).then_some(id);
        new.map(|id| self.known_context(id)).transpose()?;
        let stack = &mut self.thread().contexts;
        stack.pop();
        stack.extend(new);
        Ok(())
    }

    pub fn push_context(&mut self, id: ContextId) -> Result {
        require!(id != ContextId::default(), "the context is null");
        self.known_context(id)?;
        self.thread().contexts.push(id);
        Ok(())
    }

    pub fn pop_context(&mut self) -> Result<ContextId> {
        self.thread()
            .contexts
            .pop()
            .ok_or_else(|| no_context("no context is current in this thread"))
    }

    /// The current context, if it exists, whether or not it has failed.
    pub fn current_even_if_failed(&mut self) -> Result<ContextId> {
        let id = self
            .current_handle()
            .ok_or_else(|| no_context("no context is current in this thread"))?;
        require!(CUDA_ERROR_CONTEXT_IS_DESTROYED: self.contexts.find(id).is_some(), "the current context was destroyed");
        Ok(id)
    }

    /// The current context, if it can be used.
    pub fn current(&mut self) -> Result<ContextId> {
        let id = self.current_even_if_failed()?;
        self.context(id).map(|_| id)
    }

    pub fn current_context(&mut self) -> Result<&mut Context> {
        let id = self.current_even_if_failed()?;
        self.context(id)
    }

    /// The context that a handle names, where null stands for the current one.
    pub fn context_or_current(&mut self, id: ContextId) -> Result<ContextId> {
        if id == ContextId::default() { self.current() } else { self.context(id).map(|_| id) }
    }

    /// A context that can be used.
    pub fn context(&mut self, id: ContextId) -> Result<&mut Context> {
        self.check_not_failed(id)?;
        self.contexts
            .get_mut(id)
            .map_err(|refusal| refusal.with_code(Code::CUDA_ERROR_INVALID_CONTEXT))
    }

    pub(super) fn check_not_failed(&self, id: ContextId) -> Result {
        match self.contexts.find(id).and_then(|context| context.failure) {
            Some(Failure { code, is_noticed: true }) => Err(Refusal::expected(code)),
            _ => Ok(()),
        }
    }

    pub(super) fn failure(&self, id: ContextId) -> Option<Code> {
        self.contexts.find(id)?.failure.map(|failure| failure.code)
    }

    /// Its memory can no longer be freed, so none of it leaks.
    pub(super) fn fail_context(&mut self, id: ContextId, code: Code) {
        if let Ok(context) = self.contexts.get_mut(id) {
            context.failure.get_or_insert(Failure { code, is_noticed: false });
        }
        for allocation in self.host.allocations_of(id) {
            self.host.allocations.excuse(allocation);
        }
    }

    /// Gives the context's failure, from now on to every call.
    pub(super) fn notice_failure(&mut self, id: ContextId) -> Result {
        match self.contexts.get_mut(id) {
            Ok(Context { failure: Some(failure), .. }) => {
                failure.is_noticed = true;
                Err(Refusal::expected(failure.code))
            }
            _ => Ok(()),
        }
    }

    /// A host wait for some of a context's work.
    pub(super) fn synchronize(&mut self, id: ContextId, work: &Clock) -> Result {
        self.wait_on_host(work);
        self.notice_failure(id)
    }

    pub fn synchronize_context(&mut self, id: ContextId) -> Result {
        let id = self.context_or_current(id)?;
        self.forbid_captures_in(id)?;
        self.synchronize(id, &self.host.order.context_work(id))
    }

    /// A question about the stream or event `handle`. Success counts as a host wait.
    pub(super) fn query(&mut self, id: ContextId, handle: u64, work: &Clock) -> Result {
        let may_confirm = self.host.may_confirm(handle, work) || self.failure(id).is_some();
        if may_confirm && self.queue.is_done(work) {
            return self.synchronize(id, work);
        }
        self.thread().last_poll = Some(std::time::Instant::now());
        Err(Refusal::expected(Code::CUDA_ERROR_NOT_READY))
    }
}
