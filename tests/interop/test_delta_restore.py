"""A Delta restore covers the protocol, `txn` versions and symlink manifests."""

import json
from urllib.parse import unquote

import pyarrow as pa
import pytest
from deltalake import CommitProperties, Transaction
from deltalake.exceptions import DeltaError

from support.delta import DeltaLake
from support.lakes import run_command
from support.results import run_undo_hint, sample_time
from support.sites import DeltaSite, create_lakebin
from support.storage import Disk

NAME, DIRECTORY = "prod.sales.orders", "sales/orders"
SYMLINK_PROPERTY = "delta.compatibility.symlinkFormatManifest.enabled"
MANIFEST_DIRECTORY = "_symlink_format_manifest"

on_disk = pytest.mark.parametrize("lakebin", ["disk"], indirect=True)
each_command = pytest.mark.parametrize("command", ["table restore", "undo-load"])


@pytest.fixture
def delta(lakebin):
    return DeltaLake(lakebin)


def make_rows(*ids, region="north"):
    return pa.table({"id": ids, "region": [region] * len(ids)})


def restore_at(lakebin, command, timestamp):
    return lakebin.run_json(*command.split(), NAME, "--at", timestamp, "--yes")


@on_disk
def test_spark_reads_a_restore_across_a_dropped_feature(lakebin, delta, spark_session):
    table = f"delta.`{Disk.get_path(delta.get_url(DIRECTORY))}`"
    # With this feature the protocol lists features, which Spark checks on a read.
    configuration = {"delta.enableChangeDataFeed": "true"}
    delta.write(DIRECTORY, make_rows(1, 2), configuration=configuration)
    delta.load_table(DIRECTORY).alter.add_constraint({"positive": "id > 0"})
    delta.load_table(DIRECTORY).alter.drop_constraint("positive")
    spark_session.sql(f"ALTER TABLE {table} DROP FEATURE checkConstraints")
    delta.write(DIRECTORY, make_rows(-1))

    lakebin.restore(NAME, 1)

    rows = spark_session.sql(f"SELECT id FROM {table}").collect()
    assert sorted(row.id for row in rows) == [1, 2]
    with pytest.raises(DeltaError):
        delta.write(DIRECTORY, make_rows(-2))


@on_disk
@each_command
def test_restore_merges_the_protocols(lakebin, delta, command):
    delta.write(DIRECTORY, make_rows(1))
    delta.load_table(DIRECTORY).alter.add_constraint({"positive": "id > 0"})
    timestamp = sample_time()
    delta.load_table(DIRECTORY).alter.drop_constraint("positive")
    # The protocol that DROP FEATURE leaves on a table with another writer feature.
    features = ["appendOnly", "invariants", "changeDataFeed"]
    protocol = {
        "minReaderVersion": 1,
        "minWriterVersion": 7,
        "writerFeatures": features,
    }
    lakebin.storage.write(
        f"{delta.get_url(DIRECTORY)}/_delta_log/{3:020}.json",
        json.dumps({"protocol": protocol}).encode(),
    )
    delta.write(DIRECTORY, make_rows(-1))

    restore_at(lakebin, command, timestamp)

    merged = delta.load_table(DIRECTORY).protocol()
    # Writer version 4 is the legacy spelling of a superset of these features.
    assert merged.min_writer_version == 4 or {*features, "checkConstraints"} <= set(
        merged.writer_features
    )
    assert delta.read_rows(DIRECTORY) == make_rows(1).to_pylist()
    with pytest.raises(DeltaError):
        delta.write(DIRECTORY, make_rows(-2))
    delta.write(DIRECTORY, make_rows(2))


def write_batch(delta, app_id, batch_id):
    """Appends idempotently, as a streaming job does: a recorded batch is skipped."""
    recorded = delta.load_table(DIRECTORY).transaction_version(app_id)
    if recorded is None or recorded < batch_id:
        properties = CommitProperties(app_transactions=[Transaction(app_id, batch_id)])
        data = make_rows(batch_id, region=app_id)
        delta.write(DIRECTORY, data, commit_properties=properties)


def read_txn_versions(delta):
    table = delta.load_table(DIRECTORY)
    return {app: table.transaction_version(app) for app in ("idle", "old", "new")}


def write_good_and_bad_batches(delta):
    """Returns a time after the good batches (version 2) and before the bad ones."""
    delta.write(DIRECTORY, make_rows(100))
    write_batch(delta, "idle", 7)
    write_batch(delta, "old", 1)
    timestamp = sample_time()
    write_batch(delta, "old", 2)
    write_batch(delta, "new", 0)
    return timestamp


@pytest.mark.parametrize(
    ("lakebin", "has_checkpoint"),
    [("disk", True), ("minio", False)],
    indirect=["lakebin"],
)
def test_restore_resets_txn_versions(lakebin, delta, has_checkpoint):
    write_good_and_bad_batches(delta)
    loaded_rows = delta.read_rows(DIRECTORY)
    if has_checkpoint:
        delta.load_table(DIRECTORY, 2).create_checkpoint()
        delta.load_table(DIRECTORY).create_checkpoint()

    lakebin.restore(NAME, 2)

    assert read_txn_versions(delta) == {"idle": 7, "old": 1, "new": -1}
    write_batch(delta, "old", 2)
    write_batch(delta, "new", 0)
    assert delta.read_rows(DIRECTORY) == loaded_rows


@on_disk
@each_command
def test_undoing_a_restore_sets_txn_versions_again(lakebin, delta, command):
    timestamp = write_good_and_bad_batches(delta)
    loaded_rows = delta.read_rows(DIRECTORY)

    result = restore_at(lakebin, command, timestamp)
    assert read_txn_versions(delta) == {"idle": 7, "old": 1, "new": -1}

    if command == "undo-load":
        lakebin.run("incident", "revert", result["incident"], "--yes")
    else:
        run_undo_hint(lakebin, result["message"])
    assert read_txn_versions(delta) == {"idle": 7, "old": 2, "new": 0}
    assert delta.read_rows(DIRECTORY) == loaded_rows


def enable_manifests(storage, delta):
    """Sets the property in version 0. delta-rs rejects it in a new table."""
    url = f"{delta.get_url(DIRECTORY)}/_delta_log/{0:020}.json"
    actions = [json.loads(line) for line in storage.read(url).splitlines()]
    [metadata] = (action["metaData"] for action in actions if "metaData" in action)
    metadata["configuration"][SYMLINK_PROPERTY] = "true"
    storage.write(url, "\n".join(map(json.dumps, actions)).encode())


def write_with_manifests(storage, delta, data, **options):
    """Commits and regenerates the manifests, as Spark does."""
    delta.write(DIRECTORY, data, **options)
    if delta.load_table(DIRECTORY).version() == 0:
        enable_manifests(storage, delta)
    root = f"{delta.get_url(DIRECTORY)}/{MANIFEST_DIRECTORY}"
    storage.delete(storage.list_files(root))
    for manifest, files in compute_manifests(delta, DIRECTORY).items():
        storage.write(f"{root}/{manifest}", "".join(f"{f}\n" for f in files).encode())


def compute_manifests(delta, directory):
    """Maps each manifest's relative path to the live files that delta-rs lists."""
    actions = pa.table(delta.load_table(directory).get_add_actions())
    manifests = {}
    for path in sorted(map(unquote, actions["path"].to_pylist())):
        partition, separator, _ = path.rpartition("/")
        files = manifests.setdefault(f"{partition}{separator}manifest", [])
        files.append(f"{delta.get_url(directory)}/{path}")
    return manifests


def assert_manifests_are_current(storage, delta, directory=DIRECTORY):
    root = f"{delta.get_url(directory)}/{MANIFEST_DIRECTORY}"
    manifests = {}
    for url in storage.list_files(root):
        # Hadoop spells a local path `file:/tmp`.
        text = storage.read(url).decode().replace("file:///", "file:/")
        if files := sorted(text.replace("file:/", "file:///").splitlines()):
            manifests[url.removeprefix(f"{root}/")] = files
    assert manifests == compute_manifests(delta, directory)


@pytest.mark.parametrize(
    ("lakebin", "partition_by"),
    [("disk", None), ("disk", ["region"]), ("minio", ["region"])],
    ids=["unpartitioned", "partitioned", "bucket"],
    indirect=["lakebin"],
)
def test_restore_regenerates_symlink_manifests(lakebin, delta, partition_by):
    storage = lakebin.storage
    good = pa.concat_tables([make_rows(1), make_rows(2, region="south")])
    bad = pa.concat_tables([make_rows(8), make_rows(9, region="west")])
    write_with_manifests(storage, delta, good, partition_by=partition_by)
    write_with_manifests(storage, delta, bad, mode="overwrite")

    lakebin.restore(NAME, 0)

    assert delta.read_rows(DIRECTORY) == good.to_pylist()
    assert_manifests_are_current(storage, delta)


@on_disk
def test_undo_load_and_revert_regenerate_symlink_manifests(lakebin, delta):
    write_with_manifests(lakebin.storage, delta, make_rows(1))
    timestamp = sample_time()
    write_with_manifests(lakebin.storage, delta, make_rows(9), mode="overwrite")

    incident = restore_at(lakebin, "undo-load", timestamp)["incident"]
    assert_manifests_are_current(lakebin.storage, delta)

    lakebin.run("incident", "revert", incident, "--yes")
    assert_manifests_are_current(lakebin.storage, delta)


@on_disk
def test_drop_partition_and_recover_regenerate_symlink_manifests(lakebin, delta):
    for region in ("north", "south"):
        data = make_rows(1, region=region)
        write_with_manifests(lakebin.storage, delta, data, partition_by=["region"])

    result = lakebin.run_json("table", "drop-partition", NAME, "region=north", "--yes")
    assert_manifests_are_current(lakebin.storage, delta)

    lakebin.recover(result["entry"])
    assert len(delta.read_rows(DIRECTORY)) == 2
    assert_manifests_are_current(lakebin.storage, delta)


@pytest.mark.parametrize(
    ("lakebin", "operation"),
    [("disk", "rename"), ("disk", "recover-as"), ("minio", "rename")],
    indirect=["lakebin"],
)
def test_a_new_name_regenerates_symlink_manifests(lakebin, delta, operation):
    write_with_manifests(lakebin.storage, delta, make_rows(1), partition_by=["region"])

    if operation == "rename":
        lakebin.run("table", "rename", NAME, "prod.sales.renamed", "--yes")
    else:
        lakebin.drop(NAME)
        lakebin.run("bin", "recover", NAME, "--as", "prod.sales.renamed", "--yes")

    assert_manifests_are_current(lakebin.storage, delta, "sales/renamed")


def test_backup_restore_generates_symlink_manifests(tmp_path):
    prod, vault = (DeltaSite(name, Disk(tmp_path / name)) for name in ("prod", "vault"))
    write_with_manifests(prod.storage, prod.delta, make_rows(1))
    lakebin = create_lakebin(tmp_path, prod, vault)
    lakebin.run("backup", "create", NAME, vault.orders)

    lakebin.run("backup", "restore", vault.orders, "--as", "prod.sales.restored")

    assert prod.read_rows("sales.restored") == prod.read_rows()
    assert_manifests_are_current(prod.storage, prod.delta, "sales/restored")


@on_disk
def test_symlink_manifests_are_written_only_once_enabled(lakebin, delta):
    delta.write(DIRECTORY, make_rows(1))
    delta.write(DIRECTORY, make_rows(2))

    lakebin.restore(NAME, 0)
    assert not [file for file in lakebin.list_files() if MANIFEST_DIRECTORY in file]

    enable_manifests(lakebin.storage, delta)
    lakebin.run("table", "set", NAME, "delta.logRetentionDuration=10d", "--yes")
    assert_manifests_are_current(lakebin.storage, delta)


@on_disk
def test_recovering_a_restored_partition_keeps_later_deletes(lakebin, delta):
    delta.write(DIRECTORY, make_rows(1, 2), partition_by=["region"])
    result = lakebin.run_json("table", "drop-partition", NAME, "region=north", "--yes")
    lakebin.restore(NAME, 0)
    delta.load_table(DIRECTORY).delete("id = 1")

    recovery = run_command(lakebin, "bin", "recover", result["entry"], "--yes")

    assert recovery.returncode in (0, 3), recovery.stderr
    assert delta.read_rows(DIRECTORY) == make_rows(2).to_pylist()
