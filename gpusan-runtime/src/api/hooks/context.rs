//! Starting the driver, finding its functions, and the life of contexts.

use super::super::arguments::{Out, Text};
use super::super::entry_point;
use super::hook_for;
use crate::backend::emulated::EventId;
use crate::backend::passthrough::{current_context, real};
use crate::model::ContextId;

/// The exported names that a function may have, by its version and its default stream.
fn forms(name: &str) -> impl Iterator<Item = String> {
    let versions = ["", "_v2", "_v3", "_v4", "_v5"].into_iter();
    versions.flat_map(move |version| {
        ["", "_ptsz", "_ptds"].map(|stream| format!("{name}{version}{stream}"))
    })
}

fn or_current(context: ContextId) -> crate::backend::passthrough::Result<ContextId> {
    if context == ContextId::default() { current_context() } else { Ok(context) }
}

hooks! { hook;
    fn cuInit() {
        hook.forward()?;
        hook.call.runtime.note_driver_started();
        Ok(())
    }

    /// The driver decides which form the caller means. We give our entry point of the same name.
    fn cuGetProcAddress | cuGetProcAddress_v2(name: Text, out: Out<usize>) {
        hook.forward()?;
        let (name, address) = (name.text()?, out.get()?);
        let mut hooked = forms(&name).filter(|form| hook_for(form).is_some()).peekable();
        if address == 0 || hooked.peek().is_none() {
            return Ok(());
        }
        let is_resolved = |form: &String| real::symbol(form) == Some(address);
        if let Some(ours) = hooked.find(is_resolved).and_then(|form| entry_point(&form)) {
            return Ok(out.set(ours as usize)?);
        }
        let by = hook.caller();
        if !by.is_closed() && !forms(&name).any(|form| is_resolved(&form)) {
            hook.card.lock().report_gap(format!("calls of `{name}` go past gpusan"), by.origin());
        }
        Ok(())
    }

    fn cuDevicePrimaryCtxRetain(out: Out<ContextId>, device: i32) {
        hook.forward()?;
        hook.card.lock().note_retain(device, out.get()?);
        Ok(())
    }

    fn cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2 | cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2(device: i32) {
        hook.card.end_primary(device, hook.is_named("Reset"), &hook.call.site(), || hook.forward())
    }

    fn cuCtxDestroy | cuCtxDestroy_v2(context: ContextId) {
        hook.card.end_context(context, &hook.call.site(), || hook.forward().map(|()| true))
    }

    fn cuCtxSetLimit(limit: u32, value: u64) {
        hook.forward()?;
        hook.card.lock().note_limit(current_context()?, limit, value)
    }

    fn cuCtxSynchronize | cuCtxSynchronize_v2(context: ContextId) {
        let context = or_current(if hook.is_named("_v2") { context } else { ContextId::default() });
        let work = context.map(|context| hook.card.lock().host.order.context_work(context));
        hook.card.wait(&work.unwrap_or_default(), || hook.forward())
    }

    fn cuCtxRecordEvent(context: ContextId, event: EventId) {
        let work = hook.card.lock().host.order.context_work(context);
        hook.forward().map(|()| hook.card.lock().set_event(event, Some(work)))
    }

    fn cuCtxWaitEvent(context: ContextId, event: EventId) {
        hook.forward().map(|()| hook.card.lock().context_waits(context, event))
    }
}
