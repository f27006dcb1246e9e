"""The binary under test opens what lakebin 0.1.0 stored.

tests/fixtures/format-1/record.py describes the fixture. The assertions allow for new
JSON fields, new tags and other messages.
"""

import fcntl
import json
import shutil
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import ForbiddenError

from support.delta import DeltaWarehouse
from support.lakebin import Lakebin
from support.storage import Disk

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())
ENTRIES = EXPECTED["listings"]["bin list"]
# Iceberg paths are absolute, so the fixture works only where it was recorded.
ROOT = Path("/tmp/lakebin-format-1")
DELTA_CATALOGS = ["lake", "delta_vault"]
CATALOGS = ["prod", "moving", "vault", *DELTA_CATALOGS]
# A Delta table that was added by its path.
LINKED_TABLES = {"lake.shop.linked": f"file://{ROOT}/outside/linked"}


@pytest.fixture
def lakebin(tmp_path):
    """lakebin on a fresh copy of the fixture. A lock serializes concurrent runs."""
    with ROOT.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(ROOT, ignore_errors=True)
        lakebin = Lakebin(tmp_path, Disk(ROOT), "", "")
        try:
            with tarfile.open(FIXTURE / "lake.tar.xz") as archive:
                archive.extractall(ROOT, filter="data")
            shutil.copyfile(ROOT / "config.toml", lakebin.config)
            yield lakebin
        finally:
            shutil.rmtree(ROOT)


def read_rows(name, version=None):
    """The sorted rows of a table, read with delta-rs or PyIceberg."""
    catalog, database, table = name.split(".")
    if catalog in DELTA_CATALOGS:
        delta = DeltaWarehouse(None, f"file://{ROOT}/{catalog}")
        data = delta.read(LINKED_TABLES.get(name, f"{database}/{table}"), version)
    else:
        with closing(SqlCatalog(catalog, uri=f"sqlite:///{ROOT}/{catalog}.db")) as sql:
            loaded = sql.load_table((database, table))
        data = loaded.scan(snapshot_id=version).to_arrow()
    return sorted([row["id"], row["region"]] for row in data.to_pylist())


def assert_rows(expected_tables):
    assert {name: read_rows(name) for name in expected_tables} == expected_tables


def select_fields(actual, expected):
    """`actual` without the object fields that `expected` lacks, at any depth."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {
            key: select_fields(actual[key], value)
            for key, value in expected.items()
            if key in actual
        }
    if isinstance(actual, list) and isinstance(expected, list):
        return [*map(select_fields, actual, expected), *actual[len(expected) :]]
    return actual


def list_entries(lakebin):
    return {entry["id"]: entry for entry in lakebin.run_json("bin", "list")}


def release_holds(lakebin):
    entries = list_entries(lakebin).values()
    lakebin.run("bin", "unhold", *(each["id"] for each in entries if each["on_hold"]))


def recover_entries(lakebin, entry_ids):
    """Recovers the entries, and checks their expected contents and all live tables."""
    release_holds(lakebin)
    expected_tables = dict(EXPECTED["tables"])
    for entry_id in entry_ids:
        expected = EXPECTED["entries"][entry_id]
        flags = ["--as", expected["new_name"]] if "new_name" in expected else []
        lakebin.run("bin", "recover", entry_id, *flags, "--yes")
        expected_tables |= expected.get("tables", {})

    # Files that were not recovered are lost now, even if they had stayed in place.
    if remaining := list_entries(lakebin):
        assert not remaining.keys() & {entry["id"] for entry in ENTRIES}
        lakebin.run("bin", "delete", *remaining, "--yes")

    assert_rows(expected_tables)
    for entry_id in entry_ids:
        expected = EXPECTED["entries"][entry_id]
        for old in expected.get("versions", []):
            assert read_rows(old["table"], old["version"]) == old["rows"], old
        for path, content in expected.get("files", {}).items():
            assert Path(path).read_text() == content
        for name, sql in expected.get("views", {}).items():
            location = lakebin.run_json("table", "show", name)["metadata_location"]
            [version] = json.loads(Disk.get_path(location).read_text())["versions"]
            assert [each["sql"] for each in version["representations"]] == [sql]


def assert_backups_restore(lakebin, first_run):
    """Restores each run of each backup, from the index `first_run` on."""
    for backup, expected in EXPECTED["backups"].items():
        lakebin.run("backup", "verify", backup, "--contents")
        for index, run in enumerate(expected["runs"][first_run:]):
            name = f"{expected['source']}_run_{index}"
            version = str(run["version"])
            lakebin.run("backup", "restore", backup, "--version", version, "--as", name)
            assert read_rows(name) == run["rows"]


def assert_records_are_listed(lakebin):
    for command, expected in EXPECTED["listings"].items():
        actual = lakebin.run_json(*command.split())
        if command in ("audit", "job list"):
            # An upgrade may add records of its own.
            recorded_ids = {record["id"] for record in expected}
            actual = [record for record in actual if record["id"] in recorded_ids]
        assert select_fields(actual, expected) == expected, command


def test_list_and_recover_everything(lakebin):
    assert_records_are_listed(lakebin)
    for entry in ENTRIES:
        assert lakebin.run_json("bin", "show", entry["id"])["problem"] is None
    assert_rows(EXPECTED["tables"])

    recover_entries(lakebin, EXPECTED["entries"])
    assert_backups_restore(lakebin, first_run=0)

    incident = EXPECTED["open_incident"]
    lakebin.run("incident", "revert", incident["id"], "--yes")
    assert_rows(incident["tables"])
    for name in incident["tables"]:
        assert not lakebin.run_json("table", "show", name)["frozen"]


def test_rebuild_and_recover_without_the_state_database(lakebin):
    (ROOT / "state.db").unlink()

    for catalog in CATALOGS:
        lakebin.run("bin", "rebuild", catalog)
        lakebin.run("bin", "enable", catalog, "--retention", "36500d", "--yes")

    rebuilt = list_entries(lakebin)
    assert rebuilt.keys() == {entry["id"] for entry in ENTRIES}
    assert all(entry["on_hold"] for entry in rebuilt.values())
    recover_entries(lakebin, EXPECTED["entries"])
    assert_backups_restore(lakebin, first_run=0)


def test_delete_every_entry(lakebin):
    [held_id] = [entry["id"] for entry in ENTRIES if entry["on_hold"]]
    lakebin.run_expecting_refusal("bin", "delete", held_id, "--yes")
    release_holds(lakebin)
    external_files = lakebin.storage.list_files(f"file://{ROOT}/outside")

    lakebin.run("bin", "delete", *list_entries(lakebin), "--yes")

    assert list_entries(lakebin) == {}
    assert [path for path in ROOT.glob("*/.Trash/**") if path.is_file()] == []
    assert not lakebin.storage.list_files(f"file://{ROOT}/prod/sales/dropped")
    for expected in EXPECTED["entries"].values():
        assert not any(Path(path).exists() for path in expected.get("files", {}))
    assert lakebin.storage.list_files(f"file://{ROOT}/outside") == external_files
    assert_rows(EXPECTED["tables"])
    assert_backups_restore(lakebin, first_run=1)


def test_tokens_grants_and_marks_apply(lakebin):
    lakebin.run_expecting_refusal("table", "drop", "prod.sales.protected", "--yes")
    assert lakebin.run_json("table", "show", "prod.sales.owned")["external"] is None

    with lakebin.serve() as server:
        token = EXPECTED["tokens"]["etl"]
        client = RestCatalog("prod", uri=server.uri, warehouse="prod", token=token)
        assert client.table_exists("web.excluded")
        with pytest.raises(ForbiddenError):
            client.drop_table("web.excluded")
        client.drop_table("sales.user_written")

    lakebin.run("table", "drop", "prod.sales.bypassing", "--as-user", "etl", "--yes")
    assert "prod.sales.user_written" in lakebin.list_entry_names()
    assert "prod.sales.bypassing" not in lakebin.list_entry_names()


def test_backups_accept_another_run(lakebin):
    sources = {backup: each["source"] for backup, each in EXPECTED["backups"].items()}
    # The first run of this backup failed.
    sources["vault.sales.unfinished"] = "prod.sales.unfinished"

    for backup, source in sources.items():
        lakebin.run("backup", "create", source, backup)

        lakebin.run("backup", "verify", backup, "--contents")
        assert read_rows(backup) == EXPECTED["tables"][source]


def test_backups_are_pruned_after_another_run(lakebin):
    release_holds(lakebin)
    for backup, expected in EXPECTED["backups"].items():
        runs = lakebin.run_json("backup", "list", backup)[0]["runs"]
        lakebin.run("backup", "create", expected["source"], backup)
        assert lakebin.run_json("backup", "list", backup)[0]["runs"][:-1] == runs

        lakebin.run("backup", "prune", backup, "--keep", "2", "--yes")
    lakebin.run("bin", "delete", *list_entries(lakebin), "--yes")

    assert_backups_restore(lakebin, first_run=-1)
    for backup, expected in EXPECTED["backups"].items():
        last_run = expected["runs"][-1]
        assert read_rows(backup, int(last_run["version"])) == last_run["rows"]
        assert read_rows(backup) == EXPECTED["tables"][expected["source"]]
