"""A regular user cannot make a drop or a commit destroy data outside the bin."""

from datetime import timedelta

import pytest

from support.catalogs import SCHEMA, make_two_rows
from support.lakes import ORDERS, TABLE, get_batch_ids
from support.server_calls import commit_updates, post, use_token, wait_for_jobs

pytest_plugins = ["support.lake_fixtures"]

AS_EDITOR = ("--as-user", "editor")
REMOVE_MAIN = {"action": "remove-snapshot-ref", "ref-name": "main"}


@pytest.mark.parametrize("key", ["skip.trash", "auto.purge"])
def test_an_editors_purge_property_does_not_apply_to_an_engines_drop(lake, key):
    lake.append(1)
    token = lake.add_user("edit")

    with lake.lakebin.serve() as server:
        update = {"action": "set-properties", "updates": {key: "true"}}
        assert commit_updates(use_token(server, token), update) == 200
        server.connect_pyiceberg().drop_table(TABLE)
        wait_for_jobs(lake.lakebin)

    assert lake.lakebin.list_entry_names() == [ORDERS]
    lake.lakebin.recover(ORDERS)
    assert lake.read_ids() == get_batch_ids(1)


@pytest.mark.parametrize(
    ("lake", "command"),
    [
        ("iceberg-disk", ("table", "drop", ORDERS)),
        ("delta-disk", ("table", "drop", ORDERS)),
        ("delta-disk", ("table", "drop-partition", ORDERS, "region=north")),
        ("iceberg-disk", ("database", "drop", "prod.sales", "--cascade")),
    ],
    indirect=["lake"],
    ids=["iceberg-table", "delta-table", "delta-partition", "iceberg-database"],
)
def test_an_editors_purge_property_does_not_apply_to_a_command(lake, command):
    lake.append(1)
    lake.add_user("edit")
    lake.lakebin.run("table", "set", ORDERS, "skip.trash=true", "--yes", *AS_EDITOR)

    lake.lakebin.run(*command, "--yes")

    assert ORDERS in lake.lakebin.list_entry_names()
    lake.lakebin.recover(command[2])
    assert lake.read_ids() == get_batch_ids(1)


def test_a_purge_property_from_an_editors_create_does_not_apply(lake):
    lake.catalog.create_namespace("sales")
    token = lake.add_user("edit")

    with lake.lakebin.serve() as server:
        editor = use_token(server, token).connect_pyiceberg()
        editor.create_table(TABLE, SCHEMA, properties={"auto.purge": "true"})
        lake.append(1)
        server.connect_pyiceberg().drop_table(TABLE)
        wait_for_jobs(lake.lakebin)

    assert lake.lakebin.list_entry_names() == [ORDERS]
    lake.lakebin.recover(ORDERS)
    assert lake.read_ids() == get_batch_ids(1)


def test_a_purge_property_of_unknown_origin_does_not_apply_after_an_editors_write(lake):
    lake.append(1)
    lake.set_properties({"skip.trash": "true"})
    token = lake.add_user("edit")

    with lake.lakebin.serve() as server:
        use_token(server, token).connect_pyiceberg().load_table(TABLE).append(
            make_two_rows(2)
        )
        server.connect_pyiceberg().drop_table(TABLE)
        wait_for_jobs(lake.lakebin)

    assert lake.lakebin.list_entry_names() == [ORDERS]
    lake.lakebin.recover(ORDERS)
    assert lake.read_ids() == get_batch_ids(1, 2)


@pytest.mark.parametrize("origin", ["administrator", "engine"])
def test_an_administrators_choice_bypasses_the_bin(lake, origin):
    lake.append(1)
    if origin == "administrator":
        lake.add_user("edit")
        lake.lakebin.run("table", "set", ORDERS, "team=billing", "--yes", *AS_EDITOR)
        lake.lakebin.run("table", "set", ORDERS, "skip.trash=true", "--yes")
    else:
        lake.set_properties({"skip.trash": "true"})

    lake.lakebin.drop(ORDERS)

    assert lake.lakebin.list_entries() == []
    assert lake.list_files() == set()


def build_removal(snapshot_ids):
    return {"action": "remove-snapshots", "snapshot-ids": list(snapshot_ids)}


@pytest.fixture
def editor(lake):
    """The server as an editor of `TABLE`, which is protected and has no snapshot yet."""
    lake.append()
    lake.lakebin.run("table", "protect", ORDERS)
    token = lake.add_user("edit")
    with lake.lakebin.serve() as server:
        yield use_token(server, token)


def test_a_protected_table_refuses_the_removal_of_its_snapshots(lake, editor):
    lake.append(1, 2)
    versions = lake.read_versions()
    first, _ = versions
    change = {
        "identifier": {"namespace": ["sales"], "name": "orders"},
        "requirements": [],
        "updates": [build_removal(versions)],
    }
    transaction = {"table-changes": [change]}

    assert commit_updates(editor, build_removal(versions)) == 403
    assert commit_updates(editor, build_removal([first])) == 403
    assert commit_updates(editor, REMOVE_MAIN, build_removal(versions)) == 403
    assert post(editor, "/v1/prod/transactions/commit", transaction).status == 403

    assert lake.read_versions() == versions
    assert lake.read_ids() == get_batch_ids(1, 2)


@pytest.mark.parametrize("age_days", [0, 30])
def test_removing_the_main_ref_does_not_unprotect_snapshots(lake, editor, age_days):
    lake.append(1, 2)
    lake.backdate_snapshots(timedelta(days=age_days))
    versions = lake.read_versions()
    _, last = versions

    assert commit_updates(editor, REMOVE_MAIN) == 200
    assert commit_updates(editor, build_removal([last])) == 403

    assert lake.read_versions() == versions
    lake.lakebin.restore(ORDERS, last)
    assert lake.read_ids() == get_batch_ids(1, 2)


def test_a_snapshot_is_protected_from_the_time_that_it_was_superseded(lake, editor):
    lake.append(1, 2)
    lake.backdate_snapshots(timedelta(days=30))
    lake.append(3)
    superseded_last_month, superseded_now, current = lake.read_versions()

    assert commit_updates(editor, build_removal([superseded_now])) == 403
    assert commit_updates(editor, build_removal([superseded_last_month])) == 200

    assert lake.read_versions() == {
        superseded_now: get_batch_ids(1, 2),
        current: get_batch_ids(1, 2, 3),
    }


def test_an_unprotected_table_allows_snapshot_expiry(lake, editor):
    lake.append(1, 2)
    first, last = lake.read_versions()
    lake.lakebin.run("table", "unprotect", ORDERS)

    assert commit_updates(editor, build_removal([first])) == 200

    assert lake.read_versions() == {last: get_batch_ids(1, 2)}
