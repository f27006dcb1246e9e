"""Running `lakebin serve`: two at once, shutdown, logs and TLS."""

import json
import os
import signal
import subprocess
import time
from collections import Counter

import pyarrow as pa
import pytest

from support.orders import create_orders, read_contents

on_disk = pytest.mark.parametrize("lakebin", ["disk"], indirect=True)
on_minio = pytest.mark.parametrize("lakebin", ["minio"], indirect=True)

ORDERS = "prod.sales.orders"
TABLE_COUNT = 20


def start_remote_command(server, *args):
    """Starts a command configured with only the URI and token of `server`."""
    return subprocess.Popen(
        [os.environ["LAKEBIN_BIN"], "--server", server.uri, "--json", "--yes", *args],
        env=os.environ | {"LAKEBIN_TOKEN": server.token},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def read_json_output(process):
    output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return json.loads(output)


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def fill_bin(lakebin, server):
    """Drops many small tables, and returns their entries' ids, oldest first."""
    catalog, data = server.connect_pyiceberg(), pa.table({"id": [1]})
    catalog.create_namespace("tmp")
    for n in range(TABLE_COUNT):
        catalog.create_table(f"tmp.t{n}", data.schema).append(data)
    for n in range(TABLE_COUNT):
        catalog.drop_table(f"tmp.t{n}")
    return [entry["id"] for entry in reversed(lakebin.list_entries())]


def get_delete_job(server):
    jobs = read_json_output(start_remote_command(server, "job", "list"))
    [job] = (job for job in jobs if job["work"] == "delete")
    return read_json_output(start_remote_command(server, "job", "show", job["id"]))


def count_audited_deletions(lakebin, ids):
    records = lakebin.run_json("audit", "--limit", "1000")
    subjects = [each["subject"] for each in records if each["action"] == "entry.delete"]
    return Counter(id for id in ids for subject in subjects if id in subject)


@on_minio
def test_two_servers_run_a_job_once(lakebin, server):
    ids = fill_bin(lakebin, server)
    files = lakebin.list_files()
    delete_process = start_remote_command(server, "bin", "delete", *ids)
    wait_until(lambda: files - lakebin.list_files())

    # A server looks for abandoned jobs as it starts, and this one is not abandoned.
    server.process.send_signal(signal.SIGSTOP)
    try:
        with lakebin.serve("second") as second:
            paused = get_delete_job(second)
            time.sleep(1)
            assert paused["state"] == "running"
            assert get_delete_job(second)["done"] == paused["done"]
            server.process.send_signal(signal.SIGCONT)
            results = read_json_output(delete_process)["results"]
            assert get_delete_job(second)["results"] == results
    finally:
        server.process.send_signal(signal.SIGCONT)

    assert [(each["entry"], each["verdict"]) for each in results] == [
        (id, "done") for id in ids
    ]
    assert count_audited_deletions(lakebin, ids) == Counter(ids)
    assert lakebin.list_files() == set()


@on_minio
@pytest.mark.parametrize(
    "stop_signal", [signal.SIGKILL, signal.SIGTERM], ids=lambda s: s.name
)
def test_a_job_fails_over_to_the_other_server(lakebin, server, stop_signal):
    with lakebin.serve("second") as second:
        ids = fill_bin(lakebin, server)
        files = lakebin.list_files()
        delete_process = start_remote_command(server, "bin", "delete", *ids)
        wait_until(lambda: files - lakebin.list_files())
        server.process.send_signal(stop_signal)
        assert server.process.wait(30) == (
            0 if stop_signal == signal.SIGTERM else -stop_signal
        )
        assert lakebin.list_files(), "the job ended too soon to be interrupted"
        delete_process.communicate(timeout=120)

        wait_until(lambda: not lakebin.list_files())
        wait_until(lambda: get_delete_job(second)["state"] != "running")
        job = get_delete_job(second)

    assert job["state"] == "done"
    assert [each["entry"] for each in job["results"]] == ids
    assert max(count_audited_deletions(lakebin, ids).values()) == 1
    assert lakebin.list_entry_names() == []


@on_disk
def test_clean_shutdown_and_json_logs_without_tokens(server):
    create_orders(server.connect_pyiceberg())
    server.connect_pyiceberg(oauth=True).drop_table("sales.orders")
    read_json_output(start_remote_command(server, "bin", "recover", ORDERS))
    issued_token = read_json_output(start_remote_command(server, "user", "add", "ana"))[
        "token"
    ]

    server.process.terminate()
    assert server.process.wait(10) == 0

    log = server.log.read_text()
    assert all(json.loads(line)["level"] == "INFO" for line in log.splitlines())
    assert "stopped" in log.splitlines()[-1]
    assert server.token not in log
    assert issued_token not in log


@on_disk
def test_tls(lakebin, catalog, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1"]
        + ["-subj", "/CN=lakebin", "-addext", "subjectAltName=IP:127.0.0.1"]
        + ["-addext", "basicConstraints=critical,CA:FALSE"]
        + ["-out", certificate, "-keyout", key],
        check=True,
    )
    with lakebin.config.open("a") as config:
        config.write(f'[server.tls]\ncertificate = "{certificate}"\nkey = "{key}"\n')
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))

    with lakebin.serve(scheme="https") as server:
        rest = server.connect_pyiceberg()
        before = read_contents(create_orders(rest))
        rest.drop_table("sales.orders")
        read_json_output(start_remote_command(server, "bin", "recover", ORDERS))
        assert read_contents(rest.load_table("sales.orders")) == before

        monkeypatch.delenv("SSL_CERT_FILE")
        client_without_ca = start_remote_command(server, "bin", "list")
        assert "certificate" in client_without_ca.communicate(timeout=30)[1]
        assert client_without_ca.returncode == 1
