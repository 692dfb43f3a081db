// Appended to the file in which CubeCL sends tasks to its server thread.

fn gpusan_for_caller(task: impl FnOnce() + Send + 'static) -> impl FnOnce() + Send + 'static {
    use crate::__gpusan::Export;

    static DELEGATE: Export = Export::new(b"gpusan_delegate\0");
    static ACT_FOR: Export = Export::new(b"gpusan_act_for\0");

    /// Ends the acting, also when the task panics.
    struct Acting(extern "C" fn(u64));

    impl Drop for Acting {
        fn drop(&mut self) {
            (self.0)(0);
        }
    }

    let mut caller = 0;
    let act_for = DELEGATE.get().and_then(|delegate| {
        // SAFETY: the runtime gives the exports these signatures.
        let (delegate, act_for): (extern "C" fn(&mut u64), extern "C" fn(u64)) =
            unsafe { (core::mem::transmute(delegate), core::mem::transmute(ACT_FOR.get()?)) };
        delegate(&mut caller);
        Some(act_for)
    });
    move || {
        let _acting = act_for.map(|act_for| {
            act_for(caller);
            Acting(act_for)
        });
        task()
    }
}
