//! The attribute behind `gpusan::test`. Depend on the `gpusan` crate, which documents it.

mod arguments;
mod expand;
mod preceding;

use proc_macro::TokenStream;

// `gpusan` documents this where it re-exports it, so that the examples can be compiled.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let registered = preceding::has_builtin_test(proc_macro::Span::call_site());
    expand::test(arguments.into(), item.into(), registered).into()
}
