"""Apache Iceberg's REST compatibility kit against `lakebin serve`, with the bin on."""

import os
import subprocess
from xml.etree import ElementTree

import pytest

from support.lakebin import CATALOG
from support.process import CACHE, JAVA, JAVA_OPTIONS

SUITE = "org.apache.iceberg.rest.RESTCompatibilityKitSuite"


def summarize_failure(element):
    """A failure's message on one line, without the stack trace that it may quote."""
    message = element.get("message", element.get("type"))
    return " ".join(message.partition("\tat ")[0].split())


@pytest.mark.parametrize("lakebin", ["disk"], indirect=True)
def test_rest_compatibility_kit(server, tmp_path):
    properties = {
        "rck.local": "false",
        "rck.requires-namespace-create": "true",
        "rck.supports-serverside-retry": "true",
        "java.io.tmpdir": tmp_path,
    }
    client = {
        "CATALOG_URI": server.uri,
        "CATALOG_WAREHOUSE": CATALOG,
        "CATALOG_TOKEN": server.token,
    }
    result = subprocess.run(
        [JAVA, *JAVA_OPTIONS, *(f"-D{k}={v}" for k, v in properties.items())]
        + ["-cp", f"{CACHE}/jars/kit/*", "org.junit.platform.console.ConsoleLauncher"]
        + ["execute", "--select-class", SUITE, "--reports-dir", tmp_path],
        env=os.environ | client,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )

    report = ElementTree.parse(tmp_path / "TEST-junit-platform-suite.xml")
    cases = report.findall("testcase")
    failures = [
        f"{case.get('name')}: {summarize_failure(element)}"
        for case in cases
        for element in case
        if element.tag in ("failure", "error")
    ]
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    assert sum(case.find("skipped") is None for case in cases) >= 145
