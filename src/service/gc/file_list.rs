//! The list of a clean-up's files, stored in its trash directory.

use crate::domain::{ErrorKind, Location, Result, ResultExt};
use crate::storage::{Storage, SymlinkResolver};

pub fn get_file_list_location(trash: &Location) -> Location {
    trash.join("files.json")
}

/// The size of each file, in the order of the list.
const FILE_SIZES: &str = "sizes.json";

pub async fn write_file_sizes(storage: &Storage, trash: &Location, sizes: Vec<u64>) -> Result<()> {
    storage.write(&trash.join(FILE_SIZES), serde_json::to_vec(&sizes)?).await
}

/// Empty for an entry of lakebin 0.1.0.
pub async fn read_file_sizes(storage: &Storage, trash: &Location) -> Result<Vec<u64>> {
    let json = storage.read(&trash.join(FILE_SIZES)).await.ignore_kind(ErrorKind::NoSuchFile)?;
    Ok(json.map_or(Ok(Vec::new()), |json| serde_json::from_slice(&json))?)
}

pub async fn write_file_list<'a>(
    storage: &Storage,
    trash: &Location,
    files: impl Iterator<Item = &'a Location>,
) -> Result<()> {
    let json = serde_json::to_vec(&files.collect::<Vec<_>>())?;
    storage.write(&get_file_list_location(trash), json).await
}

/// Replaces the prefix `from` with `to` in the file list, and in the paths of the files in `trash`.
pub async fn rebase_file_list(storage: &Storage, trash: &Location, from: &Location, to: &Location) -> Result<()> {
    let (from, to) = (SymlinkResolver::default().canonicalize(from), SymlinkResolver::default().canonicalize(to));
    let rebase = |file: &Location| from.get_relative_path(file).map_or(file.clone(), |path| to.join(path));
    let trash_files = storage.list(trash).await?.into_iter();
    let moves = trash_files
        .filter_map(|file| Some((rebase(&file.location.to_original_location(trash)?).to_trash_location(trash), file)))
        .filter(|(destination, file)| *destination != file.location);
    let moves: Vec<_> = moves.map(|(destination, file)| (file, destination)).collect();
    storage.move_files(moves).await?;
    let rebased_files: Vec<Location> = read_file_list(storage, trash).await?.iter().map(rebase).collect();
    write_file_list(storage, trash, rebased_files.iter()).await
}

pub async fn read_file_list(storage: &Storage, trash: &Location) -> Result<Vec<Location>> {
    Ok(serde_json::from_slice(&storage.read(&get_file_list_location(trash)).await?)?)
}
