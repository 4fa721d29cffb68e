//! The model's files, and what has been computed from them.

use std::fs::{self, File};
use std::io::{self, BufReader, IsTerminal, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use checkrein_core::Digest;
use data_encoding::HEXLOWER;
use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;
use ureq::tls::{RootCerts, TlsConfig};

use crate::Encoder;
use crate::weights::floats;

pub const MODEL: &str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";
const REVISION: &str = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42";
const TOKENIZER: Pinned = Pinned {
    name: "tokenizer.json",
    bytes: 9_081_518,
    sha256: "2c3387be76557bd40970cec13153b3bbf80407865484b209e655e5e4729076b8",
};
const WEIGHTS: Pinned = Pinned {
    name: "model.safetensors",
    bytes: 470_641_600,
    sha256: "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b",
};
/// Raise it with any change to how embeddings or coefficients are computed.
const METHOD: &str = "1";

struct Pinned {
    name: &'static str,
    bytes: u64,
    sha256: &'static str,
}

#[derive(Clone, Debug, Default)]
pub struct ModelFolder {
    /// Holds the model's files. Nothing is downloaded if it is given.
    pub given: Option<PathBuf>,
    /// In place of the user's cache folder.
    pub cache: Option<PathBuf>,
    /// In place of Hugging Face.
    pub hub: Option<String>,
}

pub(crate) fn progress(what: String, length: u64, count: &str) -> ProgressBar {
    // A log has no use for a bar, but should say why nothing happens for a while.
    if !io::stderr().is_terminal() {
        eprintln!("{what}");
    }
    let style = ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {count} {{eta}}"));
    ProgressBar::new(length)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(what)
}

fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

impl Pinned {
    fn check(&self, mut file: &File) -> io::Result<()> {
        let (mut hash, mut reader) = (Sha256::new(), BufReader::with_capacity(1 << 20, file));
        reader.rewind()?;
        while let chunk @ [_, ..] = io::BufRead::fill_buf(&mut reader)? {
            hash.update(chunk);
            let length = chunk.len();
            io::BufRead::consume(&mut reader, length);
        }
        match HEXLOWER.encode(&hash.finalize()) {
            found if found == self.sha256 => file.rewind(),
            found => {
                Err(io::Error::other(format!("its SHA-256 is {found}, and not the pinned {}", self.sha256)))
            }
        }
    }

    fn open(&self, folder: &Path) -> io::Result<File> {
        let path = folder.join(self.name);
        File::open(&path).and_then(|file| self.check(&file).map(|()| file)).map_err(about(&path))
    }

    fn download(&self, hub: &str, folder: &Path) -> io::Result<()> {
        let agent = ureq::Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .timeout_connect(Some(Duration::from_secs(30)))
            .timeout_recv_response(Some(Duration::from_mins(5)))
            .timeout_recv_body(Some(Duration::from_hours(2)));
        let url = format!("{}/{MODEL}/resolve/{REVISION}/{}", hub.trim_end_matches('/'), self.name);
        let body = agent.build().new_agent().get(url).call().map_err(io::Error::other)?.into_body();
        let what = format!("Downloading the intent model's {} ({} MB)", self.name, self.bytes / 1_000_000);
        let (bar, mut file) = (progress(what, self.bytes, "{bytes}"), NamedTempFile::new_in(folder)?);
        io::copy(&mut bar.wrap_read(body.into_reader().take(self.bytes + 1)), &mut file)?;
        bar.finish_and_clear();
        self.check(file.as_file())?;
        file.as_file().sync_all()?;
        Ok(file.persist(folder.join(self.name)).map(drop)?)
    }
}

impl ModelFolder {
    fn cache(&self) -> io::Result<PathBuf> {
        let usual = || Some(dirs::cache_dir()?.join("checkrein"));
        let cache =
            self.cache.clone().or_else(usual).ok_or_else(|| io::Error::other("there is no cache folder"))?;
        let folder = cache.join(format!("intent-model-{REVISION:.8}"));
        fs::create_dir_all(&folder).map_err(about(&folder)).map(|()| folder)
    }

    /// The folder that has the model's files, after downloading those that it lacks.
    pub fn fetch(&self) -> io::Result<PathBuf> {
        if let Some(given) = &self.given {
            return Ok(given.clone());
        }
        let folder = self.cache()?;
        let is_missing = |file: &&Pinned| !folder.join(file.name).exists();
        if [TOKENIZER, WEIGHTS].iter().any(|file| is_missing(&file)) {
            // Gateways that start together download once.
            let lock = File::create(folder.join("lock")).map_err(about(&folder))?;
            lock.lock()?;
            for file in [TOKENIZER, WEIGHTS].iter().filter(is_missing) {
                let downloaded =
                    file.download(self.hub.as_deref().unwrap_or("https://huggingface.co"), &folder);
                downloaded
                    .map_err(|error| io::Error::other(format!("cannot download {}: {error}", file.name)))?;
            }
        }
        Ok(folder)
    }

    pub fn encoder(&self) -> io::Result<Encoder> {
        let folder = self.fetch()?;
        Encoder::new(TOKENIZER.open(&folder)?, WEIGHTS.open(&folder)?)
    }

    /// What `compute` makes of `inputs`. A cache that cannot be used only costs time.
    pub(crate) fn cached<'t>(
        &self,
        inputs: impl IntoIterator<Item = &'t str>,
        compute: impl FnOnce() -> io::Result<Vec<f32>>,
    ) -> io::Result<Vec<f32>> {
        let name = Digest::of_parts(&[METHOD].into_iter().chain(inputs).collect::<Vec<_>>());
        let Ok(folder) = self.cache() else { return compute() };
        let path = folder.join(format!("{name}.f32"));
        if let Ok(bytes) = fs::read(&path)
            && let Some((sum, numbers)) = bytes.split_first_chunk::<32>()
            && Sha256::digest(numbers) == *sum
        {
            return Ok(floats(numbers));
        }
        let numbers = compute()?;
        let bytes: Vec<_> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
        drop(NamedTempFile::new_in(folder).and_then(|mut file| {
            file.write_all(&[&Sha256::digest(&bytes), &bytes[..]].concat())?;
            Ok(file.persist(path)?)
        }));
        Ok(numbers)
    }
}
