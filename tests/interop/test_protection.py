"""`storage check` and `table protection` on MinIO and Azurite.

A relay serves the APIs that they lack, with replies built from the API references.
"""

import json
import shlex
import subprocess
import sys
from urllib.parse import quote

import pytest

from support.azure import ACCOUNT, run_azurite
from support.relay import Reply, build_s3_error, run_relay
from support.sites import DeltaSite, create_lakebin
from support.storage import Bucket, Disk

PROD = "prod.sales.orders"
S3_SETTINGS = [
    "Versioning",
    "Object Lock",
    "Replication",
    "Lifecycle rules",
    "Bucket policy",
]
ROLES = "arn:aws:iam::123456789012:role"
DELETE_ACTIONS = ["s3:DeleteObject", "s3:DeleteObjectVersion"]


@pytest.fixture
def prod(minio):
    site = DeltaSite("prod", Bucket(minio))
    site.append(1)
    return site


@pytest.fixture
def relay(prod, minio):
    with run_relay(minio.endpoint) as service:
        prod.storage.properties["s3.endpoint"] = service.endpoint
        yield service


@pytest.fixture
def check_storage(tmp_path):
    """Returns a function that maps each setting to its `standing: detail` findings."""

    def check_storage(site):
        findings = {}
        for each in create_lakebin(tmp_path, site).run_json("storage", "check", "prod"):
            assert each["standing"] == "fine" or each["fix"]
            line = f"{each['standing']}: {each['detail']}"
            findings[each["setting"]] = (
                f"{findings.get(each['setting'], '')} {line}".strip()
            )
        return findings

    return check_storage


@pytest.fixture
def get_recovery_window(tmp_path):
    def get_recovery_window(site, scenario):
        [row] = create_lakebin(tmp_path, site).run_json("table", "protection", PROD)
        return row[scenario]["can"], row[scenario]["detail"]

    return get_recovery_window


def get_statuses(findings):
    return {setting: line.partition(":")[0] for setting, line in findings.items()}


def set_lifecycle_rules(site, *rules):
    site.storage.client.put_bucket_lifecycle_configuration(
        Bucket=site.storage.name,
        LifecycleConfiguration={
            "Rules": [
                {"ID": f"r{n}", "Status": "Enabled", "Filter": {"Prefix": ""}} | rule
                for n, rule in enumerate(rules)
            ]
        },
    )


def build_expiration_rule(prefix, days):
    return {"Filter": {"Prefix": prefix}, "Expiration": {"Days": days}}


def build_noncurrent_rule(days):
    return {"NoncurrentVersionExpiration": {"NoncurrentDays": days}}


def test_a_plain_bucket(prod, relay, check_storage, get_recovery_window):
    assert get_statuses(check_storage(prod)) == {
        "Versioning": "danger",
        "Object Lock": "warning",
        "Replication": "warning",
        "Lifecycle rules": "fine",
        "Bucket policy": "warning",
    }
    assert (
        get_recovery_window(prod, "lost_files")[0]
        is get_recovery_window(prod, "lost_region")[0]
        is False
    )
    assert {request.method for request in relay.requests} <= {"GET", "HEAD"}


def test_object_lock_counts_with_a_default_retention(minio, check_storage):
    prod = DeltaSite("prod", Bucket(minio, ObjectLockEnabledForBucket=True))
    assert get_statuses(check_storage(prod))["Object Lock"] == "warning"
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 7}}
    prod.storage.client.put_object_lock_configuration(
        Bucket=prod.storage.name,
        ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule},
    )
    findings = get_statuses(check_storage(prod))
    assert findings["Object Lock"] == findings["Versioning"] == "fine"


def test_old_versions(prod, check_storage, get_recovery_window):
    prod.storage.set_versioning()
    assert "costs money for ever" in check_storage(prod)["Lifecycle rules"]
    assert get_recovery_window(prod, "lost_files") == (
        True,
        "at any time, from old versions",
    )

    set_lifecycle_rules(prod, build_noncurrent_rule(30))
    assert get_statuses(check_storage(prod))["Lifecycle rules"] == "fine"

    keep_newest_version = {"NoncurrentDays": 1, "NewerNoncurrentVersions": 1}
    set_lifecycle_rules(prod, {"NoncurrentVersionExpiration": keep_newest_version})
    assert get_recovery_window(prod, "lost_files") == (
        True,
        "at any time, from old versions",
    )

    set_lifecycle_rules(prod, build_noncurrent_rule(30), build_noncurrent_rule(1))
    assert (
        "r1 removes old versions after 1 day" in check_storage(prod)["Lifecycle rules"]
    )
    assert get_recovery_window(prod, "lost_files") == (
        True,
        "for 1 day, from old versions",
    )

    prod.storage.set_versioning("Suspended")
    assert get_statuses(check_storage(prod))["Versioning"] == "danger"


def test_rules_that_expire_files(prod, check_storage):
    prod.settings["trash_location"] = f"{prod.storage.url}/trash"
    tagged = {"And": {"Prefix": "prod/", "Tags": [{"Key": "k", "Value": "v"}]}}
    dated = {"Expiration": {"Date": "2040-01-01T00:00:00Z"}}
    for rule, expected in [
        (build_expiration_rule("", 400), "danger: The rule r0 deletes live files"),
        (build_expiration_rule("pro", 400), "danger: The rule r0 deletes live files"),
        (
            build_expiration_rule("prod/sales/orders/_delta_log/", 9),
            "danger: The rule r0 deletes",
        ),
        (
            build_expiration_rule("", 9) | {"Filter": tagged},
            "danger: The rule r0 deletes some live",
        ),
        (
            build_expiration_rule("prod/", 9) | dated,
            "danger: The rule r0 deletes live files",
        ),
        (
            build_expiration_rule("trash/", 1),
            "danger: The rule r0 deletes files in the trash",
        ),
        (
            build_expiration_rule("trash/", 400),
            "warning: The rule r0 deletes files in the trash",
        ),
        (build_expiration_rule("prod2/", 1), "fine"),
        (build_expiration_rule("", 1) | {"Status": "Disabled"}, "fine"),
    ]:
        set_lifecycle_rules(prod, rule)
        assert check_storage(prod)["Lifecycle rules"].startswith(expected), rule


def build_statement(site, effect, principal="*", keys="*", **fields):
    return {
        "Effect": effect,
        "Principal": {"AWS": principal},
        "Action": DELETE_ACTIONS,
        "Resource": f"arn:aws:s3:::{site.storage.name}/{keys}",
    } | fields


def build_policy(*statements):
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def test_policies_on_minio(prod, check_storage):
    for allowed, expected in [
        (build_statement(prod, "Allow"), "danger: It lets anyone delete"),
        (build_statement(prod, "Allow", Action="s3:GetObject"), "warning"),
        (build_statement(prod, "Allow", keys="logs/*"), "warning"),
        # MinIO's STS does not return the caller's identity.
        (build_statement(prod, "Allow", f"{ROLES}/etl"), "unknown"),
    ]:
        prod.storage.client.put_bucket_policy(
            Bucket=prod.storage.name, Policy=build_policy(allowed)
        )
        assert check_storage(prod)["Bucket policy"].startswith(expected), allowed


def test_policies_on_aws(prod, relay, check_storage):
    caller = """<GetCallerIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
      <GetCallerIdentityResult>
        <Arn>arn:aws:sts::123456789012:assumed-role/platform/lakebin</Arn>
        <UserId>AROAEXAMPLE:lakebin</UserId><Account>123456789012</Account>
      </GetCallerIdentityResult>
      <ResponseMetadata><RequestId>1</RequestId></ResponseMetadata>
    </GetCallerIdentityResponse>"""
    platform = {"aws:PrincipalArn": f"{ROLES}/team/platform"}
    deny_statement = build_statement(prod, "Deny", Condition={"ArnNotEquals": platform})
    plain_http = {"Bool": {"aws:SecureTransport": "false"}}
    for statements, expected in [
        ([deny_statement], "fine"),
        ([deny_statement | build_statement(prod, "Deny", keys="prod/*")], "fine"),
        (
            [deny_statement, build_statement(prod, "Allow", f"{ROLES}/team/platform")],
            "fine",
        ),
        ([build_statement(prod, "Allow", f"{ROLES}/etl", Action="s3:*")], "danger"),
        ([deny_statement | {"Condition": {"ArnEquals": platform}}], "warning"),
        ([deny_statement | {"Condition": plain_http}], "warning"),
        (
            [deny_statement | {"Condition": deny_statement["Condition"] | plain_http}],
            "warning",
        ),
        ([deny_statement | build_statement(prod, "Deny", keys="logs/*")], "warning"),
        ([deny_statement | build_statement(prod, "Deny", keys="*.csv")], "warning"),
        ([deny_statement | {"Action": "s3:DeleteObject"}], "warning"),
    ]:

        def intercept_request(request, statements=statements):
            if b"GetCallerIdentity" in request.body:
                return Reply(caller)
            return (
                Reply(build_policy(*statements)) if "policy" in request.query else None
            )

        relay.interceptor = intercept_request
        assert get_statuses(check_storage(prod))["Bucket policy"] == expected, (
            statements
        )


def test_an_identity_that_may_not_read_the_settings(
    prod, check_storage, get_recovery_window
):
    prod.storage.set_versioning().restrict_credentials("s3:GetObject", "s3:ListBucket")
    assert get_statuses(check_storage(prod)) == dict.fromkeys(S3_SETTINGS, "unknown")
    assert (
        get_recovery_window(prod, "lost_files")[0]
        is get_recovery_window(prod, "lost_region")[0]
        is None
    )


@pytest.mark.parametrize(
    "reply",
    [
        build_s3_error(501, "NotImplemented"),
        Reply("<html>Not Found</html>", 404),
        Reply("<ListBucketResult><Name>lake</Name></ListBucketResult>"),
    ],
    ids=["not-implemented", "gateway", "query-ignored"],
)
def test_a_store_that_does_not_support_the_settings(prod, relay, check_storage, reply):
    names = {"versioning", "object-lock", "replication", "lifecycle", "policy"}
    relay.interceptor = lambda request: reply if names & set(request.query) else None
    assert get_statuses(check_storage(prod)) == dict.fromkeys(S3_SETTINGS, "unknown")


@pytest.mark.parametrize(
    ("scope", "region", "expected_status", "is_recoverable"),
    [
        ("", "eu-north-1", "fine", True),
        ("", "us-east-1", "warning", False),
        ("", None, "unknown", None),
        ("<Prefix>logs/</Prefix>", "eu-north-1", "warning", False),
        ("<Not><Prefix>prod/</Prefix></Not>", "eu-north-1", "warning", False),
    ],
)
def test_replication(
    prod,
    relay,
    check_storage,
    get_recovery_window,
    scope,
    region,
    expected_status,
    is_recoverable,
):
    rules = f"""<ReplicationConfiguration xmlns="http://s3.amazonaws.com/doc/2006-03-01/">
      <Role>{ROLES}/replication</Role>
      <Rule>
        <ID>all</ID><Priority>1</Priority><Status>Enabled</Status>
        <Filter>{scope}</Filter>
        <DeleteMarkerReplication><Status>Disabled</Status></DeleteMarkerReplication>
        <Destination><Bucket>arn:aws:s3:::replica</Bucket></Destination>
      </Rule>
    </ReplicationConfiguration>"""

    def intercept_request(request):
        if request.path == "/replica":
            return Reply("", 403, {"x-amz-bucket-region": region} if region else {})
        return Reply(rules) if "replication" in request.query else None

    relay.interceptor = intercept_request
    assert get_statuses(check_storage(prod))["Replication"] == expected_status
    assert get_recovery_window(prod, "lost_region")[0] is is_recoverable


def list_printed_commands(lakebin):
    plan = lakebin.run("storage", "undelete", PROD, "--dry-run")
    lines = (line.strip() for line in plan.splitlines())
    return [shlex.split(line) for line in lines if line.startswith("gcloud ")]


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    with run_azurite(tmp_path_factory.mktemp("azurite") / "azurite.log") as service:
        yield service


@pytest.fixture
def azure(container, tmp_path, monkeypatch):
    """A table on Azurite, and a relay in front of it."""
    local = DeltaSite("prod", Disk(tmp_path / "local"))
    local.append(1, "it's #1")
    site = DeltaSite("prod", container, tmp_path.name)
    for file in local.list_files():
        container.write(
            file.replace(local.warehouse, site.warehouse), local.storage.read(file)
        )
    upstream = container.properties["adls.endpoint"]
    with run_relay(upstream) as relay:
        endpoint = {"adls.endpoint": f"{relay.endpoint}/{ACCOUNT}"}
        monkeypatch.setattr(container, "properties", container.properties | endpoint)
        yield site, relay


def emulate_azure(site, relay, hierarchical):
    """Adds the Resource Manager, and the settings that Azurite does not have."""
    site.storage.properties |= {
        "adls.authority-host": relay.endpoint,
        "adls.management-endpoint": relay.endpoint,
        "adls.tenant-id": "tenant",
        "adls.client-id": "client",
        "adls.client-secret": "secret",
        "adls.subscription-id": "sub",
        "adls.resource-group": "group",
    }
    management_properties = {
        "isVersioningEnabled": False,
        "deleteRetentionPolicy": {"enabled": True, "days": 14},
        "containerDeleteRetentionPolicy": {"enabled": True, "days": 1},
        "restorePolicy": {"enabled": True, "days": 13},
    }
    service = """\ufeff<?xml version="1.0" encoding="utf-8"?><StorageServiceProperties>
      <Logging><RetentionPolicy><Enabled>false</Enabled></RetentionPolicy></Logging><Cors/>
      <DeleteRetentionPolicy><Enabled>true</Enabled><Days>14</Days>
        <AllowPermanentDelete>false</AllowPermanentDelete></DeleteRetentionPolicy>
    </StorageServiceProperties>"""
    account = {
        "x-ms-sku-name": "Standard_LRS",
        "x-ms-is-hns-enabled": str(hierarchical).lower(),
    }
    resource = (
        "/subscriptions/sub/resourceGroups/group/providers/Microsoft.Storage"
        f"/storageAccounts/{ACCOUNT}/blobServices/default"
    )

    def intercept_request(request):
        if request.path == "/tenant/oauth2/v2.0/token":
            return Reply(json.dumps({"access_token": "issued", "expires_in": 3599}))
        if (request.path, request.headers["authorization"]) == (
            resource,
            "Bearer issued",
        ):
            return Reply(json.dumps({"properties": management_properties}))
        replies = {"service": Reply(service), "account": Reply(headers=account)}
        return replies.get(request.query.get("restype", [""])[0])

    relay.interceptor = intercept_request


def test_azurite(azure, check_storage):
    assert get_statuses(check_storage(azure[0])) == {
        "Soft delete": "danger",
        "Container soft delete": "unknown",
        "Point-in-time restore": "unknown",
        "Replication": "fine",
    }


@pytest.mark.parametrize("hierarchical", [False, True])
def test_azure(azure, tmp_path, check_storage, get_recovery_window, hierarchical):
    prod, relay = azure
    emulate_azure(prod, relay, hierarchical)
    assert get_statuses(check_storage(prod)) == {
        "Soft delete": "fine",
        "Container soft delete": "warning",
        "Point-in-time restore": "warning" if hierarchical else "fine",
        "Replication": "warning",
    }
    assert get_recovery_window(prod, "lost_files") == (
        True,
        "for 14 days, by soft delete",
    )


AZ_STUB = """#!{python}
import json, sys, jmespath
words = sys.argv[2:]
flags = dict(zip(words, words[1:]))
if words[1].startswith("list"):
    prefix = flags.get("--prefix") or flags["--path-prefix"]
    found = [blob for blob in {deleted} if blob["name"].startswith(prefix)]
    for row in jmespath.search(flags["--query"], found):
        print(*row, sep="\\t")
else:
    print(json.dumps([words[1], flags]))
"""


def run_az(tmp_path, site, names, version=None):
    """Runs the printed commands in a shell whose `az` lists `names` as deleted."""
    deleted = [{"name": n, "versionId": version, "deletionId": "7"} for n in names]
    az = tmp_path / "az"
    az.write_text(AZ_STUB.format(python=sys.executable, deleted=deleted))
    az.chmod(0o755)
    plan = create_lakebin(tmp_path, site).run_json(
        "storage", "undelete", PROD, "--dry-run"
    )
    script = "\n".join([f"PATH={tmp_path}:$PATH", *plan["commands"]])
    calls = subprocess.check_output(["sh", "-ec", script], text=True).splitlines()
    return [json.loads(call) for call in calls]


def delete_data_file(site):
    [deleted_file] = site.list_data_files()
    site.storage.delete([deleted_file])
    return deleted_file.removeprefix(f"{site.storage.url}/")


def test_az_undeletes_a_blob(azure, tmp_path):
    prod, relay = azure
    emulate_azure(prod, relay, hierarchical=False)
    key = delete_data_file(prod)
    [(subcommand, flags)] = run_az(tmp_path, prod, [key])
    assert (subcommand, flags["-n"], flags["--account-name"]) == (
        "undelete",
        key,
        ACCOUNT,
    )


@pytest.mark.parametrize("version", [None, "2026-03-01T00:00:00.0Z"])
def test_az_copies_a_blob_version_if_one_exists(azure, tmp_path, version):
    prod, _ = azure
    key = delete_data_file(prod)
    undelete, *copies = run_az(tmp_path, prod, [key, f"{key}.crc"], version)
    assert undelete[1]["-n"] == key
    url = f"{prod.storage.properties['adls.endpoint']}/lake/{quote(key, safe='')}"
    assert [(f["--destination-blob"], f["--source-uri"]) for _, f in copies] == (
        [(key, f"{url}?versionId={version}")] if version else []
    )


def test_az_undeletes_a_deleted_directory_rather_than_its_files(azure, tmp_path):
    prod, relay = azure
    emulate_azure(prod, relay, hierarchical=True)
    directory = delete_data_file(prod).rpartition("/")[0]
    prod.storage.client.delete_dir(f"lake/{directory}")
    prod.storage.write(f"{prod.warehouse}/sales/notes.txt", b"The database stays.")
    [(subcommand, flags)] = run_az(tmp_path, prod, [directory, f"{directory}2"])
    assert subcommand == "undelete-path"
    assert (flags["--deleted-path-name"], flags["--deletion-id"]) == (directory, "7")


def test_az_restores_each_file_of_a_deleted_delta_log(azure, tmp_path):
    prod, _ = azure
    log = f"{prod.warehouse}/sales/orders/_delta_log".removeprefix(prod.storage.url)
    names = [f"{log[1:]}/0.json", f"{log[1:]}/_sidecars/a b"]
    prod.delete_all_files()
    calls = run_az(tmp_path, prod, names, "2026-03-01T00:00:00.0Z")
    assert [
        f["--destination-blob"] for subcommand, f in calls if subcommand == "copy"
    ] == names


@pytest.fixture
def gcs(prod, minio):
    """The table as `gs://`. MinIO serves the XML API, and `settings` the JSON API."""
    bucket, settings = prod.storage, {}
    read_statement = build_statement(prod, "Allow", Action="s3:GetObject")
    list_statement = {
        "Action": "s3:ListBucket",
        "Resource": f"arn:aws:s3:::{bucket.name}",
    }
    bucket.client.put_bucket_policy(
        Bucket=bucket.name,
        Policy=build_policy(read_statement, read_statement | list_statement),
    )

    def intercept_request(request):
        if request.headers.pop("authorization") != "Bearer token":
            return Reply(status=401)
        if request.path == f"/storage/v1/b/{bucket.name}":
            return Reply(json.dumps(settings), 200 if settings else 403)
        request.target = request.target.replace("%2D", "-")
        return None

    with run_relay(minio.endpoint) as relay:
        relay.interceptor = intercept_request
        prod.settings["warehouse"] = prod.warehouse.replace("s3://", "gs://")
        bucket.properties = {
            "gcs.service.host": relay.endpoint,
            "gcs.oauth2.token": "token",
        }
        yield settings


def test_gcs(prod, gcs, check_storage, get_recovery_window):
    assert set(get_statuses(check_storage(prod)).values()) == {"unknown"}

    gcs |= {"kind": "storage#bucket", "location": "EU", "locationType": "multi-region"}
    gcs["softDeletePolicy"] = {"retentionDurationSeconds": "0"}
    assert get_statuses(check_storage(prod)) == {
        "Versioning": "danger",
        "Soft delete": "danger",
        "Object Lock": "warning",
        "Replication": "fine",
        "Lifecycle rules": "fine",
    }

    gcs["softDeletePolicy"] = {"retentionDurationSeconds": "604800"}
    assert get_recovery_window(prod, "lost_files") == (
        True,
        "for 7 days, by soft delete",
    )
    gcs["versioning"] = {"enabled": True}
    for condition, expected in [
        ({"daysSinceNoncurrentTime": 30}, "fine"),
        ({"daysSinceNoncurrentTime": 1}, "warning"),
        ({"daysSinceNoncurrentTime": 30, "numNewerVersions": 2}, "warning"),
        ({"age": 30, "matchesPrefix": ["logs/", "prod/"]}, "danger"),
    ]:
        rule = {"action": {"type": "Delete"}, "condition": condition}
        gcs["lifecycle"] = {"rule": [rule]}
        assert get_statuses(check_storage(prod))["Lifecycle rules"] == expected, (
            condition
        )


def test_gcloud_commands(prod, gcs, tmp_path):
    old = prod.list_data_files()
    prod.append(2)
    [deleted_file] = prod.list_data_files() - old
    prod.storage.delete([deleted_file])
    lakebin, url = (
        create_lakebin(tmp_path, prod),
        deleted_file.replace("s3://", "gs://"),
    )

    gcs["softDeletePolicy"] = {"retentionDurationSeconds": "604800"}
    assert list_printed_commands(lakebin) == [["gcloud", "storage", "restore", url]]

    gcs["versioning"] = {"enabled": True}
    [[*command, newest, target]] = list_printed_commands(lakebin)
    assert (command, target) == (["gcloud", "storage", "cp"], url)
    assert "--all-versions" in newest
