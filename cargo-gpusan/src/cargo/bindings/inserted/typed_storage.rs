// Takes the place of cuda-async's store of arguments, and keeps each one's type beside it.

#[derive(Debug, Default)]
struct TypedStorage(KernelArgStorage, Vec<crate::__gpusan::ArgumentRecord>);

impl TypedStorage {
    fn push<T: Copy>(&mut self, argument: T) {
        self.1.push(crate::__gpusan::value::<T>());
        self.0.push(argument);
    }

    fn push_box<T>(&mut self, argument: Box<T>) {
        self.1.push(crate::__gpusan::value::<T>());
        self.0.push_box(argument);
    }

    fn with_param_ptrs<R>(&mut self, launch: impl FnOnce(&mut [*mut c_void]) -> R) -> R {
        let each = &self.1;
        self.0.with_param_ptrs(|list| {
            let _told = crate::__gpusan::tell(list, each);
            launch(list)
        })
    }
}
