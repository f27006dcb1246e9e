"""Glue as moto serves it. A gateway adds the paging and version checks that moto lacks."""

import pytest

from support.catalogs import create_glue_catalog, create_lakebin_with_bin
from support.gateway import Reply, build_aws_error, run_gateway
from support.orders import create_orders, make_batch, read_contents
from support.storage import Disk

pytest_plugins = ["support.upstream_fixtures"]

ORDERS, TABLE = "prod.sales.orders", "sales.orders"
IDS = [10, 11, 20, 21]
HIVE_TABLE = {
    "Name": "clicks",
    "Parameters": {"classification": "parquet"},
    "StorageDescriptor": {"Location": "s3://elsewhere/clicks"},
}
SET_BY_GLUE = ["CatalogId", "CreateTime", "DatabaseName", "UpdateTime", "VersionId"]


@pytest.fixture
def glue(empty_moto):
    return empty_moto.create_client("glue")


@pytest.fixture
def direct_catalog(empty_moto, tmp_path):
    direct_catalog = create_glue_catalog(empty_moto, Disk(tmp_path / "storage"))
    direct_catalog.append(TABLE, 1, 2)
    return direct_catalog


@pytest.fixture
def concurrent_writes():
    """Callbacks, each of which commits just before one of lakebin's updates."""
    return []


@pytest.fixture
def gateway(empty_moto, glue, concurrent_writes):
    with run_gateway(empty_moto.endpoint) as gateway:

        @gateway.add_rule(r"\.UpdateTable$")
        def check_version(request):
            if concurrent_writes:
                concurrent_writes.pop()()
            current = get_table_record(glue, request.body["TableInput"]["Name"])
            if request.body["VersionId"] != current["VersionId"]:
                return build_aws_error("ConcurrentModificationException")

        @gateway.add_rule(r"\.Get(Tables|Databases)$")
        def paginate_by_one(request):
            start = int(request.body.get("NextToken", 0))
            reply = gateway.forward(request)
            if reply.status == 200:
                [(member, items)] = reply.body.items()
                reply.body = {member: items[start : start + 1]}
                if start < len(items):  # Glue's last page may be empty
                    reply.body["NextToken"] = str(start + 1)
            return reply

        gateway.add_rule(r"\.GetUserDefinedFunctions$")(lambda _: Reply(200, {}))
        yield gateway


@pytest.fixture
def lakebin(direct_catalog, gateway, tmp_path):
    properties = {"glue.endpoint": gateway.uri, "glue.id": "123456789012"}
    return create_lakebin_with_bin(tmp_path, direct_catalog, properties=properties)


def get_table_record(glue, name="orders"):
    return glue.get_table(DatabaseName="sales", Name=name)["Table"]


def get_table_input(glue, name="orders"):
    return {
        k: v for k, v in get_table_record(glue, name).items() if k not in SET_BY_GLUE
    }


def test_a_table_purged_by_pyiceberg_is_recovered(
    lakebin, direct_catalog, glue, gateway
):
    with lakebin.serve() as server:
        client = server.connect_pyiceberg()
        table = create_orders(client, "sales.made_here")
        before = read_contents(table)
        client.purge_table("sales.made_here")
        assert not direct_catalog.exists("sales.made_here")
        lakebin.recover("prod.sales.made_here")
        assert read_contents(client.load_table("sales.made_here")) == before

    # PyIceberg's Glue client accepts the record that lakebin wrote.
    table = direct_catalog.client.load_table("sales.made_here")
    assert read_contents(table) == before
    columns = get_table_record(glue, "made_here")["StorageDescriptor"]["Columns"]
    assert [each["Type"] for each in columns] == ["bigint", "string", "date"]
    table.append(make_batch(3))
    assert lakebin.count_rows("prod.sales.made_here") == 18
    assert {each.body["CatalogId"] for each in gateway.log} == {"123456789012"}


@pytest.mark.parametrize("dropped_by", ["lakebin", "engine"])
def test_the_whole_glue_record_is_recovered(lakebin, direct_catalog, glue, dropped_by):
    before = get_table_input(glue) | {"Description": "All orders", "Owner": "billing"}
    before["Parameters"]["steward"] = "kim"
    before["StorageDescriptor"]["Columns"][0]["Comment"] = "the order's number"
    glue.update_table(DatabaseName="sales", TableInput=before)
    lakebin.sync()

    if dropped_by == "lakebin":
        lakebin.drop(ORDERS)
    else:
        direct_catalog.unregister(TABLE)
        lakebin.sync()
    lakebin.recover(ORDERS)
    assert get_table_input(glue) == before

    lakebin.run("table", "rename", ORDERS, "sold")
    assert get_table_input(glue, "sold") == before | {"Name": "sold"}


def test_a_database_is_recovered_with_its_settings(lakebin, glue):
    # With no default permissions, only Lake Formation's grants count.
    settings = {
        "Name": "hr",
        "Description": "People",
        "LocationUri": f"{lakebin.warehouse}/people",
        "CreateTableDefaultPermissions": [],
    }
    glue.create_database(DatabaseInput=settings | {"Parameters": {"steward": "kim"}})

    lakebin.run("database", "drop", "prod.hr", "--yes")
    lakebin.recover("prod.hr")
    after = glue.get_database(Name="hr")["Database"]
    assert {member: after.get(member) for member in settings} == settings
    assert set(after["Parameters"]) == {"steward", "lakebin.database-id"}


def test_hive_tables_are_not_modified(lakebin, direct_catalog, glue):
    glue.create_table(DatabaseName="sales", TableInput=HIVE_TABLE)
    before = get_table_record(glue, "clicks")

    assert lakebin.list_tables() == [ORDERS]
    assert "does not exist" in lakebin.run_expecting_failure(
        "table", "drop", "prod.sales.clicks", "-y"
    )
    assert "taken" in lakebin.run_expecting_refusal("table", "rename", ORDERS, "clicks")
    assert "clicks" in lakebin.run_expecting_refusal(
        "database", "drop", "prod.sales", "--cascade", "-y"
    )
    assert get_table_record(glue, "clicks") == before
    assert (lakebin.list_entry_names(), direct_catalog.read_ids(TABLE)) == ([], IDS)


def test_a_link_to_a_database_is_not_dropped(lakebin, direct_catalog, gateway):
    @gateway.add_rule("GetDatabase$")
    def mark_as_link(request):
        reply = gateway.forward(request)
        reply.body["Database"]["TargetDatabase"] = {"DatabaseName": "theirs"}
        return reply

    drop_command = "database", "drop", "prod.sales", "--cascade", "--yes"
    assert "is a link" in lakebin.run_expecting_refusal(*drop_command)
    assert direct_catalog.read_ids(TABLE) == IDS


def test_functions_block_a_database_drop(lakebin, direct_catalog, gateway):
    lakebin.drop(ORDERS)
    functions = Reply(200, {"UserDefinedFunctions": [{"FunctionName": "net_price"}]})

    for reply in (functions, build_aws_error("AccessDeniedException")):
        gateway.rules = [("Functions$", lambda _, reply=reply: reply)]
        lakebin.run_expecting_refusal("database", "drop", "prod.sales", "--yes")
        assert direct_catalog.has_database("sales")


def test_a_function_after_an_empty_page_blocks_a_database_drop(
    lakebin, direct_catalog, gateway
):
    lakebin.drop(ORDERS)
    gateway.rules.clear()

    @gateway.add_rule("Functions$")
    def serve_pages(request):
        if "NextToken" not in request.body:
            return Reply(200, {"UserDefinedFunctions": [], "NextToken": "1"})
        return Reply(200, {"UserDefinedFunctions": [{"FunctionName": "net_price"}]})

    assert "net_price" in lakebin.run_expecting_refusal(
        "database", "drop", "prod.sales", "--yes"
    )


def test_throttled_requests_are_retried(lakebin, direct_catalog, gateway):
    errors = [build_aws_error("ThrottlingException")] * 6
    gateway.rules.insert(0, ("Tables$", lambda _: errors.pop() if errors else None))

    assert lakebin.list_tables() == [ORDERS]
    assert not errors


def test_every_page_is_listed(lakebin, direct_catalog, glue):
    glue.create_table(DatabaseName="sales", TableInput=HIVE_TABLE)
    direct_catalog.append("sales.returns")
    direct_catalog.append("hr.salaries")

    assert lakebin.list_tables() == ["prod.hr.salaries", ORDERS, "prod.sales.returns"]


def test_a_concurrent_commit_is_kept(lakebin, direct_catalog, concurrent_writes):
    concurrent_writes.append(lambda: direct_catalog.append(TABLE, 3))
    lakebin.run("table", "set", ORDERS, "team=billing")
    assert direct_catalog.client.load_table(TABLE).properties["team"] == "billing"

    concurrent_writes.append(lambda: direct_catalog.append(TABLE, 4))
    assert "keeps its name" in lakebin.run_expecting_refusal(
        "table", "rename", ORDERS, "sold"
    )
    assert lakebin.list_tables() == [ORDERS]

    concurrent_writes.append(lambda: direct_catalog.append(TABLE, 5))
    lakebin.drop(ORDERS)
    lakebin.recover(ORDERS)
    assert direct_catalog.read_ids(TABLE) == [*IDS, 30, 31, 40, 41, 50, 51]


def test_a_drop_that_glue_refuses_changes_nothing(
    lakebin, direct_catalog, glue, gateway
):
    before = get_table_input(glue)
    gateway.add_rule(r"\.DeleteTable$")(
        lambda _: build_aws_error("AccessDeniedException")
    )

    assert "AccessDenied" in lakebin.run_expecting_refusal(
        "table", "drop", ORDERS, "--yes"
    )
    assert get_table_input(glue) == before
    assert (lakebin.list_entry_names(), direct_catalog.read_ids(TABLE)) == ([], IDS)


def test_a_catalog_error_is_not_detected_as_a_drop(lakebin, gateway):
    lakebin.sync()
    for reply in (
        build_aws_error("InternalServiceException"),
        Reply(404, b"<html></html>"),
    ):
        gateway.rules = [(r"\.GetTables$", lambda _, reply=reply: reply)]
        assert "No table was taken" in lakebin.run_expecting_failure(
            "bin", "sync", "prod"
        )

    # Lake Formation omits tables from a listing if the caller lacks permission.
    gateway.rules = [(r"\.GetTables$", lambda _: Reply(200, {"TableList": []}))]
    assert lakebin.sync() == {}
    gateway.add_rule(r"\.GetTable$")(lambda _: build_aws_error("AccessDeniedException"))
    assert lakebin.sync() == {}


@pytest.mark.parametrize("action", ["UpdateTable", "DeleteTable"])
def test_a_drop_whose_response_is_lost_is_in_the_bin(lakebin, glue, gateway, action):
    before = get_table_input(glue)
    gateway.drop_next_response(action)
    lakebin.run_expecting_failure("table", "drop", ORDERS, "--yes")
    lakebin.recover(ORDERS)
    assert get_table_input(glue) == before


def test_tables_of_a_directly_deleted_database_are_recoverable(
    lakebin, direct_catalog, glue
):
    lakebin.sync()
    glue.delete_database(Name="sales")
    assert lakebin.sync() == {ORDERS: "intact"}

    lakebin.recover(ORDERS)
    assert direct_catalog.read_ids(TABLE) == IDS
