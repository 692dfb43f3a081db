//! A PTX module with every name resolved.

use cranelift_entity::{PrimaryMap, entity_impl};

use crate::syntax::architecture::Architecture;
use crate::syntax::instruction::{Instruction, Operand, Space, Type};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);
        entity_impl!($name);
    )*};
}

ids! {
    FunctionId,
    /// Any variable of the module, those declared in functions and parameter lists too.
    VariableId,
    /// Within one function. Registers of one name in different scopes are different registers.
    RegisterId,
    /// Within one function.
    LabelId,
    FileId,
    LocationId,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Module {
    /// The ISA version, major and minor.
    pub version: (u32, u32),
    /// The words of `.target`, such as `sm_80` and `debug`.
    pub target: Vec<String>,
    pub variables: PrimaryMap<VariableId, Variable>,
    /// A declaration and its definition are one function.
    pub functions: PrimaryMap<FunctionId, Function>,
    pub files: PrimaryMap<FileId, String>,
    pub locations: PrimaryMap<LocationId, Location>,
    /// Each `.alias` and the function that it stands for. Code names only the latter.
    pub aliases: Vec<(FunctionId, FunctionId)>,
    /// What follows [`NOTE_PREFIX`] in the comments that end the text. They are not printed.
    pub notes: Vec<std::sync::Arc<str>>,
}

/// How the comments start in which gpusan's compilers pass a kernel's types on to its runtime.
pub const NOTE_PREFIX: &str = "// gpusan-";

/// A `.loc` directive. Equal ones share an id.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub file: FileId,
    /// 0 for code that belongs to no line.
    pub line: u32,
    pub column: u32,
    /// The mangled name of the inlined function that holds the line.
    pub function: Option<String>,
    pub inlined_at: Option<LocationId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linkage {
    #[default]
    Internal,
    Visible,
    Extern,
    Weak,
    Common,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    pub space: Space,
    pub linkage: Linkage,
    pub element: Type,
    /// In bytes. `None` for an array of no stated length, as dynamic shared memory is.
    pub size: Option<u64>,
    pub alignment: u32,
    pub managed: bool,
    /// `texref`, `samplerref` or `surfref`, for a variable that is such a handle.
    pub handle: Option<&'static str>,
    /// The function that declares it; `None` at module scope.
    pub owner: Option<FunctionId>,
    pub initializer: Option<Initializer>,
}

/// The first bytes of a variable; the rest are zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Initializer {
    pub bytes: Vec<u8>,
    pub relocations: Vec<Relocation>,
}

/// An address within an initialiser.
#[derive(Clone, Debug, PartialEq)]
pub struct Relocation {
    pub offset: u64,
    pub symbol: Symbol,
    pub addend: i64,
    /// Whether it is written `generic(name)`.
    pub generic: bool,
    /// For the `0xFF00(name)` form, which single byte of the address goes here; else all eight.
    pub byte: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    Variable(VariableId),
    Function(FunctionId),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    pub name: String,
    pub is_kernel: bool,
    pub linkage: Linkage,
    pub parameters: Vec<Parameter>,
    pub results: Vec<Parameter>,
    /// `.maxntid`, `.reqntid`, `.noreturn` and the like, without the dot.
    pub directives: Vec<(String, Vec<u32>)>,
    pub registers: PrimaryMap<RegisterId, Register>,
    pub labels: PrimaryMap<LabelId, Label>,
    /// The variables declared in the body, in any scope.
    pub variables: Vec<VariableId>,
    /// `None` for a function that is only declared.
    pub body: Option<Vec<Statement>>,
    pub ptx_line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    Variable(VariableId),
    Register(RegisterId),
}

/// A scalar register. A vector register becomes one of these per element.
#[derive(Clone, Debug, PartialEq)]
pub struct Register {
    pub name: String,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Label {
    Code,
    /// A `.branchtargets` list for `brx.idx`.
    BranchTargets(Vec<LabelId>),
    /// A `.callprototype` or `.calltargets` directive, as written.
    CallSignature(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Label(LabelId),
    Instruction(Instruction),
    Pragma(String),
}

impl Statement {
    /// For the pragma before a load that the compiler has widened, a bit for each byte that is used.
    pub fn used_bytes_mask(&self) -> Option<u32> {
        let Statement::Pragma(pragma) = self else { return None };
        let mask = pragma.strip_prefix("used_bytes_mask")?.trim();
        match mask.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16).ok(),
            None => mask.parse().ok(),
        }
    }
}

impl Module {
    pub fn architecture(&self) -> Architecture {
        self.target.iter().find_map(|word| Architecture::named(word)).unwrap_or_default()
    }

    /// Whether it was compiled for debugging, and so is not optimised.
    pub fn is_debug(&self) -> bool {
        self.target.iter().any(|word| word == "debug")
    }

    /// Where each of a kernel's parameters lies in its parameter buffer.
    pub fn parameter_layout(&self, kernel: FunctionId) -> Vec<(VariableId, std::ops::Range<u64>)> {
        self.layout_of(&self.functions[kernel].parameters)
    }

    pub(crate) fn layout_of(
        &self,
        parameters: &[Parameter],
    ) -> Vec<(VariableId, std::ops::Range<u64>)> {
        let mut end = 0u64;
        let variables = parameters.iter().filter_map(|parameter| match parameter {
            Parameter::Variable(id) => Some(*id),
            Parameter::Register(_) => None,
        });
        variables
            .map(|id| {
                let variable = &self.variables[id];
                let start = end.next_multiple_of(u64::from(variable.alignment.max(1)));
                end = start + variable.size.unwrap_or(0);
                (id, start..end)
            })
            .collect()
    }

    /// Makes every use of an alias a use of the function that it stands for.
    pub(crate) fn resolve_aliases(&mut self) {
        if self.aliases.is_empty() {
            return;
        }
        let targets: rustc_hash::FxHashMap<_, _> = self.aliases.iter().copied().collect();
        self.map_symbols(|symbol| match symbol {
            Symbol::Function(id) => Symbol::Function(*targets.get(&id).unwrap_or(&id)),
            Symbol::Variable(_) => symbol,
        });
    }

    /// Replaces every use of a symbol, in code and in initialisers.
    pub(crate) fn map_symbols(&mut self, map: impl Fn(Symbol) -> Symbol) {
        for function in self.functions.values_mut() {
            function.for_each_operand(|operand| operand.map_symbol(&map));
        }
        let initializers = self.variables.values_mut().flat_map(|v| &mut v.initializer);
        for relocation in initializers.flat_map(|initializer| &mut initializer.relocations) {
            relocation.symbol = map(relocation.symbol);
        }
    }
}

impl Function {
    /// The variables and functions that its instructions name, once for each use.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        let mut symbols = Vec::new();
        for operand in self.instructions().flat_map(|(_, instruction)| &instruction.operands) {
            operand.collect_symbols(&mut symbols);
        }
        symbols.into_iter()
    }

    pub(crate) fn instructions_mut(&mut self) -> impl Iterator<Item = &mut Instruction> {
        self.body.iter_mut().flatten().filter_map(|statement| match statement {
            Statement::Instruction(instruction) => Some(instruction),
            _ => None,
        })
    }

    /// Visits every operand that holds no others.
    pub(crate) fn for_each_operand(&mut self, mut visit: impl FnMut(&mut Operand)) {
        for operand in self.instructions_mut().flat_map(|instruction| &mut instruction.operands) {
            operand.for_each_leaf(&mut visit);
        }
    }

    /// The body's instructions, each with its index among the statements.
    pub fn instructions(&self) -> impl Iterator<Item = (usize, &Instruction)> {
        self.body.iter().flatten().enumerate().filter_map(|(index, statement)| match statement {
            Statement::Instruction(instruction) => Some((index, instruction)),
            _ => None,
        })
    }
}
