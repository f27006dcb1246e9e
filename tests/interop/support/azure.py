"""Azurite on a loopback port, and a container in it."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pyarrow.fs import AzureFileSystem, FileSelector
from pyiceberg.io.pyarrow import PyArrowFileIO

from .process import CACHE, find_free_port, run_in_background

ACCOUNT = "interop"
KEY = b64encode(b"interop-secret").decode()


class ContainerIO(PyArrowFileIO):
    """`PyArrowFileIO` parses all of `container@account…` as the container name."""

    @staticmethod
    def parse_location(
        location: str, properties: object = None
    ) -> tuple[str, str, str]:
        scheme, host, path = PyArrowFileIO.parse_location(location)
        return scheme, host, host.partition("@")[0] + path.removeprefix(host)


class Container:
    def __init__(self, address: str) -> None:
        self.url = f"abfss://lake@{ACCOUNT}.dfs.core.windows.net"
        self.properties = {
            "adls.account-name": ACCOUNT,
            "adls.account-key": KEY,
            "adls.endpoint": f"http://{address}/{ACCOUNT}",
            # PyIceberg needs these properties to connect to the emulator.
            "py-io-impl": f"{__name__}.ContainerIO",
            "adls.blob-storage-authority": address,
            "adls.blob-storage-scheme": "http",
            "adls.dfs-storage-authority": address,
            "adls.dfs-storage-scheme": "http",
        }
        self.client = AzureFileSystem(
            ACCOUNT,
            account_key=KEY,
            blob_storage_authority=address,
            blob_storage_scheme="http",
            dfs_storage_authority=address,
            dfs_storage_scheme="http",
        )
        self.client.create_dir("lake")

    def list_files(self, prefix: str) -> set[str]:
        file_infos = self.client.get_file_info(FileSelector("lake", recursive=True))
        urls = (self.url + f.path.removeprefix("lake") for f in file_infos if f.is_file)
        return {url for url in urls if url.startswith(f"{prefix}/")}

    def delete(self, urls: Iterable[str]) -> None:
        for url in urls:
            self.client.delete_file("lake" + url.removeprefix(self.url))

    def write(self, url: str, content: bytes) -> None:
        with self.client.open_output_stream(
            "lake" + url.removeprefix(self.url)
        ) as file:
            file.write(content)


@contextmanager
def run_azurite(log: Path) -> Iterator[Container]:
    port = find_free_port()
    with run_in_background(
        ["env", f"AZURITE_ACCOUNTS={ACCOUNT}:{KEY}"]
        + [str(CACHE / "npm/node_modules/.bin/azurite-blob")]
        + ["--blobHost", "127.0.0.1", "--blobPort", str(port)]
        + ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"],
        log,
        lambda: "successfully listens" in log.read_text(),
        cwd=log.parent,
    ):
        yield Container(f"127.0.0.1:{port}")
