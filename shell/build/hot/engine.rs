//! Renumbers the engine's functions, since wasmtime lays their code out in that order.

use std::convert::Infallible;

use glob::Pattern;
use wasm_encoder::reencode::{Error, Reencode, ReencodeComponent};
use wasm_encoder::{CodeSection, Component, FunctionSection, Module, ModuleSection};
use wasmparser::{
    CodeSectionReader, CustomSectionReader, FunctionSectionReader, KnownCustom, Name, Parser,
    Payload, TypeRef,
};
use wasmtime::Result;

const HOT_FUNCTIONS: &str = include_str!("engine.txt");

/// Also drops the functions' names, which would be read at every start.
pub fn arrange(component: &[u8]) -> Result<Vec<u8>> {
    let hot = HOT_FUNCTIONS
        .lines()
        .map(Pattern::new)
        .collect::<Result<_, _>>()?;
    let mut arranged = Component::new();
    Arranger { hot }.parse_component(&mut arranged, Parser::new(0), component)?;
    Ok(arranged.finish())
}

struct Arranger {
    hot: Vec<Pattern>,
}

impl Reencode for Arranger {
    type Error = Infallible;
}

impl ReencodeComponent for Arranger {
    fn parse_component_submodule(
        &mut self,
        component: &mut Component,
        _: Parser,
        module: &[u8],
    ) -> Result<(), Error> {
        let mut arranged = Module::new();
        Renumbering::of(module, &self.hot)?.parse_core_module(
            &mut arranged,
            Parser::new(0),
            module,
        )?;
        component.section(&ModuleSection(&arranged));
        Ok(())
    }
}

struct Renumbering {
    /// By old index. Imports keep theirs.
    new_indices: Vec<u32>,
    imports: usize,
}

impl Renumbering {
    fn of(module: &[u8], hot: &[Pattern]) -> Result<Self, Error> {
        let (mut imports, mut names) = (0, Vec::new());
        for payload in Parser::new(0).parse_all(module) {
            match payload? {
                Payload::ImportSection(section) => {
                    for import in section.into_imports() {
                        imports += usize::from(matches!(import?.ty, TypeRef::Func(_)));
                    }
                    names.resize(imports, "");
                }
                Payload::FunctionSection(section) => {
                    names.resize(imports + section.count() as usize, "")
                }
                Payload::CustomSection(section) => read_names(&section, &mut names)?,
                _ => {}
            }
        }
        let mut order: Vec<_> = (0..names.len()).collect();
        order[imports..].sort_by_cached_key(|&old| {
            hot.iter()
                .position(|pattern| pattern.matches(names[old]))
                .unwrap_or(hot.len())
        });
        let mut new_indices = vec![0; order.len()];
        (0..)
            .zip(order)
            .for_each(|(new, old)| new_indices[old] = new);
        Ok(Self {
            new_indices,
            imports,
        })
    }

    /// Of a section with one entry for each function that the module defines.
    fn reorder<T>(&self, entries: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut entries: Vec<_> = self.new_indices[self.imports..]
            .iter()
            .copied()
            .zip(entries)
            .collect();
        entries.sort_by_key(|(new, _)| *new);
        entries.into_iter().map(|(_, entry)| entry).collect()
    }
}

fn read_names<'a>(section: &CustomSectionReader<'a>, names: &mut [&'a str]) -> Result<(), Error> {
    if let KnownCustom::Name(parts) = section.as_known() {
        for part in parts {
            if let Name::Function(functions) = part? {
                for function in functions {
                    let function = function?;
                    names[function.index as usize] = function.name;
                }
            }
        }
    }
    Ok(())
}

impl Reencode for Renumbering {
    type Error = Infallible;

    fn function_index(&mut self, old: u32) -> Result<u32, Error> {
        Ok(self.new_indices[old as usize])
    }

    fn parse_function_section(
        &mut self,
        functions: &mut FunctionSection,
        section: FunctionSectionReader,
    ) -> Result<(), Error> {
        for signature in self.reorder(section) {
            functions.function(signature?);
        }
        Ok(())
    }

    fn parse_code_section(
        &mut self,
        code: &mut CodeSection,
        section: CodeSectionReader,
    ) -> Result<(), Error> {
        self.reorder(section)
            .into_iter()
            .try_for_each(|body| self.parse_function_body(code, body?))
    }

    fn parse_custom_section(
        &mut self,
        module: &mut Module,
        section: CustomSectionReader,
    ) -> Result<(), Error> {
        if let KnownCustom::Name(names) = section.as_known()
            && crate::config::keeps_symbols()
        {
            module.section(&self.custom_name_section(names)?);
        }
        Ok(())
    }
}
