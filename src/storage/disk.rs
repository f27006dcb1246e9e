//! Local file system operations that `object_store` does unsafely or slowly: its listing follows symbolic links and
//! omits some names, and it syncs the directory once per moved file.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread::available_parallelism;

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use tokio::task::spawn_blocking;
use walkdir::WalkDir;

use super::{FileInfo, PathFilter};
use crate::domain::{Error, ErrorKind, Location, Result, Scheme};

/// From this file count on, one `syncfs` is faster than an `fsync` per file. Only Linux has `syncfs`.
const SYNCFS_MIN_FILE_COUNT: usize = if cfg!(target_os = "linux") { 32 } else { usize::MAX };

const MAX_DIRECTORIES_PER_TASK: usize = 128;

/// Lists breadth-first down to `max_depth`, reading the directories of each level in parallel.
pub async fn list_files(root: Location, max_depth: usize, filter: PathFilter) -> Result<Vec<FileInfo>> {
    let mut files = Vec::new();
    let core_count = available_parallelism()?.get();
    let mut level = if root.path().is_symlink() { Vec::new() } else { vec![root.path().to_owned()] };
    for _ in 0..max_depth {
        let directories = std::mem::take(&mut level);
        let chunk_size = (directories.len() / (4 * core_count)).clamp(1, MAX_DIRECTORIES_PER_TASK);
        let reads = directories.chunks(chunk_size).map(|directories| {
            let directories = directories.to_vec();
            let filter = filter.clone();
            spawn_blocking(move || {
                directories.iter().map(|directory| read_directory(directory, &filter)).collect::<Result<Vec<_>>>()
            })
        });
        let mut reads = stream::iter(reads).buffer_unordered(2 * core_count).boxed();
        while let Some(read) = reads.next().await {
            for (listed_files, directories) in read?? {
                files.extend(listed_files);
                level.extend(directories);
            }
        }
        if level.is_empty() {
            break;
        }
    }
    Ok(files)
}

/// The files and subdirectories of `directory`. Entries that are deleted concurrently are skipped.
fn read_directory(directory: &Path, filter: &PathFilter) -> Result<(Vec<FileInfo>, Vec<PathBuf>)> {
    let mut files = Vec::new();
    let mut directories = Vec::new();
    let to_error = |error: io::Error| Error::failed(error).context(format!("cannot list {}", directory.display()));
    let entries = match fs::read_dir(directory) {
        Err(error) if is_not_found(&error) || error.kind() == io::ErrorKind::NotADirectory => {
            return Ok((files, directories));
        }
        entries => entries.map_err(to_error)?,
    };
    let directory_location = Location::from_path(directory)?;
    for entry in entries {
        let (file_type, entry) = match entry.and_then(|entry| Ok((entry.file_type()?, entry))) {
            Err(error) if is_not_found(&error) => continue,
            result => result.map_err(to_error)?,
        };
        if file_type.is_dir() {
            directories.push(entry.path());
        } else if file_type.is_file() {
            let location = entry
                .file_name()
                .to_str()
                .map_or_else(|| Location::from_path(&entry.path()), |name| Ok(directory_location.join(name)))?;
            match filter(&location).then(|| entry.metadata()) {
                Some(Ok(metadata)) => {
                    files.push(FileInfo { location, bytes: metadata.len(), modified: metadata.modified()?.into() })
                }
                Some(Err(error)) if !is_not_found(&error) => return Err(to_error(error)),
                _ => {}
            }
        }
    }
    Ok((files, directories))
}

/// Splits `items` into one chunk per core and runs `process_chunk` on each in a blocking task.
async fn map_chunks_in_parallel<T: Clone + Send + 'static, R: Send + 'static>(
    items: Vec<T>,
    process_chunk: fn(Vec<T>) -> R,
) -> Result<Vec<R>> {
    let chunks = items.chunks(items.len().div_ceil(available_parallelism()?.get()).max(1)).map(<[_]>::to_vec);
    Ok(try_join_all(chunks.map(|chunk| spawn_blocking(move || process_chunk(chunk)))).await?)
}

pub async fn delete_files(files: Vec<Location>) -> Result<Vec<(Location, Error)>> {
    let delete_all = |files: Vec<Location>| {
        let failures = files.into_iter().filter_map(|file| {
            let error = fs::remove_file(file.path()).err().filter(|error| !is_not_found(error))?;
            let error = Error::failed(error).context(format!("cannot delete {file}"));
            Some((file, error))
        });
        failures.collect::<Vec<_>>()
    };
    Ok(map_chunks_in_parallel(files, delete_all).await?.concat())
}

/// Copies to temporary names, syncs the copies, and then renames them, so that no partial file has its final name.
pub async fn copy_files(pairs: Vec<(FileInfo, Location)>) -> Result<()> {
    let copy_all = |pairs: Vec<(FileInfo, Location)>| {
        let mut staged = Vec::new();
        let mut directories = HashSet::new();
        let syncs_each_file = pairs.len() < SYNCFS_MIN_FILE_COUNT;
        for (from, to) in pairs {
            let path = from.location.path();
            let to_error = |error: io::Error| match is_not_found(&error) && !path.exists() {
                true => ErrorKind::NoSuchFile.with_cause(format!("{} does not exist", from.location)),
                false => Error::failed(error).context(format!("cannot copy {} to {to}", from.location)),
            };
            let temporary = to.parent().join(&format!("{:032x}.partial", to.digest()));
            create_parent(&to, &mut directories).map_err(to_error)?;
            let mut file = File::create(temporary.path()).map_err(to_error)?;
            File::open(path).and_then(|mut source| io::copy(&mut source, &mut file)).map_err(to_error)?;
            if syncs_each_file {
                file.sync_all().map_err(to_error)?;
            }
            staged.push((FileInfo { location: temporary, ..from }, to));
        }
        #[cfg(target_os = "linux")]
        if !syncs_each_file {
            for directory in select_directory_per_file_system(&directories)? {
                rustix::fs::syncfs(File::open(directory)?).map_err(io::Error::from)?;
            }
        }
        rename_files(staged)?;
        // `rename_files` does not sync the ancestors that were created above, and `syncfs` already has.
        if syncs_each_file { sync_directories(directories) } else { Ok(()) }
    };
    map_chunks_in_parallel(pairs, copy_all).await?.into_iter().collect()
}

/// Returns one of `directories` for each device id, because `syncfs` syncs only the file system of its argument.
#[cfg(target_os = "linux")]
fn select_directory_per_file_system(directories: &HashSet<PathBuf>) -> io::Result<Vec<&Path>> {
    let mut device_ids = HashSet::new();
    let mut selected = Vec::new();
    for directory in directories {
        if device_ids.insert(fs::metadata(directory)?.dev()) {
            selected.push(directory.as_path());
        }
    }
    Ok(selected)
}

/// Renames durably, and returns the pairs that span two file systems and must be copied instead.
pub fn rename_files(pairs: Vec<(FileInfo, Location)>) -> Result<Vec<(FileInfo, Location)>> {
    let mut cross_device = Vec::new();
    let mut directories = HashSet::new();
    for (from, to) in pairs {
        let to_error =
            |error: io::Error| Error::failed(error).context(format!("cannot move {} to {to}", from.location));
        create_parent(&to, &mut directories).map_err(to_error)?;
        match fs::rename(from.location.path(), to.path()) {
            Ok(()) => drop(directories.insert(from.location.parent().path().to_owned())),
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => cross_device.push((from, to)),
            Err(error) => return Err(to_error(error)),
        }
    }
    sync_directories(directories).map(|()| cross_device)
}

/// Creates hard links durably, and returns the pairs that the file system cannot link and that must be copied.
pub fn hard_link_files(pairs: Vec<(FileInfo, Location)>) -> Result<Vec<(FileInfo, Location)>> {
    let mut unlinked = Vec::new();
    let mut directories = HashSet::new();
    for (from, to) in pairs {
        create_parent(&to, &mut directories)
            .map_err(|error| Error::failed(error).context(format!("cannot create {to}")))?;
        if fs::hard_link(from.location.path(), to.path()).is_err() {
            unlinked.push((from, to));
        }
    }
    sync_directories(directories).map(|()| unlinked)
}

/// Whether both are hard links to one local file.
pub fn is_same_file(a: &Location, b: &Location) -> bool {
    let get_inode = |file: &Location| {
        let metadata = (file.scheme() == Scheme::File).then(|| fs::metadata(file.path()))?.ok()?;
        Some((metadata.dev(), metadata.ino()))
    };
    get_inode(a).is_some_and(|inode| Some(inode) == get_inode(b))
}

/// Creates the parent directory of `file`, and adds the directories that need a sync to `changed`.
fn create_parent(file: &Location, changed: &mut HashSet<PathBuf>) -> io::Result<()> {
    let parent = file.parent();
    if !changed.contains(parent.path()) {
        let new_count = parent.path().ancestors().take_while(|directory| !directory.exists()).count();
        fs::create_dir_all(parent.path())?;
        changed.extend(parent.path().ancestors().take(new_count + 1).map(Path::to_owned));
    }
    Ok(())
}

fn sync_directories(directories: HashSet<PathBuf>) -> Result<()> {
    directories.into_iter().try_for_each(|directory| Ok(File::open(directory)?.sync_all()?))
}

pub fn remove_empty_directories(root: &Path) {
    for entry in WalkDir::new(root).follow_root_links(false).contents_first(true).into_iter().flatten() {
        if entry.file_type().is_dir() {
            // Fails if the directory is not empty, which is intended.
            let _ = fs::remove_dir(entry.path());
        }
    }
}

fn is_not_found(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn one_directory_is_selected_per_file_system() {
        let roots =
            [tempfile::tempdir(), tempfile::tempdir(), tempfile::tempdir_in("/dev/shm")].map(io::Result::unwrap);
        let directories: HashSet<PathBuf> = roots.iter().map(|root| root.path().to_owned()).collect();
        let get_device_id = |directory: &Path| fs::metadata(directory).unwrap().dev();
        let expected_ids: HashSet<u64> = roots.iter().map(|root| get_device_id(root.path())).collect();

        let selected = select_directory_per_file_system(&directories).unwrap();
        assert_eq!(selected.len(), expected_ids.len());
        assert_eq!(selected.into_iter().map(get_device_id).collect::<HashSet<_>>(), expected_ids);
    }
}
