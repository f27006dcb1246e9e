"""The binary under test, configured with one SQL catalog named `prod`."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from sqlalchemy import NullPool, create_engine, inspect

from .process import find_free_port, http_get, run_in_background
from .storage import Storage

CATALOG = "prod"


@dataclass(frozen=True)
class Server:
    """A running `lakebin serve`, and an administrator's credentials."""

    uri: str
    user: str
    token: str
    storage: Storage
    process: subprocess.Popen[bytes]
    log: Path

    @property
    def credential(self) -> str:
        return f"{self.user}:{self.token}"

    def connect_pyiceberg(self, oauth: bool = False) -> RestCatalog:
        auth = {"token": self.token}
        if oauth:
            auth = {
                "credential": self.credential,
                "oauth2-server-uri": f"{self.uri}/v1/oauth/tokens",
            }
        return RestCatalog(
            CATALOG, uri=self.uri, warehouse=CATALOG, **auth, **self.storage.properties
        )


class Lakebin:
    def __init__(
        self, directory: Path, storage: Storage, catalog_url: str, state_url: str
    ) -> None:
        self.directory = directory
        self.storage = storage
        self.warehouse = f"{storage.url}/warehouse"
        # PyIceberg's URL scheme, which lakebin must accept in a copied configuration.
        self.catalog_url = catalog_url.replace("postgresql:", "postgresql+psycopg2:")
        self.state_url = state_url
        self.config = directory / "config.toml"
        self.command = [os.environ["LAKEBIN_BIN"], "--config", str(self.config)]
        self.configure()

    def configure(self, **catalog_keys: str) -> None:
        catalog = {"type": "sql", "uri": self.catalog_url, "warehouse": self.warehouse}
        self.config.write_text(
            _format_toml({"state": self.state_url})
            + f"[catalogs.{CATALOG}]\n{_format_toml(catalog | catalog_keys)}"
            + f"[catalogs.{CATALOG}.properties]\n{_format_toml(self.storage.properties)}"
        )

    def run(self, *args: str) -> str:
        """Runs a command that must succeed, and returns its standard output."""
        return self._expect_exit_code(0, args).stdout

    def run_expecting_refusal(self, *args: str) -> str:
        """Runs a command that must exit with 3, and returns its standard error."""
        return self._expect_exit_code(3, args).stderr

    def run_expecting_failure(self, *args: str) -> str:
        """Runs a command that must exit with 1, and returns stdout and stderr."""
        result = self._expect_exit_code(1, args)
        return result.stdout + result.stderr

    def run_unchecked(self, *args: str) -> subprocess.CompletedProcess[str]:
        """Runs a command without checking its exit code."""
        return subprocess.run(
            [*self.command, *args],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def _expect_exit_code(
        self, expected_exit_code: int, args: tuple[str, ...]
    ) -> subprocess.CompletedProcess[str]:
        result = self.run_unchecked(*args)
        assert result.returncode == expected_exit_code, (
            f"lakebin {' '.join(args)} exited with {result.returncode}:\n{result.stderr}"
        )
        return result

    def run_json(self, *args: str) -> Any:
        return json.loads(self.run(*args, "--json"))

    def count_rows(self, name: str, *flags: str) -> int:
        return self.run_json("table", "preview", name, "--count", *flags)["rows"]

    def restore(self, name: str, version: int, *flags: str) -> None:
        self.run("table", "restore", name, "--version", str(version), *flags, "--yes")

    def enable_bin(self) -> None:
        self.run("bin", "enable", CATALOG, "--retention", "7d", "--yes")

    def list_entries(self) -> list[dict[str, Any]]:
        return self.run_json("bin", "list", CATALOG)

    def list_entry_names(self) -> list[str]:
        """The names of the bin's entries, newest first."""
        return [entry["name"] for entry in self.list_entries()]

    def drop(self, name: str) -> None:
        self.run("table", "drop", name, "--yes")

    def recover(self, id_or_name: str) -> None:
        self.run("bin", "recover", id_or_name, "--yes")

    def empty_bin(self) -> None:
        self.run(
            "bin", "delete", *(entry["id"] for entry in self.list_entries()), "--yes"
        )

    def list_files(self) -> set[str]:
        """Every file in the warehouse, including the trash directory."""
        return self.storage.list_files(self.warehouse)

    def open_sql_catalog(self) -> SqlCatalog:
        """A PyIceberg client for the catalog's database, bypassing lakebin."""
        return SqlCatalog(
            CATALOG,
            uri=self.catalog_url,
            warehouse=self.warehouse,
            **self.storage.properties,
        )

    def list_catalog_columns(self) -> list[str]:
        engine = create_engine(self.catalog_url, poolclass=NullPool)
        return [each["name"] for each in inspect(engine).get_columns("iceberg_tables")]

    @contextmanager
    def serve(self, user: str = "engine", scheme: str = "http") -> Iterator[Server]:
        token = self.run_json("user", "add", user, "--admin")["token"]
        address = f"127.0.0.1:{find_free_port()}"
        uri = f"{scheme}://{address}"
        log = self.directory / f"serve-{user}.log"
        with run_in_background(
            [*self.command, "serve", "--listen", address],
            log,
            lambda: http_get(f"{uri}/health") is not None,
        ) as process:
            yield Server(uri, user, token, self.storage, process, log)
        print(log.read_text()[-4000:])  # pytest shows this when the test has failed


def _format_toml(values: dict[str, str]) -> str:
    return "".join(f"{json.dumps(k)} = {json.dumps(v)}\n" for k, v in values.items())
