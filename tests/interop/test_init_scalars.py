"""`lakebin init --from-pyiceberg` reads each YAML scalar as text, as PyIceberg does."""

import tomllib

import pytest
from pyiceberg.utils.config import Config

from support.catalogs import ConfiguredLakebin
from support.storage import Disk


@pytest.mark.parametrize(
    "scalar", ["1234e5", "0x1F", "007", "1.10", "True", "+1", "0o17", "9" * 40]
)
def test_an_unquoted_scalar_is_imported_as_typed(tmp_path, monkeypatch, scalar):
    for name in ("HOME", "XDG_DATA_HOME", "PYICEBERG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    lakebin = ConfiguredLakebin(tmp_path, Disk(tmp_path / "storage"), prod={})
    lakebin.config.unlink()
    (tmp_path / ".pyiceberg.yaml").write_text(f"""\
catalog:
  prod:
    uri: sqlite:///{tmp_path}/prod.db
    warehouse: {lakebin.warehouse}
    s3.secret-access-key: {scalar}
    s3:
      session-token: {scalar}  # nested, and followed by a comment
""")
    assert Config().get_catalog_config("prod")["s3.secret-access-key"] == scalar

    lakebin.run("init", "--from-pyiceberg", "--yes")

    properties = tomllib.loads(lakebin.config.read_text())["catalogs"]["prod"][
        "properties"
    ]
    assert properties["s3.secret-access-key"] == scalar
    assert properties["s3.session-token"] == scalar
