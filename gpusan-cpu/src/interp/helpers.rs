//! Starts the threads that help with a launch.

/// Runs `lead` on this thread, and `help` with each number from 1 up to `workers` on one of its own.
pub fn beside_helpers<T: Send>(
    workers: usize,
    help: impl Fn(usize) -> T + Sync,
    lead: impl FnOnce(),
) -> Vec<T> {
    std::thread::scope(|scope| {
        let help = &help;
        // Without the thread, the others do its share.
        let start = |number| {
            let thread = std::thread::Builder::new().name(format!("[gpusan] cpu {number}"));
            thread.spawn_scoped(scope, move || help(number)).ok()
        };
        let helpers: Vec<_> = (1..workers).filter_map(start).collect();
        lead();
        helpers
            .into_iter()
            .map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
