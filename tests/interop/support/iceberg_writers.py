"""The files that Flink's Iceberg sink and Java's HadoopTables write, made with PyIceberg."""

from dataclasses import dataclass, field
from uuid import uuid4

from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.manifest import (
    DataFile,
    ManifestEntry,
    ManifestEntryStatus,
    write_manifest,
)
from pyiceberg.table import Table

from .catalogs import SCHEMA, make_two_rows
from .lakes import TABLE, IcebergLake


@dataclass
class FlinkCheckpoint:
    """What a Flink job writes at a checkpoint, before it commits."""

    checkpoint_id: int
    manifest_location: str
    data_files: list[DataFile]

    def list_files(self) -> set[str]:
        return {self.manifest_location, *(file.file_path for file in self.data_files)}


@dataclass
class FlinkJob:
    """A job that writes to `TABLE`."""

    lake: IcebergLake
    job_id: str = field(default_factory=lambda: uuid4().hex)
    operator_id: str = field(default_factory=lambda: uuid4().hex)

    def write_checkpoint(self, checkpoint_id: int, batch: int) -> FlinkCheckpoint:
        table = self.lake.load_table()
        data_files = list(
            _dataframe_to_data_files(table.metadata, make_two_rows(batch), table.io)
        )
        subtask, attempt, file_count = 0, 0, 1
        location = (
            f"{table.location()}/metadata/{self.job_id}-{self.operator_id}"
            f"-{subtask:05d}-{attempt}-{checkpoint_id}-{file_count:05d}.avro"
        )
        # Flink writes these manifests with the placeholder snapshot id 0.
        output = table.io.new_output(location)
        with write_manifest(
            2, table.spec(), table.schema(), output, 0, "deflate"
        ) as writer:
            for data_file in data_files:
                writer.add(
                    ManifestEntry.from_args(
                        status=ManifestEntryStatus.ADDED,
                        snapshot_id=0,
                        data_file=data_file,
                    )
                )
        return FlinkCheckpoint(checkpoint_id, location, data_files)

    def commit_checkpoint(self, checkpoint: FlinkCheckpoint) -> int:
        """Returns the new snapshot's id. The checkpoint's manifest stays on storage."""
        summary = {
            "flink.job-id": self.job_id,
            "flink.operator-id": self.operator_id,
            "flink.max-committed-checkpoint-id": str(checkpoint.checkpoint_id),
        }
        with (
            self.lake.load_table().transaction() as transaction,
            transaction.update_snapshot(summary).fast_append() as append,
        ):
            for data_file in checkpoint.data_files:
                append.append_data_file(data_file)
        return append.snapshot_id


class HadoopTable:
    """A table without a catalog: `metadata/vN.metadata.json` and `version-hint.text`."""

    def __init__(self, lake: IcebergLake, location: str) -> None:
        self.storage = lake.storage
        self.location = location
        self.version = 0
        # PyIceberg can commit only through a catalog.
        self.catalog = lake.create_other_catalog()
        self._publish_version(self.catalog.create_table(TABLE, SCHEMA, location))

    @property
    def metadata_location(self) -> str:
        return f"{self.location}/metadata/v{self.version}.metadata.json"

    def append(self, batch: int) -> None:
        table = self.catalog.register_table(TABLE, self.metadata_location)
        table.append(make_two_rows(batch))
        self._publish_version(table)

    def _publish_version(self, table: Table) -> None:
        self.version += 1
        content = self.storage.read(table.metadata_location)
        self.storage.write(self.metadata_location, content)
        hint = f"{self.location}/metadata/version-hint.text"
        self.storage.write(hint, str(self.version).encode())
        self.catalog.drop_table(TABLE)
        self.storage.delete([table.metadata_location])
