"""Authorization, request limits, and what a regular user is shown."""

import json
import re
import shutil
from pathlib import Path
from uuid import uuid4

import pytest

from support.catalogs import SCHEMA, make_two_rows
from support.lakes import ORDERS, TABLE, get_batch_ids, on_lakes, run_command
from support.server_calls import (
    ORDERS_ROUTE,
    SALES_ROUTE,
    commit_updates,
    post,
    use_token,
)
from support.storage import Disk

pytest_plugins = ["support.lake_fixtures"]

CREATE_ROUTE = f"{SALES_ROUTE}/tables"
# The routes that need the role `edit`.
EDIT_ROUTES = [
    CREATE_ROUTE,
    ORDERS_ROUTE,
    f"{SALES_ROUTE}/views",
    f"{SALES_ROUTE}/register",
    "/v1/prod/tables/rename",
    "/v1/prod/transactions/commit",
    "/api/table.set",
    "/api/table.drop",
]
ADMIN_ROUTES = ["/v1/prod/namespaces", "/api/user.add", "/api/bin.delete"]
HIDDEN = "restricted.payroll"


@pytest.fixture
def server(lake):
    lake.append(1)
    with lake.lakebin.serve() as service:
        yield service


def build_create_request(name="new", **fields):
    return {"name": name, "schema": json.loads(SCHEMA.model_dump_json()), **fields}


def build_padded_body(element, element_count):
    """A valid request to create a table, with `element` repeated in an unknown field."""
    padding = b",".join([element] * element_count)
    request = json.dumps(build_create_request()).encode()
    return request.removesuffix(b"}") + b', "padding": [' + padding + b"]}"


def read_peak_memory_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024


def test_a_request_is_authorized_before_its_body_is_parsed(lake, server):
    reader = use_token(server, lake.add_user("read"))
    editor = use_token(server, lake.add_user("edit"))

    def post_malformed_body(user, routes):
        return {route: post(user, route, b'{"name": ').status for route in routes}

    all_routes = EDIT_ROUTES + ADMIN_ROUTES
    assert post_malformed_body(reader, all_routes) == dict.fromkeys(all_routes, 403)
    assert post_malformed_body(editor, ADMIN_ROUTES) == dict.fromkeys(ADMIN_ROUTES, 403)
    assert post_malformed_body(editor, EDIT_ROUTES) == dict.fromkeys(EDIT_ROUTES, 400)


@pytest.mark.parametrize(("access", "expected_status"), [("read", 403), ("edit", 413)])
def test_a_body_of_small_objects_does_not_exhaust_memory(
    lake, server, access, expected_status
):
    user = use_token(server, lake.add_user(access))
    body = build_padded_body(b'{"":0}', 2_300_000)
    # The first request pages in code and opens connections.
    post(user, CREATE_ROUTE, build_create_request("first"))
    peak_before = read_peak_memory_bytes(server)

    status = post(user, CREATE_ROUTE, body).status

    assert read_peak_memory_bytes(server) - peak_before < 6 * len(body)
    assert status == expected_status
    assert not lake.catalog.table_exists("sales.new")


@pytest.mark.parametrize(
    ("element", "limit"),
    [(b"{}", 100_000), (b"[]", 100_000), (b"0", 1_000_000)],
    ids=["objects", "arrays", "values"],
)
def test_the_number_of_json_values_in_a_body_is_limited(lake, server, element, limit):
    editor = use_token(server, lake.add_user("edit"))
    over_limit = build_padded_body(element, limit + 1)

    statuses = {route: post(editor, route, over_limit).status for route in EDIT_ROUTES}

    assert statuses == dict.fromkeys(EDIT_ROUTES, 413)
    under_limit = build_padded_body(element, limit - 100)
    assert post(editor, CREATE_ROUTE, under_limit).status == 200
    assert lake.read_ids("sales.new") == []


def test_brackets_in_a_json_string_do_not_count_towards_the_limit(lake, server):
    value = '\\"{[,' * 110_000

    status = commit_updates(
        server, {"action": "set-properties", "updates": {"a": value}}
    )

    assert status == 200
    assert lake.load_table().properties["a"] == value


def find_hidden_names(lake, commands):
    """Runs each command as the editor, and returns the outputs that name `HIDDEN`.

    A command may be refused: an editor cannot read files in a hidden table's directory.
    """
    leaks = {}
    for command in commands:
        result = run_command(lake.lakebin, *command, "--as-user", "editor")
        output = result.stdout + result.stderr
        assert result.returncode in (0, 3), (command, output)
        if any(part in output for part in HIDDEN.split(".")):
            leaks[" ".join(command)] = output
    return leaks


def recover_as_administrator(lake):
    """Recovers `ORDERS` unless the editor already has."""
    if ORDERS in lake.lakebin.list_entry_names():
        lake.lakebin.recover(ORDERS)


def test_a_duplicate_registration_in_a_hidden_database_is_not_shown(lake):
    lake.append(1)
    lake.catalog.create_namespace("restricted")
    lake.catalog.register_table(HIDDEN, lake.load_table().metadata_location)
    lake.add_user("edit")
    assert HIDDEN in lake.lakebin.run("table", "drop", ORDERS, "--dry-run")
    commands = [
        ("table", "show", ORDERS),
        ("table", "show", ORDERS, "--json"),
        ("table", "drop-partition", ORDERS, "region=north", "--dry-run"),
        ("table", "drop", ORDERS, "--dry-run"),
        ("table", "drop", ORDERS, "--dry-run", "--json"),
        ("table", "drop", ORDERS, "--yes"),
        ("bin", "list", "prod"),
        ("bin", "list", "prod", "--json"),
        ("bin", "show", ORDERS),
        ("bin", "show", ORDERS, "--json"),
        ("bin", "recover", ORDERS, "--yes"),
    ]

    assert find_hidden_names(lake, commands) == {}

    recover_as_administrator(lake)
    assert lake.read_ids() == lake.read_ids(HIDDEN) == get_batch_ids(1)


def test_the_api_does_not_show_a_duplicate_registration_in_a_hidden_database(
    lake, server
):
    lake.catalog.create_namespace("restricted")
    lake.catalog.register_table(HIDDEN, lake.load_table().metadata_location)
    editor = use_token(server, lake.add_user("edit"))

    replies = [post(editor, "/api/table.drop", {"name": ORDERS})]
    # An administrator's entry is shown to the editor too.
    lake.lakebin.drop(ORDERS)
    replies.append(post(editor, "/api/bin.list", {"catalog": "prod"}))
    replies.append(post(editor, "/api/bin.show", {"entry": ORDERS}))

    assert [reply.status for reply in replies] == [200, 200, 200]
    assert [reply.body for reply in replies if "payroll" in str(reply.body)] == []
    assert replies[-1].body["external"]


def test_a_hidden_table_in_the_directory_of_a_recovered_table_is_not_shown(lake):
    lake.append(1)
    location = lake.get_location()
    lake.add_user("edit")
    lake.lakebin.drop(ORDERS)
    lake.catalog.create_namespace("restricted")
    lake.catalog.create_table(HIDDEN, SCHEMA, location).append(make_two_rows(2))
    commands = [
        ("bin", "show", ORDERS, "--json"),
        ("bin", "recover", ORDERS, "--yes"),
    ]

    assert find_hidden_names(lake, commands) == {}

    recover_as_administrator(lake)
    assert lake.read_ids() == get_batch_ids(1)
    assert lake.read_ids(HIDDEN) == get_batch_ids(2)


@on_lakes("delta-disk")
def test_a_hidden_shallow_clone_of_a_delta_table_is_not_shown(lake):
    lake.append(1)
    first_commit = f"_delta_log/{0:020}.json"
    lines = lake.storage.read(f"{lake.get_location()}/{first_commit}").splitlines()
    actions = [json.loads(line) for line in lines]
    for action in actions:
        if "add" in action:
            action["add"]["path"] = f"{lake.get_location()}/{action['add']['path']}"
        elif "metaData" in action:
            action["metaData"]["id"] = str(uuid4())
    clone_commit = "\n".join(json.dumps(action) for action in actions).encode()
    lake.storage.write(f"{lake.get_location(HIDDEN)}/{first_commit}", clone_commit)
    lake.add_user("edit")
    commands = [
        ("table", "drop", ORDERS, "--dry-run"),
        ("table", "drop", ORDERS, "--yes", "--json"),
        ("job", "list", "--json"),
        ("bin", "show", ORDERS, "--json"),
    ]

    assert find_hidden_names(lake, commands) == {}
    jobs = lake.lakebin.run_json("job", "list", "--as-user", "editor")
    commands = [("job", "show", job["id"], "--json") for job in jobs]
    commands.append(("bin", "recover", ORDERS, "--yes"))
    assert find_hidden_names(lake, commands) == {}

    assert lake.read_ids() == get_batch_ids(1)


@pytest.mark.parametrize("key", ["write.data.path", "write.metadata.path"])
@pytest.mark.parametrize("route", ["lakebin", "direct"])
def test_an_editor_cannot_take_the_real_location_of_a_table(lake, server, key, route):
    editor = use_token(server, lake.add_user("edit"))
    root = f"{lake.warehouse}/sales"
    own_table = build_create_request("own", location=f"{root}/own")
    assert post(editor, CREATE_ROUTE, own_table).status == 200
    custom_path = f"{root}/custom"
    if route == "lakebin":
        lake.lakebin.run("table", "set", ORDERS, f"{key}={custom_path}", "--yes")
    else:
        lake.set_properties({key: custom_path})
    lake.append(2)

    def create_table(name, **fields):
        return post(editor, CREATE_ROUTE, build_create_request(name, **fields)).status

    def update_own_table(update):
        body = {"requirements": [], "updates": [update]}
        return post(editor, f"{CREATE_ROUTE}/own", body).status

    data_path = {"write.data.path": custom_path}
    statuses = {
        "custom path": create_table("a", location=custom_path),
        "under the custom path": create_table("b", location=f"{custom_path}/b"),
        "table location": create_table("c", location=lake.get_location()),
        "write.data.path": create_table("d", properties=data_path),
        "set-location": update_own_table(
            {"action": "set-location", "location": custom_path}
        ),
        "set-properties": update_own_table(
            {"action": "set-properties", "updates": data_path}
        ),
    }

    assert statuses == dict.fromkeys(statuses, 403)
    assert create_table("sibling", location=f"{custom_path}2") == 200
    assert lake.lakebin.list_tables() == [
        ORDERS,
        "prod.sales.own",
        "prod.sales.sibling",
    ]
    assert lake.read_ids() == get_batch_ids(1, 2)


def test_the_last_administrator_cannot_be_removed_through_the_server(lake, server):
    lake.add_user("edit")
    removal = {"user": server.user}

    assert post(server, "/api/user.remove", removal).status == 403
    assert server.connect_pyiceberg().table_exists(TABLE)

    successor = post(server, "/api/user.add", {"user": "successor", "admin": True})
    assert post(server, "/api/user.remove", removal).status == 200
    successor = use_token(server, successor.body["token"])
    assert post(successor, "/api/user.remove", {"user": "successor"}).status == 403
    users = lake.lakebin.run_json("user", "list")
    assert {user["name"] for user in users} == {"editor", "successor"}


def list_grants(lake):
    """The database and `stale` of each of the editor's grants."""
    [editor] = lake.lakebin.run_json("user", "list")
    return [(each["database"], each.get("stale", False)) for each in editor["grants"]]


def delete_catalog_database(lake):
    lake.catalog.close()
    for file in lake.directory.glob("prod.db*"):
        file.unlink()
    lake.catalog.create_tables()


def drop_namespace(lake):
    lake.catalog.drop_table(TABLE)
    lake.catalog.drop_namespace("sales")


def delete_delta_directory(lake):
    shutil.rmtree(Disk.get_path(f"{lake.warehouse}/sales"))


@pytest.mark.parametrize(
    ("lake", "remove_database"),
    [
        ("iceberg-disk", delete_catalog_database),
        ("iceberg-disk", drop_namespace),
        ("delta-disk", delete_delta_directory),
    ],
    indirect=["lake"],
)
def test_a_grant_on_a_removed_database_is_stale_until_it_is_replaced(
    lake, remove_database
):
    lake.append(1)
    lake.add_user("edit")
    assert list_grants(lake) == [("prod.sales", False)]
    count_rows = ("table", "preview", ORDERS, "--count", "--as-user", "editor")

    remove_database(lake)
    assert list_grants(lake) == [("prod.sales", True)]
    lake.append(2)
    assert list_grants(lake) == [("prod.sales", True)]
    lake.lakebin.run_expecting_refusal(*count_rows)

    lake.lakebin.run("user", "grant", "editor", "edit", "prod.sales")
    assert list_grants(lake) == [("prod.sales", False)]
    assert lake.lakebin.run_json(*count_rows)["rows"] == len(lake.read_ids()) == 2
