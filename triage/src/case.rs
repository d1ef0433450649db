//! What it takes to show a bug: an input, and for a stateful bug the inputs that ran before it.

use cgfuzz_runner::MemorySetup;

/// Inputs in order. The bytes are also the file format: a little-endian u32 size before each input.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct History(Vec<u8>);

impl History {
    /// The bytes are not checked. If they were cut short, `inputs` yields only the complete inputs.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn inputs(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.0.as_slice();
        std::iter::from_fn(move || {
            let (size, after) = rest.split_first_chunk()?;
            let (input, after) = after.split_at_checked(u32::from_le_bytes(*size) as usize)?;
            rest = after;
            Some(input)
        })
    }
}

impl<'a> FromIterator<&'a [u8]> for History {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(inputs: I) -> Self {
        let mut bytes = Vec::new();
        for input in inputs {
            bytes.extend_from_slice(&(input.len() as u32).to_le_bytes());
            bytes.extend_from_slice(input);
        }
        Self(bytes)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Case {
    pub history: History,
    pub input: Vec<u8>,
    /// For a bug that rests on uninitialized memory or on the heap's layout.
    pub memory: MemorySetup,
}

impl Case {
    pub fn alone(input: &[u8]) -> Self {
        Self::of_sequence(&[input])
    }

    #[must_use]
    pub fn with_memory(self, memory: MemorySetup) -> Self {
        Self { memory, ..self }
    }

    /// The last of `inputs` is the one that fails.
    pub fn of_sequence(inputs: &[&[u8]]) -> Self {
        let (input, earlier) = inputs
            .split_last()
            .map_or((&[][..], inputs), |(last, earlier)| (*last, earlier));
        Self {
            history: earlier.iter().copied().collect(),
            input: input.to_vec(),
            memory: MemorySetup::default(),
        }
    }

    pub fn sequence(&self) -> Vec<&[u8]> {
        self.history
            .inputs()
            .chain([self.input.as_slice()])
            .collect()
    }
}
