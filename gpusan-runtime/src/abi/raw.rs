//! A call as the words in which its arguments were passed, whatever its signature.
//!
//! On Linux's 64-bit calling conventions each integer or pointer takes one register or one word of
//! the stack, in order, and the caller removes them. So a function can take more of them than it
//! was given, and pass them all on: the surplus is junk that its callee never reads.

/// More than any of the driver's functions takes, with the 64-byte handles that two take by value.
const WORDS: usize = 16;

#[derive(Clone, Copy)]
pub struct RawArguments {
    pub words: [u64; WORDS],
    floats: [f32; 2],
}

/// The word in which an argument was passed.
pub fn to_word<T>(argument: &T) -> u64 {
    let (mut word, size) = (0u64, size_of::<T>().min(size_of::<u64>()));
    // SAFETY: both places have this many bytes, and the driver's arguments have no padding.
    unsafe { (&raw mut word).cast::<u8>().copy_from(std::ptr::from_ref(argument).cast(), size) };
    word
}

impl RawArguments {
    /// `words` are the declared arguments, then at least [`WORDS`] that may have followed them.
    pub fn new(words: &[u64], floats: [f32; 2]) -> Self {
        Self { words: *words.first_chunk().expect("the surplus alone is enough"), floats }
    }

    /// # Safety
    ///
    /// The function must be one of the driver's, and these must be valid arguments for it.
    pub unsafe fn pass_to(self, function: usize) -> u32 {
        type W = u64;
        type AnyFunction =
            extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, f32, f32) -> u32;
        let Self { words: [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p], floats: [x, y] } = self;
        // SAFETY: see the head of this module.
        let function = unsafe { std::mem::transmute::<usize, AnyFunction>(function) };
        function(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, x, y)
    }
}
