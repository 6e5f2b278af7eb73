//! The files of a new checkpoint. Every byte's place is fixed first, so that pieces can come in any
//! order, and the bytes depend on nothing but the source and the steps.

mod gguf;
mod parts;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use super::card::{CARD, card_in};
use super::job::Sink;
use super::plan::Step;
use super::provenance::base_model;
use super::workers::Workers;
use crate::Activations;
use crate::config::Config;
use crate::error::{Context, Result, bail, ensure};
use crate::output::Output;
use crate::read::Checkpoint;
use crate::read::container::{Entry, bytes_of, safetensors};
use crate::read::convention::{FOREIGN_METADATA, record};
use crate::read::memory::InMemory;
use crate::read::{CONFIG, Folder, SideFiles};
use crate::rect::Runs;

const CHUNK_BYTES: u64 = 1 << 20;

enum Content {
    /// The source's shard that it replaces, and its stored tensors in the order of their names.
    Shard {
        source: usize,
        stored: Vec<usize>,
        header_bytes: u64,
    },
    /// With its header.
    Gguf(Vec<u8>),
    Index,
    Text(String),
    CopyOf(PathBuf),
}

struct PlannedFile {
    /// Within the folder, if there is one.
    name: PathBuf,
    bytes: u64,
    content: Content,
}

/// A tensor as a header lists it. Its type and shape are worked out when they are needed, because a
/// large model has hundreds of thousands.
struct Stored {
    name: Box<str>,
    step: usize,
    part: usize,
}

#[derive(Default)]
pub struct Draft {
    files: Vec<PlannedFile>,
    /// In the order of their names.
    stored: Vec<Stored>,
    /// Each step's file, and the place of its first part in `offsets`.
    places: Vec<(usize, usize)>,
    /// From the end of the header.
    offsets: Vec<u64>,
    /// The size of the files that this one is made from.
    pub source_bytes: u64,
}

impl Draft {
    /// Each tensor stays in its shard, except that files with no model's folder become one.
    pub fn of_tensors(
        source: &Checkpoint,
        steps: &[Step<'_>],
        activations: Activations,
    ) -> Result<Self> {
        let source_bytes = source.shards.iter().map(|shard| shard.bytes).sum();
        let mut draft = Self { source_bytes, ..Self::default() };
        for (index, step) in steps.iter().enumerate() {
            draft.places.push((0, draft.stored.len()));
            let stored = |part| Stored { name: step.part_name(part).into(), step: index, part };
            draft.stored.extend((0..step.part_count()).map(stored));
        }
        draft.offsets = vec![0; draft.stored.len()];
        draft.stored.sort_unstable_by(|a, b| (&a.name, a.step).cmp(&(&b.name, b.step)));
        if let Some([a, b]) = draft.stored.array_windows().find(|[a, b]| a.name == b.name) {
            let [first, second] = [a, b].map(|stored| steps[stored.step].source);
            let (file, name) = (source.file_of(second).display(), &a.name);
            let (first, second) = (&first.name, &second.name);
            bail!(
                NameTaken,
                "tensors {first} and {second} of {file} would both be stored as {name}"
            );
        }
        let is_reserved = |stored: &Stored| *stored.name == *safetensors::METADATA_KEY;
        ensure!(
            !draft.stored.iter().any(is_reserved),
            NameTaken,
            "two things would be stored as {}",
            safetensors::METADATA_KEY
        );
        if let Some(metadata) = &source.gguf {
            draft.add_gguf(steps, gguf::metadata_for(metadata, steps, activations))?;
            return Ok(draft);
        }
        let mut shards = BTreeMap::<_, Vec<_>>::new();
        for (index, stored) in draft.stored.iter().enumerate() {
            let shard =
                source.folder.as_ref().map_or(0, |_| steps[stored.step].source.parts[0].shard);
            shards.entry(shard).or_default().push(index);
        }
        // A file with no tensor still has its metadata.
        shards.extend(shards.is_empty().then(Default::default));
        for (shard, stored) in shards {
            draft.add_shard(source, steps, shard, stored)?;
        }
        Ok(draft)
    }

    fn add_shard(
        &mut self,
        source: &Checkpoint,
        steps: &[Step<'_>],
        shard: usize,
        stored: Vec<usize>,
    ) -> Result<()> {
        let mut in_file: Vec<_> = stored.iter().map(|&index| &self.stored[index]).collect();
        // Wider types first keep every tensor aligned, for readers that map the file.
        in_file.sort_by_cached_key(|&&Stored { step, part, .. }| {
            (Reverse(steps[step].part_type_and_shape(part).0.bits().max(8)), step, part)
        });
        let mut end = 0;
        for &Stored { step, part, .. } in in_file {
            self.places[step].0 = self.files.len();
            self.offsets[self.places[step].1 + part] = end;
            end += steps[step].part_bytes(part)?;
        }
        let json_bytes = counted(|out| self.write_header(out, source, steps, shard, &stored))?;
        let header_bytes = 8 + json_bytes + safetensors::framing(json_bytes)?.1.len() as u64;
        self.files.push(PlannedFile {
            name: source.folder.as_ref().map_or("", |folder| &folder.shards[shard]).into(),
            bytes: header_bytes + end,
            content: Content::Shard { source: shard, stored, header_bytes },
        });
        Ok(())
    }

    fn write_header(
        &self,
        out: impl Write,
        source: &Checkpoint,
        steps: &[Step<'_>],
        shard: usize,
        stored: &[usize],
    ) -> io::Result<()> {
        let stored = stored.iter().map(|&index| &self.stored[index]);
        let mut members: Vec<_> =
            stored.clone().filter(|at| at.part == 0).map(|at| at.step).collect();
        members.sort_unstable();
        let members = members.iter().map(|&step| &steps[step]);

        let mut metadata = source.shards[shard].metadata.clone();
        if source.has_foreign_tensors() {
            metadata.retain(|key, _| !FOREIGN_METADATA.contains(&key.as_str()));
        }
        let quantized = members.filter_map(|step| {
            Some((&*step.source.name, &*step.source.shape, step.form.encoding()?))
        });
        record::put(&mut metadata, quantized);
        let entries = stored.map(|&Stored { ref name, step, part }| {
            let (dtype, shape) = steps[step].part_type_and_shape(part);
            let bytes =
                bytes_of(name, dtype, &shape).expect("its size was checked as it was placed");
            let start = self.offsets[self.places[step].1 + part];
            Entry { name: name.clone(), dtype, shape: shape.into(), start, bytes }
        });
        safetensors::write_json(out, &metadata, entries)
    }

    /// Adds the rest of a model's folder. `config` is the new one.
    pub fn add_folder(
        &mut self,
        source: &Checkpoint,
        folder: &Folder,
        side_files: &SideFiles,
        config: Option<&Config>,
    ) -> Result<()> {
        let mut others: Vec<_> = side_files
            .carried
            .iter()
            .map(|name| (&**name, Content::CopyOf(folder.path.join(name))))
            .collect();
        if let Some(base) = config.and_then(Config::quantization).and_then(base_model) {
            others.retain(|(name, _)| *name != CARD);
            // A card that is left out may be a link that leads out of the model.
            let is_left_out = side_files.left_out.iter().any(|name| name == CARD);
            let store = if is_left_out { &InMemory::default() } else { &*source.store };
            others.push((Path::new(CARD), Content::Text(card_in(store, &folder.path, base)?)));
        }
        others.extend(folder.index.as_ref().map(|index| (Path::new(&index.name), Content::Index)));
        // Last, because a folder without it does not look finished.
        others.extend(config.map(|config| (Path::new(CONFIG), Content::Text(config.to_string()))));
        for (name, content) in others {
            let path = folder.path.join(name);
            let old_bytes = match name == CARD && !side_files.carried.iter().any(|old| old == CARD)
            {
                true => 0,
                false => source.store.size(&path).reading(&path)?,
            };
            self.source_bytes += old_bytes;
            let bytes = match &content {
                Content::Index => counted(|out| self.write_index(out, folder))?,
                Content::Text(text) => text.len() as u64,
                _ => old_bytes,
            };
            self.files.push(PlannedFile { name: name.to_owned(), bytes, content });
        }
        Ok(())
    }

    fn write_index(&self, out: impl Write, folder: &Folder) -> io::Result<()> {
        let shard = |file: &PlannedFile| match file.content {
            Content::Shard { source, header_bytes, .. } => {
                Some((source, file.bytes - header_bytes))
            }
            _ => None,
        };
        let shards: Vec<_> = self.files.iter().map_while(shard).collect();
        let weight_map = self.stored.iter().map(|stored| {
            (&*stored.name, folder.shards[shards[self.places[stored.step].0].0].as_str())
        });
        let total = shards.iter().map(|&(_, bytes)| bytes).sum();
        folder
            .index
            .as_ref()
            .expect("only a model with an index gets one")
            .write(out, total, weight_map)
    }

    /// Each file's name and size.
    pub fn files(&self) -> impl Iterator<Item = (&Path, u64)> {
        self.files.iter().map(|file| (&*file.name, file.bytes))
    }

    /// The source's files that are copied as they are.
    pub fn copied_files(&self) -> impl Iterator<Item = PathBuf> {
        self.files.iter().filter_map(|file| match &file.content {
            Content::CopyOf(path) => Some(path.clone()),
            _ => None,
        })
    }

    pub fn start(&self, output: Output) -> Result<Writer<'_>> {
        self.files().enumerate().try_for_each(|(file, (_, bytes))| output.reserve(file, bytes))?;
        Ok(Writer { draft: self, output })
    }
}

/// How many bytes `write` writes.
fn counted(write: impl FnOnce(&mut Counter) -> io::Result<()>) -> io::Result<u64> {
    let mut counter = Counter(0);
    write(&mut counter).map(|()| counter.0)
}

struct Counter(u64);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Cuts so many bytes into runs that are copied one at a time.
pub fn chunks(bytes: u64) -> impl Iterator<Item = Runs> + Send {
    let starts = (0..bytes).step_by(CHUNK_BYTES as usize);
    starts.map(move |start| Runs::one(start, CHUNK_BYTES.min(bytes - start) as usize))
}

pub struct Writer<'a> {
    draft: &'a Draft,
    output: Output,
}

impl Sink for Writer<'_> {
    fn write(&self, step: usize, part: usize, runs: Runs, bytes: &[u8]) -> Result<()> {
        let (file, first_part) = self.draft.places[step];
        let header_bytes = match &self.draft.files[file].content {
            Content::Shard { header_bytes, .. } => *header_bytes,
            Content::Gguf(header) => header.len() as u64,
            _ => unreachable!("tensors are placed in files with headers"),
        };
        let start = header_bytes + self.draft.offsets[first_part + part] + runs.start;
        bytes.chunks(runs.len).enumerate().try_for_each(|(index, run)| {
            self.output.write_at(file, start + (index * runs.stride) as u64, run)
        })
    }
}

impl Writer<'_> {
    /// Writes the rest, and makes the checkpoint appear. Until now no shard had a header, so none
    /// could be opened.
    pub fn finish(self, source: &Checkpoint, steps: &[Step<'_>], workers: &Workers) -> Result<()> {
        let Self { draft, output } = self;
        for (index, planned) in draft.files.iter().enumerate() {
            match &planned.content {
                &Content::Shard { source: shard, ref stored, header_bytes } => {
                    let json_bytes = output.write(index, |file| {
                        let mut out = BufWriter::new(file);
                        out.seek(io::SeekFrom::Start(8))?;
                        draft.write_header(&mut out, source, steps, shard, stored)?;
                        Ok(out.stream_position()? - 8)
                    })?;
                    let (length, padding) = safetensors::framing(json_bytes)?;
                    output.write_at(index, header_bytes - padding.len() as u64, padding)?;
                    output.write_at(index, 0, &length)?;
                }
                Content::Gguf(header) => {
                    // Nothing has written the last tensor's padding.
                    output.write(index, |file| file.set_len(planned.bytes))?;
                    output.write_at(index, 0, header)?;
                }
                Content::Index => output.write(index, |file| {
                    let mut out = BufWriter::new(file);
                    draft
                        .write_index(&mut out, source.folder.as_ref().expect("it has an index"))?;
                    out.flush()
                })?,
                Content::Text(text) => output.write_at(index, 0, text.as_bytes())?,
                Content::CopyOf(path) => {
                    workers.map(chunks(planned.bytes), |Runs { start, len, .. }| {
                        let mut bytes = vec![0; len];
                        source.store.read(path, start, &mut bytes).reading(path)?;
                        output.write_at(index, start, &bytes)
                    })?;
                }
            }
        }
        source.check_unchanged()?;
        output.commit()
    }
}
