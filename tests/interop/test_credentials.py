"""AWS's credential chain, with no keys in lakebin's configuration."""

from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import parse_qsl

import boto3
import pytest

from support.orders import create_orders

pytestmark = pytest.mark.parametrize("lakebin", ["minio"], indirect=True)

ORDERS = "prod.sales.orders"
ROLE = "arn:aws:iam::123456789012:role/lake"


@pytest.fixture(autouse=True)
def without_static_keys(lakebin, catalog, minio, monkeypatch):
    create_orders(catalog)
    del lakebin.storage.properties["s3.access-key-id"]
    del lakebin.storage.properties["s3.secret-access-key"]
    lakebin.configure()
    monkeypatch.setenv("AWS_REGION", minio.region)
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint)


@pytest.fixture
def profile(minio, tmp_path, monkeypatch):
    file = tmp_path / "credentials"
    file.write_text(
        "[default]\naws_access_key_id = wrong\naws_secret_access_key = wrong\n"
        f"[lake]\naws_access_key_id = {minio.access_key}\n"
        f"aws_secret_access_key = {minio.secret_key}\n"
    )
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    return "lake"


@pytest.fixture
def sts_requests(minio, monkeypatch):
    """Runs an STS stub that returns MinIO's temporary keys. Yields its requests."""
    keys = boto3.client(
        "sts",
        endpoint_url=minio.endpoint,
        region_name=minio.region,
        aws_access_key_id=minio.access_key,
        aws_secret_access_key=minio.secret_key,
    ).assume_role(RoleArn=ROLE, RoleSessionName="interop")["Credentials"]
    keys["Expiration"] = f"{keys['Expiration']:%Y-%m-%dT%H:%M:%SZ}"
    fields = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
    reply = (
        "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult>"
        f"<Credentials>{fields}</Credentials>"
        "</AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
    )
    requests = []

    class Sts(BaseHTTPRequestHandler):
        def do_POST(self):
            form = self.rfile.read(int(self.headers["Content-Length"]))
            requests.append(dict(parse_qsl(form.decode())))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(reply.encode())

    with HTTPServer(("127.0.0.1", 0), Sts) as sts:
        Thread(target=sts.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{sts.server_port}"
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", url)
        yield requests
        sts.shutdown()


def assert_has_access(lakebin):
    lakebin.drop(ORDERS)
    lakebin.empty_bin()
    assert lakebin.list_files() == set()


def test_keys_in_the_environment(lakebin, minio, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", minio.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", minio.secret_key)
    assert_has_access(lakebin)


def test_profile_named_in_the_environment(lakebin, profile, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", profile)
    assert_has_access(lakebin)


def test_configured_profile_overrides_the_environment(lakebin, profile, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "wrong")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    lakebin.storage.properties["s3.profile-name"] = profile
    lakebin.configure()
    assert_has_access(lakebin)


def test_web_identity(lakebin, sts_requests, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("a-signed-jwt")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AWS_ROLE_ARN", ROLE)
    assert_has_access(lakebin)
    assert {(each["RoleArn"], each["WebIdentityToken"]) for each in sts_requests} == {
        (ROLE, "a-signed-jwt")
    }


def test_without_credentials_nothing_changes(lakebin, catalog):
    files = lakebin.list_files()
    with pytest.raises(AssertionError, match="no AWS credentials"):
        lakebin.drop(ORDERS)
    assert catalog.table_exists("sales.orders")
    assert lakebin.list_entry_names() == []
    assert lakebin.list_files() == files
