//! Gives stacks their source lines, and picks the frame that a report points at.

use std::collections::HashMap;
use std::sync::Arc;

use gpusan_core::names;
use gpusan_core::site::{DeviceSite, HostCall, SourceFrame};

use super::symbols::Symbols;
use crate::source::{self, LiteralPosition, Ownership, SourceFile, Tracer, Workspace};
use crate::{Location, Transcript};

/// Part of the names of the functions that nvcc generates to launch a kernel.
const STUB: &str = "__device_stub_";

/// A frame whose file has been found.
#[derive(Clone)]
pub struct Placed {
    /// As the compiler mangled it.
    pub function: Option<String>,
    origin: Origin,
    position: LiteralPosition,
}

#[derive(Clone)]
enum Origin {
    File(Arc<SourceFile>),
    Memory { name: String, text: Arc<str> },
    Unknown,
}

impl Placed {
    /// `None` without line info.
    pub fn ownership(&self) -> Option<Ownership> {
        match &self.origin {
            Origin::File(file) => Some(file.ownership),
            Origin::Memory { .. } => Some(Ownership::Dependency),
            Origin::Unknown => None,
        }
    }

    fn at_assembly(mut self) -> Self {
        if let Origin::File(file) = &self.origin {
            self.position =
                source::statement_start(file.lines(), self.position).unwrap_or(self.position);
        }
        self
    }

    /// The file and line, for a frame in a file.
    pub fn in_file(&self) -> Option<(&str, u32)> {
        match &self.origin {
            Origin::File(file) => Some((&file.name, self.position.0)),
            _ => None,
        }
    }

    /// All of the source that it is in.
    pub fn source(&self) -> Option<String> {
        match &self.origin {
            Origin::File(file) => Some(file.lines().join("\n")),
            Origin::Memory { text, .. } => Some(text.to_string()),
            Origin::Unknown => None,
        }
    }

    pub fn location(&self) -> Option<Location> {
        match &self.origin {
            Origin::File(file) => {
                Some(source::locate(&file.name, file.lines(), self.position, false))
            }
            Origin::Memory { name, text } => {
                let lines: Vec<&str> = text.lines().collect();
                Some(source::locate(name, &lines, self.position, true))
            }
            Origin::Unknown => None,
        }
    }
}

/// Frames, the innermost first.
#[derive(Default)]
pub struct Stack(pub Vec<Placed>);

impl Stack {
    /// That of the frames that are most the user's own.
    pub fn ownership(&self) -> Option<Ownership> {
        self.0.iter().filter_map(Placed::ownership).max()
    }

    /// The index of the innermost frame among those that are most the user's own.
    pub fn chosen(&self) -> Option<usize> {
        let best = self.ownership()?;
        self.0.iter().position(|frame| frame.ownership() == Some(best))
    }

    pub fn chosen_frame(&self) -> Option<&Placed> {
        self.chosen().map(|index| &self.0[index])
    }

    pub fn location(&self) -> Option<Location> {
        self.chosen_frame()?.location()
    }

    /// The frames outside the chosen one that are as much the user's own.
    pub fn callers(&self) -> impl Iterator<Item = &Placed> {
        let ownership = self.ownership();
        let outer = self.0.iter().skip(self.chosen().map_or(self.0.len(), |index| index + 1));
        outer.filter(move |frame| {
            frame.ownership() == ownership && ownership != Some(Ownership::Platform)
        })
    }
}

/// The state behind looking up frames, all of it built when first needed.
pub struct Placer {
    pub workspace: Workspace,
    symbols: Symbols,
    tracer: Option<Tracer>,
    traced: HashMap<TraceKey, Option<(String, LiteralPosition)>>,
}

/// A compiled text, a position in it, and the innermost caller in the workspace.
type TraceKey = (Arc<str>, LiteralPosition, Option<(String, u32)>);

impl Placer {
    pub fn new(workspace: Workspace) -> Self {
        Self { workspace, symbols: Symbols::default(), tracer: None, traced: HashMap::new() }
    }

    pub fn host(&mut self, call: &HostCall, transcript: &Transcript) -> Stack {
        let mut frames = Vec::new();
        for address in &call.frames {
            frames.extend_from_slice(self.symbols.frames(address));
        }
        undo_nvcc(&mut frames);
        undo_cubecl(&mut frames);
        if let Some(doctest) = &transcript.doctest {
            doctest.relocate(&mut frames, &mut self.workspace);
        }
        Stack(frames.iter().map(|frame| in_file(&mut self.workspace, frame)).collect())
    }

    /// `launch` tells apart equal kernels that are written in several places.
    pub fn device(
        &mut self,
        site: &DeviceSite,
        (transcript, pid): (&Transcript, u32),
        launch: &Stack,
    ) -> Stack {
        let place = |frame: &SourceFrame| match transcript.source(pid, &frame.file) {
            Some(text) if frame.line != 0 => self.in_string(frame, text, launch),
            _ => in_file(&mut self.workspace, frame),
        };
        Stack(site.frames.iter().map(place).map(Placed::at_assembly).collect())
    }

    fn in_string(&mut self, frame: &SourceFrame, text: &Arc<str>, launch: &Stack) -> Placed {
        let own = launch.0.iter().filter(|frame| frame.ownership() == Some(Ownership::Workspace));
        let callers: Vec<_> = own.filter_map(Placed::in_file).collect();
        let position = (frame.line, frame.column);
        let caller = callers.first().map(|&(file, line)| (file.to_owned(), line));
        let traced = self.traced.entry((text.clone(), position, caller)).or_insert_with(|| {
            let tracer = self.tracer.get_or_insert_with(|| Tracer::new(&self.workspace));
            let (file, written) =
                tracer.trace(&text.lines().collect::<Vec<_>>(), position, &callers)?;
            Some((file.to_owned(), written))
        });
        let (origin, position) = match traced {
            Some((file, written)) => (Origin::File(self.workspace.file(file)), *written),
            None => {
                let name = frame.file.rsplit('/').next().unwrap_or_default();
                (Origin::Memory { name: format!("<{name}>"), text: text.clone() }, position)
            }
        };
        Placed { function: frame.function.clone(), origin, position }
    }
}

/// Takes out what nvcc's rewriting of host code leaves in a stack.
fn undo_nvcc(frames: &mut Vec<SourceFrame>) {
    // `<<<>>>` calls a function that has the kernel's name and line, which calls the stubs.
    let is_stub = |frame: &SourceFrame| frame.function.as_ref().is_some_and(|it| it.contains(STUB));
    if let Some(stub) = frames.iter().rposition(is_stub) {
        frames.drain(..frames.len().min(stub + 2));
    }
    // It keeps lines, but not columns.
    let is_rewritten =
        |frame: &&mut SourceFrame| frame.file.ends_with(".cu") || frame.file.ends_with(".cuh");
    frames.iter_mut().filter(is_rewritten).for_each(|frame| frame.column = 0);
}

/// Starts the stack of a CubeCL launch at the user's call. The function that `#[cube(launch)]`
/// generates has the attribute's line, which would count as the user's.
fn undo_cubecl(frames: &mut Vec<SourceFrame>) {
    let is_launcher = |frame: &SourceFrame| {
        frame.file.ends_with("/src/compute/launcher.rs") && frame.file.contains("cubecl-core")
    };
    let is_generated = |frame: &SourceFrame| {
        let name = names::function(frame.function.as_deref().unwrap_or_default());
        matches!(name.rsplit("::").next(), Some("launch" | "launch_unchecked"))
    };
    if let Some(launcher) = frames.iter().rposition(is_launcher)
        && frames.get(launcher + 1).is_some_and(is_generated)
    {
        frames.drain(..launcher + 2);
    }
}

fn in_file(workspace: &mut Workspace, frame: &SourceFrame) -> Placed {
    let origin = match frame.line {
        0 => Origin::Unknown,
        _ => Origin::File(workspace.file(&frame.file)),
    };
    Placed { function: frame.function.clone(), origin, position: (frame.line, frame.column) }
}
