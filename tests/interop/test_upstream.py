"""lakebin in front of Apache's reference REST server.

A gateway adds the features that it lacks, such as tokens and vended credentials.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.parse import parse_qsl
from uuid import uuid4

import pytest
from pyiceberg.exceptions import ForbiddenError, UnauthorizedError

import test_compatibility
from support.catalogs import (
    SCHEMA,
    IcebergCatalogClient,
    create_lakebin_with_bin,
    make_two_rows,
)
from support.gateway import Reply, Request, build_rest_error, run_gateway, send_request
from support.orders import create_orders, read_contents
from support.spark import Spark
from support.storage import Disk

pytest_plugins = ["support.upstream_fixtures"]

ORDERS, TABLE = "prod.sales.orders", "sales.orders"
IDS = [10, 11, 20, 21]
SALES = "/v1/prod/namespaces/sales"
ROUTE = f"{SALES}/tables/orders"
LOAD = r"GET .*/tables/orders(\?|$)"
LISTING = r"GET .*/sales/tables\?"
UPSTREAM_TABLE = "/v1/{prefix}/namespaces/{namespace}/tables/{table}"


@pytest.fixture
def gateway(reference_catalog):
    with run_gateway(reference_catalog.section["uri"]) as gateway:
        yield gateway


@pytest.fixture
def lakebin(reference_catalog, gateway, tmp_path):
    reference_catalog.append(TABLE, 1, 2)
    return create_lakebin_with_bin(tmp_path, reference_catalog, uri=gateway.uri)


@pytest.fixture
def server(lakebin):
    with lakebin.serve() as service:
        yield service


def call_server(server, method, path, body=None, **headers):
    headers["authorization"] = f"Bearer {server.token}"
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return send_request(server.uri, Request(method, path, body, headers))


def add_user(lakebin, server, access):
    token = lakebin.run_json("user", "add", access)["token"]
    lakebin.run("user", "grant", access, access, "prod.sales")
    return replace(server, user=access, token=token)


def connect_client(server):
    return IcebergCatalogClient({}, server.storage, server.connect_pyiceberg())


def patch_responses(gateway, pattern, edit_body):
    """Calls `edit_body` on the body of each 200 reply to a request matching `pattern`."""

    @gateway.add_rule(pattern)
    def patch_response(request):
        reply = gateway.forward(request)
        if reply.status == 200:
            edit_body(reply.body)
        return reply


def test_a_table_purged_by_pyiceberg_is_recovered(
    lakebin, server, reference_catalog, gateway
):
    client, name = server.connect_pyiceberg(), "sales.north east.new orders"
    before = read_contents(create_orders(client, name))

    client.purge_table(name)
    assert not client.table_exists(name)
    assert client.list_namespaces() == [("sales",)]
    lakebin.recover(lakebin.list_entries()[0]["id"])
    assert read_contents(client.load_table(name)) == before

    client.purge_table(name)
    lakebin.empty_bin()
    assert reference_catalog.client.list_tables("lakebin_bin") == []
    # Lakekeeper defaults `purgeRequested` to true.
    flags = {
        each.path.partition("?")[2]
        for each in gateway.find_requests("DELETE .*/tables/")
    }
    assert flags == {"purgeRequested=false"}


def test_a_table_purged_by_spark_is_recovered(lakebin, server, spark_session):
    spark = Spark.connect_rest(spark_session, add_user(lakebin, server, "edit"))
    select = "SELECT id FROM sales.copy ORDER BY id"
    spark.sql("CREATE TABLE sales.copy AS SELECT * FROM sales.orders")
    spark.sql("DELETE FROM sales.copy WHERE id = 10")

    spark.sql("DROP TABLE sales.copy PURGE")
    assert lakebin.list_tables() == [ORDERS]
    lakebin.recover("prod.sales.copy")
    assert spark.sql(select) == [(11,), (20,), (21,)]


def test_rest_compatibility_kit(reference_catalog, tmp_path):
    with create_lakebin_with_bin(tmp_path, reference_catalog).serve() as server:
        test_compatibility.test_rest_compatibility_kit(server, tmp_path)


def test_staged_create_and_transaction(lakebin, server, reference_catalog):
    editor = add_user(lakebin, server, "edit")
    with editor.connect_pyiceberg().create_table_transaction(
        "sales.new", SCHEMA
    ) as staged:
        staged.append(make_two_rows(3))
        assert not reference_catalog.exists("sales.new")
    assert reference_catalog.read_ids("sales.new") == [30, 31]

    def commit_transaction(value, *uuids):
        changes = [
            {
                "identifier": {"namespace": ["sales"], "name": name},
                "requirements": [{"type": "assert-table-uuid", "uuid": uuid}],
                "updates": [{"action": "set-properties", "updates": {"run": value}}],
            }
            for name, uuid in zip(["orders", "new"], uuids)
        ]
        body = {"table-changes": changes}
        return call_server(editor, "POST", "/v1/prod/transactions/commit", body).status

    assert (
        commit_transaction(
            "1",
            reference_catalog.get_uuid(TABLE),
            reference_catalog.get_uuid("sales.new"),
        )
        == 204
    )
    assert (
        commit_transaction("2", reference_catalog.get_uuid(TABLE), str(uuid4())) == 409
    )
    for name in (TABLE, "sales.new"):
        assert reference_catalog.client.load_table(name).properties["run"] == "1"


def test_a_view_is_recovered_and_released(lakebin, server):
    sql = {"type": "sql", "sql": "SELECT * FROM orders", "dialect": "spark"}
    version = {"version-id": 1, "schema-id": 0, "timestamp-ms": 1, "summary": {}}
    view = {
        "name": "recent",
        "schema": json.loads(SCHEMA.model_dump_json()),
        "view-version": version | {"representations": [sql], "default-namespace": []},
        "properties": {},
    }
    route = f"{SALES}/views/recent"
    created = call_server(server, "POST", f"{SALES}/views", view)
    assert created.status == 200

    assert call_server(server, "DELETE", route).status == 204
    assert call_server(server, "GET", route).status == 404
    lakebin.recover("prod.sales.recent")
    assert (
        call_server(server, "GET", route).body["metadata"] == created.body["metadata"]
    )

    # The reference server deletes the metadata file of a view that it drops.
    lakebin.drop("prod.sales.recent")
    lakebin.run("bin", "release", "prod.sales.recent", "--yes")
    assert Disk.get_path(
        created.body["metadata-location"].removeprefix("file:")
    ).exists()


def test_a_commit_between_load_and_drop_is_kept(lakebin, reference_catalog, gateway):
    pending_batches = [3]

    @gateway.add_rule("POST .*/tables/rename")
    def commit_concurrently(_):
        if pending_batches:
            reference_catalog.append(TABLE, pending_batches.pop())

    lakebin.drop(ORDERS)
    assert lakebin.count_rows(lakebin.list_entries()[0]["id"]) == 6
    lakebin.recover(ORDERS)
    assert reference_catalog.read_ids(TABLE) == [*IDS, 30, 31]


def test_a_drop_whose_response_is_lost_is_in_the_bin(
    lakebin, reference_catalog, gateway
):
    gateway.drop_next_response("POST .*/tables/rename")

    lakebin.run_expecting_failure("table", "drop", ORDERS, "--yes")
    lakebin.recover(ORDERS)
    assert reference_catalog.read_ids(TABLE) == IDS


def test_a_commit_whose_response_is_lost_is_not_refused(
    server, reference_catalog, gateway
):
    gateway.drop_next_response("POST .*/tables/orders$")

    update = {"action": "set-properties", "updates": {"run": "1"}}
    reply = call_server(
        server, "POST", ROUTE, {"requirements": [], "updates": [update]}
    )
    # After a 4xx, clients delete the files that they have just written.
    assert reply.status >= 500
    assert len(gateway.find_requests("POST .*/tables/orders$")) == 1


def test_a_rename_applied_after_its_drop_failed_is_detected(
    lakebin, reference_catalog, gateway
):
    gateway.rules = [("POST .*/tables/rename", lambda _: Reply(504))]
    lakebin.run_expecting_failure("table", "drop", ORDERS, "--yes")
    gateway.rules = []
    assert (
        gateway.forward(gateway.find_requests("POST .*/tables/rename")[0]).status < 300
    )

    lakebin.sync()
    lakebin.recover(ORDERS)
    assert reference_catalog.read_ids(TABLE) == IDS


def test_a_redirected_commit_is_not_reported_as_successful(server, gateway):
    @gateway.add_rule("POST .*/tables/orders$")
    def redirect_request(request):
        return Reply(302, headers={"location": request.path})

    update = {"action": "set-properties", "updates": {"run": "1"}}
    reply = call_server(
        server, "POST", ROUTE, {"requirements": [], "updates": [update]}
    )
    assert reply.status >= 500


def test_a_table_without_its_metadata_can_be_unregistered(lakebin, reference_catalog):
    for file in reference_catalog.get_directory(TABLE).glob("metadata/*.json"):
        file.unlink()

    lakebin.run("table", "drop", ORDERS, "--keep-files", "--yes")
    assert reference_catalog.client.list_tables("sales") == []


def test_a_catalog_with_a_prefix_and_pages(lakebin, reference_catalog, gateway):
    reference_catalog.append("sales.returns")
    reference_catalog.append("hr.salaries")
    lakebin.configure(warehouse="gold", managed_locations=[lakebin.warehouse])
    patch_responses(
        gateway,
        r"/v1/config\?warehouse=gold$",
        lambda body: body["overrides"].update(prefix="7f%7Cgold"),
    )

    @gateway.add_rule("")
    def strip_prefix(request):
        if not request.path.startswith("/v1/7f%7Cgold/"):
            return Reply(404)
        path = request.path.replace("/7f%7Cgold", "")
        path = path.replace("pageToken=", "pageSize=1&pageToken=")
        return gateway.forward(replace(request, path=path))

    assert lakebin.list_tables() == ["prod.hr.salaries", ORDERS, "prod.sales.returns"]
    assert gateway.find_requests("pageToken=1")
    lakebin.drop(ORDERS)
    lakebin.empty_bin()
    assert not any(file.endswith(".parquet") for file in lakebin.list_files())


def test_oauth2_tokens_are_renewed(lakebin, gateway):
    expiry_by_token, lifetime, grants = {}, [1], []

    @gateway.add_rule("POST /sign-in")
    def issue_token(request):
        time.sleep(0.1)
        grants.append(dict(parse_qsl(request.body.decode())))
        expiry_by_token[token := uuid4().hex] = time.monotonic() + int(lifetime[0])
        return Reply(200, {"access_token": token, "expires_in": lifetime[0]})

    @gateway.add_rule("")
    def check_token(request):
        if expiry_by_token.get(request.token, 0) < time.monotonic():
            return build_rest_error(401, "NotAuthorizedException")

    oauth_settings = {
        "oauth2-server-uri": f"{gateway.uri}/sign-in",
        "scope": "ROLE:ALL",
    }
    lakebin.configure(credential="lakebin:s3:c&ret", **oauth_settings)
    with lakebin.serve() as server, ThreadPoolExecutor(8) as pool:

        def load_concurrently():
            return set(
                pool.map(lambda _: call_server(server, "GET", ROUTE).status, range(8))
            )

        assert call_server(server, "GET", ROUTE).status == 200
        lifetime[0] = "3600"  # as Microsoft's older endpoint writes it
        time.sleep(1.1)
        assert load_concurrently() == {200}
        expiry_by_token.clear()  # revoked before they expire
        assert load_concurrently() == {200}

    assert grants[0] == {
        "grant_type": "client_credentials",
        "client_id": "lakebin",
        "client_secret": "s3:c&ret",
        "scope": "ROLE:ALL",
    }


def test_a_rejected_token_request_reports_only_the_error_code(lakebin, gateway):
    refusal = {"error": "invalid_scope", "error_description": "s3cret"}
    gateway.add_rule("POST /sign-in")(lambda _: Reply(400, refusal))
    lakebin.configure(credential="lakebin:s3cret", **{"oauth2-server-uri": "sign-in"})

    output = lakebin.run_expecting_failure("table", "list", "prod")
    assert "(invalid_scope)" in output and "s3cret" not in output


def test_forwarded_tokens_are_authorized_upstream(lakebin, reference_catalog, gateway):
    @gateway.add_rule("")
    def authorize_request(request):
        if request.token not in ("service", "writer", "viewer"):
            return build_rest_error(401, "NotAuthorizedException")
        if request.token == "viewer" and request.method != "GET":
            return build_rest_error(403, "ForbiddenException")

    patch_responses(
        gateway, LOAD, lambda body: body.update(config={"s3.session-token": "own"})
    )
    lakebin.configure(token="service", forward_token=True)
    with lakebin.serve() as server:
        with pytest.raises(UnauthorizedError):
            connect_client(replace(server, token="stranger"))
        viewer, writer = (
            connect_client(replace(server, token=t)) for t in ("viewer", "writer")
        )

        assert viewer.read_ids(TABLE) == IDS
        assert viewer.client.load_table(TABLE).config["s3.session-token"] == "own"
        for forbidden in (
            lambda: viewer.append(TABLE, 3),
            lambda: viewer.append("sales.new"),
            lambda: viewer.append("hr.new"),
            lambda: viewer.rename(TABLE, "sales.new"),
            lambda: viewer.client.update_namespace_properties("sales", {"a"}),
            lambda: viewer.client.purge_table(TABLE),
        ):
            with pytest.raises(ForbiddenError):
                forbidden()
        assert (reference_catalog.read_ids(TABLE), lakebin.list_entry_names()) == (
            IDS,
            [],
        )

        writer.append("hr.new", 3)
        writer.client.purge_table(TABLE)
        # The upstream catalog's tokens authorize only the Iceberg routes.
        assert (
            call_server(replace(server, token="writer"), "GET", "/metrics").status
            == 401
        )
        assert connect_client(server).read_ids("hr.new") == [30, 31]

    assert server.token not in {request.token for request in gateway.log}
    lakebin.recover(ORDERS)
    assert reference_catalog.read_ids(TABLE) == IDS


def test_vended_credentials_require_write_access(lakebin, gateway):
    refresh = {"client.refresh-credentials-endpoint": f"{gateway.uri}/credentials"}
    keys = {"s3.session-token": "vended", **refresh}
    vended = {"storage-credentials": [{"prefix": "s3://lake", "config": keys}]}
    config = keys | {
        "s3.region": "eu-north-1",
        "uri": gateway.uri,
        "token": "upstream-only",
        "urn:ietf:params:oauth:token-type:id_token": "upstream-only",
    }

    def advertise_credentials(body):
        body["endpoints"].append(f"GET {UPSTREAM_TABLE}/credentials")
        body["defaults"] = config

    patch_responses(gateway, LOAD, lambda body: body.update(vended, config=config))
    patch_responses(gateway, "/v1/config", advertise_credentials)
    gateway.add_rule("/orders/credentials")(lambda _: Reply(200, vended))
    lakebin.configure(token="upstream-only")
    delegation_header = {"x_iceberg_access_delegation": "vended-credentials"}
    with lakebin.serve() as server:
        paths = ["/v1/config", ROUTE, f"{ROUTE}/credentials"]
        editor, reader = (
            [call_server(user, "GET", path, **delegation_header) for path in paths]
            for user in (add_user(lakebin, server, each) for each in ("edit", "read"))
        )

    settings, loaded, renewed = (reply.body for reply in editor)
    assert f"GET {UPSTREAM_TABLE}/credentials" in settings["endpoints"]
    for reply in (loaded, renewed):
        vended_config = reply["storage-credentials"][0]["config"]
        assert vended_config["s3.session-token"] == "vended"
        assert f"/{vended_config['client.refresh-credentials-endpoint']}" == paths[2]
    credential_requests = gateway.find_requests("/orders/credentials")
    assert [
        each.headers["x-iceberg-access-delegation"] for each in credential_requests
    ] == ["vended-credentials"]
    assert [reply.status for reply in reader] == [200, 200, 403]
    assert reader[1].body["config"]["s3.region"] == "eu-north-1"
    assert "vended" not in repr(reader)
    for private in (gateway.uri, "upstream-only"):
        assert private not in repr(editor + reader)


def test_remote_signing_passes_through(lakebin, gateway):
    def enable_remote_signing(body):
        body["metadata"]["location"] = "s3://lake/sales/orders"
        body["config"] = {
            "s3.remote-signing-enabled": "true",
            "s3.signer.uri": f"{gateway.uri}/catalog/",
            "s3.signer.endpoint": "v1/signer/7f/sign",
        }

    @gateway.add_rule("POST /catalog/v1/signer/7f/sign")
    def sign_request(request):
        headers = {"Authorization": [f"signed for {request.token}"]}
        return Reply(200, {"uri": request.body["uri"], "headers": headers})

    def request_signature(user, method, key):
        uri = f"{gateway.uri}/lake/sales/{key}"
        body = {"region": "us-east-1", "method": method, "uri": uri, "headers": {}}
        return call_server(user, "POST", f"/{config['s3.signer.endpoint']}", body)

    patch_responses(gateway, LOAD, enable_remote_signing)
    lakebin.configure(token="service")
    with lakebin.serve() as server:
        editor, reader = (add_user(lakebin, server, each) for each in ("edit", "read"))
        config = call_server(reader, "GET", ROUTE).body["config"]
        assert config["s3.remote-signing-enabled"] == "true"
        assert gateway.uri not in repr(config)

        signed = request_signature(reader, "GET", "orders/data/1.parquet")
        assert signed.body["headers"] == {"Authorization": ["signed for service"]}
        assert request_signature(editor, "PUT", "orders/data/2.parquet").status == 200
        assert request_signature(reader, "PUT", "orders/data/2.parquet").status == 403
        assert request_signature(editor, "GET", "orders_2/data/1.parquet").status == 403


def test_a_catalog_error_is_not_detected_as_a_drop(lakebin, reference_catalog, gateway):
    faults = [
        (LISTING, build_rest_error(500, "ServiceFailureException")),
        (LISTING, Reply(404, b"<html>no such page</html>")),
        (LISTING, Reply(200, b"<html>sign in</html>")),
        (LISTING, Reply(200, {})),
        ("", Reply(404, {"message": "no Route matched"})),
    ]
    lakebin.sync()
    for pattern, reply in faults:
        gateway.rules = [(pattern, lambda _, reply=reply: reply)]
        assert "No table was taken" in lakebin.run_expecting_failure(
            "bin", "sync", "prod"
        )

    gateway.rules = [(LISTING, lambda _: build_rest_error(403, "ForbiddenException"))]
    lakebin.run_expecting_refusal("bin", "sync", "prod")
    gateway.rules = [(LOAD, lambda _: Reply(404, b"<html>no such page</html>"))]
    assert lakebin.sync() == {}
    # Catalogs omit tables from a listing if the caller lacks permission.
    gateway.rules = [(LISTING, lambda _: Reply(200, {"identifiers": []}))]
    assert lakebin.sync() == {}

    gateway.rules.clear()
    reference_catalog.unregister(TABLE)
    assert lakebin.sync() == {ORDERS: "intact"}


def test_the_server_detects_a_direct_drop(lakebin, reference_catalog):
    lakebin.sync()
    reference_catalog.unregister(TABLE)

    with lakebin.serve():
        deadline = time.monotonic() + 30
        while lakebin.list_entry_names() != [ORDERS]:
            assert time.monotonic() < deadline
            time.sleep(0.1)
    # The engine registers the table again, bypassing lakebin.
    metadata = lakebin.run_json("bin", "show", ORDERS)["metadata_location"]
    reference_catalog.client.register_table(TABLE, metadata)
    assert lakebin.sync() == {}


def test_a_staged_table_may_use_the_catalogs_default_location(
    lakebin, reference_catalog, gateway
):
    patch_responses(
        gateway, "GET .*/sales$", lambda body: body["properties"].pop("location")
    )
    lakebin.configure(
        warehouse="gold", managed_locations=[reference_catalog.storage.url]
    )
    with lakebin.serve() as server:
        client = add_user(lakebin, server, "edit").connect_pyiceberg()
        with client.create_table_transaction("sales.new", SCHEMA) as staged:
            staged.append(make_two_rows(3))
    assert reference_catalog.read_ids("sales.new") == [30, 31]


def test_a_catalog_that_refuses_to_register_keeps_its_tables(
    lakebin, reference_catalog, gateway
):
    gateway.add_rule("POST .*/register")(
        lambda _: build_rest_error(403, "ForbiddenException")
    )
    lakebin.run("clean", "snapshots", ORDERS, "--older-than=0s", "--yes")

    # Recovering expired snapshots requires registering the table.
    lakebin.run_expecting_refusal(
        "bin", "recover", lakebin.list_entries()[0]["id"], "--yes"
    )
    assert reference_catalog.read_ids(TABLE) == IDS

    # So does relocating it when another table uses its directory.
    lakebin.drop(ORDERS)
    dropped = lakebin.list_entries()[0]["id"]
    reference_catalog.append(TABLE, 3)
    lakebin.run_expecting_refusal(
        "bin", "recover", dropped, "--as", "sales.earlier", "--yes"
    )
    lakebin.drop(ORDERS)
    lakebin.recover(dropped)
    assert reference_catalog.read_ids(TABLE) == IDS


def test_a_lost_response_does_not_hide_a_live_table(
    lakebin, reference_catalog, gateway
):
    lakebin.run("clean", "snapshots", ORDERS, "--older-than=0s", "--yes")
    gateway.drop_next_response("POST .*/tables/rename")

    lakebin.run_expecting_failure(
        "bin", "recover", lakebin.list_entries()[0]["id"], "--yes"
    )
    assert reference_catalog.read_ids(TABLE) == IDS


def test_a_new_table_reuses_the_directory_of_a_damaged_table(
    lakebin, server, reference_catalog
):
    directory = reference_catalog.get_directory(TABLE)
    next(directory.glob("metadata/*-m0.avro")).unlink()
    lakebin.drop(ORDERS)

    with server.connect_pyiceberg().create_table_transaction(TABLE, SCHEMA) as staged:
        staged.append(make_two_rows(3))
    assert (
        reference_catalog.get_directory(TABLE),
        reference_catalog.read_ids(TABLE),
    ) == (directory, [30, 31])
    trash = lakebin.storage.list_files(f"{lakebin.warehouse}/.Trash")
    assert sum(file.endswith(".parquet") for file in trash) >= 2
