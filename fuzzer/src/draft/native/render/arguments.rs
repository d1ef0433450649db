//! Writes the arguments of a call, and declares the variables and callbacks that they need.

use super::Writer;
use crate::draft::native::plan::{Argument, Form, FunctionId, Slot, Step, Value};
use crate::draft::native::read::{Kind, Parameter, Standard, Style, Type};
use crate::draft::native::roles::Role;
use crate::draft::words::Words;

const BUFFER_SIZE: &str = "1 << 16";
const SMALL_BUFFER_SIZE: &str = "256";

fn argument_of(function: FunctionId, at: usize) -> Value {
    Value {
        step: function,
        slot: Slot::Argument(at),
    }
}

impl Writer<'_> {
    /// What stands before the parentheses of a call, and what stands in them.
    pub(super) fn callee(
        &mut self,
        id: FunctionId,
        arguments: &[Argument],
    ) -> (String, Vec<String>) {
        let function = self.catalog.function(id);
        // A length may come before its buffer, which must then be declared first.
        for (at, argument) in arguments.iter().enumerate() {
            if matches!(argument, Argument::Buffer)
                || *argument == Argument::Address(Box::new(Argument::Buffer))
            {
                self.declare_buffer(id, at);
            }
        }
        let mut written: Vec<_> = (0..arguments.len())
            .map(|at| {
                self.expression(
                    id,
                    at,
                    &arguments[at],
                    &function.parameters[at].ty,
                    arguments,
                )
            })
            .collect();
        if function.style != Style::Method {
            return (function.name.clone(), written);
        }
        let object = written.remove(0);
        let callee = match object.strip_prefix('*') {
            Some(pointer) => format!("{pointer}->{}", function.short_name()),
            None => format!("{object}.{}", function.short_name()),
        };
        (callee, written)
    }

    fn cast(&self, expression: &str, from: &str, to: &Type) -> String {
        let is_same = to.spelling == from
            || to.pointee().is_some_and(|pointee| {
                let own = if from.contains("char") {
                    Kind::Char
                } else {
                    Kind::Byte
                };
                let fits = pointee.kind == Kind::Void || pointee.kind == own;
                fits && (pointee.is_const || !from.starts_with("const"))
            });
        match (is_same, self.is_cxx, to.pointee()) {
            (true, ..) => expression.to_owned(),
            (false, true, Some(pointee)) if pointee.is_const || !from.starts_with("const") => {
                format!("reinterpret_cast<{}>({expression})", to.spelling)
            }
            (false, true, None) => format!("static_cast<{}>({expression})", to.spelling),
            _ if expression.contains(" + ") => format!("({})({expression})", to.spelling),
            _ => format!("({}){expression}", to.spelling),
        }
    }

    /// The input's first byte in this form, and the type of that.
    fn start_of(&self, form: Form) -> (&'static str, &'static str) {
        match form {
            Form::Text if self.is_cxx => ("&text[0]", "char *"),
            Form::Text => ("text", "char *"),

            Form::Copy => ("copy", "uint8_t *"),
            _ => ("data", "const uint8_t *"),
        }
    }

    fn expression(
        &mut self,
        id: FunctionId,
        at: usize,
        argument: &Argument,
        ty: &Type,
        all: &[Argument],
    ) -> String {
        let function = self.catalog.function(id);
        let parameter = &function.parameters[at];
        match argument {
            Argument::Input(form) => self.input(*form, ty),
            Argument::Size => self.cast("size", "size_t", ty),
            Argument::End(buffer) => {
                let (start, from) = self.start_of(all[*buffer].form().unwrap_or(Form::Data));
                self.cast(&format!("{start} + size"), from, ty)
            }
            Argument::Allocation(size) => self.allocate(id, at, *size),
            Argument::Buffer => self.names[&argument_of(id, at)].clone(),
            Argument::Capacity(buffer) => {
                let name = &self.names[&argument_of(id, *buffer)];
                let is_bytes = element_of(&function.parameters[*buffer].ty).is_bytes();
                if is_bytes {
                    format!("sizeof {name}")
                } else {
                    SMALL_BUFFER_SIZE.to_owned()
                }
            }
            Argument::Address(inner) => {
                let pointee = ty.pointee().unwrap_or(ty);
                let value = self.expression(id, at, inner, pointee, all);
                let name = self
                    .variables
                    .take_for(function, name_or(parameter, "length"), pointee);
                self.line(&format!("{} = {value};", pointee.declare(&name)));
                format!("&{name}")
            }
            Argument::Zeroed => self.zeroed(id, at),
            Argument::Callbacks(result) => {
                let address = self.zeroed(id, at);
                self.fill_with_stubs(address.trim_start_matches('&'), ty, *result);
                address
            }
            Argument::Callback(result) => self.stub_for(function, parameter, *result),
            Argument::Sink if ty.target().kind == Kind::Standard(Standard::File) => {
                "sink".to_owned()
            }
            Argument::Sink => {
                self.headers.insert("sstream");
                let name = self.variables.take(["output".to_owned()]);
                self.line(&format!("std::ostringstream {name};"));
                if ty.is_nullable() {
                    format!("&{name}")
                } else {
                    name
                }
            }
            Argument::Value(value) | Argument::Stream(value) => self.pass(*value, ty),
            Argument::Null => self.null().to_owned(),
            Argument::Choice(values) => self.choice(parameter, values),
            Argument::Guess(text) => text.clone(),
            Argument::Index(..) => self.counters[&id].clone(),
        }
    }

    fn input(&mut self, form: Form, ty: &Type) -> String {
        let by_address = |name: &str| {
            if ty.is_nullable() {
                format!("&{name}")
            } else {
                name.to_owned()
            }
        };
        match form {
            Form::Text if self.is_cxx && ty.spelling == "const char *" => "text.c_str()".to_owned(),
            Form::Data | Form::Copy | Form::Text => {
                let (start, from) = self.start_of(form);
                self.cast(start, from, ty)
            }
            Form::File => "file".to_owned(),
            Form::Reader => self.reader(ty),
            Form::Path if ty.is_nullable() => self.cast("path", "char *", ty),
            Form::Path => "path".to_owned(),
            Form::Descriptor => "fileno(file)".to_owned(),
            Form::Standard(Standard::InStream) => by_address("stream"),
            Form::Standard(Standard::String) if ty.spelling.ends_with("&&") => {
                "std::string(text)".to_owned()
            }
            Form::Standard(Standard::String | Standard::File | Standard::OutStream) => {
                by_address("text")
            }
            Form::Standard(Standard::Bytes) => {
                self.headers.insert("vector");
                format!("{}(data, data + size)", ty.target().spelling)
            }
            Form::Standard(Standard::View) if ty.spelling.contains("span") => {
                format!("{}(data, size)", ty.target().spelling)
            }
            Form::Standard(Standard::View) => format!(
                "{}(reinterpret_cast<const char *>(data), size)",
                ty.target().spelling
            ),
        }
    }

    /// Takes the address of a value, or follows it, as the parameter needs.
    fn pass(&self, value: Value, wanted: &Type) -> String {
        let (name, ty) = (&self.names[&value], self.catalog.type_of(value));
        let wants_address = wanted.pointee().is_some_and(|pointee| {
            pointee.pointee().is_some() && ty.pointee().is_some_and(|own| own.pointee().is_none())
        });
        match (ty.pointee(), ty.is_nullable(), wanted.is_nullable()) {
            _ if wants_address => format!("&{name}"),
            (Some(own), _, true) if own.is_const && !wanted.target().is_const => {
                format!("({}){name}", wanted.spelling)
            }
            (Some(_), _, true) | (None, false, false) => name.clone(),
            (None, true, true) => format!("&*{name}"),
            (_, true, false) | (Some(_), false, false) => format!("*{name}"),
            (None, false, true) => format!("&{name}"),
        }
    }

    fn declare_buffer(&mut self, id: FunctionId, at: usize) {
        let function = self.catalog.function(id);
        let parameter = &function.parameters[at];
        let element = element_of(&parameter.ty);
        let wish = if parameter.words.has("next") {
            "output"
        } else {
            name_or(parameter, "output")
        };
        let name = self.variables.take_for(function, wish, element);
        let declared = if element.kind == Kind::Void {
            format!("uint8_t {name}")
        } else {
            element.declare(&name)
        };
        let has_size = self.catalog.roles(id).contains(&Role::SizeOf(at));
        self.line(&match &parameter.ty.kind {
            Kind::Array(_, length) => format!("{declared}[{length}];"),
            _ if !element.is_bytes() || has_size && parameter.words.has_part("err msg") => {
                format!("{declared}[{SMALL_BUFFER_SIZE}];")
            }
            _ => format!("static {declared}[{BUFFER_SIZE}];"),
        });
        self.names.insert(argument_of(id, at), name);
    }

    fn allocate(&mut self, id: FunctionId, at: usize, size: Value) -> String {
        let function = self.catalog.function(id);
        let parameter = &function.parameters[at];
        let name = self
            .variables
            .take_for(function, name_or(parameter, "output"), &parameter.ty);
        let has_more =
            function.omits_terminator() || self.catalog.function(size.step).omits_terminator();
        let mut call = format!(
            "malloc({}{})",
            self.names[&size],
            if has_more { " + 1" } else { "" }
        );
        if self.is_cxx {
            call = format!("static_cast<{}>({call})", parameter.ty.spelling);
        }
        self.headers.insert("stdlib.h");
        self.line(&format!("{} = {call};", parameter.ty.declare(&name)));
        self.names.insert(argument_of(id, at), name.clone());
        name
    }

    fn zeroed(&mut self, id: FunctionId, at: usize) -> String {
        let function = self.catalog.function(id);
        let parameter = &function.parameters[at];
        let value = argument_of(id, at);
        let ty = self.catalog.type_of(value);
        let name = self.variables.take_for(function, &parameter.name, ty);
        let declared = ty.declare(&name);
        // The library may keep the address, and fill the struct in a later round.
        let step = self.plan.step(id);
        let may_be_kept = step.is_some_and(|step| {
            step.releases.is_empty() && self.plan.lineage(step.parent).any(|outer| outer.repeats)
        });
        let storage = if may_be_kept { "static " } else { "" };
        match ty.kind {
            Kind::Pointer(_) => self.line(&format!("{declared} = {};", self.null())),
            Kind::Integer { .. } | Kind::Float | Kind::Char | Kind::Byte => {
                self.line(&format!("{declared} = 0;"));
            }
            _ if self.is_cxx => self.line(&format!("{declared}{{}};")),
            Kind::Record(_) => {
                self.headers.insert("string.h");
                self.line(&format!("{storage}{declared};"));
                self.line(&format!("memset(&{name}, 0, sizeof {name});"));
            }
            _ => self.line(&format!("{declared} = 0;")),
        }
        let fields = self
            .catalog
            .interface
            .fields_of(ty)
            .filter(|_| !ty.is_nullable());
        for field in fields.unwrap_or_default() {
            if let Some(stamp) = self.catalog.stamp(ty, field, &name) {
                self.line(&format!("{name}.{} = {stamp};", field.name));
            }
        }
        if !matches!(ty.kind, Kind::Record(_)) {
            self.single_variables.push(name.clone());
        }
        self.names.insert(value, name.clone());
        if parameter.ty.pointee().is_some() {
            format!("&{name}")
        } else {
            name
        }
    }

    fn choice(&mut self, parameter: &Parameter, values: &[String]) -> String {
        let ty = &parameter.ty;
        match values {
            [text] if text.starts_with('"') && ty.pointee().is_some() => {
                self.cast(text, "const char *", ty)
            }
            [only] => only.clone(),
            [one, other]
                if [["0", "1"], ["1", "0"], ["false", "true"], ["true", "false"]]
                    .contains(&[one.as_str(), other.as_str()]) =>
            {
                self.pick_among(2)
            }
            _ => {
                let noun = Words::of(name_or(parameter, "mode")).snake_case();
                let name = self
                    .variables
                    .take([format!("{}_choices", noun.trim_end_matches('s'))]);
                let start = format!("static const {}[] = {{", ty.declare(&name));
                let list = values.join(", ");
                if self.depth * 2 + start.len() + list.len() + 2 <= super::WIDTH {
                    self.line(&format!("{start}{list}}};"));
                } else {
                    self.line(&start);
                    values
                        .iter()
                        .for_each(|value| self.line(&format!("    {value},")));
                    self.line("};");
                }
                format!("{name}[{}]", self.pick_among(values.len()))
            }
        }
    }

    /// An index from the input's length. Each choice takes another digit of it, so that all combinations occur.
    fn pick_among(&mut self, count: usize) -> String {
        const MAX_PERIOD: usize = 24;
        let divisor = if self.period * count > MAX_PERIOD {
            1
        } else {
            self.period
        };
        self.period = divisor * count;
        if divisor == 1 {
            format!("size % {count}")
        } else {
            format!("size / {divisor} % {count}")
        }
    }

    /// For a call on a stream, points that at the input and at a buffer for the output.
    pub(super) fn point_stream_at_input(&mut self, step: &Step) {
        let Some(&Argument::Stream(stream)) = step.arguments.first() else {
            return;
        };
        let (next_in, ty) = self.field(stream, "next_in");
        let start = self.cast("data", "const uint8_t *", &ty);
        self.line(&format!("{next_in} = {start};"));
        let (avail_in, ty) = self.field(stream, "avail_in");
        let size = self.cast("size", "size_t", &ty);
        self.line(&format!("{avail_in} = {size};"));
    }

    pub(super) fn point_stream_at_output(&mut self, step: &Step) {
        let Some(&Argument::Stream(stream)) = step.arguments.first() else {
            return;
        };
        let name = self.variables.take(["output".to_owned()]);
        self.line(&format!("static uint8_t {name}[{BUFFER_SIZE}];"));
        let (next_out, ty) = self.field(stream, "next_out");
        let start = self.cast(&name, "uint8_t *", &ty);
        self.line(&format!("{next_out} = {start};"));
        let (avail_out, _) = self.field(stream, "avail_out");
        self.line(&format!("{avail_out} = sizeof {name};"));
    }

    /// A field of a value as an expression, and its type.
    fn field(&self, value: Value, name: &str) -> (String, Type) {
        let ty = self.catalog.type_of(value);
        let mut fields = self.catalog.interface.fields_of(ty).into_iter().flatten();
        let field = fields
            .find(|field| field.name == name)
            .map_or(ty, |field| &field.ty);
        let sign = if ty.is_nullable() { "->" } else { "." };
        (format!("{}{sign}{name}", self.names[&value]), field.clone())
    }
}

fn name_or<'a>(parameter: &'a Parameter, otherwise: &'a str) -> &'a str {
    if parameter.name.is_empty() {
        otherwise
    } else {
        &parameter.name
    }
}

/// The type of a buffer's elements, through any pointers.
fn element_of(ty: &Type) -> &Type {
    match &ty.kind {
        Kind::Pointer(inner) => element_of(inner),
        Kind::Array(inner, _) => inner,
        _ => ty,
    }
}
