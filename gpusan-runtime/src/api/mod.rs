//! The C entry points. Each reads its arguments, calls a back end and writes its results.
//!
//! A function is declared once for both back ends, in the file of its topic; see [`declare`]. One that
//! gives a stream work builds a [`Command`](crate::model::command::Command) and submits it.

#[macro_use]
mod declare;

mod arguments;
mod attributes;
mod batch;
mod call;
mod context;
mod control;
mod copy;
mod cublas;
mod cudart;
mod curand;
mod device;
mod error_names;
mod function;
mod graph;
mod graph_node;
mod image;
mod launch;
mod lookup;
mod marks;
mod memory;
mod module;
mod nvrtc;
mod pointer;
mod pool;
mod sessions;
mod stand_in;
mod stream;
mod tensor_map;
mod unsupported;
mod virtual_memory;

pub use lookup::entry_point;

use self::declare::EntryPoint;

fn all_entries() -> impl Iterator<Item = &'static EntryPoint> {
    const TABLES: &[declare::EntryTable] = &[
        attributes::ENTRIES,
        batch::ENTRIES,
        context::ENTRIES,
        control::ENTRIES,
        copy::ENTRIES,
        curand::ENTRIES,
        device::ENTRIES,
        error_names::ENTRIES,
        function::ENTRIES,
        graph::ENTRIES,
        graph_node::ENTRIES,
        image::ENTRIES,
        launch::ENTRIES,
        lookup::ENTRIES,
        marks::ENTRIES,
        memory::ENTRIES,
        module::ENTRIES,
        nvrtc::ENTRIES,
        nvrtc::describe::ENTRIES,
        pointer::ENTRIES,
        pool::ENTRIES,
        stand_in::ENTRIES,
        stand_in::LOOKUP,
        stream::ENTRIES,
        tensor_map::ENTRIES,
        unsupported::ENTRIES,
        virtual_memory::ENTRIES,
    ];
    let tables = TABLES.iter().chain(cublas::TABLES).chain(cudart::TABLES);
    tables.copied().flatten().copied().flatten().copied().flatten()
}
