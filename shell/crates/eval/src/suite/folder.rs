//! What a suite's rows share: its files, its agent and its judge.

use std::collections::BTreeSet;
use std::fs::DirEntry;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nexus_base::{Folder, Listing, OnceMap, paths, text};
use nexus_grants::Grants;
use nexus_record::wire::MAX_CONFIG_BYTES;
use nexus_trial::{Contents, Places, RECORDINGS_FOLDER};

use super::dataset;
use super::file::{SUITE_FILE, SuiteFile};
use super::template::Cells;
use crate::eval_config::EvalConfig;

const WORKBOOKS: [&str; 6] = ["xlsx", "xlsm", "xlsb", "xls", "ods", "numbers"];
const TABLES: [&str; 4] = ["csv", "tsv", "jsonl", "ndjson"];

pub struct Suite {
    pub(super) folder: Folder,
    /// Its folder's path: absolute, with links resolved.
    pub real_path: PathBuf,
    pub(super) file: SuiteFile,
    /// The dataset's path, from the current folder.
    pub(super) dataset: PathBuf,
    pub(super) rows: Vec<dataset::Row>,
    /// By the workspace and the tests, which rows share.
    contents: OnceMap<Vec<String>, Contents>,
}

impl Suite {
    pub(super) fn load(path: &Path, grants: &Grants) -> Result<Self> {
        let folder = Folder::open(path)?;
        let file = SuiteFile::read(&folder)?;
        let mut suite = Self {
            real_path: paths::resolve(path),
            dataset: path.join(&file.dataset),
            rows: Vec::new(),
            contents: OnceMap::default(),
            folder,
            file,
        };
        suite.rows = suite.read_rows(grants)?;
        Ok(suite)
    }

    pub(super) fn cells(&self, index: usize) -> Cells<'_> {
        Cells {
            columns: &self.file.columns,
            cells: &self.rows[index].cells,
        }
    }

    fn read_rows(&self, grants: &Grants) -> Result<Vec<dataset::Row>> {
        let (name, shown) = (&self.file.dataset, self.dataset.display());
        let extension = name.extension().unwrap_or_default();
        ensure!(
            !WORKBOOKS
                .iter()
                .any(|it| extension.eq_ignore_ascii_case(it)),
            "{shown} is a workbook; save its sheet as CSV in UTF-8"
        );
        let text = self.text(name, dataset::MAX_BYTES, grants)?;
        dataset::read(&text, name, &self.file.columns).with_context(|| shown.to_string())
    }

    /// A file that `suite.yaml` names, which is trusted no more than a config is.
    fn text(&self, name: &Path, max_bytes: usize, grants: &Grants) -> Result<String> {
        let (path, real_path) = (self.folder.path().join(name), self.resolve(name));
        ensure!(
            real_path.starts_with(&self.real_path) || grants.may_read(&real_path.to_string_lossy()),
            "{} lies outside its suite's folder; move it there, or pass --allow-read {}",
            path.display(),
            real_path.display()
        );
        ensure!(
            real_path.is_file(),
            "{} names {}, and there is no such file",
            self.folder.path().join(SUITE_FILE).display(),
            path.display()
        );
        text::read_file(&path, max_bytes)
    }

    fn resolve(&self, name: impl AsRef<Path>) -> PathBuf {
        paths::resolve(self.real_path.join(name))
    }

    /// Its own agent's path and config.
    pub fn agent(&self, grants: &Grants) -> Result<(PathBuf, String)> {
        let name = self.file.agent.as_ref().with_context(|| {
            let file = self.folder.path().join(SUITE_FILE);
            format!(
                "{} names no `agent`; add one, or pass --agent FILE or --agent-program",
                file.display()
            )
        })?;
        let config = self.text(name, MAX_CONFIG_BYTES, grants)?;
        Ok((self.folder.path().join(name), config))
    }

    pub fn has_agent(&self, real_path: &Path) -> bool {
        (self.file.agent.iter()).any(|own| self.resolve(own) == real_path)
    }

    /// The config of the judge that it names, by a file or as a vendor's model.
    pub fn judge(&self, grants: &Grants) -> Result<Option<EvalConfig>> {
        let Some(name) = &self.file.judge else {
            return Ok(None);
        };
        let (text, model) = if name.ends_with(".yaml") || name.ends_with(".yml") {
            (
                self.text(name.as_ref(), MAX_CONFIG_BYTES, grants)?,
                "default",
            )
        } else {
            ensure!(
                name.contains('/'),
                "{}: `judge` takes a vendor's model, such as openai/gpt-5, or a .yaml file",
                self.folder.path().join(SUITE_FILE).display()
            );
            ("{}".to_owned(), name.as_str())
        };
        let mut config = EvalConfig::parse(text, &self.folder.path().join(name))?;
        config
            .eval
            .judge
            .model
            .get_or_insert_with(|| model.to_owned());
        Ok(Some(config))
    }

    /// What holds the expected answers, and what its folder has that is not for an agent.
    pub fn secrets(&self) -> Vec<PathBuf> {
        let mut secrets = self.answers();
        secrets.extend(self.copies_of_dataset());
        let is_dotted = |entry: &DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
        secrets.extend(
            paths::entries(&self.real_path)
                .filter(is_dotted)
                .map(|it| it.path()),
        );
        secrets.retain(|path| !self.real_path.starts_with(path) && path.exists());
        secrets.push(self.real_path.join(RECORDINGS_FOLDER));
        secrets
    }

    /// Such as the workbook that it was saved from, `rows (1).csv` and `rows.csv.bak`.
    fn copies_of_dataset(&self) -> impl Iterator<Item = PathBuf> {
        let (path, name) = (self.resolve(&self.file.dataset), &self.file.dataset);
        let stem = name
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        let is_copy = move |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy().to_lowercase();
            let rest = name
                .strip_prefix(&stem)
                .filter(|it| it.starts_with(['.', ' ']));
            let mut endings = rest.unwrap_or_default().split(['.', '~']);
            endings.any(|it| WORKBOOKS.contains(&it) || TABLES.contains(&it))
        };
        let beside = Vec::from_iter(paths::entries(path.parent().unwrap_or(&self.real_path)));
        beside.into_iter().filter(is_copy).map(|entry| entry.path())
    }

    /// What says what each row expects: its two files, and the tests.
    pub fn answers(&self) -> Vec<PathBuf> {
        let tests = self
            .folders_of_tests()
            .into_iter()
            .map(|name| self.resolve(name));
        self.files().into_iter().chain(tests).collect()
    }

    pub fn files(&self) -> [PathBuf; 2] {
        [self.resolve(SUITE_FILE), self.resolve(&self.file.dataset)]
    }

    /// The rows' tests, and the folder above them, so that a trial costs the same however many there are.
    fn folders_of_tests(&self) -> BTreeSet<String> {
        let tests = self.file.tests.as_deref();
        let above = tests.and_then(|it| Some(it.split_once("{{")?.0.rsplit_once('/')?.0));
        self.folders([tests, above])
    }

    /// Its rows' workspaces and tests.
    pub fn folders_of_rows(&self) -> BTreeSet<String> {
        self.folders([self.file.workspace.as_deref(), self.file.tests.as_deref()])
    }

    /// What the templates name for any row. A bad name is that row's own error.
    fn folders(&self, templates: [Option<&str>; 2]) -> BTreeSet<String> {
        let of_row = |index| templates.map(|it| self.cells(index).folder_name("", it).ok()?);
        (0..self.rows.len()).flat_map(of_row).flatten().collect()
    }

    pub(super) fn contents_of(&self, places: &Places) -> Result<Contents> {
        let parts = Vec::from_iter(places.parts().map(String::from));
        self.contents.get(parts.clone(), || {
            let hidden = vec![paths::normalise(&self.file.dataset)];
            let files = Listing::of(&self.folder, &parts, &hidden)?;
            Ok(Contents::of_files(files).found_in(self.real_path.clone(), hidden))
        })
    }
}
