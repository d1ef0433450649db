//! Rewrites clang's unoptimized LLVM IR so that the optimizer keeps every access that could be a bug.
//!
//! ASan checks only what the optimizer has left, and the optimizer drops a read whose value nothing uses
//! and a write that nothing reads. No flag of clang's prevents that. A call of `llvm.sideeffect` that carries
//! the value does, and becomes no instruction. An empty `asm` would do too, but ASan does not look for a use
//! after return in a function that has one. A line that this module does not understand stays as it is.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, Write};

const KEEP: &str = "call void @llvm.sideeffect()";
const DECLARATION: &str = "declare void @llvm.sideeffect()";

/// Copies a module's IR to `output` with the added calls. `major` is the version of the clang that made it.
pub(super) fn rewrite(input: impl BufRead, output: &mut impl Write, major: u32) -> io::Result<()> {
    let mut module = Rewriter::new(major);
    let mut is_declared = false;
    for line in input.split(b'\n') {
        let line = line?;
        is_declared |= line.starts_with(DECLARATION.as_bytes());
        // LLVM escapes all but ASCII, except in comments.
        module.copy_line(&String::from_utf8_lossy(&line), output)?;
    }
    if is_declared {
        Ok(())
    } else {
        writeln!(output, "{DECLARATION}")
    }
}

/// A local variable.
#[derive(Default)]
struct Local {
    has_array: bool,
    /// `memcpy` has filled it, so a read of it may be optimized into a read of the source, which can fail.
    is_copied_to: bool,
}

struct Rewriter {
    has_opaque_pointers: bool,
    /// Tells the optimizer that a call touches none of the program's memory.
    touches_nothing: &'static str,
    /// The named types that hold an array.
    array_types: HashSet<String>,
    /// The current function's variables.
    locals: Vec<Local>,
    /// The pointers that are known to point into one of `locals`, each with that variable's index.
    pointers: HashMap<String, usize>,
    /// How many IR names `new_name` has generated.
    names: usize,
}

impl Rewriter {
    fn new(major: u32) -> Self {
        Self {
            has_opaque_pointers: major >= 15,
            touches_nothing: if major >= 16 {
                "memory(inaccessiblemem: readwrite)"
            } else {
                "inaccessiblememonly"
            },
            array_types: HashSet::new(),
            locals: Vec::new(),
            pointers: HashMap::new(),
            names: 0,
        }
    }

    fn copy_line(&mut self, line: &str, output: &mut impl Write) -> io::Result<()> {
        if let Some(instruction) = line.strip_prefix("  ") {
            return self.copy_instruction(instruction, output);
        }
        if line.starts_with("define ") {
            self.locals.clear();
            self.pointers.clear();
            // This attribute keeps null dereferences. clang's flag for it would also disable a UBSan check.
            return writeln!(
                output,
                "{}",
                line.replacen(" #", " null_pointer_is_valid #", 1)
            );
        }
        if line.starts_with("attributes #") {
            // `builtin` is removed, since it allows the optimizer to drop a `new` and its `delete`.
            return writeln!(output, "{}", line.replacen(" builtin ", " ", 1));
        }
        writeln!(output, "{line}")?;
        match line.split_once(" = ") {
            Some((name, definition)) if name.starts_with('%') => self.note_type(name, definition),
            Some((name, definition)) if name.starts_with('@') => {
                self.keep_global(name, definition, output)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn note_type(&mut self, name: &str, definition: &str) {
        // A byte array at the end of a packed type is clang's padding, not an array of the program's.
        let is_padded = definition.starts_with("type <{") && definition.ends_with(" x i8] }>");
        let fields = definition
            .trim_start_matches("type ")
            .trim_matches(['<', '{', ' ', '}', '>']);
        let mut fields: Vec<_> = split_outside_brackets(fields, b',').collect();
        if is_padded {
            fields.pop();
        }
        if !name.contains("union.") && fields.iter().any(|field| self.has_array(field)) {
            self.array_types.insert(name.to_owned());
        }
    }

    fn has_array(&self, kind: &str) -> bool {
        kind.starts_with('[') && !kind.ends_with('*') || self.array_types.contains(kind)
    }

    /// The optimizer drops the writes to a static array unless something else may read it.
    fn keep_global(
        &mut self,
        name: &str,
        definition: &str,
        output: &mut impl Write,
    ) -> io::Result<()> {
        let Some(rest) = definition.strip_prefix("internal global ") else {
            return Ok(());
        };
        let kind = split_outside_brackets(rest, b' ')
            .next()
            .unwrap_or_default();
        if !self.has_array(kind) {
            return Ok(());
        }
        let pointer = if self.has_opaque_pointers {
            "ptr".to_owned()
        } else {
            format!("{kind}*")
        };
        // What is in this section does not reach the object file.
        let keeper = self.new_name();
        writeln!(
            output,
            "@{keeper} = weak global {pointer} {name}, section \"llvm.metadata\""
        )
    }

    fn copy_instruction(&mut self, instruction: &str, output: &mut impl Write) -> io::Result<()> {
        if let Some(call) = instruction.strip_prefix("call void @llvm.") {
            self.before_intrinsic(call, output)?;
        }
        writeln!(output, "  {instruction}")?;
        let Some((name, operation)) = instruction
            .split_once(" = ")
            .filter(|(name, _)| name.starts_with('%'))
        else {
            return Ok(());
        };
        let (opcode, operands) = operation.split_once(' ').unwrap_or_default();
        let kept_type = match opcode {
            "load" => self.type_of_unsafe_load(operands),
            "call" => type_of_string_function(operands),
            _ => {
                self.follow_pointer(name, opcode, operands);
                None
            }
        };
        let Some(kind) = kept_type else { return Ok(()) };
        self.keep_value(kind, name, output)
    }

    fn keep_value(&mut self, kind: &str, name: &str, output: &mut impl Write) -> io::Result<()> {
        let effects = self.touches_nothing;
        if kind != "ptr" && !kind.ends_with('*') {
            return writeln!(output, "  {KEEP} {effects} [ \"keep\"({kind} {name}) ]");
        }
        // To hand over the pointer itself would force a variable that it points to into memory.
        let test = format!("%{}", self.new_name());
        writeln!(output, "  {test} = icmp eq {kind} {name}, null")?;
        self.keep_value("i1", &test, output)
    }

    fn new_name(&mut self) -> String {
        self.names += 1;
        format!("cgfuzz.kept.{}", self.names)
    }

    fn before_intrinsic(&mut self, call: &str, output: &mut impl Write) -> io::Result<()> {
        let Some((name, rest)) = call.split_once('(') else {
            return Ok(());
        };
        let arguments = rest.rsplit_once(')').unwrap_or_default().0;
        let mut arguments = split_outside_brackets(arguments, b',');
        if name.starts_with("memcpy.") || name.starts_with("memmove.") {
            if let Some(index) = arguments
                .next()
                .and_then(|destination| self.local_at(destination))
            {
                self.locals[index].is_copied_to = true;
            }
        } else if name.starts_with("lifetime.end")
            && let Some(pointer) = arguments.last()
            && self
                .local_at(pointer)
                .is_some_and(|index| self.locals[index].has_array)
        {
            // The call may read the array, so the writes to it stay.
            writeln!(output, "  {KEEP} [ \"keep\"({pointer}) ]")?;
        }
        Ok(())
    }

    /// The variable that an operand such as `ptr align 4 %name` points into.
    fn local_at(&self, operand: &str) -> Option<usize> {
        self.pointers.get(operand.rsplit(' ').next()?).copied()
    }

    fn follow_pointer(&mut self, name: &str, opcode: &str, operands: &str) {
        let mut parts =
            split_outside_brackets(operands, b',').filter(|part| !part.starts_with('!'));
        let local = match opcode {
            "alloca" => {
                let has_array = parts.next().is_some_and(|kind| self.has_array(kind));
                self.locals.push(Local {
                    has_array,
                    ..Local::default()
                });
                Some(self.locals.len() - 1)
            }
            "bitcast" => operands
                .split_once(" to ")
                .and_then(|(from, _)| self.local_at(from)),
            "getelementptr" => {
                let base = parts.nth(1).and_then(|base| self.local_at(base));
                base.filter(|_| parts.all(|index| !index.contains('%')))
            }
            _ => None,
        };
        self.pointers
            .extend(local.map(|index| (name.to_owned(), index)));
    }

    /// The type that a load yields, unless the load cannot fail or stays anyway.
    fn type_of_unsafe_load<'line>(&self, operands: &'line str) -> Option<&'line str> {
        let mut parts = split_outside_brackets(operands, b',');
        let kind = parts.next()?;
        let pointer = parts.next()?;
        let is_global = pointer.rsplit(' ').next()?.starts_with('@');
        let is_safe = is_global
            || self
                .local_at(pointer)
                .is_some_and(|index| !self.locals[index].is_copied_to);
        let is_sanitizer_code = parts.any(|part| part.starts_with("!nosanitize"));
        (fits_a_register(kind) && !is_safe && !is_sanitizer_code).then_some(kind)
    }
}

/// The C library declares `strlen`, `memchr` and their like pure, so a call with an unused result is dropped.
fn type_of_string_function(operands: &str) -> Option<&str> {
    let (result, callee) = operands.split_once('(')?.0.rsplit_once(" @")?;
    let kind = result.rsplit(' ').next()?;
    let is_string_function = ["str", "mem", "wcs", "wmem"]
        .iter()
        .any(|start| callee.starts_with(start));
    (is_string_function && fits_a_register(kind)).then_some(kind)
}

fn fits_a_register(kind: &str) -> bool {
    let is_typed_pointer =
        kind.ends_with('*') && !kind.starts_with("volatile ") && !kind.starts_with("atomic ");
    is_typed_pointer || ["i8", "i16", "i32", "i64", "ptr", "float", "double"].contains(&kind)
}

/// The trimmed parts between those separators that are in no brackets or quotes.
fn split_outside_brackets(text: &str, separator: u8) -> impl Iterator<Item = &str> {
    let mut depth = 0_i64;
    let mut is_quoted = false;
    let is_boundary = move |letter: char| {
        match letter {
            '"' => is_quoted = !is_quoted,
            '(' | '[' | '{' | '<' if !is_quoted => depth += 1,
            ')' | ']' | '}' | '>' if !is_quoted => depth -= 1,
            _ => {}
        }
        letter == char::from(separator) && depth == 0 && !is_quoted
    };
    text.split(is_boundary).map(str::trim)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    fn rewritten(module: &str) -> String {
        let mut output = Vec::new();
        super::rewrite(module.as_bytes(), &mut output, 19).unwrap();
        String::from_utf8(output).unwrap()
    }

    #[test]
    fn only_loads_that_could_fail_are_kept() {
        let output = rewritten(
            "define i32 @f(ptr %p) #0 {
  %local = alloca %\"struct.a, b\", align 4
  %field = getelementptr inbounds %\"struct.a, b\", ptr %local, i32 0, i32 1, !dbg !7
  %safe = load i32, ptr %field, align 4
  %global = load i32, ptr @count, align 4
  %element = getelementptr inbounds i8, ptr %local, i64 %index
  %indexed = load i8, ptr %element, align 1
  %foreign = load i32, ptr %p, align 4
}",
        );
        let kept = output
            .lines()
            .filter_map(|line| line.split_once("\"keep\"(")?.1.split_once(')'));
        assert_eq!(
            kept.map(|(value, _)| value).collect::<Vec<_>>(),
            ["i8 %indexed", "i32 %foreign"]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_instruction_is_lost(line in "  (%a = )?(load|call|alloca|bitcast|call void @llvm.memcpy.)[ %a,\"(){}@é*]{0,20}") {
            prop_assert!(rewritten(&line).lines().any(|copied| copied == line));
        }
    }
}
