"""No command reports success or protection for files that are missing or truncated."""

import json
import os
import re
import time
from contextlib import contextmanager

import pyarrow as pa
import pytest
from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField

from support.catalogs import SCHEMA, SPEC, make_two_rows
from support.iceberg_state import (
    edit_metadata,
    get_snapshot_id,
    import_parquet_files,
    overwrite_rows,
)
from support.lakes import run_command
from support.orders import make_batch
from support.relay import Reply, run_relay
from support.results import sample_time
from support.server_calls import wait_for_optimizer_run, wait_until
from support.sites import IcebergSite, build_site, create_lakebin
from support.storage import Bucket, Disk

NAME, BACKUP = "prod.sales.orders", "vault.sales.orders"
NONCURRENT_DAYS = 37

each_format = pytest.mark.parametrize("table_format", ["iceberg", "delta"])
each_damage = pytest.mark.parametrize("damage", ["deleted", "truncated"])
pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")


@pytest.fixture
def create_site(request, tmp_path):
    """Returns a function that creates an empty catalog on new storage."""

    def create(table_format, name="prod", storage_type="disk"):
        if storage_type == "disk":
            storage = Disk(tmp_path / name)
        else:
            storage = Bucket(request.getfixturevalue("minio"))
        if storage_type == "versioned":
            storage.set_versioning()
        return build_site(table_format, name, storage, tmp_path)

    return create


def configure_lakebin(tmp_path, *sites):
    lakebin = create_lakebin(tmp_path, *sites)
    lakebin.enable_bin()
    return lakebin


def get_file_name(url):
    return url.rpartition("/")[2]


def damage_file(site, url, damage):
    """Deletes or truncates the file at `url`, and each copy of it in the trash."""
    suffix = "/".join(url.split("/")[-2:])
    copies = [file for file in site.list_files() if file.endswith(suffix)]
    assert copies
    for copy in copies:
        if damage == "deleted":
            site.storage.delete([copy])
        else:
            site.storage.write(copy, site.storage.read(copy)[:10])


def write_versions(site, version_count):
    """Overwrites one row repeatedly. Returns each version's id and its data file."""
    versions = {}
    for day in range(1, version_count + 1):
        data, earlier_files = make_batch(day).slice(0, 1), site.list_data_files()
        if not isinstance(site, IcebergSite):
            site.delta.write("sales/orders", data, mode="overwrite")
            version = str(site.load_table().version())
        else:
            if day == 1:
                site.catalog.create_namespace("sales")
                site.catalog.create_table("sales.orders", data.schema).append(data)
            else:
                overwrite_rows(site.load_table(), *data.to_pylist())
            version = get_snapshot_id(site.load_table())
        [versions[version]] = site.list_data_files() - earlier_files
    return versions


def overwrite_partitions(site):
    """Creates or overwrites the table, with one row in each of two partitions."""
    data = make_two_rows(1)
    if isinstance(site, IcebergSite):
        site.catalog.create_namespace_if_not_exists("sales")
        site.catalog.create_table_if_not_exists(
            "sales.orders", SCHEMA, partition_spec=SPEC
        ).overwrite(data)
    else:
        site.delta.write("sales/orders", data, "overwrite", partition_by=["region"])


def create_entry(lakebin, site, entry_kind):
    """Puts an entry in the bin. Returns its id and the URL of one of its files."""
    if entry_kind in ("snapshots", "vacuum", "log"):
        file = next(iter(write_versions(site, 2).values()))
    else:
        overwrite_partitions(site)
        [file] = (url for url in site.list_data_files() if "region=north" in url)
    match entry_kind:
        case "table":
            command = ["table", "drop", NAME]
        case "database":
            command = ["database", "drop", "prod.sales", "--cascade"]
        case "partition":
            command = ["table", "drop-partition", NAME, "region=north"]
        case "snapshots":
            command = ["clean", "snapshots", NAME, "--older-than", "0s"]
        case "vacuum":
            command = ["clean", "vacuum", NAME, "--retain", "0s", "--force", NAME]
        case "log":
            site.load_table().create_checkpoint()
            file = f"{site.warehouse}/sales/orders/_delta_log/{0:020}.json"
            command = ["clean", "log", NAME, "--older-than", "0s"]
        case "orphans":
            file = f"{site.warehouse}/sales/orders/data/orphan.parquet"
            site.storage.write(file, b"x" * 100)
            os.utime(Disk.get_path(file), (0, 0))
            command = ["clean", "orphans", NAME]
    return lakebin.run_json(*command, "--yes")["entry"], file


def list_entry_ids(lakebin):
    return {entry["id"] for entry in lakebin.list_entries()}


ENTRY_KINDS = [
    ("iceberg", "table"),
    ("iceberg", "database"),
    ("iceberg", "partition"),
    ("iceberg", "snapshots"),
    ("iceberg", "orphans"),
    ("delta", "table"),
    ("delta", "database"),
    ("delta", "partition"),
    ("delta", "vacuum"),
    ("delta", "log"),
]


@pytest.mark.parametrize(
    ("table_format", "entry_kind", "storage_type", "damage"),
    [
        *((*kind, "disk", "deleted") for kind in ENTRY_KINDS),
        *((*kind, "disk", "truncated") for kind in ENTRY_KINDS),
        ("iceberg", "table", "bucket", "truncated"),
        ("iceberg", "snapshots", "bucket", "deleted"),
        ("delta", "vacuum", "bucket", "deleted"),
    ],
)
def test_recover_refuses_a_damaged_entry(
    create_site, tmp_path, table_format, entry_kind, storage_type, damage
):
    prod = create_site(table_format, storage_type=storage_type)
    lakebin = configure_lakebin(tmp_path, prod)
    entry, file = create_entry(lakebin, prod, entry_kind)
    damage_file(prod, file, damage)
    entries = list_entry_ids(lakebin)

    assert get_file_name(file) in lakebin.run_expecting_refusal(
        "bin", "recover", entry, "--yes"
    )
    assert list_entry_ids(lakebin) == entries

    lakebin.run("bin", "recover", entry, "--allow-missing", "--yes")
    assert entry not in list_entry_ids(lakebin)
    if entry_kind in ("snapshots", "orphans", "vacuum", "log"):
        assert len(prod.read_rows()) == lakebin.count_rows(NAME)
    else:
        assert prod.load_table()


def test_verify_flag_refuses_a_vacuum_entry_without_its_file(create_site, tmp_path):
    prod = create_site("delta")
    lakebin = configure_lakebin(tmp_path, prod)
    entry, file = create_entry(lakebin, prod, "vacuum")
    damage_file(prod, file, "deleted")

    error = lakebin.run_expecting_refusal("bin", "recover", entry, "--verify", "--yes")

    assert get_file_name(file) in error


@each_format
def test_no_verify_skips_the_check(create_site, tmp_path, table_format):
    prod = create_site(table_format)
    lakebin = configure_lakebin(tmp_path, prod)
    [file] = write_versions(prod, 1).values()
    expected, content = prod.read_rows(), prod.storage.read(file)
    lakebin.drop(NAME)
    damage_file(prod, file, "deleted")

    lakebin.run("bin", "recover", NAME, "--no-verify", "--yes")

    prod.storage.write(file, content)
    assert prod.read_rows() == expected


@each_format
def test_recover_checks_more_than_10000_files(create_site, tmp_path, table_format):
    prod = create_site(table_format)
    root = f"{prod.warehouse}/sales/orders"
    [(template, file_size)] = prod.write_named_files(root, ["template"]).items()
    names = [f"part-{index:05}-bulk.parquet" for index in range(10_002)]
    for name in names:
        os.link(Disk.get_path(f"{root}/{template}"), Disk.get_path(f"{root}/{name}"))
    if table_format == "iceberg":
        prod.catalog.create_namespace("sales")
        schema = Schema(NestedField(1, "id", LongType()))
        table = prod.catalog.create_table("sales.orders", schema)
        import_parquet_files(table, (f"{root}/{name}" for name in names), file_size, 1)
    else:
        prod.delta.write("sales/orders", pa.table({"id": [0]}))
        add = {"partitionValues": {}, "modificationTime": 0, "dataChange": True}
        actions = ({"add": add | {"path": name, "size": file_size}} for name in names)
        commit = "\n".join(map(json.dumps, actions)).encode()
        prod.storage.write(f"{root}/_delta_log/{1:020}.json", commit)
    lakebin = configure_lakebin(tmp_path, prod)
    lakebin.drop(NAME)
    prod.storage.delete(
        url for url in prod.list_files() if url.endswith("-bulk.parquet")
    )

    assert "-bulk.parquet" in lakebin.run_expecting_refusal(
        "bin", "recover", NAME, "--yes"
    )
    assert lakebin.list_entry_names() == [NAME]


def test_recover_checks_more_than_100_snapshots(create_site, tmp_path):
    prod = create_site("iceberg")
    first_file, _ = write_versions(prod, 2).values()
    with edit_metadata(prod.load_table(), prod.storage) as metadata:
        latest = metadata["snapshots"][-1]
        metadata["snapshots"] += [latest | {"snapshot-id": n} for n in range(1, 101)]
    lakebin = configure_lakebin(tmp_path, prod)
    lakebin.drop(NAME)
    damage_file(prod, first_file, "deleted")

    assert get_file_name(first_file) in lakebin.run_expecting_refusal(
        "bin", "recover", NAME, "--yes"
    )


@each_format
@pytest.mark.parametrize("storage_type", ["disk", "bucket"])
def test_verify_reports_a_truncated_file(
    create_site, tmp_path, table_format, storage_type
):
    prod = create_site(table_format, storage_type=storage_type)
    [file] = write_versions(prod, 1).values()
    lakebin = configure_lakebin(tmp_path, prod)
    lakebin.run("table", "verify", NAME)
    damage_file(prod, file, "truncated")

    assert get_file_name(file) in lakebin.run_expecting_failure("table", "verify", NAME)

    entry = lakebin.run_json("table", "drop", NAME, "--yes")["entry"]
    assert get_file_name(file) in lakebin.run_expecting_failure(
        "table", "verify", entry
    )


@each_format
@pytest.mark.parametrize("command", ["table restore", "undo-load"])
def test_restore_refuses_a_truncated_file(create_site, tmp_path, table_format, command):
    prod = create_site(table_format)
    [file] = write_versions(prod, 1).values()
    timestamp = sample_time()
    prod.overwrite(4)
    expected = prod.read_rows()
    lakebin = configure_lakebin(tmp_path, prod)
    damage_file(prod, file, "truncated")

    error = lakebin.run_expecting_refusal(
        *command.split(), NAME, "--at", timestamp, "--yes"
    )

    assert get_file_name(file) in error
    assert prod.read_rows() == expected


def get_protection(lakebin):
    [protection] = lakebin.run_json("table", "protection", NAME)
    return protection


@each_format
@each_damage
def test_protection_excludes_a_damaged_version(
    create_site, tmp_path, table_format, damage
):
    prod = create_site(table_format)
    first_file, _ = write_versions(prod, 2).values()
    lakebin = configure_lakebin(tmp_path, prod)
    assert get_protection(lakebin)["bad_write"]["can"] is True

    damage_file(prod, first_file, damage)

    assert get_protection(lakebin)["bad_write"]["can"] is False
    versions = lakebin.run_json("table", "history", NAME)
    assert [version["readable"] for version in versions] == [True, False]


@each_format
def test_protection_excludes_a_truncated_backup(create_site, tmp_path, table_format):
    prod, vault = create_site(table_format), create_site(table_format, "vault")
    write_versions(prod, 1)
    lakebin = configure_lakebin(tmp_path, prod, vault)
    lakebin.run("backup", "create", NAME, BACKUP)
    assert get_protection(lakebin)["lost_files"]["can"] is True

    damage_file(vault, min(vault.list_data_files()), "truncated")

    assert get_protection(lakebin)["lost_files"]["can"] is False


def remove_earlier_versions(site):
    """Writes three versions, then removes two as an engine does. Returns their ids."""
    *earlier, _ = write_versions(site, 3).items()
    table = site.load_table()
    if isinstance(site, IcebergSite):
        snapshots = [table.snapshot_by_id(int(version)) for version, _ in earlier]
        expiry = table.maintenance.expire_snapshots()
        expiry.by_ids([snapshot.snapshot_id for snapshot in snapshots]).commit()
        site.storage.delete(snapshot.manifest_list for snapshot in snapshots)
        site.storage.delete(file for _, file in earlier)
    else:
        table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    return [version for version, _ in earlier]


def assert_names_versions(text, versions):
    assert set(versions) <= set(re.findall(r"\b\d+\b", text)), text


@each_format
def test_protection_names_removed_versions(create_site, tmp_path, table_format):
    prod = create_site(table_format)
    lost_versions = remove_earlier_versions(prod)

    bad_write = get_protection(configure_lakebin(tmp_path, prod))["bad_write"]

    assert bad_write["can"] is False
    assert_names_versions(bad_write["detail"], lost_versions)


@each_format
def test_verify_lists_removed_versions(create_site, tmp_path, table_format):
    prod = create_site(table_format)
    lost_versions = remove_earlier_versions(prod)
    lakebin = configure_lakebin(tmp_path, prod)

    result = run_command(lakebin, "table", "verify", NAME, "--json")

    report = json.loads(result.stdout)
    assert sorted(report["lost_versions"]) == sorted(lost_versions)


@each_format
def test_undelete_names_removed_versions(create_site, tmp_path, table_format):
    prod = create_site(table_format, storage_type="versioned")
    lost_versions = remove_earlier_versions(prod)
    lakebin = configure_lakebin(tmp_path, prod)

    output = lakebin.run("storage", "undelete", NAME, "--yes")

    assert "has all of its files" not in output
    assert_names_versions(output, lost_versions)
    if table_format == "delta":
        lakebin.run("storage", "undelete", NAME, "--since", "1h ago", "--yes")
        assert [row["id"] for row in prod.read_rows(version=0)] == [100]


@pytest.fixture
def damaged_source(create_site, tmp_path, table_format, damage):
    """A lakebin with one backup run, and two source files that were damaged since."""
    prod, vault = create_site(table_format), create_site(table_format, "vault")
    overwrite_partitions(prod)
    expected = prod.read_rows()
    lakebin = configure_lakebin(tmp_path, prod, vault)
    lakebin.run("backup", "create", NAME, BACKUP)
    files = sorted(prod.list_data_files())[:2]
    for file in files:
        damage_file(prod, file, damage)
    yield lakebin, [get_file_name(file) for file in files]
    assert vault.read_rows() == expected


@contextmanager
def receive_webhook_events(lakebin):
    """Configures a webhook. Yields a function that lists the received event types."""
    with run_relay("http://127.0.0.1") as receiver:
        receiver.interceptor = lambda request: Reply()
        with lakebin.config.open("a") as config:
            config.write(f'[server.webhook]\nurl = "{receiver.endpoint}/events"\n')
        yield lambda: [json.loads(each.body)["event"] for each in receiver.requests]


@pytest.mark.parametrize(
    ("table_format", "damage"), [("iceberg", "truncated"), ("delta", "deleted")]
)
def test_manual_backup_reports_a_damaged_source(damaged_source, monkeypatch):
    lakebin, file_names = damaged_source
    with receive_webhook_events(lakebin) as list_events, lakebin.serve() as server:
        monkeypatch.setenv("LAKEBIN_TOKEN", server.token)
        command = ["--server", server.uri, "backup", "create", NAME, BACKUP, "--json"]

        result = run_command(lakebin, *command)

        [item] = json.loads(result.stdout)["results"]
        assert item["verdict"] != "done"
        assert result.returncode in (1, 3)
        assert all(name in item["message"] for name in file_names), item
        wait_until(lambda: "job_failed" in list_events())


@each_format
@pytest.mark.parametrize(
    ("damage", "source", "target"),
    [("deleted", NAME, BACKUP), ("truncated", "prod.sales", "vault.sales")],
    ids=["table", "database"],
)
def test_scheduled_backup_reports_a_damaged_source(damaged_source, source, target):
    lakebin, file_names = damaged_source
    lakebin.run("backup", "schedule", source, target)

    with receive_webhook_events(lakebin) as list_events, lakebin.serve():
        wait_for_optimizer_run(lakebin)

        [run] = lakebin.run_json("optimizer", "runs", "prod")
        assert run["status"] != "done"
        assert all(name in run["error"] for name in file_names), run
        wait_until(lambda: "job_failed" in list_events())


@pytest.mark.parametrize("formats", [("iceberg", "delta"), ("delta", "iceberg")])
@pytest.mark.parametrize(
    "names", [(NAME, BACKUP), ("prod.sales", "vault.sales")], ids=["table", "database"]
)
def test_schedule_refuses_a_catalog_of_another_format(
    create_site, tmp_path, formats, names
):
    prod, vault = create_site(formats[0]), create_site(formats[1], "vault")
    write_versions(prod, 1)
    lakebin = create_lakebin(tmp_path, prod, vault)

    result = run_command(lakebin, "backup", "schedule", *names)

    assert result.returncode == 2, result.stdout + result.stderr
    assert lakebin.run_json("optimizer", "list", "prod") == []


@each_format
@pytest.mark.parametrize("has_bin", [True, False], ids=["bin", "no-bin"])
def test_permanent_deletion_plans_mention_old_versions(
    create_site, tmp_path, table_format, has_bin
):
    prod = create_site(table_format, storage_type="versioned")
    rule = {
        "ID": "expire-noncurrent",
        "Status": "Enabled",
        "Filter": {"Prefix": ""},
        "NoncurrentVersionExpiration": {"NoncurrentDays": NONCURRENT_DAYS},
    }
    prod.storage.client.put_bucket_lifecycle_configuration(
        Bucket=prod.storage.name, LifecycleConfiguration={"Rules": [rule]}
    )
    for _ in range(2):
        overwrite_partitions(prod)
    lakebin = create_lakebin(tmp_path, prod)
    plans = {}

    def plan_deletion(*command):
        plans[" ".join(command)] = lakebin.run_json(*command, "--dry-run")

    if has_bin:
        lakebin.enable_bin()
        plan_deletion("table", "drop-partition", NAME, "region=north", "--purge")
        plan_deletion("table", "drop", NAME, "--purge")
        entry = lakebin.run_json("table", "drop", NAME, "--yes")["entry"]
        plan_deletion("bin", "delete", entry)
        plan_deletion("bin", "delete", "prod", "--match", "*")
    else:
        plan_deletion("table", "drop", NAME)
        plan_deletion("database", "drop", "prod.sales", "--cascade")
        if table_format == "iceberg":
            plan_deletion("clean", "snapshots", NAME, "--older-than", "0s")
        else:
            plan_deletion("clean", "vacuum", NAME, "--retain", "0s", "--force", NAME)

    assert all(plan["permanent"] for plan in plans.values()), plans
    pattern = re.compile(rf"(?=.*old versions).*\b{NONCURRENT_DAYS}\b")
    commands_without_note = [
        command
        for command, plan in plans.items()
        if not any(map(pattern.match, plan["notes"]))
    ]
    assert commands_without_note == []


def test_an_unversioned_bucket_has_no_note_on_old_versions(create_site, tmp_path):
    prod = create_site("delta", storage_type="bucket")
    write_versions(prod, 1)

    plan = create_lakebin(tmp_path, prod).run_json(
        "table", "drop", NAME, "--purge", "--dry-run"
    )

    assert not [note for note in plan["notes"] if "old versions" in note]


@each_format
def test_a_zeroed_source_file_fails_every_backup_and_repair(
    create_site, tmp_path, table_format
):
    prod, vault = create_site(table_format), create_site(table_format, "vault")
    [file] = write_versions(prod, 1).values()
    expected = prod.read_rows()
    lakebin = configure_lakebin(tmp_path, prod, vault)
    command = ("backup", "create", NAME, BACKUP)
    lakebin.run(*command)
    # Each step gets a distinct timestamp at a resolution of one second.
    time.sleep(1.1)
    prod.storage.write(file, bytes(len(prod.storage.read(file))))
    time.sleep(1.1)

    for flags in ((), (), ("--repair",), ()):
        result = run_command(lakebin, *command, *flags)

        assert result.returncode in (1, 3), (flags, result.stdout)
        assert get_file_name(file) in result.stdout + result.stderr
        assert vault.read_rows() == expected
