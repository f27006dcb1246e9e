"""`lakebin init` on realistic PyIceberg configuration files."""

import os
import stat
import tomllib
from textwrap import dedent

import pexpect
import pytest

from support.catalogs import ConfiguredLakebin, create_glue_catalog, create_sql_catalog
from support.gateway import Reply, build_rest_error, run_gateway
from support.storage import Disk

pytest_plugins = ["support.upstream_fixtures"]

TABLE = "sales.orders"


@pytest.fixture
def lakebin(tmp_path, monkeypatch):
    """lakebin without a configuration file, and with `tmp_path` as HOME."""
    for name in ("HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    lakebin = ConfiguredLakebin(tmp_path, Disk(tmp_path / "storage"), prod={})
    lakebin.config.unlink()
    return lakebin


@pytest.fixture
def pyiceberg_config(tmp_path):
    return tmp_path / ".pyiceberg.yaml"


def read_configured_catalogs(lakebin):
    return tomllib.loads(lakebin.config.read_text())["catalogs"]


def test_every_catalog_type_is_imported(
    lakebin, pyiceberg_config, reference_catalog, empty_moto, tmp_path
):
    glue = create_glue_catalog(empty_moto, Disk(tmp_path / "glue"))
    for catalog in (
        create_sql_catalog(tmp_path, lakebin.storage),
        reference_catalog,
        glue,
    ):
        catalog.append(TABLE, 1)
    text = f"""\
        # Copied from the wiki
        default-catalog: prod
        catalog:
          prod:
            uri: sqlite:///prod.db  # beside this file
            warehouse: "{lakebin.warehouse}/"
            init_catalog_tables: false

          polaris:
            uri: {reference_catalog.section["uri"]}/
            warehouse: gold
          aws:
            type: GLUE
            glue.id: 012345678901
            glue:
              endpoint: {empty_moto.endpoint}
              region: {empty_moto.region}
            client.access-key-id: {empty_moto.access_key}
            client.secret-access-key: '{empty_moto.secret_key}'
            warehouse: {glue.section["warehouse"]}
          legacy:
            type: hive
    """
    pyiceberg_config.write_text(dedent(text), encoding="utf-8-sig", newline="\r\n")
    managed_location = reference_catalog.section["warehouse"]

    output = lakebin.run(
        "init", "--from-pyiceberg", "--managed-location", managed_location, "-y"
    )
    for heading in ("Caught in full", "Only noticed", "To close the gap"):
        assert output.count(heading) == 3
    assert stat.S_IMODE(lakebin.config.stat().st_mode) == 0o600
    assert (
        read_configured_catalogs(lakebin)["aws"]["properties"]["glue.id"]
        == "012345678901"
    )
    assert set(read_configured_catalogs(lakebin)) == {"aws", "polaris", "prod"}
    for name in read_configured_catalogs(lakebin):
        lakebin.drop(f"{name}.{TABLE}")
        [format_catalog_entry] = lakebin.run_json("bin", "list", name)
        assert format_catalog_entry["external"] is None


@pytest.mark.parametrize(
    "auth_settings",
    [
        "credential: 'app:s3cret', oauth2-server-uri: 'URI'",
        "auth: {type: oauth2, oauth2: {client_id: app, client_secret: s3cret, token_url: 'URI'}}",
    ],
    ids=["credential", "auth"],
)
def test_credentials_are_imported(
    lakebin, pyiceberg_config, reference_catalog, auth_settings
):
    reference_catalog.append(TABLE)
    with run_gateway(reference_catalog.section["uri"]) as gateway:

        @gateway.add_rule("")
        def check_token(request):
            if request.path == "/sign-in" and b"client_secret=s3cret" in request.body:
                return Reply(200, {"access_token": "issued"})
            if request.token != "issued":
                return build_rest_error(401, "NotAuthorizedException")

        keys = f"uri: '{gateway.uri}', warehouse: '{reference_catalog.section['warehouse']}'"
        auth_settings = auth_settings.replace("URI", f"{gateway.uri}/sign-in")
        pyiceberg_config.write_text(f"catalog:\n  prod: {{{keys}, {auth_settings}}}\n")

        assert "s3cret" not in lakebin.run("init", "--from-pyiceberg", "--yes")
        assert lakebin.list_tables() == [f"prod.{TABLE}"]


def test_init_prompts_for_the_location_of_a_named_warehouse(
    lakebin, pyiceberg_config, reference_catalog
):
    uri, managed_location = (
        reference_catalog.section["uri"],
        reference_catalog.section["warehouse"],
    )
    pyiceberg_config.write_text(
        f"catalog:\n  prod:\n    uri: {uri}\n    warehouse: gold\n"
    )
    assert "--managed-location" in lakebin.run_expecting_usage_error(
        "init", "--from-pyiceberg", "--yes"
    )
    assert not lakebin.config.exists()

    program, *args = lakebin.command
    with pexpect.spawn(program, [*args, "init"], env=os.environ) as terminal:
        for prompt, response in [
            ("Take the catalogs from", ""),
            ("Where do the tables of prod lie", managed_location),
            ("Enable the bin", ""),
            ("Keep entries for", "15d"),
        ]:
            terminal.expect_exact(prompt)
            terminal.sendline(response)
        terminal.expect(pexpect.EOF)

    assert read_configured_catalogs(lakebin)["prod"] == {
        "type": "rest",
        "uri": uri,
        "warehouse": "gold",
        "managed_locations": [managed_location],
    }
    assert lakebin.run_json("bin", "status", "prod")["retention"] == "15d"


def test_a_second_init_adds_only_what_is_new(lakebin, pyiceberg_config):
    def format_catalog_entry(name):
        return f"  {name}: {{uri: 'sqlite:///{name}.db', warehouse: ./{name}}}\n"

    pyiceberg_config.write_text(f"catalog:\n{format_catalog_entry('prod')}")
    lakebin.run("init", "--from-pyiceberg", "--yes")
    pyiceberg_config.write_text(
        pyiceberg_config.read_text() + format_catalog_entry("dev")
    )
    lakebin.run("init", "--from-pyiceberg", "--yes")

    program, *args = lakebin.command
    with pexpect.spawn(program, [*args, "init"], env=os.environ) as terminal:
        assert terminal.expect_exact(["Catalog name", "Take the catalogs"]) == 0
        terminal.send("vault\n\n\n./vault\n\n\n")
        terminal.expect(pexpect.EOF)
    assert list(read_configured_catalogs(lakebin)) == ["prod", "dev", "vault"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "no catalogs"),
        ("catalog:\n  prod:\n\ttoken: s3cret\n", "line 3"),
        ("catalog:\n  prod:\n    type: hive\n    token: s3cret\n", "type hive"),
    ],
    ids=["empty", "tab", "hive"],
)
def test_a_file_that_cannot_be_used_writes_nothing(
    lakebin, pyiceberg_config, text, reason
):
    pyiceberg_config.write_text(text)

    output = lakebin.run_expecting_usage_error(
        "init", "--from-pyiceberg", str(pyiceberg_config), "--yes"
    )
    assert reason in output and "s3cret" not in output
    assert not lakebin.config.exists()
